//! The third way in: an agent's own hooks, each of which is a short stream with one request.
//!
//! A hook waits while its call is at the gate. A question may be handed to the agent's own prompt. The agent does not
//! report the person's answer there, so it is inferred: a result means yes, and the end of the prompt without one no.

mod answers;
mod calls;
mod input;
mod outcomes;
mod over_acp;
mod sessions;

use std::time::Duration;

use self::answers::Responder;
pub(crate) use self::answers::{Hook, as_text};
use self::calls::{Calls, HookedCall, Stage};
pub(crate) use self::input::{HookedInput, ReportedCall};
pub(crate) use self::over_acp::HookPort;
use self::sessions::Sessions;
use crate::agents::{AgentPrompt, Category, HookEvent, HookSetup, Profile};
use crate::gate::{CallDetails, Gate, Owner, Prompt, Request, SessionKey};
use crate::vocabulary::{CallId, Choice, Effect, Peer, headline};
use crate::wire::Message;
use countersign_policy::policy::UnknownTools;

/// A request's method is this and the name of a [`HookEvent`].
pub const METHOD_PREFIX: &str = "hook/";

const NO_RESULT: &str =
    "no result followed the agent's own prompt, so the call was refused there or interrupted";

#[derive(Debug)]
pub(crate) struct AgentHooks {
    /// As it reads hooks.
    profile: Profile,
    setup: HookSetup,
    /// A person sits in front of the agent's own screen.
    is_interactive: bool,
    sessions: Sessions,
    calls: Calls,
    responder: Responder,
}

impl AgentHooks {
    pub(crate) fn new(profile: &Profile, is_interactive: bool) -> Self {
        let setup = profile.hooks.clone().unwrap_or_default();
        Self {
            profile: profile.for_hooks(),
            responder: Responder::new(setup.answers.clone()),
            setup,
            is_interactive,
            sessions: Sessions::default(),
            calls: Calls::default(),
        }
    }

    pub(crate) fn receive(&mut self, gate: &mut Gate, from: Peer, message: &Message) {
        let Some((hook, input)) = Hook::receive(gate, from, message, &self.setup.input) else { return };
        let event = hook.event;
        if event == HookEvent::SessionEnd {
            self.end_session(gate, &input.session);
            return self.responder.pass(gate, hook, None);
        }
        let session = self.open_session(gate, &input);
        match (event, input.call(&self.profile, gate.own_place().workspace.as_deref(), std::iter::empty())) {
            (HookEvent::Call, Some(call)) => return self.submit(gate, hook, session, call),
            (HookEvent::Prompt, Some(call)) => return self.prompt_raised(gate, hook, session, call),
            (HookEvent::Call | HookEvent::Prompt, None) => {
                return hook.reject_for_naming_no_tool(gate);
            }
            (HookEvent::Result | HookEvent::Failure, Some(call)) => {
                self.call_ended(gate, event, session, call)
            }
            (HookEvent::TurnStart, _) => {
                self.close_prompts(gate, session);
                gate.begin_turn(session);
                gate.note_message(session, || input.message.clone().unwrap_or_default());
                let note = gate.note_for_model(session, false).filter(|_| self.setup.answers.note.is_some());
                if let Some(note) = note.filter(|note| self.sessions.update_note(session, note)) {
                    return self.responder.pass_with_note(gate, hook, &note);
                }
            }
            (HookEvent::TurnEnd, _) => {
                self.close_prompts(gate, session);
                gate.end_turn(session);
            }
            _ => {}
        }
        self.responder.pass_or_replace(gate, hook, &input);
    }

    fn open_session(&mut self, gate: &mut Gate, input: &HookedInput) -> SessionKey {
        if let Some(oldest) = self.sessions.to_make_room_for(&input.session) {
            self.end_session(gate, &oldest);
        }
        let plans = input.mode.as_ref().map(|mode| Some(mode) == self.profile.session.plan_mode.as_ref());
        self.sessions.open(gate, &input.session, &self.profile.name, plans)
    }

    fn end_session(&mut self, gate: &mut Gate, name: &str) {
        if let Some(session) = self.sessions.remove(name) {
            self.close_prompts(gate, session);
            gate.close_session(session, "the agent ended its session");
        }
    }

    fn submit(&mut self, gate: &mut Gate, hook: Hook, session: SessionKey, reported: ReportedCall) {
        let id = gate.name_call(None);
        let rejects_unknown =
            gate.policy(Some(session)).settings().unknown_tools == Some(UnknownTools::Reject);
        if let Some((reason, why)) = reported.category.refusal(rejects_unknown) {
            let refusal = gate.refuse(id, Some(session), &reported.call.tool, reason, why);
            return self.responder.deny(gate, hook, &refusal);
        }
        let prompt = match (self.is_interactive, hook.event, self.setup.prompt) {
            (false, ..) => Prompt::OnStream,
            // The agent goes on to its prompt when this hook says nothing.
            (true, HookEvent::Prompt, _) | (true, _, AgentPrompt::Exclusive) => {
                Prompt::AgentsOwn { is_shared: false }
            }
            (true, _, AgentPrompt::Shared) => Prompt::AgentsOwn { is_shared: true },
            (true, _, AgentPrompt::None) => Prompt::PointerToInbox,
        };
        self.calls.insert(id, HookedCall::new(session, &reported, Stage::Held(hook)));
        let mut request = self.request(gate, id, session, reported);
        request.asker = matches!(prompt, Prompt::AgentsOwn { .. }).then_some(Owner::AgentHooks);
        request.details.prompt = prompt;
        gate.submit(request);
    }

    fn request(&self, gate: &Gate, id: CallId, session: SessionKey, reported: ReportedCall) -> Request {
        let ReportedCall { call, category, task, subagent, previews, .. } = reported;
        let call_kind = category.call_kind(&call, gate.mode(Some(session)), &self.profile);
        let details = CallDetails {
            subagents: Vec::from_iter(subagent),
            task,
            previews: previews.into(),
            longest_wait: Some(Duration::from_secs(self.setup.longest_wait)),
            ..CallDetails::default()
        };
        Request { id, owner: Owner::AgentHooks, asker: None, session, call, call_kind, details }
    }

    /// The agent's own prompt is about a question of ours, about a call that we allowed, or about something new.
    fn prompt_raised(&mut self, gate: &mut Gate, hook: Hook, session: SessionKey, reported: ReportedCall) {
        if reported.is_for_the_person() {
            return self.responder.pass(gate, hook, None);
        }
        let Some((id, known)) = self.calls.behind_prompt(session, &reported) else {
            return match self.setup.prompts_first {
                true => self.responder.wave_through(gate, hook, None),
                false => self.submit(gate, hook, session, reported),
            };
        };
        gate.out.tie_received_to(id);
        match std::mem::replace(&mut known.stage, Stage::Running) {
            Stage::InPrompt(None) if self.setup.prompt == AgentPrompt::Shared => {
                known.stage = Stage::InPrompt(Some(hook));
            }
            Stage::Answered(Ok(permit)) => self.responder.allow(gate, hook, id, permit),
            Stage::Answered(Err(refusal)) => {
                self.calls.remove(id);
                self.responder.deny(gate, hook, &refusal);
            }
            // Where an allowed call skips the prompt, one that still comes is the user's own wish.
            Stage::Running if !self.responder.can_skip_prompts() => {
                self.responder.wave_through(gate, hook, Some(id))
            }
            stage => {
                known.stage = stage;
                self.responder.pass(gate, hook, Some(id));
            }
        }
    }

    fn call_ended(&mut self, gate: &mut Gate, event: HookEvent, session: SessionKey, reported: ReportedCall) {
        if event == HookEvent::Result && reported.category == Category::LeavePlan {
            gate.leave_plan(session);
        }
        let mut is_permitted = false;
        for (id, ended) in self.calls.end(session, &reported) {
            gate.out.tie_received_to(id);
            gate.out.effect(Effect::EndHandoff(id));
            is_permitted |=
                ended.is_for(&reported) && !matches!(ended.stage, Stage::Answered(Err(_)) | Stage::Held(_));
            match ended.stage {
                Stage::InPrompt(watcher) => {
                    gate.answer_in_band(id, Ok(Choice::AllowOnce.name()));
                    if let Some(watcher) = watcher {
                        self.responder.pass(gate, watcher, Some(id));
                    }
                }
                Stage::Answered(Ok(permit)) => gate.use_permit(permit),
                Stage::Held(hook) => {
                    gate.cancel(id, "the agent did not wait for the answer");
                    self.responder.pass(gate, hook, Some(id));
                }
                Stage::Answered(Err(_)) | Stage::Running => {}
            }
        }
        if !is_permitted && reported.may_have_acted(event) {
            self.warn(format!("A call ran that Countersign had not allowed. {}", headline(&reported.call)));
            let id = gate.name_call(None);
            gate.submit_afterwards(self.request(gate, id, session, reported));
        }
    }

    /// Ends the questions whose prompts must be gone, since their turn is over. No hook stays to say so.
    fn close_prompts(&mut self, gate: &mut Gate, session: SessionKey) {
        for (id, _) in self.calls.of(session).filter(|(_, call)| call.was_asked) {
            gate.out.effect(Effect::EndHandoff(id));
        }
        for id in self.calls.unwatched_prompts(session) {
            self.calls.remove(id);
            gate.deny_in_band(id, NO_RESULT);
        }
    }

    pub(crate) fn has_sessions(&self) -> bool {
        !self.sessions.names().is_empty()
    }

    pub(crate) fn is_interactive(&self) -> bool {
        self.is_interactive
    }

    pub(crate) fn needs_host(&self, host: &str, port: u16) -> bool {
        self.profile.needs_host(host, port)
    }

    /// Has the agent show the user a line, with the next answer.
    pub(crate) fn warn(&mut self, text: String) {
        self.responder.warn(text);
    }

    /// A hook has gone before it was answered, or the agent has.
    pub(crate) fn closed(&mut self, gate: &mut Gate, peer: Peer, reason: &str) {
        if peer == Peer::Agent {
            for name in self.sessions.names() {
                self.end_session(gate, &name);
            }
        }
        match self.calls.remove_waiting_on(peer) {
            Some((id, Stage::InPrompt(_))) => gate.deny_in_band(id, NO_RESULT),
            Some((id, _)) => gate.cancel(id, reason),
            None => {}
        }
    }

    pub(crate) fn interrupt(&mut self, gate: &mut Gate, reason: &str) {
        for id in self.calls.ids() {
            gate.cancel(id, reason);
        }
    }
}
