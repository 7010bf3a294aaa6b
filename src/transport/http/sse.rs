//! Server-sent events, read within a size limit.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};

/// Room for a field's name on a line that holds a message of the largest size.
const FIELD_NAME_SIZE: usize = 16;

#[derive(Debug, PartialEq)]
pub(crate) struct Event {
    /// Empty for the default kind.
    pub(super) kind: Bytes,
    pub(super) data: Bytes,
}

#[derive(Debug, PartialEq)]
pub(crate) struct TooLarge;

/// The event id from which a broken stream can be resumed, and the pause before that.
#[derive(Debug, Default, Clone, PartialEq)]
pub(crate) struct Bookmark {
    pub(super) last_id: Option<Bytes>,
    pub(super) retry: Option<Duration>,
}

#[derive(Debug, Default)]
pub(super) struct Parser {
    limit: usize,
    buffer: BytesMut,
    /// How much of `buffer` is known to hold no line break.
    searched: usize,
    /// The last line ended in a carriage return, so a line feed that follows is part of that ending.
    after_return: bool,
    kind: Bytes,
    data: BytesMut,
    id: Option<Bytes>,
    pub(super) bookmark: Bookmark,
}

impl Parser {
    pub(super) fn new(limit: usize, bookmark: Bookmark) -> Self {
        Self { limit, bookmark, ..Self::default() }
    }

    pub(super) fn feed(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
    }

    /// The next event that has data.
    pub(super) fn next_event(&mut self) -> Result<Option<Event>, TooLarge> {
        while let Some(line) = self.next_line() {
            if !line.is_empty() {
                self.field(&line);
            } else if let Some(event) = self.end_event()? {
                return Ok(Some(event));
            }
        }
        let is_within = self.data.len() + self.buffer.len() <= self.limit.saturating_add(FIELD_NAME_SIZE);
        if is_within { Ok(None) } else { Err(TooLarge) }
    }

    fn next_line(&mut self) -> Option<Bytes> {
        if !self.buffer.is_empty() && std::mem::take(&mut self.after_return) && self.buffer.starts_with(b"\n")
        {
            self.buffer.advance(1);
        }
        let Some(offset) = memchr::memchr2(b'\n', b'\r', &self.buffer[self.searched..]) else {
            self.searched = self.buffer.len();
            return None;
        };
        let line = self.buffer.split_to(std::mem::take(&mut self.searched) + offset).freeze();
        self.after_return = self.buffer.get_u8() == b'\r';
        Some(line)
    }

    fn field(&mut self, line: &[u8]) {
        let mut parts =
            line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).splitn(2, |byte| *byte == b':');
        let (name, value) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match name {
            b"data" => {
                self.data.reserve(value.len() + 1);
                self.data.extend_from_slice(value);
                self.data.extend_from_slice(b"\n");
            }
            b"event" => self.kind = Bytes::copy_from_slice(if value == b"message" { b"" } else { value }),
            b"id" => self.id = Some(Bytes::copy_from_slice(value)),
            b"retry" => {
                let millis = std::str::from_utf8(value).ok().and_then(|digits| digits.parse().ok());
                self.bookmark.retry = millis.map(Duration::from_millis).or(self.bookmark.retry);
            }
            _ => {}
        }
    }

    fn end_event(&mut self) -> Result<Option<Event>, TooLarge> {
        if let Some(id) = self.id.take() {
            self.bookmark.last_id = Some(id).filter(|id| !id.is_empty());
        }
        let (kind, mut data) = (std::mem::take(&mut self.kind), std::mem::take(&mut self.data).freeze());
        data.truncate(data.len().saturating_sub(1));
        if data.len() > self.limit {
            return Err(TooLarge);
        }
        Ok((!data.trim_ascii().is_empty()).then_some(Event { kind, data }))
    }
}

/// The event that carries `line`, which holds no line break.
pub(super) fn event(line: &[u8]) -> Bytes {
    [b"event: message\ndata: ", line, b"\n\n"].concat().into()
}

/// A whole stream, fed in pieces of `chunk` bytes.
#[cfg(any(test, fuzzing))]
pub(crate) fn read(stream: &[u8], chunk: usize, limit: usize) -> Result<(Vec<Event>, Bookmark), TooLarge> {
    let (mut parser, mut events) = (Parser::new(limit, Bookmark::default()), Vec::new());
    for piece in stream.chunks(chunk) {
        parser.feed(piece);
        while let Some(event) = parser.next_event()? {
            events.push(event);
        }
    }
    Ok((events, parser.bookmark))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_message_past_the_limit_is_refused_before_it_ends() {
        assert!(read(&event(&[b'x'; 100]), 7, 100).is_ok());
        assert_eq!(read(&event(&[b'x'; 101]), 7, 100), Err(TooLarge));
        assert_eq!(read(&b"data: x\n".repeat(100), 7, 100), Err(TooLarge));
        assert_eq!(read(&[b':'; 200], 7, 100), Err(TooLarge));
    }

    proptest! {
        #![proptest_config(countersign_policy::seeded_cases(256))]

        #[test]
        fn events_depend_on_neither_line_endings_nor_chunks(ending in "\n|\r|\r\n", chunk in 1_usize..40) {
            let stream = "\u{feff}id: 1\nretry: 20\ndata:\n\n: hi\n\nevent: message\ndata:a\ndata:  b\n\n\
                          event: endpoint\nid: 2\ndata: /x\n\nid: 3\ndata: cut off\n";
            let (events, bookmark) = read(stream.replace('\n', &ending).as_bytes(), chunk, 100).unwrap();
            let event = |kind: &'static str, data: &'static str| Event { kind: kind.into(), data: data.into() };
            prop_assert_eq!(events, [event("", "a\n b"), event("endpoint", "/x")]);
            prop_assert_eq!(bookmark, Bookmark { last_id: Some("2".into()), retry: Some(Duration::from_millis(20)) });
        }

        #[test]
        fn noise_never_panics(stream in "(data|id|retry|event|[: \r\n9é]){0,40}", chunk in 1_usize..9) {
            let _ = read(stream.as_bytes(), chunk, 20);
        }
    }
}
