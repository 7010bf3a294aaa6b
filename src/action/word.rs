//! One word of a command, after quote removal and whatever expansion is possible beforehand.

use std::borrow::Cow;
use std::fmt;

/// A word that is literal, a file name pattern, or partly unknown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Word {
    pub(super) text: String,
    pub(super) shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Literal,
    /// Has a wildcard outside quotes.
    Glob,
    /// Only the first `prefix` and the last `suffix` bytes are known. With `splits` it may be several words.
    Unknown {
        prefix: usize,
        suffix: usize,
        splits: bool,
    },
}

impl Word {
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), shape: Shape::Literal }
    }

    /// A word of which nothing is known, shown as `text`.
    pub(super) fn unknown(text: impl Into<String>, splits: bool) -> Self {
        Self { text: text.into(), shape: Shape::Unknown { prefix: 0, suffix: 0, splits } }
    }

    /// The word without its quotes. Wildcards and unknown parts stand as written: `*.rs`, `origin/$branch`.
    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// The text, if the program receives exactly that.
    pub(crate) fn literal(&self) -> Option<&str> {
        (self.shape == Shape::Literal).then_some(&self.text)
    }

    /// Whether a part comes from a variable, a substitution or a program's input. A glob is not unknown.
    pub(crate) fn is_unknown(&self) -> bool {
        matches!(self.shape, Shape::Unknown { .. })
    }

    /// Whether it is unknown and may turn into no word or into several, the later ones being anything.
    pub(crate) fn may_split(&self) -> bool {
        matches!(self.shape, Shape::Unknown { splits: true, .. })
    }

    /// What the word is sure to start with.
    pub(crate) fn known_prefix(&self) -> &str {
        match self.shape {
            Shape::Literal => &self.text,
            Shape::Glob => self.text.split(['*', '?', '[']).next().unwrap_or_default(),
            Shape::Unknown { prefix, .. } => self.text.get(..prefix).unwrap_or_default(),
        }
    }

    /// What the word is sure to end with.
    pub(crate) fn known_suffix(&self) -> &str {
        match self.shape {
            Shape::Literal => &self.text,
            Shape::Glob => self.text.rsplit(['*', '?', ']']).next().unwrap_or_default(),
            Shape::Unknown { suffix, .. } => self.text.get(self.text.len() - suffix..).unwrap_or_default(),
        }
    }

    /// Whether the program could receive `text` for this word.
    pub(crate) fn may_be(&self, text: &str) -> bool {
        match self.shape {
            Shape::Literal => self.text == text,
            _ => {
                self.may_split()
                    || text.starts_with(self.known_prefix()) && text.ends_with(self.known_suffix())
            }
        }
    }

    /// The word as one would type it.
    pub(crate) fn quoted(&self) -> Cow<'_, str> {
        let is_plain =
            |byte: u8| byte.is_ascii_alphanumeric() || b"_-+=/.,:@%^".contains(&byte) || byte >= 0x80;
        match self.shape {
            Shape::Literal if self.text.is_empty() || !self.text.bytes().all(is_plain) => {
                format!("'{}'", self.text.replace('\'', r"'\''")).into()
            }
            Shape::Unknown { splits: false, .. } => format!("\"{}\"", self.text).into(),
            _ => self.text.as_str().into(),
        }
    }
}

impl fmt::Display for Word {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.quoted())
    }
}
