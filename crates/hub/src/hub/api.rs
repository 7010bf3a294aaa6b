//! Registers each method together with its description, so that the two cannot drift apart.

use std::sync::Arc;

use jsonrpsee::core::RegisterMethodError;
use jsonrpsee::types::error::INVALID_PARAMS_CODE;
use jsonrpsee::types::{ErrorObjectOwned, Params};
use jsonrpsee::{Methods, RpcModule};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::access::Caller;
use super::{Hub, approvals, calls, grants, runs, sessions};
use countersign_store::inbox::InboxError;

/// Raised when a change would break a client. Methods and members may be added without that.
const VERSION: &str = "1";

/// Why a call changed nothing. The codes are those of the HTTP statuses that mean the same.
#[derive(Debug, Clone, Copy)]
pub(super) enum Fault {
    SignedOut = 401,
    NotFound = 404,
    OtherCall = 409,
    AlreadyEnded = 410,
    Refused = 422,
    Unavailable = 503,
}

impl Fault {
    const ALL: [Self; 6] = [
        Self::SignedOut,
        Self::NotFound,
        Self::OtherCall,
        Self::AlreadyEnded,
        Self::Refused,
        Self::Unavailable,
    ];

    pub(super) fn because(self, message: impl ToString) -> ApiError {
        ApiError(ErrorObjectOwned::owned(self as i32, message.to_string(), None::<()>))
    }

    fn meaning(self) -> &'static str {
        match self {
            Self::SignedOut => "The sign-in has expired since the WebSocket was opened.",
            Self::NotFound => "There is no such question, run or grant.",
            Self::OtherCall => "The digest is not that of the call that waits.",
            Self::AlreadyEnded => "The question had ended.",
            Self::Refused => "The proxy or its policy does not take this.",
            Self::Unavailable => "A file or the database could not be used, or a proxy did not reply.",
        }
    }
}

/// The JSON-RPC error of a method.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(super) struct ApiError(#[from] ErrorObjectOwned);

impl From<ApiError> for ErrorObjectOwned {
    fn from(error: ApiError) -> Self {
        error.0
    }
}

impl From<InboxError> for ApiError {
    fn from(error: InboxError) -> Self {
        let fault = match error {
            InboxError::Unknown(_) | InboxError::Gone(_) => Fault::NotFound,
            InboxError::OtherCall(_) | InboxError::Ambiguous(_) => Fault::OtherCall,
            InboxError::Late { .. } => Fault::AlreadyEnded,
            InboxError::Refused(_) => Fault::Refused,
            InboxError::Hub(_)
            | InboxError::Storage { .. }
            | InboxError::Locked(_)
            | InboxError::Newer { .. }
            | InboxError::Silent { .. } => Fault::Unavailable,
        };
        fault.because(error)
    }
}

pub(super) type Outcome<T> = Result<T, ApiError>;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NoParams {}

pub(super) fn invalid(fault: impl ToString) -> ApiError {
    ApiError(ErrorObjectOwned::owned(INVALID_PARAMS_CODE, fault.to_string(), None::<()>))
}

/// Runs `job` where it may block.
pub(super) async fn blocking<T: Send + 'static>(
    job: impl FnOnce() -> Outcome<T> + Send + 'static,
) -> Outcome<T> {
    tokio::task::spawn_blocking(job).await.map_err(|cause| Fault::Unavailable.because(cause))?
}

pub(super) struct Api {
    pub(super) module: RpcModule<Hub>,
    schemas: SchemaGenerator,
    described: Vec<Value>,
}

impl Api {
    pub(super) fn method<P, R, F>(
        &mut self,
        name: &'static str,
        summary: &str,
        handler: fn(Arc<Hub>, Caller, P) -> F,
    ) -> Result<(), RegisterMethodError>
    where
        P: DeserializeOwned + JsonSchema + Send + 'static,
        R: Serialize + JsonSchema + Clone + Send + 'static,
        F: Future<Output = Outcome<R>> + Send + 'static,
    {
        self.describe::<P, R>(name, summary);
        let registered = self.module.register_async_method(name, move |params, hub, extensions| async move {
            handler(hub, Caller::of(&extensions).await?, read(&params)?).await
        });
        registered.map(drop)
    }

    /// Returns the method's object in the OpenRPC document.
    pub(super) fn describe<P: JsonSchema, R: JsonSchema>(&mut self, name: &str, summary: &str) -> &mut Value {
        let object = P::json_schema(&mut self.schemas).to_value();
        let is_required =
            |name: &str| object["required"].as_array().is_some_and(|names| names.contains(&name.into()));
        let members = object["properties"].as_object().into_iter().flatten();
        let params: Vec<_> = members
            .map(|(name, schema)| json!({ "name": name, "required": is_required(name), "schema": schema }))
            .collect();
        let result = json!({ "name": "result", "schema": self.schema::<R>() });
        self.described.push_mut(json!({
            "name": name, "summary": summary, "paramStructure": "by-name", "params": params, "result": result,
        }))
    }

    pub(super) fn schema<T: JsonSchema>(&mut self) -> Value {
        self.schemas.subschema_for::<T>().to_value()
    }
}

fn read<P: DeserializeOwned>(params: &Params) -> Outcome<P> {
    serde_json::from_str(params.as_str().unwrap_or("{}")).map_err(invalid)
}

pub(super) fn methods(hub: Hub) -> Result<Methods, RegisterMethodError> {
    let settings =
        SchemaSettings::draft07().with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut api =
        Api { module: RpcModule::new(hub), schemas: settings.into_generator(), described: Vec::new() };
    for register in
        [approvals::register, sessions::register, grants::register, runs::register, calls::register]
    {
        register(&mut api)?;
    }
    api.method("hub.ping", "Does nothing, to show that the hub replies.", |_, _, _: NoParams| async {
        Ok(())
    })?;
    let errors = Fault::ALL
        .map(|fault| (format!("{fault:?}"), json!({ "code": fault as i32, "message": fault.meaning() })));
    let document = json!({
        "openrpc": "1.3.2",
        "info": {
            "title": "Countersign hub",
            "version": VERSION,
            "description": "JSON-RPC 2.0 at /rpc, by POST or over a WebSocket, with `Authorization: Bearer TOKEN`.",
        },
        "methods": api.described,
        "components": { "schemas": api.schemas.take_definitions(true), "errors": Value::from_iter(errors) },
    });
    api.module.register_method("rpc.discover", move |_, _, _| document.clone())?;
    Ok(api.module.into())
}
