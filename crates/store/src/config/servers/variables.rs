//! `${VAR}` in the forms that clients know, and the `.env` files that entries name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::dialect::{Dialect, section};
use super::entry::{EntryError, ServerEntry};
use super::project_of;
use super::tree::Node;
use crate::config::Sources;
use crate::config::document::Text;

#[derive(Debug, Clone)]
pub(super) struct Variables {
    dialect: Dialect,
    /// Those that one entry has before the environment's.
    own: BTreeMap<String, String>,
    file: PathBuf,
    /// Only a file in an editor's folder has one.
    project: Option<PathBuf>,
    /// What `${workspaceFolder}` stands for, and where relative paths start.
    workspace: PathBuf,
    user_home: Option<PathBuf>,
    /// The defaults of VS Code's `inputs`.
    inputs: BTreeMap<String, String>,
}

impl Variables {
    pub(super) fn new(file: &Path, root: &Node, sources: &Sources) -> Self {
        let project = project_of(file, sources.user_home());
        let workspace =
            project.as_deref().or(sources.workspace()).or(file.parent()).unwrap_or(file).to_owned();
        let inputs = section(root).get("inputs").and_then(Node::items).unwrap_or_default();
        let inputs = inputs.iter().filter_map(|input| {
            let text = |key| Some(input.get(key)?.scalar()?.to_owned());
            Some((text("id")?, text("default")?))
        });
        let user_home = sources.user_home().map(Path::to_owned);
        let (dialect, own) = (Dialect::Common, BTreeMap::new());
        Self { dialect, own, file: file.to_owned(), project, workspace, user_home, inputs: inputs.collect() }
    }

    pub(super) fn for_entry(&self, entry: ServerEntry) -> Result<Self, EntryError> {
        let mut variables = Self { dialect: entry.dialect, ..self.clone() };
        if entry.dialect == Dialect::Goose {
            variables.own =
                entry.env()?.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
            // Goose would also find these in the system's keyring.
            let secrets = entry.table.get("env_keys").and_then(Node::items).unwrap_or_default();
            if let Some(name) =
                secrets.iter().filter_map(Node::text).find(|name| variables.variable(name).is_none())
            {
                return Err(EntryError::Unset(name.to_owned()));
            }
        }
        Ok(variables)
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.own.get(name).cloned().or_else(|| std::env::var(name).ok())
    }

    pub(super) fn project(&self) -> Option<&Path> {
        self.project.as_deref()
    }

    /// Whether `path`, seen from `cwd`, is the file that is being read.
    pub(super) fn is_own_file(&self, path: &Path, cwd: Option<&Path>) -> bool {
        let path = cwd.unwrap_or(Path::new(".")).join(self.at_home(path));
        path.canonicalize().is_ok_and(|path| self.file.canonicalize().is_ok_and(|own| own == path))
    }

    /// `path` with the home directory for a leading `~`.
    pub(super) fn at_home(&self, path: &Path) -> PathBuf {
        let expanded =
            path.strip_prefix("~").ok().zip(self.user_home.as_ref()).map(|(rest, home)| home.join(rest));
        expanded.unwrap_or_else(|| path.to_owned())
    }

    pub(super) fn path(&self, text: &str) -> Result<PathBuf, EntryError> {
        Ok(self.workspace.join(self.at_home(Path::new(&self.expand(text)?))))
    }

    /// Fills in what the entry's client would. A value is never expanded again.
    pub(super) fn expand(&self, text: &str) -> Result<String, EntryError> {
        match self.dialect {
            Dialect::Common => self.expand_braced(text),
            Dialect::Codex | Dialect::Goose | Dialect::Zed => Ok(text.to_owned()),
            Dialect::Crush if text.contains("$(") => Err(EntryError::Substitution),
            Dialect::Crush => self.expand_braced(&with_braces(text)),
            Dialect::OpenCode => fill_in(text, "{", "}", |inner| match inner.split_once(':') {
                Some(("env", name)) => Ok(Some(self.variable(name).unwrap_or_default())),
                Some(("file", path)) => self.content_of(path).map(Some),
                _ => Ok(None),
            }),
            Dialect::Continue => fill_in(text, "${{", "}}", |inner| self.secret(inner.trim()).map(Some)),
        }
    }

    /// What is no variable, such as a script's `${1}`, stays as it is.
    pub(super) fn expand_braced(&self, text: &str) -> Result<String, EntryError> {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${")
            && let Some((inner, after)) = split_at_closing_brace(after)
        {
            expanded += before;
            expanded += &self.value(inner)?.unwrap_or_else(|| format!("${{{inner}}}"));
            rest = after;
        }
        Ok(expanded + rest)
    }

    fn content_of(&self, path: &str) -> Result<String, EntryError> {
        let path = self.file.parent().unwrap_or(&self.workspace).join(self.at_home(Path::new(path)));
        let text = Text::read_named(&path)
            .map_err(|error| EntryError::ValueFile(format!("cannot be used: {error}")))?;
        Ok(text.content.trim().to_owned())
    }

    /// Continue looks in its `.env` files before the environment.
    fn secret(&self, reference: &str) -> Result<String, EntryError> {
        let name = reference
            .strip_prefix("secrets.")
            .ok_or_else(|| EntryError::UnknownVariable(reference.to_owned()))?;
        let own = [".continue/.env", ".env"].map(|file| self.workspace.join(file));
        let files = own.into_iter().chain(self.user_home.as_ref().map(|home| home.join(".continue/.env")));
        let in_file = |file: PathBuf| read_env_file(&file).ok()?.into_iter().rfind(|(own, _)| own == name);
        let found =
            files.into_iter().find_map(in_file).map(|(_, value)| value).or_else(|| self.variable(name));
        found.ok_or_else(|| EntryError::Unset(name.to_owned()))
    }

    fn value(&self, inner: &str) -> Result<Option<String>, EntryError> {
        let (name, default) =
            inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));
        let shown = |path: &Path| path.to_string_lossy().into_owned();
        let value = match name.split_once(':') {
            Some(("env", name)) => std::env::var(name).ok(),
            Some(("input", id)) => {
                let spelled =
                    id.to_ascii_uppercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
                let variable = format!("COUNTERSIGN_INPUT_{spelled}");
                let value = std::env::var(&variable).ok().or_else(|| self.inputs.get(id).cloned());
                return value.map(Some).ok_or(EntryError::Input { id: id.to_owned(), variable });
            }
            Some(("config" | "command" | "workspaceFolder", _)) => {
                return Err(EntryError::UnknownVariable(name.to_owned()));
            }
            _ => match name {
                "workspaceFolder" | "workspaceRoot" => Some(shown(&self.workspace)),
                "workspaceFolderBasename" => self.workspace.file_name().map(|name| shown(name.as_ref())),
                "userHome" => self.user_home.as_deref().map(shown),
                "pathSeparator" | "/" => Some(std::path::MAIN_SEPARATOR_STR.to_owned()),
                "CLAUDE_PROJECT_DIR" => std::env::var(name).ok().or_else(|| Some(shown(&self.workspace))),
                _ if is_identifier(name) => self.variable(name),
                _ => return Ok(None),
            },
        };
        match (value, default) {
            (Some(value), default) if !value.is_empty() || default.is_none() => Ok(Some(value)),
            (_, Some(default)) => self.expand_braced(default).map(Some),
            _ => Err(EntryError::Unset(name.trim_start_matches("env:").to_owned())),
        }
    }
}

/// Replaces each part between `open` and `close` that has a `value`.
fn fill_in(
    text: &str,
    open: &str,
    close: &str,
    value: impl Fn(&str) -> Result<Option<String>, EntryError>,
) -> Result<String, EntryError> {
    let mut filled = String::new();
    for piece in text.split_inclusive(close) {
        let parts = piece.strip_suffix(close).and_then(|piece| piece.rsplit_once(open));
        match parts.map(|(before, inner)| Ok::<_, EntryError>((before, value(inner)?))).transpose()? {
            Some((before, Some(value))) => filled.extend([before, &value]),
            _ => filled += piece,
        }
    }
    Ok(filled)
}

/// `text` with `${NAME}` for each `$NAME`.
pub(super) fn with_braces(text: &str) -> String {
    let mut pieces = text.split('$');
    let braced = |piece: &str| {
        let end = piece
            .find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
            .unwrap_or(piece.len());
        if is_identifier(&piece[..end]) {
            format!("${{{}}}{}", &piece[..end], &piece[end..])
        } else {
            format!("${piece}")
        }
    };
    pieces.next().map(str::to_owned).into_iter().chain(pieces.map(braced)).collect()
}

/// A default may hold variables of its own, to a depth that bounds the recursion.
fn split_at_closing_brace(text: &str) -> Option<(&str, &str)> {
    const DEEPEST: usize = 8;
    let mut depth = 0;
    for (index, brace) in text.match_indices(['{', '}']) {
        match (brace, depth) {
            ("}", 0) => return Some((&text[..index], &text[index + 1..])),
            ("}", _) => depth -= 1,
            (_, DEEPEST) => return None,
            _ => depth += 1,
        }
    }
    None
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

/// `NAME=value` lines, as the editors read them: with `export`, quotes and comments, and no expansion.
pub(super) fn read_env_file(path: &Path) -> Result<Vec<(String, String)>, EntryError> {
    let text = Text::read(path).map_err(|error| EntryError::EnvFile(format!("cannot be used: {error}")))?;
    let text = text.ok_or_else(|| EntryError::EnvFile(format!("{} does not exist", path.display())))?;
    let content = text.content.replace("\r\n", "\n");
    let (mut variables, mut rest) = (Vec::new(), content.trim_start());
    while !rest.is_empty() {
        if !rest.starts_with('#') {
            let unreadable = || {
                let line = content[..content.len() - rest.len()].matches('\n').count() + 1;
                EntryError::EnvFile(format!("{} has no NAME=value on line {line}", path.display()))
            };
            let (name, value, after) = assignment(rest).ok_or_else(unreadable)?;
            variables.push((name.to_owned(), value));
            rest = after;
        }
        rest = rest.split_once('\n').map_or("", |(_, next)| next.trim_start());
    }
    Ok(variables)
}

/// The name and value that `text` starts with, and what follows them.
fn assignment(text: &str) -> Option<(&str, String, &str)> {
    let (name, rest) = text.strip_prefix("export ").unwrap_or(text).split_once('=')?;
    let name = Some(name.trim_matches([' ', '\t']))
        .filter(|name| !name.is_empty() && !name.contains(char::is_whitespace))?;
    let Some(quote) =
        rest.trim_start_matches([' ', '\t']).chars().next().filter(|first| matches!(first, '"' | '\''))
    else {
        let (line, after) = rest.split_at(rest.find('\n').unwrap_or(rest.len()));
        let comment = line.find(" #").or(line.find("\t#")).unwrap_or(line.len());
        return Some((name, line[..comment].trim().to_owned(), after));
    };
    let (mut value, mut letters) = (String::new(), rest.split_once(quote)?.1.chars());
    loop {
        match letters.next()? {
            end if end == quote => return Some((name, value, letters.as_str())),
            '\\' if quote == '"' => match letters.next()? {
                'n' => value.push('\n'),
                escaped @ ('"' | '\\') => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            letter => value.push(letter),
        }
    }
}
