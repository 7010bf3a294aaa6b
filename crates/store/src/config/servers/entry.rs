//! One server's entry in a client's file.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::dialect::{Dialect, Listed};
use super::remote::Header;
use super::tree::{Member, Node};
use super::variables::{Variables, read_env_file};
use super::wrapped::Wrapped;
use countersign_policy::secrets::holds_secret;
use countersign_policy::text::shortened;
use countersign_protocol::vocabulary::{BadRemote, Reach, Remote};

const REMOTE_TYPES: [&str; 4] = ["http", "streamablehttp", "sse", "remote"];
/// Goose runs these in its own process.
const BUILT_IN_TYPES: [&str; 4] = ["builtin", "platform", "frontend", "inline_python"];

/// What is wrong with an entry. None of these repeats a value, which could be a secret.
#[derive(Debug, thiserror::Error)]
pub(super) enum EntryError {
    #[error("its entry must be an object, under a name that is not empty")]
    NoEntry,
    #[error("`{0}` must be {1}")]
    Shape(&'static str, &'static str),
    #[error("it needs a `command` or a `url`")]
    NoAddress,
    #[error("it has both a `command` and a `url`; remove one, or set `type`")]
    TwoAddresses,
    #[error("its `type` is `{0}`, and only `stdio`, `http` and `sse` are known")]
    Type(String),
    #[error("rules could not tell it from an earlier server of that name; rename one")]
    Twin,
    #[error("its name differs from an earlier one only in characters that become `_`; rename one")]
    Lookalike,
    #[error("its `--workspace` is not the gateway's; give the gateway that one")]
    OtherWorkspace,
    #[error("the proxy will take its `cwd` for the project; name the right one with `wrap --workspace`")]
    NoWorkspace,
    #[error("the variable `{0}` is not set; set it, or give a default as in `${{{0}:-value}}`")]
    Unset(String),
    #[error("only the editor can ask for `${{input:{id}}}`; give the value in the variable `{variable}`")]
    Input { id: String, variable: String },
    #[error("`${{{0}}}` has no value outside the editor; use `${{env:NAME}}`")]
    UnknownVariable(String),
    #[error("its `envFile` {0}")]
    EnvFile(String),
    #[error("the file of its `{{file:…}}` {0}")]
    ValueFile(String),
    #[error("it has a `$(command)`, which only its client runs; give the value in a variable")]
    Substitution,
    #[error(
        "its client supplies its command, from an extension or a block; write the command into the entry"
    )]
    Supplied,
    #[error("its client starts it on another machine, which this program is not on")]
    Elsewhere,
    #[error("it shares its text with other places through a YAML anchor; write it out")]
    Shared,
    #[error("its `cwd` {} is not a folder", .0.display())]
    Folder(PathBuf),
    #[error("it is a gateway for this same file, and would start itself without end")]
    Circular,
    #[error("its `{0}` would be lost; put it behind `countersign mcp --url` by hand")]
    Unwrappable(&'static str),
    #[error(
        "its `env` sets {0}, which would hide your policy from the proxy; start its command with `env {0}=…` instead"
    )]
    MovesProxy(&'static str),
    #[error("it has options that `wrap` did not write; edit it by hand")]
    Customised,
    #[error("no backup has its `type` or its `oauth` setting, so check both")]
    Guessed,
    #[error(transparent)]
    Remote(#[from] BadRemote),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct ServerEntry<'a> {
    pub(super) name: &'a str,
    pub(super) table: &'a Node,
    pub(super) dialect: Dialect,
}

/// The member that says where a server is.
pub(super) enum Address<'a> {
    Command(&'a Member),
    Url(&'a Member),
}

/// Whether a listed server is a process or an address of its own, and no part of its client.
pub(super) fn is_separate(listed: &Listed) -> bool {
    let kind = listed.node.get("type").and_then(Node::text).unwrap_or_default();
    listed.dialect != Dialect::Goose || !BUILT_IN_TYPES.contains(&kind)
}

impl<'a> ServerEntry<'a> {
    pub(super) fn of(listed: &Listed<'a>) -> Result<Self, EntryError> {
        let is_entry = listed.node.is_table() && !listed.name.is_empty();
        is_entry
            .then_some(Self { name: listed.name, table: listed.node, dialect: listed.dialect })
            .ok_or(EntryError::NoEntry)
    }

    pub(super) fn member(self, key: &str) -> Option<&'a Member> {
        self.table.member(key)
    }

    /// The table with the command, its arguments and its variables. Older settings of Zed have one inside the entry.
    pub(super) fn launch(self) -> &'a Node {
        self.table
            .get("command")
            .filter(|inner| self.dialect == Dialect::Zed && inner.is_table())
            .unwrap_or(self.table)
    }

    pub(super) fn command(self) -> Option<&'a Member> {
        self.launch().member(if std::ptr::eq(self.launch(), self.table) {
            self.dialect.command_key()
        } else {
            "path"
        })
    }

    /// The list that holds the arguments, and the place of the first in it. OpenCode's starts with the program.
    pub(super) fn argument_list(self) -> Option<(&'a Member, usize)> {
        let with_program = self.command().filter(|command| command.value.items().is_some());
        with_program.map(|command| (command, 1)).or_else(|| Some((self.launch().member("args")?, 0)))
    }

    pub(super) fn program(self) -> Option<&'a Node> {
        let command = &self.command()?.value;
        command.items().map_or(Some(command), <[Node]>::first)
    }

    fn url(self) -> Option<&'a Member> {
        self.dialect.url_keys().iter().find_map(|key| self.member(key))
    }

    pub(super) fn is_disabled(self) -> Result<bool, EntryError> {
        let flag = |key| match self.member(key).map(|flag| flag.value.flag()) {
            Some(None) => Err(EntryError::Shape(key, "true or false, without quotes")),
            flag => Ok(flag.flatten()),
        };
        Ok(flag("disabled")? == Some(true) || flag("enabled")? == Some(false))
    }

    pub(super) fn address(self) -> Result<Address<'a>, EntryError> {
        let written = self.text("type")?;
        let kind = written.map(|kind| kind.trim().to_ascii_lowercase().replace(['-', '_'], ""));
        let (command, url) = (self.command().map(Address::Command), self.url().map(Address::Url));
        match kind.as_deref() {
            None if command.is_some() && url.is_some() => Err(EntryError::TwoAddresses),
            None if matches!(self.dialect, Dialect::Zed | Dialect::Continue) => {
                command.or(url).ok_or(EntryError::Supplied)
            }
            None => command.or(url).ok_or(EntryError::NoAddress),
            Some("stdio" | "local") => command.ok_or(EntryError::Shape("command", "given for this `type`")),
            Some(kind) if REMOTE_TYPES.contains(&kind) => {
                url.ok_or(EntryError::Shape("url", "given for this `type`"))
            }
            Some(_) => Err(EntryError::Type(shortened(written.unwrap_or_default(), 40).into_owned())),
        }
    }

    pub(super) fn text(self, key: &'static str) -> Result<Option<&'a str>, EntryError> {
        self.member(key).map(|member| string(&member.value, key)).transpose()
    }

    pub(super) fn arguments(self) -> Result<Vec<&'a str>, EntryError> {
        let Some((list, first)) = self.argument_list() else { return Ok(Vec::new()) };
        let words = list.value.items().and_then(|items| items.iter().skip(first).map(Node::scalar).collect());
        words.ok_or(EntryError::Shape(if first == 0 { "args" } else { "command" }, "a list of strings"))
    }

    /// The program and its arguments, as written. Some clients take a whole command line as the `command`.
    pub(super) fn words(self) -> Result<Vec<String>, EntryError> {
        let command =
            self.program().map(|program| string(program, self.dialect.command_key())).transpose()?;
        let command = command.map(str::trim).filter(|command| !command.is_empty());
        let (command, arguments) = (command.ok_or(EntryError::NoAddress)?, self.arguments()?);
        let first = command.split(' ').next().unwrap_or_default();
        let is_line =
            first != command && (!first.contains(['/', '\\', '$', '{']) || Path::new(first).is_file());
        let words =
            is_line.then(|| shlex::split(command)).flatten().unwrap_or_else(|| vec![command.to_owned()]);
        Ok(words.into_iter().chain(arguments.into_iter().map(str::to_owned)).collect())
    }

    pub(super) fn env(self) -> Result<Vec<(&'a str, &'a str)>, EntryError> {
        pairs(self.launch(), self.dialect.env_key())
    }

    /// What may be secret, and could not be told from the text of a line alone.
    pub(super) fn secrets(self) -> Vec<String> {
        let (words, headers) = (self.words().unwrap_or_default(), self.headers().unwrap_or_default());
        let after_flags =
            words.windows(2).filter(|pair| holds_secret(&pair.join(" ")) && !holds_secret(&pair[0]));
        let variables = self.env().unwrap_or_default().into_iter().map(|(_, value)| value);
        let values = variables
            .chain(headers.iter().map(Header::written))
            .chain(after_flags.map(|pair| pair[1].as_str()));
        // A short word or a path would also be found where it is no secret, and a reference is none.
        let may_be_secret =
            |value: &&str| value.len() >= 8 && !value.starts_with(['/', '$', '{']) && !value.ends_with('}');
        values.filter(may_be_secret).map(str::to_owned).collect()
    }

    pub(super) fn reach(self, of_file: &Variables) -> Result<Reach, EntryError> {
        let variables = &of_file.for_entry(self)?;
        let remote = |url, headers: Vec<Header>| {
            let expanded =
                headers.into_iter().map(|header| Ok((header.name.clone(), header.value(variables)?)));
            Ok(Reach::Http(Remote::new(
                variables.expand(url)?.trim(),
                expanded.collect::<Result<Vec<_>, EntryError>>()?,
            )?))
        };
        if let Address::Url(url) = self.address()? {
            return remote(string(&url.value, "url")?, self.headers()?);
        }
        let words = self.words()?;
        // Behind the gateway, a second proxy would ask every question twice.
        let words = match Wrapped::read(&words) {
            Some(Wrapped::Url(url, flags)) => return remote(url, self.headers_in_flags(flags)?),
            Some(Wrapped::Command(inner)) => inner,
            None => &words,
        };
        let mut command = words
            .iter()
            .map(|word| variables.expand(word).map(OsString::from))
            .collect::<Result<Vec<_>, _>>()?;
        if let Some(program) = command.first_mut() {
            *program = variables.at_home(Path::new(program)).into();
        }
        let cwd = match self.text("cwd")? {
            Some(folder) => Some(variables.path(folder)?),
            None => variables.project().map(Path::to_owned),
        };
        if let Some(folder) = cwd.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(EntryError::Folder(folder.clone()));
        }
        if served_files(&command).any(|file| variables.is_own_file(file, cwd.as_deref())) {
            return Err(EntryError::Circular);
        }
        let from_file =
            self.text("envFile")?.map(|file| read_env_file(&variables.path(file)?)).transpose()?;
        let own =
            self.env()?.into_iter().map(|(name, value)| Ok((name.to_owned(), variables.expand(value)?)));
        let env = from_file.into_iter().flatten().map(Ok).chain(own).collect::<Result<_, EntryError>>()?;
        Ok(Reach::Command { command, env, cwd })
    }
}

/// What a command gives to `--servers`.
fn served_files(command: &[OsString]) -> impl Iterator<Item = &Path> {
    let apart = command.windows(2).filter(|pair| pair[0] == "--servers").map(|pair| Path::new(&pair[1]));
    apart.chain(command.iter().filter_map(|word| word.to_str()?.strip_prefix("--servers=")).map(Path::new))
}

pub(super) fn string<'a>(value: &'a Node, key: &'static str) -> Result<&'a str, EntryError> {
    value.text().ok_or(EntryError::Shape(key, "a string"))
}

/// The members of a table of variables or headers. A `null` stands for none.
pub(super) fn pairs<'a>(holder: &'a Node, key: &'static str) -> Result<Vec<(&'a str, &'a str)>, EntryError> {
    let Some(table) = holder.get(key) else { return Ok(Vec::new()) };
    let given = table.members().iter().filter(|pair| !pair.value.is_null());
    let read: Option<Vec<_>> = given.map(|pair| Some((pair.name.as_str(), pair.value.scalar()?))).collect();
    read.filter(|_| table.is_table()).ok_or(EntryError::Shape(key, "an object of strings"))
}
