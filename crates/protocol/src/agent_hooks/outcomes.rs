//! Carries out what the gate has decided about a hook's call.

use super::AgentHooks;
use super::calls::Stage;
use crate::gate::{Gate, Outcome, Permit};
use crate::vocabulary::{CallId, Effect, Question, Refusal};

impl AgentHooks {
    pub(crate) fn settle(&mut self, gate: &mut Gate, outcome: Outcome) {
        match outcome {
            Outcome::Ask(question) => self.hand_to_prompt(gate, &question),
            Outcome::InInbox(question) => self.point_to_inbox(gate, &question),
            Outcome::Permit(id, permit) => self.permitted(gate, id, permit),
            Outcome::Refuse(refusal) => self.refused(gate, refusal),
            Outcome::Violation { headline, refusal, .. } => {
                let text = format!("a denied call ran without being judged. {headline}. {}", refusal.text());
                gate.out.effect(Effect::Notice(text));
            }
            Outcome::Waiting(id) => {
                if let Some(known) = self.calls.get_mut(id) {
                    known.was_asked = true;
                }
            }
            // The permit or the refusal that follows closes the agent's prompt.
            Outcome::Withdraw(_) | Outcome::PolicyChanged(_) => {}
        }
    }

    fn hand_to_prompt(&mut self, gate: &mut Gate, question: &Question) {
        let Some(known) = self.calls.get_mut(question.id) else { return };
        // A yes there is not reported before the call reaches its server.
        if let Some(key) = known.handoff.take() {
            gate.out.effect(Effect::HandOff(question.id, key));
        }
        match std::mem::replace(&mut known.stage, Stage::InPrompt(None)) {
            Stage::Held(hook) => self.responder.ask(gate, hook, question),
            _ => gate.impossible("a call is asked about once, while its hook waits"),
        }
    }

    fn point_to_inbox(&mut self, gate: &mut Gate, question: &Question) {
        let id = question.id;
        if let Some(Stage::Held(hook)) = self.calls.get_mut(id).map(|known| &known.stage) {
            let text = question.pointer_to_inbox();
            hook.tell_waiting(gate, id, &text);
            gate.out.effect(Effect::Alert(text));
        }
    }

    fn permitted(&mut self, gate: &mut Gate, id: CallId, permit: Permit) {
        // A call that the person allowed in the agent's prompt has run already.
        let Some(known) = self.calls.get_mut(id) else { return gate.use_permit(permit) };
        if let Some(key) = known.handoff.take().filter(|_| known.was_asked) {
            gate.out.effect(Effect::HandOff(id, key));
        }
        match std::mem::replace(&mut known.stage, Stage::Running) {
            // The agent's own dialogue with the person must still appear.
            Stage::Held(hook) if known.is_for_the_person => {
                gate.use_permit(permit);
                self.responder.pass(gate, hook, Some(id));
            }
            Stage::Held(hook) | Stage::InPrompt(Some(hook)) => self.responder.allow(gate, hook, id, permit),
            _ => known.stage = Stage::Answered(Ok(permit)),
        }
    }

    fn refused(&mut self, gate: &mut Gate, refusal: Refusal) {
        let id = refusal.id;
        gate.out.effect(Effect::EndHandoff(id));
        let Some(mut known) = self.calls.remove(id) else { return };
        match known.stage {
            Stage::Held(hook) | Stage::InPrompt(Some(hook)) => self.responder.deny(gate, hook, &refusal),
            _ => {
                known.stage = Stage::Answered(Err(Box::new(refusal)));
                self.calls.insert(id, known);
            }
        }
    }
}
