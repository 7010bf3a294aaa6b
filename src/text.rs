//! Makes text from agents and servers safe to show to a person.

use std::borrow::Cow;

/// `text` on one line, with every character that could hide or reorder its neighbours spelled out.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) || !text.chars().any(is_deceptive) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if is_deceptive(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    Cow::Owned(shown)
}

/// `value` as JSON on one line. JSON itself leaves direction overrides and the C1 controls as they are.
pub(crate) fn printable_json(value: &serde_json::Value) -> String {
    let mut line = String::new();
    for character in value.to_string().chars() {
        if is_deceptive(character) {
            line.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            line.push(character);
        }
    }
    line
}

/// At most `limit` characters of `text`. A cut says how much is missing, so it cannot pass for the whole.
pub(crate) fn shortened(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return Cow::Borrowed(text);
    }
    match text.char_indices().nth(limit) {
        None => Cow::Borrowed(text),
        Some((cut, _)) => {
            let (kept, rest) = text.split_at(cut);
            Cow::Owned(format!("{kept}… [{} more characters]", rest.chars().count()))
        }
    }
}

/// An error and its causes on one line, each said once.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    printable(&text).into_owned()
}

/// Controls, line separators, direction overrides and characters of no width.
pub(crate) fn is_deceptive(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{ad}'
                | '\u{34f}'
                | '\u{61c}'
                | '\u{115f}'..='\u{1160}'
                | '\u{17b4}'..='\u{17b5}'
                | '\u{180b}'..='\u{180f}'
                | '\u{200b}'..='\u{200f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{206f}'
                | '\u{2800}'
                | '\u{3164}'
                | '\u{fe00}'..='\u{fe0f}'
                | '\u{feff}'
                | '\u{ffa0}'
                | '\u{e0000}'..='\u{e01ef}'
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_overrides_are_spelled_out() {
        assert_eq!(printable("ls\u{1b}[2K\r\nrm \u{202e}é"), "ls\\u{1b}[2K\\r\\nrm \\u{202e}é");
    }

    #[test]
    fn a_cut_counts_the_characters_it_hides() {
        assert_eq!(shortened("ééééé", 2), "éé… [3 more characters]");
        assert_eq!(shortened("éé", 2), "éé");
    }
}
