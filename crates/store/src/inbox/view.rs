//! Lays out a call for a person. No part of it is left out, and none can hide another.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use similar::{ChangeTag, TextDiff};

use countersign_policy::action::{Access, Call, Subject};
use countersign_policy::text::is_deceptive;
use countersign_protocol::gate::Preview;

/// The names that tools give to the text before and after an edit.
const EDIT_KEYS: [[&str; 2]; 5] = [
    ["old_string", "new_string"],
    ["oldString", "newString"],
    ["oldText", "newText"],
    ["old_text", "new_text"],
    ["old_str", "new_str"],
];
const PATCH_KEYS: [&str; 4] = ["diff", "patch", "patchText", "unified_diff"];
const CONTEXT_LINES: usize = 3;
/// After this time the search for the shortest diff stops. The result is still correct.
const DIFFING_TIME: Duration = Duration::from_millis(200);
/// Longer runs are counted instead of shown, so that they cannot push what follows out of sight.
const MOST_SPACES: usize = 40;
const MOST_EMPTY_LINES: usize = 2;
/// Stand for a tab, and for a space that ends a changed line.
const TAB: char = '⇥';
const SPACE: char = '␣';

/// What the lines of a block are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Kind")]
pub enum BlockKind {
    /// The command, paths or addresses.
    Subject,
    /// Names and values of arguments.
    Argument,
    /// A text of several lines, or the unchanged lines of a diff.
    Text,
    Added,
    Removed,
    /// Countersign's own words.
    Note,
}

impl BlockKind {
    /// Starts each line in a terminal, so that a call's text cannot pass for anything else.
    pub fn gutter(self) -> &'static str {
        match self {
            Self::Subject => "> ",
            Self::Argument => "· ",
            Self::Text => "│ ",
            Self::Added => "+ ",
            Self::Removed => "- ",
            Self::Note => "  ",
        }
    }
}

/// Lines of one kind. The line feeds between them are the only control characters.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Block {
    pub kind: BlockKind,
    pub text: String,
}

#[derive(Default)]
struct Layout {
    blocks: Vec<Block>,
    /// What an unknown tool does with two texts is a guess, so the lines that they share are shown too.
    shows_unchanged: bool,
}

pub(super) fn lay_out(call: &Call, previews: &[Preview]) -> Vec<Block> {
    let mut layout = Layout { shows_unchanged: call.subject == Subject::Opaque, ..Layout::default() };
    let mut shown = Vec::new();
    match &call.subject {
        Subject::Command(text) | Subject::Subagent(text) => {
            layout.text(BlockKind::Subject, text);
            shown.push(text.as_str());
        }
        Subject::Files(files) => {
            let deletes = files.iter().any(|(access, _)| *access == Access::Delete);
            for (access, path) in files {
                let verb = match access {
                    Access::Delete => "delete ",
                    Access::Write if deletes => "write ",
                    _ => "",
                };
                layout.line(BlockKind::Subject, &format!("{verb}{}", path.display()));
                shown.extend(path.to_str());
            }
        }
        Subject::Urls(urls) => {
            urls.iter().for_each(|url| layout.line(BlockKind::Subject, url));
            shown.extend(urls.iter().map(String::as_str));
        }
        Subject::Opaque if call.input.is_empty() => layout.line(BlockKind::Note, "no arguments"),
        Subject::Opaque => {}
    }
    if let Some(folder) = &call.cwd {
        layout.line(BlockKind::Note, &format!("in {}", folder.display()));
    }
    for (name, value) in &call.env {
        layout.line(BlockKind::Note, &format!("with {name}={value}"));
    }
    // Among several paths, only the arguments' names tell a source from a destination.
    let has_one_subject = shown.len() <= 1;
    layout.arguments("", &call.input, if has_one_subject { &shown } else { &[] });
    let has_diff =
        layout.blocks.iter().any(|block| matches!(block.kind, BlockKind::Added | BlockKind::Removed));
    let is_one_file =
        has_one_subject && previews.windows(2).all(|pair| path_of(&pair[0]) == path_of(&pair[1]));
    for preview in previews {
        // Many agents put an edit's text in its arguments as well. Of several files, that may be any one's.
        let is_shown = is_one_file && (has_diff || is_whole_argument(preview, &call.input));
        if !is_shown && !is_listed(preview, &call.input) {
            layout.preview(preview);
        }
    }
    layout.blocks
}

fn path_of(preview: &Preview) -> Option<&str> {
    match preview {
        Preview::Texts { path, .. } => Some(path),
        Preview::Patch(_) => None,
    }
}

/// Whether `preview` makes a file whose text is one of the arguments.
fn is_whole_argument(preview: &Preview, arguments: &Map<String, Value>) -> bool {
    matches!(preview, Preview::Texts { old, new, .. } if old.is_empty() && arguments.values().any(|text| text == new))
}

/// Whether this very diff is among the `changes` that stand in for the arguments of a call without any.
fn is_listed(preview: &Preview, arguments: &Map<String, Value>) -> bool {
    arguments.get("changes").and_then(Value::as_array).into_iter().flatten().any(|change| match preview {
        Preview::Texts { path, old, new } => {
            change["path"] == *path && change["oldText"] == *old && change["newText"] == *new
        }
        Preview::Patch(patch) => change["patch"] == *patch,
    })
}

impl Layout {
    fn line(&mut self, kind: BlockKind, line: &str) {
        let mut line = unambiguous(&with_spaces_counted(line));
        if matches!(kind, BlockKind::Added | BlockKind::Removed) {
            let kept = line.trim_end_matches(' ').len();
            line.replace_range(kept.., &SPACE.to_string().repeat(line.len() - kept));
        }
        match self.blocks.last_mut().filter(|block| block.kind == kind) {
            Some(block) => block.text.extend(["\n", &line]),
            None => self.blocks.push(Block { kind, text: line }),
        }
    }

    fn text(&mut self, kind: BlockKind, text: &str) {
        let lines: Vec<_> = text.split_terminator('\n').collect();
        let is_empty = |line: &str| line.trim().is_empty();
        for run in lines.chunk_by(|one, next| is_empty(one) && is_empty(next)) {
            match run.len() {
                ..=MOST_EMPTY_LINES => run.iter().for_each(|line| self.line(kind, line)),
                count => self.line(BlockKind::Note, &format!("[{count} empty lines]")),
            }
        }
    }

    /// All `members` but those whose text is `shown` already.
    fn arguments(&mut self, prefix: &str, members: &Map<String, Value>, shown: &[&str]) {
        let texts =
            |keys: &[&str; 2]| Some([members.get(keys[0])?.as_str()?, members.get(keys[1])?.as_str()?]);
        let edit = EDIT_KEYS.iter().find_map(|keys| Some((keys, texts(keys)?)));
        for (key, value) in members {
            let is_shown = value.as_str().is_some_and(|text| shown.contains(&text));
            if !is_shown && edit.is_none_or(|(keys, _)| !keys.contains(&key.as_str())) {
                self.value(&format!("{prefix}{key}"), value, PATCH_KEYS.contains(&key.as_str()));
            }
        }
        if let Some(([old_key, new_key], [old, new])) = edit {
            self.line(BlockKind::Argument, &format!("{prefix}{old_key} → {new_key}:"));
            self.diff(old, new);
        }
    }

    fn value(&mut self, name: &str, value: &Value, is_patch: bool) {
        match value {
            Value::String(text) if text.contains('\n') => {
                self.line(BlockKind::Argument, &format!("{name}:"));
                if is_patch { self.patch(text) } else { self.text(BlockKind::Text, text) }
            }
            // A long name would be repeated for every member below it.
            _ if name.len() > 200 => self.line(BlockKind::Argument, &format!("{name}: {value}")),
            Value::Object(members) if !members.is_empty() => {
                self.arguments(&format!("{name}."), members, &[])
            }
            Value::Array(items) if items.iter().any(Value::is_object) => {
                for (index, item) in items.iter().enumerate() {
                    self.value(&format!("{name}[{index}]"), item, false);
                }
            }
            _ => self.line(BlockKind::Argument, &format!("{name}: {value}")),
        }
    }

    fn preview(&mut self, preview: &Preview) {
        match preview {
            Preview::Texts { path, old, new } => {
                self.line(BlockKind::Note, &format!("the agent's diff of {path}:"));
                self.diff(old, new);
            }
            Preview::Patch(patch) => {
                self.line(BlockKind::Note, "the agent's diff:");
                self.patch(patch);
            }
        }
    }

    fn patch(&mut self, patch: &str) {
        for line in patch.split_terminator('\n') {
            match line.split_at_checked(1) {
                Some(("+", rest)) => self.line(BlockKind::Added, rest),
                Some(("-", rest)) => self.line(BlockKind::Removed, rest),
                Some((" ", rest)) => self.line(BlockKind::Text, rest),
                _ => self.line(BlockKind::Text, line),
            }
        }
    }

    fn diff(&mut self, old: &str, new: &str) {
        let diff = TextDiff::configure().timeout(DIFFING_TIME).diff_lines(old, new);
        let groups =
            if self.shows_unchanged { vec![diff.ops().to_vec()] } else { diff.grouped_ops(CONTEXT_LINES) };
        if groups.is_empty() {
            self.line(BlockKind::Note, "[no change]");
        }
        let mut passed = 0;
        for operation in groups.iter().flatten() {
            let skipped = operation.old_range().start.saturating_sub(passed);
            if skipped > 0 {
                self.line(BlockKind::Note, &format!("[unchanged lines: {skipped}]"));
            }
            passed = passed.max(operation.old_range().end);
            for change in diff.iter_changes(operation) {
                let kind = match change.tag() {
                    ChangeTag::Equal => BlockKind::Text,
                    ChangeTag::Delete => BlockKind::Removed,
                    ChangeTag::Insert => BlockKind::Added,
                };
                self.line(kind, change.value().trim_end_matches('\n'));
                if change.tag() != ChangeTag::Equal
                    && change.missing_newline()
                    && old.ends_with('\n') != new.ends_with('\n')
                {
                    self.line(BlockKind::Note, "[no line feed at the end]");
                }
            }
        }
    }
}

/// No two lines come out alike: what only looks like one of our marks or escapes is spelled out too.
fn unambiguous(line: &str) -> String {
    let mut shown = String::with_capacity(line.len());
    for (place, character) in line.char_indices() {
        let is_lookalike =
            matches!(character, TAB | SPACE) || character == '\\' && line[place..].starts_with("\\u{");
        match character {
            '\t' => shown.push(TAB),
            _ if is_lookalike || is_deceptive(character) => shown.extend(character.escape_unicode()),
            _ => shown.push(character),
        }
    }
    shown
}

fn with_spaces_counted(line: &str) -> String {
    let (mut shown, mut rest) = (String::with_capacity(line.len()), line);
    while let Some(start) = rest.find(char::is_whitespace) {
        let (word, gap) = rest.split_at(start);
        let (gap, after) = gap.split_at(gap.len() - gap.trim_start().len());
        shown += word;
        match gap.chars().count() {
            ..=MOST_SPACES => shown += gap,
            count if gap.bytes().all(|byte| byte == b' ') => shown += &format!(" [{count} spaces] "),
            count => shown += &format!(" [{count} blanks, not all spaces] "),
        }
        rest = after;
    }
    shown + rest
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shown(tool: &str, input: Value) -> Vec<String> {
        let blocks = lay_out(&Call::new(tool, serde_json::from_value(input).unwrap()), &[]);
        let lines = |block: &Block| -> Vec<_> {
            block.text.split('\n').map(|line| format!("{}{line}", block.kind.gutter())).collect()
        };
        blocks.iter().flat_map(lines).collect()
    }

    #[test]
    fn padding_and_controls_cannot_hide_the_end_of_a_command() {
        let command =
            format!("ls{}; rm a\r\u{1b}[2K\u{202e}{}rm b", "\u{2003}".repeat(500), "\n \n".repeat(50));
        assert_eq!(
            shown("Bash", json!({ "command": command, "timeout": 5 })),
            [
                "> ls [500 blanks, not all spaces] ; rm a\\u{d}\\u{1b}[2K\\u{202e}",
                "  [99 empty lines]",
                "> rm b",
                "· timeout: 5"
            ]
        );
    }

    #[test]
    fn different_texts_never_look_alike() {
        let texts = [
            "a\tb",
            "a    b",
            "a⇥b",
            "a b",
            "a\u{a0}b",
            "a\\u{a0}b",
            "a\rb",
            "a\\rb",
            "a b ",
            "a b␣",
            "a b\n",
        ];
        let edit = |text| shown("Edit", json!({ "file_path": "a", "old_string": "x", "new_string": text }));
        assert_eq!(std::collections::BTreeSet::from(texts.map(edit)).len(), texts.len());
    }

    #[test]
    fn an_edit_is_a_diff_with_its_other_arguments() {
        let input = json!({ "file_path": "a.rs", "old_string": "1\n2\n3\n4\n5\nx", "new_string": "1\n2\n3\n4\n5\ny", "replace_all": true });
        assert_eq!(
            shown("Edit", input),
            [
                "> a.rs",
                "· replace_all: true",
                "· old_string → new_string:",
                "  [unchanged lines: 2]",
                "│ 3",
                "│ 4",
                "│ 5",
                "- x",
                "+ y"
            ]
        );
    }

    #[test]
    fn nested_edits_and_patches_are_diffs_too() {
        let input = json!({ "edits": [{ "oldText": "a", "newText": "b" }, 7], "patch": "@@\n-c\n+d\n e\n" });
        assert_eq!(
            shown("mcp__files__edit", input),
            [
                "· edits[0].oldText → newText:",
                "- a",
                "+ b",
                "· edits[1]: 7",
                "· patch:",
                "│ @@",
                "- c",
                "+ d",
                "│ e"
            ]
        );
    }
}
