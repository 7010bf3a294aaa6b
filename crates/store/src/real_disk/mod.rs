//! Answers a decision's questions from this machine's file system. No other part of `action` does I/O.

mod git;
mod search;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Component, Path, PathBuf};

use countersign_policy::action::{Disk, FileKind, Walk, WalkResult};
pub use git::git_output;
pub(crate) use git::tracked_files;
pub use search::LimitedDisk;

/// Links followed for one path, as in Linux.
const MOST_LINKS: usize = 40;

/// This machine's file system. Each search has a budget of its own, so a call is judged with a [`LimitedDisk`].
#[derive(Clone, Copy, Debug, Default)]
pub struct RealDisk;

impl Disk for RealDisk {
    fn resolve(&self, path: &Path) -> PathBuf {
        let mut resolved = PathBuf::with_capacity(path.as_os_str().len());
        follow(&mut resolved, path, &mut 0);
        unicode(resolved)
    }

    fn kind(&self, path: &Path) -> FileKind {
        fs::metadata(path)
            .map_or(FileKind::Missing, |found| if found.is_dir() { FileKind::Folder } else { FileKind::File })
    }

    fn glob(&self, pattern: &Path) -> Option<Vec<PathBuf>> {
        LimitedDisk::for_one_call().glob(pattern)
    }

    fn reach(
        &self,
        root: &Path,
        walk: &Walk,
        question: &str,
        wanted: &dyn Fn(&Path, bool) -> bool,
    ) -> WalkResult {
        LimitedDisk::for_one_call().reach(root, walk, question, wanted)
    }
}

/// Walks `path` from `resolved` as the kernel would, where `..` leaves a link's target and not its folder.
fn follow(resolved: &mut PathBuf, path: &Path, links: &mut usize) {
    // Below a name that does not exist there are no links to look for.
    let mut missing = 0_usize;
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => {
                resolved.pop();
                missing = missing.saturating_sub(1);
            }
            Component::RootDir | Component::Prefix(_) => resolved.push(component),
            Component::Normal(name) => {
                resolved.push(name);
                match (missing == 0).then(|| fs::read_link(&resolved)) {
                    Some(Ok(target)) if *links < MOST_LINKS => {
                        *links += 1;
                        resolved.pop();
                        follow(resolved, &target, links);
                    }
                    Some(Err(error)) if error.kind() == std::io::ErrorKind::InvalidInput => {}
                    _ => missing += 1,
                }
            }
        }
    }
}

/// Answers are journalled as JSON, which cannot hold other bytes.
fn unicode(path: PathBuf) -> PathBuf {
    if path.to_str().is_some() { path } else { path.to_string_lossy().into_owned().into() }
}
