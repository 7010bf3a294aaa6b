//! One simple command, and the spellings of it that rules see.

use std::fmt;

use super::dangers::Flow;
use super::{CommandKinds, Word};

/// A program with its arguments.
///
/// A command that runs another is listed beside it: `sudo timeout 5 rm x` gives three commands, each the
/// `parent` of the next, and `bash -lc 'a && b'` gives itself, with the script as one word, then `a` and `b`.
/// So deny and ask rules see through every wrapper by being tried on each command.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Command {
    /// The program as written, then its arguments. Never empty. An assignment that stands alone and could
    /// change later commands (`PATH=x`) is a command of that one word.
    pub words: Vec<Word>,
    /// The `NAME=value` words before the program.
    pub variables: Vec<Word>,
    /// The index in `Action::commands` of the command that runs this one.
    pub parent: Option<usize>,
    pub role: CommandRole,
    /// An allow rule that matches this command also covers those that it runs: `sudo`, `bash -c`, `uv run`.
    /// False for `find -exec`, `xargs`, `timeout` and the like, since `Bash(find *)` does not allow every program.
    pub vouches: bool,
    pub danger: Danger,
    pub kinds: CommandKinds,
    pub(super) flow: Flow,
    /// It runs one of Countersign's own commands that approve a call or change policy.
    pub administers: bool,
    /// It is known to use the network, whether or not `Action::hosts` names the host.
    pub network: bool,
    /// It comes after a `|`, or is inside a group or a script that does.
    pub piped: bool,
    /// A variable before it, or in the call's environment, could change what it does.
    pub(super) altered: bool,
    /// Other spellings of the command, each with whether allow rules may use it.
    pub(super) respellings: Vec<(Vec<Word>, bool)>,
}

/// What a command does by itself, apart from its redirections and the commands that it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CommandRole {
    /// It only runs other commands and adds no power: `timeout`, `env`, `xargs`, `bash -c`. It needs no allow.
    Wrapper,
    /// It runs a command among the project's tools, as `uv run` does. It passes if a rule allows that command.
    Launcher,
    /// It puts a virtual environment first on the path. One in the workspace passes if a rule allows a later Python tool.
    Activation,
    /// It changes nothing. It needs no allow if each of its `TargetOrigin::Operand` files may be read and it has no
    /// unknown file.
    ReadOnly,
    /// It changes its `TargetOrigin::Operand` files and nothing else: `mkdir`, `touch`, `cp`, `mv`, `rm`, `sed -i`.
    FileCommand,
    /// Anything else.
    #[default]
    Program,
}

/// How much a command could destroy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Danger {
    #[default]
    None,
    /// It replaces commits, which git's reflog keeps.
    Rewrite,
    /// A recursive or forced delete, a forced push, a device or database wipe.
    Destructive,
    /// A recursive delete of `/`, a folder directly in it, or the home directory.
    Catastrophic,
}

impl Command {
    /// The program's name without its folder.
    pub(crate) fn program(&self) -> &str {
        self.words.first().and_then(|word| word.text().rsplit('/').next()).unwrap_or_default()
    }

    /// The spellings to try deny and ask rules on: as written, with the variables as leading words, with the
    /// program's bare name, without global options (`git -C x push` as `git push`), and with relative paths.
    /// Flags are left as written.
    pub(crate) fn strict_views(&self) -> impl Iterator<Item = &[Word]> {
        std::iter::once(self.words.as_slice())
            .chain(self.respellings.iter().map(|(words, _)| words.as_slice()))
    }

    /// The spellings to try allow rules on, most literal first. Harmless variables and global options are left
    /// out of some, as is a system folder before the program (`/usr/bin/git`). Other variables lead every one.
    pub(crate) fn allow_views(&self) -> impl Iterator<Item = &[Word]> {
        let others =
            self.respellings.iter().filter(|(_, harmless)| *harmless).map(|(words, _)| words.as_slice());
        (!self.altered).then_some(self.words.as_slice()).into_iter().chain(others)
    }
}

impl fmt::Display for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for (position, word) in self.variables.iter().chain(&self.words).enumerate() {
            write!(formatter, "{}{word}", if position == 0 { "" } else { " " })?;
        }
        Ok(())
    }
}
