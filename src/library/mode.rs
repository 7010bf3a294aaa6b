//! The modes that the library names. Programs match on them, so the list never grows.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How calls that no rule covers are decided. For `contained` mode, see [`Options::contained`](super::Options::contained).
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
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// A name that is not one of the modes.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a mode: use default, acceptEdits, plan, auto, dontAsk or bypassPermissions")]
pub struct UnknownMode(String);

impl FromStr for Mode {
    type Err = UnknownMode;

    fn from_str(name: &str) -> Result<Self, UnknownMode> {
        let known = name.parse::<countersign_policy::policy::Mode>().ok();
        known
            .and_then(|mode| serde_json::from_value(mode.name().into()).ok())
            .ok_or_else(|| UnknownMode(name.to_owned()))
    }
}
