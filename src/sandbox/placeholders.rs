//! Stand-ins for guarded paths that do not exist, since only what exists can be mounted read-only.
//!
//! Each run that relies on one holds a shared lock on it, because removing it would undo the mount in every sandbox.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::{SandboxError, failed_at};
use countersign_store::config::{create_placeholder, is_placeholder};

/// Another run may remove a placeholder between our finding and locking it.
const MOST_TRIES: usize = 3;

#[derive(Debug, Default)]
pub(super) struct Placeholders(Vec<(PathBuf, File)>);

/// The lock on the placeholder at `path`, unless something real is there.
fn hold(path: &Path) -> io::Result<Option<File>> {
    for _ in 0..MOST_TRIES {
        if path.symlink_metadata().is_err() {
            match create_placeholder(path) {
                // The child cannot make the path either, so no placeholder is needed.
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem
                    ) =>
                {
                    return Ok(None);
                }
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        let lock = is_placeholder(path).then(|| File::open(path).ok()).flatten();
        // Where locks do not work the exclusive one fails too, so the placeholder is only left behind.
        let is_being_removed = lock
            .as_ref()
            .is_some_and(|lock| matches!(lock.try_lock_shared(), Err(fs::TryLockError::WouldBlock)));
        if is_being_removed {
            std::thread::sleep(std::time::Duration::from_millis(10));
        } else if path.symlink_metadata().is_ok() {
            return Ok(lock);
        }
    }
    Err(io::Error::other("another process keeps it locked"))
}

impl Placeholders {
    pub(super) fn add<'a>(&mut self, paths: impl Iterator<Item = &'a Path>) -> Result<(), SandboxError> {
        for path in paths {
            if !self.0.iter().any(|(own, _)| own == path) {
                self.0.extend(hold(path).map_err(failed_at(path))?.map(|lock| (path.to_owned(), lock)));
            }
        }
        Ok(())
    }
}

impl Drop for Placeholders {
    fn drop(&mut self) {
        for (path, lock) in self.0.iter().rev() {
            if lock.try_lock().is_ok() && is_placeholder(path) {
                // If this fails, the next run tries again.
                let _ = if path.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) };
            }
        }
    }
}
