//! MCP from 2026-07-28 on: no handshake, and questions as `input_required` rounds.

use serde_json::{Value, json};

use crate::support::mcp::{self, ID};
use crate::support::{Run, Scene};

fn write(text: &str) -> Value {
    json!({ "name": "write", "arguments": { "text": text }, "_meta": mcp::stateless_meta() })
}

/// A proxy that has asked about `write("a")`, and the result in which it did.
fn asked() -> (Run, Value) {
    let mut run = mcp::start(Scene::new(), &[]);
    let id = run.client.request("tools/call", write("a"));
    let listing = run.far.expect("tools/list");
    assert_eq!(listing["params"]["_meta"], mcp::stateless_meta());
    run.far.respond(&listing, mcp::tools());
    let round = run.client.response(&id)["result"].take();
    assert_eq!(round["resultType"], "input_required");
    (run, round)
}

fn retry(run: &mut Run, mut params: Value, round: &Value, response: Value) -> Value {
    let key = round["inputRequests"].as_object().unwrap().keys().next().unwrap();
    params["inputResponses"] = json!({ key: response });
    params["requestState"] = round["requestState"].clone();
    run.client.request("tools/call", params)
}

#[test]
fn an_approved_retry_reaches_the_server_without_our_round_in_it() {
    let (mut run, round) = asked();
    let id = retry(&mut run, write("a"), &round, mcp::choose("allow_once"));
    let mut expected = write("a");
    expected["_meta"][ID] = round["_meta"][ID].clone();
    assert_eq!(mcp::complete(&mut run.client, &mut run.far, &id)["params"], expected);
    assert_eq!(run.finish().life_of(&round["_meta"][ID]), ["permission.asked", "approval.approved"]);
}

#[test]
fn a_denial_has_a_result_type() {
    let (mut run, round) = asked();
    let id = retry(&mut run, write("a"), &round, mcp::choose("deny"));
    assert_eq!(mcp::denial(&mut run.client, &id)["resultType"], "complete");
    run.finish();
}

#[test]
fn a_request_state_serves_its_own_call_and_only_once() {
    let (mut run, round) = asked();
    let id = retry(&mut run, write("b"), &round, mcp::choose("allow_once"));
    mcp::denial(&mut run.client, &id);
    let id = retry(&mut run, write("a"), &round, mcp::choose("allow_once"));
    mcp::complete(&mut run.client, &mut run.far, &id);
    let id = retry(&mut run, write("a"), &round, mcp::choose("allow_once"));
    mcp::denial(&mut run.client, &id);
    run.assert_quiet();
    run.finish();
}

#[test]
fn the_servers_own_rounds_pass_inside_the_one_approval() {
    let (mut run, round) = asked();
    let id = retry(&mut run, write("a"), &round, mcp::choose("allow_once"));
    let theirs =
        json!({ "resultType": "input_required", "inputRequests": { "who": {} }, "requestState": "theirs" });
    let forwarded = run.far.expect("tools/call");
    run.far.respond(&forwarded, theirs.clone());
    assert_eq!(run.client.response(&id)["result"], theirs);

    let id = retry(&mut run, write("a"), &theirs, json!({ "action": "accept" }));
    let again = mcp::complete(&mut run.client, &mut run.far, &id);
    assert_eq!(
        (&again["params"]["requestState"], &again["params"]["_meta"][ID]),
        (&json!("theirs"), &round["_meta"][ID])
    );

    let id = retry(&mut run, write("a"), &theirs, json!({ "action": "accept" }));
    assert!(run.client.response(&id)["result"]["inputRequests"].get("countersign").is_some());
    run.finish();
}

#[test]
fn half_the_metadata_is_no_session() {
    let mut run = mcp::start(Scene::new(), &["--allow", "mcp__srv"]);
    let meta = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28" });
    let id = run.client.request("tools/call", json!({ "name": "read", "_meta": meta }));
    assert_eq!(run.client.response(&id)["error"]["data"]["refusal"], "AuthRequired");
    run.finish();
}
