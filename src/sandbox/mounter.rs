//! `countersign mount`, which enters a running sandbox's namespaces and adds mounts there.
//!
//! Bubblewrap's time grows with the square of its mounts, it cannot mount on a link, and it cannot add a mount later.
//! A process with threads cannot enter a user namespace, so this is a program of its own.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use super::layout::{Mount, Source};
use countersign_policy::policy::Grade;
use countersign_policy::text::printable;

/// Its paths are as the sandbox sees them, and need not be Unicode.
#[derive(Debug, Serialize, Deserialize)]
struct Step {
    path: OsString,
    /// `None` for an empty folder that cannot be listed.
    source: Option<OsString>,
    is_writable: bool,
}

/// Makes `mounts` in the namespaces of the `process`, which is its folder in `/proc`. `blank` stands in for denied files.
pub(super) fn request(countersign: &Path, process: &File, mounts: &[&Mount], blank: &Path) -> io::Result<()> {
    let step = |mount: &&Mount| {
        let source = match (mount.grade, &mount.source) {
            (Grade::Deny, _) if mount.is_folder => None,
            (Grade::Deny, _) => Some(blank),
            (_, Source::Other(source)) => Some(source.as_path()),
            _ => Some(mount.path.as_path()),
        };
        Step {
            path: mount.path.clone().into(),
            source: source.map(Into::into),
            is_writable: mount.grade == Grade::Write,
        }
    };
    let steps = serde_json::to_vec(&mounts.iter().map(step).collect::<Vec<_>>())?;
    // The open folder names that very process, where its number could have been given to another.
    let mut mounter = Command::new(countersign)
        .arg("mount")
        .stdin(Stdio::piped())
        .stdout(process.try_clone()?)
        .stderr(Stdio::piped())
        .spawn()?;
    let written = mounter.stdin.take().map(|mut input| input.write_all(&steps));
    let output = mounter.wait_with_output()?;
    match output.status.success() {
        true => written.unwrap_or(Ok(())),
        false => {
            Err(io::Error::other(printable(String::from_utf8_lossy(&output.stderr).trim()).into_owned()))
        }
    }
}

/// Reads the steps from standard input. Standard output is the folder of a process in the sandbox.
pub(crate) fn run() -> io::Result<()> {
    let steps: Vec<Step> = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    linux::mount_all(&steps)
}

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::OsStr;
    use std::io;
    use std::os::fd::{AsFd, AsRawFd, OwnedFd};

    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, StatVfsMountFlags, fstatvfs, open, openat, openat2};
    use rustix::io::Errno;
    use rustix::mount::{MountFlags, mount, mount_bind_recursive, mount_remount};
    use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

    use super::Step;

    pub(super) fn mount_all(steps: &[Step]) -> io::Result<()> {
        let own_files = open("/proc/self/fd", OFlags::PATH, Mode::empty())?;
        let user = openat(io::stdout(), "ns/user", OFlags::RDONLY, Mode::empty())?;
        let mounts = openat(io::stdout(), "ns/mnt", OFlags::RDONLY, Mode::empty())?;
        move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
        move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount))?;
        // From here on, the number of an open file is a path to it, which the child cannot redirect.
        rustix::process::fchdir(own_files)?;
        let mut to_open = Vec::new();
        for step in steps {
            match add(step) {
                Ok(mounted) => to_open.extend(mounted),
                // It has been removed or replaced since it was found.
                Err(Errno::NOENT | Errno::LOOP | Errno::NOTDIR | Errno::ACCESS) => {}
                Err(cause) => return Err(io::Error::other(format!("{}: {cause}", step.path.display()))),
            }
        }
        // Nothing becomes writable before all that must stay closed inside it has been.
        Ok(to_open.iter().try_for_each(|mounted| set_access(mounted, MountFlags::empty()))?)
    }

    /// Returns the mount, if it has yet to be made writable.
    fn add(step: &Step) -> Result<Option<OwnedFd>, Errno> {
        let place = locate(&step.path)?;
        let Some(source) = &step.source else {
            let flags = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
            return mount("tmpfs", name(&place), "tmpfs", flags, c"mode=0111").map(|()| None);
        };
        let source = locate(source)?;
        let is_writable = !fstatvfs(&source)?.f_flag.contains(StatVfsMountFlags::RDONLY);
        mount_bind_recursive(name(&source), name(&place))?;
        match (is_writable, step.is_writable) {
            (true, false) => set_access(&locate(&step.path)?, MountFlags::RDONLY).map(|()| None),
            (false, true) => locate(&step.path).map(Some),
            _ => Ok(None),
        }
    }

    /// Follows no link. One at the end is itself what is opened.
    fn locate(path: &OsStr) -> Result<OwnedFd, Errno> {
        openat2(CWD, path, OFlags::PATH | OFlags::NOFOLLOW, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    }

    fn name(file: &OwnedFd) -> String {
        file.as_raw_fd().to_string()
    }

    fn set_access(mounted: &OwnedFd, access: MountFlags) -> Result<(), Errno> {
        // The kernel refuses to lift this where the machine has set it.
        let runs_nothing = fstatvfs(mounted)?.f_flag.contains(StatVfsMountFlags::NOEXEC);
        let kept = if runs_nothing { MountFlags::NOEXEC } else { MountFlags::empty() };
        mount_remount(
            name(mounted),
            MountFlags::BIND | MountFlags::NOSUID | MountFlags::NODEV | kept | access,
            "",
        )
    }
}

/// Never called, because the sandbox starts only on Linux.
#[cfg(not(target_os = "linux"))]
mod linux {
    pub(super) fn mount_all(_: &[super::Step]) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}
