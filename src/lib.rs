//! One policy, one approval trail and one verifiable journal for ACP agents and MCP servers.

mod acp;
mod action;
mod cli;
mod config;
mod gate;
mod inbox;
mod journal;
mod mcp;
mod net;
mod policy;
mod proxy;
mod replay;
mod runtime;
mod secrets;
mod text;
mod transport;
mod wire;

#[doc(hidden)]
pub use cli::run_command_line;

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded_cases(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
