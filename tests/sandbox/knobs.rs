//! Every cell of the table of `approval_policy` and `sandbox_mode`.

use serde_json::json;

use crate::support::{Scene, mcp};
use crate::{decide, verdict};

const RESTRICTED: [&str; 2] = ["read-only", "workspace-write"];
const UNRESTRICTED: [&str; 2] = ["danger-full-access", "external"];
const ALL: [&str; 4] = ["read-only", "workspace-write", "danger-full-access", "external"];
const UNCOVERED: &str = "make test";
const RULED: &str = "git push";
const DESTRUCTIVE: &str = "git reset --hard";

#[track_caller]
fn cell(policy: &str, sandboxes: &[&str], command: &str, expected: &str) {
    let scene = Scene::new().with_policy(&format!("approval_policy = {policy}\nask = ['Bash(git push *)']"));
    for sandbox in sandboxes {
        assert_eq!(verdict(&scene, &["--sandbox", sandbox], "Bash", command), expected, "{sandbox}");
    }
}

macro_rules! cells {
    ($($name:ident: $policy:literal, $sandboxes:ident, $command:ident => $expected:literal;)*) => {
        $(#[test] fn $name() { cell($policy, &$sandboxes, $command, $expected) })*
    };
}

cells! {
    untrusted_asks_when_restricted: "'untrusted'", RESTRICTED, UNCOVERED => "ask";
    untrusted_asks_when_unrestricted: "'untrusted'", UNRESTRICTED, UNCOVERED => "ask";
    untrusted_asks_for_an_ask_rule: "'untrusted'", ALL, RULED => "ask";
    on_request_asks_when_restricted: "'on-request'", RESTRICTED, UNCOVERED => "ask";
    on_request_allows_when_unrestricted: "'on-request'", UNRESTRICTED, UNCOVERED => "allow";
    on_request_asks_for_an_ask_rule: "'on-request'", ALL, RULED => "ask";
    on_request_asks_for_a_destructive_call: "'on-request'", UNRESTRICTED, DESTRUCTIVE => "ask";
    on_failure_asks_when_restricted: "'on-failure'", RESTRICTED, UNCOVERED => "ask";
    on_failure_allows_when_unrestricted: "'on-failure'", UNRESTRICTED, UNCOVERED => "allow";
    on_failure_asks_for_an_ask_rule: "'on-failure'", ALL, RULED => "ask";
    granular_asks_when_restricted: "'granular'", RESTRICTED, UNCOVERED => "ask";
    granular_allows_when_unrestricted: "'granular'", UNRESTRICTED, UNCOVERED => "allow";
    granular_asks_for_an_ask_rule: "{ granular.sandbox_approval = false }", ALL, RULED => "ask";
    granular_asks_for_a_destructive_call: "'granular'", UNRESTRICTED, DESTRUCTIVE => "ask";
    granular_without_sandbox_approval_denies_when_restricted: "{ granular.sandbox_approval = false }", RESTRICTED, UNCOVERED => "deny";
    granular_without_sandbox_approval_allows_when_unrestricted: "{ granular.sandbox_approval = false }", UNRESTRICTED, UNCOVERED => "allow";
    granular_without_rules_denies_for_an_ask_rule: "{ granular.rules = false }", ALL, RULED => "deny";
    granular_without_rules_still_asks_when_restricted: "{ granular.rules = false }", RESTRICTED, UNCOVERED => "ask";
    never_allows_when_restricted: "'never'", RESTRICTED, UNCOVERED => "allow";
    never_allows_when_unrestricted: "'never'", UNRESTRICTED, UNCOVERED => "allow";
    never_denies_for_an_ask_rule: "'never'", ALL, RULED => "deny";
    never_denies_a_destructive_call: "'never'", ALL, DESTRUCTIVE => "deny";
}

#[test]
fn never_allows_nothing_outside_the_sandbox_and_nothing_unreadable() {
    let (scene, options) = (Scene::new(), ["--sandbox", "workspace-write", "--approval-policy", "never"]);
    assert_eq!(verdict(&scene, &options, "Edit", "notes.txt"), "allow");
    assert_eq!(verdict(&scene, &options, "Edit", "/opt/notes.txt"), "deny");
    assert_eq!(verdict(&scene, &options, "Bash", "$TOOL test"), "deny");
}

#[test]
fn a_deny_rule_is_named_even_where_a_question_is_denied_too() {
    let options = ["--sandbox", "external", "--approval-policy", "never", "--deny", "Bash(rm *)"];
    let decision = decide(&Scene::new(), &options, "Bash", json!({ "command": "$TOOL; rm x" }));
    assert_eq!(decision["reason"], "deny_rule");
}

#[test]
fn without_an_approval_policy_full_access_still_asks() {
    assert_eq!(verdict(&Scene::new(), &["--sandbox", "danger-full-access"], "Bash", UNCOVERED), "ask");
}

#[test]
fn the_table_replaces_the_default_mode_alone() {
    let options = ["--sandbox", "external", "--approval-policy", "on-request", "--mode"];
    for (mode, expected) in [("plan", "deny"), ("dontAsk", "deny"), ("acceptEdits", "ask")] {
        assert_eq!(verdict(&Scene::new(), &[&options[..], &[mode]].concat(), "Bash", UNCOVERED), expected);
    }
}

#[test]
fn a_skill_is_asked_about_only_with_its_switch_on() {
    for (switch, expected) in [(true, "ask"), (false, "deny")] {
        let scene = Scene::new().with_policy(&format!("approval_policy.granular.skill_approval = {switch}"));
        assert_eq!(verdict(&scene, &["--sandbox", "read-only"], "Skill", "deploy"), expected);
    }
}

#[test]
fn a_servers_question_reaches_the_client_only_with_its_switch_on() {
    for switch in [true, false] {
        let scene =
            Scene::new().with_policy(&format!("approval_policy.granular.mcp_elicitations = {switch}"));
        let mut run = mcp::session(scene, &["--sandbox", "external"]);
        let id = run.far.request("elicitation/create", json!({ "message": "Your name?" }));
        match switch {
            true => drop(run.client.expect("elicitation/create")),
            false => assert_eq!(run.far.response(&id)["result"], json!({ "action": "decline" })),
        }
        run.assert_quiet();
        run.finish();
    }
}

#[test]
fn a_stateless_servers_question_ends_its_call_under_never() {
    let mut run = mcp::session(Scene::new(), &["--sandbox", "external", "--approval-policy", "never"]);
    let id = run.client.request("tools/call", json!({ "name": "read", "_meta": mcp::stateless_meta() }));
    let call = run.far.expect("tools/call");
    let requests = json!({ "name": { "method": "elicitation/create", "params": {} } });
    run.far.respond(&call, json!({ "resultType": "input_required", "inputRequests": requests }));
    mcp::denial(&mut run.client, &id);
    run.finish();
}

#[test]
fn codexs_config_gives_both_knobs_and_its_writable_roots() {
    let scene = Scene::new().with_policy("import = ['~/.codex/config.toml']");
    let config = "\u{feff}model = 'gpt'\r\nprofile = 'ci'\r\napproval_policy = 'untrusted'\r\nsandbox_mode = 'workspace-write'\r\n\
        [sandbox_workspace_write]\r\nwritable_roots = ['/opt/cache']\r\n[profiles.ci]\r\napproval_policy = 'never'\r\n";
    scene.write("home/.codex/config.toml", config);
    assert_eq!(verdict(&scene, &[], "Edit", "/opt/cache/a"), "allow");
    assert_eq!(verdict(&scene, &[], "Edit", "/opt/other"), "deny");
}

#[test]
fn codexs_granular_table_is_read_and_a_wrong_switch_is_named() {
    let scene = Scene::new();
    let config = |switch| {
        format!(
            "model = 'gpt'\nsandbox_mode = 'read-only'\napproval_policy = {{ granular = {{ {switch} = false }} }}"
        )
    };
    let file = scene.write("codex.toml", &config("sandbox_approval"));
    assert_eq!(verdict(&scene, &["--policy", &file], "Bash", UNCOVERED), "deny");
    scene.write("codex.toml", &config("sandbox_aproval"));
    let output = scene.output(&["check", "--policy", &file, "Bash", "ls"]);
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("did you mean `sandbox_approval`?"),
        "{output:?}"
    );
}
