//! Copies changes between a file in an overlay and the real file, in both directions.
//!
//! A login file cannot be mounted, because agents replace it by renaming, inside the sandbox and outside. Nor can the
//! copy wait for the end of the run: a refresh token works only once, so the other side would be logged out.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::shown;
use super::upkeep::Upkeep;
use countersign_store::files::Draft;

const MOST_BYTES: u64 = 16 << 20;

/// Identifies one version of a file. A later version compares as greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stamp {
    changed: (i64, i64),
    inode: u64,
    length: u64,
}

impl Stamp {
    pub(super) fn of(path: &Path) -> Option<Self> {
        let about = path.symlink_metadata().ok()?;
        Some(Self { changed: (about.ctime(), about.ctime_nsec()), inode: about.ino(), length: about.len() })
    }
}

#[derive(Debug)]
pub(super) struct MirroredFile {
    real: PathBuf,
    copy: PathBuf,
    /// The real file and the copy when they were last alike.
    seen: [Option<Stamp>; 2],
}

impl MirroredFile {
    pub(super) fn new(real: PathBuf, copy: PathBuf) -> Self {
        Self { real, copy, seen: [None; 2] }
    }

    pub(super) fn keep_alike(mut self, upkeep: &Upkeep) {
        upkeep.add(format!("keep {} alike in the sandbox and outside", shown(&self.real)), move || {
            self.update()
        });
    }

    /// Passes on the change of either side, or the later one if both changed. A removal is a change: a logout.
    fn update(&mut self) -> io::Result<()> {
        let paths = [&self.real, &self.copy];
        let now = paths.map(|path| Stamp::of(path));
        let (from, to) = match [now[0] != self.seen[0], now[1] != self.seen[1]] {
            [false, false] => return Ok(()),
            [true, true] if now[1] > now[0] => (1, 0),
            [true, _] => (0, 1),
            [false, true] => (1, 0),
        };
        if now[from].is_some() {
            let draft = Draft::new(paths[to], read_plain_file(paths[from])?)?;
            // A file that is being written is left for the next round.
            if paths.map(|path| Stamp::of(path)) != now {
                return Ok(());
            }
            draft.replace()?;
        } else if now[to].is_some() {
            fs::remove_file(paths[to])?;
        }
        (self.seen[from], self.seen[to]) = (now[from], Stamp::of(paths[to]));
        Ok(())
    }
}

/// Refuses links and pipes: the child could link to a denied file, or make a pipe that never ends.
pub(super) fn read_plain_file(path: &Path) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is no plain file"));
    }
    let mut content = Vec::new();
    if file.take(MOST_BYTES + 1).read_to_end(&mut content)? as u64 > MOST_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MOST_BYTES >> 20)));
    }
    Ok(content)
}
