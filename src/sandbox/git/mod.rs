//! Git in the sandbox: its configuration, and the commands that would fail halfway there.

mod config;
mod guard;
mod rename;

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub(super) use config::PrivateConfig;

pub(super) const GUARDED_SUBCOMMANDS: [&str; 10] =
    ["rebase", "merge", "pull", "checkout", "switch", "reset", "cherry-pick", "revert", "stash", "mv"];
/// The options before a subcommand that take a value.
const GLOBAL_VALUES: [&str; 6] = ["-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env"];

/// The real git, with the options that came before the subcommand.
struct Git<'a> {
    program: &'a OsStr,
    options: &'a [OsString],
}

impl Git<'_> {
    fn command(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut git = Command::new(self.program);
        git.args(self.options).args(arguments);
        git
    }

    /// What it prints, if it succeeds.
    fn output(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Option<Vec<u8>> {
        let output = self.command(arguments).stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
        output.status.success().then_some(output.stdout)
    }

    /// The top of the work tree, and the folder that it runs in.
    fn folders(&self) -> Option<(PathBuf, PathBuf)> {
        let printed = self.output(["rev-parse", "--show-toplevel", "--show-prefix"])?;
        let mut lines = printed.split(|byte| *byte == b'\n').map(|line| Path::new(OsStr::from_bytes(line)));
        let top = lines.next()?;
        Some((top.to_owned(), top.join(lines.next()?)))
    }
}

/// Runs inside the sandbox, in git's place. Returns the exit status, unless it has become git.
pub(crate) fn run_guarded(program: &OsStr, words: &[OsString]) -> io::Result<u8> {
    let mut start = 0;
    while let Some(option) = words.get(start).filter(|word| word.as_bytes().starts_with(b"-")) {
        start += if GLOBAL_VALUES.iter().any(|name| option == name) { 2 } else { 1 };
    }
    if let Some((options, [subcommand, arguments @ ..])) = words.split_at_checked(start) {
        let git = Git { program, options };
        let status = match subcommand.to_str().unwrap_or_default() {
            "mv" => rename::across_mounts(&git, arguments)?,
            name => guard::refuse_if_blocked(&git, name, arguments)?,
        };
        if let Some(status) = status {
            return Ok(status);
        }
    }
    Err(Command::new(program).args(words).exec())
}
