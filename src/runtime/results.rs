//! Takes each result past the masker and the hooks, before the machine sees it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::screening::{ResultTask, Screener};
use countersign_policy::policy::{HookTime, Policy};
use countersign_protocol::results::{Changed, Routes, RunningCalls};
use countersign_protocol::vocabulary::{CallId, JournalEntry, Masked, Peer};
use countersign_protocol::wire;
use countersign_store::secrets::Secrets;

/// A line that is ready for the machine, with what the journal should say of it.
pub(super) struct Admitted {
    pub(super) line: Bytes,
    pub(super) masked: Option<Masked>,
}

pub(super) struct Results {
    routes: Arc<Routes>,
    /// By workspace.
    policies: BTreeMap<Option<PathBuf>, Arc<Policy>>,
    own_workspace: Option<PathBuf>,
    /// Calls are followed only once some policy has a hook for results.
    running: Option<RunningCalls>,
}

impl Results {
    pub(super) fn new(routes: Routes, own_workspace: Option<PathBuf>) -> Self {
        Self { routes: Arc::new(routes), policies: BTreeMap::new(), own_workspace, running: None }
    }

    pub(super) fn set_policy(&mut self, workspace: Option<&Path>, policy: &Arc<Policy>) {
        self.policies.insert(workspace.map(Into::into), policy.clone());
        if policy.settings().hooks_for(HookTime::Result, None).next().is_some() {
            self.running.get_or_insert_default();
        }
    }

    pub(super) fn remove_policy(&mut self, workspace: &Path) {
        self.policies.remove(&Some(workspace.to_owned()));
    }

    pub(super) fn routes(&self) -> Arc<Routes> {
        self.routes.clone()
    }

    pub(super) fn see(&mut self, entry: &JournalEntry) {
        if let Some(running) = &mut self.running {
            running.see(entry);
        }
    }

    /// What stands in for a line that hooks could not read as it is: the messages of a batch, or it as UTF-8.
    pub(super) fn split(&self, from: Peer, line: &Bytes) -> Option<Vec<Bytes>> {
        let line = Some(line).filter(|_| self.running.is_some() && self.routes.may_carry_results(from))?;
        wire::mend_bytes(line).map(|mended| vec![mended]).or_else(|| wire::batch_members(line))
    }

    pub(super) fn mask(&self, from: Peer, line: Bytes, secrets: &mut Secrets) -> Admitted {
        let is_result = self.routes.may_carry_results(from);
        let changed =
            is_result.then(|| self.routes.mask(from, &line, secrets.refreshed().masker())).flatten();
        let Some(Changed { line, findings, exposed }) = changed else {
            return Admitted { line, masked: None };
        };
        secrets.add_stand_ins(findings.stand_ins);
        let masked = Some(Masked { id: None, found: findings.found, exposed });
        Admitted { line, masked: masked.filter(|masked| !masked.found.is_empty()) }
    }

    /// Hands `line` to the hooks, if it has a result that any of them wants to see. Gives its call's id then, if that is known.
    pub(super) fn hold(
        &mut self,
        from: Peer,
        line: &Bytes,
        screener: &mut Screener,
    ) -> Option<Option<CallId>> {
        let running = self.running.as_mut().filter(|_| self.routes.may_carry_results(from))?;
        let review = running.finish(&self.routes, from, line)?;
        let mut above = review.place.iter().flat_map(|place| place.ancestors());
        let policy = above.find_map(|folder| self.policies.get(&Some(folder.to_owned())));
        let policy = policy.or_else(|| self.policies.get(&self.own_workspace))?;
        let hooks: Vec<_> =
            policy.settings().hooks_for(HookTime::Result, review.call.as_ref()).cloned().collect();
        (!hooks.is_empty()).then(|| {
            let id = review.id;
            screener.review(ResultTask {
                review,
                routes: self.routes.clone(),
                policy: policy.clone(),
                hooks,
            });
            id
        })
    }
}
