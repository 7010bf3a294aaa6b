//! An agent in its own terminal, which reaches the proxy through a new hook for each event.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::acp::PROGRAMS;
use super::dice::Dice;
use super::referee::Call;
use super::world::{Move, WORKSPACES, World};
use crate::agents::{AgentPrompt, BUILT_IN_PROFILES, Profile};
use crate::proxy::{Input, Setup};
use crate::vocabulary::{Peer, meta};

pub(super) struct Terminal {
    /// `None` if no person sits in front of it.
    prompt: Option<AgentPrompt>,
    hooks: u32,
    /// The input of each hook that reports a call.
    calls: BTreeMap<Peer, Value>,
}

impl Terminal {
    pub(super) fn new(dice: &mut Dice) -> Self {
        let prompt = dice.pick(&[None, Some(AgentPrompt::Shared), Some(AgentPrompt::Exclusive)]);
        Self { prompt, hooks: 0, calls: BTreeMap::new() }
    }

    pub(super) fn has_prompt(&self) -> bool {
        self.prompt.is_some()
    }

    pub(super) fn setup(&self) -> Setup {
        static CLAUDE: LazyLock<Profile> = LazyLock::new(|| Profile::parse(BUILT_IN_PROFILES[0].1).unwrap());
        let mut profile = Box::new(CLAUDE.clone());
        profile.hooks.as_mut().unwrap().prompt = self.prompt.unwrap_or_default();
        Setup::Hooks { profile, interactive: self.has_prompt() }
    }
}

impl World {
    fn terminal(&mut self) -> &mut Terminal {
        self.terminal.as_mut().unwrap()
    }

    fn new_hook(&mut self) -> Peer {
        self.terminal().hooks += 1;
        Peer::Hook(self.terminal().hooks)
    }

    pub(super) fn hooked_agent_acts(&mut self) {
        if self.referee.has_closed(Peer::Agent) {
            return;
        }
        let session = self.dice.pick(&["s0", "s0", "s1"]);
        let (hook, mut input) = (self.new_hook(), json!({ "session_id": session, "cwd": WORKSPACES[0] }));
        match self.dice.below(30) {
            0..20 => {
                // A prompt names no call, so only the action tells which one it is about.
                let (call, action) = match self.terminal().has_prompt() {
                    true => self.unique_call(&PROGRAMS, Some(session.to_owned())),
                    false => self.new_call(&PROGRAMS, Some(session.to_owned())),
                };
                (input["tool_name"], input["tool_use_id"]) = ("Bash".into(), format!("call-{call}").into());
                input["tool_input"] = json!({ "command": action.command() });
                self.request(hook, "hook/call", &input, Some(call));
                self.terminal().calls.insert(hook, input);
            }
            20..23 => {
                let earlier = Peer::Hook(self.terminal().hooks.saturating_sub(3));
                self.close(earlier, Peer::Agent);
            }
            23..25 => {
                input["permission_mode"] = self.dice.pick(&["plan", "default", "default"]).into();
                self.request(hook, "hook/turn_start", &input, None);
            }
            25..27 => self.request(hook, "hook/turn_end", &input, None),
            27 => self.request(hook, "hook/session_end", &input, None),
            _ => {
                (input["tool_name"], input["tool_input"]) = ("Bash".into(), json!({ "command": "wipe all" }));
                self.request(hook, "hook/result", &input, None);
            }
        }
    }

    pub(super) fn hook_hears(&mut self, hook: Peer, message: &Value) {
        let Some(verdict) = message["result"]["verdict"].as_str() else { return };
        let Some(input) = self.terminal().calls.remove(&hook) else { return };
        let id = serde_json::from_value(message["result"]["_meta"][meta::ID].clone()).unwrap();
        if verdict == "ask" {
            let (earlier, action) = self.referee.call_behind(hook, &message["id"]).unwrap();
            // The proxy judges a prompt by itself if it knows of no call behind it.
            let twin = self.referee.add_call(Call::new(action, self.referee.calls[earlier].session.clone()));
            let (from, mut params) = (self.new_hook(), input.clone());
            params["tool_use_id"] = Value::Null;
            self.later.push(Move::Request {
                from,
                method: "hook/prompt",
                params,
                call: Some(twin),
                approves: None,
            });
            if self.dice.one_in(2) {
                return self.later.push(Move::Input(Input::Closed(from, "the person said no".to_owned())));
            }
        }
        if verdict != "deny" && !self.dice.one_in(5) {
            let from = self.new_hook();
            self.later.push(Move::Request {
                from,
                method: "hook/result",
                params: input,
                call: None,
                approves: Some(id),
            });
        }
    }
}
