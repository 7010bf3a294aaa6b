//! `countersign audit compress`.

use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;

use super::Printed;
use countersign_store::config::Home;
use countersign_store::journal::counted;
use countersign_store::journal::upkeep::{self, Retention};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A run's id, a journal's path, `last` or `all`
    #[arg(default_value = "all")]
    run: String,
    /// Only journals last written longer ago than this, such as 7d
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
}

pub(super) fn run(args: &Args, out: &mut dyn Write) -> Printed {
    let home = Home::locate().map_err(miette::Report::from)?;
    let ended = Retention { age: args.older_than, count: args.older_than.is_none().then_some(0), size: None };
    let (mut count, mut before, mut after) = (0, 0, 0);
    for (path, size) in ended.surplus(super::journals(&args.run)?, SystemTime::now()) {
        if let Some(smaller) = upkeep::compress(&home, &path).map_err(miette::Report::from)? {
            (count, before, after) = (count + 1, before + size, after + smaller);
        }
    }
    writeln!(
        out,
        "Compressed {}, from {} to {}.",
        counted(count, "journal"),
        ByteSize(before),
        ByteSize(after)
    )?;
    Ok(ExitCode::SUCCESS)
}
