//! Finds, at launch, the files that deny rules cover and the repositories inside the workspace.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::{SandboxError, shown};
use countersign_policy::policy::{DeniedFiles, FileSystem, GIT, Grade, Policy};

pub(super) const MOST_ENTRIES: usize = 10_000_000;
/// Below this many folders on one level, threads cost more than they save.
const FOLDERS_FOR_THREADS: usize = 32;
const MOST_THREADS: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Found {
    /// The paths that deny rules cover, each with the highest grade that it may have.
    pub(super) denied: Vec<(PathBuf, Grade)>,
    /// Those of them that are denied wherever their folder is moved.
    pub(super) movable: Vec<PathBuf>,
    /// Repositories' metadata, and what stays closed in those that are writable.
    pub(super) repositories: Vec<PathBuf>,
    /// What would configure a writable repository, its submodules or its worktrees, whether or not it exists.
    pub(super) git_controls: Vec<PathBuf>,
    /// Those of them that are symbolic links.
    pub(super) links: Vec<PathBuf>,
    pub(super) sockets: Vec<PathBuf>,
}

pub(super) fn search(
    policy: &Policy,
    workspace: Option<&Path>,
    system: &FileSystem,
) -> Result<Found, SandboxError> {
    let found = Mutex::new(Found::default());
    let add = |change: &dyn Fn(&mut Found)| change(&mut found.lock().unwrap_or_else(PoisonError::into_inner));
    let judge = |rules: &[DeniedFiles], path: &Path| {
        let matching: Vec<_> = rules.iter().filter(|rule| rule.matches(path)).collect();
        if matching.iter().any(|rule| rule.follows_name()) {
            add(&|found| found.movable.push(path.to_owned()));
        }
        let grade = matching.iter().map(|rule| rule.grade).min();
        grade.inspect(|grade| add(&|found| found.denied.push((path.to_owned(), *grade))))
    };
    // A folder that cannot be listed is hidden whole, since the child could `chmod` it and read what is inside.
    let walk = |root: &Path, visit: &(dyn Fn(&Path, &OsStr, FileType) -> bool + Sync)| {
        walk(root, visit, &|folder| add(&|found| found.denied.push((folder.to_owned(), Grade::Deny))))
    };
    let additional = policy.settings().additional_directories.iter().map(PathBuf::as_path);
    let projects: Vec<&Path> = workspace.into_iter().chain(additional).collect();
    let is_met_in_projects = |rule: &DeniedFiles| {
        rule.start().is_none_or(|start| rule.is_deep() && projects.contains(&start.as_path()))
    };
    let (roaming, placed): (Vec<_>, Vec<_>) = policy.denied_files(workspace).partition(is_met_in_projects);

    let may_be_denied = name_test(&roaming);
    // Returns true if nothing below the entry needs to be searched.
    let judge_named = |folder: &Path, name: &OsStr| {
        may_be_denied(name) && judge(&roaming, &folder.join(name)) == Some(Grade::Deny)
    };
    for project in projects.iter().filter(|project| judge(&roaming, project) != Some(Grade::Deny)) {
        walk(project, &|folder, name, kind| {
            if name == GIT {
                add(&|found| found.repositories.push(folder.join(name)));
            } else if kind == FileType::Socket {
                add(&|found| found.sockets.push(folder.join(name)));
            }
            let is_object_store = name == "objects" && folder.strip_prefix(project) == Ok(Path::new(GIT));
            !judge_named(folder, name) && kind == FileType::Directory && !is_object_store
        })?;
    }
    if let Some(home) = policy.spec().home.as_deref().filter(|_| !roaming.is_empty()) {
        walk(home, &|folder, name, _| {
            judge_named(folder, name);
            false
        })?;
    }
    for rule in &placed {
        let rules = std::slice::from_ref(rule);
        let Some(start) = rule.start().filter(|start| judge(rules, start).is_none()) else { continue };
        walk(&start, &|folder, name, kind| {
            let path = folder.join(name);
            // Links are followed only where the pattern bounds the depth, so a loop ends.
            let is_passable = kind == FileType::Directory || kind == FileType::Symlink && !rule.is_deep();
            judge(rules, &path).is_none() && is_passable && rule.may_lie_in(&path)
        })?;
    }
    for repository in system.open_repositories() {
        walk(repository, &|folder, name, kind| {
            let is_closed = system.grade(&folder.join(name)) < Grade::Write;
            if is_closed && kind == FileType::Symlink {
                add(&|found| found.links.push(folder.join(name)));
            }
            if is_closed {
                add(&|found| found.repositories.push(folder.join(name)));
            }
            if name == "HEAD" {
                let controls = ["hooks", "commondir", "config.worktree"];
                add(&|found| found.git_controls.extend(controls.map(|name| folder.join(name))));
            }
            // A submodule may have one of these names.
            let is_bulk = ["objects", "refs", "logs", "lfs"].iter().any(|bulk| name == *bulk)
                && folder.join("HEAD").exists();
            !is_closed && kind == FileType::Directory && !is_bulk
        })?;
    }
    Ok(found.into_inner().unwrap_or_else(PoisonError::into_inner))
}

/// A quick test that rules out most names, first by how they end.
fn name_test(rules: &[DeniedFiles]) -> impl Fn(&OsStr) -> bool {
    let endings: Vec<_> = rules.iter().map(|rule| literal_ending(rule.last_name())).collect();
    let names = last_names(rules);
    move |name| {
        let ends_with = |ending: &&str| {
            let start = name.len().checked_sub(ending.len());
            start.is_some_and(|start| name.as_bytes()[start..].eq_ignore_ascii_case(ending.as_bytes()))
        };
        endings.iter().any(ends_with) && names.as_ref().is_none_or(|names| names.is_match(name))
    }
}

/// What every name that `glob` matches ends with, in one letter case or another.
fn literal_ending(glob: &str) -> &str {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || ".-_".contains(character);
    &glob[glob.trim_end_matches(is_plain).len()..]
}

/// Returns `None` if no quick test is possible, and then every name must be tried.
fn last_names(rules: &[DeniedFiles]) -> Option<GlobSet> {
    let mut names = GlobSetBuilder::new();
    for name in rules.iter().map(DeniedFiles::last_name) {
        // Globs fold the case of ASCII alone.
        let name = if name.is_ascii() { name } else { "*" };
        names.add(GlobBuilder::new(name).case_insensitive(true).backslash_escape(true).build().ok()?);
    }
    names.build().ok()
}

/// Offers every entry below `root` to `visit`, which says whether to look inside it.
pub(super) fn walk(
    root: &Path,
    visit: &(dyn Fn(&Path, &OsStr, FileType) -> bool + Sync),
    cannot_list: &(dyn Fn(&Path) + Sync),
) -> Result<(), SandboxError> {
    let seen = AtomicUsize::new(0);
    let mut level = vec![root.to_owned()];
    while !level.is_empty() {
        let next = AtomicUsize::new(0);
        let work = || {
            let mut below = Vec::new();
            while let Some(folder) = level.get(next.fetch_add(1, Ordering::Relaxed))
                && seen.load(Ordering::Relaxed) <= MOST_ENTRIES
            {
                match list(folder, visit, &mut below) {
                    Ok(count) => drop(seen.fetch_add(count, Ordering::Relaxed)),
                    Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
                    Err(_) => cannot_list(folder),
                }
            }
            below
        };
        let threads = match level.len() {
            ..FOLDERS_FOR_THREADS => 1,
            _ => std::thread::available_parallelism().map_or(1, |count| count.get().min(MOST_THREADS)),
        };
        level =
            std::thread::scope(|scope| {
                let helpers: Vec<_> = (1..threads)
                    .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, work).ok())
                    .collect();
                let mut below = work();
                below.extend(helpers.into_iter().flat_map(|helper| {
                    helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                }));
                below
            });
        if seen.load(Ordering::Relaxed) > MOST_ENTRIES {
            return Err(SandboxError::TooManyFiles(shown(root)));
        }
    }
    Ok(())
}

/// Returns how many entries `folder` has.
#[cfg(target_os = "linux")]
fn list(
    folder: &Path,
    visit: &dyn Fn(&Path, &OsStr, FileType) -> bool,
    below: &mut Vec<PathBuf>,
) -> Result<usize, Errno> {
    use rustix::fs::{Mode, OFlags, RawDir};

    // Going through `.` also fails for a folder that can be listed but not entered, where nothing can be mounted.
    let opened = rustix::fs::open(
        folder.join("."),
        OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    let (mut count, mut buffer) = (0, [std::mem::MaybeUninit::uninit(); 16 * 1024]);
    let mut entries = RawDir::new(opened, &mut buffer);
    while let Some(entry) = entries.next() {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name == "." || name == ".." {
            continue;
        }
        let kind = match entry.file_type() {
            FileType::Unknown => rustix::fs::lstat(folder.join(name))
                .map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode)),
            kind => kind,
        };
        if visit(folder, name, kind) {
            below.push(folder.join(name));
        }
        count += 1;
    }
    Ok(count)
}

/// Never called, because the sandbox starts only on Linux.
#[cfg(not(target_os = "linux"))]
fn list(_: &Path, _: &dyn Fn(&Path, &OsStr, FileType) -> bool, _: &mut Vec<PathBuf>) -> Result<usize, Errno> {
    Err(Errno::NOSYS)
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_ending_stops_at_whatever_is_not_plain_text() {
        let endings = [".env", "*.pem", ".env*", "*.{pem,key}", "key[0-9].txt", "schl\u{fc}ssel"];
        assert_eq!(endings.map(super::literal_ending), [".env", ".pem", "", "", ".txt", "ssel"]);
    }
}
