//! Reads a workspace's policy, fits the sandbox to it, and finds the files that it guards. Each can be slow, so the
//! loop does none.

use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use crate::runtime::confinement::Confinement;
use crate::sandbox::Fit;
use countersign_policy::policy::Policy;
use countersign_store::config::{self, ConfigError, FileStamp, Finding, Snapshot, Sources};
use countersign_store::secrets::Survey;

pub(super) struct LoadRequest {
    pub(super) workspace: Option<PathBuf>,
    /// Tells its result from that of an earlier request, for a workspace that has been closed since.
    pub(super) number: u64,
    /// The policy in force, and the files that it was last made from.
    pub(super) earlier: Option<(Arc<Policy>, Arc<Snapshot>)>,
}

pub(in crate::runtime) struct Load {
    pub(super) request: LoadRequest,
    /// The files as they were found, whether or not they load.
    pub(super) stamps: Vec<FileStamp>,
    /// A file could have changed again since, and kept its stamp.
    pub(super) is_unsettled: bool,
    pub(super) warnings: Vec<String>,
    pub(super) outcome: Result<Snapshot, ConfigError>,
    /// After a failure it is the last good one, less the access that has been taken away since.
    pub(super) policy: Option<(Arc<Policy>, Survey)>,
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
    pub(super) fn load(&mut self, request: LoadRequest) -> Load {
        let workspace = request.workspace.as_deref();
        let inspection = self.sources.inspect(workspace);
        let stamps = inspection.stamps.clone();
        let is_unsettled = stamps.iter().any(FileStamp::is_fresh);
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
        let policy = policy.map(|policy| match &request.earlier {
            Some((earlier, _)) if earlier.spec() == policy.spec() => (earlier.clone(), Survey::default()),
            _ => {
                let policy = self.shared(policy);
                (policy.clone(), Survey::take(workspace, &self.server_folders, &policy))
            }
        });
        Load { request, stamps, is_unsettled, warnings, outcome, policy }
    }

    /// Returns a warning if the running sandbox enforces only part of `policy`.
    fn fit(&self, policy: &Policy, workspace: Option<&Path>) -> Result<Option<String>, ConfigError> {
        let confinement = self.confinement.read().unwrap_or_else(PoisonError::into_inner);
        match confinement.as_ref().map(|running| running.fit(policy, workspace)) {
            Some(Fit::Unenforced(why)) => Err(Finding::error("sandbox", why).into()),
            Some(Fit::WireOnly(why)) => Ok(Some(why)),
            Some(Fit::Enforced) | None => Ok(None),
        }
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
