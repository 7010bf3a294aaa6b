//! What the sandbox's entries, the `[network]` table and `approval_policy` say of a call.

mod boundaries;

use std::path::{Path, PathBuf};

use super::{Judge, Note, Part};
use crate::action::{Access, Call, CommandKind, Danger, FileKind, FileUse, Subject, TargetOrigin};
use crate::policy::{
    ApprovalPolicy, DeniedFiles, Grade, Layer, Listing, Mode, Needs, Offer, Policy, Reason, Unlisted, Verdict,
};
use crate::text::printable;

/// Starts the `detail` of a note that one entry of a table caused. It is also that entry's key among the layers.
const FILE_ENTRY: &str = "filesystem.";
const HOST_ENTRY: &str = "network.";
const PRIVATE: &str = "private";

/// The name of one entry of a table, such as `network.deny "example.com"`.
pub fn entry_key(table: &str, list: &str, entry: &str) -> String {
    format!("{table}.{list} \"{entry}\"")
}

pub fn file_entry_key(grade: Grade, path: &Path) -> String {
    let list = match grade {
        Grade::Deny => "deny",
        Grade::Read => "read",
        Grade::Write => "write",
    };
    entry_key("filesystem", list, &path.to_string_lossy())
}

impl Listing<'_> {
    fn detail(self) -> Option<String> {
        match self {
            Self::Denied(entry) => Some(entry_key("network", "deny", entry.text())),
            Self::Allowed(entry) => Some(entry_key("network", "allow", entry.text())),
            Self::Private => Some(PRIVATE.to_owned()),
            Self::Unlisted => None,
        }
    }

    /// Completes "it is blocked by network policy: …".
    pub fn cause(self) -> String {
        cause_of_block(self.detail().as_deref())
    }
}

fn cause_of_block(detail: Option<&str>) -> String {
    match detail {
        Some(PRIVATE) => "it is a loopback or private address that network.allow does not list".to_owned(),
        Some(entry) => format!("it matches {}", printable(entry)),
        None => "network.allow does not list it".to_owned(),
    }
}

impl Judge<'_> {
    pub(super) fn note_detail(
        &mut self,
        verdict: Verdict,
        reason: Reason,
        part: Part,
        detail: Option<String>,
    ) {
        self.notes.push(Note { verdict, reason, part, rule: None, detail });
    }

    /// The denials of step 3 that come from the sandbox, and from the boundaries of imported files.
    pub(super) fn confine(&mut self) {
        self.keep_within_boundaries();
        if self.policy.settings().confines() {
            self.confine_files();
            self.confine_hosts();
            self.confine_commands();
        }
    }

    /// Refuses the commands that cannot work in the sandbox, so that nobody is asked about them.
    fn confine_commands(&mut self) {
        let Some(workspace) = self.context.workspace.filter(|_| self.runs_in_sandbox()) else { return };
        let action = self.action;
        // A command that has moved to another folder may work on a repository that is writable.
        let stays = self.call.cwd.as_ref().is_none_or(|folder| folder.starts_with(workspace))
            && action.files.iter().all(|file| file.path.starts_with(workspace))
            && action.unknown_files.is_empty();
        for (index, command) in action.commands.iter().enumerate() {
            let why = if matches!(command.program(), "sudo" | "doas" | "su" | "pkexec")
                && command.parent.is_none()
            {
                "no program gains privileges there."
            } else if stays
                && command.kinds.contains(CommandKind::LocalGit)
                && !command.network
                && command.words.iter().all(|word| word.text() != "-C")
                && self.has_read_only_repository(workspace)
            {
                "the repository is read-only there. The user can lift that with `sandbox.git = true`."
            } else {
                continue;
            };
            self.note_detail(Verdict::Deny, Reason::Filesystem, Part::Command(index), Some(why.to_owned()));
        }
    }

    fn has_read_only_repository(&self, workspace: &Path) -> bool {
        self.policy.settings().is_restricted()
            && self
                .policy
                .file_system(Some(workspace), &Needs::default(), self.disk)
                .open_repositories()
                .next()
                .is_none()
    }

    /// Whether the sandbox confines the call. An MCP server may run outside it.
    pub(super) fn runs_in_sandbox(&self) -> bool {
        self.policy.spec.sandbox.is_some()
            && !self.context.leaves_sandbox
            && self.call.subject != Subject::Opaque
    }

    /// Whether the call would find nothing at `path`, because the sandbox hides what a rule denies there.
    pub(super) fn is_hidden(&self, path: &Path) -> bool {
        let is_searched = |rule: &DeniedFiles| {
            let additional = &self.policy.settings().additional_directories;
            rule.start().is_some()
                || path.parent() == self.policy.spec.home.as_deref()
                || self
                    .context
                    .workspace
                    .into_iter()
                    .chain(additional.iter().map(PathBuf::as_path))
                    .any(|folder| path.starts_with(folder))
        };
        let mut rules = self.policy.denied_files(self.context.workspace);
        self.runs_in_sandbox()
            && rules.any(|rule| rule.grade == Grade::Deny && is_searched(&rule) && rule.matches(path))
            && !self.disk.is_exposed(path)
    }

    /// Only a person lets a command out, whatever the mode and the allow rules say.
    pub(super) fn leave_sandbox(&mut self) {
        let verdict =
            if self.policy.settings().permits_commands_outside() { Verdict::Ask } else { Verdict::Deny };
        self.note(verdict, Reason::OutsideSandbox, Part::Call);
    }

    fn confine_files(&mut self) {
        let action = self.action;
        // A command gets the sandbox's own devices.
        let is_judged = |file: &FileUse| match file.origin {
            TargetOrigin::Mention(_) => false,
            TargetOrigin::Redirect | TargetOrigin::Operand(_) => !file.path.starts_with("/dev"),
            TargetOrigin::Tool | TargetOrigin::Argument => true,
        };
        if !action.files.iter().any(is_judged) {
            return;
        }
        let system = self.policy.file_system(self.context.workspace, &Needs::default(), self.disk);
        for (index, file) in action.files.iter().enumerate().filter(|(_, file)| is_judged(file)) {
            let (grade, entry) = system.explain(&self.place_of(file));
            let verdict = match grade {
                Grade::Deny if file.names_only && self.disk.kind(&file.path) != FileKind::Folder => continue,
                Grade::Deny => Verdict::Deny,
                Grade::Read if self.context.leaves_sandbox => continue,
                // That an argument is a path on this machine, and is written, is only a guess.
                Grade::Read if file.access.is_edit() && file.origin == TargetOrigin::Argument => Verdict::Ask,
                Grade::Read if file.access.is_edit() => Verdict::Deny,
                Grade::Read | Grade::Write => continue,
            };
            let cause = entry.map(|path| file_entry_key(grade, path));
            let cause = cause.unwrap_or_else(|| self.policy.why_read_only(&system, &self.place_of(file)));
            self.note_detail(verdict, Reason::Filesystem, Part::File(index), Some(cause));
        }
    }

    /// The file that is really affected. Deleting a link leaves its target alone.
    fn place_of(&self, file: &FileUse) -> PathBuf {
        let is_link_removed = file.access == Access::Delete && file.path != file.resolved;
        match (file.path.parent(), file.path.file_name()) {
            (Some(folder), Some(name)) if is_link_removed && file.origin != TargetOrigin::Tool => {
                self.disk.resolve(folder).join(name)
            }
            _ => file.resolved.clone(),
        }
    }

    fn confine_hosts(&mut self) {
        let (Some(network), action) = (&self.policy.settings().network, self.action) else { return };
        for (index, to) in action.hosts.iter().enumerate() {
            let is_own_namespace = network.stays_inside(&to.host, to.port) || self.context.leaves_sandbox;
            let listing = network.listing(&to.host, to.port);
            let is_blocked = match (listing, to.origin) {
                (_, TargetOrigin::Mention(_)) | (Listing::Allowed(_), _) => false,
                (Listing::Denied(_), _) => true,
                // An MCP server outside the sandbox would reach the machine's own loopback.
                (_, origin) if is_own_namespace && origin != TargetOrigin::Argument => false,
                (Listing::Private, _) => true,
                (Listing::Unlisted, _) => network.unlisted == Unlisted::Deny,
            };
            if is_blocked {
                let reason =
                    if listing == Listing::Unlisted { Reason::UnlistedHost } else { Reason::Network };
                self.note_detail(Verdict::Deny, reason, Part::Host(index), listing.detail());
            }
        }
    }

    /// Judges a connection at the egress proxy. It is not a tool call, so the mode and `allowed_tools` do not apply.
    pub(super) fn connect(&mut self) {
        let (policy, settings, part) = (self.policy, self.policy.settings(), Part::Host(0));
        let [to] = self.action.hosts.as_slice() else {
            return self.note(Verdict::Deny, Reason::Unreadable, Part::Unreadable(0));
        };
        let [restricting, allowing] = [(&policy.rules.restricting, true), (&policy.rules.allowing, false)]
            .map(|(side, restricts)| {
                let found = side
                    .hosts
                    .candidates(&to.host)
                    .filter(|(_, pattern)| pattern.matches(&to.host, restricts));
                self.strictest(found.map(|(rule, _)| rule))
            });
        if let Some(rule) = restricting {
            self.note_rule(rule, part);
        }
        let Some(network) = &settings.network else {
            let verdict = if settings.allow_network { Verdict::Allow } else { Verdict::Deny };
            return self.note(verdict, Reason::UnlistedHost, part);
        };
        let listing = network.listing(&to.host, to.port);

        let (verdict, reason) = match (listing, allowing) {
            (Listing::Denied(_) | Listing::Private, _) => (Verdict::Deny, Reason::Network),
            _ if !settings.allow_network => return self.note(Verdict::Deny, Reason::UnlistedHost, part),
            (Listing::Allowed(_), _) => (Verdict::Allow, Reason::AllowRule),
            _ if network.unlisted == Unlisted::Deny => (Verdict::Deny, Reason::UnlistedHost),
            (_, Some(rule)) => return self.note_rule(rule, part),
            _ => (Verdict::Ask, Reason::UnlistedHost),
        };
        self.note_detail(verdict, reason, part, listing.detail());
    }

    /// Only a person grants a request for permissions, whatever the mode and the allow rules say.
    pub(super) fn request(&mut self, offer: &Offer) {
        if let Some(rule) = self.tool_rule(true) {
            self.note_rule(rule, Part::Call);
        }
        let verdict = if offer.rules.is_empty() { Verdict::Deny } else { Verdict::Ask };
        if self.notes.iter().all(|note| note.verdict == Verdict::Ask) {
            // The question must show what is granted, which an ask rule's would not.
            self.notes.clear();
            self.note_detail(verdict, Reason::PermissionRequest, Part::Call, Some(offer.describe()));
        }
    }

    /// Lets `approval_policy`, in place of the mode, decide the parts that no rule covers.
    pub(super) fn apply_approval_policy(&mut self) {
        if !self.policy.settings().switches().sandbox_approval {
            // What an ask rule covers is that rule's question, which has a switch of its own.
            let ruled = self.notes.iter().filter(|note| note.reason == Reason::AskRule);
            let ruled: std::collections::BTreeSet<Part> = ruled.map(|note| note.part).collect();
            self.notes.retain(|note| {
                note.reason != Reason::Mode || !ruled.contains(&note.part) && !ruled.contains(&Part::Call)
            });
        }
        if !self.policy.settings().passes_uncovered(self.mode) {
            return;
        }
        let action = self.action;
        let destroys = action.destructive || action.files.iter().any(|file| self.deletes_folder(file));
        for note in self.notes.iter_mut().filter(|note| note.reason == Reason::Mode) {
            let is_destructive = match note.part {
                Part::Command(index) => {
                    action.commands.get(index).is_some_and(|command| command.danger > Danger::None)
                }
                _ => destroys,
            };
            if is_destructive { note.reason = Reason::Destructive } else { note.verdict = Verdict::Allow }
        }
    }
}

impl Policy {
    /// Why `approval_policy` lets nobody be asked what `note` asks, if it does not.
    pub(super) fn silence(&self, call: &Call, note: &Note) -> Option<&'static str> {
        let switches = match self.settings().approval_policy.filter(|_| note.verdict == Verdict::Ask)? {
            ApprovalPolicy::Never => return Some("approval_policy is never"),
            ApprovalPolicy::Granular(switches) => switches,
            ApprovalPolicy::Untrusted | ApprovalPolicy::OnRequest => return None,
        };
        let (is_on, why) = match note.reason {
            _ if note.rule.is_some() => (switches.rules, "approval_policy has `rules` off"),
            Reason::PermissionRequest => {
                (switches.request_permissions, "approval_policy has `request_permissions` off")
            }
            _ if call.tool == "Skill" => {
                (switches.skill_approval, "approval_policy has `skill_approval` off")
            }
            Reason::Mode | Reason::Filesystem | Reason::UnlistedHost => {
                (switches.sandbox_approval, "approval_policy has `sandbox_approval` off")
            }
            _ => return None,
        };
        (!is_on).then_some(why)
    }

    /// The justification for `note`, if this module made the note.
    pub(super) fn confined_sentence(&self, note: &Note, subject: &str, mode: Mode) -> Option<String> {
        let (settings, detail) = (self.settings(), note.detail.as_deref());
        Some(match (note.reason, note.verdict, detail) {
            _ if note.rule.is_some() => return None,
            (_, verdict, Some(name)) if self.crossed_boundary(note).is_some() => {
                let outcome = if verdict == Verdict::Deny { "is denied by" } else { "needs approval under" };
                format!("{subject} {outcome} {}.", printable(name))
            }
            (Reason::PermissionRequest, _, Some(description)) => description.to_owned(),
            (Reason::Filesystem, _, Some(cause)) => {
                let why = match cause.starts_with(FILE_ENTRY) {
                    true => format!("'s entry {}.", printable(cause)),
                    false => format!(": {}", printable(cause)),
                };
                format!("{subject} is blocked by the sandbox{why}{}", self.way_out())
            }
            (Reason::OutsideSandbox, Verdict::Ask, _) => {
                "the command would run outside the sandbox, with all of the user's access.".to_owned()
            }
            (Reason::OutsideSandbox, ..) => {
                "no command may run outside the sandbox: `sandbox.outside` is not \"allowed\".".to_owned()
            }
            (Reason::Mode | Reason::Destructive, Verdict::Ask, Some(why)) => {
                format!("{subject} {}.", printable(why))
            }
            (Reason::UnlistedHost, Verdict::Allow, _) => {
                format!("{subject} passes, since there is no [network] table.")
            }
            (Reason::UnlistedHost, Verdict::Ask, _) => {
                format!("{subject} needs approval under network policy: {}.", cause_of_block(None))
            }
            (Reason::UnlistedHost, ..) if !settings.allow_network => {
                format!("{subject} is blocked by network policy: allow_network is false.")
            }
            (Reason::UnlistedHost, ..) | (Reason::Network, _, Some(_)) => {
                format!("{subject} is blocked by network policy: {}.", cause_of_block(detail))
            }
            (Reason::AllowRule, _, Some(entry)) => format!("{subject} matches {}.", printable(entry)),
            (Reason::Mode, Verdict::Allow, _) if settings.passes_uncovered(mode) => {
                format!("no rule covers {subject}, and approval_policy lets it pass.")
            }
            _ => return None,
        })
    }

    /// The layer whose setting caused `note`, if this module made the note.
    pub(super) fn confined_layer(&self, note: &Note) -> Option<Layer> {
        if let Some(boundary) = self.crossed_boundary(note) {
            return Some(boundary.layer);
        }
        let key = match (note.reason, note.detail.as_deref()) {
            (_, Some(entry)) if entry.starts_with(FILE_ENTRY) || entry.starts_with(HOST_ENTRY) => entry,
            (Reason::Filesystem, _) => "sandbox_mode",
            (Reason::OutsideSandbox, _) => "sandbox",
            (Reason::UnlistedHost, _) | (Reason::Network, Some(_)) => "network",
            _ => return None,
        };
        self.spec.setting_layers.get(key).copied().filter(|_| note.rule.is_none())
    }
}
