//! Compares a policy with the tools that servers really have.

use std::collections::BTreeSet;

use super::pattern::ToolPattern;
use super::{Policy, closest};
use crate::action::Call;

/// A tool that a server has listed.
#[derive(Debug)]
pub struct KnownTool {
    /// A call of it, without arguments.
    pub call: Call,
    /// The names of its arguments, if its schema gives them.
    pub arguments: Option<BTreeSet<String>>,
}

/// A name in the policy that no listed tool has.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mismatch {
    /// False for a server that may belong to another client.
    pub is_certain: bool,
    pub message: String,
    pub help: String,
}

impl Policy {
    /// `unlisted` are the servers that are known to exist, and whose tools are not known.
    pub fn mismatches(&self, tools: &[KnownTool], unlisted: &[String]) -> BTreeSet<Mismatch> {
        let comparison = Comparison { tools, unlisted };
        let mut found = BTreeSet::new();
        for (side, restricts) in [(&self.rules.restricting, true), (&self.rules.allowing, false)] {
            for (rule, pattern) in
                side.tools.entries().iter().filter(|(rule, _)| !self.rule_set(*rule).remembered)
            {
                let (spec, owner) = (self.rule(*rule), format!("the {}", self.cite(*rule)));
                found.extend(comparison.of_name(pattern, restricts, &owner));
                found.extend(spec.after.iter().filter_map(|name| {
                    comparison.of_name(&ToolPattern::bare(name), true, &format!("`after` in {owner}"))
                }));
                let tested =
                    spec.arguments.iter().chain(&pattern.parameter).filter_map(|test| test.field.first());
                let used = self.rules.all[*rule].condition.iter().flat_map(|own| &own.uses.arguments);
                found.extend(
                    tested
                        .chain(used)
                        .filter_map(|name| comparison.of_argument(pattern, restricts, name, &owner)),
                );
            }
        }
        let settings = self.settings();
        let of_hooks = settings.hooks.iter().map(|(name, hook)| (format!("the hook `{name}`"), &hook.tools));
        for (owner, names) in of_hooks.chain([("allowed_tools".to_owned(), &settings.allowed_tools)]) {
            found.extend(
                names
                    .iter()
                    .flatten()
                    .filter_map(|name| comparison.of_name(&ToolPattern::bare(name), true, &owner)),
            );
        }
        found
    }
}

struct Comparison<'a> {
    tools: &'a [KnownTool],
    unlisted: &'a [String],
}

impl Comparison<'_> {
    fn named<'p>(&'p self, pattern: &'p ToolPattern, restricts: bool) -> impl Iterator<Item = &'p KnownTool> {
        self.tools.iter().filter(move |tool| {
            pattern.names(&tool.call, restricts)
                || restricts && tool.call.under_bound_names().any(|call| pattern.names(&call, true))
        })
    }

    fn of_name(&self, pattern: &ToolPattern, restricts: bool, owner: &str) -> Option<Mismatch> {
        let written = pattern.name.pieces().collect::<Vec<_>>().join("*");
        let rest =
            written.strip_prefix(Call::MCP).filter(|_| self.named(pattern, restricts).next().is_none())?;
        let (server, tool) = rest.split_once("__").unwrap_or((rest, ""));
        if self.unlisted.iter().any(|name| name == server) {
            return None;
        }
        let bound: Vec<_> = self.tools.iter().flat_map(|tool| tool.call.under_bound_names()).collect();
        let listed: Vec<_> = self
            .tools
            .iter()
            .map(|tool| &tool.call)
            .chain(bound.iter().filter(|_| restricts))
            .filter_map(Call::server_and_tool)
            .collect();
        let own: Vec<_> = listed
            .iter()
            .filter(|(name, _)| *name == server || server.contains('*'))
            .map(|(_, tool)| *tool)
            .collect();
        // Starter rules allow `get_*` and its like for any server, and do no harm where they fit nothing.
        if !restricts && !own.is_empty() && tool.ends_with('*') {
            return None;
        }
        let servers = listed.iter().map(|(name, _)| *name).chain(self.unlisted.iter().map(String::as_str));
        let with_tool = || listed.iter().find(|(_, name)| *name == tool).map(|(server, _)| *server);
        let (is_certain, message, meant) = match own.is_empty() {
            false => {
                (true, format!("{owner} names no tool of `{server}`"), closest(tool, own.iter().copied()))
            }
            true => {
                let meant = closest(server, servers).or_else(with_tool);
                (
                    meant.is_some(),
                    format!("{owner} names the server `{server}`, which is not among these"),
                    meant,
                )
            }
        };
        let otherwise = if is_certain {
            format!("it has {}", own.join(", "))
        } else {
            "check the name, unless it is another client's".to_owned()
        };
        Some(Mismatch {
            is_certain,
            message,
            help: meant.map_or(otherwise, |meant| format!("did you mean `{meant}`?")),
        })
    }

    fn of_argument(
        &self,
        pattern: &ToolPattern,
        restricts: bool,
        name: &str,
        owner: &str,
    ) -> Option<Mismatch> {
        let schemas: Vec<_> =
            self.named(pattern, restricts).map(|tool| tool.arguments.as_ref()).collect::<Option<_>>()?;
        let known: BTreeSet<_> = schemas.iter().copied().flatten().map(String::as_str).collect();
        let meant = closest(name, known.iter().copied()).map(|meant| format!("did you mean `{meant}`?"));
        (!schemas.is_empty() && !known.contains(name)).then(|| Mismatch {
            is_certain: true,
            message: format!("{owner} tests the argument `{name}`, which its tools do not have"),
            help: meant.unwrap_or_else(|| format!("they have: {}", Vec::from_iter(known).join(", "))),
        })
    }
}
