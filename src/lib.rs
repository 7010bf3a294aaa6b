//! One policy, one approval trail and one verifiable journal for ACP agents and MCP servers.
//!
//! The `countersign` program needs no code. The library is for those who want part of it inside their own:
//! [`Policy`] judges calls, [`Proxy`] runs the proxy with an [`Approver`] of yours, and [`Journal`] reads a record.
#![warn(missing_docs)]

mod cli;
#[cfg(fuzzing)]
pub mod fuzzing;
#[cfg(all(test, not(fuzzing)))]
mod fuzzing;
mod hub_client;
mod library;
mod otlp;
mod runtime;
mod sandbox;
#[cfg(test)]
mod schemas;
mod screening;
mod transport;

#[doc(hidden)]
pub use cli::run_command_line;
#[doc(inline)]
pub use countersign_policy::policy::{Decision, Verdict};
#[doc(inline)]
pub use countersign_protocol::vocabulary::{Answer, CallId, Choice, NotACallId, Question};
pub use library::{Error, Journal, Mode, Options, Policy, Proxy, UnknownMode};
pub use runtime::{Approver, Responder};
