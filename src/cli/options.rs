//! The policy options that most commands share.

use std::path::PathBuf;
use std::time::Duration;

use countersign_policy::policy::{
    ApprovalPolicy, Approvals, Mode, RuleSpec, SandboxMode, Verdict, parse_duration,
};
use countersign_store::config::{ConfigError, Finding, Sources};

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Policy")]
pub(crate) struct PolicyOptions {
    /// Add a policy (.toml), Claude Code settings (.json) or Codex rules (.rules)
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// Add a file to the managed layer, which flags and other files cannot override
    #[arg(long, value_name = "FILE")]
    managed: Vec<PathBuf>,
    /// Let calls that match pass, such as 'Bash(cargo test *)'
    #[arg(long, value_name = "RULE")]
    allow: Vec<String>,
    /// Ask about calls that match
    #[arg(long, value_name = "RULE")]
    ask: Vec<String>,
    /// Refuse calls that match
    #[arg(long, value_name = "RULE")]
    deny: Vec<String>,
    /// What decides calls that no rule covers: default, acceptEdits, plan, auto, contained, dontAsk or bypassPermissions
    #[arg(long)]
    mode: Option<Mode>,
    /// What the agent or server can reach. The first two need bubblewrap
    #[arg(long, value_name = "MODE")]
    sandbox: Option<SandboxMode>,
    /// Whether anyone may be asked: untrusted, on-request, granular or never. It needs a sandbox mode
    #[arg(long, value_name = "POLICY")]
    approval_policy: Option<ApprovalPolicy>,
    /// Where questions go
    #[arg(long, value_name = "ROUTE")]
    approvals: Option<Approvals>,
    /// How long a question waits for its answer [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    approval_timeout: Option<Duration>,
    /// The project's folder [default: the current one]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

impl PolicyOptions {
    /// Whether no option was given.
    pub(crate) fn is_empty(&self) -> bool {
        [&self.policy, &self.managed].iter().all(|files| files.is_empty())
            && [&self.allow, &self.ask, &self.deny].iter().all(|rules| rules.is_empty())
            && self.workspace.is_none()
            && self.settings().next().is_none()
    }

    /// Whether a `--policy` was given.
    pub(crate) fn names_files(&self) -> bool {
        !self.policy.is_empty()
    }

    pub(crate) fn with_workspace(&self, folder: PathBuf) -> Self {
        Self { workspace: Some(folder), ..self.clone() }
    }

    pub(crate) fn sources(&self) -> Result<Sources, ConfigError> {
        let mut sources = Sources::new(self.workspace.as_deref())?;
        let here = std::env::current_dir().ok();
        // Desktop clients start the proxy with no shell to expand a `~`.
        let absolute = |files: &[PathBuf]| -> Result<Vec<PathBuf>, ConfigError> {
            let lost = |file: &PathBuf| {
                Finding::error("file", "the file cannot be found").help("give its whole path").in_file(file)
            };
            files
                .iter()
                .map(|file| sources.expand(file, here.as_deref()).ok_or_else(|| lost(file).into()))
                .collect()
        };
        (sources.policies, sources.managed) = (absolute(&self.policy)?, absolute(&self.managed)?);
        for (verdict, rules) in Verdict::ALL.into_iter().zip([&self.allow, &self.ask, &self.deny]) {
            sources.rules.extend(rules.iter().map(|rule| RuleSpec::text(verdict, rule)));
        }
        sources.settings = self.settings().map(|(key, value)| (key.to_owned(), value)).collect();
        Ok(sources)
    }

    fn settings(&self) -> impl Iterator<Item = (&'static str, serde_json::Value)> {
        let timeout = self.approval_timeout.map(|timeout| humantime::format_duration(timeout).to_string());
        let settings = [
            ("mode", serde_json::json!(self.mode)),
            ("sandbox_mode", serde_json::json!(self.sandbox)),
            ("approval_policy", serde_json::json!(self.approval_policy)),
            ("approvals", serde_json::json!(self.approvals)),
            ("approval_timeout", serde_json::json!(timeout)),
        ];
        settings.into_iter().filter(|(_, value)| !value.is_null())
    }
}
