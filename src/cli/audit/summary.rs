//! `countersign audit summary`.

use std::io::{self, Write};
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;

use super::selection::Selection;
use super::{Printed, journals, status, warn};
use countersign_policy::text::{printable, printable_json, shortened};
use countersign_store::journal::{Ranking, Reader, Totals, counted, span, store, upkeep};
use countersign_store::replay::{Habits, Replay, Suggestion};

/// Rules are suggested by replaying runs, which is slow beside the rest.
const MOST_REPLAYED: usize = 200;
const MOST_LINES: usize = 4;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args, out: &mut dyn Write) -> Printed {
    let scope = args.selection.scope(true);
    let totals = scope.query(|index| Totals::of(index, &scope.search, &TimeZone::system()))?;
    let (paths, mut habits) = (journals(&scope.run)?, Habits::default());
    let replayed = &totals.runs_with_approvals[..totals.runs_with_approvals.len().min(MOST_REPLAYED)];
    let is_replayed =
        |path: &&std::path::PathBuf| paths.len() == 1 || replayed.contains(&store::name_of(path));
    // A journal of digests cannot be replayed, and adds nothing.
    for mut replay in
        paths.iter().filter(is_replayed).filter_map(|path| Replay::new(Reader::open(path).ok()?).ok())
    {
        while let Ok(Some(seen)) = replay.next_event() {
            habits.see(&seen);
        }
    }
    let suggestions = habits.suggestions();
    if args.json {
        let mut object = json!(totals);
        object["suggestions"] = json!(suggestions);
        writeln!(out, "{}", printable_json(&object))?;
    } else {
        write(&totals, &suggestions, out)?;
    }
    upkeep::size_warning(&paths).inspect(|text| warn(text));
    Ok(status(!totals.partial.is_empty()))
}

fn write(totals: &Totals, suggestions: &[Suggestion], out: &mut dyn Write) -> io::Result<()> {
    let local =
        |time: Timestamp| time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string();
    let during = totals
        .first
        .zip(totals.last)
        .map(|(first, last)| format!(", from {} to {}", local(first), local(last)));
    writeln!(
        out,
        "{} in {}{}",
        counted(totals.calls, "call"),
        counted(totals.runs, "run"),
        during.unwrap_or_default()
    )?;
    if let Some(first) = totals.partial.first() {
        let runs = counted(totals.partial.len(), "journal");
        writeln!(
            out,
            "Counted only in part: {runs} broken or unreadable, first {first}. `countersign audit verify` says what is wrong."
        )?;
    }
    if totals.unsealed > 0 {
        writeln!(
            out,
            "Counted as far as they go: {} that crashed or were cut short.",
            counted(totals.unsealed, "run")
        )?;
    }
    let mut section = |title: &str, lines: Vec<String>| {
        let titles = std::iter::once(title).chain(std::iter::repeat(""));
        titles.zip(lines).try_for_each(|(title, line)| writeln!(out, "{title:<15}{}", printable(&line)))
    };
    let outcomes: Vec<_> =
        totals.outcomes.iter().map(|(outcome, count)| format!("{count} {}", outcome.final_name())).collect();
    section("Calls", Vec::from_iter((totals.calls > 0).then(|| outcomes.join(", "))))?;
    let [total, median, longest] = [totals.waited_ms, totals.median_wait_ms, totals.longest_wait_ms]
        .map(|ms| span(Duration::from_millis(ms)));
    let waits = if totals.questions > 0 {
        format!(", which waited {total} in all (median {median}, longest {longest})")
    } else {
        String::new()
    };
    section("Questions", vec![format!("{}{waits}", totals.questions)])?;
    section("Approved by", ranked(&totals.approvers))?;
    section("Denied by", ranked(&totals.denied_by))?;
    section("Files changed", ranked(&totals.files_changed))?;
    section("Hosts reached", ranked(&totals.hosts_reached))?;
    let saving = |own: &Suggestion| {
        format!("{} with {}", counted(own.prompts_saved, "question"), own.rules.join(", "))
    };
    let mut savings: Vec<_> = suggestions.iter().take(MOST_LINES).map(saving).collect();
    if totals.runs_with_approvals.len() > MOST_REPLAYED {
        savings.push(format!(
            "in the latest {MOST_REPLAYED} runs with approvals; `countersign replay all --suggest` reads all"
        ));
    }
    section("Could save", savings)
}

fn ranked(ranking: &Ranking) -> Vec<String> {
    let lines = ranking
        .top
        .iter()
        .take(MOST_LINES)
        .map(|(name, calls)| format!("{} ({})", shortened(name, 100), counted(*calls, "call")));
    let rest = match ranking.count {
        0 => Some("none".to_owned()),
        count => (count > MOST_LINES).then(|| format!("and {} more", count - MOST_LINES)),
    };
    lines.chain(rest).collect()
}
