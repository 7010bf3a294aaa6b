//! Whether a rule's conditions hold for a call.

use super::{Judge, Note, Part};
use crate::action::{Actor, Counter};
use crate::digest::sha256;
use crate::policy::{Breadth, Mode, Reason, RuleSpec, Verdict};

/// How a rule with `when`, `over` or `after` stands. The words say why, as a sentence.
#[derive(Debug, Clone)]
pub(super) enum Standing {
    Fails,
    Holds(Option<String>),
    /// It cannot be told, so an allow rule does not match and any other asks.
    Unknown(String),
}

impl Judge<'_> {
    /// Whether the conditions of `rule` hold for this call, or may.
    pub(super) fn is_in_force(&self, rule: usize) -> bool {
        if self.mode == Mode::Auto && self.policy.breadth(rule) > Breadth::Narrow {
            return false;
        }
        let spec = self.policy.rule(rule);
        !spec.is_conditional()
            || self.has_plain_conditions(spec)
                && match self.standing(rule) {
                    Standing::Fails => false,
                    Standing::Holds(_) => true,
                    Standing::Unknown(_) => spec.restricts(),
                }
    }

    /// What a match of `rule` leads to, if it is in force.
    pub(super) fn verdict_of(&self, rule: usize) -> Verdict {
        let spec = self.policy.rule(rule);
        let is_unknown = spec.is_conditional() && matches!(self.standing(rule), Standing::Unknown(_));
        if is_unknown { Verdict::Ask } else { spec.verdict() }
    }

    /// `note`, with what the conditions of its `rule` change about it.
    pub(super) fn with_standing(&self, rule: usize, note: Note) -> Note {
        match self.policy.rule(rule).is_conditional().then(|| self.standing(rule)) {
            Some(Standing::Holds(detail)) => Note { detail, ..note },
            Some(Standing::Unknown(why)) => {
                Note { verdict: Verdict::Ask, reason: Reason::Unreadable, detail: Some(why), ..note }
            }
            None | Some(Standing::Fails) => note,
        }
    }

    /// Notes that the pattern of `rule` matches, so that the call counts for its `over`.
    pub(super) fn count_for(&self, rule: usize) {
        let spec = self.policy.rule(rule);
        if spec.over.is_some()
            && !self.context.is_repeat
            && self.has_plain_conditions(spec)
            && !matches!(self.when(rule), Standing::Fails)
        {
            self.counters.borrow_mut().extend(self.counter(spec));
        }
    }

    fn has_plain_conditions(&self, spec: &RuleSpec) -> bool {
        self.has_subagent(spec)
            && self.has_effects(spec)
            && (spec.user.is_none() || spec.user.as_deref() == self.user())
            && spec.arguments.iter().all(|test| test.passes(&self.call.input, spec.restricts()))
    }

    /// A restriction follows a subagent into those that it starts. An allow is for that subagent alone.
    fn has_subagent(&self, spec: &RuleSpec) -> bool {
        let chain = self.context.subagents;
        let chain = if spec.restricts() { chain } else { chain.last().map_or(&[][..], std::slice::from_ref) };
        let is_named =
            |name: &String| spec.subagents.iter().any(|own| own == "*" || own.eq_ignore_ascii_case(name));
        spec.subagents.is_empty() || chain.iter().any(is_named)
    }

    /// A restriction needs any one of its effects. An allow needs the call to have no other.
    fn has_effects(&self, spec: &RuleSpec) -> bool {
        let mut listed = self.action.effects.iter().map(|effect| spec.effects.contains(&effect));
        spec.effects.is_empty() || if spec.restricts() { listed.any(|is| is) } else { listed.all(|is| is) }
    }

    fn user(&self) -> Option<&str> {
        self.context.actor?.user.as_deref()
    }

    /// Each rule is worked out once, however many parts of the call it matches.
    fn standing(&self, rule: usize) -> Standing {
        if let Some(known) = self.standings.borrow().get(&rule) {
            return known.clone();
        }
        let spec = self.policy.rule(rule);
        let steps: [&dyn Fn() -> Standing; 3] =
            [&|| self.when(rule), &|| self.after(spec), &|| self.over(spec)];
        let standing = steps.into_iter().fold(Standing::Holds(None), |so_far, step| match so_far {
            Standing::Fails => Standing::Fails,
            Standing::Unknown(why) => {
                if matches!(step(), Standing::Fails) {
                    Standing::Fails
                } else {
                    Standing::Unknown(why)
                }
            }
            Standing::Holds(earlier) => match step() {
                Standing::Holds(later) => {
                    Standing::Holds(earlier.into_iter().chain(later).reduce(|one, other| one + " " + &other))
                }
                other => other,
            },
        });
        self.standings.borrow_mut().insert(rule, standing.clone());
        standing
    }

    fn when(&self, rule: usize) -> Standing {
        let Some(condition) = &self.policy.rules.all[rule].condition else { return Standing::Holds(None) };
        match condition.holds(&self.policy.variables(self.call, Some(&self.call.input), self.user())) {
            Ok(true) => Standing::Holds(
                self.policy.rule(rule).when.as_ref().map(|when| format!("It holds when {}.", when.trim())),
            ),
            Ok(false) => Standing::Fails,
            Err(why) => Standing::Unknown(format!("Its condition cannot be evaluated: {why}.")),
        }
    }

    fn after(&self, spec: &RuleSpec) -> Standing {
        match (spec.after.is_empty(), self.context.is_repeat) {
            (true, _) => return Standing::Holds(None),
            (false, true) => return Standing::Fails,
            (false, false) => {}
        }
        let Some(marks) = self.disk.history().marks(self.context.actor.unwrap_or(&Actor::default())) else {
            return Standing::Unknown(
                "The session's earlier calls cannot be read from the state folder.".to_owned(),
            );
        };
        let earlier = spec.after.iter().find_map(|pattern| marks.get(pattern));
        earlier.map_or(Standing::Fails, |call| {
            Standing::Holds(Some(format!("Earlier in this session, {call} ran.")))
        })
    }

    fn over(&self, spec: &RuleSpec) -> Standing {
        let Some((rate, counter)) = spec.over.zip(self.counter(spec)) else { return Standing::Holds(None) };
        match (!self.context.is_repeat).then(|| self.disk.history().runs(&counter, rate.calls)) {
            Some(None) => {
                Standing::Unknown("The count of such calls cannot be read from the state folder, or a suspended proxy has it locked.".to_owned())
            }
            Some(Some(runs)) if runs >= rate.calls => {
                let window = humantime::format_duration(rate.window);
                Standing::Holds(Some(format!(
                    "The limit is {} in {window}, and {runs} have run.",
                    rate.calls
                )))
            }
            _ => Standing::Fails,
        }
    }

    /// A count outlasts a change of the rule's number or decision.
    fn counter(&self, spec: &RuleSpec) -> Option<Counter> {
        let window = spec.over?.window;
        let counted = serde_json::json!([
            spec.pattern,
            spec.when,
            spec.arguments,
            spec.subagents,
            spec.effects,
            window.as_millis() as u64,
            self.user()
        ]);
        Some(Counter { key: hex::encode(&sha256(counted.to_string())[..12]), window })
    }

    /// The patterns of `after` lists that the call matches, or may.
    pub(super) fn marks(&self) -> Vec<String> {
        let Some(triggers) = self.policy.triggers.as_deref().filter(|_| !self.context.is_repeat) else {
            return Vec::new();
        };
        let mut judge = Judge::new(triggers, self.call, self.context, self.disk, self.action, self.mode);
        judge.restrict();
        let reached = judge.notes.iter().filter(|note| note.part != Part::Call).filter_map(|note| note.rule);
        judge
            .matched
            .take()
            .into_iter()
            .chain(reached)
            .map(|rule| triggers.rule(rule).pattern.to_string())
            .collect()
    }
}
