//! Judges the files that a call uses, under every name that they have.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use super::{Judge, Note, Part};
use crate::action::{Access, FileKind, FileUse, TargetOrigin, UnknownFile, Walk, WalkResult};
use crate::digest::sha256;
use crate::policy::pattern::{FilePattern, Wildcard};
use crate::policy::{Mode, PROJECT_FOLDER, Reason, Verdict};

impl Judge<'_> {
    pub(super) fn restrict_files(&mut self) {
        let action = self.action;
        for (index, file) in action.files.iter().enumerate() {
            let part = Part::File(index);
            if self.is_own(file) {
                self.note(Verdict::Deny, Reason::SelfProtection, part);
            }
            match self.file_rule(file) {
                Some(rule) if !matches!(file.origin, TargetOrigin::Mention(_)) => self.note_rule(rule, part),
                Some(rule)
                    if self.disk.kind(&file.path) != FileKind::Missing && !self.is_hidden(&file.resolved) =>
                {
                    self.note_reach(part, Some(rule), Some(&file.path));
                }
                _ => {}
            }
            if let Some(walk) = file.walk.as_ref().filter(|_| !file.names_only) {
                self.restrict_walk(file, walk, part);
            }
            if file.protected && self.mode != Mode::BypassPermissions {
                self.note(Verdict::Ask, Reason::ProtectedPath, part);
            }
            let is_everything =
                file.path.parent().is_none() || Some(&file.path) == self.policy.spec.home.as_ref();
            if is_everything && file.access == Access::Delete && file.origin == TargetOrigin::Tool {
                self.note(Verdict::Ask, Reason::Destructive, part);
            }
        }
        for (index, file) in action.unknown_files.iter().enumerate() {
            self.restrict_unknown(file, Part::UnknownFile(index));
        }
    }

    /// `path`, and its other names if the workspace or another folder that rules start from is a link.
    fn names<'p>(&self, path: &'p Path) -> Vec<Cow<'p, Path>> {
        let session = self.links.get_or_init(|| {
            let extra = self.context.extra_directories.iter().map(PathBuf::as_path);
            let folders = self.context.workspace.into_iter().chain(extra);
            folders
                .map(|folder| (folder, self.disk.resolve(folder)))
                .filter(|(link, real)| link != real)
                .collect()
        });
        let fixed = self.policy.spec.links.iter().map(|(link, real)| (link.as_path(), real));
        let links = session.iter().map(|(link, real)| (*link, real)).chain(fixed);
        let others =
            links.filter_map(|(link, real)| Some(link.iter().chain(path.strip_prefix(real).ok()?).collect()));
        std::iter::once(path.into()).chain(others.map(Cow::Owned)).collect()
    }

    /// The names of both the link and its target.
    fn all_names<'p>(&self, file: &'p FileUse) -> Vec<Cow<'p, Path>> {
        let mut names = self.names(&file.path);
        if file.resolved != file.path {
            names.extend(self.names(&file.resolved));
        }
        names
    }

    /// Whether the use touches Countersign's state, or writes its policy.
    fn is_own(&self, file: &FileUse) -> bool {
        let is_policy = |path: &Path| {
            self.policy.spec.files.iter().any(|own| own.as_os_str().eq_ignore_ascii_case(path))
                || self.in_workspace(path).iter().any(|name| name.eq_ignore_ascii_case(PROJECT_FOLDER))
        };
        self.all_names(file)
            .iter()
            .any(|path| self.is_state(path) || file.access.is_edit() && is_policy(path))
    }

    fn is_state(&self, path: &Path) -> bool {
        // A workspace that was put inside the state folder is still a workspace.
        let is_exempt = |state: &Path| {
            self.context
                .workspace
                .is_some_and(|own| own != state && own.starts_with(state) && path.starts_with(own))
        };
        let lies_in = |state: &Path| {
            let mut names = path.iter();
            state.iter().all(|own| names.next().is_some_and(|name| name.eq_ignore_ascii_case(own)))
        };
        self.policy.spec.state.iter().any(|state| lies_in(state) && !is_exempt(state))
    }

    fn in_workspace<'p>(&self, path: &'p Path) -> &'p Path {
        self.context.workspace.and_then(|workspace| path.strip_prefix(workspace).ok()).unwrap_or(path)
    }

    /// Whether the deny or ask `pattern` of `rule` is about this kind of use.
    pub(super) fn concerns(
        &self,
        rule: usize,
        pattern: &FilePattern,
        access: Access,
        origin: TargetOrigin,
    ) -> bool {
        if !self.is_for_this_tool(pattern) {
            return false;
        }
        if pattern.is_blanket {
            return pattern.edits == access.is_edit()
                && !matches!(origin, TargetOrigin::Argument | TargetOrigin::Mention(_));
        }
        // An edit tool shows what a file holds, so what may not be read may not be edited with one.
        let reveals = matches!(origin, TargetOrigin::Tool | TargetOrigin::Argument)
            && self.policy.rule(rule).verdict() == Verdict::Deny;
        if pattern.edits { access.is_edit() } else { !access.is_edit() || reveals }
    }

    fn is_for_this_tool(&self, pattern: &FilePattern) -> bool {
        pattern.only_for.is_none() || pattern.only_for == self.call.alias
    }

    fn file_rule(&self, file: &FileUse) -> Option<usize> {
        let (table, workspace) = (&self.policy.rules.restricting.files, self.context.workspace);
        if table.is_empty() {
            return None;
        }
        // `test -f .env` shows nothing of the file, but `ls secrets` shows what the folder holds.
        let shows_something = |pattern: &FilePattern, path: &Path| {
            !file.names_only
                || !pattern.is_blanket
                    && (pattern.path.names_folder
                        || path.parent().is_some_and(|folder| pattern.path.matches(folder, workspace))
                        || self.disk.kind(&file.path) == FileKind::Folder)
        };
        let names = self.all_names(file);
        let found = names.iter().flat_map(|path| {
            table.candidates(&path.to_string_lossy()).filter(|(rule, pattern)| {
                self.concerns(*rule, pattern, file.access, file.origin)
                    && pattern.path.matches(path, workspace)
                    && shows_something(pattern, path)
            })
        });
        self.strictest(found.map(|(rule, _)| rule))
    }

    /// Asks when a recursive use would reach an existing file that is guarded.
    fn restrict_walk(&mut self, file: &FileUse, walk: &Walk, part: Part) {
        let (policy, workspace) = (self.policy, self.context.workspace);
        let roots = self.all_names(file);
        let table = &policy.rules.restricting.files;
        let applies = |rule: usize, pattern: &FilePattern| {
            !pattern.is_blanket
                && self.concerns(rule, pattern, file.access, file.origin)
                && self.is_in_force(rule)
        };
        let near = table.entries().iter().filter(|(rule, pattern)| {
            applies(*rule, pattern)
                && (walk.follows_links
                    || walk.git.is_some()
                    || roots.iter().any(|root| pattern.path.may_match_below(root, workspace)))
        });
        let near_rules: Vec<usize> = near.map(|(rule, _)| *rule).collect();
        let near: Vec<String> =
            near_rules.iter().map(|rule| policy.rule(*rule).pattern.to_string()).collect();
        let mut own = self.own_places(file.access, walk);
        own.retain(|place| {
            roots.iter().any(|root| place.starts_with(root)) && self.disk.kind(place) != FileKind::Missing
        });
        if near.is_empty() && own.is_empty()
            || walk.git.is_none() && self.disk.kind(&file.path) != FileKind::Folder
        {
            return;
        }
        if walk.git.is_some() && self.has_asked_git_enough(part) {
            return self.note_reach(part, None, None);
        }
        let names = |path: &Path| -> Vec<PathBuf> {
            match path.strip_prefix(&file.path) {
                Ok(rest) => roots.iter().map(|root| root.join(rest)).collect(),
                Err(_) => self.names(path).into_iter().map(Cow::into_owned).collect(),
            }
        };
        let guarding_as = |path: &Path, verdict: Option<Verdict>| {
            let mut candidates = table.candidates(&path.to_string_lossy());
            let found = candidates.find(|(rule, pattern)| {
                verdict.is_none_or(|verdict| policy.rule(*rule).verdict() == verdict)
                    && applies(*rule, pattern)
                    && pattern.path.matches(path, workspace)
            });
            found.map(|(rule, _)| rule)
        };
        let guarding = |path: &Path| guarding_as(path, None);
        let is_guarded =
            |path: &PathBuf| own.iter().any(|place| path.starts_with(place)) || guarding(path).is_some();
        // Git shows files from its own store, which the sandbox does not hide.
        let skips_hidden = self.runs_in_sandbox() && walk.git.is_none() && !file.access.is_edit();
        let question = format!("{near:?}{own:?}{}", if skips_hidden { "hidden" } else { "" });
        let question = hex::encode(sha256(question));
        let wanted = |path: &Path, is_folder: bool| {
            let is_hidden = |path: &PathBuf| self.is_state(path) || self.is_hidden(path);
            let names = if is_folder { Vec::new() } else { names(path) };
            names.iter().any(is_guarded) && !(skips_hidden && names.iter().any(is_hidden))
        };
        // A walk stops at the first guarded file, so each rule that names approvers gets a walk of its own.
        let demanding = table.entries().iter().filter(|(rule, _)| policy.rule(*rule).is_demanding());
        for (rule, pattern) in demanding.filter(|(rule, pattern)| applies(*rule, pattern)) {
            let question = hex::encode(&sha256(policy.rule(*rule).pattern.to_string())[..8]);
            let wanted = |path: &Path, is_folder: bool| {
                !is_folder && names(path).iter().any(|name| pattern.path.matches(name, workspace))
            };
            if !matches!(self.disk.reach(&file.path, walk, &question, &wanted), WalkResult::Nothing) {
                self.demanding.borrow_mut().insert(*rule);
            }
        }
        match self.disk.reach(&file.path, walk, question.get(..16).unwrap_or_default(), &wanted) {
            WalkResult::Nothing => {}
            WalkResult::Found(path) => {
                let rule = names(&path).iter().find_map(|path| guarding(path));
                // A file that is only asked about must not keep a denied one from being named.
                let is_denial = |rule: &usize| policy.rule(*rule).verdict() == Verdict::Deny;
                let denying =
                    |path: &Path| names(path).iter().find_map(|name| guarding_as(name, Some(Verdict::Deny)));
                let is_denied = |path: &Path, is_folder| wanted(path, is_folder) && denying(path).is_some();
                let denied = (near_rules.iter().any(is_denial) && !rule.as_ref().is_some_and(is_denial))
                    .then(|| {
                        self.disk.reach(
                            &file.path,
                            walk,
                            question.get(16..32).unwrap_or_default(),
                            &is_denied,
                        )
                    });
                if let Some(WalkResult::Found(denied)) = denied {
                    let rule = denying(&denied);
                    self.note_reach(part, rule, Some(&denied));
                }
                self.note_reach(part, rule, Some(&path));
            }
            WalkResult::TooLarge
                if skips_hidden && near_rules.iter().all(|rule| self.is_left_to_sandbox(*rule)) => {}
            WalkResult::TooLarge => self.note_reach(part, None, None),
        }
    }

    /// Each question about a repository starts git, so a call gets a limited number, and none after one has failed.
    fn has_asked_git_enough(&self, part: Part) -> bool {
        const MOST_LOOKS: usize = 32;
        let files = self.action.files.iter().enumerate().take_while(|(index, _)| Part::File(*index) < part);
        let looks = files.filter(|(_, file)| file.is_git());
        looks.count() >= MOST_LOOKS
            || self.notes.iter().any(|note| note.reason == Reason::ReachesGuarded && note.detail.is_none())
    }

    /// The places that are guarded against `access` without any rule.
    fn own_places(&self, access: Access, walk: &Walk) -> Vec<PathBuf> {
        let (spec, workspace) = (&self.policy.spec, self.context.workspace);
        let mut places = spec.state.clone();
        if access.is_edit() {
            places.extend(spec.files.iter().cloned());
        }
        // Tools that obey ignore files, such as `git clean`, never delete `.git`.
        if access == Access::Delete && !walk.skips_ignored && self.mode != Mode::BypassPermissions {
            places.extend(workspace.map(|workspace| workspace.join(".git")));
        }
        places
    }

    pub(super) fn note_reach(&mut self, part: Part, rule: Option<usize>, found: Option<&Path>) {
        let detail = found.map(|path| path.display().to_string());
        self.notes.push(Note { verdict: Verdict::Ask, reason: Reason::ReachesGuarded, part, rule, detail });
    }

    fn restrict_unknown(&mut self, file: &UnknownFile, part: Part) {
        if file.names_only || matches!(file.origin, TargetOrigin::Mention(_)) {
            return;
        }
        let table = &self.policy.rules.restricting.files;
        let applies =
            |rule: usize, pattern: &FilePattern| self.concerns(rule, pattern, file.access, file.origin);
        let blankets =
            table.candidates("").filter(|(rule, pattern)| pattern.is_blanket && applies(*rule, pattern));
        let sure = self.strictest(blankets.map(|(rule, _)| rule));
        let possible = table.entries().iter().filter(|(rule, pattern)| {
            !pattern.is_blanket
                && applies(*rule, pattern)
                && pattern.path.may_match_ending(file.word.known_suffix())
                && !self.is_left_to_sandbox(*rule)
        });
        let possible = self.strictest(possible.map(|(rule, _)| *rule));
        if let Some(rule) = sure {
            self.note_rule(rule, part);
        }
        if let Some(rule) = possible {
            self.note_doubt(rule, part);
        }
    }

    /// The allow rule that matches `path`. A rule that allows editing a path also allows reading it.
    fn allow_rule_for(&self, path: &Path, access: Access) -> Option<usize> {
        let (table, workspace) = (&self.policy.rules.allowing.files, self.context.workspace);
        self.names(path).iter().find_map(|path| {
            let mut candidates = table.candidates(&path.to_string_lossy());
            let found = candidates.find(|(rule, pattern)| {
                (pattern.edits == access.is_edit() || pattern.edits && !pattern.is_blanket)
                    && self.is_for_this_tool(pattern)
                    && pattern.path.matches(path, workspace)
                    && self.is_in_force(*rule)
            });
            found.map(|(rule, _)| rule)
        })
    }

    /// The allow rule that matches whatever an unknown name turns out to be.
    pub(super) fn blanket_allow(&self, access: Access) -> Option<usize> {
        let blankets = self.policy.rules.allowing.files.candidates("");
        self.strictest(
            blankets.filter(|(_, own)| own.is_blanket && own.edits == access.is_edit()).map(|(rule, _)| rule),
        )
    }

    /// What allows both the link and its target, if anything does.
    pub(super) fn allowed_by(&self, file: &FileUse) -> Option<AllowedBy> {
        let accepts_edits = matches!(self.mode, Mode::AcceptEdits | Mode::Auto);
        let allowed = |path: &Path| match file.access.is_edit() {
            false if self.is_inside(path) => Some(AllowedBy::Reading),
            is_edit => self.allow_rule_for(path, file.access).map(AllowedBy::Rule).or_else(|| {
                (is_edit && accepts_edits && self.is_inside(path) && !self.deletes_folder(file))
                    .then_some(AllowedBy::Mode)
            }),
        };
        let written = allowed(&file.path)?;
        let target = if file.resolved == file.path { written } else { allowed(&file.resolved)? };
        Some(written.max(target)).filter(|allowed| *allowed != AllowedBy::Reading || !self.walks_out(file))
    }

    pub(super) fn deletes_folder(&self, file: &FileUse) -> bool {
        file.access == Access::Delete
            && file.origin == TargetOrigin::Tool
            && self.disk.kind(&file.path) == FileKind::Folder
    }

    /// Whether a walk follows a link out of the workspace.
    fn walks_out(&self, file: &FileUse) -> bool {
        file.walk.as_ref().filter(|walk| walk.follows_links).is_some_and(|walk| {
            matches!(
                self.disk.reach(&file.path, walk, "outside", &|path, _| !self.is_inside(path)),
                WalkResult::Found(_)
            )
        })
    }

    /// Whether `path` lies in the workspace or one of its additional directories.
    pub(super) fn is_inside(&self, path: &Path) -> bool {
        let additional =
            self.policy.settings().additional_directories.iter().chain(self.context.extra_directories);
        let folders = self.context.workspace.into_iter().chain(additional.map(PathBuf::as_path));
        let lies_inside = |path: &Path| folders.clone().any(|folder| path.starts_with(folder));
        lies_inside(path) || self.names(path).iter().skip(1).any(|name| lies_inside(name))
    }

    /// Whether the file with this index is written by a redirection to `target`.
    pub(super) fn is_redirected_to(&self, index: usize, target: &Wildcard) -> bool {
        self.action.files.get(index).is_some_and(|file| {
            let target = target.map(|piece| piece.trim_start_matches("./").to_owned());
            let mut names = [file.path.as_path(), self.in_workspace(&file.path)].into_iter();
            file.origin == TargetOrigin::Redirect
                && file.access.is_edit()
                && names.any(|name| target.matches(&name.to_string_lossy()))
        })
    }
}

/// What allows a part of a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum AllowedBy {
    /// It only reads, inside the workspace.
    Reading,
    Rule(usize),
    /// The mode accepts edits.
    Mode,
}
