//! Messages from the orchestrator.

use bytes::Bytes;

use super::{Acp, CANCEL_REQUEST, CANCEL_TURN, TURN_CANCELLED, cancelled_request};
use crate::acp::requests::{AgentRequest, ClientRequest};
use crate::acp::sessions::Turn;
use crate::acp::{chain, confined, notes};
use crate::gate::{Gate, SessionKey};
use crate::results;
use crate::vocabulary::Peer;
use crate::wire::{self, Kind, Message, Object, RequestId, code};

const PROMPT: &str = "session/prompt";
/// Extensions that add to the running turn, or else start one. Any other that carries a `prompt` counts too.
const STEERING: [&str; 3] = ["_session/steering", "_session/goal", "_codex/session/goal_control"];

impl Acp {
    pub(super) fn client_request(
        &mut self,
        gate: &mut Gate,
        id: &RequestId,
        method: &str,
        message: &Message,
    ) {
        if let Some(reason) = self.peers.why_agent_left().map(str::to_owned) {
            return self.fail_request(gate, id, code::INTERNAL_ERROR, &reason);
        }
        let opens = matches!(method, "session/new" | "session/load" | "session/resume" | "session/fork");
        if self.policy_wait.defer(message, |name| !opens && self.sessions.conversation(name).is_some()) {
            return self.client_requests.insert(id.clone(), ClientRequest::Deferred);
        }
        let params = message.params();
        let sets_mode = matches!(method, "session/set_mode" | "session/set_config_option");
        let starts_work = method == PROMPT
            || STEERING.contains(&method)
            || params.raw("sessionId").is_some()
                && params.raw("prompt").is_some_and(|json| json.starts_with('['));
        let (open, changed) = match (method, self.sessions.key_in(&params)) {
            ("initialize", _) => (ClientRequest::Initialize, confined::without_terminal(gate, message)),
            _ if opens => return self.open_session(gate, id, method, message),
            (_, None) if sets_mode || starts_work => return self.await_or_refuse_session(gate, id, message),
            (_, Some(key)) if sets_mode => {
                if self.mode_picked(gate, key, id, method, message) {
                    return;
                }
                (ClientRequest::SetOption(key), None)
            }
            (_, Some(key)) if starts_work => {
                if !self.is_ready_for_prompt(gate, key, id, message) {
                    return;
                }
                let open = if method == PROMPT { ClientRequest::Prompt(key) } else { ClientRequest::Plain };
                (open, self.begin_turn(gate, key, method, message))
            }
            ("session/close" | "session/delete" | "session/archive" | "_session/archive", Some(_)) => {
                self.close_conversation(gate, &params.text("sessionId").unwrap_or_default());
                (ClientRequest::Plain, None)
            }
            ("tool_call/cancel", Some(_)) => {
                let [name, tool_call] =
                    ["sessionId", "toolCallId"].map(|key| params.text(key).unwrap_or_default());
                self.cancel_calls(gate, "the tool call was cancelled", |call| {
                    call.card.is_for(&name, &tool_call)
                });
                (ClientRequest::Plain, None)
            }
            _ => (ClientRequest::Plain, None),
        };
        self.client_requests.insert(id.clone(), open);
        match changed {
            Some(line) => gate.out.send(Peer::Agent, line),
            None => gate.out.pass(Peer::Agent, message),
        }
    }

    /// Returns the prompt with a note for the model, if there is a new one. Steering joins a turn that is running.
    fn begin_turn(
        &mut self,
        gate: &mut Gate,
        key: SessionKey,
        method: &str,
        prompt: &Message,
    ) -> Option<Bytes> {
        let Some(session) = self.sessions.get_mut(key) else {
            gate.impossible("a conversation belongs to an open session");
            return None;
        };
        if session.begin_turn() != Turn::Running || method == PROMPT {
            gate.begin_turn(key);
        }
        gate.note_message(key, || words_of_the_user(prompt));
        notes::with_notes(gate, key, session, prompt)
    }

    /// Handles the messages that had to wait, but for requests that have been answered since.
    pub(super) fn resume(&mut self, gate: &mut Gate, lines: &[Bytes]) {
        for line in lines {
            let Ok(message) = Message::parse(line) else {
                gate.impossible("a deferred line is a message");
                continue;
            };
            match &message.kind {
                Kind::Request { id, method } if self.is_deferred(id) => {
                    self.client_requests.remove(id);
                    self.client_request(gate, id, method, &message);
                }
                Kind::Notification { method } => self.client_notification(gate, method, &message),
                _ => {}
            }
        }
    }

    pub(super) fn is_deferred(&self, request: &RequestId) -> bool {
        matches!(self.client_requests.get(request), Some(ClientRequest::Deferred))
    }

    pub(super) fn fail_request(&mut self, gate: &mut Gate, id: &RequestId, code: i64, reason: &str) {
        self.client_requests.remove(id);
        gate.out.send(Peer::Client, wire::error(Some(id), code, reason, None));
    }

    pub(super) fn client_notification(&mut self, gate: &mut Gate, method: &str, message: &Message) {
        if self.policy_wait.defer(message, |name| self.sessions.conversation(name).is_some()) {
            return;
        }
        match method {
            chain::CHAINED => return self.peers.mark_as_countersign(Peer::Client),
            CANCEL_TURN => {
                let params = message.params();
                let session = self.sessions.key_in(&params).and_then(|key| self.sessions.get_mut(key));
                if session.is_some_and(|session| session.defer_behind_prompt(message)) {
                    return;
                }
                self.cancel_turn(gate, &params.text("sessionId").unwrap_or_default(), TURN_CANCELLED);
            }
            CANCEL_REQUEST if let Some(id) = cancelled_request(message) => {
                match self.client_requests.get(&id) {
                    Some(ClientRequest::Deferred) => {
                        return self.fail_request(gate, &id, code::REQUEST_CANCELLED, "Request cancelled");
                    }
                    Some(&ClientRequest::Prompt(key)) => {
                        self.cancel_calls(gate, TURN_CANCELLED, |call| call.session == key)
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        gate.out.pass(Peer::Agent, message);
    }

    pub(super) fn client_response(&mut self, gate: &mut Gate, id: &RequestId, message: &Message) {
        if gate.ids.is_own(id) {
            return match self.own_requests.take_prompt(id) {
                Some(call) => self.prompt_answered(gate, call, message),
                None => gate.ignore_late(gate.ids.call_in(id)),
            };
        }
        let was_sent = |open: &AgentRequest| !matches!(open, AgentRequest::Held(_));
        match self.agent_requests.answered(gate, Peer::Client, id, was_sent) {
            Some(AgentRequest::Forwarded(call, session)) => {
                gate.out.tie_received_to(call);
                if let Some(open) = self.sessions.get_mut(session).filter(|_| results::is_marked(message)) {
                    open.untold.add_masked_file();
                }
                match gate.discard_if_expired(call, session) {
                    Some(refusal) => gate.out.send_about(call, Peer::Agent, refusal.error(id)),
                    None => gate.out.pass_about(call, Peer::Agent, message.line.clone()),
                }
            }
            Some(AgentRequest::Connect(server)) => {
                self.servers.connected(&server, message);
                gate.out.pass(Peer::Agent, message);
            }
            Some(_) => gate.out.pass(Peer::Agent, message),
            None => {}
        }
    }
}

/// What the user wrote in a prompt. The content of an attached file is not the user's word.
fn words_of_the_user(prompt: &Message) -> String {
    let words = |json: &str| {
        let block = Some(Object::lenient(Some(json)))
            .filter(|block| block.object("_meta").raw(notes::REASONS).is_none())?;
        block.get::<String>(if block.text("type")? == "text" { "text" } else { "uri" })
    };
    let params = prompt.params();
    let said = params.items("prompt").into_iter().filter_map(words).chain(params.get("objective"));
    said.collect::<Vec<_>>().join("\n")
}
