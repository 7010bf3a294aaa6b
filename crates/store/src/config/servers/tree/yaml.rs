//! The first document of a YAML file, with its aliases and merges filled in.

use std::collections::BTreeMap;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle};

use super::{Content, Member, Node, SyntaxError};
use crate::config::document::Span;

const DEEPEST: usize = 64;
/// Aliases of aliases multiply, so the bytes of all that is copied are bounded.
const MOST_COPIED: usize = 4 << 20;

struct Reader<'a> {
    text: &'a str,
    /// The parser counts characters.
    offsets: Vec<usize>,
    anchors: BTreeMap<usize, Node>,
    copied: usize,
}

/// A list or a table whose end has not come yet.
struct Open {
    start: usize,
    anchor: usize,
    /// A table's keys and values, in turn.
    parts: Vec<Node>,
}

pub(super) fn parse(text: &str) -> Result<Node, SyntaxError> {
    let offsets = text.char_indices().map(|(offset, _)| offset).collect();
    let mut reader = Reader { text, offsets, anchors: BTreeMap::new(), copied: 0 };
    let mut open: Vec<Open> = Vec::new();
    for event in Parser::new_from_str(text) {
        let (event, place) = event.map_err(|error| fault(error.info(), reader.offset(error.marker())))?;
        let (start, end) = (reader.offset(&place.start), reader.offset(&place.end));
        let (mut node, anchor) = match event {
            Event::SequenceStart(..) | Event::MappingStart(..) if open.len() == DEEPEST => {
                return Err(fault("it is nested more than 64 levels deep", start));
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push(Open { start, anchor, parts: Vec::new() });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(Open { start: first, anchor, parts }) = open.pop() else { continue };
                let content =
                    if event == Event::SequenceEnd { Content::List(parts) } else { reader.table(parts) };
                let is_inline =
                    text[first..].starts_with(['[', '{']) && text[start..].starts_with([']', '}']);
                (
                    if is_inline {
                        Node::new(first..start + 1, content)
                    } else {
                        Node::block(text, first, content)
                    },
                    anchor,
                )
            }
            Event::Scalar(value, style, anchor, _) => (reader.scalar(&value, style, start..end), anchor),
            Event::Alias(anchor) => {
                let original =
                    reader.anchors.get(&anchor).ok_or_else(|| fault("the alias has no anchor", start))?;
                let mut copy = Node { span: start..end, ..original.clone() };
                reader.share(&mut copy, open.len())?;
                (copy, 0)
            }
            _ => continue,
        };
        if anchor != 0 {
            reader.share(&mut node, open.len())?;
            reader.anchors.insert(anchor, node.clone());
        }
        match open.last_mut() {
            Some(parent) => parent.parts.push(node),
            None => return Ok(node),
        }
    }
    Ok(Node::new(0..0, Content::Null))
}

fn fault(message: &str, at: usize) -> SyntaxError {
    SyntaxError { message: message.to_owned(), span: at..at }
}

impl Reader<'_> {
    fn offset(&self, marker: &Marker) -> usize {
        self.offsets.get(marker.index()).copied().unwrap_or(self.text.len())
    }

    fn scalar(&self, value: &str, style: ScalarStyle, span: Span) -> Node {
        let written = self.text.get(span.clone()).unwrap_or_default();
        let length = match style {
            ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted => quoted_length(written),
            _ => written.trim_end().len(),
        };
        let content = match (style, value) {
            (ScalarStyle::Plain, "" | "~" | "null" | "Null" | "NULL") => Content::Null,
            (ScalarStyle::Plain, "true" | "True" | "TRUE") => Content::Flag(true),
            (ScalarStyle::Plain, "false" | "False" | "FALSE") => Content::Flag(false),
            _ => Content::Text(value.to_owned()),
        };
        // A value that is left out has no text of its own.
        let length = if matches!(content, Content::Null) && (value.is_empty() || !written.starts_with(value))
        {
            0
        } else {
            length
        };
        Node::new(span.start..span.start + length, content)
    }

    fn table(&self, parts: Vec<Node>) -> Content {
        let (mut members, mut merged, mut parts) = (Vec::new(), Vec::new(), parts.into_iter());
        while let Some((key, mut value)) = parts.next().zip(parts.next()) {
            if value.span.is_empty() {
                let rest = self.text.get(key.span.end..).unwrap_or_default();
                let colon = rest
                    .trim_start_matches(' ')
                    .strip_prefix(':')
                    .map_or(0, |after| rest.len() - after.len());
                value.span = key.span.end + colon..key.span.end + colon;
            }
            let name = key.scalar().unwrap_or_default().to_owned();
            if name == "<<" {
                let sources = value.items().unwrap_or(std::slice::from_ref(&value));
                // They stand where the merge does, and the first source wins.
                let here = |own: &Member| Member {
                    key: key.span.clone(),
                    value: Node { span: value.span.clone(), is_shared: true, ..own.value.clone() },
                    name: own.name.clone(),
                };
                merged.extend(sources.iter().rev().flat_map(Node::members).map(here));
            } else {
                members.push(Member { name, key: key.span, value });
            }
        }
        merged.extend(members);
        Content::Table(merged)
    }

    /// Marks all of `node`, which stands at `depth`, as shared.
    fn share(&mut self, node: &mut Node, depth: usize) -> Result<(), SyntaxError> {
        node.is_shared = true;
        self.copied += size_of::<Member>() + node.scalar().map_or(0, str::len);
        if self.copied > MOST_COPIED || depth > DEEPEST {
            return Err(fault("its aliases stand for more than 4 MiB, or 64 levels", node.span.start));
        }
        match &mut node.content {
            Content::List(items) => items.iter_mut().try_for_each(|item| self.share(item, depth + 1)),
            Content::Table(members) => members.iter_mut().try_for_each(|member| {
                self.copied += member.name.len();
                self.share(&mut member.value, depth + 1)
            }),
            _ => Ok(()),
        }
    }
}

/// The parser's span of a quoted text may take in the comment after it.
fn quoted_length(written: &str) -> usize {
    let mut bytes = written.bytes().enumerate().peekable();
    let quote = bytes.next().map(|(_, quote)| quote);
    while let Some((index, byte)) = bytes.next() {
        match (quote, byte) {
            (Some(b'"'), b'\\') => drop(bytes.next()),
            (Some(b'\''), b'\'') if bytes.next_if(|(_, next)| *next == b'\'').is_some() => {}
            _ if quote == Some(byte) => return index + 1,
            _ => {}
        }
    }
    written.len()
}
