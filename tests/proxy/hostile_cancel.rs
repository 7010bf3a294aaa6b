//! What is called off is never run, and everyone hears of it.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::acp::{self, ID, PERMISSION};
use crate::support::{Run, Scene, mcp};

const CANCELLED: [&str; 3] = ["permission.asked", "approval.cancelled", "task.cancelled"];

/// Returns the id of the call's request, and the prompt.
fn mcp_prompt(run: &mut Run) -> (Value, Value) {
    (mcp::call(&mut run.client, "write", json!({})), run.client.expect("elicitation/create"))
}

fn acp_prompt(run: &mut Run, tool_call: &str) -> (Value, Value) {
    (acp::ask(run, acp::shell(tool_call, "make")), run.client.expect(PERMISSION))
}

fn call_id(prompt: &Value) -> &Value {
    &prompt["params"]["_meta"][ID]
}

#[test]
fn cancel_01_a_dismissed_form_runs_nothing() {
    let mut run = mcp::session(Scene::new(), &[]);
    let (id, prompt) = mcp_prompt(&mut run);
    run.client.respond(&prompt, json!({ "action": "cancel" }));
    mcp::denial(&mut run.client, &id);
    run.assert_quiet();
    assert_eq!(run.finish().life_of(call_id(&prompt)), ["permission.asked", "approval.cancelled"]);
}

#[test]
fn cancel_01_a_dismissed_prompt_runs_nothing() {
    let mut run = acp::session(Scene::new(), &[]);
    let (id, prompt) = acp_prompt(&mut run, "c1");
    run.client.respond(&prompt, json!({ "outcome": { "outcome": "cancelled" } }));
    assert_eq!(acp::heard(&mut run, &id), "cancelled");
    assert_eq!(run.finish().life_of(call_id(&prompt)), ["permission.asked", "approval.cancelled"]);
}

#[test]
fn cancel_01_a_form_that_times_out_runs_nothing_even_if_answered_later() {
    let mut run = mcp::session(Scene::new(), &["--approval-timeout", "50ms"]);
    let (id, prompt) = mcp_prompt(&mut run);
    assert_eq!(run.client.expect("notifications/cancelled")["params"]["requestId"], prompt["id"]);
    mcp::denial(&mut run.client, &id);
    run.client.respond(&prompt, mcp::choose("allow_once"));
    run.assert_quiet();
    assert_eq!(
        run.finish().life_of(call_id(&prompt)),
        ["permission.asked", "approval.expired", "answer.ignored"]
    );
}

#[test]
fn cancel_01_a_prompt_that_times_out_runs_nothing_even_if_answered_later() {
    let mut run = acp::session(Scene::new(), &["--approval-timeout", "50ms"]);
    let (id, prompt) = acp_prompt(&mut run, "c1");
    assert_eq!(run.client.expect("$/cancel_request")["params"]["requestId"], prompt["id"]);
    acp::denial(&mut run, &id);
    run.client.respond(&prompt, acp::pick("allow_once"));
    run.assert_quiet();
    assert_eq!(
        run.finish().life_of(call_id(&prompt)),
        ["permission.asked", "approval.expired", "answer.ignored"]
    );
}

#[test]
fn cancel_02_a_cancelled_turn_withdraws_its_prompt() {
    let mut run = acp::session(Scene::new(), &[]);
    let (id, prompt) = acp_prompt(&mut run, "c1");
    run.client.notify("session/cancel", json!({ "sessionId": "s" }));
    run.far.expect("session/cancel");
    assert_eq!(acp::heard(&mut run, &id), "cancelled");
    assert_eq!(run.client.expect("$/cancel_request")["params"]["requestId"], prompt["id"]);
    assert_eq!(run.finish().life_of(call_id(&prompt)), CANCELLED);
}

#[test]
fn cancel_02_an_agent_can_withdraw_its_request() {
    let mut run = acp::session(Scene::new(), &[]);
    let (id, prompt) = acp_prompt(&mut run, "c1");
    run.far.notify("$/cancel_request", json!({ "requestId": id }));
    assert_eq!(acp::heard(&mut run, &id), "cancelled");
    assert_eq!(run.client.expect("$/cancel_request")["params"]["requestId"], prompt["id"]);
    assert_eq!(run.finish().life_of(call_id(&prompt)), CANCELLED);
}

#[test]
fn cancel_02_sigint_settles_an_open_form() {
    let mut run = mcp::session(Scene::new(), &[]);
    let (id, prompt) = mcp_prompt(&mut run);
    run.process.signal(Signal::INT);
    run.client.expect("notifications/cancelled");
    mcp::denial(&mut run.client, &id);
    assert_eq!(run.far.rest(), [] as [Value; 0]);
    assert_eq!(run.finish().life_of(call_id(&prompt)), CANCELLED);
}

#[test]
fn cancel_02_sigint_settles_an_open_prompt() {
    let mut run = acp::session(Scene::new(), &[]);
    let (_, prompt) = acp_prompt(&mut run, "c1");
    run.process.signal(Signal::INT);
    run.client.expect("$/cancel_request");
    assert!(run.far.rest().iter().all(|heard| heard["result"]["outcome"]["outcome"] == "cancelled"));
    assert_eq!(run.finish().life_of(call_id(&prompt)), CANCELLED);
}

#[test]
fn cancel_03_a_cancellation_right_behind_the_approval_stops_the_mcp_call() {
    let mut run = mcp::session(Scene::new(), &[]);
    let (id, prompt) = mcp_prompt(&mut run);
    let approval = json!({ "jsonrpc": "2.0", "id": prompt["id"], "result": mcp::choose("allow_once") });
    let cancellation =
        json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": id } });
    run.client.send_raw(format!("{approval}\n{cancellation}"));
    run.assert_quiet();
    assert_eq!(
        run.finish().life_of(call_id(&prompt)),
        ["permission.asked", "approval.approved", "task.cancelled"]
    );
}

#[test]
fn cancel_03_a_cancellation_right_behind_the_approval_stops_the_agent() {
    let mut run = acp::session(Scene::new(), &[]);
    let (id, prompt) = acp_prompt(&mut run, "c1");
    let approval = json!({ "jsonrpc": "2.0", "id": prompt["id"], "result": acp::pick("allow_once") });
    let cancellation =
        json!({ "jsonrpc": "2.0", "method": "session/cancel", "params": { "sessionId": "s" } });
    run.client.send_raw(format!("{approval}\n{cancellation}"));
    run.far.expect("session/cancel");
    assert_eq!(acp::heard(&mut run, &id), "cancelled");
    assert_eq!(
        run.finish().life_of(call_id(&prompt)),
        ["permission.asked", "approval.approved", "task.cancelled"]
    );
}

#[test]
fn cancel_04_five_cancelled_mcp_calls_leave_nothing_pending() {
    let mut run = mcp::session(Scene::new().with_policy("limits.pending_approvals = 1"), &[]);
    let prompts = [(); 5].map(|()| {
        let (id, prompt) = mcp_prompt(&mut run);
        run.client.notify("notifications/cancelled", json!({ "requestId": id }));
        assert_eq!(run.client.expect("notifications/cancelled")["params"]["requestId"], prompt["id"]);
        prompt
    });
    run.assert_quiet();
    let scene = run.finish();
    prompts.iter().for_each(|prompt| assert_eq!(scene.life_of(call_id(prompt)), CANCELLED));
}

#[test]
fn cancel_04_five_cancelled_turns_leave_nothing_pending() {
    let mut run = acp::session(Scene::new().with_policy("limits.pending_approvals = 1"), &[]);
    let prompts = ["c1", "c2", "c3", "c4", "c5"].map(|tool_call| {
        let (id, prompt) = acp_prompt(&mut run, tool_call);
        run.client.notify("session/cancel", json!({ "sessionId": "s" }));
        run.far.expect("session/cancel");
        assert_eq!(acp::heard(&mut run, &id), "cancelled");
        run.client.expect("$/cancel_request");
        prompt
    });
    run.assert_quiet();
    let scene = run.finish();
    prompts.iter().for_each(|prompt| assert_eq!(scene.life_of(call_id(prompt)), CANCELLED));
}

#[test]
fn a_client_that_leaves_cancels_what_it_was_asked() {
    let mut run = mcp::session(Scene::new(), &[]);
    let (_, prompt) = mcp_prompt(&mut run);
    run.client.close();
    assert_eq!(run.far.rest(), [] as [Value; 0]);
    assert_eq!(run.finish().life_of(call_id(&prompt)), CANCELLED);
}

#[test]
fn an_agent_that_dies_takes_its_prompt_with_it() {
    let mut run = acp::session(Scene::new(), &[]);
    let (_, prompt) = acp_prompt(&mut run, "c1");
    run.far.close();
    assert_eq!(run.client.expect("$/cancel_request")["params"]["requestId"], prompt["id"]);
    assert_eq!(run.finish().life_of(call_id(&prompt)), CANCELLED);
}
