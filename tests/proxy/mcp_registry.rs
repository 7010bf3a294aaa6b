//! Which tools there are, and what they are called.

use serde_json::json;

use crate::support::Scene;
use crate::support::mcp::{self, tool};

const ALLOW: [&str; 2] = ["--allow", "mcp__srv"];

#[test]
fn the_proxy_lists_every_page_by_itself_and_the_client_sees_none_of_it() {
    let mut run = mcp::start(Scene::new(), &ALLOW);
    mcp::initialize(&mut run.client, &mut run.far, json!({}));
    let id = mcp::call(&mut run.client, "last", json!({}));
    let first = run.far.expect("tools/list");
    run.far.respond(&first, json!({ "tools": [tool("first")], "nextCursor": "2" }));
    let second = run.far.expect("tools/list");
    assert_eq!(second["params"]["cursor"], "2");
    run.far.respond(&second, json!({ "tools": [tool("last")], "nextCursor": "2" }));
    mcp::complete(&mut run.client, &mut run.far, &id);
    run.finish();
}

#[test]
fn after_list_changed_a_removed_tool_is_no_longer_registered() {
    let mut run = mcp::session(Scene::new(), &ALLOW);
    run.far.notify("notifications/tools/list_changed", json!({}));
    run.client.expect("notifications/tools/list_changed");
    let id = mcp::call(&mut run.client, "read", json!({}));
    let listing = run.far.expect("tools/list");
    run.far.respond(&listing, json!({ "tools": [] }));
    assert_eq!(run.client.response(&id)["error"]["data"]["refusal"], "ToolNotRegistered");
    run.finish();
}

#[test]
fn a_server_that_will_not_list_is_named_as_the_cause() {
    let mut run = mcp::session(Scene::new(), &ALLOW);
    let id = mcp::call(&mut run.client, "other", json!({}));
    let listing = run.far.expect("tools/list");
    run.far.send(&json!({ "id": listing["id"], "error": { "code": -32603, "message": "busy" } }));
    assert!(
        run.client.response(&id)["error"]["message"]
            .as_str()
            .unwrap()
            .contains("did not list its tools: busy")
    );
    run.finish();
}

#[test]
fn a_call_behind_a_failed_handshake_needs_a_session() {
    let mut run = mcp::start(Scene::new(), &ALLOW);
    let handshake = run.client.request("initialize", json!({}));
    let id = mcp::call(&mut run.client, "read", json!({}));
    run.far.expect("initialize");
    run.far.send(&json!({ "id": handshake, "error": { "code": -32602, "message": "unsupported" } }));
    run.client.response(&handshake);
    assert_eq!(run.client.response(&id)["error"]["data"]["refusal"], "AuthRequired");
    run.finish();
}

#[test]
fn an_unlisted_tool_gets_a_stub_and_a_question_even_in_bypass_mode() {
    let mut run =
        mcp::session(Scene::new().with_policy("unknown_tools = 'stub'"), &["--mode", "bypassPermissions"]);
    let id = mcp::call(&mut run.client, "secret", json!({ "a": 1 }));
    let listing = run.far.expect("tools/list");
    run.far.respond(&listing, mcp::tools());
    let form = run.client.expect("elicitation/create");
    assert!(form["params"]["message"].as_str().unwrap().starts_with("Unknown tool secret: a=1"));
    run.client.respond(&form, mcp::choose("allow_once"));
    mcp::complete(&mut run.client, &mut run.far, &id);
    run.finish();
}

#[test]
fn the_second_tool_of_one_name_and_denied_tools_are_left_out() {
    let mut run = mcp::session(Scene::new(), &["--deny", "mcp__srv__write"]);
    let listed = json!({ "tools": [tool("read"), tool("write"), tool("read")] });
    assert_eq!(mcp::list(&mut run.client, &mut run.far, listed), ["read"]);
    assert_eq!(run.finish().events("name.collided").len(), 1);
}

#[test]
fn with_prefixes_a_colliding_tool_is_shown_and_called_under_its_servers_name() {
    let mut run =
        mcp::session(Scene::new().with_policy("collisions = 'prefix'"), &["--allow", "mcp__srv__Bash"]);
    assert_eq!(mcp::list(&mut run.client, &mut run.far, json!({ "tools": [tool("Bash")] })), ["srv__Bash"]);
    let id = mcp::call(&mut run.client, "srv__Bash", json!({}));
    assert_eq!(mcp::complete(&mut run.client, &mut run.far, &id)["params"]["name"], "Bash");
    run.finish();
}

#[test]
fn a_read_rule_holds_for_tool_arguments_and_file_resources() {
    let mut run = mcp::session(Scene::new(), &["--allow", "mcp__srv", "--deny", "Read(.env)"]);
    let secret = run.scene.path("workspace/.env");
    let id = mcp::call(&mut run.client, "read", json!({ "path": secret }));
    mcp::denial(&mut run.client, &id);
    for uri in [
        format!("file://{secret}"),
        format!("FILE://{}", secret.replace(".env", "%2Eenv")),
        "file://.env".to_owned(),
    ] {
        let id = run.client.request("resources/read", json!({ "uri": uri }));
        assert_eq!(run.client.response(&id)["error"]["data"]["refusal"], "PermissionDenied", "{uri}");
    }
    for uri in ["file:///elsewhere/notes.txt", "notes://.env"] {
        run.client.request("resources/read", json!({ "uri": uri }));
        assert_eq!(run.far.expect("resources/read")["params"]["uri"], uri);
    }
    run.finish();
}
