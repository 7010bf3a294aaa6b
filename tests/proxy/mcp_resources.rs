//! Reads of `file:` resources, and refusals that cannot be a tool's result.

use serde_json::json;

use crate::support::{Scene, mcp};

#[test]
fn a_denied_file_is_refused_however_it_is_spelled_and_whatever_bounds_the_tools() {
    let scene = Scene::new().with_policy("allowed_tools = ['mcp__srv__read']\ndeny = ['Read(.env)']");
    let mut run = mcp::session(scene, &[]);
    for uri in ["file:///w/.env", "file:///w/x?/../.env", "file:///w/x#/../.env"] {
        let id = run.client.request("resources/read", json!({ "uri": uri }));
        assert_eq!(run.client.response(&id)["error"]["data"]["refusal"], "PermissionDenied", "{uri}");
    }
    run.client.request("resources/read", json!({ "uri": "file:///w/notes.txt#top" }));
    run.far.expect("resources/read");
    run.finish();
}

#[test]
fn a_denied_task_is_an_error_since_its_client_expects_a_task() {
    let mut run = mcp::session(Scene::new(), &["--approvals", "none"]);
    let id = run.client.request("tools/call", json!({ "name": "write", "task": {} }));
    assert_eq!(run.client.response(&id)["error"]["data"]["refusal"], "PermissionDenied");
    run.finish();
}

#[test]
fn a_server_that_may_not_ask_cannot_ask_through_a_prompt() {
    let mut run = mcp::start(Scene::new(), &["--sandbox", "external", "--approval-policy", "never"]);
    let id = run.client.request("prompts/get", json!({ "name": "p", "_meta": mcp::stateless_meta() }));
    let request = run.far.expect("prompts/get");
    let asks = json!({ "q": { "method": "elicitation/create", "params": {} } });
    run.far.respond(&request, json!({ "resultType": "input_required", "inputRequests": asks }));
    assert_eq!(run.client.response(&id)["error"]["data"]["refusal"], "PermissionDenied");
    run.finish();
}
