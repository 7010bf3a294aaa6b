//! Private folders, and files that are written whole or not at all.

use std::fs::{DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::{NamedTempFile, TempDir};

use countersign_policy::digest::sha256;

const PRIVATE: u32 = 0o700;
/// Where a folder goes whose own place is too deep for a socket's address, or for SQLite.
const SHALLOW_PLACE: &str = "/tmp";
/// Leaves a socket's address room for a scratch folder and a name in it.
const LONGEST_TEMPORARY: usize = 60;
/// How long a command waits for another process to finish a change.
pub const LOCK_PATIENCE: Duration = Duration::from_secs(5);

/// Creates `folder` and its missing parents, open to this user alone.
pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(PRIVATE).create(folder)
}

/// A temporary folder that is open to this user alone, and can hold sockets.
pub fn scratch_folder() -> io::Result<TempDir> {
    let place = Some(std::env::temp_dir()).filter(|place| place.as_os_str().len() <= LONGEST_TEMPORARY);
    tempfile::Builder::new()
        .prefix("countersign-")
        .permissions(Permissions::from_mode(PRIVATE))
        .tempdir_in(place.as_deref().unwrap_or(SHALLOW_PLACE.as_ref()))
}

/// `folder`, or if its path is longer than `longest`, one that stands in for it. [`claim_folder`] creates it.
pub fn shallow(folder: PathBuf, longest: usize) -> PathBuf {
    let path = folder.as_os_str().as_encoded_bytes();
    if path.len() <= longest {
        return folder;
    }
    Path::new(SHALLOW_PLACE).join(format!("countersign-{}", hex::encode(&sha256(path)[..8])))
}

/// Creates a private folder whose name another user could have taken first.
pub fn claim_folder(folder: &Path) -> io::Result<()> {
    create_private_folder(folder)?;
    let is_own = folder.symlink_metadata()?.uid() == rustix::process::geteuid().as_raw();
    match is_own || !folder.starts_with(SHALLOW_PLACE) {
        true => Ok(()),
        false => Err(io::Error::other(format!("{} belongs to another user", folder.display()))),
    }
}

/// Locks `file`, and gives up with [`io::ErrorKind::WouldBlock`] after `longest_wait`.
pub fn lock_within(file: &File, longest_wait: Duration) -> io::Result<()> {
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if started.elapsed() < longest_wait => {
                std::thread::sleep(Duration::from_micros(200).max(started.elapsed() / 50));
            }
            Err(TryLockError::WouldBlock) => {
                let why = "another Countersign holds its lock, and may be suspended";
                return Err(io::Error::new(io::ErrorKind::WouldBlock, why));
            }
            locked => return Ok(locked?),
        }
    }
}

/// Creates and locks a private folder. Its files are replaced, which would leave a lock on one of them behind.
pub(crate) fn lock_folder(folder: &Path, longest_wait: Duration) -> io::Result<File> {
    create_private_folder(folder)?;
    let lock = File::open(folder)?;
    lock_within(&lock, longest_wait).map(|()| lock)
}

/// What the user can do about a file that cannot be written.
pub(crate) fn remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::WouldBlock => "resume or end that process; `ps` shows it with the state T",
        _ => "check the folder's owner and free space",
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
