//! A call as the policy judges it, with what its protocol knows about it.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{CallId, Place, Stub};
use countersign_policy::action::{Actor, Call, Disk, History, Trace};
use countersign_policy::policy::{Context, Decision, Judgement, Mode, Policy, Reason, Verdict};
use countersign_policy::text::shortened;

/// A call with all that the policy needs to judge it.
#[derive(Debug, Clone)]
pub struct Case {
    pub(crate) id: CallId,
    pub call: Call,
    pub(crate) call_kind: CallKind,
    pub place: Arc<Place>,
    /// The session's mode when the call came.
    pub mode: Mode,
    pub subagents: Vec<String>,
    /// Why the call needs a person even if the policy would allow it.
    pub(crate) doubt: Option<String>,
    pub actor: Arc<Actor>,
    /// It has been counted, by itself or as the call that it carries out.
    pub(crate) is_repeat: bool,
}

/// What the protocol knows about a call that bears on how it is judged.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum CallKind {
    Ordinary,
    /// Nothing registered the tool, so only a rule or a person can allow it.
    Stub(Box<Stub>),
    /// It carries out this earlier call, which was allowed. It is not asked about again.
    Covered(CallId),
    /// It only keeps the agent's own books. It passes unless a rule or a bound names it.
    Bookkeeping,
    /// A resource, not a tool. Only what is denied, or named by an ask rule, is held back.
    Resource,
    /// The agent's own question to the person, which does nothing by itself.
    Question,
    /// The agent's own prompt for a call that the relay will judge.
    Relayed,
    /// A connection to a host that the agent needs for itself. It passes unless a rule or an entry names it.
    AgentsOwn,
    /// A command that asks to run outside the sandbox.
    Outside,
}

impl Case {
    pub fn context(&self, mode: Mode) -> Context<'_> {
        let (workspace, extra_directories) = (self.place.workspace.as_deref(), &self.place.extra_directories);
        let is_no_tool = matches!(self.call_kind, CallKind::Resource | CallKind::Question);
        let leaves_sandbox = self.call_kind == CallKind::Outside;
        Context {
            workspace,
            extra_directories,
            mode,
            subagents: &self.subagents,
            is_no_tool,
            leaves_sandbox,
            actor: Some(&self.actor),
            is_repeat: self.is_repeat,
        }
    }

    /// What `policy` says of this call in `mode`, before any grant or person.
    pub fn judge(&self, policy: &Policy, mode: Mode, disk: &dyn Disk) -> Judgement {
        let mut judgement = policy.decide(&self.call, &self.context(mode), disk);
        // Bookkeeping passes in plan mode, but an ask rule that plan mode's denial hides must still hold.
        if self.call_kind == CallKind::Bookkeeping && judgement.decision.reason == Reason::PlanMode {
            let outside = policy.decide(&self.call, &self.context(Mode::Default), disk);
            if outside.decision.verdict == Verdict::Ask && outside.decision.matched_rule_id.is_some() {
                judgement = outside;
            }
        }
        if let Some(decision) = self.call_kind.overrule(&judgement.decision) {
            judgement.decision = decision;
        }
        if !matches!(self.call_kind, CallKind::Relayed | CallKind::Bookkeeping | CallKind::Question)
            && let Some(carried) = disk.carried_by(&self.id, &self.call)
            && let Some(denial) = carried.denial(&self.call, &judgement)
        {
            judgement.decision = denial;
        }
        if let Some(doubt) = self.doubt.as_ref().filter(|_| judgement.decision.verdict == Verdict::Allow) {
            judgement.decision = Decision::builtin(Verdict::Ask, Reason::AskRule, doubt);
        }
        if policy.settings().never_asks(mode) && judgement.decision.verdict == Verdict::Ask {
            judgement.decision =
                Decision { verdict: Verdict::Deny, reason: Reason::DontAsk, ..judgement.decision };
        }
        judgement
    }

    /// Lets later decisions know that the call runs.
    pub fn note_run(&self, trace: &Trace, history: &dyn History) {
        if self.call_kind != CallKind::Relayed {
            history.note(&self.actor, trace, &format!("{} ({})", shortened(&self.call.tool, 120), self.id));
        }
    }

    /// The same call with the arguments that an approver gave it.
    pub(crate) fn with_arguments(&self, arguments: &Map<String, Value>) -> Self {
        Self { call: Call { input: arguments.clone(), ..self.call.clone() }, ..self.clone() }
    }

    /// What a session grant for this call is kept under. It includes the doubt, so that a new doubt asks again.
    pub(crate) fn grant_key(&self, judgement: &Judgement) -> String {
        judgement.grant_key(&self.call) + self.doubt.as_deref().unwrap_or_default()
    }

    pub(crate) fn stub(&self) -> Option<Stub> {
        match &self.call_kind {
            CallKind::Stub(stub) => Some(stub.as_ref().clone()),
            _ => None,
        }
    }
}

impl CallKind {
    /// The decision that takes the place of the policy's for this kind of call, if any does.
    pub(crate) fn overrule(&self, decision: &Decision) -> Option<Decision> {
        let allow = |reason, why: &str| Some(Decision::builtin(Verdict::Allow, reason, why));
        let would_ask = decision.verdict == Verdict::Ask || decision.reason == Reason::DontAsk;
        let by_mode_alone = decision.matched_rule_id.is_none()
            && matches!(decision.reason, Reason::Mode | Reason::DontAsk | Reason::PlanMode);
        match self {
            Self::Relayed => allow(Reason::Relayed, "The call is decided when it reaches its MCP server."),
            // Only the session knows who approved an earlier call.
            _ if !decision.demands.is_empty() => None,
            Self::Stub(_) if decision.verdict == Verdict::Allow && decision.matched_rule_id.is_none() => {
                Some(Decision::builtin(
                    Verdict::Ask,
                    Reason::NotRegistered,
                    "No rule names this unknown tool.",
                ))
            }
            Self::Covered(earlier) if would_ask || decision.reason == Reason::Mode => {
                allow(Reason::Covered, &format!("It carries out {earlier}, which was allowed."))
            }
            Self::Bookkeeping if by_mode_alone => {
                allow(Reason::Bookkeeping, "The tool only keeps the agent's own books.")
            }
            Self::Resource if by_mode_alone => allow(Reason::ReadOnly, "No rule guards this resource."),
            Self::Question if by_mode_alone => {
                allow(Reason::Bookkeeping, "It is a question for the person, who is shown it.")
            }
            Self::AgentsOwn if by_mode_alone || decision.reason == Reason::UnlistedHost => {
                allow(Reason::AgentsOwn, "The agent's profile names this host as one that it needs.")
            }
            _ => None,
        }
    }
}
