//! The methods that browse the journals.

use std::collections::BTreeMap;
use std::sync::Arc;

use indicatif::ProgressBar;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use jsonrpsee::core::RegisterMethodError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Hub;
use super::access::Caller;
use super::api::{Api, Fault, Outcome, blocking};
use countersign_store::journal::{PublicKey, Report, Summary, store};

const PAGE: usize = 30;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct List {
    /// Only the runs that are older than this one.
    before: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Named {
    run: String,
    /// The IANA name of the zone to give times in. The default is UTC.
    time_zone: Option<String>,
}

#[derive(Clone, Serialize, JsonSchema)]
struct Runs {
    runs: Vec<Run>,
    /// Whether there are older ones.
    more: bool,
}

#[derive(Clone, Serialize, JsonSchema)]
struct Run {
    run: String,
    /// `running`, `sealed`, `unsealed`, `damaged`, `newer` or `unreadable`.
    state: &'static str,
    /// `verified`, `broken`, `unsealed`, `untrusted` or `unchecked`.
    verification: &'static str,
    /// The counts are of the intact part of a journal that is broken or unreadable.
    partial: bool,
    /// As the system told the proxy.
    user: Option<String>,
    machine: Option<String>,
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    started: Option<Timestamp>,
    command: Vec<String>,
    /// How many calls were allowed, asked about, approved, denied and so on.
    outcomes: BTreeMap<&'static str, u64>,
}

pub(super) fn register(api: &mut Api) -> Result<(), RegisterMethodError> {
    api.method("runs.list", "A page of runs, newest first.", list)?;
    api.method("runs.report", "The HTML page that `countersign audit report` writes.", report)
}

async fn list(hub: Arc<Hub>, _: Caller, List { before }: List) -> Outcome<Runs> {
    blocking(move || {
        let mut paths = store::all(&hub.home).map_err(|error| Fault::Unavailable.because(error))?;
        paths.retain(|path| before.as_ref().is_none_or(|before| store::name_of(path) < *before));
        let runs = paths.iter().rev().take(PAGE).map(|path| {
            let summary = Summary::of(path, PublicKey::expected(&hub.home, path).ok().flatten());
            let Summary {
                run, state, verification, partial, user, machine, started, command, outcomes, ..
            } = summary;
            Run { run, state, verification, partial, user, machine, started, command, outcomes }
        });
        Ok(Runs { runs: runs.collect(), more: paths.len() > PAGE })
    })
    .await
}

async fn report(hub: Arc<Hub>, _: Caller, Named { run, time_zone }: Named) -> Outcome<String> {
    blocking(move || {
        let path = &journal_of(&hub, &run)?;
        let key = PublicKey::expected(&hub.home, path).map_err(|error| Fault::Unavailable.because(error))?;
        let (page, _) = Report::page(&[(path.clone(), key)], &zone(time_zone), ProgressBar::hidden)
            .map_err(|error| Fault::Unavailable.because(error))?;
        Ok(String::from_utf8_lossy(&page).into_owned())
    })
    .await
}

pub(super) fn journal_of(hub: &Hub, run: &str) -> Outcome<std::path::PathBuf> {
    store::stored_in(&hub.home.journal_dir(), run)
        .ok_or_else(|| Fault::NotFound.because("there is no journal of that run"))
}

pub(super) fn zone(name: Option<String>) -> TimeZone {
    name.and_then(|name| TimeZone::get(&name).ok()).unwrap_or(TimeZone::UTC)
}
