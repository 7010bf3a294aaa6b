//! A server's questions across the eras.
//!
//! A session server asks with a request of its own, in the middle of a call. A stateless server ends the call with
//! `input_required`, and is sent it again with the answers. Each is turned into the other here.

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::Timestamp;

use super::asks::{Ask, INPUT_METHODS, Origin};
use super::eras::Era;
use super::routing::{Caller, Route, Target, rewritten};
use super::{Gateway, Pending, Unserved};
use crate::gate::Gate;
use crate::wire::{self, Message, Object, RequestId, code};

/// The requests that may be answered with `input_required`.
const CARRIERS: [&str; 3] = ["tools/call", "prompts/get", "resources/read"];
/// Starts each `requestState` that the gateway makes.
const STATE_PREFIX: &str = "gateway:";
const MOST_ROUNDS: u32 = 64;

/// A stateless client's absence to answer a session server.
#[derive(Debug)]
struct Round {
    target: Target,
    method: String,
    /// The request that the server is working on. Without one, it asked beforehand and has not been sent it.
    route: Option<RequestId>,
    asks: Vec<i64>,
    until: Timestamp,
}

/// By `requestState`.
#[derive(Debug, Default)]
pub(super) struct Rounds(BTreeMap<String, Round>);

impl Rounds {
    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.0.values().map(|round| round.until).min()
    }
}

/// What it takes to send a stateless server a session client's request again, with the client's answers.
#[derive(Debug)]
pub(super) struct Inputs {
    request: Bytes,
    rounds: u32,
    /// As the server wrote it.
    state: Option<String>,
    responses: Object<'static>,
    missing: usize,
}

impl Inputs {
    pub(super) fn new(request: Bytes) -> Self {
        Self { request, rounds: 0, state: None, responses: Object::default(), missing: 0 }
    }

    /// Whether the client has the next word, so that the server has no open request.
    pub(super) fn is_gathering(&self) -> bool {
        self.missing > 0
    }
}

impl Gateway {
    /// Puts a session server's questions to a stateless client, as the result of a request that it has open there.
    pub(super) fn ask_through_open_request(&mut self, gate: &mut Gate, index: usize) {
        if !self.has_unsent_asks(index) {
            return;
        }
        let can_carry = |route: &Route| {
            route.caller.is_some()
                && route.bridged_from == Some(Era::Stateless)
                && CARRIERS.contains(&&*route.method)
        };
        let Some(id) = self.routes.to(index).find(|(_, route)| can_carry(route)).map(|(id, _)| id.clone())
        else {
            return;
        };
        let Some(mut route) = self.routes.remove(&id) else { return };
        if let Some(caller) = route.caller.take() {
            self.begin_round(gate, &caller.id, &route.target, &route.method, Some(id.clone()));
        }
        self.routes.insert(id, route);
    }

    fn has_unsent_asks(&self, index: usize) -> bool {
        self.asks.open.values().any(|ask| ask.member == index && ask.unsent.is_some())
    }

    fn begin_round(
        &mut self,
        gate: &mut Gate,
        caller: &RequestId,
        target: &Target,
        method: &str,
        route: Option<RequestId>,
    ) {
        let (mut requests, mut asks) = (Object::default(), Vec::new());
        for (number, ask) in self.asks.open.iter_mut().filter(|(_, ask)| ask.member == target.member) {
            let Some(line) = ask.unsent.take() else { continue };
            let mut request = Object::lenient(std::str::from_utf8(&line).ok());
            ["jsonrpc", "id"].into_iter().for_each(|key| request.remove(key));
            requests.set_raw(&number.to_string(), request.to_json());
            asks.push(*number);
        }
        let state = format!("{STATE_PREFIX}{}", gate.ids.request().as_text().unwrap_or_default());
        let mut result = Object::default();
        result.set("resultType", "input_required");
        result.set("inputRequests", requests);
        result.set("requestState", &state);
        self.to_link.push_back(wire::result(caller, result));
        let until = gate.after(gate.policy(None).settings().approval_timeout);
        self.rounds
            .0
            .insert(state, Round { target: target.clone(), method: method.to_owned(), route, asks, until });
    }

    /// Takes a stateless request as part of a round, if it is one. Returns whether that has dealt with it.
    pub(super) fn continue_round(
        &mut self,
        gate: &mut Gate,
        request: &mut Pending,
        method: &str,
        params: &Object,
        target: &Target,
    ) -> Result<bool, Unserved> {
        if self.members[target.member].era() != Some(Era::Session) || !CARRIERS.contains(&method) {
            return Ok(false);
        }
        if params.raw("requestState").or(params.raw("inputResponses")).is_none_or(|json| json == "null") {
            // What a server asked while no request was open, such as the roots, it should know before the next.
            let asks_first = self.has_unsent_asks(target.member);
            if asks_first {
                self.begin_round(gate, &request.id, target, method, None);
            }
            return Ok(asks_first);
        }
        // Sent on as a new request, a retry would run the call twice.
        let stale =
            || Unserved::invalid("The `requestState` is used up or too old, or belongs to another request.");
        let state: String = params.get("requestState").ok_or_else(stale)?;
        let is_for_this =
            self.rounds.0.get(&state).is_some_and(|round| round.target == *target && round.method == method);
        let round = is_for_this.then(|| self.rounds.0.remove(&state)).flatten().ok_or_else(stale)?;
        self.answer_asks(gate, &round, &params.object("inputResponses"));
        let Some(id) = round.route else {
            // The server should have the answers before the call.
            request.permit.iter_mut().for_each(|permit| gate.out.requeue(permit));
            return Ok(false);
        };
        let mut route = self.routes.remove(&id).ok_or_else(stale)?;
        route.caller = Some(Caller::of(&request.id, params));
        match route.early_response.take().as_ref().map(Message::parse) {
            Some(Ok(response)) => self.respond(&id, route, &response),
            _ => self.routes.insert(id, route),
        }
        Ok(true)
    }

    fn answer_asks(&mut self, gate: &mut Gate, round: &Round, responses: &Object) {
        for number in &round.asks {
            if let Some(Ask { member, origin: Origin::Request { id, .. }, .. }) =
                self.asks.open.remove(number)
            {
                let response = match responses.get::<Object>(&number.to_string()) {
                    Some(result) => wire::result(&id, result),
                    None => wire::error(Some(&id), code::INTERNAL_ERROR, "The client did not answer.", None),
                };
                gate.out.send(self.members[member].peer(), response);
            }
        }
    }

    /// A stateless client need not come back, and the server must not wait for ever.
    pub(super) fn expire_rounds(&mut self, gate: &mut Gate) {
        let now = gate.now();
        for (_, round) in self.rounds.0.extract_if(.., |_, round| round.until <= now).collect::<Vec<_>>() {
            self.answer_asks(gate, &round, &Object::default());
            if let Some(id) = &round.route
                && self.routes.remove(id).is_some_and(|route| route.early_response.is_none())
            {
                self.members[round.target.member].cancel(gate, id, "The client did not come back.");
            }
        }
    }

    /// Puts a stateless server's `inputRequests` to a session client.
    pub(super) fn gather_inputs(
        &mut self,
        gate: &mut Gate,
        id: &RequestId,
        mut route: Route,
        result: &Object,
    ) {
        let (index, requests) = (route.target.member, result.object("inputRequests"));
        let Some(inputs) = &mut route.inputs else { return };
        inputs.rounds += 1;
        inputs.state = result.raw("requestState").map(str::to_owned);
        inputs.missing = requests.keys().count();
        let is_known =
            |key| requests.object(key).text("method").is_some_and(|method| INPUT_METHODS.contains(&&*method));
        let fault = if inputs.rounds > MOST_ROUNDS || inputs.missing > self.asks.room_for(index) {
            Some("asks for too much input")
        } else if !requests.keys().all(is_known) || inputs.missing == 0 && inputs.state.is_none() {
            Some("asks for input in a way that the protocol does not have")
        } else {
            None
        };
        if let Some(fault) = fault {
            return self.fail(id, route, &format!("MCP server `{}` {fault}.", self.members[index].name));
        }
        for key in requests.keys() {
            let request = requests.object(key);
            self.asks.add(index, Origin::Input { route: id.clone(), key: key.to_owned() }, |ask| {
                let mut params = request.object("params");
                if params.text("mode").as_deref() == Some("url") {
                    params.set("elicitationId", gate.ids.request());
                }
                wire::request(ask, &request.text("method").unwrap_or_default(), params)
            });
        }
        self.resume_when_gathered(gate, id, route);
    }

    pub(super) fn input_answered(&mut self, gate: &mut Gate, id: &RequestId, key: &str, response: &Message) {
        let Some(mut route) = self.routes.remove(id) else { return };
        let (Some(result), Some(inputs)) = (response.raw_result(), &mut route.inputs) else {
            let why = response.error_message().unwrap_or_default();
            return self.fail(
                id,
                route,
                &format!("The client did not give what the server asked for: {why}"),
            );
        };
        inputs.responses.set_raw(key, result.to_owned());
        inputs.missing = inputs.missing.saturating_sub(1);
        self.resume_when_gathered(gate, id, route);
    }

    /// The server asked for this itself, so it continues the one call and repeats nothing.
    fn resume_when_gathered(&mut self, gate: &mut Gate, id: &RequestId, mut route: Route) {
        let Some(inputs) = route.inputs.as_mut().filter(|inputs| !inputs.is_gathering()) else {
            return self.routes.insert(id.clone(), route);
        };
        let (id, responses) = (gate.ids.request(), std::mem::take(&mut inputs.responses));
        let renumbered =
            rewritten(inputs.request.clone(), |request| self.client.bridge(request, &id, Era::Stateless));
        let line = rewritten(renumbered, |request| {
            request.with_params(|params| {
                inputs.state.take().into_iter().for_each(|state| params.set_raw("requestState", state));
                if responses.keys().next().is_some() {
                    params.set("inputResponses", responses);
                }
            })
        });
        gate.out.send(self.members[route.target.member].peer(), line);
        self.routes.insert(id, route);
    }
}
