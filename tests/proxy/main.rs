//! The proxy as its peers see it.

#[path = "../support/mod.rs"]
mod support;

mod acp_calls;
mod acp_chain;
mod acp_extensions;
mod acp_lasting;
mod acp_modes;
mod acp_servers;
mod acp_sessions;
mod acp_surprises;
mod bad_input;
mod demo;
mod hostile_bypass;
mod hostile_cancel;
mod hostile_deny;
mod hostile_removal;
mod isolation;
mod mcp_asking;
mod mcp_chain;
mod mcp_registry;
mod mcp_resources;
mod mcp_stateless;
mod permits;
mod process;
mod real_agents;
mod reloading;
mod sloppy_text;
mod wire;
