//! What a call would do: commands, paths and hosts.
//!
//! [`analyse`] reports facts and judges nothing. It sees the file system only through [`Disk`], so the same
//! call and the same [`Facts`] always give the same [`Action`].

mod arguments;
mod call;
mod command;
mod dangers;
mod disk;
mod effects;
mod facts;
mod files;
mod git_files;
mod git_tools;
mod history;
mod hosts;
mod kinds;
mod permissions;
mod programs;
mod protected;
mod search;
mod shell;
mod syntax;
#[cfg(test)]
mod tests;
mod word;

use std::path::{Path, PathBuf};

use git_files::GitChanges;

pub use call::{Access, Call, Hints, Subject};
pub use command::Command;
pub(crate) use command::{CommandRole, Danger};
pub(crate) use dangers::is_device;
pub use disk::{Disk, FileKind, Walk, WalkResult};
pub(crate) use effects::SideEffects;
pub use effects::{Risk, SideEffect};
pub use facts::{Facts, RecordingDisk};
pub use files::TargetOrigin;
pub use files::normalize;
pub(crate) use files::{FileUse, UnknownFile};
pub use git_files::{GitFiles, RevisionScope, is_exclusion};
pub use history::{Actor, Counter, History, Marks, MemoryHistory, Trace, WithHistory};
pub(crate) use hosts::Destination;
pub use kinds::{CommandKind, CommandKinds};
pub use permissions::Permissions;
pub(crate) use programs::Description;
pub use programs::{Program, Programs};
pub use shell::is_harmless_variable;
pub(crate) use word::Word;

/// The folders that give relative paths and `~` their meaning. Both are absolute.
#[derive(Clone, Copy, Debug, Default)]
pub struct BaseFolders<'a> {
    pub workspace: Option<&'a Path>,
    pub home: Option<&'a Path>,
}

/// Everything that a call would do, as far as its text and the disk tell.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Action {
    /// Every simple command, at any depth. One that runs others comes before them.
    pub commands: Vec<Command>,
    pub files: Vec<FileUse>,
    /// The relative paths that an MCP tool or a stub was given, each with its index in `files`.
    pub relative_arguments: Vec<(usize, PathBuf)>,
    /// Files whose names are known only when the command runs.
    pub unknown_files: Vec<UnknownFile>,
    pub hosts: Vec<Destination>,
    /// Destinations that are known only when the command runs: `curl "$url"`.
    pub unknown_hosts: Vec<Word>,
    /// Parts that could run anything. The other lists still hold what was understood around them.
    pub unreadable: Vec<Unreadable>,
    pub effects: SideEffects,
    /// The call changes nothing, wherever it reads. A server's read-only hint alone never makes this true.
    pub read_only: bool,
    /// A recursive or forced delete, a history rewrite, a wipe, or a tool that declares itself destructive.
    pub destructive: bool,
    pub risk: Risk,
    /// The shell command with uniform spacing and quoting. Commands that are equal in this form do the same.
    pub normalized: Option<String>,
    /// The length of the longest command among the arguments of an MCP tool or a stub.
    pub longest_command_argument: usize,
}

/// A part of a call whose meaning cannot be known before it runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Unreadable {
    /// The part as written, cut to a length that fits a prompt. It must be escaped before it is shown.
    pub part: String,
    /// A clause that completes "cannot be read because …".
    pub reason: &'static str,
}

/// Works out what `call` would do, knowing only the built-in programs.
pub fn analyse(call: &Call, places: &BaseFolders, disk: &dyn Disk) -> Action {
    analyse_with(&Programs::default(), call, places, disk)
}

pub(crate) fn analyse_with(
    programs: &Programs,
    call: &Call,
    places: &BaseFolders,
    disk: &dyn Disk,
) -> Action {
    let (action, git) = (Action::default(), GitChanges::default());
    let mut analysis = Analysis { programs, call, places: *places, disk, action, spent: 0, git };
    match &call.subject {
        Subject::Command(script) => {
            analysis.action.normalized = Some(analysis.script(script, analysis.start()))
        }
        Subject::Files(files) => files.iter().for_each(|(access, path)| analysis.tool_file(*access, path)),
        Subject::Urls(urls) => urls.iter().for_each(|url| analysis.tool_url(url, TargetOrigin::Tool)),
        Subject::Subagent(_) => {}
        Subject::Opaque => analysis.arguments(),
    }
    analysis.permissions();
    let mut action = analysis.action;
    dangers::mark(&mut action);
    effects::summarise(&mut action, call);
    action
}

/// Builds an [`Action`]. Each submodule adds the methods for its own concern.
struct Analysis<'a> {
    programs: &'a Programs,
    call: &'a Call,
    places: BaseFolders<'a>,
    disk: &'a dyn Disk,
    action: Action,
    /// The cost of analysing the call's shell scripts so far. One budget covers them all.
    spent: usize,
    /// What the commands so far mean for later git commands.
    git: GitChanges,
}

impl Analysis<'_> {
    /// The folder that the call starts in.
    fn start(&self) -> PathBuf {
        let base = self.places.workspace.or(self.places.home).unwrap_or(Path::new("/"));
        self.call.cwd.as_ref().map_or_else(|| base.to_owned(), |cwd| normalize(&base.join(cwd)))
    }

    fn unreadable(&mut self, part: &str, reason: &'static str) {
        const MOST_PARTS: usize = 16;
        const LONGEST_PART: usize = 120;
        if self.action.unreadable.len() < MOST_PARTS {
            let part = Unreadable { part: crate::text::shortened(part, LONGEST_PART).into_owned(), reason };
            if !self.action.unreadable.contains(&part) {
                self.action.unreadable.push(part);
            }
        }
    }
}
