//! From an allowed call to its permit, and from the permit to the wire.

use bytes::Bytes;

use super::SESSION_OUTLIVES_CALLS;
use super::ending::must_be_asked_anew;
use crate::gate::call::GatedCall;
use crate::gate::permits::Approved;
use crate::gate::queue::Work;
use crate::gate::searches::Stage;
use crate::gate::{Gate, Outcome, Permit, SessionKey};
use crate::vocabulary::{CallId, Event, Peer, Refusal};
use countersign_policy::action::Disk;
use countersign_policy::policy::{Decision, Reason, Verdict};

impl Gate {
    /// Keeps an allowed call's place in the stream. Its permit follows the next commit, unless a review of it is
    /// waiting for a search.
    pub(super) fn allow(&mut self, call: GatedCall, approved: Option<Approved>) {
        if call.attempts.is_searching() {
            return self.searches.insert(call, Stage::Allowed(approved));
        }
        let slot = self.out.reserve(call.id);
        // Other calls may have run while it waited. It is judged again before any further one is, and counted then.
        if approved.is_some() && !call.case.is_repeat && self.policy(Some(call.session)).remembers_calls() {
            self.queue.schedule_first(Work::ReviewPermit(call.id));
        }
        self.permits.add(call, approved, slot);
    }

    /// Whether calls wait for the entries so far to reach the journal.
    pub(crate) fn awaits_commit(&self) -> bool {
        self.permits.awaits_commit()
    }

    /// The entries so far are in the journal, or could not be written. Returns the calls that get their permits.
    pub(crate) fn commit(&mut self, written: Result<(), &str>) -> Vec<CallId> {
        if let Err(cause) = written {
            for id in self.permits.uncommitted() {
                let why = format!("The call cannot be recorded, so it was not run: {cause}");
                let decision = Decision::builtin(Verdict::Deny, Reason::Journal, why);
                self.revoke_permit(Refusal { id, decision, stub: None, cancelled: false });
            }
        }
        let Self { permits, queue, sessions, policies, now, .. } = self;
        let deadline_in = |key| {
            let policy = sessions.get(key).map_or(policies.own(), |session| session.policy());
            now.checked_add(policy.settings().approval_timeout).unwrap_or(jiff::Timestamp::MAX)
        };
        let permitted = permits.uncommitted();
        for (owner, permit) in permits.commit(deadline_in) {
            queue.tell(owner, Outcome::Permit(permit.id, permit));
        }
        permitted
    }

    /// Sends what makes a gated call happen. There is no other way to.
    pub(crate) fn forward(&mut self, permit: Permit, to: Peer, line: Bytes) {
        if self.permits.remove(permit.id).is_some() {
            self.out.send_permitted(permit, to, line);
        } else {
            self.impossible("no call is forwarded with a revoked permit");
        }
    }

    /// Ends a permit without sending a message: it was for a connection, or a gateway has answered the call itself.
    pub(crate) fn use_permit(&mut self, permit: Permit) {
        self.permits.remove(permit.id);
    }

    #[cfg(test)]
    pub(crate) fn unused_permits(&self) -> Vec<CallId> {
        self.permits.ids()
    }

    /// Takes a permit back, and tells its holder why. Returns the call's session, if the permit was unused.
    pub(super) fn revoke_permit(&mut self, refusal: Refusal) -> Option<SessionKey> {
        let call = self.permits.remove(refusal.id)?;
        self.queue.withhold_permit(call.id);
        self.queue.tell(call.owner, Outcome::Refuse(refusal));
        Some(call.session)
    }

    pub(in crate::gate) fn expire_permits(&mut self) {
        for id in self.permits.due(self.now) {
            self.cancel(id, "it was allowed, but not carried out in time (`approval_timeout`)");
        }
    }

    pub(super) fn review_permits(&mut self, session: SessionKey) {
        self.queue.schedule(self.permits.of(session).map(Work::ReviewPermit));
    }

    /// Judges an allowed call again, and takes its permit back if it would not get one now.
    pub(in crate::gate) fn review_permit(&mut self, id: CallId, real_disk: &dyn Disk) {
        // It may have been used since the review was scheduled.
        let Some(call) = self.permits.call_mut(id) else { return };
        let Some(session) = self.sessions.get(call.session) else {
            return self.impossible(SESSION_OUTLIVES_CALLS);
        };
        let attempt = call.attempt(real_disk);
        let Some(judgement) = attempt.run(|disk| call.judge(session, disk)) else {
            return self.search_for_permit(id, &attempt);
        };
        let (decision, is_outgrown) = (judgement.decision.clone(), call.outgrows_question(&judgement));
        let (key, refusal) = (call.session, call.refusal(decision.clone()));
        self.out.record(Event::PermissionReviewed(call.decided(
            session,
            decision,
            &judgement.action,
            attempt.disk.take_facts(),
        )));
        let was_approved = !is_outgrown && self.permits.was_approved(id, &refusal.decision.demands);
        match refusal.decision.verdict {
            verdict if verdict == Verdict::Allow || verdict == Verdict::Ask && was_approved => {
                self.permits
                    .call_mut(id)
                    .into_iter()
                    .for_each(|call| call.note_run(session, &judgement, real_disk));
            }
            Verdict::Allow | Verdict::Ask => self.cancel(id, &must_be_asked_anew(&refusal.decision)),
            Verdict::Deny => {
                self.revoke_permit(refusal);
                self.record_cancellation(id, Some(key), "it had been allowed, but is denied now");
            }
        }
    }
}
