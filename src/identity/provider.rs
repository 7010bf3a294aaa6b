//! An OpenID provider, and what it has published of its endpoints and keys.

use std::sync::Arc;
use std::time::Duration;

use openidconnect::core::{
    CoreAuthDisplay, CoreClaimName, CoreClaimType, CoreClientAuthMethod, CoreGrantType, CoreJsonWebKey,
    CoreJweContentEncryptionAlgorithm, CoreJweKeyManagementAlgorithm, CoreResponseMode, CoreResponseType,
    CoreSubjectIdentifierType,
};
use openidconnect::{AdditionalProviderMetadata, DeviceAuthorizationUrl, IssuerUrl, ProviderMetadata};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use super::SignInError;
use super::http::Http;
use crate::text::with_causes;

/// The longest that a key is trusted after the provider has withdrawn it.
const KEYS_KEPT: Duration = Duration::from_secs(300);
/// Forged tokens can make the hub ask the provider no more often than this.
const FETCH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct DeviceEndpoint {
    pub(super) device_authorization_endpoint: Option<DeviceAuthorizationUrl>,
}

impl AdditionalProviderMetadata for DeviceEndpoint {}

pub(super) type Metadata = ProviderMetadata<
    DeviceEndpoint,
    CoreAuthDisplay,
    CoreClientAuthMethod,
    CoreClaimName,
    CoreClaimType,
    CoreGrantType,
    CoreJweContentEncryptionAlgorithm,
    CoreJweKeyManagementAlgorithm,
    CoreJsonWebKey,
    CoreResponseMode,
    CoreResponseType,
    CoreSubjectIdentifierType,
>;

/// How a program is known to a provider. None of it is secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Registration {
    pub(crate) issuer: IssuerUrl,
    pub(crate) client_id: String,
    /// Those beside `openid`.
    pub(crate) scopes: Vec<String>,
}

type Fetched = Result<Arc<Metadata>, SignInError>;

pub(crate) struct Provider {
    pub(super) registration: Registration,
    pub(super) secret: Option<crate::net::Token>,
    pub(super) http: Http,
    known: watch::Sender<Option<(Instant, Arc<Metadata>)>>,
    /// When the last fetch began, and what came of it. It is locked during the next.
    latest: Mutex<Option<(Instant, Fetched)>>,
}

impl Provider {
    /// Asks the provider nothing yet, so a hub can start while it is away.
    pub(crate) fn new(
        registration: Registration,
        secret: Option<crate::net::Token>,
    ) -> Result<Self, SignInError> {
        if !crate::net::is_private(registration.issuer.url()) {
            return Err(SignInError::Provider("its address must start with https://".to_owned()));
        }
        let http = Http::new().map_err(|cause| SignInError::Provider(cause.to_string()))?;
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
        let fetched = Metadata::discover_async(self.registration.issuer.clone(), &self.http).await;
        let fetched = fetched.map(Arc::new).map_err(|cause| SignInError::Provider(with_causes(&cause)));
        if let Ok(metadata) = &fetched {
            self.known.send_replace(Some((begun, metadata.clone())));
        }
        *latest = Some((begun, fetched.clone()));
        fetched
    }
}
