//! Reads a workspace's policy, and finds the files that it guards. Both can be slow, so the loop does neither.

use std::path::PathBuf;
use std::sync::Arc;

use countersign_policy::policy::Policy;
use countersign_store::config::{self, ConfigError, FileStamp, Snapshot, Sources};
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
    pub(super) outcome: Result<(Snapshot, Vec<String>), ConfigError>,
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
}

impl Loader {
    pub(super) fn load(&mut self, request: LoadRequest) -> Load {
        let workspace = request.workspace.as_deref();
        let inspection = self.sources.inspect(workspace);
        let stamps = inspection.stamps.clone();
        let is_unsettled = stamps.iter().any(FileStamp::is_fresh);
        let (policy, outcome) = match inspection.into_loaded() {
            Ok(loaded) => {
                (Some(loaded.policy), Ok((loaded.snapshot, config::briefly(&loaded.warnings).collect())))
            }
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
        Load { request, stamps, is_unsettled, outcome, policy }
    }

    /// What is in force after a failure that comes only from the running sandbox.
    pub(super) fn fallback(&self, request: &LoadRequest) -> Option<(Arc<Policy>, Survey)> {
        let workspace = request.workspace.as_deref();
        let policy = Arc::new(self.sources.fallback(workspace, &request.earlier.as_ref()?.1)?);
        Some((policy.clone(), Survey::take(workspace, &self.server_folders, &policy)))
    }

    fn shared(&mut self, mut policy: Policy) -> Arc<Policy> {
        if let Some(latest) = &self.latest {
            policy.share_rules_with(latest);
        }
        self.latest.insert(Arc::new(policy)).clone()
    }
}
