//! An empty disk, which is sometimes too slow for a decision on the loop.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use countersign_policy::action::{Disk, FileKind, Walk, WalkResult, normalize};

pub(super) struct EmptyDisk {
    pub(super) is_slow: bool,
}

impl Disk for EmptyDisk {
    fn resolve(&self, path: &Path) -> PathBuf {
        normalize(path)
    }

    fn kind(&self, _: &Path) -> FileKind {
        FileKind::Missing
    }

    fn glob(&self, _: &Path) -> Option<Vec<PathBuf>> {
        Some(Vec::new())
    }

    fn reach(&self, _: &Path, _: &Walk, _: &str, _: &dyn Fn(&Path, bool) -> bool) -> WalkResult {
        WalkResult::Nothing
    }

    fn was_cut_short(&self, _: &dyn Display) -> bool {
        self.is_slow
    }
}
