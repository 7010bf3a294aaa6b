//! `countersign confined`, the first program in a sandbox that has a network of its own.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use miette::{IntoDiagnostic, WrapErr};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    socket: PathBuf,
    program: OsString,
    arguments: Vec<OsString>,
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    let mut child = Command::new(args.program);
    child.args(args.arguments);
    match crate::sandbox::enter(&args.socket, child)
        .into_diagnostic()
        .wrap_err("cannot start the child in its sandbox")? {}
}
