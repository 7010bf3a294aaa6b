//! `replay --serve`.

use std::process::Stdio;

use serde_json::json;

use crate::mcp_run;
use crate::support::{End, PROGRAM, Process, Scene, acp, mcp};

fn connect(scene: &Scene, args: &[&str]) -> (Process, End) {
    let mut child = scene.command(args).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let client = End::new("the client", child.stdout.take().unwrap(), child.stdin.take().unwrap());
    (Process(child), client)
}

fn initialize(client: &mut End) {
    let info = json!({ "name": "another", "version": "2" });
    let params = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info });
    client.send(&json!({ "jsonrpc": "2.0", "id": "first", "method": "initialize", "params": params }));
    assert_eq!(client.response(&json!("first"))["result"]["serverInfo"]["name"], "test");
    client.notify("notifications/initialized", json!({}));
}

#[test]
fn a_client_gets_the_recorded_answers_under_its_own_ids_in_any_order() {
    let scene = mcp_run(Scene::new());
    let (mut process, mut client) = connect(&scene, &["replay", "last", "--serve"]);
    initialize(&mut client);
    let id = mcp::call(&mut client, "fetch", json!({ "host": "evil" }));
    mcp::denial(&mut client, &id);

    let write = mcp::call(&mut client, "write", json!({ "text": "hello" }));
    let form = client.expect("elicitation/create");
    for _ in 0..2 {
        let id = mcp::call(&mut client, "read", json!({ "path": "notes.txt" }));
        assert_eq!(client.response(&id)["result"]["content"][0]["text"], "done");
    }
    client.respond(&form, mcp::choose("allow_once"));
    assert_eq!(client.response(&write)["result"]["content"][0]["text"], "done");

    let id = mcp::call(&mut client, "read", json!({ "path": "never recorded" }));
    assert_eq!(client.response(&id)["error"]["code"], -32602);
    let id = client.request("prompts/list", json!({}));
    assert_eq!(client.response(&id)["error"]["code"], -32601);
    client.close();
    assert!(process.wait().success());
}

#[test]
fn a_proxy_can_stand_in_front_of_a_recording() {
    let scene = mcp_run(Scene::new());
    let journal = scene.journals().remove(0);
    let server = [PROGRAM, "replay", journal.to_str().unwrap(), "--serve"];
    let (_process, mut client) =
        connect(&scene, &[&["mcp", "--name", "srv", "--allow", "mcp__srv", "--"], &server[..]].concat());
    initialize(&mut client);
    let id = mcp::call(&mut client, "read", json!({ "path": "notes.txt" }));
    assert_eq!(client.response(&id)["result"]["content"][0]["text"], "done");
}

#[test]
fn an_agents_turn_is_played_with_its_updates_and_its_question() {
    let prompt = |text: &str| json!({ "sessionId": "s", "prompt": [{ "type": "text", "text": text }] });
    let mut run = acp::session(Scene::new(), &[]);
    let turn = run.client.request("session/prompt", prompt("push it"));
    let request = run.far.expect("session/prompt");
    let id = acp::ask(&mut run, acp::shell("a", "git push"));
    let question = acp::answer(&mut run, "allow_once");
    acp::heard(&mut run, &id);
    run.far.respond(&request, json!({ "stopReason": "end_turn" }));
    run.client.response(&turn);

    let scene = run.finish();
    let (_process, mut client) = connect(&scene, &["replay", "last", "--serve"]);
    let id = client.request("session/new", json!({ "cwd": "/elsewhere", "mcpServers": [] }));
    assert_eq!(client.response(&id)["result"]["sessionId"], "s");
    let turn = client.request("session/prompt", prompt("other words"));
    assert_eq!(client.expect(acp::UPDATE)["params"]["update"]["toolCallId"], "a");
    assert_eq!(client.expect(acp::PERMISSION), question);
    client.respond(&question, acp::pick("allow_once"));
    assert_eq!(client.response(&turn)["result"]["stopReason"], "end_turn");
}
