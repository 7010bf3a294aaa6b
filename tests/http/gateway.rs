//! `--listen` in front of `--servers`.

use serde_json::json;
use wiremock::ResponseTemplate;

use crate::listening::{ANN, BOB, Listening, Session, request};
use crate::mock::{Client, Server, header, on};
use crate::support::{Scene, eventually, mcp};

#[test]
fn clients_of_both_eras_each_get_their_own_session_at_a_remote_server() {
    let (scene, server) = (Scene::new(), Server::start());
    server.add(on("server/discover").respond_with(ResponseTemplate::new(400)));
    let entries = json!({
        "srv": { "url": server.url(), "headers": { "X-Key": "hush" } },
        "absent": { "command": scene.path("no-such-program") },
    });
    let file = scene.write("servers.json", &json!({ "mcpServers": entries }).to_string());
    let proxy = Listening::start(scene, &["--servers", &file, "--allow", "mcp__srv__read"]);

    let id = proxy.initialize(ANN).header("Mcp-Session-Id").unwrap();
    let session = Session { address: proxy.address.clone(), authorization: ANN, id };
    session.post(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).status();
    let call = request(1, "tools/call", json!({ "name": "read", "_meta": mcp::stateless_meta() }));
    let mirrored =
        [("MCP-Protocol-Version", "2026-07-28"), ("Mcp-Method", "tools/call"), ("Mcp-Name", "read")];
    let stateless = proxy.post(&[&mirrored[..], &[("Authorization", BOB)]].concat(), &call.to_string());
    for mut reply in [session.call(1, "read"), stateless] {
        let response = std::iter::repeat_with(|| reply.message()).find(|message| message["id"] == 1).unwrap();
        assert_eq!(response["result"]["content"], json!([]), "{response}");
    }
    assert_eq!(server.received("initialize").len(), 2);
    for call in server.received("tools/call") {
        assert_eq!((header(&call, "X-Key"), header(&call, "Authorization")), (Some("hush"), None));
    }

    assert_eq!(session.send("DELETE", &[], "").status(), 200);
    eventually("the remote session to end", || {
        server.requests().into_iter().find(|seen| seen.method == "DELETE")
    });
    assert_eq!(
        eventually("the session to close", || proxy.scene.events("session.closed").pop())["session"],
        "ann-1"
    );
    assert!(!json!(proxy.finish().records()).to_string().contains("hush"));
}

#[test]
fn a_remote_server_is_asked_for_each_listing_since_it_may_have_no_way_to_announce_changes() {
    let (scene, server) = (Scene::new(), Server::start());
    let entries = json!({ "mcpServers": { "srv": { "url": server.url() } } });
    let file = scene.write("servers.json", &entries.to_string());
    let mut client = Client::run(&mut scene.command(&["mcp", "--servers", &file])).initialized();
    for _ in 0..2 {
        client.ask("tools/list", json!({}));
    }
    assert_eq!(server.received("tools/list").len(), 2);
    client.finish(&scene);
}
