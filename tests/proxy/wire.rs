//! What the proxy has no reason to change, it does not.

use serde_json::json;

use crate::support::{Run, Scene, acp, mcp};

const ODD: &str = r#""big":1180591620717411303424,"one":1.0,"text":"\u00e9\/","z":{ "b":1,"a":[ ] }"#;

fn both_protocols() -> [Run; 2] {
    [mcp::session(Scene::new(), &[]), acp::session(Scene::new(), &[])]
}

#[test]
fn ungated_messages_pass_byte_for_byte_in_both_directions() {
    for mut run in both_protocols() {
        for id in ["-1", "1180591620717411303424", r#""a\u0062""#, "1.5"] {
            let request =
                format!(r#" {{"method":"x/y", "extra":true,"id":{id},"params":{{{ODD}}},"jsonrpc":"2.0"}} "#);
            let response = format!("{{\"result\":{{{ODD}}},\"id\":{id}}}\r");
            // Both sides have the same id open at once.
            for line in [request, response] {
                run.client.send_raw(&line);
                assert_eq!(run.far.receive_raw(), line);
                run.far.send_raw(&line);
                assert_eq!(run.client.receive_raw(), line);
            }
        }
        run.finish();
    }
}

#[test]
fn a_forwarded_call_gains_its_id_and_keeps_the_text_of_the_rest() {
    let mut run = mcp::session(Scene::new(), &["--allow", "mcp__srv"]);
    let line = |meta: &str| {
        format!(
            r#"{{"id":7,"x":1.0,"method":"tools/call","params":{{"name":"read","arguments":{{{ODD}}},"_meta":{{"k":2.50{meta}}}}}}}"#
        )
    };
    run.client.send_raw(line(""));
    let forwarded = run.far.receive_raw();
    let id = run.finish().events("permission.allowed")[0]["id"].clone();
    assert_eq!(forwarded, line(&format!(r#","countersign/id":{id}"#)));
}

#[test]
fn calls_and_other_messages_keep_their_order() {
    let mut run = mcp::session(Scene::new(), &["--allow", "mcp__srv"]);
    let message = |id: u64| match id % 2 {
        0 => json!({ "id": id, "method": "tools/call", "params": { "name": "read" } }),
        _ => json!({ "id": id, "method": "ping" }),
    };
    run.client.send_raw((0..500).map(|id| message(id).to_string()).collect::<Vec<_>>().join("\n"));
    (0..500).for_each(|id| assert_eq!(run.far.receive()["id"], id));
    run.finish();
}

#[test]
fn a_message_of_several_mebibytes_passes_whole() {
    let mut run = mcp::session(Scene::new(), &["--allow", "mcp__srv"]);
    let text = "é".repeat(3 << 19);
    let id = mcp::call(&mut run.client, "read", json!({ "text": text }));
    let forwarded = run.far.expect("tools/call");
    run.far.respond(&forwarded, forwarded["params"]["arguments"].clone());
    assert!(run.client.response(&id)["result"]["text"] == text);
    run.finish();
}

#[test]
fn a_batch_with_nothing_gated_passes_whole() {
    for mut run in both_protocols() {
        let requests = r#"[ {"id":1,"method":"ping"} , {"method":"x"} ]"#;
        run.client.send_raw(requests);
        assert_eq!(run.far.receive_raw(), requests);
        run.far.send_raw(r#"[{"id":1,"result":{}}]"#);
        assert_eq!(run.client.receive_raw(), r#"[{"id":1,"result":{}}]"#);
        run.finish();
    }
}

#[test]
fn members_of_a_batch_are_gated_one_by_one() {
    let mut run = mcp::session(Scene::new(), &["--allow", "mcp__srv__read", "--deny", "mcp__srv__write"]);
    let call = |id: u64, name: &str| json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": { "name": name } });
    run.client
        .send(&json!([call(1, "write"), call(2, "read"), { "jsonrpc": "2.0", "id": 3, "method": "ping" }]));
    mcp::denial(&mut run.client, &json!(1));
    assert_eq!([run.far.receive()["id"].take(), run.far.receive()["id"].take()], [2, 3]);
    run.finish();
}

#[test]
fn a_cancellation_of_a_forwarded_call_reaches_the_server_with_the_same_id() {
    let mut run = mcp::session(Scene::new(), &["--allow", "mcp__srv"]);
    let id = mcp::call(&mut run.client, "read", json!({}));
    assert_eq!(run.far.expect("tools/call")["id"], id);
    run.client.notify("notifications/cancelled", json!({ "requestId": id }));
    assert_eq!(run.far.expect("notifications/cancelled")["params"]["requestId"], id);
    run.finish();
}
