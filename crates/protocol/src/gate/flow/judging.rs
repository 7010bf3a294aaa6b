//! From a submitted call to a journalled decision.

use super::SESSION_OUTLIVES_CALLS;
use crate::gate::call::GatedCall;
use crate::gate::screening::Screening;
use crate::gate::{Gate, Outcome, Prompt, Request, SessionKey};
use crate::vocabulary::{CallId, Decided, Event, Refusal, RefusalName, headline};
use countersign_policy::action::{Disk, Facts};
use countersign_policy::policy::{CONNECTION, Decision, Judgement, Mode, Reason, Verdict};

impl Gate {
    pub(in crate::gate) fn judge(&mut self, request: Request, disk: &dyn Disk) {
        let Some(session) = self.sessions.get(request.session).filter(|session| !session.has_expired())
        else {
            let refusal = self.refuse_sessionless(request.id, Some(request.session), &request.call.tool);
            return self.queue.tell(request.owner, Outcome::Refuse(refusal));
        };
        let call = GatedCall::new(request, session);
        self.decide(call, disk);
    }

    pub(in crate::gate) fn decide(&mut self, mut call: GatedCall, real_disk: &dyn Disk) {
        let Some(session) = self.sessions.get(call.session) else {
            return self.impossible(SESSION_OUTLIVES_CALLS);
        };
        let attempt = call.attempt(real_disk);
        let judged = attempt.run(|disk| {
            let judgement = call.judge(session, disk);
            // No rule would settle a doubt, so none is proposed.
            let proposal =
                (judgement.decision.verdict == Verdict::Ask && call.case.doubt.is_none()).then(|| {
                    session.policy().propose(
                        &call.case.call,
                        &call.case.context(session.mode()),
                        &judgement,
                        disk,
                    )
                });
            (judgement, proposal.flatten())
        });
        let Some((mut judgement, proposal)) = judged else { return self.search_for(call, &attempt) };
        let first_screening =
            Screening::of_every_call(&call, session).filter(|_| judgement.decision.verdict != Verdict::Deny);
        if first_screening.is_none() && call.take_handoff(&judgement.decision, &attempt.disk) {
            judgement = call.judge(session, &attempt.disk);
        }
        let as_judged = |call: &GatedCall| {
            call.decided(session, judgement.decision.clone(), &judgement.action, attempt.disk.take_facts())
        };
        let decision = match judgement.decision.verdict {
            _ if first_screening.is_some() => match self.lack_of_room(&call, session, &judgement.decision) {
                Some(denial) => denial,
                None => {
                    self.out.record(Event::PermissionScreened(as_judged(&call)));
                    return self.ask(call, judgement, None, first_screening);
                }
            },
            Verdict::Allow => {
                let decided = as_judged(&call);
                call.note_run(session, &judgement, real_disk);
                self.out.record(Event::PermissionAllowed(decided));
                self.note_call(&call);
                return self.allow(call, None);
            }
            Verdict::Deny => judgement.decision.clone(),
            Verdict::Ask => {
                let screening = Screening::of(&call, session, &judgement);
                let obstacle =
                    self.obstacle_to_asking(&call, session, &judgement.decision, proposal.as_ref());
                // A hook can answer even when there is no person to ask.
                match obstacle.filter(|denial| denial.reason != Reason::NobodyToAsk || screening.is_none()) {
                    Some(denial) => denial,
                    None => {
                        let decided = as_judged(&call);
                        // After a yes in the agent's own prompt, the call runs before the proxy hears of it.
                        if matches!(call.details.prompt, Prompt::AgentsOwn { .. }) {
                            call.note_run(session, &judgement, real_disk);
                        }
                        self.out.record(Event::PermissionAsked(decided));
                        self.note_call(&call);
                        return self.ask(call, judgement, proposal, screening);
                    }
                }
            }
        };
        self.out.record(Event::PermissionDenied(call.decided(
            session,
            decision.clone(),
            &judgement.action,
            attempt.disk.take_facts(),
        )));
        self.note_call(&call);
        self.queue.tell(call.owner, Outcome::Refuse(call.refusal(decision)));
    }

    pub(in crate::gate) fn judge_afterwards(&mut self, mut request: Request, disk: &dyn Disk) {
        request.details.has_run = true;
        if let Some(session) = self.sessions.get(request.session) {
            self.decide_afterwards(GatedCall::new(request, session), disk);
        }
    }

    /// The call is recorded at once, since its session may close before a search ends. A search adds a review.
    pub(in crate::gate) fn decide_afterwards(&mut self, mut call: GatedCall, real_disk: &dyn Disk) {
        let Some(session) = self.sessions.get(call.session) else { return };
        let is_first = call.attempts.is_first();
        let attempt = call.attempt(real_disk);
        let Judgement { decision, trace, action, .. } = call.judge(session, &attempt.disk);
        let decided = call.decided(session, decision.clone(), &action, attempt.disk.facts());
        if is_first {
            call.case.note_run(&trace, real_disk.history());
        }
        self.out.record(if is_first {
            Event::ToolUnasked(decided)
        } else {
            Event::PermissionReviewed(decided)
        });
        if is_first && decision.verdict != Verdict::Deny && attempt.needs_search() {
            return self.search_for(call, &attempt);
        }
        // Agents also report things that are no tool calls, so an unknown tool counts only if a rule names it.
        let is_mere_guess = call.case.stub().is_some() && decision.matched_rule_id.is_none();
        if decision.verdict == Verdict::Deny && !is_mere_guess {
            let (session, headline, refusal) =
                (call.session, headline(&call.case.call), call.refusal(decision));
            self.queue.tell(call.owner, Outcome::Violation { session, headline, refusal });
        }
    }

    /// Keeps a message of the user's, if a classifier could come to need it.
    pub(crate) fn note_message(&mut self, key: SessionKey, text: impl FnOnce() -> String) {
        if let Some(transcript) = self.transcript(key) {
            transcript.add_message(&text());
        }
    }

    fn note_call(&mut self, call: &GatedCall) {
        // An agent's connections to its model would crowd out its calls.
        if let Some(transcript) = self.transcript(call.session).filter(|_| call.owner.carries_tool_calls()) {
            transcript.add_call(&call.case.call);
        }
    }

    fn transcript(&mut self, key: SessionKey) -> Option<&mut crate::vocabulary::Transcript> {
        let session = self.sessions.get_mut(key)?;
        session.policy().settings().classifier.is_some().then_some(&mut session.history.transcript)
    }

    /// Denies a call without consulting the policy.
    pub(crate) fn refuse(
        &mut self,
        id: CallId,
        session: Option<SessionKey>,
        tool: &str,
        reason: Reason,
        why: impl Into<String>,
    ) -> Refusal {
        self.record_refusal(id, session, tool, Decision::builtin(Verdict::Deny, reason, why))
    }

    fn record_refusal(
        &mut self,
        id: CallId,
        session: Option<SessionKey>,
        tool: &str,
        decision: Decision,
    ) -> Refusal {
        self.out.record(Event::PermissionDenied(Box::new(Decided {
            id,
            session: session.and_then(|key| self.session_name(key)).map(str::to_owned),
            tool: tool.to_owned(),
            subject: None,
            subagents: Vec::new(),
            decision: decision.clone(),
            refusal: Some(RefusalName::of(decision.reason)),
            caution: None,
            bypass_mode: session.is_some() && self.mode(session) == Mode::BypassPermissions,
            touches: Default::default(),
            facts: Facts::default(),
            case: None,
        })));
        Refusal { id, decision, stub: None, cancelled: false }
    }

    /// Denies a connection that was allowed, for the address that its host has turned out to have.
    pub(crate) fn refuse_connection(
        &mut self,
        id: CallId,
        session: SessionKey,
        host: &str,
        why: String,
    ) -> Refusal {
        let decision = Decision::builtin(Verdict::Deny, Reason::Network, why);
        self.record_refusal(
            id,
            Some(session),
            CONNECTION,
            Decision { network_destination: Some(host.to_owned()), ..decision },
        )
    }

    pub(crate) fn refuse_sessionless(
        &mut self,
        id: CallId,
        session: Option<SessionKey>,
        tool: &str,
    ) -> Refusal {
        let why = match session {
            Some(key) if self.has_expired(key) => "The session has expired (`session_ttl`). Start a new one.",
            _ => "The call belongs to no open session. Start a session first.",
        };
        self.refuse(id, session, tool, Reason::NoSession, why)
    }

    /// What the caller gets in place of a result that came after its session expired.
    pub(crate) fn discard_if_expired(&mut self, id: CallId, session: SessionKey) -> Option<Refusal> {
        let name = self.sessions.get(session).filter(|session| session.has_expired())?.name().to_owned();
        self.out.record(Event::SessionExpired { session: name, id: Some(id) });
        let why = "The session expired (`session_ttl`) while the call ran, so its result was discarded.";
        let decision = Decision::builtin(Verdict::Deny, Reason::NoSession, why);
        Some(Refusal { id, decision, stub: None, cancelled: false })
    }
}
