//! A tool call, in the terms that rules use.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// One tool call, whichever protocol carried it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Call {
    /// The name that rules use: `Bash`, `Read`, `Edit`, `WebFetch`, `Agent`, `mcp__srv__tool`, or a stub's.
    pub tool: String,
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
}

/// What a call acts on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Subject {
    Command(String),
    Files(Vec<(Access, PathBuf)>),
    Urls(Vec<String>),
    Subagent(String),
    /// An MCP tool or a stub. Its path, URL and command arguments are found in the input.
    Opaque,
}

/// What is done to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Access {
    Read,
    Search,
    Write,
    Delete,
}

impl Access {
    /// Whether `Edit` rules judge it. `Read` rules judge the rest.
    pub(crate) fn is_edit(self) -> bool {
        matches!(self, Self::Write | Self::Delete)
    }
}

/// What a server says of its own tool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Hints {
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
    /// A call to one of Claude Code's tools, or else to an opaque one.
    ///
    /// A known tool that lacks its argument keeps its name, has an opaque subject and is unreadable.
    pub(crate) fn new(tool: impl Into<String>, input: Map<String, Value>) -> Self {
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
        Self { tool, alias, input, subject, cwd: None, env: Vec::new(), hints: Hints::default() }
    }
}

/// The folders of a glob that come before its first wildcard.
pub(super) fn fixed_folder(pattern: &str) -> &str {
    let fixed = pattern.split(['*', '?', '[', '{']).next().unwrap_or_default();
    fixed.trim_end_matches(|character| character != '/')
}
