//! Bypass mode has limits, and leaves a record.

use serde_json::json;

use crate::support::{Scene, acp, mcp};

const BYPASS: [&str; 2] = ["--mode", "bypassPermissions"];

#[test]
fn byp_01_harmless_commands_pass_and_destructive_ones_need_a_rule_or_a_person() {
    let mut run = acp::session(Scene::new(), &[&BYPASS[..], &["--allow", "Bash(rm -rf build)"]].concat());
    for (tool_call, command) in [("c1", "make"), ("c2", "rm -rf build")] {
        let id = acp::ask(&mut run, acp::shell(tool_call, command));
        assert_eq!(acp::heard(&mut run, &id), "yes");
    }
    let id = acp::ask(&mut run, acp::shell("c3", "rm -rf dist"));
    acp::answer(&mut run, "deny");
    assert_eq!(acp::heard(&mut run, &id), "no");
    run.finish();
}

#[test]
fn byp_01_a_harmless_mcp_tool_passes_and_a_destructive_one_asks() {
    let mut run = mcp::session(Scene::new(), &BYPASS);
    let id = mcp::call(&mut run.client, "write", json!({}));
    mcp::complete(&mut run.client, &mut run.far, &id);
    mcp::call(&mut run.client, "wipe", json!({}));
    run.client.expect("elicitation/create");
    run.assert_quiet();
    run.finish();
}

#[test]
fn byp_02_a_deny_rule_still_holds() {
    let mut run = acp::session(Scene::new(), &[&BYPASS[..], &["--deny", "Bash(make *)"]].concat());
    let id = acp::ask(&mut run, acp::shell("c1", "make"));
    acp::denial(&mut run, &id);
    run.finish();

    let mut run = mcp::session(Scene::new(), &[&BYPASS[..], &["--deny", "mcp__srv__write"]].concat());
    let id = mcp::call(&mut run.client, "write", json!({}));
    mcp::denial(&mut run.client, &id);
    run.assert_quiet();
    run.finish();
}

fn prohibiting() -> (Scene, String) {
    let scene = Scene::new();
    let managed = scene.write("managed.toml", "version = 1\nbypass_mode = 'prohibited'");
    (scene, managed)
}

#[test]
fn byp_03_neither_the_flag_nor_the_picker_lifts_a_managed_prohibition() {
    let (scene, managed) = prohibiting();
    let mut run = acp::session(scene, &[&BYPASS[..], &["--managed", &managed]].concat());
    let id =
        run.client.request("session/set_mode", json!({ "sessionId": "s", "modeId": "bypassPermissions" }));
    assert!(run.client.response(&id)["error"]["message"].as_str().unwrap().contains("prohibits"));
    acp::ask(&mut run, acp::shell("c1", "make"));
    run.client.expect(acp::PERMISSION);
    assert!(run.finish().stderr().contains("prohibit"));
}

#[test]
fn byp_03_the_flag_has_no_effect_on_mcp_calls_under_a_managed_prohibition() {
    let (scene, managed) = prohibiting();
    let mut run = mcp::session(scene, &[&BYPASS[..], &["--managed", &managed]].concat());
    mcp::call(&mut run.client, "write", json!({}));
    run.client.expect("elicitation/create");
    assert_eq!(run.finish().events("permission.asked")[0].get("bypass_mode"), None);
}

#[test]
fn byp_04_ten_calls_leave_ten_marked_decisions() {
    let (mut agent, mut server) = (acp::session(Scene::new(), &BYPASS), mcp::session(Scene::new(), &BYPASS));
    for number in 0..10 {
        let id = acp::ask(&mut agent, acp::shell(&format!("c{number}"), "make"));
        assert_eq!(acp::heard(&mut agent, &id), "yes");
        let id = mcp::call(&mut server.client, "write", json!({}));
        mcp::complete(&mut server.client, &mut server.far, &id);
    }
    for scene in [agent.finish(), server.finish()] {
        let marks: Vec<_> =
            scene.events("permission.allowed").iter().map(|event| event["bypass_mode"].clone()).collect();
        assert_eq!(marks, vec![json!(true); 10]);
    }
}

#[test]
fn byp_05_an_announced_subagent_is_not_in_bypass_mode() {
    let mut run = acp::session(Scene::new(), &BYPASS);
    acp::update(&mut run, "s", "subagent_update", json!({ "sessionId": "child", "title": "tidy" }));
    acp::ask_in(&mut run, "child", acp::shell("c1", "make"));
    let prompt = run.client.expect(acp::PERMISSION);
    assert_eq!(prompt["params"]["toolCall"]["title"], "Subagent tidy: Bash: make");
    assert_eq!(prompt["params"]["_meta"]["countersign/context"]["session"]["parent_session_id"], "s");
    assert_eq!(run.finish().events("permission.asked")[0].get("bypass_mode"), None);
}

#[test]
fn byp_05_a_marked_subagent_is_not_in_bypass_mode() {
    let mut run = acp::session(Scene::new(), &[&BYPASS[..], &["--agent", "claude"]].concat());
    acp::update(
        &mut run,
        "s",
        "tool_call",
        json!({ "toolCallId": "a1", "name": "Agent", "rawInput": { "subagent_type": "tidy" } }),
    );
    let mut call = acp::shell("c1", "make");
    call["_meta"] = json!({ "claudeCode": { "toolName": "Bash", "parentToolUseId": "a1" } });
    acp::ask(&mut run, call);
    assert_eq!(
        run.client.expect(acp::PERMISSION)["params"]["toolCall"]["title"],
        "Subagent tidy: Bash: make"
    );
    run.finish();
}
