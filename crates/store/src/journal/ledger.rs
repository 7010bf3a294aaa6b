//! The signed list of a user's runs: each start, end and deletion. Its lines have the envelope of a journal's.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ed25519_dalek::SigningKey;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::chain::Chain;
use super::keys::PublicKey;
use super::reader::split;
use super::store;
use crate::files;

pub(super) const VERSION: u32 = 1;
/// Another process holds the lock for one line, unless it has been suspended.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// So many runs to a line keep it within [`TAIL`].
const MOST_RUNS: usize = 100;
const TAIL: u64 = 1 << 16;

pub(super) const OPENED: &str = "runs.opened";
pub(super) const CLOSED: &str = "runs.closed";
pub(super) const ADOPTED: &str = "runs.adopted";
pub(super) const PRUNED: &str = "runs.pruned";

/// Where the ledger stood when a run started. With it in each journal, the ledger cannot be cut or replaced unseen.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Link {
    /// The run that started before this one.
    pub(super) run: Option<String>,
    /// The hash of the ledger's last line.
    pub(super) ledger: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) version: u32,
    /// Each with the hash of its final seal, where that is known.
    pub(super) runs: BTreeMap<String, Option<String>>,
    /// The last run to have started.
    latest: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) reason: Option<String>,
}

/// Each key has a ledger of its own.
pub(super) fn path_in(folder: &Path, key: PublicKey) -> PathBuf {
    folder.join(format!("{}.ledger", hex::encode(&key.0.as_bytes()[..8])))
}

/// The ledger, locked until this is dropped.
pub(super) struct Ledger<'a> {
    file: File,
    chain: Chain,
    latest: Option<String>,
    key: &'a SigningKey,
}

impl<'a> Ledger<'a> {
    /// A new one starts with the journals that are there already.
    pub(super) fn lock(folder: &Path, key: &'a SigningKey) -> io::Result<Self> {
        let path = path_in(folder, PublicKey(key.verifying_key()));
        let file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
        files::lock_within(&file, LONGEST_WAIT)?;
        let (line, end) = last_line(&file)?;
        // A crash or a full disk may have left half a line.
        if end < file.metadata()?.len() {
            file.set_len(end)?;
        }
        let last = split(&line).ok();
        let latest = last.and_then(|line| line.parse::<Entry>().ok()?.latest);
        let mut ledger =
            Self { file, chain: last.as_ref().map_or_else(Chain::new, Chain::after), latest, key };
        if end == 0 {
            let earlier = store::all_in(folder).map_err(io::Error::other)?;
            ledger.latest = earlier.last().map(|path| store::name_of(path));
            ledger.add(
                ADOPTED,
                earlier.iter().map(|path| (store::name_of(path), final_seal_of(path))).collect(),
                None,
            )?;
        }
        Ok(ledger)
    }

    pub(super) fn link(&self) -> Option<Link> {
        (self.chain.records > 0).then(|| Link { run: self.latest.clone(), ledger: self.chain.end() })
    }

    pub(super) fn opened(&mut self, run: &str) -> io::Result<()> {
        self.latest = Some(run.to_owned());
        self.add(OPENED, vec![(run.to_owned(), None)], None)
    }

    pub(super) fn closed(&mut self, run: &str, seal: String) -> io::Result<()> {
        self.add(CLOSED, vec![(run.to_owned(), Some(seal))], None)
    }

    pub(super) fn pruned(&mut self, runs: &[String], reason: &str) -> io::Result<()> {
        self.add(PRUNED, runs.iter().map(|run| (run.clone(), None)).collect(), Some(reason))?;
        self.file.sync_data()
    }

    fn add(
        &mut self,
        event: &str,
        runs: Vec<(String, Option<String>)>,
        reason: Option<&str>,
    ) -> io::Result<()> {
        for some in runs.chunks(MOST_RUNS) {
            let (runs, latest) = (some.iter().cloned().collect(), self.latest.clone());
            let by = reason.map(|_| super::people::Origin::here().to_string());
            let json = serde_json::to_string(&Entry {
                version: VERSION,
                runs,
                latest,
                by,
                reason: reason.map(str::to_owned),
            })?;
            self.chain.push_signed(
                Timestamp::now(),
                self.key,
                event,
                &format!(",{}", &json[1..json.len() - 1]),
            );
        }
        self.file.write_all(&std::mem::take(&mut self.chain.lines))
    }
}

/// The last whole line of `file`, and the place after its line feed.
fn last_line(mut file: &File) -> io::Result<(Vec<u8>, u64)> {
    let start = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL)))?;
    let mut tail = Vec::new();
    file.take(TAIL).read_to_end(&mut tail)?;
    let mut ends = memchr::memrchr_iter(b'\n', &tail);
    let Some(end) = ends.next() else { return Ok((Vec::new(), start)) };
    Ok((tail[ends.next().map_or(0, |before| before + 1)..end].to_vec(), start + end as u64 + 1))
}

fn final_seal_of(journal: &Path) -> Option<String> {
    let (line, _) = last_line(&File::open(journal).ok()?).ok()?;
    split(&line).ok().filter(|line| line.is_final_seal()).map(|line| line.hash_text())
}
