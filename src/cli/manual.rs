//! `countersign manual`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::file_change::failed;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The folder to write them into, such as ~/.local/share/man/man1
    folder: PathBuf,
}

pub(super) fn run(Args { folder }: &Args, program: clap::Command) -> miette::Result<ExitCode> {
    let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(program, folder));
    written.map(|()| ExitCode::SUCCESS).map_err(|cause| failed(folder, &cause))
}
