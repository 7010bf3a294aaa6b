//! Notices that a policy file has changed.
//!
//! The system's file events are prompt, but they miss a swapped link, a replaced parent folder and a network disk,
//! and a user can run out of them. So the files' stamps are also compared at intervals.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use notify::{RecommendedWatcher, RecursiveMode, Watcher as _};
use tokio::time::Instant;

use crate::runtime::{Notice, Notices};
use countersign_store::config::FileStamp;

/// Editors save in several steps, and a file that is empty for a moment must not count.
const SETTLING_TIME: Duration = Duration::from_millis(60);
const COMPARISON_INTERVAL: Duration = Duration::from_millis(500);

/// How many workspaces need each path.
type Uses = BTreeMap<PathBuf, usize>;

pub(super) struct Watcher {
    notices: Notices,
    /// Shared with the thread that receives the events.
    files: Arc<Mutex<Uses>>,
    folders: Uses,
    /// The files and the folders of each workspace.
    workspaces: BTreeMap<Option<PathBuf>, [BTreeSet<PathBuf>; 2]>,
    events: Option<RecommendedWatcher>,
    next_comparison: Option<Instant>,
    /// When a change that was noticed has had time to settle.
    settled_at: Option<Instant>,
}

impl Watcher {
    pub(super) fn new(notices: Notices) -> Self {
        let (files, folders, workspaces) = Default::default();
        Self { notices, files, folders, workspaces, events: None, next_comparison: None, settled_at: None }
    }

    /// Watches these files for `workspace`, in place of any earlier ones. It watches the nearest existing folder above
    /// each, since files are replaced and may not exist yet.
    pub(super) fn watch(&mut self, workspace: &Option<PathBuf>, stamps: &[FileStamp]) {
        self.next_comparison.get_or_insert_with(|| Instant::now() + COMPARISON_INTERVAL);
        // A file that is a link changes where its target is.
        let named =
            stamps.iter().flat_map(|stamp| [Some(stamp.path.clone()), stamp.path.canonicalize().ok()]);
        let files: BTreeSet<PathBuf> = named.flatten().collect();
        let above =
            |file: &PathBuf| file.ancestors().skip(1).find(|folder| folder.is_dir()).map(Path::to_owned);
        let folders: BTreeSet<PathBuf> = files.iter().filter_map(above).collect();
        let [old_files, old_folders] = self.workspaces.remove(workspace).unwrap_or_default();
        exchange(&mut self.files.lock().unwrap_or_else(PoisonError::into_inner), old_files, &files);
        let unused = exchange(&mut self.folders, old_folders, &folders);
        // The comparison of stamps covers whatever cannot be watched.
        let is_new = self.events.is_none();
        if is_new {
            self.events = self.subscribe().ok();
        }
        if let Some(events) = &mut self.events {
            unused.iter().for_each(|folder| drop(events.unwatch(folder)));
            for folder in if is_new { Vec::from_iter(self.folders.keys()) } else { Vec::from_iter(&folders) }
            {
                let _ = events.watch(folder, RecursiveMode::NonRecursive);
            }
        }
        if !files.is_empty() {
            self.workspaces.insert(workspace.clone(), [files, folders]);
        }
    }

    pub(super) fn files_changed(&mut self) {
        self.settled_at = Some(Instant::now() + SETTLING_TIME);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.settled_at.or(self.next_comparison)
    }

    /// Whether a change has settled, so that it is time to load the files and [`Self::watch`] them again.
    pub(super) fn take_change<'a>(&mut self, mut stamps: impl Iterator<Item = &'a FileStamp>) -> bool {
        let now = Instant::now();
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return false;
        }
        self.next_comparison = Some(now + COMPARISON_INTERVAL);
        if self.settled_at.take().is_some() {
            return true;
        }
        if stamps.any(FileStamp::is_outdated) {
            // No event came, so the watched folders are no longer the ones that the paths lead to.
            self.events = None;
            self.files_changed();
        }
        false
    }

    fn subscribe(&self) -> notify::Result<RecommendedWatcher> {
        let (files, notices) = (self.files.clone(), self.notices.clone());
        let on_event = move |event: notify::Result<notify::Event>| {
            let files = files.lock().unwrap_or_else(PoisonError::into_inner);
            let leads_to_a_file = |path: &PathBuf| {
                files.range(path.clone()..).next().is_some_and(|(file, _)| file.starts_with(path))
            };
            if event.is_ok_and(|event| {
                event.need_rescan() || !event.kind.is_access() && event.paths.iter().any(leads_to_a_file)
            }) {
                let _ = notices.send(Notice::PolicyFilesChanged);
            }
        };
        // Without reads: every program that starts opens a file in /etc, and would wake every proxy.
        RecommendedWatcher::new(
            on_event,
            notify::Config::default().with_event_kinds(notify::EventKindMask::CORE),
        )
    }
}

/// Returns the paths that nothing needs any more.
fn exchange(uses: &mut Uses, old: BTreeSet<PathBuf>, new: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
    new.iter().for_each(|path| *uses.entry(path.clone()).or_default() += 1);
    let is_unused = |path: &PathBuf| {
        uses.entry(path.clone()).and_modify(|count| *count -= 1);
        uses.get(path) == Some(&0) && uses.remove(path).is_some()
    };
    old.into_iter().filter(is_unused).collect()
}
