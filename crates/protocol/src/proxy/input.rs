//! Everything that can happen to the proxy.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use crate::vocabulary::{Answer, CallId, Event, Peer};
use crate::wire::PartialMessage;
use countersign_policy::policy::Policy;

#[derive(Debug)]
pub enum Input {
    /// A line without its line feed.
    Line(Peer, Bytes),
    Oversized {
        from: Peer,
        size: usize,
        remains: PartialMessage,
    },
    /// The entries so far are in the journal, or why they are not.
    Committed(Result<(), String>),
    /// A workspace's policy, or why it did not load.
    Policy {
        workspace: Option<PathBuf>,
        loaded: Result<Arc<Policy>, String>,
    },
    /// The runtime no longer follows the policy of an [idle](crate::gate::Gate::idle_workspace) workspace.
    PolicyUnloaded(PathBuf),
    /// The disk has the answers for an [`Effect::Search`](crate::vocabulary::Effect).
    SearchEnded(CallId),
    /// An agent has started the relay for a server. `link` is a new number, above 0.
    RelayConnected {
        link: u32,
        server: u32,
    },
    /// An HTTP client has begun a session. `link` is a new number, above 0.
    ClientConnected {
        link: u32,
        caller: crate::vocabulary::Caller,
    },
    /// Nothing more will come from a peer, and why.
    Closed(Peer, String),
    /// The proxy is about to stop, and why.
    Interrupted(String),
    Approver {
        attached: bool,
    },
    /// An answer from out of band.
    Answer(CallId, Answer),
    Steer(crate::vocabulary::Steering),
    /// The answer of a hook or the classifier.
    Screened(CallId, crate::vocabulary::Opinion),
    /// The tools of an [`Effect::CheckPins`](crate::vocabulary::Effect) that have changed.
    PinsChecked {
        link: u32,
        changed: Vec<crate::vocabulary::ChangedTool>,
    },
    Connection(crate::vocabulary::Connection),
    /// An approver takes back what a `request_permissions` was granted.
    Revoke(CallId),
    /// A result was masked on its way in.
    Masked(crate::vocabulary::Masked),
    /// The next deadline has come.
    Tick,
}

impl Input {
    /// How the journal records it. A line is recorded as a frame, and a commit not at all.
    pub(super) fn event(&self) -> Option<Event> {
        Some(match self {
            Self::Line(..) | Self::Committed(_) => return None,
            Self::Oversized { from, size, remains } => {
                Event::FrameOversized { from: *from, size: *size, remains: remains.clone() }
            }
            Self::Policy { workspace, loaded: Ok(policy) } => {
                let policy = Arc::new(policy.spec().clone());
                Event::PolicyLoaded { workspace: workspace.clone(), policy, reused: Vec::new() }
            }
            Self::PolicyUnloaded(workspace) => Event::PolicyUnloaded { workspace: workspace.clone() },
            Self::SearchEnded(id) => Event::SearchEnded { id: *id },
            Self::Policy { workspace, loaded: Err(reason) } => {
                Event::PolicyRejected { workspace: workspace.clone(), reason: reason.clone() }
            }
            Self::RelayConnected { link, server } => Event::RelayConnected { link: *link, server: *server },
            Self::ClientConnected { link, caller } => {
                Event::ClientConnected { link: *link, caller: caller.clone() }
            }
            Self::Closed(peer, reason) => Event::PeerClosed { peer: *peer, reason: reason.clone() },
            Self::Interrupted(signal) => Event::RunInterrupted { signal: signal.clone() },
            Self::Approver { attached } => Event::ApproverChanged { attached: *attached },
            Self::Answer(id, answer) => Event::AnswerReceived { id: *id, answer: answer.clone() },
            Self::Steer(steering) => Event::SessionSteered(steering.clone()),
            Self::Screened(id, opinion) => Event::ScreeningAnswered { id: *id, opinion: opinion.clone() },
            Self::PinsChecked { link, changed } => {
                Event::PinsChecked { link: *link, changed: changed.clone() }
            }
            Self::Connection(change) => Event::ConnectionChanged(change.clone()),
            Self::Revoke(id) => Event::GrantRevoked { id: *id },
            Self::Masked(masked) => Event::ResultMasked(masked.clone()),
            Self::Tick => Event::ClockTicked,
        })
    }
}
