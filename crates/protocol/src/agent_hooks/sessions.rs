//! The agent's sessions, each of which opens with the first hook that names it.

use crate::gate::{Gate, Owner, SessionKey};
use countersign_policy::policy::Mode;

/// Not every agent says that a session has ended. Beyond this many, the one that has been idle longest is closed.
const MOST_SESSIONS: usize = 256;

#[derive(Debug)]
struct HookedSession {
    name: String,
    key: SessionKey,
    /// The agent was last seen in its own plan mode.
    plans: bool,
    /// What its model was last told that it may do.
    note: String,
}

/// The one that was heard of last comes last.
#[derive(Debug, Default)]
pub(super) struct Sessions(Vec<HookedSession>);

impl Sessions {
    /// An agent's plan mode only forbids, so it is followed. Its other modes would loosen the policy, and are not.
    pub(super) fn open(
        &mut self,
        gate: &mut Gate,
        name: &str,
        agent: &str,
        plans: Option<bool>,
    ) -> SessionKey {
        let mut session = self.take(name).unwrap_or_else(|| {
            let key = gate.open_session(Owner::AgentHooks, agent.to_owned(), gate.own_place());
            gate.name_session(key, name);
            HookedSession { name: name.to_owned(), key, plans: false, note: String::new() }
        });
        let key = session.key;
        match plans.filter(|plans| std::mem::replace(&mut session.plans, *plans) != *plans) {
            Some(true) => drop(gate.set_mode(key, Mode::Plan)),
            Some(false) => drop(gate.leave_plan(key)),
            None => {}
        }
        self.0.push(session);
        key
    }

    /// Whether `note` is news to the session's model.
    pub(super) fn update_note(&mut self, key: SessionKey, note: &str) -> bool {
        let session = self.0.iter_mut().rev().find(|session| session.key == key);
        session.is_some_and(|session| std::mem::replace(&mut session.note, note.to_owned()) != note)
    }

    /// The session to close, if one must go before `name` can open.
    pub(super) fn to_make_room_for(&self, name: &str) -> Option<String> {
        let is_full = self.0.len() >= MOST_SESSIONS && self.0.iter().all(|session| session.name != name);
        self.0.first().filter(|_| is_full).map(|session| session.name.clone())
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<SessionKey> {
        self.take(name).map(|session| session.key)
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.0.iter().map(|session| session.name.clone()).collect()
    }

    fn take(&mut self, name: &str) -> Option<HookedSession> {
        self.0.iter().rposition(|session| session.name == name).map(|index| self.0.remove(index))
    }
}
