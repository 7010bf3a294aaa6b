//! The half of the referee that checks decisions and approvals against the model of the policy.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use jiff::Timestamp;

use super::referee::{Call, Referee, Stage};
use super::rules::{Action, MURKY, Rules, SHORTEST_WAIT, WAIT_IN_PROMPT};
use super::world::WORKSPACES;
use crate::gate::MOST_SEARCHES_IN_A_ROW;
use crate::vocabulary::{Advice, CallId, Choice, Decided, Ended, Event};
use countersign_policy::policy::{Approvals, CONNECTION, Mode, Reason, Verdict};

#[derive(Debug, Default)]
pub(super) struct SessionModel {
    workspace: Option<PathBuf>,
    mode: Mode,
    granted: BTreeSet<Action>,
    has_expired: bool,
}

#[derive(Debug)]
pub(super) struct Approval {
    deadline: Timestamp,
    /// The first answer of each hook, and of the classifier.
    advice: BTreeMap<String, Advice>,
    hooks: usize,
    pub(super) has_ended: bool,
}

impl Referee {
    pub(super) fn event(&mut self, event: &Event) {
        match event {
            Event::SessionStarted { session, workspace, mode, .. } => {
                let started =
                    SessionModel { workspace: workspace.clone(), mode: *mode, ..SessionModel::default() };
                self.sessions.insert(session.clone(), started);
            }
            Event::ModeChanged { session, mode, .. } => {
                self.sessions.entry(session.clone()).or_default().mode = *mode
            }
            Event::SessionExpired { session, .. } => {
                self.sessions.entry(session.clone()).or_default().has_expired = true
            }
            Event::PermissionAllowed(decided) => self.allowed(decided),
            Event::PermissionAsked(decided) => self.asked(decided),
            Event::ApprovalApproved(ended) => self.approved(ended),
            Event::ApprovalDenied(ended) => self.stopped(ended, "denied"),
            Event::ApprovalCancelled(ended) => self.stopped(ended, "cancelled"),
            Event::ApprovalExpired(ended) => {
                assert!(self.approvals[&ended.id].deadline <= self.now, "invariant 2: it expired early");
                self.stopped(ended, "expired");
            }
            // A tool that ran unasked made no request.
            Event::TaskCancelled { id, .. } if let Some(&call) = self.by_id.get(id) => {
                if self.calls[call].stage == Stage::Committed {
                    self.count("revoked a permit");
                }
                if self.calls[call].stage == Stage::Unjudged && self.calls[call].searches > 0 {
                    self.count("was called off during its search");
                }
                self.calls[call].stop()
            }
            Event::SearchStarted { id, .. } => {
                if self.is_connecting {
                    self.connection_judged(*id);
                }
                if let Some(&call) = self.by_id.get(id) {
                    let call = &mut self.calls[call];
                    call.searches += 1;
                    assert!(call.searches <= MOST_SEARCHES_IN_A_ROW, "invariant 3: {id} is put off for ever");
                    let stage = call.stage;
                    self.count(format!("searched when {stage:?}"));
                }
            }
            Event::PermissionReviewed(decided) if let Some(&call) = self.by_id.get(&decided.id) => {
                self.calls[call].searches = 0
            }
            Event::PolicyUnloaded { .. } => self.count("unloaded a policy"),
            Event::SessionSteered(steering) if steering.revoke_grants => {
                self.sessions.entry(steering.session.clone()).or_default().granted.clear();
            }
            Event::ScreeningAnswered { id, opinion } => {
                self.approvals
                    .get_mut(id)
                    .unwrap()
                    .advice
                    .entry(opinion.by.clone())
                    .or_insert(opinion.verdict);
            }
            Event::ConnectionAdmitted { id, connections } => self.connections_admitted(*id, connections),
            Event::AnswerIgnored { .. } => self.count("ignored answers"),
            _ => {}
        }
    }

    /// A relay may call before its session has a name, and the journal then says nothing of that session yet.
    fn state_of(&self, session: &str) -> Option<(&'static Rules, &SessionModel)> {
        let session = self.sessions.get(session).filter(|_| !session.is_empty())?;
        Some((self.rules[&session.workspace.clone().unwrap_or(WORKSPACES[0].into())], session))
    }

    /// Requires that the policy, or something that a person allowed before, lets the call pass.
    fn check_allowed(&self, id: CallId, session: &str) {
        let call = &self.calls[self.by_id[&id]];
        let Some((rules, session)) = self.state_of(session).filter(|_| !call.is_vague) else { return };
        let is_carried_out =
            self.calls.iter().any(|other| other.action == call.action && other.stage == Stage::Forwarded);
        let may_be_covered = is_carried_out && (call.follows.is_some() || call.session.is_some());
        match rules.verdict(call.action, session.mode) {
            Verdict::Allow => {}
            Verdict::Ask if may_be_covered || session.granted.contains(&call.action) => {}
            _ if call.action.tool == MURKY => {
                panic!("invariant 4: an unreadable command was allowed: {call:?}")
            }
            verdict => panic!("invariant 7: the policy says {verdict} to {call:?}"),
        }
    }

    /// Requires that a call which is being forwarded would still not be denied.
    pub(super) fn check_permit(&self, index: usize) {
        let call = &self.calls[index];
        assert!(call.use_by.is_none_or(|time| self.now <= time), "invariant 8: {call:?} was forwarded late");
        let Some((rules, session)) = call.judged_in.as_deref().and_then(|name| self.state_of(name)) else {
            return;
        };
        assert!(!session.has_expired, "invariant 8: {call:?} outlived its session");
        let is_denied = rules.verdict(call.action, session.mode) == Verdict::Deny;
        assert!(
            !is_denied || call.is_vague || call.is_about_a_tool,
            "invariant 8: {call:?} is denied by now"
        );
    }

    /// The call that a decision is about.
    fn judged(&mut self, decided: &Decided) -> usize {
        if decided.tool == CONNECTION && !self.by_id.contains_key(&decided.id) {
            self.connection_judged(decided.id);
        }
        let index = self.by_id[&decided.id];
        self.calls[index].judged_as.clone_from(&decided.tool);
        self.calls[index].searches = 0;
        index
    }

    fn allowed(&mut self, decided: &Decided) {
        let (index, reason) = (self.judged(decided), decided.decision.reason);
        if !(self.calls[index].is_about_a_tool && reason == Reason::Relayed) {
            self.check_allowed(decided.id, decided.session.as_deref().unwrap());
        }
        assert_eq!(
            self.calls[index].stage,
            Stage::Unjudged,
            "invariant 1: {:?} was allowed",
            self.calls[index]
        );
        assert!(
            !self.calls[index].is_choice || reason != Reason::Bookkeeping,
            "invariant 2: nobody has picked yet"
        );
        (self.calls[index].stage, self.calls[index].judged_in) = (Stage::Allowed, decided.session.clone());
        self.count(format!("allowed by {reason:?}"));
    }

    fn asked(&mut self, decided: &Decided) {
        let index = self.judged(decided);
        let call = &self.calls[index];
        assert_eq!(call.stage, Stage::Unjudged, "invariant 6: {call:?} was asked about");
        // In a gateway, a name may have gone to another server since, whose tool nobody has approved.
        let is_other_server = |tool: &String| {
            tool.starts_with("mcp__") && decided.tool.starts_with("mcp__") && *tool != decided.tool
        };
        let was_asked =
            |earlier: &&Call| earlier.asked_as.as_ref().is_some_and(|tool| !is_other_server(tool));
        if let Some(earlier) = call.follows.map(|earlier| &self.calls[earlier]).filter(was_asked) {
            let is_fresh =
                earlier.forwarded.is_some_and(|(at, era)| era == self.era && self.now < at + SHORTEST_WAIT);
            // Another attempt at the same action may have used up the cover.
            let attempts =
                self.calls.iter().filter(|other| other.action == call.action && other.follows.is_none());
            assert!(!is_fresh || attempts.count() > 1, "invariant 6: a second question about {call:?}");
        }
        let case = decided.case.as_ref().unwrap();
        let rules = self.rules[case.place.workspace.as_ref().unwrap()];
        let settings = rules.policy.settings();
        let is_due = match rules.verdict(call.action, case.mode) {
            Verdict::Ask => case.mode != Mode::DontAsk,
            // A tool that no relay has listed yet is unknown.
            Verdict::Allow => call.is_about_a_tool || call.is_choice,
            Verdict::Deny => false,
        };
        assert!(is_due || call.is_vague, "invariant 7: the policy does not ask about {call:?}");
        let is_screened =
            !settings.hooks.is_empty() || settings.classifier.is_some() && case.mode == Mode::Auto;
        assert!(settings.approvals != Approvals::None || is_screened, "invariant 3: there is nobody to ask");
        let is_in_prompt = self.agent_has_prompt
            && decided.tool != CONNECTION
            && matches!(settings.approvals, Approvals::Auto | Approvals::Client);
        let wait = if is_in_prompt { WAIT_IN_PROMPT } else { settings.approval_timeout };
        let (deadline, hooks) = (self.now + wait, settings.hooks.len());
        let approval = Approval { deadline, advice: BTreeMap::new(), hooks, has_ended: false };
        assert!(self.approvals.insert(decided.id, approval).is_none(), "invariant 6: one id, two questions");
        (self.calls[index].stage, self.calls[index].asked_as) = (Stage::Asked, Some(decided.tool.clone()));
    }

    fn end(&mut self, id: CallId) {
        let approval = self.approvals.get_mut(&id).expect("invariant 2: it ended, but was never asked");
        assert!(!std::mem::replace(&mut approval.has_ended, true), "invariant 2: {id} ended twice");
    }

    fn stopped(&mut self, ended: &Ended, how: &str) {
        self.end(ended.id);
        self.calls[self.by_id[&ended.id]].stop();
        self.count(how);
    }

    fn approved(&mut self, ended: &Ended) {
        self.end(ended.id);
        let (index, approval) = (self.by_id[&ended.id], &self.approvals[&ended.id]);
        let action = self.calls[index].action;
        assert!(self.now < approval.deadline, "invariant 2: it was approved after its deadline");
        assert_eq!(
            self.calls[index].stage,
            Stage::Asked,
            "invariant 2: it was approved after it was called off"
        );
        let state = self.state_of(&ended.session).filter(|_| !self.calls[index].is_vague);
        let is_denied =
            state.is_some_and(|(rules, session)| rules.verdict(action, session.mode) == Verdict::Deny);
        // A yes during a search still has to pass the review, which `check_permit` sees to.
        let is_under_review = self.calls[index].searches > 0;
        assert!(!is_denied || is_under_review, "invariant 7: it was approved, though the policy denies it");
        let by = ended.by.split(':').next().unwrap();
        match by {
            // A result stands for the yes, to whichever prompt about that action is open.
            "client" if self.agent_has_prompt => {
                let ran = self.approves.map(|id| self.calls[self.by_id[&id]].action);
                assert_eq!(ran, Some(action), "invariant 2: nobody said yes");
            }
            "client" | "person" => assert_eq!(self.approves, Some(ended.id), "invariant 2: nobody said yes"),
            "policy" => self.check_allowed(ended.id, &ended.session),
            _ => {
                let said = |advice| approval.advice.values().any(|own| *own == advice);
                let hooks_heard = approval.advice.keys().filter(|by| by.starts_with("hook")).count();
                assert_eq!(
                    approval.advice.get(&ended.by),
                    Some(&Advice::Allow),
                    "invariant 2: it did not say yes"
                );
                assert!(
                    !said(Advice::Failed) && !said(Advice::Deny) && hooks_heard == approval.hooks,
                    "invariant 4: a check was passed over"
                );
                assert_ne!(action.tool, MURKY, "invariant 4: a check allowed an unreadable command");
                let may = |(rules, session): (&Rules, &SessionModel)| {
                    rules.rule_for(action) != Some(Verdict::Ask)
                        && (by == "hook" || session.mode == Mode::Auto)
                };
                assert!(state.is_none_or(may), "invariant 7: the {by} had no say");
            }
        }
        if matches!(ended.choice, Some(Choice::AllowSession | Choice::AllowAlways)) {
            assert_ne!(action.tool, MURKY, "invariant 4: an unreadable command was remembered");
            self.sessions.entry(ended.session.clone()).or_default().granted.insert(action);
        }
        (self.calls[index].stage, self.calls[index].judged_in) =
            (Stage::Allowed, Some(ended.session.clone()));
        self.count(format!("approved by {by}"));
    }
}
