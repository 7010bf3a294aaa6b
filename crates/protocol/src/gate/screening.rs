//! Before a person is asked: the hooks, all at once, and then in `auto` mode the classifier.
//!
//! Screening is the first phase of an approval, so cancellations, deadlines and reviews end it like any other.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::call::GatedCall;
use super::sessions::Session;
use crate::vocabulary::{Advice, CLASSIFIER, Case, Opinion, ScreeningKind, Transcript};
use countersign_policy::action::Call;
use countersign_policy::policy::{HookTime, Judgement, Mode, Policy, Waiver};

/// After this many blocks, a person is asked in the classifier's place.
const MOST_BLOCKS_IN_A_ROW: u32 = 3;
const MOST_BLOCKS: u32 = 20;

/// What a session remembers for its classifier.
#[derive(Debug, Default)]
pub(super) struct History {
    pub(super) transcript: Transcript,
    blocks_in_a_row: u32,
    blocks: u32,
}

impl History {
    /// Why the classifier has no say at present.
    fn pause(&self) -> Option<String> {
        let blocked = match (self.blocks, self.blocks_in_a_row) {
            (MOST_BLOCKS.., _) => format!("{MOST_BLOCKS} calls in this session"),
            (_, MOST_BLOCKS_IN_A_ROW..) => format!("{MOST_BLOCKS_IN_A_ROW} calls in a row"),
            _ => return None,
        };
        Some(format!("The classifier has blocked {blocked}, so a person is asked."))
    }

    pub(super) fn end_run_of_blocks(&mut self) {
        self.blocks_in_a_row = 0;
    }
}

/// How far the screening of one call has come.
#[derive(Debug)]
pub(super) struct Screening {
    /// The policy whose hooks and classifier are asked.
    policy: Arc<Policy>,
    /// Which of its hooks. Those that see every call come first, in a screening of their own.
    time: HookTime,
    waiver: Waiver,
    /// The session before this call, until the classifier has been given it.
    transcript: Option<Transcript>,
    awaited: BTreeSet<String>,
    allowed_by: Option<String>,
    /// A hook has asked for one, or has failed and might have denied the call.
    needs_person: bool,
    /// For the person who is asked in the end.
    remarks: Vec<String>,
}

/// What an opinion has brought about.
pub(super) enum Heard {
    Noted,
    /// Nobody had asked for it.
    Unexpected,
    /// The user should hear of this failure.
    Failure(String),
    /// The call is denied, with this reason.
    Denial(String),
}

/// What follows once everyone who was consulted has answered.
pub(super) enum Step {
    Consult(ScreeningKind),
    AllowedBy(String),
    /// The hooks that see every call let the policy decide. One may have allowed it, or asked for a person.
    Judge {
        allowed_by: Option<String>,
        doubt: Option<String>,
    },
    /// With the remarks of those who were consulted.
    AskPerson(String),
}

fn waiver(case: &Case, judgement: &Judgement) -> Waiver {
    if case.doubt.is_some() || case.stub().is_some() { Waiver::Person } else { judgement.waiver() }
}

impl Screening {
    fn new(session: &Session, time: HookTime, waiver: Waiver) -> Self {
        let (transcript, awaited, allowed_by, remarks) = Default::default();
        Self {
            policy: session.policy().clone(),
            time,
            waiver,
            transcript,
            awaited,
            allowed_by,
            needs_person: false,
            remarks,
        }
    }

    /// The screening that comes before any decision but a denial, if the call has yet to have one.
    pub(super) fn of_every_call(call: &GatedCall, session: &Session) -> Option<Self> {
        let is_new =
            call.owner.carries_tool_calls() && call.details.past_every_hook.is_none() && !call.case.is_repeat;
        session
            .policy()
            .settings()
            .hooks_for(HookTime::Every, Some(&call.case.call))
            .next()
            .filter(|_| is_new)?;
        Some(Self::new(session, HookTime::Every, Waiver::Person))
    }

    /// The screening of a call that the policy asks about, if it has any.
    pub(super) fn of(call: &GatedCall, session: &Session, judgement: &Judgement) -> Option<Self> {
        let settings = session.policy().settings();
        let allowed_by = call.details.past_every_hook.clone().flatten();
        let is_hooked = settings.hooks_for(HookTime::Ask, Some(&call.case.call)).next().is_some();
        let is_classified = session.mode() == Mode::Auto && settings.classifier.is_some();
        (is_hooked || is_classified || allowed_by.is_some()).then(|| Self {
            transcript: is_classified.then(|| session.history.transcript.clone()),
            allowed_by,
            ..Self::new(session, HookTime::Ask, waiver(&call.case, judgement))
        })
    }

    pub(super) fn is_of_every_call(&self) -> bool {
        self.time == HookTime::Every
    }

    pub(super) fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// The hooks to consult, whose answers are awaited from now on.
    pub(super) fn begin(&mut self, call: &Call) -> Vec<ScreeningKind> {
        let hooks = self.policy.settings().hooks_for(self.time, Some(call));
        let hooks: Vec<_> = hooks.map(|name| ScreeningKind::Hook(name.clone())).collect();
        self.awaited.extend(hooks.iter().map(ScreeningKind::label));
        hooks
    }

    /// The call was judged again. That can take away the right of those consulted to allow it, but never give it.
    pub(super) fn review(&mut self, case: &Case, session: &Session, judgement: &Judgement) {
        let (then, now) = (self.policy.settings(), session.policy().settings());
        let same_checks = then.hooks == now.hooks && then.classifier == now.classifier;
        self.waiver = self.waiver.min(if same_checks { waiver(case, judgement) } else { Waiver::Person });
    }

    pub(super) fn hear(&mut self, opinion: &Opinion, mode: Mode, history: &mut History) -> Heard {
        let Opinion { by, verdict, justification } = opinion;
        if !self.awaited.remove(by) {
            return Heard::Unexpected;
        }
        let is_classifier = by == CLASSIFIER;
        let who =
            by.strip_prefix("hook:").map_or("The classifier".to_owned(), |name| format!("The hook `{name}`"));
        let said = |what: &str| match justification {
            Some(why) => format!("{who} {what}: {why}"),
            None => format!("{who} {what}."),
        };
        match verdict {
            // The classifier may have lost its say while it was at work.
            _ if is_classifier && mode != Mode::Auto => {}
            _ if is_classifier && history.pause().is_some() => self.remarks.extend(history.pause()),
            Advice::Deny => {
                history.blocks += u32::from(is_classifier);
                history.blocks_in_a_row += u32::from(is_classifier);
                return Heard::Denial(said("denied it"));
            }
            Advice::Allow
                if by
                    .strip_prefix("hook:")
                    .and_then(|name| self.policy.settings().hooks.get(name)?.may_allow)
                    == Some(false) => {}
            Advice::Allow => {
                self.allowed_by = Some(by.clone());
                if is_classifier {
                    history.end_run_of_blocks();
                }
            }
            Advice::Pass => self.remarks.extend(justification.as_ref().map(|_| said("passed it on"))),
            Advice::Ask => {
                self.needs_person = true;
                self.remarks.push(said("asks for a person"));
            }
            Advice::Failed if self.is_of_every_call() => {
                return Heard::Denial(said("must see every call, and failed"));
            }
            Advice::Failed => {
                self.needs_person = true;
                self.remarks.push(said("failed"));
                return Heard::Failure(said("failed"));
            }
        }
        Heard::Noted
    }

    /// There is none while an answer is awaited.
    pub(super) fn next_step(&mut self, mode: Mode, history: &History) -> Option<Step> {
        if !self.awaited.is_empty() {
            return None;
        }
        if self.is_of_every_call() {
            let doubt = self.needs_person.then(|| self.remarks.join(" "));
            return Some(Step::Judge { allowed_by: self.allowed_by.take(), doubt });
        }
        if !self.needs_person {
            // The mode may have changed since the classifier answered, if its answer had to wait for a search.
            let has_say = |by: &String| match by.as_str() {
                CLASSIFIER => mode == Mode::Auto && self.waiver >= Waiver::Classifier,
                _ => self.waiver >= Waiver::Hook,
            };
            if let Some(by) = self.allowed_by.take().filter(has_say) {
                return Some(Step::AllowedBy(by));
            }
            if let Some(transcript) = self.transcript.take().filter(|_| mode == Mode::Auto) {
                let Some(remark) = history.pause() else {
                    self.awaited.insert(CLASSIFIER.to_owned());
                    return Some(Step::Consult(ScreeningKind::Classify(transcript)));
                };
                self.remarks.push(remark);
            }
        }
        Some(Step::AskPerson(std::mem::take(&mut self.remarks).join(" ")))
    }
}
