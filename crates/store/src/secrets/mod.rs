//! The secrets that a run knows by their values. They are only ever in memory.

mod guarded_files;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::guarded_files::Survey;
use self::guarded_files::{GuardedFiles, text_of};
use countersign_policy::action::{Call, Subject};
use countersign_policy::policy::{Policy, ResultSettings, Shape};
use countersign_policy::secrets::{
    Carried, Kind, KnownValue, KnownValues, ResultMasker, secrets_in_variable,
};

const MOST_VALUES: usize = 4096;
const MOST_BYTES: usize = 512 * 1024;
const MOST_STAND_INS: usize = 256;
/// A shorter stand-in could as well be anything else.
const SHORTEST_DISTINCT: usize = 8;

/// One process may serve several workspaces. What any of their policies masks is masked for all.
#[derive(Default)]
pub struct Secrets {
    policies: BTreeMap<Option<PathBuf>, Arc<Policy>>,
    server_folders: Vec<PathBuf>,
    files: GuardedFiles,
    variables: BTreeSet<(String, String)>,
    masker: ResultMasker,
    /// What it was built from: the settings of all policies, and the names of their guarded files.
    masked: Option<(ResultSettings, Vec<String>)>,
    masks_secrets: bool,
    is_outdated: bool,
    has_seen_files: bool,
    stand_ins: Vec<String>,
    salt: [u8; 16],
    is_over_limit: bool,
    has_warned: bool,
}

impl Secrets {
    /// Guarded files are looked for in `server_folders` as in a workspace.
    pub fn new(server_folders: Vec<PathBuf>, salt: [u8; 16]) -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        Self {
            server_folders,
            salt,
            variables: std::env::vars_os().filter_map(text).collect(),
            ..Self::default()
        }
    }

    pub fn set_policy(&mut self, workspace: Option<&Path>, policy: &Arc<Policy>, survey: Survey) {
        self.files.set_policy(workspace, &self.server_folders, policy, survey);
        self.policies.insert(workspace.map(Into::into), policy.clone());
        self.join_policies();
    }

    pub fn remove_policy(&mut self, workspace: &Path) {
        self.files.remove_policy(workspace);
        self.policies.remove(&Some(workspace.to_owned()));
        self.join_policies();
    }

    fn join_policies(&mut self) {
        let (mut all, mut names) = (ResultSettings::default(), BTreeSet::new());
        for (workspace, policy) in &self.policies {
            let ResultSettings { mask, patterns, .. } = &policy.settings().results;
            add_new(&mut all.mask, mask);
            add_new(&mut all.patterns, patterns);
            names.extend(policy.guarded_files(workspace.as_deref()).map(|rule| rule.last_name()));
        }
        names.retain(|name| name.contains(char::is_alphanumeric));
        (self.masks_secrets, self.is_outdated) = (all.mask.contains(&Shape::Secrets), true);
        if !self.masked.as_ref().is_some_and(|(old, old_names)| *old == all && old_names.iter().eq(&names)) {
            self.masker = ResultMasker::new(&all, &Vec::from_iter(names.iter().copied()), self.salt);
            self.masked = Some((all, names.into_iter().map(str::to_owned).collect()));
        }
        self.expect_changes();
    }

    /// Adds what a server is started with, or sent in its headers.
    pub fn add_variables(&mut self, variables: impl IntoIterator<Item = (String, String)>) {
        let before = self.variables.len();
        self.variables.extend(variables);
        self.is_outdated |= self.variables.len() > before;
    }

    /// Says that the files may have changed, as they may have whenever something new arrives.
    pub fn expect_changes(&mut self) {
        self.has_seen_files = false;
    }

    /// Catches up with the files first, if that is due.
    pub fn refreshed(&mut self) -> &mut Self {
        let is_due = !std::mem::replace(&mut self.has_seen_files, true);
        if (is_due && self.files.refresh()) | std::mem::take(&mut self.is_outdated) {
            self.gather_values();
        }
        self
    }

    fn gather_values(&mut self) {
        let is_withheld = |name: &str| self.policies.values().any(|policy| policy.settings().withholds(name));
        let variables = self.variables.iter().filter(|(name, _)| self.masks_secrets || is_withheld(name));
        let variables = variables.flat_map(|(name, value)| {
            let known = |part: &str| KnownValue {
                value: part.to_owned(),
                kind: Kind::Variable,
                source: name.clone(),
            };
            secrets_in_variable(name, value, is_withheld(name)).into_iter().map(known)
        });
        let (mut values, mut seen, mut size) = (Vec::new(), BTreeSet::new(), 0);
        for known in
            self.files.values().cloned().chain(variables).filter(|known| seen.insert(known.value.clone()))
        {
            size += known.value.len();
            if values.len() == MOST_VALUES || size > MOST_BYTES {
                self.is_over_limit = true;
                break;
            }
            values.push(known);
        }
        self.masker.set_known(Arc::new(KnownValues::new(values)));
    }

    /// What the user should be told, once.
    pub fn take_warning(&mut self) -> Option<&'static str> {
        let is_due =
            (self.is_over_limit || self.files.is_full) && !std::mem::replace(&mut self.has_warned, true);
        is_due.then_some(
            "warning: Read rules guard more files or values than can be followed, so the deepest are not masked. \
             Narrow the rules, or name those files by their paths.",
        )
    }

    /// Whether anything could come to be masked.
    pub fn is_active(&self) -> bool {
        self.files.has_rules() || self.masker.may_change(b"")
    }

    pub fn masker(&self) -> &ResultMasker {
        &self.masker
    }

    /// Remembers what a model was given in place of secrets, so that it is not written back.
    pub fn add_stand_ins(&mut self, stand_ins: Vec<String>) {
        let is_distinct = |text: &String| text.len() >= SHORTEST_DISTINCT && text.contains(['x', 'X']);
        for stand_in in stand_ins.into_iter().filter(is_distinct) {
            self.stand_ins.retain(|earlier| *earlier != stand_in);
            self.stand_ins.push(stand_in);
            self.stand_ins.drain(..self.stand_ins.len().saturating_sub(MOST_STAND_INS));
        }
    }

    /// For a call whose result nothing could mask: a guarded value in a file that it reads.
    pub fn read_by(&self, call: &Call) -> Option<Carried> {
        let (Subject::Files(files), known) = (&call.subject, self.masker.known()) else { return None };
        let mut read = files
            .iter()
            .filter(|(access, path)| !access.is_edit() && path.is_absolute() && !known.is_empty());
        read.find_map(|(_, path)| Some(Carried::InFile(known.guarded_in(&text_of(path))?.source.clone())))
    }

    pub fn carried_by(&self, call: &Call) -> Option<Carried> {
        Carried::by(call, self.masker.known(), &self.stand_ins)
    }
}

fn add_new<T: Clone + PartialEq>(all: &mut Vec<T>, more: &[T]) {
    for item in more {
        if !all.contains(item) {
            all.push(item.clone());
        }
    }
}
