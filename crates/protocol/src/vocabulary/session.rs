//! What is said about sessions outside the gate.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CallId;
use countersign_policy::policy::Mode;

/// The folders that a session works in.
#[derive(Debug, Clone, Default)]
pub struct Place {
    pub workspace: Option<PathBuf>,
    pub(crate) extra_directories: Vec<PathBuf>,
}

/// Who is behind a client that came over HTTP.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Caller {
    /// The name of its token, if that has one.
    // The journal would mask a member called `credential`.
    #[serde(rename = "holder")]
    pub credential: Option<String>,
    /// Several clients may be behind it, and nothing tells them apart.
    pub shared: bool,
}

impl Caller {
    /// Callers whose tokens have no name are one caller, whose name is empty.
    pub(crate) fn name(&self) -> &str {
        self.credential.as_deref().unwrap_or_default()
    }
}

/// A session that is open.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SessionState {
    pub(crate) session: String,
    /// The agent's profile, or the MCP client's name.
    pub(crate) agent: String,
    pub workspace: Option<PathBuf>,
    pub(crate) mode: Mode,
    /// The modes that its policy permits.
    pub(crate) modes: Vec<Mode>,
    /// How many calls were allowed for the session.
    pub(crate) grants: usize,
    /// Up to 100 of them, safe to show.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) granted: Vec<String>,
    /// Why its policy's files do not load, so that the last good policy is in force.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy_fault: Option<String>,
    /// What was granted through `request_permissions`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leases: Vec<Lease>,
    /// How many of its calls wait for an answer.
    pub(crate) waiting: usize,
}

/// An approver's change to a session.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Steering {
    pub session: String,
    pub by: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// Whether what was allowed for the session is asked about again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub revoke_grants: bool,
}

/// What an ACP session's mode is kept under, for when the session is loaded again.
#[derive(Debug, Clone, Serialize)]
pub struct ModeKey {
    pub session: String,
    pub(crate) agent: String,
    pub(crate) workspace: Option<PathBuf>,
    /// A user who has since set another mode, by a flag or in a file, means that one.
    pub policy_mode: Mode,
}

/// One granted request.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Lease {
    /// The id of the request.
    pub id: CallId,
    pub session: String,
    /// Allow rules.
    pub rules: Vec<String>,
    pub scope: Scope,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Turn,
    Session,
}

impl Scope {
    pub fn name(self) -> &'static str {
        match self {
            Self::Turn => "turn",
            Self::Session => "session",
        }
    }
}
