//! Copies a command's output through the masker, in pieces that cut no secret in two.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use memchr::memmem::rfind;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::link::{LARGEST_PIECE, Link, Output};
use countersign_protocol::results::NOTE;

/// A line without an end, such as a prompt, is passed on once the command has been silent for this long.
const SILENCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

pub(super) struct Filter {
    /// `None` once it has ended.
    input: Option<File>,
    output: File,
    held: Vec<u8>,
    /// The last of what has been passed on.
    pub(super) tail: Vec<u8>,
    has_told: bool,
}

impl Filter {
    pub(super) fn new(input: OwnedFd, output: OwnedFd) -> Self {
        Self {
            input: Some(input.into()),
            output: output.into(),
            held: Vec::new(),
            tail: Vec::new(),
            has_told: false,
        }
    }

    pub(super) fn into_open_ends(self) -> Option<(File, File)> {
        Some((self.input?, self.output))
    }

    fn read(&mut self, link: &mut Link) -> io::Result<()> {
        let mut buffer = [0; 64 * 1024];
        let count = self.input.as_ref().map_or(Ok(0), |mut input| input.read(&mut buffer))?;
        self.held.extend_from_slice(&buffer[..count]);
        if count == 0 {
            self.input = None;
        }
        let whole =
            if count == 0 || self.held.len() >= LARGEST_PIECE { self.held.len() } else { self.whole_lines() };
        self.pass_on(whole, link)
    }

    /// The length of what can be judged by itself. The lines of a private key are known by its first.
    fn whole_lines(&self) -> usize {
        let open_key = rfind(&self.held, b"-----BEGIN ")
            .filter(|start| rfind(&self.held[*start..], b"-----END ").is_none());
        memchr::memrchr(b'\n', &self.held[..open_key.unwrap_or(self.held.len())]).map_or(0, |last| last + 1)
    }

    fn pass_on(&mut self, length: usize, link: &mut Link) -> io::Result<()> {
        let piece: Vec<_> = self.held.drain(..length).collect();
        let Some(Output::Masked(masked)) = (length > 0).then(|| link.mask(&piece)).transpose()? else {
            return self.write(&piece);
        };
        self.write(&masked)?;
        if !std::mem::replace(&mut self.has_told, true) {
            writeln!(self.output, "{}{NOTE}", if masked.ends_with(b"\n") { "" } else { "\n" })?;
        }
        Ok(())
    }

    fn write(&mut self, piece: &[u8]) -> io::Result<()> {
        const LONGEST_TAIL: usize = 8 * 1024;
        self.tail.extend_from_slice(&piece[piece.len().saturating_sub(LONGEST_TAIL)..]);
        self.tail.drain(..self.tail.len().saturating_sub(LONGEST_TAIL));
        self.output.write_all(piece)
    }
}

/// Copies until every input has ended. Once `has_exited` can be read, it copies only what is there already.
pub(super) fn copy(
    filters: &mut [Filter],
    link: &mut Link,
    has_exited: Option<BorrowedFd>,
) -> io::Result<()> {
    // A pipe holds no more than this many reads, so a process in the background cannot keep the command from ending.
    let (mut is_over, mut reads_left) = (false, 32);
    while reads_left > 0 && filters.iter().any(|filter| filter.input.is_some()) {
        let inputs = filters.iter().filter_map(|filter| filter.input.as_ref().map(File::as_fd));
        let mut waits: Vec<_> = inputs
            .chain(has_exited.filter(|_| !is_over))
            .map(|input| PollFd::from_borrowed_fd(input, PollFlags::IN))
            .collect();
        let holds_some = filters.iter().any(|filter| !filter.held.is_empty());
        let patience = if is_over { Some(Timespec::default()) } else { holds_some.then_some(SILENCE) };
        let count = rustix::io::retry_on_intr(|| poll(&mut waits, patience.as_ref()))?;
        let mut ready = waits.iter().map(|wait| !wait.revents().is_empty()).collect::<Vec<_>>().into_iter();
        for filter in filters.iter_mut().filter(|filter| filter.input.is_some()) {
            match ready.next() {
                Some(true) => filter.read(link)?,
                _ if count == 0 => filter.pass_on(filter.held.len(), link)?,
                _ => {}
            }
        }
        if is_over {
            reads_left = if count == 0 { 0 } else { reads_left - 1 };
        }
        is_over |= ready.next() == Some(true);
    }
    filters.iter_mut().try_for_each(|filter| filter.pass_on(filter.held.len(), link))
}
