//! What was decided about a call, by whom and why.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What happens to a call. Ordered from loosest to strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It runs.
    Allow,
    /// A person is asked.
    Ask,
    /// It is refused.
    Deny,
}

impl Verdict {
    #[doc(hidden)]
    pub const ALL: [Self; 3] = [Self::Allow, Self::Ask, Self::Deny];

    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// The layer that a decision came from. Ordered from strongest to weakest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    Managed,
    Cli,
    Local,
    Project,
    User,
    Session,
    Builtin,
}

impl Layer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Managed => "managed",
            Self::Cli => "cli",
            Self::Local => "local",
            Self::Project => "project",
            Self::User => "user",
            Self::Session => "session",
            Self::Builtin => "builtin",
        }
    }

    pub fn source(self) -> Source {
        match self {
            Self::Managed => Source::Managed,
            Self::Local | Self::Project => Source::Repo,
            Self::Cli | Self::User => Source::User,
            Self::Session => Source::Session,
            Self::Builtin => Source::Builtin,
        }
    }
}

/// Who stands behind a decision.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Managed,
    Repo,
    User,
    Session,
    Builtin,
}

/// The step or cause that decided.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The tool is outside `allowed_tools`, its agent's profile refuses it, or the agent cannot allow it just once.
    ToolNotAllowed,
    /// A deny rule matched.
    DenyRule,
    /// The call uses the network under `allow_network = false`, or a host that the `[network]` table refuses.
    Network,
    /// The host is on neither list of the `[network]` table.
    UnlistedHost,
    /// The sandbox's entries do not let the path be used that way.
    Filesystem,
    /// The command asks to run outside the sandbox.
    OutsideSandbox,
    /// The model asks for paths or hosts ahead of using them.
    PermissionRequest,
    /// The agent's profile names the host as one that it needs for itself.
    AgentsOwn,
    /// The call touches Countersign's own state or policy.
    SelfProtection,
    /// The call holds a secret value of a file that a `Read` rule denies.
    GuardedValue,
    /// The call would write a placeholder over the secret that it stands for.
    Placeholder,
    /// A rule names who may approve the call, or demands a fresh sign-in.
    FreshAuth,
    /// The call is not read-only, in plan mode.
    PlanMode,
    /// The call writes to a protected path.
    ProtectedPath,
    /// An ask rule matched.
    AskRule,
    /// The server marks the tool as needing a person.
    RequiresInteraction,
    /// A recursive or wildcard operation would reach a file that a rule guards.
    ReachesGuarded,
    /// Part of the call cannot be read, or holds an unknown value where a rule might match.
    Unreadable,
    /// The call is destructive, so neither the mode nor a broad rule lets it pass.
    Destructive,
    /// An allow rule matched.
    AllowRule,
    /// The call only reads, inside the workspace.
    ReadOnly,
    /// No rule covers the call, so the mode decided.
    Mode,
    /// The call would have been asked about, in `dontAsk` mode or where `approval_policy` forbids that.
    DontAsk,
    /// The call has no valid session.
    NoSession,
    /// No server lists the tool.
    NotRegistered,
    /// The tool's name is taken.
    NameCollision,
    /// The call is not well formed.
    Malformed,
    /// The call is past a limit.
    Limit,
    /// The journal cannot be written.
    Journal,
    /// There was nobody to ask.
    NobodyToAsk,
    /// The same call was allowed for this session.
    SessionGrant,
    /// An earlier approval of the same action covers this call.
    Covered,
    /// The tool only keeps the agent's own books.
    Bookkeeping,
    /// The call is decided at another gate of this proxy.
    Relayed,
    /// The outcome of an approval.
    Approval,
}

/// The answer for one call, as it appears on the wire and in the journal.
#[must_use]
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    #[serde(rename = "decision")]
    #[doc(hidden)]
    pub verdict: Verdict,
    #[doc(hidden)]
    pub reason: Reason,
    #[doc(hidden)]
    pub source: Source,
    #[doc(hidden)]
    pub policy_layer: Layer,
    /// The deciding rule's `id`, or else its text. Null when no rule decided.
    #[doc(hidden)]
    pub matched_rule_id: Option<String>,
    #[doc(hidden)]
    pub justification: String,
    /// The deciding rule's text, when it has an `id` of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub matched_pattern: Option<String>,
    /// The command, path or host that decided, when the call has several parts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub part: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub normalized_command: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub network_destination: Option<String>,
    /// What the rules that match demand of whoever approves the call. All of it must be met.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[doc(hidden)]
    pub demands: Vec<super::Demand>,
}

impl Decision {
    /// A decision that no rule made.
    #[doc(hidden)]
    pub fn builtin(verdict: Verdict, reason: Reason, justification: impl Into<String>) -> Self {
        Self {
            verdict,
            reason,
            source: Source::Builtin,
            policy_layer: Layer::Builtin,
            matched_rule_id: None,
            justification: justification.into(),
            matched_pattern: None,
            part: None,
            normalized_command: None,
            network_destination: None,
            demands: Vec::new(),
        }
    }

    #[doc(hidden)]
    pub fn session_grant() -> Self {
        Self::builtin(Verdict::Allow, Reason::SessionGrant, "The same call was allowed for this session.")
            .in_layer(Layer::Session)
    }

    pub(super) fn in_layer(self, layer: Layer) -> Self {
        Self { source: layer.source(), policy_layer: layer, ..self }
    }

    /// Whether the call runs, is asked about or is refused.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Why, in a sentence for a person or a model.
    pub fn justification(&self) -> &str {
        &self.justification
    }
}
