//! The file that holds one server's tokens, open to this user alone.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use oauth2::TokenResponse;
use rmcp::transport::auth::StoredCredentials;
use serde::{Deserialize, Serialize};
use url::Url;

use countersign_policy::digest::sha256;
use countersign_store::config::Home;
use countersign_store::files::{self, Draft};

pub(super) const VERSION: u32 = 1;
/// A token is replaced this many seconds before it expires, or half way if it lives less than twice that.
const MARGIN: u64 = 30;

#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    pub(super) version: u32,
    /// Stored so that a person can tell which server the file is for.
    pub(super) server: String,
    /// The server's `WWW-Authenticate`, which says where its metadata is.
    pub(super) challenge: Option<String>,
    pub(super) client_secret: Option<String>,
    pub(super) credentials: StoredCredentials,
}

impl Stored {
    pub(super) fn token(&self) -> Option<String> {
        Some(self.credentials.token_response.as_ref()?.access_token().secret().clone())
    }

    pub(super) fn fresh_token(&self, rejected: Option<&str>) -> Option<String> {
        let lifetime = self.credentials.token_response.as_ref()?.expires_in().map(|time| time.as_secs());
        let is_due = lifetime.zip(self.credentials.token_received_at).is_some_and(|(lifetime, received)| {
            let now = u64::try_from(jiff::Timestamp::now().as_second()).unwrap_or_default();
            now.saturating_sub(received) >= lifetime - MARGIN.min(lifetime / 2)
        });
        self.token().filter(|token| !is_due && Some(token.as_str()) != rejected)
    }

    pub(super) fn can_be_refreshed(&self) -> bool {
        self.credentials.token_response.as_ref().is_some_and(|tokens| tokens.refresh_token().is_some())
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("cannot use {}: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
    /// The parser's error is left out, since it could quote a token.
    #[error("{} is damaged, or from a later version. Run `countersign login` again", .0.display())]
    Format(PathBuf),
}

pub(super) struct Store {
    folder: PathBuf,
    path: PathBuf,
}

impl Store {
    pub(super) fn new(home: &Home, server: &Url) -> Self {
        let folder = home.state_dir().join("oauth");
        let path = folder.join(hex::encode(sha256(server.as_str()))).with_extension("json");
        Self { folder, path }
    }

    pub(super) fn load(&self) -> Result<Option<Stored>, StoreError> {
        let Some(json) = self.unless_missing(std::fs::read(&self.path))? else { return Ok(None) };
        let stored = serde_json::from_slice::<Stored>(&json).ok().filter(|stored| stored.version == VERSION);
        stored.map(Some).ok_or_else(|| StoreError::Format(self.path.clone()))
    }

    pub(super) fn save(&self, stored: &Stored) -> Result<(), StoreError> {
        let write = || Draft::new(&self.path, serde_json::to_vec_pretty(stored)?)?.replace();
        write().map_err(|cause| self.failed(cause))
    }

    /// Returns whether there was a file.
    pub(super) fn remove(&self) -> Result<bool, StoreError> {
        Ok(self.unless_missing(std::fs::remove_file(&self.path))?.is_some())
    }

    /// Keeps other processes from changing the tokens until the file is dropped.
    pub(super) async fn lock(&self) -> Result<File, StoreError> {
        let (folder, path) = (self.folder.clone(), self.path.with_extension("lock"));
        let locking = tokio::task::spawn_blocking(move || {
            files::create_private_folder(&folder)?;
            let file = File::create(path)?;
            // Its holder may be waiting for the authorization server.
            files::lock_within(&file, std::time::Duration::from_secs(30)).map(|()| file)
        });
        locking.await.map_err(io::Error::other).flatten().map_err(|cause| self.failed(cause))
    }

    fn unless_missing<T>(&self, outcome: io::Result<T>) -> Result<Option<T>, StoreError> {
        match outcome {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(Some).map_err(|cause| self.failed(cause)),
        }
    }

    fn failed(&self, cause: io::Error) -> StoreError {
        StoreError::File(self.path.clone(), cause)
    }
}
