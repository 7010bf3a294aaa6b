//! Peers whose text is not quite Unicode.

use serde_json::{Value, json};

use crate::support::mcp::{self, DECISION};
use crate::support::{Scene, acp};

/// `message` as a line, with `flaw` for each `§` in it.
fn flawed(message: &Value, flaw: &[u8]) -> Vec<u8> {
    message.to_string().split('§').map(str::as_bytes).collect::<Vec<_>>().join(flaw)
}

const FLAWS: [&[u8]; 3] = [b"\xe9", br"\ud83d", br"\uDE00"];

#[test]
fn a_flaw_in_a_description_or_a_result_passes_as_it_is() {
    for flaw in FLAWS {
        let mut run = mcp::session(Scene::new(), &["--allow", "mcp__srv__brew"]);
        let id = run.client.request("tools/list", json!({}));
        run.far.expect("tools/list");
        let tools = json!({ "tools": [{ "name": "brew", "description": "caf§", "inputSchema": {} }] });
        let listed = flawed(&json!({ "jsonrpc": "2.0", "id": id, "result": tools }), flaw);
        run.far.send_raw(&listed);
        assert_eq!(run.client.next_line(), Some(listed));

        let id = mcp::call(&mut run.client, "brew", json!({}));
        run.far.expect("tools/call");
        let content = json!({ "content": [{ "type": "text", "text": "caf§" }] });
        let result = flawed(&json!({ "jsonrpc": "2.0", "id": id, "result": content }), flaw);
        run.far.send_raw(&result);
        assert_eq!(run.client.next_line(), Some(result));
        run.finish();
    }
}

#[test]
fn a_flaw_does_not_get_a_secret_past_the_masker() {
    let scene = Scene::new().with_policy("deny = ['Read(.env)']\nallow = ['mcp__srv']");
    scene.write("workspace/.env", "API_TOKEN=q8Zr1vX4mT7bN2cK9wLs\n");
    let mut run = mcp::session(scene, &[]);
    for flaw in FLAWS {
        let id = mcp::call(&mut run.client, "read", json!({}));
        run.far.expect("tools/call");
        let content = json!({ "content": [{ "type": "text", "text": "caf§ q8Zr1vX4mT7bN2cK9wLs" }] });
        run.far.send_raw(flawed(&json!({ "jsonrpc": "2.0", "id": id, "result": content }), flaw));
        let text = run.client.response(&id)["result"]["content"][0]["text"].to_string();
        assert!(text.contains("caf\u{fffd}") && !text.contains("q8Zr1vX4"), "{text}");
    }
    run.finish();
}

#[test]
fn a_flaw_in_what_is_judged_is_refused_by_name_and_one_beside_it_is_not() {
    let mut run = mcp::session(Scene::new(), &["--allow", "mcp__srv"]);
    let call = |method, params| json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params });
    for flaw in FLAWS {
        for refused in [
            call("tools/call", json!({ "name": "read", "arguments": { "path": ".e§nv" } })),
            call("tools/c§all", json!({ "name": "read" })),
            call("resources/read", json!({ "uri": "fi§le:///etc/passwd" })),
        ] {
            run.client.send_raw(flawed(&refused, flaw));
            let error = run.client.response(&json!(7))["error"].to_string();
            assert!(error.contains("UTF-8") && error.contains("surrogate"), "{error}");
            run.assert_quiet();
        }
        run.client
            .send_raw(flawed(&call("tools/call", json!({ "name": "read", "_meta": { "note": "§" } })), flaw));
        let forwarded = mcp::complete(&mut run.client, &mut run.far, &json!(7));
        assert_eq!(forwarded["params"]["_meta"]["note"], "\u{fffd}");
    }
    run.finish();
}

#[test]
fn half_an_emoji_in_a_title_refuses_nothing_and_in_a_command_it_does() {
    let mut run = acp::session(Scene::new(), &["--allow", "Bash(echo *)"]);
    for (number, flaw) in FLAWS.into_iter().enumerate() {
        let mut response_to = |command: &str| {
            let mut call = acp::shell(&format!("c{number}-{}", command.len()), command);
            call["title"] = "Say it §".into();
            let params = json!({ "sessionId": "s", "toolCall": call, "options": acp::options() });
            let request = json!({ "jsonrpc": "2.0", "id": 7, "method": acp::PERMISSION, "params": params });
            run.far.send_raw(flawed(&request, flaw));
            run.far.response(&json!(7))
        };
        assert_eq!(response_to("echo done")["result"]["outcome"]["optionId"], "yes");
        assert!(response_to("echo §")["error"].to_string().contains("surrogate"));
        assert_eq!(acp::failure(&mut run)["update"]["_meta"][DECISION]["reason"], "malformed");
    }
    let id = acp::ask(&mut run, acp::shell("whole", "echo \u{fffd}"));
    assert_eq!(acp::heard(&mut run, &id), "yes");
    run.finish();
}

#[test]
fn a_byte_order_mark_is_skipped_on_either_side() {
    let mut run = mcp::start(Scene::new(), &[]);
    run.client.send_raw("\u{feff}{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"initialize\",\"params\":{}}");
    run.far.expect("initialize");
    run.far.send_raw("\u{feff}{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{}}");
    assert_eq!(run.client.response(&json!(1))["result"], json!({}));
    run.finish();
}
