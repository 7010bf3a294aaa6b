//! Which tokens a hub accepts, and the two ways to get one.

use std::collections::HashMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::hub::Hub;
use crate::provider::{Provider, now};
use crate::support::{Scene, eventually, mcp};
use crate::{assert_says, complaint};

fn list(hub: &Hub, token: &str) -> Result<Value, String> {
    hub.post("/rpc", token, "approvals.list", json!({}))
}

fn header<'a>(response: &'a str, name: &str) -> &'a str {
    response.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).expect(response)
}

/// What the browser would take to the provider, and its cookie.
fn begin(hub: &Hub, path: &str) -> (HashMap<String, String>, String) {
    let response = hub.get(path).1;
    let query = url::Url::parse(header(&response, "location")).unwrap().query_pairs().into_owned().collect();
    (query, format!("Cookie: {}", header(&response, "set-cookie").split(';').next().unwrap()))
}

#[test]
fn each_bad_token_is_refused_by_its_cause() {
    let provider = Provider::start();
    let hub = provider.hub();
    let good = provider.token(json!({}));
    let with_algorithm = |name: &str, signature: &str| {
        let header = BASE64.encode(json!({ "alg": name, "kid": "1" }).to_string());
        format!("{header}.{}.{signature}", good.split('.').nth(1).unwrap())
    };
    for (token, cause) in [
        (provider.token(json!({ "exp": now() - 1 })), "has expired"),
        (provider.token(json!({ "auth_time": now() + 3000 })), "in the future"),
        (provider.token(json!({ "aud": "another" })), "another audience"),
        (provider.token(json!({ "aud": ["page", "another"], "azp": "another" })), "another audience"),
        (provider.token(json!({ "aud": ["page", "another"], "azp": "page" })), "another audience"),
        (provider.token(json!({ "nbf": now() + 3000 })), "in the future"),
        (provider.token(json!({ "iss": "https://another.test" })), "another issuer"),
        (provider.token(json!({ "groups": ["guests"] })), "not one of this hub's approvers"),
        (provider.signed(json!({}), 1, 2), "badly signed"),
        (provider.signed(json!({}), 2, 2), "badly signed"),
        (with_algorithm("none", ""), "badly signed"),
        (with_algorithm("HS256", "AAAA"), "badly signed"),
        ("rubbish".to_owned(), "neither an ID token"),
        (provider.token(json!({ "name": 1 })), "neither an ID token"),
    ] {
        let refusal = list(&hub, &token).unwrap_err();
        assert_says(&refusal, "401");
        assert_says(&refusal, cause);
        assert!(!hub.scene.stderr().contains(&token));
    }
    assert_eq!(list(&hub, &good), Ok(json!([])));
    assert_eq!(list(&hub, &provider.token(json!({ "email_verified": "true" }))), Ok(json!([])));
}

#[test]
fn a_claim_of_a_persons_profile_names_no_group() {
    let provider = Provider::start();
    let options = ["--oidc-client-id=page", "--approver=group:staff", "--oidc-groups-claim=nickname"];
    let hub = Hub::start(&[&["--oidc-issuer", &provider.url()], options.as_slice()].concat());
    let refusal = list(&hub, &provider.token(json!({ "nickname": "staff" }))).unwrap_err();
    assert_says(refusal, "not one of this hub's approvers");
}

#[test]
fn a_new_key_works_at_once_and_the_withdrawn_one_stops() {
    let provider = Provider::start();
    let hub = provider.hub();
    let open = hub.socket(&provider.token(json!({})));
    open.list().unwrap();
    provider.publish(&[2]);
    list(&hub, &provider.signed(json!({}), 2, 2)).unwrap();
    assert_says(open.list().unwrap_err(), "badly signed");
    assert_says(list(&hub, &provider.token(json!({}))).unwrap_err(), "badly signed");
}

#[test]
fn nobody_gets_in_until_the_provider_can_be_reached() {
    let provider = Provider::start();
    provider.fail();
    let (hub, token) = (provider.hub(), provider.token(json!({})));
    assert_says(list(&hub, &token).unwrap_err(), "the OpenID provider cannot be used");
    assert_eq!(hub.get("/auth/login").0, 503);
    provider.publish(&[1]);
    list(&hub, &token).unwrap();
}

#[test]
fn a_socket_is_of_no_use_once_its_token_has_expired() {
    let provider = Provider::start();
    let hub = provider.hub();
    let socket = hub.socket(&provider.token(json!({ "exp": now() + 10 })));
    assert_says(eventually("the token to expire", || socket.list().err()), "has expired");
}

#[test]
fn a_browser_signs_in_with_pkce_and_only_in_its_own_attempt() {
    let provider = Provider::start();
    let hub = provider.hub();
    let ((query, cookie), (other, other_cookie)) =
        (begin(&hub, "/auth/login"), begin(&hub, "/auth/login?afresh"));
    assert_eq!((other["prompt"].as_str(), other["max_age"].as_str()), ("login", "0"));
    assert_eq!(query["redirect_uri"], format!("{}/auth/callback", hub.url()));
    let token = provider.token(json!({ "nonce": query["nonce"] }));
    provider.issue(&token);
    let back = |state: &str, cookie: &str| {
        hub.http(&format!("GET /auth/callback?code=c&state={state}"), cookie, "").1
    };

    assert_says(back(&query["state"], &other_cookie), "not the sign-in that was begun");
    assert_says(back(&other["state"], &other_cookie), "not the sign-in that was begun");
    assert_eq!(header(&back(&query["state"], &cookie), "location"), format!("/#token={token}"));
    let verifier = &provider.form("/token")["code_verifier"];
    assert_eq!(BASE64.encode(Sha256::digest(verifier)), query["code_challenge"]);
}

fn offer_device_flow(provider: &Provider) {
    let address = format!("{}/confirm", provider.url());
    let begun =
        json!({ "device_code": "d", "user_code": "ABCD", "verification_uri": address, "expires_in": 60 });
    provider.respond("/device", 200, begun);
}

#[test]
fn an_approver_signs_in_at_a_terminal_and_the_journal_names_them() {
    let (provider, laptop) = (Provider::start(), Scene::new());
    let hub = provider.hub();
    let (url, mut run) = (hub.url(), hub.worker(Scene::new(), &[]));
    let request = mcp::call(&mut run.client, "write", json!({}));
    let id = hub.entry()["id"].as_str().unwrap().to_owned();
    assert_says(complaint(&laptop, &["approvals", "allow", &id, "--hub", &url]), "have not signed in");

    offer_device_flow(&provider);
    provider.issue(
        &provider.token(json!({ "aud": "terminal", "email": "u1@corp.test", "email_verified": true })),
    );
    assert_says(laptop.printed(&["approvals", "login", "--hub", &url]), "as oidc:u1@corp.test");
    assert_eq!(provider.form("/device")["client_id"], "terminal");
    assert_says(laptop.printed(&["approvals", "list", "--hub", &url]), &id);
    laptop.printed(&["approvals", "allow", &id, "--hub", &url]);
    mcp::complete(&mut run.client, &mut run.far, &request);

    let approved = run.finish().events("approval.approved").remove(0);
    assert_eq!([&approved["by"], &approved["identity"]["subject"]], ["oidc:u1@corp.test", "u1"]);
    assert_eq!(approved["identity"]["issuer"], provider.url());
    laptop.printed(&["approvals", "logout", "--hub", &url]);
    assert_says(complaint(&laptop, &["approvals", "list", "--hub", &url]), "have not signed in");
}

#[test]
fn a_sign_in_that_the_person_refuses_says_so() {
    let provider = Provider::start();
    let hub = provider.hub();
    offer_device_flow(&provider);
    provider.respond("/token", 400, json!({ "error": "access_denied" }));
    assert_says(complaint(&Scene::new(), &["approvals", "login", "--hub", &hub.url()]), "access_denied");
}
