//! The arguments and variables that may stand beside a command, in a tool call or in `terminal/create`.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::servers::Variable;
use crate::action::Subject;

const SHELLS: [&str; 4] = ["sh", "bash", "zsh", "dash"];

#[derive(Deserialize)]
pub(super) struct Invocation {
    args: Option<Vec<String>>,
    env: Option<Variables>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Variables {
    Listed(Vec<Variable>),
    Named(BTreeMap<String, String>),
}

impl Invocation {
    /// The whole command line and its variables, unless an argument cannot be quoted.
    pub(super) fn of(self, command: String) -> Option<(Subject, Vec<(String, String)>)> {
        let is_shell = SHELLS.contains(&command.trim_start_matches("/usr").trim_start_matches("/bin/"));
        let script = match self.args.unwrap_or_default().as_slice() {
            // A lone command is handed to a shell.
            [] => command,
            [flag, script] if is_shell && matches!(flag.as_str(), "-c" | "-lc") => script.clone(),
            // Some orchestrators leave the program unquoted, so it is read as a shell would.
            args => format!("{command} {}", shlex::try_join(args.iter().map(String::as_str)).ok()?),
        };
        let variables = match self.env {
            Some(Variables::Listed(listed)) => {
                listed.into_iter().map(|Variable { name, value }| (name, value)).collect()
            }
            Some(Variables::Named(named)) => named.into_iter().collect(),
            None => Vec::new(),
        };
        Some((Subject::Command(script), variables))
    }
}
