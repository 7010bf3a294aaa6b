//! `--url`, against a server that answers each request at once or fails to.

use serde_json::{Value, json};
use wiremock::matchers::{self, method, path};
use wiremock::{Mock, Request, ResponseTemplate};

use crate::mock::{Client, Server, events, header, on, result};
use crate::support::{PATIENCE, Scene, eventually, mcp};

fn error_text(response: &Value) -> &str {
    response["error"]["message"].as_str().unwrap_or_else(|| panic!("{response}"))
}

#[test]
fn a_session_carries_its_headers_ends_with_delete_and_leaves_no_secret_in_the_journal() {
    let (scene, server) = (Scene::new(), Server::start());
    let url = format!("{}/hush-path?k=hush-query", server.url());
    let mut command = scene.command(&["mcp", "--name", "srv", "--allow", "mcp__srv__read", "--url", &url]);
    command
        .args(["--header", "Authorization: Bearer ${KEY}", "--header", "X-Team:hush-team"])
        .env("KEY", "hush-key");
    let mut client = Client::run(&mut command).initialized();
    assert_eq!(client.call("read")["result"], json!({ "content": [] }));
    assert_eq!(client.call("write")["result"]["isError"], true);
    assert!(!client.finish(&scene).contains("hush"));

    let requests = server.requests();
    assert_eq!(
        (server.received("tools/call").len(), requests.last().unwrap().method.as_str()),
        (1, "DELETE")
    );
    for (index, request) in requests.iter().enumerate() {
        let names = ["Authorization", "X-Team", "Mcp-Session-Id", "MCP-Protocol-Version"];
        let later = |value| Some(value).filter(|_| index > 0);
        let expected = [Some("Bearer hush-key"), Some("hush-team"), later("one"), later("2025-06-18")];
        assert_eq!(names.map(|name| header(request, name)), expected);
    }
}

#[test]
fn messages_keep_their_bytes() {
    let (scene, server) = (Scene::new(), Server::start());
    let asked = r#"{ "id":-1, "method":"x/y", "params":{"big":1180591620717411303424,"one":1.0} }"#;
    let answered = r#"{"result":{"n":9007199254740993, "e":"\u00e9"},"id":-1}"#;
    let spread = events(
        ": hi\r\n\r\ndata: {\"method\":\r\ndata: \"x/z\"}\r\n\r\nevent: other\r\ndata: no\r\n\r\ndata: {\"id\":-1,\"result\":1.0}\r\n\r\n",
    );
    server.add(
        on("x/y")
            .respond_with(
                ResponseTemplate::new(200).set_body_raw(answered, "application/json; charset=utf-8"),
            )
            .up_to_n_times(1),
    );
    server.add(on("x/y").respond_with(spread));
    let mut client = Client::of(&scene, &server.url(), &[]).initialized();
    client.end.send_raw(asked);
    assert_eq!(client.end.receive_raw(), answered);
    assert_eq!(server.received("x/y")[0].body, asked.as_bytes());
    client.end.send_raw(asked);
    assert_eq!(client.end.receive_raw(), "{\"method\":\t\"x/z\"}");
    assert_eq!(client.end.receive_raw(), r#"{"id":-1,"result":1.0}"#);
    client.finish(&scene);
}

#[test]
fn each_upstream_fault_fails_its_own_call_which_is_not_repeated() {
    let (scene, server) = (Scene::new().with_policy("[limits]\nmessage_size = 4096"), Server::start());
    let mut client = Client::of(&scene, &server.url(), &["--header", "Authorization: x"]).initialized();
    let (ok, large) = (ResponseTemplate::new(200), "x".repeat(5000));
    let unnamed =
        json!({ "jsonrpc": "2.0", "id": null, "error": { "code": -32000, "message": "its own words" } });
    let faults = [
        (ResponseTemplate::new(500), "HTTP 500"),
        (ResponseTemplate::new(502).set_body_raw("<h1>Bad</h1>", "text/html"), "HTTP 502"),
        (ResponseTemplate::new(429).set_body_json(json!({ "error": "slow down" })), "HTTP 429"),
        (ResponseTemplate::new(400).set_body_json(unnamed), "its own words"),
        (ResponseTemplate::new(401), "AuthRequired"),
        (ResponseTemplate::new(202), "other than a JSON-RPC response"),
        (ok.clone().set_body_raw("<h1>Hello</h1>", "text/html"), "other than a JSON-RPC response"),
        (ok.clone().set_body_json(json!({ "id": "other", "result": {} })), "other than a JSON-RPC response"),
        (ok.set_body_json(json!({ "result": large })), "limits.message_size"),
        (events(&format!("data: {large}\n\n")), "limits.message_size"),
        (events(""), "broke off"),
        (events("data: {\"id\":1,\"res"), "broke off"),
    ];
    for (count, (fault, words)) in (1..).zip(faults) {
        server.add(on("tools/call").respond_with(fault).up_to_n_times(1));
        let response = client.call("read");
        assert!(error_text(&response).contains(words), "{response}");
        assert_eq!(server.received("tools/call").len(), count);
    }
    assert!(client.call("read")["result"].is_object());
    client.finish(&scene);
}

#[test]
fn a_silent_server_fails_the_call_and_is_told_to_stop() {
    let (scene, server) = (Scene::new(), Server::start());
    server.add(on("x/slow").respond_with(ResponseTemplate::new(200).set_delay(PATIENCE)));
    let mut client = Client::of(&scene, &server.url(), &["--upstream-timeout", "200ms"]);
    let response = client.ask("x/slow", json!({}));
    assert!(error_text(&response).contains("--upstream-timeout"), "{response}");
    let cancel = eventually("a cancellation", || server.received("notifications/cancelled").pop());
    assert_eq!(cancel.body_json::<Value>().unwrap()["params"]["requestId"], response["id"]);
    client.finish(&scene);
}

#[test]
fn a_slow_call_holds_up_no_other() {
    let (scene, server) = (Scene::new(), Server::start());
    server.add(on("x/slow").respond_with(ResponseTemplate::new(200).set_delay(2 * PATIENCE)));
    let mut client = Client::of(&scene, &server.url(), &[]).initialized();
    let slow = client.end.request("x/slow", json!({}));
    assert!(client.call("read")["result"].is_object());
    client.end.notify("notifications/cancelled", json!({ "requestId": slow }));
    client.finish(&scene);
    assert_eq!(server.received("notifications/cancelled").len(), 1);
}

#[test]
fn a_server_that_is_not_there_is_an_error_on_the_request() {
    // The port stays ours, so nobody else can answer on it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let scene = Scene::new();
    let mut client = Client::of(&scene, &format!("http://{}/hush", socket.local_addr().unwrap()), &[]);
    assert!(
        error_text(&client.ask("initialize", json!({}))).starts_with("The server `srv` cannot be reached")
    );
    assert!(!client.finish(&scene).contains("hush"));
}

#[test]
fn a_session_that_the_server_has_ended_is_started_again() {
    let (scene, server) = (Scene::new(), Server::start());
    let mut client = Client::of(&scene, &server.url(), &[]).initialized();
    client.call("read");
    server
        .add(Mock::given(matchers::header("Mcp-Session-Id", "one")).respond_with(ResponseTemplate::new(404)));
    let accepted = json!({ "capabilities": { "tools": { "listChanged": true } } });
    let renew =
        move |request: &Request| result(request, accepted.clone()).insert_header("Mcp-Session-Id", "two");
    server.add(on("initialize").respond_with(renew));
    let ids = [(); 2].map(|()| client.end.request("ping", json!({})));
    client.end.expect("notifications/tools/list_changed");
    for response in [client.end.receive(), client.end.receive()] {
        assert!(ids.contains(&response["id"]) && response["result"].is_object(), "{response}");
    }
    assert_eq!(["initialize", "notifications/initialized"].map(|name| server.received(name).len()), [2, 2]);
    client.finish(&scene);
}

#[test]
fn a_session_that_gets_400_for_everything_is_renewed_but_its_request_is_not_repeated() {
    let (scene, server) = (Scene::new(), Server::start());
    let mut client = Client::of(&scene, &server.url(), &[]).initialized();
    server
        .add(Mock::given(matchers::header("Mcp-Session-Id", "one")).respond_with(ResponseTemplate::new(400)));
    let renew = |request: &Request| result(request, json!({})).insert_header("Mcp-Session-Id", "two");
    server.add(on("initialize").respond_with(renew));
    assert!(client.ask("x/lost", json!({}))["error"].is_object());
    assert!(client.ask("x/next", json!({}))["result"].is_object());
    assert_eq!(["x/lost", "initialize"].map(|name| server.received(name).len()), [1, 2]);
    client.finish(&scene);
}

#[test]
fn a_stream_with_numbered_events_is_taken_up_where_it_broke() {
    let (scene, server) = (Scene::new(), Server::start());
    server.add(on("x/y").respond_with(events("id: 7\nretry: 10\ndata:\n\n")));
    let rest = events("id: 8\ndata: {\"id\":1,\"result\":\"the rest\"}\n\n");
    server.add(Mock::given(method("GET")).and(matchers::header("Last-Event-ID", "7")).respond_with(rest));
    let mut client = Client::of(&scene, &server.url(), &[]).initialized();
    client.end.send_raw(r#"{"id":1,"method":"x/y"}"#);
    assert_eq!(client.end.response(&json!(1))["result"], "the rest");
    assert_eq!(server.received("x/y").len(), 1);
    client.finish(&scene);
}

#[test]
fn a_redirect_is_followed_within_the_server_and_never_to_another() {
    let (scene, server, other) = (Scene::new(), Server::start(), Server::start());
    let to = |url: &str| ResponseTemplate::new(307).insert_header("Location", url);
    server.add(on("x/away").respond_with(to(&other.url())));
    server.add(Mock::given(path("/mcp")).respond_with(to("/mcp/")));
    let mut client = Client::of(&scene, &server.url(), &["--header", "X-Key: k"]).initialized();
    assert!(error_text(&client.ask("x/away", json!({}))).contains("HTTP 307"));
    assert!(other.requests().is_empty());
    client.finish(&scene);
}

#[test]
fn a_stateless_call_repeats_its_name_and_marked_arguments_in_headers() {
    let (scene, server) = (Scene::new(), Server::start());
    let marked = |name: &str, kind: &str| {
        let properties =
            json!({ "at": { "properties": { "region": { "type": kind, "x-mcp-header": "Region" } } } });
        json!({ "name": name, "inputSchema": { "properties": properties } })
    };
    let tools = json!({ "tools": [marked("read", "string"), marked("invalid", "object")] });
    server.add(on("tools/list").respond_with(move |request: &Request| result(request, tools.clone())));
    let mut client = Client::of(&scene, &server.url(), &[]);
    let arguments = json!({ "at": { "region": "a\r\nX-Injected: b" } });
    client
        .ask("tools/call", json!({ "name": "read", "arguments": arguments, "_meta": mcp::stateless_meta() }));
    let call = &server.received("tools/call")[0];
    let sent =
        ["MCP-Protocol-Version", "Mcp-Method", "Mcp-Name", "Mcp-Param-Region"].map(|name| header(call, name));
    assert_eq!(sent, ["2026-07-28", "tools/call", "read", "=?base64?YQ0KWC1JbmplY3RlZDogYg==?="].map(Some));
    let listed = client.ask("tools/list", json!({ "_meta": mcp::stateless_meta() }));
    assert_eq!(listed["result"]["tools"], json!([marked("read", "string")]));
    client.finish(&scene);
    assert!(server.requests().iter().all(|request| request.method == "POST"));
}
