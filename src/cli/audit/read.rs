//! `countersign audit show`, `export` and `report`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use globset::{Glob, GlobMatcher};
use indicatif::ProgressBar;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use miette::miette;

use super::verify::KeyOption;
use super::{Printed, Stop, journals, progress_bar, status, warn_if_broken};
use countersign_policy::text::printable;
use countersign_store::journal::{Csv, Filter, Outcome, Query, Reader, Report, Row, Timeline, is_live};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
struct Selection {
    /// A run's id, a journal's path, `last` or `all` [default: `last`, or `all` with --id]
    run: Option<String>,
    /// Only this call: its id, or any part of it
    #[arg(long)]
    id: Option<String>,
    /// Only this session
    #[arg(long)]
    session: Option<String>,
    /// Only these tools, such as Bash or 'mcp__github__*'
    #[arg(long, value_parser = tool_pattern)]
    tool: Option<GlobMatcher>,
    /// Only calls that came to this, from then on
    #[arg(long, value_delimiter = ',')]
    decision: Vec<Outcome>,
    /// Only from this time on: 2h (ago), 2027-01-31, '2027-01-31 14:00' or an RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
    /// Go on printing until the run ends
    #[arg(long, short)]
    follow: bool,
}

fn tool_pattern(text: &str) -> Result<GlobMatcher, globset::Error> {
    Glob::new(text).map(|glob| glob.compile_matcher())
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || Timestamp::now().checked_sub(humantime::parse_duration(text).ok()?).ok();
    let local = || TimeZone::system().to_timestamp(text.parse().ok()?).ok();
    (text.parse().ok().or_else(ago).or_else(local))
        .ok_or("write a time like 2h (ago), 2027-01-31, '2027-01-31 14:00' or 2027-01-31T14:00:00Z")
}

/// What a command is handed while journals are read.
enum Step<'a> {
    Run(&'a str),
    Row(&'a Row),
    /// All that there is for now has been handed over.
    Pause,
}

impl Selection {
    fn read(self, plumbing: bool, mut take: impl FnMut(Step) -> io::Result<()>) -> Printed {
        let Self { run, id, session, tool, decision: outcomes, since, until, follow } = self;
        let (run, id) = match run {
            Some(call) if call.starts_with("perm_") && id.is_none() => (None, Some(call)),
            run => (run, id),
        };
        let paths = journals(run.as_deref().unwrap_or(if id.is_some() { "all" } else { "last" }))?;
        let filter = Filter { plumbing: plumbing || id.is_some(), id, session, tool, outcomes, since, until };
        let mut has_finding = false;
        for (index, path) in paths.iter().enumerate() {
            let progress =
                if follow || io::stdout().is_terminal() { ProgressBar::hidden() } else { progress_bar() };
            let outcome = Reader::with_progress(path, &progress).map_err(Stop::from).and_then(|reader| {
                drain(Query::new(reader, filter.clone()), follow && index + 1 == paths.len(), &mut take)
            });
            has_finding |= super::one_of_many(outcome, paths.len())?;
        }
        Ok(status(has_finding))
    }
}

/// True if the journal's chain is broken.
fn drain(
    mut query: Query,
    follow: bool,
    take: &mut impl FnMut(Step) -> io::Result<()>,
) -> Result<bool, Stop> {
    take(Step::Run(&query.reader.header.run))?;
    loop {
        // Asked before reading, so that the last records of a run that ends meanwhile are not missed.
        let is_live = is_live(query.reader.path());
        while let Some(row) = query.next_row()? {
            take(Step::Row(&row))?;
        }
        take(Step::Pause)?;
        if query.is_sealed || !(follow && is_live) {
            if !query.is_sealed && !is_live {
                let run = printable(&query.reader.header.run);
                let _ =
                    writeln!(io::stderr(), "warning: the run {run} is unsealed: it crashed or was cut short");
            }
            return Ok(warn_if_broken(query.reader.path(), query.chain.broken_at));
        }
        std::thread::sleep(FOLLOW_INTERVAL);
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct ShowArgs {
    #[command(flatten)]
    selection: Selection,
    /// Also show every message on the wire, and the seals
    #[arg(long)]
    frames: bool,
}

pub(super) fn show(args: ShowArgs, out: &mut dyn Write) -> Printed {
    let colours =
        io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let names_call = args.selection.run.as_ref().is_some_and(|run| run.starts_with("perm_"));
    let mut timeline = Timeline::new(colours, names_call || args.selection.id.is_some());
    if args.selection.tool.is_none() && !args.frames {
        timeline.fold_connections();
    }
    let status = args.selection.read(args.frames, |step| match step {
        Step::Run(run) => {
            timeline.start(run);
            Ok(())
        }
        Step::Row(row) => timeline.write(row, out),
        Step::Pause => out.flush(),
    })?;
    if timeline.is_empty() {
        writeln!(out, "No records match.")?;
    }
    Ok(status)
}

#[derive(Debug, clap::Args)]
pub(super) struct ExportArgs {
    #[command(flatten)]
    selection: Selection,
    #[arg(long, value_enum, default_value_t = Format::Jsonl)]
    format: Format,
    /// In CSV, also give every message on the wire a row
    #[arg(long)]
    frames: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// The records as they are stored
    #[value(alias = "json")]
    Jsonl,
    /// A row for each decision, answer, result and event
    Csv,
}

pub(super) fn export(args: ExportArgs, out: &mut dyn Write) -> Printed {
    if args.format == Format::Jsonl {
        let is_terminal = io::stdout().is_terminal();
        return args.selection.read(true, |step| match step {
            Step::Run(_) => Ok(()),
            Step::Row(row) if is_terminal => writeln!(out, "{}", printable(&row.json)),
            Step::Row(row) => writeln!(out, "{}", row.json),
            Step::Pause => out.flush(),
        });
    }
    let (mut csv, mut current) = (Csv::new(out)?, String::new());
    args.selection.read(args.frames, |step| match step {
        Step::Run(run) => {
            current = run.into();
            Ok(())
        }
        Step::Row(row) => csv.write(&current, row),
        Step::Pause => csv.flush(),
    })
}

#[derive(Debug, clap::Args)]
pub(super) struct ReportArgs {
    /// A run's id, a journal's path, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// The file to write [default: stdout, or RUN.html if that is a terminal]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    key: KeyOption,
}

pub(super) fn report(args: &ReportArgs, out: &mut dyn Write) -> Printed {
    let path = super::one_journal(&args.run)?;
    let page = Report::page(&path, args.key.load(&path)?, progress_bar)?;
    let beside = || Some(PathBuf::from(path.file_name()?).with_extension("html"));
    match args.output.clone().or_else(|| beside().filter(|_| io::stdout().is_terminal())) {
        None => out.write_all(&page)?,
        Some(file) if file.canonicalize().ok() == path.canonicalize().ok() => {
            return Err(miette!("{} is the journal itself: name another file", file.display()).into());
        }
        Some(file) => {
            std::fs::write(&file, page)
                .map_err(|cause| miette!("cannot write {}: {cause}", file.display()))?;
            writeln!(out, "Wrote {}", file.display())?;
        }
    }
    Ok(status(false))
}
