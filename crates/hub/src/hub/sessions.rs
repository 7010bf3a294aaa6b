//! The methods that show and change the sessions of running proxies.

use std::sync::Arc;

use jsonrpsee::core::RegisterMethodError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Hub;
use super::access::Caller;
use super::api::{Api, Fault, NoParams, Outcome};
use countersign_policy::policy::Mode;
use countersign_protocol::vocabulary::{CallId, SessionState, Steering};
use countersign_store::inbox::{ApproverRequest, ProxyReply, RunningProxy, running_proxies};

#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "Session")]
struct RunSession {
    run: String,
    #[serde(flatten)]
    state: SessionState,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SetMode {
    run: String,
    session: String,
    mode: Mode,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RevokeGrants {
    run: String,
    session: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RevokeLease {
    run: String,
    id: CallId,
}

pub(super) fn register(api: &mut Api) -> Result<(), RegisterMethodError> {
    api.method("sessions.list", "The open sessions of the proxies that use the inbox.", list)?;
    api.method("proxies.list", "Those proxies with their sessions, and whether each replies.", proxies)?;
    api.method("sessions.revokeLease", "Takes back what a `request_permissions` was granted.", revoke_lease)?;
    api.method(
        "sessions.setMode",
        "Changes a session's mode, and judges its waiting calls again.",
        set_mode,
    )?;
    api.method("sessions.revokeGrants", "Forgets all that was allowed for a session.", revoke_grants)
}

async fn proxies(hub: Arc<Hub>, _: Caller, _: NoParams) -> Outcome<Vec<RunningProxy>> {
    Ok(running_proxies(hub.store.as_ref()).await?)
}

async fn list(hub: Arc<Hub>, caller: Caller, params: NoParams) -> Outcome<Vec<RunSession>> {
    let of_proxy = |RunningProxy { run, sessions, .. }| {
        sessions.into_iter().map(move |state| RunSession { run: run.clone(), state })
    };
    Ok(proxies(hub, caller, params).await?.into_iter().flat_map(of_proxy).collect())
}

async fn revoke_lease(hub: Arc<Hub>, _: Caller, RevokeLease { run, id }: RevokeLease) -> Outcome<()> {
    match hub.store.send(&run, ApproverRequest::Revoke(id)).await? {
        ProxyReply::Done => Ok(()),
        _ => Err(Fault::NotFound.because("that grant has ended")),
    }
}

async fn set_mode(hub: Arc<Hub>, caller: Caller, SetMode { run, session, mode }: SetMode) -> Outcome<()> {
    steer(&hub, &run, Steering { session, by: caller.name, mode: Some(mode), revoke_grants: false }).await
}

async fn revoke_grants(
    hub: Arc<Hub>,
    caller: Caller,
    RevokeGrants { run, session }: RevokeGrants,
) -> Outcome<()> {
    steer(&hub, &run, Steering { session, by: caller.name, mode: None, revoke_grants: true }).await
}

async fn steer(hub: &Hub, run: &str, steering: Steering) -> Outcome<()> {
    match hub.store.send(run, ApproverRequest::Steer(steering)).await? {
        ProxyReply::Refused(why) => Err(Fault::Refused.because(why)),
        _ => Ok(()),
    }
}
