//! `countersign replay`.

use std::process::ExitCode;

#[derive(Debug, clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_: Args) -> miette::Result<ExitCode> {
    miette::bail!("this build has no `replay` command")
}
