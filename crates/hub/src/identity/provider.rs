//! An OpenID provider, and what it has published of its endpoints and keys.

use std::sync::Arc;
use std::time::Duration;

use oauth2::{AuthUrl, DeviceAuthorizationUrl, TokenUrl};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;
use url::Url;

use super::SignInError;
use super::http::Http;
use super::keys::Keys;
use countersign_policy::text::printable;

/// The longest that a key is trusted after the provider has withdrawn it.
const KEYS_KEPT: Duration = Duration::from_secs(300);
/// Forged tokens can make the hub ask the provider no more often than this.
const FETCH_INTERVAL: Duration = Duration::from_secs(1);

/// A provider's name. It is compared as it was written, so a final `/` counts.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct IssuerUrl {
    pub(super) written: String,
    url: Url,
}

impl TryFrom<String> for IssuerUrl {
    type Error = url::ParseError;

    fn try_from(written: String) -> Result<Self, Self::Error> {
        Ok(Self { url: written.parse()?, written })
    }
}

impl From<IssuerUrl> for String {
    fn from(issuer: IssuerUrl) -> Self {
        issuer.written
    }
}

/// What is used of the provider's discovery document.
#[derive(Deserialize)]
pub(super) struct Endpoints {
    issuer: String,
    jwks_uri: String,
    pub(super) authorization_endpoint: AuthUrl,
    pub(super) token_endpoint: Option<TokenUrl>,
    pub(super) device_authorization_endpoint: Option<DeviceAuthorizationUrl>,
    #[serde(default)]
    pub(super) token_endpoint_auth_methods_supported: Vec<String>,
}

pub(super) struct Metadata {
    pub(super) endpoints: Endpoints,
    pub(super) keys: Keys,
}

/// How a program is known to a provider. None of it is secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Registration {
    pub issuer: IssuerUrl,
    pub client_id: String,
    /// Those beside `openid`.
    pub scopes: Vec<String>,
}

type Fetched = Result<Arc<Metadata>, SignInError>;

pub struct Provider {
    pub(super) registration: Registration,
    pub(super) secret: Option<crate::net::Token>,
    pub(super) http: Http,
    known: watch::Sender<Option<(Instant, Arc<Metadata>)>>,
    /// When the last fetch began, and what came of it. It is locked during the next.
    latest: Mutex<Option<(Instant, Fetched)>>,
}

impl Provider {
    /// Asks the provider nothing yet, so a hub can start while it is away.
    pub fn new(registration: Registration, secret: Option<crate::net::Token>) -> Result<Self, SignInError> {
        if !crate::net::is_private(&registration.issuer.url) {
            return Err(SignInError::Provider("its address must start with https://".to_owned()));
        }
        let http = Http::new()?;
        Ok(Self { registration, secret, http, known: watch::Sender::default(), latest: Mutex::default() })
    }

    pub(super) async fn metadata(&self) -> Fetched {
        let known = self.known.borrow().clone();
        match known {
            Some((fetched, metadata)) if fetched.elapsed() < KEYS_KEPT => Ok(metadata),
            _ => self.fetched_since(Instant::now()).await,
        }
    }

    /// What the provider published at `time` or later. Those who wait together share one fetch.
    pub(super) async fn fetched_since(&self, time: Instant) -> Fetched {
        let mut latest = self.latest.lock().await;
        match &*latest {
            Some((begun, fetched)) if *begun >= time => return fetched.clone(),
            Some((begun, _)) => tokio::time::sleep_until(*begun + FETCH_INTERVAL).await,
            None => {}
        }
        let begun = Instant::now();
        let fetched = self.discover().await.map(Arc::new);
        if let Ok(metadata) = &fetched {
            self.known.send_replace(Some((begun, metadata.clone())));
        }
        *latest = Some((begun, fetched.clone()));
        fetched
    }

    async fn discover(&self) -> Result<Metadata, SignInError> {
        let issuer = &self.registration.issuer.written;
        let address =
            format!("{}/.well-known/openid-configuration", issuer.strip_suffix('/').unwrap_or(issuer));
        let endpoints: Endpoints = self.http.document(&address).await?;
        if endpoints.issuer != *issuer {
            let found = printable(&endpoints.issuer);
            return Err(SignInError::Provider(format!("it calls itself `{found}`, not `{issuer}`")));
        }
        Ok(Metadata { keys: self.http.document(&endpoints.jwks_uri).await?, endpoints })
    }
}
