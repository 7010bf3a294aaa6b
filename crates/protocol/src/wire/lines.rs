//! Cuts a stream into lines, holding no more than the size limit.

use bytes::{Buf, Bytes, BytesMut};

use super::PartialMessage;

/// How much of each end of an oversized line is searched for its id.
const KEPT: usize = 4096;
/// The read buffer grows and shrinks with the traffic, since a proxy may have hundreds of quiet peers.
const SMALLEST_READ: usize = 4 * 1024;
const LARGEST_READ: usize = 64 * 1024;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, PartialEq)]
pub enum Line {
    Whole(Bytes),
    Oversized { size: usize, remains: PartialMessage },
}

#[derive(Debug)]
pub struct Splitter {
    limit: usize,
    buffer: BytesMut,
    /// How much of `buffer` is known to hold no line feed.
    searched: usize,
    /// The most that `buffer` has held since room was last made.
    fullest: usize,
    /// The start of the line that is being thrown away, and how much has gone.
    skipping: Option<(Vec<u8>, usize)>,
}

impl Splitter {
    pub fn new(limit: usize) -> Self {
        Self { limit, buffer: BytesMut::new(), searched: 0, fullest: 0, skipping: None }
    }

    /// Where to append what is read next.
    pub fn space(&mut self) -> &mut BytesMut {
        if self.buffer.capacity() - self.buffer.len() < SMALLEST_READ / 2 {
            let wanted = std::mem::take(&mut self.fullest).saturating_mul(2);
            self.buffer.reserve(wanted.clamp(SMALLEST_READ, LARGEST_READ));
        }
        &mut self.buffer
    }

    /// At the end of the stream, a last line needs no line feed.
    pub fn finish(&mut self) {
        self.buffer.extend_from_slice(b"\n");
    }

    /// The next line that is not blank, without its line feed or a byte order mark.
    pub fn next_line(&mut self) -> Option<Line> {
        self.fullest = self.fullest.max(self.buffer.len());
        loop {
            let Some(offset) = memchr::memchr(b'\n', &self.buffer[self.searched..]) else {
                self.shed_excess();
                self.searched = self.buffer.len();
                return None;
            };
            let mut line = self.buffer.split_to(self.searched + offset).freeze();
            if line.starts_with(BYTE_ORDER_MARK) {
                line.advance(BYTE_ORDER_MARK.len());
            }
            self.buffer.advance(1);
            self.searched = 0;
            let (head, skipped) = match self.skipping.take() {
                Some(skipping) => skipping,
                None if line.len() > self.limit => (head_of(&line), 0),
                None if line.trim_ascii().is_empty() => continue,
                None => return Some(Line::Whole(line)),
            };
            let remains = PartialMessage::of(&head, &line[line.len().saturating_sub(KEPT)..]);
            return Some(Line::Oversized { size: skipped + line.len(), remains });
        }
    }

    fn shed_excess(&mut self) {
        if self.skipping.is_none() && self.buffer.len() <= self.limit {
            return;
        }
        let (_, skipped) = self.skipping.get_or_insert_with(|| (head_of(&self.buffer), 0));
        let excess = self.buffer.len().saturating_sub(KEPT);
        *skipped += excess;
        self.buffer = BytesMut::from(&self.buffer[excess..]);
    }
}

fn head_of(line: &[u8]) -> Vec<u8> {
    line[..line.len().min(KEPT)].to_vec()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(countersign_policy::seeded_cases(256))]

        #[test]
        fn lines_do_not_depend_on_how_the_stream_arrives(
            sizes in prop::collection::vec(0_usize..12_000, 1..6),
            chunk in 1_usize..9_000,
        ) {
            let limit = 6_000;
            let stream = sizes.iter().map(|size| "x".repeat(*size)).collect::<Vec<_>>().join("\n");
            let mut splitter = Splitter::new(limit);
            let mut lines = Vec::new();
            for piece in stream.as_bytes().chunks(chunk) {
                splitter.space().extend_from_slice(piece);
                lines.extend(std::iter::from_fn(|| splitter.next_line()));
                prop_assert!(splitter.buffer.len() <= limit);
            }
            splitter.finish();
            lines.extend(splitter.next_line());
            let expected = sizes.into_iter().filter(|size| *size > 0).map(|size| match size > limit {
                true => Line::Oversized { size, remains: PartialMessage::default() },
                false => Line::Whole("x".repeat(size).into()),
            });
            prop_assert_eq!(lines, expected.collect::<Vec<_>>());
        }
    }
}
