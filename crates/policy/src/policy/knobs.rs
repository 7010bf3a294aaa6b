//! What the child can reach, and whether anyone may be asked.

use std::borrow::Cow;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Serialize};

use super::{Availability, Mode, Settings, Toolchain};

const POLICY_NAMES: &[&str] = &["untrusted", "on-request", "on-failure", "granular", "never"];

/// What the child can reach.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum SandboxMode {
    /// It reads, and writes nothing but its own files
    ReadOnly,
    /// It also writes in the workspace and the temporary folders
    WorkspaceWrite,
    /// Nothing confines it
    DangerFullAccess,
    /// Something else confines it, such as a container
    External,
}

impl SandboxMode {
    /// Higher confines more. Zero is no sandbox of ours.
    pub fn strictness(mode: Option<Self>) -> u8 {
        match mode {
            Some(Self::ReadOnly) => 2,
            Some(Self::WorkspaceWrite) => 1,
            Some(Self::DangerFullAccess | Self::External) | None => 0,
        }
    }
}

/// What a workspace sandbox opens for ordinary work. The table starts no sandbox by itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxSettings {
    /// Whether the workspace's repository is writable, except for what decides which programs git runs.
    /// By default it is in `contained` mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git: Option<bool>,
    /// The package managers that get caches of their own, and reach their registries.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub toolchains: Vec<Toolchain>,
    /// Whether a person may approve running one command outside. By default they may in `contained` mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outside: Option<Availability>,
}

impl SandboxSettings {
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// Whether anyone may be asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ApprovalPolicy {
    Untrusted,
    OnRequest,
    Granular(Switches),
    Never,
}

/// The kinds of question that may be put. One that is off becomes a denial.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Switches {
    /// Calls and hosts that nothing covers.
    pub(crate) sandbox_approval: bool,
    /// Calls that match an ask rule.
    pub(crate) rules: bool,
    /// An MCP server's own questions.
    pub mcp_elicitations: bool,
    /// The `request_permissions` tool.
    pub(crate) request_permissions: bool,
    /// The `Skill` tool.
    pub(crate) skill_approval: bool,
}

impl Switches {
    const fn all(on: bool) -> Self {
        Self {
            sandbox_approval: on,
            rules: on,
            mcp_elicitations: on,
            request_permissions: on,
            skill_approval: on,
        }
    }
}

/// Codex takes the last two to be off when they are left out.
impl Default for Switches {
    fn default() -> Self {
        Self { request_permissions: false, skill_approval: false, ..Self::all(true) }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not an approval policy: use untrusted, on-request, on-failure, granular or never")]
pub struct UnknownApprovalPolicy(String);

impl FromStr for ApprovalPolicy {
    type Err = UnknownApprovalPolicy;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "untrusted" => Ok(Self::Untrusted),
            "on-request" | "on-failure" => Ok(Self::OnRequest),
            "granular" => Ok(Self::Granular(Switches::all(true))),
            "never" => Ok(Self::Never),
            _ => Err(UnknownApprovalPolicy(name.to_owned())),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct GranularTable {
    granular: Switches,
}

/// Written out, since an untagged enum would not say which name or switch is wrong.
impl<'de> Deserialize<'de> for ApprovalPolicy {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct NameOrTable;

        impl<'de> Visitor<'de> for NameOrTable {
            type Value = ApprovalPolicy;

            fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.write_str("a name such as \"on-request\", or a table with `granular`")
            }

            fn visit_str<E: Error>(self, name: &str) -> Result<ApprovalPolicy, E> {
                name.parse().map_err(|_| E::unknown_variant(name, POLICY_NAMES))
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<ApprovalPolicy, A::Error> {
                let table = GranularTable::deserialize(serde::de::value::MapAccessDeserializer::new(table))?;
                Ok(ApprovalPolicy::Granular(table.granular))
            }
        }

        input.deserialize_any(NameOrTable)
    }
}

impl JsonSchema for ApprovalPolicy {
    fn schema_name() -> Cow<'static, str> {
        "ApprovalPolicy".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "anyOf": [{ "enum": POLICY_NAMES }, generator.subschema_for::<GranularTable>()] })
    }
}

impl Settings {
    /// Whether `sandbox_mode` limits what the child can write.
    pub fn is_restricted(&self) -> bool {
        SandboxMode::strictness(self.sandbox_mode) > 0
    }

    /// Whether the child must run in a sandbox.
    pub fn confines(&self) -> bool {
        self.is_restricted() || self.network.is_some() || !self.filesystem.is_empty()
    }

    pub fn permits_commands_outside(&self) -> bool {
        self.confines() && self.sandbox.outside == Some(Availability::Allowed)
    }

    pub fn switches(&self) -> Switches {
        match self.approval_policy {
            Some(ApprovalPolicy::Granular(switches)) => switches,
            other => Switches::all(other != Some(ApprovalPolicy::Never)),
        }
    }

    /// Whether every question becomes a denial.
    pub fn never_asks(&self, mode: Mode) -> bool {
        mode == Mode::DontAsk || self.approval_policy == Some(ApprovalPolicy::Never)
    }

    /// Whether `approval_policy` lets pass, in `mode`, what no rule covers and is not destructive.
    pub(super) fn passes_uncovered(&self, mode: Mode) -> bool {
        let passes = match self.approval_policy {
            None | Some(ApprovalPolicy::Untrusted) => false,
            Some(ApprovalPolicy::OnRequest | ApprovalPolicy::Granular(_)) => !self.is_restricted(),
            Some(ApprovalPolicy::Never) => true,
        };
        passes && mode == Mode::Default
    }

    /// Whether the model gets the `request_permissions` tool. An MCP client gets it only when the policy says so.
    pub fn offers_permission_requests(&self, to_agent: bool) -> bool {
        let is_granular = matches!(self.approval_policy, Some(ApprovalPolicy::Granular(_)));
        self.request_permissions.unwrap_or(is_granular || to_agent && self.confines())
            && self.switches().request_permissions
            && !self.managed_only
    }
}
