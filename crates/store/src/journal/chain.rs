//! The envelope of a record, and the hash chain and seals that bind records together.
//!
//! Every line is `{"seq":N,"time":"…","event":"…"MEMBERS,"hash":"…"}`, in that order and without spaces,
//! so neither writing nor verifying needs a JSON parser.

use std::io::Write;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use jiff::Timestamp;

use countersign_policy::digest::sha256_of_parts;

pub(super) const VERSION: u32 = 1;
pub(crate) const OPENED: &str = "journal.opened";
pub(crate) const SEALED: &str = "journal.sealed";
pub(crate) const FULL: &str = "journal.full";
pub(crate) const FRAME: &str = "frame";

const HASH: &str = ",\"hash\":\"";
const SIGNATURE: &str = ",\"signature\":\"";
const FINAL: &str = ",\"final\":true";
const INTERIM: &str = ",\"final\":false";
/// Keeps a seal from passing for a signature made with the same key for another purpose.
const SEAL_CONTEXT: &str = "countersign journal seal\n";

/// A SHA-256 digest in lower-case hexadecimal.
pub(super) type Hash = [u8; 64];
/// What the first record is chained to.
pub(super) const ORIGIN: Hash = [b'0'; 64];

pub(super) fn digest(parts: &[&[u8]]) -> Hash {
    let mut hash = ORIGIN;
    for (pair, byte) in hash.chunks_exact_mut(2).zip(sha256_of_parts(parts)) {
        const DIGITS: &[u8; 16] = b"0123456789abcdef";
        pair.copy_from_slice(&[DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]]);
    }
    hash
}

/// Turns members into chained lines.
#[derive(Debug)]
pub(super) struct Chain {
    /// Lines that are complete but not yet written.
    pub(super) lines: Vec<u8>,
    pub(super) records: u64,
    previous: Hash,
    /// The current second, formatted once.
    clock: (i64, String),
}

impl Chain {
    pub(super) fn new() -> Self {
        Self { lines: Vec::new(), records: 0, previous: ORIGIN, clock: (i64::MIN, String::new()) }
    }

    /// Goes on from the record `last`.
    pub(super) fn after(last: &Line) -> Self {
        Self { records: last.seq, previous: *last.hash, ..Self::new() }
    }

    /// The hash of the last record.
    pub(super) fn end(&self) -> String {
        String::from_utf8_lossy(&self.previous).into_owned()
    }

    /// Adds a record, unless `lines` would outgrow `room`. `members` writes `"event":…` and what follows it.
    pub(super) fn push(&mut self, now: Timestamp, room: u64, members: impl FnOnce(&mut Vec<u8>)) -> bool {
        let start = self.open(now);
        members(&mut self.lines);
        let fits = self.lines.len() as u64 <= room;
        if fits {
            self.close(start);
        } else {
            self.lines.truncate(start);
            self.records -= 1;
        }
        fits
    }

    pub(super) fn push_seal(&mut self, now: Timestamp, key: &SigningKey, is_final: bool) {
        self.push_signed(now, key, SEALED, if is_final { FINAL } else { INTERIM });
    }

    /// Each of `members` has a leading comma.
    pub(super) fn push_signed(&mut self, now: Timestamp, key: &SigningKey, event: &str, members: &str) {
        let start = self.open(now);
        let _ = write!(self.lines, "\"event\":\"{event}\"{members}");
        let signature = key.sign(&sealed_bytes(&self.previous, &self.lines[start..]));
        let _ = write!(self.lines, "{SIGNATURE}{}\"", hex::encode(signature.to_bytes()));
        self.close(start);
    }

    fn open(&mut self, now: Timestamp) -> usize {
        if self.clock.0 != now.as_second() {
            self.clock = (now.as_second(), now.strftime(",\"time\":\"%Y-%m-%dT%H:%M:%S.").to_string());
        }
        self.records += 1;
        let start = self.lines.len();
        let mut digits = itoa::Buffer::new();
        self.lines.extend_from_slice(b"{\"seq\":");
        self.lines.extend_from_slice(digits.format(self.records).as_bytes());
        self.lines.extend_from_slice(self.clock.1.as_bytes());
        // The leading 1 pads the fraction to three digits.
        let fraction = digits.format(1000 + now.subsec_millisecond().unsigned_abs());
        self.lines.extend_from_slice(&fraction.as_bytes()[1..]);
        self.lines.extend_from_slice(b"Z\",");
        start
    }

    fn close(&mut self, start: usize) {
        self.previous = digest(&[&self.previous, &self.lines[start..]]);
        self.lines.extend_from_slice(HASH.as_bytes());
        self.lines.extend_from_slice(&self.previous);
        self.lines.extend_from_slice(b"\"}\n");
    }
}

fn sealed_bytes(previous: &Hash, seal: &[u8]) -> Vec<u8> {
    [SEAL_CONTEXT.as_bytes(), previous, seal].concat()
}

/// One line of a journal, split but not parsed.
#[derive(Debug, Clone, Copy)]
pub struct Line<'a> {
    /// The whole line, without its line end.
    pub text: &'a str,
    pub seq: u64,
    pub(crate) time: Timestamp,
    pub(crate) event: &'a str,
    /// The members after `event` and before `hash`, each with its leading comma.
    pub(super) members: &'a str,
    covered: &'a str,
    pub(super) hash: &'a Hash,
}

impl<'a> Line<'a> {
    pub(super) fn split(text: &'a str) -> Option<Self> {
        let (covered, hash) = split_last(text.strip_suffix('}')?, HASH, ORIGIN.len())?;
        let (seq, rest) = covered.strip_prefix("{\"seq\":")?.split_once(',')?;
        let (time, rest) = rest.strip_prefix("\"time\":\"")?.split_once('"')?;
        let (event, members) = rest.strip_prefix(",\"event\":\"")?.split_once('"')?;
        let hash = hash.as_bytes().try_into().ok()?;
        Some(Self { text, seq: seq.parse().ok()?, time: time.parse().ok()?, event, members, covered, hash })
    }

    /// Whether the record is unchanged, and follows the one whose hash is `previous`.
    pub(super) fn follows(&self, previous: &Hash) -> bool {
        digest(&[previous, self.covered.as_bytes()]) == *self.hash
    }

    pub(super) fn hash_text(&self) -> String {
        String::from_utf8_lossy(self.hash).into_owned()
    }

    pub(crate) fn is_final_seal(&self) -> bool {
        self.event == SEALED && self.members.starts_with(FINAL)
    }

    /// Whether this is a seal by `key` over the chain that ends in `previous`.
    pub(super) fn is_signed(&self, previous: &Hash, key: &VerifyingKey) -> bool {
        let mut signature = [0; Signature::BYTE_SIZE];
        split_last(self.covered, SIGNATURE, 2 * signature.len()).is_some_and(|(seal, digits)| {
            let sealed = sealed_bytes(previous, seal.as_bytes());
            hex::decode_to_slice(digits, &mut signature).is_ok()
                && key.verify_strict(&sealed, &Signature::from_bytes(&signature)).is_ok()
        })
    }
}

/// Splits off a last member that starts with `opening` and holds a string of `length` bytes.
fn split_last<'a>(text: &'a str, opening: &str, length: usize) -> Option<(&'a str, &'a str)> {
    let text = text.strip_suffix('"')?;
    let (before, value) = text.split_at_checked(text.len().checked_sub(length)?)?;
    Some((before.strip_suffix(opening)?, value))
}

/// Records the first break in the hash chain, for readers that continue past it.
#[derive(Debug)]
pub struct Watch {
    previous: Hash,
    records: u64,
    pub broken_at: Option<u64>,
}

impl Default for Watch {
    fn default() -> Self {
        Self { previous: ORIGIN, records: 0, broken_at: None }
    }
}

impl Watch {
    pub(crate) fn see(&mut self, line: &Line) {
        self.records += 1;
        if self.broken_at.is_none() && !line.follows(&self.previous) {
            self.broken_at = Some(self.records);
        }
        self.previous = *line.hash;
    }
}
