//! Writes the journal of one run.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ed25519_dalek::SigningKey;
use jiff::{SignedDuration, Timestamp};

use super::chain::{Chain, FULL, OPENED, VERSION};
use super::file::JournalFile;
use super::keys::{self, PublicKey};
use super::ledger::Ledger;
use super::people::Origin;
use super::record::{Encoder, Header};
use super::{PoliciesInForce, store};
use crate::config::Home;
use crate::files;
use countersign_policy::policy::{JournalSync, Settings};
use countersign_policy::secrets::{KnownValues, Masker};
use countersign_protocol::vocabulary::{Event, JournalEntry};

/// The longest that a record stays without a seal, and under grouped syncing without an `fsync`.
const SEAL_INTERVAL: SignedDuration = SignedDuration::from_secs(1);
/// Roughly the bytes that a record adds to its frame. It is also the estimate for an event.
const ENVELOPE: usize = 256;
const LARGEST_BUFFER: usize = 4 << 20;
/// More bytes of frames than this are not held back, so that they cannot slow the next decision's write.
const MOST_HELD: usize = 16 * 1024;
/// Kept free under the size limit, for the records that close a full journal.
const CLOSING_ROOM: u64 = 1024;

/// Why nothing more can be recorded.
#[derive(Debug, Clone, thiserror::Error, miette::Diagnostic)]
#[error("the journal {} cannot be written: {cause}", path.display())]
#[diagnostic(help(
    "make room with `countersign audit prune`, or check the folder, then start the proxy again"
))]
pub struct Failure {
    path: PathBuf,
    cause: String,
}

/// The first failure is permanent: a journal with a hole in it would prove nothing about what follows.
#[derive(Debug)]
pub struct Writer {
    run: String,
    path: PathBuf,
    state: Result<OpenJournal, Failure>,
}

#[derive(Debug)]
struct OpenJournal {
    file: JournalFile,
    chain: Chain,
    encoder: Encoder,
    policies: PoliciesInForce,
    key: SigningKey,
    sync: JournalSync,
    max_size: u64,
    /// Masking and hashing are put off, so that they do not hold up a message that needs no decision.
    waiting: Vec<(Timestamp, JournalEntry)>,
    waiting_size: usize,
    seal_due: Option<Timestamp>,
    run: String,
    folder: PathBuf,
}

impl Writer {
    /// Starts a new journal. If that fails, every later step says why.
    pub fn create(home: &Home, settings: &Settings, now: Timestamp) -> Self {
        let run = store::new_run_id(now);
        let path = store::path_of(home, &run);
        let state =
            OpenJournal::create(home, settings, &run, &path, now).map_err(|cause| failure(&path, &cause));
        Self { run, path, state }
    }

    pub fn run(&self) -> &str {
        &self.run
    }

    #[cfg(test)]
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Adds an entry, in memory. The next flush reports any failure.
    pub fn append(&mut self, now: Timestamp, entry: JournalEntry) {
        let _ = self.attempt(|open| open.append(now, entry));
    }

    /// From now on these are masked too, in entries that still wait as well.
    pub fn mask_values(&mut self, known: &Arc<KnownValues>) {
        if let Ok(open) = &mut self.state {
            open.encoder.masker.set_known(known.clone());
        }
    }

    /// Roughly how many bytes wait to be masked and hashed.
    pub fn buffered(&self) -> usize {
        self.state.as_ref().map_or(0, |open| open.waiting_size)
    }

    /// Hands every entry to the kernel, and to the disk if so configured. No call may go ahead before this.
    pub fn flush_decisions(&mut self) -> Result<(), Failure> {
        self.attempt(|open| {
            open.write()?;
            if open.sync == JournalSync::Decision { open.file.sync() } else { Ok(()) }
        })
    }

    /// Masks and hashes what waits, and returns whether it also wrote it.
    ///
    /// Events are written at once. A few frames are held for the next decision or seal, so a call takes one write.
    pub fn catch_up(&mut self) -> Result<bool, Failure> {
        self.attempt(|open| {
            let has_event = open.waiting.iter().any(|(_, entry)| matches!(entry, JournalEntry::Event(_)));
            open.encode_waiting()?;
            let must_write = has_event || open.chain.lines.len() > MOST_HELD;
            if must_write { open.write().map(|()| true) } else { Ok(false) }
        })
    }

    /// When [`Self::seal`] should be called, so that a quiet run is written, sealed and synced too.
    pub fn seal_due(&self) -> Option<Timestamp> {
        self.state.as_ref().ok()?.seal_due
    }

    /// Hands every entry to the kernel, with a seal if one is due.
    pub fn seal(&mut self, now: Timestamp) -> Result<(), Failure> {
        self.attempt(|open| open.seal_if_due(now))
    }

    /// Makes the next seal due at once.
    pub fn hasten_seal(&mut self, now: Timestamp) {
        if let Ok(open) = &mut self.state {
            open.seal_due = Some(now);
        }
    }

    /// Writes the final seal, and waits for the disk.
    pub fn finish(mut self, now: Timestamp) -> Result<(), Failure> {
        self.attempt(|open| open.write().and_then(|()| open.close(now)))
    }

    fn attempt<T>(&mut self, step: impl FnOnce(&mut OpenJournal) -> io::Result<T>) -> Result<T, Failure> {
        let open = self.state.as_mut().map_err(|failure| failure.clone())?;
        step(open).map_err(|cause| {
            let failure = failure(&self.path, &cause);
            self.state = Err(failure.clone());
            failure
        })
    }
}

fn failure(path: &Path, cause: &io::Error) -> Failure {
    Failure { path: path.into(), cause: cause.to_string() }
}

impl OpenJournal {
    fn create(home: &Home, settings: &Settings, run: &str, path: &Path, now: Timestamp) -> io::Result<Self> {
        files::create_private_folder(&home.journal_dir())?;
        let key = keys::signing_key(home).map_err(io::Error::other)?;
        let masker = Masker::new(settings, keys::random()?).map_err(io::Error::other)?;
        let settings = &settings.journal;
        // Without the ledger the run still has its journal, and is entered when it ends.
        let mut ledger = Ledger::lock(&home.journal_dir(), &key).ok();
        let header = serde_json::to_string(&Header {
            version: VERSION,
            run: run.into(),
            key: PublicKey(key.verifying_key()).to_string(),
            level: settings.level,
            program: env!("CARGO_PKG_VERSION").into(),
            claimed: Some(Origin::here()),
            follows: ledger.as_ref().and_then(Ledger::link),
        })?;
        let mut open = Self {
            file: JournalFile::create(path)?,
            chain: Chain::new(),
            encoder: Encoder { masker, level: settings.level, scratch: Vec::new() },
            policies: PoliciesInForce::default(),
            key: key.clone(),
            sync: settings.sync,
            max_size: settings.max_size.unwrap_or(u64::MAX),
            waiting: Vec::new(),
            waiting_size: 0,
            seal_due: None,
            run: run.into(),
            folder: home.journal_dir(),
        };
        open.push_own(now, OPENED, &header[1..header.len() - 1]);
        // On a full disk, a file without its first line would never verify.
        open.write().inspect_err(|_| drop(std::fs::remove_file(path)))?;
        let _ = ledger.as_mut().map(|ledger| ledger.opened(run));
        if open.sync == JournalSync::Decision {
            // A new file is only as durable as its entry in the folder.
            std::fs::File::open(home.journal_dir())?.sync_all()?;
        }
        Ok(open)
    }

    fn push_own(&mut self, now: Timestamp, event: &str, members: &str) {
        self.chain.push(now, u64::MAX, |out| drop(write!(out, "\"event\":\"{event}\",{members}")));
    }

    fn append(&mut self, now: Timestamp, entry: JournalEntry) -> io::Result<()> {
        self.seal_due.get_or_insert_with(|| now.checked_add(SEAL_INTERVAL).unwrap_or(now));
        self.waiting_size +=
            ENVELOPE + if let JournalEntry::Frame(frame) = &entry { frame.line.len() } else { 0 };
        self.waiting.push((now, entry));
        if self.waiting_size > LARGEST_BUFFER { self.write() } else { Ok(()) }
    }

    fn encode(&mut self, now: Timestamp, entry: &JournalEntry) -> io::Result<()> {
        let room = self.max_size.saturating_sub(self.file.size + CLOSING_ROOM);
        let fits = match entry {
            JournalEntry::Frame(frame) => self.chain.push(now, room, |out| self.encoder.frame(frame, out)),
            JournalEntry::Event(event) => {
                if let Event::PolicyLoaded { policy, .. } = event {
                    self.encoder.masker.add(&policy.settings).map_err(io::Error::other)?;
                }
                let shortened = self.policies.shorten(event);
                let members = self.encoder.event(shortened.as_ref().unwrap_or(event))?;
                self.chain.push(now, room, |out| out.extend_from_slice(&members))
            }
        };
        if fits {
            return Ok(());
        }
        self.push_own(now, FULL, &format!("\"max_size\":{}", self.max_size));
        self.close(now)?;
        Err(io::Error::other(format!(
            "it has reached `journal.max_size`, {}",
            bytesize::ByteSize(self.max_size)
        )))
    }

    fn encode_waiting(&mut self) -> io::Result<()> {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.drain(..).try_for_each(|(now, entry)| self.encode(now, &entry))?;
        (self.waiting, self.waiting_size) = (waiting, 0);
        Ok(())
    }

    fn write(&mut self) -> io::Result<()> {
        self.encode_waiting()?;
        self.file.write(&self.chain.lines)?;
        self.chain.lines.clear();
        self.chain.lines.shrink_to(LARGEST_BUFFER);
        Ok(())
    }

    fn seal_if_due(&mut self, now: Timestamp) -> io::Result<()> {
        if self.seal_due.take_if(|due| *due <= now).is_none() {
            return self.write();
        }
        self.encode_waiting()?;
        self.chain.push_seal(now, &self.key, false);
        self.write()?;
        self.file.sync_in_background()
    }

    fn close(&mut self, now: Timestamp) -> io::Result<()> {
        self.chain.push_seal(now, &self.key, true);
        self.file.write(&self.chain.lines)?;
        self.file.sync()?;
        // The journal is whole even if the ledger cannot say so.
        let _ = Ledger::lock(&self.folder, &self.key)
            .and_then(|mut ledger| ledger.closed(&self.run, self.chain.end()));
        Ok(())
    }
}
