//! A policy file as text, and what was read from it, whatever its format.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::{ConfigError, Finding};
use crate::action::Call;
use crate::policy::RuleSpec;

const LARGEST_FILE: u64 = 8 << 20;

pub(super) type Span = Range<usize>;

/// The content of a file, without its byte order mark.
#[derive(Debug)]
pub(super) struct Text {
    pub(super) path: PathBuf,
    pub(super) content: String,
    pub(super) had_mark: bool,
    line_starts: Vec<usize>,
}

impl Text {
    /// `None` if there is no such file.
    pub(super) fn read(path: &Path) -> Result<Option<Self>, ConfigError> {
        let refuse =
            |message: &str, help: &str| Finding::error("file", message).help(help).in_file(path).into();
        let content = match std::fs::metadata(path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            Ok(found) if !found.is_file() => {
                return Err(refuse("this is not a regular file", "name the file itself"));
            }
            Ok(found) if found.len() > LARGEST_FILE => {
                return Err(refuse("the file is larger than 8 MiB", "split it"));
            }
            _ => std::fs::read_to_string(path).map_err(|error| match error.kind() {
                ErrorKind::InvalidData => {
                    refuse("the file is not UTF-8 text", "save it with the UTF-8 encoding")
                }
                _ => refuse(&format!("the file cannot be read: {error}"), "check its owner and permissions"),
            })?,
        };
        let had_mark = content.starts_with('\u{feff}');
        let content = content.trim_start_matches('\u{feff}').to_owned();
        let line_starts = std::iter::once(0)
            .chain(memchr::memchr_iter(b'\n', content.as_bytes()).map(|end| end + 1))
            .collect();
        Ok(Some(Self { path: path.to_owned(), content, had_mark, line_starts }))
    }

    /// Counted from 1.
    pub(super) fn line_of(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= offset)
    }

    /// `finding`, pointing at `span` as far as that lies on one line.
    pub(super) fn locate(&self, finding: Finding, span: Span) -> Finding {
        let content = &self.content;
        let start = content.floor_char_boundary(span.start);
        let line = self.line_of(start);
        let line_start = self.line_starts.get(line - 1).copied().unwrap_or_default();
        let line_end = self.line_starts.get(line).copied().unwrap_or(content.len());
        let end = content.floor_char_boundary(span.end).clamp(start, line_end);
        let part = |range: Span| content.get(range).unwrap_or_default().trim_end_matches(['\r', '\n']);
        finding.in_file(&self.path).on_line(
            line,
            part(line_start..start),
            part(start..end),
            part(end..line_end),
        )
    }

    pub(super) fn error(&self, code: &'static str, message: impl AsRef<str>, span: Span) -> Finding {
        self.locate(Finding::error(code, message), span)
    }
}

/// A rule, and where it was written.
#[derive(Debug)]
pub(super) struct Written {
    pub(super) rule: RuleSpec,
    pub(super) span: Span,
    pub(super) examples: Vec<Example>,
}

impl Written {
    pub(super) fn new(rule: RuleSpec, span: Span) -> Self {
        Self { rule, span, examples: Vec::new() }
    }
}

/// A call that a rule must match, or must not.
#[derive(Debug)]
pub(super) struct Example {
    pub(super) call: Call,
    pub(super) should_match: bool,
    pub(super) span: Span,
}

/// What one file says.
#[derive(Debug, Default)]
pub(super) struct Document {
    pub(super) rules: Vec<Written>,
    /// Only the settings that it has, already checked.
    pub(super) settings: Map<String, Value>,
    pub(super) setting_spans: BTreeMap<String, Span>,
    pub(super) imports: Vec<(String, Span)>,
    pub(super) executables: BTreeMap<String, Vec<String>>,
    /// Its own product skips a malformed rule and carries on.
    pub(super) is_lenient: bool,
    pub(super) findings: Vec<Finding>,
}

impl Document {
    pub(super) fn parse(text: &Text) -> Result<Self, ConfigError> {
        let extension = text.path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        match extension.as_str() {
            "toml" if super::codex::is_settings(text) => super::codex::parse_settings(text),
"toml" => super::native::parse(text),
            "json" | "jsonc" => super::claude::parse(text),
            "rules" => super::codex::parse(text),
            _ => Err(Finding::error("file", "the file's name does not tell its format")
                .help("end it in .toml for a Countersign policy, .json for Claude Code settings or .rules for Codex rules")
                .in_file(&text.path)
                .into()),
        }
    }

    pub(super) fn set(&mut self, key: &str, value: impl Into<Value>, span: Span) {
        self.settings.insert(key.to_owned(), value.into());
        self.setting_spans.insert(key.to_owned(), span);
    }
}
