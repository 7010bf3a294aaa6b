//! The methods that search and add up the calls of all runs.

use std::sync::Arc;

use indicatif::ProgressBar;
use jiff::Timestamp;
use jsonrpsee::core::RegisterMethodError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Hub;
use super::access::Caller;
use super::api::{Api, Fault, Outcome, blocking, invalid};
use super::runs::{journal_of, zone};
use countersign_policy::text::shortened;
use countersign_store::journal::{
    self, CallRow, Calls, Filter, HostPattern, Index, IndexError, PathPattern, PublicKey, Query, Reader,
    Search, Totals, store,
};

const PAGE: usize = 50;
const MOST_STEPS: usize = 200;
const LONGEST_STEP: usize = 10_000;

/// A call must pass every test that is given.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Question {
    /// Words that are each in its command, paths, hosts, tool, rule, session, outcome or approver.
    text: Option<String>,
    outcome: Option<journal::Outcome>,
    /// As the options of `audit show`.
    path: Option<String>,
    host: Option<String>,
    by: Option<String>,
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    since: Option<Timestamp>,
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    until: Option<Timestamp>,
    /// For a search: only the calls that come after the one with this id.
    after: Option<String>,
    /// For a summary: the IANA name of the zone whose days count. The default is UTC.
    time_zone: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Named {
    run: String,
    id: String,
}

#[derive(Clone, Serialize, JsonSchema)]
struct Found {
    calls: Vec<CallRow>,
    more: bool,
}

#[derive(Clone, Serialize, JsonSchema)]
struct Life {
    call: CallRow,
    /// What `audit verify` says of its journal.
    verification: &'static str,
    steps: Vec<Step>,
}

#[derive(Clone, Serialize, JsonSchema)]
struct Step {
    #[schemars(with = "String", extend("format" = "date-time"))]
    time: Timestamp,
    label: &'static str,
    detail: String,
}

pub(super) fn register(api: &mut Api) -> Result<(), RegisterMethodError> {
    api.method("calls.search", "A page of the calls of all runs, newest first.", search)?;
    api.method("calls.summary", "What those calls add up to.", summary)?;
    api.method("calls.get", "One call with its records, read from its journal.", get)
}

impl Question {
    fn search(&self) -> Outcome<Search> {
        Ok(Search {
            words: self.text.iter().flat_map(|text| text.split_whitespace()).map(str::to_owned).collect(),
            outcomes: Vec::from_iter(self.outcome),
            path: self.path.as_deref().map(PathPattern::new).transpose().map_err(invalid)?,
            host: self.host.as_deref().map(HostPattern::new).transpose().map_err(invalid)?,
            by: self.by.clone(),
            since: self.since,
            until: self.until,
            ..Search::default()
        })
    }
}

fn ask<T>(hub: &Hub, query: impl Fn(&Index) -> Result<T, IndexError>) -> Outcome<T> {
    let paths = store::all(&hub.home).map_err(|error| Fault::Unavailable.because(error))?;
    Index::query(Some(&hub.home), &paths, &ProgressBar::hidden(), query)
        .map_err(|error| Fault::Unavailable.because(error))
}

async fn search(hub: Arc<Hub>, _: Caller, question: Question) -> Outcome<Found> {
    let search = question.search()?;
    blocking(move || {
        ask(&hub, |index| {
            let (mut calls, mut after) = (Vec::new(), question.after.as_ref());
            index.each_call(&search, |call| {
                match after {
                    Some(last) => after = after.filter(|_| *last != call.id),
                    None => calls.push(call),
                }
                calls.len() <= PAGE
            })?;
            let more = calls.len() > PAGE;
            calls.truncate(PAGE);
            Ok(Found { calls, more })
        })
    })
    .await
}

async fn summary(hub: Arc<Hub>, _: Caller, question: Question) -> Outcome<Totals> {
    let (search, zone) = (question.search()?, zone(question.time_zone));
    blocking(move || ask(&hub, |index| Totals::of(index, &search, &zone))).await
}

async fn get(hub: Arc<Hub>, _: Caller, Named { run, id }: Named) -> Outcome<Life> {
    blocking(move || {
        let (path, unreadable) = (journal_of(&hub, &run)?, |error| Fault::Unavailable.because(error));
        let call = Calls::all_of(&path).map_err(unreadable)?.into_iter().rfind(|call| call.id == id);
        let call = call.ok_or_else(|| Fault::NotFound.because("that run has no such call"))?;
        let key = PublicKey::expected(&hub.home, &path).ok().flatten();
        let verification = journal::verify(&path, key, &ProgressBar::hidden()).map_err(unreadable)?.status();
        let filter = Filter { calls: Some([id].into()), plumbing: true, is_terse: true, ..Filter::default() };
        let mut query = Query::new(Reader::open(&path).map_err(unreadable)?, filter);
        let steps = std::iter::from_fn(|| query.next_row().ok().flatten()).take(MOST_STEPS).map(|row| {
            let (time, label, detail) = row.step();
            Step { time, label, detail: shortened(detail, LONGEST_STEP).into_owned() }
        });
        Ok(Life { call, verification, steps: steps.collect() })
    })
    .await
}
