//! What the sandbox sets up for each workspace: stand-ins, caches and git's configuration.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::git::PrivateConfig;
use super::layout::{Layout, Mount, Source};
use super::placeholders::Placeholders;
use super::upkeep::Upkeep;
use super::{SandboxError, failed_at, shown};
use countersign_policy::action::Disk;
use countersign_policy::digest::sha256;
use countersign_policy::policy::{GIT_CONFIG_FOLDER, Grade, Policy};
use countersign_store::files;
use countersign_store::real_disk::{RealDisk, git_output};

/// In the state folder. In the sandbox's private folder, the run's part of it is mounted under this name.
pub(super) const CACHES: &str = "caches";

#[derive(Debug)]
pub(super) struct Workspaces {
    /// The sandbox's private folder.
    folder: PathBuf,
    /// Holds the caches of the workspace that the run started in, which all its workspaces use.
    caches: PathBuf,
    /// The folders that the sandbox has its own copy of, each with that copy.
    copies: BTreeMap<PathBuf, PathBuf>,
    repositories: BTreeSet<PathBuf>,
    placeholders: Placeholders,
}

fn short_digest(path: &Path) -> String {
    hex::encode(&sha256(path.as_os_str().as_encoded_bytes())[..8])
}

impl Workspaces {
    pub(super) fn new(folder: &Path, state: &Path, first: Option<&Path>) -> Self {
        let name = short_digest(&first.map(|folder| RealDisk.resolve(folder)).unwrap_or_default());
        let (copies, repositories, placeholders) = Default::default();
        Self {
            folder: folder.to_owned(),
            caches: RealDisk.resolve(state).join(CACHES).join(name),
            copies,
            repositories,
            placeholders,
        }
    }

    /// Lets a running sandbox see its caches, so that one can be mounted later.
    pub(super) fn caches_mount(&self) -> Result<Mount, SandboxError> {
        let place = self.folder.join(CACHES);
        for folder in [&place, &self.caches] {
            files::create_private_folder(folder).map_err(failed_at(folder))?;
        }
        Ok(Mount { source: Source::Other(self.caches.clone()), ..Mount::new(place, Grade::Read, true) })
    }

    /// `mount`, with its source as a running sandbox sees it.
    pub(super) fn seen_inside(&self, mut mount: Mount) -> Mount {
        if let Source::Other(source) = &mut mount.source
            && let Ok(name) = source.strip_prefix(&self.caches)
        {
            *source = self.folder.join(CACHES).join(name);
        }
        mount
    }

    /// Moves the repository's configuration behind its link. The search of the workspace must come after this.
    pub(super) fn link_config(
        &mut self,
        policy: &Policy,
    ) -> Result<Option<(PathBuf, PrivateConfig)>, SandboxError> {
        let repository = policy.spec().sandbox.as_ref().and_then(|places| places.repository.as_ref());
        let Some(repository) = repository.filter(|own| self.repositories.insert((*own).clone())) else {
            return Ok(None);
        };
        let copy = self.folder.join(format!("git-{}", short_digest(repository)));
        files::create_private_folder(&copy).map_err(failed_at(&copy))?;
        let additions = format!("\n[core]\n\texcludesFile = {:?}\n", copy.join("exclude"));
        let config = PrivateConfig::new(repository, &copy, additions)
            .map_err(failed_at(&repository.join("config")))?;
        self.copies.extend(config.as_ref().map(|_| (repository.join(GIT_CONFIG_FOLDER), copy.clone())));
        Ok(config.map(|config| (copy, config)))
    }

    /// Makes what `layout` needs on the disk, and gives it the sandbox's own folders.
    pub(super) fn prepare(
        &mut self,
        policy: &Policy,
        layout: &mut Layout,
        expected: &[PathBuf],
    ) -> Result<(), SandboxError> {
        // This filter runs lazily, after the placeholders for the folders have been made.
        let has_folder = |file: &&Path| {
            file.parent().is_some_and(|folder| folder.symlink_metadata().is_ok_and(|kind| kind.is_dir()))
        };
        self.placeholders
            .add(layout.reserved().chain(expected.iter().map(PathBuf::as_path).filter(has_folder)))?;
        let places = policy.spec().sandbox.clone().unwrap_or_default();
        // Husky writes this folder anew at each install.
        if let Some(hooks) =
            places.git_hooks.filter(|hooks| hooks.ends_with(".husky/_") && !self.copies.contains_key(hooks))
        {
            let copy = self.folder.join(format!("hooks-{}", short_digest(&hooks)));
            copy_files(&hooks, &copy).map_err(failed_at(&hooks))?;
            self.copies.insert(RealDisk.resolve(&hooks), copy);
        }
        let mut own: Vec<_> = self.copies.clone().into_iter().collect();
        let mut left_out = Vec::new();
        for cache in places
            .caches
            .iter()
            .map(|cache| RealDisk.resolve(cache))
            .filter(|cache| layout.grade(cache) == Grade::Write)
        {
            let private = self.caches.join(short_digest(&cache));
            // Where the home folder cannot be written, the cache stays as it is.
            match fs::create_dir_all(&cache).and_then(|()| files::create_private_folder(&private)) {
                Ok(()) => own.push((cache, private)),
                Err(_) => left_out.push(cache),
            }
        }
        let mount =
            |(path, source)| Mount { source: Source::Other(source), ..Mount::new(path, Grade::Write, true) };
        layout.replace(own.into_iter().map(mount).collect(), left_out);
        Ok(())
    }
}

/// Starts keeping the `copy` of a configuration. With it, git ignores the hidden files, on which `git add .` would fail.
pub(super) fn keep_config(
    (copy, mut config): (PathBuf, PrivateConfig),
    workspace: &Path,
    layout: &Layout,
    upkeep: &Upkeep,
) -> Result<(), SandboxError> {
    let printed = |words: &[&str]| {
        Some(PathBuf::from(String::from_utf8(git_output(workspace, words)?).ok()?.trim_end()))
    };
    let usual = || {
        Some(
            std::env::var_os("XDG_CONFIG_HOME")
                .map(PathBuf::from)
                .or_else(|| Some(std::env::home_dir()?.join(".config")))?
                .join("git/ignore"),
        )
    };
    let users =
        printed(&["config", "--global", "--includes", "--type=path", "core.excludesFile"]).or_else(usual);
    let users = users.filter(|file| layout.grade(&RealDisk.resolve(file)) > Grade::Deny);
    let mut patterns = users.and_then(|file| fs::read_to_string(file).ok()).unwrap_or_default();
    let top = printed(&["rev-parse", "--show-toplevel"]).unwrap_or_else(|| workspace.to_owned());
    for name in layout.hidden_in(&top).filter_map(Path::to_str).filter(|name| !name.contains('\n')) {
        patterns.push_str("\n/");
        patterns.extend(
            name.chars()
                .flat_map(|letter| "*?[\\ ".contains(letter).then_some('\\').into_iter().chain([letter])),
        );
    }
    fs::write(copy.join("exclude"), patterns).and_then(|()| config.update()).map_err(failed_at(&copy))?;
    upkeep.add(format!("carry git's settings out of the sandbox, in {}", shown(workspace)), move || {
        config.update()
    });
    Ok(())
}

fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    files::create_private_folder(to)?;
    for entry in fs::read_dir(from)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()))
    {
        fs::copy(entry.path(), to.join(entry.file_name()))?;
    }
    Ok(())
}
