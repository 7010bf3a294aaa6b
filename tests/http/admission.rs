//! Who and what `--listen` lets in.

use serde_json::json;

use crate::listening::{ANN, BOB, Listening, SHARED, request};
use crate::plain::Exchange;
use crate::support::Scene;

#[test]
fn a_bad_call_names_its_cause_and_starts_nothing() {
    let scene = Scene::new();
    let empty = scene.write("empty", "\n");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    for (options, cause) in [
        (&["--listen", "0", "--", "cat"][..], "--token-file"),
        (&["--listen", "0.0.0.0:0", "--no-auth", "--", "cat"], "loopback only"),
        (&["--listen", "0", "--token-file", &empty, "--", "cat"], "no token"),
        (&["--listen", &taken, "--no-auth", "--", "cat"], "cannot listen"),
        (&["--listen", "somewhere", "--no-auth", "--", "cat"], "give a port"),
        (&["--no-auth", "--", "cat"], "--listen"),
        (&["--url", "localhost:1/mcp"], "https://"),
        (&["--url", "http://localhost:1", "--", "cat"], "cannot be used with"),
        (&["--url", "http://localhost:1", "--header", "Key: ${UNSET}"], "UNSET"),
        (&["--url", "http://localhost:1", "--header", "hush"], "NAME: VALUE"),
        (&["--url", "http://localhost:1", "--header", "Key: hush\r\nOther: x"], "line break"),
    ] {
        let output = scene.output(&[&["mcp"], options].concat());
        let said = String::from_utf8_lossy(&output.stderr).replace('│', "");
        let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(output.status.code(), Some(2), "{options:?}");
        assert!(said.contains(cause) && !said.contains("hush"), "{options:?}: {said}");
    }
    assert!(scene.journals().is_empty());
}

#[test]
fn a_bad_credential_is_401_and_never_reaches_the_policy() {
    let proxy = Listening::start(Scene::new(), &["--allow", "mcp__srv"]);
    let (session, _server) = proxy.session(ANN);
    let call = request(7, "tools/call", json!({ "name": "read" })).to_string();
    for authorization in ["", "Bearer wrong", "Bearer ann", "anns-token"] {
        let mut reply = session.send("POST", &[("Authorization", authorization)], &call);
        assert_eq!(reply.status(), 401);
        assert!(reply.header("WWW-Authenticate").unwrap().starts_with("Bearer"));
        let refusal = reply.message();
        assert_eq!(
            (&refusal["id"], &refusal["error"]["data"]["refusal"]),
            (&json!(7), &json!("AuthRequired"))
        );
    }
    assert_eq!(session.send("DELETE", &[("Authorization", "")], "").status(), 401);
    assert!(!json!(proxy.finish().records()).to_string().contains("tools/call"));
}

#[test]
fn a_call_needs_a_session_of_its_own_credential() {
    let proxy = Listening::start(Scene::new(), &["--allow", "mcp__srv"]);
    let (session, _server) = proxy.session(ANN);
    let call = request(1, "tools/call", json!({ "name": "read" })).to_string();
    for (mut reply, status) in [
        (proxy.post(&[("Authorization", ANN)], &call), 400),
        (session.send("POST", &[("Mcp-Session-Id", "made-up")], &call), 404),
        (session.send("POST", &[("Authorization", BOB)], &call), 404),
    ] {
        assert_eq!(reply.status(), status);
        assert_eq!(reply.message()["error"]["data"]["refusal"], "AuthRequired");
    }
    assert!(proxy.finish().events("permission.allowed").is_empty());
}

#[test]
fn other_pages_and_rebound_names_are_403() {
    let proxy = Listening::admitting(Scene::new(), &["--no-auth", "--allow-host", "gate.example"]);
    assert!(proxy.address.starts_with("127.0.0.1:"));
    let status =
        |headers: &[(&str, &str)]| Exchange::request(&proxy.address, "GET /mcp", headers, "").status();
    assert_eq!(status(&[("Origin", "http://other.example")]), 403);
    assert_eq!(status(&[("Host", "other.example"), ("Origin", "http://other.example")]), 403);
    assert_eq!(status(&[("Host", "gate.example")]), 405);
    assert_eq!(status(&[("Origin", &format!("http://{}", proxy.address))]), 405);
    proxy.finish();
}

#[test]
fn a_malformed_request_is_refused_and_its_session_goes_on() {
    let proxy = Listening::start(Scene::new().with_policy("[limits]\nmessage_size = 4096"), &[]);
    let (session, mut server) = proxy.session(SHARED);
    let ping = request(1, "ping", json!({})).to_string();
    let large = request(1, "ping", json!({ "padding": "x".repeat(4096) })).to_string();
    for (headers, body, status, words) in [
        (&[][..], "{", 400, "not valid JSON"),
        (&[], "", 400, "not valid JSON"),
        (&[], "[]", 400, "not JSON-RPC"),
        (&[], "{\"id\":1,\"method\":\"pi\nng\"}", 400, "not valid JSON"),
        (&[], &format!("{ping}\n{ping}"), 400, "not valid JSON"),
        (&[], r#"{"id":1,"method":"ping","method":"tools/call"}"#, 400, "two ways"),
        (&[], r#"{"id":1,"method":"initialize"}"#, 400, "starts a session"),
        (&[], &large, 413, "limits.message_size"),
        (&[("Content-Type", "text/plain")], &ping, 415, "application/json"),
        (&[("Accept", "text/html")], &ping, 406, "Accept"),
        (&[("MCP-Protocol-Version", "1999-01-01")], &ping, 400, "MCP-Protocol-Version"),
    ] {
        let mut reply = session.send("POST", headers, body);
        assert_eq!(reply.status(), status, "{body}");
        assert!(reply.next_text().unwrap().contains(words), "{body}");
    }
    let _reply = session.send("POST", &[], &ping);
    assert_eq!(server.receive_raw(), ping);
    proxy.finish();
}

#[test]
fn a_session_past_the_limit_is_refused_until_another_ends() {
    let proxy = Listening::start(Scene::new(), &["--max-sessions", "1"]);
    let (session, _server) = proxy.session(SHARED);
    let mut refused = proxy.initialize(SHARED);
    assert_eq!(refused.status(), 503);
    assert!(refused.next_text().unwrap().contains("--max-sessions"));
    assert_eq!(session.send("DELETE", &[], "").status(), 200);
    proxy.session(SHARED);
    proxy.finish();
}
