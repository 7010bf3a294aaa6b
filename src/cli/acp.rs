//! `countersign acp`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use super::options::PolicyOptions;
use crate::runtime::{self, Plan, Protocol};
use countersign_policy::text::printable;
use countersign_protocol::acp::TERMINAL_LOGIN;
use countersign_protocol::agents::Profile;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    policy: PolicyOptions,
    /// claude, codex, gemini, opencode, qwen, goose, kimi, vibe, generic, or a profile of your own [default: from the command]
    #[arg(long, value_name = "PROFILE")]
    agent: Option<String>,
    /// The agent's command
    #[arg(last = true, required = true, value_name = "AGENT")]
    command: Vec<OsString>,
    #[command(flatten)]
    worker: super::hub::WorkerOptions,
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    if let Some((program, arguments)) = args.command.split_first().filter(|_| is_terminal_login()) {
        let cause = Command::new(program).args(arguments).exec();
        miette::bail!("cannot start `{}`: {cause}", printable(&program.to_string_lossy()));
    }
    args.govern(Protocol::Acp, |profile| &profile.programs)
}

impl Args {
    /// Runs the agent behind the proxy. `programs` are those whose name in the command selects a profile.
    pub(super) fn govern(
        self,
        protocol: fn(Box<Profile>) -> Protocol,
        programs: fn(&Profile) -> &[String],
    ) -> miette::Result<ExitCode> {
        let mut sources = self.policy.sources()?;
        sources.keep_secret(self.worker.token_file());
        let profile =
            runtime::choose_profile(self.agent.as_deref(), &self.command, programs, sources.home())?;
        let plan = Plan::new(protocol(Box::new(profile)), self.command, sources);
        Ok(runtime::run(Plan { hub: self.worker.hub()?, ..plan })?.into())
    }
}

/// An orchestrator's stream is never a terminal, so a variable that is left set does not switch the proxy off.
fn is_terminal_login() -> bool {
    std::env::var_os(TERMINAL_LOGIN).is_some() && std::io::stdin().is_terminal()
}
