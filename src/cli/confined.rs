//! The commands that run inside a sandbox, or on one.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use miette::{IntoDiagnostic, WrapErr, miette};

use crate::sandbox::{self, outside};

/// The first program in a sandbox.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[arg(long)]
    handover: PathBuf,
    #[arg(long)]
    egress: bool,
    #[arg(long)]
    forward: Vec<String>,
    #[command(flatten)]
    child: Program,
}

#[derive(Debug, clap::Args)]
pub(super) struct Program {
    program: OsString,
    arguments: Vec<OsString>,
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    let mut child = Command::new(args.child.program);
    child.args(args.child.arguments);
    match sandbox::enter(&args.handover, args.egress.then_some(&args.forward), child)
        .into_diagnostic()
        .wrap_err("cannot start the child in its sandbox")? {}
}

#[derive(Debug, clap::Args)]
pub(super) struct FileArgs {
    /// An option of the program's, and the file whose descriptor it takes.
    #[arg(long, num_args = 2, allow_hyphen_values = true)]
    file: Vec<OsString>,
    #[command(flatten)]
    child: Program,
}

pub(super) fn run_with_files(FileArgs { file, child }: &FileArgs) -> miette::Result<ExitCode> {
    match sandbox::exec_with_files(file, &child.program, &child.arguments)
        .into_diagnostic()
        .wrap_err("cannot start bubblewrap")? {}
}

pub(super) fn run_git(git: &Program) -> miette::Result<ExitCode> {
    Ok(sandbox::run_git(&git.program, &git.arguments).into_diagnostic().wrap_err("cannot run git")?.into())
}

/// The proxy quotes what this prints, so it is one plain line.
pub(super) fn mount() -> ExitCode {
    let told = sandbox::mounter::run().map_err(|cause| writeln!(std::io::stderr(), "{cause}"));
    if told.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

#[derive(Debug, clap::Args)]
pub(super) struct OutsideArgs {
    /// A shell command in quotes, or a program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

pub(super) fn run_outside(args: &OutsideArgs) -> miette::Result<ExitCode> {
    let not_offered = || {
        miette!(
            help =
                "it works in an agent's sandbox, in contained mode or with `sandbox.outside = \"allowed\"`",
            "no command can be run outside from here"
        )
    };
    let socket = std::env::var_os(outside::SOCKET_VARIABLE).ok_or_else(not_offered)?;
    let command = match args.command.as_slice() {
        [script] => script.clone(),
        words => shlex::try_join(words.iter().map(String::as_str)).into_diagnostic()?,
    };
    Ok(outside::request(socket.as_ref(), command)
        .into_diagnostic()
        .wrap_err("the proxy gave no answer")?
        .into())
}
