use std::process::Stdio;

use super::*;
use crate::support::{End, Process};

#[test]
fn doctor_compares_the_rules_with_the_real_tools() {
    let policy = "deny = ['mcp__bank__tranfser', 'mcp__bnak__transfer', 'mcp__gone__any']\nallow = ['mcp__bank__get_*']\n".to_owned()
        + &when("ask", "mcp__bank__transfer", "args.amuont > 1");
    let scene = Scene::new().with_policy(&policy);
    let socket = scene.puppet();
    let servers = json!({
        "bank": { "command": socket.command[0], "args": socket.command[1..] },
        "gone": { "command": "no-such-server" },
        "failing": { "command": "sh", "args": ["-c", "echo API_KEY is not set >&2; exit 3"] },
    });
    let file = scene.write("servers.json", &json!({ "mcpServers": servers }).to_string());
    let doctor = scene.command(&["doctor", &file]).stdout(Stdio::piped()).spawn().unwrap();
    let mut server = socket.accept();
    let hello = server.expect("initialize");
    server.respond(&hello, json!({ "capabilities": { "tools": {} } }));
    server.expect("notifications/initialized");
    let tool = json!({ "name": "transfer", "inputSchema": { "properties": { "amount": {} } } });
    for page in [json!({ "tools": [], "nextCursor": "2" }), json!({ "tools": [tool] })] {
        let request = server.expect("tools/list");
        server.respond(&request, page);
    }
    let output = doctor.wait_with_output().unwrap();
    assert!(!said(&output).contains("get_*"));
    assert_eq!(output.status.code(), Some(1));
    let meant = ["did you mean `transfer`", "did you mean `bank`", "did you mean `amount`"];
    assert_says(&said(&output), &meant);
    assert_says(
        &said(&output),
        &[
            "`bank` starts, and lists 1 tool",
            "no such program",
            "status 3",
            "API_KEY is not set",
            "countersign wrap",
            "\n5 faults",
        ],
    );
    assert!(scene.journals().is_empty());
}

#[test]
fn doctor_finds_an_untrusted_policy_and_stale_hooks() {
    let scene = Scene::new();
    assert!(scene.output(&["hooks", "install", "claude", "--yes"]).status.success());
    let output = scene.output(&["doctor"]);
    assert!(output.status.success(), "{}", said(&output));
    assert_says(&said(&output), &["claude is governed"]);
    let settings = std::fs::read_to_string(scene.path("home/.claude/settings.json")).unwrap();
    scene.write("home/.claude/settings.json", &settings.replace(support::PROGRAM, "/moved/countersign"));
    scene.write("workspace/.countersign/policy.toml", "version = 1\nallow = ['Bash(make *)']");
    let output = scene.output(&["doctor"]);
    assert_eq!(output.status.code(), Some(1));
    assert_says(&said(&output), &["countersign trust", "countersign hooks install claude", "2 faults"]);
}

#[test]
fn the_first_request_is_answered_with_why_the_proxy_cannot_start() {
    for (policy, command, why) in
        [("alow = []", "mcp", "policy.toml:2"), ("", "mcp", "no such program"), ("alow = []", "acp", "allow")]
    {
        let scene = Scene::new().with_policy(policy);
        let mut command = scene.command(&[command, "--", "no-such-program"]);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut client = End::new("the client", child.stdout.take().unwrap(), child.stdin.take().unwrap());
        let id = client.request("initialize", json!({}));
        assert_says(
            &client.response(&id)["error"]["message"].to_string(),
            &["Countersign cannot start", why],
        );
        assert_eq!(Process(child).wait().code(), Some(2));
    }
}

#[test]
fn so_is_it_for_a_wrong_flag() {
    let scene = Scene::new();
    let request = scene.write("request", "{\"jsonrpc\": \"2.0\", \"id\": 1, \"method\": \"initialize\"}\n");
    let output = scene
        .command(&["mcp", "--mode", "wrong", "--", "true"])
        .stdin(std::fs::File::open(request).unwrap())
        .output()
        .unwrap();
    assert_says(
        &String::from_utf8_lossy(&output.stdout),
        &["Countersign cannot start: invalid value 'wrong'"],
    );
    assert_eq!(output.status.code(), Some(2));
}

#[test]
fn with_no_request_it_still_exits() {
    let scene = Scene::new().with_policy("alow = []");
    let child =
        scene.command(&["mcp", "--", "true"]).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    assert_eq!(Process(child).wait().code(), Some(2));
}
