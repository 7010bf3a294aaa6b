//! What the gate has still to do, and what it has still to tell the protocol machines.

use std::collections::VecDeque;

use super::call::GatedCall;
use super::{Outcome, Owner, Request};
use crate::vocabulary::CallId;

/// A step that may look at the disk, and so waits for the next poll.
#[derive(Debug)]
pub(super) enum Work {
    Judge(Request),
    JudgeAfterwards(Request),
    ReviewApproval(CallId),
    ReviewPermit(CallId),
    /// The hooks that see every call have let it go on, or its search has ended.
    JudgeAgain(GatedCall),
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// Until the next poll, another machine may still add to these.
    submitted: Vec<Request>,
    work: VecDeque<Work>,
    outcomes: VecDeque<(Owner, Outcome)>,
}

impl Queue {
    pub(super) fn submit(&mut self, request: Request) {
        self.submitted.push(request);
    }

    pub(super) fn submitted(&mut self) -> impl Iterator<Item = &mut Request> {
        self.submitted.iter_mut()
    }

    pub(super) fn schedule_submitted(&mut self) {
        self.work.extend(self.submitted.drain(..).map(Work::Judge));
    }

    pub(super) fn schedule(&mut self, work: impl IntoIterator<Item = Work>) {
        self.work.extend(work);
    }

    pub(super) fn schedule_first(&mut self, work: Work) {
        self.work.push_front(work);
    }

    pub(super) fn next_work(&mut self) -> Option<Work> {
        self.work.pop_front()
    }

    pub(super) fn tell(&mut self, owner: Owner, outcome: Outcome) {
        self.outcomes.push_back((owner, outcome));
    }

    pub(super) fn next_outcome(&mut self) -> Option<(Owner, Outcome)> {
        self.outcomes.pop_front()
    }

    /// Drops a permit that its owner has not fetched yet.
    pub(super) fn withhold_permit(&mut self, id: CallId) {
        self.outcomes.retain(|(_, outcome)| !matches!(outcome, Outcome::Permit(own, _) if *own == id));
    }
}
