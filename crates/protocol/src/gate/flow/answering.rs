//! What approvers say: answers, edited arguments, and changes to a session.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::SESSION_OUTLIVES_CALLS;
use super::ending::Close;
use super::searching::start_search;
use crate::gate::call::GatedCall;
use crate::gate::queue::Work;
use crate::gate::sessions::Session;
use crate::gate::{Gate, Outcome, SessionKey};
use crate::vocabulary::{
    Answer, CallId, CallKind, Choice, Effect, Ending, Event, Receipt, Steering, explanation,
};
use countersign_policy::action::Disk;
use countersign_policy::policy::{Judgement, Mode, Reason, Verdict};
use countersign_policy::text::{printable, shortened};

/// The approver on the stream itself.
const BY_CLIENT: &str = "client";

impl Gate {
    /// The stream's answer: the name of a choice, or what is wrong with the answer.
    pub(crate) fn answer_in_band(&mut self, id: CallId, named: Result<&str, &str>) {
        let Some(approval) = self.approvals.get_mut(id) else { return self.ignore_late(Some(id)) };
        approval.answered_in_band();
        let offered =
            |name| approval.question().choice_named(name).ok_or("it chose something that was not offered");
        match named.and_then(offered) {
            Ok(choice) => drop(self.answer(id, &Answer::new(choice, BY_CLIENT))),
            Err(fault) => {
                let session = approval.call().session;
                let reason = format!("the client's answer was not valid: {fault}");
                self.out.record(Event::AnswerIgnored { id: Some(id), reason: reason.clone() });
                // A request has one response, so unless someone else can answer, nobody ever will.
                if !self.approvals.waits_out_of_band(self.policy(Some(session)).settings().approvals) {
                    self.end(id, Close::by_proxy(Ending::Denied, &reason));
                }
            }
        }
    }

    /// The person said no on the stream, as far as can be told.
    pub(crate) fn deny_in_band(&mut self, id: CallId, reason: &str) {
        if let Some(approval) = self.approvals.get_mut(id) {
            approval.answered_in_band();
        }
        self.answer(id, &Answer::new(Choice::Deny, BY_CLIENT).because(reason));
    }

    /// The person closed the question without answering it.
    pub(crate) fn dismiss(&mut self, id: CallId) {
        let Some(approval) = self.approvals.get_mut(id) else { return self.ignore_late(Some(id)) };
        approval.answered_in_band();
        let close = Close::by_proxy(Ending::Cancelled, "the question was dismissed");
        self.end(id, Close { by: BY_CLIENT, ..close });
    }

    pub(crate) fn answer_out_of_band(&mut self, id: CallId, answer: &Answer, disk: &dyn Disk) -> Receipt {
        if let Some(arguments) = answer.arguments.as_ref().filter(|_| self.question(id).is_some())
            && let Err(reason) = self.judge_edit(id, answer, arguments, disk)
        {
            return self.decline(id, reason);
        }
        self.answer(id, answer)
    }

    /// The receipt for an accepted answer, once what follows from it is done. A limit may have been reached meanwhile.
    pub(crate) fn receipt_after_review(&self, id: CallId) -> Receipt {
        match self.out.last_review_of(id).filter(|decision| decision.verdict == Verdict::Deny) {
            Some(denial) => {
                Receipt::Declined(format!("the policy denies the call by now. {}", explanation(denial)))
            }
            None => Receipt::Accepted,
        }
    }

    pub(crate) fn ignore_late(&mut self, id: Option<CallId>) {
        self.out.record(Event::AnswerIgnored { id, reason: "no such question is open".to_owned() });
    }

    fn decline(&mut self, id: CallId, reason: String) -> Receipt {
        self.out.record(Event::AnswerIgnored { id: Some(id), reason: reason.clone() });
        Receipt::Declined(reason)
    }

    fn answer(&mut self, id: CallId, answer: &Answer) -> Receipt {
        let Some(approval) = self.approvals.get(id).filter(|approval| !approval.is_being_screened()) else {
            self.ignore_late(Some(id));
            return Receipt::Late;
        };
        if !approval.question().choices.contains(&answer.choice) {
            return self.decline(id, format!("`{}` was not offered", answer.choice.name()));
        }
        if let Err(reason) = approval.admits(answer, &[], self.now) {
            return self.decline(id, reason);
        }
        let (key, question) = (approval.call().session, approval.question().clone());
        let (grant_key, demands) = (approval.grant_key().to_owned(), approval.demands().to_vec());
        let (case, is_under_review) = (approval.call().case.clone(), approval.call().attempts.is_searching());
        self.end(id, Close::by_answer(answer));
        let Some(session) = self.sessions.get_mut(key) else {
            self.impossible(SESSION_OUTLIVES_CALLS);
            return Receipt::Accepted;
        };
        if answer.choice != Choice::Deny {
            session.grants.note_met(id, &demands);
            session.history.end_run_of_blocks();
        }
        if let Some(rules) = question.rules_of(answer.choice) {
            self.out.effect(Effect::Remember(rules));
            session.grants.end_at_reload(grant_key.clone());
        }
        // An "always" gets a grant too, for the moment until its rules are in force. A request for permissions gets
        // a lease and no grant, so that it is asked about again once the lease is revoked. Nor does a call under
        // review get one, which would cover whatever the review finds.
        if matches!(answer.choice, Choice::AllowSession | Choice::AllowAlways | Choice::AllowEditsAlways)
            && question.decision.reason != Reason::PermissionRequest
            && !is_under_review
        {
            let is_same =
                |id: &CallId| self.approvals.get(*id).is_some_and(|other| other.grant_key() == grant_key);
            self.queue.schedule(self.approvals.of(key).filter(is_same).map(Work::ReviewApproval));
            session.grants.add(grant_key, &case.call);
        }
        if answer.choice == Choice::AllowEditsSession {
            self.switch_mode(key, Mode::AcceptEdits);
        }
        Receipt::Accepted
    }

    /// Whether an approver out of band may replace a waiting call's arguments.
    pub fn is_editable(&self, id: CallId) -> bool {
        self.approvals.get(id).is_some_and(|approval| {
            approval.call().owner.takes_edits()
                && approval.offer().is_none()
                // Those hooks would not see the new arguments.
                && approval.call().details.past_every_hook.is_none()
                && matches!(approval.call().case.call_kind, CallKind::Ordinary | CallKind::Stub(_))
        })
    }

    /// An edit that the policy would ask about passes, since the approver wrote it. One that needs a search is judged
    /// again after that, before it gets its permit.
    fn judge_edit(
        &mut self,
        id: CallId,
        answer: &Answer,
        arguments: &Map<String, Value>,
        disk: &dyn Disk,
    ) -> Result<(), String> {
        let is_editable = self.is_editable(id);
        let (session, approval) = (self.approvals.get_mut(id).filter(|_| is_editable))
            .and_then(|approval| Some((self.sessions.get(approval.call().session)?, approval)))
            .ok_or("only the arguments of an MCP tool call can be edited")?;
        if answer.choice != Choice::AllowOnce {
            return Err("an edited call can only be allowed once".to_owned());
        }
        let asked = approval.call_mut();
        let (case, attempt) = (Arc::new(asked.case.with_arguments(arguments)), asked.attempt(disk));
        let edited = GatedCall { case, details: asked.details.clone(), ..*asked };
        let judgement = edited.judge(session, &attempt.disk);
        let is_outgrown = edited.outgrows_question(&judgement);
        let Judgement { decision, action, .. } = judgement;
        let verdict = match decision.verdict {
            Verdict::Deny => Err(format!("the policy denies the edited call. {}", explanation(&decision))),
            // What a rule demands of the approver is not known before the search.
            _ if attempt.needs_search() => Ok(()),
            _ if is_outgrown => {
                Err(format!("the edited call needs a question of its own. {}", explanation(&decision)))
            }
            Verdict::Ask | Verdict::Allow => approval.admits(answer, &decision.demands, self.now),
        };
        let mut facts = attempt.disk.facts();
        if attempt.needs_search() {
            facts.merge(&attempt.as_cut_short());
        }
        self.out.record(Event::PermissionReviewed(edited.decided(session, decision, &action, facts)));
        if verdict.is_ok() && attempt.needs_search() && !edited.attempts.is_searching() {
            approval.call_mut().attempts.search_started(&attempt);
            start_search(&mut self.out, session, edited.case, &attempt);
        }
        verdict
    }

    pub(crate) fn revoke_lease(&mut self, id: CallId) -> Receipt {
        let holds_it = |session: &Session| session.leases().active().iter().any(|lease| lease.id == id);
        let Some(&key) = self.sessions.keys_where(holds_it).first() else {
            return Receipt::Declined("the grant has ended already".to_owned());
        };
        self.end_leases(key, "it was revoked", |lease| lease.id == id);
        Receipt::Accepted
    }

    pub(crate) fn steer(&mut self, steering: &Steering) -> Receipt {
        let named =
            self.sessions.keys_where(|session| !session.has_expired() && session.name() == steering.session);
        let Some((key, session)) = named.first().and_then(|&key| Some((key, self.sessions.get_mut(key)?)))
        else {
            let name = shortened(&steering.session, 200);
            return Receipt::Declined(format!("no session `{}` is open", printable(&name)));
        };
        if let Some(mode) = steering.mode.filter(|mode| !session.policy().permits_mode(*mode)) {
            return Receipt::Declined(mode.why_unavailable());
        }
        if steering.revoke_grants {
            session.grants.revoke_all();
            self.review_permits(key);
            self.end_leases(key, "it was revoked", |_| true);
        }
        if let Some(mode) = steering.mode {
            self.switch_mode(key, mode);
        }
        Receipt::Accepted
    }

    /// Sets a mode that did not come from the session's own stream, which has to be told.
    fn switch_mode(&mut self, key: SessionKey, mode: Mode) {
        if self.set_mode(key, mode)
            && let Some(session) = self.sessions.get(key)
        {
            self.queue.tell(session.owner, Outcome::PolicyChanged(key));
        }
    }
}
