//! Loads each workspace's policy, and loads it again when one of its files changes.

mod watcher;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::time::Instant;

use self::watcher::Watcher;
use super::Notices;
use super::confinement::Confinement;
use crate::sandbox::Fit;
use crate::transport::Stderr;
use countersign_policy::policy::{Mode, Policy, Proposal};
use countersign_protocol::proxy::Input;
use countersign_protocol::vocabulary::{ModeKey, Steering};
use countersign_store::config::{self, ConfigError, FileStamp, Snapshot, Sources};

/// The policy of one workspace.
struct WorkspacePolicy {
    in_force: Arc<Policy>,
    last_good: Snapshot,
    /// Why the latest load failed, if it did.
    failure: Option<String>,
    /// The files as the latest load found them, whether or not it failed.
    stamps: Vec<FileStamp>,
}

pub(super) struct Policies {
    sources: Sources,
    workspaces: BTreeMap<Option<PathBuf>, WorkspacePolicy>,
    warned: BTreeSet<String>,
    watcher: Watcher,
    /// What confines the children, once there are any.
    confinement: Option<Confinement>,
}

impl Policies {
    pub(super) fn new(sources: Sources, notices: Notices) -> Self {
        let (workspaces, warned) = Default::default();
        Self { sources, workspaces, warned, watcher: Watcher::new(notices), confinement: None }
    }

    /// From now on, a policy that needs a stricter sandbox than `confinement` does not load.
    pub(super) fn hold_to(&mut self, confinement: Confinement) {
        self.confinement = Some(confinement);
    }

    pub(super) fn load(
        &mut self,
        workspace: Option<PathBuf>,
        stderr: &mut Stderr,
    ) -> Result<Arc<Policy>, ConfigError> {
        let inspection = self.sources.inspect(workspace.as_deref());
        let stamps = inspection.stamps.clone();
        if let Some(known) = self.workspaces.get_mut(&workspace) {
            known.stamps.clone_from(&stamps);
        }
        let loaded = inspection.into_loaded()?;
        for warning in config::briefly(&loaded.warnings) {
            self.warn(warning, stderr);
        }
        match self.confinement.as_ref().map(|running| running.fit(&loaded.policy, workspace.as_deref())) {
            Some(Fit::Unenforced(why)) => return Err(config::Finding::error("sandbox", why).into()),
            Some(Fit::WireOnly(why)) => self.warn(why, stderr),
            Some(Fit::Enforced) | None => {}
        }
        let policy = Arc::new(loaded.policy);
        let known =
            WorkspacePolicy { in_force: policy.clone(), last_good: loaded.snapshot, failure: None, stamps };
        self.workspaces.insert(workspace, known);
        Ok(policy)
    }

    /// Loads the policy of a workspace that a session has named.
    pub(super) fn add(&mut self, workspace: PathBuf, stderr: &mut Stderr) -> Input {
        let workspace = Some(workspace);
        let loaded = self.load(workspace.clone(), stderr).map_err(|error| error.to_string());
        self.watch();
        Input::Policy { workspace, loaded }
    }

    pub(super) fn remember(&mut self, proposal: &Proposal, stderr: &mut Stderr) -> Vec<Input> {
        if let Err(error) = config::remember(self.sources.home(), proposal) {
            stderr.notice(&format!("the call is allowed for this session only: {error}"));
        }
        self.reload(stderr)
    }

    pub(super) fn save_mode(&self, key: &ModeKey, mode: Mode, stderr: &mut Stderr) {
        if let Err(error) = config::SavedModes::of(self.sources.home()).save(key, mode) {
            stderr.notice(&format!("the mode lasts for this run only, since it cannot be saved: {error}"));
        }
    }

    pub(super) fn restore_mode(&self, key: ModeKey, stderr: &mut Stderr) -> Option<Input> {
        let saved = config::SavedModes::of(self.sources.home()).get(&key);
        let mode = saved.inspect_err(|error| stderr.notice(&error.to_string())).ok()??;
        let by = "its last run".to_owned();
        Some(Input::Steer(Steering { session: key.session, by, mode: Some(mode), revoke_grants: false }))
    }

    /// Why the last good policy is in force in `workspace`, if it is.
    pub(super) fn failure_in(&self, workspace: &Option<PathBuf>) -> Option<String> {
        self.workspaces.get(workspace)?.failure.clone()
    }

    pub(super) fn pins(&self) -> config::Pins {
        config::Pins::of(self.sources.home())
    }

    pub(super) fn watch(&mut self) {
        self.watcher.watch(self.workspaces.values().flat_map(|known| &known.stamps));
    }

    pub(super) fn files_changed(&mut self) {
        self.watcher.files_changed();
    }

    /// When [`Self::reload_if_due`] must next be called.
    pub(super) fn reload_due(&self) -> Option<Instant> {
        self.watcher.deadline()
    }

    pub(super) fn reload_if_due(&mut self, stderr: &mut Stderr) -> Vec<Input> {
        let stamps = self.workspaces.values().flat_map(|known| &known.stamps);
        if self.watcher.take_change(stamps) { self.reload(stderr) } else { Vec::new() }
    }

    /// Inputs for each workspace whose policy is not what it was.
    fn reload(&mut self, stderr: &mut Stderr) -> Vec<Input> {
        let before: Vec<_> = self
            .workspaces
            .iter()
            .map(|(workspace, known)| (workspace.clone(), known.in_force.clone(), known.failure.is_some()))
            .collect();
        let mut inputs = Vec::new();
        for (workspace, old, had_failed) in before {
            match self.load(workspace.clone(), stderr) {
                Ok(policy) if !had_failed && policy.spec() == old.spec() => {}
                Ok(policy) => inputs.push(Input::Policy { workspace, loaded: Ok(policy) }),
                Err(error) => inputs.extend(self.fall_back(workspace, error.to_string(), stderr)),
            }
        }
        self.watch();
        inputs
    }

    /// Reports a failed load, and applies what has been taken away from the last good policy since.
    fn fall_back(&mut self, workspace: Option<PathBuf>, reason: String, stderr: &mut Stderr) -> Vec<Input> {
        let mut inputs = Vec::new();
        let Some(known) = self.workspaces.get_mut(&workspace) else { return inputs };
        if let Some(policy) = self.sources.fallback(workspace.as_deref(), &known.last_good)
            && policy.spec() != known.in_force.spec()
        {
            known.in_force = Arc::new(policy);
            inputs.push(Input::Policy { workspace: workspace.clone(), loaded: Ok(known.in_force.clone()) });
        }
        if known.failure.as_ref() != Some(&reason) {
            stderr.notice(&format!("the last good policy stays in force: {reason}"));
            known.failure = Some(reason.clone());
            inputs.push(Input::Policy { workspace, loaded: Err(reason) });
        }
        inputs
    }

    /// Says each thing once, however often the policy is loaded.
    fn warn(&mut self, warning: String, stderr: &mut Stderr) {
        if !self.warned.contains(&warning) {
            stderr.notice(&format!("warning: {warning}"));
            self.warned.insert(warning);
        }
    }
}
