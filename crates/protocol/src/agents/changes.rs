//! The files that a tool call names in its locations and diffs, over all of its messages.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use super::fields::{Fields, find};
use crate::gate::Preview;
use crate::wire::Object;
use countersign_policy::text::printable;

#[derive(Debug)]
struct Diff {
    /// The files that it changes, under their new names.
    files: Vec<String>,
    preview: Preview,
}

impl Diff {
    /// Two texts in version 1, a patch in version 2.
    fn read(item: &Object) -> Option<Self> {
        let changes = item.items("changes").into_iter().map(|change| Object::lenient(Some(change)));
        let files =
            changes.filter_map(|change| change.get::<String>("path")).chain(item.get("path")).collect();
        let preview = match item.object("patch").get("text") {
            Some(patch) => Preview::Patch(patch),
            None => Preview::Texts {
                new: item.get("newText")?,
                old: item.get("oldText").unwrap_or_default(),
                path: item.get("path")?,
            },
        };
        Some(Self { files, preview })
    }
}

#[derive(Debug, Default)]
pub(crate) struct FileChanges {
    paths: BTreeSet<String>,
    deleted: BTreeSet<String>,
    /// Each move or copy: git's word for it, its source and its destination.
    transfers: BTreeSet<(&'static str, String, String)>,
    /// The latest diffs of each file, in the order in which they came.
    diffs: Vec<Diff>,
    may_hide_a_move: bool,
    /// A text that starts as a JSON object does, as far as later texts have continued it.
    streamed: String,
}

impl FileChanges {
    /// Those of a call that is known by its arguments alone.
    pub(crate) fn in_arguments(fields: &Value, at: &Fields) -> Self {
        let mut changes = Self::default();
        if let Some(patch) = find(&at.patch, fields) {
            changes.add_patch(patch);
        }
        changes
    }

    /// Adds a patch in the `apply_patch` format. Agents trim its lines, so an indented header counts too.
    fn add_patch(&mut self, patch: &str) {
        let mut updated = None;
        for line in patch.lines() {
            let Some((verb, path)) = line.trim().strip_prefix("*** ").and_then(|rest| rest.split_once(':'))
            else {
                continue;
            };
            let path = path.trim();
            match (verb, updated) {
                ("Update File", _) => updated = Some(path),
                ("Delete File", _) => drop(self.deleted.insert(path.to_owned())),
                ("Move to", Some(from)) => self.add_move(from, path),
                ("Add File" | "Move to", _) => {}
                _ => continue,
            }
            self.paths.insert(path.to_owned());
        }
        let files = self.paths.iter().cloned().collect();
        self.diffs.push(Diff { files, preview: Preview::Patch(patch.to_owned()) });
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        self.paths.iter().map(String::as_str)
    }

    /// Whether the file is gone afterwards. It is not if another is moved into its place.
    pub(crate) fn deletes(&self, path: &Path) -> bool {
        self.deleted.iter().any(|deleted| Path::new(deleted) == path)
            && self.transfers.iter().all(|(_, _, to)| Path::new(to) != path)
    }

    pub(crate) fn may_hide_a_move(&self) -> bool {
        self.may_hide_a_move
    }

    /// The arguments, for an agent that streams them as text. `None` until they are whole.
    pub(super) fn streamed_arguments(&self) -> Option<Value> {
        serde_json::from_str(&self.streamed).ok()
    }

    /// What an approver is shown: each move or copy that no patch states, and then the diffs.
    pub(crate) fn previews(&self) -> Vec<Preview> {
        let patches = self.diffs.iter().filter(|diff| matches!(diff.preview, Preview::Patch(_)));
        let patched: BTreeSet<_> = patches.flat_map(|diff| &diff.files).collect();
        let unstated =
            self.transfers.iter().filter(|(_, _, to)| !patched.contains(to)).map(|(verb, from, to)| {
                Preview::Patch(format!("{verb} from {}\n{verb} to {}\n", printable(from), printable(to)))
            });
        unstated.chain(self.diffs.iter().map(|diff| diff.preview.clone())).collect()
    }

    /// Adds the paths of one location or one item of content.
    pub(crate) fn add_paths(&mut self, item: &Object) {
        self.add_change(item, item.object("_meta").text("kind").as_deref());
        for change in item.items("changes") {
            let change = Object::lenient(Some(change));
            self.add_change(&change, change.text("operation").as_deref());
        }
    }

    fn add_change(&mut self, change: &Object, operation: Option<&str>) {
        let [path, old_path] =
            ["path", "oldPath"].map(|key| change.get::<String>(key).filter(|path| !path.is_empty()));
        match (operation, &old_path, &path) {
            (Some("delete"), _, Some(path)) | (Some("move"), Some(path), None) => {
                self.deleted.insert(path.clone());
            }
            (Some("move"), Some(from), Some(to)) => self.add_move(from, to),
            (Some("copy"), Some(from), Some(to)) => {
                self.transfers.insert(("copy", from.clone(), to.clone()));
            }
            _ => {}
        }
        self.paths.extend(path.into_iter().chain(old_path));
    }

    fn add_move(&mut self, from: &str, to: &str) {
        self.deleted.insert(from.to_owned());
        self.transfers.insert(("rename", from.to_owned(), to.to_owned()));
    }

    /// Adds the diffs among one message's `content`. Unless it is a chunk, they replace earlier ones of their files.
    pub(crate) fn add_diffs(&mut self, content: &[Object], is_chunk: bool) {
        let new: Vec<_> = content.iter().filter_map(Diff::read).collect();
        if !is_chunk {
            let replaced: BTreeSet<_> = new.iter().map(|diff| &diff.files).collect();
            self.diffs.retain(|diff| !replaced.contains(&diff.files));
        }
        self.diffs.extend(new);
        for text in content.iter().filter_map(|item| item.object("content").get::<String>("text")) {
            if text.trim_start().starts_with('{') && text.starts_with(self.streamed.as_str()) {
                self.streamed = text;
            }
        }
    }

    /// Finds moves, for an agent whose `locations` are an edit's files under their old names, in the diffs' order.
    pub(crate) fn find_moves(&mut self, locations: &[Object]) {
        let sources: Vec<String> = locations.iter().filter_map(|location| location.get("path")).collect();
        let mut destinations: Vec<_> = self.diffs.iter().flat_map(|diff| diff.files.clone()).collect();
        destinations.dedup();
        self.may_hide_a_move = sources.len() != destinations.len();
        if !self.may_hide_a_move {
            for (from, to) in sources.iter().zip(&destinations).filter(|(from, to)| from != to) {
                self.add_move(from, to);
            }
        }
    }
}
