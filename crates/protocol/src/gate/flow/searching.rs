//! A decision that needs a long look at the disk is put off until the runtime has taken that look, off its loop.

use std::sync::Arc;

use super::SESSION_OUTLIVES_CALLS;
use crate::gate::attempt::Attempt;
use crate::gate::call::GatedCall;
use crate::gate::queue::Work;
use crate::gate::searches::Stage;
use crate::gate::sessions::Session;
use crate::gate::{Gate, Outbox, Outcome, SessionKey};
use crate::vocabulary::{CallId, Case, Effect, Event, Refusal, SearchTask};
use countersign_policy::policy::Reason;

/// Of one session at a time.
const MOST_SEARCHES: usize = 1024;

/// Has the runtime answer what `attempt` could not, about `case`.
pub(super) fn start_search(out: &mut Outbox, session: &Session, case: Arc<Case>, attempt: &Attempt) {
    let (id, mode, known) = (case.id, session.mode(), attempt.disk.take_facts());
    let policies = std::iter::once(session.policy()).chain(session.leases().policy()).cloned().collect();
    out.record(Event::SearchStarted { id, facts: attempt.as_cut_short() });
    out.effect(Effect::Search(Box::new(SearchTask { id, case, policies, mode, known })));
}

impl Gate {
    /// Puts off a call that has had no decision yet.
    pub(super) fn search_for(&mut self, call: GatedCall, attempt: &Attempt) {
        let (id, key) = (call.id, call.session);
        if self.searches.of(key).count() < MOST_SEARCHES {
            return self.put_off(call, Stage::Undecided, attempt);
        }
        self.out.record(Event::SearchStarted { id, facts: attempt.as_cut_short() });
        if !call.details.has_run {
            let why = format!("{MOST_SEARCHES} calls are waiting for a search of the disk already.");
            let refusal = self.refuse(id, Some(key), &call.case.call.tool, Reason::Limit, why);
            self.queue.tell(call.owner, Outcome::Refuse(refusal));
        }
    }

    /// A permit that has not been handed out waits for the search. Any other could be used meanwhile, so it ends.
    pub(super) fn search_for_permit(&mut self, id: CallId, attempt: &Attempt) {
        match self.permits.withhold(id) {
            Some((call, approved)) => self.put_off(call, Stage::Allowed(approved), attempt),
            None => {
                self.out.record(Event::SearchStarted { id, facts: attempt.as_cut_short() });
                self.cancel(id, "it had been allowed, but has to be judged again");
            }
        }
    }

    fn put_off(&mut self, mut call: GatedCall, stage: Stage, attempt: &Attempt) {
        let Some(session) = self.sessions.get(call.session) else {
            return self.impossible(SESSION_OUTLIVES_CALLS);
        };
        start_search(&mut self.out, session, call.case.clone(), attempt);
        call.attempts.search_started(attempt);
        self.searches.insert(call, stage);
    }

    /// The call is judged anew, by the policy and the mode as they are by now.
    pub(crate) fn search_ended(&mut self, id: CallId) {
        if let Some(approval) = self.approvals.get_mut(id) {
            approval.call_mut().attempts.search_ended();
            self.queue.schedule([Work::ReviewApproval(id)]);
        } else if let Some((mut call, stage)) = self.searches.remove(id) {
            call.attempts.search_ended();
            match stage {
                Stage::Undecided => {
                    Arc::make_mut(&mut call.case).mode = self.mode(Some(call.session));
                    self.queue.schedule([Work::JudgeAgain(call)]);
                }
                Stage::Allowed(approved) => {
                    self.queue.schedule_first(Work::ReviewPermit(id));
                    self.permits.add(call, approved, self.out.reserve(id));
                }
            }
        }
    }

    pub(crate) fn is_searching_for(&self, id: CallId) -> bool {
        self.searches.get(id).is_some_and(|call| !call.details.has_run)
    }

    /// Returns the call's session, if it still waited for its search.
    pub(super) fn cancel_search(&mut self, id: CallId, reason: &str) -> Option<SessionKey> {
        let (call, _) = self.is_searching_for(id).then(|| self.searches.remove(id))??;
        self.queue.tell(call.owner, Outcome::Refuse(Refusal::cancellation(id, reason)));
        Some(call.session)
    }
}
