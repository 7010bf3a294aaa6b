//! Rules and modes, and the decision they give for a call.

mod decision;
mod mode;
mod settings;
mod spec;

use std::path::{Path, PathBuf};

pub use decision::{Decision, Verdict};
pub(crate) use decision::{Layer, Reason, Source};
pub use mode::Mode;
pub(crate) use settings::*;
pub(crate) use spec::*;

use crate::action::Action;

/// Where, and on whose behalf, a call is made.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Context<'a> {
    pub(crate) workspace: Option<&'a Path>,
    /// The session's own, beside the policy's `additional_directories`.
    pub(crate) extra_directories: &'a [PathBuf],
    pub(crate) mode: Mode,
    /// The subagents that the call comes through, outermost first.
    pub(crate) subagents: &'a [String],
}

/// A decision, with the analysis that it rests on.
#[derive(Debug, Clone)]
pub(crate) struct Judgement {
    pub(crate) decision: Decision,
    pub(crate) action: Action,
}

/// The rules that an answer of "always" would write.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub(crate) struct Proposal {
    /// Allow rules, such as `Bash(cargo test *)`.
    pub(crate) rules: Vec<String>,
    /// The workspace they hold in. Rules for an MCP server's tools hold everywhere.
    pub(crate) workspace: Option<PathBuf>,
}

// Coming, with these signatures:
// Policy::compile(PolicySpec) -> Result<Policy, CompileError>      Policy: Debug + Send + Sync
// Policy::spec() -> &PolicySpec, settings() -> &Settings, fingerprint() -> &str, permits_mode(Mode) -> bool
// Policy::hides(tool: &str, Mode) -> bool
// Policy::decide(&Call, &Context, &dyn Disk) -> Judgement
// Policy::propose(&Call, &Context, &Judgement, &dyn Disk) -> Option<Proposal>
// Judgement::grantable() -> bool, Judgement::grant_key(&Call) -> String
// config::remember(&Home, &Proposal) -> Result<(), ConfigError>     ConfigError: miette::Diagnostic + Send + Sync
// config::Sources::{workspace() -> Option<&Path>, home() -> &Home, load(Option<&Path>) -> Result<Loaded, ConfigError>}
// config::Loaded { policy: Policy, warnings: Vec<Finding> /* Display: one line */, watched: Vec<PathBuf> /* may not exist yet */ }
// PolicyOptions::sources(&self) -> Result<Sources, ConfigError>, PolicyOptions::is_empty()
