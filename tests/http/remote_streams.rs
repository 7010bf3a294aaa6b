//! `--url`, against a server whose streams stay open while other things happen.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::mock::Client;
use crate::plain::Exchange;
use crate::support::{Scene, mcp};

const STREAM: &str = "Content-Type: text/event-stream\r\n";

fn start(scene: &Scene) -> (TcpListener, Client) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = Client::of(scene, &format!("http://{}/mcp", server.local_addr().unwrap()), &[]);
    (server, client)
}

/// Takes the next request, which must start with `line`, and begins its response. Returns its message too.
#[track_caller]
fn take(server: &TcpListener, line: &str, status: u16, headers: &str) -> (Exchange, Value) {
    let mut exchange = Exchange::accept(server);
    assert_eq!(exchange.first_line(), format!("{line} HTTP/1.1"));
    let message = if line.starts_with("POST") { exchange.message() } else { Value::Null };
    exchange.respond(status, headers);
    (exchange, message)
}

fn response(to: &Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": to["id"], "result": {} })
}

#[test]
fn a_servers_request_on_the_standing_stream_is_answered_and_the_stream_is_reopened() {
    let scene = Scene::new();
    let (server, mut client) = start(&scene);
    let id = client.end.request("initialize", json!({}));
    client.end.notify("notifications/initialized", json!({}));
    let (mut stream, handshake) = take(&server, "POST /mcp", 200, STREAM);
    stream.send_event(&response(&handshake));
    client.end.response(&id);
    assert_eq!(take(&server, "POST /mcp", 202, "").1["method"], "notifications/initialized");
    take(&server, "GET /mcp", 200, STREAM)
        .0
        .write("id: 4\nretry: 10\ndata: {\"id\":9,\"method\":\"roots/list\"}\n\n");
    assert_eq!(take(&server, "GET /mcp", 405, "").0.header("Last-Event-ID").unwrap(), "4");
    let request = client.end.expect("roots/list");
    client.end.respond(&request, json!({}));
    assert_eq!(take(&server, "POST /mcp", 202, "").1, response(&request));
    client.finish(&scene);
}

#[test]
fn cancelling_a_stateless_request_closes_its_stream_and_sends_nothing() {
    let scene = Scene::new();
    let (server, mut client) = start(&scene);
    let id = client.end.request("subscriptions/listen", json!({ "_meta": mcp::stateless_meta() }));
    let (mut stream, _) = take(&server, "POST /mcp", 200, STREAM);
    stream.send_event(&json!({ "jsonrpc": "2.0", "method": "notifications/subscriptions/acknowledged" }));
    client.end.expect("notifications/subscriptions/acknowledged");
    client.end.notify("notifications/cancelled", json!({ "requestId": id }));
    stream.await_close();
    client.finish(&scene);
    assert!(server.accept().is_err());
}

#[test]
fn a_body_that_is_cut_short_fails_its_request() {
    let scene = Scene::new();
    let (server, mut client) = start(&scene);
    let id = client.end.request("ping", json!({}));
    take(&server, "POST /mcp", 200, "Content-Type: application/json\r\nContent-Length: 99\r\n")
        .0
        .write("{\"id\":");
    assert!(client.end.response(&id)["error"]["message"].as_str().unwrap().contains("broke off"));
    client.finish(&scene);
}

#[test]
fn json_without_a_length_is_one_message_or_one_a_line() {
    let scene = Scene::new();
    let (server, mut client) = start(&scene);
    let id = client.end.request("ping", json!({}));
    let (mut body, ping) = take(&server, "POST /mcp", 200, "Content-Type: application/json\r\n");
    body.write("{\"method\":\"x/early\"}\n");
    client.end.expect("x/early");
    body.write(&format!("{:#}\n", response(&ping)));
    drop(body);
    assert_eq!(client.end.response(&id), response(&ping));
    client.finish(&scene);
}

/// The start of a session in the transport of 2024-11-05. Returns its one stream.
fn open_older_session(server: &TcpListener) -> Exchange {
    take(server, "POST /mcp", 405, "");
    let (mut stream, _) = take(server, "GET /mcp", 200, STREAM);
    stream.write("event: endpoint\ndata: /messages?s=1\n\n");
    stream.send_event(&response(&take(server, "POST /messages?s=1", 202, "").1));
    stream
}

#[test]
fn a_server_of_the_older_transport_is_spoken_to_and_found_again_after_a_break() {
    let scene = Scene::new();
    let (server, mut client) = start(&scene);
    let id = client.end.request("initialize", json!({}));
    let stream = open_older_session(&server);
    assert!(client.end.response(&id)["result"].is_object());
    let id = client.end.request("ping", json!({}));
    take(&server, "POST /messages?s=1", 202, "");
    drop(stream);
    assert!(client.end.response(&id)["error"]["message"].as_str().unwrap().contains("broke off"));

    let id = client.end.request("ping", json!({}));
    let mut stream = open_older_session(&server);
    assert_eq!(take(&server, "POST /messages?s=1", 202, "").1["method"], "notifications/initialized");
    stream.send_event(&response(&take(&server, "POST /messages?s=1", 202, "").1));
    assert!(client.end.response(&id)["result"].is_object());
    client.finish(&scene);
}

#[test]
fn an_endpoint_on_another_server_is_refused() {
    let (scene, other) = (Scene::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (server, mut client) = start(&scene);
    let id = client.end.request("initialize", json!({}));
    take(&server, "POST /mcp", 405, "");
    let elsewhere = format!("event: endpoint\ndata: http://{}/\n\n", other.local_addr().unwrap());
    take(&server, "GET /mcp", 200, STREAM).0.write(&elsewhere);
    assert!(client.end.response(&id)["error"]["message"].as_str().unwrap().contains("not its own"));
    client.finish(&scene);
}
