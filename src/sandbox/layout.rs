//! Turns the file system entries and the deny rules into the mounts that enforce them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::{SandboxError, search, shown, sockets};
use countersign_policy::action::Disk;
use countersign_policy::policy::{FileSystem, Grade, Network, Policy};
use countersign_store::real_disk::RealDisk;

/// The kernel takes 100,000.
const MOST_MOUNTS: usize = 50_000;
/// The sandbox has its own of these.
const REPLACED: [&str; 2] = ["/dev", "/proc"];
/// The sandbox gets an empty one. Paths below it are still mounted, since a workspace may lie there.
const SHARED_MEMORY: &str = "/dev/shm";

/// What can be done with each path inside the sandbox. All paths have their links followed.
#[derive(Debug)]
pub(super) struct Layout {
    system: FileSystem,
    /// The paths that deny rules cover, each with the highest grade that it may have. No entry can raise it.
    capped: BTreeMap<PathBuf, Grade>,
    /// The repositories and git settings that the search at launch found.
    found: Vec<PathBuf>,
    /// The denied paths whose folders may be renamed.
    movable: BTreeSet<PathBuf>,
    git_controls: Vec<PathBuf>,
    /// The links among git's settings, which must not be replaced.
    links: Vec<PathBuf>,
    sockets: Vec<PathBuf>,
    /// The proxy's own files that the child needs, whatever the policy says.
    given: BTreeMap<PathBuf, Grade>,
    /// Mounts that replace the usual ones at their paths. `None` means that nothing is mounted there.
    overlaid: BTreeMap<PathBuf, Option<Mount>>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Mount {
    pub(super) path: PathBuf,
    pub(super) grade: Grade,
    pub(super) is_folder: bool,
    pub(super) source: Source,
}

/// What a mount shows, unless its path is denied.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Source {
    Itself,
    /// It may be another process's temporary file, and gone by the time of the mount.
    ItselfIfThere,
    /// A symbolic link, and not its target.
    Link,
    Other(PathBuf),
}

impl Mount {
    pub(super) fn new(path: PathBuf, grade: Grade, is_folder: bool) -> Self {
        Self { path, grade, is_folder, source: Source::Itself }
    }
}

#[derive(Debug)]
pub(super) struct Mounts {
    pub(super) root: Grade,
    /// Parents come first.
    pub(super) list: Vec<Mount>,
}

/// Unlike a decision's look-ups, this keeps a name that is not UTF-8, which must still be mounted.
fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| RealDisk.resolve(path))
}

impl Layout {
    pub(super) fn new(
        policy: &Policy,
        workspace: Option<&Path>,
        system: FileSystem,
    ) -> Result<Self, SandboxError> {
        let search::Found { denied, movable, repositories, git_controls, links, sockets } =
            search::search(policy, workspace, &system)?;
        let mut capped = BTreeMap::new();
        for (path, grade) in denied {
            capped.entry(real(&path)).and_modify(|own: &mut Grade| *own = grade.min(*own)).or_insert(grade);
        }
        let found = repositories.iter().chain(&git_controls).map(|path| real(path)).collect();
        Ok(Self {
            system,
            capped,
            found,
            movable: movable.into_iter().filter(|path| !path.is_symlink()).collect(),
            git_controls,
            links,
            sockets,
            given: BTreeMap::new(),
            overlaid: BTreeMap::new(),
        })
    }

    pub(super) fn grade(&self, path: &Path) -> Grade {
        let given = path.ancestors().find_map(|place| self.given.get(place));
        let caps = path.ancestors().filter_map(|place| self.capped.get(place));
        given.copied().unwrap_or_else(|| caps.copied().fold(self.system.grade(path), Grade::min))
    }

    pub(super) fn give(&mut self, paths: impl IntoIterator<Item = (PathBuf, Grade)>) {
        self.given.extend(paths);
    }

    pub(super) fn overlay(&mut self, mounts: Vec<Mount>, left_out: Vec<PathBuf>) {
        self.overlaid.extend(left_out.into_iter().map(|path| (path, None)));
        self.overlaid.extend(mounts.into_iter().map(|mount| (mount.path.clone(), Some(mount))));
    }

    pub(super) fn is_overlaid(&self, path: &Path) -> bool {
        self.overlaid.contains_key(path)
    }

    /// Like [`Self::overlay`], for folders of which nothing real shows, so that they need no mounts inside.
    pub(super) fn replace(&mut self, mounts: Vec<Mount>, left_out: Vec<PathBuf>) {
        let is_inside =
            |path: &PathBuf| mounts.iter().any(|mount| path.starts_with(&mount.path) && *path != mount.path);
        self.found.retain(|path| !is_inside(path));
        self.capped.retain(|path, _| !is_inside(path));
        self.overlay(mounts, left_out);
    }

    /// Closes every Unix socket that exists now, except those that `network` lists.
    pub(super) fn close_sockets(&mut self, network: &Network) {
        let listed: Vec<_> = network.unix_sockets.iter().map(|path| RealDisk.resolve(path)).collect();
        let all =
            sockets::bound().into_iter().chain(self.sockets.drain(..)).map(|path| RealDisk.resolve(&path));
        let unlisted = all.filter(|path| !listed.iter().any(|open| path.starts_with(open)));
        self.capped.extend(unlisted.map(|path| (path, Grade::Deny)));
    }

    /// The paths that the child could make if they were missing, and must not.
    pub(super) fn reserved(&self) -> impl Iterator<Item = &Path> {
        let could_be_made = |path: &&Path| {
            let existing = path.ancestors().skip(1).find(|folder| folder.exists());
            self.grade(path) < Grade::Write
                && existing.is_some_and(|folder| folder.is_dir() && self.grade(folder) == Grade::Write)
        };
        self.system.reserved().iter().chain(&self.git_controls).map(PathBuf::as_path).filter(could_be_made)
    }

    pub(super) fn unsteady(&self) -> &[PathBuf] {
        self.system.unsteady()
    }

    /// The writable entries that do not exist, and that the child cannot make either.
    pub(super) fn missing_writable(&self) -> impl Iterator<Item = &Path> {
        self.system.written(Grade::Write).filter(|path| {
            let existing = path.ancestors().find(|place| place.exists());
            let is_closed =
                |place: &Path| place != *path && self.grade(&RealDisk.resolve(place)) < Grade::Write;
            existing.is_some_and(is_closed) && !self.overlaid.contains_key(&RealDisk.resolve(path))
        })
    }

    fn boundaries(&self) -> BTreeSet<PathBuf> {
        let others = self.capped.keys().chain(&self.found).chain(self.given.keys());
        self.system.boundaries().chain(others.cloned()).collect()
    }

    /// The files that deny rules hide below `folder`, relative to it.
    pub(super) fn hidden_in<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a Path> {
        let hidden = self.capped.iter().filter(|(_, grade)| **grade == Grade::Deny);
        hidden.filter_map(move |(path, _)| path.strip_prefix(folder).ok())
    }

    pub(super) fn mounts(&self) -> Result<Mounts, SandboxError> {
        let root = self.grade(Path::new("/"));
        let mut mounted = BTreeMap::from([(PathBuf::from("/"), root), (SHARED_MEMORY.into(), Grade::Deny)]);
        let (mut pinned, mut list) = (BTreeSet::new(), Vec::new());
        let around = |mounted: &BTreeMap<PathBuf, Grade>, path: &Path| {
            path.ancestors().find_map(|place| mounted.get(place).copied())
        };
        for path in self.boundaries() {
            let grade = self.grade(&path);
            let is_replaced =
                REPLACED.iter().any(|folder| path.starts_with(folder)) && !path.starts_with(SHARED_MEMORY);
            let Some(kind) = path.symlink_metadata().ok().filter(|kind| !kind.is_symlink()) else { continue };
            if is_replaced || around(&mounted, &path) == Some(grade) {
                continue;
            }
            if grade < Grade::Write && !self.movable.contains(&path) {
                let is_loose = |folder: &&Path| {
                    !mounted.contains_key(*folder) && around(&mounted, folder) == Some(Grade::Write)
                };
                pinned.extend(path.ancestors().skip(1).filter(is_loose).map(Path::to_owned));
            }
            mounted.insert(path.clone(), grade);
            list.push(Mount::new(path, grade, kind.is_dir()));
        }
        // A mount point cannot be renamed, so the folders above a closed path become mounts of their own.
        let pin = |path| Mount { path, grade: Grade::Write, is_folder: true, source: Source::ItselfIfThere };
        list.extend(pinned.into_iter().map(pin));
        let link =
            |path: &PathBuf| Mount { source: Source::Link, ..Mount::new(path.clone(), Grade::Read, false) };
        list.extend(self.links.iter().map(link));
        list.retain(|mount| !self.overlaid.contains_key(&mount.path));
        list.extend(self.overlaid.values().flatten().cloned());
        list.sort_by(|one, other| one.path.cmp(&other.path));
        match list.get(list.len() / 2).filter(|_| list.len() > MOST_MOUNTS) {
            Some(example) => {
                Err(SandboxError::TooManyMounts { count: list.len(), example: shown(&example.path) })
            }
            None => Ok(Mounts { root, list }),
        }
    }
}
