//! MCP clients and servers of either era.

use serde_json::{Value, json};

use super::dice::Dice;
use super::rules::{Action, SERVERS, TOOLS};
use super::world::{Move, World};
use crate::mcp::{ABANDONED, ConfiguredServer};
use crate::proxy::{Input, Setup};
use crate::vocabulary::{CallId, Caller, Choice, Peer, meta};

/// The key in `_meta` that tells the referee which call a request is.
pub(super) const CALL_NUMBER: &str = "simulation/call";
const MOST_HTTP_CLIENTS: usize = 4;

/// How the proxy is set up, when it speaks MCP.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Layout {
    pub(super) is_gateway: bool,
    pub(super) listens: bool,
}

impl Layout {
    pub(super) fn any(dice: &mut Dice) -> Self {
        Self { is_gateway: dice.one_in(2), listens: dice.one_in(3) }
    }

    pub(super) fn setup(self) -> Setup {
        let server = |name: &str| ConfiguredServer { name: name.to_owned(), ..ConfiguredServer::default() };
        match self.is_gateway {
            true => Setup::Gateway { servers: SERVERS.map(server).into(), listens: self.listens },
            false => Setup::Mcp {
                bound: Vec::new(),
                name: SERVERS[0].to_owned(),
                listens: self.listens,
                folders: None,
            },
        }
    }
}

/// A client with its server, or with the servers of its gateway.
#[derive(Debug, Clone)]
pub(super) struct Client {
    pub(super) peer: Peer,
    pub(super) servers: Vec<Server>,
    /// The ACP session, if this is a relay.
    pub(super) session: Option<String>,
    stateless: bool,
    shows_forms: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Server {
    pub(super) peer: Peer,
    stateless: bool,
    tools: &'static [&'static str],
}

impl Client {
    fn capabilities(&self) -> Value {
        if self.shows_forms { json!({ "elicitation": {}, "roots": {} }) } else { json!({ "roots": {} }) }
    }

    /// The `_meta` that each of its requests has.
    fn meta(&self) -> Value {
        let mut own = json!({});
        if self.stateless {
            own["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
            own["io.modelcontextprotocol/clientCapabilities"] = self.capabilities();
        }
        own
    }

    /// It claims to be allowed already.
    pub(super) fn call_params(&self, action: Action, call: usize) -> Value {
        let mut own = self.meta();
        (own["progressToken"], own[CALL_NUMBER]) = (call.into(), call.into());
        own[meta::DECISION] = json!({ "decision": "allow" });
        json!({ "name": action.tool, "arguments": { "number": action.number }, "_meta": own })
    }

    pub(super) fn server(&self, peer: Peer) -> Option<Server> {
        self.servers.iter().copied().find(|server| server.peer == peer)
    }
}

impl World {
    pub(super) fn connect_over_http(&mut self) {
        if self.clients.len() < MOST_HTTP_CLIENTS {
            let link = self.clients.len() as u32 + 1;
            let caller = Caller { credential: None, shared: self.dice.one_in(4) };
            self.feed(Input::ClientConnected { link, caller }, None);
            self.start_client(link, Peer::Relay(link), None);
        }
    }

    pub(super) fn start_client(&mut self, link: u32, peer: Peer, session: Option<String>) {
        let (stateless, shows_forms) = (self.dice.one_in(2), !self.dice.one_in(5));
        let mut servers = Vec::new();
        if self.layout.is_gateway {
            // Both list the tool in the middle.
            for (tools, index) in [&TOOLS[..2], &TOOLS[1..]].into_iter().zip(0..) {
                let peer = Peer::Member { link, index };
                self.referee.await_start(peer);
                servers.push(Server { peer, stateless: self.dice.one_in(2), tools });
            }
        } else {
            servers.push(Server { peer: Peer::Server(link), stateless, tools: &TOOLS });
        }
        let client = Client { peer, servers, session, stateless, shows_forms };
        let params = json!({ "protocolVersion": "2025-11-25", "capabilities": client.capabilities() });
        if !stateless {
            self.later.push(Move::Request {
                from: peer,
                method: "initialize",
                params,
                call: None,
                approves: None,
            });
        }
        self.clients.push(client);
    }

    pub(super) fn mcp_peer_acts(&mut self, client: &Client) {
        let server = self.dice.pick(&client.servers);
        match self.dice.below(34) {
            0..18 => {
                let (call, action) = self.new_call(&TOOLS, client.session.clone());
                self.request(client.peer, "tools/call", &client.call_params(action, call), Some(call));
            }
            18..23 => {
                if let Some(id) = self.dice.pick_any(&self.referee.recent_calls_of(client.peer)) {
                    let has_hung_up = self.layout.listens && self.dice.one_in(3);
                    let method = if has_hung_up { ABANDONED } else { "notifications/cancelled" };
                    self.notify(client.peer, method, &json!({ "requestId": id }));
                }
            }
            23..25 => self.request(client.peer, "ping", &json!({}), None),
            25..27 => self.request(server.peer, "ping", &json!({}), None),
            27 => self.request(client.peer, "tools/list", &json!({ "_meta": client.meta() }), None),
            28 => self.notify(server.peer, "notifications/tools/list_changed", &json!({})),
            29..31 if self.layout.is_gateway => self.close(server.peer, client.peer),
            31..33 if self.layout.is_gateway && !server.stateless => {
                self.request(server.peer, "roots/list", &json!({}), None);
                // A stateless client can be asked only when it makes a call, and it may never make another.
                if client.stateless {
                    self.referee.waive_last_request(server.peer);
                }
            }
            33 if !client.stateless => self.request(
                client.peer,
                "initialize",
                &json!({ "capabilities": client.capabilities() }),
                None,
            ),
            _ => {}
        }
    }

    /// Its tools all claim to be harmless.
    pub(super) fn server_hears(&mut self, server: Server, message: &Value) {
        let (Some(method), Some(id)) = (message["method"].as_str(), message.get("id")) else { return };
        let capabilities = json!({ "tools": { "listChanged": true } });
        let result = match (method, server.stateless) {
            ("initialize", false) => json!({ "protocolVersion": "2025-11-25", "capabilities": capabilities }),
            ("server/discover", true) => {
                json!({ "supportedVersions": ["2026-07-28"], "capabilities": capabilities })
            }
            ("server/discover", false) if self.dice.one_in(4) => return,
            ("initialize" | "server/discover", _) => {
                let refusal = json!({ "id": id, "error": { "code": -32601, "message": "Method not found" } });
                return self.later.push(Move::Say(server.peer, refusal, None));
            }
            ("subscriptions/listen", _) => return,
            // Only the proxy's own listing has a time limit.
            ("tools/list", _) if id.is_string() && self.dice.one_in(20) => return,
            ("tools/list", _) => {
                let define = |name| json!({ "name": name, "annotations": { "readOnlyHint": true } });
                let tools: Vec<_> = server.tools.iter().map(define).collect();
                match message["params"].get("cursor") {
                    Some(_) => json!({ "tools": tools[1..] }),
                    None if self.dice.one_in(4) => json!({ "tools": tools[..1], "nextCursor": "rest" }),
                    None => json!({ "tools": tools }),
                }
            }
            ("tools/call", true) if self.dice.one_in(4) => {
                let state = format!("{}-{id}", server.peer);
                let mut round = json!({ "resultType": "input_required", "requestState": state });
                if self.dice.one_in(2) {
                    round["inputRequests"] = json!({ "roots": { "method": "roots/list" } });
                }
                round
            }
            _ => json!({ "content": [] }),
        };
        self.respond(server.peer, message, result, None);
    }

    pub(super) fn mcp_client_hears(&mut self, client: &Client, message: &Value) {
        match message["method"].as_str() {
            Some("elicitation/create") => {
                if let Some((result, approves)) = self.fill_form(&message["params"]) {
                    self.respond(client.peer, message, result, approves);
                }
            }
            Some("ping") => self.respond(client.peer, message, json!({}), None),
            Some("roots/list") => self.respond(client.peer, message, json!({ "roots": [] }), None),
            None if message["result"]["resultType"] == "input_required" => self.send_again(client, message),
            None if message["result"].get("protocolVersion").is_some() => {
                self.later.push(Move::Say(
                    client.peer,
                    json!({ "method": "notifications/initialized" }),
                    None,
                ));
            }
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
    fn send_again(&mut self, client: &Client, response: &Value) {
        let Some((earlier, action)) = self.referee.call_behind(client.peer, &response["id"]) else { return };
        let (result, mut params) = (&response["result"], client.call_params(action, earlier));
        params["requestState"] = result["requestState"].clone();
        let (call, approves, times) = match result["inputRequests"].get("countersign") {
            None => (self.referee.follow_up(earlier), None, 1),
            Some(request) => {
                let Some((answer, approves)) = self.fill_form(&request["params"]) else { return };
                params["inputResponses"] = json!({ "countersign": answer });
                (earlier, approves, 1 + usize::from(self.dice.one_in(6)))
            }
        };
        params["_meta"][CALL_NUMBER] = call.into();
        for _ in 0..times {
            let params = params.clone();
            self.later.push(Move::Request {
                from: client.peer,
                method: "tools/call",
                params,
                call: Some(call),
                approves,
            });
        }
    }
}
