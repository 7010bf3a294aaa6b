//! One peer's two directions, read and written without ever blocking.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::time::Instant;

use countersign_protocol::wire::{Line, Splitter};

/// A peer is not read while its backlog is larger than this.
const MOST_OWED: usize = 1024 * 1024;
/// Shorter lines are copied together, so that many take one system call.
const WORTH_COPYING: usize = 16 * 1024;

pub(crate) struct Pipes {
    pub(crate) reader: Box<dyn AsyncRead + Send + Unpin>,
    pub(crate) writer: Box<dyn AsyncWrite + Send + Unpin>,
}

/// Counts the unwritten bytes that one peer's messages caused, whichever streams they wait in.
#[derive(Debug, Clone, Default)]
pub(crate) struct Backlog(Arc<AtomicUsize>);

struct Charge(Backlog, usize);

impl Charge {
    fn new(backlog: &Backlog, size: usize) -> Self {
        backlog.0.fetch_add(size, Ordering::Relaxed);
        Self(backlog.clone(), size)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

pub(crate) struct Stream {
    reader: Option<Box<dyn AsyncRead + Send + Unpin>>,
    writer: Option<Box<dyn AsyncWrite + Send + Unpin>>,
    splitter: Splitter,
    backlog: Backlog,
    gathered: BytesMut,
    queue: VecDeque<(Bytes, Charge)>,
    /// The bytes in `queue`.
    queued: usize,
    /// Since when the peer has taken none of them.
    blocked_since: Option<Instant>,
    closing: bool,
}

impl Stream {
    pub(crate) fn new(pipes: Pipes, message_size: usize) -> Self {
        Self {
            reader: Some(pipes.reader),
            writer: Some(pipes.writer),
            splitter: Splitter::new(message_size),
            backlog: Backlog::default(),
            gathered: BytesMut::new(),
            queue: VecDeque::new(),
            queued: 0,
            blocked_since: None,
            closing: false,
        }
    }

    pub(crate) fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    pub(crate) fn is_open(&self) -> bool {
        self.reader.is_some()
    }

    /// Whether a slow reader elsewhere holds this peer back.
    pub(crate) fn is_held_back(&self) -> bool {
        self.backlog.0.load(Ordering::Relaxed) > MOST_OWED
    }

    /// Reads once. After the end of the stream, or an error, it is no longer open.
    pub(crate) fn poll_read(&mut self, context: &mut Context) -> Poll<()> {
        let Some(reader) = &mut self.reader else { return Poll::Pending };
        if !matches!(ready!(pin!(reader.read_buf(self.splitter.space())).poll(context)), Ok(1..)) {
            self.stop_reading();
        }
        Poll::Ready(())
    }

    pub(crate) fn stop_reading(&mut self) {
        self.reader = None;
        self.splitter.finish();
    }

    pub(crate) fn next_line(&mut self) -> Option<Line> {
        self.splitter.next_line()
    }

    /// Adds a line. It is not written until [`Self::charge`] has been called.
    pub(crate) fn push(&mut self, line: Bytes, cause: &Backlog) {
        if self.writer.is_none() {
            return;
        }
        if line.len() < WORTH_COPYING {
            self.gathered.extend_from_slice(&line);
        } else {
            self.charge(cause);
            self.enqueue(line, cause);
        }
        self.gathered.extend_from_slice(b"\n");
    }

    /// Queues the lines pushed so far, and adds them to the backlog of the peer that caused them.
    pub(crate) fn charge(&mut self, cause: &Backlog) {
        if !self.gathered.is_empty() {
            let lines = self.gathered.split().freeze();
            self.enqueue(lines, cause);
        }
    }

    fn enqueue(&mut self, bytes: Bytes, cause: &Backlog) {
        self.queued += bytes.len();
        let charge = Charge::new(cause, bytes.len());
        self.queue.push_back((bytes, charge));
    }

    pub(crate) fn queued(&self) -> usize {
        self.queued
    }

    /// Since when the peer has read nothing, if enough waits for it to hold another back.
    pub(crate) fn stalled_since(&self) -> Option<Instant> {
        self.blocked_since.filter(|_| self.queued > MOST_OWED)
    }

    pub(crate) fn forgive_stall(&mut self) {
        self.blocked_since = None;
    }

    /// Drops both directions, and whatever waits in them.
    pub(crate) fn abandon(&mut self) {
        (self.reader, self.writer) = (None, None);
        self.clear_queue();
    }

    fn clear_queue(&mut self) {
        (self.queue, self.queued, self.blocked_since) = Default::default();
    }

    /// Ends the peer's input once all that is queued has been written.
    pub(crate) fn close(&mut self) {
        self.closing = true;
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.queue.is_empty()
    }

    /// Writes what it can. After an error, nothing more is queued.
    pub(crate) fn poll_write(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        let written = ready!(self.write_queue(context));
        if written.is_err() || self.closing {
            if let Some(mut writer) = self.writer.take() {
                // Dropping is what closes a pipe. A socket needs this too, and neither has to wait.
                let _ = Pin::new(&mut writer).poll_shutdown(context);
            }
            self.clear_queue();
        }
        Poll::Ready(written)
    }

    fn write_queue(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        while let Some(writer) = self.writer.as_mut().filter(|_| !self.queue.is_empty()) {
            let mut slices = [IoSlice::new(&[]); 16];
            let count = slices
                .iter_mut()
                .zip(&self.queue)
                .map(|(slice, (bytes, _))| *slice = IoSlice::new(bytes))
                .count();
            let Poll::Ready(written) = Pin::new(writer).poll_write_vectored(context, &slices[..count]) else {
                self.blocked_since.get_or_insert_with(Instant::now);
                return Poll::Pending;
            };
            let mut written = written?;
            self.blocked_since = None;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            while let Some((bytes, charge)) = self.queue.pop_front_if(|(bytes, _)| bytes.len() <= written) {
                self.queued -= charge.1;
                written -= bytes.len();
            }
            if let Some((bytes, _)) = self.queue.front_mut() {
                bytes.advance(written);
            }
        }
        Poll::Ready(Ok(()))
    }
}
