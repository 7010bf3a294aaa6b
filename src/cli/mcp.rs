//! `countersign mcp`.

use std::ffi::OsString;
use std::process::ExitCode;

use super::options::PolicyOptions;
use crate::runtime::{self, Plan, Protocol};

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  countersign mcp --name files --allow 'mcp__files__read_*' -- \
                        npx @modelcontextprotocol/server-filesystem .")]
pub(super) struct Args {
    #[command(flatten)]
    policy: PolicyOptions,
    /// The server's name in rules, as in mcp__NAME__tool [default: from the command]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// The server's command
    #[arg(last = true, required = true, value_name = "SERVER")]
    command: Vec<OsString>,
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    let protocol = Protocol::Mcp { name: args.name.unwrap_or_else(|| runtime::server_name(&args.command)) };
    let sources = args.policy.sources()?;
    Ok(runtime::run(Plan::new(protocol, args.command, sources))?.into())
}
