//! Checks a folder's journals together, against their ledger and against each other's links.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use jiff::Timestamp;

use super::chain::ORIGIN;
use super::keys::PublicKey;
use super::ledger::{self, Entry};
use super::reader::split;
use super::store;
use super::verify::Verification;
use countersign_policy::text::printable;

const LONGEST_LINE: u64 = 1 << 20;
/// The hexadecimal digits of an anchor.
const ANCHOR_DIGITS: usize = 32;

/// What is wrong with the whole.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Gap {
    #[error("it ran, its journal is gone, and no record says that it was pruned")]
    Missing(String),
    #[error("it does not end with the seal that the ledger has for it, so it was cut short or replaced")]
    OtherEnd(String),
    #[error("line {0} has been changed, removed or added, or is from a newer Countersign")]
    Changed(u64),
    #[error("it lacks a line that the run {0} followed, so it was cut short, replaced or left behind")]
    Cut(String),
    #[error("it does not lead to the anchor, so the history was rewritten or cut short after that was taken")]
    OtherAnchor,
}

impl Gap {
    /// The run that it is about, or `ledger`.
    pub fn subject(&self) -> &str {
        match self {
            Self::Missing(run) | Self::OtherEnd(run) => run,
            _ => "ledger",
        }
    }

    pub fn status(&self) -> &'static str {
        if matches!(self, Self::Missing(_)) { "missing" } else { "broken" }
    }
}

#[derive(Debug)]
pub struct Pruning {
    pub time: Timestamp,
    pub by: String,
    pub reason: String,
}

/// What the intact part of a ledger says.
#[derive(Debug, Default)]
pub struct Continuity {
    /// Each with the hash of its final seal, if it has ended.
    runs: BTreeMap<String, Option<String>>,
    pub pruned: BTreeSet<String>,
    pub last_pruning: Option<Pruning>,
    hashes: Vec<String>,
    pub broken_at: Option<u64>,
}

impl Continuity {
    pub fn read(folder: &Path, key: PublicKey) -> Self {
        let (mut found, mut previous, mut text) = (Self::default(), ORIGIN, Vec::new());
        let Ok(mut file) = File::open(ledger::path_in(folder, key)).map(BufReader::new) else { return found };
        // Half a line at the end is being written, or was lost in a crash.
        while (&mut file).take(LONGEST_LINE).read_until(b'\n', &mut text).is_ok()
            && (text.ends_with(b"\n") || text.len() as u64 == LONGEST_LINE)
        {
            let line = split(&text[..text.len() - 1])
                .ok()
                .filter(|line| line.follows(&previous) && line.is_signed(&previous, &key.0));
            let entry = line
                .and_then(|line| line.parse::<Entry>().ok())
                .filter(|entry| entry.version == ledger::VERSION);
            let Some((line, entry)) = line.zip(entry) else {
                found.broken_at = Some(found.hashes.len() as u64 + 1);
                break;
            };
            if line.event == ledger::PRUNED {
                found.pruned.extend(entry.runs.into_keys());
                let [by, reason] =
                    [entry.by, entry.reason].map(|text| printable(&text.unwrap_or_default()).into_owned());
                found.last_pruning = Some(Pruning { time: line.time, by, reason });
            } else {
                found.runs.extend(entry.runs);
            }
            found.hashes.push(line.hash_text());
            previous = *line.hash;
            text.clear();
        }
        found
    }

    /// Pins all that the ledger has said so far.
    pub fn anchor(&self) -> Option<String> {
        Some(format!("{}-{}", self.hashes.len(), self.hashes.last()?.get(..ANCHOR_DIGITS)?))
    }

    fn leads_to(&self, anchor: &str) -> bool {
        let place = anchor.trim().split_once('-').and_then(|(line, digits)| {
            Some((self.hashes.get(line.parse::<usize>().ok()?.checked_sub(1)?)?, digits))
        });
        place.is_some_and(|(hash, digits)| hash[..ANCHOR_DIGITS].eq_ignore_ascii_case(digits))
    }

    /// Whether `text` has the form of an anchor.
    pub fn is_anchor(text: &str) -> bool {
        text.trim().split_once('-').is_some_and(|(line, digits)| {
            line.parse::<usize>().is_ok() && digits.len() == ANCHOR_DIGITS && hex::decode(digits).is_ok()
        })
    }

    /// The one run that starts with `start`, if its journal is gone and was not pruned.
    pub fn lost(&self, folder: &Path, start: &str) -> Option<&str> {
        let mut named = self.runs.keys().filter(|run| run.starts_with(start));
        let run = named.next().filter(|_| named.next().is_none())?;
        (!self.pruned.contains(run) && store::stored_in(folder, run).is_none()).then_some(run)
    }

    /// Whether the ledger is broken, or lacks the line that the journal at `newest` followed.
    pub fn is_damaged(&self, newest: Option<&Path>, key: PublicKey) -> bool {
        let header = newest.and_then(|path| super::Reader::open(path).ok()).map(|reader| reader.header);
        let link = header
            .filter(|header| PublicKey::parse(&header.key) == Some(key))
            .and_then(|header| header.follows);
        self.broken_at.is_some() || link.is_some_and(|link| !self.hashes.contains(&link.ledger))
    }

    /// `checked` are the folder's journals by name, verified before the ledger was read.
    pub fn gaps(
        &self,
        folder: &Path,
        checked: &BTreeMap<String, Verification>,
        anchor: Option<&str>,
    ) -> Vec<Gap> {
        let mut gaps = Vec::from_iter(self.broken_at.map(Gap::Changed));
        let links = || {
            checked
                .iter()
                .filter(|(_, own)| own.status() != "broken")
                .filter_map(|(run, own)| Some((run, own.link.as_ref()?)))
        };
        let hashes: HashSet<_> = self.hashes.iter().collect();
        let unknown = links().find(|(_, link)| self.broken_at.is_none() && !hashes.contains(&link.ledger));
        gaps.extend(unknown.map(|(run, _)| Gap::Cut(run.clone())));
        gaps.extend(anchor.filter(|anchor| !self.leads_to(anchor)).map(|_| Gap::OtherAnchor));
        let expected: BTreeSet<_> =
            self.runs.keys().chain(links().filter_map(|(_, link)| link.run.as_ref())).collect();
        for run in expected.into_iter().filter(|run| !self.pruned.contains(*run)) {
            let seal = self.runs.get(run).and_then(Option::as_ref);
            match checked.get(run) {
                None if store::stored_in(folder, run).is_none() => {
                    gaps.push(Gap::Missing(printable(run).into_owned()))
                }
                Some(own)
                    if !own.was_live
                        && own.status() != "broken"
                        && seal.is_some_and(|seal| *seal != own.end) =>
                {
                    gaps.push(Gap::OtherEnd(run.clone()))
                }
                _ => {}
            }
        }
        gaps
    }
}
