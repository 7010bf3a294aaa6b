//! The restrictions that clients let a user put on a server in its file: honoured, or else named.

use super::dialect::{Dialect, names_a_server};
use super::entry::{EntryError, ServerEntry};
use super::tree::{Member, Node};
use countersign_protocol::mcp::ToolFilter;

/// Each client has its own word. Keys are compared without regard to case, `_` and `-`.
const INCLUDING: [&str; 4] = ["includeTools", "enabledTools", "availableTools", "tools"];
const EXCLUDING: [&str; 2] = ["excludeTools", "disabledTools"];
/// A key with one of these in it most likely restricts something.
const RESTRICTING_WORDS: [&str; 11] = [
    "tool",
    "sandbox",
    "allow",
    "deny",
    "denied",
    "block",
    "exclude",
    "disable",
    "permission",
    "readonly",
    "restrict",
];
/// Keys with such a word that are read elsewhere, or restrict nothing.
const HARMLESS: [&str; 3] = ["disabled", "alwaysAllow", "toolTimeoutSec"];

fn plain(key: &str) -> String {
    key.replace(['_', '-'], "").to_ascii_lowercase()
}

fn among(keys: &[&'static str], property: &Member) -> Option<&'static str> {
    keys.iter().copied().find(|key| plain(key) == plain(property.name.as_str()))
}

fn names<'a>(list: &'a Node, key: &'static str) -> Result<Vec<&'a str>, EntryError> {
    let name = |item: &'a Node| Some(item.text()?.trim());
    let names = list.items().and_then(|items| items.iter().map(name).collect());
    names.ok_or(EntryError::Shape(key, "a list of names"))
}

/// The tools that `entry` keeps from the client, and its members that look like restrictions and are not honoured.
pub(super) fn tool_filter<'a>(entry: ServerEntry<'a>) -> Result<(ToolFilter, Vec<&'a Member>), EntryError> {
    let (mut filter, mut unheeded) = (ToolFilter::default(), Vec::new());
    // Gemini CLI lets a name be followed by parentheses, which it ignores.
    let tools = |list, key| -> Result<Vec<String>, EntryError> {
        let bare = |name: &str| name.split('(').next().unwrap_or_default().to_owned();
        let tools: Vec<_> = names(list, key)?.into_iter().map(bare).collect();
        match tools.iter().any(|tool| tool.strip_suffix('*').unwrap_or(tool).contains('*')) {
            true => Err(EntryError::Shape(key, "a list of names, with a star only at the end of one")),
            false => Ok(tools),
        }
    };
    for property in entry.table.members().iter().filter(|own| !own.value.is_null()) {
        let (value, name) = (&property.value, plain(property.name.as_str()));
        // Some clients keep a table of settings for each tool under `tools`.
        let is_table_of_tools = name == "tools" && names(value, "tools").is_err();
        if let Some(key) = among(&INCLUDING, property).filter(|_| !is_table_of_tools) {
            // To Goose and Crush, an empty list leaves out nothing.
            let is_all = |tools: &Vec<String>| {
                tools.is_empty() && matches!(entry.dialect, Dialect::Goose | Dialect::Crush)
            };
            filter.included.extend(Some(tools(value, key)?).filter(|tools| !is_all(tools)));
        } else if let Some(key) = among(&EXCLUDING, property) {
            filter.excluded.extend(tools(value, key)?);
        } else if RESTRICTING_WORDS.iter().any(|word| name.contains(word))
            && among(&HARMLESS, property).is_none()
            && !is_idle(value, &name)
        {
            unheeded.push(property);
        }
    }
    Ok((filter, unheeded))
}

/// A switch that is off, or an empty list of things to refuse.
fn is_idle(value: &Node, key: &str) -> bool {
    !key.contains("allow") && (value.flag() == Some(false) || value.items().is_some_and(<[Node]>::is_empty))
}

/// Whether the file's own lists of servers, as Gemini CLI and Claude Code write them, leave out `server`.
pub(super) fn is_left_out(root: &Node, server: &str) -> Result<bool, EntryError> {
    let lists = |object: Option<&Node>, key, shown| -> Result<Option<bool>, EntryError> {
        let Some(list) = object.and_then(|object| object.member(key)) else { return Ok(None) };
        Ok(Some(names(&list.value, shown)?.iter().any(|name| name.eq_ignore_ascii_case(server))))
    };
    let section =
        root.get("mcp").filter(|section| !section.members().iter().any(|own| names_a_server(&own.value)));
    let mut is_left_out = lists(section, "allowed", "mcp.allowed")? == Some(false)
        || lists(section, "excluded", "mcp.excluded")? == Some(true);
    for key in ["disabledMcpServers", "disabledMcpjsonServers"] {
        is_left_out |= lists(Some(root), key, key)? == Some(true);
    }
    Ok(is_left_out)
}

/// The members beside the servers that restrict the client's tools, and so perhaps those of a server.
pub(super) fn unheeded_in_file(root: &Node) -> impl Iterator<Item = &Member> {
    const AT_TOP: [&str; 8] = [
        "allowedMcpServers",
        "amp.mcpPermissions",
        "amp.permissions",
        "amp.tools.disable",
        "deniedMcpServers",
        "excludeTools",
        "permission",
        "sandbox",
    ];
    const NESTED: [(&str, &str); 4] = [
        ("options", "disabled_tools"),
        ("permissions", "ask"),
        ("permissions", "deny"),
        ("tools", "exclude"),
    ];
    // OpenCode switches tools off by name.
    let switches = root
        .member("tools")
        .filter(|tools| tools.value.members().iter().any(|own| own.value.flag() == Some(false)));
    let nested = NESTED.map(|(parent, key)| root.get(parent)?.member(key));
    let found = AT_TOP.map(|key| root.member(key)).into_iter().chain(nested).chain([switches]).flatten();
    found.filter(|member| !is_idle(&member.value, &member.name) && !names_a_server(&member.value))
}
