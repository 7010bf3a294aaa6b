//! Everything in a policy that is not a rule.
//!
//! A new setting needs a field here and a default. Files, layering and the schema follow from that, and an
//! untrusted repository cannot set it unless `config::merge::tightening` says how.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Classifier, Hook, Mode, ResultSettings};

const MIB: usize = 1 << 20;

/// Each setting comes from the strongest layer that has it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// How calls that no rule covers are decided.
    pub mode: Mode,
    /// Whether `bypassPermissions` may be chosen.
    pub(crate) bypass_mode: Availability,
    /// Whether `auto` may be chosen.
    pub(crate) auto_mode: Availability,
    /// Whether `contained` may be chosen.
    #[serde(skip_serializing_if = "Availability::is_allowed")]
    pub contained_mode: Availability,
    /// In the managed layer: only its allow rules count, and "always" is not offered.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub managed_only: bool,
    /// The names of `--listen` tokens, by the group that conditions know them under.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub groups: BTreeMap<String, Vec<String>>,
    /// MCP servers by their name in rules, each with how it is reached.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub servers: BTreeMap<String, super::ServerBinding>,
    /// How long a gateway's other servers wait for a slow one. The default is `"5s"`.
    #[serde(with = "optional_duration", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub server_wait: Option<Duration>,
    /// Whether an MCP tool's result has the call's id in its `_meta` when it succeeds too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub result_ids: bool,
    /// The only tools that may be called. An upper bound, which allows nothing by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_tools: Option<Vec<String>>,
    /// When false, calls that use the network are denied.
    pub(crate) allow_network: bool,
    /// Folders that count as part of the workspace.
    pub additional_directories: Vec<PathBuf>,
    /// MCP servers that are believed when they say that a tool only reads.
    pub(crate) trust_hints: Vec<String>,
    /// What happens to a tool that nobody registered. The default is `stub` for ACP and `reject` for MCP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknown_tools: Option<UnknownTools>,
    /// What happens to a tool whose name is taken.
    pub collisions: Collisions,
    /// Whether an MCP tool whose definition has changed needs a person, until the change is accepted.
    pub pin_tools: bool,
    /// How long a session stays valid, such as `"8h"`. Without it, sessions do not expire.
    #[serde(with = "optional_duration", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub session_ttl: Option<Duration>,
    /// Where questions go.
    pub approvals: Approvals,
    /// How long a question waits for its answer, such as `"5m"`.
    #[serde(with = "duration")]
    #[schemars(with = "String")]
    pub approval_timeout: Duration,
    /// What happens when an agent ran, without asking, something that the policy denies.
    pub unasked: Unasked,
    /// What the child can reach.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox_mode: Option<super::SandboxMode>,
    /// Whether anyone may be asked. It needs a `sandbox_mode`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_policy: Option<super::ApprovalPolicy>,
    #[serde(skip_serializing_if = "super::FileEntries::is_empty")]
    pub filesystem: super::FileEntries,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<super::Network>,
    #[serde(skip_serializing_if = "super::SandboxSettings::is_default")]
    pub sandbox: super::SandboxSettings,
    /// Whether the model is offered the `request_permissions` tool. By default a confined ACP agent's is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) request_permissions: Option<bool>,
    /// Whether an agent's model is told what it may do. By default it is in `contained` mode.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub model_note: bool,
    pub limits: Limits,
    pub journal: JournalSettings,
    #[serde(skip_serializing_if = "ResultSettings::is_default")]
    pub results: ResultSettings,
    /// Environment variables that the agent or server does not inherit. `*` is a wildcard. Layers add up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub withhold_variables: Vec<String>,
    /// What programs do with their arguments, by their names with spaces between them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, crate::action::Description>")]
    pub programs: BTreeMap<String, crate::action::Program>,
    /// Bounds on subagents, by name.
    pub subagents: BTreeMap<String, Subagent>,
    /// Commands and endpoints that may answer a question before a person is asked, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub hooks: BTreeMap<String, Hook>,
    /// Commands and endpoints that are told of each question for a person, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub notify: BTreeMap<String, Hook>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub classifier: Option<Classifier>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::Default,
            bypass_mode: Availability::Allowed,
            auto_mode: Availability::Allowed,
            contained_mode: Availability::Allowed,
            managed_only: false,
            groups: BTreeMap::new(),
            servers: BTreeMap::new(),
            server_wait: None,
            result_ids: false,
            allowed_tools: None,
            allow_network: true,
            additional_directories: Vec::new(),
            trust_hints: Vec::new(),
            unknown_tools: None,
            collisions: Collisions::Reject,
            pin_tools: true,
            session_ttl: None,
            approvals: Approvals::Auto,
            approval_timeout: Duration::from_secs(300),
            unasked: Unasked::Cancel,
            sandbox_mode: None,
            approval_policy: None,
            filesystem: super::FileEntries::default(),
            network: None,
            sandbox: super::SandboxSettings::default(),
            request_permissions: None,
            model_note: false,
            limits: Limits::default(),
            journal: JournalSettings::default(),
            results: ResultSettings::default(),
            withhold_variables: Vec::new(),
            programs: BTreeMap::new(),
            subagents: BTreeMap::new(),
            hooks: BTreeMap::new(),
            notify: BTreeMap::new(),
            classifier: None,
        }
    }
}

impl Settings {
    pub fn permits_mode(&self, mode: Mode) -> bool {
        match mode {
            Mode::BypassPermissions => self.bypass_mode == Availability::Allowed,
            Mode::Auto => self.auto_mode == Availability::Allowed,
            Mode::Contained => {
                self.contained_mode.is_allowed() && self.is_restricted() && self.network.is_some()
            }
            _ => true,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Availability {
    Allowed,
    Prohibited,
}

impl Availability {
    pub fn is_allowed(&self) -> bool {
        *self == Self::Allowed
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UnknownTools {
    /// Rules that name it apply. Otherwise it is asked about.
    Stub,
    /// It is refused as `ToolNotRegistered`.
    Reject,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Collisions {
    /// The later tool is left out of listings.
    Reject,
    /// The later tool is shown as `server__tool`.
    Prefix,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Approvals {
    /// Every route that exists; the first answer wins
    Auto,
    /// The orchestrator or MCP client only
    Client,
    /// The inbox only, until the deadline
    Inbox,
    /// Nobody: every question becomes a denial
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unasked {
    /// Tell the orchestrator and cancel the turn.
    Cancel,
    /// Only tell the orchestrator.
    Report,
}

/// Input past one of these is refused by the limit's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The largest message, in bytes or as `"64 MiB"`.
    #[serde(deserialize_with = "size")]
    #[schemars(with = "Size")]
    pub message_size: usize,
    /// The deepest nesting of a gated call.
    #[serde(deserialize_with = "count")]
    pub nesting: usize,
    /// The longest shell command, in bytes or as `"1 MiB"`.
    #[serde(deserialize_with = "size")]
    #[schemars(with = "Size")]
    pub(crate) command_size: usize,
    /// The most questions that one session may have open.
    #[serde(deserialize_with = "count")]
    pub pending_approvals: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { message_size: 64 * MIB, nesting: 128, command_size: MIB, pending_approvals: 1024 }
    }
}

/// What the journal keeps, and how durably.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JournalSettings {
    pub level: JournalLevel,
    pub sync: JournalSync,
    /// Regular expressions for further secrets to mask.
    #[serde(deserialize_with = "regular_expressions")]
    pub mask: Vec<String>,
    /// The size at which a journal is full, in bytes or as `"1 GiB"`.
    #[serde(deserialize_with = "optional_size", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Size>")]
    pub max_size: Option<u64>,
    /// A proxy that starts deletes the journals that were last written longer ago, such as `"90d"`.
    #[serde(
        serialize_with = "optional_duration::serialize",
        deserialize_with = "any_age",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(with = "Option<String>")]
    pub keep_for: Option<Duration>,
    /// A proxy that starts deletes the oldest journals until the rest fit in this.
    #[serde(deserialize_with = "optional_size", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Size>")]
    pub keep_size: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JournalLevel {
    /// Every frame, with secrets masked.
    #[default]
    Full,
    /// Digests in place of payloads.
    Digest,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JournalSync {
    /// `fsync` at intervals.
    #[default]
    Grouped,
    /// `fsync` before each call is forwarded.
    Decision,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Subagent {
    /// The only tools that this subagent, and those it starts, may call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_tools: Option<Vec<String>>,
}

/// A number of bytes, or a text such as `"64 MiB"`.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number of bytes, or a size such as \"64 MiB\"")]
enum Size {
    Bytes(u64),
    Text(String),
}

fn size<'de, D: serde::Deserializer<'de>, T: TryFrom<u64>>(deserializer: D) -> Result<T, D::Error> {
    let bytes = match Size::deserialize(deserializer)? {
        Size::Bytes(bytes) => Some(bytes),
        Size::Text(text) => text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64()),
    };
    bytes
        .filter(|&bytes| bytes > 0)
        .and_then(|bytes| T::try_from(bytes).ok())
        .ok_or_else(|| serde::de::Error::custom("expected a size above zero, such as \"64 MiB\""))
}

fn optional_size<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    size(deserializer).map(Some)
}

fn count<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    std::num::NonZeroUsize::deserialize(deserializer).map(usize::from)
}

pub(super) fn regular_expressions<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<String>, D::Error> {
    let patterns = Vec::<String>::deserialize(deserializer)?;
    for pattern in &patterns {
        regex::Regex::new(pattern).map_err(serde::de::Error::custom)?;
    }
    Ok(patterns)
}

/// Reads a length of time such as `90s` or `1h 30m`. A year is the most, so that deadlines cannot overflow.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(366 * 24 * 60 * 60);
    humantime::parse_duration(text)
        .ok()
        .filter(|duration| !duration.is_zero() && *duration <= YEAR)
        .ok_or_else(|| format!("`{text}` is not a time between 1ms and a year: write it like 90s, 5m or 8h"))
}

pub(super) mod duration {
    use super::{Deserialize, Duration, parse_duration};

    pub(crate) fn serialize<S: serde::Serializer>(value: &Duration, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&humantime::format_duration(*value))
    }

    pub(crate) fn deserialize<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
        let text = String::deserialize(input).map_err(|_| {
            serde::de::Error::custom("expected a time with its unit, in quotes, such as \"5m\"")
        })?;
        parse_duration(&text).map_err(serde::de::Error::custom)
    }
}

/// Records are kept for longer than any deadline may be.
fn any_age<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    let age = humantime::parse_duration(&String::deserialize(input)?).ok().filter(|age| !age.is_zero());
    age.map(Some).ok_or_else(|| serde::de::Error::custom("expected a time such as 90d or 7y"))
}

mod optional_duration {
    use super::{Duration, duration};

    pub(super) fn serialize<S: serde::Serializer>(
        value: &Option<Duration>,
        out: S,
    ) -> Result<S::Ok, S::Error> {
        match value {
            Some(value) => duration::serialize(value, out),
            None => out.serialize_none(),
        }
    }

    pub(super) fn deserialize<'de, D: serde::Deserializer<'de>>(
        input: D,
    ) -> Result<Option<Duration>, D::Error> {
        duration::deserialize(input).map(Some)
    }
}
