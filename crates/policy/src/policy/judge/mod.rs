//! Takes a call through the steps of the order, and notes what each says of each part.

mod allow;
mod conditions;
mod confine;
mod contained;
mod files;
mod relative;
mod restrict;
mod wording;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

pub use confine::{entry_key, file_entry_key};

use super::network::is_connection;
use super::{Context, Decision, Mode, Policy, Reason, Verdict};
use super::{Offer, PERMISSION_REQUEST};
use crate::action::{
    self, Action, BaseFolders, Call, CommandKinds, Counter, Disk, Subject, TargetOrigin, Trace,
};
use crate::digest::sha256;

/// One part of an [`Action`], by its index there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Call,
    Command(usize),
    File(usize),
    UnknownFile(usize),
    Host(usize),
    UnknownHost(usize),
    Unreadable(usize),
}

/// What one step says of one part.
#[derive(Debug, Clone)]
pub(super) struct Note {
    pub(super) verdict: Verdict,
    pub(super) reason: Reason,
    pub(super) part: Part,
    pub(super) rule: Option<usize>,
    /// The file that a walk found, or the subagent whose bound was passed.
    pub(super) detail: Option<String>,
}

impl Note {
    /// The strictest note decides. Among equals it is the one that is hardest to waive.
    fn weight(&self) -> (Verdict, u8) {
        let rank = match self.reason {
            Reason::OutsideSandbox => 8,
            Reason::ToolNotAllowed | Reason::Unreadable => 7,
            Reason::DenyRule | Reason::RequiresInteraction => 6,
            Reason::FreshAuth | Reason::AskRule => 5,
            Reason::SelfProtection | Reason::Destructive => 4,
            Reason::Network | Reason::ReachesGuarded => 3,
            Reason::PlanMode | Reason::ProtectedPath => 2,
            Reason::Filesystem if self.verdict == Verdict::Ask => 3,
            Reason::Mode => 1 + u8::from(self.verdict == Verdict::Allow),
            Reason::AllowRule | Reason::Filesystem | Reason::UnlistedHost => 1,
            _ => 0,
        };
        (self.verdict, rank)
    }
}

/// A decision, with the analysis that it rests on.
#[derive(Debug, Clone)]
pub struct Judgement {
    pub decision: Decision,
    pub action: Action,
    /// The mode that applied, which is `default` where the one asked for may not.
    pub mode: Mode,
    /// What can be granted, if the call is a `request_permissions`.
    pub offer: Option<Box<Offer>>,
    /// What the call leaves behind if it runs.
    pub trace: Trace,
    /// The rules that match the call, by their number in the policy.
    pub matched: BTreeSet<usize>,
    /// A rule asks because of earlier calls, which no earlier answer could take into account.
    depends_on_history: bool,
    pub(super) notes: Vec<Note>,
}

/// The least trusted party that may allow a call which the policy asks about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Waiver {
    Person,
    Classifier,
    Hook,
}

impl Judgement {
    /// The guarded files that the call would reach without naming them. `None` stands for a folder that is too large to tell.
    pub fn guarded_reached(&self) -> impl Iterator<Item = &Option<String>> {
        self.notes.iter().filter(|note| note.reason == Reason::ReachesGuarded).map(|note| &note.detail)
    }

    /// Every reason to ask counts, not only the one that is shown.
    pub fn waiver(&self) -> Waiver {
        let asks = self.notes.iter().filter(|note| note.verdict != Verdict::Allow).map(|note| note.reason);
        let waivers = asks.chain([self.decision.reason]).map(|reason| match reason {
            _ if !self.action.unreadable.is_empty() => Waiver::Person,
            Reason::Mode => Waiver::Hook,
            Reason::ProtectedPath => Waiver::Classifier,
            _ => Waiver::Person,
        });
        waivers.min().unwrap_or(Waiver::Person)
    }

    /// Whether a session grant may answer this ask. It may not where the same call could mean something else.
    pub fn grantable(&self) -> bool {
        let needs_a_person = |note: &Note| {
            matches!(note.reason, Reason::Unreadable | Reason::RequiresInteraction | Reason::OutsideSandbox)
        };
        self.decision.verdict == Verdict::Ask
            && self.decision.demands.is_empty()
            && !self.depends_on_history
            && self.action.unknown_files.is_empty()
            && !self.notes.iter().any(needs_a_person)
    }

    /// The hosts and ports that the question names. Approving it covers connections to them for the turn.
    pub fn new_hosts(&self) -> Vec<(String, u16)> {
        let hosts = self.notes.iter().filter_map(|note| match (note.reason, note.part) {
            (Reason::UnlistedHost, Part::Host(index)) => self.action.hosts.get(index),
            _ => None,
        });
        let named = hosts.filter(|to| to.origin != TargetOrigin::Tool);
        named.filter_map(|to| Some((to.host.clone(), to.port?))).collect()
    }

    /// The same for two calls exactly when they do the same thing, in the same place and environment.
    pub fn grant_key(&self, call: &Call) -> String {
        /// Arguments with which a command asks for more power.
        const ESCALATIONS: [&str; 4] = [
            "dangerouslyDisableSandbox",
            "sandbox_permissions",
            "with_escalated_permissions",
            "additional_permissions",
        ];
        let mut input = call.input.clone();
        let command = match &call.subject {
            Subject::Command(text) => {
                input.retain(|key, _| ESCALATIONS.contains(&key.as_str()));
                Some(self.action.normalized.as_ref().unwrap_or(text))
            }
            Subject::Files(files) if files.iter().all(|(access, _)| !access.is_edit()) => {
                input.clear();
                None
            }
            _ => None,
        };
        let subject = command.is_none().then_some(&call.subject);
        // A link that is pointed elsewhere makes it another call.
        let linked = self.action.files.iter().filter(|file| file.path != file.resolved);
        let targets: Vec<_> = linked.map(|file| file.resolved.to_string_lossy()).collect();
        let cwd = call.cwd.as_deref().map(|cwd| action::normalize(cwd).to_string_lossy().into_owned());
        let environment: std::collections::BTreeMap<_, _> =
            call.env.iter().map(|(name, value)| (name, value)).collect();
        let subject = subject.map(|subject| format!("{subject:?}"));
        let mut key = serde_json::json!([call.tool, command, subject, input, targets, cwd, environment]);
        // Two servers can have tools with one joined name, if either half holds `__`.
        if let (Some(parts), Some((server, _))) = (key.as_array_mut(), call.server_and_tool())
            && (server.contains("__") || server.ends_with('_'))
        {
            parts.push(server.into());
        }
        key.sort_all_objects();
        hex::encode(sha256(key.to_string()))
    }
}

/// One call on its way through the steps. Each submodule adds the methods for its own.
struct Judge<'a> {
    policy: &'a Policy,
    call: &'a Call,
    context: &'a Context<'a>,
    disk: &'a dyn Disk,
    action: &'a Action,
    mode: Mode,
    /// The session's folders that are reached through a link, each with where it really is.
    links: OnceCell<Vec<(&'a Path, PathBuf)>>,
    /// The matching rules that demand something of an approver, whether or not another rule is cited.
    demanding: RefCell<BTreeSet<usize>>,
    standings: RefCell<BTreeMap<usize, conditions::Standing>>,
    counters: RefCell<BTreeSet<Counter>>,
    matched: RefCell<BTreeSet<usize>>,
    notes: Vec<Note>,
}

impl Policy {
    /// Decides `call`. All that it learns of the file system comes through `disk`.
    pub fn decide(&self, call: &Call, context: &Context, disk: &dyn Disk) -> Judgement {
        let is_inherited = context.mode == Mode::BypassPermissions && !context.subagents.is_empty();
        let mode =
            if is_inherited || !self.permits_mode(context.mode) { Mode::Default } else { context.mode };
        let limit = self.settings().limits.command_size;
        let too_long = || {
            let why = format!("The command is longer than limits.command_size, which is {limit} bytes.");
            let decision = Decision::builtin(Verdict::Deny, Reason::Limit, why);
            let (action, trace, matched, notes) = Default::default();
            Judgement {
                decision,
                action,
                mode,
                offer: None,
                trace,
                matched,
                depends_on_history: false,
                notes,
            }
        };
        if matches!(&call.subject, Subject::Command(text) if text.len() > limit) {
            return too_long();
        }
        let places = BaseFolders { workspace: context.workspace, home: self.spec.home.as_deref() };
        let action = relative::analyse_from_every_folder(&self.programs, call, &places, disk);
        if action.longest_command_argument > limit {
            return too_long();
        }
        let mut judge = Judge::new(self, call, context, disk, &action, mode);
        let offer =
            (call.tool == PERMISSION_REQUEST).then(|| Box::new(self.offer(&call.input, context, disk)));
        if let Some(offer) = &offer {
            judge.request(offer);
        } else if is_connection(call) {
            judge.connect();
        } else if context.leaves_sandbox {
            judge.restrict();
            judge.confine();
            judge.leave_sandbox();
        } else {
            judge.restrict();
            judge.confine();
            judge.allow();
            judge.contain();
            judge.apply_approval_policy();
        }
        let trace = Trace { marks: judge.marks(), counters: judge.counters.take().into_iter().collect() };
        let mut matched = judge.matched.take();
        matched.extend(judge.notes.iter().filter_map(|note| note.rule));
        let depends_on_history = matched.iter().any(|rule| self.rule(*rule).depends_on_history());
        let (notes, mut demanding) = (judge.notes, judge.demanding.into_inner());
        let deciding = notes.iter().rev().max_by_key(|note| note.weight());
        let asks = deciding.is_some_and(|note| note.verdict == Verdict::Ask);
        let silenced = notes
            .iter()
            .filter(|note| asks && self.silence(call, note).is_some())
            .max_by_key(|note| note.weight());
        let mut decision = self.decision(call, &action, mode, silenced.or(deciding));
        if deciding.is_some_and(|note| asks && note.reason == Reason::Mode)
            && let Some(trusted) = self.if_trusted().map(|policy| policy.decide(call, context, disk).decision)
            && trusted.verdict == Verdict::Allow
        {
            decision.justification =
                "The project's policy allows this, but it has changed since it was trusted, or never \
                was. The user can read it, and then run `countersign trust`."
                    .to_owned();
        }
        // Also where nobody may be asked, so that no earlier approval can stand in.
        if asks {
            // Whoever approves it for another reason must know this too.
            if let Some(note) = notes.iter().find(|note| note.reason == Reason::ReachesGuarded)
                && decision.verdict == Verdict::Ask
                && decision.reason != Reason::ReachesGuarded
            {
                decision.justification +=
                    &format!(" {}", self.decision(call, &action, mode, Some(note)).justification);
            }
            demanding.extend(notes.iter().filter_map(|note| note.rule));
            for demand in demanding.into_iter().filter_map(|rule| self.rule(rule).demand()) {
                if !decision.demands.contains(&demand) {
                    decision.justification += &format!(" It needs {demand}.");
                    decision.demands.push(demand);
                }
            }
        }
        Judgement { decision, action, mode, offer, trace, matched, depends_on_history, notes }
    }
}

impl<'a> Judge<'a> {
    fn new(
        policy: &'a Policy,
        call: &'a Call,
        context: &'a Context<'a>,
        disk: &'a dyn Disk,
        action: &'a Action,
        mode: Mode,
    ) -> Self {
        let (links, demanding, standings, counters, matched, notes) = Default::default();
        Self {
            policy,
            call,
            context,
            disk,
            action,
            mode,
            links,
            demanding,
            standings,
            counters,
            matched,
            notes,
        }
    }

    fn note(&mut self, verdict: Verdict, reason: Reason, part: Part) {
        self.notes.push(Note { verdict, reason, part, rule: None, detail: None });
    }

    /// Notes that `rule` matches `part`.
    fn note_rule(&mut self, rule: usize, part: Part) {
        let spec = self.policy.rule(rule);
        let reason = match spec.decision {
            Verdict::Allow | Verdict::Ask if spec.is_demanding() => Reason::FreshAuth,
            Verdict::Allow => Reason::AllowRule,
            Verdict::Ask => Reason::AskRule,
            Verdict::Deny => Reason::DenyRule,
        };
        let note = Note { verdict: spec.verdict(), reason, part, rule: Some(rule), detail: None };
        self.notes.push(self.with_standing(rule, note));
    }

    /// Notes that the deny or ask `rule` might match `part`.
    fn note_doubt(&mut self, rule: usize, part: Part) {
        self.notes.push(Note {
            verdict: Verdict::Ask,
            reason: Reason::Unreadable,
            part,
            rule: Some(rule),
            detail: None,
        });
    }

    /// The strictest of the `rules` that are in force, and of those the first.
    fn strictest(&self, rules: impl Iterator<Item = usize>) -> Option<usize> {
        let is_demanding = |rule: usize| self.policy.rule(rule).is_demanding();
        let in_force = rules
            .inspect(|rule| self.count_for(*rule))
            .filter(|rule| self.is_in_force(*rule))
            .inspect(|rule| {
                self.matched.borrow_mut().insert(*rule);
                if is_demanding(*rule) {
                    self.demanding.borrow_mut().insert(*rule);
                }
            });
        in_force.max_by_key(|rule| (self.verdict_of(*rule), is_demanding(*rule), std::cmp::Reverse(*rule)))
    }

    /// The strictest rule on one side for any of these kinds of command.
    fn kind_rule(&self, restricts: bool, kinds: CommandKinds) -> Option<usize> {
        let side = if restricts { &self.policy.rules.restricting } else { &self.policy.rules.allowing };
        self.strictest(side.kinds.iter().filter(|(_, kind)| kinds.contains(*kind)).map(|(rule, _)| *rule))
    }

    /// The strictest rule on one side that names this call's tool.
    fn tool_rule(&self, restricts: bool) -> Option<usize> {
        let rules = &self.policy.rules;
        let table = if restricts { &rules.restricting.tools } else { &rules.allowing.tools };
        if !restricts && self.policy.settings().is_misnamed(self.call) {
            return None;
        }
        let bound: Vec<_> = self.call.under_bound_names().filter(|_| restricts).collect();
        let found = std::iter::once(self.call).chain(&bound).flat_map(|call| {
            let candidates =
                std::iter::once(&call.tool).chain(&call.alias).flat_map(|name| table.candidates(name));
            candidates.filter(|(_, pattern)| pattern.matches(call, restricts))
        });
        self.strictest(found.map(|(rule, _)| rule))
    }

    /// Whether the tool only reads, by the word of a server that the user trusts.
    fn is_trusted_to_only_read(&self) -> bool {
        let call = self.call;
        let mut servers =
            call.mcp_readings_for_allow().map(|(server, _)| server).chain(call.respelled_server());
        call.hints.read_only == Some(true)
            && !self.action.destructive
            && !self.policy.settings().is_misnamed(call)
            && servers.any(|server| self.policy.settings().trust_hints.iter().any(|name| name == server))
    }
}
