//! The way of one gated request: session, registry, gate, perhaps a question, the server, and back.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;

use super::continuations::Continuation;
use super::downstream::{ClientInfo, ClientRequest, Handshake};
use super::listing::ToolListing;
use super::params::{self, Gated, Malformed, Target};
use super::pending::{PendingCall, QueuedCall};
use super::questions::{self, ROUND_KEY};
use super::registry::Binding;
use super::{ListingError, McpConnection, chain, edits, gated_call, permissions};
use crate::gate::{CallDetails, Gate, Owner, Permit, Request};
use crate::vocabulary::{CallId, CallKind, Question, Refusal, Stub, meta};
use crate::wire::{self, Kind, Message, Object, RequestId};
use countersign_policy::action::Call;
use countersign_policy::policy::{CONNECTION, PERMISSION_REQUEST, Reason, UnknownTools};
use countersign_policy::text::shortened;

impl McpConnection {
    pub(super) fn call(
        &mut self,
        gate: &mut Gate,
        request: &RequestId,
        read: Result<Gated, Malformed>,
        message: &Message,
    ) {
        let gated = match read {
            Ok(gated) => gated,
            Err(fault) => {
                let id = gate.name_call(None);
                let refusal = gate.refuse(id, self.session.key(), "", Reason::Malformed, fault.to_string());
                return gate.out.send_about(id, self.client.peer(), refusal.error(request));
            }
        };
        let mut call = PendingCall::new(request, &gated, message.line);
        if let Some(state) = gated.request_state().and_then(|state| gate.ids.strip_own(state)) {
            return self.round_answered(gate, state.parse().ok(), call, &gated);
        }
        let continued = self.continuations.take(&gated, gate.now());
        let id = continued.unwrap_or_else(|| gate.name_call(gated.offered_id()));
        gate.out.tie_received_to(id);
        call.line = message.with_params(|params| params.edit("_meta", |members| members.set(meta::ID, id)));
        self.client.open_request(request.clone(), ClientRequest::Held(id));
        // A person may have accepted a changed definition since the last call.
        if gated.target.tool_name().is_some_and(|name| self.registry.uncheck_if_changed(name)) {
            self.pin_checks.request(gate, &self.session, &mut self.registry);
        }
        self.calls.enqueue(QueuedCall { id, call, gated, continues: continued.is_some() });
        self.release_queued(gate, None);
    }

    /// Moves queued calls on to the gate until one has to wait. `listed` tells how a listing has just ended.
    pub(super) fn release_queued(&mut self, gate: &mut Gate, listed: Option<Result<(), &ListingError>>) {
        let listed = listed.or(self.listing_pause.lasts(gate).then_some(Err(&ListingError::Endless)));
        while !self.pin_checks.are_open()
            && let Some(queued) = self.calls.dequeue()
        {
            let handshake = self.client.handshake();
            let has_session = queued.call.stateless || matches!(handshake, Handshake::Done { .. });
            if !has_session && matches!(handshake, Handshake::InFlight) {
                return self.calls.put_back(queued);
            }
            let is_unknown = |name| !self.registry.is_current_on(name);
            if !has_session || self.session.key().is_some_and(|session| !gate.is_live(session)) {
                let tool = self.registry.call(queued.gated.target).tool;
                let refusal = gate.refuse_sessionless(queued.id, self.session.key(), &tool);
                self.refuse(gate, &queued.call, &refusal);
            } else if listed.is_none() && queued.gated.target.tool_name().is_some_and(is_unknown) {
                if self.listing.is_none() {
                    self.listing = Some(ToolListing::start(gate, &mut self.server, &queued.gated));
                }
                return self.calls.put_back(queued);
            } else {
                self.submit(gate, queued, listed.and_then(Result::err));
            }
        }
    }

    fn submit(&mut self, gate: &mut Gate, queued: QueuedCall, listing_error: Option<&ListingError>) {
        let QueuedCall { id, call: mut pending, gated, continues } = queued;
        let client = match self.client.handshake() {
            Handshake::Done { client, .. } if !pending.stateless => client.clone(),
            _ => stateless_client(&gated),
        };
        let session = self.session.key().unwrap_or_else(|| self.begin_session(gate, &client));
        let tool_name = gated.target.tool_name().map(str::to_owned);
        self.registry.add_roots(gated.roots());
        let mut call = self.registry.call(gated.target);
        let settings = gate.policy(Some(session)).settings();
        let mut details = CallDetails::default();
        let call_kind = match tool_name {
            None => CallKind::Resource,
            Some(name)
                if name == permissions::TOOL
                    && permissions::is_offered(gate, &self.session, &self.registry) =>
            {
                call = Call::new(PERMISSION_REQUEST, call.input);
                CallKind::Ordinary
            }
            Some(name) => match self.registry.binding(&name, settings.collisions) {
                Binding::Tool { own_name, tool } => {
                    if own_name != name {
                        call = Call { input: call.input, ..self.registry.bare_call(own_name) };
                        pending.line = renamed(&pending.line, own_name);
                    }
                    call.hints = tool.hints;
                    if let Some(change) = tool.change.as_ref().filter(|_| settings.pin_tools && !continues) {
                        details = super::pins::needing_a_person(change);
                    }
                    CallKind::Ordinary
                }
                Binding::Unknown
                    if settings.unknown_tools == Some(UnknownTools::Stub)
                        && let Some(own_name) = self.registry.unlisted(&name) =>
                {
                    if own_name != name {
                        call = Call { input: call.input, ..self.registry.bare_call(&own_name) };
                        pending.line = renamed(&pending.line, &own_name);
                    }
                    let server = self.registry.server().to_owned();
                    CallKind::Stub(Box::new(Stub { name, arguments: call.input.clone(), origin: server }))
                }
                unbound => {
                    let (reason, why) = self.why_unbound(&unbound, &shortened(&name, 200), listing_error);
                    let refusal = gate.refuse(id, Some(session), &call.tool, reason, why);
                    return self.refuse(gate, &pending, &refusal);
                }
            },
        };
        let call_kind = if continues { CallKind::Covered(id) } else { call_kind };
        let owner = Owner::Mcp(self.link);
        let asker =
            if self.session.is_hosted() { Some(Owner::Acp) } else { client.shows_forms.then_some(owner) };
        let asker = asker.filter(|_| !self.client.is_closed());
        self.calls.hold(id, pending);
        gate.submit(Request { id, owner, asker, session, call, call_kind, details });
    }

    fn why_unbound(
        &self,
        binding: &Binding,
        name: &str,
        listing_error: Option<&ListingError>,
    ) -> (Reason, String) {
        let server = self.registry.server();
        match (binding, listing_error, self.server.absence()) {
            (Binding::Collides, ..) => (
                Reason::NameCollision,
                format!(
                    "`{name}` is the name of a built-in tool, so no server's tool is registered under it. \
                     `collisions = \"prefix\"` offers it under another name."
                ),
            ),
            (_, Some(cause), _) => {
                (Reason::NotRegistered, format!("`{server}` did not list its tools: {cause}."))
            }
            (_, None, Some(absence)) => {
                (Reason::NotRegistered, format!("No server lists a tool named `{name}` yet, but {absence}."))
            }
            (_, None, None) => (Reason::NotRegistered, format!("`{server}` lists no tool named `{name}`.")),
        }
    }

    pub(super) fn ask(&mut self, gate: &mut Gate, question: Arc<Question>) {
        let id = question.id;
        let is_held = self.calls.held(id).is_some();
        if self.calls.held(id).is_some_and(|call| call.stateless)
            && let Some(call) = self.calls.take_held(id)
        {
            self.progress.forget(&call);
            let response = self.questions.begin_round(gate, question, &call);
            self.client.reply(gate, id, &call.request, response);
        } else if is_held || question.tool() == CONNECTION {
            // A question about a confined server's network connection belongs to no request.
            self.questions.send_form(gate, self.client.peer(), &question);
        }
    }

    pub(super) fn report_waiting(&mut self, gate: &mut Gate, id: CallId) {
        if let Some(report) = self.calls.held(id).and_then(|call| self.progress.report(call, gate.now())) {
            gate.out.send_about(id, self.client.peer(), report);
        }
    }

    pub(super) fn form_answered(&mut self, gate: &mut Gate, request: &RequestId, message: &Message) {
        let Some(id) = self.questions.take_form(request) else {
            return gate.ignore_late(gate.ids.call_in(request));
        };
        gate.out.tie_received_to(id);
        let read = message.raw_result().map(|json| wire::read_strictly(json, &["action", "content"], 16));
        self.answer(gate, id, read.and_then(Result::ok).map(Value::Object).as_ref());
    }

    /// The client sent a call again, with a `requestState` of ours that names `id`.
    fn round_answered(&mut self, gate: &mut Gate, id: Option<CallId>, retry: PendingCall, gated: &Gated) {
        let is_same = |shown: &Bytes| self.target_of(gate, shown).as_ref() == Some(&gated.target);
        let named = id.filter(|id| self.questions.shown_call(*id).is_some_and(is_same));
        let Some((id, round)) = named.and_then(|id| Some((id, self.questions.take_round(id)?))) else {
            gate.ignore_late(id);
            let why =
                "Its `requestState` is used up, or belongs to another call. Send the call again without it.";
            let tool = self.registry.call(gated.target.clone()).tool;
            let refused = gate.name_call(None);
            let refusal = gate.refuse(refused, self.session.key(), &tool, Reason::Approval, why);
            return self.refuse(gate, &retry, &refusal);
        };
        gate.out.tie_received_to(id);
        self.client.open_request(retry.request.clone(), ClientRequest::Held(id));
        self.calls.hold(id, PendingCall { line: questions::as_retried(&round.line, &retry, id), ..retry });
        let response = gated.input_responses().and_then(|responses| responses.get(ROUND_KEY));
        let reason = "it was approved elsewhere, but called off before it was sent again";
        match round.outcome {
            None if gate.is_searching_for(id) && !self.is_still_wanted(gate, &round.question, response) => {
                gate.cancel(id, reason)
            }
            None => {
                self.answer(gate, id, response);
                if gate.question(id).is_some() {
                    self.report_waiting(gate, id);
                }
            }
            Some(Ok(_)) if !self.is_still_wanted(gate, &round.question, response) => {
                gate.record_cancellation(id, self.session.key(), reason);
                self.conclude(gate, id, Err(Refusal::cancellation(id, reason)));
            }
            Some(outcome) => {
                gate.ignore_late(Some(id));
                self.conclude(gate, id, outcome);
            }
        }
    }

    fn answer(&mut self, gate: &mut Gate, id: CallId, result: Option<&Value>) {
        let chosen = questions::chosen(result);
        self.calls.set_confirmed(id, matches!(chosen, Ok(Some(name)) if name.starts_with("allow_")));
        match chosen.transpose() {
            Some(named) => gate.answer_in_band(id, named),
            None => gate.dismiss(id),
        }
    }

    fn is_still_wanted(&self, gate: &Gate, question: &Question, response: Option<&Value>) -> bool {
        !matches!(questions::chosen(response), Ok(None | Some("deny")))
            && gate.now() < question.context.decision_required_by
            && self.session.key().is_some_and(|session| gate.is_live(session))
    }

    /// Carries out the gate's last word on a call.
    pub(super) fn conclude(&mut self, gate: &mut Gate, id: CallId, outcome: Result<Permit, Refusal>) {
        match (self.calls.take_held(id), outcome) {
            (Some(call), Ok(permit)) => self.forward(gate, id, call, permit),
            (Some(call), Err(refusal)) => self.refuse(gate, &call, &refusal),
            // The gate has revoked a permit that a gateway was still holding.
            (None, Err(refusal)) if let Some(call) = self.client.forwarded_call(id).cloned() => {
                self.server.recall(gate, id, &call.request);
                self.refuse(gate, &call, &refusal);
            }
            (None, outcome) => self.questions.keep_for_retry(id, outcome),
        }
    }

    fn forward(&mut self, gate: &mut Gate, id: CallId, mut call: PendingCall, permit: Permit) {
        // The proxy's own tool has no server behind it, so its result is what the permit lets out.
        if let Some(granted) = self.session.key().and_then(|session| gate.take_lease_result(session, id)) {
            self.progress.forget(&call);
            self.client.close_request(&call.request);
            return gate.forward(permit, self.client.peer(), permissions::response(id, &call, &granted));
        }
        call.edited = permit.arguments.clone();
        if let Some(arguments) = &call.edited {
            call.line = edits::with_arguments(&call.line, arguments).unwrap_or_default();
        }
        // Only a stateless call can be sent again, so only its text is needed later.
        let line = if call.stateless { call.line.clone() } else { std::mem::take(&mut call.line) };
        self.server.forward(gate, id, permit, line);
        self.client.open_request(call.request.clone(), ClientRequest::Forwarded(id, call));
    }

    fn refuse(&mut self, gate: &mut Gate, call: &PendingCall, refusal: &Refusal) {
        self.progress.forget(call);
        self.client.reply(gate, refusal.id, &call.request, call.refused(refusal));
    }

    pub(super) fn call_answered(
        &mut self,
        gate: &mut Gate,
        id: CallId,
        call: &PendingCall,
        response: &Message,
    ) {
        gate.out.tie_received_to(id);
        if let Some(refusal) = self.session.key().and_then(|session| gate.discard_if_expired(id, session)) {
            return self.refuse(gate, call, &refusal);
        }
        if let Some(line) = chain::answered_round(id, call, response)
            && let Ok(again) = Message::parse(&line)
        {
            self.expect_continuation(gate, id, call, response);
            return self.receive(gate, self.client.peer(), &again);
        }
        if let Some(refusal) = permissions::refusal_of_round(gate, &self.session, Some(id), response) {
            return self.refuse(gate, call, &refusal);
        }
        self.session.call_ended(gate);
        self.progress.forget(call);
        let noted = call.edited.as_ref().and_then(|arguments| edits::with_notice(response, arguments));
        let mut line = noted.unwrap_or_else(|| response.line.clone());
        if self.session.policy(gate).settings().result_ids
            && let Some(result) = Message::parse(&line).ok().filter(|own| own.result().is_some())
        {
            line = result.with_result(|result| result.edit("_meta", |members| members.set(meta::ID, id)));
        }
        gate.out.pass_about(id, self.client.peer(), line);
        if call.stateless {
            self.expect_continuation(gate, id, call, response);
        }
    }

    /// Lets the client answer the server's own question without being asked about the call again.
    fn expect_continuation(&mut self, gate: &Gate, id: CallId, call: &PendingCall, response: &Message) {
        let mentions_it = |json: &&str| memchr::memmem::find(json.as_bytes(), b"input_required").is_some();
        let result = Object::lenient(response.raw_result().filter(mentions_it));
        if result.text("resultType").as_deref() == Some("input_required")
            && let Some(target) = self.target_of(gate, &call.line)
        {
            let until = gate.after(self.session.policy(gate).settings().approval_timeout);
            let continuation = Continuation { id, target, request_state: result.get("requestState"), until };
            self.continuations.add(continuation, gate.now());
        }
    }

    /// What a request that is ready for the server asks for, under the name that the client knows.
    fn target_of(&self, gate: &Gate, line: &Bytes) -> Option<Target> {
        let message = Message::parse(line).ok()?;
        let Kind::Request { method, .. } = &message.kind else { return None };
        let policy = self.session.policy(gate);
        match gated_call(method, message.raw_params(), policy)?.ok()?.target {
            Target::Tool { name, arguments } => Some(Target::Tool {
                name: self.registry.shown_as(&name, policy.settings().collisions)?.to_owned(),
                arguments,
            }),
            file @ Target::File { .. } => Some(file),
        }
    }

    /// Forgets a call whose client needs no response to it.
    pub(super) fn call_off(&mut self, gate: &mut Gate, id: CallId, reason: &str) {
        if self.calls.take_queued(id).is_some() {
            return gate.record_cancellation(id, self.session.key(), reason);
        }
        if let Some(call) = self.calls.take_held(id) {
            self.progress.forget(&call);
        }
        gate.cancel(id, reason);
    }

    pub(super) fn cancel_queued(&mut self, gate: &mut Gate, reason: &str) {
        while let Some(QueuedCall { id, call, .. }) = self.calls.dequeue() {
            gate.record_cancellation(id, self.session.key(), reason);
            self.refuse(gate, &call, &Refusal::cancellation(id, reason));
        }
    }
}

fn stateless_client(gated: &Gated) -> ClientInfo {
    let [info, capabilities] = [params::CLIENT_INFO, params::CLIENT_CAPABILITIES]
        .map(|key| gated.meta(key).map(ToString::to_string));
    ClientInfo::new(&Object::lenient(info.as_deref()), &Object::lenient(capabilities.as_deref()))
}

fn renamed(line: &Bytes, name: &str) -> Bytes {
    Message::parse(line)
        .map_or_else(|_| line.clone(), |call| call.with_params(|params| params.set("name", name)))
}
