//! Tries one rule on the examples that its author gave.

use std::path::Path;

use super::pattern::{self, Pattern, Scope};
use super::{Context, Layer, Policy, PolicySpec, Reason, RuleSet, RuleSpec};
use crate::action::{Call, Facts};

impl RuleSpec {
    /// Whether this rule matches `call`, or a part of it, on an empty disk.
    pub fn matches_example(&self, call: &Call, scope: &Scope, workspace: Option<&Path>) -> bool {
        let workspace = Some(workspace.unwrap_or(Path::new("/workspace")));
        let set = RuleSet {
            anchor: scope.anchor.map(Path::to_owned),
            ..RuleSet::new(Layer::User, vec![Self { over: None, after: Vec::new(), ..self.clone() }])
        };
        let spec = PolicySpec {
            home: scope.home.map(Path::to_owned),
            rule_sets: vec![set],
            ..PolicySpec::default()
        };
        let Ok(policy) = Policy::compile(spec) else { return false };
        let context = Context {
            workspace,
            subagents: self.subagents.get(..1).unwrap_or_default(),
            ..Context::default()
        };
        let judgement = policy.decide(call, &context, &Facts::default());
        // A read inside the workspace passes before any allow rule is tried on it.
        let allows_a_file = |pattern: &Pattern| {
            let Pattern::File(own) = pattern else { return false };
            judgement
                .action
                .files
                .iter()
                .any(|file| !file.access.is_edit() && own.path.matches(&file.path, workspace))
        };
        judgement.notes.iter().any(|note| note.rule.is_some() && note.reason != Reason::Unreadable)
            || !self.restricts()
                && pattern::parse(&self.pattern, false, scope).is_ok_and(|own| own.iter().any(allows_a_file))
    }
}

/// A call of a built-in `tool` whose main argument is `text`.
pub fn call_with_argument(tool: &str, text: &str) -> Option<Call> {
    if tool == super::CONNECTION {
        return Some(super::connection_call(text));
    }
    let key = match tool {
        "Bash" | "PowerShell" | "SlashCommand" => "command",
        "Read" | "Edit" | "Write" | "MultiEdit" | "NotebookEdit" | "NotebookRead" => "file_path",
        "Grep" | "Glob" | "LS" => "path",
        "WebFetch" => "url",
        "WebSearch" => "query",
        "Agent" | "Task" => "subagent_type",
        "Skill" => "skill",
        _ => return None,
    };
    Some(Call::new(tool, serde_json::Map::from_iter([(key.to_owned(), text.into())])))
}
