//! The orchestrator picks among our modes, while the agent is kept in the one of its own that asks.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Acp, ClientRequest, OwnRequest, Profile, display};
use crate::gate::{Effect, Gate, Peer, SessionKey};
use crate::policy::Mode;
use crate::text::shortened;
use crate::wire::{self, Message, Object, RequestId, code};

const MODE: &str = "mode";
const SET_OPTION: &str = "session/set_config_option";
const STEERING_TIME: Duration = Duration::from_secs(30);

/// The agent's side of a session's mode.
#[derive(Debug, Default)]
pub(super) struct Modes {
    /// The agent's modes, and the one that it last said it is in.
    offered: Vec<String>,
    current: Option<String>,
    /// Whether the agent has ACP's modes, and so `session/set_mode`.
    has_modes: bool,
    /// The id of the agent's config option for its mode, if it has one.
    option: Option<String>,
    /// The value of the profile's `plan_option`, if the agent has that.
    plan_value: Option<String>,
    /// The agent's other config options, if it has any at all, with `None` where its mode stands.
    other_options: Option<Vec<Option<String>>>,
    /// The mode that the orchestrator was last shown.
    shown: Mode,
    /// How many of our requests to change the agent's mode are open, and until when they may be.
    steering: Option<(usize, Timestamp)>,
    failure: Option<String>,
    /// Prompts that wait until the agent asks, and what came after them.
    deferred: VecDeque<Bytes>,
}

impl Modes {
    pub(super) fn deadline(&self) -> Option<Timestamp> {
        self.steering.map(|(_, deadline)| deadline)
    }

    pub(super) fn defer(&mut self, message: &Message) {
        self.deferred.push_back(message.line.clone());
    }

    pub(super) fn take_deferred(&mut self) -> VecDeque<Bytes> {
        std::mem::take(&mut self.deferred)
    }

    /// Takes in whatever a result or an update says of the agent's modes.
    pub(super) fn learn(&mut self, said: &Object, profile: &Profile) {
        let modes = said.object("modes");
        if modes.raw("availableModes").is_some() {
            self.offered = members(&modes.items("availableModes"), "id");
            self.has_modes = true;
        }
        self.current =
            modes.get("currentModeId").or_else(|| said.get("currentModeId")).or(self.current.take());
        if said.raw("configOptions").is_none_or(|json| json == "null") {
            return;
        }
        let mut others = Vec::new();
        for json in said.items("configOptions") {
            let option = Object::lenient(Some(json));
            let id: Option<String> = option.get("configId").or_else(|| option.get("id"));
            if profile.session.plan_option.as_ref().is_some_and(|plan| Some(&plan.id) == id.as_ref()) {
                self.plan_value = option.get("currentValue");
            } else if id.as_deref() == Some(MODE)
                || option.text("category").as_deref() == Some(MODE) && !others.contains(&None)
            {
                let choices = option.items("options");
                let groups = choices.iter().map(|group| Object::lenient(Some(group)));
                self.offered = members(&choices, "value");
                self.offered.extend(groups.flat_map(|group| members(&group.items("options"), "value")));
                self.current = option.get("currentValue");
                self.option = id;
                others.push(None);
            } else {
                others.push(Some(json.to_owned()));
            }
        }
        self.other_options = Some(others);
    }

    fn is_planning(&self, profile: &Profile) -> bool {
        match &profile.session.plan_option {
            Some(option) => self.plan_value.as_ref() == Some(&option.on),
            None => self.current.is_some() && self.current == profile.session.plan_mode,
        }
    }

    fn asking_mode<'a>(&self, profile: &'a Profile) -> Option<&'a String> {
        profile.session.asking_modes.iter().find(|mode| self.offered.contains(mode))
    }

    pub(super) fn lacks_asking_mode(&self, profile: &Profile) -> bool {
        !self.offered.is_empty() && self.asking_mode(profile).is_none()
    }

    /// The config options to set so that the agent asks, and plans if we do. `None` stands for its mode.
    fn corrections<'a>(&self, profile: &'a Profile, planning: bool) -> Vec<(Option<&'a String>, &'a String)> {
        let setup = &profile.session;
        let plan_mode = setup.plan_mode.as_ref().filter(|mode| planning && self.offered.contains(mode));
        // With no asking mode to come back to, an agent's own mode is best left alone.
        let mode = self.asking_mode(profile).map(|asking| plan_mode.unwrap_or(asking));
        let mode = mode.filter(|mode| self.current.as_ref() != Some(mode)).map(|mode| (None, mode));
        let option = setup
            .plan_option
            .as_ref()
            .map(|plan| (Some(&plan.id), if planning { &plan.on } else { &plan.off }));
        let option =
            option.filter(|(_, value)| self.plan_value.as_ref().is_some_and(|current| current != *value));
        mode.into_iter().chain(option).collect()
    }
}

fn members(items: &[&str], key: &str) -> Vec<String> {
    items.iter().filter_map(|json| Object::lenient(Some(json)).get(key)).collect()
}

impl Acp {
    /// Puts our modes where the agent's were, in the result that opens a session.
    pub(super) fn show_modes(&mut self, gate: &Gate, key: SessionKey, result: &mut Object) {
        if self.version < 2 {
            let modes: Vec<_> = self.permitted_modes(gate, key, "id").collect();
            result.set("modes", json!({ "currentModeId": gate.mode(Some(key)), "availableModes": modes }));
        }
        self.show_options(gate, key, result);
    }

    fn permitted_modes(&self, gate: &Gate, key: SessionKey, id: &'static str) -> impl Iterator<Item = Value> {
        let permitted = Mode::ALL.into_iter().filter(move |mode| gate.policy(Some(key)).permits_mode(*mode));
        permitted.map(move |mode| json!({ id: mode, "name": label(mode), "description": mode.description() }))
    }

    /// Returns whether the session has config options. In version 1, an agent without any gets none.
    fn show_options(&mut self, gate: &Gate, key: SessionKey, holder: &mut Object) -> bool {
        let mode = gate.mode(Some(key));
        let ours = json!({
            if self.version < 2 { "id" } else { "configId" }: MODE,
            "name": "Mode",
            "description": "What Countersign does with calls that no rule covers",
            "category": MODE,
            "type": "select",
            "currentValue": mode,
            "options": self.permitted_modes(gate, key, "value").collect::<Vec<_>>(),
        })
        .to_string();
        let Some(session) = self.sessions.get_mut(&key) else { return false };
        session.modes.shown = mode;
        let others = match &session.modes.other_options {
            None if self.version < 2 => return false,
            others => others.as_deref().unwrap_or_default(),
        };
        let first = (!others.contains(&None)).then_some(&None);
        let options: Vec<Cow<str>> =
            first.into_iter().chain(others).map(|json| json.as_ref().unwrap_or(&ours).into()).collect();
        holder.set_items("configOptions", &options);
        true
    }

    /// Handles a request to set the mode. Returns false if it sets some other option, which is the agent's.
    pub(super) fn mode_picked(
        &mut self,
        gate: &mut Gate,
        key: SessionKey,
        id: &RequestId,
        method: &str,
        message: &Message,
    ) -> bool {
        let params = message.params();
        let (option, value) = match method {
            SET_OPTION => (params.get("configId").unwrap_or_default(), params.get::<String>("value")),
            _ => (MODE.to_owned(), params.get("modeId")),
        };
        let value = value.unwrap_or_default();
        let agents_own = self.sessions.get(&key).and_then(|session| session.modes.option.as_ref());
        if let Some(plan) = self.profile.session.plan_option.as_ref().filter(|plan| plan.id == option) {
            if value == plan.on {
                gate.set_mode(key, Mode::Plan)
            } else {
                gate.leave_plan(key)
            };
        } else if option != MODE && agents_own != Some(&option) {
            return false;
        } else {
            let asking = self.profile.session.asking_modes.contains(&value).then_some(Mode::Default);
            let is_subagent = self.session_of(&params).is_some_and(|named| !named.subagents.is_empty());
            let refusal = match value.parse::<Mode>().or_else(|unknown| asking.ok_or(unknown)) {
                _ if is_subagent => Some("A subagent has the mode of its session.".to_owned()),
                Ok(mode) if !gate.policy(Some(key)).permits_mode(mode) => {
                    Some(format!("The policy prohibits {mode} mode."))
                }
                Ok(mode) => {
                    gate.set_mode(key, mode);
                    None
                }
                Err(unknown) => Some(shortened(&unknown.to_string(), 400).into_owned()),
            };
            if let Some(reason) = refusal {
                self.fail_request(gate, id, code::INVALID_PARAMS, &reason);
                return true;
            }
        }
        let mut result = Object::default();
        if !self.show_options(gate, key, &mut result) || method != SET_OPTION {
            result = Object::default();
        }
        if method == SET_OPTION && result.raw("configOptions").is_none() {
            result.set("configOptions", json!([]));
        }
        gate.out.send(Peer::Client, wire::result(id, &result));
        self.announce_mode(gate, key);
        self.steer(gate, key);
        true
    }

    /// The agent has answered a request to set one of its own options.
    pub(super) fn option_set(&mut self, gate: &mut Gate, key: SessionKey, message: &Message) {
        match message.result().filter(|result| result.raw("configOptions").is_some()) {
            Some(result) => {
                self.agent_said(gate, key, &result);
                let shown = message.with_result(|result| {
                    self.show_options(gate, key, result);
                });
                gate.out.send(Peer::Client, shown);
            }
            None => gate.out.pass(Peer::Client, message),
        }
    }

    /// The agent has sent an update about its mode or its config options.
    pub(super) fn modes_updated(
        &mut self,
        gate: &mut Gate,
        key: SessionKey,
        update: &Object,
        message: &Message,
    ) {
        self.agent_said(gate, key, update);
        let shown = message.with_params(|params| {
            params.edit("update", |update| match update.raw("configOptions") {
                Some(_) => {
                    self.show_options(gate, key, update);
                }
                None => update.set("currentModeId", gate.mode(Some(key))),
            });
        });
        gate.out.send(Peer::Client, shown);
    }

    fn agent_said(&mut self, gate: &mut Gate, key: SessionKey, said: &Object) {
        let Some(session) = self.sessions.get_mut(&key) else { return };
        let (was_in, was_planning) =
            (session.modes.current.clone(), session.modes.is_planning(&self.profile));
        session.modes.learn(said, &self.profile);
        let is_planning = session.modes.is_planning(&self.profile);
        if session.opening || session.modes.steering.is_some() {
            return;
        }
        let has_moved = session.modes.current != was_in || is_planning != was_planning;
        // An agent may go into plan mode by itself, since that only tightens. It leaves by a review.
        if is_planning && !was_planning && gate.set_mode(key, Mode::Plan) {
            self.announce_mode(gate, key);
        }
        if has_moved {
            self.steer(gate, key);
        }
    }

    /// Brings both sides into line after the policy changed a session's mode.
    pub(super) fn follow_mode(&mut self, gate: &mut Gate, key: SessionKey) {
        if self
            .sessions
            .get(&key)
            .is_some_and(|session| !session.opening && session.modes.shown != gate.mode(Some(key)))
        {
            self.announce_mode(gate, key);
            self.steer(gate, key);
        }
    }

    pub(super) fn announce_mode(&mut self, gate: &mut Gate, key: SessionKey) {
        let Some(name) = self.sessions.get(&key).and_then(|session| session.name.clone()) else { return };
        if self.version < 2 {
            display::update(
                gate,
                &name,
                json!({ "sessionUpdate": "current_mode_update", "currentModeId": gate.mode(Some(key)) }),
            );
        }
        let mut update = Object::default();
        update.set("sessionUpdate", "config_option_update");
        if self.show_options(gate, key, &mut update) {
            display::update(gate, &name, &update);
        }
    }

    /// Asks the agent to change whatever keeps it from asking.
    pub(super) fn steer(&mut self, gate: &mut Gate, key: SessionKey) {
        // Another Countersign has its own mode, and steers the agent behind it.
        let Some(session) =
            self.sessions.get_mut(&key).filter(|session| !session.opening && !self.countersign_below)
        else {
            return;
        };
        let modes = &mut session.modes;
        for (option, value) in modes.corrections(&self.profile, gate.mode(Some(key)) == Mode::Plan) {
            let (method, params) = match option.or(modes.option.as_ref().filter(|_| !modes.has_modes)) {
                None => ("session/set_mode", json!({ "sessionId": session.name, "modeId": value })),
                Some(id) if self.version < 2 => {
                    (SET_OPTION, json!({ "sessionId": session.name, "configId": id, "value": value }))
                }
                Some(id) => (
                    SET_OPTION,
                    json!({ "sessionId": session.name, "configId": id, "type": "id", "value": value }),
                ),
            };
            *if option.is_some() { &mut modes.plan_value } else { &mut modes.current } = Some(value.clone());
            let open = modes.steering.map_or(0, |(open, _)| open);
            modes.steering = Some((open + 1, gate.after(STEERING_TIME)));
            let request = gate.ids.request();
            gate.out.send(Peer::Agent, wire::request(&request, method, params));
            self.own.insert(request, OwnRequest::Steer(key));
        }
    }

    pub(super) fn steered(&mut self, gate: &mut Gate, key: SessionKey, response: &Message) {
        let Some(modes) = self.sessions.get_mut(&key).map(|session| &mut session.modes) else { return };
        modes.steering =
            modes.steering.filter(|(open, _)| *open > 1).map(|(open, deadline)| (open - 1, deadline));
        match response.result() {
            Some(result) if modes.steering.is_none() => {
                modes.learn(&result, &self.profile);
                if !modes.corrections(&self.profile, gate.mode(Some(key)) == Mode::Plan).is_empty() {
                    modes.failure = Some("it stayed in another mode".to_owned());
                }
            }
            Some(_) => {}
            None => modes.failure = response.error_message(),
        }
        self.release_deferred(gate, key);
    }

    pub(super) fn expire_steering(&mut self, gate: &mut Gate) {
        for key in self.sessions.keys().copied().collect::<Vec<_>>() {
            let modes = self.sessions.get_mut(&key).map(|session| &mut session.modes);
            if let Some(modes) =
                modes.filter(|modes| modes.deadline().is_some_and(|deadline| deadline <= gate.now()))
            {
                modes.steering = None;
                modes.failure = Some(format!("it did not answer within {} seconds", STEERING_TIME.as_secs()));
                self.own.retain(|_, request| *request != OwnRequest::Steer(key));
                self.release_deferred(gate, key);
            }
        }
    }

    /// Whether a prompt may go to the agent now. If not, it has been put off or refused.
    pub(super) fn is_ready_for_prompt(
        &mut self,
        gate: &mut Gate,
        key: SessionKey,
        id: &RequestId,
        message: &Message,
    ) -> bool {
        let Some(modes) = self.sessions.get_mut(&key).map(|session| &mut session.modes) else { return true };
        if modes.lacks_asking_mode(&self.profile) && !self.countersign_below && !self.profile.guesses_modes()
        {
            let known = self.profile.session.asking_modes.join("` or `");
            modes.failure = Some(format!("it has no mode `{known}`, as its profile expects"));
        }
        if let Some(cause) = modes.failure.take() {
            // Forgetting the agent's mode makes the next prompt try again.
            modes.current = None;
            let reason = format!("The agent could not be put in the mode in which it asks: {cause}");
            gate.out.effect(Effect::Notice(reason.clone()));
            self.fail_request(gate, id, code::INTERNAL_ERROR, &reason);
            return false;
        }
        if modes.steering.is_none() {
            self.steer(gate, key);
        }
        match self
            .sessions
            .get_mut(&key)
            .filter(|session| session.opening || session.modes.steering.is_some())
        {
            Some(session) => {
                session.modes.defer(message);
                self.from_client.insert(id.clone(), ClientRequest::Deferred);
                false
            }
            None => true,
        }
    }

    /// Keeps a message from overtaking a prompt that was put off. Returns whether there was one.
    pub(super) fn defer_behind_prompt(&mut self, key: SessionKey, message: &Message) -> bool {
        let deferred = self.sessions.get_mut(&key).map(|session| &mut session.modes.deferred);
        deferred
            .filter(|deferred| !deferred.is_empty())
            .map(|deferred| deferred.push_back(message.line.clone()))
            .is_some()
    }

    pub(super) fn release_deferred(&mut self, gate: &mut Gate, key: SessionKey) {
        let ready = self
            .sessions
            .get_mut(&key)
            .filter(|session| !session.opening && session.modes.steering.is_none());
        for line in ready.map(|session| session.modes.take_deferred()).unwrap_or_default() {
            self.resume(gate, &line);
        }
    }
}

fn label(mode: Mode) -> &'static str {
    match mode {
        Mode::Default => "Default",
        Mode::AcceptEdits => "Accept edits",
        Mode::Plan => "Plan",
        Mode::Auto => "Auto",
        Mode::DontAsk => "Don't ask",
        Mode::BypassPermissions => "Bypass permissions",
    }
}
