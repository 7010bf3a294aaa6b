//! When the server is another Countersign and asks about a call that the person has just allowed here, it gets
//! that same answer. One action is one question.

use serde_json::{Value, json};

use super::asking::{ELICIT, ROUND_KEY};
use super::calls::Held;
use super::{Link, Open};
use crate::gate::{CallId, Choice, Gate, meta};
use crate::wire::{self, Kind, Message, Object, RequestId};

fn allow_once() -> Value {
    json!({ "action": "accept", "content": { "decision": Choice::AllowOnce } })
}

/// The call that a Countersign's question is about.
fn subject_of(question: &Object) -> Option<CallId> {
    question.object("_meta").get(meta::ID)
}

impl Link {
    /// Returns whether the server's request was such a question, and has been answered.
    pub(super) fn answers_form_from_below(
        &mut self,
        gate: &mut Gate,
        request: &RequestId,
        message: &Message,
    ) -> bool {
        let is_form = matches!(&message.kind, Kind::Request { method, .. } if method == ELICIT);
        let Some(id) = is_form.then(|| subject_of(&message.params())).flatten() else { return false };
        let is_confirmed =
            |open: &Open| matches!(open, Open::Forwarded(call, held) if *call == id && held.confirmed);
        let answers = self.from_client.iter().any(|(_, open)| is_confirmed(open));
        if answers {
            gate.out.concerns(id);
            gate.out.send(self.server, wire::result(request, allow_once()));
        }
        answers
    }

    /// Returns whether the server's result was such a question. If so, the call has gone round again.
    pub(super) fn answers_round_from_below(
        &mut self,
        gate: &mut Gate,
        id: CallId,
        held: &Held,
        response: &Message,
    ) -> bool {
        let Some(round) = (held.confirmed && held.stateless).then(|| response.result()).flatten() else {
            return false;
        };
        let is_ours =
            subject_of(&round) == Some(id) && round.object("inputRequests").raw(ROUND_KEY).is_some();
        let (true, Some(state), Ok(call)) = (is_ours, round.text("requestState"), Message::parse(&held.line))
        else {
            return false;
        };
        self.expect_continuation(gate, id, held, response);
        let again = call.with_params(|params| {
            params.set("requestState", &state);
            params.set("inputResponses", json!({ ROUND_KEY: allow_once() }));
        });
        Message::parse(&again).into_iter().for_each(|again| self.receive(gate, self.client, &again));
        true
    }
}
