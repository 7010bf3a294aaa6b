//! What records hold, and how frames and events become members and back.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::chain::{FRAME, Line, digest};
use super::reader::Damage;
use countersign_policy::policy::JournalLevel;
use countersign_policy::secrets::{Masker, Syntax};
use countersign_protocol::vocabulary::{Event, Frame, Peer};

/// The members of events that quote a call, and so are not kept at the `digest` level.
const QUOTING: [&str; 7] =
    ["subject", "justification", "part", "normalized_command", "network_destination", "caution", "command"];

/// The first record.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Header {
    /// The version of the journal's format.
    pub(crate) version: u32,
    pub run: String,
    /// The public key of its seals.
    pub(crate) key: String,
    pub(crate) level: JournalLevel,
    /// The version of Countersign that wrote it.
    pub(crate) program: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) claimed: Option<super::people::Origin>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) follows: Option<super::ledger::Link>,
}

/// Writes the members of entries, without their secrets.
#[derive(Debug)]
pub(super) struct Encoder {
    pub(super) masker: Masker,
    pub(super) level: JournalLevel,
    pub(super) scratch: Vec<u8>,
}

impl Encoder {
    pub(super) fn frame(&self, frame: &Frame, out: &mut Vec<u8>) {
        out.extend_from_slice(b"\"event\":\"frame\"");
        word(out, ",\"from\":\"", frame.from);
        word(out, ",\"to\":\"", frame.to);
        word(out, ",\"id\":\"", frame.id);
        if self.level == JournalLevel::Digest {
            member(out, ",\"bytes\":", Some(frame.line.len()));
            return member(out, ",\"sha256\":", Some(sha256(&frame.line)));
        }
        let line = self.masker.mask(&frame.line, if frame.json { Syntax::Json } else { Syntax::Plain });
        member(out, ",\"masked\":", matches!(line, Cow::Owned(_)).then_some(true));
        if frame.json && line.trim_ascii().len() == line.len() {
            out.extend_from_slice(b",\"message\":");
            out.extend_from_slice(&line);
        } else if let Ok(text) = std::str::from_utf8(&line) {
            member(out, ",\"text\":", Some(text));
        } else {
            member(out, ",\"base64\":", Some(BASE64.encode(&line)));
        }
    }

    /// Fails if the event holds a path that is not Unicode.
    pub(super) fn event(&mut self, event: &Event) -> serde_json::Result<Cow<'_, [u8]>> {
        self.scratch.clear();
        match self.level {
            JournalLevel::Full => serde_json::to_writer(&mut self.scratch, event)?,
            JournalLevel::Digest => serde_json::to_writer(&mut self.scratch, &digested(event)?)?,
        }
        let members = &self.scratch[1..self.scratch.len() - 1];
        // The id is left out of masking, since a user's pattern for hexadecimal keys could match it.
        let (label, rest) = members.split_at(label_length(members));
        Ok(match self.masker.mask_with_paths(rest) {
            Cow::Borrowed(_) => Cow::Borrowed(members),
            Cow::Owned(rest) => Cow::Owned([label, &rest].concat()),
        })
    }
}

/// The length of an event's name, and of its id if that comes next.
fn label_length(members: &[u8]) -> usize {
    let end_of_member =
        |start: usize| memchr::memchr(b',', &members[start..]).map_or(members.len(), |n| start + n);
    let name = end_of_member(0);
    if members[name..].starts_with(b",\"id\":") { end_of_member(name + 1) } else { name }
}

/// Writes a string that has nothing to escape.
fn word(out: &mut Vec<u8>, opening: &str, value: Option<impl Display>) {
    if let Some(value) = value {
        let _ = write!(out, "{opening}{value}\"");
    }
}

fn member(out: &mut Vec<u8>, opening: &str, value: Option<impl Serialize>) {
    if let Some(value) = value {
        // Writing to memory cannot fail, and neither can serialising these values.
        let _ = out.write_all(opening.as_bytes());
        let _ = serde_json::to_writer(out, &value);
    }
}

fn sha256(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&digest(&[bytes])).into_owned()
}

fn digested(event: &Event) -> serde_json::Result<Value> {
    let mut event = serde_json::to_value(event)?;
    if let Some(members) = event.as_object_mut() {
        members.shift_remove("facts");
        members.shift_remove("touches");
        if let Some(arguments) = members.get_mut("answer").and_then(|answer| answer.get_mut("arguments")) {
            *arguments = serde_json::json!({ "sha256": sha256(arguments.to_string().as_bytes()) });
        }
        members.entry("setup").and_modify(|setup| *setup = Value::Null);
        // When the policy ends an approval, its reason is a justification.
        let is_by_policy = members.get("by").is_some_and(|by| by == "policy");
        let quotes = |name: &str| QUOTING.contains(&name) || (is_by_policy && name == "reason");
        for (_, value) in members.iter_mut().filter(|(name, _)| quotes(name)) {
            let texts = match value {
                // The program's own name stays.
                Value::Array(words) => words.get_mut(1..).unwrap_or_default(),
                text => std::slice::from_mut(text),
            };
            for text in texts {
                *text = text.as_str().map(|text| format!("sha256:{}", sha256(text.as_bytes()))).into();
            }
        }
    }
    Ok(event)
}

/// A frame as a journal holds it.
#[derive(Debug)]
pub(crate) struct StoredFrame<'a> {
    pub(crate) from: Option<Peer>,
    pub(crate) to: Option<Peer>,
    pub(crate) id: Option<&'a str>,
    pub(crate) masked: bool,
    /// `None` at the `digest` level.
    pub(crate) line: Option<Cow<'a, [u8]>>,
}

impl StoredFrame<'_> {
    pub(crate) fn bytes(&self) -> Bytes {
        Bytes::copy_from_slice(self.line.as_deref().unwrap_or_default())
    }
}

impl<'a> Line<'a> {
    /// The frame that this record holds, if it is one.
    pub(crate) fn frame(&self) -> Result<Option<StoredFrame<'a>>, Damage> {
        if self.event != FRAME {
            return Ok(None);
        }
        read_frame(self.members).map(Some).ok_or_else(|| Damage::Members("it holds no frame".into()))
    }

    /// The members that `T` has.
    pub(crate) fn parse<T: Deserialize<'a>>(&self) -> Result<T, Damage> {
        serde_json::from_str(self.text).map_err(|error| Damage::Members(error.to_string()))
    }

    /// This record without its envelope.
    pub(crate) fn body(&self) -> String {
        format!("{{\"event\":\"{}\"{}}}", self.event, self.members)
    }
}

fn read_frame(mut members: &str) -> Option<StoredFrame<'_>> {
    let mut word = |opening: &str| {
        let (value, rest) = members.strip_prefix(opening)?.split_once('"')?;
        members = rest;
        Some(value)
    };
    let from = word(",\"from\":\"").map(str::parse).transpose().ok()?;
    let to = word(",\"to\":\"").map(str::parse).transpose().ok()?;
    let id = word(",\"id\":\"");
    let unmarked = members.strip_prefix(",\"masked\":true");
    let line = match unmarked.unwrap_or(members).split_once(':')? {
        (",\"message\"", json) => Some(Cow::Borrowed(json.as_bytes())),
        (",\"text\"", json) => Some(serde_json::from_str::<String>(json).ok()?.into_bytes().into()),
        (",\"base64\"", json) => Some(BASE64.decode(json.trim_matches('"')).ok()?.into()),
        (",\"bytes\"", _) => None,
        _ => return None,
    };
    Some(StoredFrame { from, to, id, masked: unmarked.is_some(), line })
}
