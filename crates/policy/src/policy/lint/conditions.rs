//! Finds conditions that test something else than they seem to, and rules that keep calls from a hook.

use super::{Linter, Severity};
use crate::action::Call;
use crate::policy::{HookTime, closest};

impl Linter<'_> {
    pub(super) fn conditions(&mut self) {
        let policy = self.policy;
        for (rule, compiled) in policy.rules.all.iter().enumerate() {
            for test in &policy.rule(rule).arguments {
                let name = test.field.join(".");
                if let Some(value) = test.values.iter().find(|value| is_comparison(value)) {
                    let message = format!("`{value}` is matched as text, and compares nothing");
                    self.flag(
                        rule,
                        Severity::Warning,
                        "comparison",
                        message,
                        format!("write `when = \"args.{name} {value}\"`"),
                    );
                }
                if let Some(value) = test.values.iter().find(|value| spans_host(value)) {
                    let message = format!(
                        "in `{value}` a star spans the end of the host, so it matches other hosts too"
                    );
                    let help =
                        format!("write it like `when = \"url(args.{name}).host.endsWith('.example.com')\"`");
                    self.flag(rule, Severity::Warning, "url-glob", message, help);
                }
            }
            let groups = &policy.settings().groups;
            for group in compiled
                .condition
                .iter()
                .flat_map(|own| &own.uses.groups)
                .filter(|name| !groups.contains_key(*name))
            {
                let meant = closest(group, groups.keys().map(String::as_str))
                    .map(|meant| format!("did you mean `{meant}`?"));
                let help = meant.unwrap_or_else(|| "list its members under [groups]".to_owned());
                self.flag(rule, Severity::Warning, "group", format!("there is no group `{group}`"), help);
            }
        }
    }

    /// A hook for questions never hears of a call that a rule allows.
    pub(super) fn idle_hooks(&mut self) {
        let policy = self.policy;
        for (name, hook) in policy.settings().hooks.iter().filter(|(_, hook)| hook.on == HookTime::Ask) {
            for (rule, pattern) in policy.rules.allowing.tools.entries() {
                let covers = |tools: &String| {
                    pattern.names(&Call::new(tools.replace('*', "any"), serde_json::Map::new()), false)
                };
                let is_idle = match &hook.tools {
                    Some(tools) => {
                        tools.iter().any(covers)
                            || hook.hears(&Call::new(pattern.name.sample(), serde_json::Map::new()))
                    }
                    None => pattern.name.literal().is_none() || pattern.name.prefix().starts_with(Call::MCP),
                };
                if is_idle && pattern.is_bare() && !policy.rule(*rule).is_conditional() {
                    let message = format!(
                        "the hook `{name}` never sees the calls that `{}` allows",
                        policy.rule(*rule).pattern
                    );
                    // Without a list of tools, the hook may be meant for whatever is left.
                    let severity = if hook.tools.is_some() { Severity::Warning } else { Severity::Advice };
                    self.flag(*rule, severity, "idle-hook", message, "if it must, give it `on = \"every\"`");
                }
            }
        }
    }
}

fn is_comparison(value: &str) -> bool {
    let number = value.trim_start().trim_start_matches(['<', '>', '=', '!', ' ']);
    number.len() < value.trim_start().len() && number.trim_end().parse::<f64>().is_ok()
}

/// Whether a star in an address comes before the slash that ends its host.
fn spans_host(value: &str) -> bool {
    value.split_once("://").is_some_and(|(scheme, rest)| {
        let host = rest.split('/').next().unwrap_or_default();
        scheme.contains('*') || host.contains('*') && host != "*"
    })
}
