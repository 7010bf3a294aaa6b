//! `countersign completions`.

use std::process::ExitCode;

use clap_complete::Shell;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The shell that will read the script
    shell: Shell,
}

pub(super) fn run(args: &Args, mut program: clap::Command) -> miette::Result<ExitCode> {
    // The generator panics if its output fails, so it does not get stdout.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut program, "countersign", &mut script);
    super::output::print(&String::from_utf8_lossy(&script), ExitCode::SUCCESS)
}
