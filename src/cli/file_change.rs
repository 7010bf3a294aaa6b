//! Changing a file of the user's: asking first, and writing all or nothing.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use miette::miette;

use super::output::print;
use countersign_policy::text::printable;
use countersign_store::config::LastingProgram;
use countersign_store::files::Draft;

pub(super) fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

/// `None` if there is no terminal to ask on.
pub(super) fn confirm(question: &str, is_given: bool) -> miette::Result<Option<bool>> {
    if is_given || !has_terminal() {
        return Ok(is_given.then_some(true));
    }
    say(&format!("{question} [Y/n] "))?;
    let mut line = String::new();
    let read = io::stdout().flush().and_then(|()| io::stdin().read_line(&mut line));
    Ok(Some(matches!(read, Ok(1..)) && matches!(line.trim().to_lowercase().as_str(), "" | "y" | "yes")))
}

/// Writes the whole file or nothing, with the permissions of `like`. Without that it is private.
pub(super) fn replace(path: &Path, content: &str, like: &Path) -> miette::Result<()> {
    let write = || {
        let draft = Draft::new(path, content)?;
        if let Ok(model) = fs::metadata(like) {
            draft.set_permissions(model.permissions())?;
        }
        draft.replace()
    };
    write().map_err(|cause| failed(path, &cause))
}

pub(super) fn say(text: &str) -> miette::Result<()> {
    print(text, ExitCode::SUCCESS).map(drop)
}

pub(super) fn failed(path: &Path, cause: &io::Error) -> miette::Report {
    miette!(help = "check the folder's owner and free space", "cannot write {}: {cause}", shown(path))
}

pub(super) fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

/// Makes sure that the program is where a file is about to name it.
pub(super) fn provide(program: &LastingProgram) -> miette::Result<()> {
    match program.provide()? {
        true => {
            say(&format!("Countersign runs from a cache, so it was copied to {}.\n", shown(&program.path)))
        }
        false => Ok(()),
    }
}
