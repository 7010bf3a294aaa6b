//! What the gateway tells a client of itself, and the log level that the client asks for.

use serde_json::{Map, Value, json};

use super::eras::{self, Era, LAST_SESSION_VERSION, SESSION_VERSIONS};
use super::member::{Member, State};
use super::{Gateway, Pending, Unserved};
use crate::gate::Gate;
use crate::mcp::{CLIENT_CAPABILITIES, CLIENT_INFO};
use crate::wire::{Message, Object};

const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";
/// It adds no method of its own, so it works through the gateway in either era.
const APPS_EXTENSION: &str = "io.modelcontextprotocol/ui";

fn own_info() -> Value {
    json!({ "name": "countersign", "version": env!("CARGO_PKG_VERSION") })
}

impl Gateway {
    /// Learns who the client is. The servers start once that is known, since they are told.
    pub(super) fn meet_client(&mut self, gate: &mut Gate, method: &str, request: &Message) {
        if method != "initialize" && self.client.era.is_some() {
            self.client.has_confirmed |= self.client.is_greeted;
            return;
        }
        let params = request.params();
        let meta = params.object("_meta");
        let (era, info, capabilities) = match self.client.era_of(method, &params) {
            _ if method == "initialize" => {
                (Era::Session, params.get("clientInfo"), params.get("capabilities"))
            }
            Ok(Era::Stateless) => (Era::Stateless, meta.get(CLIENT_INFO), meta.get(CLIENT_CAPABILITIES)),
            _ => return,
        };
        if era == Era::Session {
            let wanted = params.text("protocolVersion");
            let known = SESSION_VERSIONS.into_iter().find(|version| Some(*version) == wanted.as_deref());
            self.client.version = known.or(Some(LAST_SESSION_VERSION));
        }
        self.client.era = Some(era);
        self.client.info = info.filter(Value::is_object).unwrap_or_else(own_info);
        self.client.capabilities = capabilities.filter(Value::is_object).unwrap_or_else(|| json!({}));
        for member in &mut self.members {
            member.catalogs.values_mut().for_each(|catalog| catalog.outdate());
            if matches!(member.state, State::Idle) {
                member.start(gate, &self.client);
            }
        }
    }

    pub(super) fn greet(&mut self, request: &Pending, method: &str) -> Result<(), Unserved> {
        if self.members.iter().any(Member::is_awaited) {
            return Err(Unserved::Later);
        }
        let era = if method == "initialize" { Era::Session } else { Era::Stateless };
        let mut result = Object::default();
        if era == Era::Session {
            self.client.is_greeted = true;
            result.set("protocolVersion", self.client.version);
            result.set("serverInfo", own_info());
        } else {
            eras::mark_complete(&mut result, true);
            result.set("supportedVersions", eras::supported_versions());
            result.set("_meta", json!({ SERVER_INFO: own_info() }));
        }
        result.set("capabilities", self.capabilities(era));
        let section = |member: &Member| {
            Some(format!(
                "# MCP server `{}`\n\n{}",
                member.name,
                member.offer.as_ref()?.instructions.as_ref()?
            ))
        };
        let sections: Vec<_> = self.members.iter().filter_map(section).collect();
        if !sections.is_empty() {
            result.set("instructions", sections.join("\n\n"));
        }
        self.reply(request, era, result)
    }

    /// What at least one server can do, as far as it reaches a client of `era`.
    fn capabilities(&self, era: Era) -> Value {
        let mut all = json!({});
        for offer in self.members.iter().filter_map(|member| member.offer.as_ref()) {
            let mut own = offer.capabilities.as_object().cloned().unwrap_or_default();
            // A method that the gateway does not know can be routed only when there is one server.
            if offer.era != era || self.members.len() > 1 {
                keep_routable(&mut own, offer.era == era);
            }
            unite(&mut all, own.into());
        }
        // Capabilities are told once, so a list that is left out now could never bring a late server's items.
        for member in self.members.iter().filter(|member| member.offer.is_none()) {
            unite(&mut all, json!({ "tools": {} }));
            if matches!(member.state, State::Starting(_)) && member.has_never_failed() {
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

    pub(super) fn set_log_level(
        &mut self,
        gate: &mut Gate,
        request: &Pending,
        params: &Object,
        era: Era,
    ) -> Result<(), Unserved> {
        let level = params.get::<String>("level").filter(|level| eras::severity(level).is_some());
        self.client.log_level = Some(level.ok_or_else(|| Unserved::invalid("`level` is not a log level."))?);
        (0..self.members.len()).for_each(|index| self.pass_on_log_level(gate, index));
        self.reply(request, era, Object::default())
    }

    /// A stateless server is told with each request instead.
    pub(super) fn pass_on_log_level(&mut self, gate: &mut Gate, index: usize) {
        let member = &mut self.members[index];
        if let Some(level) = &self.client.log_level
            && member.era() == Some(Era::Session)
            && member.offers("/logging")
        {
            member.tell(gate, &self.client, "logging/setLevel", "level", json!(level));
        }
    }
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

/// Adds `more` to `all`. Of two values the first stays, unless it says no.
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
