//! Sign-in, rules that name their approvers, and workers, through the built program.
//!
//! Hubs use SQLite, or a new database each on the PostgreSQL server at `$COUNTERSIGN_TEST_POSTGRES`.

mod demands;
mod hub;
mod operations;
mod provider;
mod sign_in;
mod store;
#[path = "../support/mod.rs"]
mod support;
mod workers;

use support::Scene;

/// What a command prints. It must succeed.
/// Why a command failed.
#[track_caller]
fn complaint(scene: &Scene, args: &[&str]) -> String {
    let output = scene.output(args);
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[track_caller]
fn assert_says(text: impl ToString, words: &str) {
    assert!(text.to_string().contains(words), "{words:?} is not in {}", text.to_string());
}
