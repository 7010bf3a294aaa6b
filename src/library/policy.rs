//! Loading a policy, and asking it about a call.

use std::path::PathBuf;

use serde_json::{Map, Value};

use super::{Error, Mode};
use countersign_policy::action::Call;
use countersign_policy::policy::{self, Context, Decision, RuleSpec, Verdict};
use countersign_store::config::Sources;
use countersign_store::real_disk::LimitedDisk;

/// What is added to the user's, the project's and the managed policy files, as by the program's flags.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Options {
    workspace: Option<PathBuf>,
    files: Vec<PathBuf>,
    rules: Vec<RuleSpec>,
    mode: Option<String>,
}

impl Options {
    /// The project's folder. Without one, it is the current folder.
    pub fn workspace(self, folder: impl Into<PathBuf>) -> Self {
        Self { workspace: Some(folder.into()), ..self }
    }

    /// Adds a policy (`.toml`), Claude Code settings (`.json`) or Codex rules (`.rules`).
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.files.push(path.into());
        self
    }

    /// Adds a rule such as `Bash(cargo test *)`.
    pub fn rule(mut self, verdict: Verdict, rule: &str) -> Self {
        self.rules.push(RuleSpec::text(verdict, rule));
        self
    }

    /// What decides calls that no rule covers.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode: Some(mode.to_string()), ..self }
    }

    /// Chooses `contained` mode, in which what the sandbox holds needs no question.
    pub fn contained(self) -> Self {
        Self { mode: Some(policy::Mode::Contained.to_string()), ..self }
    }

    pub(super) fn sources(self) -> Result<Sources, Error> {
        let mut sources = Sources::new(self.workspace.as_deref()).map_err(Error::new)?;
        sources.policies =
            self.files.into_iter().map(|file| std::path::absolute(&file).unwrap_or(file)).collect();
        sources.rules = self.rules;
        sources.settings.extend(self.mode.map(|mode| ("mode".to_owned(), mode.into())));
        Ok(sources)
    }
}

/// The rules in force in one workspace.
///
/// ```no_run
/// use countersign::{Options, Policy, Verdict};
///
/// let policy = Policy::load(Options::default().rule(Verdict::Deny, "Read(.env)"))?;
/// let input = serde_json::Map::from_iter([("command".to_owned(), "cat .env".into())]);
/// assert_eq!(policy.decide("Bash", input).verdict(), Verdict::Deny);
/// # Ok::<(), countersign::Error>(())
/// ```
#[derive(Debug)]
pub struct Policy {
    rules: policy::Policy,
    workspace: Option<PathBuf>,
}

impl Policy {
    /// Reads every layer. A policy loads whole or not at all.
    pub fn load(options: Options) -> Result<Self, Error> {
        let sources = options.sources()?;
        let rules = sources.load(sources.workspace()).map_err(Error::new)?.policy;
        Ok(Self { rules, workspace: sources.workspace().map(Into::into) })
    }

    /// Judges a call, as `countersign check` does. Tools and their arguments have Claude Code's names.
    pub fn decide(&self, tool: &str, input: Map<String, Value>) -> Decision {
        let context = Context {
            workspace: self.workspace.as_deref(),
            mode: self.rules.settings().mode,
            ..Context::default()
        };
        self.rules.decide(&Call::new(tool, input), &context, &LimitedDisk::for_one_call()).decision
    }
}
