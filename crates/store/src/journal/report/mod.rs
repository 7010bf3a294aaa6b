//! What the HTML report says about runs: counts over all their calls, and a timeline of bounded length.

mod page;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::ProgressBar;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::row::{Outcome, Row};
use super::{
    CallRow, Calls, Filter, PublicKey, Query, ReadError, Reader, Verification, session_label, store, verify,
};
use countersign_policy::text::shortened;

/// The most items of each kind, routine and notable, in the timeline. Browsers slow down beyond this.
const MOST_ITEMS: usize = 5000;
const MOST_STEPS: usize = 20;
const MOST_TOOLS: usize = 200;
const MOST_BARS: usize = 72;
const LONGEST_TEXT: usize = 1500;

type Counts = BTreeMap<Outcome, u64>;

/// A call with all its steps, or one event of the run.
#[derive(Debug)]
struct TimelineItem {
    steps: Vec<Row>,
}

impl TimelineItem {
    fn outcome(&self) -> Option<Outcome> {
        self.steps.iter().rev().find_map(|step| step.outcome)
    }

    /// The approval, if it was for other arguments than the call came with.
    fn edit(&self) -> Option<&Row> {
        self.steps.iter().find(|step| step.is_edited && step.outcome == Some(Outcome::Approved))
    }
}

#[derive(Debug, Default)]
pub struct Report {
    first: Option<Timestamp>,
    last: Timestamp,
    /// What the proxy was started with.
    opening: String,
    /// Each run with what its verification found.
    runs: Vec<(String, Verification)>,
    /// Each call counts once, by what became of it.
    counts: Counts,
    questions: u64,
    tools: BTreeMap<String, Counts>,
    /// For each stretch of `2^coarseness` milliseconds, what was decided in it.
    bars: Vec<Counts>,
    coarseness: u32,
    waits: Vec<Duration>,
    items: Vec<TimelineItem>,
    places: BTreeMap<String, usize>,
    /// How many allowed calls, and how many other items, the run has.
    offered: [usize; 2],
}

impl Report {
    /// The page about `journals`, each with the key that it must have. Times are those of `zone`.
    /// Also returns the runs whose journals are broken.
    pub fn page(
        journals: &[(PathBuf, Option<PublicKey>)],
        zone: &TimeZone,
        progress: fn() -> ProgressBar,
    ) -> Result<(Vec<u8>, Vec<String>), ReadError> {
        let mut report = Self::default();
        for (path, trusted) in journals {
            let check = match verify(path, *trusted, &progress()) {
                Err(error) if error.is_absence() && journals.len() > 1 => continue,
                other => other?,
            };
            match report.read(path, progress) {
                // The page reports any damage at its top.
                Err(ReadError::Damaged { record, .. })
                    if check.finding.is_some() && (record > 1 || journals.len() > 1) => {}
                other => other?,
            }
            report.runs.push((store::name_of(path), check));
        }
        let mut page = Vec::new();
        // Writing to memory cannot fail.
        let _ = report.write(zone, &mut page);
        let broken = report.runs.into_iter().filter(|(_, check)| check.status() == "broken");
        Ok((page, broken.map(|(run, _)| run).collect()))
    }

    fn read(&mut self, path: &Path, progress: fn() -> ProgressBar) -> Result<(), ReadError> {
        let mut calls = Calls::new(Reader::with_progress(path, &progress())?);
        self.first.get_or_insert(calls.query.reader.started);
        while let Ok(Some(call)) = calls.next_call() {
            self.count(&call);
        }
        calls.unfinished().for_each(|call| self.count(call));
        let mut query = Query::new(Reader::with_progress(path, &progress())?, Filter::default());
        while let Some(mut row) = query.next_row()? {
            self.last = self.last.max(row.time);
            row.json = String::new();
            row.detail = shortened(&row.detail, LONGEST_TEXT).into_owned();
            row.subject = row.subject.map(|subject| shortened(&subject, LONGEST_TEXT).into_owned());
            row.session = row.session.map(|session| session_label(&query.reader.header.run, &session));
            if row.label == "started" {
                self.opening.clone_from(&row.detail);
            }
            self.list(row);
        }
        Ok(())
    }

    fn count(&mut self, call: &CallRow) {
        let has_room = self.tools.len() < MOST_TOOLS || self.tools.contains_key(&call.tool);
        let tool =
            self.tools.entry(if has_room { call.tool.clone() } else { "other tools".into() }).or_default();
        for counts in [tool, &mut self.counts] {
            *counts.entry(call.outcome).or_default() += 1;
        }
        *self
            .bar(call.time.duration_since(self.first.unwrap_or(call.time)).as_millis())
            .entry(call.outcome)
            .or_default() += 1;
        self.questions += u64::from(call.asked);
        self.waits.extend(call.waited_ms.filter(|_| call.asked).map(Duration::from_millis));
    }

    fn bar(&mut self, elapsed_ms: i128) -> &mut Counts {
        let elapsed = u64::try_from(elapsed_ms).unwrap_or_default();
        while elapsed >> self.coarseness >= MOST_BARS as u64 {
            self.coarseness += 1;
            let merged = self.bars.chunks(2).map(|pair| {
                pair.iter().flatten().fold(Counts::new(), |mut sum, (outcome, count)| {
                    *sum.entry(*outcome).or_default() += count;
                    sum
                })
            });
            self.bars = merged.collect();
        }
        let index = (elapsed >> self.coarseness) as usize;
        self.bars.resize(self.bars.len().max(index + 1), Counts::new());
        &mut self.bars[index]
    }

    fn list(&mut self, row: Row) {
        if let Some(&place) = row.id.as_ref().and_then(|id| self.places.get(id)) {
            let steps = &mut self.items[place].steps;
            // Steps without an outcome are dropped first, since the others tell what became of the call.
            if steps.len() == MOST_STEPS {
                steps.remove(steps.iter().rposition(|step| step.outcome.is_none()).unwrap_or(MOST_STEPS - 1));
            }
            return steps.push(row);
        }
        if row.id.is_some() && row.tool.is_some() && !row.is_decision() {
            return;
        }
        let offered = &mut self.offered[usize::from(row.outcome != Some(Outcome::Allowed))];
        *offered += 1;
        if *offered <= MOST_ITEMS {
            self.places.extend(row.id.clone().map(|id| (id, self.items.len())));
            self.items.push(TimelineItem { steps: vec![row] });
        }
    }
}
