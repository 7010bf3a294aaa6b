//! Holds answers to what the rules demand of an approver.

use std::collections::VecDeque;

use jiff::Timestamp;

use super::Approval;
use crate::gate::{Answer, CallId, Choice, Gate};
use crate::policy::Demand;

/// A call that carries out an older one than these is asked about again.
const MOST_VOUCHED: usize = 64;

/// Approved calls, each with the demands that its approver met.
#[derive(Debug, Default)]
pub(in crate::gate) struct Vouched(VecDeque<(CallId, Vec<Demand>)>);

impl Vouched {
    pub(in crate::gate) fn covers(&self, earlier: CallId, demands: &[Demand]) -> bool {
        !demands.is_empty()
            && self
                .0
                .iter()
                .any(|(id, met)| *id == earlier && demands.iter().all(|demand| met.contains(demand)))
    }
}

impl Approval {
    /// Anyone may deny.
    pub(super) fn admits(&self, answer: &Answer, demands: &[Demand], now: Timestamp) -> Result<(), String> {
        demands.iter().filter(|_| answer.choice != Choice::Deny).try_for_each(|demand| {
            let met = demand.check(answer.identity.as_deref(), self.asked, now);
            met.map_err(|unmet| format!("the call needs {demand}, and {unmet}"))
        })
    }
}

impl Gate {
    /// Notes who is behind an answer that was admitted.
    pub(super) fn note_approver(&mut self, id: CallId, answer: &Answer) {
        let Some(approval) = self.approvals.get_mut(id) else { return };
        approval.identity.clone_from(&answer.identity);
        if answer.choice != Choice::Deny
            && !approval.demands.is_empty()
            && let Some(session) = self.sessions.get_mut(&approval.call.session)
        {
            session.vouched.0.truncate(MOST_VOUCHED - 1);
            session.vouched.0.push_front((id, approval.demands.clone()));
        }
    }
}
