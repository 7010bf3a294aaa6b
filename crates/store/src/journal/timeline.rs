//! A journal as a person reads it at a terminal.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::Path;

use clap::builder::styling::{AnsiColor, Style};
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::query::{Filter, Query};
use super::reader::Reader;
use super::row::{Outcome, Row};
use countersign_policy::policy::CONNECTION;
use countersign_policy::text::{printable, shortened};

/// The width of the time and the label, which a row's second line starts after.
const INDENT: usize = 25;
const LONGEST_TEXT: usize = 300;

/// Writes the timeline of the journal at `path`, without colour.
pub fn write_timeline(path: &Path, out: &mut dyn Write) -> io::Result<()> {
    let mut query = Query::new(Reader::open(path).map_err(io::Error::other)?, Filter::default());
    let mut timeline = Timeline::new(false, false);
    timeline.start(&query.reader.header.run);
    while let Some(row) = query.next_row().map_err(io::Error::other)? {
        timeline.write(&row, out)?;
    }
    Ok(())
}

#[derive(Debug)]
pub struct Timeline {
    run: String,
    zone: TimeZone,
    /// The day of the last row, which has had its heading.
    day: Option<Date>,
    /// The call of the last row, which need not be named again.
    call: Option<String>,
    /// The destinations of the run whose first allowed connection has been shown.
    connected: HashSet<String>,
    folds_connections: bool,
    is_empty: bool,
    colours: bool,
    longest: usize,
}

impl Timeline {
    /// Long texts are cut, unless they are wanted `whole`.
    pub fn new(colours: bool, whole: bool) -> Self {
        let longest = if whole { usize::MAX } else { LONGEST_TEXT };
        let zone = TimeZone::system();
        let (run, connected) = Default::default();
        Self {
            run,
            zone,
            day: None,
            call: None,
            connected,
            folds_connections: false,
            is_empty: true,
            colours,
            longest,
        }
    }

    /// Shows only the first allowed connection to each destination. An agent opens one for each request to its model.
    pub fn fold_connections(&mut self) {
        self.folds_connections = true;
    }

    /// The rows that follow are this run's.
    pub fn start(&mut self, run: &str) {
        (self.run, self.day, self.call) = (printable(run).into_owned(), None, None);
        self.connected.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    pub fn write(&mut self, row: &Row, out: &mut dyn Write) -> io::Result<()> {
        let is_folded = self.folds_connections
            && row.outcome == Some(Outcome::Allowed)
            && row.tool.as_deref() == Some(CONNECTION);
        if is_folded && !self.connected.insert(row.subject.clone().unwrap_or_default()) {
            return Ok(());
        }
        let [bold, faint, tone] = [Style::new().bold(), Style::new().dimmed(), tone(row)]
            .map(|style| if self.colours { style } else { Style::new() });
        let time = row.time.to_zoned_datetime(self.zone.clone());
        if self.day.replace(time.date()) != Some(time.date()) {
            let gap = if std::mem::take(&mut self.is_empty) { "" } else { "\n" };
            writeln!(
                out,
                "{gap}{bold}Run {}{bold:#}  {}\n",
                self.run,
                time.strftime("%A %-d %B %Y, UTC%:z")
            )?;
        }
        write!(out, "{faint}{}{faint:#}  {tone}{:<9}{tone:#}  ", time.strftime("%H:%M:%S%.3f"), row.label)?;
        let rest = if is_folded { " `--tool Network` shows the later ones." } else { "" };
        let detail = self.safe(&row.detail) + rest;
        let is_same_call = std::mem::replace(&mut self.call, row.id.clone()) == row.id;
        let has_own_subject = row.is_decision() || row.is_edited && row.outcome.is_some();
        let (Some(id), Some(tool), false) = (&row.id, &row.tool, is_same_call && !has_own_subject) else {
            return writeln!(out, "{detail}");
        };
        let subject =
            row.subject.as_ref().map(|subject| format!("  {}", self.safe(subject))).unwrap_or_default();
        writeln!(out, "{bold}{}{bold:#}{subject}", self.safe(tool))?;
        writeln!(out, "{:INDENT$}{detail}", "")?;
        writeln!(out, "{:INDENT$}{faint}{}{faint:#}", "", printable(id))
    }

    fn safe(&self, text: &str) -> String {
        printable(&shortened(text, self.longest)).into_owned()
    }
}

fn tone(row: &Row) -> Style {
    match (row.outcome, row.label) {
        (Some(Outcome::Allowed | Outcome::Approved), _) => AnsiColor::Green.on_default().bold(),
        (Some(Outcome::Asked), _) => AnsiColor::Yellow.on_default().bold(),
        (Some(Outcome::Denied | Outcome::Unasked), _) => AnsiColor::Red.on_default().bold(),
        (Some(Outcome::Cancelled | Outcome::Expired), _) => AnsiColor::Magenta.on_default().bold(),
        (None, "failed" | "refused" | "full") => AnsiColor::Red.on_default(),
        (None, _) => Style::new().dimmed(),
    }
}
