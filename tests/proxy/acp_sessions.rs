//! Sessions, their workspaces and their subagents.

use serde_json::json;

use crate::support::Scene;
use crate::support::acp::{self, PERMISSION};

#[test]
fn loaded_resumed_and_forked_sessions_are_open() {
    let mut run = acp::start(Scene::new(), &[], 1);
    for (method, given, result, name) in [
        ("session/load", "a", json!(null), "a"),
        ("session/resume", "b", json!({}), "b"),
        ("session/fork", "a", json!({ "sessionId": "c" }), "c"),
    ] {
        let id =
            run.client.request(method, json!({ "sessionId": given, "cwd": run.scene.path("workspace") }));
        let request = run.far.expect(method);
        run.far.respond(&request, result);
        run.client.response(&id);
        let id = acp::ask_in(&mut run, name, acp::shell("c1", "ls"));
        assert_eq!(acp::heard(&mut run, &id), "yes");
    }
    run.finish();
}

#[test]
fn a_session_that_failed_to_load_is_not_open_and_its_history_is_not_judged() {
    let mut run = acp::start(Scene::new(), &["--deny", "Bash(rm *)"], 1);
    let id =
        run.client.request("session/load", json!({ "sessionId": "s", "cwd": run.scene.path("workspace") }));
    run.far.expect("session/load");
    let mut past = acp::shell("c0", "rm a");
    past["status"] = "completed".into();
    acp::update(&mut run, "s", "tool_call", past);
    run.far.send(&json!({ "id": id, "error": { "code": -32002, "message": "gone" } }));
    run.client.response(&id);
    let id = acp::ask(&mut run, acp::shell("c1", "ls"));
    assert_eq!(run.far.response(&id)["error"]["data"]["refusal"], "AuthRequired");
    assert_eq!(run.finish().events("tool.unasked").len(), 0);
}

#[test]
fn an_update_may_precede_the_answer_that_names_its_session() {
    let mut run = acp::start(Scene::new(), &["--deny", "Bash(rm *)"], 1);
    let opening = run.client.request("session/new", json!({ "cwd": run.scene.path("workspace") }));
    let request = run.far.expect("session/new");
    acp::update(&mut run, "s", "tool_call", acp::shell("c1", "rm a"));
    run.far.respond(&request, json!({ "sessionId": "s" }));
    run.client.response(&opening);
    let id = run.far.request(
        PERMISSION,
        json!({ "sessionId": "s", "toolCall": { "toolCallId": "c1" }, "options": acp::options() }),
    );
    acp::denial(&mut run, &id);
    run.finish();
}

#[test]
fn each_session_has_its_own_workspace_policy_and_grants() {
    let scene = Scene::new();
    scene.write("other/.countersign/policy.toml", "version = 1\ndeny = ['Bash(ls *)']");
    scene.write("broken/.countersign/policy.toml", "version = 1\ndeny = [");
    let mut run = acp::session(scene, &[]);
    let id = run.client.request("session/new", json!({ "cwd": run.scene.path("broken") }));
    assert!(run.client.response(&id)["error"]["message"].as_str().unwrap().contains("policy.toml:2"));
    let id = run.client.request("session/new", json!({ "cwd": run.scene.path("other") }));
    let request = run.far.expect("session/new");
    run.far.respond(&request, json!({ "sessionId": "t" }));
    run.client.response(&id);

    let id = acp::ask_in(&mut run, "t", acp::shell("c1", "ls"));
    acp::denial(&mut run, &id);
    let id = acp::ask(&mut run, acp::shell("c1", "ls && make"));
    acp::answer(&mut run, "allow_session");
    assert_eq!(acp::heard(&mut run, &id), "yes");
    acp::ask_in(&mut run, "t", acp::shell("c2", "make"));
    run.client.expect(PERMISSION);
    run.client.notify("session/cancel", json!({ "sessionId": "s" }));
    run.far.expect("session/cancel");
    run.assert_quiet();
    run.finish();
}

#[test]
fn a_subagent_is_bounded_by_its_own_tools_and_its_parents() {
    let mut run = acp::session(Scene::new().with_policy("[subagents.reader]\nallowed_tools = ['Read']"), &[]);
    acp::update(&mut run, "s", "subagent_update", json!({ "sessionId": "child", "title": "reader" }));
    acp::update(&mut run, "s", "subagent_update", json!({ "sessionId": "child", "title": "renamed" }));
    acp::update(
        &mut run,
        "child",
        "subagent_update",
        json!({ "sessionId": "grandchild", "title": "helper" }),
    );
    for session in ["child", "grandchild"] {
        let id = acp::ask_in(&mut run, session, acp::shell("c1", "ls"));
        assert_eq!(acp::denial(&mut run, &id)["reason"], "tool_not_allowed");
        acp::failure(&mut run);
    }
    run.finish();
}

#[test]
fn a_users_own_profile_is_chosen_by_name_and_a_broken_one_names_its_line() {
    let scene = Scene::new();
    let profile = "\u{feff}version = 1\r\nname = 'mine'\r\n[fields]\r\ncommand = ['/rawInput/script']\r\n[tools]\r\ncommand = ['sh']\r\n";
    scene.write("state/profiles/mine.toml", profile);
    let broken = scene.write("broken.toml", "version = 1\nname = 'x'\n[tool]");
    let said = String::from_utf8(scene.output(&["acp", "--agent", &broken, "--", "true"]).stderr).unwrap();
    assert!(said.contains("line 3") && said.contains("`tools`"), "{said}");

    let mut run = acp::session(scene, &["--agent", "mine", "--deny", "Bash(rm *)"]);
    let id =
        acp::ask(&mut run, json!({ "toolCallId": "c1", "name": "sh", "rawInput": { "script": "rm a" } }));
    acp::denial(&mut run, &id);
    run.finish();
}

#[test]
fn a_profile_adds_to_the_users_own_settings() {
    let scene = Scene::new();
    let theirs =
        scene.write("theirs.json", "// mine\n{ \"model\": \"m\", \"permissions\": { \"ask\": [\"x\"], }, }");
    let show = ["--", "sh", "-c", "cat \"$QWEN_CODE_SYSTEM_DEFAULTS_PATH\" >&2"];
    let mut command = scene.command(&[&["acp", "--agent", "qwen"], &show[..]].concat());
    let output = command.env("QWEN_CODE_SYSTEM_DEFAULTS_PATH", &theirs).output().unwrap();
    let given: serde_json::Value = serde_json::from_slice(&output.stderr).unwrap();
    assert_eq!(
        [&given["model"], &given["permissions"]["ask"][0], &given["permissions"]["ask"][1]],
        ["m", "x", "Bash"]
    );
    assert!(std::fs::read_to_string(theirs).unwrap().starts_with("// mine"));
}

#[test]
fn a_session_that_the_proxy_has_closed_is_not_set_to_work() {
    let mut run = acp::session(Scene::new(), &[]);
    run.client.request("session/close", json!({ "sessionId": "s" }));
    run.far.expect("session/close");
    for method in ["session/set_mode", "session/prompt"] {
        let id = run.client.request(method, json!({ "sessionId": "s", "modeId": "bypassPermissions" }));
        assert_eq!(run.client.response(&id)["error"]["data"]["refusal"], "AuthRequired");
    }
    run.assert_quiet();
    run.finish();
}

#[test]
fn a_prompt_behind_the_request_that_opens_its_session_waits_for_it() {
    let mut run = acp::start(Scene::new(), &[], 1);
    run.client.request("session/new", json!({ "cwd": run.scene.path("workspace"), "mcpServers": [] }));
    run.client.request("session/prompt", json!({ "sessionId": "s", "prompt": [] }));
    let opening = run.far.expect("session/new");
    run.assert_quiet();
    run.far.respond(&opening, json!({ "sessionId": "s" }));
    run.far.expect("session/prompt");
    run.finish();
}

#[test]
fn a_resumed_session_loses_the_directories_that_are_no_longer_named() {
    let mut run = acp::session(Scene::new(), &["--mode", "acceptEdits", "--approvals", "none"]);
    for (extra, answer) in [(json!(["/srv/extra"]), "yes"), (json!([]), "no")] {
        let params =
            json!({ "sessionId": "s", "cwd": run.scene.path("workspace"), "additionalDirectories": extra });
        let id = run.client.request("session/resume", params);
        let request = run.far.expect("session/resume");
        run.far.respond(&request, json!({}));
        run.client.response(&id);
        let id = acp::ask(
            &mut run,
            json!({ "toolCallId": answer, "kind": "edit", "rawInput": { "path": "/srv/extra/a" } }),
        );
        assert_eq!(acp::heard(&mut run, &id), answer);
    }
    run.finish();
}

#[test]
fn a_login_that_needs_a_terminal_is_marked_for_the_proxy() {
    let name = "COUNTERSIGN_TERMINAL_LOGIN";
    for (version, marked) in [(1, json!({ name: "1" })), (2, json!([{ "name": name, "value": "1" }]))] {
        let mut run = Scene::new().proxy(&["acp"]);
        let id = run.client.request("initialize", json!({ "protocolVersion": version }));
        let request = run.far.expect("initialize");
        let methods =
            json!([{ "name": "Key" }, { "type": "terminal", "name": "Log in", "args": ["--login"] }]);
        run.far.respond(&request, json!({ "protocolVersion": version, "authMethods": methods }));
        let shown = run.client.response(&id)["result"]["authMethods"].take();
        assert_eq!((&shown[0], &shown[1]["env"]), (&methods[0], &marked));
        run.finish();
    }
}
