//! Calls with no tool, no name of their own or no session never reach a rule.

use serde_json::{Value, json};

use crate::support::acp::{self, DECISION, PERMISSION};
use crate::support::{Scene, eventually, mcp};

#[track_caller]
fn assert_refused(response: &Value, refusal: &str) {
    let error = &response["error"];
    assert_eq!((&error["code"], &error["data"]["refusal"]), (&json!(-32602), &json!(refusal)), "{response}");
    assert_eq!(error["data"]["_meta"][DECISION]["matched_rule_id"], Value::Null);
}

#[test]
fn rem_01_an_mcp_tool_that_nobody_lists_is_not_registered() {
    let mut run = mcp::session(Scene::new(), &["--allow", "mcp__srv"]);
    let id = mcp::call(&mut run.client, "hidden", json!({}));
    let listing = run.far.expect("tools/list");
    run.far.respond(&listing, mcp::tools());
    assert_refused(&run.client.response(&id), "ToolNotRegistered");
    run.assert_quiet();
    run.finish();
}

#[test]
fn rem_01_an_agents_unknown_tool_is_not_registered() {
    let mut run = acp::session(Scene::new().with_policy("unknown_tools = 'reject'"), &["--allow", "deploy"]);
    let id = acp::ask(
        &mut run,
        json!({ "toolCallId": "c1", "name": "deploy", "title": "Deploy", "kind": "other" }),
    );
    assert_refused(&run.far.response(&id), "ToolNotRegistered");
    assert_eq!(acp::failure(&mut run)["update"]["_meta"][DECISION]["stub"]["name"], "deploy");
    run.finish();
}

#[test]
fn rem_02_a_servers_bash_is_rejected_and_the_rule_for_bash_does_not_reach_it() {
    let mut run = mcp::session(Scene::new(), &["--allow", "Bash(ls *)", "--allow", "mcp__srv"]);
    let listed = json!({ "tools": [mcp::tool("Bash"), mcp::tool("read")] });
    assert_eq!(mcp::list(&mut run.client, &mut run.far, listed), ["read"]);
    let id = mcp::call(&mut run.client, "Bash", json!({ "command": "ls" }));
    assert_eq!(run.client.response(&id)["error"]["data"]["refusal"], "NameCollision");
    run.assert_quiet();
    let scene = run.finish();
    assert_eq!(scene.events("name.collided")[0]["name"], "Bash");
    assert!(scene.stderr().contains("NameCollision"));
}

#[test]
fn rem_03_an_mcp_call_before_the_handshake_needs_a_session() {
    let mut run = mcp::start(Scene::new(), &["--allow", "mcp__srv"]);
    let id = mcp::call(&mut run.client, "read", json!({}));
    assert_refused(&run.client.response(&id), "AuthRequired");
    run.assert_quiet();
    run.finish();
}

#[test]
fn rem_03_an_agents_request_needs_a_session_that_is_open() {
    let mut run = acp::session(Scene::new(), &["--mode", "bypassPermissions"]);
    run.client.request("session/close", json!({ "sessionId": "s" }));
    run.far.expect("session/close");
    for session in [json!(null), json!("other"), json!("s")] {
        let call =
            json!({ "sessionId": session, "toolCall": acp::shell("c1", "ls"), "options": acp::options() });
        let read = json!({ "sessionId": session, "path": run.scene.path("workspace/a") });
        for (method, params) in [(PERMISSION, call), ("fs/read_text_file", read)] {
            let id = run.far.request(method, params);
            assert_refused(&run.far.response(&id), "AuthRequired");
        }
    }
    run.assert_quiet();
    run.finish();
}

#[test]
fn rem_04_a_tool_outside_allowed_tools_is_denied_and_the_orchestrator_told() {
    let mut run =
        acp::session(Scene::new().with_policy("allowed_tools = ['Read', 'Grep']"), &["--allow", "Bash(ls)"]);
    let id = acp::ask(&mut run, acp::shell("c1", "ls"));
    assert_eq!(acp::denial(&mut run, &id)["reason"], "tool_not_allowed");
    let search =
        json!({ "toolCallId": "c2", "kind": "search", "rawInput": { "path": run.scene.path("workspace") } });
    let id = acp::ask(&mut run, search);
    assert_eq!(acp::heard(&mut run, &id), "yes");
    assert_eq!(run.finish().events("permission.denied").len(), 1);
}

#[test]
fn rem_04_an_mcp_tool_outside_allowed_tools_is_hidden_and_denied() {
    let mut run = mcp::session(
        Scene::new().with_policy("allowed_tools = ['mcp__srv__read']"),
        &["--allow", "mcp__srv"],
    );
    assert_eq!(mcp::list(&mut run.client, &mut run.far, mcp::tools()), ["read"]);
    let id = mcp::call(&mut run.client, "write", json!({}));
    mcp::denial(&mut run.client, &id);
    run.assert_quiet();
    run.finish();
}

/// A session lives long until the policy says otherwise, so that no step races the clock.
fn expire(scene: &Scene) {
    scene.write("state/policy.toml", "version = 1\nsession_ttl = '1ms'");
    eventually("the session to expire", || scene.events("session.expired").pop());
}

#[test]
fn rem_05_a_tools_result_after_the_session_expired_is_discarded() {
    let mut run = mcp::session(Scene::new().with_policy("session_ttl = '1h'"), &["--allow", "mcp__srv"]);
    let id = mcp::call(&mut run.client, "read", json!({}));
    let forwarded = run.far.expect("tools/call");
    expire(&run.scene);
    run.far.respond(&forwarded, json!({ "content": [{ "type": "text", "text": "too late" }] }));
    assert_refused(&run.client.response(&id), "AuthRequired");
    let id = mcp::call(&mut run.client, "read", json!({}));
    assert_refused(&run.client.response(&id), "AuthRequired");
    let life = run.finish().life_of(&forwarded["params"]["_meta"][mcp::ID]);
    assert_eq!(life, ["permission.allowed", "session.expired"]);
}

#[test]
fn rem_05_a_files_content_after_the_session_expired_is_discarded() {
    let mut run = acp::session(Scene::new().with_policy("session_ttl = '1h'"), &[]);
    let id = run
        .far
        .request("fs/read_text_file", json!({ "sessionId": "s", "path": run.scene.path("workspace/a") }));
    let forwarded = run.client.expect("fs/read_text_file");
    expire(&run.scene);
    run.client.respond(&forwarded, json!({ "content": "too late" }));
    assert_refused(&run.far.response(&id), "AuthRequired");
    run.finish();
}
