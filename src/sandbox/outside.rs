//! `countersign outside`, by which a confined agent asks for one command to be run outside the sandbox.
//!
//! The request is a line of JSON. The answer is pieces of output, each after its length in four bytes, then a length
//! of zero and the exit status in one byte.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::oneshot;

use super::egress::{Report, next_number};
use crate::transport::{Child, exit_code};
use countersign_policy::policy::Policy;
use countersign_protocol::vocabulary::Connection;

/// In the sandbox, it names the socket.
pub(crate) const SOCKET_VARIABLE: &str = "COUNTERSIGN_OUTSIDE";
/// As a shell exits when it cannot run a command.
const REFUSED: u8 = 126;
const LONGEST_REQUEST: u64 = 2 << 20;

#[derive(Debug, Serialize, Deserialize)]
struct Request {
    command: String,
    folder: PathBuf,
}

/// Runs inside the sandbox. Prints the command's output, and returns its exit status.
pub(crate) fn request(socket: &Path, command: String) -> io::Result<u8> {
    let mut proxy = std::os::unix::net::UnixStream::connect(socket)?;
    writeln!(proxy, "{}", serde_json::to_string(&Request { command, folder: std::env::current_dir()? })?)?;
    loop {
        let mut length = [0; 4];
        proxy.read_exact(&mut length)?;
        let mut piece = vec![0; u32::from_be_bytes(length).max(1) as usize];
        proxy.read_exact(&mut piece)?;
        if let ([0, 0, 0, 0], &[status]) = (length, piece.as_slice()) {
            return Ok(status);
        }
        io::stdout().write_all(&piece).and_then(|()| io::stdout().flush())?;
    }
}

pub(super) fn listen(socket: &Path, report: impl Report) -> io::Result<()> {
    crate::transport::accept_all(socket, move |stream| drop(tokio::spawn(serve(stream, report.clone()))))
}

async fn serve(stream: UnixStream, report: impl Report) -> io::Result<()> {
    let (asker, mut answer) = stream.into_split();
    let (mut asker, mut line) = (BufReader::new(asker.take(LONGEST_REQUEST)), String::new());
    asker.read_line(&mut line).await?;
    let Request { command, folder } = serde_json::from_str(&line)?;
    let (folder, connection) = (folder.canonicalize()?, next_number());
    // The journal could not hold another.
    folder.to_str().ok_or(io::ErrorKind::InvalidFilename)?;
    let (decided, verdict) = oneshot::channel();
    report(
        Connection::Command { connection, command: command.clone(), folder: folder.clone() },
        Some(decided),
    );
    let mut hung_up = std::pin::pin!(asker.read_u8());
    let verdict = tokio::select! {
        biased;
        verdict = verdict => verdict.map_err(io::Error::other)?,
        _ = &mut hung_up => {
            report(Connection::Abandoned { connection }, None);
            return Ok(());
        }
    };
    let status = match verdict {
        Err(refusal) => {
            send(&mut answer, format!("{}\n", refusal.text()).as_bytes()).await.map(|()| REFUSED)?
        }
        Ok((id, policy)) => {
            let (child, mut pipes, exit) =
                Child::start(shell(&command, &folder, &policy)).map_err(io::Error::other)?;
            let (exit, mut piece) = (tokio::spawn(exit), vec![0; 16 * 1024]);
            loop {
                let count = tokio::select! {
                    count = pipes.reader.read(&mut piece) => count.unwrap_or_default(),
                    _ = &mut hung_up => break child.stop(Signal::TERM, Duration::ZERO),
                };
                if count == 0 {
                    break;
                } else if send(&mut answer, &piece[..count]).await.is_err() {
                    break child.stop(Signal::TERM, Duration::ZERO);
                }
            }
            let status = exit_code(exit.await??);
            report(Connection::Exited { id, status }, None);
            status
        }
    };
    answer.write_all(&[0, 0, 0, 0, status]).await
}

async fn send(answer: &mut OwnedWriteHalf, piece: &[u8]) -> io::Result<()> {
    answer.write_u32(piece.len() as u32).await?;
    answer.write_all(piece).await
}

/// It has the proxy's environment. Variables of the child's could change what the approved words do.
fn shell(command: &str, folder: &Path, policy: &Policy) -> Command {
    let program = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#"exec "$0" -c -- "$1" </dev/null 2>&1"#, program, command]).current_dir(folder);
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|name| policy.settings().withholds(name)) {
        shell.env_remove(name);
    }
    shell.env("GIT_TERMINAL_PROMPT", "0");
    shell
}
