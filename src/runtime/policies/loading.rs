//! Reads a workspace's policy, fits the sandbox to it, and finds the files that it guards. Each can be slow, so the
//! loop does none, and no new denial waits for a large folder to be searched.

use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use crate::runtime::confinement::Confinement;
use crate::sandbox::Fit;
use countersign_policy::policy::{Policy, RuleSpec};
use countersign_store::config::{self, ConfigError, FileStamp, Finding, Snapshot, Sources};
use countersign_store::secrets::Survey;

#[derive(Clone)]
pub(in crate::runtime) struct LoadRequest {
    pub(super) workspace: Option<PathBuf>,
    /// Tells its result from that of an earlier request, for a workspace that has been closed since.
    pub(super) number: u64,
    /// The policy in force, and the files that it was last made from.
    pub(super) earlier: Option<(Arc<Policy>, Arc<Snapshot>)>,
}

/// What a request brings, in this order. Only the second always comes.
pub(in crate::runtime) enum LoadStep {
    /// The policy in force, less the access that has been taken away since. It holds until the sandbox has grown.
    Tightened(Arc<Policy>),
    Loaded(Box<Load>),
    Surveyed(Box<Survey>),
}

pub(in crate::runtime) struct Load {
    /// The files as they were found, whether or not they load.
    pub(super) stamps: Vec<FileStamp>,
    /// A file could have changed again since, and kept its stamp.
    pub(super) is_unsettled: bool,
    pub(super) warnings: Vec<String>,
    pub(super) outcome: Result<Snapshot, ConfigError>,
    /// After a failure it is the last good one, less the access that has been taken away since.
    pub(super) policy: Option<Arc<Policy>>,
    pub(super) survey: Survey,
    /// The survey is not that policy's. Taking it would have held up new rules.
    pub(super) needs_survey: bool,
}

#[derive(Clone)]
pub(super) struct Loader {
    pub(super) sources: Sources,
    /// They are searched for guarded files as a workspace is.
    pub(super) server_folders: Vec<PathBuf>,
    /// The next policy most likely has the same rules.
    pub(super) latest: Option<Arc<Policy>>,
    /// What confines the children, while there are any.
    pub(super) confinement: Arc<RwLock<Option<Confinement>>>,
}

impl Loader {
    /// For a sandbox, if the files have taken anything away.
    pub(super) fn tightened(&self, request: &LoadRequest) -> Option<Arc<Policy>> {
        let (in_force, last_good) = request.earlier.as_ref().filter(|_| self.is_confined())?;
        let tightened = self.sources.interim(request.workspace.as_deref(), last_good)?;
        let is_same = tightened.settings() == in_force.settings() && rules(&tightened).eq(rules(in_force));
        (!is_same).then(|| Arc::new(tightened))
    }

    pub(super) fn load(&mut self, request: &LoadRequest) -> Load {
        let workspace = request.workspace.as_deref();
        let inspection = self.sources.inspect(workspace);
        let stamps = inspection.stamps.clone();
        let mut is_unsettled = stamps.iter().any(FileStamp::is_fresh);
        let mut warnings = Vec::new();
        let fitted = inspection.into_loaded().and_then(|loaded| {
            warnings.extend(config::briefly(&loaded.warnings));
            warnings.extend(self.fit(&loaded.policy, workspace)?);
            Ok(loaded)
        });
        let (policy, outcome) = match fitted {
            Ok(loaded) => (Some(loaded.policy), Ok(loaded.snapshot)),
            Err(error) => {
                let last_good = request.earlier.as_ref().map(|(_, snapshot)| snapshot);
                (last_good.and_then(|snapshot| self.sources.fallback(workspace, snapshot)), Err(error))
            }
        };
        let (mut policy, survey) = match (policy, &request.earlier) {
            (None, _) => (None, Some(Survey::default())),
            (Some(policy), Some((earlier, _))) if earlier.spec() == policy.spec() => {
                (Some(earlier.clone()), Some(Survey::default()))
            }
            (Some(policy), earlier) => {
                let policy = self.shared(policy);
                let survey = match earlier {
                    Some(_) => Survey::take_if_quick(workspace, &self.server_folders, &policy),
                    None => Some(Survey::take(workspace, &self.server_folders, &policy)),
                };
                (Some(policy), survey)
            }
        };
        // What an edit has taken away during a search does not wait for the next load.
        let outdated = outcome.as_ref().ok().filter(|_| stamps.iter().any(FileStamp::is_outdated));
        let mut needs_survey = survey.is_none();
        if let Some(tightened) = outdated.and_then(|snapshot| self.sources.interim(workspace, snapshot)) {
            (policy, is_unsettled, needs_survey) = (Some(Arc::new(tightened)), true, true);
        }
        Load {
            stamps,
            is_unsettled,
            warnings,
            outcome,
            policy,
            survey: survey.unwrap_or_default(),
            needs_survey,
        }
    }

    /// Returns a warning if the running sandbox enforces only part of `policy`.
    fn fit(&self, policy: &Policy, workspace: Option<&Path>) -> Result<Option<String>, ConfigError> {
        match self.ask_confinement(|running| running.fit(policy, workspace)) {
            Some(Fit::Unenforced(why)) => Err(Finding::error("sandbox", why).into()),
            Some(Fit::WireOnly(why)) => Ok(Some(why)),
            Some(Fit::Enforced) | None => Ok(None),
        }
    }

    pub(super) fn is_confined(&self) -> bool {
        self.ask_confinement(Confinement::is_active) == Some(true)
    }

    fn ask_confinement<T>(&self, ask: impl FnOnce(&Confinement) -> T) -> Option<T> {
        self.confinement.read().unwrap_or_else(PoisonError::into_inner).as_ref().map(ask)
    }

    /// Waits for the sandbox to finish growing, if it is.
    pub(super) fn set_confinement(&self, confinement: Option<Confinement>) {
        *self.confinement.write().unwrap_or_else(PoisonError::into_inner) = confinement;
    }

    fn shared(&mut self, mut policy: Policy) -> Arc<Policy> {
        if let Some(latest) = &self.latest {
            policy.share_rules_with(latest);
        }
        self.latest.insert(Arc::new(policy)).clone()
    }
}

fn rules(policy: &Policy) -> impl Iterator<Item = &RuleSpec> {
    policy.spec().rule_sets.iter().flat_map(|set| set.rules.iter())
}
