//! `countersign replay`.

use std::io::{self, BufRead, Write};
use std::path::Path;
use std::process::ExitCode;

use serde_json::json;

use super::audit::{self, Printed, Stop};
use super::options::PolicyOptions;
use countersign_policy::text::{printable, shortened};
use countersign_store::journal::{Reader, counted, store};
use countersign_store::replay::{
    Amendment, Change, Habits, Replay, ReplayError, StandIn, Suggestion, Tally, WhatIf,
};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "With policy options, each call whose decision would change is listed. --allow, --ask, \
    --deny, --mode and --managed add to the recorded policy. --policy replaces it, but for its managed layer."
)]
pub(super) struct Args {
    /// A run's id, a journal's path, `last` or `all`
    #[arg(default_value = "last")]
    run: String,
    /// Propose rules for what people keep approving
    #[arg(long)]
    suggest: bool,
    /// Stand in for the recorded server or agent, on stdin and stdout
    #[arg(long, conflicts_with_all = ["suggest", "json"])]
    serve: bool,
    /// Print JSON: one object for each run, or one for --suggest
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyOptions,
}

impl From<ReplayError> for Stop {
    fn from(error: ReplayError) -> Self {
        match error {
            ReplayError::Read(error) => Self::Journal(error),
            other => Self::Failed(other.into()),
        }
    }
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    if (args.serve || args.suggest) && !args.policy.is_empty() {
        miette::bail!("--serve and --suggest go by the recorded policy, so they take no policy options");
    }
    if args.serve {
        let path = audit::one_journal(&args.run)?;
        return audit::printing(|out| serve(&path, out));
    }
    let paths = audit::journals(&args.run)?;
    let mut what_if =
        (!args.policy.is_empty()).then(|| amendment(&args.policy)).transpose()?.map(WhatIf::new);
    let mut habits = Habits::default();
    audit::printing(|out| {
        let (mut has_finding, mut total) = (false, Total::default());
        for path in &paths {
            let outcome = match &mut what_if {
                None if args.suggest => gather(path, &mut habits),
                what_if => replay(path, what_if.as_mut(), args.json, &mut total, out),
            };
            has_finding |= audit::one_of_many(outcome, paths.len())?;
        }
        let text = match args.suggest {
            true => suggestions(&habits, args.json),
            false if args.json || paths.len() == 1 && args.run != "all" => String::new(),
            false => total.describe(paths.len() as u64, what_if.is_some()),
        };
        audit::conclude(&text, has_finding, out)
    })
}

#[derive(Default)]
struct Total {
    /// The runs that were replayed, by their status.
    runs: std::collections::BTreeMap<&'static str, u64>,
    decisions: u64,
    changed: u64,
}

impl Total {
    fn describe(&self, runs: u64, has_other_policy: bool) -> String {
        let failed = Some(runs - self.runs.values().sum::<u64>())
            .filter(|count| *count > 0)
            .map(|count| format!("{count} not replayed"));
        let each: Vec<_> =
            self.runs.iter().map(|(status, count)| format!("{count} {status}")).chain(failed).collect();
        let changed = if has_other_policy {
            format!(", of which {} would change", self.changed)
        } else {
            String::new()
        };
        format!(
            "\nTotal: {} ({}), with {}{changed}.\n",
            counted(runs, "run"),
            each.join(", "),
            counted(self.decisions, "decision")
        )
    }
}

fn amendment(options: &PolicyOptions) -> miette::Result<Amendment> {
    let loaded = options.sources()?.load_options_alone()?;
    super::output::warn_briefly(&loaded.warnings);
    Ok(Amendment { spec: loaded.policy.spec().clone(), replaces: options.names_files() })
}

fn start(path: &Path) -> Result<Replay, ReplayError> {
    Replay::new(Reader::with_progress(path, &audit::progress_bar())?)
}

/// True if the replay differs, or a decision would change.
fn replay(
    path: &Path,
    mut what_if: Option<&mut WhatIf>,
    json: bool,
    total: &mut Total,
    out: &mut dyn Write,
) -> Result<bool, Stop> {
    let (mut replay, run) = (start(path)?, store::name_of(path));
    let (mut changed, mut uncertain, mut listed) = (0, 0, 0);
    // Changes are printed as they are found, so that a long journal takes no more memory than a short one.
    let mut opening = json.then(|| format!("{{\"run\":{},\"changes\":[", json!(run)));
    while let Some(seen) = replay.next_event()? {
        let Some(change) = what_if.as_mut().map(|what_if| what_if.see(&seen)).transpose()?.flatten() else {
            continue;
        };
        changed += u64::from(change.is_change());
        uncertain += u64::from(change.uncertain.is_some());
        listed += 1;
        if json {
            write!(out, "{}{}", opening.take().unwrap_or_else(|| ",".into()), json!(change))?;
        } else {
            write_change(&change, out)?;
        }
    }
    let tally = replay.finish();
    let is_broken = audit::warn_if_broken(path, tally.chain_broken_at);
    *total.runs.entry(if is_broken { "broken" } else { tally.status() }).or_default() += 1;
    (total.decisions, total.changed) = (total.decisions + tally.decisions, total.changed + changed);
    if json {
        let (opening, status) = (opening.unwrap_or_default(), tally.status());
        let members = json!(tally).to_string();
        writeln!(out, "{opening}],\"changed\":{changed},\"status\":\"{status}\",{}", &members[1..])?;
    } else {
        write!(out, "{}", if listed > 0 { "\n" } else { "" })?;
        write_tally(&run, &tally, out)?;
        if what_if.is_some() {
            let doubt = if uncertain > 0 {
                format!(", and {uncertain} cannot be told for certain")
            } else {
                String::new()
            };
            writeln!(
                out,
                "Under the other policy, {changed} of {} would change{doubt}.",
                counted(tally.decisions, "decision")
            )?;
        }
    }
    Ok(is_broken || changed > 0 || tally.difference.is_some())
}

fn write_change(change: &Change, out: &mut dyn Write) -> io::Result<()> {
    let safe = |text: &str| printable(&shortened(text, 300)).into_owned();
    let Change { before, after, id, .. } = change;
    let verdicts = if change.is_change() {
        format!("{} → {}", before.verdict, after.verdict)
    } else {
        format!("{}?", before.verdict)
    };
    writeln!(out, "{verdicts:<13}  {}  {}", safe(&change.tool), safe(&change.subject))?;
    let doubt = change.uncertain.map(|why| format!("Uncertain: {why}."));
    for line in [change.is_change().then(|| safe(&after.justification)), doubt, Some(id.to_string())]
        .into_iter()
        .flatten()
    {
        writeln!(out, "{:15}{line}", "")?;
    }
    Ok(())
}

fn write_tally(run: &str, tally: &Tally, out: &mut dyn Write) -> io::Result<()> {
    let (decisions, frames) = (counted(tally.decisions, "decision"), counted(tally.frames, "frame"));
    let confirmed =
        if tally.spans_versions() { decisions.clone() } else { format!("{decisions} and {frames}") };
    let versions = [printable(&shortened(&tally.recorded_by, 40)).into_owned(), tally.replayed_by.to_owned()];
    let [old, new] = versions
        .each_ref()
        .map(|version| if tally.spans_versions() { format!(" by {version}") } else { String::new() });
    write!(out, "{run}: {}: ", tally.status())?;
    match &tally.difference {
        None => writeln!(out, "{confirmed} came about again.")?,
        Some(difference) => {
            let record = difference.record;
            if tally.stopped {
                writeln!(out, "record {record} did not come about again, after {confirmed} that did.")?;
            } else {
                let unconfirmed = counted(tally.unconfirmed, "record");
                writeln!(
                    out,
                    "all {decisions} came about again, but {unconfirmed} in other words, first record {record}."
                )?;
            }
            writeln!(
                out,
                "  recorded{old}: {}\n  replayed{new}: {}",
                printable(&difference.recorded),
                printable(&difference.replayed)
            )?;
            if difference.masked {
                writeln!(
                    out,
                    "  The run saw a secret here that the journal has masked, which may be the cause."
                )?;
            }
            if difference.guessed {
                writeln!(
                    out,
                    "  This version needs a look at the disk that the run did not take, which may be the cause."
                )?;
            }
        }
    }
    if tally.spans_versions() {
        let [old, new] = versions;
        writeln!(
            out,
            "  Countersign {old} recorded it and {new} replayed it, so decisions were compared and wording was not."
        )?;
    }
    if tally.masked_decisions > 0 {
        writeln!(
            out,
            "  {} saw placeholders where the run saw secrets.",
            counted(tally.masked_decisions, "decision")
        )?;
    }
    if !tally.complete && !tally.stopped {
        writeln!(out, "  The journal ends before its run did, and was replayed as far as it goes.")?;
    }
    Ok(())
}

/// True if not all of the run could be taken into account.
fn gather(path: &Path, habits: &mut Habits) -> Result<bool, Stop> {
    let mut replay = start(path)?;
    while let Some(seen) = replay.next_event()? {
        habits.see(&seen);
    }
    let tally = replay.finish();
    if tally.stopped {
        let _ = write_tally(&store::name_of(path), &tally, &mut io::stderr());
    }
    Ok(audit::warn_if_broken(path, tally.chain_broken_at) || tally.stopped)
}

fn suggestions(habits: &Habits, json: bool) -> String {
    let suggestions = habits.suggestions();
    let saved: usize = suggestions.iter().map(|suggestion| suggestion.prompts_saved).sum();
    if json {
        return format!(
            "{}\n",
            json!({"prompts": habits.prompts, "prompts_saved": saved, "suggestions": suggestions})
        );
    }
    let prompts = counted(habits.prompts, "prompt");
    if suggestions.is_empty() {
        return format!(
            "No rule to suggest: of {prompts}, none was approved twice that a narrow rule could cover.\n"
        );
    }
    let lines: String = suggestions.iter().flat_map(suggested_lines).collect();
    format!("# These rules would have saved {saved} of {prompts}.\nallow = [\n{lines}]\n")
}

/// The lines of a policy file for one suggestion.
fn suggested_lines(suggestion: &Suggestion) -> impl Iterator<Item = String> {
    let place =
        suggestion.workspace.as_ref().map(|path| format!(" in {}", printable(&path.to_string_lossy())));
    let heading =
        format!("  # {}{}\n", counted(suggestion.prompts_saved, "prompt"), place.unwrap_or_default());
    [heading]
        .into_iter()
        .chain(suggestion.rules.iter().map(|rule| format!("  {},\n", printable(&json!(rule).to_string()))))
}

fn serve(path: &Path, out: &mut dyn Write) -> Printed {
    let mut stand_in = StandIn::read(Reader::open(path)?)?;
    for line in io::stdin().lock().split(b'\n') {
        let line = line.map_err(|cause| miette::miette!("cannot read stdin: {cause}"))?;
        if !line.trim_ascii().is_empty() {
            stand_in
                .answer(&line.into())
                .iter()
                .try_for_each(|line| out.write_all(line).and_then(|()| writeln!(out)))?;
            out.flush()?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
