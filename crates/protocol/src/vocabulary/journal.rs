//! The journal's entries: everything that the proxy was told, sent or decided.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, CallId, Case, Choice, Peer, RefusalName};
use crate::wire::PartialMessage;
use countersign_policy::action::Facts;
use countersign_policy::policy::{Decision, Mode, PolicySpec};

#[derive(Debug, Clone)]
pub enum JournalEntry {
    Frame(Frame),
    Event(Event),
}

/// One line on the wire. A line that passes unchanged is one frame with both ends.
#[derive(Debug, Clone, PartialEq)]
pub struct Frame {
    /// `None` when the proxy wrote, changed or had held it.
    pub from: Option<Peer>,
    /// `None` when the proxy kept or dropped it.
    pub to: Option<Peer>,
    /// The call that it concerns.
    pub id: Option<CallId>,
    /// Without its line feed.
    pub line: Bytes,
    /// Whether `line` is known to be valid JSON with no carriage return inside it.
    pub json: bool,
}

/// Those from `run.started` to `clock.ticked` came from outside. The proxy made the rest.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event")]
pub enum Event {
    #[serde(rename = "run.started")]
    RunStarted(Box<Start>),
    /// A signal told the proxy to stop.
    #[serde(rename = "run.interrupted")]
    RunInterrupted { signal: String },
    /// The policy in force for a workspace, from now on.
    #[serde(rename = "policy.loaded")]
    PolicyLoaded {
        workspace: Option<PathBuf>,
        policy: Arc<PolicySpec>,
        /// The rules that are left out of `policy`, since an earlier record has them.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        reused: Vec<ReusedRules>,
    },
    /// A workspace's policy did not load. Its last good one stays in force.
    #[serde(rename = "policy.rejected")]
    PolicyRejected { workspace: Option<PathBuf>, reason: String },
    /// A workspace's last session has closed, so its policy is no longer followed.
    #[serde(rename = "policy.unloaded")]
    PolicyUnloaded { workspace: PathBuf },
    /// The search for a call has ended. Its decision follows, with what was found.
    #[serde(rename = "search.ended")]
    SearchEnded { id: CallId },
    /// A line was past `limits.message_size`, and was thrown away unread.
    #[serde(rename = "frame.oversized")]
    FrameOversized { from: Peer, size: usize, remains: PartialMessage },
    /// An agent connected to the relay of the session's `server`th MCP server, counted over the run.
    #[serde(rename = "relay.connected")]
    RelayConnected { link: u32, server: u32 },
    /// An HTTP client began a session. It is `relay.N`, and its server `server.N`.
    #[serde(rename = "client.connected")]
    ClientConnected { link: u32, caller: super::Caller },
    /// Nothing more will come from a peer.
    #[serde(rename = "peer.closed")]
    PeerClosed { peer: Peer, reason: String },
    /// Whether anyone is there to answer out of band.
    #[serde(rename = "approver.changed")]
    ApproverChanged { attached: bool },
    /// An answer came out of band. What it brought about follows.
    #[serde(rename = "answer.received")]
    AnswerReceived { id: CallId, answer: Answer },
    /// An approver asked for a change to a session. What it brought about follows.
    #[serde(rename = "session.steered")]
    SessionSteered(super::Steering),
    /// A hook or the classifier answered, or failed to. What that brought about follows.
    #[serde(rename = "screening.answered")]
    ScreeningAnswered {
        id: CallId,
        #[serde(flatten)]
        opinion: super::Opinion,
    },
    /// Newly listed tools were compared with their pinned definitions.
    #[serde(rename = "pins.checked")]
    PinsChecked { link: u32, changed: Vec<super::ChangedTool> },
    /// The egress proxy has news of a confined child's connection.
    #[serde(rename = "connection.changed")]
    ConnectionChanged(super::Connection),
    /// An approver took back a grant. Its end follows.
    #[serde(rename = "grant.revoked")]
    GrantRevoked { id: CallId },
    /// The result in the frame before this, or a command's output, was changed before the proxy took it in.
    #[serde(rename = "result.masked")]
    ResultMasked(Masked),
    /// A deadline came.
    #[serde(rename = "clock.ticked")]
    ClockTicked,

    #[serde(rename = "session.started")]
    SessionStarted { session: String, agent: String, workspace: Option<PathBuf>, mode: Mode },
    #[serde(rename = "session.closed")]
    SessionClosed { session: String },
    /// With an `id`, that call's result came too late and was discarded.
    #[serde(rename = "session.expired")]
    SessionExpired {
        session: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        id: Option<CallId>,
    },
    #[serde(rename = "mode.changed")]
    ModeChanged { session: String, mode: Mode, previous: Mode },
    /// A call's decision is put off until the disk has been searched.
    #[serde(rename = "search.started")]
    SearchStarted { id: CallId, facts: Box<Facts> },
    #[serde(rename = "permission.allowed")]
    PermissionAllowed(Box<Decided>),
    #[serde(rename = "permission.asked")]
    PermissionAsked(Box<Decided>),
    #[serde(rename = "permission.denied")]
    PermissionDenied(Box<Decided>),
    /// The call waits for the hooks that see every call. Unless one denies it, it is then judged again.
    #[serde(rename = "permission.screened")]
    PermissionScreened(Box<Decided>),
    /// A waiting call was judged again, because the policy, the mode, the grants or its arguments changed.
    #[serde(rename = "permission.reviewed")]
    PermissionReviewed(Box<Decided>),
    /// A tool ran without asking. The decision is what the policy would have said.
    #[serde(rename = "tool.unasked")]
    ToolUnasked(Box<Decided>),
    #[serde(rename = "approval.approved")]
    ApprovalApproved(Box<Ended>),
    #[serde(rename = "approval.denied")]
    ApprovalDenied(Box<Ended>),
    #[serde(rename = "approval.cancelled")]
    ApprovalCancelled(Box<Ended>),
    #[serde(rename = "approval.expired")]
    ApprovalExpired(Box<Ended>),
    /// A call got its permit, and nothing was sent for it yet.
    #[serde(rename = "permit.issued")]
    PermitIssued { id: CallId },
    /// These connections of a confined child may go ahead.
    #[serde(rename = "connection.admitted")]
    ConnectionAdmitted { id: CallId, connections: Vec<u64> },
    /// A person granted a `request_permissions`.
    #[serde(rename = "grant.issued")]
    GrantIssued(super::Lease),
    #[serde(rename = "grant.ended")]
    GrantEnded { id: CallId, session: String, reason: String },
    /// A call was called off before it was forwarded.
    #[serde(rename = "task.cancelled")]
    TaskCancelled { id: CallId, session: String, reason: String },
    /// A late, repeated or malformed answer, which changed nothing.
    #[serde(rename = "answer.ignored")]
    AnswerIgnored {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        id: Option<CallId>,
        reason: String,
    },
    /// A name was taken already. The later one is shown under another name, or not at all.
    #[serde(rename = "name.collided")]
    NameCollided { server: String, name: String, shown_as: Option<String> },
    /// The frame before this was not passed on.
    #[serde(rename = "frame.refused")]
    FrameRefused { from: Peer, reason: String },
    /// The proxy met a state that it holds to be impossible, and went on. This is a bug.
    #[serde(rename = "proxy.faulted")]
    ProxyFaulted { expected: String },
}

/// All that a replay needs to build the same proxy.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Start {
    /// The ids of the run follow from this.
    pub seed: u64,
    /// The protocol and its settings.
    pub setup: serde_json::Value,
    /// The agent's or server's command line.
    pub command: Vec<String>,
    pub workspace: Option<PathBuf>,
    pub policy: Arc<PolicySpec>,
}

/// The rules of `set` are the `first` of an earlier set, then those that it lists, then the `last` of the earlier set.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ReusedRules {
    /// A place in `rule_sets`, counted from 0.
    pub set: usize,
    /// The earlier set is in the policy that is in force for this workspace, at `from_set`.
    pub from_workspace: Option<PathBuf>,
    pub from_set: usize,
    pub first: usize,
    pub last: usize,
}

/// What was taken out of a result.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "MaskedResult")]
pub struct Masked {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<CallId>,
    pub found: Vec<countersign_policy::secrets::Finding>,
    /// The agent lets no hook change this result, so the model got it as it was.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exposed: bool,
}

/// A decision about one call.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Decided {
    pub id: CallId,
    pub session: Option<String>,
    pub tool: String,
    /// The command, paths or addresses. The arguments of other tools are in the call's frame.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// The subagents that the call came through, outermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) subagents: Vec<String>,
    #[serde(flatten)]
    pub decision: Decision,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) refusal: Option<RefusalName>,
    /// Something that an approver should know, such as that the agent asks to leave its own sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) caution: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) bypass_mode: bool,
    #[serde(default, skip_serializing_if = "super::Touched::is_empty")]
    pub(crate) touches: super::Touched,
    /// What the decision learned from the disk.
    #[serde(default, skip_serializing_if = "Facts::is_empty")]
    pub facts: Facts,
    /// The call itself, if the policy was consulted. It is not written: a replay builds it again.
    #[serde(skip)]
    pub case: Option<Arc<Case>>,
}

/// The one ending of an approval.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Ended {
    pub id: CallId,
    pub(crate) session: String,
    pub(crate) tool: String,
    /// Who ended it: `client`, an approver's name, `policy` or `proxy`.
    pub(crate) by: String,
    /// Who a hub has verified that approver to be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) identity: Option<Box<countersign_policy::policy::Identity>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub choice: Option<Choice>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reason: Option<String>,
    /// The rules that an answer of "always" added.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    pub(crate) waited_ms: u64,
}
