//! The tools that a server, or a gateway's servers, have listed, and the names that they go by.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Map;

use super::ConfiguredServer;
use super::names::{Names, qualify, report_collision, server_name_in_rules, unqualify};
use super::params::Target;
use crate::gate::Gate;
use crate::vocabulary::{ChangedTool, ListedTool};
use crate::wire::Object;
use countersign_policy::action::{Call, Hints, normalize};
use countersign_policy::policy::Collisions;

/// Names that keep their meaning whatever a server offers.
const BUILT_IN: [&str; 5] = ["Bash", "Read", "Edit", "Write", "WebFetch"];
/// Each relative path is judged from each root, so their number is bounded.
const MOST_ROOTS: usize = 32;

/// What a name that a client uses stands for.
#[derive(Debug)]
pub(super) enum Binding<'a> {
    Tool { own_name: &'a str, tool: &'a Tool },
    Collides,
    Unknown,
}

#[derive(Debug)]
pub(super) struct Tool {
    pub(super) hints: Hints,
    definition: Arc<str>,
    /// It has been handed over to be compared with its pin.
    is_checked: bool,
    pub(super) change: Option<Box<ChangedTool>>,
}

#[derive(Debug)]
pub(super) struct Registry {
    server: String,
    /// The servers of a gateway, which lists their tools as `server/tool`. An earlier one wins a name that two have.
    members: Vec<String>,
    /// The one server, or all of a gateway's, by name in rules.
    configured: BTreeMap<String, ConfiguredServer>,
    /// The folders that the client has told servers to work in, the latest last.
    roots: Vec<PathBuf>,
    /// By the name that they were listed under.
    tools: BTreeMap<String, Tool>,
    names: Names,
    /// The server has said that its tools changed since they were listed.
    stale: bool,
    /// The names whose collision the user has been told of.
    reported: BTreeSet<String>,
}

impl Registry {
    pub(super) fn new(server: ConfiguredServer) -> Self {
        Self {
            server: server_name_in_rules(&server.name),
            configured: BTreeMap::from([(server_name_in_rules(&server.name), server)]),
            roots: Vec::new(),
            members: Vec::new(),
            tools: BTreeMap::new(),
            names: Names::default(),
            stale: false,
            reported: BTreeSet::new(),
        }
    }

    pub(super) fn of_gateway(servers: &[ConfiguredServer]) -> Self {
        let members: Vec<_> = servers.iter().map(|server| server_name_in_rules(&server.name)).collect();
        let configured = members.iter().cloned().zip(servers.iter().cloned()).collect();
        let name = if let [only] = servers { &only.name } else { "gateway" };
        Self {
            members,
            configured,
            ..Self::new(ConfiguredServer { name: name.to_owned(), ..ConfiguredServer::default() })
        }
    }

    pub(super) fn server(&self) -> &str {
        &self.server
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        self.tools.keys()
    }

    /// The server of a listed name, and its own name for the tool.
    pub(super) fn split<'a>(&'a self, listed: &'a str) -> (&'a str, &'a str) {
        unqualify(listed).filter(|_| !self.members.is_empty()).unwrap_or((&self.server, listed))
    }

    /// What a tool that nobody has listed would be listed as, if there is only one server that it could be of.
    pub(super) fn unlisted(&self, name: &str) -> Option<String> {
        match self.members.as_slice() {
            [] => Some(name.to_owned()),
            [only] => self.configured.get(only)?.tools.admits(name).then(|| qualify(only, name)),
            _ => None,
        }
    }

    /// The call that the policy judges. A tool goes by the name that it was listed under.
    pub(super) fn call(&self, target: Target) -> Call {
        let Target::Tool { name, arguments } = target else {
            // Which server has a resource is settled only after the decision.
            let server_folders = self.folders_of(self.configured.values());
            return Call { server_folders, ..target.into_call_at(&self.server) };
        };
        let (server, tool) = self.split(&name);
        let configured = self.configured.get(server);
        let call = Call::mcp(configured.map_or(server, |server| &server.name), tool, arguments);
        let bound_servers = configured.map(|server| server.bound.clone());
        Call { server_folders: self.folders_of(configured.into_iter()), bound_servers, ..call }
    }

    /// A call of a listed tool, for what does not depend on its arguments.
    pub(super) fn bare_call(&self, listed: &str) -> Call {
        self.call(Target::Tool { name: listed.to_owned(), arguments: Map::new() })
    }

    /// The folders that `servers` may count relative paths from. `None` if they are all remote.
    fn folders_of<'a>(&self, servers: impl Iterator<Item = &'a ConfiguredServer>) -> Option<Vec<PathBuf>> {
        let mut local = servers.filter_map(|server| server.folders.as_ref()).peekable();
        local.peek()?;
        Some(local.flatten().cloned().chain(self.roots.iter().cloned()).collect())
    }

    /// Takes in the items of an answer to `roots/list`. Earlier roots stay, since a server may have kept them.
    pub(super) fn add_roots(&mut self, roots: impl Iterator<Item = impl AsRef<str>>) {
        for root in roots {
            let uri = Object::lenient(Some(root.as_ref())).get::<String>("uri");
            if let Some(folder) = uri.and_then(|uri| url::Url::parse(&uri).ok()?.to_file_path().ok()) {
                let folder = normalize(&folder);
                self.roots.retain(|known| *known != folder);
                self.roots.push(folder);
                self.roots.drain(..self.roots.len().saturating_sub(MOST_ROOTS));
            }
        }
    }

    /// Takes in tools by their listed names and definitions. A whole list replaces the old one.
    pub(super) fn register<'a>(&mut self, listed: impl Iterator<Item = (&'a str, &'a str)>, is_whole: bool) {
        let mut old = if is_whole { std::mem::take(&mut self.tools) } else { BTreeMap::new() };
        for (name, json) in listed {
            let known = old.remove(name).or_else(|| self.tools.remove(name));
            let tool = known.filter(|tool| *tool.definition == *json).unwrap_or_else(|| Tool::read(json));
            self.tools.insert(name.to_owned(), tool);
        }
        let mut claims: Vec<_> = self.tools.keys().map(|listed| (listed, self.split(listed))).collect();
        claims.sort_by_cached_key(|(_, (server, _))| self.members.iter().position(|member| member == server));
        let claims = claims.into_iter().map(|(listed, (server, tool))| (listed.clone(), server, tool));
        self.names = Names::settle(claims, &BUILT_IN);
    }

    pub(super) fn set_stale(&mut self, stale: bool) {
        self.stale = stale;
    }

    /// Whether listing the tools again would tell nothing new about `name`.
    pub(super) fn is_current_on(&self, name: &str) -> bool {
        !self.stale && !matches!(self.binding(name, Collisions::Prefix), Binding::Unknown)
    }

    pub(super) fn binding(&self, name: &str, collisions: Collisions) -> Binding<'_> {
        match self.names.key_of(name, collisions).and_then(|listed| self.tools.get_key_value(listed)) {
            Some((own_name, tool)) => Binding::Tool { own_name, tool },
            None if BUILT_IN.contains(&name) && self.names().any(|listed| self.split(listed).1 == name) => {
                Binding::Collides
            }
            None => Binding::Unknown,
        }
    }

    /// The name that the client sees for a tool, if it sees it at all.
    pub(super) fn shown_as<'a>(&'a self, listed: &'a str, collisions: Collisions) -> Option<&'a str> {
        match self.tools.contains_key(listed) {
            true => self.names.shown_as(listed, collisions),
            false => Some(self.split(listed).1),
        }
    }

    /// Tells the user of each tool that does not have its own name.
    pub(super) fn report_collisions(&mut self, gate: &mut Gate, collisions: Collisions) {
        let renamed = self.names().filter_map(|listed| {
            let shown = self.shown_as(listed, collisions);
            (shown != Some(self.split(listed).1)).then(|| (listed.clone(), shown.map(str::to_owned)))
        });
        for (listed, shown_as) in renamed.collect::<Vec<_>>() {
            self.report_collision(gate, &listed, shown_as.as_deref());
        }
    }

    /// Each name is reported once.
    pub(super) fn report_collision(&mut self, gate: &mut Gate, listed: &str, shown_as: Option<&str>) {
        if self.reported.insert(listed.to_owned()) {
            let (server, name) = self.split(listed);
            report_collision(gate, "tool", server, name, shown_as);
        }
    }

    /// The tools that have not been compared with their pins, in order of server.
    pub(super) fn take_unchecked(&mut self) -> Vec<ListedTool> {
        let unchecked = self.tools.iter().filter(|(_, tool)| !tool.is_checked).map(|(listed, tool)| {
            let (server, name) = self.split(listed);
            ListedTool {
                server: server.to_owned(),
                tool: name.to_owned(),
                definition: tool.definition.clone(),
            }
        });
        let unchecked = unchecked.collect();
        for tool in self.tools.values_mut().filter(|tool| !tool.is_checked) {
            (tool.is_checked, tool.change) = (true, None);
        }
        unchecked
    }

    /// Has the tool that the client knows as `name` compared again if it differed from its pin. Returns whether it did.
    pub(super) fn uncheck_if_changed(&mut self, name: &str) -> bool {
        let tool = self.names.key_of(name, Collisions::Prefix).and_then(|listed| self.tools.get_mut(listed));
        tool.filter(|tool| tool.change.is_some()).map(|tool| tool.is_checked = false).is_some()
    }

    pub(super) fn mark_changed(&mut self, change: ChangedTool) {
        let listed =
            if self.members.is_empty() { change.tool.clone() } else { qualify(&change.server, &change.tool) };
        if let Some(tool) = self.tools.get_mut(&listed) {
            tool.change = Some(Box::new(change));
        }
    }
}

impl Tool {
    fn read(json: &str) -> Self {
        Self { hints: hints_of(json), definition: json.into(), is_checked: false, change: None }
    }
}

/// What a tool's definition says of its behaviour.
pub fn hints_of(definition: &str) -> Hints {
    let tool = Object::lenient(Some(definition));
    let annotations = tool.object("annotations");
    Hints {
        read_only: annotations.get("readOnlyHint"),
        destructive: annotations.get("destructiveHint"),
        open_world: annotations.get("openWorldHint"),
        requires_interaction: tool.object("_meta").get("anthropic/requiresUserInteraction") == Some(true),
    }
}

/// The name of one item of a listing.
pub(super) fn tool_name(json: &str) -> Option<String> {
    Object::parse(json).ok()?.get("name")
}
