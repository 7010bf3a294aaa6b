//! Policy files, the journal, replay and the inbox. It reads and writes on this machine, and never uses the network.
//!
//! This crate is a part of `countersign`, and no API: anything in it may change in any release.

pub mod config;
pub mod files;
pub mod history;
pub mod inbox;
pub mod journal;
pub mod real_disk;
pub mod replay;
pub mod secrets;
pub mod sqlite;
