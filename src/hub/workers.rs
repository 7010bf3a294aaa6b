//! The API for workers. It has its own path and its own tokens, and no method that reads or answers.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use jsonrpsee::core::{RegisterMethodError, SubscriptionResult};
use jsonrpsee::server::{BatchRequestConfig, PingConfig, ServerConfig};
use jsonrpsee::types::Params;
use jsonrpsee::{Extensions, PendingSubscriptionSink, RpcModule};
use serde_json::value::to_raw_value;

use super::access::refuse_token;
use super::api::{Fault, Outcome};
use crate::fleet::Fleet;
use crate::fleet::protocol::{self, NO_MORE_ORDERS, ORDER, ORDERS};
use crate::net::{Holder, Tokens};

const MOST_WORKERS: u32 = 10_000;

/// The name of the token that a request came with.
#[derive(Clone)]
struct Worker(String);

pub(super) async fn admit(State(tokens): State<Arc<Tokens>>, mut request: Request, next: Next) -> Response {
    let Some(Holder::Named(name)) = tokens.holder(request.headers()) else { return refuse_token() };
    request.extensions_mut().insert(Worker(name.clone()));
    next.run(request).await
}

pub(super) fn config() -> ServerConfig {
    ServerConfig::builder()
        .max_request_body_size(protocol::LARGEST_REQUEST)
        .max_connections(MOST_WORKERS)
        .max_subscriptions_per_connection(1)
        .set_batch_request_config(BatchRequestConfig::Disabled)
        .enable_ws_ping(
            PingConfig::new().ping_interval(protocol::PING_INTERVAL).inactive_limit(protocol::SILENCE),
        )
        .build()
}

pub(super) fn methods(fleet: Arc<Fleet>) -> Result<RpcModule<Fleet>, RegisterMethodError> {
    let mut module = RpcModule::from_arc(fleet);
    module.register_async_method(protocol::OPEN, |params, fleet, extensions| async move {
        Outcome::Ok(fleet.open(&name(&extensions)?, params.parse()?).await?)
    })?;
    module.register_async_method(protocol::SYNC, |params, fleet, extensions| async move {
        Outcome::Ok(fleet.sync(&name(&extensions)?, params.parse()?).await?)
    })?;
    module.register_subscription(ORDERS, ORDER, NO_MORE_ORDERS, relay_orders)?;
    Ok(module)
}

fn name(extensions: &Extensions) -> Outcome<String> {
    extensions.get().map(|Worker(name)| name.clone()).ok_or_else(|| Fault::Refused.because("no worker"))
}

async fn relay_orders(
    params: Params<'static>,
    pending: PendingSubscriptionSink,
    fleet: Arc<Fleet>,
    extensions: Extensions,
) -> SubscriptionResult {
    let attached = async { Outcome::Ok(fleet.attach(&name(&extensions)?, params.parse()?).await?) };
    let mut line = match attached.await {
        Ok(line) => line,
        Err(error) => {
            pending.reject(error).await;
            return Ok(());
        }
    };
    let sink = pending.accept().await?;
    loop {
        tokio::select! {
            order = line.orders.recv() => sink.send(to_raw_value(&order.ok_or("a newer connection has the run")?)?).await?,
            () = sink.closed() => return Ok(()),
        }
    }
}
