//! The envelope of one JSON-RPC message.

use std::borrow::Cow;

use bytes::Bytes;
use serde_json::value::RawValue;

use super::object::Text;
use super::strict::{Ambiguity, check_spelling};
use super::{Object, RequestId};

const ENVELOPE_KEYS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];

#[derive(Debug)]
pub struct Message<'a> {
    /// The message as it arrived, without its line feed.
    pub line: &'a Bytes,
    pub kind: Kind<'a>,
    envelope: Object<'a>,
}

#[derive(Debug)]
pub enum Kind<'a> {
    Request {
        id: RequestId,
        method: Cow<'a, str>,
    },
    Notification {
        method: Cow<'a, str>,
    },
    /// An error about a message whose id could not be read has no id.
    Response {
        id: Option<RequestId>,
    },
}

/// Why a line is no message.
#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("the message is not valid UTF-8")]
    NotUtf8,
    #[error("the message is not valid JSON: {0}")]
    NotJson(serde_json::Error),
    #[error("the message is not JSON-RPC: {0}")]
    NotJsonRpc(&'static str),
    #[error("the message's id, method or keys are not valid UTF-8, or hold half of a surrogate pair")]
    Garbled,
    #[error(transparent)]
    Ambiguous(#[from] Ambiguity),
}

impl<'a> Message<'a> {
    pub fn parse(line: &'a Bytes) -> Result<Self, Flaw> {
        let text = std::str::from_utf8(line).map_err(|_| Flaw::NotUtf8)?;
        let envelope =
            Object::parse(text).map_err(|error| match serde_json::from_str::<&RawValue>(text) {
                Ok(_) => Flaw::NotJsonRpc("it is not an object"),
                Err(_) => Flaw::NotJson(error),
            })?;
        check_line_breaks(line)?;
        check_spelling(envelope.keys(), &ENVELOPE_KEYS)?;
        let id = match envelope.original("id") {
            None | Some("null") => None,
            Some(json) => Some(RequestId::read(json).ok_or(Flaw::NotJsonRpc("`id` is no string or number"))?),
        };
        let method = envelope.original("method").map(serde_json::from_str::<Text<'a>>).transpose();
        let kind = match (method.map_err(|_| Flaw::NotJsonRpc("`method` is no string"))?, id) {
            (Some(Text(method)), Some(id)) => Kind::Request { id, method },
            (Some(Text(method)), None) => Kind::Notification { method },
            (None, id) if envelope.raw("result").or(envelope.raw("error")).is_some() => Kind::Response { id },
            (None, _) => return Err(Flaw::NotJsonRpc("it has no `method`, `result` or `error`")),
        };
        // To a parser that skips a flaw, these could spell anything.
        let mut names = ["id", "method"].into_iter().filter_map(|key| envelope.original(key));
        let is_replaced = |key: &str| !key.is_ascii() && key.contains(char::REPLACEMENT_CHARACTER);
        if names.any(super::is_mended) || envelope.keys().any(is_replaced) {
            return Err(Flaw::Garbled);
        }
        Ok(Self { line, kind, envelope })
    }

    /// Whether it is more likely a line of a JSON log that happens to have an `error` or a `method`.
    pub(crate) fn looks_like_a_log(&self) -> bool {
        self.envelope.raw("jsonrpc").is_none()
            && self.envelope.keys().any(|key| !ENVELOPE_KEYS.contains(&key))
    }

    pub fn raw_params(&self) -> Option<&'a str> {
        self.envelope.original("params")
    }

    pub fn params(&self) -> Object<'a> {
        Object::lenient(self.raw_params())
    }

    /// The result's text, unless this is an error.
    pub fn raw_result(&self) -> Option<&'a str> {
        self.envelope.original("result").filter(|_| self.error_message().is_none())
    }

    pub fn result(&self) -> Option<Object<'a>> {
        self.raw_result().map(|json| Object::lenient(Some(json)))
    }

    pub(crate) fn error_message(&self) -> Option<String> {
        let error = self.envelope.original("error").filter(|json| *json != "null")?;
        Some(Object::lenient(Some(error)).get("message").unwrap_or_else(|| "an error".to_owned()))
    }

    pub fn error_code(&self) -> Option<i64> {
        self.envelope.object("error").get("code")
    }

    /// This message with `change` made to its envelope.
    pub fn changed(&self, change: impl FnOnce(&mut Object<'_>)) -> Bytes {
        let mut envelope = self.envelope.clone();
        change(&mut envelope);
        envelope.to_json().into()
    }

    pub fn with_params(&self, change: impl FnOnce(&mut Object<'_>)) -> Bytes {
        self.changed(|envelope| envelope.edit("params", change))
    }

    pub fn with_result(&self, change: impl FnOnce(&mut Object<'_>)) -> Bytes {
        self.changed(|envelope| envelope.edit("result", change))
    }
}

/// The members of `line`, if it is a batch that has any.
pub fn batch_members(line: &Bytes) -> Option<Vec<Bytes>> {
    if !line.trim_ascii_start().starts_with(b"[") || check_line_breaks(line).is_err() {
        return None;
    }
    let members: Vec<&RawValue> = serde_json::from_slice(line).ok()?;
    let is_batch = members.iter().any(|member| member.get().starts_with('{'));
    is_batch.then(|| members.iter().map(|member| line.slice_ref(member.get().as_bytes())).collect())
}

/// Some readers end a line at a carriage return, and would find a message inside this one.
fn check_line_breaks(line: &[u8]) -> Result<(), Ambiguity> {
    match memchr::memchr(b'\r', line.trim_ascii()) {
        Some(_) => Err(Ambiguity::CarriageReturn),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn kind_of(text: &str) -> String {
        match Message::parse(&Bytes::copy_from_slice(text.as_bytes())) {
            Ok(message) => format!("{:?}", message.kind),
            Err(flaw) => flaw.to_string(),
        }
    }

    #[test]
    fn accepts_each_kind_of_message() {
        assert_eq!(kind_of(r#"{"id":-1,"method":"a"}"#), r#"Request { id: Integer(-1), method: "a" }"#);
        assert_eq!(
            kind_of(r#"{"id":null,"method":"tools\/call"}"#),
            r#"Notification { method: "tools/call" }"#
        );
        assert_eq!(kind_of("{\"id\":null,\"error\":{}}\r"), "Response { id: None }");
    }

    #[test]
    fn rejects_an_envelope_that_hides_another_reading() {
        for text in [
            r#"{"id":1,"method":"ping","method":"tools/call"}"#,
            r#"{"id":1,"result":{},"METHOD":"tools/call"}"#,
            r#"{"id":1,"method":"tools/call","paramſ":{}}"#,
            "{\"method\":\"ping\",\"x\":\r{\"id\":1,\"method\":\"tools/call\"}\r}",
        ] {
            assert!(kind_of(text).contains("could be read in two ways"), "{text}: {}", kind_of(text));
        }
    }

    proptest! {
        #![proptest_config(countersign_policy::seeded_cases(512))]

        #[test]
        fn damage_to_a_message_never_panics(cut in 0_usize..70, noise in prop::collection::vec(any::<u8>(), 0..4)) {
            let mut line = br#"[{"jsonrpc":"2.0","id":"a","method":"m","params":{"k":[1.0,"\u00e9"]}}]"#.to_vec();
            line.splice(cut..cut + 1, noise);
            let line = Bytes::from(line);
            for member in batch_members(&line).unwrap_or_else(|| vec![line.clone()]) {
                if let Ok(message) = Message::parse(&member) {
                    let changed = message.with_params(|params| params.set("added", 1));
                    prop_assert_eq!(Message::parse(&changed).unwrap().params().get("added"), Some(1));
                }
            }
        }
    }
}
