//! Answers that replace an MCP call's arguments.

use serde_json::json;

use crate::support::{Scene, acp, mcp};
use crate::{ask, complaint, headless, printed, waiting};

#[test]
fn the_server_gets_the_edited_call_and_the_model_is_told() {
    let mut run = headless(Scene::new(), &[]);
    let (request, id) = ask(&mut run, json!({ "path": "a.txt" }));
    printed(&run.scene, &["approvals", "allow", &id, "--arguments", r#"{"path": "b.txt"}"#]);
    let forwarded = run.far.expect("tools/call");
    assert_eq!(
        forwarded["params"],
        json!({ "name": "write", "arguments": { "path": "b.txt" }, "_meta": { mcp::ID: id } })
    );
    run.far.respond(&forwarded, json!({ "content": [{ "type": "text", "text": "done" }] }));
    let content = &run.client.response(&request)["result"]["content"];
    assert_eq!(content[0]["text"], "done");
    assert_eq!(
        content[1]["text"],
        r#"The user changed the arguments before this call ran, to: {"path":"b.txt"}"#
    );
    let scene = run.finish();
    assert_eq!(scene.life_of(&json!(id))[2..], ["permission.reviewed", "approval.approved"]);
    printed(&scene, &["replay", "last"]);
}

#[test]
fn a_secret_in_an_edit_reaches_the_server_but_not_the_model_or_the_journal() {
    let mut run = headless(Scene::new(), &[]);
    let (request, id) = ask(&mut run, json!({}));
    printed(&run.scene, &["approvals", "allow", &id, "--arguments", r#"{"password": "x9!Tq2#mLw8z"}"#]);
    let forwarded = run.far.expect("tools/call");
    assert_eq!(forwarded["params"]["arguments"]["password"], "x9!Tq2#mLw8z");
    run.far.respond(&forwarded, json!({ "content": [] }));
    let result = run.client.response(&request).to_string();
    assert!(result.contains("changed the arguments") && !result.contains("x9!"), "{result}");
    assert!(!json!(run.finish().records()).to_string().contains("x9!"));
}

#[test]
fn an_edit_that_is_denied_or_malformed_leaves_the_call_as_it_was() {
    let mut run = headless(Scene::new(), &["--deny", "Read(.env)"]);
    let (request, id) = ask(&mut run, json!({ "path": "a.txt" }));
    for (arguments, scope, why) in [
        (r#"{"path": ".env"}"#, "once", "the policy denies the edited call"),
        (r#"{"path": "b.txt"}"#, "session", "only be allowed once"),
        (r#"{"path": "b.txt", "Path": ".env"}"#, "once", "differs from"),
        ("[1]", "once", "must be one JSON object"),
    ] {
        let said =
            complaint(&run.scene, &["approvals", "allow", &id, "--scope", scope, "--arguments", arguments]);
        assert!(said.contains(why), "{said}");
    }
    run.assert_quiet();
    printed(&run.scene, &["approvals", "allow", &id]);
    let forwarded = mcp::complete(&mut run.client, &mut run.far, &request);
    assert_eq!(forwarded["params"]["arguments"], json!({ "path": "a.txt" }));
}

#[test]
fn an_edit_made_between_two_rounds_holds_for_the_retry() {
    let mut run = mcp::start(Scene::new(), &[]);
    let mut params = json!({ "name": "write", "arguments": { "n": 1 }, "_meta": mcp::stateless_meta() });
    let request = run.client.request("tools/call", params.clone());
    let listing = run.far.expect("tools/list");
    run.far.respond(&listing, mcp::tools());
    params["requestState"] = run.client.response(&request)["result"]["requestState"].take();
    printed(&run.scene, &["approvals", "allow", &waiting(&run.scene, 1)[0], "--arguments", r#"{"n": 2}"#]);
    params["inputResponses"] = json!({ "countersign": mcp::choose("allow_once") });
    run.client.request("tools/call", params);
    assert_eq!(run.far.expect("tools/call")["params"]["arguments"], json!({ "n": 2 }));
}

#[test]
fn an_agents_own_call_cannot_be_edited() {
    let mut run = acp::session(Scene::new(), &["--approvals", "inbox"]);
    acp::ask(&mut run, acp::shell("t", "make deploy"));
    let id = waiting(&run.scene, 1).remove(0);
    let said = complaint(&run.scene, &["approvals", "allow", &id, "--arguments", r#"{"command": "ls"}"#]);
    assert!(said.contains("only the arguments of an MCP tool call"), "{said}");
    run.assert_quiet();
}

#[test]
fn a_journal_of_digests_keeps_no_edited_arguments() {
    let mut run = headless(Scene::new().with_policy("[journal]\nlevel = \"digest\""), &[]);
    let (_, id) = ask(&mut run, json!({}));
    printed(&run.scene, &["approvals", "allow", &id, "--arguments", r#"{"text": "private words"}"#]);
    let scene = run.finish();
    assert_eq!(scene.events("answer.received").len(), 1);
    assert!(!json!(scene.records()).to_string().contains("private words"));
}
