//! Permits that have not been used yet. The gate keeps each one's call, so that none outlives its policy, its mode,
//! its session or its deadline.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::call::GatedCall;
use super::{Owner, SessionKey};
use crate::vocabulary::{CallId, CallKind};
use countersign_policy::policy::{Demand, Identity};

/// Permission to forward one call. Only the gate builds one, once the call's decision is in the journal.
#[derive(Debug)]
pub(crate) struct Permit {
    pub(super) id: CallId,
    /// The call's place in the outbox.
    pub(super) slot: usize,
    /// The arguments that an approver gave an MCP call in place of its own. The permit is for these alone.
    pub(crate) arguments: Option<Arc<Map<String, Value>>>,
}

/// An approver's yes.
#[derive(Debug)]
pub(super) struct Approved {
    pub(super) identity: Option<Box<Identity>>,
    pub(super) asked: Timestamp,
    pub(super) answered: Timestamp,
    pub(super) deadline: Timestamp,
    pub(super) edited_arguments: Option<Arc<Map<String, Value>>>,
}

#[derive(Debug)]
struct Unused {
    call: GatedCall,
    approved: Option<Approved>,
    /// Set when the permit is handed out.
    deadline: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub(super) struct Permits {
    unused: BTreeMap<CallId, Unused>,
    /// The permits of those whose decisions are on their way to the journal.
    uncommitted: Vec<Permit>,
}

impl Permits {
    /// Keeps an allowed call until its decision is in the journal.
    pub(super) fn add(&mut self, mut call: GatedCall, approved: Option<Approved>, slot: usize) {
        let arguments = approved.as_ref().and_then(|approved| approved.edited_arguments.clone());
        if let Some(arguments) = &arguments {
            call.case = Arc::new(call.case.with_arguments(arguments));
        }
        self.uncommitted.push(Permit { id: call.id, slot, arguments });
        self.unused.insert(call.id, Unused { call, approved, deadline: None });
    }

    pub(super) fn awaits_commit(&self) -> bool {
        !self.uncommitted.is_empty()
    }

    pub(super) fn uncommitted(&self) -> Vec<CallId> {
        self.uncommitted.iter().map(|permit| permit.id).collect()
    }

    /// Hands out the permits whose decisions have reached the journal. One that no approver gave lasts until the
    /// time that `deadline_in` gives for its session.
    pub(super) fn commit(
        &mut self,
        deadline_in: impl Fn(SessionKey) -> Timestamp,
    ) -> impl Iterator<Item = (Owner, Permit)> {
        let Self { unused, uncommitted } = self;
        uncommitted.drain(..).filter_map(move |permit| {
            let Unused { call, approved, deadline } = unused.get_mut(&permit.id)?;
            // The agent's own question does nothing by itself, so a person may take their time over it.
            *deadline = (call.case.call_kind != CallKind::Question).then(|| {
                approved.as_ref().map_or_else(|| deadline_in(call.session), |approved| approved.deadline)
            });
            Some((call.owner, permit))
        })
    }

    /// Ends a permit, because it is used or taken back. Returns its call if it was still good.
    pub(super) fn remove(&mut self, id: CallId) -> Option<GatedCall> {
        self.uncommitted.retain(|permit| permit.id != id);
        self.unused.remove(&id).map(|unused| unused.call)
    }

    /// Takes back a permit that has not been handed out, so that it can be added again later.
    pub(super) fn withhold(&mut self, id: CallId) -> Option<(GatedCall, Option<Approved>)> {
        self.uncommitted.remove(self.uncommitted.iter().position(|permit| permit.id == id)?);
        self.unused.remove(&id).map(|unused| (unused.call, unused.approved))
    }

    pub(super) fn contains(&self, id: CallId) -> bool {
        self.unused.contains_key(&id)
    }

    pub(super) fn call_mut(&mut self, id: CallId) -> Option<&mut GatedCall> {
        self.unused.get_mut(&id).map(|unused| &mut unused.call)
    }

    /// Whether a person approved the call, and met all of `demands` in doing so.
    pub(super) fn was_approved(&self, id: CallId, demands: &[Demand]) -> bool {
        let approved = self.unused.get(&id).and_then(|unused| unused.approved.as_ref());
        approved.is_some_and(|Approved { identity, asked, answered, .. }| {
            demands.iter().all(|demand| demand.check(identity.as_deref(), *asked, *answered).is_ok())
        })
    }

    pub(super) fn of(&self, session: SessionKey) -> impl Iterator<Item = CallId> {
        self.unused.values().filter(move |unused| unused.call.session == session).map(|unused| unused.call.id)
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.unused.values().filter_map(|unused| unused.deadline).min()
    }

    pub(super) fn due(&self, now: Timestamp) -> Vec<CallId> {
        let is_due = |unused: &&Unused| unused.deadline.is_some_and(|deadline| deadline <= now);
        self.unused.values().filter(is_due).map(|unused| unused.call.id).collect()
    }

    #[cfg(test)]
    pub(super) fn ids(&self) -> Vec<CallId> {
        self.unused.keys().copied().collect()
    }
}
