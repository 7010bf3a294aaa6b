//! The words that the gate, the protocol machines and the runtime share: ids, peers, questions, journal entries and effects.

mod call_id;
mod case;
mod connection;
pub(crate) mod context;
mod effect;
mod journal;
mod peer;
mod pins;
mod question;
mod refusal;
mod screening;
mod server;
mod session;
mod touched;
mod transcript;

pub use call_id::{CallId, NotACallId};
pub(crate) use case::CallKind;
pub use case::Case;
pub use connection::{Connection, ConnectionVerdict};
pub use context::PermissionContext;
pub use effect::{Effect, SearchTask};
pub(crate) use journal::Ended;
pub use journal::{Decided, Event, Frame, JournalEntry, Masked, ReusedRules, Start};
pub use peer::Peer;
pub use pins::{ChangedTool, ListedTool};
pub use question::{Answer, Choice, Question};
pub use question::{Ending, Receipt};
pub(crate) use question::{Stub, headline, subject, summary};
pub(crate) use refusal::{Refusal, explanation};
pub use refusal::{RefusalName, ShownDecision};
pub(crate) use screening::CLASSIFIER;
pub use screening::{Advice, Opinion, ScreeningKind, ScreeningTask};
pub use server::{BadRemote, Reach, Remote, ServerSpec};
pub use session::{Caller, Lease, ModeKey, SessionState, Steering};
pub(crate) use session::{Place, Scope};
pub use touched::Touched;
pub use transcript::Transcript;

/// The keys that the proxy adds to `_meta`.
pub mod meta {
    pub(crate) const ID: &str = "countersign/id";
    pub const DECISION: &str = "countersign/decision";
    /// Marks a result that the proxy has changed, where the model cannot be told in the result itself.
    pub(crate) const MASKED: &str = "countersign/masked";
    pub(crate) const CONTEXT: &str = "countersign/context";
}
