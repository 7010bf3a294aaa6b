//! Approvals out of band, through the built program: the command line, the terminal screen and the hub.

mod access;
mod api;
mod attachment;
mod cards;
mod commands;
mod edits;
mod numbers;
mod races;
mod served;
mod storage;
#[path = "../support/mod.rs"]
mod support;

use serde_json::{Value, json};
use support::{Run, Scene, eventually, mcp};

/// An MCP proxy whose client cannot show questions, so that they wait in the inbox.
fn headless(scene: Scene, options: &[&str]) -> Run {
    mcp::session_with(scene, &[&["--approvals", "inbox"], options].concat(), json!({}))
}

/// Why a command failed, on one line.
#[track_caller]
fn complaint(scene: &Scene, args: &[&str]) -> String {
    let output = scene.output(args);
    assert_eq!((output.status.code(), output.stdout.as_slice()), (Some(2), &b""[..]), "{output:?}");
    let said = String::from_utf8(output.stderr).unwrap();
    said.split_whitespace().filter(|word| *word != "│").collect::<Vec<_>>().join(" ")
}

fn listed(scene: &Scene) -> Vec<Value> {
    let lines = scene.printed(&["approvals", "list", "--json"]);
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The ids of the questions, once there are `count`.
fn waiting(scene: &Scene, count: usize) -> Vec<String> {
    let contexts = eventually("the questions", || Some(listed(scene)).filter(|listed| listed.len() == count));
    contexts.iter().map(|context| context["request_id"].as_str().unwrap().to_owned()).collect()
}

/// Makes a call that has to wait, alone. Returns the ids of the request and of the call.
fn ask(run: &mut Run, arguments: Value) -> (Value, String) {
    let request = mcp::call(&mut run.client, "write", arguments);
    (request, waiting(&run.scene, 1).remove(0))
}

/// The digests that `approvals list` shows.
fn digests(scene: &Scene) -> Vec<String> {
    let list = scene.printed(&["approvals", "list"]);
    list.lines()
        .filter_map(|line| line.strip_prefix("  Digest"))
        .map(|digest| digest.trim().to_owned())
        .collect()
}

/// A second proxy beside `first`, in the same state folder.
fn beside(first: &Scene, options: &[&str]) -> Run {
    let scene = Scene::new();
    std::os::unix::fs::symlink(first.path("state"), scene.path("state")).unwrap();
    headless(scene, options)
}
