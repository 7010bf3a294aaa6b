//! A decision that needs a long look at the disk is put off until the runtime has taken that look, off its loop.

use std::sync::Arc;

use crate::gate::call::GatedCall;
use crate::gate::queue::Work;
use crate::gate::{Gate, Outcome, SessionKey};
use crate::vocabulary::{CallId, Effect, Event, Refusal, SearchTask};
use countersign_policy::action::Facts;
use countersign_policy::policy::Reason;

/// Of one session at a time.
const MOST_SEARCHES: usize = 1024;

impl Gate {
    /// `known` is what the decision had learned when it was cut short.
    pub(super) fn search_for(&mut self, mut call: GatedCall, known: Facts) {
        let (id, session) = (call.id, Some(call.session));
        self.out.record(Event::SearchStarted { id, facts: Box::new(Facts::cut_short(&id)) });
        if self.searches.of(call.session).count() >= MOST_SEARCHES {
            if call.details.has_run {
                return;
            }
            let why = format!("{MOST_SEARCHES} calls are waiting for a search of the disk already.");
            let refusal = self.refuse(id, session, &call.case.call.tool, Reason::Limit, why);
            return self.queue.tell(call.owner, Outcome::Refuse(refusal));
        }
        let (case, policy, mode) = (call.case.clone(), self.policy(session).clone(), self.mode(session));
        self.out.effect(Effect::Search(Box::new(SearchTask { id, case, policy, mode, known })));
        call.details.was_searched_for = true;
        self.searches.insert(call);
    }

    /// The call is judged anew, by the policy and the mode as they are by now.
    pub(crate) fn search_ended(&mut self, id: CallId) {
        if let Some(mut call) = self.searches.remove(id) {
            Arc::make_mut(&mut call.case).mode = self.mode(Some(call.session));
            self.queue.schedule([Work::JudgeAgain(call)]);
        }
    }

    pub(crate) fn is_searching_for(&self, id: CallId) -> bool {
        self.searches.get(id).is_some_and(|call| !call.details.has_run)
    }

    /// Returns the call's session, if it still waited for its search.
    pub(super) fn cancel_search(&mut self, id: CallId, reason: &str) -> Option<SessionKey> {
        let call = self.is_searching_for(id).then(|| self.searches.remove(id))??;
        self.queue.tell(call.owner, Outcome::Refuse(Refusal::cancellation(id, reason)));
        Some(call.session)
    }
}
