//! Codex's `config.toml`, of which only the two knobs and the sandbox's folders concern a policy.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;
use toml::Spanned;

use crate::config::ConfigError;
use crate::config::document::{Document, Text};
use crate::config::native::explain;
use crate::policy::{ApprovalPolicy, FileEntries, SandboxMode};

/// Keys that Codex's file often has, and ours never.
const TELLING_KEYS: [&str; 10] = [
    "model",
    "model_provider",
    "model_providers",
    "model_reasoning_effort",
    "mcp_servers",
    "profile",
    "profiles",
    "projects",
    "features",
    "sandbox_workspace_write",
];
/// Keys of ours whose loss must never go unnoticed.
const OWN_KEYS: [&str; 7] = ["version", "allow", "ask", "deny", "rule", "import", "filesystem"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    approval_policy: Option<Spanned<ApprovalPolicy>>,
    sandbox_mode: Option<Spanned<SandboxMode>>,
    sandbox_workspace_write: Option<Spanned<WorkspaceWrite>>,
    profile: Option<Spanned<String>>,
    profiles: BTreeMap<String, Config>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkspaceWrite {
    writable_roots: Vec<PathBuf>,
    network_access: Option<bool>,
    exclude_slash_tmp: bool,
    exclude_tmpdir_env_var: bool,
}

/// Whether a TOML file is Codex's, and not a policy of ours.
pub(in crate::config) fn is_settings(text: &Text) -> bool {
    let may_be = text.path.ends_with(".codex/config.toml");
    if !may_be && !TELLING_KEYS.iter().any(|key| text.content.contains(key)) {
        return false;
    }
    toml::de::DeTable::parse(&text.content).is_ok_and(|table| {
        let has = |key: &&str| table.get_ref().contains_key(*key);
        (may_be || TELLING_KEYS.iter().any(has)) && !OWN_KEYS.iter().any(has)
    })
}

pub(in crate::config) fn parse_settings(text: &Text) -> Result<Document, ConfigError> {
    let mut config: Config = toml::from_str(&text.content).map_err(|error| explain(text, &error))?;
    let chosen = match &config.profile {
        None => Config::default(),
        Some(name) => config.profiles.remove(name.get_ref()).ok_or_else(|| {
            text.error("value", "the file has no profile of this name", name.span())
                .help("add it under [profiles], or remove the line")
        })?,
    };
    let mut document = Document::default();
    if let Some(policy) = chosen.approval_policy.or(config.approval_policy) {
        document.set("approval_policy", json!(policy.get_ref()), policy.span());
    }
    let mode = chosen.sandbox_mode.or(config.sandbox_mode);
    if let Some(mode) = &mode {
        document.set("sandbox_mode", json!(mode.get_ref()), mode.span());
    }
    let applies = mode.is_some_and(|mode| mode.into_inner() == SandboxMode::WorkspaceWrite);
    if let Some(table) = config.sandbox_workspace_write.filter(|_| applies) {
        let (span, table) = (table.span(), table.into_inner());
        let named =
            std::env::var_os("TMPDIR").filter(|folder| table.exclude_tmpdir_env_var && !folder.is_empty());
        let read = table
            .exclude_slash_tmp
            .then(|| "/tmp".into())
            .into_iter()
            .chain(named)
            .map(PathBuf::from)
            .collect();
        let entries = json!(FileEntries { read, write: table.writable_roots, deny: Vec::new() });
        FileEntries::deserialize(&entries)
            .map_err(|error| text.error("value", error.to_string(), span.clone()))?;
        document.set("filesystem", entries, span.clone());
        if table.network_access == Some(false) {
            document.set("network", json!({}), span);
        }
    }
    Ok(document)
}
