//! All that a decision may look at: the real disk, the notes of other proxies, and the secrets that the run knows.

use std::cell::RefCell;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Notices;
use super::confinement::Confinement;
use super::handoffs::Handoffs;
use super::searches::Searches;
use countersign_policy::action::{Call, Disk, FileKind, History, Walk, WalkResult};
use countersign_policy::secrets::Carried;
use countersign_protocol::proxy::Setup;
use countersign_protocol::vocabulary::SearchTask;
use countersign_store::config::Home;
use countersign_store::history::StoredHistory;
use countersign_store::real_disk::RealDisk;
use countersign_store::secrets::Secrets;

pub(super) struct Surroundings {
    pub(super) handoffs: Handoffs,
    pub(super) secrets: RefCell<Secrets>,
    pub(super) confinement: Confinement,
    pub(super) history: StoredHistory,
    pub(super) searches: Searches,
    /// The agent's shell is masked, and its own tools for files are not.
    masks_only_shell: bool,
}

/// The folders that a run's MCP servers work in.
pub(super) fn server_folders(setup: &Setup) -> Vec<PathBuf> {
    match setup {
        Setup::Mcp { folders, .. } => folders.clone().unwrap_or_default(),
        Setup::Gateway { servers, .. } => {
            servers.iter().filter_map(|server| server.folders.clone()).flatten().collect()
        }
        Setup::Acp { .. } | Setup::Hooks { .. } => Vec::new(),
    }
}

impl Surroundings {
    pub(super) fn new(
        home: &Home,
        setup: &Setup,
        confinement: Confinement,
        notices: Notices,
    ) -> std::io::Result<Self> {
        let mut salt = [0; 16];
        getrandom::fill(&mut salt).map_err(std::io::Error::other)?;
        let masks_only_shell = matches!(setup, Setup::Acp { profile, .. }
            if profile.launch.shell.is_some() && profile.hooks.as_ref().is_none_or(|hooks| hooks.acp.is_none()));
        Ok(Self {
            masks_only_shell,
            confinement,
            history: StoredHistory::of(home, Duration::ZERO),
            handoffs: Handoffs::new(home),
            searches: Searches::new(notices),
            secrets: Secrets::new(server_folders(setup), salt).into(),
        })
    }

    pub(super) fn search(&self, task: SearchTask) {
        self.searches.start(task, self.confinement.exposure());
    }
}

impl Disk for Surroundings {
    fn resolve(&self, path: &Path) -> PathBuf {
        RealDisk.resolve(path)
    }

    fn kind(&self, path: &Path) -> FileKind {
        RealDisk.kind(path)
    }

    fn glob(&self, pattern: &Path) -> Option<Vec<PathBuf>> {
        self.searches.glob(pattern)
    }

    fn reach(
        &self,
        root: &Path,
        walk: &Walk,
        question: &str,
        wanted: &dyn Fn(&Path, bool) -> bool,
    ) -> WalkResult {
        self.searches.reach(root, walk, question, wanted)
    }

    fn begin_decision(&self, id: &dyn Display) {
        self.searches.begin_decision(id);
        self.history.begin_decision();
    }

    fn was_cut_short(&self, _: &dyn Display) -> bool {
        self.searches.was_cut_short() || self.history.lacked_lock()
    }

    fn is_exposed(&self, path: &Path) -> bool {
        !self.confinement.hides(path)
    }

    fn history(&self) -> &dyn History {
        &self.history
    }

    fn take_handoff(&self, key: &str) -> Option<String> {
        self.handoffs.take(key)
    }

    fn carried_by(&self, _: &dyn Display, call: &Call) -> Option<Carried> {
        let mut secrets = self.secrets.borrow_mut();
        // A request to the orchestrator has a `path`, and its result is masked.
        let is_unmasked = self.masks_only_shell && !call.input.contains_key("path");
        secrets.refreshed().carried_by(call).or_else(|| is_unmasked.then(|| secrets.read_by(call))?)
    }
}
