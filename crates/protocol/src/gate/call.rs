//! A call on its way through the gate: what a protocol machine submits, and what it hears back.

use std::sync::Arc;
use std::time::Duration;

use super::attempt::{Attempt, Attempts};
use super::sessions::Session;
use super::{Permit, SessionKey};
use crate::vocabulary::{CallId, CallKind, Case, Decided, Question, Refusal, RefusalName, subject};
use countersign_policy::action::{Action, Call, Disk, Facts};
use countersign_policy::policy::{Decision, Judgement, Mode, Reason, Verdict};

/// One of the protocol machines. The gate tells them apart only by the methods here.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Acp,
    Mcp(u32),
    AgentHooks,
    /// The egress proxy.
    Egress,
}

impl Owner {
    /// Whether it can run a call with other arguments. An agent hears only yes or no, and runs its own call.
    pub(super) fn takes_edits(self) -> bool {
        matches!(self, Self::Mcp(_))
    }

    /// Whether its calls are a model's, and not the network traffic of a process.
    pub(super) fn carries_tool_calls(self) -> bool {
        self != Self::Egress
    }
}

/// A call that asks to pass.
#[derive(Debug)]
pub struct Request {
    pub(crate) id: CallId,
    /// Who holds the call's message.
    pub(crate) owner: Owner,
    /// Who can show a question in band, if anyone.
    pub(crate) asker: Option<Owner>,
    pub(crate) session: SessionKey,
    pub(crate) call: Call,
    pub(crate) call_kind: CallKind,
    pub(crate) details: CallDetails,
}

/// What a machine knows about a call, beside what the call does.
#[derive(Debug, Clone, Default)]
pub struct CallDetails {
    /// The subagents that it comes through, outermost first.
    pub(crate) subagents: Vec<String>,
    /// The subagent's own session, if it has one.
    pub(crate) child_session: Option<String>,
    /// The caller's own id for the call.
    pub(crate) task: Option<String>,
    /// Something that an approver should know.
    pub(crate) caution: Option<String>,
    /// Why the call needs a person even if the policy would allow it.
    pub(crate) doubt: Option<String>,
    /// How many Countersigns nearer the agent are asking about it.
    pub askers_below: u32,
    /// What the agent says that the call will do to files.
    pub previews: Arc<[Preview]>,
    pub(crate) prompt: Prompt,
    /// The most time for which its owner can hold it, if there is a limit.
    pub(crate) longest_wait: Option<Duration>,
    /// Set once the hooks that see every call have let it go on, with the one that allowed it if any did.
    pub(crate) past_every_hook: Option<Option<String>>,
    /// The guarded files that it reached when it was asked about, if that question can be taken back.
    pub(crate) guarded_when_asked: Option<Vec<Option<String>>>,
    /// It ran without asking, so nobody waits for its decision.
    pub(crate) has_run: bool,
}

/// How the person who is at work learns of a question.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Prompt {
    /// By a prompt of ours on the asker's stream, if there is an asker.
    #[default]
    OnStream,
    /// By the agent's own prompt, which has no deadline. Unless it is shared, no other answer could take effect.
    AgentsOwn { is_shared: bool },
    /// They are told to look in the inbox, so the question waits there even if no approver is attached yet.
    PointerToInbox,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Preview {
    Texts { path: String, old: String, new: String },
    Patch(String),
}

#[derive(Debug)]
pub(crate) enum Outcome {
    /// Show this question in band.
    Ask(Arc<Question>),
    /// The call waits for a person, wherever they are asked.
    Waiting(CallId),
    /// The question is shown nowhere but out of band.
    InInbox(Arc<Question>),
    /// Take back the question that was shown.
    Withdraw(CallId),
    Permit(CallId, Permit),
    Refuse(Refusal),
    /// A tool that already ran is one that the policy denies.
    Violation {
        session: SessionKey,
        headline: String,
        refusal: Refusal,
    },
    /// The session's policy has changed, and with it perhaps its mode.
    PolicyChanged(SessionKey),
}

/// A submitted call, once its session is known to be live.
#[derive(Debug)]
pub(super) struct GatedCall {
    pub(super) id: CallId,
    pub(super) owner: Owner,
    pub(super) asker: Option<Owner>,
    pub(super) session: SessionKey,
    pub(super) case: Arc<Case>,
    pub(super) details: CallDetails,
    pub(super) attempts: Attempts,
}

impl GatedCall {
    pub(super) fn new(request: Request, session: &Session) -> Self {
        let Request { id, owner, asker, session: key, call, call_kind, details } = request;
        let (place, mode, subagents) = (session.place.clone(), session.mode(), details.subagents.clone());
        let is_repeat = matches!(call_kind, CallKind::Covered(_) | CallKind::Relayed);
        let (doubt, actor) = (details.doubt.clone(), session.actor.clone());
        let case = Arc::new(Case { id, call, call_kind, place, mode, subagents, doubt, actor, is_repeat });
        Self { id, owner, asker, session: key, case, details, attempts: Attempts::default() }
    }

    /// Counts the call and marks its session, once.
    pub(super) fn note_run(&mut self, session: &Session, judgement: &Judgement, disk: &dyn Disk) {
        if session.policy().remembers_calls() && !self.case.is_repeat {
            self.case.note_run(&judgement.trace, disk.history());
            // The journal's entry keeps the call as it was judged.
            Arc::make_mut(&mut self.case).is_repeat = true;
        }
    }

    pub(super) fn attempt<'a>(&mut self, disk: &'a dyn Disk) -> Attempt<'a> {
        self.attempts.begin(self.id, disk)
    }

    /// Whether `judgement` holds a danger that the call's question did not name, and so no yes covers.
    pub(super) fn outgrows_question(&self, judgement: &Judgement) -> bool {
        let has_new = |known: &Vec<_>| judgement.guarded_reached().any(|file| !known.contains(file));
        judgement.decision.verdict == Verdict::Ask
            && self.details.guarded_when_asked.as_ref().is_some_and(has_new)
    }

    /// The judgement in `session` as it is now, with its grants.
    pub(super) fn judge(&self, session: &Session, disk: &dyn Disk) -> Judgement {
        let mut judgement = self.case.judge(session.policy(), session.mode(), disk);
        if let Some(leased) = self.allowed_by_leases(session, &judgement.decision, disk) {
            return leased;
        }
        if let CallKind::Covered(earlier) = self.case.call_kind
            && session.grants.has_met(earlier, &judgement.decision.demands)
        {
            judgement.decision.demands.clear();
            judgement.decision =
                self.case.call_kind.overrule(&judgement.decision).unwrap_or(judgement.decision);
        }
        if judgement.decision.verdict == Verdict::Ask
            && judgement.grantable()
            && session.grants.holds(&self.case.grant_key(&judgement))
        {
            let Decision { normalized_command, network_destination, .. } = judgement.decision;
            judgement.decision =
                Decision { normalized_command, network_destination, ..Decision::session_grant() };
        }
        judgement
    }

    /// The judgement under the session's leases, if they allow what `without` would ask about.
    fn allowed_by_leases(&self, session: &Session, without: &Decision, disk: &dyn Disk) -> Option<Judgement> {
        let would_ask = without.verdict == Verdict::Ask || without.reason == Reason::DontAsk;
        let leased = self.case.judge(session.leases().policy().filter(|_| would_ask)?, session.mode(), disk);
        (leased.decision.verdict == Verdict::Allow).then_some(leased)
    }

    pub(super) fn decided(
        &self,
        session: &Session,
        decision: Decision,
        action: &Action,
        facts: Facts,
    ) -> Box<Decided> {
        Box::new(Decided {
            id: self.id,
            session: Some(session.name().to_owned()),
            tool: self.case.call.tool.clone(),
            subject: subject(&self.case.call),
            subagents: self.case.subagents.clone(),
            refusal: (decision.verdict == Verdict::Deny).then(|| RefusalName::of(decision.reason)),
            decision,
            caution: self.details.caution.clone(),
            bypass_mode: session.mode() == Mode::BypassPermissions && self.case.subagents.is_empty(),
            touches: crate::vocabulary::Touched::of(action),
            facts,
            case: Some(self.case.clone()),
        })
    }

    pub(super) fn refusal(&self, decision: Decision) -> Refusal {
        Refusal { id: self.id, decision, stub: self.case.stub(), cancelled: false }
    }
}
