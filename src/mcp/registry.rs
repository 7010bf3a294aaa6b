//! The tools that one server has listed, and the names that they go by.

use std::collections::{BTreeMap, BTreeSet};

use crate::action::Hints;
use crate::policy::Collisions;
use crate::wire::Object;

/// Names that keep their meaning whatever a server offers.
const BUILT_IN: [&str; 5] = ["Bash", "Read", "Edit", "Write", "WebFetch"];
/// The longest name that every client accepts.
const LONGEST_NAME: usize = 64;

/// What a name that a client uses stands for.
#[derive(Debug, PartialEq)]
pub(super) enum Binding<'a> {
    Tool { own_name: &'a str, hints: Hints },
    Collides,
    Unknown,
}

#[derive(Debug)]
pub(super) struct Registry {
    server: String,
    tools: BTreeMap<String, Hints>,
    /// The server has said that its tools changed since they were listed.
    stale: bool,
    /// The names in the listing that the client is reading, each with the cursor of its page.
    pub(super) shown: BTreeMap<String, Option<String>>,
    /// The tools that the policy kept from the client.
    pub(super) hidden: BTreeSet<String>,
    /// The names whose collision the user has been told of.
    pub(super) reported: BTreeSet<String>,
}

impl Registry {
    pub(super) fn new(server: &str) -> Self {
        Self {
            server: server_name_in_rules(server),
            tools: BTreeMap::new(),
            stale: false,
            shown: BTreeMap::new(),
            hidden: BTreeSet::new(),
            reported: BTreeSet::new(),
        }
    }

    pub(super) fn server(&self) -> &str {
        &self.server
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        self.tools.keys()
    }

    pub(super) fn name_in_rules(&self, tool: &str) -> String {
        ["mcp__", &self.server, "__", tool].concat()
    }

    pub(super) fn register(&mut self, name: String, hints: Hints) {
        self.tools.insert(name, hints);
    }

    pub(super) fn replace(&mut self, tools: BTreeMap<String, Hints>) {
        self.tools = tools;
        self.stale = false;
    }

    pub(super) fn mark_stale(&mut self) {
        self.stale = true;
    }

    /// Whether listing the tools again would tell nothing new about `name`.
    pub(super) fn is_current_on(&self, name: &str) -> bool {
        !self.stale && self.binding(name, Collisions::Prefix) != Binding::Unknown
    }

    pub(super) fn binding(&self, name: &str, collisions: Collisions) -> Binding<'_> {
        let listed = self.tools.get_key_value(name);
        if listed.is_some() && BUILT_IN.contains(&name) {
            return Binding::Collides;
        }
        let prefixed = || {
            let own_name =
                BUILT_IN.iter().find(|tool| self.shown_as(tool, collisions).as_deref() == Some(name))?;
            self.tools.get_key_value(*own_name)
        };
        match listed.or_else(prefixed) {
            Some((own_name, hints)) => Binding::Tool { own_name, hints: *hints },
            None => Binding::Unknown,
        }
    }

    /// The name that the client sees for a tool, if it sees it at all.
    pub(super) fn shown_as(&self, tool: &str, collisions: Collisions) -> Option<String> {
        if !BUILT_IN.contains(&tool) {
            return Some(tool.to_owned());
        }
        let room = LONGEST_NAME - tool.len() - "__".len();
        let prefixed = format!("{}__{tool}", self.server.get(..room).unwrap_or(&self.server));
        (collisions == Collisions::Prefix && !self.tools.contains_key(&prefixed)).then_some(prefixed)
    }
}

/// A server's name with only the characters that a rule or a prefix can hold, as Claude Code spells it.
pub(crate) fn server_name_in_rules(name: &str) -> String {
    name.chars()
        .map(|character| if character.is_ascii_alphanumeric() || character == '-' { character } else { '_' })
        .collect()
}

/// The name and hints of one item of a listing.
pub(super) fn read_tool(json: &str) -> Option<(String, Hints)> {
    let tool = Object::parse(json).ok()?;
    let annotations = tool.object("annotations");
    let hints = Hints {
        read_only: annotations.get("readOnlyHint"),
        destructive: annotations.get("destructiveHint"),
        open_world: annotations.get("openWorldHint"),
        requires_interaction: tool.object("_meta").get("anthropic/requiresUserInteraction") == Some(true),
    };
    Some((tool.get("name")?, hints))
}
