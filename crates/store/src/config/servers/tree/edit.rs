//! Small changes to a file's text, each in the layout of what stands beside it. All other text stays as it is.

use super::{Member, Node, Syntax, line_end};
use crate::config::document::Span;

/// A value to write. It goes on one line.
#[derive(Debug, Clone)]
pub(crate) enum Written {
    Text(String),
    List(Vec<String>),
    Table(Vec<(String, Written)>),
}

impl From<&str> for Written {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

pub(crate) struct Editor<'a> {
    syntax: Syntax,
    text: &'a str,
    edits: Vec<(Span, String)>,
    /// An edit has touched text that stands for other places too.
    pub(crate) touches_shared: bool,
}

/// A string as JSON has it is one in TOML and in YAML too.
fn quoted(text: &str) -> String {
    serde_json::json!(text).to_string()
}

impl<'a> Editor<'a> {
    pub(crate) fn new(syntax: Syntax, text: &'a str) -> Self {
        Self { syntax, text, edits: Vec::new(), touches_shared: false }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    pub(crate) fn absorb(&mut self, other: Self) {
        self.edits.extend(other.edits);
    }

    pub(crate) fn finish(mut self) -> String {
        self.edits.sort_by_key(|(span, _)| (span.start, span.end));
        let (mut text, mut done) = (String::new(), 0);
        for (span, replacement) in &self.edits {
            text.extend([self.part(done..span.start), replacement]);
            done = done.max(span.end);
        }
        text + self.part(done..self.text.len())
    }

    /// Puts `text` in the place of `node`, as it is.
    pub(crate) fn replace_text(&mut self, node: &Node, text: String) {
        self.edit(node, node.span.clone(), text);
    }

    pub(crate) fn replace(&mut self, node: &Node, value: impl Into<Written>) {
        self.replace_text(node, self.value(&value.into()));
    }

    pub(crate) fn rename(&mut self, member: &Member, key: &str) {
        self.edit(&member.value, member.key.clone(), self.key(key));
    }

    pub(crate) fn replace_member(&mut self, member: &Member, key: &str, value: impl Into<Written>) {
        self.edit(&member.value, member.key.start..member.value.span.end, self.member(key, &value.into()));
    }

    /// `neighbour` is a member of `table` whose value is on its line.
    pub(crate) fn add_after(&mut self, table: &Node, neighbour: &Member, key: &str, value: Written) {
        let (start, end) = (neighbour.key.start, neighbour.value.span.end);
        let (at, separator) = match (table.is_inline, self.syntax) {
            (true, _) => (end, format!(",{}", self.gap_before(start))),
            // The line may start with the dotted keys of its table.
            (false, Syntax::Toml) => (line_end(self.text, end), self.line_like(start)),
            (false, _) => (line_end(self.text, end), self.line_like(start).replace('-', " ")),
        };
        self.edit(table, at..at, separator + &self.member(key, &value));
    }

    pub(crate) fn remove_members(&mut self, table: &Node, is_gone: impl Fn(&Member) -> bool) {
        let members = table.members();
        for (index, member) in members.iter().enumerate().filter(|(_, member)| is_gone(member)) {
            let (start, end) = (member.key.start, member.value.span.end.max(member.key.end));
            let is_leading = members[..index].iter().all(&is_gone);
            let span = match (members.get(index + 1), index.checked_sub(1).map(|before| &members[before])) {
                (Some(next), _) if is_leading && (table.is_inline || self.syntax == Syntax::Yaml) => {
                    start..next.key.start
                }
                (_, Some(before)) if table.is_inline => {
                    let gap = before.value.span.end..start;
                    // A comment between the two stays, and only its comma goes.
                    match self.part(gap.clone()).trim().strip_prefix(',').filter(|rest| !rest.is_empty()) {
                        Some(_) => {
                            let comma = gap.start + self.part(gap).find(',').unwrap_or_default();
                            self.edit(table, comma..comma + 1, String::new());
                            start..end
                        }
                        None => gap.start..end,
                    }
                }
                _ if table.is_inline => start..end,
                _ => self.line_break_before(start)..line_end(self.text, end),
            };
            let (is_whole_lines, comments) =
                (self.part(span.clone()).starts_with(['\r', '\n']), self.comments(member, span.clone()));
            let kept = |comment: &str| match is_whole_lines && !table.is_inline {
                true => self.new_line(start) + comment,
                false => comment.to_owned() + &self.new_line(span.end),
            };
            let kept = comments.into_iter().map(kept).collect();
            self.edit(&member.value, span, kept);
        }
    }

    /// The line comments in `span`, which has `member` and no other.
    fn comments(&self, member: &Member, span: Span) -> Vec<&'a str> {
        let (marker, mut done) = (if self.syntax == Syntax::Json { "//" } else { "#" }, 0);
        let starts = self.part(span.clone()).match_indices(marker).map(|(at, _)| span.start + at);
        let comment = |start| {
            (start >= done && !member.has_word_at(start)).then(|| {
                done = line_end(self.text, start).min(span.end);
                self.part(start..done)
            })
        };
        starts.filter_map(comment).collect()
    }

    /// Puts `words` into `list` before the item at `index`, or after the last.
    pub(crate) fn insert_items(&mut self, list: &Node, index: usize, words: &[String]) {
        let (items, words) = (list.items().unwrap_or_default(), words.iter().map(|word| quoted(word)));
        let (at, text) = match (items.get(index), items.last()) {
            (Some(next), _) if list.is_inline => {
                let gap = self.gap_before(next.span.start);
                (next.span.start, format!("{},{gap}", Vec::from_iter(words).join(", ")))
            }
            (Some(next), _) => {
                (next.span.start, words.map(|word| word + &self.line_like(next.span.start)).collect())
            }
            (None, Some(last)) if list.is_inline => {
                (last.span.end, words.map(|word| format!(", {word}")).collect())
            }
            (None, Some(last)) => (
                line_end(self.text, last.span.end),
                words.map(|word| self.line_like(last.span.start) + &word).collect(),
            ),
            (None, None) => (list.span.start + 1, Vec::from_iter(words).join(", ")),
        };
        self.edit(list, at..at, text);
    }

    /// Removes the first `count` items of `list`, which is the value of `member`.
    pub(crate) fn remove_first_items(&mut self, member: &Member, count: usize) {
        let items = member.value.items().unwrap_or_default();
        match items.first().zip(items.get(count)) {
            Some((first, kept)) => self.edit(&member.value, first.span.start..kept.span.start, String::new()),
            None => self.replace_member(member, &member.name, Written::List(Vec::new())),
        }
    }

    fn edit(&mut self, within: &Node, span: Span, text: String) {
        self.touches_shared |= within.is_shared;
        self.edits.push((span, text));
    }

    pub(crate) fn part(&self, span: Span) -> &'a str {
        self.text.get(span).unwrap_or_default()
    }

    fn line_break_before(&self, offset: usize) -> usize {
        let before = self.part(0..offset);
        before.rfind('\n').map_or(0, |feed| feed - usize::from(before[..feed].ends_with('\r')))
    }

    /// A line break, and what the line with `offset` has before that.
    fn line_like(&self, offset: usize) -> String {
        let line = self.part(self.line_break_before(offset)..offset);
        if line.contains('\n') { line.to_owned() } else { format!("\n{line}") }
    }

    /// A line break, and the indentation of the line with `offset`.
    fn new_line(&self, offset: usize) -> String {
        self.line_like(offset).chars().take_while(char::is_ascii_whitespace).collect()
    }

    /// What to put after a comma to stand in line with what starts at `offset`.
    fn gap_before(&self, offset: usize) -> String {
        Some(self.line_like(offset)).filter(|line| line.trim().is_empty()).unwrap_or_else(|| " ".to_owned())
    }

    fn key(&self, key: &str) -> String {
        let is_plain = key.starts_with(|first: char| first.is_ascii_alphabetic())
            && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if is_plain && self.syntax != Syntax::Json { key.to_owned() } else { quoted(key) }
    }

    fn member(&self, key: &str, value: &Written) -> String {
        format!(
            "{}{} {}",
            self.key(key),
            if self.syntax == Syntax::Toml { " =" } else { ":" },
            self.value(value)
        )
    }

    fn value(&self, value: &Written) -> String {
        match value {
            Written::Text(text) => quoted(text),
            Written::List(words) => {
                format!("[{}]", Vec::from_iter(words.iter().map(|word| quoted(word))).join(", "))
            }
            Written::Table(members) => {
                let members = members.iter().map(|(key, value)| self.member(key, value));
                format!("{{ {} }}", Vec::from_iter(members).join(", "))
            }
        }
    }
}
