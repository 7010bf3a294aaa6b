//! What the proxy wants done: entries to journal, lines to send, and other effects.

use bytes::Bytes;

use super::Permit;
use crate::vocabulary::{CallId, Effect, Event, Frame, JournalEntry, Peer};
use crate::wire::Message;
use countersign_policy::policy::Decision;

#[derive(Debug)]
enum Slot {
    Ready(Peer, Bytes),
    /// Keeps an allowed call's place in the stream while its decision goes to the journal.
    Reserved(CallId),
}

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    entries: Vec<JournalEntry>,
    slots: Vec<Slot>,
    effects: Vec<Effect>,
    /// Where the line being handled stands in `entries`, and how many slots there were before it.
    incoming: Option<(usize, usize)>,
    /// What that line is read as, if it has flaws, and whether it may go on with them.
    mended: Option<(Bytes, bool)>,
    last_call: Option<CallId>,
}

impl Outbox {
    /// Records a line, which is then the one being handled.
    pub(crate) fn receive(&mut self, from: Peer, line: &Bytes, json: bool) {
        self.incoming = Some((self.entries.len(), self.slots.len()));
        self.entries.push(JournalEntry::Frame(Frame {
            from: Some(from),
            to: None,
            id: None,
            line: line.clone(),
            json,
        }));
    }

    pub(crate) fn read_as(&mut self, mended: &Bytes, may_keep_flaws: bool) {
        self.mended = Some((mended.clone(), may_keep_flaws));
    }

    pub(crate) fn handled(&mut self) {
        self.last_call = self.incoming_frame().and_then(|frame| frame.id);
        (self.incoming, self.mended) = (None, None);
    }

    /// The call that the line which was just handled is tied to.
    pub(crate) fn last_call(&self) -> Option<CallId> {
        self.last_call
    }

    fn incoming_frame(&mut self) -> Option<&mut Frame> {
        match self.entries.get_mut(self.incoming?.0)? {
            JournalEntry::Frame(frame) => Some(frame),
            JournalEntry::Event(_) => None,
        }
    }

    /// Ties the line being handled to a call in the journal, unless it is tied to one already.
    pub(crate) fn tie_received_to(&mut self, id: CallId) {
        if let Some(frame) = self.incoming_frame() {
            frame.id.get_or_insert(id);
        }
    }

    /// Sends on, byte for byte, a message that is not gated.
    pub(crate) fn pass(&mut self, to: Peer, message: &Message) {
        self.pass_about(None, to, message.line.clone());
    }

    /// Sends a line that is not gated. If it is the one being handled, the journal gets one frame with both ends.
    /// Any other is tied to `call`.
    pub(crate) fn pass_about(&mut self, call: impl Into<Option<CallId>>, to: Peer, line: Bytes) {
        let stands_for_it = matches!(&self.mended, Some((mended, true)) if is_same(mended, &line));
        let is_it = |frame: &&mut Frame| frame.to.is_none() && (stands_for_it || is_same(&frame.line, &line));
        match self.incoming_frame().filter(is_it) {
            Some(frame) => {
                frame.to = Some(to);
                let received = frame.line.clone();
                self.slots.push(Slot::Ready(to, received));
            }
            None => self.send_about(call, to, line),
        }
    }

    /// Sends a message that is not gated, which the proxy wrote or changed.
    pub(crate) fn send(&mut self, to: Peer, line: Bytes) {
        self.send_about(None, to, line);
    }

    /// Sends a message that is not gated, and that the journal ties to a call.
    pub(crate) fn send_about(&mut self, call: impl Into<Option<CallId>>, to: Peer, line: Bytes) {
        self.record_sent(to, call.into(), &line);
        self.slots.push(Slot::Ready(to, line));
    }

    /// Sends an allowed call from the place that was kept for it.
    pub(super) fn send_permitted(&mut self, permit: Permit, to: Peer, line: Bytes) {
        self.record_sent(to, Some(permit.id), &line);
        let is_its_place = |slot: &&mut Slot| matches!(slot, Slot::Reserved(id) if *id == permit.id);
        match self.slots.get_mut(permit.slot).filter(is_its_place) {
            Some(slot) => *slot = Slot::Ready(to, line),
            _ => self.slots.push(Slot::Ready(to, line)),
        }
    }

    /// Moves a permitted call's place in the stream behind all that has been sent so far.
    pub(crate) fn requeue(&mut self, permit: &mut Permit) {
        permit.slot = self.reserve(permit.id);
    }

    fn record_sent(&mut self, to: Peer, id: Option<CallId>, line: &Bytes) {
        self.entries.push(JournalEntry::Frame(Frame {
            from: None,
            to: Some(to),
            id,
            line: line.clone(),
            json: true,
        }));
    }

    pub(super) fn reserve(&mut self, id: CallId) -> usize {
        self.slots.push(Slot::Reserved(id));
        self.slots.len() - 1
    }

    /// If all that the batch being handled led to is that its members passed, sends it whole instead.
    pub(crate) fn rejoin(&mut self, members: &[Bytes]) {
        let (Some((entry, first_slot)), None | Some((_, true))) = (self.incoming, &self.mended) else {
            return;
        };
        let sent = &self.slots[first_slot..];
        let Some(&Slot::Ready(to, _)) = sent.first() else { return };
        let is_member = |(slot, member): (&Slot, &Bytes)| matches!(slot, Slot::Ready(peer, line) if *peer == to && is_same(line, member));
        let all_passed = sent.len() == members.len() && sent.iter().zip(members).all(is_member);
        if all_passed && self.entries.len() == entry + 1 + members.len() {
            self.entries.truncate(entry + 1);
            self.slots.truncate(first_slot);
            if let Some(frame) = self.incoming_frame() {
                frame.to = Some(to);
                let line = frame.line.clone();
                self.slots.push(Slot::Ready(to, line));
            }
        }
    }

    pub(crate) fn record(&mut self, event: Event) {
        self.entries.push(JournalEntry::Event(event));
    }

    /// Among the entries that have not been drained.
    pub(super) fn last_review_of(&self, id: CallId) -> Option<&Decision> {
        self.entries.iter().rev().find_map(|entry| match entry {
            JournalEntry::Event(Event::PermissionReviewed(review)) if review.id == id => {
                Some(&review.decision)
            }
            _ => None,
        })
    }

    pub(crate) fn entry_count(&self) -> usize {
        self.entries.len()
    }

    /// Reports a state that cannot happen. Tests stop at it, and a release records it and goes on.
    #[track_caller]
    pub(crate) fn impossible(&mut self, expected: &'static str) {
        debug_assert!(false, "expected that {expected}");
        self.record(Event::ProxyFaulted { expected: expected.to_owned() });
    }

    pub(crate) fn effect(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub(crate) fn drain_entries(&mut self) -> impl Iterator<Item = JournalEntry> {
        self.entries.drain(..)
    }

    /// A place that is still reserved belonged to a call that was called off.
    pub(crate) fn drain_lines(&mut self) -> impl Iterator<Item = (Peer, Bytes)> {
        self.slots.drain(..).filter_map(|slot| match slot {
            Slot::Ready(to, line) => Some((to, line)),
            Slot::Reserved(_) => None,
        })
    }

    pub(crate) fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }
}

fn is_same(one: &Bytes, other: &Bytes) -> bool {
    std::ptr::eq::<[u8]>(one.as_ref(), other.as_ref())
}
