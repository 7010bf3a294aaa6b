//! The thin relay that an agent starts in place of an MCP server, and the socket that it connects to.
//!
//! A relay first sends the number of its server, as four bytes. From then on it only copies.

use std::io::{self, Write};
use std::net::Shutdown;
use std::path::{Path, PathBuf};

use tokio::io::AsyncReadExt;
use tokio::net::UnixListener;

use super::{Pipes, copy};

#[derive(Debug)]
pub(crate) struct RelaySocket {
    listener: UnixListener,
    path: PathBuf,
}

impl RelaySocket {
    /// `folder` must be open to this user alone.
    pub(crate) fn bind(folder: &Path) -> io::Result<Self> {
        let path = folder.join("relay");
        Ok(Self { listener: UnixListener::bind(&path)?, path })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Calls `connected` with the server's number and the stream of each relay.
    pub(crate) async fn serve(self, connected: impl Fn(u32, Pipes) + Clone + Send + 'static) {
        while let Ok((mut stream, _)) = self.listener.accept().await {
            let connected = connected.clone();
            tokio::spawn(async move {
                if let Ok(server) = stream.read_u32().await {
                    let (reader, writer) = stream.into_split();
                    connected(server, Pipes { reader: Box::new(reader), writer: Box::new(writer) });
                }
            });
        }
    }
}

/// Joins this process's stdio to the proxy, until the proxy hangs up.
pub(crate) fn run_relay(socket: &Path, server: u32) -> io::Result<()> {
    let mut from_proxy = std::os::unix::net::UnixStream::connect(socket)?;
    let mut to_proxy = from_proxy.try_clone()?;
    to_proxy.write_all(&server.to_be_bytes())?;
    std::thread::spawn(move || {
        let _ = copy(&mut io::stdin().lock(), &mut to_proxy);
        to_proxy.shutdown(Shutdown::Write)
    });
    copy(&mut from_proxy, &mut io::stdout().lock())
}
