//! One pass for the fragments that every secret has nearby, then a closer look at each.
//!
//! A closer look either fails within a few bytes or consumes what it has read, so the whole is linear.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, Input, MatchKind};

use super::cursor::Cursor;
use super::{Syntax, is_placeholder, named};

/// What a fragment hints at.
#[derive(Debug, Clone, Copy)]
enum Clue {
    /// A vendor's prefix, followed by at least this many characters.
    Token(usize),
    WebToken,
    Bearer,
    PrivateKey,
    UrlPassword,
    CurlUser,
    /// `-p`, which some programs take a password by.
    PasswordFlag,
    /// Part of a name such as `API_KEY`.
    Name,
    /// The end of `mcpServers` and its relatives.
    Servers,
    Environment,
    Headers,
}

/// The vectorised search takes at most 64 fragments and cannot ignore case, hence the missing initials.
const CLUES: &[(Clue, &[&str])] = &[
    (
        Clue::Token(16),
        &["AKIA", "ASIA", "xoxb-", "xoxp-", "xoxa-", "xapp-", "sk_live_", "sk_test_", "rk_live_"],
    ),
    (Clue::Token(20), &["sk-", "glpat-", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "whsec_"]),
    (Clue::Token(30), &["AIza", "ya29.", "npm_", "pypi-", "hf_", "gsk_", "xai-"]),
    (Clue::WebToken, &["eyJ"]),
    (Clue::Bearer, &["earer "]),
    (Clue::PrivateKey, &["PRIVATE KEY"]),
    (Clue::UrlPassword, &["://"]),
    (Clue::CurlUser, &[" -u ", " --user "]),
    (Clue::PasswordFlag, &[" -p"]),
    (Clue::Name, &["oken", "OKEN", "ecret", "ECRET", "assw", "assphrase", "PASS", "_PWD", "_PAT"]),
    (Clue::Name, &["key", "Key", "KEY", "redential", "REDENTIAL", "uthorization", "UTHORIZATION", "ookie"]),
    (Clue::Servers, &["ervers\"", "ervers\\"]),
    (Clue::Environment, &["env\"", "env\\", "env="]),
    (Clue::Headers, &["eaders\"", "eaders\\", "eaders="]),
];

static FRAGMENTS: LazyLock<(AhoCorasick, Vec<Clue>)> = LazyLock::new(|| {
    let (clues, fragments): (Vec<Clue>, Vec<&str>) = CLUES
        .iter()
        .flat_map(|(clue, fragments)| fragments.iter().map(|fragment| (*clue, *fragment)))
        .unzip();
    let search = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(fragments);
    (search.expect("a few short literals fit any automaton"), clues)
});

/// Where the secrets of `text` are, in ascending order.
pub(super) fn secrets(text: &[u8], syntax: Syntax) -> Vec<Range<usize>> {
    let (fragments, clues) = &*FRAGMENTS;
    let mut spans = Vec::new();
    let (mut position, mut defines_servers) = (0, false);
    while let Some(hit) = fragments.find(Input::new(text).range(position..)) {
        let start = Cursor { text, at: hit.start(), syntax };
        let end = Cursor { at: hit.end(), ..start };
        // The fragment may end in what follows a name.
        let last = Cursor { at: hit.end() - 1, ..start };
        match clues[hit.pattern()] {
            Clue::Token(length) => spans.extend(token(start, end, length)),
            Clue::WebToken => spans.extend(web_token(start)),
            Clue::Bearer => spans.extend(bearer(end)),
            Clue::PrivateKey => spans.extend(private_key(end)),
            Clue::UrlPassword => spans.extend(url_password(end)),
            Clue::CurlUser => spans.extend(curl_password(end)),
            Clue::PasswordFlag => spans.extend(flag_password(end)),
            Clue::Name => named::values(end, &mut spans),
            Clue::Servers => defines_servers = true,
            Clue::Environment if start.at_word_start() => named::table(last, defines_servers, &mut spans),
            Clue::Environment => {}
            Clue::Headers => named::table(last, true, &mut spans),
        }
        position = spans.last().map_or(0, |span| span.end).max(hit.start() + 1);
    }
    spans.retain(|span| !span.is_empty() && !is_placeholder(&text[span.clone()]));
    spans
}

fn is_token_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')
}

fn is_base64_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=')
}

/// Whether `length` bytes that `belongs` accepts come next, and look drawn at random rather than written.
fn sees_random(cursor: Cursor, length: usize, belongs: fn(u8) -> bool) -> bool {
    let run = || cursor.rest().iter().take(64).take_while(|&&byte| belongs(byte));
    let words = run().filter(|byte| matches!(byte, b'-' | b'_')).count();
    let varied = run().any(u8::is_ascii_digit) || run().any(u8::is_ascii_uppercase);
    run().count() >= length && (words < 2 || varied)
}

fn token(start: Cursor, mut end: Cursor, length: usize) -> Option<Range<usize>> {
    (start.at_word_start() && sees_random(end, length, is_token_byte))
        .then(|| start.at..end.take(is_token_byte).end)
}

fn web_token(mut cursor: Cursor) -> Option<Range<usize>> {
    if !cursor.at_word_start() || cursor.behind(1) == b"-" {
        return None;
    }
    let header = cursor.take(is_token_byte);
    (header.len() >= 10 && cursor.eat(".") && cursor.take(is_token_byte).len() >= 3 && cursor.eat("."))
        .then(|| header.start..cursor.take(is_token_byte).end)
}

fn bearer(mut cursor: Cursor) -> Option<Range<usize>> {
    let belongs = |byte| is_token_byte(byte) || is_base64_byte(byte) || matches!(byte, b'.' | b'~');
    (cursor.behind(7).eq_ignore_ascii_case(b"bearer ") && sees_random(cursor, 16, belongs))
        .then(|| cursor.take(belongs))
}

/// The body of a PEM block. Short words end it, so that a header cannot hide the commands after it.
fn private_key(mut cursor: Cursor) -> Option<Range<usize>> {
    memchr::memmem::find(cursor.behind(40), b"-----BEGIN ")?;
    cursor.eat_any(&["-----", " BLOCK-----"])?;
    cursor.skip_blanks();
    let mut body = cursor.at..cursor.at;
    loop {
        let line = cursor.take(is_base64_byte);
        cursor.skip_blanks();
        if line.is_empty() || (line.len() < 24 && !cursor.sees("-----END")) {
            return Some(body);
        }
        body.end = line.end;
    }
}

fn url_password(mut cursor: Cursor) -> Option<Range<usize>> {
    let belongs = |byte| named::is_value_byte(byte) && !matches!(byte, b'/' | b'@' | b'?' | b'#');
    cursor.take(|byte| belongs(byte) && byte != b':');
    if !cursor.eat(":") || named::sees_reference(cursor) {
        return None;
    }
    let password = cursor.take(belongs);
    cursor.sees("@").then_some(password)
}

fn curl_password(mut cursor: Cursor) -> Option<Range<usize>> {
    memchr::memmem::find(cursor.behind(256), b"curl ")?;
    if !(cursor.syntax == Syntax::Json && cursor.sees("\"")) {
        cursor.eat_quote();
    }
    cursor.take(|byte| named::is_value_byte(byte) && byte != b':');
    (cursor.eat(":") && !named::sees_reference(cursor)).then(|| cursor.take(named::is_value_byte))
}

fn flag_password(mut cursor: Cursor) -> Option<Range<usize>> {
    let command = cursor.behind(256).rsplit(|byte| b";&|\n".contains(byte)).next()?;
    let runs = |programs: &[&str]| {
        programs.iter().any(|program| memchr::memmem::find(command, program.as_bytes()).is_some())
    };
    // After a space, MySQL's clients ask for the password and take the next word for the database.
    if command.ends_with(b"sshpass -p") || runs(&["docker login ", "podman login "]) {
        cursor.eat(" ");
    } else if !runs(&["mysql ", "mysqldump ", "mysqladmin ", "mariadb ", "mariadb-dump "]) {
        return None;
    }
    named::in_text(cursor, true)
}
