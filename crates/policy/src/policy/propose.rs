//! The narrowest useful rules that would let a call pass from now on.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::judge::Part;
use super::pattern::{self, MCP, Pattern, Scope};
use super::{
    Breadth, Context, Judgement, Layer, PatternSpec, Policy, PolicySpec, Reason, RuleSet, RuleSpec, Verdict,
};
use crate::action::{
    Action, Call, Command, Danger, Disk, FileKind, FileUse, Programs, Subject, TargetOrigin, Word,
};

/// More rules than this, or longer ones, are not read before they are accepted.
const MOST_RULES: usize = 5;
const LONGEST_RULE: usize = 200;
const ALL_EDITS: &str = "Edit(./**)";

/// Commands that do the same kind of thing whatever follows, where `_` is a name that is part of the kind.
/// Any other command is remembered exactly.
const ROUTINES: &[&str] = &[
    "cargo build|check|test|clippy|fmt|doc|bench|nextest|tree|metadata",
    "go build|test|vet|fmt",
    "npm|pnpm|yarn|bun run _",
    "npm|pnpm|yarn|bun test|build|lint|typecheck|outdated|ls",
    "deno test|lint|fmt|check",
    "dotnet|swift|zig build|test",
    "mix test|compile|format",
    "python|python3 -m pytest|unittest|mypy|ruff",
    "pytest|mypy|pyright|tsc|eslint|prettier|jest|vitest|rspec|rubocop|phpunit|shellcheck|gofmt|ctest|black",
    "ruff check|format",
    "git add|commit|fetch|status|diff|log|show|merge|cherry-pick|pull|mv",
    "git checkout -b",
    "git switch -c",
    "git worktree add",
    "git stash push|pop|apply",
    "mise run _",
    "golangci-lint run",
    "mkdir|touch|mktemp",
    "kubectl logs|top|describe",
    "docker compose ps|logs|build",
    "gh pr|issue|run|repo|release view|list|status|diff|checks",
    "docker ps|images|logs",
    "terraform|tofu fmt|validate",
];

const INTERPRETERS: [&str; 7] = ["python", "python3", "node", "bun", "ruby", "bash", "sh"];
const SCRIPTS: [&str; 6] = [".py", ".js", ".mjs", ".ts", ".rb", ".sh"];

/// The rules that an answer of "always" would write.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Proposal {
    /// Allow rules, such as `Bash(cargo test *)`.
    pub rules: Vec<String>,
    /// The workspace they hold in. Rules for an MCP server's tools hold everywhere.
    pub workspace: Option<PathBuf>,
    /// The caller under `--listen` that they hold for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

impl Proposal {
    /// Every edit in the same workspace, in place of its rules.
    pub fn with_all_edits(&self) -> Self {
        Self { rules: vec![ALL_EDITS.to_owned()], ..self.clone() }
    }
}

impl Judgement {
    /// Whether the call is asked about only because it edits files in `workspace`.
    pub fn is_plain_edit(&self, call: &Call, workspace: &Path) -> bool {
        let is_inside =
            |file: &FileUse| file.path.starts_with(workspace) && file.resolved.starts_with(workspace);
        let mut open = self.notes.iter().filter(|note| note.verdict != Verdict::Allow);
        matches!(call.subject, Subject::Files(_))
            && !call.is_mcp()
            && self.action.files.iter().any(|file| file.access.is_edit())
            && self.action.files.iter().all(is_inside)
            && self.decision.reason == Reason::Mode
            && open.all(|note| note.reason == Reason::Mode)
    }
}

impl Policy {
    /// What "always" would write for a call that was asked about, if that can be offered.
    pub fn propose(
        &self,
        call: &Call,
        context: &Context,
        judgement: &Judgement,
        disk: &dyn Disk,
    ) -> Option<Proposal> {
        let open: Vec<_> = judgement.notes.iter().filter(|note| note.verdict != Verdict::Allow).collect();
        if open.is_empty()
            || self.settings().managed_only
            || open.iter().any(|note| !matches!(note.reason, Reason::Mode | Reason::UnlistedHost))
        {
            return None;
        }
        let is_for_server = call.is_mcp();
        let workspace = if is_for_server { None } else { Some(context.workspace?) };
        let writer = Writer {
            programs: &self.programs,
            call,
            action: &judgement.action,
            workspace,
            home: self.spec.home.as_deref(),
            disk,
        };
        let is_open = |index| open.iter().any(|note| note.part == Part::Command(index));
        let mut rules = Vec::new();
        for note in &open {
            for rule in writer.rules_for(note.part, &is_open)? {
                if !rules.contains(&rule) {
                    rules.push(rule);
                }
            }
            if rules.len() > MOST_RULES {
                return None;
            }
        }
        let is_fit = |rule: &String| {
            rule.len() <= LONGEST_RULE
                && crate::text::printable(rule) == **rule
                && !crate::secrets::holds_secret(rule)
        };
        if !rules.iter().all(is_fit) {
            return None;
        }
        let mut spec = self.cited_by(judgement);
        spec.rule_sets.push(RuleSet::new(
            Layer::User,
            rules.iter().map(|rule| RuleSpec::text(Verdict::Allow, rule)).collect(),
        ));
        let passes = Self::compile(spec).ok()?.decide(call, context, disk).decision.verdict == Verdict::Allow;
        let user = context.actor.and_then(|actor| actor.user.clone());
        passes.then(|| Proposal { rules, workspace: workspace.map(Path::to_owned), user })
    }

    /// This policy with only the rules that `judgement` rests on, so that a trial need not compile them all.
    fn cited_by(&self, judgement: &Judgement) -> PolicySpec {
        let mut spec = self.spec.without_rules();
        let cited: BTreeSet<usize> = judgement.notes.iter().filter_map(|note| note.rule).collect();
        for rule in cited {
            let set = &mut spec.rule_sets[self.rules.all[rule].place.set];
            std::sync::Arc::make_mut(&mut set.rules).push(self.rule(rule).clone());
        }
        spec
    }
}

struct Writer<'a> {
    programs: &'a Programs,
    call: &'a Call,
    action: &'a Action,
    workspace: Option<&'a Path>,
    home: Option<&'a Path>,
    disk: &'a dyn Disk,
}

impl Writer<'_> {
    fn rules_for(&self, part: Part, is_open: &dyn Fn(usize) -> bool) -> Option<Vec<String>> {
        let action = self.action;
        let rule = match part {
            Part::Call => self.tool_rule()?,
            Part::Command(index) => {
                let command = action.commands.get(index)?;
                let parent = |index: &usize| action.commands.get(*index)?.parent;
                let mut runners = std::iter::successors(command.parent, parent);
                if runners.any(|runner| {
                    is_open(runner) && action.commands.get(runner).is_some_and(|own| own.vouches)
                }) {
                    return Some(Vec::new());
                }
                self.command_rule(index, command)?
            }
            Part::File(index) => return self.file_rules(action.files.get(index)?),
            Part::Host(index) => format!(
                "WebFetch(domain:{})",
                action.hosts.get(index).filter(|to| !to.host.contains('*'))?.host
            ),
            Part::UnknownFile(_) | Part::UnknownHost(_) | Part::Unreadable(_) => return None,
        };
        Some(vec![rule])
    }

    fn tool_rule(&self) -> Option<String> {
        let tool = &self.call.tool;
        let is_plain = |name: &str| !name.contains(['*', '(', ')']);
        match &self.call.subject {
            Subject::Subagent(name) => is_plain(name).then(|| format!("Agent({name})")),
            // A tool that takes a command is a bare shell, and `mcp__name` alone is a whole server.
            _ if !self.action.commands.is_empty() => None,
            _ if self.call.is_mcp() => {
                let (server, tool) = self.call.server_and_tool()?;
                let server =
                    self.call.respelled_server().map_or(server.to_owned(), Call::server_name_in_new_rules);
                Some(format!("{MCP}{server}__{tool}")).filter(|rule| is_plain(rule))
            }
            _ if matches!(pattern::family(tool), "Bash" | "PowerShell" | "Read" | "Edit" | "WebFetch") => {
                None
            }
            _ => match self
                .call
                .input
                .get("skill")
                .and_then(|skill| skill.as_str())
                .filter(|_| tool == "Skill")
            {
                Some(skill) => is_plain(skill).then(|| format!("Skill({skill})")),
                None => is_plain(tool).then(|| tool.clone()),
            },
        }
    }

    fn command_rule(&self, index: usize, command: &Command) -> Option<String> {
        if matches!(command.program(), "sudo" | "doas" | "su") {
            return None;
        }
        let words = command.allow_views().min_by_key(|words| words.len())?;
        // What a runner is given decides how much of the line stays fixed: `uv run pytest *`.
        let child = self
            .action
            .commands
            .get(index + 1)
            .filter(|child| child.parent == Some(index) && command.vouches);
        let inner = child.map(|child| child.words.as_slice()).filter(|inner| words.ends_with(inner));
        let variables = words.len().saturating_sub(command.words.len());
        let inner = inner.or_else(|| words.get(variables..))?;
        let routine = routine_length(inner)
            .or_else(|| self.verb_length(inner))
            .filter(|_| command.danger == Danger::None);
        let kept = words.get(..routine.map_or(words.len(), |length| words.len() - inner.len() + length))?;
        let has_unknown_files =
            || self.action.unknown_files.iter().any(|file| file.origin == TargetOrigin::Operand(index));
        if kept.iter().any(Word::is_unknown) || routine.is_none() && has_unknown_files() {
            return None;
        }
        let line = kept.iter().map(|word| quote(word.text())).collect::<Vec<_>>().join(" ");
        let rule = |tail: &str| format!("Bash({}{tail})", escape(&line));
        // Even exactly `python` or `sh -s` runs whatever it is fed.
        let widened = pattern::parse(&PatternSpec::Text(rule(" *")), false, &Scope::default()).ok()?;
        let is_bare = matches!(line.as_str(), "git" | "rm") || Breadth::of(&widened) > Breadth::Narrow;
        let is_single = matches!(widened.as_slice(), [Pattern::Command(_)]);
        (is_single && !is_bare).then(|| rule(if routine.is_some() { " *" } else { "" }))
    }

    /// How many of the leading `words` say what is done, where the rest most likely only says to what: a script of the
    /// project's, or a verb of a program that nothing is known of.
    fn verb_length(&self, words: &[Word]) -> Option<usize> {
        let [program, second, _, ..] = words else { return None };
        let (program, second) = (program.literal()?, second.literal()?);
        let is_script = !second.starts_with(['/', '-'])
            && !second.contains("..")
            && SCRIPTS.iter().any(|ending| second.ends_with(ending));
        let is_verb = second.starts_with(char::is_lowercase)
            && second.chars().all(|letter| letter.is_lowercase() || letter == '-');
        (if self.programs.knows(program) { is_script && INTERPRETERS.contains(&program) } else { is_verb })
            .then_some(2)
    }

    fn file_rules(&self, file: &FileUse) -> Option<Vec<String>> {
        let tool = if file.access.is_edit() { "Edit" } else { "Read" };
        let tail = if self.disk.kind(&file.path) == FileKind::Folder { "/**" } else { "" };
        let real_workspace = self.workspace.map(|workspace| self.disk.resolve(workspace));
        let rule = |path: &Path| {
            // A rule for a folder covers all below it, which is too much for these.
            let is_vast = path.iter().count() < 3 && !tail.is_empty()
                || [self.home, self.workspace].into_iter().flatten().any(|folder| folder.starts_with(path));
            let starts = [
                ("./", self.workspace),
                ("./", real_workspace.as_deref()),
                ("~/", self.home),
                ("//", Some(Path::new("/"))),
            ];
            let (start, rest) = starts
                .into_iter()
                .find_map(|(start, folder)| Some((start, path.strip_prefix(folder?).ok()?)))?;
            let name = literal_glob(rest.to_str()?);
            (!is_vast).then(|| format!("{tool}({start}{}{tail})", escape(&name)))
        };
        [&file.path, &file.resolved].into_iter().map(|path| rule(path)).collect()
    }
}

/// How many of the leading `words` name a routine.
fn routine_length(words: &[Word]) -> Option<usize> {
    let fits = |(choices, word): (&str, &Word)| {
        word.literal().is_some_and(|word| {
            choices == "_" && !word.starts_with('-') || choices.split('|').any(|own| own == word)
        })
    };
    let with_length = ROUTINES.iter().map(|routine| (routine, routine.split(' ').count()));
    let mut fitting = with_length
        .filter(|(routine, length)| *length <= words.len() && routine.split(' ').zip(words).all(fits));
    fitting.next().map(|(_, length)| length)
}

/// `word` as a rule must spell it to mean exactly that.
fn quote(word: &str) -> String {
    let is_plain = |character: char| character.is_alphanumeric() || "_-+=/.,:@%^".contains(character);
    let piece = |piece: &str| match piece.chars().all(is_plain) {
        true => piece.to_owned(),
        false => format!("'{}'", piece.replace('\'', r"'\''")),
    };
    if word.is_empty() { "''".to_owned() } else { word.split('*').map(piece).collect::<Vec<_>>().join(r"\*") }
}

/// The path pattern that matches exactly `name`.
pub(super) fn literal_glob(name: &str) -> String {
    let escaped = |character| "*?[]{}\\".contains(character).then_some('\\').into_iter().chain([character]);
    name.chars().flat_map(escaped).collect()
}

/// Doubles only the backslashes that reading a rule would otherwise take away.
pub(super) fn escape(content: &str) -> String {
    let is_at_risk = [r"\\", r"\(", r"\)"].iter().any(|pair| content.contains(pair));
    if is_at_risk { content.replace('\\', r"\\") } else { content.to_owned() }
}
