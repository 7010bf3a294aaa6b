//! The steps of an MCP conversation with a server named `srv`.

use serde_json::{Value, json};

use super::{End, Run, Scene};

pub const ID: &str = "countersign/id";
pub const DECISION: &str = "countersign/decision";

pub fn tool(name: &str) -> Value {
    json!({ "name": name, "inputSchema": { "type": "object" } })
}

/// The tools that [`session`] lists.
pub fn tools() -> Value {
    let mut fetch = tool("fetch");
    fetch["annotations"] = json!({ "openWorldHint": true });
    let mut wipe = tool("wipe");
    wipe["annotations"] = json!({ "destructiveHint": true });
    json!({ "tools": [tool("read"), tool("write"), fetch, wipe] })
}

/// A proxy that has seen nothing yet.
pub fn start(scene: Scene, options: &[&str]) -> Run {
    scene.proxy(&[&["mcp", "--name", "srv"], options].concat())
}

/// A proxy after the handshake and a listing, whose client can show forms.
pub fn session(scene: Scene, options: &[&str]) -> Run {
    session_with(scene, options, json!({ "elicitation": {} }))
}

pub fn session_with(scene: Scene, options: &[&str], capabilities: Value) -> Run {
    let mut run = start(scene, options);
    initialize(&mut run.client, &mut run.far, capabilities);
    list(&mut run.client, &mut run.far, tools());
    run
}

pub fn initialize(client: &mut End, server: &mut End, capabilities: Value) {
    let info = json!({ "name": "test", "version": "1" });
    let id = client.request(
        "initialize",
        json!({ "protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": info }),
    );
    let request = server.expect("initialize");
    let capabilities = json!({ "tools": { "listChanged": true } });
    server.respond(
        &request,
        json!({ "protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": info }),
    );
    client.response(&id);
    client.notify("notifications/initialized", json!({}));
    server.expect("notifications/initialized");
}

/// The names that the client is shown when the server lists `listed`.
pub fn list(client: &mut End, server: &mut End, listed: Value) -> Vec<String> {
    let id = client.request("tools/list", json!({}));
    let request = server.expect("tools/list");
    server.respond(&request, listed);
    let shown = client.response(&id);
    shown["result"]["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| tool["name"].as_str().unwrap().to_owned())
        .collect()
}

/// Returns the request's id.
pub fn call(client: &mut End, name: &str, arguments: Value) -> Value {
    client.request("tools/call", json!({ "name": name, "arguments": arguments }))
}

/// The server gets the call and answers, and the client gets that answer. Returns the call as forwarded.
#[track_caller]
pub fn complete(client: &mut End, server: &mut End, id: &Value) -> Value {
    let forwarded = server.expect("tools/call");
    let result = json!({ "content": [{ "type": "text", "text": "done" }] });
    server.respond(&forwarded, result.clone());
    assert_eq!(client.response(id)["result"], result);
    forwarded
}

/// The result of a form that picks `decision`.
pub fn choose(decision: &str) -> Value {
    json!({ "action": "accept", "content": { "decision": decision } })
}

/// The client's next message is a denial of request `id`. Returns its result.
#[track_caller]
pub fn denial(client: &mut End, id: &Value) -> Value {
    let result = client.response(id)["result"].take();
    assert_eq!(
        (&result["isError"], &result["_meta"][DECISION]["refusal"]),
        (&json!(true), &json!("PermissionDenied"))
    );
    result
}

/// The `_meta` that every request has from 2026-07-28 on.
pub fn stateless_meta() -> Value {
    json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": { "elicitation": { "form": {} } },
    })
}
