//! The MCP servers of an ACP session.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::acp::{self, DECISION, PERMISSION};
use crate::support::{End, Process, Run, Scene, mcp};

pub struct Relayed {
    _relay: Process,
    /// The agent's MCP client.
    pub agent: End,
    pub server: End,
}

/// Opens a session with one server, and starts its relay as the agent would.
pub fn open_with_server(run: &mut Run) -> Relayed {
    let socket = run.scene.puppet();
    let variables = json!([{ "name": "TOKEN", "value": "for-the-server-alone" }]);
    let args = [
        &["-c".to_owned(), "test -n \"$TOKEN\" && exec \"$@\"".to_owned(), "sh".to_owned()],
        &socket.command[..],
    ]
    .concat();
    let servers = json!([{ "name": "srv", "command": "sh", "args": args, "env": variables }]);
    let (request, _) = acp::open(run, servers, json!({ "sessionId": "s" }));
    let given = &request["params"]["mcpServers"][0];
    assert_eq!((&given["name"], &given["env"]), (&json!("srv"), &json!([])));
    let args = given["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
    let mut relay = Command::new(given["command"].as_str().unwrap());
    let mut relay = relay.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut agent = End::new("the agent's client", relay.stdout.take().unwrap(), relay.stdin.take().unwrap());
    let mut server = socket.accept();
    mcp::initialize(&mut agent, &mut server, json!({}));
    mcp::list(&mut agent, &mut server, mcp::tools());
    Relayed { _relay: Process(relay), agent, server }
}

fn mcp_tool(id: &str, name: &str) -> Value {
    json!({ "toolCallId": id, "name": name, "kind": "other" })
}

#[test]
fn a_relayed_call_is_asked_about_once_with_its_exact_arguments() {
    let mut run = acp::start(Scene::new(), &[], 1);
    let mut relayed = open_with_server(&mut run);
    let id = acp::ask(&mut run, mcp_tool("c1", "mcp__srv__write"));
    assert_eq!(acp::heard(&mut run, &id), "yes");
    let id = mcp::call(&mut relayed.agent, "write", json!({ "text": "a" }));
    let call = acp::answer(&mut run, "allow_once")["params"]["toolCall"].take();
    assert_eq!((&call["toolCallId"], &call["rawInput"]), (&json!("c1"), &json!({ "text": "a" })));
    mcp::complete(&mut relayed.agent, &mut relayed.server, &id);
    acp::update(&mut run, "s", "tool_call_update", json!({ "toolCallId": "c1", "status": "completed" }));
    drop(relayed);
    let scene = run.finish();
    assert_eq!((scene.events("permission.asked").len(), scene.events("tool.unasked").len()), (1, 0));
    assert!(!json!(scene.records()).to_string().contains("for-the-server-alone"));
}

#[test]
fn a_denial_at_the_relay_reaches_the_model_and_the_orchestrator() {
    let mut run = acp::start(Scene::new(), &["--allow", "mcp__srv", "--deny", "Read(.env)"], 1);
    let mut relayed = open_with_server(&mut run);
    let id = mcp::call(&mut relayed.agent, "read", json!({ "path": ".env" }));
    assert!(
        mcp::denial(&mut relayed.agent, &id)["content"][0]["text"].as_str().unwrap().contains("Read(.env)")
    );
    assert_eq!(acp::failure(&mut run)["update"]["_meta"][DECISION]["refusal"], "PermissionDenied");
    relayed.agent.close();
    assert_eq!(relayed.server.next_line(), None);
    drop(relayed);
    run.finish();
}

#[test]
fn a_prompt_for_a_server_that_we_do_not_run_is_judged_itself() {
    let mut run = acp::start(Scene::new(), &[], 1);
    let relayed = open_with_server(&mut run);
    acp::ask(&mut run, mcp_tool("c1", "mcp__other__write"));
    run.client.expect(PERMISSION);
    drop(relayed);
    run.finish();
}

#[test]
fn a_subagents_relayed_call_is_not_in_bypass_mode() {
    let mut run = acp::start(Scene::new(), &["--mode", "bypassPermissions"], 1);
    let mut relayed = open_with_server(&mut run);
    let mut call = mcp_tool("c1", "mcp__srv__write");
    call["_meta"] = json!({ "parentToolUseId": "a1" });
    acp::update(&mut run, "s", "tool_call", call);
    let id = mcp::call(&mut relayed.agent, "write", json!({}));
    assert!(
        run.client.expect(PERMISSION)["params"]["toolCall"]["title"]
            .as_str()
            .unwrap()
            .starts_with("Subagent")
    );
    run.client.notify("session/cancel", json!({ "sessionId": "s" }));
    mcp::denial(&mut relayed.agent, &id);
    drop(relayed);
    run.finish();
}

#[test]
fn two_servers_of_one_name_are_rejected() {
    let mut run = acp::start(Scene::new(), &[], 1);
    let server = |name: &str| json!({ "name": name, "command": "true", "args": [], "env": [] });
    let id = run.client.request(
        "session/new",
        json!({ "cwd": run.scene.path("workspace"), "mcpServers": [server("a.b"), server("a_b")] }),
    );
    assert_eq!(run.client.response(&id)["error"]["data"]["refusal"], "NameCollision");
    run.assert_quiet();
    run.finish();
}

#[test]
fn a_call_to_a_server_that_the_orchestrator_offers_over_acp_is_gated() {
    let mut run = acp::start(Scene::new(), &["--allow", "mcp__own__read", "--deny", "mcp__own__write"], 1);
    acp::open(
        &mut run,
        json!([{ "type": "acp", "name": "own", "serverId": "x" }]),
        json!({ "sessionId": "s" }),
    );
    let call = |server: &str, name: &str| json!({ "serverId": server, "method": "tools/call", "params": { "name": name } });
    run.far.request("mcp/message", call("x", "read"));
    run.client.expect("mcp/message");
    for (params, refusal) in [(call("x", "write"), "PermissionDenied"), (call("y", "read"), "AuthRequired")] {
        let id = run.far.request("mcp/message", params);
        assert_eq!(run.far.response(&id)["error"]["data"]["refusal"], refusal);
    }
    run.finish();
}

#[test]
fn a_connections_id_is_never_taken_for_a_servers() {
    let mut run = acp::start(Scene::new(), &["--allow", "mcp__docs", "--deny", "mcp__prod"], 1);
    let server = |name, id| json!({ "type": "acp", "name": name, "serverId": id });
    acp::open(&mut run, json!([server("docs", "1"), server("prod", "2")]), json!({ "sessionId": "s" }));
    for (server, connection) in [("2", "1"), ("1", "2")] {
        let id = run.far.request("mcp/connect", json!({ "serverId": server }));
        let request = run.client.expect("mcp/connect");
        run.client.respond(&request, json!({ "connectionId": connection }));
        run.far.response(&id);
    }
    for (mut params, refusal) in [
        (json!({ "connectionId": "1", "serverId": "1" }), "AuthRequired"),
        (json!({ "connectionId": "1" }), "PermissionDenied"),
    ] {
        (params["method"], params["params"]) = ("tools/call".into(), json!({ "name": "drop" }));
        let id = run.far.request("mcp/message", params);
        assert_eq!(run.far.response(&id)["error"]["data"]["refusal"], refusal);
    }
    run.finish();
}
