//! Clients of `--listen` from 2026-07-28 on, whose session is their credential.

use serde_json::{Value, json};

use crate::listening::{ANN, BOB, Listening, SHARED, complete, request};
use crate::plain::Exchange;
use crate::support::{End, Scene, eventually, mcp};

const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

/// Every request has the id 1, as those of unrelated clients well may.
fn send_with(
    proxy: &Listening,
    who: &str,
    method: &str,
    mut params: Value,
    extra: &[(&str, &str)],
) -> Exchange {
    for (key, value) in mcp::stateless_meta().as_object().unwrap() {
        params["_meta"][key] = value.clone();
    }
    let mut headers =
        vec![("Authorization", who), ("MCP-Protocol-Version", "2026-07-28"), ("Mcp-Method", method)];
    headers.extend(params["name"].as_str().map(|name| ("Mcp-Name", name)));
    proxy.post(&[&headers, extra].concat(), &request(1, method, params.clone()).to_string())
}

fn send(proxy: &Listening, who: &str, method: &str, params: Value) -> Exchange {
    send_with(proxy, who, method, params, &[])
}

/// The server of a credential's session, after a listing.
fn server_of(proxy: &Listening, who: &str, mut tools: Value) -> End {
    let mut reply = send(proxy, who, "tools/list", json!({}));
    let mut server = proxy.servers.accept();
    let listing = server.expect("tools/list");
    tools["ttlMs"] = 3_600_000.into();
    server.respond(&listing, tools);
    assert_eq!((reply.header("Mcp-Session-Id"), &reply.message()["id"]), (None, &json!(1)));
    server
}

/// Calls `write`, which must lead to a question. Returns the choices and the call that answers with `decision`.
fn answer(proxy: &Listening, who: &str, decision: &str) -> (Value, Exchange) {
    let round = send(proxy, who, "tools/call", json!({ "name": "write" })).message()["result"].take();
    let schema = &round["inputRequests"]["countersign"]["params"]["requestedSchema"];
    let responses = json!({ "countersign": mcp::choose(decision) });
    let retry =
        json!({ "name": "write", "requestState": round["requestState"], "inputResponses": responses });
    (schema["properties"]["decision"]["enum"].clone(), send(proxy, who, "tools/call", retry))
}

#[test]
fn a_named_credential_is_a_session_with_grants_of_its_own() {
    let proxy = Listening::start(Scene::new(), &[]);
    let (mut anns, _bobs) = (server_of(&proxy, ANN, mcp::tools()), server_of(&proxy, BOB, mcp::tools()));
    complete(&mut anns, &mut answer(&proxy, ANN, "allow_session").1);
    complete(&mut anns, &mut send(&proxy, ANN, "tools/call", json!({ "name": "write" })));
    assert_eq!(answer(&proxy, BOB, "deny").1.message()["result"]["isError"], true);
    proxy.finish();
}

#[test]
fn a_shared_credential_is_not_offered_a_grant_and_cannot_take_one() {
    for proxy in [Listening::start(Scene::new(), &[]), Listening::admitting(Scene::new(), &["--no-auth"])] {
        let mut server = server_of(&proxy, SHARED, mcp::tools());
        let (choices, mut reply) = answer(&proxy, SHARED, "allow_session");
        assert_eq!(choices, json!(["allow_once", "allow_always", "deny"]));
        assert_eq!(reply.message()["result"]["isError"], true);
        complete(&mut server, &mut answer(&proxy, SHARED, "allow_once").1);
        proxy.finish();
    }
}

#[test]
fn clients_that_use_one_id_and_token_each_get_their_own_messages() {
    let proxy = Listening::start(Scene::new(), &["--allow", "mcp__srv"]);
    let mut server = server_of(&proxy, SHARED, mcp::tools());
    let meta = json!({ "progressToken": 5, "io.modelcontextprotocol/logLevel": "info" });
    let mut open = ["read", "write"].map(|name| {
        (
            name,
            send(&proxy, SHARED, "tools/call", json!({ "name": name, "_meta": meta })),
            server.expect("tools/call"),
        )
    });
    server.notify("notifications/message", json!({ "level": "info", "data": "whose?" }));
    for (name, reply, call) in open.iter_mut().rev() {
        let token = &call["params"]["_meta"]["progressToken"];
        server.notify(
            "notifications/progress",
            json!({ "progressToken": token, "progress": 1, "message": name }),
        );
        server.respond(call, json!({ "for": name }));
        assert_eq!(reply.message()["params"], json!({ "progressToken": 5, "progress": 1, "message": name }));
        assert_eq!(reply.message(), json!({ "jsonrpc": "2.0", "id": 1, "result": { "for": name } }));
    }
    proxy.finish();
}

#[test]
fn closing_a_stream_cancels_its_request_and_the_late_result_reaches_nobody() {
    let proxy = Listening::start(Scene::new(), &["--allow", "mcp__srv"]);
    let mut server = server_of(&proxy, SHARED, mcp::tools());
    let left = send(&proxy, SHARED, "tools/call", json!({ "name": "read" }));
    let call = server.expect("tools/call");
    drop(left);
    assert_eq!(server.expect("notifications/cancelled")["params"]["requestId"], call["id"]);
    let mut next = send(&proxy, SHARED, "tools/call", json!({ "name": "read" }));
    let other = server.expect("tools/call");
    server.respond(&call, json!({ "for": "the one who left" }));
    server.respond(&other, json!({ "for": "the next" }));
    assert_eq!(next.message()["result"]["for"], "the next");
    proxy.finish();
}

#[test]
fn a_subscription_carries_its_clients_id() {
    let proxy = Listening::start(Scene::new(), &[]);
    let mut server = server_of(&proxy, SHARED, mcp::tools());
    let mut reply = send(&proxy, SHARED, "subscriptions/listen", json!({ "notifications": {} }));
    let listen = server.expect("subscriptions/listen");
    let tagged = json!({ "_meta": { SUBSCRIPTION: listen["id"] } });
    server.notify("notifications/subscriptions/acknowledged", tagged.clone());
    server.respond(&listen, tagged);
    assert_eq!(reply.message()["params"]["_meta"][SUBSCRIPTION], 1);
    assert_eq!(reply.message()["result"]["_meta"][SUBSCRIPTION], 1);
    assert_eq!(reply.next_text(), None);
    proxy.finish();
}

#[test]
fn headers_that_differ_from_the_body_are_refused() {
    let proxy = Listening::start(Scene::new(), &["--allow", "mcp__srv"]);
    let mut tool = mcp::tool("read");
    tool["inputSchema"]["properties"] = json!({ "region": { "type": "string", "x-mcp-header": "Region" } });
    let mut server = server_of(&proxy, SHARED, json!({ "tools": [tool] }));
    let params = json!({ "name": "read", "arguments": { "region": "é" } });
    let region = ("Mcp-Param-Region", "=?base64?w6k=?=");
    for headers in [
        &[][..],
        &[("Mcp-Param-Region", "e")],
        &[region, ("Mcp-Name", "other")],
        &[region, ("Mcp-Method", "tools/list")],
        &[region, ("MCP-Protocol-Version", "2025-11-25")],
    ] {
        let mut reply = send_with(&proxy, SHARED, "tools/call", params.clone(), headers);
        assert_eq!((reply.status(), &reply.message()["error"]["code"]), (400, &json!(-32020)), "{headers:?}");
    }
    complete(&mut server, &mut send_with(&proxy, SHARED, "tools/call", params, &[region]));
    proxy.finish();
}

#[test]
fn errors_get_their_status_and_an_older_server_makes_the_client_fall_back() {
    let proxy = Listening::start(Scene::new(), &[]);
    let mut server = server_of(&proxy, SHARED, mcp::tools());
    for (method, code, status) in
        [("x", -32601, 404), ("x", -32021, 400), ("x", -1, 200), ("server/discover", -1, 400)]
    {
        let mut reply = send(&proxy, SHARED, method, json!({}));
        let id = server.expect(method)["id"].take();
        server.send(&json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": "no" } }));
        assert_eq!((reply.status(), &reply.message()["error"]["code"]), (status, &json!(code)));
    }
    assert_eq!(send(&proxy, SHARED, "initialize", json!({})).status(), 404);
    proxy.finish();
}

#[test]
fn after_its_lifetime_a_credential_gets_a_new_session() {
    let proxy =
        Listening::start(Scene::new().with_policy("session_ttl = \"100ms\""), &["--approvals", "none"]);
    let mut server = server_of(&proxy, ANN, mcp::tools());
    let call = || send(&proxy, ANN, "tools/call", json!({ "name": "write" })).message();
    eventually("the session to expire", || {
        (call()["error"]["data"]["refusal"] == "AuthRequired").then_some(())
    });
    assert_eq!(server.rest(), [] as [Value; 0]);
    let _fresh = server_of(&proxy, ANN, mcp::tools());
    assert_eq!(call()["result"]["_meta"][mcp::DECISION]["refusal"], "PermissionDenied");
    proxy.finish();
}
