//! Tells whether a file has changed, without reading it and without the help of a watcher.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// What a path led to at one moment, with every link on the way followed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileStamp {
    pub path: PathBuf,
    /// Absent if there was no file.
    version: Option<FileVersion>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct FileVersion {
    device: u64,
    inode: u64,
    size: u64,
    /// The inode's change time, which unlike the modification time cannot be set back.
    changed: (i64, i64),
}

impl FileStamp {
    pub(crate) fn of(path: &Path) -> Self {
        let version = std::fs::metadata(path).ok().map(|file| FileVersion {
            device: file.dev(),
            inode: file.ino(),
            size: file.size(),
            changed: (file.ctime(), file.ctime_nsec()),
        });
        Self { path: path.to_owned(), version }
    }

    /// Whether the file changed so lately that it could change again and keep this stamp.
    pub fn is_fresh(&self) -> bool {
        self.version.is_some_and(|FileVersion { changed: (seconds, nanoseconds), .. }| {
            // Some file systems keep only whole seconds.
            let tick = if nanoseconds == 0 { 2000 } else { 20 };
            let age = jiff::Timestamp::now().as_millisecond()
                - seconds.saturating_mul(1000)
                - nanoseconds / 1_000_000;
            age.abs() < tick
        })
    }

    pub fn is_outdated(&self) -> bool {
        Self::of(&self.path) != *self
    }
}
