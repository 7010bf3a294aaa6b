//! Judges calls with no proxy running.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::sync::Arc;

use countersign_policy::action::{Actor, Call, Hints, History, WithHistory};
use countersign_policy::policy::{Context, Decision, Judgement, PERMISSION_REQUEST, Policy, Reason, Verdict};
use countersign_policy::text::{printable, shortened};
use countersign_store::config::{Pins, Sources};
use countersign_store::real_disk::LimitedDisk;
use countersign_store::secrets::{Secrets, Survey};

/// A program that runs a batch may never read stderr, whose pipe must not fill.
const MOST_NOTES: usize = 10;

/// Judges calls as a running proxy would, with the pinned definitions in place of the servers' own.
pub(super) struct Checker<'a> {
    pub(super) policy: &'a Policy,
    pub(super) context: Context<'a>,
    pins: Pins,
    secrets: Secrets,
    /// By server and tool: the hints, and whether the definition has changed since.
    pinned: BTreeMap<String, BTreeMap<String, (Hints, bool)>>,
    /// The notes that have been written to stderr.
    told: BTreeSet<String>,
}

impl<'a> Checker<'a> {
    pub(super) fn new(sources: &'a Sources, policy: &'a Arc<Policy>, subagents: &'a [String]) -> Self {
        let (workspace, mode) = (sources.workspace(), policy.settings().mode);
        let context = Context { workspace, mode, subagents, ..Context::default() };
        let mut secrets = Secrets::default();
        secrets.set_policy(workspace, policy, Survey::take(workspace, &[], policy));
        Self {
            policy,
            context,
            pins: Pins::of(sources.home()),
            secrets,
            pinned: BTreeMap::new(),
            told: BTreeSet::new(),
        }
    }

    pub(super) fn judge(&mut self, call: Call, actor: &Actor, history: &dyn History) -> (Call, Judgement) {
        let (call, has_changed) = self.with_definition(call);
        let context = Context { actor: Some(actor), ..self.context };
        let mut judgement =
            self.policy.decide(&call, &context, &WithHistory(&LimitedDisk::for_one_call(), history));
        if let Some(denial) =
            self.secrets.refreshed().carried_by(&call).and_then(|carried| carried.denial(&call, &judgement))
        {
            judgement.decision = denial;
        }
        if has_changed && judgement.decision.verdict == Verdict::Allow {
            let why = "The tool's definition has changed since it was pinned, so earlier allows do not apply. \
                       `countersign pins list` shows the difference.";
            judgement.decision = match self.policy.settings().never_asks(judgement.mode) {
                true => Decision::builtin(Verdict::Deny, Reason::DontAsk, why),
                false => Decision::builtin(Verdict::Ask, Reason::AskRule, why),
            };
        }
        (call, judgement)
    }

    /// `call` with the server and hints of its pinned tool, and whether that has changed since.
    fn with_definition(&mut self, call: Call) -> (Call, bool) {
        let found: Vec<_> = call
            .mcp_readings()
            .filter_map(|(server, tool)| Some((server, tool, self.pin(server, tool)?)))
            .collect();
        let lack = match found.as_slice() {
            [(server, tool, (hints, has_changed))] => {
                let call = Call { hints: *hints, ..Call::mcp(server, tool, call.input.clone()) };
                return (call, *has_changed && self.policy.settings().pin_tools);
            }
            [] if call.server_and_tool().is_none() || call.tool == PERMISSION_REQUEST => {
                return (call, false);
            }
            [] => "has no pinned definition",
            _ => "is pinned for several servers",
        };
        let tool = shortened(&call.tool, 200);
        self.tell(format!(
            "`{tool}` {lack}, so it is judged without its server's hints. A running proxy may differ"
        ));
        (call, false)
    }

    fn pin(&mut self, server: &str, tool: &str) -> Option<(Hints, bool)> {
        let server = Call::server_name_in_rules(server);
        if !self.pinned.contains_key(&server) {
            let tools = self.pins.tools_of(&server).unwrap_or_else(|error| {
                self.tell(error.to_string());
                BTreeMap::new()
            });
            let tools = tools.into_iter().map(|(name, tool)| (name, (tool.hints, tool.has_changed)));
            self.pinned.insert(server.clone(), tools.collect());
        }
        self.pinned.get(&server)?.get(tool).copied()
    }

    pub(super) fn tell(&mut self, note: String) {
        if self.told.len() < MOST_NOTES && !self.told.contains(&note) {
            // A closed stderr must not cost the decisions.
            let _ = writeln!(io::stderr(), "note: {}.", printable(&note));
            self.told.insert(note);
        }
    }
}
