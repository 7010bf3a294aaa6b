//! `countersign audit show`, `export` and `report`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use jiff::tz::TimeZone;
use miette::miette;

use super::feed::{Feed, Step, Wanted};
use super::selection::{Scope, Selection};
use super::verify::KeyOption;
use super::{Printed, journals, progress_bar, status};
use crate::otlp::Exporter;
use countersign_policy::text::{printable, printable_json};
use countersign_store::config::Home;
use countersign_store::journal::{Csv, Reader, Report, Timeline, counted, store};

#[derive(Debug, clap::Args)]
pub(super) struct ShowArgs {
    #[command(flatten)]
    selection: Selection,
    /// Go on until the run ends. With `all`, wait for new runs too
    #[arg(long, short)]
    follow: bool,
    /// Also show every message on the wire, and the seals. In an export it is for CSV
    #[arg(long)]
    frames: bool,
}

fn feed(scope: &Scope, wanted: Wanted, follow: bool) -> Feed<'_> {
    Feed { scope, wanted, follow, seen: BTreeSet::new() }
}

pub(super) fn show(args: ShowArgs, out: &mut dyn Write) -> Printed {
    let colours =
        io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let scope = args.selection.scope(false);
    let mut timeline = Timeline::new(colours, scope.search.id.is_some());
    if scope.search.tool.is_none() && !args.frames {
        timeline.fold_connections();
    }
    let status = feed(&scope, Wanted::Rows { plumbing: args.frames }, args.follow).read(&mut |step| {
        match step {
            Step::Run(run) => timeline.start(run),
            Step::Row(row) => timeline.write(row, out)?,
            _ => out.flush()?,
        }
        Ok(())
    })?;
    if timeline.is_empty() {
        writeln!(out, "No records match.")?;
    }
    Ok(status)
}

#[derive(Debug, clap::Args)]
pub(super) struct ExportArgs {
    #[command(flatten)]
    shown: ShowArgs,
    #[arg(long, value_enum, default_value_t = Format::Jsonl)]
    format: Format,
    /// Send the calls that this collector has not had yet, such as http://localhost:4318
    #[arg(long, value_name = "URL", conflicts_with_all = ["format", "frames"])]
    otlp: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// The records as they are stored
    #[value(alias = "json")]
    Jsonl,
    /// A row for each decision, answer, result and event
    Csv,
    /// One flat JSON object for each call
    Calls,
}

pub(super) fn export(args: ExportArgs, out: &mut dyn Write) -> Printed {
    let ExportArgs { shown: ShowArgs { selection, follow, frames }, format, otlp } = args;
    let scope = &selection.scope(otlp.is_some());
    if let Some(url) = otlp {
        return send(scope, &url, follow, out);
    }
    if format == Format::Csv {
        let (mut csv, mut current) = (Csv::new(out)?, String::new());
        return feed(scope, Wanted::Rows { plumbing: frames }, follow).read(&mut |step| {
            match step {
                Step::Run(run) => current = run.into(),
                Step::Row(row) => csv.write(&current, row)?,
                _ => csv.flush()?,
            }
            Ok(())
        });
    }
    let is_terminal = io::stdout().is_terminal();
    let wanted = if format == Format::Calls { Wanted::Calls } else { Wanted::Rows { plumbing: true } };
    feed(scope, wanted, follow).read(&mut |step| {
        Ok(match step {
            Step::Row(row) if is_terminal => writeln!(out, "{}", printable(&row.json)),
            Step::Row(row) => writeln!(out, "{}", row.json),
            Step::Call(call, _) => writeln!(out, "{}", printable_json(&serde_json::json!(call))),
            _ => out.flush(),
        }?)
    })
}

fn send(scope: &Scope, url: &str, follow: bool, out: &mut dyn Write) -> Printed {
    let home = Home::locate().map_err(miette::Report::from)?;
    let mut exporter =
        Exporter::new(&home, url, &scope.search.fingerprint(), follow).map_err(miette::Report::from)?;
    let (seen, mut current) = (exporter.finished_runs(), String::new());
    let status = Feed { scope, wanted: Wanted::EndedCalls, follow, seen }.read(&mut |step| {
        match step {
            Step::Run(run) => current = run.into(),
            Step::Call(call, number) => exporter.add(call, number).map_err(miette::Report::from)?,
            // What lies past `--until` is left for a later export.
            Step::End if scope.search.until.is_none() => exporter.finish_run(&current),
            Step::Pause => exporter.flush().map_err(miette::Report::from)?,
            _ => {}
        }
        Ok(())
    })?;
    writeln!(out, "Sent {} that the collector had not had.", counted(exporter.sent, "call"))?;
    Ok(status)
}

#[derive(Debug, clap::Args)]
pub(super) struct ReportArgs {
    /// Runs' ids, paths of journals or of a folder, `last` or `all`
    #[arg(default_value = "last")]
    run: Vec<String>,
    /// The file to write [default: stdout, or RUN.html if that is a terminal]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    key: KeyOption,
}

pub(super) fn report(args: &ReportArgs, out: &mut dyn Write) -> Printed {
    let mut paths = args.run.iter().map(|run| journals(run)).collect::<Result<Vec<_>, _>>()?.concat();
    paths.sort_by_key(|path| store::name_of(path));
    paths.dedup();
    let keyed = paths
        .iter()
        .map(|path| Ok((path.clone(), args.key.load(path)?)))
        .collect::<miette::Result<Vec<_>>>()?;
    let (page, broken) = Report::page(&keyed, &TimeZone::system(), progress_bar)?;
    broken.iter().for_each(|run| super::warn(&format!("the journal of {run} is broken, as the page says")));
    let name = if let [path] = paths.as_slice() { store::name_of(path) } else { "runs".to_owned() };
    match args.output.clone().or_else(|| io::stdout().is_terminal().then(|| format!("{name}.html").into())) {
        None => out.write_all(&page)?,
        Some(file)
            if file.is_file()
                && (Reader::open(&file).is_ok()
                    || paths.iter().any(|path| file.canonicalize().ok() == path.canonicalize().ok())
                    || file.extension().is_some_and(|own| own == "ledger")) =>
        {
            return Err(miette!("{} is a journal itself: name another file", file.display()).into());
        }
        Some(file) => {
            std::fs::write(&file, page)
                .map_err(|cause| miette!("cannot write {}: {cause}", file.display()))?;
            writeln!(out, "Wrote {}", file.display())?;
        }
    }
    Ok(status(false))
}
