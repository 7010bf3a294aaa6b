//! Reads a journal for the hub. The file is the queue, so an outage of any length costs no memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::hub_client::HubUrl;
use countersign_hub::hub::worker_protocol::{BATCH_SIZE, Chunk};
use countersign_store::config::Home;
use countersign_store::files;
use countersign_store::journal::{is_live, store};

const LABEL: &str = "countersign-unshipped-1 ";

/// A journal that a hub does not have all of. A note file marks it, and whoever ships it locks that note.
pub(super) struct UnshippedJournal {
    pub(super) run: String,
    journal: PathBuf,
    note: PathBuf,
    _lock: File,
}

impl UnshippedJournal {
    pub(super) fn register(home: &Home, run: &str, hub: &HubUrl) -> io::Result<Self> {
        files::create_private_folder(&store::unshipped_folder(home))?;
        let note = store::unshipped_folder(home).join(run);
        let mut file = File::create(&note)?;
        file.lock()?;
        write!(file, "{LABEL}{hub}")?;
        Ok(Self { run: run.to_owned(), journal: store::path_of(home, run), note, _lock: file })
    }

    /// The journals of ended runs that `hub` does not have all of. Each is locked as it is returned.
    pub(super) fn left_over(home: &Home, hub: &HubUrl) -> impl Iterator<Item = Self> {
        std::fs::read_dir(store::unshipped_folder(home)).into_iter().flatten().flatten().filter_map(
            move |entry| {
                let (run, note) = (entry.file_name().into_string().ok()?, entry.path());
                let (journal, file) = (store::path_of(home, &run), File::open(&note).ok()?);
                let is_owed = !is_live(&journal)
                    && file.try_lock().is_ok()
                    && io::read_to_string(&file).ok()? == format!("{LABEL}{hub}");
                is_owed.then_some(Self { run, journal, note, _lock: file })
            },
        )
    }

    /// What follows the `start` bytes that the hub has. A journal that was deleted has nothing more.
    pub(super) fn chunk(&self, start: i64) -> io::Result<Option<Chunk>> {
        let mut file = match File::open(&self.journal) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        file.seek(SeekFrom::Start(start.unsigned_abs()))?;
        let mut bytes = Vec::new();
        file.take(BATCH_SIZE as u64).read_to_end(&mut bytes)?;
        Ok((!bytes.is_empty()).then(|| Chunk { start, base64: BASE64_STANDARD.encode(bytes) }))
    }

    pub(super) fn mark_shipped(&self) {
        let _ = std::fs::remove_file(&self.note);
    }
}
