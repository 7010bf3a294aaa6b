//! How an installed hook reaches the proxy of its session, and starts it if there is none.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;

use super::hook::Failure;
use countersign_policy::digest::sha256;
use countersign_protocol::agents::HookEvent;
use countersign_store::config::Home;
use countersign_store::files;

#[derive(Deserialize)]
struct Whereabouts {
    session_id: String,
    cwd: PathBuf,
}

/// `input` is what the agent gave the hook.
pub(super) fn connect(agent: &str, event: HookEvent, input: &[u8]) -> Result<UnixStream, Failure> {
    let cannot_start = |why: &dyn std::fmt::Display| {
        Failure::Refused(format!("Countersign cannot start, so nothing may run. {}", why.to_string().trim()))
    };
    let Whereabouts { session_id, cwd } =
        serde_json::from_str(&String::from_utf8_lossy(input)).map_err(|cause| cannot_start(&cause))?;
    let folder = sockets_folder(&Home::locate().map_err(|cause| cannot_start(&cause))?)?;
    let socket = folder.join(hex::encode(&sha256(format!("{agent} {session_id}"))[..12]));
    if let Ok(stream) = UnixStream::connect(&socket) {
        return Ok(stream);
    }
    if event == HookEvent::SessionEnd {
        return Err(Failure::Gone(io::ErrorKind::NotFound.into()));
    }
    // A session's hooks may run side by side, and only one should start the proxy. A suspended one stops nobody.
    let lock = File::open(&folder)?;
    let _ = files::lock_within(&lock, files::LOCK_PATIENCE);
    UnixStream::connect(&socket).or_else(|_| {
        // Claude's `cwd` follows its shell, and may have left the project's top.
        let workspace =
            std::env::var_os("CLAUDE_PROJECT_DIR").filter(|_| agent == "claude").map_or(cwd, PathBuf::from);
        let said = start(agent, &workspace, &socket)?;
        UnixStream::connect(&socket).map_err(|_| cannot_start(&said))
    })
}

/// It lies in the state folder, which no call may change, unless that is too deep for a socket's address.
fn sockets_folder(home: &Home) -> io::Result<PathBuf> {
    const LONGEST_FOLDER: usize = 75;
    let folder = files::shallow(home.state_dir().join("hooks"), LONGEST_FOLDER);
    files::claim_folder(&folder).map(|()| folder)
}

/// Returns what the proxy said before it was ready, or gave up.
fn start(agent: &str, workspace: &Path, socket: &Path) -> io::Result<String> {
    let _ = std::fs::remove_file(socket);
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["hooks", "session", agent]).args([workspace, socket]).process_group(0);
    let mut proxy = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let mut said = String::new();
    proxy.stderr.take().map(|mut errors| errors.read_to_string(&mut said)).transpose()?;
    Ok(said)
}
