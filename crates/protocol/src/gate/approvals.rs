//! Calls that wait for a person, and where each is shown.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::call::GatedCall;
use super::screening::Screening;
use super::{Owner, Prompt, SessionKey};
use crate::vocabulary::{Answer, CallId, Choice, Question};
use countersign_policy::policy::{self, Decision, Demand, Judgement, Offer};

#[derive(Debug, Default)]
pub(super) struct Approvals {
    pending: BTreeMap<CallId, Approval>,
    deadlines: BTreeSet<(Timestamp, CallId)>,
    by_session: BTreeMap<SessionKey, BTreeSet<CallId>>,
    is_approver_attached: bool,
}

impl Approvals {
    pub(super) fn insert(&mut self, approval: Approval) {
        let id = approval.call.id;
        self.deadlines.insert((approval.deadline(), id));
        self.by_session.entry(approval.call.session).or_default().insert(id);
        self.pending.insert(id, approval);
    }

    pub(super) fn remove(&mut self, id: CallId) -> Option<Approval> {
        let approval = self.pending.remove(&id)?;
        self.deadlines.remove(&(approval.deadline(), id));
        let session = approval.call.session;
        if self.by_session.get_mut(&session).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.by_session.remove(&session);
        }
        Some(approval)
    }

    pub(super) fn get(&self, id: CallId) -> Option<&Approval> {
        self.pending.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: CallId) -> Option<&mut Approval> {
        self.pending.get_mut(&id)
    }

    pub(super) fn of(&self, session: SessionKey) -> impl ExactSizeIterator<Item = CallId> {
        self.by_session.get(&session).map(BTreeSet::iter).unwrap_or_default().copied()
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    pub(super) fn first_due(&self, now: Timestamp) -> Option<CallId> {
        self.deadlines.first().filter(|(deadline, _)| *deadline <= now).map(|(_, id)| *id)
    }

    pub(super) fn set_approver_attached(&mut self, is_attached: bool) {
        self.is_approver_attached = is_attached;
    }

    /// Whether an answer could come from anywhere but the stream.
    pub(super) fn waits_out_of_band(&self, routes: policy::Approvals) -> bool {
        routes == policy::Approvals::Inbox || routes == policy::Approvals::Auto && self.is_approver_attached
    }
}

/// The machine that shows a question on its stream. An answer there proves nobody's identity, so it meets no demand.
pub(super) fn asker_in_band(call: &GatedCall, asked: &Decision, routes: policy::Approvals) -> Option<Owner> {
    let is_route = matches!(routes, policy::Approvals::Auto | policy::Approvals::Client);
    call.asker.filter(|_| is_route && asked.demands.is_empty())
}

/// Where a question stands open.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Shown {
    /// The machine that has it on its stream.
    pub(super) in_band: Option<Owner>,
    pub(super) out_of_band: bool,
}

#[derive(Debug)]
pub(super) struct Approval {
    call: GatedCall,
    question: Arc<Question>,
    /// While this lasts, no person has been shown the question.
    screening: Option<Screening>,
    shown: Shown,
    /// As of the last review, which may differ from what the question says.
    demands: Vec<Demand>,
    grant_key: String,
    offer: Option<Box<Offer>>,
    /// The hosts and ports that the question names.
    pub(super) new_hosts: Vec<(String, u16)>,
    asked: Timestamp,
}

impl Approval {
    pub(super) fn new(
        call: GatedCall,
        question: Question,
        judgement: Judgement,
        screening: Option<Screening>,
        now: Timestamp,
    ) -> Self {
        Self {
            grant_key: call.case.grant_key(&judgement),
            new_hosts: judgement.new_hosts(),
            call,
            question: Arc::new(question),
            screening,
            shown: Shown::default(),
            demands: judgement.decision.demands,
            offer: judgement.offer,
            asked: now,
        }
    }

    pub(super) fn call(&self) -> &GatedCall {
        &self.call
    }

    pub(super) fn call_mut(&mut self) -> &mut GatedCall {
        &mut self.call
    }

    pub(super) fn into_call(self) -> GatedCall {
        self.call
    }

    pub(super) fn question(&self) -> &Arc<Question> {
        &self.question
    }

    pub(super) fn deadline(&self) -> Timestamp {
        self.question.context.decision_required_by
    }

    pub(super) fn asked(&self) -> Timestamp {
        self.asked
    }

    pub(super) fn waited_ms(&self, now: Timestamp) -> u64 {
        u64::try_from(now.duration_since(self.asked).as_millis()).unwrap_or_default()
    }

    pub(super) fn grant_key(&self) -> &str {
        &self.grant_key
    }

    /// What a `request_permissions` would be granted.
    pub(super) fn offer(&self) -> Option<&Offer> {
        self.offer.as_deref()
    }

    pub(super) fn demands(&self) -> &[Demand] {
        &self.demands
    }

    pub(super) fn is_being_screened(&self) -> bool {
        self.screening.is_some()
    }

    pub(super) fn screening(&mut self) -> Option<&mut Screening> {
        self.screening.as_mut()
    }

    pub(super) fn end_screening(&mut self) {
        self.screening = None;
    }

    /// Adds to what the approver is told.
    pub(super) fn add_caution(&mut self, remarks: &str) {
        if !remarks.is_empty() {
            let caution = &mut Arc::make_mut(&mut self.question).caution;
            *caution =
                Some(format!("{} {remarks}", caution.as_deref().unwrap_or_default()).trim().to_owned());
        }
    }

    /// Opens the question on every route that there is.
    pub(super) fn show(&mut self, routes: policy::Approvals) -> Shown {
        let in_band = asker_in_band(&self.call, &self.question.decision, routes);
        let is_exclusive =
            in_band.is_some() && self.call.details.prompt == Prompt::AgentsOwn { is_shared: false };
        // An approver who attaches later should find the question too.
        let out_of_band =
            !is_exclusive && matches!(routes, policy::Approvals::Auto | policy::Approvals::Inbox);
        self.shown = Shown { in_band, out_of_band };
        self.shown
    }

    pub(super) fn shown(&self) -> Shown {
        self.shown
    }

    /// The stream has answered, so there is nothing to withdraw from it.
    pub(super) fn answered_in_band(&mut self) {
        self.shown.in_band = None;
    }

    pub(super) fn forget_asker(&mut self) {
        self.call.asker = None;
    }

    pub(super) fn reviewed(&mut self, session: &super::sessions::Session, judgement: &Judgement) {
        if let Some(screening) = &mut self.screening {
            screening.review(&self.call.case, session, judgement);
        }
        self.demands.clone_from(&judgement.decision.demands);
    }

    /// Checks an answer against what the rules demand of an approver, and `more`. Anyone may deny.
    pub(super) fn admits(&self, answer: &Answer, more: &[Demand], now: Timestamp) -> Result<(), String> {
        self.demands.iter().chain(more).filter(|_| answer.choice != Choice::Deny).try_for_each(|demand| {
            let met = demand.check(answer.identity.as_deref(), self.asked, now);
            met.map_err(|unmet| format!("the call needs {demand}, and {unmet}"))
        })
    }
}
