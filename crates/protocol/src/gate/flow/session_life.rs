//! A session from its start to its end: its name, policy, mode and turns. Each change has its calls judged again.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use crate::gate::queue::Work;
use crate::gate::sessions::Session;
use crate::gate::{Gate, Outcome, Owner, SessionKey};
use crate::vocabulary::{CallId, Caller, Effect, Event, Lease, Place, Scope, SessionState};
use countersign_policy::policy::{Approvals, Context, Mode, Policy};

impl Gate {
    /// The workspace that the proxy started in.
    pub(crate) fn own_place(&self) -> Place {
        Place { workspace: self.policies.own_workspace().map(Path::to_owned), extra_directories: Vec::new() }
    }

    /// Whether the child was started in a sandbox, which no later policy changes.
    pub(crate) fn is_confined(&self) -> bool {
        self.policies.first_confines()
    }

    /// A workspace's policy, if it has been loaded.
    pub(crate) fn policy_at(&self, workspace: Option<&Path>) -> Option<&Arc<Policy>> {
        self.policies.at(workspace)
    }

    /// A session's policy, or else the proxy's own.
    pub(crate) fn policy(&self, session: Option<SessionKey>) -> &Arc<Policy> {
        session.and_then(|key| self.sessions.get(key)).map_or(self.policies.own(), Session::policy)
    }

    /// Puts a workspace's policy in force, and judges its sessions' waiting calls again.
    pub(crate) fn set_policy(&mut self, workspace: Option<PathBuf>, policy: Arc<Policy>) {
        for key in self.policies.set(workspace.as_deref(), policy.clone()) {
            if let Some(session) = self.sessions.get_mut(key)
                && !Arc::ptr_eq(session.policy(), &policy)
            {
                let (owner, mode) = (session.owner, session.adopt_policy(policy.clone()));
                if !self.set_mode(key, mode) {
                    self.review_session(key);
                }
                self.queue.tell(owner, Outcome::PolicyChanged(key));
            }
        }
    }

    /// A workspace whose policy is loaded, and that has no session.
    pub fn idle_workspace(&self) -> Option<&Path> {
        self.policies.first_idle()
    }

    pub(crate) fn unload_policy(&mut self, workspace: &Path) {
        self.policies.remove_if_idle(workspace);
    }

    pub(super) fn review_session(&mut self, session: SessionKey) {
        self.queue.schedule(self.approvals.of(session).map(Work::ReviewApproval));
        self.review_permits(session);
    }

    pub(crate) fn open_session(&mut self, owner: Owner, agent: String, place: Place) -> SessionKey {
        let policy = self.policies.at(place.workspace.as_deref()).unwrap_or(self.policies.own()).clone();
        let workspace = place.workspace.clone();
        let key = self.sessions.open(Session::new(owner, agent, place, policy, self.now));
        self.policies.session_opened(key, workspace.as_deref());
        key
    }

    /// A step of its own, since an agent may start a session's MCP servers before it has said what the session is called.
    pub(crate) fn name_session(&mut self, key: SessionKey, name: &str) {
        if let Some(session) = self.sessions.get_mut(key) {
            session.set_name(name);
            self.out.record(Event::SessionStarted {
                session: name.to_owned(),
                agent: session.agent.clone(),
                workspace: session.place.workspace.clone(),
                mode: session.mode(),
            });
        }
    }

    pub(crate) fn session_name(&self, key: SessionKey) -> Option<&str> {
        self.sessions.get(key).map(Session::name)
    }

    /// Says who is behind a session that came over HTTP.
    pub(crate) fn set_caller(&mut self, key: SessionKey, caller: &Caller) {
        if let Some(session) = self.sessions.get_mut(key) {
            session.is_shared = caller.shared;
            Arc::make_mut(&mut session.actor).user = Some(caller.name().to_owned());
        }
    }

    /// Says that a session starts with the conversation of the one called `origin`.
    pub(crate) fn set_forked_from(&mut self, key: SessionKey, origin: String) {
        if let Some(session) = self.sessions.get_mut(key) {
            Arc::make_mut(&mut session.actor).forked_from = Some(origin);
        }
    }

    /// Gives a session other additional directories. Its workspace, and so its policy, must stay.
    pub(crate) fn move_session(&mut self, key: SessionKey, place: Place) {
        if let Some(session) = self.sessions.get_mut(key) {
            session.place = Arc::new(place);
        }
    }

    pub(crate) fn close_session(&mut self, key: SessionKey, reason: &str) {
        self.cancel_session(key, reason);
        self.end_leases(key, reason, |_| true);
        let Some(session) = self.sessions.close(key) else { return };
        self.policies.session_closed(key, session.place.workspace.as_deref());
        if !session.name().is_empty() {
            self.out.record(Event::SessionClosed { session: session.name().to_owned() });
        }
    }

    pub(crate) fn is_live(&self, key: SessionKey) -> bool {
        self.sessions.get(key).is_some_and(|session| !session.has_expired())
    }

    pub(crate) fn has_expired(&self, key: SessionKey) -> bool {
        self.sessions.get(key).is_some_and(Session::has_expired)
    }

    pub(in crate::gate) fn expire_sessions(&mut self) {
        for key in self.sessions.due(self.now) {
            if let Some(session) = self.sessions.get_mut(key) {
                session.expire();
                self.out.record(Event::SessionExpired { session: session.name().to_owned(), id: None });
            }
            self.cancel_session(key, "its session expired");
            self.end_leases(key, "its session expired", |_| true);
        }
    }

    pub fn session_states(&self) -> Vec<SessionState> {
        let state = |(key, session): (SessionKey, &Session)| SessionState {
            session: session.name().to_owned(),
            agent: session.agent.clone(),
            workspace: session.place.workspace.clone(),
            mode: session.mode(),
            modes: Mode::ALL.into_iter().filter(|mode| session.policy().permits_mode(*mode)).collect(),
            grants: session.grants.count(),
            granted: session.grants.shown(),
            policy_fault: None,
            leases: session.leases().active().to_vec(),
            waiting: self.approvals.of(key).len(),
        };
        self.sessions.listed().map(state).collect()
    }

    /// One process serves all of an agent's sessions, so a connection counts as that of the last turn to begin.
    /// Before there is any session, it gets one of its own.
    pub(crate) fn session_for_connection(&mut self) -> (SessionKey, Owner) {
        self.sessions.likeliest_at_work().map(|(key, session)| (key, session.owner)).unwrap_or_else(|| {
            let key = self.open_session(Owner::Egress, "sandbox".to_owned(), self.own_place());
            self.name_session(key, "sandbox");
            (key, Owner::Egress)
        })
    }

    /// The policy and the workspace of that session, or else the proxy's own.
    pub fn policy_at_work(&self) -> (&Arc<Policy>, Option<&Path>) {
        let own = (self.policies.own(), self.policies.own_workspace());
        self.sessions
            .likeliest_at_work()
            .map_or(own, |(_, session)| (session.policy(), session.place.workspace.as_deref()))
    }

    /// The approved fetch that a connection carries out.
    pub(crate) fn fetch_behind(&self, session: SessionKey, host: &str, port: u16) -> Option<CallId> {
        self.sessions.get(session)?.fetch_behind(host, port)
    }

    pub(crate) fn note_for_model(&self, key: SessionKey, can_request: bool) -> Option<String> {
        let session = self.sessions.get(key).filter(|session| session.policy().settings().model_note)?;
        let (workspace, extra_directories) =
            (session.place.workspace.as_deref(), &session.place.extra_directories);
        let context = Context { workspace, extra_directories, mode: session.mode(), ..Default::default() };
        let can_ask = session.policy().settings().approvals != Approvals::None;
        Some(session.policy().note_for_model(&context, can_ask, can_request))
    }

    pub(crate) fn begin_turn(&mut self, key: SessionKey) {
        // Not every turn's end is announced.
        self.end_turn(key);
        self.sessions.begin_turn(key);
    }

    pub(crate) fn end_turn(&mut self, key: SessionKey) {
        if let Some(session) = self.sessions.get_mut(key) {
            session.forget_fetches();
        }
        self.end_leases(key, "its turn ended", |lease| lease.scope == Scope::Turn);
    }

    /// The result of the `request_permissions` that has just got its permit.
    pub(crate) fn take_lease_result(&mut self, session: SessionKey, id: CallId) -> Option<Value> {
        self.sessions.get_mut(session)?.take_lease_result(id)
    }

    pub(super) fn end_leases(&mut self, key: SessionKey, reason: &str, ends: impl Fn(&Lease) -> bool) {
        let ended = self.sessions.get_mut(key).map(|session| session.end_leases(ends)).unwrap_or_default();
        if !ended.is_empty() {
            self.review_permits(key);
        }
        for Lease { id, session, .. } in ended {
            self.out.record(Event::GrantEnded { id, session, reason: reason.to_owned() });
        }
    }

    /// A session's mode, or else the mode that a new one would start in.
    pub(crate) fn mode(&self, session: Option<SessionKey>) -> Mode {
        session
            .and_then(|key| self.sessions.get(key))
            .map_or(self.policies.own().settings().mode, Session::mode)
    }

    /// Whether the mode changed. One that the policy prohibits becomes `default`.
    pub(crate) fn set_mode(&mut self, key: SessionKey, wanted: Mode) -> bool {
        let Some(session) = self.sessions.get_mut(key) else { return false };
        let previous = session.mode();
        session.set_mode(wanted);
        let mode = session.mode();
        if mode != wanted {
            self.out.effect(Effect::Notice(format!("{}, so {mode} applies", wanted.why_unavailable())));
        }
        if mode != previous {
            self.out.record(Event::ModeChanged { session: session.name().to_owned(), mode, previous });
            if session.owner == Owner::Acp {
                self.out.effect(Effect::SaveMode(session.mode_key(), mode));
            }
            self.review_session(key);
        }
        mode != previous
    }

    pub(crate) fn restore_mode(&mut self, key: SessionKey) {
        if let Some(session) = self.sessions.get(key) {
            self.out.effect(Effect::RestoreMode(session.mode_key()));
        }
    }

    /// Goes back to the mode before plan mode. Returns whether the session was in plan mode.
    pub(crate) fn leave_plan(&mut self, key: SessionKey) -> bool {
        let after = self.sessions.get(key).and_then(Session::mode_after_plan);
        after.is_some_and(|mode| self.set_mode(key, mode))
    }
}
