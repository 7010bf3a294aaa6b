//! `contained` mode: lets pass what no rule covers and the sandbox holds.

use super::{Judge, Note, Part};
use crate::action::{
    Access, Command, CommandKind, Danger, Destination, FileKind, FileUse, GitFiles, RevisionScope, Subject,
    TargetOrigin, Walk, WalkResult, is_device,
};
use crate::policy::{Grade, Listing, Mode, Reason, Verdict};

/// Why a part still needs a person, in words that complete "it …". Without them the usual sentence stands.
type Objection = (Reason, Option<String>);

const UNCOVERED: Option<Objection> = Some((Reason::Mode, None));
const DESTRUCTIVE: Option<Objection> = Some((Reason::Destructive, None));
/// Each starts git.
const MOST_DELETIONS: usize = 32;

impl Judge<'_> {
    pub(super) fn contain(&mut self) {
        if self.mode != Mode::Contained {
            return;
        }
        let mut notes = std::mem::take(&mut self.notes);
        let mut new_hosts = Vec::new();
        for note in
            notes.iter_mut().filter(|note| (note.verdict, note.reason) == (Verdict::Ask, Reason::Mode))
        {
            if let Part::Command(index) = note.part {
                let hosts = self.action.hosts.iter().enumerate();
                let own =
                    hosts.filter(|(_, to)| to.origin == TargetOrigin::Operand(index) && self.is_new(to));
                new_hosts.extend(own.map(|(index, _)| Part::Host(index)));
            }
            *note = match self.objection(note.part) {
                Some((reason, detail)) => Note { reason, detail, ..note.clone() },
                None => Note { verdict: Verdict::Allow, ..note.clone() },
            };
        }
        self.notes = notes;
        new_hosts.into_iter().for_each(|part| self.note(Verdict::Ask, Reason::UnlistedHost, part));
    }

    /// Whether a deny rule needs no guess about unknown files, since the sandbox enforces it.
    pub(super) fn is_left_to_sandbox(&self, rule: usize) -> bool {
        let is_for_edits = || {
            self.policy.rules.restricting.files.entries().iter().any(|(own, file)| *own == rule && file.edits)
        };
        self.mode == Mode::Contained
            && self.runs_in_sandbox()
            && self
                .policy
                .denied_files(self.context.workspace)
                .any(|files| files.rule == rule && (files.grade == Grade::Deny || is_for_edits()))
    }

    fn objection(&self, part: Part) -> Option<Objection> {
        let action = self.action;
        match part {
            Part::Command(index) => {
                action.commands.get(index).map_or(UNCOVERED, |own| self.objection_to_command(index, own))
            }
            Part::File(index) => match action.files.get(index) {
                Some(file) if is_device(file) => DESTRUCTIVE,
                file => file.and_then(|file| self.lost_work(file)),
            },
            Part::UnknownFile(_) => None,
            Part::Host(index) if action.hosts.get(index).is_some_and(|to| !self.is_new(to)) => None,
            Part::Call if matches!(self.call.subject, Subject::Subagent(_)) || self.is_tool_held() => None,
            _ => UNCOVERED,
        }
    }

    fn objection_to_command(&self, index: usize, command: &Command) -> Option<Objection> {
        let (action, origin) = (self.action, TargetOrigin::Operand(index));
        let because = |reason, kind: CommandKind| {
            command.kinds.contains(kind).then(|| (reason, Some(kind.phrase().to_owned())))
        };
        let network = self.policy.settings().network.as_ref()?;
        let mut hosts = action.hosts.iter().filter(|to| to.origin == origin).peekable();
        let stays_inside = action.unknown_hosts.is_empty()
            && hosts.peek().is_some()
            && hosts.all(|to| network.stays_inside(&to.host, to.port));
        let grave = CommandKind::DANGERS.into_iter().chain([CommandKind::DiscardsWork]);
        let of_kind = grave
            .filter_map(|kind| because(Reason::Destructive, kind))
            .chain(because(Reason::Mode, CommandKind::RevealsCredential))
            .chain(because(Reason::Mode, CommandKind::ChangesElsewhere).filter(|_| !stays_inside))
            .next();
        if of_kind.is_some() {
            return of_kind;
        }
        let deleted: Vec<_> = action
            .files
            .iter()
            .filter(|file| file.origin == origin && file.access == Access::Delete)
            .collect();
        let deletes_unknown =
            action.unknown_files.iter().any(|file| file.origin == origin && file.access == Access::Delete);
        let is_plain = command.danger <= Danger::Rewrite;
        match command.program() {
            // What is moved is not lost.
            "mv" => None,
            "git" if is_plain => None,
            _ if deletes_unknown || !is_plain && deleted.is_empty() => DESTRUCTIVE,
            _ => deleted.into_iter().find_map(|file| self.lost_work(file)),
        }
    }

    /// Whether deleting `file` would lose something that git does not have.
    fn lost_work(&self, file: &FileUse) -> Option<Objection> {
        if file.access != Access::Delete || !self.is_inside(&file.resolved) && self.is_scratch(file) {
            return None;
        }
        // An earlier command of the call may put something there.
        if self.disk.kind(&file.path) == FileKind::Missing {
            let moves = self.action.commands.iter().any(|command| command.program() == "mv");
            return DESTRUCTIVE.filter(|_| moves);
        }
        if self.action.files.iter().filter(|file| file.access == Access::Delete).count() > MOST_DELETIONS {
            return DESTRUCTIVE;
        }
        let files = GitFiles { reads: RevisionScope::Uncommitted, ..GitFiles::default() };
        let walk = Walk { git: Some(Box::new(files)), ..Walk::default() };
        match self.disk.reach(&file.path, &walk, "uncommitted", &|_, _| true) {
            WalkResult::Nothing => None,
            WalkResult::Found(path) => Some((
                Reason::Destructive,
                Some(format!("would lose {}, which git does not have", path.display())),
            )),
            WalkResult::TooLarge => DESTRUCTIVE,
        }
    }

    /// Whether it lies inside a temporary folder or one of the sandbox's own caches.
    fn is_scratch(&self, file: &FileUse) -> bool {
        let spec = &self.policy.spec;
        let holds_workspace = self.context.workspace.is_some_and(|own| own.starts_with(&file.resolved));
        let mut folders = spec.temporary.iter().chain(spec.sandbox.iter().flat_map(|places| &places.caches));
        !holds_workspace
            && folders.any(|folder| file.resolved.starts_with(folder) && file.resolved != *folder)
    }

    /// Whether a connection to it would be asked about.
    fn is_new(&self, to: &Destination) -> bool {
        let mut rules = self.policy.rules.allowing.hosts.candidates(&to.host);
        self.policy.settings().network.as_ref().is_none_or(|network| {
            !network.stays_inside(&to.host, to.port)
                && !matches!(network.listing(&to.host, to.port), Listing::Allowed(_))
        }) && !rules.any(|(rule, pattern)| pattern.matches(&to.host, false) && self.is_in_force(rule))
    }

    /// Nothing tells what an MCP tool does through a host. So it is held only if its server runs in the sandbox, and
    /// reaches nothing but package registries unasked.
    fn is_tool_held(&self) -> bool {
        let settings = self.policy.settings();
        let is_registry =
            |host: &str| settings.sandbox.toolchains.iter().any(|own| own.hosts().contains(&host));
        self.call.server_folders.is_some()
            && !self.action.destructive
            && self.action.commands.is_empty()
            && self.policy.rules.allowing.hosts.is_empty()
            && settings.network.as_ref().is_some_and(|network| {
                network.unix_sockets.is_empty() && network.allow.iter().all(|entry| is_registry(entry.text()))
            })
    }
}
