//! The programs that the sandbox puts first on the child's `PATH`: `countersign`, and a guard in front of git.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Command;

use super::git::GUARDED_SUBCOMMANDS;

/// In the sandbox's private folder.
const PROGRAMS: &str = "bin";
const BASH_START: &str = "bash-env";

pub(super) fn write(folder: &Path, countersign: &Path) -> io::Result<()> {
    let quoted =
        |path: &Path| shlex::try_quote(&path.to_string_lossy()).map(String::from).map_err(io::Error::other);
    let programs = folder.join(PROGRAMS);
    std::fs::create_dir(&programs)?;
    std::os::unix::fs::symlink(countersign, programs.join("countersign"))?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut gits = std::env::split_paths(&path).map(|folder| folder.join("git"));
    if let Some(git) = gits.find(|git| git.is_absolute() && git.is_file()) {
        let (git, countersign, words) = (quoted(&git)?, quoted(countersign)?, GUARDED_SUBCOMMANDS.join("|"));
        let mut script =
            std::fs::File::options().write(true).create_new(true).mode(0o700).open(programs.join("git"))?;
        writeln!(script, "#!/bin/sh")?;
        writeln!(
            script,
            r#"for word; do case $word in {words}) exec {countersign} confined-git -- {git} "$@";; esac; done"#
        )?;
        writeln!(script, r#"exec {git} "$@""#)?;
    }
    // A login shell sets `PATH` anew, and bash then reads this.
    let programs = quoted(&programs)?;
    let former = std::env::var_os("BASH_ENV").map(|file| quoted(file.as_ref())).transpose()?;
    let former = former.map(|file| format!("[ ! -r {file} ] || . {file}\n")).unwrap_or_default();
    std::fs::write(
        folder.join(BASH_START),
        format!("{former}case :$PATH: in *:{programs}:*) ;; *) PATH={programs}:$PATH ;; esac\n"),
    )
}

pub(super) fn put_on_path(folder: &Path, command: &mut Command) {
    let own =
        command.get_envs().find(|(name, _)| *name == "PATH").and_then(|(_, value)| value.map(OsString::from));
    let mut path = folder.join(PROGRAMS).into_os_string();
    path.push(":");
    path.push(own.or_else(|| std::env::var_os("PATH")).unwrap_or_else(|| "/usr/bin:/bin".into()));
    command.env("PATH", path).env("BASH_ENV", folder.join(BASH_START));
}
