//! Whom the hub lets in.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::served::{Hub, answer, request};
use crate::support::{Scene, mcp};
use crate::{complaint, headless};

#[test]
fn an_answer_without_the_token_or_from_another_site_changes_nothing() {
    let mut run = headless(Scene::new(), &[]);
    let hub = Hub::start(&run.scene, &[]);
    mcp::call(&mut run.client, "write", json!({}));
    let (body, bearer) = (request("approvals.answer", answer(&hub.entry(), "allow_once")), hub.bearer());
    for (headers, status) in [
        (String::new(), 401),
        ("Authorization: Bearer wrong\r\n".to_owned(), 401),
        ("Sec-WebSocket-Protocol: countersign, countersign.token.00\r\n".to_owned(), 401),
        (format!("Origin: http://other.example\r\n{bearer}"), 403),
        (format!("Origin: null\r\n{bearer}"), 403),
        (format!("Host: rebound.example\r\n{bearer}"), 403),
    ] {
        assert_eq!(hub.http("POST /rpc", &headers, &body).0, status, "{headers}");
    }
    assert_eq!(hub.http(&format!("POST /rpc?token={}", hub.token), "", &body).0, 401);
    assert_eq!(hub.http("GET /rpc", "Upgrade: websocket\r\n", "").0, 401);
    run.assert_quiet();
    hub.entry();
}

#[test]
fn its_own_token_is_private_lasts_and_stays_out_of_logs() {
    let scene = Scene::new();
    let hub = Hub::start(&scene, &[]);
    assert!(hub.address.starts_with("127.0.0.1:") && !hub.banner.contains(&hub.token), "{}", hub.banner);
    assert_eq!(
        std::fs::metadata(scene.path("state/serve-token")).unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert_eq!(Hub::start(&scene, &[]).token, hub.token);
}

#[test]
fn a_named_token_signs_its_answers_and_a_given_host_is_served() {
    let mut run = headless(Scene::new(), &[]);
    let tokens = run.scene.write("tokens", "\u{feff}# who may approve\r\nlaptop first\r\nphone second\r\n");
    let hub = Hub::start(&run.scene, &["--token-file", &tokens, "--allow-host", "gate.example"]);
    let call = mcp::call(&mut run.client, "write", json!({}));
    let headers = format!("Host: gate.example\r\nOrigin: https://gate.example\r\n{}", hub.bearer());
    assert_eq!(
        hub.http("POST /rpc", &headers, &request("approvals.answer", answer(&hub.entry(), "deny"))).0,
        200
    );
    mcp::denial(&mut run.client, &call);
    assert_eq!(run.finish().events("approval.denied")[0]["by"], "api:phone");
}

#[test]
fn it_does_not_start_without_a_token() {
    let scene = Scene::new();
    let said = complaint(&scene, &["serve", "--listen", "0", "--token-file", &scene.write("tokens", "\n")]);
    assert!(said.contains("it holds no token"), "{said}");
}

#[test]
fn the_page_cannot_be_framed_or_run_foreign_scripts() {
    let (status, page) = Hub::start(&Scene::new(), &[]).http("GET /", "", "");
    assert_eq!(status, 200);
    assert!(page.contains("frame-ancestors 'none'") && page.contains("script-src 'self';"), "{page}");
}
