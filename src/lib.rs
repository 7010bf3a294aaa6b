//! One policy, one approval trail and one verifiable journal for ACP agents and MCP servers.

mod action;
mod cli;
mod config;
mod journal;
mod policy;
mod replay;
mod secrets;
mod text;

#[doc(hidden)]
pub use cli::run_command_line;
