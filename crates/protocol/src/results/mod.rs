//! Where the results are in each way's messages, and how a model is told that one was changed.
//!
//! A line is masked before the machine takes it in. So no secret reaches the journal, and a replay needs none.

mod replacement;
mod review;

use bytes::Bytes;
use serde_json::{Value, json};

pub use self::replacement::Ruling;
pub use self::review::{Review, RunningCalls};
use crate::agent_hooks::{METHOD_PREFIX, as_text};
use crate::agents::{HookEvent, HookSetup, Profile};
use crate::proxy::Setup;
use crate::vocabulary::{Peer, meta};
use crate::wire::{self, Kind, Message, Object};
use countersign_policy::secrets::json::Step;
use countersign_policy::secrets::{Findings, ResultMasker, Treatment};

pub const NOTE: &str = "[Countersign masked secrets in what you were given. A MASKED word or a blanked value is not the \
real one: do not use it, and do not write it anywhere.]";

/// The members of results and parameters that a peer must get back as they were, or that no model reads.
const PROTOCOL_MEMBERS: [&str; 17] = [
    "_meta",
    "capabilities",
    "connectionId",
    "elicitationId",
    "nextCursor",
    "outcome",
    "progressToken",
    "requestId",
    "requestState",
    "requestedSchema",
    "resourceTemplates",
    "resources",
    "task",
    "taskId",
    "terminalId",
    "tools",
    "url",
];

/// Which lines of a run carry results.
#[derive(Debug)]
pub struct Routes {
    /// The client reads files and runs terminals for the agent.
    speaks_acp: bool,
    /// As it reads hooks.
    profile: Profile,
    hooks: HookSetup,
}

/// A line with other content than it came with.
#[derive(Debug)]
pub struct Changed {
    pub line: Bytes,
    pub findings: Findings,
    /// The model gets the original all the same.
    pub exposed: bool,
}

impl Routes {
    pub fn new(setup: &Setup) -> Self {
        let profile = match setup {
            Setup::Acp { profile, .. } | Setup::Hooks { profile, .. } => Some(profile),
            Setup::Mcp { .. } | Setup::Gateway { .. } => None,
        };
        Self {
            speaks_acp: matches!(setup, Setup::Acp { .. }),
            hooks: profile.and_then(|profile| profile.hooks.clone()).unwrap_or_default(),
            profile: profile.map(|profile| profile.for_hooks()).unwrap_or_default(),
        }
    }

    pub fn may_carry_results(&self, from: Peer) -> bool {
        match from {
            Peer::Server(_) | Peer::Member { .. } | Peer::Hook(_) => true,
            Peer::Client => self.speaks_acp,
            Peer::Agent | Peer::Relay(_) => false,
        }
    }

    /// `None` if there is nothing to mask in `line`.
    pub fn mask(&self, from: Peer, line: &Bytes, masker: &ResultMasker) -> Option<Changed> {
        let mended = wire::mend(Some(line).filter(|line| masker.may_change(line))?);
        let line = mended.as_ref().unwrap_or(line);
        let text = std::str::from_utf8(line).ok()?;
        let mut findings = Findings::default();
        if !matches!(from, Peer::Hook(_)) {
            let masked = Bytes::from(masker.mask_json(text, |path| treatment(from, path), &mut findings)?);
            return Some(Changed { line: with_notes(line, masked), findings, exposed: false });
        }
        let before = Message::parse(line).ok()?;
        let (event, pointer) = self.result_in_hook(&before)?;
        // More than the model gets is masked, for the journal's sake.
        let member = pointer.split('/').nth(1);
        let in_result =
            |path: &[Step]| path.len() > 1 && path[0].name() == Some("params") && path[1].name() == member;
        let treatment = |path: &[Step]| if in_result(path) { Treatment::Text } else { Treatment::Keep };
        let masked = Bytes::from(masker.mask_json(text, treatment, &mut findings)?);
        let after = Message::parse(&masked).ok()?;
        if part_of_params(&before, pointer) == part_of_params(&after, pointer) {
            return Some(Changed { line: masked.clone(), findings: Findings::default(), exposed: false });
        }
        let line = after.with_params(|params| params.set(meta::MASKED, NOTE));
        Some(Changed {
            line,
            findings,
            exposed: event == HookEvent::Failure || self.hooks.answers.result.is_none(),
        })
    }

    /// A command's result with a note after it, if `advise` has one for its text. An agent whose shell is wrapped
    /// has been given the note there.
    pub fn with_advice(&self, line: &Bytes, advise: impl FnOnce(&str) -> Option<String>) -> Option<Bytes> {
        let has_wrapper =
            if self.speaks_acp { &self.profile.launch } else { &self.hooks.launch }.shell.is_some();
        let message = (!has_wrapper).then(|| Message::parse(line).ok())??;
        let (_, pointer) = self.result_in_hook(&message).filter(|(event, _)| *event == HookEvent::Result)?;
        let advice = advise(&as_text(&part_of_params(&message, pointer)?))?;
        Some(message.with_params(|params| {
            let note = params.text(meta::MASKED).map_or(advice.clone(), |note| format!("{note}\n{advice}"));
            params.set(meta::MASKED, note);
        }))
    }

    /// The event, and where its input has what the model gets.
    fn result_in_hook(&self, message: &Message) -> Option<(HookEvent, &str)> {
        let Kind::Request { method, .. } = &message.kind else { return None };
        match method.strip_prefix(METHOD_PREFIX)?.parse().ok()? {
            event @ HookEvent::Result => Some((event, &self.hooks.input.result)),
            event @ HookEvent::Failure => Some((event, &self.hooks.input.failure)),
            _ => None,
        }
    }
}

fn part_of_params(message: &Message, pointer: &str) -> Option<Value> {
    wire::read_json::<Value>(message.raw_params()?.as_bytes()).ok()?.pointer_mut(pointer).map(Value::take)
}

fn treatment(from: Peer, path: &[Step]) -> Treatment {
    let path = if let [Step::Item(_), in_batch @ ..] = path { in_batch } else { path };
    let name = |place: usize| path.get(place).and_then(Step::name).unwrap_or_default();
    match (name(0), name(1)) {
        _ if path.len() < 2 => Treatment::Keep,
        ("error", "code") => Treatment::Keep,
        ("error", _) => Treatment::Text,
        (_, member) if PROTOCOL_MEMBERS.contains(&member) => Treatment::Keep,
        // What the person has typed into a form.
        ("result", "content") if !name(2).is_empty() => Treatment::Keep,
        ("result", "structuredContent") => Treatment::Structured,
        ("result", _) => Treatment::Text,
        ("params", _) if from != Peer::Client => Treatment::Text,
        _ => Treatment::Keep,
    }
}

/// `masked` with a note in each of its responses that differs from the `original`.
fn with_notes(original: &Bytes, masked: Bytes) -> Bytes {
    match wire::batch_members(original).zip(wire::batch_members(&masked)) {
        Some((before, after)) => {
            let noted =
                |(old, new): (Bytes, Bytes)| if old == new { new } else { with_note(&new).unwrap_or(new) };
            let members: Vec<_> = before.into_iter().zip(after).map(noted).collect();
            [&b"["[..], &members.join(&b","[..]), b"]"].concat().into()
        }
        None => with_note(&masked).unwrap_or(masked),
    }
}

fn with_note(line: &Bytes) -> Option<Bytes> {
    let response =
        Message::parse(line).ok().filter(|message| matches!(message.kind, Kind::Response { .. }))?;
    let after_text = |object: &mut Object, key: &str| {
        let text = format!("{}\n{NOTE}", object.text(key).unwrap_or_default());
        object.set(key, text);
    };
    if response.result().is_none() {
        return Some(
            response.changed(|envelope| envelope.edit("error", |error| after_text(error, "message"))),
        );
    }
    Some(response.with_result(|result| {
        let is_list = |key| result.raw(key).is_some_and(|json| json.starts_with('['));
        if is_list("content") {
            result.push_item("content", json!({ "type": "text", "text": NOTE }));
        } else if is_list("contents") {
            result.push_item(
                "contents",
                json!({ "uri": "countersign:note", "mimeType": "text/plain", "text": NOTE }),
            );
        } else if result.text("output").is_some() {
            after_text(result, "output");
        } else {
            // A note in a file's content would be written back with it.
            result.edit("_meta", |members| members.set(meta::MASKED, true));
        }
    }))
}

/// Whether a response was masked, and had no room for the note.
pub(crate) fn is_marked(response: &Message) -> bool {
    memchr::memmem::find(response.line, meta::MASKED.as_bytes()).is_some()
        && response.result().is_some_and(|result| result.object("_meta").raw(meta::MASKED).is_some())
}
