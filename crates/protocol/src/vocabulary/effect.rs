//! What the proxy asks of the runtime.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use super::{
    CallId, Case, ConnectionVerdict, Ending, ListedTool, ModeKey, Peer, Question, ScreeningTask, ServerSpec,
};
use countersign_policy::action::Facts;
use countersign_policy::policy::{Mode, Policy, Proposal};

/// Work for the runtime that is neither a journal entry nor a line to send.
#[derive(Debug)]
pub enum Effect {
    /// Put a question to the approvers out of band.
    Ask(Arc<Question>),
    /// A question that was put to them has ended.
    Settled(CallId, Ending),
    /// Run a hook, a notification or the classifier.
    Screen(ScreeningTask),
    /// Stop the hooks and the classifier that are still at work on a call.
    StopScreening(CallId),
    /// Judge a call with time to look at the disk, and say when the answers are there.
    Search(Box<SearchTask>),
    /// Write these rules and load the policies again.
    Remember(Proposal),
    /// Keep a session's mode for later runs.
    SaveMode(ModeKey, Mode),
    /// Put the session in the mode that was kept for it, if one was.
    RestoreMode(ModeKey),
    /// Load this workspace's policy, and keep it up to date.
    LoadPolicy(PathBuf),
    /// Start the MCP server of a link.
    StartServer(u32, Arc<ServerSpec>),
    /// Start one of the servers that the user listed. The runtime holds those, since they hold secrets.
    StartListed { peer: Peer, index: usize },
    /// Compare these tools with their pins, and tell the link which have changed.
    CheckPins { link: u32, tools: Vec<ListedTool> },
    /// Send this peer what is queued for it, then end its input.
    Close(Peer),
    /// Let these connections of a confined child through, or refuse them.
    Connect(Vec<u64>, Box<ConnectionVerdict>),
    /// Leave a note that the MCP call with this key has had its question, for a proxy before its server.
    HandOff(CallId, String),
    /// The call is over, so its note must go.
    EndHandoff(CallId),
    /// Tell the user, on stderr.
    Notice(String),
    /// Get the attention of a user who is looking at an agent's screen.
    Alert(String),
    /// A child printed this where the protocol belongs.
    Stray(Bytes),
}

#[derive(Debug)]
pub struct SearchTask {
    pub id: CallId,
    pub case: Arc<Case>,
    /// The session's policy, and then the same with its leases, if it has any.
    pub policies: Vec<Arc<Policy>>,
    pub mode: Mode,
    /// What the decision has learned of earlier calls.
    pub known: Facts,
}
