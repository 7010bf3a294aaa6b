//! Sessions: whose policy holds, in which mode, with which grants, and until when.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::Owner;
use super::grants::Grants;
use super::leases::Leases;
use super::screening::History;
use crate::deadline_map::{DeadlineMap, HasDeadline};
use crate::vocabulary::{CallId, Lease, ModeKey, Place, Scope};
use countersign_policy::action::{Actor, Call, Subject};
use countersign_policy::policy::{Mode, Offer, Policy};

/// More hosts than one turn fetches from.
const MOST_FETCHED: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SessionKey(u32);

#[derive(Debug, Default)]
pub(super) struct Sessions {
    open: DeadlineMap<SessionKey, Session>,
    opened: u32,
    /// The session whose turn began last.
    last_turn: Option<SessionKey>,
}

impl Sessions {
    pub(super) fn open(&mut self, session: Session) -> SessionKey {
        let key = SessionKey(self.opened);
        self.opened += 1;
        self.open.insert(key, session);
        key
    }

    pub(super) fn close(&mut self, key: SessionKey) -> Option<Session> {
        self.open.remove(&key)
    }

    pub(super) fn get(&self, key: SessionKey) -> Option<&Session> {
        self.open.get(&key)
    }

    pub(super) fn get_mut(&mut self, key: SessionKey) -> Option<&mut Session> {
        self.open.get_mut(&key)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (SessionKey, &Session)> {
        self.open.iter().map(|(key, session)| (*key, session))
    }

    pub(super) fn keys_where(&self, picks: impl Fn(&Session) -> bool) -> Vec<SessionKey> {
        self.iter().filter(|(_, session)| picks(session)).map(|(key, _)| key).collect()
    }

    /// Those that have a name and have not expired.
    pub(super) fn listed(&self) -> impl Iterator<Item = (SessionKey, &Session)> {
        self.iter().filter(|(_, session)| !session.has_expired && !session.name.is_empty())
    }

    /// The session that a process of the agent's most likely works for: that of the last turn to begin.
    pub(super) fn likeliest_at_work(&self) -> Option<(SessionKey, &Session)> {
        self.listed()
            .max_by_key(|(key, session)| (session.owner.carries_tool_calls(), Some(*key) == self.last_turn))
    }

    pub(super) fn begin_turn(&mut self, key: SessionKey) {
        self.last_turn = Some(key);
        if let Some(session) = self.get_mut(key) {
            session.turn += 1;
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.open.next_deadline()
    }

    pub(super) fn due(&self, now: Timestamp) -> Vec<SessionKey> {
        self.open.due(now)
    }
}

#[derive(Debug)]
pub(super) struct Session {
    /// The agent's profile, or the MCP client's name.
    pub(super) agent: String,
    pub(super) owner: Owner,
    pub(super) place: Arc<Place>,
    /// Several clients are behind it. A grant would hold for them all, so none is offered.
    pub(super) is_shared: bool,
    pub(super) actor: Arc<Actor>,
    pub(super) grants: Grants,
    pub(super) history: History,
    /// Empty until the session is named.
    name: String,
    policy: Arc<Policy>,
    mode: Mode,
    before_plan: Option<Mode>,
    /// They extend `policy`, so they change only through the session.
    leases: Leases,
    /// The hosts and ports of this turn's approved fetches, whose connections need no second question.
    fetched: Vec<(String, u16, CallId)>,
    turn: u64,
    started: Timestamp,
    has_expired: bool,
}

impl Session {
    pub(super) fn new(
        owner: Owner,
        agent: String,
        place: Place,
        policy: Arc<Policy>,
        now: Timestamp,
    ) -> Self {
        Self {
            agent,
            owner,
            place: Arc::new(place),
            is_shared: false,
            actor: Arc::new(Actor {
                is_lasting: matches!(owner, Owner::Acp | Owner::AgentHooks),
                ..Actor::default()
            }),
            grants: Grants::default(),
            history: History::default(),
            name: String::new(),
            mode: Some(policy.settings().mode).filter(|mode| policy.permits_mode(*mode)).unwrap_or_default(),
            policy,
            before_plan: None,
            leases: Leases::default(),
            fetched: Vec::new(),
            turn: 0,
            started: now,
            has_expired: false,
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn set_name(&mut self, name: &str) {
        name.clone_into(&mut self.name);
        name.clone_into(&mut Arc::make_mut(&mut self.actor).session);
    }

    pub(super) fn turn(&self) -> u64 {
        self.turn
    }

    pub(super) fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// Returns the mode that the session should go on in.
    pub(super) fn adopt_policy(&mut self, policy: Arc<Policy>) -> Mode {
        let old = std::mem::replace(&mut self.policy, policy);
        self.grants.policy_reloaded();
        if old.fingerprint() != self.policy.fingerprint() {
            self.grants.revoke_all();
        }
        self.leases.rebase(&self.policy);
        // A mode that a person picked outlasts an edit. One that came from the file follows it.
        if self.mode == old.settings().mode { self.policy.settings().mode } else { self.mode }
    }

    pub(super) fn mode(&self) -> Mode {
        self.mode
    }

    /// A mode that the policy prohibits becomes `default`.
    pub(super) fn set_mode(&mut self, wanted: Mode) {
        let mode = if self.policy.permits_mode(wanted) { wanted } else { Mode::Default };
        if mode != self.mode {
            self.before_plan = (mode == Mode::Plan).then_some(self.mode);
            self.mode = mode;
        }
    }

    pub(super) fn mode_key(&self) -> ModeKey {
        ModeKey {
            session: self.name.clone(),
            agent: self.agent.clone(),
            workspace: self.place.workspace.clone(),
            policy_mode: self.policy.settings().mode,
        }
    }

    /// The mode to go back to, if the session is in plan mode.
    pub(super) fn mode_after_plan(&self) -> Option<Mode> {
        (self.mode == Mode::Plan).then(|| self.before_plan.unwrap_or_default())
    }

    pub(super) fn leases(&self) -> &Leases {
        &self.leases
    }

    pub(super) fn lease(&mut self, id: CallId, offer: &Offer, scope: Scope) -> Lease {
        let lease = Lease { id, session: self.name.clone(), rules: offer.rules.clone(), scope };
        self.leases.add(lease.clone(), offer.granted(scope.name()), &self.policy);
        lease
    }

    pub(super) fn take_lease_result(&mut self, id: CallId) -> Option<Value> {
        self.leases.take_result(id)
    }

    pub(super) fn end_leases(&mut self, ends: impl Fn(&Lease) -> bool) -> Vec<Lease> {
        self.leases.end(ends, &self.policy)
    }

    /// Keeps the hosts that were approved with a call: those of a fetch, and the `named` ones.
    pub(super) fn note_hosts(&mut self, id: CallId, call: &Call, named: &[(String, u16)]) {
        let urls = match (&call.subject, call.tool.as_str()) {
            (Subject::Urls(urls), "WebFetch") => urls.as_slice(),
            _ => &[],
        };
        let urls = urls.iter().filter_map(|url| url::Url::parse(url).ok());
        let fetched = urls.filter_map(|url| Some((url.host_str()?.to_owned(), url.port_or_known_default()?)));
        let hosts = fetched.chain(named.iter().cloned()).map(|(host, port)| (host, port, id));
        self.fetched.extend(hosts.take(MOST_FETCHED.saturating_sub(self.fetched.len())));
    }

    pub(super) fn fetch_behind(&self, host: &str, port: u16) -> Option<CallId> {
        self.fetched
            .iter()
            .find(|(own_host, own_port, _)| own_host == host && *own_port == port)
            .map(|(.., id)| *id)
    }

    pub(super) fn forget_fetches(&mut self) {
        self.fetched.clear();
    }

    pub(super) fn has_expired(&self) -> bool {
        self.has_expired
    }

    pub(super) fn expire(&mut self) {
        self.has_expired = true;
        self.grants.revoke_all();
    }
}

impl HasDeadline for Session {
    fn next_deadline(&self) -> Option<Timestamp> {
        let lifetime = self.policy.settings().session_ttl.filter(|_| !self.has_expired)?;
        self.started.checked_add(lifetime).ok()
    }
}
