//! The arguments and variables that may stand beside a command, in a tool call or in `terminal/create`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use countersign_policy::action::Subject;

const SHELLS: [&str; 4] = ["sh", "bash", "zsh", "dash"];

#[derive(Debug, Deserialize)]
pub(crate) struct Variable {
    pub(crate) name: String,
    pub(crate) value: String,
}

#[derive(Deserialize)]
pub(crate) struct Invocation {
    args: Option<Vec<String>>,
    env: Option<Variables>,
    cwd: Option<Value>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Variables {
    Listed(Vec<Variable>),
    Named(BTreeMap<String, String>),
}

/// The script in `command`, if that is one word which a shell-quoting library has put together from pieces.
///
/// Codex quotes a script so, and its adapter undoes the quoting only where one pair of quotes was enough.
/// `announced` is the command as it was first reported, which is never quoted.
pub(crate) fn unquoted_script(command: &str, announced: Option<&str>) -> Option<String> {
    /// Quotes within which a shell expands nothing, or characters that need none.
    const PIECE: &str = r#"'[^']*'|"(?:[^"\\$`]|\\(?s:.))*"|(?:[[:alnum:]+./:@\]_-]|\\')+"#;
    static PIECES: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(PIECE).ok());
    let pieces: Vec<_> = PIECES.as_ref()?.find_iter(command).map(|piece| piece.as_str()).collect();
    if pieces.len() < 2 || pieces.concat() != command {
        return None;
    }
    // The model may have written such a word itself. With a slash in it, it then names a program that runs.
    if announced == Some(command) && command.contains('/') {
        return None;
    }
    shlex::split(command)?.pop()
}

/// `script` without a first step that goes to `folder`, where it starts anyway.
fn without_idle_cd<'a>(script: &'a str, folder: Option<&str>) -> &'a str {
    let folder = folder.filter(|folder| folder.starts_with('/') && !folder.contains('\''));
    folder.and_then(|folder| script.strip_prefix(format!("cd '{folder}' && ").as_str())).unwrap_or(script)
}

impl Invocation {
    /// For a tool call, whose `cwd` is the model's word and may mean nothing to the tool.
    pub(super) fn in_any_folder(self) -> Self {
        Self { cwd: None, ..self }
    }

    /// The whole command line and its variables, unless an argument cannot be quoted. What an agent wraps around every
    /// command to no effect is left out, so that this is still the command that it asked about.
    pub(crate) fn of(self, command: String) -> Option<(Subject, Vec<(String, String)>)> {
        let is_shell = SHELLS.contains(&command.trim_start_matches("/usr").trim_start_matches("/bin/"));
        let folder = self.cwd.as_ref().and_then(Value::as_str);
        let script = match self.args.unwrap_or_default().as_slice() {
            // A lone command is handed to a shell.
            [] => command.clone(),
            [flag, script] if is_shell && matches!(flag.as_str(), "-c" | "-lc") => {
                without_idle_cd(script, folder).to_owned()
            }
            // Some orchestrators leave the program unquoted, so it is read as a shell would.
            args => format!("{command} {}", shlex::try_join(args.iter().map(String::as_str)).ok()?),
        };
        let mut variables: Vec<(String, String)> = match self.env {
            Some(Variables::Listed(listed)) => {
                listed.into_iter().map(|Variable { name, value }| (name, value)).collect()
            }
            Some(Variables::Named(named)) => named.into_iter().collect(),
            None => Vec::new(),
        };
        variables.retain(|(name, value)| match name.as_str() {
            "SHELL" => !is_shell || *value != command,
            other => other != "AGENT_SESSION_ID",
        });
        Some((Subject::Command(script), variables))
    }
}
