//! Finds, reads, imports and layers policy files.

mod allowlists;
mod assemble;
mod claude;
mod codex;
mod confinement;
mod document;
mod fallback;
mod finding;
mod gather;
mod grants;
mod home;
mod merge;
mod native;
mod pins;
mod placeholder;
mod program;
mod rule_sets;
mod sandbox_places;
mod saved_modes;
mod servers;
mod stamp;
mod starter;
mod store;
mod toolchains;
mod trust;
mod worktrees;

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

pub use document::read_text;
pub use fallback::Snapshot;
pub use finding::{ConfigError, Finding, briefly};
pub use grants::{Grant, GrantChange, list_grants, revoke_grant};
pub use home::Home;
pub use native::PolicyFile;
pub use pins::{PinChange, Pins};
pub use placeholder::{create_placeholder, is_placeholder};
pub use program::LastingProgram;
pub use saved_modes::SavedModes;
pub use servers::{
    ClientFile, Rewritten, ServerStarter, ServersFile, client_files, unwrap_servers, wrap_servers,
};
pub use stamp::FileStamp;
pub use starter::Starter;
pub use trust::{Digests, digest, record_trust, revoke_trust, trusted_files};

use self::gather::LayerFiles;
use crate::real_disk::RealDisk;
use countersign_policy::action::{Disk, normalize};
use countersign_policy::policy::{Policy, RuleSpec, Severity};

/// Where a policy comes from: the flags, and the folders that hold the layers' files.
#[derive(Debug, Clone)]
pub struct Sources {
    home: Home,
    user_home: Option<PathBuf>,
    workspace: Option<PathBuf>,
    /// False when only the flags and their files count.
    reads_layers: bool,
    /// Token files that flags name. They are guarded as the state is.
    secrets: Vec<PathBuf>,
    grants: grants::GrantCache,
    /// Absolute paths of further managed files.
    pub managed: Vec<PathBuf>,
    /// Absolute paths of the command line's files.
    pub policies: Vec<PathBuf>,
    pub rules: Vec<RuleSpec>,
    /// The flags' settings, as a policy file would spell them.
    pub settings: Map<String, Value>,
}

/// The policy in force in one workspace.
#[derive(Debug)]
pub struct Loaded {
    pub policy: Policy,
    pub warnings: Vec<Finding>,
    pub snapshot: Snapshot,
}

/// All that is known of a policy, whether or not it loads.
#[derive(Debug)]
pub struct Inspection {
    /// Without the files and rules that have errors.
    pub policy: Option<Policy>,
    pub findings: Vec<Finding>,
    /// The files whose change, creation or removal could change the policy.
    pub stamps: Vec<FileStamp>,
    snapshot: Snapshot,
    pub project: Option<PathBuf>,
    /// The repository's files as they are now.
    pub digests: Digests,
}

impl Inspection {
    pub fn error(&self) -> Option<ConfigError> {
        ConfigError::among(&self.findings)
    }

    /// The policy, unless any of its files has an error.
    pub fn into_loaded(self) -> Result<Loaded, ConfigError> {
        if let Some(error) = self.error() {
            return Err(error);
        }
        let Self { policy, mut findings, snapshot, .. } = self;
        let policy = policy.ok_or_else(|| Finding::error("value", "the policy cannot be assembled"))?;
        findings.retain(|finding| finding.severity == Severity::Warning);
        Ok(Loaded { policy, warnings: findings, snapshot })
    }
}

impl Sources {
    /// The layers' usual files, and no flags. Without a `workspace`, the current folder is it.
    pub fn new(workspace: Option<&Path>) -> Result<Self, ConfigError> {
        let home = Home::locate().map_err(|error| {
            Finding::error("file", error.to_string()).help("set COUNTERSIGN_HOME or HOME")
        })?;
        let user_home =
            std::env::home_dir().filter(|folder| folder.is_absolute()).map(|folder| normalize(&folder));
        let is_project = |folder: &PathBuf| {
            folder.parent().is_some()
                && user_home.as_ref().is_none_or(|home| RealDisk.resolve(home) != *folder)
        };
        let workspace = match workspace {
            None => std::env::current_dir().ok().filter(is_project),
            Some(folder) => {
                let missing = || {
                    Finding::error("file", "the workspace is not a folder")
                        .help("check --workspace")
                        .in_file(folder)
                };
                Some(
                    std::path::absolute(folder)
                        .ok()
                        .filter(|folder| folder.is_dir())
                        .map(|folder| normalize(&folder))
                        .ok_or_else(missing)?,
                )
            }
        };
        Ok(Self {
            home,
            user_home,
            workspace,
            reads_layers: true,
            secrets: Vec::new(),
            grants: grants::GrantCache::default(),
            managed: Vec::new(),
            policies: Vec::new(),
            rules: Vec::new(),
            settings: Map::new(),
        })
    }

    pub fn keep_secret(&mut self, file: Option<&Path>) {
        // A pipe, as in `<(command)`, is empty once it has been read, so it needs no guard.
        let file = file
            .filter(|file| file.is_file() || file.is_dir())
            .and_then(|file| std::path::absolute(file).ok());
        self.secrets.extend(file.map(|file| normalize(&file)));
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    pub(crate) fn user_home(&self) -> Option<&Path> {
        self.user_home.as_deref()
    }

    /// The workspace of a session that names none.
    pub fn workspace(&self) -> Option<&Path> {
        self.workspace.as_deref()
    }

    /// `path` made absolute, with `~` for the home directory and otherwise from `base`.
    pub fn expand(&self, path: &Path, base: Option<&Path>) -> Option<PathBuf> {
        Some(normalize(&match path.strip_prefix("~") {
            Ok(rest) => self.user_home.as_ref()?.join(rest),
            Err(_) if path.is_absolute() => path.to_owned(),
            Err(_) => base?.join(path),
        }))
    }

    /// The policy for `workspace`. It loads whole or not at all.
    pub fn load(&self, workspace: Option<&Path>) -> Result<Loaded, ConfigError> {
        self.inspect(workspace).into_loaded()
    }

    /// The policy that the flags and their files make by themselves, the same on every machine.
    pub fn load_options_alone(&self) -> Result<Loaded, ConfigError> {
        Self { reads_layers: false, ..self.clone() }.load(self.workspace())
    }

    pub fn inspect(&self, workspace: Option<&Path>) -> Inspection {
        let mut gathered = LayerFiles::new(self, workspace, None);
        let policy = assemble::assemble(self, &mut gathered);
        let LayerFiles { parts, findings, stamps, project, trusted, digests, .. } = gathered;
        let texts = parts.into_iter().filter(|part| !part.is_remembered).filter_map(|part| part.text);
        let files = texts.map(|text| (text.path.clone(), text));
        let snapshot = Snapshot { project: project.clone(), trusted, files: files.collect() };
        Inspection { policy, findings, stamps, snapshot, project, digests }
    }
}
