//! The files in which MCP clients list their servers.

mod clients;
mod dialect;
mod entry;
mod limits;
mod project;
mod remote;
mod starter;
mod tree;
mod unwrapping;
mod variables;
mod wrapped;
mod wrapping;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub use clients::{ClientFile, client_files};
pub use starter::ServerStarter;
pub use unwrapping::unwrap_servers;
pub use wrapping::{Rewritten, wrap_servers};

use self::dialect::Listed;
use self::entry::{EntryError, ServerEntry};
use self::tree::{Editor, Member, Node, Syntax};
use self::variables::Variables;
use super::document::Text;
use super::{ConfigError, Finding, Sources};
use countersign_protocol::mcp::{ToolFilter, server_name_in_rules};
use countersign_protocol::vocabulary::ServerSpec;

const BACKUP_SUFFIX: &str = ".countersign.bak";
/// The members that wrapping or unwrapping may change, besides those that headers come from.
const REWRITTEN_KEYS: [&str; 15] = [
    "args",
    "cmd",
    "command",
    "env",
    "env_vars",
    "environment",
    "envs",
    "headers",
    "httpUrl",
    "http_headers",
    "oauth",
    "serverUrl",
    "type",
    "uri",
    "url",
];

/// A client's configuration file.
#[derive(Debug)]
pub struct ServersFile {
    text: Text,
    syntax: Syntax,
}

/// The servers that can be started, in the file's order, and what is wrong with the others.
#[derive(Debug, Default)]
pub struct Servers {
    pub usable: Vec<(ServerSpec, ToolFilter)>,
    pub faults: Vec<Finding>,
}

impl ServersFile {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let text = Text::read_named(path)?;
        if clients::is_script(path) {
            let finding =
                Finding::error("server", "this is a shell script, which cannot be read without running it");
            let help = "put `countersign mcp --name NAME --` before each server's command by hand";
            return Err(finding.help(help).in_file(path).into());
        }
        Ok(Self { text, syntax: Syntax::of(path) })
    }

    pub fn path(&self) -> &Path {
        &self.text.path
    }

    pub fn backup_path(&self) -> PathBuf {
        let mut path = self.text.path.clone().into_os_string();
        path.push(BACKUP_SUFFIX);
        path.into()
    }

    /// The file as it was without the proxy, if `wrap` has kept that.
    pub fn backup(&self) -> Option<Self> {
        Some(Self { text: Text::read_named(&self.backup_path()).ok()?, syntax: self.syntax })
    }

    /// The text as it is on disk.
    pub fn content(&self) -> String {
        self.with_mark(&self.text.content)
    }

    fn with_mark(&self, content: &str) -> String {
        [if self.text.had_mark { "\u{feff}" } else { "" }, content].concat()
    }

    /// `text` without the secrets of this file: what looks like one, and the values of its variables and headers.
    pub fn masked(&self, text: &str) -> String {
        let root = self.root().ok();
        let listed = root.iter().flat_map(|root| self.listed(root).unwrap_or_default());
        let mut secrets: Vec<_> =
            listed.flat_map(|listed| ServerEntry::of(&listed)).flat_map(ServerEntry::secrets).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let hide = |text: String, secret: &String| text.replace(secret, "MASKED");
        secrets.iter().fold(countersign_policy::secrets::masked(text), hide)
    }

    /// Whether it names no server. A file that cannot be parsed may name one.
    pub fn is_empty(&self) -> bool {
        self.root().is_ok_and(|root| self.listed(&root).is_err())
    }

    pub fn servers(&self, sources: &Sources) -> Result<Servers, ConfigError> {
        let root = self.root()?;
        let variables = Variables::new(&self.text.path, &root, sources);
        let (mut servers, mut names) = (Servers::default(), BTreeSet::new());
        let listed = self.listed(&root)?;
        let of_the_file = listed.iter().filter(|listed| listed.project.is_none());
        of_the_file.clone().next().ok_or_else(|| self.no_servers())?;
        for listed in of_the_file {
            let name = listed.name;
            let read = ServerEntry::of(listed).and_then(|entry| {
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
                    if wrapped::pinned_workspace(&entry.words().unwrap_or_default())
                        .is_some_and(|own| Some(own.as_path()) != sources.workspace())
                    {
                        servers.faults.push(self.fault(
                            listed,
                            "runs without its project's rules",
                            &EntryError::OtherWorkspace,
                        ));
                    }
                    servers.usable.push((ServerSpec { name: name.to_owned(), reach }, tools));
                }
                Err(fault) => servers.faults.push(self.fault(listed, "is left out", &fault)),
            }
        }
        servers
            .faults
            .extend(limits::unheeded_in_file(&root).map(|member| self.unheeded("the file", member)));
        Ok(servers)
    }

    /// The project that the file belongs to, if it is not the user's own.
    pub fn project(&self) -> Option<PathBuf> {
        project::project_around(&self.text.path)
    }

    fn unheeded(&self, owner: &str, member: &Member) -> Finding {
        let message = format!("{owner} has `{}`, which the gateway does not honour", member.name);
        let finding =
            Finding::warning("server", message).help("if it restricts something, say that in the policy");
        self.text.locate(finding, member.key.clone())
    }

    fn fault(&self, listed: &Listed, fate: &str, fault: &EntryError) -> Finding {
        let message = format!("server `{}` {fate}: {fault}", listed.name);
        self.text.locate(Finding::warning("server", message), listed.key.clone())
    }

    fn root(&self) -> Result<Node, ConfigError> {
        self.syntax.parse(&self.text.content).map_err(|error| {
            let help = match self.syntax {
                Syntax::Json => {
                    "look for a missing comma, quote or bracket; TOML and YAML are known by the file's ending"
                }
                Syntax::Toml => "look for a missing quote or bracket, or a table that stands twice",
                Syntax::Yaml => "look at the indentation, and for a missing quote or colon",
            };
            let message = format!("this is not {}: {}", self.syntax.name(), error.message);
            self.text.error("syntax", message, error.span).help(help).into()
        })
    }

    /// At least one.
    fn listed<'a>(&self, root: &'a Node) -> Result<Vec<Listed<'a>>, ConfigError> {
        let mut servers = dialect::servers_in(root, self.syntax);
        servers.retain(entry::is_separate);
        Some(servers).filter(|servers| !servers.is_empty()).ok_or_else(|| self.no_servers())
    }

    fn no_servers(&self) -> ConfigError {
        let help = format!("servers stand under {}", dialect::LISTS);
        Finding::error("server", "the file names no MCP server").help(help).in_file(&self.text.path).into()
    }

    fn editor(&self) -> Editor<'_> {
        Editor::new(self.syntax, &self.text.content)
    }

    /// The text after the edits, if it reads as they were meant to: each entry `is_as_meant`, and all else is as it was.
    fn edited(
        &self,
        before: &Node,
        editor: Editor,
        is_as_meant: impl Fn(usize, ServerEntry) -> bool,
    ) -> Result<String, ConfigError> {
        let (content, ignored) = (editor.finish(), [&REWRITTEN_KEYS[..], &remote::HEADER_SOURCES].concat());
        let is_sound = self.syntax.parse(&content).is_ok_and(|after| {
            let is_right = |(index, listed): (usize, &Listed)| {
                ServerEntry::of(listed).ok().is_none_or(|entry| is_as_meant(index, entry))
            };
            after.says_the_same(before, &ignored)
                && self.listed(&after).is_ok_and(|servers| servers.iter().enumerate().all(is_right))
        });
        let finding = || {
            let finding = Finding::error(
                "server",
                "the file is laid out in a way that cannot be edited safely, so nothing was changed",
            );
            finding.help("put each server's members on lines of their own").in_file(&self.text.path)
        };
        Ok(is_sound.then(|| self.with_mark(&content)).ok_or_else(finding)?)
    }
}

/// The project that a file in `.vscode` or `.cursor` belongs to.
fn project_of(file: &Path, user_home: Option<&Path>) -> Option<PathBuf> {
    let folder = file.parent().filter(|folder| folder.ends_with(".vscode") || folder.ends_with(".cursor"))?;
    folder.parent().filter(|project| Some(*project) != user_home).map(Path::to_owned)
}
