//! Bad input gets a clear error or a journal entry, is never forwarded, and leaves the connection working.

use serde_json::{Value, json};

use crate::support::{Run, Scene, acp, mcp};

fn allowing(policy: &str) -> Run {
    mcp::session(Scene::new().with_policy(policy), &["--allow", "mcp__srv"])
}

fn call_with(arguments: &str) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"read","arguments":{arguments}}}}}"#
    )
}

/// Sends `line`, and requires an error under `id` that names `cause`.
#[track_caller]
fn assert_refused(run: &mut Run, line: impl AsRef<[u8]>, id: Value, cause: &str) {
    run.client.send_raw(line);
    let message = run.client.response(&id)["error"]["message"].to_string();
    assert!(message.contains(cause), "{message}");
    run.assert_quiet();
}

#[test]
fn what_is_no_message_gets_an_error() {
    let mut run = allowing("");
    assert_refused(&mut run, r#"{"id":1,"method":"tools/call","params":{"#, Value::Null, "not valid JSON");
    assert_refused(&mut run, b"{\"id\":1,\"method\":\"tools/\xff\",\"params\":{}}", json!(1), "UTF-8");
    assert_refused(&mut run, "[]", Value::Null, "not an object");
    assert_refused(&mut run, r#"{"id":{},"method":"ping"}"#, Value::Null, "`id`");
    assert_refused(&mut run, r#"{"id":1}"#, json!(1), "`method`");
    assert_eq!(run.finish().events("frame.refused").len(), 5);
}

#[test]
fn a_call_that_parsers_could_read_differently_is_refused() {
    let mut run = allowing("");
    assert_refused(&mut run, call_with(r#"{"path":"a","path":".env"}"#), json!(1), "repeated");
    assert_refused(&mut run, call_with(r#"{},"Name":"write""#), json!(1), "letter case");
    assert_refused(&mut run, r#"{"id":1,"method":"ping","Method":"tools/call"}"#, json!(1), "letter case");
    assert_refused(
        &mut run,
        format!("{{\"method\":\"x\",\"y\":\r{}\r}}", call_with("{}")),
        Value::Null,
        "carriage return",
    );
    assert_refused(&mut run, call_with("[]"), json!(1), "`arguments`");
    run.finish();
}

#[test]
fn a_call_past_a_limit_is_refused_by_the_limits_name() {
    let mut run = allowing("limits.message_size = '64 KiB'");
    let nested =
        |levels: usize| call_with(&format!(r#"{{"a":{}{}}}"#, "[".repeat(levels), "]".repeat(levels)));
    assert_refused(&mut run, nested(127), json!(1), "limits.nesting");
    assert_refused(
        &mut run,
        call_with(&json!({ "text": "x".repeat(1 << 20) }).to_string()),
        json!(1),
        "limits.message_size",
    );
    run.client.send_raw(nested(126));
    assert!(run.far.receive_raw().contains("tools/call"));
    run.finish();
}

#[test]
fn a_response_that_cannot_be_passed_on_becomes_an_error() {
    let mut run = allowing("limits.message_size = '64 KiB'");
    let id = mcp::call(&mut run.client, "read", json!({}));
    run.far.expect("tools/call");
    run.far.send_raw(format!(r#"{{"result":{{"text":"{}"}},"id":{id}}}"#, "x".repeat(1 << 20)));
    assert!(run.client.response(&id)["error"]["message"].as_str().unwrap().contains("limits.message_size"));
    run.finish();
}

#[test]
fn an_id_in_flight_cannot_be_reused_and_its_owner_still_gets_its_answer() {
    let mut run = allowing("");
    run.client.send_raw(call_with("{}"));
    let first = run.far.expect("tools/call");
    assert_refused(&mut run, call_with("{}"), Value::Null, "still in use");
    run.far.respond(&first, json!({ "first": true }));
    assert_eq!(run.client.response(&json!(1))["result"]["first"], true);
    run.finish();
}

#[test]
fn an_answer_to_nothing_is_recorded_and_dropped() {
    for mut run in [allowing(""), acp::session(Scene::new(), &[])] {
        run.client.respond(&json!({ "id": 5 }), json!({}));
        run.far.respond(&json!({ "id": 5 }), json!({}));
        run.assert_quiet();
        assert_eq!(run.finish().events("frame.refused").len(), 2);
    }
}

#[test]
fn a_server_cannot_answer_a_call_that_it_was_never_sent() {
    let mut run = mcp::session(Scene::new(), &[]);
    let id = mcp::call(&mut run.client, "write", json!({}));
    let prompt = run.client.expect("elicitation/create");
    run.far.respond(&json!({ "id": id }), json!({ "content": [] }));
    run.far.respond(&prompt, mcp::choose("allow_once"));
    run.assert_quiet();
    assert_eq!(run.finish().events("approval.approved").len(), 0);
}

#[test]
fn a_gated_method_sent_as_a_notification_is_dropped_and_recorded() {
    let mut run = allowing("");
    run.client.notify("tools/call", json!({ "name": "read" }));
    run.assert_quiet();
    assert_eq!(run.finish().events("frame.refused").len(), 1);

    let mut run = acp::session(Scene::new(), &["--mode", "bypassPermissions"]);
    run.far.notify("fs/write_text_file", json!({ "sessionId": "s", "path": "/a", "content": "" }));
    run.far.notify("terminal/create", json!({ "sessionId": "s", "command": "ls" }));
    run.assert_quiet();
    assert_eq!(run.finish().events("frame.refused").len(), 2);
}

#[test]
fn an_agents_request_that_parsers_could_read_differently_is_refused() {
    let mut run = acp::session(Scene::new(), &["--mode", "bypassPermissions"]);
    run.far.send_raw(
        r#"{"id":1,"method":"fs/read_text_file","params":{"sessionId":"s","path":"a","Path":".env"}}"#,
    );
    assert_eq!(run.far.response(&json!(1))["error"]["data"]["refusal"], "PermissionDenied");
    run.assert_quiet();
    run.finish();
}

#[test]
fn a_servers_json_log_line_does_not_pass_for_a_response() {
    let mut run = allowing("");
    let id = mcp::call(&mut run.client, "read", json!({}));
    run.far.expect("tools/call");
    run.far.send(&json!({ "level": "warn", "id": id, "error": "retrying" }));
    run.far.respond(&json!({ "id": id }), json!({ "real": true }));
    assert_eq!(run.client.response(&id)["result"]["real"], true);
    assert!(run.finish().stderr().contains("retrying"));
}
