//! The two ways to an ID token: a code with PKCE in a browser, and the device flow at a terminal.

use openidconnect::core::{
    CoreAuthPrompt, CoreAuthenticationFlow, CoreClient, CoreDeviceAuthorizationResponse, CoreTokenResponse,
};
use openidconnect::{
    AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet, EndpointSet,
    ErrorResponse, Nonce, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RequestTokenError, Scope,
    TokenResponse,
};
use std::time::Duration;
use url::Url;

use super::http::Failed;
use super::provider::Metadata;
use super::{Provider, SignInError};
use crate::text::{printable, with_causes};

/// Naming any age makes the provider say when the person signed in.
const OLDEST_SIGN_IN: Duration = Duration::from_secs(24 * 60 * 60);

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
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
pub(crate) struct Terminal {
    pub(crate) address: String,
    pub(crate) code: String,
}

impl Provider {
    /// Where to send the browser. With `afresh` the provider asks who it is even if it remembers.
    pub(crate) async fn begin(&self, back: Url, afresh: bool) -> Result<(Url, Attempt), SignInError> {
        let client =
            self.client(self.metadata().await?.as_ref()).set_redirect_uri(RedirectUrl::from_url(back));
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let request = client
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                CsrfToken::new_random,
                Nonce::new_random,
            )
            .add_scopes(self.scopes())
            .set_pkce_challenge(challenge);
        let (url, state, nonce) = match afresh {
            true => request.add_prompt(CoreAuthPrompt::Login).set_max_age(Duration::ZERO).url(),
            false => request.set_max_age(OLDEST_SIGN_IN).url(),
        };
        let (state, nonce, verifier) = (state.into_secret(), nonce.secret().clone(), verifier.into_secret());
        Ok((url, Attempt { state, nonce, verifier }))
    }

    /// Trades the code that the browser brought back for an ID token, which is not verified yet.
    pub(crate) async fn finish(
        &self,
        back: Url,
        attempt: &Attempt,
        code: String,
    ) -> Result<String, SignInError> {
        let client =
            self.client(self.metadata().await?.as_ref()).set_redirect_uri(RedirectUrl::from_url(back));
        let request =
            client.exchange_code(AuthorizationCode::new(code)).map_err(|_| lacks("token endpoint"))?;
        let request = request.set_pkce_verifier(PkceCodeVerifier::new(attempt.verifier.clone()));
        id_token(request.request_async(&self.http).await.map_err(failure)?)
    }

    /// Waits while the person does what `show` tells them. It always asks for a new sign-in.
    pub(crate) async fn sign_in_at_terminal(
        &self,
        show: impl FnOnce(Terminal),
    ) -> Result<String, SignInError> {
        let metadata = self.metadata().await?;
        let endpoint = metadata.additional_metadata().device_authorization_endpoint.clone();
        let client = self
            .client(&metadata)
            .set_device_authorization_url(endpoint.ok_or_else(|| lacks("device flow"))?);
        // Some providers rewrite an age of 0, and then leave `auth_time` out of the token.
        let request = client.exchange_device_code().add_scopes(self.scopes()).add_extra_param("max_age", "1");
        let begun: CoreDeviceAuthorizationResponse =
            request.request_async(&self.http).await.map_err(failure)?;
        let address = begun
            .verification_uri_complete()
            .map_or(begun.verification_uri().as_str(), |whole| whole.secret());
        show(Terminal {
            address: printable(address).into(),
            code: printable(begun.user_code().secret()).into(),
        });
        let request = client.exchange_device_access_token(&begun).map_err(|_| lacks("token endpoint"))?;
        id_token(request.request_async(&self.http, tokio::time::sleep, None).await.map_err(failure)?)
    }

    fn client(&self, metadata: &Metadata) -> Client {
        let secret = self.secret.as_ref().map(|secret| ClientSecret::new(secret.expose().to_owned()));
        let id = ClientId::new(self.registration.client_id.clone());
        CoreClient::from_provider_metadata(metadata.clone(), id, secret)
    }

    fn scopes(&self) -> Vec<Scope> {
        self.registration.scopes.iter().filter(|scope| *scope != "openid").cloned().map(Scope::new).collect()
    }
}

fn lacks(what: &str) -> SignInError {
    SignInError::Provider(format!("it offers no {what}"))
}

fn id_token(response: CoreTokenResponse) -> Result<String, SignInError> {
    response.id_token().map(ToString::to_string).ok_or_else(|| lacks("ID token"))
}

fn failure<T: ErrorResponse + 'static>(error: RequestTokenError<Failed, T>) -> SignInError {
    match error {
        RequestTokenError::ServerResponse(why) => SignInError::Declined(printable(&why.to_string()).into()),
        // The parser's message could quote a token.
        RequestTokenError::Parse(..) => SignInError::Provider("its reply cannot be read".to_owned()),
        other => SignInError::Provider(with_causes(&other)),
    }
}
