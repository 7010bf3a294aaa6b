//! Finds the files that `Read` rules deny, and follows them as they appear and change.
//!
//! It compares stamps when it is asked to. A watcher would report a change some time after the result that shows it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use crate::config::FileStamp;
use countersign_policy::policy::Policy;
use countersign_policy::secrets::{KnownValue, may_hold_secrets, secrets_in_file};

const MOST_FOLDERS: usize = 10_000;
/// Of one search.
const MOST_ENTRIES: usize = 200_000;
const MOST_ENTRIES_IF_QUICK: usize = 2_000;
const MOST_FILES: usize = 2_000;
const LARGEST_FILE: u64 = 1 << 20;
/// Values that their files no longer hold may still be valid.
const MOST_FORMER_VALUES: usize = 256;
/// So many folders, and as many files, are checked every time. The others take at most a twentieth of the time.
const ALWAYS_CHECKED: usize = 64;
const REST_AFTER_CHECKING_ALL: u32 = 20;
/// These hold other people's files, and many.
const NOT_SEARCHED: [&str; 9] =
    [".git", ".hg", ".tox", ".venv", "__pycache__", "node_modules", "site-packages", "target", "venv"];

/// Where one workspace's policy has guarded files.
struct Scope {
    policy: Arc<Policy>,
    /// The folders that are searched at any depth, for rules that hold anywhere.
    projects: Vec<PathBuf>,
    /// Its top is searched for those too.
    home: Option<PathBuf>,
    /// Where the other rules start.
    starts: BTreeSet<PathBuf>,
}

struct Watched {
    stamp: FileStamp,
    is_fresh: bool,
}

impl Watched {
    fn new(path: &Path) -> Self {
        let stamp = FileStamp::of(path);
        Self { is_fresh: stamp.is_fresh(), stamp }
    }

    fn may_have_changed(&self) -> bool {
        self.is_fresh || self.stamp.is_outdated()
    }
}

/// Sorts the shallowest first.
type Place = (usize, PathBuf);

fn place(path: &Path) -> Place {
    (path.iter().count(), path.to_owned())
}

#[derive(Default)]
pub(super) struct GuardedFiles {
    scopes: BTreeMap<Option<PathBuf>, Scope>,
    folders: BTreeMap<Place, Watched>,
    files: BTreeMap<Place, (Watched, Vec<KnownValue>)>,
    former: VecDeque<(PathBuf, KnownValue)>,
    next_full_check: Option<Instant>,
    has_changed: bool,
    /// Some place was left out.
    pub(super) is_full: bool,
}

impl Scope {
    /// `more_projects` are searched like the workspace.
    fn new(workspace: Option<&Path>, more_projects: &[PathBuf], policy: &Arc<Policy>) -> Self {
        let starts: BTreeSet<_> = policy.guarded_files(workspace).map(|rule| rule.start()).collect();
        let (home, holds_anywhere) = (policy.spec().home.as_deref(), starts.contains(&None));
        let named = more_projects.iter().chain(&policy.settings().additional_directories);
        let projects = workspace.into_iter().chain(named.map(PathBuf::as_path));
        // All of a home folder would take too long, so only its top is searched.
        let is_searched =
            |project: &&Path| holds_anywhere && home.is_none_or(|home| !home.starts_with(project));
        Self {
            policy: policy.clone(),
            projects: projects.filter(is_searched).map(Into::into).collect(),
            home: home.filter(|_| holds_anywhere).map(Into::into),
            starts: starts.into_iter().flatten().collect(),
        }
    }

    /// Where a search from scratch begins.
    fn roots(&self) -> BTreeSet<PathBuf> {
        // What does not exist yet will appear in the nearest folder that does.
        let nearest = self.starts.iter().filter_map(|start| start.ancestors().find(|folder| folder.is_dir()));
        self.projects.iter().chain(&self.home).cloned().chain(nearest.map(Into::into)).collect()
    }
}

/// What a search of one workspace from scratch has found. Taking one can be slow, and needs nothing of the run.
#[derive(Default)]
pub struct Survey(GuardedFiles);

impl Survey {
    pub fn take(workspace: Option<&Path>, more_projects: &[PathBuf], policy: &Arc<Policy>) -> Self {
        Self::within(MOST_ENTRIES, workspace, more_projects, policy)
    }

    pub fn take_if_quick(
        workspace: Option<&Path>,
        more_projects: &[PathBuf],
        policy: &Arc<Policy>,
    ) -> Option<Self> {
        Some(Self::within(MOST_ENTRIES_IF_QUICK, workspace, more_projects, policy))
            .filter(|survey| !survey.0.is_full)
    }

    pub fn is_empty(&self) -> bool {
        self.0.folders.is_empty()
    }

    fn within(
        most_entries: usize,
        workspace: Option<&Path>,
        more_projects: &[PathBuf],
        policy: &Arc<Policy>,
    ) -> Self {
        let (mut found, scope) = (GuardedFiles::default(), Scope::new(workspace, more_projects, policy));
        let roots = scope.roots();
        found.scopes.insert(workspace.map(Into::into), scope);
        found.search(roots.into_iter().collect(), most_entries);
        Self(found)
    }
}

impl GuardedFiles {
    /// The `survey` may be empty if the policy guards what the last one did, or if another follows.
    pub(super) fn set_policy(
        &mut self,
        workspace: Option<&Path>,
        more_projects: &[PathBuf],
        policy: &Arc<Policy>,
        Survey(mut found): Survey,
    ) {
        // A folder that has just appeared would otherwise be known by this workspace's rules alone.
        self.has_changed = self.refresh();
        self.scopes.insert(workspace.map(Into::into), Scope::new(workspace, more_projects, policy));
        self.forget_unguarded();
        // The survey may be of an earlier policy.
        found.files.retain(|(_, path), _| guards(&self.scopes, path));
        self.has_changed |= !found.files.is_empty();
        let has_all = add_up_to(MOST_FOLDERS, &mut self.folders, found.folders)
            & add_up_to(MOST_FILES, &mut self.files, found.files);
        self.is_full |= found.is_full || !has_all;
    }

    /// Stops following what only this workspace needed.
    pub(super) fn remove_policy(&mut self, workspace: &Path) {
        let Some(scope) = self.scopes.remove(&Some(workspace.to_owned())) else { return };
        let was_its = |path: &Path| {
            path.starts_with(workspace) || scope.projects.iter().any(|own| path.starts_with(own))
        };
        let is_needed = |folder: &Path| {
            self.should_enter(folder)
                || self.scopes.values().any(|scope| scope.home.as_deref() == Some(folder))
        };
        let unneeded: BTreeSet<Place> = self
            .folders
            .keys()
            .filter(|(_, folder)| was_its(folder) && !is_needed(folder))
            .cloned()
            .collect();
        self.folders.retain(|folder, _| !unneeded.contains(folder));
        let stays = |file: &Path| file.parent().is_none_or(|folder| !unneeded.contains(&place(folder)));
        self.files.retain(|(_, file), _| stays(file));
        self.former.retain(|(file, _)| stays(file));
        self.forget_unguarded();
        self.has_changed = true;
    }

    fn forget_unguarded(&mut self) {
        let (scopes, before) = (&self.scopes, self.files.len() + self.former.len());
        self.files.retain(|(_, path), _| guards(scopes, path));
        self.former.retain(|(path, _)| guards(scopes, path));
        self.has_changed |= self.files.len() + self.former.len() != before;
    }

    pub(super) fn has_rules(&self) -> bool {
        !self.folders.is_empty()
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &KnownValue> {
        self.files.values().flat_map(|(_, values)| values).chain(self.former.iter().map(|(_, value)| value))
    }

    /// Catches up with the disk. Returns whether the values have changed.
    pub(super) fn refresh(&mut self) -> bool {
        let is_large = self.folders.len().max(self.files.len()) > ALWAYS_CHECKED;
        let began =
            is_large.then(Instant::now).filter(|now| self.next_full_check.is_none_or(|due| due <= *now));
        let count = if began.is_some() { usize::MAX } else { ALWAYS_CHECKED };
        let files = self.files.iter().take(count).filter(|(_, (file, _))| file.may_have_changed());
        for path in files.map(|((_, path), _)| path.clone()).collect::<Vec<_>>() {
            self.read(&path);
        }
        let folders = self.folders.iter().take(count).filter(|(_, folder)| folder.may_have_changed());
        self.search(folders.map(|((_, path), _)| path.clone()).collect(), MOST_ENTRIES);
        if let Some(began) = began {
            self.next_full_check = Some(Instant::now() + began.elapsed() * REST_AFTER_CHECKING_ALL);
        }
        std::mem::take(&mut self.has_changed)
    }

    /// Lists `folders`, and those below them that are new.
    fn search(&mut self, mut folders: VecDeque<PathBuf>, most_entries: usize) {
        let (mut entries_left, mut listed) = (most_entries, BTreeSet::new());
        while let Some(folder) = folders.pop_front() {
            if !listed.insert(folder.clone()) {
                continue;
            }
            let (watched, was_known) =
                (Watched::new(&folder), self.folders.remove(&place(&folder)).is_some());
            let Ok(entries) = std::fs::read_dir(&folder) else { continue };
            if !was_known && (self.folders.len() >= MOST_FOLDERS || entries_left == 0) {
                self.is_full = true;
                continue;
            }
            self.folders.insert(place(&folder), watched);
            for (index, entry) in entries.flatten().enumerate() {
                if index == most_entries {
                    self.is_full = true;
                    break;
                }
                entries_left = entries_left.saturating_sub(1);
                let Ok(kind) = entry.file_type() else { continue };
                if !kind.is_dir() && !entry.file_name().to_str().is_some_and(may_hold_secrets) {
                    continue;
                }
                let path = entry.path();
                if kind.is_dir() || kind.is_symlink() && self.leads_to_start(&path) && path.is_dir() {
                    let is_due = !self.folders.contains_key(&place(&path));
                    folders.extend((is_due && self.should_enter(&path)).then_some(path));
                } else if guards(&self.scopes, &path) && !self.files.contains_key(&place(&path)) {
                    self.read(&path);
                }
            }
        }
    }

    fn leads_to_start(&self, folder: &Path) -> bool {
        let next = |scope: &Scope| {
            scope.starts.range(folder.to_owned()..).next().is_some_and(|start| start.starts_with(folder))
        };
        self.scopes.values().any(next)
    }

    fn should_enter(&self, folder: &Path) -> bool {
        let is_skipped = NOT_SEARCHED.iter().any(|name| folder.ends_with(name));
        let is_in_scope = |(workspace, scope): (&Option<PathBuf>, &Scope)| {
            let below_start = || {
                folder.ancestors().any(|above| scope.starts.contains(above))
                    && (scope.policy.guards(folder, workspace.as_deref())
                        || scope
                            .policy
                            .guarded_files(workspace.as_deref())
                            .any(|rule| rule.start().is_some() && rule.may_lie_in(folder)))
            };
            !scope.policy.spec().state.iter().any(|own| own == folder)
                && (scope.projects.iter().any(|project| folder.starts_with(project)) || below_start())
        };
        self.leads_to_start(folder) || !is_skipped && self.scopes.iter().any(is_in_scope)
    }

    fn read(&mut self, path: &Path) {
        let (watched, old) = (Watched::new(path), self.files.remove(&place(path)));
        if old.is_none() && self.files.len() >= MOST_FILES {
            self.is_full = true;
            return;
        }
        let (name, shown) = (path.file_name().unwrap_or_default().to_string_lossy(), path.to_string_lossy());
        let mut found = secrets_in_file(&name, &text_of(path));
        if !found.is_empty() {
            // What the template beside it holds is no secret.
            let template = ["example", "sample", "template"]
                .map(|ending| text_of(&path.with_file_name(format!(".env.{ending}"))));
            found.retain(|(_, value)| {
                !template.iter().any(|text| text.contains(value)) && !shown.contains(value)
            });
        }
        let new: Vec<_> =
            found.into_iter().map(|(own, value)| KnownValue::guarded(&own, &shown, value)).collect();
        let old = old.map(|(_, values)| values).unwrap_or_default();
        if new != old {
            self.has_changed = true;
            let kept: BTreeSet<_> = new.iter().map(|known| &known.value).collect();
            self.former.extend(
                old.into_iter()
                    .filter(|known| !kept.contains(&known.value))
                    .map(|known| (path.to_owned(), known)),
            );
            self.former.drain(..self.former.len().saturating_sub(MOST_FORMER_VALUES));
        }
        if path.symlink_metadata().is_ok() {
            self.files.insert(place(path), (watched, new));
        }
    }
}

/// Adds the places that are new, while there are fewer than `most`. Returns whether all had room.
fn add_up_to<T>(most: usize, known: &mut BTreeMap<Place, T>, mut found: BTreeMap<Place, T>) -> bool {
    found.retain(|place, _| !known.contains_key(place));
    let room = most.saturating_sub(known.len());
    let has_room = found.len() <= room;
    known.extend(found.into_iter().take(room));
    has_room
}

fn guards(scopes: &BTreeMap<Option<PathBuf>, Scope>, path: &Path) -> bool {
    scopes.iter().any(|(workspace, scope)| scope.policy.guards(path, workspace.as_deref()))
}

/// Empty for anything but a small ordinary file. A pipe that a password manager feeds would block.
pub(super) fn text_of(path: &Path) -> String {
    let is_readable = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= LARGEST_FILE);
    let bytes = is_readable.then(|| std::fs::read(path).ok()).flatten().unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}
