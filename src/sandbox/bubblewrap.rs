//! The `bwrap` program: finding it, its arguments, and seeing that they work.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::layout::{Mount, Mounts, Source};
use super::{SandboxError, Terminal, shown};
use countersign_policy::policy::Grade;
use countersign_policy::text::{printable, shortened};

const NOT_FOUND: i32 = 127;
/// Exits with `NOT_FOUND` unless the program can be started.
const FIND_PROGRAM: &str = r#"command -v -- "$0" || exit 127"#;

/// The first `bwrap` on PATH that the child could not have put there.
pub(super) fn locate(is_writable: impl Fn(&Path) -> bool) -> Result<PathBuf, SandboxError> {
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|kind| kind.is_file() && kind.permissions().mode() & 0o111 != 0)
    };
    let steady = |path: &Path| path.canonicalize().ok().filter(|real| !is_writable(real));
    let mut found = std::env::split_paths(&folders)
        .filter(|folder| folder.is_absolute())
        .filter_map(|folder| steady(&steady(&folder)?.join("bwrap")));
    found.find(is_program).ok_or(SandboxError::NoBubblewrap)
}

/// Everything before the command. `blank` is a file that nobody may open.
pub(super) fn arguments(
    mounts: &Mounts,
    blank: &Path,
    has_own_network: bool,
    terminal: Terminal,
) -> Vec<OsString> {
    let mut all: Vec<OsString> = Vec::new();
    let mut add = |options: &str, paths: &[&Path]| {
        all.extend(
            options
                .split(' ')
                .map(OsStr::new)
                .chain(paths.iter().map(|path| path.as_os_str()))
                .map(Into::into),
        );
    };
    add("--unshare-user --unshare-pid --unshare-ipc --die-with-parent --cap-drop ALL", &[]);
    // A session of its own keeps the child from typing into the user's terminal.
    if terminal == Terminal::Detached {
        add("--new-session", &[]);
    }
    let is_root = rustix::process::getuid().is_root();
    // Without it root cannot map itself in a nested namespace, so an agent's own sandbox would not start.
    if is_root {
        add("--cap-add CAP_SETFCAP", &[]);
    }
    if has_own_network {
        add("--unshare-net", &[]);
    }
    let root = Mount::new("/".into(), mounts.root, true);
    for mount in std::iter::once(&root).chain(&mounts.list) {
        let path = mount.path.as_path();
        let (source, suffix) = match &mount.source {
            Source::Itself => (path, ""),
            Source::ItselfIfThere => (path, "-try"),
            Source::Other(source) => (source.as_path(), ""),
            Source::Link => continue,
        };
        match mount.grade {
            Grade::Write => add(&format!("--bind{suffix}"), &[source, path]),
            Grade::Read => add(&format!("--ro-bind{suffix}"), &[source, path]),
            // The folder cannot be listed, but paths that an entry opens below it can be reached.
            Grade::Deny if mount.is_folder => add("--perms 0111 --tmpfs", &[path]),
            Grade::Deny => add("--ro-bind", &[blank, path]),
        }
        if *mount == root {
            add("--dev /dev --proc /proc", &[]);
            // Root needs no capability to write these, and some make the kernel run a program outside.
            if is_root {
                add("--ro-bind /proc/sys /proc/sys", &[]);
            }
        }
    }
    for mount in std::iter::once(&root)
        .chain(&mounts.list)
        .filter(|mount| mount.grade == Grade::Deny && mount.is_folder)
    {
        add("--remount-ro", &[&mount.path]);
    }
    add("--", &[]);
    all
}

/// Sets the sandbox up once and looks for the program in it, so that a failure is not taken for the child's own.
pub(super) fn try_out(mut trial: Command, program: Option<&OsStr>) -> Result<(), SandboxError> {
    let program = program.unwrap_or("true".as_ref());
    trial.args(["/bin/sh", "-c", FIND_PROGRAM]).arg(program).stdin(Stdio::null());
    let output = trial.output().map_err(|cause| SandboxError::SetUp(cause.to_string()))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(0) => Ok(()),
        Some(NOT_FOUND) if complaint.is_empty() => Err(SandboxError::NoProgram(shown(program.as_ref()))),
        _ if complaint.is_empty() => Err(SandboxError::SetUp(output.status.to_string())),
        _ if complaint.contains("Unknown option") => Err(SandboxError::OldBubblewrap),
        _ if is_restricted_by_apparmor() => {
            Err(SandboxError::AppArmor(trial.get_program().to_string_lossy().into_owned()))
        }
        _ => Err(SandboxError::SetUp(printable(&shortened(complaint.trim(), 600)).into_owned())),
    }
}

fn is_restricted_by_apparmor() -> bool {
    std::fs::read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
        .is_ok_and(|value| value.starts_with(b"1"))
        && !rustix::process::getuid().is_root()
}

/// Whether a sandbox can start on this machine.
pub(crate) fn check() -> Result<(), SandboxError> {
    if !cfg!(target_os = "linux") {
        return Err(SandboxError::OtherSystem);
    }
    let hidden = Mount::new(std::env::temp_dir(), Grade::Deny, true);
    let mut trial = Command::new(locate(|_| false)?);
    trial.args(arguments(
        &Mounts { root: Grade::Read, list: vec![hidden] },
        Path::new(""),
        true,
        Terminal::Detached,
    ));
    try_out(trial, None)
}
