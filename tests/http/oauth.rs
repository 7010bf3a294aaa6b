//! Signing in to a remote server, and what becomes of the tokens.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;
use wiremock::matchers::{self, body_string_contains, path};
use wiremock::{Mock, Request, ResponseTemplate};

use crate::mock::{Client, Server, header, on};
use crate::plain::Exchange;
use crate::support::{Process, Scene};

fn json_of(value: Value) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(value)
}

/// A server that is its own authorization server, and takes the tokens that it issues.
fn protected_server() -> Server {
    let server = Server::start();
    let origin = server.origin();
    let challenge = format!("Bearer resource_metadata=\"{origin}/about\", scope=\"read\"");
    let lacks_token = |request: &Request| {
        !matches!(header(request, "Authorization"), Some("Bearer hush-1" | "Bearer hush-2"))
    };
    let refusal = ResponseTemplate::new(401).insert_header("WWW-Authenticate", challenge);
    server.add(Mock::given(path("/mcp")).and(lacks_token).respond_with(refusal));
    let about = json!({ "resource": server.url(), "authorization_servers": [origin] });
    server.add(Mock::given(path("/about")).respond_with(json_of(about)));
    server.add(Mock::given(path("/.well-known/oauth-authorization-server")).respond_with(json_of(json!({
        "issuer": origin,
        "authorization_endpoint": format!("{origin}/authorize"),
        "token_endpoint": format!("{origin}/token"),
        "registration_endpoint": format!("{origin}/register"),
        "response_types_supported": ["code"],
        "code_challenge_methods_supported": ["S256"],
    }))));
    let client = json!({ "client_id": "registered", "client_secret": "hush-secret", "redirect_uris": [] });
    server.add(Mock::given(path("/register")).respond_with(json_of(client)));
    for (grant, token) in [("code=granted", "hush-1"), ("refresh_token=hush-refresh", "hush-2")] {
        let tokens = json!({ "access_token": token, "token_type": "Bearer", "expires_in": 3600, "refresh_token": "hush-refresh" });
        server
            .add(Mock::given(path("/token")).and(body_string_contains(grant)).respond_with(json_of(tokens)));
    }
    server
}

fn token_requests(server: &Server) -> Vec<Request> {
    server.requests().into_iter().filter(|request| request.url.path() == "/token").collect()
}

fn token_file(server: &Server) -> String {
    format!("state/oauth/{}.json", hex::encode(Sha256::digest(server.url())))
}

fn with_expired_token(server: &Server) -> Scene {
    let scene = Scene::new();
    scene.write(
        &token_file(server),
        &include_str!("fixtures/tokens-v1.json").replace("ORIGIN", &server.origin()),
    );
    scene
}

/// Plays the browser, which returns with `query`. Gives the query of the page, and what went wrong if anything did.
fn log_in(
    scene: &Scene,
    server: &Server,
    options: &[&str],
    query: &str,
) -> (HashMap<String, String>, Option<String>) {
    let mut command = scene.command(&["login", &server.url(), "--no-browser"]);
    let mut process =
        Process(command.args(options).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
    let mut said = BufReader::new(process.0.stderr.take().unwrap());
    let page = Url::parse(&said.by_ref().lines().nth(1).unwrap().unwrap()).unwrap();
    let asked: HashMap<_, _> = page.query_pairs().into_owned().collect();
    let back = Url::parse(&asked["redirect_uri"]).unwrap();
    let visit = |query: &str| {
        Exchange::request(back.authority(), &format!("GET {}?{query}", back.path()), &[], "").status()
    };
    assert_eq!(visit("code=forged&state=guessed"), 400);
    assert_eq!(visit(&format!("{query}&state={}", asked["state"])), 200);
    let failure = (!process.wait().success()).then(|| std::io::read_to_string(said).unwrap());
    (asked, failure)
}

#[track_caller]
fn remedy(response: &Value) -> &str {
    assert_eq!(response["error"]["data"]["refusal"], "AuthRequired", "{response}");
    response["error"]["message"].as_str().unwrap()
}

#[test]
fn a_running_proxy_says_how_to_sign_in_and_then_uses_the_private_tokens() {
    let (scene, server) = (Scene::new(), protected_server());
    let mut client = Client::of(&scene, &server.url(), &[]);
    assert!(
        remedy(&client.ask("initialize", json!({}))).contains(&format!("countersign login {}", server.url()))
    );

    let (asked, failure) = log_in(&scene, &server, &[], "code=granted");
    assert_eq!(failure, None);
    assert_eq!(
        ["resource", "scope", "code_challenge_method"].map(|key| &asked[key]),
        [&server.url(), "read", "S256"]
    );
    let mode = |path: &str| std::fs::metadata(scene.path(path)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("state/oauth"), mode(&token_file(&server))), (0o700, 0o600));
    let mut client = client.initialized();
    assert!(client.call("read")["result"].is_object());

    assert!(scene.output(&["logout", &server.url()]).status.success());
    remedy(&client.call("read"));
    assert!(!client.finish(&scene).contains("hush"));
}

#[test]
fn a_token_that_the_server_turns_away_is_refreshed() {
    let (scene, server) = (Scene::new(), protected_server());
    log_in(&scene, &server, &[], "code=granted");
    let mut client = Client::of(&scene, &server.url(), &[]).initialized();
    server.add(
        Mock::given(matchers::header("Authorization", "Bearer hush-1"))
            .respond_with(ResponseTemplate::new(401)),
    );
    assert!(client.call("read")["result"].is_object());
    assert_eq!(header(&server.received("tools/call")[0], "Authorization"), Some("Bearer hush-2"));
    assert!(!client.finish(&scene).contains("hush"));
}

#[test]
fn an_expired_token_is_refreshed_once_for_all_requests_and_proxies() {
    let server = protected_server();
    let scene = with_expired_token(&server);
    let mut clients = [(); 2].map(|()| Client::of(&scene, &server.url(), &[]));
    for client in &mut clients {
        (0..3).for_each(|_| drop(client.end.request("ping", json!({}))));
    }
    for client in &mut clients {
        (0..3).for_each(|_| assert!(client.end.receive()["result"].is_object()));
    }
    let [refresh] = &token_requests(&server)[..] else { panic!("not refreshed just once") };
    assert!(header(refresh, "Authorization").unwrap().starts_with("Basic "));
    assert_eq!(server.received("ping").len(), 6);
}

#[test]
fn a_refresh_that_fails_keeps_the_tokens_and_one_that_is_refused_asks_for_a_sign_in() {
    let server = protected_server();
    let scene = with_expired_token(&server);
    let mut client = Client::of(&scene, &server.url(), &[]);
    let refused = ResponseTemplate::new(400).set_body_json(json!({ "error": "invalid_grant" }));
    for (answer, words, is_kept) in
        [(ResponseTemplate::new(503), "refresh failed", true), (refused, "countersign login", false)]
    {
        server.add(Mock::given(path("/token")).respond_with(answer).with_priority(1).up_to_n_times(1));
        let response = client.ask("ping", json!({}));
        assert!(remedy(&response).contains(words), "{response}");
        assert_eq!(std::fs::exists(scene.path(&token_file(&server))).unwrap(), is_kept);
    }
    assert!(!client.finish(&scene).contains("hush"));
}

#[test]
fn a_missing_scope_is_named_and_joins_those_granted_before() {
    let server = protected_server();
    let scene = with_expired_token(&server);
    let challenge = "Bearer error=\"insufficient_scope\", scope=\"write $(x)\"";
    server
        .add(on("x/y").respond_with(ResponseTemplate::new(403).insert_header("WWW-Authenticate", challenge)));
    let mut client = Client::of(&scene, &server.url(), &[]);
    assert!(remedy(&client.ask("x/y", json!({}))).contains("--scope='write $(x)'"));
    let (asked, _) = log_in(&scene, &server, &["--scope=write", "--client-id", "mine"], "code=granted");
    assert_eq!([&asked["scope"], &asked["client_id"]], ["read write", "mine"]);
}

#[test]
fn a_sign_in_that_is_refused_or_comes_from_another_issuer_stores_nothing() {
    let (scene, server) = (Scene::new(), protected_server());
    for (query, words) in
        [("error=access_denied", "access_denied"), ("code=granted&iss=https://other.example", "issuer")]
    {
        let failure = log_in(&scene, &server, &[], query).1.unwrap();
        assert!(failure.contains(words), "{failure}");
    }
    assert!(
        token_requests(&server).is_empty() && !std::fs::exists(scene.path(&token_file(&server))).unwrap()
    );
}

#[test]
fn a_server_without_oauth_is_named_as_such() {
    let server = Server::start();
    let output = Scene::new().output(&["login", &server.url(), "--no-browser"]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("does not offer OAuth"), "{output:?}");
}
