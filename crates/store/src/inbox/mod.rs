//! Questions that wait where a person can find them, with no daemon between proxies and approvers.
//!
//! A proxy sends its questions to an [`Outlet`], and approvers read them from a [`QuestionStore`]. On one machine
//! these are a [`LocalOutlet`], which writes to a SQLite file and listens on a Unix socket, and a [`LocalStore`], which
//! reads that file. An answer goes over the socket to the proxy, which alone decides whether it came in time.
//! The socket also announces changes, and closes when either side ends, so nobody polls.

mod cache;
mod database;
mod entry;
mod local_outlet;
mod local_store;
mod outlet;
mod requests;
mod running;
mod sockets;
mod store;
mod view;

use std::io;
use std::path::PathBuf;

pub use cache::QuestionCache;
pub use entry::{InboxEntry, Posting, SerializedEntry};
pub use local_outlet::LocalOutlet;
pub use local_store::LocalStore;
pub use outlet::{Outlet, OutletEvent, ProxyHandle};
pub use requests::{ApproverRequest, ProxyReply};
pub use running::{RunningProxy, running_proxies};
pub use store::{
    QuestionFeed, QuestionRecord, QuestionState, QuestionStore, QuestionUpdate, answer, pending,
    read_arguments, receipt,
};
pub use view::BlockKind;

use countersign_protocol::vocabulary::{CallId, Ending};

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum InboxError {
    #[error("cannot use the inbox {}: {cause}", path.display())]
    #[diagnostic(help("check the folder's permissions and free space"))]
    Storage { path: PathBuf, cause: Box<dyn std::error::Error + Send + Sync> },
    #[error("another Countersign holds the lock of the inbox {}, and may be suspended", .0.display())]
    #[diagnostic(help("{}", crate::files::remedy(&io::ErrorKind::WouldBlock.into())))]
    Locked(PathBuf),
    #[error("the inbox {} has format {version}, from a newer Countersign", path.display())]
    #[diagnostic(help("upgrade this one"))]
    Newer { path: PathBuf, version: usize },
    #[error("there is no question {0}")]
    #[diagnostic(help("`countersign approvals list` shows those that wait"))]
    Unknown(CallId),
    #[error("{id} has already ended{}, so nothing changed", ending.map(|ending| format!(" as {}", ending.name())).unwrap_or_default())]
    Late { id: CallId, ending: Option<Ending> },
    #[error("the call that waits under {0} is not the one with that digest, so nothing changed")]
    #[diagnostic(help("look at it again with `countersign approvals list`"))]
    OtherCall(CallId),
    #[error("different calls have used the id {0}, so it does not say which one you saw")]
    #[diagnostic(help("add the --digest that `countersign approvals list` shows"))]
    Ambiguous(CallId),
    #[error("nothing changed: {0}")]
    Refused(String),
    /// From a hub, its database or the way to either.
    #[error("{0}")]
    Hub(String),
    #[error("no running proxy has the run id {0:?}")]
    Gone(String),
    #[error("the proxy of run {run} did not reply: {cause}")]
    #[diagnostic(help("it may be suspended; `countersign audit show {run}` tells what it has done"))]
    Silent { run: String, cause: io::Error },
}

impl InboxError {
    pub fn hub(cause: impl ToString) -> Self {
        Self::Hub(cause.to_string())
    }

    fn storage(path: impl Into<PathBuf>, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Storage { path: path.into(), cause: cause.into() }
    }
}
