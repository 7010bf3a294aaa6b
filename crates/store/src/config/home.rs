//! Where Countersign keeps the user's policy and its own state.

use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use crate::real_disk::RealDisk;
use countersign_policy::action::Disk;

/// Neither `COUNTERSIGN_HOME` nor a home directory is known.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("there is no folder for Countersign's policy and state")]
#[diagnostic(help("set COUNTERSIGN_HOME or HOME"))]
pub struct NoHome;

/// The user's folders. Nothing is created until it is written to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Home {
    config: PathBuf,
    state: PathBuf,
}

impl Home {
    /// The variables that say where it is.
    pub(super) const VARIABLES: [&str; 5] =
        ["COUNTERSIGN_HOME", "HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"];

    /// `COUNTERSIGN_HOME`, or else the platform's usual folders.
    pub fn locate() -> Result<Self, NoHome> {
        if let Some(folder) = std::env::var_os("COUNTERSIGN_HOME").filter(|folder| !folder.is_empty()) {
            return std::path::absolute(folder)
                .map(|folder| Self::at(countersign_policy::action::normalize(&folder)))
                .map_err(|_| NoHome);
        }
        let base = etcetera::choose_base_strategy().map_err(|_| NoHome)?;
        Ok(Self {
            config: base.config_dir().join("countersign"),
            state: base.state_dir().unwrap_or_else(|| base.data_dir()).join("countersign"),
        })
    }

    /// What to tell a user whose folders a proxy would not find from the home folder alone.
    pub fn caution_for_clients() -> Option<String> {
        let (own, home) = (Self::locate().ok()?, std::env::home_dir()?);
        let is_same = |folder: &Path, usual| RealDisk.resolve(folder) == RealDisk.resolve(&home.join(usual));
        let is_usual =
            is_same(&own.config, ".config/countersign") && is_same(&own.state, ".local/state/countersign");
        (!is_usual).then(|| {
            format!(
                "a variable puts your policy in {} and your state in {}. Continue and desktop clients do not pass it on, \
                 so their proxies would miss both (link ~/.config/countersign and ~/.local/state/countersign to these)",
                own.config.display(),
                own.state.display()
            )
        })
    }

    /// Policy and state together in `folder`.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        Self { config: folder.clone(), state: folder }
    }

    pub fn policy_file(&self) -> PathBuf {
        self.config.join("policy.toml")
    }

    /// Where the user's own agent profiles are.
    pub fn profile_dir(&self) -> PathBuf {
        self.config.join("profiles")
    }

    pub fn state_dir(&self) -> &Path {
        &self.state
    }

    pub(super) fn grants_file(&self) -> PathBuf {
        self.state.join("grants.toml")
    }

    pub(super) fn trust_file(&self) -> PathBuf {
        self.state.join("trust.toml")
    }

    /// SQLite takes paths of about 500 bytes. Outside Linux, a socket in the folder must have a short path too.
    pub(crate) fn inbox_dir(&self) -> PathBuf {
        crate::files::shallow(self.state.join("inbox"), if cfg!(target_os = "linux") { 490 } else { 58 })
    }

    pub fn journal_dir(&self) -> PathBuf {
        self.state.join("journal")
    }
}
