//! Streamable HTTP, as clients and servers see it.

mod acp_sessions;
mod admission;
mod callers;
mod gateway;
mod listening;
mod mock;
mod oauth;
mod plain;
mod remote;
mod remote_streams;
mod sessions;
mod stateless;
#[path = "../support/mod.rs"]
mod support;
