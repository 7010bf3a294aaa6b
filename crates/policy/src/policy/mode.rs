//! The modes, which decide what no rule covers.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How calls that no rule covers are decided.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    /// Ask.
    #[default]
    #[serde(alias = "manual")]
    Default,
    /// Edits and plain file commands inside the workspace pass. The rest asks.
    AcceptEdits,
    /// Anything that is not read-only is denied.
    Plan,
    /// Edits inside the workspace pass, and blanket allow rules are set aside. A classifier judges the rest.
    Auto,
    /// Every question becomes a denial.
    DontAsk,
    /// Everything passes unless it is destructive. Deny and ask rules hold.
    BypassPermissions,
    /// What the sandbox holds passes. It needs the workspace sandbox and the egress proxy, and starts them.
    Contained,
}

impl Mode {
    pub const ALL: [Self; 7] = [
        Self::Default,
        Self::AcceptEdits,
        Self::Plan,
        Self::Auto,
        Self::Contained,
        Self::DontAsk,
        Self::BypassPermissions,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::AcceptEdits => "acceptEdits",
            Self::Plan => "plan",
            Self::Auto => "auto",
            Self::DontAsk => "dontAsk",
            Self::BypassPermissions => "bypassPermissions",
            Self::Contained => "contained",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Default => "Ask about whatever no rule covers",
            Self::AcceptEdits => "Edits inside the workspace pass; the rest asks",
            Self::Plan => "Read only: anything else is denied",
            Self::Auto => "Edits inside the workspace pass; a classifier, if one is set up, judges the rest",
            Self::DontAsk => "Never ask: deny whatever no rule allows",
            Self::BypassPermissions => "Allow all but destructive calls; deny and ask rules hold",
            Self::Contained => {
                "What the sandbox holds passes; new hosts, changes elsewhere and losing work ask"
            }
        }
    }

    /// Why a policy may not permit it.
    pub fn why_unavailable(self) -> String {
        match self {
            Self::Contained => "contained mode is prohibited, or the proxy was not started in it".to_owned(),
            _ => format!("the policy prohibits {self} mode"),
        }
    }

    /// Whether no call fares better under this mode than under `other`.
    pub fn is_as_strict_as(self, other: Self) -> bool {
        match self {
            _ if self == other => true,
            // Plan mode still asks about reads elsewhere, and `dontAsk` still runs what a rule allows.
            Self::Plan => other != Self::DontAsk,
            Self::DontAsk | Self::Default => {
                matches!(other, Self::Default | Self::AcceptEdits | Self::Contained | Self::BypassPermissions)
            }
            Self::AcceptEdits | Self::Auto | Self::Contained => other == Self::BypassPermissions,
            Self::BypassPermissions => false,
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// A name that is not one of the modes.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a mode: use default, acceptEdits, plan, auto, contained, dontAsk or bypassPermissions")]
pub struct UnknownMode(String);

impl FromStr for Mode {
    type Err = UnknownMode;

    fn from_str(name: &str) -> Result<Self, UnknownMode> {
        let plain = name.replace(['-', '_'], "");
        let wanted = if plain.eq_ignore_ascii_case("manual") { "default" } else { &plain };
        Self::ALL
            .into_iter()
            .find(|mode| mode.name().eq_ignore_ascii_case(wanted))
            .ok_or_else(|| UnknownMode(name.to_owned()))
    }
}
