//! What an approver is shown of an agent's edits.

use serde_json::{Value, json};

use crate::support::{Scene, acp};
use crate::waiting;

fn diff(path: &str, old: &str, new: &str) -> Value {
    json!({ "type": "diff", "path": path, "oldText": old, "newText": new })
}

/// The lines of the card for a call that is told in `parts`. The last is the request.
fn card(parts: &[Value]) -> Vec<String> {
    let mut run = acp::session(Scene::new(), &["--approvals", "inbox"]);
    let mut parts = parts.to_vec();
    parts.iter_mut().for_each(|part| part["toolCallId"] = "t".into());
    let request = parts.pop().unwrap();
    parts.into_iter().for_each(|part| acp::update(&mut run, "s", "tool_call_update", part));
    acp::ask(&mut run, request);
    waiting(&run.scene, 1);
    run.scene.printed(&["approvals", "list"]).lines().map(|line| line.trim().to_owned()).collect()
}

#[track_caller]
fn assert_shows_once(card: &[String], lines: &[&str]) {
    for line in lines {
        assert_eq!(card.iter().filter(|shown| shown == line).count(), 1, "`{line}` in {card:#?}");
    }
}

#[test]
fn the_diff_in_the_arguments_does_not_hide_that_of_another_file() {
    let input = json!({ "file_path": "/p/a", "old_string": "one", "new_string": "two" });
    let [first, second] = [diff("/p/a", "one", "two"), diff("/p/b", "three", "four")];
    let both = card(&[json!({ "kind": "edit", "rawInput": input, "content": [first, second] })]);
    assert_shows_once(&both, &["the agent's diff of /p/b:", "- three", "+ four"]);
    let alone = card(&[json!({ "kind": "edit", "rawInput": input, "content": [first] })]);
    assert_shows_once(&alone, &["- one", "+ two"]);
}

#[test]
fn each_file_has_its_latest_diff_once_however_the_diffs_came() {
    let shown = card(&[
        json!({ "kind": "edit", "content": [diff("/p/a", "one", "two"), diff("/p/b", "three", "draft")] }),
        json!({ "content": [diff("/p/b", "three", "four")] }),
    ]);
    assert_shows_once(&shown, &["- one", "+ two", "- three", "+ four"]);
    assert!(!shown.contains(&"+ draft".to_owned()), "{shown:#?}");
}

#[test]
fn a_move_shows_its_direction() {
    let named = card(&[json!({
        "kind": "move",
        "locations": [{ "path": "/p/z" }, { "path": "/p/a" }],
        "rawInput": { "source": "/p/z", "destination": "/p/a" },
    })]);
    assert_shows_once(&named, &[r#"· source: "/p/z""#, r#"· destination: "/p/a""#]);
    let change = json!({ "operation": "move", "oldPath": "/p/z", "path": "/p/a" });
    let listed = card(&[json!({ "kind": "move", "content": [{ "type": "diff", "changes": [change] }] })]);
    assert_shows_once(&listed, &["> delete /p/z", "> write /p/a", "│ rename from /p/z", "│ rename to /p/a"]);
}
