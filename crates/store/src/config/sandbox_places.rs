//! Finds what the `[sandbox]` table stands for on this machine: caches, registries and the repository.

use std::path::{Path, PathBuf};

use super::{Sources, worktrees};
use crate::real_disk::{RealDisk, git_output};
use countersign_policy::action::{Disk, normalize};
use countersign_policy::policy::{HostEntry, SandboxMode, SandboxPlaces, Settings};

/// `is_managed` tells whether the managed layer has a list of a table, which is then the whole list.
pub(super) fn find(
    sources: &Sources,
    workspace: Option<&Path>,
    settings: &mut Settings,
    is_managed: &dyn Fn(&str, &str) -> bool,
) -> SandboxPlaces {
    let toolchains = settings.sandbox.toolchains.clone();
    let opens = |table, list| {
        !is_managed(table, list)
            || is_managed("sandbox", if table == "network" { "toolchains" } else { "git" })
    };
    if let Some(network) = settings.network.as_mut().filter(|_| opens("network", "allow")) {
        for host in toolchains.iter().flat_map(|toolchain| toolchain.hosts()) {
            let entry = HostEntry::try_from((*host).to_owned()).ok();
            let missing = entry.filter(|entry| !network.allow.contains(entry));
            network.allow.extend(missing);
        }
    }
    let mut places = SandboxPlaces::default();
    if settings.sandbox_mode != Some(SandboxMode::WorkspaceWrite) {
        return places;
    }
    let entries = &settings.filesystem;
    for (variable, default, below) in toolchains.iter().flat_map(|toolchain| toolchain.caches()) {
        let moved = std::env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
        let folder = moved.or_else(|| Some(sources.user_home()?.join(default)));
        // A user who has an entry for the real cache means that one. A cache must not cover a project or a home.
        let is_free = |cache: &PathBuf| {
            !entries.write.iter().chain(&entries.deny).any(|entry| cache.starts_with(entry))
                && !workspace.into_iter().chain(sources.user_home()).any(|own| own.starts_with(cache))
                && !places.caches.contains(cache)
        };
        let cache = folder.map(|folder| normalize(&folder.join(below))).filter(is_free);
        places.caches.extend(cache);
    }
    let real = workspace.map(|folder| RealDisk.resolve(folder));
    // A repository of dotfiles is not the project's.
    let is_project =
        |top: &&Path| sources.user_home().is_none_or(|home| !RealDisk.resolve(home).starts_with(top));
    if settings.sandbox.git == Some(true)
        && opens("filesystem", "write")
        && let Some(top) = real.as_deref().and_then(worktrees::top_of).filter(is_project)
    {
        let is_closed = |path: &PathBuf| entries.deny.iter().any(|entry| path.starts_with(entry));
        places.repository = worktrees::metadata_of(top).filter(|path| !is_closed(path));
        add_git_controls(top, &mut places);
    }
    places
}

/// The configuration may name hooks and further configuration that lie where the child can write.
fn add_git_controls(top: &Path, places: &mut SandboxPlaces) {
    let keys = r"^(core\.hookspath|include(if\..*)?\.path)$";
    let found = git_output(top, &["config", "-z", "--show-origin", "--type=path", "--get-regexp", keys]);
    let found = String::from_utf8_lossy(&found.unwrap_or_default()).into_owned();
    let fields: Vec<_> = found.split_terminator('\0').collect();
    for pair in fields.chunks_exact(2) {
        let Some((file, (key, value))) = pair[0].strip_prefix("file:").zip(pair[1].split_once('\n')) else {
            continue;
        };
        match key {
            "core.hookspath" => {
                places.git_hooks = Some(normalize(&top.join(value))).filter(|hooks| !top.starts_with(hooks));
            }
            _ => places.git_includes.push(normalize(&top.join(file).with_file_name("").join(value))),
        }
    }
}
