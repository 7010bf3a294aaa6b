//! The MCP servers that a session names. The proxy runs them, and the agent gets a relay for each.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use crate::agents::Variable;
use crate::gate::{Gate, SessionKey};
use crate::mcp::{OWN_SERVER, server_name_in_rules};
use crate::vocabulary::{BadRemote, Reach, Refusal, Remote, ServerSpec};
use crate::wire::{Message, Object};
use countersign_policy::policy::Reason;
use countersign_policy::text::shortened;

/// The server that a relay stands in for, or what is wrong with its entry.
pub(super) type Relayed = Result<Arc<ServerSpec>, String>;

#[derive(Debug)]
pub(super) struct Servers {
    relay: Vec<String>,
    relayed: BTreeMap<u32, (SessionKey, Relayed)>,
    numbered: u32,
    /// The numbers of each session's relays.
    numbers: BTreeMap<SessionKey, Vec<u32>>,
    /// Servers that the orchestrator runs and offers over ACP, by their id.
    over_acp: BTreeMap<String, (SessionKey, String)>,
    /// The same by each connection's id, which may equal that of any server.
    connections: BTreeMap<String, (SessionKey, String)>,
}

impl Servers {
    pub(super) fn new(relay: Vec<String>) -> Self {
        Self {
            relay,
            relayed: BTreeMap::new(),
            numbered: 0,
            numbers: BTreeMap::new(),
            over_acp: BTreeMap::new(),
            connections: BTreeMap::new(),
        }
    }

    /// Refuses a session that names two servers alike, since no rule could tell them apart.
    pub(super) fn refuse_twins(&self, gate: &mut Gate, params: &Object) -> Option<Refusal> {
        let mut seen = BTreeSet::new();
        let mut names = params
            .items("mcpServers")
            .into_iter()
            .filter_map(|json| Object::lenient(Some(json)).get::<String>("name"));
        let twin = names.find(|name| !seen.insert(server_name_in_rules(name)))?;
        let why =
            format!("Two MCP servers of the session go by the name `{}`. Rename one.", shortened(&twin, 200));
        let id = gate.name_call(None);
        Some(gate.refuse(
            id,
            None,
            &format!("mcp__{}", server_name_in_rules(&twin)),
            Reason::NameCollision,
            why,
        ))
    }

    /// The session's `mcpServers` as the agent gets them, if any is replaced by a relay.
    /// With `adds_own`, the server of `request_permissions` is among them.
    pub(super) fn relay(
        &mut self,
        session: SessionKey,
        workspace: Option<&Path>,
        params: &Object,
        version: u64,
        adds_own: bool,
    ) -> Option<Vec<Cow<'static, str>>> {
        let before = self.numbered;
        let mut listed = params.items("mcpServers");
        let is_own = |json: &&str| Object::lenient(Some(json)).text("name").as_deref() == Some(OWN_SERVER);
        let own = (adds_own && !listed.iter().any(is_own)).then(|| {
            json!({ "name": OWN_SERVER, "command": self.relay.first(), "args": ["own-server"] }).to_string()
        });
        listed.extend(own.as_deref());
        let mut shown = |json: &str| {
            let server = Object::parse(json).ok()?;
            let name: String = server.get("name")?;
            if let Some(id) = server.get("serverId").or_else(|| server.get("id")) {
                self.over_acp.insert(id, (session, server_name_in_rules(&name)));
            }
            let (program, arguments) = self.relay.split_first()?;
            // Even a bad entry gets a relay, since the agent might make sense of it and go round the gate.
            let relayed = match reach(&server, workspace)? {
                Ok(reach) => Ok(Arc::new(ServerSpec { name: name.clone(), reach })),
                Err(fault) => Err(format!("MCP server `{name}`: {fault}")),
            };
            self.numbered += 1;
            self.relayed.insert(self.numbered, (session, relayed));
            self.numbers.entry(session).or_default().push(self.numbered);
            let arguments = [arguments, &[self.numbered.to_string()]].concat();
            let mut relay = json!({ "name": name, "command": program, "args": arguments, "env": [] });
            if version >= 2 {
                relay["type"] = "stdio".into();
            }
            Some(relay.to_string())
        };
        let servers = listed.into_iter().map(|json| shown(json).unwrap_or_else(|| json.to_owned()).into());
        let servers = servers.collect();
        (self.numbered > before).then_some(servers)
    }

    pub(super) fn relayed(&self, number: u32) -> Option<(SessionKey, Relayed)> {
        self.relayed.get(&number).cloned()
    }

    /// The session and the name in rules of the server that an `mcp/message` is for.
    pub(super) fn over_acp(&self, params: &Object) -> Option<&(SessionKey, String)> {
        let server = params.text("serverId").map(|id| self.over_acp.get(id.as_ref()));
        let connection = params.text("connectionId").map(|id| self.connections.get(id.as_ref()));
        match (server, connection) {
            (Some(one), Some(other)) => one.filter(|_| one == other),
            (one, other) => one.or(other).flatten(),
        }
    }

    pub(super) fn connected(&mut self, server: &str, response: &Message) {
        let connection = response.result().and_then(|result| result.get("connectionId"));
        if let (Some(connection), Some(server)) = (connection, self.over_acp.get(server).cloned()) {
            self.connections.insert(connection, server);
        }
    }

    pub(super) fn forget(&mut self, session: SessionKey) {
        for number in self.numbers.remove(&session).unwrap_or_default() {
            self.relayed.remove(&number);
        }
        self.over_acp.retain(|_, (owner, _)| *owner != session);
        self.connections.retain(|_, (owner, _)| *owner != session);
    }
}

fn reach(server: &Object, workspace: Option<&Path>) -> Option<Result<Reach, BadRemote>> {
    let pairs = |key| {
        let listed: Vec<Variable> = server.get(key).unwrap_or_default();
        listed.into_iter().map(|Variable { name, value }| (name, value))
    };
    let is_stdio = server.text("type").is_none_or(|kind| kind == "stdio");
    let Some(program) = server.get::<String>("command").filter(|_| is_stdio) else {
        return Some(Remote::new(&server.text("url")?, pairs("headers")).map(Reach::Http));
    };
    let arguments: Vec<String> = server.get("args").unwrap_or_default();
    let command = std::iter::once(program).chain(arguments).map(Into::into).collect();
    Some(Ok(Reach::Command { command, env: pairs("env").collect(), cwd: workspace.map(Path::to_owned) }))
}
