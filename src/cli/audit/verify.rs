//! `countersign audit verify`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;

use miette::miette;
use serde_json::{Value, json};

use super::{Printed, Stop};
use countersign_policy::text::printable;
use countersign_store::config::Home;
use countersign_store::journal::{
    Continuity, Gap, Provenance, PublicKey, Verification, counted, store, verify,
};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Runs' ids, journals' paths or `last`. With `all` or a folder, missing runs are found too
    #[arg(default_value = "last")]
    run: Vec<String>,
    /// What `audit anchor` or an earlier `verify all` printed. The history must lead to it
    #[arg(long, value_parser = whole_anchor)]
    anchor: Option<String>,
    #[command(flatten)]
    key: KeyOption,
    /// Print one JSON object for each run
    #[arg(long)]
    json: bool,
}

#[derive(Debug, clap::Args)]
pub(super) struct KeyOption {
    /// The public key that the seals must have, or a file that holds it [default: this user's own, or the shipping worker's]
    #[arg(long)]
    key: Option<String>,
}

fn whole_anchor(text: &str) -> Result<String, &'static str> {
    Continuity::is_anchor(text)
        .then(|| text.to_owned())
        .ok_or("an anchor is a number, a dash and 32 hexadecimal digits")
}

impl KeyOption {
    pub(super) fn load(&self, journal: &Path) -> miette::Result<Option<PublicKey>> {
        Ok(match (&self.key, Home::locate()) {
            (Some(given), _) => Some(PublicKey::load(given)?),
            (None, Ok(home)) => PublicKey::expected(&home, journal)?,
            (None, Err(_)) => None,
        })
    }
}

pub(super) fn run(args: &Args, out: &mut dyn Write) -> Printed {
    let mut verdict = Verdict { args, text: String::new(), has_finding: false };
    let is_whole = |run: &String| run == "all" || super::folder_named(run).is_some();
    if args.anchor.is_some() && !args.run.iter().any(is_whole) {
        return Err(
            miette!(help = "verify `all`, or a folder", "an anchor is about the whole history").into()
        );
    }
    for run in &args.run {
        match super::folder_named(run) {
            Some(folder) => verdict.check_folder(folder)?,
            None if run == "all" => {
                verdict.check_folder(&Home::locate().map_err(miette::Report::from)?.journal_dir())?
            }
            None if let Some(run) = super::lost_run(run) => verdict.add_gap(&Gap::Missing(run)),
            None => {
                for path in super::journals(run)? {
                    let result = verdict.check(&path, if path.exists() { args.run.len() } else { 1 })?;
                    result.inspect(|result| verdict.add_result(&path, result));
                }
            }
        }
    }
    super::conclude(&verdict.text, verdict.has_finding, out)
}

pub(super) fn anchor(out: &mut dyn Write) -> Printed {
    let (folder, key) = (Home::locate().map_err(miette::Report::from)?.journal_dir(), super::own_key()?);
    let newest = store::all_in(&folder).map_err(miette::Report::from)?.pop();
    let history = Continuity::read(&folder, key);
    if history.is_damaged(newest.as_deref(), key) {
        return Err(miette!(help = "run `countersign audit verify all`", "the ledger is broken").into());
    }
    let anchor =
        history.anchor().ok_or_else(|| miette!(help = "the next run starts it", "there is no ledger yet"))?;
    super::conclude(&format!("{anchor}\n"), false, out)
}

struct Verdict<'a> {
    args: &'a Args,
    text: String,
    has_finding: bool,
}

impl Verdict<'_> {
    fn add(
        &mut self,
        run: &str,
        status: &str,
        explanation: &str,
        result: &Verification,
        worker: Option<String>,
    ) {
        self.has_finding |= status != "verified";
        let key = result.key.map(|key| key.to_string());
        if self.args.json {
            let mut object = json!({
                "run": run,
                "status": status,
                "explanation": explanation,
                "first_bad_record": result.finding.as_ref().and_then(|finding| finding.record()),
                "records": result.records,
                "seals": result.seals,
                "sealed_through": result.sealed_through,
                "key": key,
            });
            worker.into_iter().for_each(|worker| object["worker"] = Value::from(worker));
            return self.text += &format!("{object}\n");
        }
        self.text += &format!("{run}: {status}: {explanation}.\n");
        self.text.extend(worker.map(|worker| format!("  The worker {} shipped it.\n", printable(&worker))));
        if let Some(key) = key.filter(|_| status == "untrusted") {
            self.text += &format!(
                "  It names the key {key}\n  Pass --key with what `countersign audit key` prints for its owner.\n"
            );
        }
    }

    fn add_result(&mut self, path: &Path, result: &Verification) {
        self.add(&store::name_of(path), result.status(), &result.explanation(), result, worker_of(path));
    }

    fn add_gap(&mut self, gap: &Gap) {
        self.add(gap.subject(), gap.status(), &gap.to_string(), &Verification::default(), None);
    }

    /// `None` if it is one of several, and cannot be read.
    fn check(&mut self, path: &Path, among: usize) -> Result<Option<Verification>, Stop> {
        let result = match verify(path, self.args.key.load(path)?, &super::progress_bar()) {
            Ok(result) => result,
            Err(error) => {
                self.has_finding |= super::one_of_many(Err(error.into()), among)?;
                return Ok(None);
            }
        };
        Ok(Some(result))
    }

    fn check_folder(&mut self, folder: &Path) -> Result<(), Stop> {
        let (paths, mut checked) = (store::all_in(folder).map_err(miette::Report::from)?, BTreeMap::new());
        for path in &paths {
            match self.check(path, paths.len())? {
                // A worker's ledger stays on its own machine.
                Some(result) if worker_of(path).is_some() => self.add_result(path, &result),
                result => checked.extend(result.map(|result| (store::name_of(path), result))),
            }
        }
        let history =
            self.args.key.load(folder)?.map(|key| Continuity::read(folder, key)).unwrap_or_default();
        let gaps = history.gaps(folder, &checked, self.args.anchor.as_deref());
        if paths.is_empty() && gaps.is_empty() && history.anchor().is_none() {
            return Err(miette::Report::from(store::StoreError::Empty { folder: folder.into() }).into());
        }
        let has_gap: BTreeSet<_> = gaps.iter().map(Gap::subject).collect();
        for (run, result) in checked.iter().filter(|(run, _)| !has_gap.contains(run.as_str())) {
            self.add(run, result.status(), &result.explanation(), result, None);
        }
        gaps.iter().for_each(|gap| self.add_gap(gap));
        if let Some(last) = history.last_pruning.as_ref().filter(|_| !self.args.json) {
            let runs = counted(history.pruned.len(), "run");
            self.text += &format!(
                "Pruned, with a signed record: {runs}, last at {:.0} by {} ({}).\n",
                last.time, last.by, last.reason
            );
        }
        match history.anchor() {
            _ if self.args.json || !gaps.is_empty() => {}
            Some(_) if checked.values().any(|result| result.status() == "broken") => {}
            Some(anchor) => {
                self.text.extend(
                    self.args
                        .anchor
                        .iter()
                        .map(|given| format!("The history leads to the anchor {given}.\n")),
                );
                self.text +=
                    &format!("No run of the ledger is missing. Keep this elsewhere, for --anchor: {anchor}\n")
            }
            None => self.text += "There is no ledger of this key here, so a missing run would go unseen.\n",
        }
        Ok(())
    }
}

fn worker_of(path: &Path) -> Option<String> {
    Some(Provenance::of(&Home::locate().ok()?, path)?.worker)
}
