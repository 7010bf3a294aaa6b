//! Opening, naming and closing sessions.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Acp;
use crate::acp::chain;
use crate::acp::requests::ClientRequest;
use crate::agents::{Profile, merge};
use crate::gate::{Gate, Owner, SessionKey};
use crate::vocabulary::{Effect, Peer, Place};
use crate::wire::{self, Kind, Message, Object, RequestId, code};
use countersign_policy::action::normalize;
use countersign_policy::text::{printable, shortened};

impl Acp {
    pub(super) fn open_session(&mut self, gate: &mut Gate, id: &RequestId, method: &str, message: &Message) {
        let params = message.params();
        if ["cwd", "additionalDirectories"].into_iter().filter_map(|key| params.raw(key)).any(wire::is_mended)
        {
            return self.fail_request(
                gate,
                id,
                code::INVALID_PARAMS,
                "The session's folder is not valid UTF-8.",
            );
        }
        let place = place(&params, gate.own_place());
        if let Some(workspace) = &place.workspace
            && gate.policy_at(Some(workspace)).is_none()
        {
            gate.out.effect(Effect::LoadPolicy(workspace.clone()));
            self.policy_wait.begin(workspace.clone(), message);
            return self.client_requests.insert(id.clone(), ClientRequest::Deferred);
        }
        if let Some(refusal) = self.servers.refuse_twins(gate, &params) {
            return gate.out.send_about(refusal.id, Peer::Client, refusal.error(id));
        }
        if let Some(reason) = unread_settings(&params, &self.profile) {
            return self.fail_request(gate, id, code::INVALID_PARAMS, &reason);
        }
        let name =
            params.get::<String>("sessionId").filter(|_| matches!(method, "session/load" | "session/resume"));
        let workspace = place.workspace.clone();
        let (key, is_new) = self.find_or_open(gate, name.as_deref(), place);
        if let Some(origin) = params.get("sessionId").filter(|_| method == "session/fork") {
            gate.set_forked_from(key, origin);
        }
        let adds_own = gate.policy(Some(key)).offers_permission_requests(true);
        let servers = self.servers.relay(key, workspace.as_deref(), &params, self.peers.version(), adds_own);
        self.client_requests.insert(id.clone(), ClientRequest::Open { session: key, is_new });
        if servers.is_none() && self.profile.session.meta.is_none() {
            return gate.out.pass(Peer::Agent, message);
        }
        let changed = message.with_params(|params| {
            if let Some(servers) = &servers {
                params.set_items("mcpServers", servers);
            }
            if let Some(meta) = &self.profile.session.meta {
                merge_into(params, "_meta", meta);
            }
        });
        gate.out.send(Peer::Agent, changed);
    }

    /// Returns the session, and whether it is new. One that is loaded again in its workspace keeps its mode and grants.
    fn find_or_open(&mut self, gate: &mut Gate, name: Option<&str>, place: Place) -> (SessionKey, bool) {
        let open = name.and_then(|name| self.sessions.conversation(name)).filter(|open| !open.is_subagent());
        if let Some(key) = open.map(|open| open.session()) {
            match self.sessions.get_mut(key) {
                Some(session) if session.workspace() == place.workspace.as_deref() && gate.is_live(key) => {
                    session.set_opening(true);
                    gate.move_session(key, place);
                    return (key, false);
                }
                _ => self.close_session(gate, key, "its session was opened again"),
            }
        }
        let workspace = place.workspace.clone();
        let key = gate.open_session(Owner::Acp, self.profile.name.clone(), place);
        self.sessions.open(key, workspace);
        if let Some(name) = name {
            self.name_session(gate, key, name);
            gate.restore_mode(key);
        }
        (key, true)
    }

    pub(super) fn name_session(&mut self, gate: &mut Gate, key: SessionKey, name: &str) {
        if self.sessions.get(key).is_none_or(|session| session.name() == Some(name)) {
            return;
        }
        gate.name_session(key, name);
        if let Some(earlier) = self.sessions.set_name(key, name) {
            self.close_session(gate, earlier, "another session took its name");
        }
    }

    /// A session that the proxy does not know would run ungoverned. So a request that would set one to work waits for
    /// a session that is opening, or else is refused.
    pub(super) fn await_or_refuse_session(&mut self, gate: &mut Gate, id: &RequestId, message: &Message) {
        if let Some(session) = self.sessions.first_nameless() {
            session.defer(message);
            return self.client_requests.insert(id.clone(), ClientRequest::Deferred);
        }
        let call = gate.name_call(None);
        let refusal = gate.refuse_sessionless(call, None, "");
        gate.out.send_about(call, Peer::Client, refusal.error(id));
    }

    pub(super) fn session_opened(
        &mut self,
        gate: &mut Gate,
        key: SessionKey,
        is_new: bool,
        message: &Message,
    ) {
        let result = message.result();
        if let Some(name) = result.as_ref().and_then(|result| result.text("sessionId")) {
            self.name_session(gate, key, &name);
        }
        let session = self.sessions.get_mut(key).filter(|session| session.name().is_some());
        let Some((session, result)) = session.zip(result) else {
            gate.out.pass(Peer::Client, message);
            return match self.sessions.get_mut(key) {
                Some(session) if !is_new => {
                    session.set_opening(false);
                    self.release_deferred(gate, key);
                }
                _ => self.close_session(gate, key, "its session did not open"),
            };
        };
        session.set_opening(false);
        if result.object("_meta").raw(chain::MARK).is_some() && !self.peers.countersign_below() {
            self.peers.mark_as_countersign(Peer::Agent);
            gate.out.send(Peer::Agent, wire::notification(chain::CHAINED, json!({})));
        }
        session.modes.learn_at_start(&result, &self.profile);
        if session.modes.lacks_asking_mode(&self.profile) && !self.peers.countersign_below() {
            let text = "no mode of the agent is known to ask. Name one under `asking_modes` in a profile.";
            gate.out.effect(Effect::Notice(text.to_owned()));
        }
        let shown = message.with_result(|result| {
            self.show_modes(gate, key, result);
            result.edit("_meta", |meta| meta.set(chain::MARK, 1));
        });
        gate.out.send(Peer::Client, shown);
        self.correct_agents_mode(gate, key);
        self.release_deferred(gate, key);
    }

    /// The policy of a workspace has been loaded, or could not be.
    pub(crate) fn policy_arrived(&mut self, gate: &mut Gate, workspace: &Path, failure: Option<&str>) {
        let lines = self.policy_wait.end(workspace);
        if let Some(reason) = failure
            && let Some(Ok(opening)) = lines.first().map(Message::parse)
            && let Kind::Request { id, .. } = &opening.kind
            && self.is_deferred(id)
        {
            let reason = format!("Countersign cannot load this workspace's policy: {reason}");
            self.fail_request(gate, id, code::INTERNAL_ERROR, &reason);
        }
        self.resume(gate, &lines);
    }

    pub(super) fn release_deferred(&mut self, gate: &mut Gate, key: SessionKey) {
        if let Some(session) = self.sessions.get_mut(key) {
            let lines = session.release_deferred();
            self.resume(gate, &lines);
        }
    }

    /// Closes a subagent's conversation, or a whole session.
    pub(super) fn close_conversation(&mut self, gate: &mut Gate, name: &str) {
        const CLOSED: &str = "its session was closed";
        match self.sessions.conversation(name).filter(|conversation| !conversation.is_subagent()) {
            Some(main) => self.close_session(gate, main.session(), CLOSED),
            None => {
                self.cancel_turn(gate, name, CLOSED);
                self.sessions.close_conversation(name);
            }
        }
    }

    fn close_session(&mut self, gate: &mut Gate, key: SessionKey, reason: &str) {
        self.cancel_calls(gate, reason, |call| call.session == key);
        gate.close_session(key, reason);
        self.servers.forget(key);
        let deferred = self.sessions.close(key);
        self.resume(gate, &deferred);
    }
}

/// Why a session cannot open, if its `_meta` still names a settings file, which the runtime could not read.
fn unread_settings(params: &Object, profile: &Profile) -> Option<String> {
    let meta: Value = params.get("_meta")?;
    let path = profile.session_files().iter().find_map(|at| meta.pointer(at)?.as_str())?;
    Some(format!(
        "Countersign cannot add its asking rules to the settings at `{}`. Name a readable file of at most \
         1 MiB that holds a JSON object, or send the object itself.",
        printable(&shortened(path, 200))
    ))
}

fn place(params: &Object, own: Place) -> Place {
    let absolute = |folder: PathBuf| folder.is_absolute().then(|| normalize(&folder));
    let extra: Vec<PathBuf> = params.get("additionalDirectories").unwrap_or_default();
    Place {
        workspace: params.get("cwd").and_then(absolute).or(own.workspace),
        extra_directories: extra.into_iter().filter_map(absolute).collect(),
    }
}

/// Like [`merge`], but the members that it does not reach keep their text.
fn merge_into(object: &mut Object, key: &str, ours: &Value) {
    if let Value::Object(members) = ours {
        return object.edit(key, |inner| {
            for (key, value) in members {
                merge_into(inner, key, value);
            }
        });
    }
    let mut value = object.get(key).unwrap_or_default();
    merge(&mut value, ours);
    object.set(key, value);
}
