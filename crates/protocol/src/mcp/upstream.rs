//! The far side of a connection: one server's stream, or a gateway to several.

use std::collections::VecDeque;

use bytes::Bytes;
use serde_json::json;

use super::CANCELLED;
use crate::gate::{Gate, OpenRequests, Permit};
use crate::vocabulary::{CallId, Peer};
use crate::wire::{self, RequestId, code};

/// A message for a gateway. It is on no wire, and so in no journal, until the gateway sends it on.
#[derive(Debug)]
pub(crate) struct GatewayInput {
    pub(crate) line: Bytes,
    /// The call that it is about.
    pub(crate) call: Option<CallId>,
    /// The gate still tracks it, and may revoke it until the gateway has used it.
    pub(crate) permit: Option<Permit>,
}

/// What a gateway has for its connection.
#[derive(Debug)]
pub(crate) struct GatewayOutput {
    pub(crate) lines: Vec<Bytes>,
    /// This is set even if the client cannot be told.
    pub(crate) tools_changed: bool,
    /// Says which server has never listed its tools, and why.
    pub(crate) absence: Option<String>,
}

#[derive(Debug)]
enum Destination {
    Server,
    Gateway { unread: VecDeque<GatewayInput>, absence: Option<String> },
}

#[derive(Debug)]
pub(super) struct Upstream {
    peer: Peer,
    destination: Destination,
    /// Its requests to the client.
    requests: OpenRequests<()>,
    /// Why it will answer no more.
    closed: Option<String>,
}

impl Upstream {
    pub(super) fn server(link: u32) -> Self {
        let peer = Peer::Server(link);
        Self { peer, destination: Destination::Server, requests: OpenRequests::of(peer), closed: None }
    }

    pub(super) fn gateway(link: u32) -> Self {
        let destination = Destination::Gateway { unread: VecDeque::new(), absence: None };
        Self { destination, ..Self::server(link) }
    }

    /// What the journal calls it.
    pub(super) fn peer(&self) -> Peer {
        self.peer
    }

    /// Sends a line that is not gated, whether the client or the proxy wrote it.
    pub(super) fn send(&mut self, gate: &mut Gate, call: Option<CallId>, line: Bytes) {
        match &mut self.destination {
            Destination::Server => gate.out.pass_about(call, self.peer, line),
            Destination::Gateway { unread, .. } => {
                unread.push_back(GatewayInput { line, call, permit: None })
            }
        }
    }

    pub(super) fn forward(&mut self, gate: &mut Gate, call: CallId, permit: Permit, line: Bytes) {
        match &mut self.destination {
            Destination::Server => gate.forward(permit, self.peer, line),
            Destination::Gateway { unread, .. } => {
                unread.push_back(GatewayInput { line, call: Some(call), permit: Some(permit) })
            }
        }
    }

    /// Takes back a call that a gateway still holds for a server that is starting.
    pub(super) fn recall(&mut self, gate: &mut Gate, call: CallId, request: &RequestId) {
        self.send(gate, Some(call), wire::notification(CANCELLED, json!({ "requestId": request })));
    }

    pub(super) fn next_for_gateway(&mut self) -> Option<GatewayInput> {
        match &mut self.destination {
            Destination::Server => None,
            Destination::Gateway { unread, .. } => unread.pop_front(),
        }
    }

    pub(super) fn set_absence(&mut self, text: Option<String>) {
        if let Destination::Gateway { absence, .. } = &mut self.destination {
            *absence = text;
        }
    }

    pub(super) fn absence(&self) -> Option<&str> {
        match &self.destination {
            Destination::Server => None,
            Destination::Gateway { absence, .. } => absence.as_deref(),
        }
    }

    /// Whether a new request of its own may use `id`. A gateway never uses an id twice.
    pub(super) fn admit(&self, gate: &mut Gate, id: &RequestId) -> bool {
        matches!(self.destination, Destination::Gateway { .. }) || self.requests.admit(gate, id)
    }

    pub(super) fn open_request(&mut self, id: RequestId) {
        self.requests.insert(id, ());
    }

    pub(super) fn forget_request(&mut self, id: &RequestId) {
        self.requests.remove(id);
    }

    /// Closes the request that `client` has answered. Returns whether it was open.
    pub(super) fn request_answered(&mut self, gate: &mut Gate, client: Peer, id: &RequestId) -> bool {
        self.requests.answered(gate, client, id, |()| true).is_some()
    }

    pub(super) fn fail_request(&mut self, gate: &mut Gate, id: &RequestId, reason: &str) {
        self.requests.remove(id);
        self.send(gate, None, wire::error(Some(id), code::INTERNAL_ERROR, reason, None));
    }

    pub(super) fn fail_requests(&mut self, gate: &mut Gate, reason: &str) {
        for id in self.requests.iter().map(|(id, ())| id.clone()).collect::<Vec<_>>() {
            self.fail_request(gate, &id, reason);
        }
    }

    pub(super) fn close(&mut self, reason: &str) {
        self.closed = Some(reason.to_owned());
    }

    pub(super) fn why_closed(&self) -> Option<&str> {
        self.closed.as_deref()
    }
}
