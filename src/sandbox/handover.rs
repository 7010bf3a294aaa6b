//! How the proxy and the sandbox's first program meet, before that becomes the child.
//!
//! The program opens ports in the child's network namespace and passes the listening sockets out. The proxy adds the
//! mounts that bubblewrap has not made, and then lets it go on. No process stays in between.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use tokio::io::{AsyncWriteExt, Interest};

const SPACE: usize = rustix::cmsg_space!(ScmRights(1));
/// Any other answer is the reason why the child must not start.
const GO_ON: &str = "go on";

/// Runs inside the sandbox. Returns once the proxy has finished the sandbox.
pub(super) fn offer(socket: &Path, listeners: &[TcpListener]) -> io::Result<()> {
    let mut proxy = UnixStream::connect(socket)?;
    // A byte that comes without a socket ends the list.
    for listener in listeners.iter().map(Some).chain([None]) {
        let (mut space, sockets) =
            ([MaybeUninit::uninit(); SPACE], Vec::from_iter(listener.map(AsFd::as_fd)));
        let mut attached = SendAncillaryBuffer::new(&mut space);
        if !sockets.is_empty() {
            attached.push(SendAncillaryMessage::ScmRights(&sockets));
        }
        rustix::net::sendmsg(&proxy, &[IoSlice::new(&[0])], &mut attached, SendFlags::empty())?;
    }
    let mut answer = String::new();
    proxy.read_to_string(&mut answer)?;
    match answer.as_str() {
        GO_ON => Ok(()),
        "" => Err(io::Error::other("the proxy has gone")),
        _ => Err(io::Error::other(answer)),
    }
}

/// The proxy's end, while the program waits.
pub(super) struct Handover(tokio::net::UnixStream);

impl Handover {
    pub(super) async fn accept(listener: UnixListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self(tokio::net::UnixListener::from_std(listener)?.accept().await?.0))
    }

    pub(super) async fn listeners(&self) -> io::Result<Vec<tokio::net::TcpListener>> {
        let read = || {
            let mut space = [MaybeUninit::uninit(); SPACE];
            let mut attached = RecvAncillaryBuffer::new(&mut space);
            rustix::net::recvmsg(
                &self.0,
                &mut [IoSliceMut::new(&mut [0])],
                &mut attached,
                RecvFlags::empty(),
            )?;
            Ok(attached.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
                _ => None,
            }))
        };
        let mut listeners = Vec::new();
        while let Some(socket) = self.0.async_io(Interest::READABLE, read).await? {
            let listener = TcpListener::from(socket);
            fcntl_setfd(&listener, FdFlags::CLOEXEC)?;
            listener.set_nonblocking(true)?;
            listeners.push(tokio::net::TcpListener::from_std(listener)?);
        }
        Ok(listeners)
    }

    pub(super) async fn finish(mut self, outcome: Result<(), String>) -> io::Result<()> {
        self.0.write_all(outcome.as_ref().err().map_or(GO_ON, String::as_str).as_bytes()).await
    }
}
