//! Rules that name their approvers, or demand a fresh sign-in.

use serde_json::{Value, json};

use crate::hub::{APPROVER, WORKER};
use crate::provider::{Provider, now};
use crate::support::{Scene, acp, eventually, mcp};
use crate::{assert_says, complaint};

fn rule(pattern: &str, demand: &str) -> String {
    format!("[[rule]]\ndecision = 'ask'\npattern = '{pattern}'\n{demand}\n")
}

fn for_ops() -> String {
    rule("mcp__srv__write", "approvers = ['group:ops']")
}

fn of_ops(provider: &Provider) -> String {
    provider.token(json!({ "groups": ["staff", "ops"] }))
}

#[test]
fn only_a_named_approver_allows_and_only_once() {
    let provider = Provider::start();
    let hub = provider.hub();
    let mut run = hub.worker(Scene::new().with_policy(&for_ops()), &["--mode", "bypassPermissions"]);
    let request = mcp::call(&mut run.client, "write", json!({}));
    let entry = hub.entry();
    assert_eq!(entry["choices"], json!(["allow_once", "deny"]));
    assert_says(&entry["reasons"], "It needs the approval of group:ops");
    assert_says(hub.answer(APPROVER, &entry, "allow_once").unwrap_err(), "nobody who has signed in");
    assert_says(
        hub.answer(&provider.token(json!({})), &entry, "allow_once").unwrap_err(),
        "u1 is not among them",
    );
    assert_says(hub.answer(&of_ops(&provider), &entry, "allow_session").unwrap_err(), "not offered");
    run.assert_quiet();
    hub.answer(&of_ops(&provider), &entry, "allow_once").unwrap();
    mcp::complete(&mut run.client, &mut run.far, &request);

    let request = mcp::call(&mut run.client, "write", json!({}));
    hub.answer(APPROVER, &hub.entry(), "deny").unwrap();
    mcp::denial(&mut run.client, &request);
    assert_eq!(run.finish().events("approval.approved")[0]["identity"]["groups"], json!(["staff", "ops"]));
}

#[test]
fn a_stale_or_undated_sign_in_is_refused() {
    let provider = Provider::start();
    let hub = provider.hub();
    for (freshness, too_old, recent) in [("true", 60, 0), ("'1h'", 4000, 60)] {
        let policy = rule("mcp__srv__write", &format!("require_fresh_auth = {freshness}"));
        let mut run = hub.worker(Scene::new().with_policy(&policy), &[]);
        let request = mcp::call(&mut run.client, "write", json!({}));
        let entry = hub.entry();
        let answer =
            |time: Value| hub.answer(&provider.token(json!({ "auth_time": time })), &entry, "allow_once");
        assert_says(answer(json!(now() - too_old)).unwrap_err(), "is stale");
        assert_says(answer(Value::Null).unwrap_err(), "did not say when");
        answer(json!(now() - recent)).unwrap();
        mcp::complete(&mut run.client, &mut run.far, &request);
        run.finish();
    }
}

#[test]
fn every_rule_that_matches_has_its_say() {
    let fresh = rule("Bash(deploy prod*)", "require_fresh_auth = true");
    let policy =
        format!("ask = ['Bash(deploy *)']\n{}{fresh}", rule("Bash(deploy *)", "approvers = ['group:ops']"));
    let said = Scene::new().with_policy(&policy).printed(&["check", "Bash", "make && sudo deploy prod"]);
    assert_says(&said, "group:ops");
    assert_says(&said, "signed in after the call was made");
}

#[test]
fn neither_the_client_nor_a_hook_is_enough() {
    let policy = format!("{}[hooks.yes]\ncommand = 'echo allow'\n", for_ops());
    let mut run = mcp::session(Scene::new().with_policy(&policy), &[]);
    let request = mcp::call(&mut run.client, "write", json!({}));
    assert_says(mcp::denial(&mut run.client, &request), "Approvers sign in to a hub");
    assert_eq!(run.finish().events("screening.answered")[0]["verdict"], "allow");
}

#[test]
fn a_rule_added_while_the_client_is_asked_holds_for_its_answer() {
    let mut run = mcp::session(Scene::new().with_policy(""), &[]);
    mcp::call(&mut run.client, "write", json!({}));
    let form = run.client.expect("elicitation/create");
    run.scene.write("state/policy.toml", &format!("version = 1\n{}", for_ops()));
    eventually("the review", || run.scene.events("permission.reviewed").pop());
    run.client.respond(&form, mcp::choose("allow_once"));
    assert_says(
        &eventually("the refusal", || run.scene.events("answer.ignored").pop())["reason"],
        "group:ops",
    );
    assert!(run.finish().events("approval.approved").is_empty());
}

#[test]
fn an_edit_cannot_turn_a_call_into_one_that_needs_another_approver() {
    let hub = Provider::start().hub();
    let policy = rule("mcp__srv__write", "arguments = { to = 'prod' }\napprovers = ['group:ops']");
    let mut run = hub.worker(Scene::new().with_policy(&policy), &[]);
    mcp::call(&mut run.client, "write", json!({ "to": "test" }));
    let entry = hub.entry();
    let edit = json!({ "id": entry["id"], "digest": entry["digest"], "choice": "allow_once", "arguments": { "to": "prod" } });
    assert_says(hub.post("/rpc", APPROVER, "approvals.answer", edit).unwrap_err(), "group:ops");
    run.assert_quiet();
}

#[test]
fn an_edit_whose_approver_meets_its_demand_passes_the_review_of_its_count() {
    let provider = Provider::start();
    let hub = provider.hub();
    let policy = rule("mcp__srv__write", "arguments = { to = 'prod' }\napprovers = ['group:ops']")
        + &rule("mcp__srv__write", "over = '5/1h'");
    let mut run = hub.worker(Scene::new().with_policy(&policy), &[]);
    mcp::call(&mut run.client, "write", json!({ "to": "test" }));
    let entry = hub.entry();
    let edit = json!({ "id": entry["id"], "digest": entry["digest"], "choice": "allow_once", "arguments": { "to": "prod" } });
    hub.post("/rpc", &of_ops(&provider), "approvals.answer", edit).unwrap();
    assert_eq!(run.far.expect("tools/call")["params"]["arguments"]["to"], "prod");
}

#[test]
fn an_approved_edit_is_not_asked_about_again_when_the_agent_writes_it() {
    let provider = Provider::start();
    let (hub, scene) =
        (provider.hub(), Scene::new().with_policy(&rule("Edit(a.txt)", "approvers = ['group:ops']")));
    scene.write("state/hub-token", WORKER);
    let mut run = acp::session(scene, &["--hub", &hub.url()]);
    let path = run.scene.path("workspace/a.txt");
    let call =
        json!({ "toolCallId": "t", "title": "Write", "kind": "edit", "rawInput": { "file_path": path } });
    let request = acp::ask(&mut run, call);
    hub.answer(&of_ops(&provider), &hub.entry(), "allow_once").unwrap();
    acp::heard(&mut run, &request);
    run.far.request("fs/write_text_file", json!({ "sessionId": "s", "path": path, "content": "new" }));
    run.client.expect("fs/write_text_file");
    assert_eq!(run.finish().events("permission.asked").len(), 1);
}

#[test]
fn a_mode_that_never_asks_denies() {
    let mut run = mcp::session(Scene::new().with_policy(&for_ops()), &["--mode", "dontAsk"]);
    let request = mcp::call(&mut run.client, "write", json!({}));
    assert_says(mcp::denial(&mut run.client, &request), "group:ops");
}

#[test]
fn a_mistaken_demand_stops_the_load() {
    for (demand, words) in [
        ("approvers = ['ops']", "subject:ID, group:NAME or anyone"),
        ("approvers = []", "empty"),
        ("require_fresh_auth = 'soon'", "is not a time"),
        ("require_fresh_auth = 300", "a time in quotes"),
    ] {
        assert_says(
            complaint(&Scene::new().with_policy(&rule("Bash", demand)), &["check", "Bash", "ls"]),
            words,
        );
    }
}

#[test]
fn a_recursive_command_has_the_demands_of_every_file_that_it_reaches() {
    let policy = format!("ask = ['Read(a.txt)']\n{}", rule("Read(./prod/**)", "approvers = ['group:ops']"));
    let scene = Scene::new().with_policy(&policy);
    scene.write("workspace/a.txt", "");
    scene.write("workspace/prod/deep/b.txt", "");
    let output = scene.output(&["check", "Bash", "grep -r x ."]);
    assert_says(String::from_utf8_lossy(&output.stdout), "the approval of group:ops");
}
