//! Reads and changes the small TOML files of the user's state.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml_edit::DocumentMut;

use super::document::Text;
use super::native::explain;
use super::{ConfigError, Finding};
use crate::files::{self, Draft};

pub(super) const VERSION: u32 = 1;

#[derive(Deserialize)]
struct Versioned {
    version: Option<u32>,
}

/// The file's text and content, if there is such a file.
pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<(Text, T)>, ConfigError> {
    let Some(text) = Text::read(path)? else { return Ok(None) };
    let content = parse(&text)?;
    Ok(Some((text, content)))
}

pub(super) fn parse<T: DeserializeOwned>(text: &Text) -> Result<T, ConfigError> {
    let Versioned { version } = toml::from_str(&text.content).map_err(|error| explain(text, &error))?;
    if version.is_some_and(|version| version != VERSION) {
        let finding = Finding::error("version", "another version of Countersign wrote this file");
        return Err(finding.help("upgrade Countersign").in_file(&text.path).into());
    }
    toml::from_str(&text.content).map_err(|error| explain(text, &error))
}

pub(super) fn blank(heading: &str) -> String {
    format!("{heading}\nversion = {VERSION}\n")
}

/// Keeps other writers from the file until it is dropped.
pub(super) fn lock(path: &Path, longest_wait: Duration) -> io::Result<File> {
    files::lock_folder(path.parent().unwrap_or(Path::new(".")), longest_wait)
}

/// Readers see all of the change or none.
pub(super) fn write(path: &Path, text: &str) -> Result<(), ConfigError> {
    Draft::new(path, text).and_then(Draft::replace).map_err(|error| unwritable(path, &error))
}

pub(super) fn unwritable(path: &Path, error: &io::Error) -> ConfigError {
    let finding = Finding::error("file", format!("the file cannot be written: {error}"));
    finding.help(files::remedy(error)).in_file(path).into()
}

pub(super) fn document(path: &Path, text: &str) -> Result<DocumentMut, ConfigError> {
    text.parse().map_err(|error| unwritable(path, &io::Error::other(error)))
}

/// Changes the file and keeps its comments.
pub(super) fn edit<T: DeserializeOwned + Default, R>(
    path: &Path,
    heading: &str,
    change: impl FnOnce(&mut DocumentMut, T) -> R,
) -> Result<R, ConfigError> {
    let _lock = lock(path, files::LOCK_PATIENCE).map_err(|error| unwritable(path, &error))?;
    let (text, content) = match read(path)? {
        Some((text, content)) => (text.content, content),
        None => (blank(heading), T::default()),
    };
    let mut document = document(path, &text)?;
    let outcome = change(&mut document, content);
    write(path, &document.to_string()).map(|()| outcome)
}
