//! What an agent's tool call is, in the terms that rules use.

mod mcp;
mod permissions;
mod search;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::changes::FileChanges;
use super::fields::{find, find_all, find_command};
use super::invocation::{Invocation, unquoted_script};
use super::profile::{Cleanup, Profile, Role};
use crate::gate::Preview;
use crate::mcp::server_name_in_rules;
use crate::vocabulary::{CallKind, Stub};
use countersign_policy::action::{Access, Call, Subject, normalize};
use countersign_policy::policy::{Mode, Reason};
use countersign_policy::text::shortened;

/// The name in rules of an unknown tool that has no name fit for one.
pub(crate) const NAMELESS: &str = "unknown";

/// All that an agent has said about one call.
#[derive(Clone, Copy)]
pub(crate) struct Report<'a> {
    /// What a profile's fields point into. The arguments are its `rawInput`.
    pub(crate) fields: &'a Value,
    pub(crate) changes: &'a FileChanges,
}

impl<'a> Report<'a> {
    fn text(self, key: &str) -> Option<&'a str> {
        self.fields[key].as_str()
    }

    fn raw_input(self) -> Option<&'a Map<String, Value>> {
        self.fields["rawInput"].as_object()
    }
}

#[derive(Debug)]
pub(crate) struct Reading {
    pub(crate) call: Call,
    pub(crate) category: Category,
    /// The agent may yet send an argument that is missing.
    pub(crate) incomplete: bool,
}

impl Reading {
    pub(crate) fn whole(call: Call, category: Category) -> Self {
        Self { call, category, incomplete: false }
    }

    /// For a call of which nothing is known any more.
    pub(crate) fn nameless() -> Self {
        Self::whole(Call::new(NAMELESS, Map::new()), Category::Action)
    }
}

/// What sort of thing a tool call is, which decides how the gate treats it.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Category {
    /// It does something that rules judge.
    Action,
    /// A call to an MCP server that the proxy runs.
    Relayed,
    /// It touches only the agent's own state, such as its list of tasks.
    Bookkeeping,
    /// The agent asks the person something that is no permission.
    Question,
    LeavePlan,
    /// Neither the profile nor the call's `kind` explains it.
    Unknown(Box<Stub>),
    /// The profile refuses the tool, for this reason.
    Refused(String),
}

/// Whether a call that was read from a line with flaws has one of them in what rules judge.
pub(crate) fn is_garbled(call: &Call) -> bool {
    let arguments = (call.subject == Subject::Opaque).then_some(&call.input);
    let judged = serde_json::json!([call.tool, call.subject, call.cwd, arguments]);
    judged.to_string().contains(char::REPLACEMENT_CHARACTER)
}

impl Category {
    /// How the gate treats such a call, if nothing has allowed it before.
    pub(crate) fn call_kind(&self, call: &Call, mode: Mode, profile: &Profile) -> CallKind {
        match self {
            Self::Relayed => CallKind::Relayed,
            Self::Bookkeeping => CallKind::Bookkeeping,
            Self::Question | Self::LeavePlan => CallKind::Question,
            Self::Unknown(stub) => CallKind::Stub(stub.clone()),
            _ if mode == Mode::Plan && touches_only_plans(call, profile) => CallKind::Bookkeeping,
            _ if reads_own_output(call, profile) => CallKind::Bookkeeping,
            Self::Action | Self::Refused(_) => CallKind::Ordinary,
        }
    }

    /// Whether what the call does decides what becomes of it.
    pub(crate) fn is_judged(&self) -> bool {
        matches!(self, Self::Action | Self::Unknown(_))
    }

    /// Why such a call is refused before any rule is tried, if it is.
    pub(crate) fn refusal(&self, rejects_unknown_tools: bool) -> Option<(Reason, String)> {
        match self {
            Self::Refused(why) => Some((Reason::ToolNotAllowed, why.clone())),
            Self::Unknown(stub) if rejects_unknown_tools => {
                let name = shortened(&stub.name, 200);
                Some((
                    Reason::NotRegistered,
                    format!("`{name}` is not a known tool, and `unknown_tools` is \"reject\"."),
                ))
            }
            _ => None,
        }
    }
}

/// `relayed` gives the server and tool of everything that the session's relays offer.
pub(crate) fn read<'a>(
    report: Report,
    profile: &Profile,
    relayed: impl Iterator<Item = (&'a str, &'a str)>,
) -> Reading {
    let completed = with_streamed_arguments(report, profile);
    let report = Report { fields: completed.as_ref().unwrap_or(report.fields), changes: report.changes };
    let name = find(&profile.fields.name, report.fields);
    let named_role = name.and_then(|name| profile.role_of(name));
    if named_role.is_none()
        && let Some(reading) = mcp::read(report, profile, name, relayed)
    {
        return reading;
    }
    let role = named_role.or_else(|| role_of_kind(report.text("kind")?));
    let by_name = |category| Reading::whole(opaque(name.unwrap_or(NAMELESS), input(report)), category);
    let mut reading = match role {
        Some(Role::Bookkeeping) => by_name(Category::Bookkeeping),
        Some(Role::Question) => by_name(Category::Question),
        Some(Role::Other) => by_name(Category::Action),
        Some(Role::LeavePlan) => Reading::whole(opaque("ExitPlanMode", input(report)), Category::LeavePlan),
        Some(Role::Permissions) => {
            Reading::whole(permissions::request(report.fields, &profile.fields), Category::Action)
        }
        Some(role) => match action(role, named_role.is_some(), report, profile) {
            Some(call) => Reading::whole(call, Category::Action),
            // A known tool keeps its name, so that rules on it hold, and is unreadable.
            None if named_role.is_some() => {
                let call =
                    Call { subject: Subject::Opaque, input: input(report), ..family(role, Map::new()) };
                Reading { call, category: Category::Action, incomplete: true }
            }
            None => Reading { incomplete: true, ..unknown(report, profile, name) },
        },
        None => unknown(report, profile, name),
    };
    if let Some(alias) = name.and_then(|name| profile.aliases.get(name)) {
        reading.call.alias = Some(alias.clone());
    }
    match name.and_then(|name| profile.refuse.get(name)) {
        Some(reason) => Reading::whole(reading.call, Category::Refused(reason.clone())),
        None => reading,
    }
}

/// The call's fields with a `rawInput`, if the agent has so far only streamed that as text.
fn with_streamed_arguments(report: Report, profile: &Profile) -> Option<Value> {
    if !profile.streams_arguments || report.raw_input().is_some() {
        return None;
    }
    let arguments = report.changes.streamed_arguments()?;
    let mut fields = report.fields.clone();
    fields["rawInput"] = arguments;
    Some(fields)
}

/// The raw arguments, or else the title, which is then all that tells one call from another.
fn input(report: Report) -> Map<String, Value> {
    let title = || report.text("title").map(|title| ("title".to_owned(), title.into())).into_iter().collect();
    report.raw_input().cloned().unwrap_or_else(title)
}

fn role_of_kind(kind: &str) -> Option<Role> {
    Some(match kind {
        "execute" => Role::Command,
        "read" => Role::Read,
        "search" => Role::Search,
        "edit" | "move" => Role::Edit,
        "delete" => Role::Delete,
        "fetch" => Role::Fetch,
        "switch_mode" => Role::LeavePlan,
        _ => return None,
    })
}

/// A call to the Claude Code tool that has `role`, since rules use those names.
fn family(role: Role, input: Map<String, Value>) -> Call {
    let name = match role {
        Role::Command => "Bash",
        Role::Read => "Read",
        Role::Search => "Grep",
        Role::List => "Glob",
        Role::Write => "Write",
        Role::Edit | Role::Delete => "Edit",
        Role::Fetch => "WebFetch",
        Role::WebSearch => "WebSearch",
        Role::Subagent => "Agent",
        Role::Permissions | Role::Other | Role::Bookkeeping | Role::Question | Role::LeavePlan => NAMELESS,
    };
    Call::new(name, input)
}

fn opaque(tool: impl Into<String>, input: Map<String, Value>) -> Call {
    Call { tool: tool.into(), ..Call::new(NAMELESS, input) }
}

/// The call, if the argument that its role needs is there.
fn action(role: Role, is_named: bool, report: Report, profile: &Profile) -> Option<Call> {
    let (fields, at) = (report.fields, &profile.fields);
    if find(&at.cut_short, fields).is_some() {
        return None;
    }
    let mut call = match role {
        Role::Search | Role::List => family(role, search::arguments(input(report), fields, profile)),
        _ => family(role, input(report)),
    };
    // Without arguments, only the diffs tell one edit of a file from another.
    if report.raw_input().is_none()
        && let previews @ [_, ..] = report.changes.previews().as_slice()
    {
        call.input.insert("changes".to_owned(), previews.iter().map(change).collect());
    }
    match role {
        Role::Command => {
            permissions::add_to(&mut call.input, fields, at);
            let Some(mut command) = find_command(&at.command, fields) else {
                // An agent may ask about a connection without saying which command makes it.
                let hosts: Vec<_> = find_all(&at.hosts, fields).map(str::to_owned).collect();
                let fetch = family(Role::Fetch, input(report));
                return (!hosts.is_empty()).then_some(Call { subject: Subject::Urls(hosts), ..fetch });
            };
            if profile.quotes_scripts
                && let Some(script) = unquoted_script(&command, report.text("firstCommand"))
            {
                call.input.insert("command".to_owned(), script.clone().into());
                command = script;
            }
            call.input.entry("command").or_insert_with(|| command.clone().into());
            (call.subject, call.env) = match profile.scripts_only {
                true => (Subject::Command(command), Vec::new()),
                false => Invocation::deserialize(&call.input).ok()?.in_any_folder().of(command)?,
            };
            call.cwd = find(&at.cwd, fields).map(PathBuf::from);
        }
        Role::Fetch => {
            let urls: Vec<_> = find_all(&at.urls, fields).map(str::to_owned).collect();
            call.subject = Subject::Urls(Some(urls).filter(|urls| !urls.is_empty())?);
        }
        Role::Subagent => {
            call.subject =
                find(&at.subagent, fields).map_or(call.subject, |name| Subject::Subagent(name.to_owned()))
        }
        Role::WebSearch => {}
        _ => call.subject = Subject::Files(files(role, is_named, &call, report, profile)?),
    }
    Some(call)
}

fn change(preview: &Preview) -> Value {
    match preview {
        Preview::Texts { path, old, new } => json!({ "path": path, "oldText": old, "newText": new }),
        Preview::Patch(patch) => json!({ "patch": patch }),
    }
}

fn files(
    role: Role,
    is_named: bool,
    call: &Call,
    report: Report,
    profile: &Profile,
) -> Option<Vec<(Access, PathBuf)>> {
    let named = find_all(&profile.fields.paths, report.fields).chain(report.changes.paths());
    let mut paths: BTreeSet<PathBuf> = named.map(|path| cleaned(path, profile).into()).collect();
    let access = match role {
        Role::Read => Access::Read,
        Role::Search | Role::List => Access::Search,
        Role::Delete => Access::Delete,
        _ => Access::Write,
    };
    if access == Access::Search {
        // A known search tool starts in the workspace unless told otherwise, and a pattern may name a folder.
        if let Subject::Files(implied) = &call.subject
            && is_named
            && (paths.is_empty() || role == Role::List || !profile.fields.search_path.is_empty())
        {
            paths.extend(implied.iter().map(|(_, folder)| folder.clone()));
        }
    } else if let Some(Value::String(folder)) = call.input.get("parentDir")
        && paths.iter().any(|path| path.parent() == Some(Path::new(folder)))
    {
        // The folder is named to say where the file is. Nothing is done to it.
        paths.remove(Path::new(folder));
    }
    let access_to = |path: &Path| match access.is_edit() && report.changes.deletes(path) {
        true => Access::Delete,
        false => access,
    };
    let files: Vec<_> = paths.into_iter().map(|path| (access_to(&path), path)).collect();
    (!files.is_empty()).then_some(files)
}

/// `path` as the agent's tools take it.
fn cleaned(path: &str, profile: &Profile) -> String {
    const ESCAPED: &str = " \t()[]{};|*?$`'\"#&<>!~,";
    profile.path_cleanup.iter().fold(path.to_owned(), |path, step| match step {
        // JavaScript counts a byte order mark as a blank.
        Cleanup::Trim => {
            path.trim_matches(|next: char| next.is_whitespace() || next == '\u{feff}').to_owned()
        }
        Cleanup::Unescape => {
            let is_escape = |at: usize| {
                let escaped = path.get(at..).and_then(|rest| rest.strip_prefix('\\')?.chars().next());
                escaped.is_some_and(|escaped| ESCAPED.contains(escaped))
            };
            path.char_indices().filter(|(at, _)| !is_escape(*at)).map(|(_, kept)| kept).collect()
        }
    })
}

fn unknown(report: Report, profile: &Profile, name: Option<&str>) -> Reading {
    let shown = name.or(report.text("title")).unwrap_or(NAMELESS);
    // A title can hold the model's own words, which must not pass for the name of a tool that a rule allows.
    let is_plain = |title: &str| !title.starts_with("mcp__") && server_name_in_rules(title) == title;
    let call = match name.is_some() || is_plain(shown) {
        true => opaque(shown, input(report)),
        // The title is all that tells it from another call with the same arguments.
        false => {
            opaque(NAMELESS, [("title".to_owned(), shown.into())].into_iter().chain(input(report)).collect())
        }
    };
    let arguments = report.raw_input().cloned().unwrap_or_default();
    let stub = Stub { name: shown.to_owned(), arguments, origin: profile.name.clone() };
    Reading { call, category: Category::Unknown(Box::new(stub)), incomplete: false }
}

/// Whether `call` only reads or writes the agent's own plans.
fn touches_only_plans(call: &Call, profile: &Profile) -> bool {
    let is_plan = |path: &Path| {
        path.extension().is_some_and(|extension| extension == "md")
            && profile.session.plan_folders.iter().any(|folder| normalize(path).starts_with(folder))
    };
    matches!(&call.subject, Subject::Files(files) if files.iter().all(|(access, path)| *access != Access::Delete && is_plan(path)))
}

/// Whether `call` only reads files in which the agent has saved the output of earlier calls.
fn reads_own_output(call: &Call, profile: &Profile) -> bool {
    let (Subject::Files(files), Some(own)) = (&call.subject, &profile.session.own_output) else {
        return false;
    };
    !files.is_empty()
        && files
            .iter()
            .all(|(access, path)| !access.is_edit() && own.is_match(&normalize(path).to_string_lossy()))
}
