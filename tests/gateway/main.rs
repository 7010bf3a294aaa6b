//! `countersign mcp --servers`, pinning and `wrap`, through the built program.

mod clients;
mod collisions;
mod eras;
mod failures;
mod files;
mod folders;
mod limits;
mod names;
mod pins;
mod rig;
mod routing;
#[path = "../support/mod.rs"]
mod support;
mod wrap;
