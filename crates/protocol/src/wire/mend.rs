//! Text that is not quite Unicode: a byte of another encoding, or half of a surrogate pair.
//!
//! Parsers differ on it, so each flaw is read as the replacement character. The escape for that is spelled as no
//! encoder would, and so tells later steps where the flaws were.

use std::sync::LazyLock;

use bytes::Bytes;
use memchr::memmem::Finder;

const MARK: &str = r"\uFFfd";
static MARKS: LazyLock<Finder> = LazyLock::new(|| Finder::new(MARK));
static ESCAPES: LazyLock<Finder> = LazyLock::new(|| Finder::new(r"\u"));

/// What a caller is told when a flaw lies in something that is judged.
pub(crate) const GARBLED: &str = "the call could be read in two ways: it holds a byte that is not valid UTF-8, \
or half of a surrogate pair";

/// `line` with a mark for each flaw of either kind. `None` if it has none.
pub(crate) fn mend(line: &Bytes) -> Option<Bytes> {
    let decoded = mend_bytes(line);
    mend_surrogates(decoded.as_ref().unwrap_or(line)).or(decoded)
}

/// `line` with a mark for each run of bytes that is not UTF-8. `None` if there is no such run.
pub fn mend_bytes(line: &[u8]) -> Option<Bytes> {
    std::str::from_utf8(line).err()?;
    let pieces = line.utf8_chunks().flat_map(|chunk| {
        // After a backslash, the mark would turn a broken escape into a whole one.
        let mark = if ends_in_escape(chunk.valid().as_bytes()) { "\u{fffd}" } else { MARK };
        [chunk.valid(), if chunk.invalid().is_empty() { "" } else { mark }]
    });
    Some(pieces.collect::<String>().into())
}

fn ends_in_escape(text: &[u8]) -> bool {
    text.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1
}

fn mend_surrogates(line: &[u8]) -> Option<Bytes> {
    let unit = |at: usize| {
        let digits = line.get(at..at + MARK.len())?.strip_prefix(br"\u")?;
        u16::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut mended, mut pair_ends) = (None, 0);
    for at in ESCAPES.find_iter(line).filter(|at| matches!(line.get(at + 2), Some(b'd' | b'D'))) {
        let is_escaped = ends_in_escape(&line[..at]);
        match (unit(at).filter(|_| !is_escaped && at >= pair_ends), unit(at + MARK.len())) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => pair_ends = at + 2 * MARK.len(),
            (Some(0xD800..0xE000), _) => {
                mended.get_or_insert_with(|| line.to_vec())[at..at + MARK.len()]
                    .copy_from_slice(MARK.as_bytes());
            }
            _ => {}
        }
    }
    mended.map(Bytes::from)
}

/// Whether this part of a line had a flaw.
pub(crate) fn is_mended(json: impl AsRef<[u8]>) -> bool {
    MARKS.find(json.as_ref()).is_some()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(countersign_policy::seeded_cases(512))]

        #[test]
        fn a_string_reads_as_a_lossy_decoder_would_read_it(
            units in prop::collection::vec(prop::sample::select(vec![0x5C_u16, 0x75, 0x64, 0xD83D, 0xDE00, 0xD7FF]), 0..8),
        ) {
            let spelled = |unit: &u16| match unit {
                0x5C => r"\\".to_owned(),
                0..0x80 => char::from(*unit as u8).to_string(),
                _ => format!(r"\u{unit:04x}"),
            };
            let line = Bytes::from(format!("\"{}\"", units.iter().map(spelled).collect::<String>()));
            let mended = mend(&line);
            prop_assert_eq!(mended.is_some(), String::from_utf16(&units).is_err());
            let read: String = serde_json::from_slice(&mended.unwrap_or(line)).unwrap();
            prop_assert_eq!(read, String::from_utf16_lossy(&units));
        }
    }

    #[test]
    fn a_broken_escape_stays_broken() {
        assert!(serde_json::from_slice::<String>(&mend_bytes(b"\"\\\x99\"").unwrap()).is_err());
    }

    #[test]
    fn only_a_flaw_leaves_a_mark() {
        assert!(is_mended(mend(&Bytes::from_static(b"\"caf\xe9\"")).unwrap()));
        assert!(!is_mended("\"\u{fffd} \\ufffd \\uFFFD\""));
    }
}
