//! `countersign audit prune`.

use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use miette::miette;

use super::Printed;
use countersign_store::config::Home;
use countersign_store::journal::upkeep::{self, Retention};
use countersign_store::journal::{Reader, counted, is_live, store};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true))]
pub(super) struct Args {
    /// Delete this run, or record that its journal is lost
    #[arg(group = "which", conflicts_with_all = ["older_than", "keep", "max_size"])]
    run: Option<String>,
    /// Delete journals last written longer ago than this, such as 30d
    #[arg(long, group = "which", value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
    /// Delete all but this many of the newest
    #[arg(long, group = "which", value_name = "COUNT")]
    keep: Option<usize>,
    /// Delete the oldest until the rest fit in this, such as 2GiB
    #[arg(long, group = "which", value_name = "SIZE")]
    max_size: Option<ByteSize>,
    /// Only say what would be deleted
    #[arg(long)]
    dry_run: bool,
}

pub(super) fn run(args: &Args, out: &mut dyn Write) -> Printed {
    // A journal that is named by its path needs no state folder.
    let home = Home::locate().ok();
    if let Some((run, home)) = args.run.as_deref().and_then(super::lost_run).zip(home.as_ref()) {
        if !args.dry_run {
            upkeep::prune(home, &[store::path_of(home, &run)], "it was missing already")
                .map_err(miette::Report::from)?;
        }
        writeln!(
            out,
            "{} that the journal of {run} is lost.",
            if args.dry_run { "Would record" } else { "Recorded" }
        )?;
        return Ok(ExitCode::SUCCESS);
    }
    let (paths, count) = match &args.run {
        Some(run) => (super::journals(run)?, Some(0)),
        None => (super::list::stored()?, args.keep),
    };
    if args.run.as_deref().and_then(super::folder_named).is_some() {
        return Err(
            miette!(help = "name one run, or use --older-than", "a whole folder is not pruned").into()
        );
    }
    if let (Some(run), [path]) = (&args.run, paths.as_slice()) {
        if is_live(path) {
            return Err(
                miette!("the run {} is still going, so its journal stays", store::name_of(path)).into()
            );
        }
        // A mistyped path must not delete a file that is no journal.
        if path.as_os_str() == run.as_str() {
            Reader::open(path)?;
            if path.canonicalize().ok().as_deref().and_then(std::path::Path::parent)
                != home.as_ref().and_then(|home| home.journal_dir().canonicalize().ok()).as_deref()
            {
                super::warn("it is not in your journal folder, so no ledger records its deletion");
            }
        }
    }
    let retention = Retention { age: args.older_than, count, size: args.max_size.map(|size| size.as_u64()) };
    let surplus = retention.surplus(paths, SystemTime::now());
    let verb = if args.dry_run { "Would delete" } else { "Deleted" };
    if !args.dry_run {
        let paths: Vec<_> = surplus.iter().map(|(path, _)| path.clone()).collect();
        match &home {
            Some(home) => upkeep::prune(home, &paths, "`audit prune`").map_err(miette::Report::from)?,
            None => paths.iter().try_for_each(std::fs::remove_file)?,
        }
    }
    for (path, size) in &surplus {
        writeln!(out, "{}  {}", store::name_of(path), ByteSize(*size))?;
    }
    let freed = ByteSize(surplus.iter().map(|(_, size)| size).sum());
    writeln!(out, "{verb} {}, {freed}.", counted(surplus.len(), "journal"))?;
    Ok(ExitCode::SUCCESS)
}
