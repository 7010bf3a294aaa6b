//! Finds rules that are well formed but cannot mean what their author wanted.

mod conditions;

use std::collections::hash_map::Entry;
use std::path::Path;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::index::{Keyed, Table};
use super::pattern::{
    ANYTHING, Certainty, CommandPattern, FilePattern, HostPattern, ScriptPattern, Spelling, ToolPattern,
};
use super::rules::Side;
use super::{Breadth, Mode, PatternSpec, Policy, RulePlace, Verdict};
use crate::action::Call;

/// Folders directly in the root, which a pattern with one slash was hardly meant to find in a project.
const SYSTEM_FOLDERS: &[&str] = &[
    "etc",
    "usr",
    "var",
    "opt",
    "home",
    "Users",
    "root",
    "tmp",
    "bin",
    "sbin",
    "boot",
    "dev",
    "proc",
    "sys",
    "mnt",
    "lib64",
    "Library",
    "System",
    "Applications",
    "Volumes",
];

/// Programs whose name is sometimes written where a tool's belongs.
const PROGRAMS: &[&str] =
    &["rm", "sudo", "git", "curl", "wget", "ssh", "env", "npm", "docker", "kubectl", "cat", "dd"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Harmless, so only `lint` shows it.
    Advice,
    Warning,
    /// The policy does not load.
    Error,
}

/// Something wrong with one rule.
#[derive(Debug, Clone)]
pub struct Flaw {
    pub place: RulePlace,
    pub severity: Severity,
    pub code: &'static str,
    pub message: String,
    pub help: String,
}

struct Linter<'a> {
    policy: &'a Policy,
    workspace: &'a Path,
    /// For each rule, the rule that covers all its patterns so far. Absent until one of them has been tried.
    covered: FxHashMap<usize, Option<usize>>,
    flaws: Vec<Flaw>,
}

impl Policy {
    /// The flaws of all rules, in the rules' order.
    pub fn lint(&self, workspace: Option<&Path>) -> Vec<Flaw> {
        let workspace = workspace.unwrap_or(Path::new("/workspace"));
        let mut linter = Linter { policy: self, workspace, covered: FxHashMap::default(), flaws: Vec::new() };
        linter.each_alone();
        linter.overlaps(&self.rules.allowing);
        linter.overlaps(&self.rules.restricting);
        linter.report_overlaps();
        linter.out_of_reach();
        linter.wider_than_they_look();
        linter.conditions();
        linter.idle_hooks();
        linter.flaws.sort_by_key(|flaw| (flaw.place.set, flaw.place.position));
        linter.flaws
    }

    /// Why the mode leaves some of the rules nothing to do.
    pub fn idle_rules(&self) -> Option<&'static str> {
        let allowing = &self.rules.allowing;
        let allows_commands = !allowing.commands.is_empty();
        let asks = (0..self.rules.all.len()).any(|rule| self.rule(rule).decision == Verdict::Ask);
        match self.settings().mode {
            Mode::BypassPermissions
                if allows_commands || !allowing.tools.is_empty() || !allowing.files.is_empty() =>
            {
                Some(
                    "in bypassPermissions mode the allow rules limit nothing: what they leave out passes too",
                )
            }
            Mode::DontAsk if asks => Some("in dontAsk mode the ask rules deny"),
            Mode::Plan if allows_commands => {
                Some("in plan mode allow rules do nothing for commands that are not read-only")
            }
            _ => None,
        }
    }
}

impl Linter<'_> {
    fn flag(
        &mut self,
        rule: usize,
        severity: Severity,
        code: &'static str,
        message: String,
        help: impl Into<String>,
    ) {
        let place = self.policy.rules.all[rule].place;
        self.flaws.push(Flaw { place, severity, code, message, help: help.into() });
    }

    fn each_alone(&mut self) {
        let policy = self.policy;
        let mut seen = FxHashMap::default();
        for rule in 0..policy.rules.all.len() {
            let spec = policy.rule(rule);
            let text = spec.pattern.to_string();
            if crate::secrets::holds_secret(&text) {
                let help = "remove the rule or put a star in the secret's place, and replace the secret";
                self.flag(
                    rule,
                    Severity::Warning,
                    "secret",
                    "this rule holds what looks like a secret".into(),
                    help,
                );
            }
            let anchor = policy.rule_set(rule).anchor.as_ref().filter(|_| text.contains("(/"));
            let conditions = (
                &spec.subagents,
                &spec.effects,
                &spec.arguments,
                &spec.exceptions,
                spec.demand(),
                &spec.when,
                spec.over,
                &spec.after,
                &spec.user,
            );
            match seen.entry((spec.verdict(), &spec.pattern, anchor, conditions)) {
                Entry::Occupied(first) => {
                    let message = format!("this rule repeats the {}", policy.cite(*first.get()));
                    self.flag(rule, Severity::Advice, "duplicate", message, "remove one of them");
                    self.covered.insert(rule, None);
                }
                Entry::Vacant(slot) => drop(slot.insert(rule)),
            }
            let given = match policy.breadth(rule) {
                Breadth::Shell => Some("every shell command"),
                Breadth::Runner => Some("any code to be run"),
                Breadth::Narrow => None,
            };
            if let Some(given) = given {
                let help = "name the commands that you mean, as in `Bash(npm test *)`; deny rules cannot see inside a script";
                self.flag(rule, Severity::Warning, "over-broad", format!("`{text}` allows {given}"), help);
            }
            if let PatternSpec::Text(text) = &spec.pattern {
                self.spelling(rule, text);
            }
        }
    }

    fn spelling(&mut self, rule: usize, text: &str) {
        if text.split(['\n', '\r', '\t']).any(|piece| crate::text::printable(piece) != piece) {
            let message = format!("`{text}` holds a character that cannot be seen");
            self.flag(rule, Severity::Warning, "unreachable", message, "type the rule again");
        }
        if PROGRAMS.contains(&text) {
            let message = format!("`{text}` names a tool here, not a command");
            self.flag(
                rule,
                Severity::Warning,
                "unreachable",
                message,
                format!("did you mean `Bash({text} *)`?"),
            );
        }
        let Some((tool @ ("Read" | "Edit" | "Write" | "Grep" | "Glob"), path)) = text.split_once('(') else {
            return;
        };
        let Some(first) = path.strip_prefix('/').and_then(|rest| rest.split(['/', ')']).next()) else {
            return;
        };
        let anchor = self.policy.rule_set(rule).anchor.as_deref().unwrap_or(self.workspace);
        if SYSTEM_FOLDERS.contains(&first) || Path::new(path).starts_with(self.workspace) {
            let message = format!("`{text}` starts in {}, not at the root", anchor.display());
            self.flag(
                rule,
                Severity::Warning,
                "anchor",
                message,
                format!("for an absolute path write `{tool}(/{path}`"),
            );
        }
    }

    fn overlaps(&mut self, side: &Side) {
        let stricter = &self.policy.rules.restricting;
        self.overlaps_in(&side.tools, &stricter.tools);
        self.overlaps_in(&side.commands, &stricter.commands);
        self.overlaps_in(&side.scripts, &stricter.scripts);
        self.overlaps_in(&side.files, &stricter.files);
        self.overlaps_in(&side.hosts, &stricter.hosts);
    }

    /// Finds, for each pattern of `table`, a stricter rule that matches all that it matches.
    fn overlaps_in<P: Covering>(&mut self, table: &Table<P>, stricter: &Table<P>) {
        let policy = self.policy;
        let whole_tool = |name: &str| {
            let found = policy.rules.restricting.tools.candidates(name);
            found
                .filter(|(_, tool)| tool.is_bare() && tool.name.matches(name))
                .map(|(rule, _)| rule)
                .collect::<Vec<_>>()
        };
        let by_tool = P::TOOL.map(whole_tool).unwrap_or_default();
        for (rule, pattern) in table.entries() {
            let verdict = policy.rule(*rule).verdict();
            if verdict == Verdict::Deny {
                continue;
            }
            let wins = |other: &usize| {
                policy.rule(*other).verdict() > verdict && !policy.rule(*other).is_conditional()
            };
            let covering = by_tool.iter().copied().find(wins).or_else(|| {
                let mut candidates = stricter.candidates(&pattern.sample_text(self.workspace));
                candidates
                    .find(|(other, wide)| wins(other) && wide.covers(pattern, self.workspace))
                    .map(|(other, _)| other)
            });
            self.covered.entry(*rule).and_modify(|so_far| *so_far = so_far.and(covering)).or_insert(covering);
        }
    }

    fn report_overlaps(&mut self) {
        for (rule, covering) in std::mem::take(&mut self.covered) {
            let Some(covering) = covering else { continue };
            let text = self.policy.rule(rule).pattern.to_string();
            let message = format!("`{text}` never decides: the {} always wins", self.policy.cite(covering));
            let help = "the strictest rule wins whatever the order, so narrow that rule or remove this one";
            self.flag(rule, Severity::Warning, "shadowed", message, help);
        }
    }

    fn wider_than_they_look(&mut self) {
        let policy = self.policy;
        let side = &policy.rules.allowing;
        for (rule, command) in side.commands.entries() {
            if command.program_words().iter().skip(1).any(|word| word.is_lone_star()) {
                let message = format!(
                    "in `{}` the inner star spans any words, other subcommands too",
                    policy.rule(*rule).pattern
                );
                self.flag(
                    *rule,
                    Severity::Advice,
                    "over-broad",
                    message,
                    "write out the words that it stands for",
                );
            }
        }
        for (rule, file) in side.files.entries().iter().filter(|(_, file)| file.edits) {
            let is_vast =
                |folder: &Path| policy.spec.home.as_deref().unwrap_or(Path::new("/")).starts_with(folder);
            if file.is_blanket
                || file.path.glob.is_empty() && file.path.fixed_folder.as_deref().is_some_and(is_vast)
            {
                let message =
                    format!("`{}` allows edits outside the workspace too", policy.rule(*rule).pattern);
                self.flag(
                    *rule,
                    Severity::Advice,
                    "over-broad",
                    message,
                    "for the workspace alone write `Edit(./**)`",
                );
            }
        }
    }

    /// Allow rules for what a setting, or the protection of paths, already rules out.
    fn out_of_reach(&mut self) {
        let policy = self.policy;
        let side = &policy.rules.allowing;
        let is_bounded = policy.settings().allowed_tools.is_some();
        let tools =
            side.tools.entries().iter().filter_map(|(rule, tool)| Some((*rule, tool.name.literal()?)));
        let commands = side.commands.entries().iter().map(|(rule, _)| (*rule, "Bash"));
        let hosts = side.hosts.entries().iter().map(|(rule, _)| (*rule, "WebFetch"));
        let mut last = None;
        for (rule, tool) in
            tools.chain(commands).chain(hosts).filter(|(rule, _)| last.replace(*rule) != Some(*rule))
        {
            // The finer names of the read tools, and `Read` and `Edit` themselves, also serve other tools.
            let call = Call::new(tool, serde_json::Map::new());
            // A rule for a whole server applies as long as one of its tools is admitted.
            let mut admitted = policy.settings().allowed_tools.iter().flatten();
            let is_one_mcp_tool = call.server_and_tool().is_some()
                && !admitted.any(|entry| entry.strip_prefix(tool).is_some_and(|rest| rest.starts_with("__")));
            let stands_alone = is_one_mcp_tool || matches!(tool, "Bash" | "WebFetch" | "WebSearch" | "Agent");
            let cause = if is_bounded && stands_alone && !policy.admits(None, &call) {
                format!("{tool} is outside allowed_tools")
            } else if !policy.settings().allow_network && matches!(tool, "WebFetch" | "WebSearch") {
                "allow_network is false".to_owned()
            } else {
                continue;
            };
            let message = format!("`{}` never applies: {cause}", policy.rule(rule).pattern);
            self.flag(
                rule,
                Severity::Warning,
                "unreachable",
                message,
                "remove the rule, or change that setting",
            );
        }
        for (rule, file) in side.files.entries().iter().filter(|(_, file)| file.edits) {
            let is_closed =
                |name: &str| matches!(name, ".git" | ".codex" | ".agents" | super::PROJECT_FOLDER);
            if file.path.fixed_names().any(is_closed) {
                let message =
                    format!("`{}` never applies: the path is protected", policy.rule(*rule).pattern);
                self.flag(
                    *rule,
                    Severity::Warning,
                    "unreachable",
                    message,
                    "no allow rule lifts that; remove the rule",
                );
            }
        }
    }
}

/// A pattern that can be compared with another of its kind, by trying it on samples of the other.
trait Covering: Keyed {
    /// The tool whose bare name covers every pattern of this kind.
    const TOOL: Option<&'static str>;

    fn sample_text(&self, workspace: &Path) -> String;

    /// Whether this deny or ask pattern matches all that `other` does.
    fn covers(&self, other: &Self, workspace: &Path) -> bool;
}

impl Covering for ToolPattern {
    const TOOL: Option<&'static str> = None;

    fn sample_text(&self, _: &Path) -> String {
        self.name.sample()
    }

    fn covers(&self, other: &Self, _: &Path) -> bool {
        let contents = self.content.as_ref().zip(other.content.as_ref());
        let mut sample = Call::mcp_of_unknown_server(&other.name.sample(), serde_json::Map::new());
        // The sample is a name, and stands for no family of tools.
        (sample.tool, sample.alias) = (other.name.sample(), None);
        if sample.is_mcp() && sample.server_and_tool().is_none() {
            sample.tool.extend(["__", ANYTHING]);
        }
        self.names(&sample, false)
            && (self.is_bare() || contents.is_some_and(|(own, other)| own.matches(&other.sample())))
    }
}

impl Covering for CommandPattern {
    const TOOL: Option<&'static str> = Some("Bash");

    fn sample_text(&self, _: &Path) -> String {
        self.words.iter().flat_map(|word| word.pieces()).collect::<Vec<_>>().join(" ")
    }

    fn covers(&self, other: &Self, _: &Path) -> bool {
        let catches = |words: &[_]| self.catches(&Spelling::new(words)) || self.fit(words) == Certainty::Yes;
        catches(&other.sample(true)) && catches(&other.sample(false))
    }
}

impl Covering for ScriptPattern {
    const TOOL: Option<&'static str> = Some("Bash");

    fn sample_text(&self, workspace: &Path) -> String {
        self.commands.iter().map(|command| command.sample_text(workspace)).collect()
    }

    fn covers(&self, other: &Self, _: &Path) -> bool {
        self == other
    }
}

impl Covering for FilePattern {
    const TOOL: Option<&'static str> = None;

    fn sample_text(&self, workspace: &Path) -> String {
        self.path.samples(workspace).first().map(|path| path.display().to_string()).unwrap_or_default()
    }

    fn covers(&self, other: &Self, workspace: &Path) -> bool {
        self.edits == other.edits
            && (self.only_for.is_none() || self.only_for == other.only_for)
            && other.path.samples(workspace).iter().all(|path| self.path.matches(path, Some(workspace)))
    }
}

impl Covering for HostPattern {
    const TOOL: Option<&'static str> = Some("WebFetch");

    fn sample_text(&self, _: &Path) -> String {
        self.name.sample()
    }

    fn covers(&self, other: &Self, _: &Path) -> bool {
        self.matches(&other.name.sample(), true)
    }
}
