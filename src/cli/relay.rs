//! `countersign relay`, which agents are given in place of an MCP server's command.

use std::path::PathBuf;
use std::process::ExitCode;

use miette::{IntoDiagnostic, WrapErr};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    socket: PathBuf,
    server: u32,
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    crate::transport::run_relay(&args.socket, args.server)
        .into_diagnostic()
        .wrap_err("cannot reach the Countersign that runs this MCP server")?;
    Ok(ExitCode::SUCCESS)
}
