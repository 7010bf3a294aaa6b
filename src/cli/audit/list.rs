//! `countersign audit list`.

use std::io::{self, Write};
use std::process::ExitCode;

use bytesize::ByteSize;
use jiff::tz::TimeZone;

use super::Printed;
use countersign_policy::text::{printable, shortened};
use countersign_store::config::Home;
use countersign_store::journal::{Outcome, PublicKey, Summary, span, store, upkeep};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Only this run
    run: Option<String>,
    /// Print one JSON object for each run
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &Args, out: &mut dyn Write) -> Printed {
    let paths = match &args.run {
        Some(run) => super::journals(run)?,
        None => stored()?,
    };
    match (args.json, paths.is_empty()) {
        (true, _) => {}
        (false, true) => writeln!(out, "There are no journals yet.")?,
        (false, false) => {
            write_row(
                ["RUN", "STARTED", "LASTED", "ALLOWED", "ASKED", "DENIED", "SIZE", "STATE", "COMMAND"],
                out,
            )?;
        }
    }
    let (home, mut has_partial) = (Home::locate().ok(), false);
    let key_of = |path| PublicKey::expected(home.as_ref()?, path).ok()?;
    for summary in paths.iter().map(|path| Summary::of(path, key_of(path))) {
        has_partial |= summary.partial;
        if args.json {
            writeln!(out, "{}", serde_json::to_string(&summary).map_err(io::Error::other)?)?;
        } else {
            write_row(cells(&summary).each_ref().map(String::as_str), out)?;
        }
        out.flush()?;
    }
    if has_partial && !args.json {
        writeln!(
            out,
            "\nA count with + is of the part of its journal that is intact and sealed. See `countersign audit verify all`."
        )?;
    }
    upkeep::size_warning(&paths).inspect(|text| super::warn(text));
    Ok(ExitCode::SUCCESS)
}

pub(super) fn stored() -> miette::Result<Vec<std::path::PathBuf>> {
    Ok(store::all(&Home::locate()?)?)
}

fn cells(summary: &Summary) -> [String; 9] {
    let started = summary.started.map(|time| time.to_zoned_datetime(TimeZone::system()));
    let lasted =
        summary.started.zip(summary.ended).map(|(start, end)| end.duration_since(start).unsigned_abs());
    let count = |outcome| format!("{}{}", summary.count(outcome), if summary.partial { "+" } else { "" });
    [
        summary.run.clone(),
        started.map(|time| time.strftime("%Y-%m-%d %H:%M").to_string()).unwrap_or_default(),
        lasted.map(span).unwrap_or_default(),
        count(Outcome::Allowed),
        count(Outcome::Asked),
        count(Outcome::Denied),
        ByteSize(summary.bytes).to_string(),
        summary.standing().into(),
        printable(&shortened(&summary.command.join(" "), 60)).into_owned(),
    ]
}

fn write_row(cells: [&str; 9], out: &mut dyn Write) -> io::Result<()> {
    let [run, started, lasted, allowed, asked, denied, size, state, command] = cells;
    writeln!(
        out,
        "{run:<26}  {started:<16}  {lasted:>11}  {allowed:>7}  {asked:>5}  {denied:>6}  {size:>9}  {state:<9}  {command}"
    )
}
