//! Serves `/mcp` to many clients. Each session becomes a stream of lines for the proxy.

mod endpoint;
mod rejection;
mod reply;
mod router;
mod session;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::ListenerExt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::transport::Pipes;
use countersign_hub::net::{BindError, Guard, ListenAddress, Tokens, serve};
use countersign_protocol::vocabulary::Caller;

const PATH: &str = "/mcp";
/// How long clients have to read their last messages.
const PARTING_TIME: Duration = Duration::from_secs(1);
/// File descriptors to ask for. A session with a local server takes about seven, and the usual limit is 1,024.
const FILES_WANTED: u64 = 65_536;

#[derive(Debug)]
pub(crate) struct Listen {
    pub(crate) address: ListenAddress,
    /// `None` admits everyone.
    pub(crate) tokens: Option<Tokens>,
    pub(crate) guard: Guard,
    pub(crate) idle_timeout: Duration,
    pub(crate) max_sessions: usize,
}

pub(crate) struct Listener {
    address: SocketAddr,
    stop: oneshot::Sender<()>,
    server: JoinHandle<()>,
}

impl Listener {
    /// Calls `connected` for each new session.
    pub(crate) async fn start(
        listen: Listen,
        message_size: usize,
        connected: impl Fn(Caller, Pipes) + Send + Sync + 'static,
    ) -> Result<Self, BindError> {
        let Listen { address, tokens, guard, idle_timeout, max_sessions } = listen;
        let (socket, address) = address.bind().await?;
        allow_more_files();
        let sessions = session::ClientSessions::new(idle_timeout, max_sessions, Box::new(connected));
        let endpoint = Arc::new(endpoint::Endpoint { tokens, message_size, sessions });
        let router = Router::new().route(PATH, axum::routing::any(endpoint::handle)).with_state(endpoint);
        // A probe has no token, and names whatever address it connects to.
        let router = guard.protect(router).route("/healthz", axum::routing::get(async || "ok\n"));
        let socket = socket.tap_io(|stream| drop(stream.set_nodelay(true)));
        let (stop, stopped) = oneshot::channel();
        let server = tokio::spawn(serve(socket, router, async { drop(stopped.await) }));
        Ok(Self { address, stop, server })
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}{PATH}", self.address)
    }

    /// To be called once the proxy has dropped the sessions' streams.
    pub(crate) async fn finish(self) {
        drop(self.stop);
        let _ = tokio::time::timeout(PARTING_TIME, self.server).await;
    }
}

fn allow_more_files() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(FILES_WANTED);
    if current.is_some_and(|current| current < wanted) {
        // If the system refuses, fewer sessions fit, and a session that does not fit gets an error.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}
