//! Brings a call back from its search, with the lock on the counts if its decision needs that.

use std::fs::File;
use std::io;

use super::Driver;
use crate::runtime::Notice;
use crate::runtime::searches::Found;
use countersign_protocol::proxy::Input;

impl Driver {
    pub(super) fn search_ended(&mut self, found: Found) {
        let (id, history) = (found.id, &self.surroundings.history);
        let needs_lock = found.needs_counts() && !history.is_lock_stuck();
        let is_held = |id| self.proxy.gate().holds(id);
        self.surroundings.searches.keep(found, is_held);
        if !needs_lock {
            return self.feed(Input::SearchEnded(id));
        }
        // One wait serves all calls. With one each, they would keep the lock from one another.
        if self.awaiting_counts.is_empty() {
            let (wait, notices) = (history.lock_waiter(), self.peers.notices());
            std::thread::spawn(move || drop(notices.send(Notice::CountsLocked(wait()))));
        }
        self.awaiting_counts.push(id);
    }

    pub(super) fn counts_locked(&mut self, lock: io::Result<File>) {
        if let Err(error) = &lock {
            self.stderr.notice(&format!(
                "cannot read the counts of `over` rules: {error}. Until it is free, those rules ask."
            ));
        }
        self.surroundings.history.adopt_lock(lock);
        self.inputs.extend(self.awaiting_counts.drain(..).map(Input::SearchEnded));
        self.work_off(&self.own_backlog.clone());
    }
}
