//! The policy of each workspace, and the sessions that it governs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::SessionKey;
use countersign_policy::policy::Policy;

#[derive(Debug)]
struct InForce {
    policy: Arc<Policy>,
    sessions: BTreeSet<SessionKey>,
}

#[derive(Debug)]
pub(super) struct Policies {
    /// The workspace that the proxy started in, and its policy.
    workspace: Option<PathBuf>,
    own: InForce,
    /// Those of the other workspaces that sessions named.
    others: BTreeMap<PathBuf, InForce>,
    /// Those of them that have no session.
    idle: BTreeSet<PathBuf>,
    first_confines: bool,
}

impl Policies {
    pub(super) fn new(workspace: Option<PathBuf>, own: Arc<Policy>) -> Self {
        Self {
            first_confines: own.settings().confines(),
            workspace,
            own: InForce { policy: own, sessions: BTreeSet::new() },
            others: BTreeMap::new(),
            idle: BTreeSet::new(),
        }
    }

    pub(super) fn own_workspace(&self) -> Option<&Path> {
        self.workspace.as_deref()
    }

    pub(super) fn own(&self) -> &Arc<Policy> {
        &self.own.policy
    }

    /// Whether the policy that the proxy started with put its child in a sandbox.
    pub(super) fn first_confines(&self) -> bool {
        self.first_confines
    }

    pub(super) fn at(&self, workspace: Option<&Path>) -> Option<&Arc<Policy>> {
        self.other(workspace).map_or(Some(self.own()), |other| Some(&self.others.get(other)?.policy))
    }

    /// Returns the sessions that it is for.
    pub(super) fn set(&mut self, workspace: Option<&Path>, policy: Arc<Policy>) -> Vec<SessionKey> {
        if let Some(in_force) = self.in_force(workspace) {
            in_force.policy = policy;
            return in_force.sessions.iter().copied().collect();
        }
        if let Some(new) = workspace {
            self.others.insert(new.to_owned(), InForce { policy, sessions: BTreeSet::new() });
            self.idle.insert(new.to_owned());
        }
        Vec::new()
    }

    pub(super) fn session_opened(&mut self, key: SessionKey, workspace: Option<&Path>) {
        if let Some(in_force) = self.in_force(workspace) {
            in_force.sessions.insert(key);
        }
        if let Some(workspace) = workspace {
            self.idle.remove(workspace);
        }
    }

    pub(super) fn session_closed(&mut self, key: SessionKey, workspace: Option<&Path>) {
        if self.in_force(workspace).is_some_and(|own| own.sessions.remove(&key) && own.sessions.is_empty()) {
            self.idle.extend(self.other(workspace).map(Path::to_owned));
        }
    }

    pub(super) fn first_idle(&self) -> Option<&Path> {
        self.idle.first().map(PathBuf::as_path)
    }

    pub(super) fn remove_if_idle(&mut self, workspace: &Path) {
        if self.idle.remove(workspace) {
            self.others.remove(workspace);
        }
    }

    /// `None` for the proxy's own.
    fn other<'a>(&self, workspace: Option<&'a Path>) -> Option<&'a Path> {
        workspace.filter(|_| workspace != self.own_workspace())
    }

    fn in_force(&mut self, workspace: Option<&Path>) -> Option<&mut InForce> {
        match self.other(workspace) {
            Some(other) => self.others.get_mut(other),
            None => Some(&mut self.own),
        }
    }
}
