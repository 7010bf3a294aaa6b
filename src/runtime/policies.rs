//! Keeps the policy of each open workspace, and loads it again when one of its files changes.

mod loading;
mod watcher;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::time::Instant;

use self::loading::{Load, Loader};
pub(super) use self::loading::{LoadRequest, LoadStep};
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
    pub(super) change: PolicyChange,
}

pub(super) enum PolicyChange {
    InForce(Arc<Policy>, Survey),
    /// The guarded files of the policy in force have been found.
    Surveyed(Arc<Policy>, Survey),
    Rejected(String),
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

    /// Each policy comes back as a [`Notice::Loading`].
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
        // A sandbox has each workspace searched whole, so there none waits behind another.
        let for_one_thread = if self.loader.is_confined() { 1 } else { usize::MAX };
        for requests in requests.chunks(for_one_thread).map(<[_]>::to_vec) {
            let (mut loader, notices) = (self.loader.clone(), self.notices.clone());
            tokio::task::spawn_blocking(move || {
                requests.into_iter().all(|request| {
                    let tell = |step| notices.send(Notice::Loading(request.clone(), step)).is_ok();
                    loader.tightened(&request).map(LoadStep::Tightened).is_none_or(tell)
                        && tell(LoadStep::Loaded(Box::new(loader.load(&request))))
                })
            });
        }
    }

    pub(super) fn follow(
        &mut self,
        request: LoadRequest,
        step: LoadStep,
        stderr: &mut Stderr,
    ) -> Vec<PolicyNews> {
        let workspace = request.workspace.clone();
        let is_awaited = self.loading.get(&workspace) == Some(&request.number);
        let changes = match (step, self.workspaces.get_mut(&workspace)) {
            (LoadStep::Tightened(policy), Some(known)) if is_awaited => {
                known.in_force = with_new_grants(&self.loader.sources, workspace.as_deref(), policy);
                vec![PolicyChange::InForce(known.in_force.clone(), Survey::default())]
            }
            (LoadStep::Loaded(load), _) if is_awaited => self.loaded(request, *load, stderr),
            (LoadStep::Surveyed(survey), Some(known)) => {
                vec![PolicyChange::Surveyed(known.in_force.clone(), *survey)]
            }
            _ => Vec::new(),
        };
        changes.into_iter().map(|change| PolicyNews { workspace: workspace.clone(), change }).collect()
    }

    fn survey_later(&self, request: LoadRequest, policy: Arc<Policy>) {
        let (folders, notices) = (self.loader.server_folders.clone(), self.notices.clone());
        tokio::task::spawn_blocking(move || {
            let survey = Survey::take(request.workspace.as_deref(), &folders, &policy);
            drop(notices.send(Notice::Loading(request, LoadStep::Surveyed(Box::new(survey)))));
        });
    }

    fn loaded(&mut self, request: LoadRequest, load: Load, stderr: &mut Stderr) -> Vec<PolicyChange> {
        let Load { stamps, is_unsettled, warnings, outcome, policy, survey, needs_survey } = load;
        let workspace = request.workspace.clone();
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
        if let Some((policy, last_good)) = policy.or_else(|| old.clone()).zip(last_good) {
            let mut in_force = with_new_grants(self.sources(), workspace.as_deref(), policy);
            if needs_survey {
                self.survey_later(request.clone(), in_force.clone());
            }
            let has_recovered = old_failure.is_some() && failure.is_none();
            match old.filter(|old| !has_recovered && old.spec() == in_force.spec()) {
                // It may have been put in force ahead of its survey.
                Some(same) => {
                    in_force = same;
                    news.extend(
                        (!survey.is_empty()).then(|| PolicyChange::Surveyed(in_force.clone(), survey)),
                    );
                }
                None => news.push(PolicyChange::InForce(in_force.clone(), survey)),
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
            news.push(PolicyChange::Rejected(reason));
        }
        news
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
                    let change = PolicyChange::InForce(known.in_force.clone(), Survey::default());
                    news.push(PolicyNews { workspace: workspace.clone(), change });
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

/// An "always" may have been answered since the files were read.
fn with_new_grants(sources: &Sources, workspace: Option<&Path>, policy: Arc<Policy>) -> Arc<Policy> {
    match sources.follow_grants(workspace, &policy) {
        GrantChange::Added(extended) => extended.into(),
        GrantChange::None | GrantChange::Other => policy,
    }
}
