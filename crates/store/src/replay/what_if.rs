//! What another policy would have said of each recorded call.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::{ReplayError, Seen, decided, is_masked};
use countersign_policy::action::{Actor, Counter, History, Marks, MemoryHistory, WithHistory};
use countersign_policy::policy::{Decision, Layer, Policy, PolicySpec, Reason, Verdict};
use countersign_protocol::vocabulary::CallId;

/// How many policies, as amended, are kept compiled.
const POLICIES_KEPT: usize = 64;

/// What the policy options of a replay ask for.
#[derive(Debug)]
pub struct Amendment {
    /// The options as a policy of their own, with none of the auditor's files in it.
    pub spec: PolicySpec,
    /// Whether all of the recorded policy but its managed layer is set aside.
    pub replaces: bool,
}

impl Amendment {
    fn applied_to(&self, recorded: &PolicySpec) -> Result<PolicySpec, serde_json::Error> {
        let mut spec = recorded.clone();
        if self.replaces {
            spec.rule_sets.retain(|set| set.layer == Layer::Managed);
            spec.setting_layers.retain(|_, layer| *layer == Layer::Managed);
        }
        spec.rule_sets.splice(0..0, self.spec.rule_sets.iter().cloned());
        spec.rule_sets.sort_by_key(|set| set.layer);
        let (old, new) =
            (serde_json::to_value(&recorded.settings)?, serde_json::to_value(&self.spec.settings)?);
        let mut settings = serde_json::Map::new();
        for (name, layer) in &spec.setting_layers {
            let is_outranked = self.spec.setting_layers.get(name).is_some_and(|other| other <= layer);
            settings
                .extend(old.get(name).filter(|_| !is_outranked).map(|value| (name.clone(), value.clone())));
        }
        for (name, layer) in &self.spec.setting_layers {
            if let (false, Some(value)) = (settings.contains_key(name), new.get(name)) {
                settings.insert(name.clone(), value.clone());
                spec.setting_layers.insert(name.clone(), *layer);
            }
        }
        spec.settings = serde_json::from_value(settings.into())?;
        Ok(spec)
    }
}

/// A call that the other policy decides differently, or of which that cannot be told.
#[derive(Debug, Serialize)]
pub struct Change {
    pub(crate) record: u64,
    pub(crate) time: Timestamp,
    pub id: CallId,
    pub(crate) session: Option<String>,
    pub tool: String,
    pub subject: String,
    pub before: Decision,
    pub after: Decision,
    /// Why `after` may not be what the real call would have got.
    pub uncertain: Option<&'static str>,
}

impl Change {
    pub fn is_change(&self) -> bool {
        !is_same_outcome(&self.before, &self.after)
    }
}

/// A grant, or the lack of anyone to ask, settled a question then, and would have settled it now.
fn is_same_outcome(before: &Decision, after: &Decision) -> bool {
    let was_question = matches!(before.reason, Reason::SessionGrant | Reason::NobodyToAsk | Reason::Limit);
    before.verdict == after.verdict || (was_question && after.verdict == Verdict::Ask)
}

#[derive(Debug)]
pub struct WhatIf {
    amendment: Amendment,
    /// Each recorded policy, by its address, and what the amendment makes of it.
    policies: BTreeMap<usize, (Arc<Policy>, Arc<Policy>)>,
    history: MemoryHistory,
}

/// What the run recorded, which includes other proxies' calls, and what rules that it did not have would have seen.
struct Either<'a>(&'a dyn History, &'a dyn History);

impl History for Either<'_> {
    fn runs(&self, counter: &Counter, limit: usize) -> Option<usize> {
        Some(self.0.runs(counter, limit)?.max(self.1.runs(counter, limit)?))
    }

    fn marks(&self, actor: &Actor) -> Option<Marks> {
        Some(self.1.marks(actor)?.into_iter().chain(self.0.marks(actor)?).collect())
    }
}

impl WhatIf {
    pub fn new(amendment: Amendment) -> Self {
        Self { amendment, policies: BTreeMap::new(), history: MemoryHistory::default() }
    }

    pub fn see(&mut self, seen: &Seen) -> Result<Option<Change>, ReplayError> {
        let judged = decided(&seen.event).or(seen.edit());
        let Some((decided, case)) = judged.and_then(|one| Some((one, one.case.as_ref()?))) else {
            return Ok(None);
        };
        let policy = self.amended(&seen.policy)?;
        // As in a live run, a mode that a person picked outlasts a change of policy.
        let mode = if case.mode == seen.policy.settings().mode { policy.settings().mode } else { case.mode };
        let facts = decided.facts.clone();
        self.history.now.set(seen.time);
        let judgement = case.judge(&policy, mode, &WithHistory(&facts, &Either(&facts, &self.history)));
        // Only rules that the run did not have are followed. A question counts as approved, since it may have been.
        if judgement.decision.verdict != Verdict::Deny && !seen.is_edit && policy.remembers_calls() {
            let recorded = case.judge(&seen.policy, case.mode, &decided.facts.clone()).trace;
            let mut added = judgement.trace;
            added.counters.retain(|counter| !recorded.counters.contains(counter));
            added.marks.retain(|pattern| !recorded.marks.contains(pattern));
            case.note_run(&added, &self.history);
        }
        let after = judgement.decision;
        let uncertain = match (is_masked(case), facts.missed()) {
            (true, _) => Some("it holds a masked secret"),
            (_, true) => Some("this policy needs a look at the disk that the run did not take"),
            _ if case.call.bound_servers.is_some()
                && policy.settings().servers != seen.policy.settings().servers =>
            {
                Some("this policy has other `[servers]`, which are matched only when a server starts")
            }
            _ => None,
        };
        // An approver's own arguments run unless they are denied.
        let is_refused = |decision: &Decision| decision.verdict == Verdict::Deny;
        let is_moot = seen.is_edit && is_refused(&decided.decision) == is_refused(&after);
        let is_notable = !is_moot && (uncertain.is_some() || !is_same_outcome(&decided.decision, &after));
        Ok(is_notable.then(|| Change {
            record: seen.seq,
            time: seen.time,
            id: decided.id,
            session: decided.session.clone(),
            tool: decided.tool.clone(),
            subject: decided
                .subject
                .clone()
                .unwrap_or_else(|| serde_json::Value::from(case.call.input.clone()).to_string()),
            before: decided.decision.clone(),
            after,
            uncertain,
        }))
    }

    fn amended(&mut self, recorded: &Arc<Policy>) -> Result<Arc<Policy>, ReplayError> {
        let address = Arc::as_ptr(recorded).addr();
        if let Some((_, amended)) = self.policies.get(&address) {
            return Ok(amended.clone());
        }
        if self.policies.len() >= POLICIES_KEPT {
            self.policies.clear();
        }
        let spec = self.amendment.applied_to(recorded.spec()).map_err(ReplayError::Settings)?;
        let amended = Arc::new(Policy::compile(spec)?);
        // Holding the recorded policy keeps its address from being used again.
        self.policies.insert(address, (recorded.clone(), amended.clone()));
        Ok(amended)
    }
}
