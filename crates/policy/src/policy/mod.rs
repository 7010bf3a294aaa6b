//! Rules and modes, and the decision they give for a call.

mod advice;
mod breadth;
mod callers;
mod condition;
mod decision;
mod demand;
mod denied;
mod example;
mod filesystem;
mod index;
mod judge;
mod knobs;
mod lint;
mod mode;
mod network;
mod note;
mod offer;
mod pattern;
mod propose;
mod results;
mod rules;
mod screening;
mod settings;
mod spec;
#[cfg(test)]
mod tests;
mod tool_check;
mod toolchain;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

pub use advice::CommandEnd;
pub use breadth::Breadth;
pub use callers::{Rate, ServerAddress, ServerBinding};
pub use condition::check_condition;
pub use decision::{Decision, Verdict};
pub use decision::{Layer, Reason, Source};
pub use demand::{Demand, Freshness, Identity, Who};
pub use denied::DeniedFiles;
pub use example::call_with_argument;
pub use filesystem::{FileEntries, FileSystem, GIT, GIT_CONFIG_FOLDER, Grade, Needs};
pub use judge::Waiver;
pub use judge::{Judgement, entry_key, file_entry_key};
pub use knobs::{ApprovalPolicy, SandboxMode, SandboxSettings};
pub use lint::Severity;
pub use mode::{Mode, UnknownMode};
pub(crate) use network::Listing;
pub use network::{CONNECTION, HostEntry, Network, Unlisted, address_in, connection_call};
pub use offer::{Offer, PERMISSION_REQUEST};
pub(crate) use pattern::Malformed;
pub use pattern::{Scope, check_tool_name, closest, evident_meaning, names_tool};
pub use propose::Proposal;
pub use results::{ResultSettings, Shape};
pub(crate) use rules::RulePlace;
pub use screening::{Address, Api, Classifier, Hook, HookTime, Variable};
pub use settings::*;
pub use spec::*;
pub use tool_check::{KnownTool, Mismatch};
pub use toolchain::Toolchain;

use rules::Rules;

use crate::action::{Actor, Call, Programs};
use crate::digest::sha256;

/// The folder of a project that holds its policy files.
pub const PROJECT_FOLDER: &str = ".countersign";

/// Where, and on whose behalf, a call is made.
#[derive(Debug, Clone, Copy, Default)]
pub struct Context<'a> {
    pub workspace: Option<&'a Path>,
    /// The session's own, beside the policy's `additional_directories`.
    pub extra_directories: &'a [PathBuf],
    pub mode: Mode,
    /// The subagents that the call comes through, outermost first.
    pub subagents: &'a [String],
    /// It is a resource or a question, which `allowed_tools` does not bound.
    pub is_no_tool: bool,
    /// It is a command that asks to run outside the sandbox.
    pub leaves_sandbox: bool,
    pub actor: Option<&'a Actor>,
    /// It carries out a call that has passed `over` and `after`, and has been counted.
    pub is_repeat: bool,
}

/// Why a [`PolicySpec`] is no policy.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum CompileError {
    #[error("the policy has version {0}, and this Countersign reads version {SPEC_VERSION}")]
    #[diagnostic(help("upgrade Countersign"))]
    Version(u32),
    #[error("the policy holds a malformed rule: {0}")]
    Rule(Malformed),
}

/// Rules and settings, ready to decide calls.
#[derive(Debug)]
pub struct Policy {
    spec: PolicySpec,
    rules: Arc<Rules>,
    programs: Programs,
    /// This policy as it would be if its repository were trusted.
    if_trusted: OnceLock<Option<Box<Policy>>>,
    /// The patterns of all `after` lists, as the rules of a policy of their own.
    triggers: Option<Arc<Policy>>,
    /// Codex's `host_executable`s, from all layers.
    executables: FxHashMap<String, Vec<String>>,
    fingerprint: OnceLock<String>,
}

impl Policy {
    pub fn compile(spec: PolicySpec) -> Result<Self, CompileError> {
        if spec.version != SPEC_VERSION {
            return Err(CompileError::Version(spec.version));
        }
        let rules = Arc::new(Rules::compile(&spec).map_err(CompileError::Rule)?);
        let weakest_first = spec.rule_sets.iter().rev();
        let executables = weakest_first.flat_map(|set| set.executables.clone()).collect();
        let programs = Programs::new(&spec.settings.programs);
        let triggers = spec.triggers().map(Self::compile).transpose()?.map(Arc::new);
        Ok(Self {
            spec,
            triggers,
            rules,
            programs,
            if_trusted: OnceLock::new(),
            executables,
            fingerprint: OnceLock::new(),
        })
    }

    /// This policy with more rules from answers of "always", of which only those are compiled.
    /// `None` if one is malformed.
    pub fn with_more_remembered(&self, added: RuleSet) -> Option<Self> {
        let mut spec = self.spec.clone();
        let earlier = spec.rule_sets.pop_if(|set| set.remembered).map(|set| set.rules).unwrap_or_default();
        let start = RulePlace { set: spec.rule_sets.len(), position: earlier.len() };
        spec.rule_sets.push(RuleSet { rules: Arc::new([&earlier[..], &added.rules].concat()), ..added });
        let mut rules = Rules::clone(&self.rules);
        rules.add(&spec, start).ok()?;
        Some(Self {
            programs: Programs::new(&spec.settings.programs),
            spec,
            rules: Arc::new(rules),
            if_trusted: OnceLock::new(),
            triggers: self.triggers.clone(),
            executables: self.executables.clone(),
            fingerprint: self.fingerprint.clone(),
        })
    }

    /// Keeps one copy of the rules that `other` has too, as most workspaces do.
    pub fn share_rules_with(&mut self, other: &Self) {
        if self.spec.home == other.spec.home && self.spec.rule_sets == other.spec.rule_sets {
            self.rules = other.rules.clone();
        }
        for own in &mut self.spec.rule_sets {
            if let Some(same) = other.spec.rule_sets.iter().find(|set| set.rules == own.rules) {
                own.rules = same.rules.clone();
            }
        }
    }

    pub fn spec(&self) -> &PolicySpec {
        &self.spec
    }

    pub fn settings(&self) -> &Settings {
        &self.spec.settings
    }

    pub fn permits_mode(&self, mode: Mode) -> bool {
        self.settings().permits_mode(mode)
    }

    /// Changes when the rules do. Their order, their comments, the mode and what "always" wrote do not count.
    pub fn fingerprint(&self) -> &str {
        self.fingerprint.get_or_init(|| {
            let written = self.spec.rule_sets.iter().filter(|set| !set.remembered);
            let mut rules: Vec<String> = written
                .flat_map(|set| set.rules.iter().map(move |rule| (set, rule)))
                .map(|(set, rule)| {
                    format!(
                        "{:?}",
                        (&set.anchor, RuleSpec { line: None, justification: None, ..rule.clone() })
                    )
                })
                .collect();
            rules.sort_unstable();
            rules.dedup();
            let Settings {
                allowed_tools, allow_network, additional_directories, trust_hints, subagents, ..
            } = self.settings();
            let Settings { groups, servers, .. } = self.settings();
            let bounds = (
                groups,
                servers,
                allowed_tools,
                allow_network,
                additional_directories,
                trust_hints,
                subagents,
            );
            let Settings { sandbox_mode, approval_policy, filesystem, network, .. } = self.settings();
            let confinement = serde_json::json!([
                sandbox_mode,
                approval_policy,
                filesystem,
                network,
                self.spec.boundaries,
                self.settings().programs
            ]);
            hex::encode(sha256(format!("{rules:?}{bounds:?}{confinement}")))
        })
    }

    /// Whether the proxy's own tool for asking for permissions is offered.
    pub fn offers_permission_requests(&self, is_agent: bool) -> bool {
        self.settings().offers_permission_requests(is_agent)
            && !self.hides(&Call::new(PERMISSION_REQUEST, serde_json::Map::new()), None)
    }

    /// Whether every call of the tool of `call` is denied to `user`, so that listing it would only mislead a model.
    pub fn hides(&self, call: &Call, user: Option<&str>) -> bool {
        let is_denied_as = |name: &Call| {
            self.rules.restricting.tools.candidates(&name.tool).any(|(index, pattern)| {
                let rule = self.rule(index);
                let holds =
                    |own: &condition::Condition| own.holds(&self.variables(call, None, user)) == Ok(true);
                rule.decision == Verdict::Deny
                    && !rule.has_conditions_beside_when()
                    && pattern.is_bare()
                    && pattern.names(name, true)
                    && self.rules.all[index].condition.as_deref().is_none_or(holds)
            })
        };
        !self.admits(None, call)
            || self
                .spec
                .boundaries
                .iter()
                .any(|own| own.decision == Verdict::Deny && own.allowlist.omits_tool(call))
            || is_denied_as(call)
            || call.under_bound_names().any(|name| is_denied_as(&name))
    }

    /// What a condition sees of `call`.
    fn variables<'a>(
        &'a self,
        call: &'a Call,
        arguments: Option<&'a serde_json::Map<String, serde_json::Value>>,
        user: Option<&'a str>,
    ) -> condition::Variables<'a> {
        let (server, tool) = call.mcp_readings_for_allow().next().unwrap_or(("", &call.tool));
        let server = call.bound_servers.iter().flatten().next().map_or(server, String::as_str);
        let groups = user.into_iter().flat_map(|user| self.settings().groups_of(user)).collect();
        condition::Variables { arguments, tool, server, user: user.unwrap_or_default(), groups }
    }

    /// Whether any rule has a `when`.
    pub fn has_conditions(&self) -> bool {
        self.rules.all.iter().any(|rule| rule.condition.is_some())
    }

    /// Whether a decision can depend on the calls before it.
    pub fn remembers_calls(&self) -> bool {
        self.triggers.is_some() || self.rules.has_counters
    }

    /// Whether the `allowed_tools` of the session, or of `subagent`, leave room for the tool of `call`.
    fn admits(&self, subagent: Option<&str>, call: &Call) -> bool {
        let settings = self.settings();
        let admits = |bound: &Option<Vec<String>>| {
            bound.as_ref().is_none_or(|entries| entries.iter().any(|entry| pattern::names_call(entry, call)))
        };
        let Some(subagent) = subagent else { return admits(&settings.allowed_tools) };
        let mut bounds =
            settings.subagents.iter().filter(|(name, _)| *name == "*" || name.eq_ignore_ascii_case(subagent));
        bounds.all(|(_, bound)| admits(&bound.allowed_tools))
    }

    fn if_trusted(&self) -> Option<&Self> {
        let compile = || {
            let mut spec = self.spec.clone();
            spec.rule_sets.append(&mut spec.untrusted);
            Self::compile(spec).ok().map(Box::new)
        };
        (!self.spec.untrusted.is_empty()).then(|| self.if_trusted.get_or_init(compile).as_deref())?
    }

    // Rule numbers are made by `Rules::compile` from this very spec, so they are always in range.

    fn rule_set(&self, rule: usize) -> &RuleSet {
        &self.spec.rule_sets[self.rules.all[rule].place.set]
    }

    fn rule(&self, rule: usize) -> &RuleSpec {
        &self.rule_set(rule).rules[self.rules.all[rule].place.position]
    }

    fn breadth(&self, rule: usize) -> Breadth {
        self.rules.all[rule].breadth
    }

    /// The rules that were written by hand and are not among `reached`, each with its file and line.
    pub fn rules_beside(&self, reached: &std::collections::BTreeSet<usize>) -> Vec<String> {
        let is_written = |rule: &usize| self.rule(*rule).set.is_none() && !self.rule_set(*rule).remembered;
        (0..self.rules.all.len())
            .filter(is_written)
            .filter(|rule| !reached.contains(rule))
            .map(|rule| self.cite(rule))
            .collect()
    }

    /// The absolute folders that path rules start from, for finding those that are links.
    pub fn fixed_folders(&self) -> impl Iterator<Item = &Path> {
        let patterns =
            self.rules.allowing.files.entries().iter().chain(self.rules.restricting.files.entries());
        patterns.filter_map(|(_, pattern)| pattern.path.fixed_folder.as_deref())
    }

    /// Records where linked folders really are.
    pub fn with_links(mut self, links: impl IntoIterator<Item = (PathBuf, PathBuf)>) -> Self {
        self.spec.links.extend(links);
        self
    }
}
