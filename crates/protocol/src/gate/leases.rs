//! The rules that a person has granted a model for a turn or a session, through `request_permissions`.

use std::sync::Arc;

use serde_json::Value;

use crate::vocabulary::{CallId, Lease};
use countersign_policy::policy::Policy;

#[derive(Debug, Default)]
pub(super) struct Leases {
    active: Vec<Lease>,
    /// The session's policy with the rules of those.
    extended: Option<Arc<Policy>>,
    /// The results of requests that wait for their permit.
    results: Vec<(CallId, Value)>,
}

impl Leases {
    pub(super) fn active(&self) -> &[Lease] {
        &self.active
    }

    /// The session's policy with the leased rules, if there are any.
    pub(super) fn policy(&self) -> Option<&Arc<Policy>> {
        self.extended.as_ref()
    }

    pub(super) fn add(&mut self, lease: Lease, result: Value, base: &Policy) {
        self.results.push((lease.id, result));
        self.active.push(lease);
        self.rebase(base);
    }

    pub(super) fn take_result(&mut self, id: CallId) -> Option<Value> {
        let index = self.results.iter().position(|(own, _)| *own == id)?;
        Some(self.results.swap_remove(index).1)
    }

    pub(super) fn end(&mut self, ends: impl Fn(&Lease) -> bool, base: &Policy) -> Vec<Lease> {
        let ended: Vec<_> = self.active.extract_if(.., |lease| ends(lease)).collect();
        if !ended.is_empty() {
            self.rebase(base);
        }
        ended
    }

    pub(super) fn rebase(&mut self, base: &Policy) {
        let rules = self.active.iter().flat_map(|lease| &lease.rules);
        self.extended = if self.active.is_empty() { None } else { base.granting(rules).map(Arc::new) };
    }
}
