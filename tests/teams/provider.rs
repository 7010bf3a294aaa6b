//! A mock OpenID provider, whose keys and tokens a test controls.

use std::collections::HashMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ed25519_dalek::{Signer, SigningKey};
use serde_json::{Value, json};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers};

use crate::hub::{Hub, RUNTIME};

pub struct Provider(MockServer);

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

fn key(number: u8) -> SigningKey {
    SigningKey::from_bytes(&[number; 32])
}

impl Provider {
    /// It has the key numbered 1.
    pub fn start() -> Self {
        let provider = Self(RUNTIME.block_on(MockServer::builder().start()));
        provider.publish(&[1]);
        provider
    }

    pub fn url(&self) -> String {
        self.0.uri()
    }

    /// A hub for the members of `staff`.
    pub fn hub(&self) -> Hub {
        Hub::start(&[
            "--oidc-issuer",
            &self.url(),
            "--oidc-client-id=page",
            "--oidc-device-client-id=terminal",
            "--approver=group:staff",
        ])
    }

    /// From now on it answers 404 to everything.
    pub fn fail(&self) {
        RUNTIME.block_on(self.0.reset());
    }

    pub fn publish(&self, keys: &[u8]) {
        self.fail();
        let at = |path: &str| format!("{}/{path}", self.url());
        let metadata = json!({
            "issuer": self.url(),
            "authorization_endpoint": at("authorize"),
            "token_endpoint": at("token"),
            "device_authorization_endpoint": at("device"),
            "jwks_uri": at("keys"),
            "response_types_supported": ["code"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["EdDSA"],
        });
        let public = |number: &u8| {
            let point = BASE64.encode(key(*number).verifying_key());
            json!({ "kty": "OKP", "crv": "Ed25519", "use": "sig", "kid": number.to_string(), "x": point })
        };
        self.respond("/.well-known/openid-configuration", 200, metadata);
        self.respond("/keys", 200, json!({ "keys": keys.iter().map(public).collect::<Vec<_>>() }));
    }

    pub fn respond(&self, path: &str, status: u16, body: Value) {
        let response = ResponseTemplate::new(status).set_body_json(body);
        RUNTIME.block_on(Mock::given(matchers::path(path)).respond_with(response).mount(&self.0));
    }

    pub fn issue(&self, token: &str) {
        self.respond(
            "/token",
            200,
            json!({ "access_token": "unused", "token_type": "Bearer", "id_token": token }),
        );
    }

    /// The last form that was sent to `path`.
    pub fn form(&self, path: &str) -> HashMap<String, String> {
        let requests = RUNTIME.block_on(self.0.received_requests()).unwrap();
        let request = requests.iter().rfind(|request| request.url.path() == path).unwrap();
        url::form_urlencoded::parse(&request.body).into_owned().collect()
    }

    /// A good token of a member of `staff` who has just signed in, but for the `changed` claims.
    pub fn token(&self, changed: Value) -> String {
        self.signed(changed, 1, 1)
    }

    /// The same, naming one key and signed with another or the same.
    pub fn signed(&self, changed: Value, named: u8, used: u8) -> String {
        let mut claims = json!({
            "iss": self.url(), "aud": "page", "sub": "u1", "groups": ["staff"],
            "iat": now(), "auth_time": now(), "exp": now() + 3600,
        });
        claims.as_object_mut().unwrap().extend(changed.as_object().unwrap().clone());
        let header = json!({ "alg": "EdDSA", "kid": named.to_string() });
        let text = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
        format!("{text}.{}", BASE64.encode(key(used).sign(text.as_bytes()).to_bytes()))
    }
}
