//! A `policy.loaded` record leaves out long runs of rules that an earlier record has.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use countersign_policy::policy::{PolicySpec, RuleSpec};
use countersign_protocol::vocabulary::{Event, ReusedRules};

/// Fewer rules are written out, which is easier to read.
const FEWEST_REUSED: usize = 64;

/// The policies in force at one point of a journal. Its writer and its reader each keep one.
#[derive(Debug, Default)]
pub(crate) struct PoliciesInForce {
    by_workspace: BTreeMap<Option<PathBuf>, Arc<PolicySpec>>,
    own: Option<PathBuf>,
    latest: Option<PathBuf>,
}

impl PoliciesInForce {
    pub(crate) fn start(&mut self, workspace: &Option<PathBuf>, policy: &Arc<PolicySpec>) {
        self.own.clone_from(workspace);
        self.put(workspace, policy);
    }

    /// The event as it is written, if that differs from `event`.
    pub(super) fn shorten(&mut self, event: &Event) -> Option<Event> {
        let Event::PolicyLoaded { workspace, policy, .. } = event else {
            self.see_other(event);
            return None;
        };
        let (mut shortened, mut reused) = (PolicySpec::clone(policy), Vec::new());
        for (set, own) in shortened.rule_sets.iter_mut().enumerate() {
            let earlier = [workspace, &self.latest, &self.own]
                .into_iter()
                .filter_map(|workspace| self.by_workspace.get_key_value(workspace))
                .flat_map(|(workspace, policy)| {
                    policy.rule_sets.iter().zip(0..).map(move |set| (workspace, set))
                });
            let uses =
                earlier.filter(|(_, (old, _))| old.file == own.file).map(|(workspace, (old, from_set))| {
                    let (first, last) = common_ends(&old.rules, &own.rules);
                    ReusedRules { set, from_workspace: workspace.clone(), from_set, first, last }
                });
            let length = |used: &ReusedRules| used.first + used.last;
            if let Some(best) = uses.max_by_key(length).filter(|best| length(best) >= FEWEST_REUSED) {
                own.rules = Arc::new(own.rules[best.first..own.rules.len() - best.last].to_vec());
                reused.push(best);
            }
        }
        self.put(workspace, policy);
        Some(Event::PolicyLoaded { workspace: workspace.clone(), policy: Arc::new(shortened), reused })
    }

    /// Puts back the rules that were left out of an event. `None` if no earlier record has them.
    pub(crate) fn restore(&mut self, event: &mut Event) -> Option<()> {
        let Event::PolicyLoaded { workspace, policy, reused } = event else {
            self.see_other(event);
            return Some(());
        };
        // Each set is named once, and its ends do not overlap, so that a made-up record cannot multiply its rules.
        reused.is_sorted_by(|one, next| one.set < next.set).then_some(())?;
        for ReusedRules { set, from_workspace, from_set, first, last } in reused.drain(..) {
            let old = &self.by_workspace.get(&from_workspace)?.rule_sets.get(from_set)?.rules;
            let (start, rest) = old.split_at_checked(first)?;
            let end = rest.get(rest.len().checked_sub(last)?..)?;
            let own = Arc::make_mut(policy).rule_sets.get_mut(set)?;
            own.rules = Arc::new([start, &own.rules, end].concat());
        }
        self.put(workspace, policy);
        Some(())
    }

    fn see_other(&mut self, event: &Event) {
        match event {
            Event::RunStarted(start) => self.start(&start.workspace, &start.policy),
            Event::PolicyUnloaded { workspace } => drop(self.by_workspace.remove(&Some(workspace.clone()))),
            _ => {}
        }
    }

    fn put(&mut self, workspace: &Option<PathBuf>, policy: &Arc<PolicySpec>) {
        self.latest.clone_from(workspace);
        self.by_workspace.insert(workspace.clone(), policy.clone());
    }
}

/// How many rules the two have in common at their start, and how many of the others at their end.
fn common_ends(old: &[RuleSpec], new: &[RuleSpec]) -> (usize, usize) {
    let first = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    let from_the_end = old[first..].iter().rev().zip(new[first..].iter().rev());
    (first, from_the_end.take_while(|(old, new)| old == new).count())
}
