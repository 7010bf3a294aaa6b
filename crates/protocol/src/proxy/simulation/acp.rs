//! An orchestrator and an agent of either version, with a relayed MCP server in some sessions.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::dice::Dice;
use super::rules::{MURKY, TOOLS, any_mode};
use super::world::{Move, WORKSPACES, World};
use crate::agents::Profile;
use crate::proxy::{Input, Setup};
use crate::vocabulary::{CallId, Choice, Peer, meta};

const PERMISSION: &str = "session/request_permission";
pub(super) const PROGRAMS: [&str; 4] = [TOOLS[0], TOOLS[1], TOOLS[2], MURKY];

pub(super) struct Ends {
    version: u64,
    /// Those that the agent has named, open or not, each with its workspace.
    sessions: Vec<(String, Value)>,
    /// Those that the orchestrator has been told of.
    announced: Vec<Value>,
    /// The session of each relay.
    relays: BTreeMap<u32, String>,
}

impl Ends {
    pub(super) fn new(dice: &mut Dice) -> Self {
        Self {
            version: dice.pick(&[1, 2]),
            sessions: Vec::new(),
            announced: Vec::new(),
            relays: BTreeMap::new(),
        }
    }
}

pub(super) fn setup() -> Setup {
    static PROFILE: LazyLock<Profile> =
        LazyLock::new(|| Profile::parse("version = 1\nname = 'agent'").unwrap());
    Setup::Acp { profile: Box::new(PROFILE.clone()), relay: vec!["relay".to_owned()] }
}

fn terminal(session: &str, command: &str) -> Value {
    json!({ "sessionId": session, "command": command, "_meta": { meta::DECISION: { "decision": "allow" } } })
}

fn update(session: &str, mut call: Value) -> Value {
    call["sessionUpdate"] = "tool_call_update".into();
    json!({ "method": "session/update", "params": { "sessionId": session, "update": call } })
}

impl World {
    fn ends(&mut self) -> &mut Ends {
        self.acp.as_mut().unwrap()
    }

    pub(super) fn start_acp(&mut self) {
        let params = json!({ "protocolVersion": self.ends().version });
        self.request(Peer::Client, "initialize", &params, None);
        self.open_session();
    }

    fn open_session(&mut self) {
        let servers =
            if self.dice.one_in(2) { json!([{ "name": "srv", "command": "server" }]) } else { json!([]) };
        let params = json!({ "cwd": WORKSPACES[usize::from(self.dice.one_in(4))], "mcpServers": servers });
        self.request(Peer::Client, "session/new", &params, None);
    }

    pub(super) fn acp_acts(&mut self) {
        let known = self.ends().sessions.clone();
        let Some((session, workspace)) = self.dice.pick_any(&known) else { return };
        let named = json!({ "sessionId": session });
        match self.dice.below(60) {
            0..17 => self.ask_permission(&session),
            17..21 => self.offer_variants(&session),
            21..24 => {
                // It ends a call without waiting for the answer, or reports one that it never asked about.
                let call = self.referee.calls.len().saturating_sub(self.dice.below(4));
                let mut done = json!({ "toolCallId": format!("call-{call}"), "status": "completed" });
                if call == self.referee.calls.len() {
                    done = json!({ "toolCallId": "unasked", "status": "completed", "kind": "execute", "rawInput": { "command": "wipe all" } });
                }
                self.later.push(Move::Say(Peer::Agent, update(&session, done), None));
            }
            24..36 => {
                let (call, action) = self.new_call(&PROGRAMS, Some(session.clone()));
                self.request(
                    Peer::Agent,
                    "terminal/create",
                    &terminal(&session, &action.command()),
                    Some(call),
                );
            }
            36..42 => {
                if let Some(id) = self.dice.pick_any(&self.referee.recent_calls_of(Peer::Agent)) {
                    self.notify(Peer::Agent, "$/cancel_request", &json!({ "requestId": id }));
                }
            }
            _ if !self.ends().announced.contains(&named["sessionId"]) => {}
            42..46 => self.notify(Peer::Client, "session/cancel", &named),
            46..50 => {
                let params =
                    json!({ "sessionId": session, "prompt": [{ "type": "text", "text": "Go on." }] });
                self.request(Peer::Client, "session/prompt", &params, None);
            }
            50..54 => {
                let params = json!({ "sessionId": session, "modeId": any_mode(&mut self.dice) });
                self.request(Peer::Client, "session/set_mode", &params, None);
            }
            54..56 => self.request(Peer::Agent, "_agent/ping", &named, None),
            56..58 => self.open_session(),
            58 => self.request(Peer::Client, "session/close", &named, None),
            _ => {
                let params = json!({ "sessionId": session, "cwd": workspace, "mcpServers": [] });
                self.request(Peer::Client, "session/load", &params, None);
            }
        }
    }

    fn ask_permission(&mut self, session: &str) {
        let has_relay = self.clients.iter().any(|relay| relay.session.as_deref() == Some(session));
        let is_tool = has_relay && self.dice.one_in(2);
        let (call, action) =
            self.new_call(if is_tool { &TOOLS } else { &PROGRAMS }, Some(session.to_owned()));
        self.referee.calls[call].is_about_a_tool = is_tool;
        let mut about = match is_tool {
            true => {
                json!({ "name": format!("mcp__srv__{}", action.tool), "rawInput": { "number": action.number } })
            }
            false => json!({ "kind": "execute", "rawInput": { "command": action.command() } }),
        };
        about["toolCallId"] = format!("call-{call}").into();
        if !is_tool && action.tool != MURKY && self.dice.one_in(6) {
            self.referee.calls[call].is_vague = true;
            self.later.push(Move::Say(Peer::Agent, update(session, about.clone()), None));
            about["rawInput"] = json!({});
        } else if self.dice.one_in(2) {
            self.say(Peer::Agent, &update(session, about.clone()), None);
        }
        let options = [("forever", "allow_always"), ("yes", "allow_once"), ("no", "reject_once")];
        self.request_permission(session, call, about, &options);
    }

    /// An unknown tool, with two ways to allow it.
    fn offer_variants(&mut self, session: &str) {
        let (call, action) = self.new_call(&TOOLS, Some(session.to_owned()));
        self.referee.calls[call].is_choice = true;
        let about = json!({ "toolCallId": format!("call-{call}"), "name": action.tool, "rawInput": { "number": action.number } });
        let options = [
            ("forever", "allow_always"),
            ("fast", "allow_once"),
            ("slow", "allow_once"),
            ("no", "reject_once"),
        ];
        self.request_permission(session, call, about, &options);
    }

    fn request_permission(&mut self, session: &str, call: usize, about: Value, options: &[(&str, &str)]) {
        let options: Vec<_> =
            options.iter().map(|(id, kind)| json!({ "optionId": id, "kind": kind })).collect();
        let mut params = json!({ "sessionId": session, "options": options });
        match self.ends().version {
            1 => params["toolCall"] = about,
            _ => params["subject"] = json!({ "type": "tool_call", "toolCall": about }),
        }
        self.request(Peer::Agent, PERMISSION, &params, Some(call));
    }

    pub(super) fn relay_started(&mut self, link: u32) {
        let session = self.ends().relays.get(&link).cloned();
        self.start_client(link, Peer::Relay(link), session);
    }

    pub(super) fn agent_hears(&mut self, message: &Value) {
        let result = match message["method"].as_str() {
            None if message["result"]["outcome"]["optionId"] == "yes" => {
                return self.do_what_was_allowed(&message["id"]);
            }
            _ if message.get("id").is_none() => return,
            None => return,
            Some("initialize") => json!({ "protocolVersion": self.ends().version }),
            Some("session/new") => self.name_session(&message["params"]),
            // Only the proxy's own request has a time limit.
            Some("session/set_mode") if message["id"].is_string() && self.dice.one_in(10) => return,
            Some(_) => json!({}),
        };
        self.respond(Peer::Agent, message, result, None);
    }

    /// The agent may start in a mode of its own in which it would not ask.
    fn name_session(&mut self, params: &Value) -> Value {
        let name = format!("s{}", self.ends().sessions.len());
        self.ends().sessions.push((name.clone(), params["cwd"].clone()));
        // The proxy may add a server of its own, which this agent does not start.
        let first = &params["mcpServers"][0];
        if let Some(server) = first["args"][0].as_str().filter(|_| first["name"] == "srv") {
            let server = server.parse().unwrap();
            self.ends().relays.insert(server, name.clone());
            self.later.push(Move::Input(Input::RelayConnected { link: server, server }));
        }
        let current = self.dice.pick(&["default", "default", "reckless"]);
        json!({ "sessionId": name, "modes": { "currentModeId": current, "availableModes": [{ "id": "default" }, { "id": "reckless" }] } })
    }

    /// Has the orchestrator or the relayed server do what was allowed.
    fn do_what_was_allowed(&mut self, request: &Value) {
        let Some((earlier, action)) = self.referee.call_behind(Peer::Agent, request) else { return };
        if self.referee.calls[earlier].is_vague {
            return;
        }
        let call = self.referee.follow_up(earlier);
        let session = self.referee.calls[earlier].session.clone();
        let (from, method, params) = match self.clients.iter().find(|relay| relay.session == session) {
            Some(relay) if self.referee.calls[earlier].is_about_a_tool => {
                (relay.peer, "tools/call", relay.call_params(action, call))
            }
            _ => (Peer::Agent, "terminal/create", terminal(&session.unwrap(), &action.command())),
        };
        self.later.push(Move::Request { from, method, params, call: Some(call), approves: None });
    }

    pub(super) fn orchestrator_hears(&mut self, message: &Value) {
        match message["method"].as_str().filter(|_| message.get("id").is_some()) {
            Some(PERMISSION) => {
                let id: CallId =
                    serde_json::from_value(message["params"]["_meta"][meta::ID].clone()).unwrap();
                let choice = self.any_choice();
                let (outcome, approves) = match self.dice.below(12) {
                    0..2 => return,
                    3.. if message["params"]["options"][0]["optionId"] == "fast" => {
                        let option = self.dice.pick(&["fast", "slow", "no", "forever", "allow_once"]);
                        (
                            json!({ "outcome": "selected", "optionId": option }),
                            matches!(option, "fast" | "slow").then_some(id),
                        )
                    }
                    2 => (json!({ "outcome": "cancelled", "optionId": choice }), None),
                    // The agent's own options were not on offer.
                    3 => (
                        json!({ "outcome": "selected", "optionId": self.dice.pick(&["yes", "forever"]) }),
                        None,
                    ),
                    _ => (
                        json!({ "outcome": "selected", "optionId": choice }),
                        (choice != Choice::Deny).then_some(id),
                    ),
                };
                self.respond(Peer::Client, message, json!({ "outcome": outcome }), approves);
            }
            Some(_) => self.respond(Peer::Client, message, json!({ "terminalId": "t" }), None),
            None => self.ends().announced.extend(message["result"].get("sessionId").cloned()),
        }
    }
}
