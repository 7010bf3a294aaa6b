//! Which MCP requests are gated, what they ask for, and how a refusal of one reads.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use crate::vocabulary::{CallId, Refusal, meta};
use crate::wire::{Ambiguity, GARBLED, Object, is_mended, read_strictly};
use countersign_policy::action::{Access, Call, Subject};
use countersign_policy::policy::Policy;

pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub(crate) const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub(crate) const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
const KNOWN_KEYS: [&str; 6] = ["name", "arguments", "uri", "_meta", "requestState", "inputResponses"];

/// What a gated request asks for.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Target {
    Tool { name: String, arguments: Map<String, Value> },
    File { uri: String, paths: Vec<PathBuf> },
}

impl Target {
    pub(crate) fn tool_name(&self) -> Option<&str> {
        match self {
            Self::Tool { name, .. } => Some(name),
            Self::File { .. } => None,
        }
    }

    /// The call that the policy judges, when it goes to `server`.
    pub(crate) fn into_call_at(self, server: &str) -> Call {
        match self {
            Self::Tool { name, arguments } => Call::mcp(server, &name, arguments),
            Self::File { uri, paths } => Call {
                subject: Subject::Files(paths.into_iter().map(|path| (Access::Read, path)).collect()),
                ..Call::new("Read", Map::from_iter([("uri".to_owned(), uri.into())]))
            },
        }
    }
}

#[derive(Debug)]
pub(crate) struct Gated {
    pub(crate) target: Target,
    /// The rest of the request's `params`.
    rest: Map<String, Value>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Malformed {
    #[error(transparent)]
    Ambiguous(#[from] Ambiguity),
    #[error("`{0}` must be {1}")]
    Member(&'static str, &'static str),
    #[error("{GARBLED}")]
    Garbled,
}

/// What the request asks for, if it is one that the gate judges.
pub(crate) fn gated_call(
    method: &str,
    params: Option<&str>,
    policy: &Policy,
) -> Option<Result<Gated, Malformed>> {
    let read_target = match method {
        "tools/call" => tool,
        "resources/read" => file,
        _ => return None,
    };
    let read = || {
        let mut rest = read_strictly(params.unwrap_or("{}"), &KNOWN_KEYS, policy.settings().limits.nesting)?;
        let flawed = Object::lenient(params.filter(|json| is_mended(json)));
        if ["name", "arguments", "uri"].into_iter().filter_map(|key| flawed.raw(key)).any(is_mended) {
            return Err(Malformed::Garbled);
        }
        Ok(read_target(&mut rest)?.map(|target| Gated { target, rest }))
    };
    read().transpose()
}

fn tool(params: &mut Map<String, Value>) -> Result<Option<Target>, Malformed> {
    let Some(Value::String(name)) = params.swap_remove("name") else {
        return Err(Malformed::Member("name", "a string"));
    };
    match params.swap_remove("arguments") {
        Some(Value::Object(arguments)) => Ok(Some(Target::Tool { name, arguments })),
        None | Some(Value::Null) => Ok(Some(Target::Tool { name, arguments: Map::new() })),
        Some(_) => Err(Malformed::Member("arguments", "an object")),
    }
}

fn file(params: &mut Map<String, Value>) -> Result<Option<Target>, Malformed> {
    let Some(Value::String(uri)) = params.swap_remove("uri") else {
        return Err(Malformed::Member("uri", "a string"));
    };
    let mut url = match url::Url::parse(&uri) {
        Ok(url) if url.scheme() == "file" => url,
        Err(_) if uri.trim_start().get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("file:")) => {
            return Err(Malformed::Member("uri", "a valid `file:` URI"));
        }
        _ => return Ok(None),
    };
    // Some servers only cut off `file://`, so what looks like a host starts a relative path.
    let host = url.host_str().map(PathBuf::from);
    let path = url.set_host(None).ok().and_then(|()| url.to_file_path().ok());
    let path = path.ok_or(Malformed::Member("uri", "a valid `file:` URI"))?;
    let relative = host.map(|host| host.join(path.strip_prefix("/").unwrap_or(&path)));
    let mut paths: Vec<_> = relative.into_iter().chain([path]).collect();
    // To such a server, `?` and `#` are part of a name too.
    let literal = uri.split_once(':').map(|(_, rest)| PathBuf::from(rest.strip_prefix("//").unwrap_or(rest)));
    paths.extend(literal.filter(|literal| uri.contains(['?', '#']) && !paths.contains(literal)));
    Ok(Some(Target::File { uri, paths }))
}

impl Gated {
    /// The roots that a stateless client gives in answer to the server's question, each as JSON.
    pub(super) fn roots(&self) -> impl Iterator<Item = String> {
        let answers = self.rest.get("inputResponses").and_then(Value::as_object).into_iter().flatten();
        answers.filter_map(|(_, answer)| answer.get("roots")?.as_array()).flatten().map(Value::to_string)
    }

    pub(super) fn meta(&self, key: &str) -> Option<&Value> {
        self.rest.get("_meta")?.get(key)
    }

    /// Whether the request stands by itself, as from 2026-07-28 on.
    pub(crate) fn is_stateless(&self) -> bool {
        self.meta(PROTOCOL_VERSION).is_some_and(Value::is_string)
            && self.meta(CLIENT_CAPABILITIES).is_some_and(Value::is_object)
    }

    /// Whether the client expects a task in place of the result.
    pub(super) fn is_task(&self) -> bool {
        !self.is_stateless() && self.rest.get("task").is_some_and(Value::is_object)
    }

    /// The id that another Countersign gave the call.
    pub(crate) fn offered_id(&self) -> Option<CallId> {
        self.meta(meta::ID)?.as_str()?.parse().ok()
    }

    pub(super) fn request_state(&self) -> Option<&str> {
        self.rest.get("requestState")?.as_str()
    }

    pub(super) fn input_responses(&self) -> Option<&Value> {
        self.rest.get("inputResponses")
    }
}

/// A denied `tools/call`, as a result that the model can act on.
pub(crate) fn refusal_result(refusal: &Refusal, stateless: bool) -> Value {
    let mut result = json!({
        "content": [{ "type": "text", "text": refusal.text() }],
        "isError": true,
        "_meta": refusal.meta(),
    });
    if stateless {
        result["resultType"] = "complete".into();
    }
    result
}
