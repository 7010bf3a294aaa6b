//! What is particular to one agent, as data: how to make it ask, and how to read what it asks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::fields::{Field, Fields};
use super::hook_setup::HookSetup;
use countersign_policy::policy::Mode;

const VERSION: u32 = 1;
const GENERIC: &str = include_str!("profiles/generic.toml");
pub const OPENCODE_PLUGIN: &str = include_str!("profiles/opencode-plugin.js");
pub const BUILT_IN: [(&str, &str); 9] = [
    ("claude", include_str!("profiles/claude.toml")),
    ("codex", include_str!("profiles/codex.toml")),
    ("gemini", include_str!("profiles/gemini.toml")),
    ("opencode", include_str!("profiles/opencode.toml")),
    ("qwen", include_str!("profiles/qwen.toml")),
    ("goose", include_str!("profiles/goose.toml")),
    ("kimi", include_str!("profiles/kimi.toml")),
    ("vibe", include_str!("profiles/vibe.toml")),
    ("generic", GENERIC),
];

/// An agent profile. What it leaves out is as in the `generic` profile.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    /// The version of this format, which is 1.
    pub(crate) version: u32,
    pub name: String,
    /// The programs and packages whose name in the command selects this profile.
    pub programs: Vec<String>,
    /// Shown with every question about a command or an edit.
    pub(crate) caution: Option<String>,
    /// A call's arguments come in an update that may follow its request.
    pub(crate) arguments_follow: bool,
    /// Until a call runs, its arguments are only in its content, as JSON text that grows with each update.
    pub(crate) streams_arguments: bool,
    /// The agent's shell tool takes a script alone, so `args` and `env` beside it mean nothing.
    pub(crate) scripts_only: bool,
    /// A request may give a script as one shell-quoted word.
    pub(crate) quotes_scripts: bool,
    /// An edit's locations are its files under their old names, in the order of its diffs, which have the new names.
    pub(crate) locations_are_sources: bool,
    /// Given a path that is no folder, the agent's search tool searches the whole folder above it.
    pub(crate) searches_parent: bool,
    /// What the agent's tools do to a path before they use it, in order.
    pub(crate) path_cleanup: Vec<Cleanup>,
    /// The agent calls an MCP tool `SERVER`, this, `TOOL`, in place of `mcp__SERVER__TOOL`.
    pub(crate) mcp_separator: Option<String>,
    pub launch: Launch,
    /// What the agent needs for itself in a sandbox.
    pub sandbox: countersign_policy::policy::Needs,
    pub(crate) session: SessionSetup,
    pub(crate) options: Options,
    pub(crate) fields: Fields,
    /// The agent's names for the tools of each role.
    pub(crate) tools: BTreeMap<Role, Vec<String>>,
    /// For a tool, one more name by which rules know it, beside that of its role.
    pub(crate) aliases: BTreeMap<String, String>,
    /// Tools that are always refused, each with the reason.
    pub(crate) refuse: BTreeMap<String, String>,
    /// The agent's own hooks. Without them, `countersign run` cannot govern it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hooks: Option<HookSetup>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cleanup {
    /// Drops blanks at both ends.
    Trim,
    /// Drops a backslash before a character that a shell would need it for.
    Unescape,
}

/// What is added to the agent's command to make it ask.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Launch {
    /// Appended to the command, or for hooks put right after its program. `{file}` stands for the temporary file.
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Options that take JSON, or the path of a JSON file. These are merged over the user's own values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub json_args: BTreeMap<String, Value>,
    /// Variables that hold JSON. These are merged over the user's own values.
    pub json_env: BTreeMap<String, Value>,
    pub file: Option<LaunchFile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub home: Option<MirroredHome>,
    /// The variable by which the agent finds its shell, or `PATH` if it looks for `bash` there. That shell is
    /// wrapped, so that the output of commands is masked where no hook can do it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shell: Option<String>,
}

/// For an agent that takes settings only from its home: a temporary one, made of links to the real one.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MirroredHome {
    /// The variable that tells the agent where its home is.
    pub variable: String,
    /// The agent's folder in it.
    pub folder: PathBuf,
    /// The file in that folder which is a copy, with `json` merged over it.
    pub settings: PathBuf,
    pub json: Value,
    /// Folders that are made in the real one first, so that what the agent puts there lasts.
    pub lasting_folders: Vec<PathBuf>,
    /// Files that are copied to the real one at the end, if the agent has made or replaced them.
    pub lasting_files: Vec<PathBuf>,
}

/// A temporary file for the agent to read.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LaunchFile {
    pub name: String,
    /// The variable that tells the agent where the file is.
    pub variable: Option<String>,
    /// `{opencode_plugin}` stands for the built-in plugin that runs our hooks inside OpenCode.
    pub text: String,
    /// In place of `text`: merged over the file that `variable` names, or else the first of `extends` that exists.
    pub json: Option<Value>,
    pub extends: Vec<PathBuf>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SessionSetup {
    /// Merged into the `_meta` of each request that opens a session.
    pub(crate) meta: Option<Value>,
    /// JSON pointers to where that `_meta` may name a JSON file. Its content is sent in place of the path.
    pub(crate) meta_files: Vec<String>,
    /// The agent is kept in the first of these modes that it has.
    pub(crate) asking_modes: Vec<String>,
    /// A session may open in another mode than the agent reports, so the asking mode is always set.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) misreports_mode: bool,
    pub(crate) plan_mode: Option<String>,
    /// For an agent whose plan mode is an option beside its mode.
    pub(crate) plan_option: Option<PlanOption>,
    /// Where the agent may write Markdown files in plan mode.
    pub(crate) plan_folders: Vec<PathBuf>,
    /// Matches the paths where it saves the output of calls. Reading those needs no question.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) own_output: Option<super::fields::Pattern>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PlanOption {
    pub(crate) id: String,
    pub(crate) on: String,
    pub(crate) off: String,
}

/// The ids of the options that are safe to answer with, best first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {
    pub(crate) allow: Vec<String>,
    pub(crate) reject: Vec<String>,
    /// Options of a plan review that stand for one of our modes.
    pub(crate) leave_plan: BTreeMap<String, Mode>,
}

/// What a tool does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Command,
    Read,
    /// Looks inside files.
    Search,
    /// Looks at the names of files.
    List,
    Write,
    Edit,
    Delete,
    Fetch,
    WebSearch,
    Subagent,
    /// Asks the agent's own sandbox to open files or the network.
    Permissions,
    /// Acts in some other way. Rules know it by its own name.
    Other,
    Bookkeeping,
    /// Asks the person something that is not a permission.
    Question,
    LeavePlan,
}

#[derive(Debug, thiserror::Error)]
pub enum ProfileError {
    #[error(transparent)]
    Malformed(#[from] toml::de::Error),
    #[error("this Countersign reads profiles of `version = {VERSION}`, and the file says {0}")]
    Version(u32),
    #[error("the profile has no `name`")]
    Nameless,
}

impl Profile {
    pub fn parse(text: &str) -> Result<Self, ProfileError> {
        // Read by itself first, so that an error points into the user's own text.
        match toml::from_str::<Self>(text)? {
            Self { version, .. } if version != VERSION => return Err(ProfileError::Version(version)),
            Self { name, .. } if name.is_empty() => return Err(ProfileError::Nameless),
            _ => {}
        }
        let mut table: toml::Table = toml::from_str(text)?;
        for (key, default) in toml::from_str::<toml::Table>(GENERIC)? {
            if let (toml::Value::Table(own), toml::Value::Table(defaults)) =
                (table.entry(key).or_insert_with(|| default.clone()), default)
            {
                for (key, default) in defaults {
                    own.entry(key).or_insert(default);
                }
            }
        }
        Ok(table.try_into()?)
    }

    /// Gives `~` in the profile's folders its meaning.
    pub fn at_home(mut self, home: &Path) -> Self {
        for folder in self.session.plan_folders.iter_mut().chain(self.sandbox.paths_mut()) {
            if let Ok(rest) = folder.strip_prefix("~") {
                *folder = home.join(rest);
            }
        }
        self
    }

    /// JSON pointers to where a session's `_meta` may name a file of settings.
    pub fn session_files(&self) -> &[String] {
        &self.session.meta_files
    }

    /// Whether the agent needs this host for itself.
    pub(crate) fn needs_host(&self, host: &str, port: u16) -> bool {
        self.sandbox.hosts.iter().any(|entry| entry.allows(host, Some(port)))
    }

    /// The profile as it reads a hook's input, which has the tool's own name and its exact arguments.
    pub(crate) fn for_hooks(&self) -> Self {
        let mut profile = Self { quotes_scripts: false, refuse: BTreeMap::new(), ..self.clone() };
        let hooks = profile.hooks.take().unwrap_or_default();
        profile.fields = hooks.fields.unwrap_or(profile.fields);
        profile.fields.name = vec![Field::Whole("/name".to_owned())];
        for (role, names) in hooks.tools {
            profile.tools.entry(role).or_default().extend(names);
        }
        profile
    }

    /// Whether it says no more about the agent's modes than the generic profile does.
    pub(crate) fn guesses_modes(&self) -> bool {
        let modes = &self.session.asking_modes;
        modes.is_empty() || Self::parse(GENERIC).is_ok_and(|generic| generic.session.asking_modes == *modes)
    }

    pub(crate) fn role_of(&self, name: &str) -> Option<Role> {
        self.tools.iter().find(|(_, names)| names.iter().any(|known| known == name)).map(|(role, _)| *role)
    }
}

/// Lays `ours` over `theirs`: objects merge, lists join, and anything else is replaced.
pub fn merge(theirs: &mut Value, ours: &Value) {
    match (theirs, ours) {
        (Value::Object(theirs), Value::Object(ours)) => merge_objects(theirs, ours),
        (Value::Array(theirs), Value::Array(ours)) => {
            let missing: Vec<_> = ours.iter().filter(|item| !theirs.contains(item)).cloned().collect();
            theirs.extend(missing);
        }
        (theirs, ours) => *theirs = ours.clone(),
    }
}

fn merge_objects(theirs: &mut Map<String, Value>, ours: &Map<String, Value>) {
    for (key, value) in ours {
        merge(theirs.entry(key).or_insert(Value::Null), value);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_built_in_profile_loads_under_its_own_name() {
        for (name, text) in BUILT_IN {
            assert_eq!(Profile::parse(text).unwrap().name, name);
        }
    }

    #[test]
    fn merging_keeps_what_the_user_had() {
        let mut theirs =
            json!({ "model": "m", "permissions": { "ask": ["Bash"], "deny": ["Edit"] }, "skip": true });
        merge(&mut theirs, &json!({ "permissions": { "ask": ["*", "Bash"] }, "skip": false }));
        assert_eq!(
            theirs,
            json!({ "model": "m", "permissions": { "ask": ["Bash", "*"], "deny": ["Edit"] }, "skip": false })
        );
    }
}
