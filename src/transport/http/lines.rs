//! The streams between an HTTP adapter and the proxy.

use std::io;

use bytes::Bytes;
use futures::{StreamExt, stream};
use tokio::io::{AsyncBufReadExt, BufReader, DuplexStream, Split};
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;

use crate::transport::Pipes;
use crate::wire;

const MOST_LINES_QUEUED: usize = 8;
const MOST_BYTES_QUEUED: usize = 64 * 1024;

/// Takes lines without their line feed. The proxy's input ends when the last clone is dropped.
pub(super) type ToProxy = mpsc::Sender<Bytes>;

pub(super) struct FromProxy(Split<BufReader<DuplexStream>>);

impl FromProxy {
    /// Safe to cancel.
    pub(super) async fn next(&mut self) -> Option<Bytes> {
        self.0.next_segment().await.ok().flatten().map(Bytes::from)
    }
}

/// The proxy's end, and the adapter's two.
pub(super) fn join() -> (Pipes, ToProxy, FromProxy) {
    let (to_proxy, mut queued) = mpsc::channel(MOST_LINES_QUEUED);
    let lines = stream::poll_fn(move |context| queued.poll_recv(context));
    let pieces = lines.flat_map(|line| stream::iter([line, Bytes::from_static(b"\n")].map(io::Result::Ok)));
    let (writer, reader) = tokio::io::duplex(MOST_BYTES_QUEUED);
    let pipes = Pipes { reader: Box::new(StreamReader::new(pieces)), writer: Box::new(writer) };
    (pipes, to_proxy, FromProxy(BufReader::new(reader).split(b'\n')))
}

/// `json` on one line. A tab is valid just where a line break is, so neither meaning nor faults change.
pub(super) fn flattened(json: &Bytes) -> Bytes {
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
