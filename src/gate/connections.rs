//! What the egress proxy tells the gate, and whose session a connection counts as.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CallId, Gate, Owner, Refusal, SessionKey};
use crate::policy::Policy;

/// News of a confined child's connection. Connections are numbered over the run.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "state", rename_all = "snake_case")]
pub(crate) enum Connection {
    /// It waits for a decision.
    Opened { connection: u64, host: String, port: u16 },
    /// The child hung up while it waited.
    Abandoned { connection: u64 },
    /// Its host was allowed, and resolved to an address that is not.
    Blocked { id: CallId, host: String, port: u16, reason: String },
}

/// Leave to connect, under the policy that must still judge the address. Or why there is none.
pub(crate) type Passage = Result<(CallId, Arc<Policy>), Refusal>;

impl Gate {
    /// One process serves all of an agent's sessions, so a connection counts as that of the last turn to begin.
    /// Before there is any session, it gets one of its own.
    pub(crate) fn session_for_connection(&mut self) -> (SessionKey, Owner) {
        let live = self.sessions.iter().filter(|(_, session)| !session.expired && !session.name.is_empty());
        let likeliest =
            live.max_by_key(|(key, session)| (session.owner != Owner::Egress, Some(**key) == self.last_turn));
        likeliest.map(|(key, session)| (*key, session.owner)).unwrap_or_else(|| {
            let key = self.open_session(Owner::Egress, "sandbox".to_owned(), self.own_place());
            self.name_session(key, "sandbox");
            (key, Owner::Egress)
        })
    }

    pub(crate) fn shared_policy(&self, session: SessionKey) -> Arc<Policy> {
        self.sessions.get(&session).map_or(&self.policy, |session| &session.policy).clone()
    }

    /// Whether the child was started in a sandbox, which no later policy changes.
    pub(crate) fn is_confined(&self) -> bool {
        self.is_confined
    }

    pub(crate) fn note_for_model(&self, key: SessionKey, can_request: bool) -> Option<String> {
        let session = self.sessions.get(&key).filter(|session| session.policy.settings().model_note)?;
        let (workspace, extra_directories) =
            (session.place.workspace.as_deref(), &session.place.extra_directories);
        let context =
            crate::policy::Context { workspace, extra_directories, mode: session.mode, ..Default::default() };
        let can_ask = session.policy.settings().approvals != crate::policy::Approvals::None;
        Some(session.policy.note_for_model(&context, can_ask, can_request))
    }
}
