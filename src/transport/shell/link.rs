//! The socket over which a shell's wrapper has pieces of output masked.
//!
//! A request is one byte for its kind, a length of four bytes and the output. The answer is one byte, and after `MASKED` a text like that.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;

pub(super) const LARGEST_PIECE: usize = 1 << 20;

const NEVER_MASKED: u8 = 0;
const UNCHANGED: u8 = 1;
const MASKED: u8 = 2;

const OUTPUT: u8 = 0;
const SUCCEEDED: u8 = 1;
const FAILED: u8 = 2;

#[derive(Debug)]
pub(crate) enum Piece {
    Output(Vec<u8>),
    /// The command has ended, and this was the last of its output. The answer is a note to print after that.
    End {
        tail: Vec<u8>,
        has_failed: bool,
    },
}

#[derive(Debug, PartialEq)]
pub(crate) enum Output {
    /// The proxy has no use for any output.
    NeverMasked,
    Unchanged,
    Masked(Vec<u8>),
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub(super) struct Link(UnixStream);

impl Link {
    pub(super) fn connect(socket: &Path) -> io::Result<Self> {
        UnixStream::connect(socket).map(Self)
    }

    pub(super) fn mask(&mut self, piece: &[u8]) -> io::Result<Output> {
        self.ask(OUTPUT, piece)
    }

    pub(super) fn end(&mut self, tail: &[u8], has_failed: bool) -> io::Result<Output> {
        self.ask(if has_failed { FAILED } else { SUCCEEDED }, tail)
    }

    fn ask(&mut self, kind: u8, piece: &[u8]) -> io::Result<Output> {
        self.0.write_all(&[vec![kind], with_length(piece)].concat())?;
        let (mut answer, mut length) = ([0], [0; 4]);
        self.0.read_exact(&mut answer)?;
        match answer {
            [NEVER_MASKED] => return Ok(Output::NeverMasked),
            [UNCHANGED] => return Ok(Output::Unchanged),
            _ => self.0.read_exact(&mut length)?,
        }
        let mut masked = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut masked).map(|()| Output::Masked(masked))
    }
}

/// Calls `mask` with each piece. The socket's folder must be open to this user alone.
pub(crate) fn listen(
    socket: &Path,
    mask: impl Fn(Piece, oneshot::Sender<Output>) + Clone + Send + 'static,
) -> io::Result<()> {
    crate::transport::accept_all(socket, move |stream| drop(tokio::spawn(serve(stream, mask.clone()))))
}

async fn serve(
    mut stream: tokio::net::UnixStream,
    mask: impl Fn(Piece, oneshot::Sender<Output>),
) -> Option<()> {
    loop {
        let kind = stream.read_u8().await.ok()?;
        let length = stream.read_u32().await.ok().filter(|length| *length as usize <= 2 * LARGEST_PIECE)?;
        let (mut piece, (answer, answered)) = (vec![0; length as usize], oneshot::channel());
        stream.read_exact(&mut piece).await.ok()?;
        mask(
            if kind == OUTPUT {
                Piece::Output(piece)
            } else {
                Piece::End { tail: piece, has_failed: kind == FAILED }
            },
            answer,
        );
        let bytes = match answered.await.ok()? {
            Output::NeverMasked => vec![NEVER_MASKED],
            Output::Unchanged => vec![UNCHANGED],
            Output::Masked(masked) => [vec![MASKED], with_length(&masked)].concat(),
        };
        stream.write_all(&bytes).await.ok()?;
    }
}
