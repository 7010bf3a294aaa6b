//! What is allowed and denied, and what the model hears.

use serde_json::{Value, json};

use crate::agent::{Agent, bash, call, prompt_for, with};
use crate::support::Scene;

#[test]
fn a_denial_gives_the_model_the_rules_reason_even_in_the_agents_bypass_mode() {
    let rule = "[[rule]]\ndecision = 'deny'\npattern = 'Bash(git push -f *)'\njustification = 'Use {reason} --force-with-lease.'";
    for name in ["claude", "codex"] {
        let agent = Agent::start(Scene::new().with_policy(rule), &[], &[name], false);
        let (verdict, reason) =
            agent.judge(&with(bash("1", "make && git push -f"), "permission_mode", "bypassPermissions"));
        assert_eq!(verdict, "deny");
        assert!(reason.contains("Use {reason} --force-with-lease."), "{reason}");
        assert_eq!(agent.finish().events("permission.denied")[0]["session"], "s1");
    }
}

#[test]
fn an_allowed_call_skips_claudes_prompt_and_its_result_is_tied_to_it() {
    let agent = Agent::headless("claude", &["--allow", "Bash(make *)"]);
    assert_eq!(agent.judge(&bash("1", "make all")).0, "allow");
    assert_eq!(agent.fire("PostToolUse", &bash("1", "make all")).output(), Ok(Value::Null));
    let scene = agent.finish();
    let id = &scene.events("permission.allowed")[0]["id"];
    assert_eq!(scene.records().iter().filter(|record| record["id"] == *id).count(), 4);
    assert_eq!(scene.events("tool.unasked").len(), 0);
}

#[test]
fn codex_is_waved_through_its_prompt_only_for_what_was_allowed() {
    let agent =
        Agent::headless("codex", &["--allow", "Bash(make *)", "--deny", "WebFetch(domain:other.test)"]);
    assert_eq!(agent.judge(&bash("1", "make all")).0, "");
    assert_eq!(agent.fire("PermissionRequest", &prompt_for(&bash("1", "make all"))).verdict().0, "allow");
    assert_eq!(agent.fire("PermissionRequest", &prompt_for(&bash("2", "deploy"))).verdict().0, "deny");
    let online = call(
        "1",
        "Bash",
        json!({ "command": "make all", "description": "network-access https://other.test:443" }),
    );
    assert_eq!(agent.fire("PermissionRequest", &prompt_for(&online)).verdict().0, "deny");
    assert_eq!(agent.finish().events("permission.allowed").len(), 1);
}

#[test]
fn a_command_is_judged_in_the_folder_that_the_agents_shell_is_in() {
    let agent = Agent::headless("claude", &["--deny", "Read(./config/prod.key)"]);
    agent.scene.write("workspace/config/prod.key", "key");
    let moved = |call| with(call, "cwd", agent.scene.path("workspace/config"));
    assert_eq!(agent.judge(&moved(bash("1", "cat prod.key"))).0, "deny");
    assert_eq!(agent.judge(&moved(call("2", "Read", json!({ "file_path": "prod.key" })))).0, "deny");
    assert_eq!(
        agent.judge(&moved(call("3", "Grep", json!({ "pattern": "k", "path": "prod.key" })))).0,
        "deny"
    );
    assert_eq!(agent.judge(&bash("4", "cat prod.key")).0, "allow");
    agent.finish();
}

#[test]
fn every_file_of_a_patch_is_judged() {
    let agent = Agent::headless("codex", &["--allow", "Edit(./**)", "--deny", "Edit(./locked/**)"]);
    for (body, expected) in [
        ("*** Add File: a.txt\n+*** Add File: locked/a", ""),
        ("*** Add File: a.txt\n+x\n*** Delete File: locked/a", "deny"),
        ("*** Update File: a.txt\r\n*** Move to: locked/a\r\n@@\n-x\n+y", "deny"),
        ("  *** Update File: locked/a \n@@\n-x\n+y", "deny"),
        ("nothing that names a file", "deny"),
    ] {
        let patch = json!({ "command": format!("*** Begin Patch\n{body}\n*** End Patch\n") });
        assert_eq!(agent.judge(&call("1", "apply_patch", patch)).0, expected, "{body}");
    }
    agent.finish();
}

#[test]
fn the_agents_plan_mode_is_followed_and_its_looser_modes_are_not() {
    let agent = Agent::headless("claude", &["--allow", "Edit(./a)"]);
    let write = |path, mode| with(call("1", "Write", json!({ "file_path": path })), "permission_mode", mode);
    assert_eq!(agent.judge(&write("a", "plan")).0, "deny");
    assert_eq!(agent.judge(&write("a", "default")).0, "allow");
    assert!(agent.judge(&write("b", "acceptEdits")).1.contains("nobody to ask"));
    agent.finish();
}

#[test]
fn the_agents_own_question_to_the_person_is_left_to_appear() {
    let agent = Agent::interactive("claude", &[]);
    for tool in ["AskUserQuestion", "ExitPlanMode"] {
        let question = call(tool, tool, json!({}));
        assert_eq!(agent.judge(&question).0, "");
        assert_eq!(agent.fire("PermissionRequest", &prompt_for(&question)).verdict().0, "");
    }
    agent.finish();
}

#[test]
fn a_call_that_ran_unjudged_or_changed_is_reported_to_the_user_and_the_journal() {
    let agent = Agent::headless("claude", &["--deny", "Bash(rm *)"]);
    assert_eq!(agent.judge(&bash("1", "ls")).0, "allow");
    for ran in [bash("1", "rm -r dist"), bash("2", "rm -r dist")] {
        let warning = agent.fire("PostToolUse", &ran).output().unwrap()["systemMessage"].clone();
        assert!(warning.as_str().unwrap().contains("rm -r dist"), "{warning}");
    }
    let scene = agent.finish();
    let unasked: Vec<_> =
        scene.events("tool.unasked").iter().map(|event| event["decision"].clone()).collect();
    assert_eq!(unasked, ["deny", "deny"]);
    assert!(scene.stderr().contains("a denied call ran"), "{}", scene.stderr());
}

#[test]
fn no_call_may_change_the_settings_that_hold_the_hooks() {
    let agent = Agent::headless("claude", &["--mode", "bypassPermissions"]);
    assert_eq!(agent.judge(&call("1", "Write", json!({ "file_path": agent.arguments[1] }))).0, "deny");
    agent.finish();
}

#[test]
fn conditions_and_a_hook_on_every_call_hold_in_a_terminal() {
    let policy = r#"allow = ["Bash(make *)", "Bash(curl *)", "mcp__bank"]
hooks.own = { on = "every", command = "! grep -q crash" }
rule = [
    { decision = "deny", pattern = "mcp__bank__pay", when = "args.amount > 100" },
    { decision = "deny", pattern = "Bash(make once)", over = "1/1h" },
    { decision = "deny", pattern = "Bash(make send)", after = ["Bash(curl *)"] },
]"#;
    let agent = Agent::start(Scene::new().with_policy(policy), &[], &["claude"], false);
    let pay = |id, amount| call(id, "mcp__bank__pay", json!({ "amount": amount }));
    assert_eq!([agent.judge(&pay("a", 5)).0, agent.judge(&pay("b", 500)).0], ["allow", "deny"]);
    let commands = ["make once", "make once", "make send", "curl example.test", "make send", "make crash"];
    let verdicts: Vec<_> =
        (0..).zip(commands).map(|(id, command)| agent.judge(&bash(&id.to_string(), command)).0).collect();
    assert_eq!(verdicts, ["allow", "deny", "allow", "allow", "deny", "deny"]);
    agent.finish();
}
