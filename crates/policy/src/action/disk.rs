//! Every question that a decision asks of the file system.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Call, GitFiles, History};
use crate::secrets::Carried;

/// The file system, as far as decisions depend on it. All paths are absolute.
pub trait Disk {
    /// `path` with every symbolic link followed, dangling or not. It need not exist.
    fn resolve(&self, path: &Path) -> PathBuf;

    /// What `path` leads to.
    fn kind(&self, path: &Path) -> FileKind;

    /// The existing paths that a shell pattern stands for, or `None` if there are too many.
    fn glob(&self, pattern: &Path) -> Option<Vec<PathBuf>>;

    /// Looks below `root` for an entry that `wanted(path, is_folder)` accepts. Paths start with `root`, except
    /// that a walk which follows links offers their targets too, and git offers the real paths of its files.
    ///
    /// A closure cannot be journalled, so `question` identifies `wanted`. It must be short, and change whenever the
    /// meaning of `wanted` does, such as a digest of the deny rules and the kind of access.
    fn reach(
        &self,
        root: &Path,
        walk: &Walk,
        question: &str,
        wanted: &dyn Fn(&Path, bool) -> bool,
    ) -> WalkResult;

    /// Says that the questions which follow are about the call `id`. A decision holds up other messages, so the disk
    /// may give up early on whatever takes long.
    fn begin_decision(&self, _id: &dyn Display) {}

    /// Whether it has given up since then on something that a search could answer.
    fn was_cut_short(&self, _decision: &dyn Display) -> bool {
        false
    }

    /// Whether the running sandbox shows `path`, although a rule denies it. Such a file was made after the launch.
    fn is_exposed(&self, _path: &Path) -> bool {
        false
    }

    fn history(&self) -> &dyn History {
        &()
    }

    /// Takes the note by which a proxy in front of the agent says that it has asked about the call with this key.
    /// Returns the id that the call has there.
    fn take_handoff(&self, _key: &str) -> Option<String> {
        None
    }

    /// What the call with this id carries that it should not. The values behind the answer are never journalled.
    fn carried_by(&self, _id: &dyn Display, _call: &Call) -> Option<Carried> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Kind")]
pub enum FileKind {
    Missing,
    File,
    Folder,
}

/// Which entries below a folder a recursive operation reaches. The default is all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Walk {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skips_hidden: bool,
    /// Leaves out what `.gitignore` and its like list.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skips_ignored: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub follows_links: bool,
    /// Patterns as for `rg --glob`: if any lacks a leading `!`, a file must match one. The last match wins.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<String>,
    /// The folder that filters with a slash count from, if not the root of the walk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter_base: Option<PathBuf>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub filters_ignore_case: bool,
    /// A name as for `rg --type`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_type: Option<String>,
    /// Git chooses the files, which may lie above the root or exist only in commits. No other field applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git: Option<Box<GitFiles>>,
}

impl Walk {
    /// Drops the filters if they are too many to copy and compile cheaply, which only widens the walk.
    pub(super) fn bounded(mut self) -> Self {
        if self.filters.len() > 32 || self.filters.iter().any(|filter| filter.len() > 256) {
            let only_narrows = self.filters.iter().all(|filter| filter.starts_with('!'));
            self.filters = if only_narrows { Vec::new() } else { vec!["*".to_owned()] };
        }
        self
    }
}

/// The answer to [`Disk::reach`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Reach")]
pub enum WalkResult {
    Nothing,
    Found(PathBuf),
    /// The folder is too large to look through, or git gave no answer, so nothing is known.
    TooLarge,
}
