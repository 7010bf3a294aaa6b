//! `countersign init`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use miette::miette;

use super::file_change::{failed, shown};
use super::output::{print, warn_briefly};
use countersign_policy::policy::PROJECT_FOLDER;
use countersign_policy::text::printable;
use countersign_store::config::{Sources, Starter, digest, record_trust, trusted_files};
use countersign_store::files;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Print the project's policy, and write nothing
    #[arg(long, conflicts_with = "force")]
    print: bool,
    /// Replace the project's policy if it has one
    #[arg(long)]
    force: bool,
    /// The project's folder [default: the current one]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    let sources = Sources::new(args.workspace.as_deref())?;
    let no_project =
        || miette!(help = "run it in a project's folder, or give --workspace", "there is no project here");
    let project = sources.workspace().ok_or_else(no_project)?;
    let policy = Starter::for_project(project);
    if args.print {
        return print(&policy.content, ExitCode::SUCCESS);
    }
    if policy.path.symlink_metadata().is_ok() && !args.force {
        let help = "edit it, compare it with `countersign init --print`, or replace it with --force";
        return Err(miette!(help = help, "{} exists already", shown(&policy.path)));
    }
    let folder = project.join(PROJECT_FOLDER);
    fs::create_dir_all(&folder).map_err(|cause| failed(&folder, &cause))?;
    // It is removed rather than overwritten, in case the repository made it a link to some other file.
    if args.force {
        let _ = fs::remove_file(&policy.path);
    }
    create(&folder.join(".gitignore"), "local.toml\n")?;

    let mut text = String::new();
    let mut trusted = trusted_files(sources.home(), project)?;
    let user = Starter::for_user(&sources);
    if let Some(folder) = user.as_ref().and_then(|user| user.path.parent()) {
        files::create_private_folder(folder).map_err(|cause| failed(folder, &cause))?;
    }
    for starter in [Some(policy), Starter::for_checkout(project), user].into_iter().flatten() {
        let found =
            if starter.found.is_empty() { "no known toolchain".to_owned() } else { starter.found.join(", ") };
        if !create(&starter.path, &starter.content)? {
            text += &format!("Kept {}. It could import {}.\n", shown(&starter.path), printable(&found));
            continue;
        }
        text += &format!("Wrote {} (found {}).\n", shown(&starter.path), printable(&found));
        // What was written here is trusted. What it imports came with the repository, and is not.
        if let Ok(name) = starter.path.strip_prefix(project) {
            trusted.insert(name.to_string_lossy().into_owned(), digest(&starter.content));
        }
    }
    record_trust(sources.home(), project, &trusted)?;
    if crate::sandbox::check().is_ok() {
        text += "The sandbox works here. For the fewest questions, start agents with --mode contained.\n";
    }
    print(&format!("{text}Try it: countersign check Bash 'git push'\n"), ExitCode::SUCCESS)?;
    warn_briefly(&sources.load(Some(project))?.warnings);
    Ok(ExitCode::SUCCESS)
}

/// Writes a new file. False if there is one already.
fn create(path: &Path, content: &str) -> miette::Result<bool> {
    match fs::File::create_new(path).and_then(|mut file| file.write_all(content.as_bytes())) {
        Ok(()) => Ok(true),
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(cause) => Err(failed(path, &cause)),
    }
}
