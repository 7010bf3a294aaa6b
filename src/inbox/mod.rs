//! Questions that wait where a person can find them, with no daemon between proxies and approvers.
//!
//! A proxy's [`Desk`] writes its questions to a SQLite file and listens on a Unix socket beside it. Approvers
//! work through a [`Store`]: they read the file, and send each [`Order`] to the proxy, which alone decides
//! whether an answer came in time. A connection between the two carries news of changes, and its end tells
//! either that the other has gone, so nobody polls.

mod database;
mod desk;
mod entry;
mod leases;
mod local;
mod orders;
mod screen;
mod sockets;
mod store;
mod view;

use std::io;
use std::path::PathBuf;

pub(crate) use desk::{Desk, News};
pub(crate) use entry::{Entry, Posting, Stored};
pub(crate) use leases::{list_leases, revoke_lease};
pub(crate) use local::LocalStore;
pub(crate) use orders::{Order, Reply};
pub(crate) use screen::show;
pub(crate) use store::{Feed, Record, State, Store, Update, answer, pending, read_arguments, receipt};
pub(crate) use view::Kind;

use crate::gate::{CallId, Ending};

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub(crate) enum InboxError {
    #[error("cannot use the inbox {}: {cause}", path.display())]
    #[diagnostic(help("check the folder's permissions and free space"))]
    Storage { path: PathBuf, cause: Box<dyn std::error::Error + Send + Sync> },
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
    fn storage(path: impl Into<PathBuf>, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Storage { path: path.into(), cause: cause.into() }
    }
}
