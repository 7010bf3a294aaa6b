//! Rules that tell the callers of a listening proxy apart.

use serde_json::json;

use crate::listening::{ANN, BOB, Listening, Session, request};
use crate::plain::Exchange;
use crate::support::{End, Scene, mcp};

#[track_caller]
fn passes(session: &Session, server: &mut End, reply: &mut Exchange) {
    let call = server.expect("tools/call");
    server.respond(&call, json!({ "content": [] }));
    assert_eq!(reply.message()["result"], json!({ "content": [] }), "{}", session.authorization);
}

#[test]
fn a_group_gets_more_tools_and_each_caller_a_count_of_their_own() {
    let policy = r#"allow = ["mcp__srv"]
groups.finance = ["ann"]
rule = [
    { decision = "deny", pattern = "mcp__srv__wipe", when = "!('finance' in user.groups)" },
    { decision = "deny", pattern = "mcp__srv__write", over = "1/1h" },
]"#;
    let proxy = Listening::start(Scene::new().with_policy(policy), &[]);
    let (ann, mut anns) = proxy.session(ANN);
    let (bob, mut bobs, listed) = proxy.session_with_listing(BOB);
    assert_eq!(listed["tools"], json!(mcp::tools()["tools"].as_array().unwrap()[..3]));
    passes(&ann, &mut anns, &mut ann.call(1, "wipe"));
    assert_eq!(bob.call(1, "wipe").message()["result"]["isError"], true);
    passes(&ann, &mut anns, &mut ann.call(2, "write"));
    assert_eq!(ann.call(3, "write").message()["result"]["isError"], true);
    passes(&bob, &mut bobs, &mut bob.call(2, "write"));
    proxy.finish();
}

#[test]
fn one_callers_always_is_not_anothers() {
    let proxy = Listening::start(Scene::new(), &[]);
    let ((ann, mut anns), (bob, _bobs)) = (proxy.session(ANN), proxy.session(BOB));
    let mut reply = ann.call(1, "write");
    ann.choose(&mut reply, "allow_always");
    passes(&ann, &mut anns, &mut reply);
    passes(
        &ann,
        &mut anns,
        &mut ann.post(&request(2, "tools/call", json!({ "name": "write", "arguments": { "a": 1 } }))),
    );
    assert_eq!(bob.call(1, "write").message()["method"], "elicitation/create");
    let grants = proxy.scene.output(&["grants", "list"]);
    assert!(String::from_utf8_lossy(&grants.stdout).contains("for `ann`"), "{grants:?}");
    proxy.finish();
}

#[test]
fn a_probe_needs_no_token() {
    let proxy = Listening::start(Scene::new(), &[]);
    assert_eq!(Exchange::request(&proxy.address, "GET /healthz", &[], "").status(), 200);
    assert_eq!(Exchange::request(&proxy.address, "GET /mcp", &[], "").status(), 401);
}
