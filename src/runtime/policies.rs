//! Loads each workspace's policy, and loads it again when one of its files changes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use notify::{RecursiveMode, Watcher};
use tokio::time::Instant;

use super::confinement::Confinement;
use super::{Notice, Notices};
use crate::config::{self, ConfigError, Sources};
use crate::policy::{Policy, Proposal};
use crate::proxy::Input;
use crate::sandbox::Fit;
use crate::transport::Stderr;

/// Editors save in several steps, and a file that is empty for a moment must not count.
const SETTLING_TIME: Duration = Duration::from_millis(60);

pub(super) struct Policies {
    sources: Sources,
    /// What each workspace's last load gave.
    last: BTreeMap<Option<PathBuf>, Result<Arc<Policy>, String>>,
    warned: BTreeSet<String>,
    files: Arc<Mutex<BTreeSet<PathBuf>>>,
    watcher: Option<notify::RecommendedWatcher>,
    notices: Notices,
    reload_due: Option<Instant>,
    /// What confines the children, once there are any.
    confinement: Option<Confinement>,
}

impl Policies {
    pub(super) fn new(sources: Sources, notices: Notices) -> Self {
        let (last, warned, files) = Default::default();
        Self { sources, last, warned, files, watcher: None, notices, reload_due: None, confinement: None }
    }

    /// From now on, a policy that counts on more than `confinement` does not load.
    pub(super) fn hold_to(&mut self, confinement: Confinement) {
        self.confinement = Some(confinement);
    }

    pub(super) fn load(
        &mut self,
        workspace: Option<PathBuf>,
        stderr: &mut Stderr,
    ) -> Result<Arc<Policy>, ConfigError> {
        let loaded = self.sources.load(workspace.as_deref())?;
        for warning in config::briefly(&loaded.warnings) {
            self.warn(warning, stderr);
        }
        // A file that is a link changes where its target is.
        let targets: Vec<_> = loaded.watched.iter().filter_map(|file| file.canonicalize().ok()).collect();
        self.files
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(loaded.watched.into_iter().chain(targets));
        match self.confinement.as_ref().map(|running| running.fit(&loaded.policy, workspace.as_deref())) {
            Some(Fit::Unenforced(why)) => return Err(config::Finding::error("sandbox", why).into()),
            Some(Fit::WireOnly(why)) => self.warn(why, stderr),
            Some(Fit::Enforced) | None => {}
        }
        let policy = Arc::new(loaded.policy);
        self.last.insert(workspace, Ok(policy.clone()));
        Ok(policy)
    }

    /// Loads the policy of a workspace that a session has named.
    pub(super) fn add(&mut self, workspace: PathBuf, stderr: &mut Stderr) -> Input {
        let workspace = Some(workspace);
        let loaded = self.load(workspace.clone(), stderr).map_err(|error| error.to_string());
        self.watch(stderr);
        Input::Policy { workspace, loaded }
    }

    pub(super) fn remember(&mut self, proposal: &Proposal, stderr: &mut Stderr) -> Vec<Input> {
        if let Err(error) = config::remember(self.sources.home(), proposal) {
            stderr.notice(&format!("the call is allowed for this session only: {error}"));
        }
        self.reload(stderr)
    }

    pub(super) fn pins(&self) -> config::Pins {
        config::Pins::of(self.sources.home())
    }

    pub(super) fn files_changed(&mut self) {
        self.reload_due = Some(Instant::now() + SETTLING_TIME);
    }

    pub(super) fn reload_due(&self) -> Option<Instant> {
        self.reload_due
    }

    pub(super) fn reload_if_due(&mut self, stderr: &mut Stderr) -> Vec<Input> {
        self.reload_due.take_if(|due| *due <= Instant::now()).map(|_| self.reload(stderr)).unwrap_or_default()
    }

    /// An input for each workspace whose policy is not what it was.
    fn reload(&mut self, stderr: &mut Stderr) -> Vec<Input> {
        // A folder may have appeared, and what is written to it from now on must not be missed.
        self.watch(stderr);
        let mut inputs = Vec::new();
        for (workspace, before) in self.last.clone() {
            let loaded = self.load(workspace.clone(), stderr).map_err(|error| error.to_string());
            if before.as_ref().map(|policy| policy.spec()) == loaded.as_ref().map(|policy| policy.spec()) {
                continue;
            }
            if let Err(reason) = &loaded {
                stderr.notice(&format!("the last good policy stays in force: {reason}"));
                self.last.insert(workspace.clone(), loaded.clone());
            }
            inputs.push(Input::Policy { workspace, loaded });
        }
        self.watch(stderr);
        inputs
    }

    /// Watches the nearest existing folder above each file, since files are replaced and may not exist yet.
    pub(super) fn watch(&mut self, stderr: &mut Stderr) {
        let files = self.files.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let folders: BTreeSet<&Path> =
            files.iter().filter_map(|file| file.ancestors().skip(1).find(|folder| folder.is_dir())).collect();
        let watched = self.watcher().map(|watcher| {
            // A folder that cannot be listed cannot be watched, and the others still can.
            folders.into_iter().for_each(|folder| drop(watcher.watch(folder, RecursiveMode::NonRecursive)));
        });
        if let Err(error) = watched {
            self.warn(format!("changes to the policy will not be noticed until a restart: {error}"), stderr);
        }
    }

    /// Says each thing once, however often the policy is loaded.
    fn warn(&mut self, warning: String, stderr: &mut Stderr) {
        if !self.warned.contains(&warning) {
            stderr.notice(&format!("warning: {warning}"));
            self.warned.insert(warning);
        }
    }

    fn watcher(&mut self) -> notify::Result<&mut notify::RecommendedWatcher> {
        let (files, notices) = (self.files.clone(), self.notices.clone());
        let on_event = move |event: notify::Result<notify::Event>| {
            let files = files.lock().unwrap_or_else(PoisonError::into_inner);
            let leads_to_a_file = |path: &PathBuf| files.iter().any(|file| file.starts_with(path));
            if event.is_ok_and(|event| {
                event.need_rescan() || !event.kind.is_access() && event.paths.iter().any(leads_to_a_file)
            }) {
                let _ = notices.send(Notice::PolicyFilesChanged);
            }
        };
        // Without reads: every program that starts opens a file in /etc, and would wake every proxy.
        let changes = notify::Config::default().with_event_kinds(notify::EventKindMask::CORE);
        let watcher =
            self.watcher.take().map_or_else(|| notify::RecommendedWatcher::new(on_event, changes), Ok)?;
        Ok(self.watcher.insert(watcher))
    }
}
