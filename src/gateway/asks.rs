//! What servers ask of the client: roots, samples and forms. Each gets a new id, since theirs may be alike.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::json;

use super::eras::Era;
use super::routing::rewritten;
use super::{Gateway, tasks};
use crate::gate::Gate;
use crate::mcp::CANCELLED;
use crate::wire::{self, Message, RequestId, code};

/// The requests that both eras know.
pub(super) const INPUT_METHODS: [&str; 3] = ["roots/list", "sampling/createMessage", "elicitation/create"];
const MOST_OPEN: usize = 1024;

#[derive(Debug)]
pub(super) struct Ask {
    pub(super) member: usize,
    pub(super) origin: Origin,
    /// The request, until the client has been sent it.
    pub(super) unsent: Option<Bytes>,
}

#[derive(Debug)]
pub(super) enum Origin {
    /// A session server's own request.
    Request { id: RequestId, progress_token: Option<RequestId> },
    /// One of the `inputRequests` that a stateless server answered a route with.
    Input { route: RequestId, key: String },
}

impl Ask {
    pub(super) fn is_input_of(&self, id: &RequestId) -> bool {
        matches!(&self.origin, Origin::Input { route, .. } if route == id)
    }
}

/// They go by number, which is also the id that the client sees.
#[derive(Debug, Default)]
pub(super) struct Asks {
    pub(super) open: BTreeMap<i64, Ask>,
    made: i64,
}

impl Asks {
    /// `request` makes the line, given its id.
    pub(super) fn add(&mut self, member: usize, origin: Origin, request: impl FnOnce(&RequestId) -> Bytes) {
        self.made += 1;
        let unsent = Some(request(&RequestId::Integer(self.made)));
        self.open.insert(self.made, Ask { member, origin, unsent });
    }

    pub(super) fn room_for(&self, member: usize) -> usize {
        MOST_OPEN.saturating_sub(self.open.values().filter(|ask| ask.member == member).count())
    }
}

impl Gateway {
    pub(super) fn server_request(
        &mut self,
        gate: &mut Gate,
        index: usize,
        id: &RequestId,
        method: &str,
        message: &Message,
    ) {
        let member = &self.members[index];
        let refuse = |code, why: &str| Some(wire::error(Some(id), code, why, None));
        let own_answer = match method {
            "ping" => Some(wire::result(id, json!({}))),
            _ if self.client.era == Some(Era::Stateless) && !self.is_stateless_input(method) => {
                refuse(code::METHOD_NOT_FOUND, "The client does not take this request.")
            }
            _ if self.is_shared && method != "roots/list" && self.routes.to(index).count() != 1 => refuse(
                code::INTERNAL_ERROR,
                "Several clients share this session, so there is no telling whom to ask.",
            ),
            _ if self.asks.room_for(index) == 0 => {
                refuse(code::INTERNAL_ERROR, &format!("{MOST_OPEN} requests to the client are open already."))
            }
            _ => None,
        };
        if let Some(answer) = own_answer {
            return gate.out.send(member.peer(), answer);
        }
        let progress_token = message.params().object("_meta").raw("progressToken").and_then(RequestId::read);
        let has_token = progress_token.is_some();
        self.asks.add(index, Origin::Request { id: id.clone(), progress_token }, |id| {
            rewritten(tasks::qualified_request(message, method, &member.name), |request| {
                request.changed(|envelope| {
                    envelope.set("id", id);
                    if has_token {
                        envelope.edit("params", |params| {
                            params.edit("_meta", |meta| meta.set("progressToken", id))
                        });
                    }
                })
            })
        });
    }

    fn is_stateless_input(&self, method: &str) -> bool {
        let capability = method.split('/').next().and_then(|name| self.client.capabilities.get(name));
        INPUT_METHODS.contains(&method) && capability.is_some()
    }

    /// Sends the client what it can be asked now.
    pub(super) fn deliver_asks(&mut self, gate: &mut Gate) {
        if self.client.is_greeted && self.client.has_confirmed {
            self.to_link.extend(self.asks.open.values_mut().filter_map(|ask| ask.unsent.take()));
        } else if self.client.era == Some(Era::Stateless) && !self.asks.open.is_empty() {
            (0..self.members.len()).for_each(|index| self.ask_through_open_request(gate, index));
        }
    }

    pub(super) fn ask_answered(&mut self, gate: &mut Gate, id: &RequestId, response: &Message) {
        let RequestId::Integer(number) = id else { return };
        let Some(ask) = self.asks.open.remove(number) else { return };
        let member = &self.members[ask.member];
        match ask.origin {
            Origin::Request { id, .. } => {
                let line = tasks::unqualified(response, &member.name);
                gate.out.send(
                    member.peer(),
                    rewritten(line, |response| response.changed(|envelope| envelope.set("id", id))),
                );
            }
            Origin::Input { route, key } => self.input_answered(gate, &route, &key, response),
        }
    }

    pub(super) fn ask_progressed(&mut self, gate: &mut Gate, message: &Message) {
        let ask = message.params().get("progressToken").and_then(|number| self.asks.open.get(&number));
        if let Some(Ask { member, origin: Origin::Request { progress_token: Some(token), .. }, .. }) = ask {
            gate.out.send(
                self.members[*member].peer(),
                message.with_params(|params| params.set("progressToken", token)),
            );
        }
    }

    pub(super) fn server_cancelled(&mut self, index: usize, cancelled: &RequestId) {
        self.withdraw_asks(|ask| {
            ask.member == index && matches!(&ask.origin, Origin::Request { id, .. } if id == cancelled)
        });
    }

    pub(super) fn withdraw_asks(&mut self, picks: impl Fn(&Ask) -> bool) {
        for (number, ask) in self.asks.open.extract_if(.., |_, ask| picks(ask)) {
            if ask.unsent.is_none() && self.client.is_greeted {
                let params =
                    json!({ "requestId": number, "reason": "The server no longer needs an answer." });
                self.to_link.push_back(wire::notification(CANCELLED, params));
            }
        }
    }
}
