//! Puts the proxy into each entry of a client's file.
//!
//! Each server keeps its own entry, so the client goes on naming its tools, and expanding its variables, as before.

use std::collections::BTreeMap;
use std::path::Path;

use super::dialect::Dialect;
use super::entry::{Address, EntryError, ServerEntry};
use super::tree::{Editor, Node, Written};
use super::wrapped::{WORKSPACE, names_workspace, pinned_workspace, runs_proxy};
use super::{ServersFile, remote};
use crate::config::{ConfigError, Finding, Home, program};
use countersign_protocol::mcp::server_name_in_rules;

/// Codex passes a server only a few variables, and those that this member names.
pub(super) const FORWARDED: &str = "env_vars";

/// A file after wrapping or unwrapping.
#[derive(Debug, Default)]
pub struct Rewritten {
    pub content: String,
    /// The servers whose entries changed.
    pub changed: Vec<String>,
    /// Those among them that did not run through the proxy before.
    pub bare: Vec<String>,
    /// Those among them that are remote and have no `Authorization` header.
    pub may_need_login: Vec<String>,
    /// The servers that run through the proxy afterwards.
    pub governed: Vec<String>,
    pub faults: Vec<Finding>,
    /// What the user should know of entries that are wrapped.
    pub cautions: Vec<Finding>,
}

/// How one entry is to start the proxy.
pub(super) struct Start<'a> {
    pub(super) program: &'a str,
    pub(super) workspace: Option<&'a str>,
    /// The variables by which the proxy finds the user's policy.
    pub(super) variables: Vec<&'a str>,
}

/// `program` is the path of Countersign. A client may start the proxy in any folder, so each entry that belongs to
/// a project names it. `workspace` stands in for the file's own.
pub fn wrap_servers(
    file: &ServersFile,
    program: &str,
    workspace: Option<&Path>,
) -> Result<Rewritten, ConfigError> {
    let root = file.root()?;
    let (mut rewritten, mut editor, mut commands) = (Rewritten::default(), file.editor(), BTreeMap::new());
    let (of_file, mut spellings) =
        (workspace.map(Path::to_owned).or_else(|| file.project()), BTreeMap::new());
    let is_set = |name: &&str| !["HOME", "XDG_DATA_HOME"].contains(name) && std::env::var_os(name).is_some();
    for (index, listed) in file.listed(&root)?.iter().enumerate() {
        let name = listed.name.to_owned();
        let workspace = listed.project.or_else(|| of_file.as_deref()?.to_str()).filter(|folder| {
            let folder = Path::new(folder);
            folder.is_dir() && (listed.project.is_none() || Some(folder) != std::env::home_dir().as_deref())
        });
        let start =
            Start { program, workspace, variables: Home::VARIABLES.into_iter().filter(is_set).collect() };
        let mut own = file.editor();
        let wrapped =
            ServerEntry::of(listed).and_then(|entry| Ok((entry, wrap_entry(&mut own, entry, &start)?)));
        let (entry, command) = match wrapped {
            Ok(wrapped) => wrapped,
            Err(fault) => {
                rewritten.faults.push(file.fault(listed, "is NOT wrapped", &fault));
                continue;
            }
        };
        if *spellings.entry(server_name_in_rules(&name)).or_insert_with(|| name.clone()) != name {
            rewritten.cautions.push(file.fault(
                listed,
                "shares rules and pins with another",
                &EntryError::Lookalike,
            ));
        }
        if !names_workspace(&command) && entry.member("cwd").is_some() {
            rewritten.cautions.push(file.fault(
                listed,
                "may miss a project's rules",
                &EntryError::NoWorkspace,
            ));
        }
        if !own.is_empty() {
            let is_remote = matches!(entry.address(), Ok(Address::Url(_)));
            let lacks_credentials =
                is_remote && !remote::has_credentials(&entry.headers().unwrap_or_default());
            rewritten.may_need_login.extend(lacks_credentials.then(|| name.clone()));
            rewritten
                .bare
                .extend((!entry.words().is_ok_and(|words| runs_proxy(&words))).then(|| name.clone()));
            rewritten.changed.push(name.clone());
        }
        rewritten.governed.push(name);
        commands.insert(index, command);
        editor.absorb(own);
    }
    let is_wrapped = |index, entry: ServerEntry| {
        commands.get(&index).is_none_or(|command| entry.words().is_ok_and(|words| words == *command))
    };
    Ok(Rewritten { content: file.edited(&root, editor, is_wrapped)?, ..rewritten })
}

/// Returns the command that the entry then has.
pub(super) fn wrap_entry(
    editor: &mut Editor,
    entry: ServerEntry,
    start: &Start,
) -> Result<Vec<String>, EntryError> {
    if entry.name.starts_with('-') {
        return Err(EntryError::Shape("its name", "one that does not start with a dash"));
    }
    if entry.dialect == Dialect::Zed && entry.table.get("remote").and_then(Node::flag) == Some(true) {
        return Err(EntryError::Elsewhere);
    }
    let pin = start.workspace.into_iter().flat_map(|folder| [WORKSPACE, folder]);
    let first =
        [start.program, "mcp", "--name", entry.name].into_iter().chain(pin).map(str::to_owned).collect();
    let ((words, named), address) = match entry.address()? {
        Address::Url(url) => (remote::wrap(editor, entry, url, first)?, url),
        Address::Command(command) => match entry.words()? {
            words if runs_proxy(&words) => ((update(editor, entry, words, start)?, Vec::new()), command),
            words => ((wrap_command(editor, entry, words, first)?, Vec::new()), command),
        },
    };
    if entry.dialect == Dialect::Codex {
        let mut needed: Vec<_> = start.variables.iter().map(|name| (*name).to_owned()).chain(named).collect();
        let list = entry.table.get(FORWARDED);
        let forwarded = list.and_then(Node::items).unwrap_or_default();
        needed.retain(|name| !forwarded.iter().any(|own| own.text() == Some(name)));
        match list {
            _ if needed.is_empty() => {}
            Some(list) => editor.insert_items(list, forwarded.len(), &needed),
            None => editor.add_after(entry.table, address, FORWARDED, Written::List(needed)),
        }
    }
    if editor.touches_shared { Err(EntryError::Shared) } else { Ok(words) }
}

/// `own` is the server's command, and `words` start the proxy's.
fn wrap_command(
    editor: &mut Editor,
    entry: ServerEntry,
    own: Vec<String>,
    mut words: Vec<String>,
) -> Result<Vec<String>, EntryError> {
    if let Some(name) =
        entry.env()?.into_iter().find_map(|(name, _)| Home::VARIABLES.into_iter().find(|own| *own == name))
    {
        return Err(EntryError::MovesProxy(name));
    }
    let (command, program) = entry.command().zip(entry.program()).ok_or(EntryError::NoAddress)?;
    words.push("--".to_owned());
    words.extend(own);
    let added = &words[1..words.len() - entry.arguments()?.len()];
    editor.replace(program, words[0].as_str());
    match (entry.argument_list(), entry.launch().written("args")) {
        (Some((list, first)), _) => editor.insert_items(&list.value, first, added),
        (None, Some(null)) => editor.replace_member(null, &null.name, Written::List(added.to_vec())),
        (None, None) => editor.add_after(entry.launch(), command, "args", Written::List(added.to_vec())),
    }
    Ok(words)
}

/// Mends an entry that is wrapped already: a program or a workspace that is gone or will be, or no workspace.
fn update(
    editor: &mut Editor,
    entry: ServerEntry,
    mut words: Vec<String>,
    start: &Start,
) -> Result<Vec<String>, EntryError> {
    let is_one_word = words.len() == entry.arguments()?.len() + 1;
    let (Some(program), Some((list, first)), true) = (entry.program(), entry.argument_list(), is_one_word)
    else {
        return Ok(words);
    };
    let is_gone = |old: &Path| old.is_absolute() && !old.exists();
    if words[0] != start.program && (is_gone(words[0].as_ref()) || program::is_in_cache(words[0].as_ref())) {
        editor.replace(program, start.program);
        start.program.clone_into(&mut words[0]);
    }
    let Some(workspace) = start.workspace else { return Ok(words) };
    if !names_workspace(&words) {
        let after = if words.get(2).is_some_and(|flag| flag == "--name") { words.len().min(4) } else { 2 };
        let pin = [WORKSPACE, workspace].map(str::to_owned);
        editor.insert_items(&list.value, first + after - 1, &pin);
        words.splice(after..after, pin);
    } else if pinned_workspace(&words).is_some_and(|old| is_gone(&old))
        && let Some(old) = list.value.items().and_then(|items| items.get(first + 4))
    {
        editor.replace(old, workspace);
        workspace.clone_into(&mut words[5]);
    }
    Ok(words)
}
