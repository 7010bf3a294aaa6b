//! A policy that changes while the proxy runs.

use serde_json::json;

use crate::support::mcp::{self, DECISION};
use crate::support::{Scene, acp, eventually};

#[test]
fn a_waiting_call_is_judged_again_when_the_policy_changes() {
    let mut run = mcp::session(Scene::new(), &[]);
    let (allowed, denied) =
        (mcp::call(&mut run.client, "read", json!({})), mcp::call(&mut run.client, "write", json!({})));
    run.client.expect("elicitation/create");
    run.client.expect("elicitation/create");
    run.scene
        .write("state/policy.toml", "version = 1\nallow = ['mcp__srv__read']\ndeny = ['mcp__srv__write']");
    run.client.expect("notifications/tools/list_changed");
    run.client.expect("notifications/cancelled");
    run.client.expect("notifications/cancelled");
    mcp::denial(&mut run.client, &denied);
    mcp::complete(&mut run.client, &mut run.far, &allowed);
    assert_eq!(run.finish().events("approval.approved")[0]["by"], "policy");
}

#[test]
fn a_broken_edit_leaves_the_last_good_policy_in_force_and_is_reported() {
    let mut run =
        mcp::session(Scene::new().with_policy("deny = ['mcp__srv__write']"), &["--allow", "mcp__srv"]);
    run.scene.write("state/policy.toml", "version = 1\ndeny = [");
    eventually("the edit to be noticed", || run.scene.events("policy.rejected").pop());
    let id = mcp::call(&mut run.client, "write", json!({}));
    assert_eq!(mcp::denial(&mut run.client, &id)["_meta"][DECISION]["reason"], "deny_rule");
    assert!(run.finish().stderr().contains("policy.toml:2"));
}

#[test]
fn a_change_of_rules_drops_session_grants_and_a_change_of_mode_keeps_them() {
    let mut run = acp::session(Scene::new(), &[]);
    let id = acp::ask(&mut run, acp::shell("c1", "bash -lc make"));
    acp::answer(&mut run, "allow_session");
    assert_eq!(acp::heard(&mut run, &id), "yes");
    let id = run.client.request("session/set_mode", json!({ "sessionId": "s", "modeId": "acceptEdits" }));
    run.client.response(&id);
    run.client.expect(acp::UPDATE);
    let id = acp::ask(&mut run, acp::shell("c2", "/bin/bash -lc make"));
    assert_eq!(acp::heard(&mut run, &id), "yes");

    // The project's folder does not exist yet either.
    run.scene.write("workspace/.countersign/policy.toml", "version = 1\ndeny = ['Bash(curl *)']");
    eventually("the file to be noticed", || run.scene.events("policy.loaded").pop());
    acp::ask(&mut run, acp::shell("c3", "bash -lc make"));
    run.client.expect(acp::PERMISSION);
    run.finish();
}

#[test]
fn a_broken_policy_stops_the_start() {
    let scene = Scene::new().with_policy("denny = []");
    let output = scene.output(&["mcp", "--", "touch", "started"]);
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8(output.stderr).unwrap().contains("deny"));
    assert!(!std::path::Path::new(&scene.path("workspace/started")).exists());
}
