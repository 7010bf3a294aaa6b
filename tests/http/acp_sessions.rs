//! HTTP servers that an ACP session names.

use std::process::Command;

use serde_json::{Value, json};

use crate::mock::{Client, Server, header};
use crate::support::{Scene, acp, eventually, mcp};

fn start_relay(given: &Value) -> Client {
    let args = given["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
    Client::run(Command::new(given["command"].as_str().unwrap()).args(args))
}

#[test]
fn the_agent_gets_a_relay_without_the_secrets_and_the_orchestrator_is_asked() {
    let server = Server::start();
    let mut run = acp::start(Scene::new(), &[], 1);
    let headers = json!([{ "name": "Authorization", "value": "Bearer hush-a" }, { "name": "X-Api-Key", "value": "hush-b" }]);
    let named = json!([{ "type": "http", "name": "srv", "url": server.url(), "headers": headers }]);
    let (request, _) = acp::open(&mut run, named, json!({ "sessionId": "s" }));
    assert!(!request.to_string().contains("hush") && !request.to_string().contains(&server.origin()));
    let mut agent = start_relay(&request["params"]["mcpServers"][0]).initialized();

    for (choice, calls) in [("allow_once", 1), ("deny", 1)] {
        let id = mcp::call(&mut agent.end, "write", json!({}));
        let prompt = std::iter::repeat_with(|| run.client.receive())
            .find(|message| message["method"] == acp::PERMISSION);
        run.client.respond(&prompt.unwrap(), acp::pick(choice));
        assert_eq!(agent.end.response(&id)["result"]["isError"] == true, choice == "deny");
        assert_eq!(server.received("tools/call").len(), calls);
    }
    assert_eq!(header(&server.received("tools/call")[0], "X-Api-Key"), Some("hush-b"));
    drop(agent);
    eventually("the session to end", || {
        server.requests().into_iter().find(|request| request.method == "DELETE")
    });
    assert!(!json!(run.finish().records()).to_string().contains("hush"));
}

#[test]
fn a_bad_entry_is_reported_by_name_and_not_left_to_the_agent() {
    let mut run = acp::start(Scene::new(), &[], 1);
    let named = json!([{ "type": "sse", "name": "odd", "url": "no-scheme/sse", "headers": [] }]);
    let (request, _) = acp::open(&mut run, named, json!({ "sessionId": "s" }));
    assert_eq!(start_relay(&request["params"]["mcpServers"][0]).end.next_line(), None);
    assert!(run.finish().stderr().contains("MCP server `odd`: the server's URL must start with"));
}
