//! From an ID token to the person that it stands for.

use jiff::{SignedDuration, Timestamp};
use openidconnect::core::{
    CoreGenderClaim, CoreIdTokenVerifier, CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm,
};
use openidconnect::{AdditionalClaims, ClaimsVerificationError, ClientId, IdToken, IdTokenClaims, Nonce};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::time::Instant;

use super::provider::Metadata;
use super::{Provider, Registration, SignInError};
use crate::policy::{Identity, Who};

/// How far the provider's clock may be ahead.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(60);

#[derive(Debug, Serialize, Deserialize)]
struct OtherClaims {
    #[serde(flatten)]
    claims: Map<String, Value>,
}

impl AdditionalClaims for OtherClaims {}

type Token =
    IdToken<OtherClaims, CoreGenderClaim, CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm>;
type Claims = IdTokenClaims<OtherClaims, CoreGenderClaim>;

#[derive(Debug, Clone)]
pub(crate) struct Verified {
    pub(crate) identity: Identity,
    pub(crate) expires: Timestamp,
}

/// Decides whose tokens a hub accepts.
pub(crate) struct Verifier {
    pub(crate) provider: Provider,
    /// The client that terminals sign in as. It can keep no secret, so it may be another than the page's.
    pub(crate) terminal_client: Option<String>,
    pub(crate) trusted_audiences: Vec<String>,
    pub(crate) groups_claim: String,
    pub(crate) approvers: Vec<Who>,
}

impl Verifier {
    pub(crate) fn terminal_registration(&self) -> Registration {
        let own = self.provider.registration.clone();
        Registration { client_id: self.terminal_client.clone().unwrap_or(own.client_id), ..own }
    }

    /// With a `nonce`, the token must come from the sign-in that had it.
    pub(crate) async fn verify(&self, token: &str, nonce: Option<&str>) -> Result<Verified, SignInError> {
        let (token, begun): (Token, _) = (token.parse().map_err(|_| SignInError::Malformed)?, Instant::now());
        let claims = match self.claims(&token, self.provider.metadata().await?.as_ref(), nonce) {
            // The provider may have a new key.
            Err(SignInError::Signature) => {
                self.claims(&token, self.provider.fetched_since(begun).await?.as_ref(), nonce)
            }
            other => other,
        }?;
        if !self.is_for_us(claims) {
            return Err(SignInError::Audience);
        }
        let time = |second| Timestamp::from_second(second).map_err(|_| SignInError::Malformed);
        let signed_in = claims.auth_time().map(|moment| time(moment.timestamp())).transpose()?;
        let not_before = claims.additional_claims().claims.get("nbf").and_then(Value::as_f64);
        let not_before = not_before.map(|second| time(second as i64)).transpose()?;
        let latest =
            signed_in.into_iter().chain(not_before).fold(time(claims.issue_time().timestamp())?, Ord::max);
        if latest.duration_since(Timestamp::now()) > CLOCK_SKEW {
            return Err(SignInError::Premature);
        }
        let email = claims.email().filter(|_| claims.email_verified() == Some(true));
        let identity = Identity {
            issuer: claims.issuer().to_string(),
            subject: claims.subject().to_string(),
            email: email.map(|email| email.to_string()),
            groups: groups(&claims.additional_claims().claims, &self.groups_claim),
            signed_in,
        };
        if !self.approvers.iter().any(|who| who.includes(&identity)) {
            return Err(SignInError::Stranger(identity.name()));
        }
        Ok(Verified { identity, expires: time(claims.expiration().timestamp())? })
    }

    /// Checks the signature, the issuer, the expiry and the nonce.
    fn claims<'t>(
        &self,
        token: &'t Token,
        metadata: &Metadata,
        nonce: Option<&str>,
    ) -> Result<&'t Claims, SignInError> {
        let Registration { issuer, client_id, .. } = self.provider.registration.clone();
        // As a public client it takes no shared-secret signature, and no client takes an unsigned token.
        let verifier =
            CoreIdTokenVerifier::new_public_client(ClientId::new(client_id), issuer, metadata.jwks().clone())
                .allow_any_alg()
                .require_audience_match(false);
        let has_nonce = |found: Option<&Nonce>| match nonce {
            Some(_) if nonce != found.map(|found| found.secret().as_str()) => Err(String::new()),
            _ => Ok(()),
        };
        token.claims(&verifier, has_nonce).map_err(|fault| match fault {
            ClaimsVerificationError::Expired(_) => SignInError::Expired,
            ClaimsVerificationError::InvalidIssuer(_) => SignInError::Issuer,
            ClaimsVerificationError::InvalidNonce(_) => SignInError::OtherAttempt,
            ClaimsVerificationError::SignatureVerification(_) => SignInError::Signature,
            _ => SignInError::Malformed,
        })
    }

    /// Each audience of a token could use it here, so all must be trusted, and it must have been issued to us.
    fn is_for_us(&self, claims: &Claims) -> bool {
        let is_ours = |id: &String| {
            *id == self.provider.registration.client_id || Some(id) == self.terminal_client.as_ref()
        };
        claims.audiences().iter().any(|audience| is_ours(audience))
            && claims
                .audiences()
                .iter()
                .all(|audience| is_ours(audience) || self.trusted_audiences.contains(audience))
            && claims.authorized_party().map_or(claims.audiences().len() == 1, |party| is_ours(party))
    }
}

/// The names in the claim called `name`, or at that dotted path.
fn groups(claims: &Map<String, Value>, name: &str) -> Vec<String> {
    let nested = || {
        let mut steps = name.split('.');
        let first = claims.get(steps.next()?)?;
        steps.try_fold(first, |value, step| value.get(step))
    };
    match claims.get(name).or_else(nested) {
        Some(Value::Array(names)) => names.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
        Some(Value::String(name)) => vec![name.clone()],
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn groups_are_found_by_name_and_by_path() {
        let claims = json!({ "https://a.test/groups": ["a", 1], "realm": { "roles": ["b"] }, "one": "c" });
        let found = |name| groups(claims.as_object().unwrap(), name);
        assert_eq!(
            [found("https://a.test/groups"), found("realm.roles"), found("one")],
            [["a"], ["b"], ["c"]]
        );
        assert!(found("realm").is_empty() && found("groups").is_empty());
    }
}
