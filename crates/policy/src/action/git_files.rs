//! Describes the files whose content a git command can show, so that a [`super::Disk`] can look for them.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The files whose content a git command can show: those in the index, and those of its revisions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GitFiles {
    pub reads: RevisionScope,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<String>,
    /// Operands before any `--`. Each is a pathspec if it names a file or has a wildcard, and otherwise a revision.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub operands: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pathspecs: Vec<String>,
    /// Without a pathspec it stays below its folder, as `git grep` does and `git diff` does not.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stays_in_folder: bool,
    /// Also the files that are neither tracked nor ignored.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub untracked: bool,
    /// Also the files that its submodules track.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub submodules: bool,
    /// Where the files belong, if the command names its repository with `--git-dir`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work_tree: Option<PathBuf>,
}

/// What a command reads of its revisions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RevisionScope {
    /// The files that each holds.
    #[default]
    Trees,
    /// The files that each changes.
    Commits,
    /// The files that they and their ancestors change, in at most this many commits.
    History(Option<usize>),
    /// The files that any commit changes.
    Everything,
    /// No revision: the files whose content no commit has, except those that git ignores.
    Uncommitted,
}

/// Ways in which one command makes the git commands after it show more files.
#[derive(Default)]
pub(super) struct GitChanges {
    /// It puts files that it does not name into the index or a stash, as `git add .` does.
    pub adds_untracked: bool,
    /// It runs commands inside the submodules.
    pub enters_submodules: bool,
    /// The revisions that it checks out or merges, so that `HEAD` then holds their files.
    pub checked_out: Vec<String>,
}

impl GitChanges {
    pub(super) fn add(&mut self, later: Self) {
        self.adds_untracked |= later.adds_untracked;
        self.enters_submodules |= later.enters_submodules;
        self.checked_out.extend(later.checked_out);
    }

    /// Widens the `files` of a later command.
    pub(super) fn apply(&self, files: &mut GitFiles) {
        const MOST_REVISIONS: usize = 8;
        files.untracked |= self.adds_untracked;
        if self.enters_submodules {
            files.submodules = true;
            files.drop_pathspecs();
        }
        if self.checked_out.len() > MOST_REVISIONS {
            files.reads = RevisionScope::Everything;
        } else if !self.checked_out.is_empty() {
            // A count of commits would be shared among the revisions.
            if let RevisionScope::History(count) = &mut files.reads {
                *count = None;
            }
            files.revisions.extend(self.checked_out.iter().cloned().chain(["HEAD".to_owned()]));
        }
    }
}

impl GitFiles {
    /// Forgets the pathspecs, for a command that may show files outside them.
    pub fn drop_pathspecs(&mut self) {
        self.pathspecs.clear();
        self.revisions.append(&mut self.operands);
        self.stays_in_folder = false;
    }
}

/// Whether `pathspec` leaves files out: `:!a`, `:^a`, `:/!a` or `:(top,exclude)a`.
pub fn is_exclusion(pathspec: &str) -> bool {
    match pathspec.strip_prefix(":(").and_then(|rest| rest.split_once(')')) {
        Some((magic, _)) => magic.split(',').any(|word| word == "exclude"),
        None => pathspec
            .strip_prefix(':')
            .is_some_and(|rest| rest.trim_start_matches('/').starts_with(['!', '^'])),
    }
}

/// Where the path starts in `revision:path` or `:0:path`. A colon in braces, as in `main@{10:30}`, is no separator.
pub(super) fn object_path_start(object: &str) -> Option<usize> {
    match object.as_bytes() {
        _ if is_exclusion(object) => None,
        [b':', b'(' | b'/', ..] => None,
        [b':', b'0'..=b'3', b':', ..] => Some(3),
        bytes => {
            let mut depth = 0_usize;
            let is_separator = |byte: &u8| {
                match byte {
                    b'{' => depth += 1,
                    b'}' => depth = depth.saturating_sub(1),
                    _ => {}
                }
                *byte == b':' && depth == 0
            };
            bytes.iter().position(is_separator).map(|colon| colon + 1)
        }
    }
}
