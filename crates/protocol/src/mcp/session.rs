//! Which of the gate's sessions a connection's calls are judged in.

use super::downstream::ClientInfo;
use crate::gate::{Gate, Owner, SessionKey};
use crate::vocabulary::Caller;
use countersign_policy::policy::Policy;

#[derive(Debug)]
pub(super) enum McpSession {
    /// The ACP session that named the server. Its policy holds here, and its orchestrator is asked.
    Hosted(SessionKey),
    /// The connection opens a session for each `initialize`, or one at the first stateless call.
    Own { current: Option<SessionKey>, opened: u32 },
}

impl McpSession {
    pub(super) const NONE_YET: Self = Self::Own { current: None, opened: 0 };

    pub(super) fn key(&self) -> Option<SessionKey> {
        match self {
            Self::Hosted(key) => Some(*key),
            Self::Own { current, .. } => *current,
        }
    }

    pub(super) fn is_hosted(&self) -> bool {
        matches!(self, Self::Hosted(_))
    }

    pub(super) fn policy<'a>(&self, gate: &'a Gate) -> &'a Policy {
        gate.policy(self.key())
    }

    /// The session is named after the HTTP `caller` if there is one, and otherwise after `server`.
    pub(super) fn begin(
        &mut self,
        gate: &mut Gate,
        link: u32,
        server: &str,
        caller: Option<&Caller>,
        client: &ClientInfo,
    ) -> SessionKey {
        self.end(gate, "the client started a new session");
        let (current, opened) = match self {
            Self::Hosted(key) => return *key,
            Self::Own { current, opened } => (current, opened),
        };
        *opened += 1;
        let name = match caller {
            Some(caller) => format!("{}-{link}", caller.credential.as_deref().unwrap_or("http")),
            None => format!("{server}-{opened}"),
        };
        let is_shared = caller.is_some_and(|caller| caller.shared);
        let agent = client.name.clone().filter(|_| !is_shared).unwrap_or_else(|| "client".to_owned());
        let key = gate.open_session(Owner::Mcp(link), agent, gate.own_place());
        gate.name_session(key, &name);
        if let Some(caller) = caller {
            gate.set_caller(key, caller);
        }
        *current.insert(key)
    }

    /// An ACP session outlives its servers, so it is left alone.
    pub(super) fn end(&mut self, gate: &mut Gate, reason: &str) {
        if let Self::Own { current, .. } = self
            && let Some(key) = current.take()
        {
            gate.close_session(key, reason);
        }
    }

    /// MCP has no turns, so without an agent each call counts as one.
    pub(super) fn call_ended(&self, gate: &mut Gate) {
        if let Self::Own { current: Some(key), .. } = self {
            gate.end_turn(*key);
        }
    }
}
