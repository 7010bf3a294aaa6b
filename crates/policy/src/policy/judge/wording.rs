//! Puts notes into words that a person or a model can act on.

use super::{Judgement, Note, Part};
use crate::action::{Access, Action, Call, CommandKind, FileUse, TargetOrigin};
use crate::policy::{Decision, Layer, Mode, PatternSpec, Policy, Reason, Verdict};
use crate::text::{printable, shortened};

/// The most characters of a part or a rule in a sentence.
const LONGEST_QUOTE: usize = 200;

/// What one step said of one part of a call.
#[derive(Debug)]
pub struct Explanation {
    pub verdict: Verdict,
    pub part: String,
    pub cause: String,
}

fn quoted(text: &str) -> String {
    printable(&shortened(text, LONGEST_QUOTE)).into_owned()
}

fn verb(access: Access) -> &'static str {
    match access {
        Access::Read => "reading",
        Access::Search => "searching",
        Access::Write => "writing",
        Access::Delete => "deleting",
    }
}

/// The part as the subject of a sentence, and its text alone.
fn describe(part: Part, call: &Call, action: &Action) -> (String, Option<String>) {
    let described = match part {
        Part::Call => None,
        Part::Command(index) => action.commands.get(index).map(|command| ("", command.to_string())),
        Part::File(index) => action.files.get(index).map(|file| {
            let verb = if file.is_git() && !file.access.is_edit() {
                "showing git's files in"
            } else {
                verb(file.access)
            };
            (verb, file.path.display().to_string())
        }),
        Part::UnknownFile(index) => {
            action.unknown_files.get(index).map(|file| (verb(file.access), file.word.to_string()))
        }
        Part::Host(index) => {
            action.hosts.get(index).map(|destination| ("reaching", destination.host.clone()))
        }
        Part::UnknownHost(index) => {
            action.unknown_hosts.get(index).map(|word| ("reaching", word.to_string()))
        }
        Part::Unreadable(index) => {
            action.unreadable.get(index).map(|unreadable| ("", unreadable.part.clone()))
        }
    };
    match described.map(|(verb, text)| (verb, quoted(&text))) {
        None => (format!("this call of {}", quoted(call.alias.as_ref().unwrap_or(&call.tool))), None),
        Some(("", text)) => (format!("`{text}`"), Some(text)),
        Some((verb, text)) => (format!("{verb} {text}"), Some(text)),
    }
}

impl Policy {
    /// The decision that the strictest note stands for.
    pub(super) fn decision(&self, call: &Call, action: &Action, mode: Mode, note: Option<&Note>) -> Decision {
        let mut decision = match note {
            None => Decision::builtin(
                Verdict::Allow,
                Reason::ReadOnly,
                "The call runs nothing and changes nothing.",
            ),
            Some(note) => {
                let (subject, part) = describe(note.part, call, action);
                let mut sentence = self.sentence(note, &subject, action, mode);
                if let Some(first) = sentence.get_mut(..1) {
                    first.make_ascii_uppercase();
                }
                let mut decision =
                    Decision::builtin(note.verdict, note.reason, sentence).in_layer(self.layer(note));
                decision.part = part;
                if let Some(rule) = note.rule.map(|rule| self.rule(rule)) {
                    let text = rule.pattern.to_string();
                    decision.matched_pattern = rule.id.is_some().then(|| text.clone());
                    decision.matched_rule_id = rule.id.clone().or(Some(text));
                    decision
                        .justification
                        .extend(rule.justification.iter().map(|why| format!(" {}", printable(why))));
                }
                decision
            }
        };
        if mode == Mode::DontAsk && decision.verdict == Verdict::Ask {
            (decision.verdict, decision.reason) = (Verdict::Deny, Reason::DontAsk);
            decision.justification.push_str(" Nobody is asked in dontAsk mode, so it is denied.");
        }
        if let Some(why) =
            note.filter(|_| decision.verdict == Verdict::Ask).and_then(|note| self.silence(call, note))
        {
            (decision.verdict, decision.reason) = (Verdict::Deny, Reason::DontAsk);
            decision.justification += &format!(" Nobody is asked, as {why}, so it is denied.");
        }
        decision.normalized_command.clone_from(&action.normalized);
        let host = if let Some(Part::Host(index)) = note.map(|note| note.part) { index } else { 0 };
        decision.network_destination = action.hosts.get(host).map(|destination| destination.host.clone());
        decision
    }

    fn layer(&self, note: &Note) -> Layer {
        if let Some(layer) = self.confined_layer(note) {
            return layer;
        }
        let setting = match (note.rule, note.reason) {
            (Some(rule), _) => return self.rule_set(rule).layer,
            (None, Reason::ToolNotAllowed) if note.detail.is_some() => "subagents",
            (None, Reason::ToolNotAllowed) => "allowed_tools",
            (None, Reason::Network) => "allow_network",
            _ => return Layer::Builtin,
        };
        self.spec.setting_layers.get(setting).copied().unwrap_or(Layer::Builtin)
    }

    /// A rule, with its file and line.
    pub(in crate::policy) fn cite(&self, rule: usize) -> String {
        let (spec, set) = (self.rule(rule), self.rule_set(rule));
        let pattern = quoted(&spec.pattern.to_string());
        let name =
            spec.id.as_ref().map_or_else(|| pattern.clone(), |id| format!("\"{}\", {pattern}", quoted(id)));
        let name =
            spec.set.as_ref().map_or(name.clone(), |set| format!("{name} of the rule set `{}`", quoted(set)));
        match (set.file.as_ref().map(|file| quoted(&file.to_string_lossy())), spec.line) {
            (Some(file), Some(line)) => format!("{} rule {name} at {file}:{line}", spec.decision),
            (Some(file), None) => format!("{} rule {name} in {file}", spec.decision),
            (None, _) => format!("{} rule {name} from the command line", spec.decision),
        }
    }

    fn sentence(&self, note: &Note, subject: &str, action: &Action, mode: Mode) -> String {
        if let Some(sentence) = self.confined_sentence(note, subject, mode) {
            return sentence;
        }
        let rule = note.rule.map(|rule| self.cite(rule));
        if let Some((PatternSpec::Kind { commands }, rule)) =
            note.rule.map(|rule| &self.rule(rule).pattern).zip(rule.as_ref())
        {
            return format!("{subject} {}, so it matches the {rule}.", commands.phrase());
        }
        if let (Reason::Destructive, Part::Command(index)) = (note.reason, note.part)
            && let Some(command) = action.commands.get(index)
            && let Some(danger) = CommandKind::DANGERS.into_iter().find(|kind| command.kinds.contains(*kind))
        {
            return format!("{subject} {}, so a person must approve it.", danger.phrase());
        }
        let detail =
            note.detail.as_deref().map(|text| printable(&shortened(text, 2 * LONGEST_QUOTE)).into_owned());
        let file = if let Part::File(index) = note.part { action.files.get(index) } else { None };
        let is_guessed =
            file.is_some_and(|file| file.walk.is_none() && file.origin == TargetOrigin::Argument);
        let reach = if is_guessed { "could, from the server's own folder, reach" } else { "would reach" };
        match (note.reason, rule, detail) {
            (Reason::ToolNotAllowed, _, Some(subagent)) => {
                format!("{subject} is outside the allowed_tools of the subagent {subagent}.")
            }
            (Reason::ToolNotAllowed, ..) => format!("{subject} is outside allowed_tools."),
            (Reason::Unreadable, Some(rule), Some(why)) => format!("{subject} could match the {rule}. {why}"),
            (
                Reason::AllowRule | Reason::AskRule | Reason::DenyRule | Reason::FreshAuth,
                Some(rule),
                Some(why),
            ) => {
                format!("{subject} matches the {rule}. {why}")
            }
            (Reason::Unreadable, Some(rule), _) => {
                format!("{subject} could match the {rule}, which cannot be told before it runs.")
            }
            (Reason::Unreadable, None, _) => {
                let found =
                    if let Part::Unreadable(index) = note.part { action.unreadable.get(index) } else { None };
                format!(
                    "{subject} cannot be read because {}.",
                    found.map_or("it is unknown", |part| part.reason)
                )
            }
            (Reason::ReachesGuarded, Some(rule), Some(path)) => {
                format!("{subject} {reach} {path}, under the {rule}.")
            }
            (Reason::ReachesGuarded, None, Some(path)) => {
                format!("{subject} {reach} {path}, which is protected.")
            }
            (Reason::ReachesGuarded, ..) if file.is_some_and(FileUse::is_git) => {
                format!(
                    "{subject} cannot be checked for denied files: git is missing, fails, or has too much to list."
                )
            }
            (Reason::ReachesGuarded, ..) => {
                format!("{subject} covers too many files to check for denied ones.")
            }
            (_, Some(rule), _) => format!("{subject} matches the {rule}."),
            (Reason::Network, ..) => {
                format!("{subject} is blocked by network policy: allow_network is false.")
            }
            (Reason::SelfProtection, ..) => {
                format!("{subject} touches Countersign's own policy or state, which is for the user alone.")
            }
            (Reason::PlanMode, ..) => format!("{subject} is not read-only, and the session is in plan mode."),
            (Reason::ProtectedPath, ..) => {
                format!("{subject} changes a protected path, which decides what runs later.")
            }
            (Reason::RequiresInteraction, ..) => format!("{subject} needs a person, says its server."),
            (Reason::Destructive, ..) => format!("{subject} is destructive, so a person must approve it."),
            (Reason::ReadOnly, ..) => format!("{subject} only reads, so it needs no rule."),
            _ if note.verdict == Verdict::Allow => format!("{subject} passes in {mode} mode."),
            _ => format!("no rule covers {subject}."),
        }
    }

    /// The strictest verdict on each part of the call, with its cause.
    pub fn explain(&self, call: &Call, judgement: &Judgement) -> Vec<Explanation> {
        let mut notes: Vec<&Note> = judgement.notes.iter().collect();
        notes.sort_by_key(|note| (note.part, std::cmp::Reverse(note.weight())));
        notes.dedup_by_key(|note| note.part);
        let explain = |note: &Note| Explanation {
            verdict: note.verdict,
            part: describe(note.part, call, &judgement.action).0.replace('`', ""),
            cause: self.sentence(note, "it", &judgement.action, judgement.mode),
        };
        notes.into_iter().map(explain).collect()
    }
}
