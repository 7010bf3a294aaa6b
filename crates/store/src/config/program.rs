//! The path of this program, for a file that must go on naming it.

use std::io;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use crate::files::Draft;

/// The folders in which `npx`, `uvx`, `pipx run`, `pnpm dlx` and `bunx` unpack a package, by how their names start.
const CACHE_FOLDERS: [&str; 6] = [".cache", "Caches", "_npx", "archive-v", "bunx-", "dlx"];
const CACHE_VARIABLES: [&str; 3] = ["UV_CACHE_DIR", "XDG_CACHE_HOME", "npm_config_cache"];

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum ProgramError {
    #[error("cannot tell where Countersign is: {0}")]
    Unknown(io::Error),
    #[error("Countersign runs from a cache that may be emptied, and cannot be copied to {}: {cause}", path.display())]
    #[diagnostic(help("install it for good, as with `uv tool install` or `npm install --global`"))]
    Copy { path: PathBuf, cause: io::Error },
}

/// Desktop clients do not have the shell's `PATH`, so their files name the program in full.
#[derive(Debug)]
pub struct LastingProgram {
    pub path: PathBuf,
    /// The running program, if that is in a cache, so that `path` is a copy.
    cached: Option<PathBuf>,
}

pub(super) fn is_in_cache(program: &Path) -> bool {
    let is_cache = |name: &std::ffi::OsStr| {
        CACHE_FOLDERS.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    let mut named =
        CACHE_VARIABLES.iter().filter_map(|name| Path::new(&std::env::var_os(name)?).canonicalize().ok());
    program.iter().any(is_cache) || named.any(|cache| program.starts_with(cache))
}

impl LastingProgram {
    pub fn locate() -> Result<Self, ProgramError> {
        let own = std::env::current_exe().map_err(ProgramError::Unknown)?;
        if !is_in_cache(&own) {
            return Ok(Self { path: own, cached: None });
        }
        let folders = etcetera::choose_base_strategy()
            .map_err(|cause| ProgramError::Unknown(io::Error::other(cause)))?;
        Ok(Self { path: folders.data_dir().join("countersign/bin/countersign"), cached: Some(own) })
    }

    /// Makes the copy, or brings it up to date. Returns whether it had to.
    pub fn provide(&self) -> Result<bool, ProgramError> {
        let Some(cached) = &self.cached else { return Ok(false) };
        let copy = || {
            let program = std::fs::read(cached)?;
            if std::fs::read(&self.path).is_ok_and(|old| old == program) {
                return Ok(false);
            }
            let draft = Draft::new(&self.path, program)?;
            draft.set_permissions(cached.metadata()?.permissions())?;
            draft.replace().map(|()| true)
        };
        copy().map_err(|cause| ProgramError::Copy { path: self.path.clone(), cause })
    }
}
