//! Reads the journals of a scope to their ends, or follows them and those of new runs.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use indicatif::ProgressBar;

use super::selection::Scope;
use super::{Printed, Stop, folder_named, one_of_many, progress_bar, status, warn, warn_if_broken};
use countersign_policy::text::printable;
use countersign_store::config::Home;
use countersign_store::journal::{
    CallRow, Calls, Filter, Provenance, Query, Reader, Row, Search, is_live, store,
};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);
/// A folder's time may be coarser than the changes to it.
const CLOCK_STEP: Duration = Duration::from_secs(2);
/// A worker that has shipped nothing for so long is not waited for.
const LONGEST_SILENCE: Duration = Duration::from_secs(24 * 60 * 60);

/// What a command is handed while journals are read.
pub(super) enum Step<'a> {
    /// What follows is this run's.
    Run(&'a str),
    Row(&'a Row),
    /// With how many of the run's calls came before it, selected or not.
    Call(&'a CallRow, u64),
    /// The run has ended, and all of it has been handed over.
    End,
    /// All that there is for now has been handed over.
    Pause,
}

#[derive(Clone, Copy)]
pub(super) enum Wanted {
    Rows {
        plumbing: bool,
    },
    Calls,
    /// Only those that have ended, or whose run has.
    EndedCalls,
}

pub(super) struct Feed<'a> {
    pub(super) scope: &'a Scope,
    pub(super) wanted: Wanted,
    pub(super) follow: bool,
    /// The names of the runs that are not read, or not again.
    pub(super) seen: BTreeSet<String>,
}

struct OpenRun {
    path: PathBuf,
    name: String,
    calls: Option<Calls>,
    rows: Option<Query>,
    count: u64,
}

type Take<'a> = &'a mut dyn FnMut(Step) -> Result<(), Stop>;

impl Feed<'_> {
    pub(super) fn read(mut self, take: Take) -> Printed {
        let own = (self.scope.run == "all").then(Home::locate).transpose().map_err(miette::Report::from)?;
        let watched = own
            .map(|home| home.journal_dir())
            .or(folder_named(&self.scope.run).map(Path::to_owned))
            .filter(|_| self.follow);
        let (mut open, mut has_finding, mut listed) = (Vec::new(), false, None);
        let mut new = if watched.is_some() { Vec::new() } else { self.scope.journals()? };
        // One unreadable journal must not end a search, however few the index has left.
        let count = if watched.is_some() || self.scope.run == "all" { usize::MAX } else { new.len() };
        let mut current = String::new();
        loop {
            if let Some(folder) = &watched {
                new = self.arrivals(folder, &mut listed)?;
            }
            let opened = new
                .drain(..)
                .filter(|path| watched.is_some() || !self.seen.contains(&store::name_of(path)))
                .map(|path| self.open(path));
            for run in std::mem::take(&mut open).into_iter().map(Ok).chain(opened) {
                let mut run = match run {
                    Ok(run) => run,
                    Err(error) => {
                        has_finding |= one_of_many(Err(error), count)?;
                        continue;
                    }
                };
                match run.advance(&self, &mut current, take) {
                    Ok(None) => open.push(run),
                    Ok(Some(is_broken)) => has_finding |= is_broken,
                    Err(Stop::Journal(error)) => {
                        has_finding |= one_of_many(Err(Stop::Journal(error)), count)?
                    }
                    Err(other) => return Err(other),
                }
            }
            take(Step::Pause)?;
            if open.is_empty() && watched.is_none() {
                return Ok(status(has_finding));
            }
            std::thread::sleep(FOLLOW_INTERVAL);
        }
    }

    /// The journals of `folder` that have not been seen. `listed` is when it was last looked through.
    fn arrivals(&mut self, folder: &Path, listed: &mut Option<SystemTime>) -> miette::Result<Vec<PathBuf>> {
        let changed = folder.metadata().and_then(|own| own.modified()).ok();
        if changed.zip(*listed).is_some_and(|(changed, listed)| changed + CLOCK_STEP < listed) {
            return Ok(Vec::new());
        }
        *listed = Some(SystemTime::now());
        let mut paths = store::all_in(folder)?;
        // A file that has only just been made has no first line yet.
        paths.retain(|path| {
            !self.seen.contains(&store::name_of(path)) && path.metadata().is_ok_and(|own| own.len() > 0)
        });
        self.seen.extend(paths.iter().map(|path| store::name_of(path)));
        Ok(paths)
    }

    fn open(&self, path: PathBuf) -> Result<OpenRun, Stop> {
        let search = &self.scope.search;
        let progress =
            if self.follow || io::stdout().is_terminal() { ProgressBar::hidden() } else { progress_bar() };
        let reader = Reader::with_progress(&path, &progress)?;
        let name = reader.header.run.clone();
        let (calls, rows) = match self.wanted {
            Wanted::Calls | Wanted::EndedCalls => (Some(Calls::new(reader)), None),
            Wanted::Rows { plumbing } => {
                let calls =
                    search.needs_whole_calls().then(|| Reader::open(&path).map(Calls::new)).transpose()?;
                let (plumbing, is_terse) =
                    (plumbing || search.id.is_some(), search.id.is_some() || calls.is_some());
                (
                    calls,
                    Some(Query::new(
                        reader,
                        Filter { search: search.clone(), plumbing, is_terse, ..Filter::default() },
                    )),
                )
            }
        };
        Ok(OpenRun { path, name, calls, rows, count: 0 })
    }
}

impl OpenRun {
    /// Hands over what is new. Once there will be no more, returns whether the journal's chain is broken.
    fn advance(&mut self, feed: &Feed, current: &mut String, take: Take) -> Result<Option<bool>, Stop> {
        // Asked before reading, so that the last records of a run that ends meanwhile are not missed.
        let may_grow = is_live(&self.path) || is_arriving(&self.path);
        let name = self.name.clone();
        let mut hand_over = |step: Step| {
            if *current != name {
                current.clone_from(&name);
                take(Step::Run(&name))?;
            }
            take(step)
        };
        self.read(&feed.scope.search, &mut hand_over)?;
        let Some(query) = self.rows.as_ref().or(self.calls.as_ref().map(|calls| &calls.query)) else {
            return Ok(Some(false));
        };
        let has_ended = query.is_sealed || !may_grow;
        if feed.follow && !has_ended {
            return Ok(None);
        }
        let wants_rest = self.rows.is_none() && (has_ended || matches!(feed.wanted, Wanted::Calls));
        for (call, number) in
            self.calls.iter().filter(|_| wants_rest).flat_map(Calls::unfinished).zip(self.count..)
        {
            if feed.scope.search.selects(call) {
                hand_over(Step::Call(call, number))?;
            }
        }
        if has_ended {
            hand_over(Step::End)?;
        }
        if !query.is_sealed && !may_grow {
            warn(&format!("the run {} is unsealed: it crashed or was cut short", printable(&self.name)));
        }
        Ok(Some(warn_if_broken(&self.path, query.chain.broken_at)))
    }

    fn read(&mut self, search: &Search, take: Take) -> Result<(), Stop> {
        match (&mut self.calls, &mut self.rows) {
            (Some(calls), None) => {
                while let Some(call) = calls.next_call()? {
                    if search.selects(&call) {
                        take(Step::Call(&call, self.count))?;
                    }
                    self.count += 1;
                }
            }
            // The calls are read first, so that each selected one is shown from its first record.
            (Some(calls), Some(rows)) => {
                let selected = rows.filter.calls.get_or_insert_default();
                let is_whole = loop {
                    match calls.next_call() {
                        Ok(Some(call)) => selected.extend(search.selects_by_deeds(&call).then_some(call.id)),
                        end => break end.is_ok(),
                    }
                };
                selected.extend(
                    calls
                        .unfinished()
                        .filter(|call| search.selects_by_deeds(call))
                        .map(|call| call.id.clone()),
                );
                rows.filter.last_record = is_whole.then_some(calls.read_through);
            }
            (None, _) => {}
        }
        while let Some(row) = self.rows.as_mut().map(Query::next_row).transpose()?.flatten() {
            take(Step::Row(&row))?;
        }
        Ok(())
    }
}

/// A hub locks a shipped journal only while it adds to it.
fn is_arriving(path: &Path) -> bool {
    let is_recent = || {
        path.metadata()
            .and_then(|own| own.modified())
            .is_ok_and(|time| time.elapsed().unwrap_or_default() < LONGEST_SILENCE)
    };
    Home::locate().is_ok_and(|home| Provenance::of(&home, path).is_some()) && is_recent()
}
