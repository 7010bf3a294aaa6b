//! Progress for calls that wait for a person, so that clients do not give up on them.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::json;

use super::Link;
use crate::gate::{CallId, Gate};
use crate::wire::{self, Message, RequestId};

pub(crate) const PROGRESS: &str = "notifications/progress";
const INTERVAL: Duration = Duration::from_secs(10);
/// Our values stay tiny, so that nearly all of a server's are larger as they are. A power of two adds exactly.
const STEP: f64 = 1.0 / 4096.0;

#[derive(Debug, Default)]
pub(super) struct Progress {
    /// The last value sent for each token that we have reported on.
    sent: BTreeMap<RequestId, f64>,
    next_beat: Option<Timestamp>,
}

impl Progress {
    pub(super) fn next_beat(&self) -> Option<Timestamp> {
        self.next_beat
    }

    pub(super) fn forget(&mut self, token: Option<&RequestId>) {
        if let Some(token) = token {
            self.sent.remove(token);
        }
    }

    fn beat(&mut self, token: &RequestId, now: Timestamp) -> Bytes {
        let progress = *self.sent.entry(token.clone()).and_modify(|last| *last += STEP).or_insert(0.0);
        self.next_beat = self.next_beat.or(now.checked_add(INTERVAL).ok());
        let params =
            json!({ "progressToken": token, "progress": progress, "message": "Waiting for approval" });
        wire::notification(PROGRESS, params)
    }

    /// The server's notification with a larger value, if its own is not above ours.
    pub(super) fn keep_increasing(&mut self, method: &str, message: &Message) -> Option<Bytes> {
        if self.sent.is_empty() || method != PROGRESS {
            return None;
        }
        let params = message.params();
        let token = RequestId::read(params.raw("progressToken")?)?;
        let last = self.sent.get_mut(&token)?;
        if params.get::<f64>("progress")? > *last {
            self.sent.remove(&token);
            return None;
        }
        *last += STEP;
        Some(message.with_params(|params| params.set("progress", *last)))
    }
}

impl Link {
    pub(super) fn begin_waiting(&mut self, gate: &mut Gate, id: CallId) {
        if let Some(token) = self.held.get(&id).and_then(|held| held.progress_token.as_ref()) {
            gate.out.turn_to(Some(id));
            gate.out.send(self.client, self.progress.beat(token, gate.now()));
        }
    }

    pub(super) fn report_waiting(&mut self, gate: &mut Gate) {
        if self.progress.next_beat.take_if(|due| *due <= gate.now()).is_some() {
            for id in self.held.keys().copied().collect::<Vec<_>>() {
                self.begin_waiting(gate, id);
            }
        }
    }
}
