//! Requests that have no response yet: the orchestrator's, the agent's and the proxy's own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::gate::SessionKey;
use crate::vocabulary::CallId;
use crate::wire::{Message, RequestId};

/// What the proxy needs to know when the agent answers one of the orchestrator's requests.
#[derive(Debug)]
pub(super) enum ClientRequest {
    Plain,
    /// The agent has not seen it.
    Deferred,
    Initialize,
    Open {
        session: SessionKey,
        is_new: bool,
    },
    Prompt(SessionKey),
    SetOption(SessionKey),
}

/// What the proxy needs to know when the orchestrator answers one of the agent's requests.
#[derive(Debug)]
pub(super) enum AgentRequest {
    Plain,
    /// A call that the orchestrator has not seen under this id.
    Held(CallId),
    Forwarded(CallId, SessionKey),
    /// The agent connects to the MCP server of this id, which the orchestrator runs.
    Connect(String),
}

/// The requests that the proxy itself has sent.
#[derive(Debug, Default)]
pub(super) struct OwnRequests {
    /// Questions to the orchestrator, each about a call.
    prompts: BTreeMap<RequestId, CallId>,
    /// Requests to the agent to change a session's mode.
    mode_changes: BTreeMap<RequestId, SessionKey>,
}

impl OwnRequests {
    pub(super) fn add_prompt(&mut self, request: RequestId, call: CallId) {
        self.prompts.insert(request, call);
    }

    pub(super) fn take_prompt(&mut self, request: &RequestId) -> Option<CallId> {
        self.prompts.remove(request)
    }

    pub(super) fn has_prompt_about(&self, call: CallId) -> bool {
        self.prompts.values().any(|about| *about == call)
    }

    pub(super) fn take_prompts_about(&mut self, call: CallId) -> Vec<RequestId> {
        self.prompts.extract_if(.., |_, about| *about == call).map(|(request, _)| request).collect()
    }

    pub(super) fn add_mode_change(&mut self, request: RequestId, session: SessionKey) {
        self.mode_changes.insert(request, session);
    }

    pub(super) fn take_mode_change(&mut self, request: &RequestId) -> Option<SessionKey> {
        self.mode_changes.remove(request)
    }

    pub(super) fn forget_mode_changes(&mut self, session: SessionKey) {
        self.mode_changes.retain(|_, of| *of != session);
    }
}

/// A request to open a session waits while its workspace's policy loads. So does what the orchestrator sends after
/// it, to keep the order, unless that is for another session which is open.
#[derive(Debug, Default)]
pub(super) struct PolicyWait {
    workspace: Option<PathBuf>,
    lines: Vec<Bytes>,
    /// The `sessionId`s in those.
    sessions: BTreeSet<String>,
}

impl PolicyWait {
    pub(super) fn begin(&mut self, workspace: PathBuf, opening: &Message) {
        self.workspace = Some(workspace);
        self.defer(opening, |_| false);
    }

    /// Queues `message` if it must wait, and returns whether it must. `may_pass` is asked about its `sessionId`.
    pub(super) fn defer(&mut self, message: &Message, may_pass: impl FnOnce(&str) -> bool) -> bool {
        if !self.is_waiting() {
            return false;
        }
        let session = message.params().get::<String>("sessionId");
        if session.as_ref().is_some_and(|name| !self.sessions.contains(name) && may_pass(name)) {
            return false;
        }
        self.sessions.extend(session);
        self.lines.push(message.line.clone());
        true
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.workspace.is_some()
    }

    /// The lines that waited for `workspace`. The first is the request that opens the session.
    pub(super) fn end(&mut self, workspace: &Path) -> Vec<Bytes> {
        if self.workspace.as_deref() == Some(workspace) { std::mem::take(self).lines } else { Vec::new() }
    }
}
