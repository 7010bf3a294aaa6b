//! The folder of journals: naming runs and finding them.

use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::config::Home;
use countersign_policy::text::printable;

const EXTENSION: &str = ".jsonl";
const COMPRESSED: &str = ".gz";

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum StoreError {
    #[error("cannot read {}: {cause}", folder.display())]
    Folder { folder: PathBuf, cause: io::Error },
    #[error("there are no journals in {}", folder.display())]
    #[diagnostic(help("`countersign run`, `acp` and `mcp` each write one; or give a journal's path"))]
    Empty { folder: PathBuf },
    #[error("`{}` is neither a journal's path nor a run in {}", printable(run), folder.display())]
    #[diagnostic(help("`countersign audit list` shows the runs"))]
    Unknown { run: String, folder: PathBuf },
    #[error("`{}` starts the ids of {count} runs", printable(run))]
    #[diagnostic(help("give more of the id; `countersign audit list` shows them"))]
    Ambiguous { run: String, count: usize },
}

/// The time to the microsecond, so that ids sort by age, and a random end.
pub(super) fn new_run_id(now: Timestamp) -> String {
    let random = getrandom::u32().unwrap_or_else(|_| std::process::id());
    format!("{}-{:06}{:04x}", now.strftime("%Y%m%d-%H%M%S"), now.subsec_microsecond(), random & 0xffff)
}

/// Whether `name` has the form of the ids that [`new_run_id`] makes.
pub(super) fn is_run_id(name: &str) -> bool {
    name.split('-')
        .map(|part| part.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(part.len()))
        .eq([8, 6, 10].map(Some))
}

/// Where the journal of `run` is written.
pub fn path_of(home: &Home, run: &str) -> PathBuf {
    home.journal_dir().join(format!("{run}{EXTENSION}"))
}

/// The journal of `run` in `folder`, in whichever form it is there.
pub fn stored_in(folder: &Path, run: &str) -> Option<PathBuf> {
    let plain = folder.join(format!("{run}{EXTENSION}"));
    [plain.clone(), compressed(&plain)].into_iter().find(|path| !run.contains('/') && path.is_file())
}

pub(super) fn compressed(plain: &Path) -> PathBuf {
    let mut name = plain.as_os_str().to_owned();
    name.push(COMPRESSED);
    name.into()
}

pub(super) fn is_compressed(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(COMPRESSED.as_bytes())
}

/// It has a file for each journal that a hub does not have all of.
pub fn unshipped_folder(home: &Home) -> PathBuf {
    home.state_dir().join("unshipped")
}

/// The run that the file at `path` is named after.
pub fn name_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.strip_suffix(COMPRESSED).unwrap_or(&name);
    printable(name.rsplit_once('.').map_or(name, |(stem, _)| stem)).into_owned()
}

/// The user's journals, oldest first.
pub fn all(home: &Home) -> Result<Vec<PathBuf>, StoreError> {
    all_in(&home.journal_dir())
}

pub fn all_in(folder: &Path) -> Result<Vec<PathBuf>, StoreError> {
    let listed =
        std::fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let names: Vec<std::ffi::OsString> = match listed {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
        other => other.map_err(|cause| StoreError::Folder { folder: folder.into(), cause })?,
    };
    let mut names: Vec<_> = names.iter().filter_map(|name| name.to_str()).collect();
    names.retain(|name| name.trim_end_matches(COMPRESSED).ends_with(EXTENSION));
    names.sort_unstable();
    // While a journal is being compressed, it is there in both forms.
    names.dedup_by_key(|name| name.trim_end_matches(COMPRESSED));
    Ok(names.into_iter().map(|name| folder.join(name)).collect())
}

/// The journals that `run` names: `all`, `last`, or the start of one run's id.
pub fn find(home: &Home, run: &str) -> Result<Vec<PathBuf>, StoreError> {
    let (mut paths, folder) = (all(home)?, home.journal_dir());
    match run {
        "all" | "last" if paths.is_empty() => Err(StoreError::Empty { folder }),
        "all" => Ok(paths),
        "last" => Ok(paths.split_off(paths.len() - 1)),
        _ => {
            paths.retain(|path| name_of(path).starts_with(run));
            match paths.len() {
                0 => Err(StoreError::Unknown { run: run.into(), folder }),
                1 => Ok(paths),
                count => Err(StoreError::Ambiguous { run: run.into(), count }),
            }
        }
    }
}
