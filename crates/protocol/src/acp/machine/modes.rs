//! The orchestrator picks among our modes, while the agent is kept in the one of its own that asks.

use serde_json::{Value, json};

use super::Acp;
use crate::acp::display;
use crate::acp::modes::{CHANGE_TIME, MODE, ModeChange};
use crate::acp::requests::ClientRequest;
use crate::gate::{Gate, SessionKey};
use crate::vocabulary::{Effect, Peer};
use crate::wire::{self, Message, Object, RequestId, code};
use countersign_policy::policy::Mode;
use countersign_policy::text::shortened;

const SET_OPTION: &str = "session/set_config_option";

impl Acp {
    /// Puts our modes where the agent's were, in the result that opens a session.
    pub(super) fn show_modes(&mut self, gate: &Gate, key: SessionKey, result: &mut Object) {
        if self.peers.version() < 2 {
            let modes = permitted_modes(gate, key, "id");
            result.set("modes", json!({ "currentModeId": gate.mode(Some(key)), "availableModes": modes }));
        }
        self.show_options(gate, key, result);
    }

    /// Returns whether the session has config options. In version 1, an agent without any gets none.
    fn show_options(&mut self, gate: &Gate, key: SessionKey, holder: &mut Object) -> bool {
        let (mode, is_version_1) = (gate.mode(Some(key)), self.peers.version() < 2);
        let Some(session) = self.sessions.get_mut(key) else { return false };
        session.modes.set_shown(mode);
        if is_version_1 && !session.modes.has_config_options() {
            return false;
        }
        let ours = json!({
            if is_version_1 { "id" } else { "configId" }: MODE,
            "name": "Mode",
            "description": "What Countersign does with calls that no rule covers",
            "category": MODE,
            "type": "select",
            "currentValue": mode,
            "options": permitted_modes(gate, key, "value"),
        });
        holder.set_items("configOptions", &session.modes.config_options_with(&ours.to_string()));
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
        if let Some(plan) = self.profile.session.plan_option.as_ref().filter(|plan| plan.id == option) {
            if value == plan.on {
                gate.set_mode(key, Mode::Plan)
            } else {
                gate.leave_plan(key)
            };
        } else if self.sessions.get(key).is_some_and(|session| session.modes.is_mode_option(&option)) {
            match self.mode_named(gate, key, &params, &value) {
                Ok(mode) => gate.set_mode(key, mode),
                Err(reason) => {
                    self.fail_request(gate, id, code::INVALID_PARAMS, &reason);
                    return true;
                }
            };
        } else {
            return false;
        }
        let mut result = Object::default();
        if method == SET_OPTION && !self.show_options(gate, key, &mut result) {
            result.set("configOptions", json!([]));
        }
        gate.out.send(Peer::Client, wire::result(id, &result));
        self.announce_mode(gate, key);
        self.correct_agents_mode(gate, key);
        true
    }

    /// The mode of ours that `value` names, or why it cannot be picked. The agent's asking mode names our default.
    fn mode_named(&self, gate: &Gate, key: SessionKey, params: &Object, value: &str) -> Result<Mode, String> {
        let conversation = self.sessions.conversation(&params.text("sessionId").unwrap_or_default());
        if conversation.is_some_and(|conversation| conversation.is_subagent()) {
            return Err("A subagent has the mode of its session.".to_owned());
        }
        let asking =
            self.profile.session.asking_modes.iter().any(|mode| mode == value).then_some(Mode::Default);
        match value.parse::<Mode>().or_else(|unknown| asking.ok_or(unknown)) {
            Ok(mode) if gate.policy(Some(key)).permits_mode(mode) => Ok(mode),
            Ok(mode) => Err(format!("The policy prohibits {mode} mode.")),
            Err(unknown) => Err(shortened(&unknown.to_string(), 400).into_owned()),
        }
    }

    /// The agent has answered a request to set one of its own options.
    pub(super) fn option_set(&mut self, gate: &mut Gate, key: SessionKey, message: &Message) {
        match message.result().filter(|result| result.raw("configOptions").is_some()) {
            Some(result) => {
                self.agent_reported_modes(gate, key, &result);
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
        self.agent_reported_modes(gate, key, update);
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

    fn agent_reported_modes(&mut self, gate: &mut Gate, key: SessionKey, report: &Object) {
        // The session may have been closed before the agent answered.
        let Some(session) = self.sessions.get_mut(key) else { return };
        let movement = session.modes.learn(report, &self.profile);
        if !session.is_settled() {
            return;
        }
        // An agent may go into plan mode by itself, since that only tightens. It leaves by a review.
        if movement.began_planning && gate.set_mode(key, Mode::Plan) {
            self.announce_mode(gate, key);
        }
        if movement.has_moved {
            self.correct_agents_mode(gate, key);
        }
    }

    /// Tells both sides if the policy has changed a session's mode.
    pub(super) fn follow_mode(&mut self, gate: &mut Gate, key: SessionKey) {
        if let Some(session) = self.sessions.get(key)
            && !session.is_opening()
            && session.modes.shown() != gate.mode(Some(key))
        {
            self.announce_mode(gate, key);
            self.correct_agents_mode(gate, key);
        }
    }

    pub(super) fn announce_mode(&mut self, gate: &mut Gate, key: SessionKey) {
        let Some(name) = self.sessions.name_of(key).map(str::to_owned) else { return };
        if self.peers.version() < 2 {
            let update =
                json!({ "sessionUpdate": "current_mode_update", "currentModeId": gate.mode(Some(key)) });
            gate.out.send(Peer::Client, display::update(&name, update));
        }
        let mut update = Object::default();
        update.set("sessionUpdate", "config_option_update");
        if self.show_options(gate, key, &mut update) {
            gate.out.send(Peer::Client, display::update(&name, &update));
        }
    }

    /// Asks the agent to change whatever keeps it from asking, or from planning when we do.
    pub(super) fn correct_agents_mode(&mut self, gate: &mut Gate, key: SessionKey) {
        // Another Countersign has its own mode, and corrects the agent behind it.
        let session = self.sessions.get_mut(key).filter(|_| !self.peers.countersign_below());
        let Some(session) = session.filter(|session| !session.is_opening()) else { return };
        let is_planning = gate.mode(Some(key)) == Mode::Plan;
        for ModeChange { option, value } in
            session.modes.begin_changes(&self.profile, is_planning, gate.after(CHANGE_TIME))
        {
            let name = session.name();
            let (method, params) = match option {
                None => ("session/set_mode", json!({ "sessionId": name, "modeId": value })),
                Some(id) if self.peers.version() < 2 => {
                    (SET_OPTION, json!({ "sessionId": name, "configId": id, "value": value }))
                }
                Some(id) => {
                    (SET_OPTION, json!({ "sessionId": name, "configId": id, "type": "id", "value": value }))
                }
            };
            let request = gate.ids.request();
            gate.out.send(Peer::Agent, wire::request(&request, method, params));
            self.own_requests.add_mode_change(request, key);
        }
    }

    pub(super) fn mode_change_answered(&mut self, gate: &mut Gate, key: SessionKey, response: &Message) {
        if let Some(session) = self.sessions.get_mut(key) {
            session.modes.change_answered(response, &self.profile, gate.mode(Some(key)) == Mode::Plan);
            self.release_deferred(gate, key);
        }
    }

    pub(super) fn expire_mode_changes(&mut self, gate: &mut Gate) {
        for key in self.sessions.due(gate.now()) {
            if self.sessions.get_mut(key).is_some_and(|session| session.modes.expire_changes(gate.now())) {
                self.own_requests.forget_mode_changes(key);
                self.release_deferred(gate, key);
            }
        }
    }

    /// Whether a prompt may go to the agent now. If not, it has been deferred or refused.
    pub(super) fn is_ready_for_prompt(
        &mut self,
        gate: &mut Gate,
        key: SessionKey,
        id: &RequestId,
        message: &Message,
    ) -> bool {
        if let Some(session) = self.sessions.get_mut(key) {
            if !self.peers.countersign_below() {
                session.modes.require_asking_mode(&self.profile);
            }
            if let Some(cause) = session.modes.take_failure() {
                let reason = format!("The agent could not be put in the mode in which it asks: {cause}");
                gate.out.effect(Effect::Notice(reason.clone()));
                self.fail_request(gate, id, code::INTERNAL_ERROR, &reason);
                return false;
            }
            if !session.modes.is_changing() {
                self.correct_agents_mode(gate, key);
            }
        }
        let Some(session) = self.sessions.get_mut(key).filter(|session| !session.is_settled()) else {
            return true;
        };
        session.defer(message);
        self.client_requests.insert(id.clone(), ClientRequest::Deferred);
        false
    }
}

/// The modes that the session's policy permits, each named under the key `id`.
fn permitted_modes(gate: &Gate, key: SessionKey, id: &str) -> Vec<Value> {
    let permitted = Mode::ALL.into_iter().filter(|mode| gate.policy(Some(key)).permits_mode(*mode));
    permitted
        .map(|mode| json!({ id: mode, "name": label(mode), "description": mode.description() }))
        .collect()
}

fn label(mode: Mode) -> &'static str {
    match mode {
        Mode::Default => "Default",
        Mode::AcceptEdits => "Accept edits",
        Mode::Plan => "Plan",
        Mode::Auto => "Auto",
        Mode::Contained => "Contained",
        Mode::DontAsk => "Don't ask",
        Mode::BypassPermissions => "Bypass permissions",
    }
}
