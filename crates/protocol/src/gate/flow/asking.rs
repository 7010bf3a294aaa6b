//! From a decision to ask to a question that a person sees, by way of the hooks and the classifier.

use std::sync::Arc;
use std::time::Duration;

use super::SESSION_OUTLIVES_CALLS;
use super::ending::{Close, denial};
use crate::gate::approvals::{Approval, asker_in_band};
use crate::gate::call::GatedCall;
use crate::gate::context::permission_context;
use crate::gate::queue::Work;
use crate::gate::screening::{Heard, Screening, Step};
use crate::gate::sessions::Session;
use crate::gate::{CallDetails, Gate, Outcome, Prompt};
use crate::vocabulary::{
    CallId, Case, Choice, Effect, Ending, Event, Opinion, Question, ScreeningKind, ScreeningTask, explanation,
};
use countersign_policy::action::Call;
use countersign_policy::policy::{self, Decision, Judgement, Mode, Policy, Proposal, Reason, Verdict};
use countersign_policy::text::shortened;

/// A yes in an agent's own prompt is known only from the call's result, so a short deadline could pass while it runs.
const TIME_IN_AGENTS_PROMPT: Duration = Duration::from_secs(12 * 60 * 60);

impl Gate {
    pub(crate) fn set_approver_attached(&mut self, is_attached: bool) {
        self.approvals.set_approver_attached(is_attached);
    }

    /// The question of a call that still waits.
    pub fn question(&self, id: CallId) -> Option<&Arc<Question>> {
        self.approvals.get(id).map(Approval::question)
    }

    /// A waiting call, and its session's agent.
    pub fn asked_by(&self, id: CallId) -> Option<(&Arc<Case>, &str)> {
        let call = self.approvals.get(id)?.call();
        Some((&call.case, &self.sessions.get(call.session)?.agent))
    }

    pub(crate) fn case(&self, id: CallId) -> Option<&Case> {
        self.approvals.get(id).map(|approval| approval.call().case.as_ref())
    }

    pub fn details(&self, id: CallId) -> Option<&CallDetails> {
        self.approvals.get(id).map(|approval| &approval.call().details)
    }

    /// The denial that takes a question's place when it cannot be put.
    pub(super) fn obstacle_to_asking(
        &self,
        call: &GatedCall,
        session: &Session,
        asked: &Decision,
        proposal: Option<&Proposal>,
    ) -> Option<Decision> {
        let routes = session.policy().settings().approvals;
        self.lack_of_room(call, session, asked)
            .or_else(|| self.lack_of_approver(call, routes, asked, proposal))
    }

    pub(super) fn lack_of_room(
        &self,
        call: &GatedCall,
        session: &Session,
        asked: &Decision,
    ) -> Option<Decision> {
        let limit = session.policy().settings().limits.pending_approvals;
        if self.approvals.of(call.session).len() < limit {
            return None;
        }
        let justification =
            format!("{limit} calls are waiting for approval already (`limits.pending_approvals`).");
        Some(Decision { verdict: Verdict::Deny, reason: Reason::Limit, justification, ..asked.clone() })
    }

    fn lack_of_approver(
        &self,
        call: &GatedCall,
        routes: policy::Approvals,
        asked: &Decision,
        proposal: Option<&Proposal>,
    ) -> Option<Decision> {
        let is_pointed_out = call.details.prompt == Prompt::PointerToInbox
            && routes == policy::Approvals::Auto
            && asked.demands.is_empty();
        let is_possible = asker_in_band(call, asked, routes).is_some()
            || is_pointed_out
            || self.approvals.waits_out_of_band(routes);
        (!is_possible).then(|| Decision {
            verdict: Verdict::Deny,
            reason: Reason::NobodyToAsk,
            justification: nobody_to_ask(
                &call.case.call,
                self.policy(Some(call.session)).settings(),
                routes,
                asked,
                proposal,
            ),
            ..asked.clone()
        })
    }

    pub(super) fn ask(
        &mut self,
        mut call: GatedCall,
        judgement: Judgement,
        proposal: Option<Proposal>,
        mut screening: Option<Screening>,
    ) {
        let Some(session) = self.sessions.get(call.session) else {
            return self.impossible(SESSION_OUTLIVES_CALLS);
        };
        let settings = session.policy().settings();
        let is_in_agents_prompt = matches!(call.details.prompt, Prompt::AgentsOwn { .. })
            && asker_in_band(&call, &judgement.decision, settings.approvals).is_some();
        call.details.guarded_when_asked =
            (!is_in_agents_prompt).then(|| judgement.guarded_reached().cloned().collect());
        let deadline = self.after(match is_in_agents_prompt {
            true => TIME_IN_AGENTS_PROMPT,
            false => settings.approval_timeout.min(call.details.longest_wait.unwrap_or(Duration::MAX)),
        });
        let workspace = call.case.place.workspace.as_deref();
        let is_edit = !session.is_shared
            && workspace.is_some_and(|workspace| judgement.is_plain_edit(&call.case.call, workspace));
        let offers = [
            Some(Choice::AllowOnce),
            (judgement.grantable() && !session.is_shared).then_some(Choice::AllowSession),
            proposal.as_ref().map(|_| Choice::AllowAlways),
            (is_edit && session.mode() != Mode::Contained).then_some(Choice::AllowEditsSession),
            (is_edit && proposal.is_some()).then_some(Choice::AllowEditsAlways),
            Some(Choice::Deny),
        ];
        let question = Question {
            id: call.id,
            context: permission_context(&call, session, &judgement, deadline),
            decision: judgement.decision.clone(),
            choices: offers.into_iter().flatten().collect(),
            proposal,
            stub: call.case.stub(),
            subagents: call.case.subagents.clone(),
            caution: call.details.caution.clone(),
        };
        let (id, owner) = (call.id, call.owner);
        let is_question = !screening.as_ref().is_some_and(Screening::is_of_every_call);
        let hooks = screening.as_mut().map(|own| (own.begin(&call.case.call), own.policy().clone()));
        let approval = Approval::new(call, question, judgement, screening, self.now);
        if let Some((hooks, policy)) = &hooks {
            for hook in hooks {
                self.out.effect(task(&approval, hook.clone(), policy));
            }
        }
        self.approvals.insert(approval);
        match hooks {
            Some(_) => self.go_on_screening(id),
            None => self.show(id),
        }
        if is_question && self.question(id).is_some() {
            self.queue.tell(owner, Outcome::Waiting(id));
        }
    }

    /// A hook or the classifier has answered.
    pub(crate) fn screened(&mut self, id: CallId, opinion: &Opinion) {
        let heard = self.approvals.get_mut(id).and_then(|approval| {
            let session = self.sessions.get_mut(approval.call().session)?;
            Some(approval.screening()?.hear(opinion, session.mode(), &mut session.history))
        });
        match heard.unwrap_or(Heard::Unexpected) {
            Heard::Unexpected => {
                let reason = format!("nothing waits for {}", opinion.by);
                self.out.record(Event::AnswerIgnored { id: Some(id), reason });
            }
            Heard::Denial(why) => {
                self.end(id, Close { refusal: Some(denial(why)), ..Close::new(Ending::Denied, &opinion.by) });
            }
            Heard::Failure(notice) => {
                self.out.effect(Effect::Notice(notice));
                self.go_on_screening(id);
            }
            Heard::Noted => self.go_on_screening(id),
        }
    }

    pub(super) fn go_on_screening(&mut self, id: CallId) {
        // The review may take away the right of those consulted to allow the call.
        if self.approvals.get(id).is_some_and(|approval| approval.call().attempts.is_searching()) {
            return;
        }
        let open = self.approvals.get_mut(id).and_then(|approval| {
            let session = self.sessions.get(approval.call().session)?;
            let screening = approval.screening()?;
            Some((
                screening.next_step(session.mode(), &session.history),
                screening.policy().clone(),
                approval,
            ))
        });
        let Some((step, policy, approval)) = open else {
            return self.impossible("a call that is being screened waits in a session");
        };
        match step {
            None => {}
            Some(Step::Consult(kind)) => self.out.effect(task(approval, kind, &policy)),
            Some(Step::AllowedBy(by)) => drop(self.end(id, Close::new(Ending::Approved, &by))),
            Some(Step::Judge { allowed_by, doubt }) => {
                if let Some(mut call) = self.approvals.remove(id).map(Approval::into_call) {
                    call.details.past_every_hook = Some(allowed_by);
                    let case = Arc::make_mut(&mut call.case);
                    case.doubt = case.doubt.take().or(doubt);
                    self.queue.schedule([Work::JudgeAgain(call)]);
                }
            }
            Some(Step::AskPerson(remarks)) => {
                approval.end_screening();
                approval.add_caution(&remarks);
                self.out.effect(Effect::StopScreening(id));
                self.show_or_deny(id, &remarks);
            }
        }
    }

    /// Shows a question that screening has not settled, or denies the call if there is nobody to ask.
    fn show_or_deny(&mut self, id: CallId, remarks: &str) {
        let lack = self.approvals.get(id).and_then(|approval| {
            let (call, question) = (approval.call(), approval.question());
            let routes = self.policy(Some(call.session)).settings().approvals;
            self.lack_of_approver(call, routes, &question.decision, question.proposal.as_ref())
        });
        let Some(mut refusal) = lack else { return self.show(id) };
        refusal.justification = format!("{} {remarks}", refusal.justification).trim().to_owned();
        let close = Close::by_proxy(Ending::Denied, "there is nobody to ask");
        self.end(id, Close { refusal: Some(refusal), ..close });
    }

    /// Shows a question on every route that there is, and tells the notification hooks.
    fn show(&mut self, id: CallId) {
        let open = self.approvals.get_mut(id);
        let open = open.and_then(|approval| Some((self.sessions.get(approval.call().session)?, approval)));
        let Some((session, approval)) = open else { return self.impossible(SESSION_OUTLIVES_CALLS) };
        let settings = session.policy().settings();
        let shown = approval.show(settings.approvals);
        if let Some(asker) = shown.in_band {
            self.queue.tell(asker, Outcome::Ask(approval.question().clone()));
        }
        if shown.in_band.is_none() {
            self.queue.tell(approval.call().owner, Outcome::InInbox(approval.question().clone()));
        }
        if shown.out_of_band {
            self.out.effect(Effect::Ask(approval.question().clone()));
        }
        for (name, _) in settings.notify.iter().filter(|(_, hook)| hook.hears(&approval.call().case.call)) {
            self.out.effect(task(approval, ScreeningKind::Notify(name.clone()), session.policy()));
        }
    }
}

fn task(approval: &Approval, kind: ScreeningKind, policy: &Arc<Policy>) -> Effect {
    let (question, case) = (approval.question().clone(), approval.call().case.clone());
    Effect::Screen(ScreeningTask { kind, question, case, policy: policy.clone() })
}

fn nobody_to_ask(
    call: &Call,
    settings: &policy::Settings,
    routes: policy::Approvals,
    asked: &Decision,
    proposal: Option<&Proposal>,
) -> String {
    if !asked.demands.is_empty() {
        return format!(
            "The call needs approval, and there is nobody to ask. {} Approvers sign in to a hub: the user can run \
             `countersign serve` with --oidc-issuer, or start the proxy with --hub.",
            explanation(asked)
        );
    }
    let rules = match (proposal, asked.reason, &asked.normalized_command) {
        (Some(proposal), ..) => proposal.rules.clone(),
        // A rule that "always" would not write by itself is still the user's to choose.
        (None, Reason::Mode | Reason::Destructive, _) if call.is_mcp() => {
            vec![call.tool.clone()]
        }
        (None, Reason::Mode | Reason::Destructive, Some(command)) => {
            // The part can also be a file that the command uses.
            let part =
                asked.part.as_ref().filter(|part| !part.starts_with('/') || command.starts_with(*part));
            vec![format!("Bash({})", shortened(part.unwrap_or(command), 200))]
        }
        _ => Vec::new(),
    };
    let flags: String =
        rules.iter().map(|rule| format!(" --allow '{}'", rule.replace('\'', r"'\''"))).collect();
    let rule = match flags.is_empty() {
        true => flags,
        false if settings.is_misnamed(call) => {
            ". No allow rule holds for this server, since `[servers]` gives its name to another".to_owned()
        }
        false if settings.managed_only => {
            ". Under `managed_only`, only the managed policy can allow it by rule".to_owned()
        }
        false => format!(", or allow it by rule with{flags}"),
    };
    let remedy = match routes {
        policy::Approvals::Auto | policy::Approvals::Inbox => {
            "answer such questions with `countersign approvals watch` in a terminal"
        }
        policy::Approvals::Client | policy::Approvals::None => {
            "start the proxy with `--approvals auto` to be asked"
        }
    };
    format!(
        "The call needs approval, and there is nobody to ask. {} The user can {remedy}{rule}.",
        explanation(asked)
    )
}
