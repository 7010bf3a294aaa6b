//! What the library offers to other programs.

mod journal;
mod mode;
mod policy;
mod proxy;

pub use journal::Journal;
pub use mode::{Mode, UnknownMode};
pub use policy::{Options, Policy};
pub use proxy::Proxy;

/// Why a policy did not load, a proxy did not start or a journal cannot be read. Its text names the remedy too.
#[derive(Debug)]
pub struct Error(miette::Report);

impl Error {
    fn new(cause: impl miette::Diagnostic + Send + Sync + 'static) -> Self {
        Self(miette::Report::new(cause))
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:#}", self.0)?;
        match self.0.help() {
            Some(help) => write!(formatter, " ({help})"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}
