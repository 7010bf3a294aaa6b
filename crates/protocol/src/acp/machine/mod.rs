//! The protocol machine: what happens on each message, outcome and deadline.

mod agent;
mod attribution;
mod client;
mod direct;
mod hooks;
mod lifecycle;
mod modes;
mod outcomes;
mod permission;
mod updates;

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::envelopes;
use super::peers::Peers;
use super::pending::PendingCalls;
use super::requests::{AgentRequest, ClientRequest, OwnRequests, PolicyWait};
use super::servers::{Relayed, Servers};
use super::sessions::Sessions;
use crate::agent_hooks::HookPort;
use crate::agents::Profile;
use crate::gate::{Gate, OpenRequests, Outcome, SessionKey};
use crate::mcp::McpConnection;
use crate::vocabulary::Peer;
use crate::wire::{Kind, Message, RequestId};

const CANCEL_REQUEST: &str = "$/cancel_request";
const CANCEL_TURN: &str = "session/cancel";

const TURN_CANCELLED: &str = "the turn was cancelled";
const CLIENT_HAS_LEFT: &str = "the client has left";

/// The MCP connections that agents have made through relays, by number.
type Relays = BTreeMap<u32, McpConnection>;

#[derive(Debug)]
pub(crate) struct Acp {
    profile: Profile,
    peers: Peers,
    client_requests: OpenRequests<ClientRequest>,
    agent_requests: OpenRequests<AgentRequest>,
    own_requests: OwnRequests,
    policy_wait: PolicyWait,
    sessions: Sessions,
    servers: Servers,
    pending: PendingCalls,
    hooks: HookPort,
}

impl Acp {
    /// `relay` is the command that an agent is given in place of an MCP server's, less the server's number.
    pub(crate) fn new(profile: Profile, relay: Vec<String>) -> Self {
        Self {
            hooks: HookPort::new(&profile),
            profile,
            peers: Peers::default(),
            client_requests: OpenRequests::of(Peer::Client),
            agent_requests: OpenRequests::of(Peer::Agent),
            own_requests: OwnRequests::default(),
            policy_wait: PolicyWait::default(),
            sessions: Sessions::default(),
            servers: Servers::new(relay),
            pending: PendingCalls::default(),
        }
    }

    pub(crate) fn receive(&mut self, gate: &mut Gate, relays: &Relays, from: Peer, message: &Message) {
        if envelopes::refuse_if_gated(gate, from, message) {
            return;
        }
        match (&message.kind, from == Peer::Client) {
            (Kind::Request { id, method }, true) => {
                if self.client_requests.admit(gate, id) {
                    self.client_request(gate, id, method, message);
                }
            }
            (Kind::Notification { method }, true) => self.client_notification(gate, method, message),
            (Kind::Response { id: Some(id) }, true) => self.client_response(gate, id, message),
            (Kind::Request { id, method }, false) => self.agent_request(gate, relays, id, method, message),
            (Kind::Notification { method }, false) => self.agent_notification(gate, relays, method, message),
            (Kind::Response { id: Some(id) }, false) => self.agent_response(gate, relays, id, message),
            (Kind::Response { id: None }, true) => gate.out.pass(Peer::Agent, message),
            (Kind::Response { id: None }, false) => gate.out.pass(Peer::Client, message),
        }
    }

    pub(crate) fn settle(&mut self, gate: &mut Gate, outcome: Outcome) {
        match outcome {
            Outcome::Ask(question) => self.ask(gate, &question),
            Outcome::Withdraw(id) => self.withdraw(gate, id),
            Outcome::Permit(id, permit) => self.permitted(gate, id, permit),
            Outcome::Refuse(refusal) => self.refused(gate, &refusal),
            Outcome::Violation { session, headline, refusal } => {
                self.violated(gate, session, &headline, &refusal)
            }
            Outcome::PolicyChanged(session) => self.follow_mode(gate, session),
            Outcome::Waiting(_) | Outcome::InInbox(_) => {}
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        self.pending.next_deadline().into_iter().chain(self.sessions.next_deadline()).min()
    }

    pub(crate) fn tick(&mut self, gate: &mut Gate, relays: &Relays) {
        let now = gate.now();
        self.submit_those_with_arguments(gate, relays, |deadline| deadline <= now);
        self.expire_mode_changes(gate);
    }

    /// Whether the orchestrator has all the responses that are due.
    pub(crate) fn is_idle(&self) -> bool {
        self.client_requests.iter().next().is_none()
    }

    pub(crate) fn closed(&mut self, gate: &mut Gate, peer: Peer, reason: &str) {
        if matches!(peer, Peer::Hook(_)) {
            return self.hook_left(gate, peer, reason);
        }
        self.peers.mark_as_left(peer, reason);
        if peer != Peer::Client {
            self.interrupt(gate, reason);
            return self.client_requests.fail(gate, reason, |_| true);
        }
        self.agent_requests.fail(gate, reason, |open| !matches!(open, AgentRequest::Held(_)));
        for id in self.pending.ids_where(|_| true) {
            let may_need_a_person = gate.question(id).is_some() || gate.is_searching_for(id);
            if may_need_a_person || self.own_requests.has_prompt_about(id) {
                self.cancel_call(gate, id, reason);
            }
        }
    }

    /// Calls off everything that has not been forwarded, and tells the agent.
    pub(crate) fn interrupt(&mut self, gate: &mut Gate, reason: &str) {
        self.cancel_calls(gate, reason, |_| true);
    }

    /// The session and the server that a relay stands in for.
    pub(crate) fn relayed_server(&self, number: u32) -> Option<(SessionKey, Relayed)> {
        self.servers.relayed(number)
    }

    /// Whether the agent needs this host for itself, as it does its model's.
    pub(crate) fn needs_host(&self, host: &str, port: u16) -> bool {
        self.profile.needs_host(host, port)
    }

    #[cfg(test)]
    pub(crate) fn awaits_policy(&self) -> bool {
        self.policy_wait.is_waiting()
    }
}

/// The request that a `$/cancel_request` is about.
fn cancelled_request(message: &Message) -> Option<RequestId> {
    RequestId::read(message.params().raw("requestId")?)
}
