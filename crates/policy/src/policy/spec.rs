//! A policy as plain data: what the journal keeps, and all that is needed to decide again.

mod boundary;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::boundary::{Allowlist, Boundary};
use super::{Demand, Freshness, Layer, Rate, Settings, Verdict, Who};
use crate::action::{CommandKind, SideEffect};

pub(crate) const SPEC_VERSION: u32 = 1;

/// The policy in force, with all its layers merged.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PolicySpec {
    pub version: u32,
    pub settings: Settings,
    /// The layer that each top-level setting came from. Defaults are absent.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub setting_layers: BTreeMap<String, Layer>,
    /// The user's home directory.
    pub home: Option<PathBuf>,
    /// Countersign's own folders, which no call may touch.
    pub state: Vec<PathBuf>,
    /// The policy files in force, which no call may write.
    pub files: Vec<PathBuf>,
    /// Where each of these places really is, when a symbolic link leads there.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// The temporary folders, where `sandbox_mode` makes them writable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub temporary: Vec<PathBuf>,
    /// Present whenever the child is confined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<SandboxPlaces>,
    /// The allowlists of imported files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub boundaries: Vec<Boundary>,
    /// Strongest layer first.
    pub rule_sets: Vec<RuleSet>,
    /// The allow rules that wait for `countersign trust`. They only explain a question.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub untrusted: Vec<RuleSet>,
}

impl PolicySpec {
    /// A policy that denies what the `after` lists name, if there are any. It tells which of them a call matches.
    pub(super) fn triggers(&self) -> Option<Self> {
        self.rule_sets.iter().flat_map(|set| set.rules.iter()).find(|rule| !rule.after.is_empty())?;
        let mut triggers = self.without_rules();
        for (set, own) in triggers.rule_sets.iter_mut().zip(&self.rule_sets) {
            Arc::make_mut(&mut set.rules).extend(
                own.rules
                    .iter()
                    .flat_map(|rule| &rule.after)
                    .map(|pattern| RuleSpec::text(Verdict::Deny, pattern)),
            );
        }
        Some(triggers)
    }

    /// A copy whose rule sets are all there, and empty.
    pub(super) fn without_rules(&self) -> Self {
        let emptied = |set: &RuleSet| RuleSet {
            file: set.file.clone(),
            anchor: set.anchor.clone(),
            executables: set.executables.clone(),
            rules: Arc::default(),
            ..*set
        };
        Self {
            version: self.version,
            settings: self.settings.clone(),
            setting_layers: self.setting_layers.clone(),
            home: self.home.clone(),
            state: self.state.clone(),
            files: self.files.clone(),
            links: self.links.clone(),
            temporary: self.temporary.clone(),
            sandbox: self.sandbox.clone(),
            boundaries: self.boundaries.clone(),
            rule_sets: self.rule_sets.iter().map(emptied).collect(),
            untrusted: Vec::new(),
        }
    }
}

impl Default for PolicySpec {
    fn default() -> Self {
        Self {
            version: SPEC_VERSION,
            settings: Settings::default(),
            setting_layers: BTreeMap::new(),
            home: None,
            state: Vec::new(),
            files: Vec::new(),
            links: BTreeMap::new(),
            temporary: Vec::new(),
            sandbox: None,
            boundaries: Vec::new(),
            rule_sets: Vec::new(),
            untrusted: Vec::new(),
        }
    }
}

/// The folders that the `[sandbox]` table stands for on this machine.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SandboxPlaces {
    /// Each is replaced by a writable folder that only the workspace's sandboxes see.
    pub caches: Vec<PathBuf>,
    /// The metadata of the workspace's repository, if that is writable.
    pub repository: Option<PathBuf>,
    /// The folder of hooks that the repository's configuration names.
    pub git_hooks: Option<PathBuf>,
    /// The files that it includes.
    pub git_includes: Vec<PathBuf>,
}

/// The rules of one file, or of the command line.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RuleSet {
    pub layer: Layer,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
    /// The folder that `/x` is relative to. Without one it is the workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub anchor: Option<PathBuf>,
    /// Its rules were written by answers of "always".
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub remembered: bool,
    pub rules: Arc<Vec<RuleSpec>>,
    /// For a program's name, the absolute paths that allow rules for that name also cover.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub executables: BTreeMap<String, Vec<String>>,
}

impl RuleSet {
    pub fn new(layer: Layer, rules: Vec<RuleSpec>) -> Self {
        let rules = Arc::new(rules);
        Self { layer, file: None, anchor: None, remembered: false, rules, executables: BTreeMap::new() }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RuleSpec {
    pub decision: Verdict,
    pub pattern: PatternSpec,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub justification: Option<String>,
    /// The rule holds only inside these subagents. `*` is any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subagents: Vec<String>,
    /// The rule holds only for calls with these effects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub effects: Vec<SideEffect>,
    /// The rule holds only for calls whose arguments pass all of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<ArgumentTest>,
    /// The rule holds only when this expression in CEL is true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// The rule holds only once this many matching calls have run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub over: Option<Rate>,
    /// The rule holds only once the session has run a call that matches one of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    /// The rule holds only for the caller whose "always" wrote it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Only these may approve a call that matches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvers: Vec<Who>,
    #[serde(default, skip_serializing_if = "Freshness::is_any")]
    pub require_fresh_auth: Freshness,
    /// Paths that an imported rule for files leaves out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exceptions: Vec<PathException>,
    /// The sandbox leaves the files of this `Read` deny readable.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub readable_by_programs: bool,
    /// The built-in set that it comes from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set: Option<String>,
}

/// A path pattern that is taken out of a rule.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PathException {
    /// As `!` in gitignore. It opens nothing inside a folder that a deny or ask covers whole.
    Negated(String),
    /// A place inside what the rule covers, as Claude Code's `allowRead` names one.
    Reopened(String),
}

impl RuleSpec {
    pub fn new(decision: Verdict, pattern: PatternSpec) -> Self {
        Self {
            decision,
            pattern,
            line: None,
            id: None,
            justification: None,
            subagents: Vec::new(),
            effects: Vec::new(),
            arguments: Vec::new(),
            when: None,
            over: None,
            after: Vec::new(),
            user: None,
            approvers: Vec::new(),
            require_fresh_auth: Freshness::Any,
            exceptions: Vec::new(),
            readable_by_programs: false,
            set: None,
        }
    }

    pub fn text(decision: Verdict, pattern: impl Into<String>) -> Self {
        Self::new(decision, PatternSpec::Text(pattern.into()))
    }

    /// Whether only an approver who has signed in can allow a call that matches.
    pub fn is_demanding(&self) -> bool {
        !self.approvers.is_empty() || !self.require_fresh_auth.is_any()
    }

    pub(super) fn demand(&self) -> Option<Demand> {
        self.is_demanding().then(|| Demand {
            approvers: self.approvers.clone(),
            require_fresh_auth: self.require_fresh_auth,
        })
    }

    pub(super) fn is_conditional(&self) -> bool {
        self.when.is_some() || self.has_conditions_beside_when()
    }

    pub(super) fn has_conditions_beside_when(&self) -> bool {
        !(self.subagents.is_empty() && self.effects.is_empty() && self.arguments.is_empty())
            || self.user.is_some()
            || self.depends_on_history()
    }

    pub(super) fn depends_on_history(&self) -> bool {
        self.over.is_some() || !self.after.is_empty()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum PatternSpec {
    /// Such as `Bash(git push *)`.
    Text(String),
    /// A Codex `prefix_rule`: literal words, each with its alternatives.
    Prefix {
        prefix: Vec<Vec<String>>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        ignore_case: bool,
    },
    /// A Codex `network_rule`: one host, whichever tool reaches it.
    Network { host: String },
    /// Every command of this kind.
    Kind { commands: CommandKind },
}

impl std::fmt::Display for PatternSpec {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Text(text) => formatter.write_str(text),
            Self::Prefix { prefix, .. } => {
                let words: Vec<String> = prefix.iter().map(|choices| choices.join("|")).collect();
                write!(formatter, "prefix_rule({})", words.join(" "))
            }
            Self::Kind { commands } => {
                write!(formatter, "commands({})", serde_json::json!(commands).as_str().unwrap_or_default())
            }
            Self::Network { host } => write!(formatter, "network_rule({host})"),
        }
    }
}

/// A test of one argument of a tool.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ArgumentTest {
    /// The names that lead to the argument. Lists on the way stand for their items.
    pub field: Vec<String>,
    /// The values that pass, as text in which `*` is a wildcard.
    pub values: Vec<String>,
}
