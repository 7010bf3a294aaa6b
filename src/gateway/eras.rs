//! The two eras of MCP, and how a message of one is said in the other.

use bytes::Bytes;
use serde_json::{Value, json};

use super::Unserved;
use crate::mcp::{CLIENT_CAPABILITIES, CLIENT_INFO, PROTOCOL_VERSION};
use crate::wire::{Message, Object, RequestId, code};

pub(super) const STATELESS_VERSION: &str = "2026-07-28";
pub(super) const LAST_SESSION_VERSION: &str = "2025-11-25";
pub(super) const SESSION_VERSIONS: [&str; 4] =
    [LAST_SESSION_VERSION, "2025-06-18", "2025-03-26", "2024-11-05"];
pub(super) const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
const LOG_LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];
const UNSUPPORTED_VERSION: i64 = -32022;
/// What the session era calls a resource that does not exist.
const RESOURCE_NOT_FOUND: i64 = -32002;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Era {
    /// Up to 2025-11-25: `initialize`, and requests in both directions.
    Session,
    /// From 2026-07-28: every request stands by itself, and only the client makes any.
    Stateless,
}

impl Era {
    pub(super) fn resource_not_found(self) -> i64 {
        if self == Self::Session { RESOURCE_NOT_FOUND } else { code::INVALID_PARAMS }
    }
}

/// What the client has said of itself. The servers are told the same.
#[derive(Debug, Default)]
pub(super) struct Client {
    /// Unknown until its first request.
    pub(super) era: Option<Era>,
    /// The version of its session.
    pub(super) version: Option<&'static str>,
    pub(super) info: Value,
    pub(super) capabilities: Value,
    pub(super) log_level: Option<String>,
    /// Its `initialize` has been answered.
    pub(super) is_greeted: bool,
    /// It has said that its session is ready.
    pub(super) has_confirmed: bool,
}

impl Client {
    pub(super) fn era_of(&self, method: &str, params: &Object) -> Result<Era, Unserved> {
        if method == "initialize" {
            return Ok(Era::Session);
        }
        let meta = params.object("_meta");
        match meta.text(PROTOCOL_VERSION).filter(|_| meta.raw(CLIENT_CAPABILITIES).is_some()) {
            Some(version) if version == STATELESS_VERSION => Ok(Era::Stateless),
            _ if self.era == Some(Era::Session) && method != "server/discover" || method == "ping" => {
                Ok(Era::Session)
            }
            Some(version) => {
                let data = json!({ "supported": supported_versions(), "requested": version });
                Err(Unserved::Error(
                    UNSUPPORTED_VERSION,
                    "Unsupported protocol version".to_owned(),
                    Some(data),
                ))
            }
            None => Err(Unserved::invalid(format!(
                "Send `initialize` first, or put `{PROTOCOL_VERSION}` and `{CLIENT_CAPABILITIES}` in `_meta`."
            ))),
        }
    }

    /// Whether a notification that belongs to no request or subscription can reach it from a server of `era`.
    pub(super) fn hears(&self, era: Option<Era>) -> bool {
        self.is_greeted || self.era == Some(Era::Stateless) && era == Some(Era::Stateless)
    }

    /// Adds what a stateless server needs to hear with each request.
    pub(super) fn introduce(&self, params: &mut Object) {
        params.edit("_meta", |meta| {
            meta.set(PROTOCOL_VERSION, STATELESS_VERSION);
            meta.set(CLIENT_INFO, &self.info);
            meta.set(CLIENT_CAPABILITIES, &self.capabilities);
            if let Some(level) = &self.log_level {
                meta.set(LOG_LEVEL, level);
            }
        });
    }

    /// The client's request for a server of the other era. `id` is its id there, and its progress token.
    pub(super) fn bridge(&self, request: &Message, id: &RequestId, server: Era) -> Bytes {
        request.changed(|envelope| {
            envelope.set("id", id);
            envelope.edit("params", |params| {
                if server == Era::Stateless {
                    self.introduce(params);
                    // The eras' tasks are different things, so the call runs as an ordinary one.
                    params.remove("task");
                } else {
                    ["requestState", "inputResponses"].into_iter().for_each(|key| params.remove(key));
                }
                params.edit("_meta", |meta| {
                    if server == Era::Session {
                        let keys = [PROTOCOL_VERSION, CLIENT_CAPABILITIES, CLIENT_INFO, LOG_LEVEL];
                        keys.into_iter().for_each(|key| meta.remove(key));
                    }
                    if meta.raw("progressToken").is_some() {
                        meta.set("progressToken", id);
                    }
                });
            });
        })
    }
}

pub(super) fn supported_versions() -> Vec<&'static str> {
    std::iter::once(STATELESS_VERSION).chain(SESSION_VERSIONS).collect()
}

/// The rank of a log level, from the least severe.
pub(super) fn severity(level: &str) -> Option<usize> {
    LOG_LEVELS.iter().position(|known| *known == level)
}

/// Adds what the stateless era requires of a result. Nothing is promised to stay fresh.
pub(super) fn mark_complete(result: &mut Object, is_cacheable: bool) {
    result.set("resultType", "complete");
    if is_cacheable {
        result.set("ttlMs", 0);
        result.set("cacheScope", "private");
    }
}

/// A server's response to `method`, for a client of the other era that knows the request as `id`.
pub(super) fn bridge_response(response: &Message, id: &RequestId, method: &str, client: Era) -> Bytes {
    let is_read = method == "resources/read";
    response.changed(|envelope| {
        envelope.set("id", id);
        match (response.raw_result(), client) {
            (Some(_), Era::Stateless) => envelope.edit("result", |result| mark_complete(result, is_read)),
            (Some(_), Era::Session) => envelope.edit("result", |result| {
                ["resultType", "ttlMs", "cacheScope"].into_iter().for_each(|key| result.remove(key));
                if result.raw("structuredContent").is_some_and(|json| !json.starts_with('{')) {
                    result.remove("structuredContent");
                }
            }),
            (None, Era::Stateless) if is_read => envelope.edit("error", |error| {
                if error.get("code") == Some(RESOURCE_NOT_FOUND) {
                    error.set("code", client.resource_not_found());
                }
            }),
            (None, _) => {}
        }
    })
}

/// Before 2026-07-28 an output schema must describe an object, and clients reject a whole list over one that does not.
pub(super) fn fit_tool_to_session(tool: &mut Object) {
    if tool.object("outputSchema").text("type").as_deref() != Some("object") {
        tool.remove("outputSchema");
    }
}
