//! A linked worktree counts as its repository, for trust, for remembered answers and for the sandbox.

use std::path::{Path, PathBuf};

use crate::real_disk::RealDisk;
use countersign_policy::action::Disk;
use countersign_policy::policy::GIT;

/// The folders whose records hold for `folder`: its twin in the main checkout, and then itself, with links resolved.
/// Outside a linked worktree both are the same.
pub(super) fn shared_and_own(folder: &Path) -> [PathBuf; 2] {
    let real = RealDisk.resolve(folder);
    [twin(&real).unwrap_or_else(|| real.clone()), real]
}

fn twin(folder: &Path) -> Option<PathBuf> {
    let top = top_of(folder)?;
    let shared = shared_metadata(top).filter(|shared| shared.ends_with(GIT))?;
    Some(shared.parent()?.iter().chain(folder.strip_prefix(top).unwrap_or(folder)).collect())
}

/// The top of the work tree that holds the real path `folder`. A sandbox's empty stand-in for `.git` marks none.
pub(super) fn top_of(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|top| top.join(GIT).is_file() || top.join(GIT).join("HEAD").exists())
}

/// The folder with the objects and references of the work tree at `top`.
pub(super) fn metadata_of(top: &Path) -> Option<PathBuf> {
    let own = top.join(GIT);
    if own.symlink_metadata().ok()?.is_dir() { Some(own) } else { shared_metadata(top) }
}

/// That folder, if `top` is a linked worktree.
fn shared_metadata(top: &Path) -> Option<PathBuf> {
    let led_to = |file: &Path, label: &str| {
        let text = file.is_file().then(|| std::fs::read_to_string(file).ok())??;
        Some(RealDisk.resolve(&file.parent()?.join(text.strip_prefix(label)?.trim())))
    };
    let own = led_to(&top.join(GIT), "gitdir:")?;
    let shared = own.parent().filter(|list| list.ends_with("worktrees"))?.parent()?;
    // Any folder can claim to be a worktree, so the repository must name it too.
    let is_named = led_to(&own.join("gitdir"), "")? == top.join(GIT);
    (is_named && shared.join("HEAD").is_file()).then(|| shared.to_owned())
}
