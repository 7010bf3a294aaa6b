//! Starts one child in the sandbox: bubblewrap, the user namespace, and the sandbox's first program.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;

use super::egress::{self, Report};
use super::handover::{self, Handover};
use super::live::Live;
use super::{BLANK, CONTROL, Sandbox, SandboxError, Terminal, bubblewrap, failed_at, terminal};

/// Numbers the files of each child of the run.
static CHILDREN: AtomicU64 = AtomicU64::new(1);

/// What the proxy has to do for a child once that has been started.
#[derive(Debug)]
pub(crate) struct Startup {
    handover: UnixListener,
    /// Bubblewrap names its process on the first, and waits on the second until that has its users.
    pipes: (pipe::Receiver, pipe::Sender),
    /// Bubblewrap does not make all of its mounts.
    is_unfinished: bool,
    live: Arc<Live>,
    forwarded: Vec<(String, u16)>,
}

impl Sandbox {
    /// The command that runs `child` in the sandbox. It waits for the `Startup`, if there is one.
    pub(crate) fn wrap(
        &self,
        child: &Command,
        wanted: Terminal,
    ) -> Result<(Command, Option<Startup>), SandboxError> {
        let terminal = if terminal::can_be_shared() { wanted } else { Terminal::Detached };
        let mounts = self.layout.mounts()?;
        let early = self.early(&mounts)?;
        let is_unfinished = early.list.len() < mounts.list.len();
        let options =
            bubblewrap::arguments(&early, &self.folder.join(BLANK), self.network.is_some(), terminal);
        let number = CHILDREN.fetch_add(1, Ordering::Relaxed);
        let (mut command, startup) = match &self.countersign {
            Some(countersign) => {
                let (mut command, pipes) =
                    self.held_bubblewrap(countersign, number, terminal).map_err(failed_at(&self.folder))?;
                let socket = self.folder.join(format!("handover{number}"));
                let handover = UnixListener::bind(&socket).map_err(failed_at(&socket))?;
                command.args(options).arg(countersign).arg("confined").arg("--handover").arg(socket);
                let forwarded = self.network.as_ref().map(|network| egress::prepare(network, &mut command));
                command.arg("--");
                self.live.want(mounts.list);
                let (live, forwarded) = (self.live.clone(), forwarded.unwrap_or_default());
                (command, Some(Startup { handover, pipes, is_unfinished, live, forwarded }))
            }
            None => {
                let mut command = Command::new(&self.bubblewrap);
                command.args(options);
                (command, None)
            }
        };
        command.envs(child.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.envs(self.variables.iter().cloned());
        if self.countersign.is_some() {
            super::shims::put_on_path(&self.folder, &mut command);
        }
        if let Some(folder) = child.get_current_dir() {
            command.current_dir(folder);
        }
        command.arg(child.get_program()).args(child.get_args());
        Ok((command, startup))
    }

    /// Left to itself, bubblewrap puts the child in a second user namespace, from which no mount can be added. So it
    /// is held until the proxy has mapped the user.
    fn held_bubblewrap(
        &self,
        countersign: &Path,
        number: u64,
        terminal: Terminal,
    ) -> io::Result<(Command, (pipe::Receiver, pipe::Sender))> {
        let [info, block] =
            ["info", "block"].map(|name| self.folder.join(CONTROL).join(format!("{name}{number}")));
        for path in [&info, &block] {
            make_pipe(path)?;
        }
        let pipes = open_pipes(&info, &block)?;
        let mut files = vec![("--info-fd", info), ("--userns-block-fd", block)];
        let mut command = Command::new(countersign);
        if terminal == Terminal::Shared {
            files.push(("--seccomp", terminal::write_filter(&self.folder)?));
            // Ctrl-C reaches the whole job, and would end bubblewrap. Safe Rust cannot make a child ignore a signal.
            command = Command::new("/bin/sh");
            command.args(["-c", r#"trap '' INT QUIT; exec "$0" "$@""#]).arg(countersign);
        }
        command.arg("with-files");
        for (option, path) in files {
            command.arg("--file").arg(option).arg(path);
        }
        command.arg("--").arg(&self.bubblewrap);
        Ok((command, pipes))
    }
}

/// Becomes `program`, with each of `files` open and named by its option. Only a process with no other children can
/// let one inherit a file without giving it to them all.
pub(crate) fn exec_with_files(
    files: &[OsString],
    program: &OsStr,
    arguments: &[OsString],
) -> io::Result<Infallible> {
    let (mut command, mut open) = (Command::new(program), Vec::new());
    for pair in files.chunks_exact(2) {
        let is_output = pair[0] == "--info-fd";
        let file = File::options().read(!is_output).write(is_output).open(&pair[1])?;
        rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty())?;
        command.arg(&pair[0]).arg(file.as_raw_fd().to_string());
        open.push(file);
    }
    Err(command.args(arguments).exec())
}

#[cfg(target_os = "linux")]
fn make_pipe(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::mkfifoat(rustix::fs::CWD, path, rustix::fs::Mode::RUSR | rustix::fs::Mode::WUSR)?)
}

/// Never called, because the sandbox starts only on Linux.
#[cfg(not(target_os = "linux"))]
fn make_pipe(_: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Each is opened for reading and writing, so that nobody waits for the other end.
fn open_pipes(info: &Path, block: &Path) -> io::Result<(pipe::Receiver, pipe::Sender)> {
    let open = |path| File::options().read(true).write(true).open(path);
    Ok((pipe::Receiver::from_file(open(info)?)?, pipe::Sender::from_file(open(block)?)?))
}

impl Startup {
    /// Finishes the sandbox, and then serves the child's connections.
    pub(crate) async fn serve(self, report: impl Report) -> io::Result<()> {
        let Self { handover, pipes: (mut info, mut block), is_unfinished, live, forwarded } = self;
        let mut accepting = std::pin::pin!(Handover::accept(handover));
        let (process, handover) = tokio::select! {
            process = map_user(&mut info) => {
                block.write_all(b"1").await?;
                (Some(process?), accepting.await?)
            }
            // A program that stands in for bubblewrap may not name its process.
            handover = &mut accepting => (None, handover?),
        };
        let listeners = handover.listeners().await?;
        let mounted = match process {
            Some(process) => tokio::task::spawn_blocking(move || live.add_child(&process)).await?,
            None if is_unfinished => {
                Err(SandboxError::Mount(io::Error::other("bubblewrap did not name its process")))
            }
            None => {
                live.add_unknown_child();
                Ok(())
            }
        };
        handover.finish(mounted.map_err(|error| error.to_string())).await?;
        egress::serve(listeners, &forwarded, report)
    }
}

/// Gives the sandbox's user namespace the user's own ids. Returns the folder of its first process.
async fn map_user(info: &mut pipe::Receiver) -> io::Result<PathBuf> {
    let mut text = Vec::new();
    let about: serde_json::Value = loop {
        info.read_buf(&mut text).await?;
        match serde_json::from_slice(&text) {
            Err(error) if error.is_eof() => {}
            whole => break whole?,
        }
    };
    let process = PathBuf::from(format!("/proc/{}", about["child-pid"]));
    let (user, group) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    std::fs::write(process.join("uid_map"), format!("{user} {user} 1"))?;
    std::fs::write(process.join("setgroups"), "deny")?;
    std::fs::write(process.join("gid_map"), format!("{group} {group} 1"))?;
    Ok(process)
}

/// Runs inside the sandbox and becomes `child`. It returns only if it fails.
pub(crate) fn enter(
    handover: &Path,
    forwarded: Option<&[String]>,
    mut child: Command,
) -> io::Result<Infallible> {
    let listeners = forwarded.map(|ports| egress::open_ports(ports, &mut child)).transpose()?;
    handover::offer(handover, &listeners.unwrap_or_default())?;
    // A mount may have been put over the folder since it was entered.
    if let Ok(folder) = std::env::current_dir() {
        child.current_dir(folder);
    }
    terminal::restore_signal_keys()?;
    Err(child.exec())
}
