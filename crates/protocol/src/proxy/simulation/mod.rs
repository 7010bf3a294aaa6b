//! Drives the whole machine through random schedules under a virtual clock, and checks its invariants.
//! A schedule has an ACP agent, an agent's hooks, or MCP clients on stdio or HTTP with one server or a gateway. In some,
//! the child also opens network connections.
//!
//! 1. Nothing gated is forwarded before its decision is in the journal, nor twice, nor once it is called off.
//! 2. Every approval ends exactly once, and only a valid answer in time approves it.
//! 3. Nobody hangs, and a pending approval delays no other traffic.
//! 4. Doubt never becomes allow.
//! 5. What the proxy has no reason to change passes byte for byte, in order.
//! 6. One action, one question.
//! 7. The policy that decides is the proxy's.
//! 8. No permit outlives its policy, its mode, its session or its deadline.
//!
//! `COUNTERSIGN_SCHEDULES` says how many schedules to run, and `COUNTERSIGN_SEED` which is the first.

mod acp;
mod decisions;
mod dice;
mod disk;
mod egress;
mod findings;
mod hooks;
mod mcp;
mod referee;
mod rules;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use world::World;

const SCHEDULES: u64 = 600;
/// A run of the usual length in which one of these never happens has stopped testing it.
const EXPECTED: [&str; 30] = [
    "allowed by Covered",
    "allowed by Relayed",
    "allowed by SessionGrant",
    "approved by classifier",
    "approved by client",
    "approved by hook",
    "approved by person",
    "approved by policy",
    "cancelled",
    "connected",
    "connections shared a question",
    "continued a call across the eras",
    "denied",
    "expired",
    "forwarded",
    "forwarded by a gateway",
    "forwarded for a hook",
    "forwarded for an HTTP client",
    "handed to an agent's prompt",
    "ignored answers",
    "picked a variant",
    "put a server's question as a round",
    "refused for want of a journal",
    "restarted a server",
    "revoked a permit",
    "searched when Allowed",
    "searched when Asked",
    "searched when Unjudged",
    "unloaded a policy",
    "was called off during its search",
];

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[test]
fn every_schedule_keeps_the_invariants() {
    let first = setting("COUNTERSIGN_SEED").unwrap_or(0);
    let schedules = setting("COUNTERSIGN_SCHEDULES").unwrap_or(SCHEDULES);
    let mut tally = BTreeMap::<String, u64>::new();
    // The shortest story of each fault is the easiest to read.
    let mut faults = BTreeMap::<String, (u64, String)>::new();
    let mut failed = 0;
    for seed in (first..).take(schedules as usize) {
        let mut world = World::new(seed);
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| world.play())) {
            let message =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            let kind = message.unwrap_or_default().chars().take(60).collect();
            let story = world.referee.story();
            if faults.get(&kind).is_none_or(|(_, known)| story.len() < known.len()) {
                faults.insert(kind, (seed, story));
            }
            failed += 1;
        }
        for (name, count) in world.referee.tally {
            *tally.entry(name).or_default() += count;
        }
    }
    for (kind, (seed, story)) in &faults {
        eprintln!("{story}{kind}\nRepeat it with COUNTERSIGN_SEED={seed} COUNTERSIGN_SCHEDULES=1\n");
    }
    eprintln!("{schedules} schedules: {tally:#?}");
    assert!(failed == 0, "{failed} schedules failed");
    let missing: Vec<_> = EXPECTED.into_iter().filter(|name| !tally.contains_key(*name)).collect();
    assert!(schedules < SCHEDULES || missing.is_empty(), "these never happened: {missing:?}");
}
