//! One run at a glance.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::chain::{Line, OPENED, SEALED};
use super::keys::PublicKey;
use super::reader::{ReadError, Reader};
use super::record::Header;
use super::row::Outcome;
use super::store;
use super::verify::verify_each;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Summary {
    pub run: String,
    pub(crate) path: PathBuf,
    /// How the file ends: `running`, `sealed`, `unsealed`, `damaged`, `newer` or `unreadable`.
    pub state: &'static str,
    /// As in `audit verify`, or `unchecked`.
    pub verification: &'static str,
    /// The counts and times are of the part that a good seal covers, since the rest is broken or unreadable.
    pub partial: bool,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub bytes: u64,
    pub(crate) records: u64,
    /// How often each outcome came about.
    pub outcomes: BTreeMap<&'static str, u64>,
    pub command: Vec<String>,
    /// As the system told the proxy.
    pub user: Option<String>,
    pub machine: Option<String>,
}

impl Summary {
    pub fn of(path: &Path, trusted: Option<PublicKey>) -> Self {
        let bytes = path.metadata().map_or(0, |metadata| metadata.len());
        let mut all = Self { run: store::name_of(path), path: path.into(), bytes, ..Self::default() };
        let (mut sealed, mut is_final) = (all.clone(), false);
        let checked = verify_each(path, trusted, &ProgressBar::hidden(), |line| {
            all.add(line);
            is_final = line.is_final_seal();
            if line.event == SEALED {
                sealed.clone_from(&all);
            }
        });
        let verification = checked.as_ref().map_or("unchecked", |checked| checked.status());
        let partial = matches!(verification, "broken" | "unchecked");
        let state = match if partial { ends_with_seal(path) } else { Ok(is_final) } {
            Ok(true) => "sealed",
            _ if super::is_live(path) => "running",
            Ok(false) => "unsealed",
            Err(ReadError::Damaged { .. }) => "damaged",
            Err(ReadError::Newer { .. }) => "newer",
            Err(ReadError::File { .. }) => "unreadable",
        };
        Self { state, verification, partial, started: all.started, ..if partial { sealed } else { all } }
    }

    /// The one word for a person.
    pub fn standing(&self) -> &'static str {
        if self.verification == "unchecked" || self.state == "running" && self.verification == "unsealed" {
            self.state
        } else {
            self.verification
        }
    }

    pub fn count(&self, outcome: Outcome) -> u64 {
        self.outcomes.get(outcome.name()).copied().unwrap_or_default()
    }

    fn add(&mut self, line: &Line) {
        #[derive(Deserialize)]
        struct Started {
            command: Vec<String>,
        }
        (self.records, self.started, self.ended) =
            (self.records + 1, self.started.or(Some(line.time)), Some(line.time));
        if let Some(outcome) = Outcome::to_count(line.event) {
            *self.outcomes.entry(outcome.name()).or_default() += 1;
        } else if line.event == "run.started" {
            self.command = line.parse().map(|started: Started| started.command).unwrap_or_default();
        } else if line.event == OPENED
            && let Ok(Header { claimed: Some(origin), .. }) = line.parse()
        {
            (self.user, self.machine) = (origin.user, origin.machine);
        }
    }
}

fn ends_with_seal(path: &Path) -> Result<bool, ReadError> {
    let (mut reader, mut is_sealed) = (Reader::open(path)?, false);
    while let Some(line) = reader.next_line()? {
        is_sealed = line.is_final_seal();
    }
    Ok(is_sealed)
}
