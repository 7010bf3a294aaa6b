//! The one list of read, write and deny entries. The sandbox mounts it, and calls on the wire are judged by it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PROJECT_FOLDER, Policy, SandboxMode};
use crate::action::Disk;

pub const GIT: &str = ".git";
/// Read-only at the top of a writable folder. In the workspace, those that are missing cannot be made.
const RESERVED: [&str; 11] = [
    GIT,
    PROJECT_FOLDER,
    ".agents",
    ".claude",
    ".codex",
    ".gemini",
    ".goose",
    ".kimi-code",
    ".opencode",
    ".qwen",
    ".vibe",
];
/// Read-only there too, if they exist at launch.
const OTHER_SETTINGS: [&str; 4] = [".cursor", ".mcp.json", "opencode.json", "opencode.jsonc"];
/// What in a repository's metadata decides which programs git runs. `commondir` says where the others are.
const GIT_CONTROLS: [&str; 5] = ["config", "config.worktree", "hooks", "commondir", GIT_CONFIG_FOLDER];
/// In a repository's metadata, where its configuration lies while a sandbox runs.
pub const GIT_CONFIG_FOLDER: &str = "countersign";

/// Paths, added to what `sandbox_mode` gives. The longest that leads to a file decides.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FileEntries {
    /// Can be read, and not written.
    #[serde(deserialize_with = "paths")]
    pub read: Vec<PathBuf>,
    /// Can be read and written.
    #[serde(deserialize_with = "paths")]
    pub write: Vec<PathBuf>,
    /// Can be neither read nor written.
    #[serde(deserialize_with = "paths")]
    pub deny: Vec<PathBuf>,
}

impl FileEntries {
    pub(crate) fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&PathBuf, Grade)> {
        let lists = [(&self.read, Grade::Read), (&self.write, Grade::Write), (&self.deny, Grade::Deny)];
        lists.into_iter().flat_map(|(paths, grade)| paths.iter().map(move |path| (path, grade)))
    }

    pub fn list(&mut self, grade: Grade) -> &mut Vec<PathBuf> {
        match grade {
            Grade::Read => &mut self.read,
            Grade::Write => &mut self.write,
            Grade::Deny => &mut self.deny,
        }
    }
}

/// Refuses patterns and variables. Taken literally they would name no file, and so protect nothing.
pub(super) fn paths<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<PathBuf>, D::Error> {
    let read = |text: String| {
        let path = text.strip_suffix("/**").unwrap_or(&text);
        let fault = match path {
            "" => "is empty",
            _ if path.contains(['*', '?']) => {
                "is a pattern, which belongs in a deny rule such as Read(*.pem)"
            }
            _ if path.contains('\0') => "holds a NUL character",
            _ if path.starts_with('$') || path.starts_with('~') && path.split('/').next() != Some("~") => {
                "starts with something that is not expanded, as only `~/` is"
            }
            _ => return Ok(path.into()),
        };
        Err(serde::de::Error::custom(format!("the path \"{text}\" {fault}")))
    };
    Vec::<String>::deserialize(input)?.into_iter().map(read).collect()
}

/// What an agent needs for itself, whatever the preset.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Needs {
    /// Its own folders. What they hold is read-only, and what it adds lasts only for the run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overlay: Vec<PathBuf>,
    /// Folders that it writes for good. Those that are missing are made.
    pub write: Vec<PathBuf>,
    /// Files at the top of an overlay that it makes or replaces for good, such as its login.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write_files: Vec<PathBuf>,
    /// Names at the top of an overlay that are missing at the start of each run, so that it can make its own.
    /// An overlay that is itself listed here starts empty.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fresh: Vec<PathBuf>,
    /// Its settings inside those folders, which it can neither change nor make, even for the run.
    pub read_only: Vec<PathBuf>,
    /// Files in the workspace's read-only folders that it would make itself, and does not start without.
    pub expects: Vec<PathBuf>,
    /// The hosts of its model and its sign-in.
    pub hosts: Vec<super::HostEntry>,
    /// Variables that must name its temporary folder, beside `TMPDIR`.
    pub temporary_variables: Vec<String>,
    /// Variables that move some of its files out of an overlay, each with a folder that `write` lists.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub folder_variables: BTreeMap<String, PathBuf>,
}

impl Needs {
    /// The paths that may start with `~`.
    pub fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.overlay, &mut self.write, &mut self.write_files, &mut self.fresh, &mut self.read_only]
            .into_iter()
            .flatten()
            .chain(self.folder_variables.values_mut())
    }
}

/// What can be done with a path, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    Deny,
    Read,
    Write,
}

/// Where an entry comes from. Of two entries for one path, the one from the later variant wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Giver {
    Preset,
    Agent,
    Policy,
}

#[derive(Debug, Clone)]
struct GradedPath {
    /// With every link followed.
    path: PathBuf,
    written: PathBuf,
    grade: Grade,
    giver: Giver,
}

/// The entries of one policy in one workspace.
#[derive(Debug, Clone, Default)]
pub struct FileSystem {
    entries: Vec<GradedPath>,
    /// Read-only inside a writable entry above them. They never open anything.
    guarded: Vec<PathBuf>,
    /// The workspace and its additional directories, under a restricted preset.
    projects: Vec<PathBuf>,
    /// Countersign's state and policy, which no entry opens.
    state: Vec<PathBuf>,
    policy_files: Vec<PathBuf>,
    reserved: Vec<PathBuf>,
    /// The metadata that `sandbox.git` opens, whatever its name.
    repository: Option<PathBuf>,
    /// Entries and guarded paths that are reached through a link which the child could change.
    unsteady: Vec<PathBuf>,
}

impl Policy {
    pub fn file_system(&self, workspace: Option<&Path>, needs: &Needs, disk: &dyn Disk) -> FileSystem {
        let (spec, settings) = (self.spec(), self.settings());
        let additional = settings.additional_directories.iter().map(PathBuf::as_path);
        let projects: Vec<&Path> =
            workspace.into_iter().chain(additional).filter(|_| settings.is_restricted()).collect();
        let everything = if settings.is_restricted() { Grade::Read } else { Grade::Write };
        let mut listed = vec![(Path::new("/"), everything, Giver::Preset)];
        if settings.sandbox_mode == Some(SandboxMode::WorkspaceWrite) {
            let folders = projects.iter().copied().chain(spec.temporary.iter().map(PathBuf::as_path));
            listed.extend(folders.map(|folder| (folder, Grade::Write, Giver::Preset)));
        } else {
            listed.extend(projects.iter().map(|folder| (*folder, Grade::Read, Giver::Preset)));
        }
        // A project folder gets no overlay, or the files made there would be discarded after the run.
        let overlays = needs.overlay.iter().filter(|folder| !projects.contains(&folder.as_path()));
        listed.extend(overlays.map(|folder| (folder.as_path(), everything, Giver::Agent)));
        let written = needs.write.iter().chain(&needs.write_files);
        listed.extend(written.map(|path| (path.as_path(), Grade::Write, Giver::Agent)));
        let places = spec.sandbox.clone().unwrap_or_default();
        listed.extend(places.caches.iter().map(|path| (path.as_path(), Grade::Write, Giver::Preset)));
        listed.extend(places.repository.as_deref().map(|path| (path, Grade::Write, Giver::Agent)));
        listed.extend(settings.filesystem.iter().map(|(path, grade)| (path.as_path(), grade, Giver::Policy)));

        let resolved = |paths: &[PathBuf]| paths.iter().map(|path| disk.resolve(path)).collect();
        let mut system = FileSystem {
            projects: projects.iter().map(|folder| disk.resolve(folder)).collect(),
            state: resolved(&spec.state),
            policy_files: resolved(&spec.files),
            repository: places.repository.clone(),
            guarded: resolved(&places.git_includes),
            ..FileSystem::default()
        };
        // A repository or an earlier run may have put a link in these folders. An entry must not open its target.
        let is_untrusted = |(folder, grade, _): &&(&Path, Grade, Giver)| {
            folder.parent().is_some() && (*grade == Grade::Write || projects.contains(folder))
        };
        let untrusted: Vec<_> =
            listed.iter().filter(is_untrusted).map(|(folder, ..)| (*folder, disk.resolve(folder))).collect();
        for &(written, grade, giver) in &listed {
            let path = disk.resolve(written);
            let is_diverted = |(folder, real): &(&Path, PathBuf)| {
                written.strip_prefix(folder).is_ok_and(|rest| real.join(rest) != path)
            };
            if grade == Grade::Deny || Some(written) == workspace || !untrusted.iter().any(is_diverted) {
                system.entries.push(GradedPath { path, written: written.to_owned(), grade, giver });
            } else {
                system.unsteady.push(written.to_owned());
                system.guarded.extend((grade == Grade::Read).then_some(path));
            }
        }
        if settings.is_restricted() {
            system.guard_settings(needs, disk);
        }
        if let Some(hooks) = places.git_hooks.as_deref().map(|folder| disk.resolve(folder)) {
            // Husky's own scripts only start those in the folder above.
            system.guarded.extend(hooks.parent().filter(|_| hooks.ends_with(".husky/_")).map(Path::to_owned));
            system.guarded.push(hooks.clone());
            system.reserved.push(hooks);
        }
        system
    }
}

impl FileSystem {
    fn guard_settings(&mut self, needs: &Needs, disk: &dyn Disk) {
        let added =
            self.entries.iter().filter(|entry| (entry.grade, entry.giver) == (Grade::Write, Giver::Policy));
        let mut paths = Vec::new();
        for folder in self.projects.iter().chain(added.map(|entry| &entry.path)) {
            paths.extend(RESERVED.iter().chain(&OTHER_SETTINGS).map(|name| folder.join(name)));
        }
        self.reserved.extend(
            self.projects.first().into_iter().flat_map(|folder| RESERVED.map(|name| folder.join(name))),
        );
        let within_links = |path: &PathBuf| Some(disk.resolve(path.parent()?).join(path.file_name()?));
        let agents: Vec<_> = needs.read_only.iter().filter_map(within_links).collect();
        self.reserved.extend(agents.iter().cloned());
        for path in paths.into_iter().chain(agents) {
            let target = disk.resolve(&path);
            if target != path {
                self.unsteady.push(path.clone());
                self.guarded.push(target);
            }
            self.guarded.push(path);
        }
    }

    /// Adds an entry that the policy's own can overrule. `path` has its links followed.
    pub fn add_preset(&mut self, path: PathBuf, grade: Grade) {
        self.entries.push(GradedPath { written: path.clone(), path, grade, giver: Giver::Preset });
    }

    /// Keeps `path` read-only whatever the entries say, and from being made if it is missing.
    pub fn protect(&mut self, path: PathBuf) {
        self.reserved.push(path.clone());
        self.policy_files.push(path);
    }

    /// What can be done with `path`, whose links have been followed.
    pub fn grade(&self, path: &Path) -> Grade {
        self.explain(path).0
    }

    /// The grade of `path`, and the policy's own entry that gave it, if one did.
    pub(super) fn explain(&self, path: &Path) -> (Grade, Option<&Path>) {
        // A workspace that was put inside the state folder is still a workspace.
        let is_exempt = |state: &Path| {
            self.projects
                .first()
                .is_some_and(|own| own != state && own.starts_with(state) && path.starts_with(own))
        };
        if self.state.iter().any(|state| path.starts_with(state) && !is_exempt(state)) {
            return (Grade::Deny, None);
        }
        let leading = self.entries.iter().filter(|entry| path.starts_with(&entry.path));
        let precedence = |entry: &&GradedPath| {
            (entry.path.as_os_str().len(), entry.giver, entry.grade == Grade::Deny, entry.grade)
        };
        match leading.max_by_key(precedence) {
            None => (Grade::Deny, None),
            Some(entry) if entry.grade == Grade::Write && self.is_guarded(path, entry) => (Grade::Read, None),
            Some(entry) => (entry.grade, (entry.giver == Giver::Policy).then_some(&entry.written)),
        }
    }

    /// Whether `path` is Countersign's own, or decides what git runs. No entry makes it writable.
    pub(super) fn is_never_writable(&self, path: &Path) -> bool {
        self.state.iter().chain(&self.policy_files).any(|own| path.starts_with(own))
            || path.ancestors().any(|place| place.ends_with(PROJECT_FOLDER) || self.controls_git(place))
    }

    /// Whether `path` stays read-only although it lies in the writable `entry`.
    fn is_guarded(&self, path: &Path, entry: &GradedPath) -> bool {
        let is_opened = |guarded: &Path| entry.giver > Giver::Preset && entry.path.starts_with(guarded);
        let holds = |guarded: &PathBuf| {
            let is_worktree = |rest: &Path| guarded.ends_with(".claude") && rest.starts_with("worktrees");
            let is_above = entry.path != *guarded && entry.path.starts_with(guarded);
            path.strip_prefix(guarded).is_ok_and(|rest| !is_worktree(rest))
                && !is_above
                && !is_opened(guarded)
        };
        let is_metadata = |place: &Path| {
            let is_in_project = || self.projects.iter().any(|project| place.starts_with(project));
            !is_opened(place) && (place.ends_with(GIT) && is_in_project() || self.controls_git(place))
        };
        self.policy_files.iter().any(|file| path.starts_with(file))
            || self.guarded.iter().any(holds)
            || path.ancestors().any(is_metadata)
    }

    /// Whether `place` is the configuration or the hooks of a repository that an entry makes writable.
    fn controls_git(&self, place: &Path) -> bool {
        let is_control = |folder: &Path| {
            place.strip_prefix(folder).is_ok_and(|rest| {
                let is_nested = rest.starts_with("modules") || rest.starts_with("worktrees");
                rest.iter().count() == 1 || is_nested && !rest.iter().any(|name| name == "refs")
            })
        };
        GIT_CONTROLS.iter().any(|name| place.ends_with(name)) && self.open_repositories().any(is_control)
    }

    /// The `.git` folders that an entry makes writable.
    pub fn open_repositories(&self) -> impl Iterator<Item = &Path> {
        let open = self.entries.iter().filter(|entry| entry.grade == Grade::Write);
        open.map(|entry| entry.path.as_path())
            .filter(|path| path.ends_with(GIT) || Some(*path) == self.repository.as_deref())
    }

    /// Every path whose grade may differ from its folder's, except those that only a search finds.
    pub fn boundaries(&self) -> impl Iterator<Item = PathBuf> {
        let worktrees =
            self.guarded.iter().filter(|path| path.ends_with(".claude")).map(|path| path.join("worktrees"));
        let fixed = self.guarded.iter().chain(&self.state).chain(&self.policy_files).chain(&self.reserved);
        self.entries.iter().map(|entry| &entry.path).chain(fixed).cloned().chain(worktrees)
    }

    /// The paths that must not be made if they are missing.
    pub fn reserved(&self) -> &[PathBuf] {
        &self.reserved
    }

    pub fn unsteady(&self) -> &[PathBuf] {
        &self.unsteady
    }

    /// The entries of this grade, as they were written.
    pub fn written(&self, grade: Grade) -> impl Iterator<Item = &Path> {
        let listed =
            self.entries.iter().filter(move |entry| entry.grade == grade && self.grade(&entry.path) == grade);
        listed.map(|entry| entry.written.as_path())
    }
}
