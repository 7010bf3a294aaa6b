//! The one gate that every call passes, whichever protocol carried it.
//!
//! A protocol machine [`submit`](Gate::submit)s a call and keeps its message. [`poll`](Gate::poll) then gives
//! the outcomes: a question to show or withdraw, a refusal, or a [`Permit`]. An allowed call gets its permit only
//! from [`commit`](Gate::commit), which says that its decision is in the journal.
//!
//! Each part of the gate owns its state, in a file of its own. The steps that join the parts are in `flow`.

mod approvals;
mod attempt;
mod call;
mod context;
mod flow;
mod grants;
pub(crate) mod handoff;
mod ids;
mod leases;
mod outbox;
mod permits;
mod policies;
mod queue;
mod requests;
mod screening;
mod searches;
mod sessions;

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;

#[cfg(test)]
pub(crate) use attempt::MOST_SEARCHES_IN_A_ROW;
pub(crate) use call::Prompt;
pub use call::{CallDetails, Preview, Request};
pub(crate) use call::{Outcome, Owner};
pub(crate) use outbox::Outbox;
pub(crate) use permits::Permit;
pub(crate) use requests::OpenRequests;
pub(crate) use sessions::SessionKey;

use self::queue::Work;
use crate::vocabulary::{CallId, Event, Peer};
use countersign_policy::action::Disk;
use countersign_policy::policy::Policy;

#[derive(Debug)]
pub struct Gate {
    pub(crate) out: Outbox,
    pub(crate) ids: ids::Ids,
    now: Timestamp,
    policies: policies::Policies,
    sessions: sessions::Sessions,
    searches: searches::Searches,
    approvals: approvals::Approvals,
    permits: permits::Permits,
    queue: queue::Queue,
}

impl Gate {
    pub(crate) fn new(seed: u64, workspace: Option<PathBuf>, policy: Arc<Policy>, now: Timestamp) -> Self {
        Self {
            out: Outbox::default(),
            ids: ids::Ids::new(seed),
            now,
            policies: policies::Policies::new(workspace, policy),
            sessions: sessions::Sessions::default(),
            searches: searches::Searches::default(),
            approvals: approvals::Approvals::default(),
            permits: permits::Permits::default(),
            queue: queue::Queue::default(),
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.now
    }

    /// The deadline that lies `time` ahead.
    pub(crate) fn after(&self, time: std::time::Duration) -> Timestamp {
        self.now.checked_add(time).unwrap_or(Timestamp::MAX)
    }

    /// Moves the clock, which never goes back.
    pub(crate) fn advance(&mut self, now: Timestamp) {
        self.now = self.now.max(now);
    }

    /// Ends whatever has passed its deadline.
    pub(crate) fn expire(&mut self) {
        self.expire_approvals();
        self.expire_permits();
        self.expire_sessions();
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        [self.sessions.next_deadline(), self.approvals.next_deadline(), self.permits.next_deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    /// The id for a call that has just arrived, perhaps with the id that another Countersign gave it.
    pub(crate) fn name_call(&mut self, offered: Option<CallId>) -> CallId {
        let id = self.ids.call(offered, self.now);
        self.out.tie_received_to(id);
        id
    }

    pub(crate) fn submit(&mut self, request: Request) {
        self.queue.submit(request);
    }

    /// The calls that other machines have submitted since the last poll, for `owner` to add what it knows.
    pub(crate) fn submitted_by_others(&mut self, owner: Owner) -> impl Iterator<Item = &mut Request> {
        self.queue.submitted().filter(move |request| request.owner != owner)
    }

    /// Judges a call that ran without asking.
    pub(crate) fn submit_afterwards(&mut self, request: Request) {
        self.queue.schedule([Work::JudgeAfterwards(request)]);
    }

    /// The next outcome, and the machine that it is for.
    pub(crate) fn poll(&mut self, disk: &dyn Disk) -> Option<(Owner, Outcome)> {
        self.queue.schedule_submitted();
        loop {
            if let Some(outcome) = self.queue.next_outcome() {
                return Some(outcome);
            }
            match self.queue.next_work()? {
                Work::Judge(request) => self.judge(request, disk),
                Work::JudgeAfterwards(request) => self.judge_afterwards(request, disk),
                Work::ReviewApproval(id) => self.review_approval(id, disk),
                Work::ReviewPermit(id) => self.review_permit(id, disk),
                Work::JudgeAgain(call) if call.details.has_run => self.decide_afterwards(call, disk),
                Work::JudgeAgain(call) => self.decide(call, disk),
            }
        }
    }

    /// Whether a call has been submitted, and may yet be judged again.
    pub fn holds(&self, id: CallId) -> bool {
        self.searches.get(id).is_some() || self.approvals.get(id).is_some() || self.permits.contains(id)
    }

    /// Records that a line goes no further, and why.
    pub(crate) fn drop_frame(&mut self, from: Peer, reason: impl Into<String>) {
        self.out.record(Event::FrameRefused { from, reason: reason.into() });
    }

    /// See [`Outbox::impossible`].
    #[track_caller]
    pub(crate) fn impossible(&mut self, expected: &'static str) {
        self.out.impossible(expected);
    }
}
