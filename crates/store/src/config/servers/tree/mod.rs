//! A client's file as one kind of tree, whether it is JSON, TOML or YAML. Each part knows where it stands in the text.

mod edit;
mod json;
mod toml;
mod yaml;

use std::path::Path;

pub(crate) use self::edit::{Editor, Written};
use crate::config::document::Span;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Syntax {
    Json,
    Toml,
    Yaml,
}

#[derive(Debug)]
pub(crate) struct SyntaxError {
    pub(crate) message: String,
    pub(crate) span: Span,
}

impl Syntax {
    pub(crate) fn of(path: &Path) -> Self {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("toml") => Self::Toml,
            Some("yaml" | "yml") => Self::Yaml,
            _ => Self::Json,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Json => "JSON",
            Self::Toml => "TOML",
            Self::Yaml => "YAML",
        }
    }

    pub(crate) fn parse(self, content: &str) -> Result<Node, SyntaxError> {
        match self {
            Self::Json => json::parse(content),
            Self::Toml => toml::parse(content),
            Self::Yaml => yaml::parse(content),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub(crate) span: Span,
    pub(crate) content: Content,
    /// It is a list or a table in brackets, with commas between its parts.
    pub(crate) is_inline: bool,
    /// Its text stands for several places, through a YAML anchor, so a change to it would change those too.
    pub(crate) is_shared: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum Content {
    Null,
    Flag(bool),
    Number(String),
    Text(String),
    List(Vec<Node>),
    Table(Vec<Member>),
}

#[derive(Debug, Clone)]
pub(crate) struct Member {
    pub(crate) name: String,
    pub(crate) key: Span,
    pub(crate) value: Node,
}

impl Member {
    /// Whether `offset` lies in a key or a scalar of it.
    fn has_word_at(&self, offset: usize) -> bool {
        self.key.contains(&offset) || self.value.has_word_at(offset)
    }
}

impl Node {
    fn has_word_at(&self, offset: usize) -> bool {
        match &self.content {
            Content::List(items) => items.iter().any(|item| item.has_word_at(offset)),
            Content::Table(members) => members.iter().any(|member| member.has_word_at(offset)),
            _ => self.span.contains(&offset),
        }
    }

    fn new(span: Span, content: Content) -> Self {
        Self { span, content, is_inline: true, is_shared: false }
    }

    /// A list or a table without brackets. It reaches from its first part to the end of its last line.
    fn block(text: &str, at: usize, content: Content) -> Self {
        let node = Self { is_inline: false, ..Self::new(at..at, content) };
        let parts = node.members().iter().map(|own| own.key.start..own.value.span.end.max(own.key.end));
        let parts = parts.chain(node.items().into_iter().flatten().map(|item| item.span.clone()));
        let span =
            parts.reduce(|all, part| all.start.min(part.start)..all.end.max(part.end)).unwrap_or(at..at);
        Self { span: span.start..line_end(text, span.end), ..node }
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self.content, Content::Null)
    }

    pub(crate) fn is_table(&self) -> bool {
        matches!(self.content, Content::Table(_))
    }

    pub(crate) fn flag(&self) -> Option<bool> {
        if let Content::Flag(flag) = self.content { Some(flag) } else { None }
    }

    pub(crate) fn text(&self) -> Option<&str> {
        if let Content::Text(text) = &self.content { Some(text) } else { None }
    }

    /// People write ports and switches without quotes.
    pub(crate) fn scalar(&self) -> Option<&str> {
        match &self.content {
            Content::Text(text) | Content::Number(text) => Some(text),
            Content::Flag(flag) => Some(if *flag { "true" } else { "false" }),
            _ => None,
        }
    }

    pub(crate) fn items(&self) -> Option<&[Node]> {
        if let Content::List(items) = &self.content { Some(items) } else { None }
    }

    /// None, unless it is a table.
    pub(crate) fn members(&self) -> &[Member] {
        if let Content::Table(members) = &self.content { members } else { &[] }
    }

    /// A member in any letter case, even if it is null. Of repeated keys the last counts, as it does for the clients.
    pub(crate) fn written(&self, key: &str) -> Option<&Member> {
        self.members().iter().rfind(|member| member.name.eq_ignore_ascii_case(key))
    }

    pub(crate) fn member(&self, key: &str) -> Option<&Member> {
        self.written(key).filter(|member| !member.value.is_null())
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Node> {
        self.member(key).map(|member| &member.value)
    }

    /// Whether the two say the same, in any layout and order, apart from the members with `ignored` names.
    pub(crate) fn says_the_same(&self, other: &Self, ignored: &[&str]) -> bool {
        fn sorted<'a>(node: &'a Node, ignored: &[&str]) -> Vec<&'a Member> {
            let counts = |member: &&Member| !ignored.iter().any(|key| member.name.eq_ignore_ascii_case(key));
            let mut members: Vec<_> = node.members().iter().filter(counts).collect();
            members.sort_by_key(|member| &member.name);
            members
        }
        match (&self.content, &other.content) {
            (Content::List(own), Content::List(others)) => {
                own.len() == others.len()
                    && own.iter().zip(others).all(|(own, other)| own.says_the_same(other, ignored))
            }
            (Content::Table(_), Content::Table(_)) => {
                let (own, others) = (sorted(self, ignored), sorted(other, ignored));
                let is_same = |(own, other): (&&Member, &&Member)| {
                    own.name == other.name && own.value.says_the_same(&other.value, ignored)
                };
                own.len() == others.len() && own.iter().zip(&others).all(is_same)
            }
            (Content::Null, Content::Null) => true,
            _ => self.scalar().is_some() && self.scalar() == other.scalar(),
        }
    }
}

/// Where the line with `offset` ends, before its line break.
fn line_end(text: &str, offset: usize) -> usize {
    let rest = text.get(offset..).unwrap_or_default();
    offset + rest.find(['\r', '\n']).unwrap_or(rest.len())
}
