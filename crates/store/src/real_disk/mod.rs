//! Answers a decision's questions from this machine's file system. No other part of `action` does I/O.

mod git;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;
use ignore::types::TypesBuilder;

use countersign_policy::action::{Disk, FileKind, Walk, WalkResult};
pub use git::git_output;
pub(crate) use git::tracked_files;

/// Links followed for one path, as in Linux.
const MOST_LINKS: usize = 40;
/// Entries looked at by one walk.
const MOST_WALKED: usize = 200_000;
/// Entries looked at for one glob.
const MOST_LISTED: usize = 10_000;
/// Paths that one glob may stand for.
const MOST_MATCHES: usize = 256;
const RG_IGNORE: &str = ".rgignore";

/// This machine's file system.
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
        let mut found = vec![PathBuf::new()];
        let mut listed = 0;
        for component in pattern.components() {
            let name = component.as_os_str().to_string_lossy();
            let Some(matcher) = wildcard(&name) else {
                found.iter_mut().for_each(|path| path.push(component));
                continue;
            };
            let folders = std::mem::take(&mut found);
            for entry in folders.iter().flat_map(fs::read_dir).flatten().flatten() {
                let entry_name = entry.file_name();
                let is_visible = name.starts_with('.') || !entry_name.as_encoded_bytes().starts_with(b".");
                if is_visible && matcher.is_match(&entry_name) {
                    found.push(unicode(entry.path()));
                }
                listed += 1;
                if listed > MOST_LISTED {
                    return None;
                }
            }
        }
        found.retain(|path| path.symlink_metadata().is_ok());
        found.sort();
        (found.len() <= MOST_MATCHES).then_some(found)
    }

    fn reach(
        &self,
        root: &Path,
        walk: &Walk,
        _question: &str,
        wanted: &dyn Fn(&Path, bool) -> bool,
    ) -> WalkResult {
        if let Some(files) = &walk.git {
            return git::reach(files, &self.resolve(root), wanted);
        }
        // Only `rg` obeys `.rgignore`, which can both hide files and bring ignored ones back.
        let has_rgignore = || root.ancestors().any(|folder| folder.join(RG_IGNORE).is_file());
        match first_wanted(&walker(root, walk), walk, wanted) {
            WalkResult::Nothing if walk.skips_ignored && has_rgignore() => {
                first_wanted(walker(root, walk).add_custom_ignore_filename(RG_IGNORE), walk, wanted)
            }
            answer => answer,
        }
    }
}

fn walker(root: &Path, walk: &Walk) -> WalkBuilder {
    let mut walker = WalkBuilder::new(root);
    walker.standard_filters(walk.skips_ignored).hidden(walk.skips_hidden).follow_links(walk.follows_links);
    let mut filters = OverrideBuilder::new(walk.filter_base.as_deref().unwrap_or(root));
    // If one filter cannot be parsed, all are dropped, which only widens the walk.
    if filters.case_insensitive(walk.filters_ignore_case).is_ok()
        && walk.filters.iter().all(|filter| filters.add(filter).is_ok())
        && let Ok(filters) = filters.build()
    {
        walker.overrides(filters);
    }
    if let Some(name) = &walk.file_type {
        match TypesBuilder::new().add_defaults().select(name).build() {
            Ok(types) => walker.types(types),
            // A type that is not known here may select any file, and a selected file is searched even if hidden.
            Err(_) => walker.hidden(false),
        };
    }
    walker
}

fn first_wanted(walker: &WalkBuilder, walk: &Walk, wanted: &dyn Fn(&Path, bool) -> bool) -> WalkResult {
    for (count, entry) in walker.build().flatten().filter(|entry| entry.depth() > 0).enumerate() {
        let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
        let leads_to_wanted = || {
            walk.follows_links
                && entry.path_is_symlink()
                && wanted(&RealDisk.resolve(entry.path()), is_folder)
        };
        // Filters choose files, so a folder that is only passed through is not reached itself.
        let is_chosen = !is_folder || walk.filters.iter().all(|filter| filter.starts_with('!'));
        if is_chosen && wanted(entry.path(), is_folder) || leads_to_wanted() {
            return WalkResult::Found(unicode(entry.into_path()));
        }
        if count >= MOST_WALKED {
            return WalkResult::TooLarge;
        }
    }
    WalkResult::Nothing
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

/// A matcher for one part of a shell pattern, if it has a wildcard.
fn wildcard(name: &str) -> Option<GlobMatcher> {
    if !name.contains(['*', '?', '[']) {
        return None;
    }
    // globset has no `[[:alpha:]]` and reads braces as alternatives. Matching too much is the safe side.
    let widest = if name.starts_with('.') { ".*" } else { "*" };
    let pattern = if name.contains("[:") || name.contains('{') { widest } else { name };
    Some(GlobBuilder::new(pattern).backslash_escape(false).build().ok()?.compile_matcher())
}

/// Answers are journalled as JSON, which cannot hold other bytes.
fn unicode(path: PathBuf) -> PathBuf {
    if path.to_str().is_some() { path } else { path.to_string_lossy().into_owned().into() }
}
