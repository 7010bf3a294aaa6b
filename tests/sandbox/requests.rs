//! The `request_permissions` tool.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{End, Process, Run, Scene, acp, mcp};
use crate::{WORKSPACE_WRITE, confined_agent};

const TOOL: &str = "request_permissions";

/// An agent in the middle of a turn, with its MCP client connected to the proxy's own server.
struct Agent {
    run: Run,
    tools: End,
    turn: (Value, Value),
    _relay: Process,
}

impl Agent {
    fn new(policy: &str) -> Self {
        let (mut run, servers) =
            confined_agent(Scene::new().with_policy(&format!("{WORKSPACE_WRITE}{policy}")), &[]);
        let args = servers[0]["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
        let mut relay = Command::new(servers[0]["command"].as_str().unwrap());
        let mut relay = relay.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut tools =
            End::new("the agent's client", relay.stdout.take().unwrap(), relay.stdin.take().unwrap());
        let id = tools.request("initialize", json!({ "protocolVersion": "2025-11-25", "capabilities": {} }));
        tools.response(&id);
        let id = tools.request("tools/list", json!({}));
        assert_eq!(tools.response(&id)["result"]["tools"][0]["name"], TOOL);
        let turn = begin_turn(&mut run);
        Self { run, tools, turn, _relay: Process(relay) }
    }

    /// Returns the tool's result.
    fn request(&mut self, permissions: Value, choice: &str) -> Value {
        let id =
            mcp::call(&mut self.tools, TOOL, json!({ "reason": "to build", "permissions": permissions }));
        self.run.client.expect(acp::UPDATE);
        acp::answer(&mut self.run, choice);
        self.run.client.expect(acp::UPDATE);
        self.tools.response(&id)["result"].take()
    }

    fn next_turn(&mut self) {
        self.run.far.respond(&self.turn.1, json!({ "stopReason": "end_turn" }));
        self.run.client.response(&self.turn.0);
        self.turn = begin_turn(&mut self.run);
    }

    /// Whether an edit of `path` is asked about. It is allowed either way.
    fn is_asked_to_edit(&mut self, path: &str) -> bool {
        let name = uuid::Uuid::now_v7().to_string();
        let id = acp::ask(
            &mut self.run,
            json!({ "toolCallId": name, "kind": "edit", "rawInput": { "file_path": path } }),
        );
        self.run.far.notify("_test/marker", json!({}));
        let next = self.run.client.receive();
        let is_asked = next["method"] == acp::PERMISSION;
        if is_asked {
            self.run.client.expect("_test/marker");
            self.run.client.respond(&next, acp::pick("allow_once"));
        }
        assert_eq!(acp::heard(&mut self.run, &id), "yes");
        is_asked
    }
}

fn begin_turn(run: &mut Run) -> (Value, Value) {
    let id = run.client.request("session/prompt", json!({ "sessionId": "s", "prompt": [] }));
    (id, run.far.expect("session/prompt"))
}

fn writes(paths: &[&str]) -> Value {
    json!({ "file_system": { "write": paths } })
}

#[test]
fn a_grant_for_the_turn_covers_its_paths_until_the_turn_ends() {
    let mut agent = Agent::new("");
    let result = agent.request(writes(&["docs"]), "allow_once");
    assert_eq!(result["structuredContent"]["scope"], "turn");
    assert!(!agent.is_asked_to_edit("docs/a.md"));
    assert!(agent.is_asked_to_edit("src/a.rs"));
    agent.next_turn();
    assert!(agent.is_asked_to_edit("docs/a.md"));
    let life = agent.run.finish().life_of(&result["_meta"][acp::ID]);
    assert_eq!(life, ["permission.asked", "approval.approved", "grant.issued", "grant.ended"]);
}

#[test]
fn a_grant_for_the_session_lasts_until_it_is_revoked_and_is_then_asked_for_anew() {
    let mut agent = Agent::new("");
    let id = agent.request(writes(&["docs"]), "allow_session")["_meta"][acp::ID].as_str().unwrap().to_owned();
    agent.next_turn();
    assert!(!agent.is_asked_to_edit("docs/a.md"));
    assert!(String::from_utf8(agent.run.scene.output(&["grants", "list"]).stdout).unwrap().starts_with(&id));
    assert!(agent.run.scene.output(&["grants", "revoke", &id]).status.success());
    assert!(agent.is_asked_to_edit("docs/a.md"));
    assert_eq!(agent.request(writes(&["docs"]), "deny")["isError"], true);
    assert!(agent.is_asked_to_edit("docs/a.md"));
    let timeline = String::from_utf8(agent.run.finish().output(&["audit", "show"]).stdout).unwrap();
    assert!(timeline.contains("for the session: Edit(") && timeline.contains("took it back"), "{timeline}");
}

#[test]
fn a_grant_lifts_no_denial_and_widens_no_sandbox() {
    let mut agent =
        Agent::new("deny = ['Edit(*.key)']\nask = ['Edit(*.lock)']\nnetwork.deny = ['bad.example']");
    let mut wanted = writes(&["docs", "a.key", "/opt/elsewhere"]);
    wanted["network"] = json!({ "hosts": ["good.example", "bad.example", "10.0.0.1", "*.example"] });
    let granted = agent.request(wanted, "allow_once")["structuredContent"].take();
    assert_eq!(granted["permissions"]["file_system"]["write"], json!(["docs"]));
    assert_eq!(granted["permissions"]["network"]["hosts"], json!(["good.example"]));
    assert!(
        granted["refused"][1].as_str().unwrap().contains("A running sandbox cannot be widened"),
        "{granted}"
    );
    assert!(agent.is_asked_to_edit("docs/a.lock"));
    let id = acp::ask(
        &mut agent.run,
        json!({ "toolCallId": "k", "kind": "edit", "rawInput": { "file_path": "docs/b.key" } }),
    );
    assert_eq!(acp::denial(&mut agent.run, &id)["reason"], "deny_rule");
    agent.run.finish();
}

#[test]
fn with_nothing_to_grant_nobody_is_asked() {
    let mut agent = Agent::new("");
    for permissions in
        [writes(&["/opt/elsewhere"]), json!({ "network": { "enabled": true } }), json!("everything")]
    {
        let id = mcp::call(&mut agent.tools, TOOL, json!({ "permissions": permissions }));
        mcp::denial(&mut agent.tools, &id);
        acp::failure(&mut agent.run);
    }
    agent.run.finish();
}

#[test]
fn the_tool_is_not_offered_where_it_is_switched_off() {
    for policy in [
        "request_permissions = false",
        "approval_policy = 'never'",
        "approval_policy.granular.request_permissions = false",
    ] {
        let (run, servers) = confined_agent(Scene::new().with_policy(policy), &["--sandbox", "read-only"]);
        assert_eq!(servers, json!([]), "{policy}");
        run.finish();
    }
}

#[test]
fn an_mcp_client_gets_the_tool_on_request_and_a_person_is_asked_even_in_bypass_mode() {
    let mut run = mcp::session(
        Scene::new().with_policy("request_permissions = true"),
        &["--mode", "bypassPermissions"],
    );
    assert_eq!(
        mcp::list(&mut run.client, &mut run.far, json!({ "tools": [mcp::tool("read")] })),
        ["read", TOOL]
    );
    let id = mcp::call(&mut run.client, TOOL, json!({ "permissions": writes(&["docs"]) }));
    let listing = run.far.expect("tools/list");
    run.far.respond(&listing, mcp::tools());
    let form = run.client.expect("elicitation/create");
    run.client.respond(&form, mcp::choose("allow_session"));
    assert_eq!(run.client.response(&id)["result"]["structuredContent"]["scope"], "session");
    run.assert_quiet();
    run.finish();
}
