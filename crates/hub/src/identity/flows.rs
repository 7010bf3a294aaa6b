//! The two ways to an ID token: a code with PKCE in a browser, and the device flow at a terminal.

use std::time::Duration;

use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType,
};
use oauth2::{
    AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet, EndpointSet,
    ErrorResponse, ExtraTokenFields, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RequestTokenError,
    Scope, StandardDeviceAuthorizationResponse, StandardRevocableToken, StandardTokenResponse,
};
use serde::{Deserialize, Serialize};
use url::Url;

use super::http::Failed;
use super::jwt::IdToken;
use super::{Provider, SignInError};
use countersign_policy::text::{printable, with_causes};

/// Naming any age makes the provider say when the person signed in.
const OLDEST_SIGN_IN: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Debug, Serialize, Deserialize)]
struct OpenIdFields {
    id_token: Option<String>,
}

impl ExtraTokenFields for OpenIdFields {}

type Tokens = StandardTokenResponse<OpenIdFields, BasicTokenType>;

/// The last five parameters say which endpoints it has: authorization, device, introspection, revocation and token.
type Client = oauth2::Client<
    BasicErrorResponse,
    Tokens,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    EndpointSet,
    EndpointMaybeSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
>;

/// The secrets of one sign-in. The browser keeps them, so any hub can finish what another began.
pub(crate) struct Attempt {
    state: String,
    pub(crate) nonce: String,
    verifier: String,
}

impl Attempt {
    pub(crate) fn to_cookie(&self) -> String {
        format!("{}.{}.{}", self.state, self.nonce, self.verifier)
    }

    /// The attempt in `cookie`, if it is the one that the provider's `state` names.
    pub(crate) fn resume(cookie: &str, state: &str) -> Option<Self> {
        let [own, nonce, verifier] =
            cookie.split('.').map(str::to_owned).collect::<Vec<_>>().try_into().ok()?;
        (own == state).then_some(Self { state: own, nonce, verifier })
    }
}

/// What a person at a terminal is to do.
pub struct DevicePrompt {
    pub address: String,
    pub code: String,
}

impl Provider {
    /// Where to send the browser. With `afresh` the provider asks who it is even if it remembers.
    pub(crate) async fn begin(&self, back: Url, afresh: bool) -> Result<(Url, Attempt), SignInError> {
        let client = self.client().await?.set_redirect_uri(RedirectUrl::from_url(back));
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let nonce = CsrfToken::new_random().into_secret();
        let request = client
            .authorize_url(CsrfToken::new_random)
            .add_scopes(self.scopes())
            .set_pkce_challenge(challenge)
            .add_extra_param("nonce", nonce.clone());
        let (url, state) = match afresh {
            true => request.add_extra_param("max_age", "0").add_extra_param("prompt", "login").url(),
            false => request.add_extra_param("max_age", OLDEST_SIGN_IN.as_secs().to_string()).url(),
        };
        Ok((url, Attempt { state: state.into_secret(), nonce, verifier: verifier.into_secret() }))
    }

    /// Trades the code that the browser brought back for an ID token, which is not verified yet.
    pub(crate) async fn finish(
        &self,
        back: Url,
        attempt: &Attempt,
        code: String,
    ) -> Result<String, SignInError> {
        let client = self.client().await?.set_redirect_uri(RedirectUrl::from_url(back));
        let request =
            client.exchange_code(AuthorizationCode::new(code)).map_err(|_| lacks("token endpoint"))?;
        let request = request.set_pkce_verifier(PkceCodeVerifier::new(attempt.verifier.clone()));
        id_token(request.request_async(&self.http).await.map_err(failure)?)
    }

    /// Waits while the person does what `show` tells them. It always asks for a new sign-in.
    pub async fn sign_in_at_terminal(&self, show: impl FnOnce(DevicePrompt)) -> Result<String, SignInError> {
        let client = self.client().await?;
        let request = client.exchange_device_code().map_err(|_| lacks("device flow"))?;
        // Some providers rewrite an age of 0, and then leave `auth_time` out of the token.
        let request = request.add_scopes(self.scopes()).add_extra_param("max_age", "1");
        let begun: StandardDeviceAuthorizationResponse =
            request.request_async(&self.http).await.map_err(failure)?;
        let address = begun
            .verification_uri_complete()
            .map_or(begun.verification_uri().as_str(), |whole| whole.secret());
        show(DevicePrompt {
            address: printable(address).into(),
            code: printable(begun.user_code().secret()).into(),
        });
        let request = client.exchange_device_access_token(&begun).map_err(|_| lacks("token endpoint"))?;
        id_token(request.request_async(&self.http, tokio::time::sleep, None).await.map_err(failure)?)
    }

    async fn client(&self) -> Result<Client, SignInError> {
        let endpoints = &self.metadata().await?.endpoints;
        let client = oauth2::Client::new(ClientId::new(self.registration.client_id.clone()))
            .set_auth_uri(endpoints.authorization_endpoint.clone())
            .set_token_uri_option(endpoints.token_endpoint.clone())
            .set_device_authorization_url_option(endpoints.device_authorization_endpoint.clone());
        let takes =
            |method: &str| endpoints.token_endpoint_auth_methods_supported.iter().any(|own| own == method);
        let is_in_body = takes("client_secret_post") && !takes("client_secret_basic");
        let client = client.set_auth_type(if is_in_body {
            oauth2::AuthType::RequestBody
        } else {
            oauth2::AuthType::BasicAuth
        });
        Ok(match &self.secret {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret.expose().to_owned())),
            None => client,
        })
    }

    fn scopes(&self) -> Vec<Scope> {
        let others = self.registration.scopes.iter().map(String::as_str).filter(|scope| *scope != "openid");
        ["openid"].into_iter().chain(others).map(|scope| Scope::new(scope.to_owned())).collect()
    }
}

fn lacks(what: &str) -> SignInError {
    SignInError::Provider(format!("it offers no {what}"))
}

fn unreadable() -> SignInError {
    SignInError::Provider("its reply cannot be read".to_owned())
}

fn id_token(tokens: Tokens) -> Result<String, SignInError> {
    let token = tokens.extra_fields().id_token.as_ref().ok_or_else(|| lacks("ID token"))?;
    IdToken::parse(token).map(|_| token.clone()).ok_or_else(unreadable)
}

fn failure<T: ErrorResponse + 'static>(error: RequestTokenError<Failed, T>) -> SignInError {
    match error {
        RequestTokenError::ServerResponse(why) => SignInError::Declined(printable(&why.to_string()).into()),
        // The parser's message could quote a token.
        RequestTokenError::Parse(..) => unreadable(),
        other => SignInError::Provider(with_causes(&other)),
    }
}
