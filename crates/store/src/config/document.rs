//! A policy file as text, and what was read from it, whatever its format.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::{ConfigError, Finding};
use countersign_policy::action::Call;
use countersign_policy::policy::{Allowlist, Boundary, Layer, RuleSpec, Verdict};

const LARGEST_FILE: u64 = 8 << 20;

pub(super) type Span = Range<usize>;

/// The content of a file, without its byte order mark.
#[derive(Debug, Clone)]
pub(super) struct Text {
    pub(super) path: PathBuf,
    pub(super) content: String,
    pub(super) had_mark: bool,
    line_starts: Vec<usize>,
}

/// A file that the user has named, without its byte order mark.
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    Ok(Text::read_named(path)?.content)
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

    /// For a file that the user has named.
    pub(super) fn read_named(path: &Path) -> Result<Self, ConfigError> {
        let missing = || Finding::error("file", "there is no such file").help("check the path").in_file(path);
        Ok(Self::read(path)?.ok_or_else(missing)?)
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

    /// The warning for a restriction of another product that does not hold here, or not in full.
    pub(super) fn not_honoured(&self, name: &str, help: &str, span: Span) -> Finding {
        self.locate(Finding::warning("not-honoured", format!("`{name}` is not honoured")).help(help), span)
    }

    /// The boundary that the setting `name` stands for. Its layer is filled in when the layers are joined.
    pub(super) fn boundary(&self, name: &str, decision: Verdict, allowlist: Allowlist) -> Boundary {
        let name = format!("{name} in {}", self.path.display());
        Boundary { layer: Layer::User, name, decision, allowlist, exempt_commands: Vec::new() }
    }
}

/// A rule, and where it was written.
#[derive(Debug)]
pub(super) struct LocatedRule {
    pub(super) rule: RuleSpec,
    pub(super) span: Span,
    pub(super) examples: Vec<Example>,
}

impl LocatedRule {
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
    pub(super) rules: Vec<LocatedRule>,
    /// Only the settings that it has, already checked.
    pub(super) settings: Map<String, Value>,
    pub(super) setting_spans: BTreeMap<String, Span>,
    pub(super) imports: Vec<(String, Span)>,
    pub(super) executables: BTreeMap<String, Vec<String>>,
    /// One whose decision is `Allow` restricts nothing, and only adds its entries to those of other files.
    pub(super) boundaries: Vec<Boundary>,
    /// Claude Code's `allowRead`: places that are taken out of the `denyRead` rules of all files.
    pub(super) reopened_paths: Vec<String>,
    /// The file names no `sandbox_mode`, so the one that it has gives way to any other file's.
    pub(super) is_sandbox_mode_assumed: bool,
    /// Its `[network]` table belongs to its sandbox, and goes when a stronger layer switches the sandbox off.
    pub(super) network_needs_sandbox: bool,
    /// The file's own product skips a malformed rule and carries on.
    pub(super) is_lenient: bool,
    pub(super) findings: Vec<Finding>,
}

impl Document {
    pub(super) fn parse(text: &Text, workspace: Option<&Path>) -> Result<Self, ConfigError> {
        let extension = text.path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        match extension.as_str() {
            "toml" if super::codex::is_settings(text) => super::codex::parse_settings(text, workspace),
            "toml" => super::native::parse(text),
            "json" | "jsonc" => super::claude::parse(text),
            "rules" => super::codex::parse(text),
            _ => Err(Finding::error("file", "the file's name does not tell its format")
                .help("end it in .toml for a Countersign policy, .json for Claude Code settings or .rules for Codex rules")
                .in_file(&text.path)
                .into()),
        }
    }

    /// Adds the rule that stands for the setting `name`. Decisions report it under that name.
    pub(super) fn add_rule_for(&mut self, name: &str, decision: Verdict, pattern: String, span: Span) {
        let rule = RuleSpec { id: Some(name.to_owned()), ..RuleSpec::text(decision, pattern) };
        self.rules.push(LocatedRule::new(rule, span));
    }

    pub(super) fn set(&mut self, key: &str, value: impl Into<Value>, span: Span) {
        self.settings.insert(key.to_owned(), value.into());
        self.setting_spans.insert(key.to_owned(), span);
    }
}

/// The rule pattern for `tool` of the MCP server that is configured as `server`. `*` is every tool.
pub(super) fn mcp_pattern(server: &str, tool: &str) -> String {
    format!("{}{}__{tool}", Call::MCP, Call::server_name_in_new_rules(server))
}
