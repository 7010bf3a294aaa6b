//! Makes text from agents and servers safe to show to a person.

use std::borrow::Cow;

/// `text` on one line, with every character that could hide or reorder its neighbours spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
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
pub fn printable_json(value: &serde_json::Value) -> String {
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
pub fn shortened(text: &str, limit: usize) -> Cow<'_, str> {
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
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    printable(&text).into_owned()
}

/// Controls, direction overrides, characters of no width, and white space that a shell does not split at.
pub fn is_deceptive(character: char) -> bool {
    character.is_control()
        || character.is_whitespace() && character != ' '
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

/// The exact value of a JSON number, with no exponent and no needless zero: `1.50e2` gives `150`.
pub fn plain_decimal(number: &str) -> String {
    // Wider than any float. Past it, spelling out the zeros would only use up memory.
    const WIDEST_EXPONENT: u16 = 400;
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let exponent = exponent.parse::<i16>().ok().filter(|exponent| exponent.unsigned_abs() <= WIDEST_EXPONENT);
    let Some(exponent) = exponent else { return number.to_owned() };
    let (sign, mantissa) = mantissa.strip_prefix('-').map_or(("", mantissa), |rest| ("-", rest));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let zeros = "0".repeat(exponent.unsigned_abs().into());
    let digits = format!("{zeros}{whole}{fraction}{zeros}");
    let (whole, fraction) =
        digits.split_at((zeros.len() + whole.len()).saturating_add_signed(exponent.into()));
    match (whole.trim_start_matches('0'), fraction.trim_end_matches('0')) {
        ("", "") => "0".to_owned(),
        ("", fraction) => format!("{sign}0.{fraction}"),
        (whole, "") => format!("{sign}{whole}"),
        (whole, fraction) => format!("{sign}{whole}.{fraction}"),
    }
}

/// Writes each number in `value` as [`plain_decimal`] does, so that values are equal however they were spelled.
pub fn normalize_numbers(value: &mut serde_json::Value) {
    use serde_json::Value;
    match value {
        Value::Number(number) if let Ok(plain) = plain_decimal(&number.to_string()).parse() => {
            *number = plain
        }
        Value::Array(items) => items.iter_mut().for_each(normalize_numbers),
        Value::Object(members) => members.values_mut().for_each(normalize_numbers),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_decimal_keeps_every_digit_that_counts() {
        for (number, plain) in [
            ("25000000000000000001", "25000000000000000001"),
            ("10.0", "10"),
            ("1.50E+2", "150"),
            ("-12e-04", "-0.0012"),
            ("-0.0", "0"),
            ("0.10000000000000000001", "0.10000000000000000001"),
            ("1e-999999999", "1e-999999999"),
        ] {
            assert_eq!(plain_decimal(number), plain);
        }
    }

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
