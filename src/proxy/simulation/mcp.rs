//! An MCP client and server of either era.

use serde_json::{Value, json};

use super::rules::{Action, TOOLS};
use super::world::{Move, World};
use crate::gate::{CallId, Choice, Peer, meta};

#[derive(Debug, Clone)]
pub(super) struct Link {
    pub(super) client: Peer,
    pub(super) server: Peer,
    /// The ACP session, if this is a relay.
    pub(super) session: Option<String>,
    stateless: bool,
    shows_forms: bool,
}

impl Link {
    fn capabilities(&self) -> Value {
        if self.shows_forms { json!({ "elicitation": {} }) } else { json!({}) }
    }

    /// It claims to be allowed already.
    pub(super) fn call_params(&self, action: Action, call: usize) -> Value {
        let mut own = json!({ "progressToken": call, meta::DECISION: { "decision": "allow" } });
        if self.stateless {
            own["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
            own["io.modelcontextprotocol/clientCapabilities"] = self.capabilities();
        }
        json!({ "name": action.tool, "arguments": { "number": action.number }, "_meta": own })
    }
}

impl World {
    pub(super) fn start_link(&mut self, number: u32, client: Peer, session: Option<String>) {
        let (stateless, shows_forms) = (self.dice.one_in(2), !self.dice.one_in(5));
        let link = Link { client, server: Peer::Server(number), session, stateless, shows_forms };
        let params = json!({ "protocolVersion": "2025-11-25", "capabilities": link.capabilities() });
        if !stateless {
            self.later.push(Move::Request {
                from: client,
                method: "initialize",
                params,
                call: None,
                approves: None,
            });
        }
        self.links.push(link);
    }

    pub(super) fn link_acts(&mut self, link: &Link) {
        match self.dice.below(30) {
            0..18 => {
                let (call, action) = self.new_call(&TOOLS, link.session.clone());
                self.request(link.client, "tools/call", &link.call_params(action, call), Some(call));
            }
            18..23 => {
                if let Some(id) = self.dice.pick_any(&self.referee.recent_calls_of(link.client)) {
                    self.notify(link.client, "notifications/cancelled", &json!({ "requestId": id }));
                }
            }
            23..25 => self.request(link.client, "ping", &json!({}), None),
            25..27 => self.request(link.server, "ping", &json!({}), None),
            27 => self.request(link.client, "tools/list", &json!({}), None),
            28 => self.notify(link.server, "notifications/tools/list_changed", &json!({})),
            _ if link.stateless => {}
            _ => {
                self.request(link.client, "initialize", &json!({ "capabilities": link.capabilities() }), None)
            }
        }
    }

    /// Its tools all claim to be harmless.
    pub(super) fn server_hears(&mut self, link: &Link, message: &Value) {
        let (Some(method), Some(id)) = (message["method"].as_str(), message.get("id")) else { return };
        let result = match method {
            "initialize" => {
                json!({ "protocolVersion": "2025-11-25", "capabilities": { "tools": { "listChanged": true } } })
            }
            // Only the proxy's own listing has a time limit.
            "tools/list" if id.is_string() && self.dice.one_in(20) => return,
            "tools/list" => {
                json!({ "tools": TOOLS.map(|name| json!({ "name": name, "annotations": { "readOnlyHint": true } })) })
            }
            "tools/call" if link.stateless && self.dice.one_in(4) => {
                json!({ "resultType": "input_required", "requestState": format!("server-{id}") })
            }
            _ => json!({ "content": [] }),
        };
        self.respond(link.server, message, result, None);
    }

    pub(super) fn mcp_client_hears(&mut self, link: &Link, message: &Value) {
        match message["method"].as_str() {
            Some("elicitation/create") => {
                if let Some((result, approves)) = self.fill_form(&message["params"]) {
                    self.respond(link.client, message, result, approves);
                }
            }
            Some("ping") => self.respond(link.client, message, json!({}), None),
            None if message["result"]["resultType"] == "input_required" => self.send_again(link, message),
            _ => {}
        }
    }

    /// A form's result and the call that it approves, unless the person never answers.
    fn fill_form(&mut self, form: &Value) -> Option<(Value, Option<CallId>)> {
        let id: CallId = serde_json::from_value(form["_meta"][meta::ID].clone()).unwrap();
        let choice = self.any_choice();
        let content = json!({ "decision": choice });
        Some(match self.dice.below(12) {
            0..2 => return None,
            2 => (json!({ "action": "accept", "content": {} }), None),
            3 => (
                json!({ "action": self.dice.pick(&["decline", "cancel", "shrug"]), "content": content }),
                None,
            ),
            _ => (json!({ "action": "accept", "content": content }), (choice != Choice::Deny).then_some(id)),
        })
    }

    /// Comes back with what the proxy or the server asked for.
    fn send_again(&mut self, link: &Link, response: &Value) {
        let Some((earlier, action)) = self.referee.call_behind(link.client, &response["id"]) else { return };
        let (result, mut params) = (&response["result"], link.call_params(action, earlier));
        params["requestState"] = result["requestState"].clone();
        let (call, approves, times) = match result["inputRequests"].get("countersign") {
            None => (self.referee.follow_up(earlier), None, 1),
            Some(request) => {
                let Some((answer, approves)) = self.fill_form(&request["params"]) else { return };
                params["inputResponses"] = json!({ "countersign": answer });
                (earlier, approves, 1 + usize::from(self.dice.one_in(6)))
            }
        };
        for _ in 0..times {
            let params = params.clone();
            self.later.push(Move::Request {
                from: link.client,
                method: "tools/call",
                params,
                call: Some(call),
                approves,
            });
        }
    }
}
