//! Puts the proxy into each entry of a client's file, and takes it out again. All other text stays as it is.
//!
//! Each server keeps its own entry, so the client goes on naming its tools, and expanding its variables, as before.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jsonc_parser::ast::{ObjectProp, Value};
use jsonc_parser::common::Ranged;

use super::entry::{Address, EntryError, ServerEntry, string};
use super::{ServersFile, entries_of_all_projects, parse, span};
use crate::config::document::Span;
use crate::config::{ConfigError, Finding, Home};
use countersign_protocol::mcp::server_name_in_rules;

const PROGRAM: &str = "countersign";
const WORKSPACE: &str = "--workspace";
/// Members of a remote entry that only the client can act on.
const CLIENT_ONLY: [&str; 6] = ["env", "envFile", "args", "oauth", "auth", "headersHelper"];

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

/// The server inside a command that `wrap` wrote.
pub(super) enum Wrapped<'a> {
    Command(&'a [String]),
    Url(&'a str),
}

impl<'a> Wrapped<'a> {
    pub(super) fn read(words: &'a [String]) -> Option<Self> {
        let rest = match words.get(2..).filter(|_| runs_proxy(words))? {
            [name, _, flag, _, rest @ ..] if name == "--name" && flag == WORKSPACE => rest,
            [name, _, rest @ ..] if name == "--name" => rest,
            _ => return None,
        };
        match rest {
            [dashes, command @ ..] if dashes == "--" && !command.is_empty() => Some(Self::Command(command)),
            [flag, url, headers @ ..] if flag == "--url" => {
                headers.chunks(2).all(|pair| pair[0] == "--env-header").then_some(Self::Url(url))
            }
            _ => None,
        }
    }
}

/// The workspace that `wrap` wrote into `entry`.
pub(super) fn pinned_workspace(entry: ServerEntry) -> Option<PathBuf> {
    let words = entry.words().ok().filter(|words| Wrapped::read(words).is_some())?;
    words.get(5).filter(|_| words.get(4).is_some_and(|flag| flag == WORKSPACE)).map(PathBuf::from)
}

/// Whether the proxy's own options among `words` name a workspace.
fn names_workspace(words: &[String]) -> bool {
    words.iter().take_while(|word| *word != "--").any(|word| word.starts_with(WORKSPACE))
}

fn runs_proxy(words: &[String]) -> bool {
    let [program, command, ..] = words else { return false };
    let program = Path::new(program);
    command == "mcp"
        && (program.ends_with(PROGRAM) || std::env::current_exe().is_ok_and(|own| own == program))
}

type Edits = Vec<(Span, String)>;

/// `content[within]` with `edits` made, which do not overlap.
fn edited(content: &str, within: Span, mut edits: Edits) -> String {
    edits.sort_by_key(|(span, _)| (span.start, span.end));
    let (mut text, mut done) = (String::new(), within.start);
    for (span, replacement) in edits {
        text.extend([content.get(done..span.start).unwrap_or_default(), &replacement]);
        done = span.end;
    }
    text + content.get(done..within.end).unwrap_or_default()
}

fn quoted(word: &str) -> String {
    serde_json::json!(word).to_string()
}

fn listed<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words.into_iter().map(quoted).collect::<Vec<_>>().join(", ")
}

/// What to put after a comma to stand in line with the node at `start`.
fn gap_before(content: &str, start: usize) -> &str {
    let before = content.get(..start).unwrap_or_default();
    let unindented = before.trim_end_matches([' ', '\t']);
    match unindented.strip_suffix('\n') {
        Some(line) => &before[line.strip_suffix('\r').unwrap_or(line).len()..],
        None => " ",
    }
}

/// `program` is the path of Countersign. A client may start the proxy in any folder, so each entry that belongs to
/// a project names it. `workspace` stands in for the file's own.
pub fn wrap_servers(
    file: &ServersFile,
    program: &str,
    workspace: Option<&Path>,
) -> Result<Rewritten, ConfigError> {
    let (root, content) = (file.root()?, &file.0.content);
    let (mut rewritten, mut edits) = (Rewritten::default(), Edits::new());
    let (of_file, mut spellings) =
        (workspace.map(Path::to_owned).or_else(|| file.project()), BTreeMap::new());
    for (property, project) in file.at_least_one(entries_of_all_projects(&root))? {
        let name = property.name.as_str().to_owned();
        let workspace = project.or_else(|| of_file.as_deref()?.to_str()).filter(|folder| {
            let folder = Path::new(folder);
            folder.is_dir() && (project.is_none() || Some(folder) != std::env::home_dir().as_deref())
        });
        match ServerEntry::of(property)
            .and_then(|entry| Ok((entry, wrap_entry(content, entry, program, workspace)?)))
        {
            Ok((entry, own)) => {
                if *spellings.entry(server_name_in_rules(&name)).or_insert_with(|| name.clone()) != name {
                    rewritten.cautions.push(file.fault(
                        property,
                        "shares rules and pins with another",
                        &EntryError::Lookalike,
                    ));
                }
                let is_pinned = workspace.is_some()
                    || entry.words().is_ok_and(|words| runs_proxy(&words) && names_workspace(&words));
                if !is_pinned && entry.member("cwd").is_some() {
                    rewritten.cautions.push(file.fault(
                        property,
                        "may miss a project's rules",
                        &EntryError::NoWorkspace,
                    ));
                }
                if !own.is_empty() {
                    rewritten.may_need_login.extend(lacks_credentials(entry).then(|| name.clone()));
                    rewritten
                        .bare
                        .extend((!entry.words().is_ok_and(|words| runs_proxy(&words))).then(|| name.clone()));
                    rewritten.changed.push(name.clone());
                }
                rewritten.governed.push(name);
                edits.extend(own);
            }
            Err(fault) => rewritten.faults.push(file.fault(property, "is NOT wrapped", &fault)),
        }
    }
    Ok(Rewritten { content: file.with_mark(&edited(content, 0..content.len(), edits)), ..rewritten })
}

fn lacks_credentials(entry: ServerEntry) -> bool {
    let headers = entry.pairs("headers").unwrap_or_default();
    matches!(entry.address(), Ok(Address::Url(_)))
        && !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"))
}

fn wrap_entry(
    content: &str,
    entry: ServerEntry,
    program: &str,
    workspace: Option<&str>,
) -> Result<Edits, EntryError> {
    let pin = workspace.into_iter().flat_map(|folder| [WORKSPACE, folder]);
    let start: Vec<_> = ["mcp", "--name", entry.name].into_iter().chain(pin).collect();
    if entry.name.starts_with('-') {
        return Err(EntryError::Shape("its name", "one that does not start with a dash"));
    }
    let command = match entry.address()? {
        Address::Url(url) => return wrap_remote(content, entry, url, program, start),
        Address::Command(command) => command,
    };
    let words = entry.words()?;
    if runs_proxy(&words) {
        let has_moved = words.first().map(Path::new).is_some_and(|old| old.is_absolute() && !old.exists());
        let is_one_word = words.len() == entry.arguments()?.len() + 1;
        let moved = has_moved.then(|| (span(&command.value), quoted(program)));
        let pinned = workspace.and_then(|folder| pin_workspace(entry, &words, folder));
        return Ok(moved.into_iter().chain(pinned).filter(|_| is_one_word).collect());
    }
    if let Some(name) = entry
        .pairs("env")?
        .into_iter()
        .find_map(|(name, _)| Home::VARIABLES.into_iter().find(|own| *own == name))
    {
        return Err(EntryError::MovesProxy(name));
    }
    let own_words = words.iter().take(words.len() - entry.arguments()?.len()).map(String::as_str);
    let added = listed(start.into_iter().chain(["--"]).chain(own_words));
    let arguments =
        entry.object.properties.iter().rfind(|member| member.name.as_str().eq_ignore_ascii_case("args"));
    let (at, text) = match arguments.map(|arguments| &arguments.value) {
        Some(Value::Array(array)) => match array.elements.first() {
            Some(first) => {
                (first.start()..first.start(), format!("{added},{}", gap_before(content, first.start())))
            }
            None => (array.start() + 1..array.start() + 1, added),
        },
        Some(null) => (span(null), format!("[{added}]")),
        None => (
            command.end()..command.end(),
            format!(",{}\"args\": [{added}]", gap_before(content, command.start())),
        ),
    };
    Ok(vec![(span(&command.value), quoted(program)), (at, text)])
}

/// Gives `workspace` to a wrapped entry that has none, or whose own is gone.
fn pin_workspace(entry: ServerEntry, words: &[String], workspace: &str) -> Option<(Span, String)> {
    let arguments = &entry.member("args")?.value.as_array()?.elements;
    if !names_workspace(words) {
        let has_name = words.get(2).is_some_and(|flag| flag == "--name");
        let end = arguments.get(if has_name { 2 } else { 0 })?.end();
        return Some((end..end, format!(", {}", listed([WORKSPACE, workspace]))));
    }
    let is_gone = pinned_workspace(entry).is_some_and(|old| old.is_absolute() && !old.exists());
    arguments.get(4).filter(|_| is_gone).map(|old| (span(old), quoted(workspace)))
}

/// The headers become the entry's `env`, so that their values stay off the command line.
fn wrap_remote(
    content: &str,
    entry: ServerEntry,
    url: &ObjectProp,
    program: &str,
    start: Vec<&str>,
) -> Result<Edits, EntryError> {
    if let Some(key) = CLIENT_ONLY.into_iter().chain(["command"]).find(|key| entry.member(key).is_some()) {
        return Err(EntryError::Unwrappable(key));
    }
    let headers = entry.pairs("headers")?.into_iter().flat_map(|(name, _)| ["--env-header", name]);
    let arguments = listed(start.into_iter().chain(["--url", string(&url.value, "url")?]).chain(headers));
    let command = format!(
        "\"command\": {},{}\"args\": [{arguments}]",
        quoted(program),
        gap_before(content, url.start())
    );
    let kind = entry.member("type").map(|kind| (span(&kind.value), quoted("stdio")));
    let headers = entry.member("headers").map(|headers| (span(&headers.name), quoted("env")));
    Ok([Some((span(url), command)), kind, headers].into_iter().flatten().collect())
}

/// An entry that has not been edited since gets its exact text back from `backup`.
pub fn unwrap_servers(file: &ServersFile, backup: Option<&ServersFile>) -> Result<Rewritten, ConfigError> {
    let (root, content) = (file.root()?, &file.0.content);
    let saved = backup.map_or("", |backup| &backup.0.content);
    let saved_root = parse(saved).ok().flatten();
    let originals =
        saved_root.as_ref().and_then(Value::as_object).map(entries_of_all_projects).unwrap_or_default();
    let (mut rewritten, mut edits) = (Rewritten::default(), Edits::new());
    for (property, _) in file.at_least_one(entries_of_all_projects(&root))? {
        let Ok((entry, words)) = ServerEntry::of(property).and_then(|entry| Ok((entry, entry.words()?)))
        else {
            continue;
        };
        let Some(program) = words.first().filter(|_| runs_proxy(&words)) else { continue };
        let pinned = pinned_workspace(entry);
        let workspace = pinned.as_deref().and_then(Path::to_str);
        let mut candidates = originals.iter().filter_map(|(original, _)| ServerEntry::of(original).ok());
        let original = candidates.find(|original| {
            let own = (original.name == entry.name)
                .then(|| wrap_entry(saved, *original, program, workspace).ok())
                .flatten();
            own.filter(|own| !own.is_empty()).is_some_and(|own| {
                let (now, then) = (
                    content.get(span(entry.object)).unwrap_or_default(),
                    edited(saved, span(original.object), own),
                );
                // Only the backup knows a remote entry's own keys, so there it counts after reformatting too.
                now == then
                    || matches!(original.address(), Ok(Address::Url(_))) && value_of(now) == value_of(&then)
            })
        });
        let restored = original.and_then(|original| saved.get(span(original.object)));
        match restored
            .map(|text| vec![(span(entry.object), text.to_owned())])
            .or_else(|| unwrap_entry(content, entry, &words))
        {
            Some(own) => {
                edits.extend(own);
                rewritten.changed.push(entry.name.to_owned());
            }
            None => {
                rewritten.faults.push(file.fault(property, "stays behind the proxy", &EntryError::Customised))
            }
        }
    }
    Ok(Rewritten { content: file.with_mark(&edited(content, 0..content.len(), edits)), ..rewritten })
}

fn value_of(json: &str) -> Option<serde_json::Value> {
    jsonc_parser::parse_to_serde_value(json, &Default::default()).ok()
}

fn unwrap_entry(content: &str, entry: ServerEntry, words: &[String]) -> Option<Edits> {
    let (command, arguments) = (entry.member("command")?, entry.member("args")?);
    let elements = &arguments.value.as_array()?.elements;
    if let Some(Wrapped::Url(url)) = Wrapped::read(words) {
        let kind = if url.trim_end_matches('/').ends_with("/sse") { "sse" } else { "http" };
        let is_adjacent = content.get(command.end()..arguments.start())?.trim() == ",";
        let address =
            is_adjacent.then(|| (command.start()..arguments.end(), format!("\"url\": {}", quoted(url))))?;
        let kind = entry.member("type").map(|written| (span(&written.value), quoted(kind)));
        let headers = entry.member("env").map(|env| (span(&env.name), quoted("headers")));
        return Some([Some(address), kind, headers].into_iter().flatten().collect());
    }
    // Options that the user has added before the dashes are the proxy's, and go with it.
    let dashes = entry.arguments().ok()?.iter().position(|word| *word == "--")?;
    let program = elements.get(dashes + 1)?;
    let end = elements.get(dashes + 2).map_or(arguments.value.end() - 1, Ranged::start);
    let own = content.get(span(program))?.to_owned();
    Some(vec![(span(&command.value), own), (elements.first()?.start()..end, String::new())])
}
