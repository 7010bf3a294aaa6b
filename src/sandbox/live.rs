//! Keeps the mounts of the running children as they should be.
//!
//! Mounts are added for a second workspace and for a changed policy. They are also made again, since the kernel drops
//! the mount on a file that is replaced from outside, as an editor does when it saves.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::layout::{Mount, Source};
use super::{BLANK, SandboxError, mounter};
use countersign_policy::policy::Grade;

#[derive(Debug)]
pub(super) struct Live {
    countersign: PathBuf,
    /// The sandbox's private folder.
    folder: PathBuf,
    /// The loop reads it, so it is never locked for long.
    plan: Mutex<Plan>,
    /// It is locked while mounts are made.
    children: Mutex<Vec<Child>>,
}

type Wanted = BTreeMap<PathBuf, Mount>;

#[derive(Debug, Default)]
struct Plan {
    wanted: Arc<Wanted>,
    /// What can be relied on while more mounts are being made.
    before_growth: Option<Arc<Wanted>>,
    /// There is a child whose namespace is not known, so that no mount can be added to it.
    is_fixed: bool,
}

#[derive(Debug)]
struct Child {
    /// Its folder in `/proc`.
    process: File,
    mountinfo: File,
    /// The wanted mounts that it lacks because their files are missing.
    awaited: Vec<PathBuf>,
}

impl Live {
    pub(super) fn new(countersign: PathBuf, folder: PathBuf) -> Self {
        Self { countersign, folder, plan: Mutex::default(), children: Mutex::default() }
    }

    /// Adds `mounts`, parents first. At one path, the stricter mount stays.
    pub(super) fn want(&self, mounts: Vec<Mount>) {
        let mut plan = locked(&self.plan);
        let wanted = Arc::make_mut(&mut plan.wanted);
        for mount in mounts {
            if wanted.get(&mount.path).is_some_and(|old| old.grade <= mount.grade) {
                continue;
            }
            if mount.grade < Grade::Write {
                let below = wanted
                    .range_mut(mount.path.clone()..)
                    .take_while(|(path, _)| path.starts_with(&mount.path));
                below
                    .filter(|(_, old)| old.source == Source::ItselfIfThere)
                    .for_each(|(_, pin)| pin.grade = pin.grade.min(Grade::Read));
            }
            wanted.insert(mount.path.clone(), mount);
        }
    }

    /// The grade of the nearest mount at or above `path`, if that is not the root.
    pub(super) fn grade(&self, path: &Path) -> Option<Grade> {
        grade_in(&self.wanted(), path)
    }

    pub(super) fn hides(&self, path: &Path) -> bool {
        let plan = locked(&self.plan);
        grade_in(plan.before_growth.as_ref().unwrap_or(&plan.wanted), path) == Some(Grade::Deny)
    }

    fn wanted(&self) -> Arc<Wanted> {
        locked(&self.plan).wanted.clone()
    }

    /// Finishes the sandbox of a child that waits for that.
    pub(super) fn add_child(&self, process: &Path) -> Result<(), SandboxError> {
        let open = |path: &Path| File::open(path).map_err(SandboxError::Mount);
        let mut child = Child {
            process: open(process)?,
            mountinfo: open(&process.join("mountinfo"))?,
            awaited: Vec::new(),
        };
        let mut children = locked(&self.children);
        self.complete(&mut child, &self.wanted()).map_err(SandboxError::Mount)?;
        children.push(child);
        Ok(())
    }

    pub(super) fn add_unknown_child(&self) {
        locked(&self.plan).is_fixed = true;
    }

    pub(super) fn is_fixed(&self) -> bool {
        locked(&self.plan).is_fixed
    }

    /// Adds `mounts`, and gives each child those that it lacks.
    pub(super) fn grow(&self, mounts: Vec<Mount>) -> Result<(), SandboxError> {
        let before = self.wanted();
        locked(&self.plan).before_growth = Some(before);
        self.want(mounts);
        let updated = self.update_those(|_| true);
        locked(&self.plan).before_growth = None;
        updated.map_err(SandboxError::Mount)
    }

    /// Gives a child the mounts that it has lost. It costs next to nothing if none has.
    pub(super) fn repair(&self) -> io::Result<()> {
        self.update_those(|child| {
            let mut table = [PollFd::new(&child.mountinfo, PollFlags::PRI)];
            poll(&mut table, Some(&Timespec::default())).is_ok_and(|changed| changed > 0)
                || child.awaited.iter().any(|path| path.symlink_metadata().is_ok())
        })
    }

    fn update_those(&self, is_due: impl Fn(&Child) -> bool) -> io::Result<()> {
        let mut children = locked(&self.children);
        let wanted = self.wanted();
        let is_running = |child: &Child| {
            rustix::fs::statat(&child.process, "ns/mnt", rustix::fs::AtFlags::empty()).is_ok()
        };
        children.retain(is_running);
        for child in children.iter_mut().filter(|child| is_due(child)) {
            self.complete(child, &wanted)
                .or_else(|cause| if is_running(child) { Err(cause) } else { Ok(()) })?;
        }
        Ok(())
    }

    fn complete(&self, child: &mut Child, wanted: &Wanted) -> io::Result<()> {
        let mut table = Vec::new();
        child.mountinfo.rewind()?;
        child.mountinfo.read_to_end(&mut table)?;
        let mounted: HashMap<_, _> = table.split(|byte| *byte == b'\n').filter_map(mount_point).collect();
        let is_lacking = |mount: &&Mount| match (mounted.get(&mount.path), &mount.source) {
            // The sandbox sees no other source than those in its private folder.
            (_, Source::Other(source)) if !source.starts_with(&self.folder) => false,
            (Some(grade), _) => {
                *grade != mount.grade && (*grade > mount.grade || mount.grade == Grade::Write)
            }
            (None, _) => true,
        };
        let (lacking, missing): (Vec<_>, Vec<_>) =
            wanted.values().filter(is_lacking).partition(|mount| mount.path.symlink_metadata().is_ok());
        child.awaited = missing
            .into_iter()
            .filter(|mount| mount.grade < Grade::Write)
            .map(|mount| mount.path.clone())
            .collect();
        match lacking.is_empty() {
            true => Ok(()),
            false => mounter::request(&self.countersign, &child.process, &lacking, &self.folder.join(BLANK)),
        }
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn grade_in(mounts: &Wanted, path: &Path) -> Option<Grade> {
    path.ancestors().find_map(|place| Some(mounts.get(place)?.grade))
}

/// Reads a line of `/proc/PID/mountinfo`.
fn mount_point(line: &[u8]) -> Option<(PathBuf, Grade)> {
    let fields: Vec<_> = line.split(|byte| *byte == b' ').collect();
    let (source, point, options) = (fields.get(3)?, fields.get(4)?, fields.get(5)?);
    let is_blank = source.rsplit(|byte| *byte == b'/').next() == Some(BLANK.as_bytes());
    let is_empty_folder = fields.last()?.split(|byte| *byte == b',').any(|option| option == b"mode=111");
    let grade = match options.starts_with(b"rw") {
        true => Grade::Write,
        false if is_blank || is_empty_folder => Grade::Deny,
        false => Grade::Read,
    };
    // The kernel writes white space and backslashes as three octal digits after a backslash.
    let mut pieces = point.split(|byte| *byte == b'\\');
    let mut path = pieces.next()?.to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(3)?;
        path.push(u8::from_str_radix(std::str::from_utf8(digits).ok()?, 8).ok()?);
        path.extend_from_slice(rest);
    }
    Some((OsString::from_vec(path).into(), grade))
}
