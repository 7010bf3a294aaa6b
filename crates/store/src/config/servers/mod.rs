//! The files in which MCP clients list their servers: `.mcp.json`, and those of Claude Desktop, Cursor and VS Code.

mod entry;
mod limits;
mod project;
mod starter;
mod variables;
mod wrapping;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jsonc_parser::ast::{Object, ObjectProp, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};

pub use starter::ServerStarter;
pub use wrapping::{Rewritten, unwrap_servers, wrap_servers};

use self::entry::{EntryError, ServerEntry};
use self::variables::Variables;
use super::document::{Span, Text};
use super::{ConfigError, Finding, Sources};
use countersign_protocol::mcp::{ToolFilter, server_name_in_rules};
use countersign_protocol::vocabulary::ServerSpec;

/// A client's configuration file.
#[derive(Debug)]
pub struct ServersFile(Text);

/// The servers that can be started, in the file's order, and what is wrong with the others.
#[derive(Debug, Default)]
pub struct Servers {
    pub usable: Vec<(ServerSpec, ToolFilter)>,
    pub faults: Vec<Finding>,
}

impl ServersFile {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        Text::read_named(path).map(Self)
    }

    /// The text as it is on disk.
    pub fn content(&self) -> String {
        self.with_mark(&self.0.content)
    }

    fn with_mark(&self, content: &str) -> String {
        [if self.0.had_mark { "\u{feff}" } else { "" }, content].concat()
    }

    pub fn servers(&self, sources: &Sources) -> Result<Servers, ConfigError> {
        let root = self.root()?;
        let variables = Variables::new(&self.0.path, &root, sources);
        let (mut servers, mut names) = (Servers::default(), BTreeSet::new());
        for property in self.at_least_one(entries(&root))? {
            let name = property.name.as_str();
            let read = ServerEntry::of(property).and_then(|entry| {
                match entry.is_disabled()? || limits::is_left_out(&root, name)? {
                    true => Ok(None),
                    false if !names.insert(server_name_in_rules(name)) => Err(EntryError::Twin),
                    false => Ok(Some((entry, entry.reach(&variables)?, limits::tool_filter(entry)?))),
                }
            });
            match read {
                Ok(None) => {}
                Ok(Some((entry, reach, (tools, unheeded)))) => {
                    let owner = format!("server `{name}`");
                    servers.faults.extend(unheeded.into_iter().map(|member| self.unheeded(&owner, member)));
                    if wrapping::pinned_workspace(entry)
                        .is_some_and(|own| Some(own.as_path()) != sources.workspace())
                    {
                        servers.faults.push(self.fault(
                            property,
                            "runs without its project's rules",
                            &EntryError::OtherWorkspace,
                        ));
                    }
                    servers.usable.push((ServerSpec { name: name.to_owned(), reach }, tools));
                }
                Err(fault) => servers.faults.push(self.fault(property, "is left out", &fault)),
            }
        }
        servers
            .faults
            .extend(limits::unheeded_in_file(&root).map(|member| self.unheeded("the file", member)));
        Ok(servers)
    }

    /// The project that the file belongs to, if it is not the user's own.
    pub fn project(&self) -> Option<PathBuf> {
        project::project_around(&self.0.path)
    }

    fn unheeded(&self, owner: &str, member: &ObjectProp) -> Finding {
        let message = format!("{owner} has `{}`, which the gateway does not honour", member.name.as_str());
        let finding =
            Finding::warning("server", message).help("if it restricts something, say that in the policy");
        self.0.locate(finding, span(&member.name))
    }

    fn fault(&self, property: &ObjectProp, fate: &str, fault: &EntryError) -> Finding {
        let message = format!("server `{}` {fate}: {fault}", property.name.as_str());
        self.0.locate(Finding::warning("server", message), span(&property.name))
    }

    fn root(&self) -> Result<Object<'_>, ConfigError> {
        match parse(&self.0.content) {
            Ok(Some(Value::Object(root))) => Ok(root),
            Ok(_) => Err(self.no_servers()),
            Err(error) => {
                let finding = self.0.error(
                    "syntax",
                    format!("this is not JSON: {}", error.kind()),
                    span(&error.range()),
                );
                Err(finding.help("look for a missing comma, quote or bracket").into())
            }
        }
    }

    fn at_least_one<T>(&self, entries: Vec<T>) -> Result<Vec<T>, ConfigError> {
        Some(entries).filter(|entries| !entries.is_empty()).ok_or_else(|| self.no_servers())
    }

    fn no_servers(&self) -> ConfigError {
        let help = "servers stand by name in an object under `mcpServers` or `servers`";
        Finding::error("server", "the file names no MCP server").help(help).in_file(&self.0.path).into()
    }
}

fn parse(content: &str) -> Result<Option<Value<'_>>, jsonc_parser::errors::ParseError> {
    // Without its comma, two arguments could be one that was split by mistake.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    Ok(parse_to_ast(content, &CollectOptions::default(), &options)?.value)
}

fn span(node: &impl Ranged) -> Span {
    node.start()..node.end()
}

/// A member in any letter case. Of repeated keys the last counts, as it does for the clients.
fn member<'a>(object: &'a Object<'a>, key: &str) -> Option<&'a ObjectProp<'a>> {
    let found = object.properties.iter().rfind(|property| property.name.as_str().eq_ignore_ascii_case(key));
    found.filter(|property| property.value.as_null_keyword().is_none())
}

/// The object that holds `servers` and `inputs`. VS Code's settings keep them under `mcp`.
fn section<'a>(root: &'a Object<'a>) -> &'a Object<'a> {
    member(root, "mcp")
        .and_then(|mcp| mcp.value.as_object())
        .filter(|mcp| member(mcp, "servers").is_some())
        .unwrap_or(root)
}

fn entries<'a>(root: &'a Object<'a>) -> Vec<&'a ObjectProp<'a>> {
    let lists = [member(root, "mcpServers"), member(section(root), "servers")];
    if lists.iter().all(Option::is_none) {
        // A plugin's `.mcp.json` has its servers at the top.
        return root
            .properties
            .iter()
            .filter(|property| ServerEntry::of(property).is_ok_and(|entry| entry.names_a_server()))
            .collect();
    }
    let lists = lists.into_iter().flatten().filter_map(|list| list.value.as_object());
    lists.flat_map(|list| &list.properties).collect()
}

/// Also those that Claude Code's own file has for each project, which are not for one gateway to serve together.
/// Each of those comes with its project's folder.
fn entries_of_all_projects<'a>(root: &'a Object<'a>) -> Vec<(&'a ObjectProp<'a>, Option<&'a str>)> {
    let object = |parent, key| member(parent, key).and_then(|member| member.value.as_object());
    let projects = object(root, "projects").into_iter().flat_map(|projects| &projects.properties);
    let lists = projects.filter_map(|project| {
        Some((object(project.value.as_object()?, "mcpServers")?, project.name.as_str()))
    });
    let of_projects =
        lists.flat_map(|(list, folder)| list.properties.iter().map(move |own| (own, Some(folder))));
    entries(root).into_iter().map(|own| (own, None)).chain(of_projects).collect()
}

/// The project that a file in `.vscode` or `.cursor` belongs to.
fn project_of(file: &Path, user_home: Option<&Path>) -> Option<PathBuf> {
    let folder = file.parent().filter(|folder| folder.ends_with(".vscode") || folder.ends_with(".cursor"))?;
    folder.parent().filter(|project| Some(*project) != user_home).map(Path::to_owned)
}
