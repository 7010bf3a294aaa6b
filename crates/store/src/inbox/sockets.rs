//! The Unix sockets by which proxies and approvers find each other. A refused connection means that the
//! socket's process has ended.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::config::Home;
use crate::files;

/// What a socket's address can hold on every platform.
const LONGEST_ADDRESS: usize = 100;
const LONGEST_LINE: u64 = 64 << 20;

pub(super) type Connection = BufReader<UnixStream>;

/// The sockets of all proxies, or of all approvers.
#[derive(Debug, Clone)]
pub(super) struct Sockets {
    pub(super) folder: PathBuf,
}

/// Removes a socket's file when dropped.
#[derive(Debug)]
pub(super) struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

impl Sockets {
    pub(super) fn of_proxies(home: &Home) -> Self {
        Self { folder: home.inbox_dir().join("proxies") }
    }

    pub(super) fn of_approvers(home: &Home) -> Self {
        Self { folder: home.inbox_dir().join("approvers") }
    }

    pub(super) fn listen(&self, name: &str) -> io::Result<(UnixListener, SocketFile)> {
        self.folder.parent().map_or(Ok(()), files::claim_folder)?;
        files::create_private_folder(&self.folder)?;
        // Between binding and listening a socket refuses connections and would be removed, so it starts hidden.
        let hidden = format!(".{name}");
        let (address, _folder) = self.address(&hidden)?;
        let listener = UnixListener::bind(address)?;
        let path = self.folder.join(name);
        std::fs::rename(self.folder.join(hidden), &path)?;
        Ok((listener, SocketFile(path)))
    }

    pub(super) fn names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.retain(|name| is_name(name));
        names.sort();
        names
    }

    /// `None` if its process has gone.
    pub(super) async fn connect(&self, name: &str) -> io::Result<Option<Connection>> {
        if !is_name(name) || !self.folder.join(name).try_exists()? {
            return Ok(None);
        }
        let (address, _folder) = self.address(name)?;
        match UnixStream::connect(address).await {
            Ok(stream) => Ok(Some(BufReader::new(stream))),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                self.remove(name);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub(super) fn remove(&self, name: &str) {
        if is_name(name) {
            drop(SocketFile(self.folder.join(name)));
        }
    }

    /// A path short enough for a socket. A deep folder is reached through a descriptor, which must stay open.
    fn address(&self, name: &str) -> io::Result<(PathBuf, Option<File>)> {
        let path = self.folder.join(name);
        if path.as_os_str().len() <= LONGEST_ADDRESS || !cfg!(target_os = "linux") {
            return Ok((path, None));
        }
        let folder = File::open(&self.folder)?;
        Ok((Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name), Some(folder)))
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// Waits out a shortage of descriptors, during which accepting fails at once.
pub(super) async fn accept(listener: &UnixListener) -> Connection {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return BufReader::new(stream),
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
        }
    }
}

pub(super) async fn send(connection: &mut Connection, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    connection.write_all(&line).await
}

pub(super) async fn receive<T: DeserializeOwned>(connection: &mut Connection) -> io::Result<T> {
    let mut line = Vec::new();
    connection.take(LONGEST_LINE).read_until(b'\n', &mut line).await?;
    Ok(serde_json::from_slice(&line)?)
}
