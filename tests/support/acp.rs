//! The steps of an ACP conversation about a session named `s`.

use serde_json::{Value, json};

use super::{Run, Scene};

pub const ID: &str = super::mcp::ID;
pub const DECISION: &str = super::mcp::DECISION;
pub const PERMISSION: &str = "session/request_permission";
pub const UPDATE: &str = "session/update";

/// A proxy after `initialize`.
pub fn start(scene: Scene, options: &[&str], version: u64) -> Run {
    let mut run = scene.proxy(&[&["acp"], options].concat());
    initialize(&mut run, version);
    run
}

pub fn initialize(run: &mut Run, version: u64) {
    let id = run.client.request("initialize", json!({ "protocolVersion": version }));
    let request = run.far.expect("initialize");
    run.far.respond(&request, json!({ "protocolVersion": version }));
    run.client.response(&id);
}

/// Returns `session/new` as the agent got it, and its result as the orchestrator got it.
pub fn open(run: &mut Run, servers: Value, result: Value) -> (Value, Value) {
    let id = run
        .client
        .request("session/new", json!({ "cwd": run.scene.path("workspace"), "mcpServers": servers }));
    let request = run.far.expect("session/new");
    run.far.respond(&request, result);
    (request, run.client.response(&id)["result"].take())
}

/// A proxy with the session open, in version 1.
pub fn session(scene: Scene, options: &[&str]) -> Run {
    let mut run = start(scene, options, 1);
    open(&mut run, json!([]), json!({ "sessionId": "s" }));
    run
}

pub fn shell(id: &str, command: &str) -> Value {
    json!({ "toolCallId": id, "title": command, "kind": "execute", "rawInput": { "command": command } })
}

pub fn options() -> Value {
    json!([
        { "optionId": "forever", "name": "Always", "kind": "allow_always" },
        { "optionId": "yes", "name": "Yes", "kind": "allow_once" },
        { "optionId": "never", "name": "Never", "kind": "reject_always" },
        { "optionId": "no", "name": "No", "kind": "reject_once" },
    ])
}

/// The agent sends an update, and the orchestrator gets it unchanged.
#[track_caller]
pub fn update(run: &mut Run, session: &str, kind: &str, mut update: Value) {
    update["sessionUpdate"] = kind.into();
    let params = json!({ "sessionId": session, "update": update });
    run.far.notify(UPDATE, params.clone());
    assert_eq!(run.client.expect(UPDATE)["params"], params);
}

/// The agent announces a call and asks about it. Returns the request's id.
#[track_caller]
pub fn ask(run: &mut Run, call: Value) -> Value {
    ask_in(run, "s", call)
}

#[track_caller]
pub fn ask_in(run: &mut Run, session: &str, call: Value) -> Value {
    update(run, session, "tool_call", call.clone());
    run.far.request(PERMISSION, json!({ "sessionId": session, "toolCall": call, "options": options() }))
}

pub fn pick(option: &str) -> Value {
    json!({ "outcome": { "outcome": "selected", "optionId": option } })
}

/// The orchestrator gets a prompt and picks `option`. Returns the prompt.
#[track_caller]
pub fn answer(run: &mut Run, option: &str) -> Value {
    let prompt = run.client.expect(PERMISSION);
    run.client.respond(&prompt, pick(option));
    prompt
}

/// The option that the agent hears in answer to request `id`, or `cancelled`.
#[track_caller]
pub fn heard(run: &mut Run, id: &Value) -> String {
    let response = run.far.response(id);
    let outcome = &response["result"]["outcome"];
    outcome["optionId"]
        .as_str()
        .or(outcome["outcome"].as_str())
        .unwrap_or_else(|| panic!("{response}"))
        .to_owned()
}

/// The orchestrator is told that a call failed, perhaps after its announcement. Returns the update's `params`.
#[track_caller]
pub fn failure(run: &mut Run) -> Value {
    let mut params = run.client.expect(UPDATE)["params"].take();
    if params["update"]["status"] == "pending" {
        params = run.client.expect(UPDATE)["params"].take();
    }
    assert_eq!(params["update"]["status"], "failed", "{params}");
    params
}

/// The agent is refused, and the orchestrator told. Returns the decision.
#[track_caller]
pub fn denial(run: &mut Run, id: &Value) -> Value {
    assert_eq!(heard(run, id), "no");
    failure(run)["update"]["_meta"][DECISION].take()
}
