//! The streams between an HTTP adapter and the proxy.

use std::io;

use bytes::{Buf, Bytes};
use futures::{SinkExt, StreamExt, channel, stream};
use tokio::sync::mpsc;
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

use crate::transport::Pipes;
use countersign_protocol::wire;

const MOST_LINES_QUEUED: usize = 8;

/// Takes lines without their line feed. The proxy's input ends when the last clone is dropped.
pub(super) type ToProxy = mpsc::Sender<Bytes>;

/// Holds no buffer between lines, which saves memory when there are hundreds of sessions.
pub(super) struct FromProxy {
    written: channel::mpsc::Receiver<Bytes>,
    unread: Bytes,
    begun: Vec<u8>,
}

impl FromProxy {
    /// Safe to cancel.
    pub(super) async fn next(&mut self) -> Option<Bytes> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread) {
                self.begun.extend_from_slice(&self.unread.split_to(end));
                self.unread.advance(1);
                return Some(std::mem::take(&mut self.begun).into());
            }
            self.begun.extend_from_slice(&std::mem::take(&mut self.unread));
            self.unread = self.written.next().await?;
        }
    }
}

/// Returns the proxy's pipes, and the adapter's sending and receiving halves.
pub(super) fn join() -> (Pipes, ToProxy, FromProxy) {
    let (to_proxy, mut queued) = mpsc::channel(MOST_LINES_QUEUED);
    let lines = stream::poll_fn(move |context| queued.poll_recv(context));
    let pieces = lines.flat_map(|line| stream::iter([line, Bytes::from_static(b"\n")].map(io::Result::Ok)));
    let (sink, written) = channel::mpsc::channel(1);
    let writer = SinkWriter::new(CopyToBytes::new(sink.sink_map_err(io::Error::other)));
    let pipes = Pipes { reader: Box::new(StreamReader::new(pieces)), writer: Box::new(writer) };
    (pipes, to_proxy, FromProxy { written, unread: Bytes::new(), begun: Vec::new() })
}

/// `json` as UTF-8 on one line. Line breaks become tabs, which JSON allows in exactly the same places.
pub(super) fn flattened(json: &Bytes) -> Bytes {
    let mended = wire::mend_bytes(json);
    let json = mended.as_ref().unwrap_or(json);
    let text = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json).trim_ascii();
    match memchr::memchr2(b'\n', b'\r', text) {
        None => json.slice_ref(text),
        Some(_) => {
            text.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b'\t' } else { byte }).collect()
        }
    }
}

/// The one message in `json`, or each member of a batch, as lines.
pub(super) fn messages(json: &Bytes) -> Vec<Bytes> {
    let line = flattened(json);
    wire::batch_members(&line).unwrap_or_else(|| vec![line])
}
