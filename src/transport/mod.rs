//! Where bytes come from and go to: this process's stdio, child processes, and the sockets of relays and hooks.

mod child;
mod foreground;
pub(crate) mod hook;
pub(crate) mod http;
mod installed_hook;
mod pipe;
mod relay;
pub(crate) mod shell;
mod stderr;
mod stdio;
mod stream;

use std::io::{self, Read, Write};

pub(crate) use child::{Child, StartError, describe_exit, exit_code};
pub(crate) use http::{Listen, Listener, Login, NoClient, Remotes, SILENCE_TIME, SignIn};
pub(crate) use relay::{RelaySocket, run_relay};
pub(crate) use stderr::{Stderr, warn};
pub(crate) use stdio::{Stdio, has_input_hung_up};
pub(crate) use stream::{Backlog, Pipes, Stream};

/// Behind `dyn`, `io::copy` cannot use `splice`, which holds a pipe's lock while it waits and so stalls its reader.
fn copy(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<()> {
    io::copy(from, to).map(drop)
}

/// Listens at `socket` until the run ends.
pub(crate) fn accept_all(
    socket: &std::path::Path,
    connected: impl Fn(tokio::net::UnixStream) + Send + 'static,
) -> io::Result<()> {
    let listener = tokio::net::UnixListener::bind(socket)?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => connected(stream),
                // No file descriptor may be free until some stream has ended.
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            }
        }
    });
    Ok(())
}
