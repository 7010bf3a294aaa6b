//! Merged lists, and each message's way to the right server.

use serde_json::{Value, json};

use crate::rig::{ALLOW_ALL, Rig, answer, column, greet_with_session, initialize, tools};
use crate::support::Scene;
use crate::support::mcp::{call, choose, complete, denial};

#[test]
fn servers_start_side_by_side_and_only_their_capabilities_are_advertised() {
    let mut rig = Rig::start(Scene::new(), 2, &[]);
    let id = initialize(&mut rig.client);
    let [mut a, mut b] = rig.servers();
    let told = greet_with_session(
        &mut b,
        &json!({ "resources": { "subscribe": true }, "experimental": { "x": {} } }),
    );
    greet_with_session(&mut a, &json!({ "resources": { "subscribe": false }, "logging": {} }));
    assert_eq!(
        (&told["params"]["clientInfo"]["name"], &told["params"]["capabilities"]["roots"]),
        (&json!("test"), &json!({}))
    );
    let result = rig.confirm(&id);
    assert_eq!(result["protocolVersion"], "2025-06-18");
    assert_eq!(
        result["capabilities"],
        json!({ "resources": { "subscribe": true, "listChanged": true }, "logging": {} })
    );
    assert_eq!(result["instructions"], "# MCP server `a`\n\nBe kind.\n\n# MCP server `b`\n\nBe kind.");

    let id = rig.client.request("logging/setLevel", json!({ "level": "error" }));
    assert_eq!(answer(&mut a, "logging/setLevel", json!({}))["params"]["level"], "error");
    assert_eq!(rig.client.response(&id)["result"], json!({}));
    rig.finish([a, b]);
}

#[test]
fn every_page_of_every_server_is_listed_and_a_cursor_that_loops_ends_the_list() {
    let (mut rig, [mut a, mut b]) =
        Rig::session(Scene::new(), &["--deny", "mcp__b__hidden"], json!({ "tools": {} }));
    let id = rig.client.request("tools/list", json!({}));
    let page = |names, cursor: &str| json!({ "tools": tools(names)["tools"], "nextCursor": cursor });
    answer(&mut b, "tools/list", page(&["three", "hidden"], "again"));
    answer(&mut b, "tools/list", page(&["four"], "again"));
    answer(&mut a, "tools/list", page(&["one"], "2"));
    assert_eq!(answer(&mut a, "tools/list", tools(&["two"]))["params"]["cursor"], "2");
    assert_eq!(column(&rig.client.response(&id), "tools", "name"), ["one", "two", "three", "four"]);

    let id = call(&mut rig.client, "hidden", json!({}));
    denial(&mut rig.client, &id);
    rig.finish([a, b]);
}

#[test]
fn a_call_is_judged_under_its_servers_name_in_one_session() {
    let (mut rig, [mut a, mut b]) =
        Rig::with_tools(Scene::new(), &["--allow", "mcp__a"], [&["read"], &["write"]]);
    let id = call(&mut rig.client, "write", json!({}));
    let form = rig.client.expect("elicitation/create");
    let other = call(&mut rig.client, "read", json!({}));
    assert_eq!(complete(&mut rig.client, &mut a, &other)["params"]["name"], "read");
    rig.client.respond(&form, choose("allow_once"));
    assert_eq!(complete(&mut rig.client, &mut b, &id)["params"]["name"], "write");

    let id = call(&mut rig.client, "b/write", json!({}));
    assert_eq!(rig.client.response(&id)["error"]["data"]["refusal"], "ToolNotRegistered");
    let scene = rig.finish([a, b]);
    assert_eq!(scene.events("permission.asked")[0]["tool"], "mcp__b__write");
    assert_eq!(scene.events("permission.allowed")[0]["tool"], "mcp__a__read");
    assert_eq!(scene.events("session.started").len(), 1);
}

#[test]
fn a_result_passes_byte_for_byte_and_only_from_the_server_that_was_called() {
    let (mut rig, [mut a, mut b]) = Rig::with_tools(Scene::new(), &ALLOW_ALL, [&["one"], &["two"]]);
    let id = rig.client.request("tools/call", json!({ "name": "two", "_meta": { "progressToken": "p" } }));
    b.expect("tools/call");
    a.send(&json!({ "jsonrpc": "2.0", "id": id, "result": { "content": [] } }));
    a.notify("notifications/progress", json!({ "progressToken": "p", "progress": 9 }));
    let ping = a.request("ping", json!({}));
    a.response(&ping);
    b.notify("notifications/progress", json!({ "progressToken": "p", "progress": 1 }));
    assert_eq!(rig.client.expect("notifications/progress")["params"]["progress"], 1);
    let line =
        format!(r#"{{ "id": {id}, "result": {{"n": 1180591620717411303424, "f": 1.0}}, "jsonrpc": "2.0" }}"#);
    b.send_raw(&line);
    assert_eq!(rig.client.receive_raw(), line);
    rig.finish([a, b]);
}

#[test]
fn a_cancellation_reaches_only_the_server_that_has_the_call() {
    let (mut rig, [a, mut b]) = Rig::with_tools(Scene::new(), &ALLOW_ALL, [&["one"], &["two"]]);
    let id = call(&mut rig.client, "two", json!({}));
    let forwarded = b.expect("tools/call");
    rig.client.notify("notifications/cancelled", json!({ "requestId": id }));
    assert_eq!(b.expect("notifications/cancelled")["params"]["requestId"], forwarded["id"]);
    rig.finish([a, b]);
}

#[test]
fn servers_that_use_the_same_request_id_each_get_their_own_answer() {
    let (mut rig, [mut a, mut b]) = Rig::session(Scene::new(), &[], json!({}));
    let params = |text| json!({ "systemPrompt": text, "_meta": { "progressToken": 1 } });
    let of_a = a.request("sampling/createMessage", params("a"));
    let first = rig.client.expect("sampling/createMessage");
    let of_b = b.request("sampling/createMessage", params("b"));
    let second = rig.client.expect("sampling/createMessage");
    assert_eq!(of_a, of_b);
    let token = &second["params"]["_meta"]["progressToken"];
    rig.client.notify("notifications/progress", json!({ "progressToken": token, "progress": 1 }));
    rig.client.respond(&second, json!({ "model": "for b" }));
    assert_eq!(b.expect("notifications/progress")["params"]["progressToken"], 1);
    assert_eq!(b.response(&of_b)["result"]["model"], "for b");
    a.notify("notifications/cancelled", json!({ "requestId": of_a }));
    assert_eq!(rig.client.expect("notifications/cancelled")["params"]["requestId"], first["id"]);
    rig.finish([a, b]);
}

#[test]
fn a_resource_goes_to_the_server_that_lists_it_or_has_its_template() {
    let capabilities = json!({ "resources": { "subscribe": true }, "completions": {} });
    let (mut rig, [mut a, mut b]) = Rig::session(Scene::new(), &["--deny", "Read(.env)"], capabilities);
    let id = rig.client.request("resources/read", json!({ "uri": "db://users/7" }));
    for (server, uri, template) in
        [(&mut a, "note://one", "file:///{+path}"), (&mut b, "db://all", "db://{table}/{id}")]
    {
        answer(server, "resources/list", json!({ "resources": [{ "uri": uri }] }));
        answer(
            server,
            "resources/templates/list",
            json!({ "resourceTemplates": [{ "uriTemplate": template }] }),
        );
    }
    answer(&mut b, "resources/read", json!({ "contents": [] }));
    assert_eq!(rig.client.response(&id)["result"], json!({ "contents": [] }));

    let reference = json!({ "type": "ref/resource", "uri": "db://{table}/{id}" });
    let id = rig.client.request("completion/complete", json!({ "ref": reference }));
    answer(&mut b, "completion/complete", json!({}));
    rig.client.response(&id);
    let id = rig.client.request("resources/read", json!({ "uri": "file:///srv/.env" }));
    assert_eq!(rig.client.response(&id)["error"]["data"]["refusal"], "PermissionDenied");

    let id = rig.client.request("resources/subscribe", json!({ "uri": "note://one" }));
    answer(&mut a, "resources/subscribe", json!({}));
    rig.client.response(&id);
    a.notify("notifications/resources/updated", json!({ "uri": "note://one" }));
    rig.client.expect("notifications/resources/updated");
    let id = rig.client.request("resources/unsubscribe", json!({ "uri": "note://one" }));
    answer(&mut a, "resources/unsubscribe", json!({}));
    rig.client.response(&id);

    let id = rig.client.request("resources/read", json!({ "uri": "other://x" }));
    for server in [&mut a, &mut b] {
        answer(server, "resources/list", json!({ "resources": [] }));
        answer(server, "resources/templates/list", json!({ "resourceTemplates": [] }));
    }
    assert_eq!(rig.client.response(&id)["error"]["code"], -32002);
    rig.finish([a, b]);
}

#[test]
fn tasks_with_the_same_id_at_two_servers_stay_apart() {
    let capabilities = json!({ "tools": {}, "tasks": { "list": {} } });
    let (mut rig, [mut a, mut b]) = Rig::session(Scene::new(), &ALLOW_ALL, capabilities);
    let id = rig.client.request("tools/call", json!({ "name": "two", "task": { "ttl": 1000 } }));
    answer(&mut a, "tools/list", tools(&["one"]));
    answer(&mut b, "tools/list", tools(&["two"]));
    answer(&mut b, "tools/call", json!({ "task": { "taskId": "1" } }));
    let task = rig.client.response(&id)["result"]["task"]["taskId"].take();
    b.notify("notifications/tasks/status", json!({ "taskId": "1", "status": "completed" }));
    assert_eq!(rig.client.expect("notifications/tasks/status")["params"]["taskId"], task);

    let id = rig.client.request("tasks/list", json!({}));
    for server in [&mut a, &mut b] {
        answer(server, "tasks/list", json!({ "tasks": [{ "taskId": "1" }] }));
    }
    assert_eq!(column(&rig.client.response(&id), "tasks", "taskId"), ["a/1", "b/1"]);

    let related =
        |id: Value| json!({ "_meta": { "io.modelcontextprotocol/related-task": { "taskId": id } } });
    let id = rig.client.request("tasks/result", json!({ "taskId": task }));
    assert_eq!(answer(&mut b, "tasks/result", related(json!("1")))["params"]["taskId"], "1");
    assert_eq!(rig.client.response(&id)["result"], related(task));
    rig.finish([a, b]);
}

#[test]
fn a_call_without_a_session_is_refused_and_starts_no_server() {
    let mut rig = Rig::start(Scene::new(), 1, &ALLOW_ALL);
    let id = call(&mut rig.client, "one", json!({}));
    assert_eq!(rig.client.response(&id)["error"]["data"]["refusal"], "AuthRequired");
    let id = rig.client.request("tools/list", json!({}));
    assert_eq!(rig.client.response(&id)["error"]["code"], -32602);
    let scene = rig.finish([]);
    assert_eq!(scene.events("peer.closed").len(), 1);
}
