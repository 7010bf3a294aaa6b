//! This process's standard input and output, as streams that never block.
//!
//! Pipes and sockets are polled directly, which is five times as fast as going through a thread. Files and
//! terminals cannot be polled, so for them a thread copies to or from a pipe.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use tokio::net::unix::pipe;

use super::Pipes;
use super::pipe::PipeReader;

/// Restores the descriptors' flags when dropped. Drop the pipes first.
#[derive(Debug, Default)]
pub(crate) struct Stdio {
    /// Other processes share these descriptors, and expect them to block.
    flags: Vec<(OwnedFd, OFlags)>,
    output_thread: Option<JoinHandle<()>>,
}

impl Stdio {
    pub(crate) fn open() -> io::Result<(Self, Pipes)> {
        let mut stdio = Self::default();
        let (mut input, mut output) = (duplicate(io::stdin())?, duplicate(io::stdout())?);
        let reader = if is_pollable(&input)? {
            stdio.unblock(input)?
        } else {
            let (reader, mut writer) = io::pipe()?;
            std::thread::spawn(move || super::copy(&mut input, &mut writer));
            unblocked(reader.into())?
        };
        let writer = if is_pollable(&output)? {
            stdio.unblock(output)?
        } else {
            let (mut reader, writer) = io::pipe()?;
            stdio.output_thread =
                Some(std::thread::spawn(move || drop(super::copy(&mut reader, &mut output))));
            unblocked(writer.into())?
        };
        // Reading and writing a socket is no different from a pipe.
        let reader = Box::new(PipeReader(pipe::Receiver::from_owned_fd_unchecked(reader)?));
        let writer = Box::new(pipe::Sender::from_owned_fd_unchecked(writer)?);
        Ok((stdio, Pipes { reader, writer }))
    }

    fn unblock(&mut self, file: File) -> io::Result<OwnedFd> {
        self.flags.push((file.try_clone()?.into(), rustix::fs::fcntl_getfl(&file)?));
        unblocked(file.into())
    }
}

/// Whether standard input has no writer left, even if some of it is still unread.
pub(crate) fn has_input_hung_up() -> bool {
    let input = io::stdin();
    let mut polled = [PollFd::new(&input, PollFlags::IN)];
    poll(&mut polled, Some(&Timespec::default())).is_ok() && polled[0].revents().contains(PollFlags::HUP)
}

fn duplicate(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

fn is_pollable(file: &File) -> io::Result<bool> {
    let kind = file.metadata()?.file_type();
    Ok(kind.is_fifo() || kind.is_socket())
}

fn unblocked(descriptor: OwnedFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&descriptor, true)?;
    Ok(descriptor)
}

impl Drop for Stdio {
    fn drop(&mut self) {
        // Restored in reverse order, since input and output may be the same socket.
        for (descriptor, flags) in self.flags.drain(..).rev() {
            let _ = rustix::fs::fcntl_setfl(descriptor, flags);
        }
        if let Some(thread) = self.output_thread.take() {
            let _ = thread.join();
        }
    }
}
