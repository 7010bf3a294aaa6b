//! A confined child's ways out: connections, and commands to run outside. Each passes the gate as a call.

use std::collections::BTreeMap;

use super::Proxy;
use crate::agent_hooks::AgentHooks;
use crate::gate::{CallDetails, Outcome, Owner, Prompt, Request, SessionKey};
use crate::mcp::McpConnection;
use crate::vocabulary::{CallId, CallKind, Connection, Effect, Event};
use countersign_policy::action::Call;
use countersign_policy::policy::{Reason, connection_call};

/// By the call that is at the gate for them.
pub(super) type WaitingConnections = BTreeMap<CallId, ConnectionGroup>;

/// Connections to one place share a question, since a package manager opens dozens at once.
#[derive(Debug)]
pub(super) struct ConnectionGroup {
    /// `None` for a command.
    destination: Option<String>,
    session: SessionKey,
    connections: Vec<u64>,
}

impl Proxy {
    pub(super) fn connection(&mut self, change: Connection) {
        match change {
            Connection::Opened { connection, host, port } => self.connection_opened(connection, &host, port),
            Connection::Command { connection, command, folder } => {
                let input = serde_json::Map::from_iter([("command".to_owned(), command.into())]);
                let call = Call { cwd: Some(folder), ..Call::new("Bash", input) };
                self.submit_egress(connection, None, call, CallKind::Outside);
            }
            Connection::Exited { .. } => {}
            Connection::Abandoned { connection } => {
                for (id, waiting) in &mut self.egress {
                    waiting.connections.retain(|own| *own != connection);
                    if waiting.connections.is_empty() {
                        self.gate.cancel(*id, "the connection was closed");
                    }
                }
            }
            Connection::Blocked { id, host, port, reason } => {
                let (session, _) = self.gate.session_for_connection();
                let refusal = self.gate.refuse_connection(id, session, &host, reason);
                if let Some(acp) = &self.acp {
                    acp.report(&mut self.gate, session, &format!("Network: {host}:{port}"), &refusal);
                }
            }
        }
    }

    fn connection_opened(&mut self, connection: u64, host: &str, port: u16) {
        let destination = format!("{host}:{port}");
        let (session, _) = self.gate.session_for_connection();
        let is_same = |id: &CallId, waiting: &ConnectionGroup| {
            waiting.destination.as_ref() == Some(&destination)
                && waiting.session == session
                && self.gate.question(*id).is_some()
        };
        if let Some((_, waiting)) = self.egress.iter_mut().find(|(id, waiting)| is_same(id, waiting)) {
            return waiting.connections.push(connection);
        }
        let call_kind = match self.gate.fetch_behind(session, host, port) {
            _ if self.acp.as_ref().is_some_and(|acp| acp.needs_host(host, port)) => CallKind::AgentsOwn,
            _ if self.hooks.as_ref().is_some_and(|hooks| hooks.needs_host(host, port)) => CallKind::AgentsOwn,
            Some(fetch) => CallKind::Covered(fetch),
            None => CallKind::Ordinary,
        };
        self.submit_egress(connection, Some(destination.clone()), connection_call(&destination), call_kind);
    }

    fn submit_egress(
        &mut self,
        connection: u64,
        destination: Option<String>,
        call: Call,
        call_kind: CallKind,
    ) {
        let (session, owner) = self.gate.session_for_connection();
        let asker = match owner {
            Owner::Mcp(number) => {
                self.mcp.get(&number).is_some_and(McpConnection::takes_forms).then_some(owner)
            }
            Owner::Acp => Some(owner),
            Owner::AgentHooks | Owner::Egress => None,
        };
        let id = self.gate.name_call(None);
        self.egress.insert(id, ConnectionGroup { destination, session, connections: vec![connection] });
        let is_attended = self.hooks.as_ref().is_some_and(AgentHooks::is_interactive);
        let prompt = if is_attended { Prompt::PointerToInbox } else { Prompt::OnStream };
        self.gate.submit(Request {
            id,
            owner: Owner::Egress,
            asker,
            session,
            call,
            call_kind,
            details: CallDetails { prompt, ..CallDetails::default() },
        });
    }

    pub(super) fn settle_connection(&mut self, outcome: Outcome) {
        if let Some(acp) = &mut self.acp {
            acp.observe(&mut self.gate, &outcome);
        }
        let (id, refusal) = match outcome {
            Outcome::Permit(id, permit) => {
                self.gate.use_permit(permit);
                (id, None)
            }
            Outcome::Refuse(refusal) => (refusal.id, Some(refusal)),
            Outcome::InInbox(question) if self.hooks.is_some() => {
                return self.gate.out.effect(Effect::Alert(question.pointer_to_inbox()));
            }
            _ => return,
        };
        let Some(ConnectionGroup { destination, session, connections }) = self.egress.remove(&id) else {
            return self.gate.impossible("connections wait until their call is settled");
        };
        if refusal.as_ref().is_some_and(|refusal| refusal.decision.reason != Reason::Approval)
            && self.acp.is_none()
            && let Some(destination) = destination
        {
            let text = format!("network policy blocked a connection to {destination} ({id})");
            if let Some(hooks) = &mut self.hooks {
                hooks.warn(format!("Countersign: {text}"));
            }
            self.gate.out.effect(Effect::Notice(text));
        }
        if refusal.is_none() {
            self.gate.out.record(Event::ConnectionAdmitted { id, connections: connections.clone() });
        }
        let verdict = refusal.map_or(Ok((id, self.gate.policy(Some(session)).clone())), Err);
        self.gate.out.effect(Effect::Connect(connections, Box::new(verdict)));
    }

    pub(super) fn cancel_connections(&mut self, reason: &str) {
        self.egress.keys().for_each(|id| self.gate.cancel(*id, reason));
    }
}
