//! Reads a command that `wrap` wrote.

use std::path::{Path, PathBuf};

const PROGRAM: &str = "countersign";
pub(super) const WORKSPACE: &str = "--workspace";
pub(super) const HEADER: &str = "--header";
pub(super) const ENV_HEADER: &str = "--env-header";

/// The server inside such a command.
pub(super) enum Wrapped<'a> {
    Command(&'a [String]),
    /// With the flags for its headers, each followed by its value.
    Url(&'a str, &'a [String]),
}

impl<'a> Wrapped<'a> {
    pub(super) fn read(words: &'a [String]) -> Option<Self> {
        let rest = match words.get(2..).filter(|_| runs_proxy(words))? {
            [name, _, flag, _, rest @ ..] if name == "--name" && flag == WORKSPACE => rest,
            [name, _, rest @ ..] if name == "--name" => rest,
            _ => return None,
        };
        let is_header = |pair: &[String]| pair.len() == 2 && [HEADER, ENV_HEADER].contains(&pair[0].as_str());
        match rest {
            [dashes, command @ ..] if dashes == "--" && !command.is_empty() => Some(Self::Command(command)),
            [flag, url, headers @ ..] if flag == "--url" => {
                headers.chunks(2).all(is_header).then_some(Self::Url(url, headers))
            }
            _ => None,
        }
    }
}

pub(super) fn pinned_workspace(words: &[String]) -> Option<PathBuf> {
    Wrapped::read(words)?;
    words.get(5).filter(|_| words.get(4).is_some_and(|flag| flag == WORKSPACE)).map(PathBuf::from)
}

/// Whether the proxy's own options among `words` name a workspace.
pub(super) fn names_workspace(words: &[String]) -> bool {
    words.iter().take_while(|word| *word != "--").any(|word| word.starts_with(WORKSPACE))
}

pub(super) fn runs_proxy(words: &[String]) -> bool {
    let [program, command, ..] = words else { return false };
    let program = Path::new(program);
    command == "mcp"
        && (program.ends_with(PROGRAM) || std::env::current_exe().is_ok_and(|own| own == program))
}
