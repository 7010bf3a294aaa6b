//! The one response that a hook gets. Its `output` is what the hook prints, in the agent's own dialect.

use bytes::Bytes;
use serde_json::{Value, json};

use super::METHOD_PREFIX;
use super::input::HookedInput;
use crate::agents::{HookAnswers, HookEvent, HookInput, Verdicts, fill_in, merge};
use crate::gate::{Gate, Permit};
use crate::vocabulary::{CallId, Effect, Peer, Question, Refusal, meta};
use crate::wire::{self, Kind, Message, RequestId, code};
use countersign_policy::policy::Verdict;

/// Warnings that wait for an answer to travel with. Later ones are in the journal alone.
const MOST_WARNINGS: usize = 8;
const EXPOSED: &str = "A failed call gave the model a secret, which this agent lets no hook mask. `countersign audit show last` says which.";

/// A hook that waits for its response.
#[derive(Debug)]
pub(crate) struct Hook {
    pub(crate) peer: Peer,
    pub(super) request: RequestId,
    pub(super) event: HookEvent,
}

impl Hook {
    /// Reads a hook's one request. `None` if it cannot be read, and has been rejected.
    pub(super) fn receive(
        gate: &mut Gate,
        from: Peer,
        message: &Message,
        at: &HookInput,
    ) -> Option<(Self, HookedInput)> {
        let Kind::Request { id: request, method } = &message.kind else {
            gate.drop_frame(from, "a hook sends one request");
            return None;
        };
        let Some(event) = method.strip_prefix(METHOD_PREFIX).and_then(|name| name.parse().ok()) else {
            reject(gate, from, request, "that is no event of an agent's hooks");
            return None;
        };
        let nesting = gate.policy(None).settings().limits.nesting;
        let input = HookedInput::read(message, event, at, nesting);
        let input = input.map_err(|fault| reject(gate, from, request, &fault.to_string())).ok()?;
        Some((Self { peer: from, request: request.clone(), event }, input))
    }

    pub(crate) fn reject_for_naming_no_tool(self, gate: &mut Gate) {
        reject(gate, self.peer, &self.request, "the hook's input names no tool");
    }

    /// A hook that runs inside the agent can show this while it waits.
    pub(super) fn tell_waiting(&self, gate: &mut Gate, id: CallId, text: &str) {
        gate.out.send_about(id, self.peer, wire::notification("waiting", json!({ "text": text })));
    }
}

/// Answers a hook whose request cannot be read. The hook then fails, which stops its call.
fn reject(gate: &mut Gate, peer: Peer, request: &RequestId, reason: &str) {
    gate.drop_frame(peer, reason);
    gate.out.send(peer, wire::error(Some(request), code::INVALID_PARAMS, reason, None));
    gate.out.effect(Effect::Close(peer));
}

#[derive(Debug)]
pub(crate) struct Responder {
    answers: HookAnswers,
    warnings: Vec<String>,
}

impl Responder {
    pub(super) fn new(answers: HookAnswers) -> Self {
        Self { answers, warnings: Vec::new() }
    }

    pub(super) fn warn(&mut self, text: String) {
        if self.warnings.len() < MOST_WARNINGS {
            self.warnings.push(text);
        }
    }

    /// Whether allowing a call keeps the agent from raising its own prompt.
    pub(super) fn can_skip_prompts(&self) -> bool {
        self.answers.call.allow.is_some()
    }

    pub(crate) fn allow(&mut self, gate: &mut Gate, hook: Hook, id: CallId, permit: Permit) {
        let line = self.line(&hook, Some(Verdict::Allow), Some(id), "Allowed by Countersign.");
        gate.forward(permit, hook.peer, line);
        gate.out.effect(Effect::Close(hook.peer));
    }

    /// Skips a prompt of the agent's, about a call that another hook has judged or is about to.
    pub(super) fn wave_through(&mut self, gate: &mut Gate, hook: Hook, id: Option<CallId>) {
        self.respond(gate, hook, Some(Verdict::Allow), id, "Countersign judges this call.");
    }

    pub(super) fn ask(&mut self, gate: &mut Gate, hook: Hook, question: &Question) {
        let reason = format!("Countersign: {}", question.reasons().join(" "));
        self.respond(gate, hook, Some(Verdict::Ask), Some(question.id), &reason);
    }

    pub(crate) fn deny(&mut self, gate: &mut Gate, hook: Hook, refusal: &Refusal) {
        self.respond(gate, hook, Some(Verdict::Deny), Some(refusal.id), &refusal.text());
    }

    /// Has no say.
    pub(crate) fn pass(&mut self, gate: &mut Gate, hook: Hook, id: Option<CallId>) {
        self.respond(gate, hook, None, id, "");
    }

    /// Has no say, and gives the model `note` if the agent has a way to.
    pub(super) fn pass_with_note(&mut self, gate: &mut Gate, hook: Hook, note: &str) {
        let output = self.answers.note.as_ref().map(|template| filled(template, note)).unwrap_or_default();
        let line = self.with_output(&hook, output, None, None);
        gate.out.send(hook.peer, line);
        gate.out.effect(Effect::Close(hook.peer));
    }

    /// Has no say, unless the hook reports a result that the proxy has changed.
    pub(super) fn pass_or_replace(&mut self, gate: &mut Gate, hook: Hook, input: &HookedInput) {
        match (&input.replacement, self.answers.result.as_ref().filter(|_| hook.event == HookEvent::Result)) {
            (Some((result, note)), Some(template)) => {
                let text = format!("{}\n\n{note}", as_text(result));
                let values = [
                    ("{result}", result.clone()),
                    ("{text}", text.into()),
                    ("{reason}", note.as_str().into()),
                ];
                let line = self.with_output(&hook, fill_in(template, &values), None, None);
                gate.out.send(hook.peer, line);
                return gate.out.effect(Effect::Close(hook.peer));
            }
            (Some(_), None) => self.warn(EXPOSED.to_owned()),
            (None, _) => {}
        }
        self.pass(gate, hook, None);
    }

    fn respond(
        &mut self,
        gate: &mut Gate,
        hook: Hook,
        verdict: Option<Verdict>,
        id: Option<CallId>,
        reason: &str,
    ) {
        let line = self.line(&hook, verdict, id, reason);
        match id {
            Some(id) => gate.out.send_about(id, hook.peer, line),
            None => gate.out.send(hook.peer, line),
        }
        gate.out.effect(Effect::Close(hook.peer));
    }

    fn line(&mut self, hook: &Hook, verdict: Option<Verdict>, id: Option<CallId>, reason: &str) -> Bytes {
        let Verdicts { allow, ask, deny } =
            if hook.event == HookEvent::Prompt { &self.answers.prompt } else { &self.answers.call };
        let template = match verdict {
            Some(Verdict::Allow) => allow,
            Some(Verdict::Ask) => ask,
            Some(Verdict::Deny) => deny,
            None => &None,
        };
        // Printing nothing would let the call run.
        let must_stop =
            verdict == Some(Verdict::Deny) || verdict == Some(Verdict::Ask) && hook.event == HookEvent::Call;
        if template.is_none() && must_stop {
            return wire::error(Some(&hook.request), code::PERMISSION_DENIED, reason, None);
        }
        let output = template.as_ref().map(|template| filled(template, reason)).unwrap_or_default();
        self.with_output(hook, output, verdict, id)
    }

    fn with_output(
        &mut self,
        hook: &Hook,
        mut output: Value,
        verdict: Option<Verdict>,
        id: Option<CallId>,
    ) -> Bytes {
        if let Some(warning) = self.answers.warning.as_ref().filter(|_| !self.warnings.is_empty())
            && !matches!(hook.event, HookEvent::Prompt | HookEvent::SessionEnd)
        {
            merge(&mut output, &filled(warning, &std::mem::take(&mut self.warnings).join("\n")));
        }
        let mut result = json!({ "verdict": verdict, "output": output });
        if let Some(id) = id {
            result["_meta"] = json!({ meta::ID: id });
        }
        wire::result(&hook.request, result)
    }
}

fn filled(template: &Value, reason: &str) -> Value {
    fill_in(template, &[("{reason}", reason.into())])
}

/// A result that is a text, or has parts with texts, as those. Any other as JSON.
pub(crate) fn as_text(result: &Value) -> String {
    match (result, result.get("text").or(result.get("content")).or(result.get("output"))) {
        (Value::String(text), _) => text.clone(),
        (Value::Array(parts), _) => parts.iter().map(as_text).collect::<Vec<_>>().join("\n"),
        (_, Some(inner)) => as_text(inner),
        (other, None) => other.to_string(),
    }
}
