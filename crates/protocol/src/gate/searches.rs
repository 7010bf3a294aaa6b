//! Calls whose decisions wait while the runtime searches the disk for them.

use std::collections::{BTreeMap, BTreeSet};

use super::SessionKey;
use super::call::GatedCall;
use crate::vocabulary::CallId;

#[derive(Debug, Default)]
pub(super) struct Searches {
    calls: BTreeMap<CallId, GatedCall>,
    by_session: BTreeSet<(SessionKey, Option<CallId>)>,
}

impl Searches {
    pub(super) fn insert(&mut self, call: GatedCall) {
        self.by_session.insert((call.session, Some(call.id)));
        self.calls.insert(call.id, call);
    }

    pub(super) fn remove(&mut self, id: CallId) -> Option<GatedCall> {
        let call = self.calls.remove(&id)?;
        self.by_session.remove(&(call.session, Some(id)));
        Some(call)
    }

    pub(super) fn get(&self, id: CallId) -> Option<&GatedCall> {
        self.calls.get(&id)
    }

    pub(super) fn forget_asker(&mut self, id: CallId) {
        if let Some(call) = self.calls.get_mut(&id) {
            call.asker = None;
        }
    }

    pub(super) fn of(&self, session: SessionKey) -> impl Iterator<Item = CallId> {
        self.by_session.range((session, None)..).map_while(move |(own, id)| id.filter(|_| *own == session))
    }
}
