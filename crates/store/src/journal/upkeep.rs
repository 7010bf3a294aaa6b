//! Keeps the folder of journals small: deleting with a record, compressing, and the policy's retention.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::file::is_live;
use super::index::Index;
use super::keys::signing_key;
use super::ledger::Ledger;
use super::store;
use crate::config::Home;
use countersign_policy::policy::JournalSettings;

const LARGE: u64 = 1 << 30;
const BETWEEN_WARNINGS: Duration = Duration::from_secs(24 * 60 * 60);
/// With more journals than this, adding up their sizes is not worth doing at every start.
const MANY: usize = 500;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum UpkeepError {
    #[error("cannot record the deletion in the ledger, so nothing was deleted: {0}")]
    Ledger(io::Error),
    #[error("cannot {verb} {}: {cause}", path.display())]
    File { verb: &'static str, path: PathBuf, cause: io::Error },
}

/// What to keep. A journal goes if it breaks any of the bounds that are given.
#[derive(Debug, Default)]
pub struct Retention {
    pub age: Option<Duration>,
    pub count: Option<usize>,
    pub size: Option<u64>,
}

impl Retention {
    /// Those of `paths`, oldest first, that should go, with their sizes. A live journal never does.
    pub fn surplus(&self, paths: Vec<PathBuf>, now: SystemTime) -> Vec<(PathBuf, u64)> {
        let (mut surplus, mut total) = (Vec::new(), 0);
        for (newer, path) in paths.into_iter().rev().enumerate() {
            let Ok(metadata) = path.metadata() else { continue };
            let age = metadata.modified().ok().and_then(|written| now.duration_since(written).ok());
            total += metadata.len();
            let is_surplus = self.age.zip(age).is_some_and(|(most, age)| age > most)
                || self.count.is_some_and(|most| newer >= most)
                || self.size.is_some_and(|most| total > most);
            if is_surplus && !is_live(&path) {
                surplus.push((path, metadata.len()));
            }
        }
        surplus.reverse();
        surplus
    }
}

/// Deletes journals, after the ledger has been told of those that are in the folder of `home`.
pub fn prune(home: &Home, paths: &[PathBuf], reason: &str) -> Result<(), UpkeepError> {
    let folder = home.journal_dir().canonicalize().ok();
    let is_own = |path: &&PathBuf| {
        folder.is_some()
            && std::path::absolute(path).ok().and_then(|path| path.parent()?.canonicalize().ok()) == folder
    };
    let runs: Vec<_> = paths.iter().filter(is_own).map(|path| store::name_of(path)).collect();
    let record = || match runs.is_empty() {
        true => Ok(()),
        false => Ledger::lock(&home.journal_dir(), &signing_key(home).map_err(io::Error::other)?)?
            .pruned(&runs, reason),
    };
    let delete = || {
        paths
            .iter()
            .flat_map(|path| [Some(path.clone()), is_own(&path).then(|| store::compressed(path))])
            .flatten()
            .try_for_each(|path| match fs::remove_file(&path) {
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                    Err(UpkeepError::File { verb: "delete", path: path.clone(), cause })
                }
                _ => Ok(()),
            })
    };
    match record() {
        Ok(()) => delete()?,
        // Only the deletion can make room for its record.
        Err(cause) if matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
            delete()?;
            record().map_err(|cause| UpkeepError::File {
                verb: "record the deletion in",
                path: home.journal_dir(),
                cause,
            })?;
        }
        Err(cause) => return Err(UpkeepError::Ledger(cause)),
    }
    // Otherwise the next query does it.
    let _ = Index::forget(home, &runs);
    Ok(())
}

/// Whether a proxy or a hub has still to write or ship the journal.
fn is_in_use(home: &Home, path: &Path) -> bool {
    let is_arriving =
        || super::Provenance::of(home, path).is_some() && super::Summary::of(path, None).state != "sealed";
    is_live(path) || store::unshipped_folder(home).join(store::name_of(path)).exists() || is_arriving()
}

/// Puts a gzip file in the place of a finished journal. Returns its size, or `None` if the journal stays as it is.
pub fn compress(home: &Home, path: &Path) -> Result<Option<u64>, UpkeepError> {
    if store::is_compressed(path) || is_in_use(home, path) || super::Reader::open(path).is_err() {
        return Ok(None);
    }
    let write = || {
        let (plain, path) = (File::open(path)?, std::path::absolute(path)?);
        let folder = path.parent().unwrap_or(&path);
        let mut packed = GzEncoder::new(tempfile::NamedTempFile::new_in(folder)?, Compression::default());
        io::copy(&mut BufReader::with_capacity(1 << 17, &plain), &mut packed)?;
        let packed = packed.finish()?;
        // Retention goes by the time of the last record.
        packed.as_file().set_modified(plain.metadata()?.modified()?)?;
        packed.as_file().sync_all()?;
        let size = match packed.persist_noclobber(store::compressed(&path)) {
            Ok(file) => file.metadata()?.len(),
            Err(failed) if failed.error.kind() == io::ErrorKind::AlreadyExists => {
                return Err(io::Error::other("it has a .gz beside it already: verify both, and remove one"));
            }
            Err(failed) => return Err(failed.error),
        };
        File::open(folder)?.sync_all()?;
        fs::remove_file(&path).map(|()| Some(size))
    };
    write().map_err(|cause| UpkeepError::File { verb: "compress", path: path.into(), cause })
}

/// What to tell the user if `paths` have grown large.
pub fn size_warning(paths: &[PathBuf]) -> Option<String> {
    let size: u64 = paths.iter().filter_map(|path| path.metadata().ok()).map(|own| own.len()).sum();
    let remedy = "`countersign audit compress` shrinks them, and `audit prune` or the policy's `journal.keep_for` deletes old ones";
    (size > LARGE).then(|| format!("the journals take {}: {remedy}", ByteSize(size)))
}

/// Applies the policy's retention. Returns what the user should be told.
pub fn tidy(home: &Home, settings: &JournalSettings) -> Option<String> {
    if settings.keep_for.is_some() || settings.keep_size.is_some() {
        let retention = Retention { age: settings.keep_for, count: None, size: settings.keep_size };
        let surplus =
            retention.surplus(store::all(home).ok()?, SystemTime::now()).into_iter().map(|(path, _)| path);
        let paths: Vec<_> = surplus.filter(|path| !is_in_use(home, path)).collect();
        return (!paths.is_empty())
            .then(|| prune(home, &paths, "the policy's retention"))?
            .err()
            .map(|error| error.to_string());
    }
    let stamp = home.state_dir().join("journals-measured");
    if stamp
        .metadata()
        .and_then(|own| own.modified())
        .is_ok_and(|time| time.elapsed().is_ok_and(|age| age < BETWEEN_WARNINGS))
    {
        return None;
    }
    let paths = store::all(home).ok()?;
    let warning = size_warning(&paths);
    if warning.is_some() || paths.len() > MANY {
        File::create(stamp).and_then(|file| file.set_modified(SystemTime::now())).ok()?;
    }
    warning
}
