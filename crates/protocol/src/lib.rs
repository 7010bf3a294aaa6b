//! The wire, the gate, and a machine for each way in. It does no I/O, and is given the time. [`proxy::Proxy`] is the whole machine.
//!
//! This crate is a part of `countersign`, and no API: anything in it may change in any release.
#![cfg_attr(test, allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "tests may do I/O"))]

pub mod acp;
pub mod agent_hooks;
pub mod agents;
mod deadline_map;
pub mod gate;
pub mod gateway;
pub mod mcp;
pub mod proxy;
pub mod results;
pub mod vocabulary;
pub mod wire;
