//! The key that seals a user's journals, and the public half that auditors check them with.

use std::io;
use std::path::{Path, PathBuf};

use ed25519_dalek::{SigningKey, VerifyingKey};

use crate::config::Home;
use crate::files::Draft;

/// Each kind of key is one line: a label that holds the format's version, then 64 hexadecimal digits.
const SECRET_LABEL: &str = "countersign-secret-key-1:";
const PUBLIC_LABEL: &str = "ed25519:";

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum KeyError {
    #[error("cannot use the key file {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{} is not a journal key: restore it, or remove it to have a new one made", path.display())]
    NotSecret { path: PathBuf },
    #[error("{given} does not hold a public journal key")]
    #[diagnostic(help("`countersign audit key` prints it, on the machine that wrote the journal"))]
    NotPublic { given: String },
}

fn secret_file(home: &Home) -> PathBuf {
    home.state_dir().join("journal.key")
}

fn decode(text: &str, label: &str) -> Option<[u8; 32]> {
    let mut bytes = [0; 32];
    let digits = text.trim_start_matches('\u{feff}').trim().strip_prefix(label)?;
    hex::decode_to_slice(digits, &mut bytes).ok().map(|()| bytes)
}

fn read_secret(path: &Path) -> Result<Option<SigningKey>, KeyError> {
    match std::fs::read_to_string(path) {
        Ok(text) => match decode(&text, SECRET_LABEL) {
            Some(seed) => Ok(Some(SigningKey::from_bytes(&seed))),
            None => Err(KeyError::NotSecret { path: path.into() }),
        },
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(KeyError::File { path: path.into(), cause }),
    }
}

/// The user's signing key, made on first use.
pub(super) fn signing_key(home: &Home) -> Result<SigningKey, KeyError> {
    let path = secret_file(home);
    if let Some(key) = read_secret(&path)? {
        return Ok(key);
    }
    random::<32>()
        .and_then(|seed| {
            Draft::new(&path, format!("{SECRET_LABEL}{}\n", hex::encode(seed)))?.create_unless_there()
        })
        .map_err(|cause| KeyError::File { path: path.clone(), cause })?;
    read_secret(&path)?.ok_or(KeyError::NotSecret { path })
}

pub(super) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|cause| io::Error::other(cause.to_string()))?;
    Ok(bytes)
}

/// The public half of a journal key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PublicKey(pub(super) VerifyingKey);

impl PublicKey {
    pub fn parse(text: &str) -> Option<Self> {
        VerifyingKey::from_bytes(&decode(text, PUBLIC_LABEL)?).ok().map(Self)
    }

    /// The key that `given` spells out, or that the file of that name holds.
    pub fn load(given: &str) -> Result<Self, KeyError> {
        let text = if given.starts_with(PUBLIC_LABEL) {
            given.into()
        } else {
            std::fs::read(given).map_err(|cause| KeyError::File { path: given.into(), cause })?
        };
        Self::parse(&String::from_utf8_lossy(&text))
            .ok_or_else(|| KeyError::NotPublic { given: given.into() })
    }

    /// This user's key, if one has been made.
    pub fn existing(home: &Home) -> Result<Option<Self>, KeyError> {
        Ok(read_secret(&secret_file(home))?.map(|key| Self(key.verifying_key())))
    }

    /// The key to expect of the journal at `path`: its worker's if it was shipped here, or else this user's.
    pub fn expected(home: &Home, path: &Path) -> Result<Option<Self>, KeyError> {
        super::Provenance::of(home, path)
            .map_or_else(|| Self::existing(home), |provenance| Ok(provenance.key()))
    }

    /// This user's key, made now if need be, so that an auditor can have it before the first run.
    pub fn of(home: &Home) -> Result<Self, KeyError> {
        signing_key(home).map(|key| Self(key.verifying_key()))
    }
}

impl std::fmt::Display for PublicKey {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{PUBLIC_LABEL}{}", hex::encode(self.0.as_bytes()))
    }
}
