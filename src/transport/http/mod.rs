//! Streamable HTTP in both directions. To the proxy, each HTTP peer is one more stream of lines.

mod lines;
mod listen;
mod mirror;
mod oauth;
mod remote;
pub(crate) mod sse;

use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderName};
use bytes::Bytes;
use serde_json::json;

pub(crate) use listen::{Listen, Listener};
pub(crate) use oauth::{Login, SignIn};
pub(crate) use remote::{NoClient, Remotes, SILENCE_TIME};

use countersign_protocol::vocabulary::RefusalName;
use countersign_protocol::wire::{self, RequestId, code};

const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
const PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
const JSON: &str = "application/json";
const EVENT_STREAM: &str = "text/event-stream";

const INITIALIZE: &str = "initialize";
const LIST_TOOLS: &str = "tools/list";
const CANCELLED: &str = "notifications/cancelled";

fn has_media_type(headers: &HeaderMap, wanted: &str) -> bool {
    let named = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    named.is_some_and(|named| named.trim().eq_ignore_ascii_case(wanted))
}

fn auth_required(id: Option<&RequestId>, why: &str) -> Bytes {
    let name = RefusalName::AuthRequired;
    wire::error(id, code::INVALID_PARAMS, &format!("{name:?}: {why}"), Some(json!({ "refusal": name })))
}

/// No update to the state behind these locks can stop half way, so a poisoned one is still sound.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
