//! Where each client lists its servers, and the words that it has for their parts.

use super::tree::{Node, Syntax};
use crate::config::document::Span;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    /// That of `.mcp.json`, which most clients share, Amp among them.
    Common,
    Codex,
    Continue,
    Crush,
    Goose,
    OpenCode,
    Zed,
}

/// The keys that a list of servers stands under, for a user whose file has none.
pub(super) const LISTS: &str =
    "`mcpServers`, `servers`, `mcp`, `mcp_servers`, `context_servers`, `extensions` or `amp.mcpServers`";

impl Dialect {
    pub(super) fn command_key(self) -> &'static str {
        if self == Self::Goose { "cmd" } else { "command" }
    }

    /// The first is the one to write. Windsurf and Gemini CLI have the others.
    pub(super) fn url_keys(self) -> &'static [&'static str] {
        if self == Self::Goose { &["uri"] } else { &["url", "serverUrl", "httpUrl"] }
    }

    pub(super) fn env_key(self) -> &'static str {
        match self {
            Self::Goose => "envs",
            Self::OpenCode => "environment",
            _ => "env",
        }
    }

    /// Continue has it inside `requestOptions`.
    pub(super) fn headers_key(self) -> &'static str {
        if self == Self::Codex { "http_headers" } else { "headers" }
    }

    pub(super) fn local_type(self) -> &'static str {
        if self == Self::OpenCode { "local" } else { "stdio" }
    }

    pub(super) fn remote_type(self, url: &str) -> &'static str {
        match self {
            Self::OpenCode => "remote",
            _ if url.trim_end_matches('/').ends_with("/sse") => "sse",
            Self::Goose => "streamable_http",
            Self::Continue => "streamable-http",
            _ => "http",
        }
    }
}

/// One server of a file, whatever its entry holds.
#[derive(Debug, Clone)]
pub(super) struct Listed<'a> {
    pub(super) name: &'a str,
    /// What a finding about it points at.
    pub(super) key: Span,
    pub(super) node: &'a Node,
    pub(super) dialect: Dialect,
    /// Claude Code's own file also has servers for each project, which are not for one gateway to serve together.
    pub(super) project: Option<&'a str>,
}

/// Whether a table is a server's entry, where other settings may stand beside those.
pub(super) fn names_a_server(node: &Node) -> bool {
    Dialect::Common.url_keys().iter().chain(&["command"]).any(|key| node.member(key).is_some())
}

/// The table that holds `servers` and `inputs`. VS Code's settings and OpenCode 2 keep them under `mcp`.
pub(super) fn section(root: &Node) -> &Node {
    root.get("mcp").filter(|mcp| mcp.get("servers").is_some_and(|list| !names_a_server(list))).unwrap_or(root)
}

pub(super) fn servers_in(root: &Node, syntax: Syntax) -> Vec<Listed<'_>> {
    let mcp = root.get("mcp").filter(|_| std::ptr::eq(section(root), root));
    let lists = [
        (root.get("mcpServers"), Dialect::Common),
        (section(root).get("servers"), Dialect::Common),
        (root.get("amp.mcpServers"), Dialect::Common),
        (root.get("mcp_servers"), Dialect::Codex),
        (root.get("context_servers"), Dialect::Zed),
        (root.get("extensions").filter(|_| syntax == Syntax::Yaml), Dialect::Goose),
    ];
    let mut servers: Vec<_> =
        lists.iter().flat_map(|(list, dialect)| by_name(*list, *dialect, None)).collect();
    servers.extend(by_name(mcp, Dialect::Crush, None).filter(|server| names_a_server(server.node)));
    servers.extend(root.get("mcpServers").and_then(Node::items).into_iter().flatten().map(|node| {
        let name = node.get("name").or(node.get("uses"));
        let key = name.unwrap_or(node).span.clone();
        Listed {
            name: name.and_then(Node::scalar).unwrap_or_default(),
            key,
            node,
            dialect: Dialect::Continue,
            project: None,
        }
    }));
    if lists.iter().all(|(list, _)| list.is_none()) && syntax == Syntax::Json {
        // A plugin's `.mcp.json` has its servers at the top.
        let is_server =
            |server: &Listed| names_a_server(server.node) && !SETTINGS_WITH_A_COMMAND.contains(&server.name);
        servers.extend(by_name(Some(root), Dialect::Common, None).filter(is_server));
    }
    for project in root.get("projects").map(Node::members).unwrap_or_default() {
        servers.extend(by_name(project.value.get("mcpServers"), Dialect::Common, Some(&project.name)));
    }
    servers
}

/// Claude Code's settings that look like a server, and are none.
const SETTINGS_WITH_A_COMMAND: [&str; 3] = ["statusLine", "fileSuggestion", "subagentStatusLine"];

fn by_name<'a>(
    list: Option<&'a Node>,
    dialect: Dialect,
    project: Option<&'a str>,
) -> impl Iterator<Item = Listed<'a>> {
    list.map(Node::members).unwrap_or_default().iter().map(move |member| {
        let node = &member.value;
        // OpenCode shares its list's name with other clients, and is known by its entries.
        let is_opencode = node.get("command").is_some_and(|command| command.items().is_some())
            || node.get("type").and_then(Node::text) == Some("remote");
        let dialect = if is_opencode && matches!(dialect, Dialect::Common | Dialect::Crush) {
            Dialect::OpenCode
        } else {
            dialect
        };
        Listed { name: &member.name, key: member.key.clone(), node, dialect, project }
    })
}
