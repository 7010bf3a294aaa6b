//! `git mv` between two mounts, where git gives up because `rename(2)` does.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::Git;
use crate::transport::exit_code;
use countersign_policy::action::normalize;

/// Returns the exit status, or `None` if git is to be run as it is.
pub(super) fn across_mounts(git: &Git, arguments: &[OsString]) -> io::Result<Option<u8>> {
    let operands: Vec<_> = arguments.iter().filter(|word| !word.as_bytes().starts_with(b"-")).collect();
    let is_plain = arguments.iter().all(|word| operands.contains(&word) || word == "--" || word == "-f");
    let (Some((target, sources)), Some((top, here)), true) = (operands.split_last(), git.folders(), is_plain)
    else {
        return Ok(None);
    };
    // Git's own checks come first, and it reports what they find.
    if git
        .output(["mv", "--dry-run"].map(OsStr::new).into_iter().chain(arguments.iter().map(AsRef::as_ref)))
        .is_none()
    {
        return Ok(None);
    }
    let target = normalize(&here.join(target));
    let destination = |source: &Path| {
        if target.is_dir() { target.join(source.file_name().unwrap_or_default()) } else { target.clone() }
    };
    let moves: Vec<_> = sources
        .iter()
        .map(|name| normalize(&here.join(name)))
        .map(|source| (destination(&source), source))
        .collect();
    // Renaming a name that does not exist tells whether two folders are on one mount.
    let crosses = |(to, from): &(PathBuf, PathBuf)| {
        let probe = std::fs::rename(
            from.with_file_name(".countersign-probe"),
            to.with_file_name(".countersign-probe"),
        );
        probe.is_err_and(|error| error.kind() == io::ErrorKind::CrossesDevices)
    };
    if !moves.iter().any(crosses) {
        return Ok(None);
    }
    for (to, from) in &moves {
        let relative = |path: &Path| path.strip_prefix(&top).unwrap_or(path).as_os_str().as_bytes().to_vec();
        let list = ["--literal-pathspecs", "ls-files", "-z", "--stage", "--full-name", "--"].map(OsStr::new);
        let entries = git.output(list.into_iter().chain([from.as_os_str()])).unwrap_or_default();
        let moved = Command::new("mv").arg("-T").arg(from).arg(to).status()?;
        if !moved.success() {
            return Ok(Some(exit_code(moved)));
        }
        let mut index = git.command(["update-index", "-z", "--index-info"]).stdin(Stdio::piped()).spawn()?;
        let changes = renamed(&entries, &relative(from), &relative(to));
        index.stdin.take().map(|mut input| input.write_all(&changes)).transpose()?;
        if let status @ 1.. = exit_code(index.wait()?) {
            return Ok(Some(status));
        }
    }
    Ok(Some(0))
}

/// For each entry of the index, one that removes it and one that adds it under its new name.
fn renamed(entries: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
    let changes = entries.split(|byte| *byte == 0).filter_map(|entry| {
        let (about, name) = entry.split_at(memchr::memchr(b'\t', entry)? + 1);
        let without_mode = about.get(memchr::memchr(b' ', about)?..)?;
        Some([b"0", without_mode, name, b"\0", about, to, name.strip_prefix(from)?, b"\0"].concat())
    });
    changes.flatten().collect()
}
