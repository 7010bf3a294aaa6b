//! `countersign audit`.

mod compress;
mod feed;
mod list;
mod prune;
mod read;
mod selection;
mod summary;
mod verify;

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::output;
use crate::transport::warn;
use countersign_store::config::Home;
use countersign_store::journal::{Continuity, PublicKey, ReadError, store};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "RUN is a run's id or the start of one, the path of a journal or of a folder of them, `last` or `all`."
)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// List the runs, oldest first
    List(list::Args),
    /// Show a run as a timeline
    Show(read::ShowArgs),
    /// Add up the calls of a day, a month or all runs
    Summary(summary::Args),
    /// Check that journals are whole, unchanged and sealed with a known key, and that none is missing
    Verify(verify::Args),
    /// Print records or calls, or send calls to an OpenTelemetry collector
    Export(read::ExportArgs),
    /// Write runs as one HTML page
    Report(read::ReportArgs),
    /// Delete old journals
    Prune(prune::Args),
    /// Compress the journals of runs that have ended
    Compress(compress::Args),
    /// Print one short value that pins the history so far, for `verify all --anchor`
    Anchor,
    /// Print the public key that this user's journals are sealed with
    Key,
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    printing(|out| match args.command {
        Command::List(args) => list::run(&args, out),
        Command::Show(args) => read::show(args, out),
        Command::Verify(args) => verify::run(&args, out),
        Command::Export(args) => read::export(args, out),
        Command::Report(args) => read::report(&args, out),
        Command::Prune(args) => prune::run(&args, out),
        Command::Summary(args) => summary::run(args, out),
        Command::Compress(args) => compress::run(&args, out),
        Command::Anchor => verify::anchor(out),
        Command::Key => Ok(writeln!(out, "{}", own_key()?).map(|()| ExitCode::SUCCESS)?),
    })
}

fn own_key() -> miette::Result<PublicKey> {
    Ok(PublicKey::of(&Home::locate()?)?)
}

/// Why a command that prints as it reads has stopped.
#[derive(Debug)]
pub(super) enum Stop {
    Output(io::Error),
    /// One journal cannot be read.
    Journal(ReadError),
    Failed(miette::Report),
}

impl From<io::Error> for Stop {
    fn from(cause: io::Error) -> Self {
        Self::Output(cause)
    }
}

impl From<miette::Report> for Stop {
    fn from(report: miette::Report) -> Self {
        Self::Failed(report)
    }
}

impl From<ReadError> for Stop {
    fn from(error: ReadError) -> Self {
        Self::Journal(error)
    }
}

pub(super) type Printed = Result<ExitCode, Stop>;

/// Runs `command` with a buffered stdout. A reader that has seen enough, such as `head`, is no error.
pub(super) fn printing(command: impl FnOnce(&mut dyn Write) -> Printed) -> miette::Result<ExitCode> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match command(&mut out) {
        Ok(status) => output::finish(out.flush(), status),
        Err(Stop::Output(cause)) => output::finish(Err(cause), ExitCode::SUCCESS),
        Err(Stop::Journal(error)) => Err(error.into()),
        Err(Stop::Failed(report)) => Err(report),
    }
}

/// The journals that RUN names. A path needs no home folder.
pub(super) fn journals(run: &str) -> miette::Result<Vec<PathBuf>> {
    if let Some(folder) = folder_named(run) {
        let paths = store::all_in(folder)?;
        return if paths.is_empty() {
            Err(store::StoreError::Empty { folder: folder.into() }.into())
        } else {
            Ok(paths)
        };
    }
    if run.contains('/') || (Path::new(run).is_file() && !["last", "all"].contains(&run)) {
        return Ok(vec![run.into()]);
    }
    Ok(store::find(&Home::locate()?, run)?)
}

fn folder_named(run: &str) -> Option<&Path> {
    Some(Path::new(run)).filter(|folder| folder.is_dir() && !["last", "all"].contains(&run))
}

/// The run that `run` names, if the ledger has it and its journal is gone.
fn lost_run(run: &str) -> Option<String> {
    let home = Home::locate()
        .ok()
        .filter(|home| matches!(store::find(home, run), Err(store::StoreError::Unknown { .. })))?;
    let folder = home.journal_dir();
    Continuity::read(&folder, PublicKey::existing(&home).ok()??).lost(&folder, run).map(str::to_owned)
}

pub(super) fn one_journal(run: &str) -> miette::Result<PathBuf> {
    match <[_; 1]>::try_from(journals(run)?) {
        Ok([path]) => Ok(path),
        Err(_) => miette::bail!(help = "`countersign audit list` shows them", "this command takes one run"),
    }
}

/// Whether a journal gave a finding. One that cannot be read among `count` should not hide the others.
pub(super) fn one_of_many(outcome: Result<bool, Stop>, count: usize) -> Result<bool, Stop> {
    match outcome {
        Err(Stop::Journal(error)) if count > 1 && error.is_absence() => Ok(false),
        Err(Stop::Journal(error)) if count > 1 => one_of_many(Err(Stop::Failed(error.into())), count),
        Err(Stop::Failed(report)) if count > 1 => {
            warn(&report.to_string());
            Ok(true)
        }
        other => other,
    }
}

/// A bar of bytes read, drawn only if stderr is a terminal.
pub(super) fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}");
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

/// Warns on stderr if a journal's chain is broken. True if it is.
pub(super) fn warn_if_broken(path: &Path, broken_at: Option<u64>) -> bool {
    if let Some(record) = broken_at {
        warn(&format!("{} has been changed: its hash chain breaks at record {record}", path.display()));
    }
    broken_at.is_some()
}

pub(super) fn status(has_finding: bool) -> ExitCode {
    ExitCode::from(u8::from(has_finding))
}

/// Prints a verdict. The exit status holds even if nobody reads it.
pub(super) fn conclude(text: &str, has_finding: bool, out: &mut dyn Write) -> Printed {
    Ok(output::finish(out.write_all(text.as_bytes()), status(has_finding))?)
}
