//! Clients of `--listen` that have sessions, as they do up to 2025-11-25.

use serde_json::{Value, json};

use crate::listening::{ANN, Listening, SHARED, complete, request};
use crate::support::{Scene, eventually, mcp};

#[test]
fn messages_keep_their_bytes_and_lose_only_line_breaks() {
    let proxy = Listening::start(Scene::new(), &[]);
    let (session, mut server) = proxy.session(SHARED);
    let asked =
        r#"{ "id":-1, "method":"x/y", "params":{"big":1180591620717411303424,"one":1.0}, "new":"\u00e9" }"#;
    let mut reply = session.send("POST", &[], asked);
    assert_eq!(server.receive_raw(), asked);
    let answered = r#"{"result":{"n":9007199254740993, "e":1E3},"id":-1}"#;
    server.send_raw(answered);
    assert_eq!(reply.next_text().unwrap(), answered);
    assert_eq!(session.send("POST", &[], "\u{feff}{\r\n\"method\": \"x/z\"\r\n}\r\n").status(), 202);
    assert_eq!(server.receive_raw(), "{\t\t\"method\": \"x/z\"\t\t}");
    proxy.finish();
}

#[test]
fn a_grant_holds_for_one_client_and_a_question_holds_up_no_other() {
    let proxy = Listening::start(Scene::new(), &[]);
    let ((first, mut first_server), (second, mut second_server)) =
        (proxy.session(SHARED), proxy.session(SHARED));
    let mut reply = first.call(1, "write");
    first.choose(&mut reply, "allow_session");
    complete(&mut first_server, &mut reply);

    let mut waiting = second.call(1, "write");
    assert_eq!(waiting.header("Content-Type").unwrap(), "text/event-stream");
    complete(&mut first_server, &mut first.call(2, "write"));
    second.choose(&mut waiting, "deny");
    assert_eq!(waiting.message()["result"]["_meta"][mcp::DECISION]["refusal"], "PermissionDenied");
    assert_eq!(waiting.next_text(), None);
    let scene = proxy.finish();
    assert_eq!(second_server.rest(), [] as [Value; 0]);
    let names: Vec<_> =
        scene.events("session.started").iter().map(|event| event["session"].clone()).collect();
    assert_eq!(names, ["http-1", "http-2"]);
}

#[test]
fn one_client_cannot_answer_anothers_question() {
    let proxy = Listening::start(Scene::new(), &[]);
    let ((asked, mut server), (other, _other_server)) = (proxy.session(ANN), proxy.session(SHARED));
    other.choose(&mut asked.call(1, "write"), "allow_once");
    eventually("the answer to be ignored", || proxy.scene.events("answer.ignored").pop());
    assert!(proxy.finish().events("approval.approved").is_empty());
    assert_eq!(server.rest(), [] as [Value; 0]);
}

#[test]
fn progress_goes_with_its_request_and_changes_go_on_the_standing_stream() {
    let proxy = Listening::start(Scene::new(), &["--allow", "mcp__srv"]);
    let (session, mut server) = proxy.session(SHARED);
    let mut standing = session.send("GET", &[], "");
    assert_eq!(standing.status(), 200);
    let params = json!({ "name": "read", "_meta": { "progressToken": "p" } });
    let mut first = session.post(&request(1, "tools/call", params));
    let call = server.expect("tools/call");
    let mut second = session.call(2, "read");
    let later = server.expect("tools/call");
    server.notify("notifications/prompts/list_changed", json!({}));
    server.notify("notifications/progress", json!({ "progressToken": "p", "progress": 1 }));
    [call, later].iter().for_each(|call| server.respond(call, json!({})));
    assert_eq!(standing.message()["method"], "notifications/prompts/list_changed");
    assert_eq!(first.message()["params"]["progress"], 1);
    assert_eq!((&first.message()["id"], &second.message()["id"]), (&json!(1), &json!(2)));
    proxy.finish();
}

#[test]
fn a_servers_request_waits_for_a_stream_to_carry_it() {
    let proxy = Listening::start(Scene::new(), &[]);
    let (session, mut server) = proxy.session(SHARED);
    let mut narrow = session.send("POST", &[("Accept", "application/json")], r#"{"id":1,"method":"ping"}"#);
    let ping = server.expect("ping");
    let id = server.request("roots/list", json!({}));
    server.respond(&ping, json!({}));
    assert_eq!(narrow.message()["id"], 1);
    assert_eq!(session.send("GET", &[], "").message()["id"], id);
    session.post(&json!({ "jsonrpc": "2.0", "id": id, "result": { "roots": [] } })).status();
    assert_eq!(server.response(&id)["result"], json!({ "roots": [] }));
    proxy.finish();
}

#[test]
fn the_members_of_a_batch_are_gated_one_by_one() {
    let proxy = Listening::start(Scene::new(), &["--allow", "mcp__srv__read", "--approvals", "none"]);
    let (session, mut server) = proxy.session(SHARED);
    let batch = json!([(1, "write"), (2, "read")].map(|(id, name)| request(
        id,
        "tools/call",
        json!({ "name": name })
    )));
    let mut reply = session.send("POST", &[("Accept", "application/json")], &batch.to_string());
    let call = server.expect("tools/call");
    server.respond(&call, json!({}));
    let responses = reply.message();
    assert_eq!((&responses[0]["result"]["isError"], &responses[1]["id"]), (&json!(true), &json!(2)));
    proxy.finish();
}

#[test]
fn a_lost_connection_withdraws_a_question_but_stops_no_running_call() {
    let proxy = Listening::start(Scene::new(), &["--allow", "mcp__srv__read"]);
    let (session, mut server) = proxy.session(SHARED);
    let running = session.call(1, "read");
    server.expect("tools/call");
    drop(running);
    let form = session.call(2, "write").message();
    eventually("the question to be withdrawn", || proxy.scene.events("approval.cancelled").pop());
    session
        .post(&json!({ "jsonrpc": "2.0", "id": form["id"], "result": mcp::choose("allow_once") }))
        .status();
    eventually("the answer to be ignored", || proxy.scene.events("answer.ignored").pop());
    proxy.finish();
    assert_eq!(server.rest(), [] as [Value; 0]);
}

#[test]
fn a_cancelled_request_ends_its_stream_and_an_id_in_use_is_refused() {
    let proxy = Listening::start(Scene::new(), &["--allow", "mcp__srv"]);
    let (session, mut server) = proxy.session(SHARED);
    let mut reply = session.call(1, "read");
    server.expect("tools/call");
    assert_eq!(session.call(1, "read").status(), 400);
    let cancel =
        json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } });
    assert_eq!(session.post(&cancel).status(), 202);
    assert_eq!(server.receive(), cancel);
    assert_eq!(reply.next_text(), None);
    proxy.finish();
}

#[test]
fn a_server_that_stops_fails_its_calls_and_ends_only_its_session() {
    let proxy = Listening::start(Scene::new(), &["--allow", "mcp__srv"]);
    let ((session, mut server), (other, mut other_server)) = (proxy.session(SHARED), proxy.session(SHARED));
    let mut reply = session.call(1, "read");
    server.expect("tools/call");
    server.close();
    assert!(reply.message()["error"]["message"].as_str().unwrap().contains("exited"));
    eventually("the session to end", || (session.call(2, "read").status() == 404).then_some(()));
    complete(&mut other_server, &mut other.call(1, "read"));
    proxy.finish();
}

#[test]
fn delete_ends_the_session_its_questions_and_its_server() {
    let proxy = Listening::start(Scene::new(), &[]);
    let (session, mut server) = proxy.session(ANN);
    let mut waiting = session.call(1, "write");
    waiting.message();
    assert_eq!(session.send("DELETE", &[], "").status(), 200);
    assert_eq!(session.call(2, "write").status(), 404);
    assert_eq!(server.rest(), [] as [Value; 0]);
    let closed = eventually("the session to close", || proxy.scene.events("session.closed").pop());
    assert_eq!(closed["session"], "ann-1");
    assert_eq!(proxy.finish().events("approval.cancelled").len(), 1);
}

#[test]
fn an_idle_session_ends_with_its_server() {
    let proxy = Listening::start(Scene::new(), &["--idle-timeout", "50ms"]);
    let mut reply = proxy.initialize(SHARED);
    let mut server = proxy.servers.accept();
    let handshake = server.expect("initialize");
    server.respond(&handshake, json!({}));
    let id = reply.header("Mcp-Session-Id").unwrap();
    assert_eq!(server.rest(), [] as [Value; 0]);
    assert_eq!(
        proxy.post(&[("Authorization", SHARED), ("Mcp-Session-Id", &id)], r#"{"method":"x"}"#).status(),
        404
    );
    proxy.finish();
}

#[test]
fn a_refused_handshake_leaves_no_session() {
    let proxy = Listening::start(Scene::new(), &[]);
    let mut reply = proxy.initialize(SHARED);
    let mut server = proxy.servers.accept();
    server.expect("initialize");
    server.send(&json!({ "jsonrpc": "2.0", "id": 0, "error": { "code": -32602, "message": "no" } }));
    assert_eq!((reply.header("Mcp-Session-Id"), &reply.message()["error"]["message"]), (None, &json!("no")));
    assert_eq!(server.rest(), [] as [Value; 0]);
    proxy.finish();
}

#[test]
fn a_signal_answers_every_open_request() {
    let proxy = Listening::start(Scene::new(), &["--allow", "mcp__srv__read"]);
    let (session, mut server) = proxy.session(SHARED);
    let mut running = session.call(1, "read");
    server.expect("tools/call");
    let mut waiting = session.call(2, "write");
    waiting.message();
    proxy.finish();
    for (reply, id) in [(&mut running, 1), (&mut waiting, 2)] {
        let response =
            std::iter::repeat_with(|| reply.message()).find(|message| message["id"] == id).unwrap();
        assert!(response["error"].is_object() || response["result"]["isError"] == true, "{response}");
    }
}

#[test]
fn a_recording_serves_the_calls_of_each_client_though_their_ids_were_the_same() {
    let proxy = Listening::start(Scene::new(), &["--allow", "mcp__srv"]);
    let calls = ["read", "write"].map(|tool| {
        let (session, mut server) = proxy.session(SHARED);
        let reply = session.call(1, tool);
        (tool, reply, server.expect("tools/call"), server)
    });
    for (tool, mut reply, call, mut server) in calls {
        server.respond(&call, json!({ "content": [], "from": tool }));
        reply.message();
    }
    let scene = proxy.finish();
    for tool in ["read", "write"] {
        let input = scene.write("input", &request(7, "tools/call", json!({ "name": tool })).to_string());
        let mut command = scene.command(&["replay", "--serve"]);
        let output = command.stdin(std::fs::File::open(input).unwrap()).output().unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["result"]["from"], tool);
    }
}
