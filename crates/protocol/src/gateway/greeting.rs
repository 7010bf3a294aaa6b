//! What the gateway tells a client of itself.

use serde_json::{Map, Value, json};

use super::Peers;
use super::eras::{self, Era};
use super::member::Member;
use crate::wire::Object;

const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";
/// It adds no method of its own, so it works through the gateway in either era.
const APPS_EXTENSION: &str = "io.modelcontextprotocol/ui";

pub(super) fn own_info() -> Value {
    json!({ "name": "countersign", "version": env!("CARGO_PKG_VERSION") })
}

/// The result of `initialize` or `server/discover`.
pub(super) fn greet(peers: &mut Peers, era: Era) -> Object<'static> {
    let mut result = Object::default();
    if era == Era::Session {
        peers.client.begin_session();
        result.set("protocolVersion", peers.client.session_version());
        result.set("serverInfo", own_info());
    } else {
        eras::mark_complete(&mut result, true);
        result.set("supportedVersions", eras::supported_versions());
        result.set("_meta", json!({ SERVER_INFO: own_info() }));
    }
    result.set("capabilities", capabilities(&peers.members, era));
    let section = |member: &Member| {
        Some(format!("# MCP server `{}`\n\n{}", member.name(), member.offer()?.instructions.as_ref()?))
    };
    // A desktop client shows no stderr, so the model is the one that can tell the user.
    let failed = peers.members.iter().filter(|member| !member.has_never_failed()).filter_map(Member::absence);
    let sections: Vec<_> = peers.members.iter().filter_map(section).chain(failed).collect();
    if !sections.is_empty() {
        result.set("instructions", sections.join("\n\n"));
    }
    result
}

/// What at least one server can do, as far as it reaches a client of `era`.
fn capabilities(members: &[Member], era: Era) -> Value {
    let mut all = json!({});
    for offer in members.iter().filter_map(Member::offer) {
        let mut own = offer.capabilities.as_object().cloned().unwrap_or_default();
        // A method that the gateway does not know can be routed only when there is one server.
        if offer.era != era || members.len() > 1 {
            keep_routable(&mut own, offer.era == era);
        }
        unite(&mut all, own.into());
    }
    // Capabilities are told once, so a list that is left out now could never bring a late server's items.
    for member in members.iter().filter(|member| member.offer().is_none()) {
        unite(&mut all, json!({ "tools": {} }));
        if member.is_on_first_start() && member.has_never_failed() {
            unite(&mut all, json!({ "prompts": {}, "resources": {} }));
        }
    }
    // The merged lists change whenever a server comes back, whatever the servers themselves announce.
    for list in ["tools", "prompts", "resources"] {
        if let Some(Value::Object(capability)) = all.get_mut(list) {
            capability.insert("listChanged".to_owned(), true.into());
        }
    }
    all
}

fn keep_routable(capabilities: &mut Map<String, Value>, is_same_era: bool) {
    capabilities.retain(|name, value| match (name.as_str(), value) {
        ("tools" | "prompts" | "resources" | "completions" | "logging", _) => true,
        ("tasks", _) => is_same_era,
        ("extensions", Value::Object(extensions)) => {
            extensions.retain(|name, _| name == APPS_EXTENSION || name == TASKS_EXTENSION && is_same_era);
            !extensions.is_empty()
        }
        _ => false,
    });
}

/// Adds `more` to `all`. Of two values the first stays, unless it is `false`.
fn unite(all: &mut Value, more: Value) {
    match (all, more) {
        (Value::Object(all), Value::Object(more)) => {
            for (key, value) in more.into_iter().filter(|(_, value)| !value.is_null()) {
                unite(all.entry(key).or_insert(Value::Null), value);
            }
        }
        (all @ (Value::Null | Value::Bool(false)), more) => *all = more,
        _ => {}
    }
}
