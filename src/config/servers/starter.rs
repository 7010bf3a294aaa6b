//! First rules for servers that have just been wrapped, so that looking around needs no question.

use std::collections::BTreeSet;
use std::path::PathBuf;

use toml_edit::{Array, DocumentMut, Item};

use crate::config::document::Text;
use crate::config::{ConfigError, Finding, Home};
use crate::mcp::server_name_in_rules;

const NEW_POLICY: &str = r#"# Your rules for every project. Try one with `countersign check mcp__SERVER__TOOL`.
version = 1

# These hold for the paths that MCP tools are given too.
deny = ["Read(.env)", "Read(.env.local)", "Read(~/.ssh/**)", "Read(~/.aws/**)"]
"#;
/// How the names of tools that only read usually begin.
const READING_VERBS: [&str; 4] = ["get_", "list_", "read_", "search_"];

/// The user's policy with rules added for some servers.
#[derive(Debug)]
pub(crate) struct ServerStarter {
    pub(crate) path: PathBuf,
    pub(crate) before: String,
    pub(crate) after: String,
}

impl ServerStarter {
    /// `None` if the user's policy speaks of each of `servers` already.
    pub(crate) fn offer(home: &Home, servers: &[String]) -> Result<Option<Self>, ConfigError> {
        let path = home.policy_file();
        let before = Text::read(&path)?.map(|text| text.content).unwrap_or_default();
        let unreadable = || {
            let finding = Finding::error("syntax", "starter rules cannot be added to this policy");
            ConfigError::from(finding.help("`countersign lint` shows what is wrong with it").in_file(&path))
        };
        let mut policy: DocumentMut =
            if before.is_empty() { NEW_POLICY } else { &before }.parse().map_err(|_| unreadable())?;
        let is_known = |server: &String| {
            [format!("mcp__{server}__"), format!("mcp__{server}\""), format!("\"{server}\"")]
                .iter()
                .any(|mention| before.contains(mention))
        };
        let mut seen = BTreeSet::new();
        let new: Vec<_> = servers
            .iter()
            .map(|name| server_name_in_rules(name))
            .filter(|server| !is_known(server) && seen.insert(server.clone()))
            .collect();
        if new.is_empty() {
            return Ok(None);
        }
        let comment = "Tools that are named as if they only read. Every other call is asked about.";
        let allow = list(&mut policy, "allow", comment).ok_or_else(unreadable)?;
        for server in &new {
            for (index, verb) in READING_VERBS.into_iter().enumerate() {
                let rule = toml_edit::Value::from(format!("mcp__{server}__{verb}*"));
                allow.push_formatted(rule.decorated(if index == 0 { "\n  " } else { " " }, ""));
            }
        }
        allow.set_trailing_comma(true);
        if allow.trailing().as_str().is_none_or(|trailing| !trailing.contains('\n')) {
            allow.set_trailing("\n");
        }
        let comment = "Servers that are believed when they say that a tool only reads.";
        list(&mut policy, "trust_hints", comment).ok_or_else(unreadable)?.extend(new);
        Ok(Some(Self { path, after: policy.to_string(), before }))
    }
}

/// The list under `key`, which is added below `comment` if there is none.
fn list<'a>(policy: &'a mut DocumentMut, key: &str, comment: &str) -> Option<&'a mut Array> {
    if !policy.contains_key(key) {
        policy.insert(key, Item::Value(Array::new().into()));
        policy.key_mut(key)?.leaf_decor_mut().set_prefix(format!("\n# {comment}\n"));
    }
    policy.get_mut(key)?.as_array_mut()
}
