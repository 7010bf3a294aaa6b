//! The end of an approval. Every one leaves through [`Gate::end`], so each ends exactly once.

use std::sync::Arc;

use super::SESSION_OUTLIVES_CALLS;
use super::searching::start_search;
use crate::gate::approvals::Approval;
use crate::gate::permits::Approved;
use crate::gate::{Gate, Outcome, SessionKey};
use crate::vocabulary::{Answer, CallId, Choice, Effect, Ended, Ending, Event, Refusal, Scope};
use countersign_policy::action::Disk;
use countersign_policy::policy::{Decision, Reason, Verdict};

/// Who ended an approval, when no approver did.
const BY_POLICY: &str = "policy";
const BY_PROXY: &str = "proxy";

/// How an approval ends, and who ends it.
pub(super) struct Close<'a> {
    pub(super) ending: Ending,
    pub(super) by: &'a str,
    /// The approver's answer, if one ends it.
    pub(super) answer: Option<&'a Answer>,
    pub(super) reason: Option<&'a str>,
    /// What the caller is told. An approved call has none.
    pub(super) refusal: Option<Decision>,
}

impl<'a> Close<'a> {
    pub(super) fn new(ending: Ending, by: &'a str) -> Self {
        Self { ending, by, answer: None, reason: None, refusal: None }
    }

    pub(super) fn by_proxy(ending: Ending, reason: &'a str) -> Self {
        let refusal = Some(denial(format!("The call was not run: {reason}.")));
        Self { reason: Some(reason), refusal, ..Self::new(ending, BY_PROXY) }
    }

    pub(super) fn by_answer(answer: &'a Answer) -> Self {
        let reason = answer.reason.as_deref();
        let refusal = (answer.choice == Choice::Deny).then(|| match reason {
            Some(reason) => denial(format!("The user denied it: {reason}")),
            None => denial("The user denied it.".to_owned()),
        });
        let ending = if refusal.is_some() { Ending::Denied } else { Ending::Approved };
        Self { ending, by: &answer.by, answer: Some(answer), reason, refusal }
    }

    fn choice(&self) -> Option<Choice> {
        self.answer.map(|answer| answer.choice)
    }

    fn event(&self, approval: &Approval, session: &str, waited_ms: u64) -> Event {
        let remembered = self.choice().and_then(|choice| approval.question().rules_of(choice));
        let ended = Box::new(Ended {
            id: approval.call().id,
            session: session.to_owned(),
            tool: approval.call().case.call.tool.clone(),
            by: self.by.to_owned(),
            identity: self.answer.and_then(|answer| answer.identity.clone()),
            choice: self.choice(),
            reason: self.reason.map(str::to_owned),
            rules: remembered.map(|proposal| proposal.rules).unwrap_or_default(),
            waited_ms,
        });
        match self.ending {
            Ending::Approved => Event::ApprovalApproved(ended),
            Ending::Denied => Event::ApprovalDenied(ended),
            Ending::Cancelled => Event::ApprovalCancelled(ended),
            Ending::Expired => Event::ApprovalExpired(ended),
        }
    }
}

pub(super) fn denial(why: String) -> Decision {
    Decision::builtin(Verdict::Deny, Reason::Approval, why)
}

pub(super) fn must_be_asked_anew(decision: &Decision) -> String {
    format!(
        "it needs approval now for a new reason, so send it again. {}",
        decision.justification.trim_end_matches('.')
    )
}

impl Gate {
    /// Returns the approval's session, if it was still open.
    pub(super) fn end(&mut self, id: CallId, close: Close) -> Option<SessionKey> {
        let approval = self.approvals.remove(id)?;
        let (session, shown) = (approval.call().session, approval.shown());
        if approval.is_being_screened() {
            self.out.effect(Effect::StopScreening(id));
        }
        let name = self.session_name(session).unwrap_or_default();
        self.out.record(close.event(&approval, name, approval.waited_ms(self.now)));
        if let Some(asker) = shown.in_band {
            self.queue.tell(asker, Outcome::Withdraw(id));
        }
        if shown.out_of_band {
            self.out.effect(Effect::Settled(id, close.ending));
        }
        if let Some(decision) = close.refusal {
            let call = approval.call();
            let refusal = Refusal { cancelled: close.ending == Ending::Cancelled, ..call.refusal(decision) };
            self.queue.tell(call.owner, Outcome::Refuse(refusal));
        } else {
            self.note_approval(&approval, close.choice());
            let approved = Approved {
                identity: close.answer.and_then(|answer| answer.identity.clone()),
                asked: approval.asked(),
                answered: self.now,
                deadline: approval.deadline(),
                edited_arguments: close.answer.and_then(|answer| answer.arguments.clone()).map(Arc::new),
            };
            self.allow(approval.into_call(), Some(approved));
        }
        Some(session)
    }

    /// Keeps what follows from a call's approval for later calls.
    fn note_approval(&mut self, approval: &Approval, choice: Option<Choice>) {
        let call = approval.call();
        let Some(session) = self.sessions.get_mut(call.session) else {
            return self.impossible(SESSION_OUTLIVES_CALLS);
        };
        session.note_hosts(call.id, &call.case.call, &approval.new_hosts);
        if let Some(offer) = approval.offer() {
            let scope = if choice == Some(Choice::AllowSession) { Scope::Session } else { Scope::Turn };
            self.out.record(Event::GrantIssued(session.lease(call.id, offer, scope)));
            self.review_session(call.session);
        }
    }

    /// Judges a waiting call again, and ends its approval if the policy no longer asks. The question stays open
    /// during a search, and a yes waits for its end.
    pub(in crate::gate) fn review_approval(&mut self, id: CallId, disk: &dyn Disk) {
        // It may have ended since the review was scheduled.
        let Some(approval) = self.approvals.get_mut(id) else { return };
        // No policy takes the place of the hooks that see every call, and after those it is judged again anyway.
        // So it is after a search.
        if approval.screening().is_some_and(|own| own.is_of_every_call())
            || approval.call().attempts.is_searching()
        {
            return;
        }
        let Some(session) = self.sessions.get(approval.call().session) else {
            return self.impossible(SESSION_OUTLIVES_CALLS);
        };
        let call = approval.call_mut();
        let attempt = call.attempt(disk);
        let Some(judgement) = attempt.run(|disk| call.judge(session, disk)) else {
            call.attempts.search_started(&attempt);
            return start_search(&mut self.out, session, call.case.clone(), &attempt);
        };
        let is_outgrown = call.outgrows_question(&judgement);
        approval.reviewed(session, &judgement);
        let decision = judgement.decision;
        let reviewed =
            approval.call().decided(session, decision.clone(), &judgement.action, attempt.disk.take_facts());
        self.out.record(Event::PermissionReviewed(reviewed));
        let reason = decision.justification.clone();
        let (ending, refusal) = match decision.verdict {
            Verdict::Ask if is_outgrown => return self.cancel(id, &must_be_asked_anew(&decision)),
            Verdict::Ask if approval.is_being_screened() => return self.go_on_screening(id),
            Verdict::Ask => return,
            Verdict::Allow => (Ending::Approved, None),
            Verdict::Deny => (Ending::Denied, Some(decision)),
        };
        self.end(id, Close { reason: Some(&reason), refusal, ..Close::new(ending, BY_POLICY) });
    }

    pub(in crate::gate) fn expire_approvals(&mut self) {
        while let Some(id) = self.approvals.first_due(self.now) {
            self.end(id, Close::by_proxy(Ending::Expired, "nobody answered in time (`approval_timeout`)"));
        }
    }

    /// Calls off a call that has not been forwarded yet. Any other is left alone.
    pub(crate) fn cancel(&mut self, id: CallId, reason: &str) {
        let session = self
            .revoke_permit(Refusal::cancellation(id, reason))
            .or_else(|| self.end(id, Close::by_proxy(Ending::Cancelled, reason)))
            .or_else(|| self.cancel_search(id, reason));
        if let Some(session) = session {
            self.record_cancellation(id, Some(session), reason);
        }
    }

    /// A call's asker has left. It is called off only if it waits for a person.
    pub(crate) fn cancel_if_waiting(&mut self, id: CallId, reason: &str) {
        match self.approvals.get_mut(id) {
            Some(approval) if approval.is_being_screened() => approval.forget_asker(),
            Some(_) => self.cancel(id, reason),
            None => self.searches.forget_asker(id),
        }
    }

    /// Calls off every call of a session that has not been forwarded yet.
    pub(crate) fn cancel_session(&mut self, session: SessionKey, reason: &str) {
        let held =
            self.approvals.of(session).chain(self.permits.of(session)).chain(self.searches.of(session));
        for id in held.collect::<Vec<_>>() {
            self.cancel(id, reason);
        }
    }

    pub(crate) fn record_cancellation(&mut self, id: CallId, session: Option<SessionKey>, reason: &str) {
        self.permits.remove(id);
        let session = session.and_then(|key| self.session_name(key)).unwrap_or_default().to_owned();
        self.out.record(Event::TaskCancelled { id, session, reason: reason.to_owned() });
    }
}
