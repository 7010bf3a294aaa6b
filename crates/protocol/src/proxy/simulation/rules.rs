//! The policies that schedules run under, each with a naive model of what it decides.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde_json::json;

use super::dice::Dice;
use countersign_policy::policy::{Layer, Mode, Policy, PolicySpec, RuleSet, RuleSpec, Verdict};

/// Each is a program, a tool of the [`SERVERS`], and a tool of the agent that no profile knows.
pub(super) const TOOLS: [&str; 3] = ["build", "deploy", "wipe"];
/// Only a gateway has the second.
pub(super) const SERVERS: [&str; 2] = ["srv", "second"];
/// Each is listed as allowed or denied if the tool in its place is.
pub(super) const HOSTS: [&str; 3] = ["build.example", "deploy.example", "wipe.example"];
/// A program whose name cannot be read.
pub(super) const MURKY: &str = "$TOOL";
pub(super) const SHORTEST_WAIT: Duration = Duration::from_secs(20);
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(300);
pub(super) const WAIT_IN_PROMPT: Duration = Duration::from_secs(12 * 60 * 60);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Action {
    pub(super) tool: &'static str,
    pub(super) number: usize,
}

impl Action {
    pub(super) fn command(self) -> String {
        format!("{} {}", self.tool, self.number)
    }
}

#[derive(Debug)]
pub(super) struct Rules {
    pub(super) policy: Arc<Policy>,
    by_tool: [Option<Verdict>; 3],
}

static ALL: LazyLock<Vec<Rules>> =
    LazyLock::new(|| (0..256).map(|seed| Rules::new(&mut Dice::new(seed))).collect());

impl Rules {
    pub(super) fn any(dice: &mut Dice) -> &'static Self {
        &ALL[dice.below(ALL.len())]
    }

    fn new(dice: &mut Dice) -> Self {
        let mut settings = json!({
            "mode": any_mode(dice),
            "approvals": dice.pick(&["auto", "auto", "auto", "auto", "client", "inbox", "none"]),
            "approval_timeout": format!("{}s", dice.pick(&[SHORTEST_WAIT, LONGEST_WAIT]).as_secs()),
            "limits": { "pending_approvals": dice.pick(&[2, 1024, 1024]) },
        });
        let hook = json!({ "command": "true" });
        let classifier = json!({ "api": "openai", "url": "https://models.example", "model": "m" });
        for (key, value, rarity) in [
            ("session_ttl", json!("90s"), 5),
            ("hooks", dice.pick(&[json!({ "a": hook }), json!({ "a": hook, "b": hook })]), 3),
            ("classifier", classifier, 2),
        ] {
            if dice.one_in(rarity) {
                settings[key] = value;
            }
        }
        let verdicts =
            [None, None, None, None, Some(Verdict::Allow), Some(Verdict::Ask), Some(Verdict::Deny)];
        let by_tool = TOOLS.map(|_| dice.pick(&verdicts));
        if dice.one_in(3) {
            let hosts = |verdict| -> Vec<_> {
                HOSTS
                    .into_iter()
                    .zip(by_tool)
                    .filter(|(_, own)| *own == Some(verdict))
                    .map(|(host, _)| host)
                    .collect()
            };
            settings["network"] = json!({ "allow": hosts(Verdict::Allow), "deny": hosts(Verdict::Deny) });
        }
        Self::of(settings, by_tool)
    }

    pub(super) fn of(settings: serde_json::Value, by_tool: [Option<Verdict>; 3]) -> Self {
        let ruled = TOOLS.into_iter().zip(by_tool).filter_map(|(tool, verdict)| Some((tool, verdict?)));
        let rules = ruled.flat_map(|(tool, verdict)| {
            let [first, second] = SERVERS.map(|server| format!("mcp__{server}__{tool}"));
            [format!("Bash({tool} *)"), first, second, tool.to_owned()]
                .map(|text| RuleSpec::text(verdict, text))
        });
        let spec = PolicySpec {
            settings: serde_json::from_value(settings).unwrap(),
            rule_sets: vec![RuleSet::new(Layer::User, rules.collect())],
            ..PolicySpec::default()
        };
        Self { policy: Arc::new(Policy::compile(spec).unwrap()), by_tool }
    }

    pub(super) fn rule_for(&self, action: Action) -> Option<Verdict> {
        self.by_tool[TOOLS.iter().position(|tool| *tool == action.tool)?]
    }

    /// Before any grant, cover or answer.
    pub(super) fn verdict(&self, action: Action, mode: Mode) -> Verdict {
        // A connection is no tool, so no mode has a say.
        if let Some(index) = HOSTS.iter().position(|host| *host == action.tool) {
            return match self.policy.settings().network {
                Some(_) => self.by_tool[index].unwrap_or(Verdict::Ask),
                None => Verdict::Allow,
            };
        }
        match self.rule_for(action) {
            _ if mode == Mode::Plan => Verdict::Deny,
            Some(verdict) => verdict,
            None if mode == Mode::BypassPermissions && action.tool != MURKY => Verdict::Allow,
            None => Verdict::Ask,
        }
    }
}

pub(super) fn any_mode(dice: &mut Dice) -> Mode {
    if dice.one_in(3) {
        dice.pick(&Mode::ALL)
    } else {
        dice.pick(&[Mode::Default, Mode::Default, Mode::Auto])
    }
}
