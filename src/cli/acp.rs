//! `countersign acp`.

use std::ffi::OsString;
use std::process::ExitCode;

use super::options::PolicyOptions;
use crate::runtime::{self, Plan, Protocol};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    policy: PolicyOptions,
    /// claude, codex, gemini, opencode, qwen, generic, or a profile of your own [default: from the command]
    #[arg(long, value_name = "PROFILE")]
    agent: Option<String>,
    /// The agent's command
    #[arg(last = true, required = true, value_name = "AGENT")]
    command: Vec<OsString>,
    #[command(flatten)]
    worker: super::hub::WorkerOptions,
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    let sources = args.policy.sources()?;
    let profile = runtime::choose_profile(args.agent.as_deref(), &args.command, sources.home())?;
    let protocol = Protocol::Acp(Box::new(profile));
    Ok(runtime::run(Plan { hub: args.worker.hub()?, ..Plan::new(protocol, args.command, sources) })?.into())
}
