//! Two Countersigns in a row keep one id and ask one question, and each applies its own policy.

use serde_json::json;

use crate::acp_servers::open_with_server;
use crate::support::acp::{self, DECISION, ID};
use crate::support::{PROGRAM, Run, Scene, mcp};

fn chain(outer: &[&str], inner: &[&str]) -> Run {
    let scene = Scene::new();
    let socket = scene.puppet();
    let mut command = scene.command(&[&["acp"], outer, &["--", PROGRAM, "acp"], inner, &["--"]].concat());
    // The shell drops the flags that a profile appends.
    command.args(["sh", "-c", &format!("exec {}", socket.command.join(" "))]);
    let mut run = scene.run(command, &socket);
    acp::initialize(&mut run, 1);
    run
}

fn session(outer: &[&str], inner: &[&str]) -> Run {
    let mut run = chain(outer, inner);
    acp::open(&mut run, json!([]), json!({ "sessionId": "s" }));
    run.assert_quiet();
    run
}

#[test]
fn a_question_from_below_reaches_the_person_once_whatever_is_allowed_above() {
    let mut run = session(&["--allow", "Bash(make)"], &[]);
    let id = acp::ask(&mut run, acp::shell("c1", "make"));
    let call = acp::answer(&mut run, "allow_once")["params"]["_meta"][ID].take();
    assert_eq!(run.far.response(&id)["result"]["_meta"][ID], call);
    assert_eq!(run.finish().life_of(&call), ["permission.asked", "approval.approved"].repeat(2));
}

#[test]
fn what_is_allowed_below_is_still_denied_above_as_the_profile_below_read_it() {
    let mut run = session(&["--deny", "Bash(rm *)"], &["--agent", "gemini", "--allow", "Bash(rm *)"]);
    let call =
        |command: &str| json!({ "toolCallId": format!("run_shell_command__{command}"), "title": command });
    let id = acp::ask(&mut run, call("ls"));
    assert_eq!(acp::heard(&mut run, &id), "yes");
    let id = acp::ask(&mut run, call("rm a"));
    assert_eq!(acp::denial(&mut run, &id)["matched_rule_id"], "Bash(rm *)");
    run.finish();
}

#[test]
fn a_question_from_below_that_is_denied_above_fails_once_with_the_true_reason() {
    let mut run = session(&["--deny", "Bash(make)"], &[]);
    let id = acp::ask(&mut run, acp::shell("c1", "make"));
    assert_eq!(acp::denial(&mut run, &id)["matched_rule_id"], "Bash(make)");
    run.assert_quiet();
    run.finish();
}

#[test]
fn what_is_denied_below_is_not_reported_above_as_having_run() {
    let mut run = session(&["--deny", "Bash(rm *)"], &["--deny", "Bash(rm *)"]);
    let mut call = acp::shell("c1", "rm a");
    call["status"] = "in_progress".into();
    let id = acp::ask(&mut run, call);
    assert_eq!(acp::denial(&mut run, &id)["refusal"], "PermissionDenied");
    run.assert_quiet();
    run.finish();
}

#[test]
fn a_call_through_both_relays_is_asked_about_once_under_one_id() {
    let mut run = chain(&[], &[]);
    let mut relayed = open_with_server(&mut run);
    let id = mcp::call(&mut relayed.agent, "write", json!({ "text": "a" }));
    run.client.expect(acp::UPDATE);
    let meta = acp::answer(&mut run, "allow_once")["params"]["_meta"].take();
    assert_eq!(meta[DECISION]["decision"], "ask");
    assert_eq!(mcp::complete(&mut relayed.agent, &mut relayed.server, &id)["params"]["_meta"][ID], meta[ID]);
    drop(relayed);
    run.finish();
}
