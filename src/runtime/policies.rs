//! Keeps the policy of each open workspace, and loads it again when one of its files changes.

mod loading;
mod watcher;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::time::Instant;

pub(super) use self::loading::Load;
use self::loading::{LoadRequest, Loader};
use self::watcher::Watcher;
use super::confinement::Confinement;
use super::{Notice, Notices};
use crate::transport::Stderr;
use countersign_policy::policy::Policy;
use countersign_store::config::{ConfigError, FileStamp, GrantChange, Snapshot, Sources};
use countersign_store::secrets::Survey;

/// What the rest of the run is to be told of one workspace.
pub(super) struct PolicyNews {
    pub(super) workspace: Option<PathBuf>,
    pub(super) loaded: Result<(Arc<Policy>, Survey), String>,
}

struct WorkspacePolicy {
    in_force: Arc<Policy>,
    last_good: Arc<Snapshot>,
    /// Why the latest load failed, if it did.
    failure: Option<String>,
    /// The files as the latest load found them, whether or not it failed.
    stamps: Vec<FileStamp>,
    is_unsettled: bool,
}

pub(super) struct Policies {
    loader: Loader,
    workspaces: BTreeMap<Option<PathBuf>, WorkspacePolicy>,
    /// The number of each request that is under way.
    loading: BTreeMap<Option<PathBuf>, u64>,
    requests: u64,
    warned: BTreeSet<String>,
    watcher: Watcher,
    notices: Notices,
}

/// A sandbox tidies up when it is dropped, so no loading thread may keep it past the end of the run.
impl Drop for Policies {
    fn drop(&mut self) {
        self.loader.set_confinement(None);
    }
}

impl Policies {
    /// Loads the policy of the proxy's own workspace, and waits for it.
    pub(super) fn start(
        sources: Sources,
        notices: Notices,
        stderr: &mut Stderr,
    ) -> Result<(Self, Arc<Policy>), ConfigError> {
        let workspace = sources.workspace().map(Path::to_owned);
        let inspection = sources.inspect(workspace.as_deref());
        let stamps = inspection.stamps.clone();
        let loaded = inspection.into_loaded()?;
        let policy = Arc::new(loaded.policy);
        let own = WorkspacePolicy {
            in_force: policy.clone(),
            last_good: Arc::new(loaded.snapshot),
            failure: None,
            is_unsettled: stamps.iter().any(FileStamp::is_fresh),
            stamps,
        };
        let mut policies = Self {
            loader: Loader {
                sources,
                server_folders: Vec::new(),
                latest: Some(policy.clone()),
                confinement: Arc::default(),
            },
            workspaces: BTreeMap::from([(workspace, own)]),
            loading: BTreeMap::new(),
            requests: 0,
            warned: BTreeSet::new(),
            watcher: Watcher::new(notices.clone()),
            notices,
        };
        countersign_store::config::briefly(&loaded.warnings)
            .for_each(|warning| policies.warn(warning, stderr));
        Ok((policies, policy))
    }

    /// From now on, a policy that needs a stricter sandbox than `confinement` does not load.
    pub(super) fn hold_to(&mut self, confinement: Confinement) {
        self.loader.set_confinement(Some(confinement));
    }

    /// Begins to follow the files. Each later policy's guarded files are also looked for in `server_folders`.
    pub(super) fn watch(&mut self, server_folders: Vec<PathBuf>) {
        self.loader.server_folders = server_folders;
        for (workspace, known) in &self.workspaces {
            self.watcher.watch(workspace, &known.stamps);
        }
    }

    pub(super) fn sources(&self) -> &Sources {
        &self.loader.sources
    }

    /// Each policy comes back as a [`Notice::Loaded`].
    pub(super) fn load(&mut self, workspaces: impl IntoIterator<Item = Option<PathBuf>>) {
        let request = |workspace: Option<PathBuf>| {
            self.requests += 1;
            self.loading.insert(workspace.clone(), self.requests);
            let earlier = self
                .workspaces
                .get(&workspace)
                .map(|known| (known.in_force.clone(), known.last_good.clone()));
            LoadRequest { workspace, number: self.requests, earlier }
        };
        let requests: Vec<_> = workspaces.into_iter().map(request).collect();
        if !requests.is_empty() {
            let (mut loader, notices) = (self.loader.clone(), self.notices.clone());
            tokio::task::spawn_blocking(move || {
                requests
                    .into_iter()
                    .all(|request| notices.send(Notice::Loaded(Box::new(loader.load(request)))).is_ok())
            });
        }
    }

    pub(super) fn loaded(&mut self, load: Load, stderr: &mut Stderr) -> Vec<PolicyNews> {
        let Load { request, stamps, is_unsettled, warnings, outcome, policy } = load;
        let workspace = request.workspace.clone();
        if self.loading.get(&workspace) != Some(&request.number) {
            return Vec::new();
        }
        self.loading.remove(&workspace);
        warnings.into_iter().for_each(|warning| self.warn(warning, stderr));
        let outcome = outcome.map(Arc::new);
        let failure = outcome.as_ref().err().map(ToString::to_string);
        let earlier = self.workspaces.remove(&workspace);
        let (old, old_failure, last_good) = match earlier {
            Some(known) => (Some(known.in_force), known.failure, outcome.ok().or(Some(known.last_good))),
            None => (None, None, outcome.ok()),
        };
        let mut news = Vec::new();
        let policy = policy.or_else(|| Some((old.clone()?, Survey::default())));
        if let Some(((mut in_force, survey), last_good)) = policy.zip(last_good) {
            // An "always" may have been answered since the files were read.
            if let GrantChange::Added(extended) =
                self.sources().follow_grants(workspace.as_deref(), &in_force)
            {
                in_force = extended.into();
            }
            let has_recovered = old_failure.is_some() && failure.is_none();
            match old.filter(|old| !has_recovered && old.spec() == in_force.spec()) {
                Some(same) => in_force = same,
                None => news.push(Ok((in_force.clone(), survey))),
            }
            self.loader.latest = Some(in_force.clone());
            self.watcher.watch(&workspace, &stamps);
            if stamps.iter().any(FileStamp::is_outdated) {
                self.watcher.files_changed();
            }
            let known =
                WorkspacePolicy { in_force, last_good, failure: failure.clone(), stamps, is_unsettled };
            self.workspaces.insert(workspace.clone(), known);
        }
        if let Some(reason) = failure.filter(|reason| old_failure.as_ref() != Some(reason)) {
            if request.earlier.is_some() {
                stderr.notice(&format!("the last good policy stays in force: {reason}"));
            }
            news.push(Err(reason));
        }
        news.into_iter().map(|loaded| PolicyNews { workspace: workspace.clone(), loaded }).collect()
    }

    pub(super) fn unload(&mut self, workspace: &Path) {
        let workspace = Some(workspace.to_owned());
        self.workspaces.remove(&workspace);
        self.loading.remove(&workspace);
        self.watcher.watch(&workspace, &[]);
    }

    /// Why the last good policy is in force in `workspace`, if it is.
    pub(super) fn failure_in(&self, workspace: &Option<PathBuf>) -> Option<String> {
        self.workspaces.get(workspace)?.failure.clone()
    }

    pub(super) fn files_changed(&mut self) {
        self.watcher.files_changed();
    }

    /// When [`Self::reload_if_due`] must next be called.
    pub(super) fn reload_due(&self) -> Option<Instant> {
        self.watcher.deadline()
    }

    pub(super) fn reload_if_due(&mut self) -> Vec<PolicyNews> {
        let settled = self.workspaces.iter().filter(|(workspace, _)| !self.loading.contains_key(workspace));
        if self.watcher.take_change(settled.flat_map(|(_, known)| &known.stamps)) {
            self.reload()
        } else {
            Vec::new()
        }
    }

    /// Puts new grants in force at once, so that the very next call has them, and loads what else has changed.
    pub(super) fn reload(&mut self) -> Vec<PolicyNews> {
        let sources = &self.loader.sources;
        let (grants, are_readable) = sources.reread_grants();
        let (mut news, mut stale) = (Vec::new(), Vec::new());
        for (workspace, known) in &mut self.workspaces {
            known
                .stamps
                .iter_mut()
                .filter(|own| own.path == grants.path)
                .for_each(|own| own.clone_from(&grants));
            let mut is_stale = !are_readable || known.is_unsettled || known.failure.is_some();
            match sources.follow_grants(workspace.as_deref(), &known.in_force) {
                GrantChange::None => {}
                GrantChange::Added(extended) => {
                    known.in_force = extended.into();
                    let loaded = Ok((known.in_force.clone(), Survey::default()));
                    news.push(PolicyNews { workspace: workspace.clone(), loaded });
                }
                GrantChange::Other => is_stale = true,
            }
            if (is_stale || known.stamps.iter().any(FileStamp::is_outdated))
                && !self.loading.contains_key(workspace)
            {
                stale.push(workspace.clone());
            }
        }
        // The folder of the grants may be new.
        if let Some((workspace, known)) = self.workspaces.first_key_value() {
            self.watcher.watch(workspace, &known.stamps);
        }
        self.load(stale);
        news
    }

    /// Says each thing once, however often the policy is loaded.
    fn warn(&mut self, warning: String, stderr: &mut Stderr) {
        if !self.warned.contains(&warning) {
            stderr.notice(&format!("warning: {warning}"));
            self.warned.insert(warning);
        }
    }
}
