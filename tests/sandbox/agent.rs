//! What a confined agent is offered and told.

use serde_json::{Value, json};

use crate::support::{Run, Scene, acp};
use crate::{WORKSPACE_WRITE, confined, confined_agent};

#[test]
fn a_confined_agent_is_not_offered_the_terminal_and_cannot_use_it() {
    let mut run = confined(Scene::new(), &["acp", "--sandbox", "read-only", "--allow", "Bash(ls *)"]);
    let offered = json!({ "terminal": true, "fs": { "readTextFile": true } });
    let id = run.client.request("initialize", json!({ "protocolVersion": 1, "clientCapabilities": offered }));
    let request = run.far.expect("initialize");
    assert_eq!(
        request["params"]["clientCapabilities"],
        json!({ "terminal": false, "fs": { "readTextFile": true } })
    );
    run.far.respond(&request, json!({ "protocolVersion": 1 }));
    run.client.response(&id);
    acp::open(&mut run, json!([]), json!({ "sessionId": "s" }));
    let id = run.far.request("terminal/create", json!({ "sessionId": "s", "command": "ls" }));
    assert_eq!(run.far.response(&id)["error"]["data"]["refusal"], "PermissionDenied");
    run.assert_quiet();
    run.finish();
}

#[test]
fn the_orchestrator_writes_nothing_for_an_agent_that_the_sandbox_would_not() {
    let (mut run, _) = confined_agent(Scene::new().with_policy(WORKSPACE_WRITE), &["--allow", "Edit"]);
    let id = run.far.request(
        "fs/write_text_file",
        json!({ "sessionId": "s", "path": run.scene.path("home/a"), "content": "" }),
    );
    assert_eq!(run.far.response(&id)["error"]["data"]["_meta"][acp::DECISION]["reason"], "filesystem");
    run.finish();
}

/// One whole turn. Returns what was added to its prompt.
fn note(run: &mut Run, text: &str) -> Option<String> {
    let block = json!({ "type": "text", "text": text });
    let id = run.client.request("session/prompt", json!({ "sessionId": "s", "prompt": [block] }));
    let request = run.far.expect("session/prompt");
    run.far.respond(&request, json!({ "stopReason": "end_turn" }));
    run.client.response(&id);
    assert_eq!(request["params"]["prompt"][0], block);
    request["params"]["prompt"].get(1).map(|added: &Value| added["text"].as_str().unwrap().to_owned())
}

#[test]
fn the_note_is_sent_once_and_again_when_the_mode_changes() {
    let policy =
        format!("{WORKSPACE_WRITE}model_note = true\ndeny = ['Read(.env)']\nnetwork.allow = ['example.com']");
    let (mut run, _) = confined_agent(Scene::new().with_policy(&policy), &[]);
    assert_eq!(note(&mut run, "/compact"), None);
    let first = note(&mut run, "one").unwrap();
    let workspace = format!("write only in: `{}`.", run.scene.path("workspace"));
    for line in [
        "Editing in the workspace: the user is asked",
        "elsewhere: blocked by the sandbox",
        "`example.com`",
        "`Read(.env)`",
        &workspace,
    ] {
        assert!(first.contains(line), "{first}");
    }
    assert_eq!(note(&mut run, "two"), None);
    let id = run.client.request("session/set_mode", json!({ "sessionId": "s", "modeId": "dontAsk" }));
    run.client.response(&id);
    run.client.expect(acp::UPDATE);
    let second = note(&mut run, "three").unwrap();
    assert!(
        second.contains("Editing in the workspace: denied") && second.contains("Nobody can be asked"),
        "{second}"
    );
    run.finish();
}

#[test]
fn without_the_setting_there_is_no_note() {
    let (mut run, _) = confined_agent(Scene::new(), &["--sandbox", "read-only"]);
    assert_eq!(note(&mut run, "one"), None);
    run.finish();
}
