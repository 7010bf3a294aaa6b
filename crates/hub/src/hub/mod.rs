//! `countersign serve`: the inbox and past runs, as a JSON-RPC API and as a web page.

mod access;
mod api;
mod approvals;
mod calls;
mod fleet;
mod grants;
mod health;
mod runs;
mod sessions;
mod sign_in;
pub mod worker_protocol;
mod workers;

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Extension, Request};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, any, get};
use axum::serve::ListenerExt;
use futures::FutureExt;
use jsonrpsee::server::{
    BatchRequestConfig, Methods, PingConfig, Server, ServerConfig, StopHandle, stop_channel,
};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tower::Service;

pub use access::{Access, own_token_file};
pub use fleet::{Fleet, FleetDatabase, PostgresUrl};

use crate::net::tls::TlsListener;
use crate::net::{Guard, Tokens, serve};
use countersign_store::config::Home;
use countersign_store::inbox::QuestionStore;

const LARGEST_REQUEST: u32 = 8 << 20;
const MOST_CONNECTIONS: u32 = 512;
const LARGEST_BATCH: u32 = 1024;
const MOST_SUBSCRIPTIONS: u32 = 4;

/// The page holds no data, so it is served to anyone. It asks for the token itself.
const FILES: [(&str, &str, &str); 11] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/app.js", "text/javascript", include_str!("page/app.js")),
    ("/inbox.js", "text/javascript", include_str!("page/inbox.js")),
    ("/card.js", "text/javascript", include_str!("page/card.js")),
    ("/guard.js", "text/javascript", include_str!("page/guard.js")),
    ("/sessions.js", "text/javascript", include_str!("page/sessions.js")),
    ("/runs.js", "text/javascript", include_str!("page/runs.js")),
    ("/figures.js", "text/javascript", include_str!("page/figures.js")),
    ("/shared.js", "text/javascript", include_str!("page/shared.js")),
];

/// A run's report, which is shown in a frame without scripts, has its styles inline.
const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

/// What the API's methods work on.
pub struct Hub {
    pub store: Arc<dyn QuestionStore>,
    /// Holds the grants and the journals.
    pub home: Home,
}

/// Who is let in, and how.
pub struct ServeOptions {
    pub access: Access,
    pub guard: Guard,
    pub tls: Option<TlsAcceptor>,
    /// The hub's store, if it is one that workers can use.
    pub fleet: Option<Arc<Fleet>>,
    pub workers: Option<Tokens>,
}

impl Hub {
    /// Runs until it is dropped.
    pub async fn serve(self, listener: TcpListener, options: ServeOptions) -> io::Result<()> {
        let config = ServerConfig::builder()
            .max_request_body_size(LARGEST_REQUEST)
            .max_response_body_size(u32::MAX)
            .max_connections(MOST_CONNECTIONS)
            .max_subscriptions_per_connection(MOST_SUBSCRIPTIONS)
            .set_batch_request_config(BatchRequestConfig::Limit(LARGEST_BATCH))
            .enable_ws_ping(PingConfig::new())
            .build();
        let (stop, _running) = stop_channel();
        let ServeOptions { access, guard, tls, fleet, workers } = options;
        let mut router = health::routes((self.store.clone(), fleet.clone()));
        router = match access.verifier.clone() {
            Some(verifier) => router.merge(sign_in::routes(verifier, tls.is_some())),
            None => router.route("/auth/config", get(StatusCode::NO_CONTENT)),
        };
        if let Some((fleet, tokens)) = fleet.zip(workers) {
            let rpc = endpoint(workers::config(), workers::methods(fleet).map_err(io::Error::other)?, &stop);
            let path = format!("/{}", worker_protocol::PATH);
            router = router.route(&path, rpc.layer(from_fn_with_state(Arc::new(tokens), workers::admit)));
        }
        let approvers = Router::new()
            .route("/rpc", endpoint(config, api::methods(self).map_err(io::Error::other)?, &stop))
            .route("/auth/me", get(async |Extension(caller): Extension<access::Caller>| caller.name + "\n"));
        router = router.merge(approvers.route_layer(from_fn_with_state(Arc::new(access), access::admit)));
        for (path, kind, text) in FILES {
            router = router.route(path, get(([(header::CONTENT_TYPE, kind)], text)));
        }
        let router = guard.protect(router).layer(map_response(harden));
        let for_ever = std::future::pending();
        match tls {
            Some(acceptor) => serve(TlsListener::new(listener, acceptor), router, for_ever).await,
            None => serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), router, for_ever).await,
        }
        Ok(())
    }
}

fn endpoint(config: ServerConfig, methods: impl Into<Methods>, stop: &StopHandle) -> MethodRouter {
    let builder = Server::builder().set_config(config).to_service_builder();
    let (methods, stop): (Methods, _) = (methods.into(), stop.clone());
    any(move |request: Request| {
        builder.build(methods, stop).call(request).map(|served| match served {
            Ok(response) => response.map(Body::new),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        })
    })
}

async fn harden(mut response: Response) -> Response {
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
