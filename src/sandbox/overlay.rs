//! Replaces an agent's own folder with a temporary one, in which each real entry is mounted.
//!
//! Agents make locks and temporary files beside their settings, so the folder must be writable. But no mount can keep
//! a name such as `*.config.toml` from being made in a writable folder. With an overlay, whatever the agent adds is
//! discarded when the run ends.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

use super::layout::{Layout, Mount, Source};
use super::mirror::MirroredFile;
use super::upkeep::Upkeep;
use super::{SandboxError, failed_at};
use countersign_policy::action::Disk;
use countersign_policy::policy::{Grade, Needs};
use countersign_store::config::create_placeholder;
use countersign_store::files;
use countersign_store::real_disk::RealDisk;

/// In the state folder, which no sandbox can reach.
const STORE: &str = "overlays";
/// A younger folder may belong to a run that has yet to lock it.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Overlays {
    _folder: TempDir,
    _lock: File,
}

impl Overlays {
    /// Adds the overlays that `needs` names to `layout`. A folder that the policy makes writable or hides gets none.
    pub(super) fn lay(
        needs: &Needs,
        layout: &mut Layout,
        state: &Path,
        upkeep: &Upkeep,
    ) -> Result<Option<Self>, SandboxError> {
        let real = needs.overlay.iter().map(|folder| RealDisk.resolve(folder));
        let covered: Vec<_> =
            real.filter(|folder| folder.is_dir() && layout.grade(folder) == Grade::Read).collect();
        if covered.is_empty() {
            return Ok(None);
        }
        let store = state.join(STORE);
        let (folder, lock) = claim_folder(&store).map_err(failed_at(&store))?;
        let mut mirrored = Vec::new();
        for (number, real) in covered.iter().enumerate() {
            let upper = RealDisk.resolve(folder.path()).join(number.to_string());
            mirrored.extend(lay_one(needs, layout, real, &upper).map_err(failed_at(real))?);
        }
        mirrored.into_iter().for_each(|file| file.keep_alike(upkeep));
        Ok(Some(Self { _folder: folder, _lock: lock }))
    }
}

/// Makes a locked folder for this run, and removes those that killed runs left.
fn claim_folder(store: &Path) -> io::Result<(TempDir, File)> {
    files::create_private_folder(store)?;
    for entry in fs::read_dir(store)?.flatten() {
        let age = entry.metadata().and_then(|about| about.modified()).ok().and_then(|at| at.elapsed().ok());
        if age > Some(ABANDONED_AFTER) && File::open(entry.path()).is_ok_and(|lock| lock.try_lock().is_ok()) {
            // If this fails, the next run tries again.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    let folder = TempDir::new_in(store)?;
    let lock = File::open(folder.path())?;
    // Where locks do not work, no other run gets one either, and so none removes the folder.
    let _ = lock.try_lock();
    Ok((folder, lock))
}

/// Fills `upper` and mounts it in place of `real`. Returns the files that must be copied between the two.
fn lay_one(needs: &Needs, layout: &mut Layout, real: &Path, upper: &Path) -> io::Result<Vec<MirroredFile>> {
    let at_top = |paths: &[PathBuf]| -> Vec<PathBuf> {
        let inside = paths.iter().filter(|path| path.parent().is_some_and(|up| RealDisk.resolve(up) == real));
        inside.filter_map(|path| Some(real.join(path.file_name()?))).collect()
    };
    let in_upper = |path: &Path| upper.join(path.file_name().unwrap_or_default());
    let grade = |path: &Path| layout.grade(&RealDisk.resolve(path));
    files::create_private_folder(upper)?;

    let mut kept = at_top(&needs.write_files);
    kept.retain(|path| grade(path) == Grade::Write);
    let mut left_out = at_top(&needs.fresh);
    left_out.retain(|path| grade(path) == Grade::Read);
    left_out.extend(kept.iter().cloned());

    let whole = Source::Other(upper.to_owned());
    let mut mounts =
        vec![Mount { path: real.to_owned(), grade: Grade::Write, is_folder: true, source: whole }];
    let starts_empty = needs.fresh.iter().any(|path| RealDisk.resolve(path) == real);
    for entry in fs::read_dir(real)? {
        let path = entry?.path();
        if starts_empty || left_out.contains(&path) {
            continue;
        }
        match fs::read_link(&path) {
            // The link is copied, because a mount of its target would expose denied files below that target.
            Ok(target) => std::os::unix::fs::symlink(target, in_upper(&path))?,
            Err(_) => mounts.push(Mount {
                grade: grade(&path),
                is_folder: path.is_dir(),
                path,
                source: Source::ItselfIfThere,
            }),
        }
    }
    for path in at_top(&needs.read_only) {
        if path.symlink_metadata().is_err() && grade(&path) < Grade::Write {
            let stand_in = in_upper(&path);
            create_placeholder(&stand_in)?;
            let is_folder = stand_in.is_dir();
            mounts.push(Mount { path, grade: Grade::Read, is_folder, source: Source::Other(stand_in) });
        }
    }
    layout.overlay(mounts, left_out);
    Ok(kept.iter().map(|path| MirroredFile::new(RealDisk.resolve(path), in_upper(path))).collect())
}
