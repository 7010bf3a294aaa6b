//! A policy's rules, compiled and filed by what they look at.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::breadth::Breadth;
use super::condition::Condition;
use super::index::{Keyed, Table};
use super::pattern::{
    self, CommandPattern, FilePattern, HostPattern, Malformed, Pattern, Scope, ScriptPattern, ToolPattern,
    Wildcard,
};
use super::{PatternSpec, PolicySpec, RuleSpec, Verdict};
use crate::action::CommandKind;

/// Where a rule stands in its [`PolicySpec`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct RulePlace {
    pub set: usize,
    pub position: usize,
}

#[derive(Debug, Clone)]
pub(super) struct Rule {
    pub(super) place: RulePlace,
    pub(super) breadth: Breadth,
    pub(super) condition: Option<Arc<Condition>>,
}

/// The rules that loosen, or those that tighten.
#[derive(Debug, Clone, Default)]
pub(super) struct Side {
    pub(super) tools: Table<ToolPattern>,
    pub(super) commands: Table<CommandPattern>,
    pub(super) scripts: Table<ScriptPattern>,
    pub(super) files: Table<FilePattern>,
    pub(super) hosts: Table<HostPattern>,
    pub(super) kinds: Vec<(usize, CommandKind)>,
    programs: OnceLock<FxHashMap<String, Vec<usize>>>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Rules {
    /// Strongest layer first. Tables refer to rules by their index here.
    pub(super) all: Vec<Rule>,
    pub(super) allowing: Side,
    pub(super) restricting: Side,
    pub(super) has_counters: bool,
}

impl RuleSpec {
    /// What a match leads to. A rule that demands something of an approver must ask one.
    pub(super) fn verdict(&self) -> Verdict {
        if self.is_demanding() { self.decision.max(Verdict::Ask) } else { self.decision }
    }

    pub fn restricts(&self) -> bool {
        self.verdict() != Verdict::Allow
    }

    /// Whether the rule can be read, in a file with this `scope`.
    pub fn validate(&self, scope: &Scope) -> Result<(), Malformed> {
        self.after.iter().try_for_each(|pattern| {
            Self::text(Verdict::Deny, pattern).validate(scope).map_err(|fault| Malformed {
                message: format!("`{pattern}` in its `after` is no rule: {}", fault.message),
                ..fault
            })
        })?;
        self.patterns(scope).map(drop)
    }
}

impl Rules {
    pub(super) fn compile(spec: &PolicySpec) -> Result<Self, Malformed> {
        let mut rules = Self::default();
        (0..spec.rule_sets.len()).try_for_each(|set| rules.add(spec, RulePlace { set, position: 0 }))?;
        Ok(rules)
    }

    /// Adds the rule at `start`, and the rest of its set.
    pub(super) fn add(&mut self, spec: &PolicySpec, start: RulePlace) -> Result<(), Malformed> {
        let rule_set = &spec.rule_sets[start.set];
        let scope = Scope { home: spec.home.as_deref(), anchor: rule_set.anchor.as_deref() };
        for (position, rule) in rule_set.rules.iter().enumerate().skip(start.position) {
            let mut patterns = rule.patterns(&scope)?;
            if let [Pattern::Tool(tool)] = patterns.as_mut_slice() {
                tool.is_one_tool = rule_set.remembered && !rule.restricts();
            }
            let breadth = if rule.restricts() { Breadth::Narrow } else { Breadth::of(&patterns) };
            let side = if rule.restricts() { &mut self.restricting } else { &mut self.allowing };
            if let PatternSpec::Kind { commands } = rule.pattern {
                side.kinds.push((self.all.len(), commands));
            }
            for pattern in patterns {
                side.push(self.all.len(), pattern);
            }
            let condition = rule.when.as_deref().map(Condition::compile).transpose()?.map(Arc::new);
            self.has_counters |= rule.over.is_some();
            self.all.push(Rule { place: RulePlace { position, ..start }, breadth, condition });
        }
        Ok(())
    }
}

impl Side {
    fn push(&mut self, rule: usize, pattern: Pattern) {
        self.programs.take();
        match pattern {
            Pattern::Tool(pattern) => self.tools.push(rule, pattern),
            Pattern::Command(pattern) => self.commands.push(rule, pattern),
            Pattern::Script(pattern) => self.scripts.push(rule, pattern),
            Pattern::File(pattern) => self.files.push(rule, pattern),
            Pattern::Host(pattern) => self.hosts.push(rule, pattern),
        }
    }

    /// Every pattern for `program`. A command with unknown words lacks the text that the index goes by.
    pub(super) fn commands_of(
        &self,
        program: &str,
    ) -> impl Iterator<Item = (usize, &CommandPattern)> + use<'_> {
        let entries = self.commands.entries();
        let programs = self.programs.get_or_init(|| {
            let mut programs = FxHashMap::<String, Vec<usize>>::default();
            for (position, (_, pattern)) in entries.iter().enumerate() {
                if let Some(name) = pattern.program() {
                    programs.entry(name).or_default().push(position);
                }
            }
            programs
        });
        let positions = programs.get(&pattern::program_name(program)).into_iter().flatten();
        positions.filter_map(|position| entries.get(*position)).map(|(rule, pattern)| (*rule, pattern))
    }
}

fn pieces(wildcard: &Wildcard) -> Vec<String> {
    wildcard.pieces().map(str::to_owned).collect()
}

impl Keyed for ToolPattern {
    fn essentials(&self) -> Vec<String> {
        // A rule may spell a server with characters that the tool's name has lost.
        let is_lost = |character: char| !character.is_ascii_alphanumeric() && !"-_".contains(character);
        let pieces = self.name.pieces().flat_map(|piece| piece.split("__"));
        pieces.flat_map(|piece| piece.split(is_lost)).map(str::to_owned).collect()
    }
}

impl Keyed for CommandPattern {
    fn essentials(&self) -> Vec<String> {
        self.essentials()
    }
}

impl Keyed for ScriptPattern {
    fn essentials(&self) -> Vec<String> {
        self.commands.iter().flat_map(CommandPattern::essentials).collect()
    }
}

impl Keyed for FilePattern {
    fn essentials(&self) -> Vec<String> {
        self.path.essentials()
    }
}

impl Keyed for HostPattern {
    fn essentials(&self) -> Vec<String> {
        pieces(&self.name).iter().flat_map(|piece| piece.split('.')).map(str::to_owned).collect()
    }
}
