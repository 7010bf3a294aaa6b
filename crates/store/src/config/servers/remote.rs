//! An entry with a URL: its headers, and how it becomes a command that runs the proxy, and back.
//!
//! A header's value becomes a variable of the entry, so that it stays off the command line and the client goes on
//! filling it in. Where the client would not do that for a variable, the proxy is told the variable's name.

use super::dialect::Dialect;
use super::entry::{EntryError, ServerEntry, pairs, string};
use super::tree::{Editor, Member, Node, Written};
use super::variables::{Variables, with_braces};
use super::wrapped::{ENV_HEADER, HEADER};

/// Members of a remote entry that only the client can act on.
const CLIENT_ONLY: [&str; 12] = [
    "args",
    "auth",
    "command",
    "envFile",
    "headersHelper",
    "http_headers_helper",
    "oauth",
    "oauth_client_id",
    "oauth_resource",
    "scopes",
    "socket",
    "bearer_token",
];
const AUTHORIZATION: &str = "Authorization";
const TOKEN_VARIABLE: &str = "bearer_token_env_var";
const HEADER_VARIABLES: &str = "env_http_headers";
const REQUEST_OPTIONS: &str = "requestOptions";
const API_KEY: &str = "apiKey";
/// The members that headers are read from, besides the dialect's own table of them.
pub(super) const HEADER_SOURCES: [&str; 4] = [TOKEN_VARIABLE, HEADER_VARIABLES, REQUEST_OPTIONS, API_KEY];

pub(super) struct Header {
    pub(super) name: String,
    value: String,
    /// The value has `${NAME}` for the proxy to fill in.
    is_by_flag: bool,
}

impl Header {
    fn new(name: &str, value: impl Into<String>, is_by_flag: bool) -> Self {
        Self { name: name.to_owned(), value: value.into(), is_by_flag }
    }

    pub(super) fn written(&self) -> &str {
        &self.value
    }

    pub(super) fn value(&self, variables: &Variables) -> Result<String, EntryError> {
        if self.is_by_flag { variables.expand_braced(&self.value) } else { variables.expand(&self.value) }
    }

    /// The variable that its value is, after `prefix`.
    fn variable(&self, prefix: &str) -> Option<&str> {
        self.value.strip_prefix(prefix)?.strip_prefix("${")?.strip_suffix('}').filter(|_| self.is_by_flag)
    }

    fn bearer_variable(&self) -> Option<&str> {
        self.variable("Bearer ").filter(|_| self.name == AUTHORIZATION)
    }

    fn as_member(&self) -> (String, Written) {
        (self.name.clone(), Written::Text(self.value.clone()))
    }
}

impl<'a> ServerEntry<'a> {
    pub(super) fn headers(self) -> Result<Vec<Header>, EntryError> {
        let holder = self.table.get(REQUEST_OPTIONS).filter(|_| self.dialect == Dialect::Continue);
        let read = |(name, value): (&str, &str)| match self.dialect == Dialect::Goose && value.contains('$') {
            true => Header::new(name, with_braces(value), true),
            false => Header::new(name, value, false),
        };
        let mut headers: Vec<_> =
            pairs(holder.unwrap_or(self.table), self.dialect.headers_key())?.into_iter().map(read).collect();
        if self.dialect == Dialect::Codex {
            let named = pairs(self.table, HEADER_VARIABLES)?.into_iter();
            headers.extend(named.map(|(name, variable)| Header::new(name, format!("${{{variable}}}"), true)));
            let token = self.text(TOKEN_VARIABLE)?;
            headers.extend(
                token.map(|variable| Header::new(AUTHORIZATION, format!("Bearer ${{{variable}}}"), true)),
            );
        }
        if self.dialect == Dialect::Continue && !has_credentials(&headers) {
            headers.extend(
                self.text(API_KEY)?.map(|key| Header::new(AUTHORIZATION, format!("Bearer {key}"), false)),
            );
        }
        Ok(headers)
    }

    /// Those of an entry that is wrapped.
    pub(super) fn headers_in_flags(self, flags: &[String]) -> Result<Vec<Header>, EntryError> {
        let env = self.env()?;
        let header = |pair: &[String]| match pair[1].split_once(':').filter(|_| pair[0] == HEADER) {
            Some((name, value)) => Header::new(name, value.trim(), true),
            None => match env.iter().rfind(|(name, _)| *name == pair[1]) {
                Some((name, value)) => Header::new(name, *value, false),
                None => Header::new(&pair[1], format!("${{{}}}", pair[1]), true),
            },
        };
        Ok(flags.chunks_exact(2).map(header).collect())
    }

    fn check_wrappable(self) -> Result<(), EntryError> {
        // Goose fills in its headers from the entry's variables, so those are not lost.
        let env = (self.dialect != Dialect::Goose).then_some(self.dialect.env_key());
        let is_set = |key: &&str| self.table.get(key).is_some_and(|value| value.flag() != Some(false));
        let options = self.table.get(REQUEST_OPTIONS).map(Node::members).unwrap_or_default();
        let lost = CLIENT_ONLY.into_iter().chain(env).find(is_set);
        let lost = lost.or(options.iter().any(|option| option.name != "headers").then_some(REQUEST_OPTIONS));
        lost.map_or(Ok(()), |key| Err(EntryError::Unwrappable(key)))
    }
}

pub(super) fn has_credentials(headers: &[Header]) -> bool {
    headers.iter().any(|header| header.name.eq_ignore_ascii_case(AUTHORIZATION))
}

/// `words` start the proxy's command. Returns the whole of it, and the variables that its flags name.
pub(super) fn wrap(
    editor: &mut Editor,
    entry: ServerEntry,
    url: &Member,
    mut words: Vec<String>,
) -> Result<(Vec<String>, Vec<String>), EntryError> {
    entry.check_wrappable()?;
    let (dialect, headers) = (entry.dialect, entry.headers()?);
    words.extend(["--url", string(&url.value, "url")?].map(str::to_owned));
    words.extend(headers.iter().flat_map(|Header { name, value, is_by_flag }| match is_by_flag {
        true => [HEADER.to_owned(), format!("{name}: {value}")],
        false => [ENV_HEADER.to_owned(), name.clone()],
    }));
    if dialect == Dialect::OpenCode {
        editor.replace_member(url, "command", Written::List(words.clone()));
    } else {
        editor.replace_member(url, dialect.command_key(), words[0].as_str());
        editor.add_after(entry.table, url, "args", Written::List(words[1..].to_vec()));
    }
    if let Some(kind) = entry.member("type") {
        editor.replace(&kind.value, dialect.local_type());
    }
    let in_env: Vec<_> = headers.iter().filter(|header| !header.is_by_flag).map(Header::as_member).collect();
    let env = entry.table.written(dialect.env_key());
    let renamed = entry.member(dialect.headers_key()).filter(|own| {
        env.is_none() && own.value.members().len() == in_env.len() && dialect != Dialect::Continue
    });
    match (renamed, env) {
        (Some(table), _) => editor.rename(table, dialect.env_key()),
        _ if in_env.is_empty() => {}
        (None, Some(env)) if let Some(last) = env.value.members().last() => {
            in_env.into_iter().for_each(|(name, value)| editor.add_after(&env.value, last, &name, value));
        }
        (None, Some(env)) => editor.replace_member(env, &env.name, Written::Table(in_env)),
        (None, None) => editor.add_after(entry.table, url, dialect.env_key(), Written::Table(in_env)),
    }
    let is_source = |key: &str| {
        key.eq_ignore_ascii_case(dialect.headers_key()) && renamed.is_none()
            || HEADER_SOURCES.contains(&key)
            || key == "oauth"
    };
    editor.remove_members(entry.table, |member| is_source(&member.name));
    let variables = headers.iter().filter_map(|header| header.bearer_variable().or(header.variable("")));
    Ok((words, variables.map(str::to_owned).collect()))
}

pub(super) fn unwrap(editor: &mut Editor, entry: ServerEntry, url: &str, flags: &[String]) -> Option<()> {
    let (dialect, command, headers) = (entry.dialect, entry.command()?, entry.headers_in_flags(flags).ok()?);
    editor.replace_member(command, dialect.url_keys()[0], url);
    if let Some(kind) = entry.member("type") {
        editor.replace(&kind.value, dialect.remote_type(url));
    }
    let (mut plain, mut by_variable) = (Vec::new(), Vec::new());
    for header in &headers {
        match (dialect, header.bearer_variable(), header.variable("")) {
            (Dialect::Codex, Some(token), _) => {
                editor.add_after(entry.table, command, TOKEN_VARIABLE, token.into())
            }
            (Dialect::Codex, _, Some(variable)) => by_variable.push((header.name.clone(), variable.into())),
            _ if header.is_by_flag && dialect != Dialect::Goose => return None,
            _ => plain.push(header.as_member()),
        }
    }
    if !by_variable.is_empty() {
        editor.add_after(entry.table, command, HEADER_VARIABLES, Written::Table(by_variable));
    }
    let is_header =
        |variable: &Member| headers.iter().any(|own| !own.is_by_flag && own.name == variable.name);
    let (env, mut gone) = (entry.member(dialect.env_key()), vec!["args", "env_vars"]);
    let variables = env.map(|env| env.value.members()).unwrap_or_default();
    let holds_only_headers = variables.iter().all(is_header);
    match env {
        Some(env)
            if holds_only_headers
                && variables.len() == plain.len()
                && !matches!(dialect, Dialect::Continue | Dialect::Goose) =>
        {
            editor.rename(env, dialect.headers_key());
            plain.clear();
        }
        Some(_) if holds_only_headers => gone.push(dialect.env_key()),
        Some(env) if dialect == Dialect::Goose => editor.remove_members(&env.value, is_header),
        Some(_) => return None,
        None => {}
    }
    match (plain.is_empty(), (dialect.headers_key(), Written::Table(plain))) {
        (true, _) => {}
        (false, (key, table)) if dialect == Dialect::Continue => {
            editor.add_after(
                entry.table,
                command,
                REQUEST_OPTIONS,
                Written::Table(vec![(key.to_owned(), table)]),
            );
        }
        (false, (key, table)) => editor.add_after(entry.table, command, key, table),
    }
    editor.remove_members(entry.table, |member| gone.iter().any(|key| member.name.eq_ignore_ascii_case(key)));
    Some(())
}
