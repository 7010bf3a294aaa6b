//! The questions that can take long: walks and globs. All those of one call share a budget.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use globset::{GlobBuilder, GlobMatcher};
use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;
use ignore::types::TypesBuilder;

use super::{RealDisk, git, unicode};
use countersign_policy::action::{Disk, FileKind, Walk, WalkResult};

/// Entries looked at for one glob.
const MOST_LISTED: usize = 10_000;
/// Paths that one glob may stand for.
const MOST_MATCHES: usize = 256;
const RG_IGNORE: &str = ".rgignore";

/// This machine's file system, with a budget. Past it, a search answers that there is too much to look through.
#[derive(Debug)]
pub struct LimitedDisk {
    entries_left: Cell<usize>,
    time_left: Cell<Duration>,
    /// When the time was last charged, while a search runs.
    charged_at: Cell<Option<Instant>>,
    may_take_long: bool,
    ran_out: Cell<bool>,
}

impl LimitedDisk {
    pub const TIME_FOR_ONE_CALL: Duration = Duration::from_secs(10);

    pub fn for_one_call() -> Self {
        Self::within(Self::TIME_FOR_ONE_CALL)
    }

    pub fn within(time: Duration) -> Self {
        let (charged_at, ran_out) = Default::default();
        Self {
            entries_left: 1_000_000.into(),
            time_left: time.into(),
            charged_at,
            may_take_long: true,
            ran_out,
        }
    }

    /// For the thread that moves all messages.
    pub fn hurried() -> Self {
        Self { entries_left: 2000.into(), may_take_long: false, ..Self::within(Duration::from_millis(10)) }
    }

    /// Whether a search has gone unfinished for want of budget.
    pub fn ran_out(&self) -> &Cell<bool> {
        &self.ran_out
    }

    fn timed<T>(&self, search: impl FnOnce() -> T) -> T {
        self.charged_at.set(Some(Instant::now()));
        let answer = search();
        self.charge_time();
        answer
    }

    fn charge_time(&self) {
        let now = Instant::now();
        let spent = self.charged_at.replace(Some(now)).map_or(Duration::ZERO, |then| now - then);
        self.time_left.update(|left| left.saturating_sub(spent));
    }

    /// Whether one more entry may be looked at.
    fn afford_entry(&self) -> bool {
        self.charge_time();
        let left = self.entries_left.get();
        self.entries_left.set(left.saturating_sub(1));
        self.afford(left > 0 && !self.time_left.get().is_zero())
    }

    fn afford(&self, is_affordable: bool) -> bool {
        self.ran_out.update(|ran_out| ran_out || !is_affordable);
        is_affordable
    }

    fn matches(&self, pattern: &Path) -> Option<Vec<PathBuf>> {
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
                if listed > MOST_LISTED || !self.afford_entry() {
                    return None;
                }
            }
        }
        found.retain(|path| path.symlink_metadata().is_ok());
        found.sort();
        (found.len() <= MOST_MATCHES).then_some(found)
    }

    pub(super) fn first_wanted(
        &self,
        walker: &WalkBuilder,
        walk: &Walk,
        wanted: &dyn Fn(&Path, bool) -> bool,
    ) -> WalkResult {
        for entry in walker.build().flatten().filter(|entry| entry.depth() > 0) {
            if !self.afford_entry() {
                return WalkResult::TooLarge;
            }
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
        }
        WalkResult::Nothing
    }

    fn walk(&self, root: &Path, walk: &Walk, wanted: &dyn Fn(&Path, bool) -> bool) -> WalkResult {
        // Neither git nor a walker that leaves files out can be stopped after a given number of them.
        let leaves_files_out = !walk.filters.is_empty() || walk.file_type.is_some() || walk.skips_ignored;
        if (walk.git.is_some() || leaves_files_out)
            && !(self.afford(self.may_take_long) && self.afford_entry())
        {
            return WalkResult::TooLarge;
        }
        if let Some(files) = &walk.git {
            return git::reach(self, files, &self.resolve(root), wanted);
        }
        // Only `rg` obeys `.rgignore`, which can both hide files and bring ignored ones back.
        let has_rgignore = || root.ancestors().any(|folder| folder.join(RG_IGNORE).is_file());
        match self.first_wanted(&walker(root, walk), walk, wanted) {
            WalkResult::Nothing if walk.skips_ignored && has_rgignore() => {
                self.first_wanted(walker(root, walk).add_custom_ignore_filename(RG_IGNORE), walk, wanted)
            }
            answer => answer,
        }
    }
}

impl Disk for LimitedDisk {
    fn resolve(&self, path: &Path) -> PathBuf {
        RealDisk.resolve(path)
    }

    fn kind(&self, path: &Path) -> FileKind {
        RealDisk.kind(path)
    }

    fn glob(&self, pattern: &Path) -> Option<Vec<PathBuf>> {
        self.timed(|| self.matches(pattern))
    }

    fn reach(&self, root: &Path, walk: &Walk, _: &str, wanted: &dyn Fn(&Path, bool) -> bool) -> WalkResult {
        self.timed(|| self.walk(root, walk, wanted))
    }
}

pub(super) fn walker(root: &Path, walk: &Walk) -> WalkBuilder {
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
