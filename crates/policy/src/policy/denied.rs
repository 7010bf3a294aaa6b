//! The `Read` and `Edit` deny rules, in the form in which their files are looked for.

use std::path::{Path, PathBuf};

use super::pattern::{Base, FilePattern, PathPattern};
use super::{Grade, Policy, Verdict};

/// The files that one deny rule covers.
#[derive(Debug, Clone, Copy)]
pub struct DeniedFiles<'a> {
    /// The most that can be done with them.
    pub grade: Grade,
    pub(super) rule: usize,
    pattern: &'a PathPattern,
    workspace: Option<&'a Path>,
}

impl Policy {
    /// A sandbox cannot tell tools or subagents apart, so rules that do are left out. Nor does it open a place
    /// inside a folder that a rule hides.
    pub fn denied_files<'a>(&'a self, workspace: Option<&'a Path>) -> impl Iterator<Item = DeniedFiles<'a>> {
        self.rules.restricting.files.entries().iter().filter_map(move |(index, file)| {
            let rule = self.rule(*index);
            let holds_for_all = !rule.is_conditional()
                && !file.is_blanket
                && file.only_for.is_none()
                && file.path.reopened_places(workspace).next().is_none();
            let grade = if file.edits || rule.readable_by_programs { Grade::Read } else { Grade::Deny };
            (holds_for_all && rule.verdict() == Verdict::Deny).then_some(DeniedFiles {
                grade,
                rule: *index,
                pattern: &file.path,
                workspace,
            })
        })
    }

    /// The files whose secret values are kept from a model.
    pub fn guarded_files<'a>(&'a self, workspace: Option<&'a Path>) -> impl Iterator<Item = DeniedFiles<'a>> {
        let guarding = self
            .rules
            .restricting
            .files
            .entries()
            .iter()
            .filter(|(rule, file)| self.is_guarding(*rule, file));
        guarding.map(move |(rule, file)| DeniedFiles {
            grade: Grade::Deny,
            rule: *rule,
            pattern: &file.path,
            workspace,
        })
    }

    /// Whether `path` is one of [`Self::guarded_files`].
    pub fn guards(&self, path: &Path, workspace: Option<&Path>) -> bool {
        let mut candidates = self.rules.restricting.files.candidates(&path.to_string_lossy());
        candidates.any(|(rule, file)| self.is_guarding(rule, file) && file.path.matches(path, workspace))
    }

    fn is_guarding(&self, rule: usize, file: &FilePattern) -> bool {
        let rule = self.rule(rule);
        let holds_for_all = !rule.is_conditional() && !file.is_blanket && file.only_for.is_none();
        self.settings().results.guarded && holds_for_all && !file.edits && rule.verdict() == Verdict::Deny
    }
}

impl<'a> DeniedFiles<'a> {
    pub fn matches(&self, path: &Path) -> bool {
        self.pattern.matches(path, self.workspace)
    }

    /// Where its files are, unless they could be anywhere.
    pub fn start(&self) -> Option<PathBuf> {
        match &self.pattern.base {
            Base::Anywhere => None,
            Base::Folder(folder) if self.pattern.floats && folder.parent().is_none() => None,
            Base::Folder(folder) => Some(self.pattern.fixed_folder.as_ref().unwrap_or(folder).clone()),
            Base::Workspace(levels) => {
                Some(self.workspace?.ancestors().nth(*levels).unwrap_or(Path::new("/")).to_owned())
            }
        }
    }

    /// Whether it hides a file for its name alone, so that moving the file's folder uncovers nothing.
    pub fn follows_name(&self) -> bool {
        self.grade == Grade::Deny && self.start().is_none() && self.pattern.is_one_name()
    }

    /// Whether its files may lie at any depth.
    pub fn is_deep(&self) -> bool {
        self.pattern.floats || self.pattern.glob.contains("**")
    }

    /// Whether a search must look inside `folder`.
    pub fn may_lie_in(&self, folder: &Path) -> bool {
        let base = match &self.pattern.base {
            Base::Folder(base) => Some(base.clone()),
            _ => self.start(),
        };
        let depth = base.and_then(|base| Some(folder.strip_prefix(base).ok()?.iter().count()));
        (self.is_deep() || depth.is_some_and(|depth| depth < self.pattern.glob.split('/').count()))
            && self.pattern.may_match_below(folder, self.workspace)
    }

    /// A glob that the last name of each of its files matches, whatever its letter case.
    pub fn last_name(&self) -> &'a str {
        match self.pattern.glob.rsplit('/').next() {
            Some(name) if !name.is_empty() && !name.contains(['[', '{', '}']) => name,
            _ => "*",
        }
    }
}
