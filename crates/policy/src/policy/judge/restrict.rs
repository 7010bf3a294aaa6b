//! Steps 2 to 6: everything that denies a call or asks about it, whatever allows it.

use super::{Judge, Note, Part};
use crate::action::{Command, CommandKind, Danger, SideEffect, Subject, TargetOrigin, Word, is_device};
use crate::policy::pattern::{Certainty, CommandPattern, ScriptPattern, Spelling, Wildcard};
use crate::policy::{Mode, Reason, Verdict};

impl Judge<'_> {
    pub(super) fn restrict(&mut self) {
        let (policy, call, action) = (self.policy, self.call, self.action);
        let bounds = std::iter::once(None).chain(self.context.subagents.iter().map(Some));
        for subagent in bounds.filter(|_| !self.context.is_no_tool) {
            if !policy.admits(subagent.map(String::as_str), call) {
                let (verdict, reason, detail) = (Verdict::Deny, Reason::ToolNotAllowed, subagent.cloned());
                self.notes.push(Note { verdict, reason, part: Part::Call, rule: None, detail });
            }
        }
        if let Some(rule) = self.tool_rule(true) {
            self.note_rule(rule, Part::Call);
        }
        for (index, command) in action.commands.iter().enumerate() {
            self.restrict_command(command, Part::Command(index));
        }
        // A redirection may belong to no command, and a tool can write there too.
        if let Some(index) = action.files.iter().position(is_device)
            && let Some(rule) = self.kind_rule(true, [CommandKind::WritesDevice].into_iter().collect())
        {
            self.note_rule(rule, Part::File(index));
        }
        self.restrict_scripts();
        self.restrict_files();
        self.restrict_relative_paths();
        self.restrict_hosts();

        // A subagent's own calls are judged in plan mode too, so starting one changes nothing.
        let only_reads = action.read_only
            || matches!(call.subject, Subject::Subagent(_))
            || self.is_trusted_to_only_read();
        if self.mode == Mode::Plan && !only_reads {
            self.note(Verdict::Deny, Reason::PlanMode, Part::Call);
        }
        if call.hints.requires_interaction {
            self.note(Verdict::Ask, Reason::RequiresInteraction, Part::Call);
        }
    }

    fn restrict_command(&mut self, command: &Command, part: Part) {
        let side = &self.policy.rules.restricting;
        let (mut sure, mut possible) = (Vec::new(), Vec::new());
        for words in command.strict_views().filter(|_| !side.commands.is_empty()) {
            let spelling = Spelling::new(words);
            let is_open = words.iter().any(|word| word.literal().is_none());
            let by_program = is_open.then(|| side.commands_of(command.program())).into_iter().flatten();
            for (rule, pattern) in side.commands.candidates(&spelling.joined).chain(by_program) {
                match fit(pattern, &spelling) {
                    Certainty::Yes => sure.push(rule),
                    Certainty::Maybe => possible.push(rule),
                    Certainty::No => {}
                }
            }
        }
        let sure = self.strictest(sure.into_iter());
        let verdict = |rule: usize| self.verdict_of(rule);
        let possible =
            self.strictest(possible.into_iter()).filter(|rule| Some(verdict(*rule)) > sure.map(verdict));
        if let Some(rule) = sure {
            self.note_rule(rule, part);
        }
        if let Some(rule) = possible {
            self.note_doubt(rule, part);
        }
        if let Some(rule) = self.kind_rule(true, command.kinds) {
            self.note_rule(rule, part);
        }
        if command.administers {
            self.note(Verdict::Deny, Reason::SelfProtection, part);
        }
        if command.danger == Danger::Catastrophic {
            self.note(Verdict::Ask, Reason::Destructive, part);
        }
    }

    fn restrict_scripts(&mut self) {
        let scripts = &self.policy.rules.restricting.scripts;
        if scripts.is_empty() || self.action.commands.is_empty() && self.action.files.is_empty() {
            return;
        }
        let found = scripts.candidates(&self.all_words()).filter(|(_, script)| self.is_caught_by(script));
        if let Some(rule) = self.strictest(found.map(|(rule, _)| rule)) {
            self.note_rule(rule, Part::Call);
        }
    }

    pub(super) fn all_words(&self) -> String {
        let words =
            self.action.commands.iter().flat_map(|command| command.variables.iter().chain(&command.words));
        words.map(Word::text).collect::<Vec<_>>().join(" ")
    }

    /// Whether the script's commands all occur, in its order, and its files are all written.
    fn is_caught_by(&self, script: &ScriptPattern) -> bool {
        let mut commands = self.action.commands.iter();
        let is_written =
            |target: &Wildcard| (0..self.action.files.len()).any(|file| self.is_redirected_to(file, target));
        script.writes.iter().all(is_written)
            && script.commands.iter().all(|pattern| {
                commands.any(|command| {
                    (command.piped || !pattern.piped)
                        && command
                            .strict_views()
                            .any(|words| fit(pattern, &Spelling::new(words)) == Certainty::Yes)
                })
            })
    }

    fn restrict_hosts(&mut self) {
        let (policy, action) = (self.policy, self.action);
        for (index, destination) in action.hosts.iter().enumerate() {
            let candidates = policy.rules.restricting.hosts.candidates(&destination.host);
            let found = candidates.filter(|(_, pattern)| pattern.matches(&destination.host, true));
            match self.strictest(found.map(|(rule, _)| rule)) {
                Some(rule) if matches!(destination.origin, TargetOrigin::Mention(_)) => {
                    self.note_doubt(rule, Part::Host(index))
                }
                Some(rule) => self.note_rule(rule, Part::Host(index)),
                None => {}
            }
        }
        if !action.unknown_hosts.is_empty() {
            let rules = policy.rules.restricting.hosts.entries().iter().map(|(rule, _)| *rule);
            if let Some(rule) = self.strictest(rules) {
                self.note_doubt(rule, Part::UnknownHost(0));
            }
        }
        if !policy.settings().allow_network && action.effects.contains(SideEffect::NetworkOutbound) {
            let host = (!action.hosts.is_empty()).then_some(Part::Host(0));
            let command = action.commands.iter().position(|command| command.network).map(Part::Command);
            self.note(Verdict::Deny, Reason::Network, host.or(command).unwrap_or(Part::Call));
        }
    }
}

fn fit(pattern: &CommandPattern, spelling: &Spelling) -> Certainty {
    if pattern.catches(spelling) { Certainty::Yes } else { pattern.fit(spelling.words) }
}
