//! What many calls add up to.

use std::collections::{BTreeMap, BTreeSet};

use jiff::tz::TimeZone;
use jiff::{Timestamp, Unit};
use schemars::JsonSchema;
use serde::Serialize;

use super::calls::CallRow;
use super::index::{Index, IndexError};
use super::row::Outcome;
use super::search::Search;
use super::store;
use countersign_policy::policy::CONNECTION;

/// The entries of each ranking.
const MOST_NAMED: usize = 8;
/// Up to this many hours each get a period. A longer time is told by days.
const MOST_HOURS: usize = 48;

type Outcomes = BTreeMap<Outcome, u64>;

#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Ranking {
    /// How many different ones there are.
    pub count: usize,
    /// The most frequent, each with its number of calls.
    pub top: Vec<(String, u64)>,
}

impl From<BTreeMap<String, u64>> for Ranking {
    fn from(counts: BTreeMap<String, u64>) -> Self {
        let (count, mut top) = (counts.len(), Vec::from_iter(counts));
        top.sort_by_key(|(_, calls)| std::cmp::Reverse(*calls));
        top.truncate(MOST_NAMED);
        Self { count, top }
    }
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Period {
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub start: Timestamp,
    pub outcomes: Outcomes,
}

#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Totals {
    pub runs: usize,
    /// The runs that are broken or unreadable. Only their intact part is counted.
    pub partial: Vec<String>,
    /// How many runs crashed or were cut short, so that later calls may be missing.
    pub unsealed: usize,
    #[schemars(with = "Option<String>")]
    pub first: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    pub last: Option<Timestamp>,
    pub calls: u64,
    pub questions: u64,
    pub denials: u64,
    /// Each call counts once, by what became of it.
    pub outcomes: Outcomes,
    /// Those that a confined child was allowed unasked. They are not counted as calls.
    pub connections: u64,
    pub waited_ms: u64,
    pub median_wait_ms: u64,
    pub longest_wait_ms: u64,
    pub approvers: Ranking,
    /// The rules that denied calls, and those who did.
    pub denied_by: Ranking,
    /// Of the calls that ran.
    pub files_changed: Ranking,
    pub hosts_reached: Ranking,
    /// `hour` or `day`.
    pub period: &'static str,
    /// Those that had a call, oldest first.
    pub periods: Vec<Period>,
    /// The runs in which a person approved something, newest first.
    #[serde(skip)]
    pub runs_with_approvals: Vec<String>,
}

impl Totals {
    /// Days are those of `zone`.
    pub fn of(index: &Index, search: &Search, zone: &TimeZone) -> Result<Self, IndexError> {
        let (mut totals, mut waits, mut hours) =
            (Self::default(), Vec::new(), BTreeMap::<Timestamp, Outcomes>::new());
        let [mut approvers, mut denied_by, mut files, mut hosts] =
            [(); 4].map(|()| BTreeMap::<String, u64>::new());
        let (mut runs, mut with_approvals) = (BTreeSet::new(), BTreeSet::new());
        let count =
            |counts: &mut BTreeMap<String, u64>, name: &str| *counts.entry(name.to_owned()).or_default() += 1;
        index.each_call(search, |call| {
            if call.ran() {
                call.changes.iter().for_each(|path| count(&mut files, path));
                call.hosts.iter().for_each(|host| count(&mut hosts, host));
            }
            runs.insert(call.run.clone());
            if call.tool == CONNECTION && call.outcome == Outcome::Allowed {
                totals.connections += 1;
                return true;
            }
            match call.outcome {
                Outcome::Approved => {
                    count(&mut approvers, &answerer(&call));
                    with_approvals.insert(call.run.clone());
                }
                Outcome::Denied if call.by.is_some() => count(&mut denied_by, &answerer(&call)),
                Outcome::Denied => count(&mut denied_by, call.rule.as_deref().unwrap_or("no rule")),
                _ => {}
            }
            waits.extend(call.waited_ms.filter(|_| call.asked));
            (totals.first, totals.last) = (Some(call.time), totals.last.or(Some(call.time)));
            (totals.calls, totals.questions) = (totals.calls + 1, totals.questions + u64::from(call.asked));
            *totals.outcomes.entry(call.outcome).or_default() += 1;
            *hours
                .entry(start_of(Unit::Hour, call.time, zone))
                .or_default()
                .entry(call.outcome)
                .or_default() += 1;
            true
        })?;
        waits.sort_unstable();
        let is_short = totals
            .first
            .zip(totals.last)
            .is_none_or(|(first, last)| last.duration_since(first).as_hours() < MOST_HOURS as i64);
        let mut periods = BTreeMap::<Timestamp, Outcomes>::new();
        for (hour, outcomes) in hours {
            let period =
                periods.entry(if is_short { hour } else { start_of(Unit::Day, hour, zone) }).or_default();
            outcomes.into_iter().for_each(|(outcome, calls)| *period.entry(outcome).or_default() += calls);
        }
        Ok(Self {
            runs: if search.is_narrow() { runs.len() } else { index.runs_during(search).count() },
            partial: index
                .runs_during(search)
                .filter(|run| !run.is_sound)
                .map(|run| store::name_of(&run.path))
                .collect(),
            unsealed: index.runs_during(search).filter(|run| run.is_cut).count(),
            denials: totals.outcomes.get(&Outcome::Denied).copied().unwrap_or_default(),
            waited_ms: waits.iter().fold(0, |sum, wait| sum.saturating_add(*wait)),
            median_wait_ms: waits.get(waits.len() / 2).copied().unwrap_or_default(),
            longest_wait_ms: waits.last().copied().unwrap_or_default(),
            approvers: approvers.into(),
            denied_by: denied_by.into(),
            files_changed: files.into(),
            hosts_reached: hosts.into(),
            period: if is_short { "hour" } else { "day" },
            periods: periods.into_iter().map(|(start, outcomes)| Period { start, outcomes }).collect(),
            runs_with_approvals: with_approvals.into_iter().rev().collect(),
            ..totals
        })
    }
}

fn answerer(call: &CallRow) -> String {
    match call.approver.as_ref().zip(call.approver_trust) {
        Some((name, trust)) => format!("{name} ({})", trust.name()),
        None => call.by.clone().unwrap_or_default(),
    }
}

fn start_of(unit: Unit, time: Timestamp, zone: &TimeZone) -> Timestamp {
    let rounding = jiff::ZonedDateTimeRound::new().smallest(unit).mode(jiff::RoundMode::Trunc);
    time.to_zoned_datetime(zone.clone()).round(rounding).map_or(time, |start| start.timestamp())
}
