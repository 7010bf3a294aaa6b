//! What approvers have said in one session that spares later calls a question.

use std::collections::{BTreeMap, VecDeque};

use crate::vocabulary::{CallId, summary};
use countersign_policy::action::Call;
use countersign_policy::policy::Demand;
use countersign_policy::secrets::masked;
use countersign_policy::text::{printable, shortened};

/// A call that carries out an older approval than these is asked about again.
const MOST_APPROVALS_KEPT: usize = 64;
const MOST_SHOWN: usize = 100;

#[derive(Debug, Default)]
pub(super) struct Grants {
    /// The calls that are allowed for the session, each with a line that shows it.
    keys: BTreeMap<String, String>,
    /// Those that only stand in until the rules of an "always" load. If kept, they would outlast its revocation.
    until_reload: Vec<String>,
    /// The latest approved calls, each with the demands that its approver met.
    met_demands: VecDeque<(CallId, Vec<Demand>)>,
}

impl Grants {
    pub(super) fn holds(&self, key: &str) -> bool {
        self.keys.contains_key(key)
    }

    pub(super) fn count(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn shown(&self) -> Vec<String> {
        self.keys.values().take(MOST_SHOWN).cloned().collect()
    }

    pub(super) fn add(&mut self, key: String, call: &Call) {
        let line = format!("{}: {}", call.tool, summary(call));
        self.keys.insert(key, printable(&shortened(&masked(&line), 300)).into_owned());
    }

    pub(super) fn end_at_reload(&mut self, key: String) {
        self.until_reload.push(key);
    }

    pub(super) fn policy_reloaded(&mut self) {
        for key in self.until_reload.drain(..) {
            self.keys.remove(&key);
        }
    }

    pub(super) fn revoke_all(&mut self) {
        self.keys.clear();
    }

    pub(super) fn note_met(&mut self, id: CallId, demands: &[Demand]) {
        if !demands.is_empty() {
            self.met_demands.truncate(MOST_APPROVALS_KEPT - 1);
            self.met_demands.push_front((id, demands.to_vec()));
        }
    }

    /// Whether there are `demands`, and the approver of an earlier call met them all.
    pub(super) fn has_met(&self, earlier: CallId, demands: &[Demand]) -> bool {
        let covers = |met: &[Demand]| demands.iter().all(|demand| met.contains(demand));
        !demands.is_empty() && self.met_demands.iter().any(|(id, met)| *id == earlier && covers(met))
    }
}
