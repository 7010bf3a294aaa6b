//! A tool call, in the terms that rules use.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Bounds the ways to split a joined name, each of which is tried against rules.
const LONGEST_GUESSED_SERVER: usize = 256;

/// One tool call, whichever protocol carried it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Call {
    /// The name that rules use: `Bash`, `Read`, `Edit`, `WebFetch`, `Agent`, `mcp__srv__tool`, or a stub's.
    pub tool: String,
    /// Which part of an MCP tool's name is its server.
    #[serde(default, skip_serializing_if = "Server::is_unstated")]
    pub server: Server,
    /// The agent's own finer name, such as `Grep`, `Write` or `run_shell_command`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    pub input: Map<String, Value>,
    pub subject: Subject,
    /// Where the call runs, if not in the workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
    /// Variables set for a command, beyond those it inherits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "Hints::is_empty")]
    pub hints: Hints,
    /// The folders that a local MCP server may count relative paths from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_folders: Option<Vec<PathBuf>>,
    /// The entries of `[servers]` that describe its server. `None` where the proxy does not start the server.
    #[serde(skip)]
    pub bound_servers: Option<Vec<String>>,
}

/// The server of an MCP tool. `mcp__a__b__c` alone does not tell it, since both halves may hold `__`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Server {
    /// It is no MCP tool, or a user or an older journal gave only the joined name.
    #[default]
    Unstated,
    /// An agent gave only the joined name, for a call that is about to run.
    Unknown,
    /// The name as it was configured, which may hold any character.
    Named(String),
}

impl Server {
    fn is_unstated(&self) -> bool {
        *self == Self::Unstated
    }
}

/// What a call acts on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Command(String),
    Files(Vec<(Access, PathBuf)>),
    Urls(Vec<String>),
    Subagent(String),
    /// An MCP tool or a stub. Its path, URL and command arguments are found in the input.
    Opaque,
}

/// What is done to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Read,
    Search,
    Write,
    Delete,
}

impl Access {
    /// Whether `Edit` rules judge it. `Read` rules judge the rest.
    pub fn is_edit(self) -> bool {
        matches!(self, Self::Write | Self::Delete)
    }
}

/// What a server says of its own tool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Hints {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_only: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destructive: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_world: Option<bool>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub requires_interaction: bool,
}

impl Hints {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Call {
    /// How the name of every MCP tool starts.
    pub const MCP: &str = "mcp__";

    /// A call to one of Claude Code's tools, or else to an opaque one.
    ///
    /// A known tool that lacks its argument keeps its name, has an opaque subject and is unreadable.
    pub fn new(tool: impl Into<String>, input: Map<String, Value>) -> Self {
        let name = tool.into();
        let text = |keys: &[&str]| keys.iter().find_map(|key| input.get(*key)?.as_str());
        let file = |access| {
            text(&["file_path", "notebook_path", "path"])
                .map(|path| Subject::Files(vec![(access, path.into())]))
        };
        let search = |folder: PathBuf| Some(Subject::Files(vec![(Access::Search, folder)]));
        let folder = || PathBuf::from(text(&["path"]).unwrap_or("."));
        let (family, subject) = match name.as_str() {
            "Bash" => ("Bash", text(&["command"]).map(|command| Subject::Command(command.to_owned()))),
            "Read" | "NotebookRead" => ("Read", file(Access::Read)),
            "Grep" | "LS" => ("Read", search(folder())),
            "Glob" => ("Read", search(folder().join(fixed_folder(text(&["pattern"]).unwrap_or_default())))),
            "Edit" | "MultiEdit" | "Write" | "NotebookEdit" => ("Edit", file(Access::Write)),
            "WebFetch" => ("WebFetch", text(&["url"]).map(|url| Subject::Urls(vec![url.to_owned()]))),
            "WebSearch" => ("WebSearch", Some(Subject::Urls(Vec::new()))),
            "Agent" | "Task" => {
                let agent = text(&["subagent_type", "name"]).unwrap_or("general-purpose");
                ("Agent", Some(Subject::Subagent(agent.to_owned())))
            }
            _ => ("", None),
        };
        let (tool, alias) =
            if family.is_empty() || family == name { (name, None) } else { (family.to_owned(), Some(name)) };
        let subject = subject.unwrap_or(Subject::Opaque);
        let (server, hints) = (Server::Unstated, Hints::default());
        Self {
            tool,
            server,
            alias,
            input,
            subject,
            cwd: None,
            env: Vec::new(),
            hints,
            server_folders: None,
            bound_servers: None,
        }
    }

    /// A call to `tool` of the MCP server that was configured as `server`.
    pub fn mcp(server: &str, tool: &str, input: Map<String, Value>) -> Self {
        let name = [Self::MCP, &Self::server_name_in_rules(server), "__", tool].concat();
        Self { server: Server::Named(server.to_owned()), ..Self::new(name, input) }
    }

    /// A call that an agent names `mcp__…`, without saying where the server's name ends.
    pub fn mcp_of_unknown_server(name: &str, input: Map<String, Value>) -> Self {
        Self { server: Server::Unknown, ..Self::new(name, input) }
    }

    /// A server's name with only the characters that a tool's name can hold, as Claude Code spells it.
    pub fn server_name_in_rules(name: &str) -> String {
        name.replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "_")
    }

    pub fn is_mcp(&self) -> bool {
        self.tool.starts_with(Self::MCP)
    }

    /// The name that the server was configured under, where the tool's name does not spell it the same.
    pub(crate) fn respelled_server(&self) -> Option<&str> {
        let Server::Named(name) = &self.server else { return None };
        self.server_and_tool().filter(|(in_rules, _)| in_rules != name).map(|_| name.as_str())
    }

    /// How a rule that Countersign writes names a server. One in another script would be all underscores.
    pub fn server_name_in_new_rules(name: &str) -> String {
        let fits = |character: char| character.is_alphanumeric() || "-_. ".contains(character);
        if !name.is_ascii() && name.chars().all(fits) {
            name.to_owned()
        } else {
            Self::server_name_in_rules(name)
        }
    }

    /// The same call at each server of `[servers]` that describes its own under another name.
    pub(crate) fn under_bound_names(&self) -> impl Iterator<Item = Self> {
        self.bound_servers.iter().flatten().filter_map(|name| {
            let (own, tool) = self.server_and_tool()?;
            (own != Self::server_name_in_rules(name)).then(|| Self::mcp(name, tool, self.input.clone()))
        })
    }

    pub(crate) fn has_named_server(&self) -> bool {
        matches!(self.server, Server::Named(_))
    }

    /// The readings that may loosen a decision. Of a call that could be for several servers, that is the longest
    /// server's, since what allows `docs` must not run a tool of `docs__admin`.
    pub(crate) fn mcp_readings_for_allow(&self) -> impl Iterator<Item = (&str, &str)> {
        let doubtful = if self.server == Server::Unknown { self.mcp_readings().count() } else { 0 };
        self.mcp_readings().skip(doubtful.saturating_sub(1))
    }

    /// The server's name in rules, and its own name for the tool. Where the server is not known, the first `__` counts.
    pub fn server_and_tool(&self) -> Option<(&str, &str)> {
        self.mcp_readings().next()
    }

    /// Each server and tool that the name could stand for, shortest server first. A named server leaves one.
    pub fn mcp_readings(&self) -> impl Iterator<Item = (&str, &str)> {
        let joined = self.tool.strip_prefix(Self::MCP).unwrap_or_default();
        let ends = match &self.server {
            // Each character of the name is one byte in rules.
            Server::Named(name) => name.chars().count()..name.chars().count() + 1,
            Server::Unstated | Server::Unknown => 1..joined.len().min(LONGEST_GUESSED_SERVER),
        };
        ends.filter_map(move |end| {
            let (server, rest) = joined.split_at_checked(end)?;
            Some((server, rest.strip_prefix("__")?))
        })
    }
}

/// The folders of a glob that come before its first wildcard.
pub(super) fn fixed_folder(pattern: &str) -> &str {
    let fixed = pattern.split(['*', '?', '[', '{']).next().unwrap_or_default();
    fixed.trim_end_matches(|character| character != '/')
}
