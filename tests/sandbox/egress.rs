//! The egress proxy, with the test as both the confined client and the server on loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::support::{PATIENCE, Run, Scene, acp, eventually, mcp};
use crate::{confined, confined_agent};

/// The address is admitted, but the name `localhost` is on no list.
const UNLISTED: &str = "network.allow = ['127.0.0.1']\n";

fn server() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

fn send(run: &Run, text: &str) -> TcpStream {
    let address = std::fs::read_to_string(run.scene.path("proxy")).unwrap();
    let mut stream = TcpStream::connect(address.strip_prefix("http://").unwrap()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

fn tunnel(run: &Run, host: &str, port: u16) -> TcpStream {
    send(run, &format!("CONNECT {host}:{port} HTTP/1.1\r\n\r\n"))
}

fn head(stream: &mut TcpStream) -> String {
    let mut text = Vec::new();
    while !text.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        text.extend(byte);
    }
    String::from_utf8(text).unwrap()
}

fn status(stream: &mut TcpStream) -> String {
    head(stream)[9..12].to_owned()
}

fn assert_unreached(listener: &TcpListener) {
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn a_request_and_a_tunnel_reach_an_allowed_host() {
    let (listener, port) = server();
    let run = confined(Scene::new().with_policy(&format!("network.allow = ['127.0.0.1:{port}']")), &["mcp"]);
    let mut client = send(&run, &format!("GET http://127.0.0.1:{port}/a?b HTTP/1.1\r\nHost: other\r\n\r\n"));
    let (mut far, _) = listener.accept().unwrap();
    assert_eq!(
        head(&mut far),
        format!("GET /a?b HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nConnection: close\r\n\r\n")
    );
    far.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    assert_eq!(status(&mut client), "204");

    let mut client = tunnel(&run, "127.0.0.1", port);
    assert_eq!(status(&mut client), "200");
    client.write_all(b"anything\r\n\r\n").unwrap();
    assert_eq!(head(&mut listener.accept().unwrap().0), "anything\r\n\r\n");
    assert_eq!(run.finish().events("permission.allowed").len(), 2);
}

#[test]
fn a_block_reaches_the_client_the_orchestrator_and_the_journal_under_one_id() {
    let (listener, port) = server();
    let (mut run, _) = confined_agent(Scene::new().with_policy("network.allow = ['*']"), &[]);
    let mut reply = String::new();
    tunnel(&run, "127.0.0.1", port).read_to_string(&mut reply).unwrap();
    let meta = acp::failure(&mut run)["update"]["_meta"].take();
    assert_eq!(meta[acp::DECISION]["network_destination"], "127.0.0.1");
    assert!(
        reply.starts_with("HTTP/1.1 403 Blocked by network policy")
            && reply.contains(meta[acp::ID].as_str().unwrap()),
        "{reply}"
    );
    assert_eq!(run.finish().life_of(&meta[acp::ID]), ["permission.denied"]);
    assert_unreached(&listener);
}

#[test]
fn connections_to_an_unlisted_host_share_one_question_and_once_keeps_nothing() {
    let (_listener, port) = server();
    let (mut run, _) = confined_agent(Scene::new().with_policy(UNLISTED), &[]);
    let mut clients = [(); 3].map(|()| tunnel(&run, "localhost", port));
    eventually("all three to wait", || (run.scene.events("connection.changed").len() == 3).then_some(()));
    run.client.expect(acp::UPDATE);
    let prompt = acp::answer(&mut run, "allow_once");
    assert_eq!(prompt["params"]["toolCall"]["title"], format!("Network: tcp://localhost:{port}"));
    assert_eq!(clients.each_mut().map(status), ["200"; 3]);
    run.client.expect(acp::UPDATE);

    let mut later = tunnel(&run, "localhost", port);
    run.client.expect(acp::UPDATE);
    acp::answer(&mut run, "deny");
    assert_eq!(status(&mut later), "403");
    run.finish();
}

#[test]
fn approving_a_command_grants_no_network_but_approving_a_fetch_does() {
    let (_listener, port) = server();
    let (mut run, _) = confined_agent(Scene::new().with_policy(UNLISTED), &[]);
    let url = format!("http://localhost:{port}/");
    let id = acp::ask(&mut run, acp::shell("a", &format!("curl {url}")));
    acp::answer(&mut run, "allow_session");
    assert_eq!(acp::heard(&mut run, &id), "yes");
    let mut client = tunnel(&run, "localhost", port);
    run.client.expect(acp::UPDATE);
    acp::answer(&mut run, "deny");
    assert_eq!(status(&mut client), "403");
    acp::failure(&mut run);

    let id = acp::ask(&mut run, json!({ "toolCallId": "b", "kind": "fetch", "rawInput": { "url": url } }));
    acp::answer(&mut run, "allow_once");
    assert_eq!(acp::heard(&mut run, &id), "yes");
    assert_eq!(status(&mut tunnel(&run, "localhost", port)), "200");
    run.finish();
}

#[test]
fn an_mcp_client_is_asked_about_its_servers_connection_and_hanging_up_withdraws_the_question() {
    let (listener, port) = server();
    let mut run = confined(Scene::new().with_policy(UNLISTED), &["mcp"]);
    mcp::initialize(&mut run.client, &mut run.far, json!({ "elicitation": {} }));
    let client = tunnel(&run, "localhost", port);
    run.client.expect("elicitation/create");
    drop(client);
    run.client.expect("notifications/cancelled");
    assert_unreached(&listener);

    let mut client = tunnel(&run, "localhost", port);
    let form = run.client.expect("elicitation/create");
    run.client.respond(&form, mcp::choose("allow_session"));
    assert_eq!([status(&mut client), status(&mut tunnel(&run, "localhost", port))], ["200"; 2]);
    run.finish();
}

#[test]
fn with_nobody_to_ask_an_unlisted_host_is_refused_at_once() {
    let (listener, port) = server();
    let run = confined(Scene::new().with_policy(UNLISTED), &["mcp"]);
    assert_eq!(status(&mut tunnel(&run, "localhost", port)), "403");
    assert_unreached(&listener);
    run.finish();
}

#[test]
fn the_hosts_of_an_agents_profile_pass_where_unlisted_ones_do_not() {
    let ((_own, own_port), (other, other_port)) = (server(), server());
    let scene = Scene::new().with_policy(&format!("{UNLISTED}network.unlisted = 'deny'"));
    let profile = scene
        .write("mine.toml", &format!("version = 1\nname = 'mine'\nsandbox.hosts = ['localhost:{own_port}']"));
    let (run, _) = confined_agent(scene, &["--agent", &profile, "--mode", "dontAsk"]);
    assert_eq!(status(&mut tunnel(&run, "localhost", own_port)), "200");
    assert_eq!(status(&mut tunnel(&run, "localhost", other_port)), "403");
    assert_unreached(&other);
    run.finish();
}

#[test]
fn what_is_not_a_proxy_request_gets_a_plain_refusal() {
    let run = confined(Scene::new().with_policy("[network]"), &["mcp"]);
    for text in
        ["\u{5}\u{1}\0", "GET / HTTP/1.1\r\n\r\n", &format!("GET / HTTP/1.1\r\nA: {}", "a".repeat(70_000))]
    {
        assert_eq!(status(&mut send(&run, text)), "400");
    }
    run.finish();
}
