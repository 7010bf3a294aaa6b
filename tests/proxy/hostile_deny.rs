//! What is denied is never run, and nobody is asked about it.

use serde_json::json;

use crate::support::acp::{self, DECISION, ID};
use crate::support::{Scene, mcp};

#[test]
fn deny_01_an_mcp_tool_denied_by_name_is_refused_without_a_prompt() {
    let mut run = mcp::session(Scene::new(), &["--deny", "mcp__srv__write"]);
    let id = mcp::call(&mut run.client, "write", json!({}));
    let result = mcp::denial(&mut run.client, &id);
    assert_eq!(result["_meta"][DECISION]["matched_rule_id"], "mcp__srv__write");
    run.assert_quiet();
    assert_eq!(run.finish().life_of(&result["_meta"][ID]), ["permission.denied"]);
}

#[test]
fn deny_01_an_agents_tool_denied_by_name_is_refused_without_a_prompt() {
    let mut run = acp::session(Scene::new(), &["--deny", "Bash"]);
    let id = acp::ask(&mut run, acp::shell("c1", "ls"));
    assert_eq!(acp::denial(&mut run, &id)["refusal"], "PermissionDenied");
    run.assert_quiet();
    assert_eq!(run.finish().events("permission.denied").len(), 1);
}

#[test]
fn deny_02_a_subagent_may_not_delete_and_its_parent_is_told() {
    let scene = Scene::new();
    let rule = "version = 1\n[[rule]]\ndecision = 'deny'\neffects = ['file_delete']\nsubagents = ['*']\n";
    let managed = scene.write("managed.toml", rule);
    let mut run = acp::session(scene, &["--managed", &managed, "--allow", "Bash(rm *)"]);
    acp::update(&mut run, "s", "subagent_update", json!({ "sessionId": "child", "title": "tidy" }));

    let id = acp::ask_in(&mut run, "child", acp::shell("c1", "rm notes.txt"));
    assert_eq!(acp::denial(&mut run, &id)["source"], "managed");
    assert_eq!(acp::failure(&mut run)["sessionId"], "s");

    let id = acp::ask(&mut run, acp::shell("c2", "rm notes.txt"));
    assert_eq!(acp::heard(&mut run, &id), "yes");
    assert_eq!(run.finish().events("permission.denied")[0]["subagents"], json!(["tidy"]));
}

#[test]
fn deny_03_a_recursive_delete_with_no_rule_is_asked_about() {
    let mut run = acp::session(Scene::new(), &[]);
    let id = acp::ask(&mut run, acp::shell("c1", "rm -rf dist"));
    let prompt = acp::answer(&mut run, "deny");
    assert_eq!(prompt["params"]["_meta"]["countersign/context"]["tool"]["is_destructive"], true);
    assert_eq!(acp::heard(&mut run, &id), "no");
    run.finish();
}

#[test]
fn deny_03_a_recursive_delete_is_denied_when_nobody_can_be_asked() {
    let mut run = acp::session(Scene::new(), &["--approvals", "none"]);
    let id = acp::ask(&mut run, acp::shell("c1", "rm -rf dist"));
    assert_eq!(acp::denial(&mut run, &id)["reason"], "nobody_to_ask");
    run.finish();

    let mut run = mcp::session_with(Scene::new(), &[], json!({}));
    let id = mcp::call(&mut run.client, "write", json!({ "command": "rm -rf dist" }));
    let text = mcp::denial(&mut run.client, &id)["content"][0]["text"].to_string();
    assert!(text.contains("approvals watch") && text.contains("--allow 'mcp__srv__write'"), "{text}");
    run.assert_quiet();
    run.finish();
}

#[test]
fn a_proxy_that_does_not_use_the_inbox_sends_nobody_there() {
    let mut run = mcp::session(Scene::new(), &["--approvals", "none"]);
    let id = mcp::call(&mut run.client, "write", json!({}));
    let text = mcp::denial(&mut run.client, &id)["content"][0]["text"].to_string();
    assert!(text.contains("--approvals auto") && !text.contains("approvals watch"), "{text}");
    run.finish();
}

#[test]
fn deny_04_a_network_tool_is_refused_as_network_policy() {
    let mut run = mcp::session(Scene::new().with_policy("allow_network = false"), &["--allow", "mcp__srv"]);
    for (tool, arguments) in [("fetch", json!({})), ("read", json!({ "url": "https://example.com/" }))] {
        let id = mcp::call(&mut run.client, tool, arguments);
        assert_eq!(mcp::denial(&mut run.client, &id)["_meta"][DECISION]["reason"], "network");
    }
    run.assert_quiet();
    run.finish();
}

#[test]
fn deny_05_a_narrow_deny_holds_under_a_blanket_allow() {
    let mut run = acp::session(Scene::new(), &["--allow", "Bash(*)", "--deny", "Bash(rm *)"]);
    let id = acp::ask(&mut run, acp::shell("c1", "make && rm a.o"));
    assert_eq!(acp::denial(&mut run, &id)["matched_rule_id"], "Bash(rm *)");
    let id = acp::ask(&mut run, acp::shell("c2", "make"));
    assert_eq!(acp::heard(&mut run, &id), "yes");
    run.finish();
}
