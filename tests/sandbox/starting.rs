//! A sandbox that cannot be had stops the proxy, and a policy that counts on one never runs without it.

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::{Scene, acp, eventually, mcp};
use crate::{WORKSPACE_WRITE, confined, confined_agent, with_bubblewrap};

#[track_caller]
fn refuses(scene: &Scene, mut command: Command, words: &[&str]) {
    let mark = scene.path("started");
    let output =
        command.args(["--", "/bin/sh", "-c", ": > \"$0\"", &mark]).stdin(Stdio::null()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr)
        .replace('│', " ")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    assert_eq!(output.status.code(), Some(2), "{said}");
    assert!(words.iter().all(|word| said.contains(word)), "{said}");
    assert!(!Path::new(&mark).exists() && output.stdout.is_empty());
}

#[test]
fn without_bubblewrap_nothing_starts() {
    for (protocol, policy) in
        [("acp", "sandbox_mode = 'read-only'"), ("mcp", "[network]"), ("mcp", "filesystem.deny = ['a']")]
    {
        let scene = Scene::new().with_policy(policy);
        let mut command = scene.command(&[protocol]);
        command.env("PATH", scene.path("home"));
        refuses(&scene, command, &["bubblewrap", "install"]);
    }
}

#[test]
fn without_user_namespaces_nothing_starts_and_nothing_is_left_behind() {
    let scene = Scene::new().with_policy(WORKSPACE_WRITE);
    let command = with_bubblewrap(
        &scene,
        "echo 'bwrap: No permissions to create a new namespace' >&2; exit 1",
        &["acp"],
    );
    refuses(&scene, command, &["No permissions", "user namespaces"]);
    assert_eq!(std::fs::read_dir(scene.path("workspace")).unwrap().count(), 0);
}

#[test]
fn a_bubblewrap_that_the_child_could_have_written_is_not_used() {
    let scene = Scene::new();
    let options = ["acp", "--sandbox", "workspace-write", "--workspace", &scene.path("")];
    refuses(&scene, with_bubblewrap(&scene, "exit 0", &options), &["no `bwrap` is on PATH"]);
}

#[test]
fn a_malformed_entry_or_a_lone_approval_policy_stops_the_start() {
    for (policy, words) in [
        ("deny = ['Read(secrets/[a)']", "not a path pattern"),
        ("filesystem.deny = ['*.pem']", "belongs in a deny rule"),
        ("filesystem.deny = ['$HOME/.ssh']", "not expanded"),
        ("network.deny = ['https://example.com']", "is not a host"),
        ("sandbox_mode = 'readonly'", "did you mean `read-only`?"),
        ("approval_policy = 'never'", "needs a `sandbox_mode`"),
    ] {
        let scene = Scene::new().with_policy(policy);
        refuses(&scene, with_bubblewrap(&scene, "exit 0", &["acp"]), &[words, "policy.toml"]);
    }
}

#[test]
fn a_session_whose_policy_needs_a_sandbox_is_refused_by_an_unconfined_proxy() {
    let mut run = acp::start(Scene::new(), &[], 1);
    run.scene.write("other/.countersign/policy.toml", "sandbox_mode = 'read-only'");
    let id = run.client.request("session/new", json!({ "cwd": run.scene.path("other"), "mcpServers": [] }));
    let message = run.client.response(&id)["error"]["message"].take();
    assert!(message.as_str().unwrap().contains("needs a sandbox"), "{message}");
    run.assert_quiet();
    run.finish();
}

#[test]
fn a_session_in_a_folder_that_the_sandbox_does_not_open_is_refused() {
    let (mut run, _) = confined_agent(Scene::new().with_policy(WORKSPACE_WRITE), &[]);
    run.scene.write("other/notes.txt", "");
    let id = run.client.request("session/new", json!({ "cwd": run.scene.path("other"), "mcpServers": [] }));
    let message = run.client.response(&id)["error"]["message"].take();
    assert!(message.as_str().unwrap().contains("--workspace"), "{message}");
    run.finish();
}

#[test]
fn an_edit_that_counts_on_a_sandbox_is_not_taken_up_by_an_unconfined_proxy() {
    let mut run = acp::session(Scene::new().with_policy(""), &[]);
    run.scene.write("state/policy.toml", "sandbox_mode = 'workspace-write'\napproval_policy = 'never'");
    eventually("the rejection", || run.scene.events("policy.rejected").pop());
    let id = acp::ask(&mut run, acp::shell("a", "make"));
    acp::answer(&mut run, "deny");
    acp::denial(&mut run, &id);
    run.finish();
}

#[test]
fn a_deny_rule_added_later_is_said_to_hold_for_calls_alone() {
    let scene = Scene::new().with_policy(WORKSPACE_WRITE);
    scene.write("workspace/.env", "");
    let (run, _) = confined_agent(scene, &[]);
    run.scene.write("state/policy.toml", &format!("{WORKSPACE_WRITE}deny = ['Read(.env)']"));
    eventually("the warning", || {
        run.scene.stderr().contains(".env is closed to calls but not by the sandbox").then_some(())
    });
    run.finish();
}

#[test]
fn a_deny_rule_added_later_has_its_values_masked() {
    const VALUE: &str = "kX92hfW81bQz7LmN0pRs";
    let scene = Scene::new().with_policy(WORKSPACE_WRITE);
    scene.write("workspace/.env", &format!("API_KEY={VALUE}"));
    let mut run = confined(scene, &["mcp", "--name", "srv", "--allow", "mcp__srv"]);
    mcp::initialize(&mut run.client, &mut run.far, json!({}));
    mcp::list(&mut run.client, &mut run.far, mcp::tools());
    run.scene.write("state/policy.toml", &format!("{WORKSPACE_WRITE}deny = ['Read(.env)']"));
    eventually("the masking", || {
        let id = mcp::call(&mut run.client, "read", json!({}));
        let call = run.far.expect("tools/call");
        run.far.respond(&call, json!({ "content": [{ "type": "text", "text": VALUE }] }));
        let mut messages = std::iter::repeat_with(|| run.client.receive());
        messages.find(|message| message["id"] == id).filter(|response| !response.to_string().contains(VALUE))
    });
}
