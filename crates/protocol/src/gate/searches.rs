//! Calls whose decisions wait while the runtime searches the disk for them.

use std::collections::{BTreeMap, BTreeSet};

use super::SessionKey;
use super::call::GatedCall;
use super::permits::Approved;
use crate::vocabulary::CallId;

/// What a call had come to when it was put off.
#[derive(Debug)]
pub(super) enum Stage {
    Undecided,
    /// Its permit is withheld until it has been judged again.
    Allowed(Option<Approved>),
}

#[derive(Debug, Default)]
pub(super) struct Searches {
    calls: BTreeMap<CallId, (GatedCall, Stage)>,
    by_session: BTreeSet<(SessionKey, Option<CallId>)>,
}

impl Searches {
    pub(super) fn insert(&mut self, call: GatedCall, stage: Stage) {
        self.by_session.insert((call.session, Some(call.id)));
        self.calls.insert(call.id, (call, stage));
    }

    pub(super) fn remove(&mut self, id: CallId) -> Option<(GatedCall, Stage)> {
        let (call, stage) = self.calls.remove(&id)?;
        self.by_session.remove(&(call.session, Some(id)));
        Some((call, stage))
    }

    pub(super) fn get(&self, id: CallId) -> Option<&GatedCall> {
        self.calls.get(&id).map(|(call, _)| call)
    }

    pub(super) fn forget_asker(&mut self, id: CallId) {
        if let Some((call, _)) = self.calls.get_mut(&id) {
            call.asker = None;
        }
    }

    pub(super) fn of(&self, session: SessionKey) -> impl Iterator<Item = CallId> {
        self.by_session.range((session, None)..).map_while(move |(own, id)| id.filter(|_| *own == session))
    }
}
