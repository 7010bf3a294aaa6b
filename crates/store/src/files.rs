//! Private folders, and files that are written whole or not at all.

use std::fs::{DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use tempfile::{NamedTempFile, TempDir};

const PRIVATE: u32 = 0o700;

/// Creates `folder` and its missing parents, open to this user alone.
pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(PRIVATE).create(folder)
}

/// A temporary folder that is open to this user alone.
pub fn scratch_folder() -> io::Result<TempDir> {
    tempfile::Builder::new().prefix("countersign-").permissions(Permissions::from_mode(PRIVATE)).tempdir()
}

/// Locks `file`, and gives up after `longest_wait`: the process that holds it may be suspended.
pub(crate) fn lock_within(file: &File, longest_wait: Duration) -> io::Result<()> {
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if started.elapsed() < longest_wait => {
                std::thread::sleep(Duration::from_micros(200));
            }
            locked => return Ok(locked?),
        }
    }
}

/// The whole content of a file, on the disk beside its place. It is private unless it is given other permissions.
#[must_use]
pub struct Draft<'a> {
    file: NamedTempFile,
    path: &'a Path,
}

impl<'a> Draft<'a> {
    pub fn new(path: &'a Path, content: impl AsRef<[u8]>) -> io::Result<Self> {
        let absolute = std::path::absolute(path)?;
        let folder = absolute.parent().unwrap_or(&absolute);
        create_private_folder(folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(content.as_ref())?;
        file.as_file().sync_all()?;
        Ok(Self { file, path })
    }

    pub fn set_permissions(&self, permissions: Permissions) -> io::Result<()> {
        self.file.as_file().set_permissions(permissions)
    }

    pub fn replace(self) -> io::Result<()> {
        self.file.persist(self.path).map(drop).map_err(Into::into)
    }

    /// Leaves a file that is there already, so that of processes that start together all use the first one's.
    pub fn create_unless_there(self) -> io::Result<()> {
        match self.file.persist_noclobber(self.path) {
            Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
            _ => Ok(()),
        }
    }
}
