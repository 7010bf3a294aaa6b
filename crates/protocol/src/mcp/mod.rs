//! MCP in both eras: one client, one server or gateway, and the gate between them.
//!
//! This file sorts the messages of a [`McpConnection`], and `calls` takes a gated request from the client to the
//! server and back. Each other file holds one part, with its own state.

mod calls;
mod chain;
mod configured;
mod continuations;
mod downstream;
mod edits;
mod listing;
mod names;
mod pager;
mod params;
mod pending;
mod permissions;
mod pins;
mod progress;
mod questions;
mod registry;
mod session;
mod shown;
mod upstream;

use jiff::Timestamp;
use serde_json::json;

pub use configured::{ConfiguredServer, ToolFilter};
pub use names::server_name_in_rules;
pub(crate) use names::{Names, qualify, report_collision, unqualify};
pub(crate) use pager::{ListingError, ListingPause, Pager};
pub use params::PROTOCOL_VERSION;
pub(crate) use params::{CLIENT_CAPABILITIES, CLIENT_INFO};
pub(crate) use params::{gated_call, refusal_result};
pub(crate) use permissions::OWN_SERVER;
pub use permissions::answer_as_own_server;
pub(crate) use progress::PROGRESS;
pub use registry::hints_of;
pub(crate) use upstream::{GatewayInput, GatewayOutput};

use self::continuations::Continuations;
use self::downstream::{ClientInfo, ClientRequest, Downstream, Handshake};
use self::listing::ToolListing;
use self::pager::PagedSize;
use self::pending::PendingCalls;
use self::pins::PinChecks;
use self::progress::Progress;
use self::questions::{ELICIT, Questions};
use self::registry::Registry;
use self::session::McpSession;
use self::shown::ShownTools;
use self::upstream::Upstream;
use crate::deadline_map::HasDeadline;
use crate::gate::{Gate, Outcome, SessionKey};
use crate::vocabulary::{Caller, ChangedTool, Peer};
use crate::wire::{self, Kind, Message, RequestId, code};

pub(crate) const CANCELLED: &str = "notifications/cancelled";
/// From the HTTP adapter: nobody is left to read this request's response.
pub const ABANDONED: &str = "countersign/abandoned";
const TOOLS_CHANGED: &str = "notifications/tools/list_changed";

/// One MCP client's way to its server or gateway.
#[derive(Debug)]
pub(crate) struct McpConnection {
    /// Its number, which the journal calls `link`.
    link: u32,
    client: Downstream,
    server: Upstream,
    session: McpSession,
    registry: Registry,
    listing: Option<ToolListing>,
    listing_pause: ListingPause,
    /// Of the pages that the client has asked for since the first.
    paged: PagedSize,
    shown_tools: ShownTools,
    pin_checks: PinChecks,
    calls: PendingCalls,
    questions: Questions,
    continuations: Continuations,
    progress: Progress,
}

impl McpConnection {
    fn new(link: u32, client: Downstream, server: Upstream, registry: Registry) -> Self {
        Self {
            link,
            shown_tools: ShownTools::to(client.caller()),
            client,
            server,
            session: McpSession::NONE_YET,
            registry,
            listing: None,
            listing_pause: ListingPause::default(),
            paged: PagedSize::default(),
            pin_checks: PinChecks::new(link),
            calls: PendingCalls::default(),
            questions: Questions::default(),
            continuations: Continuations::default(),
            progress: Progress::default(),
        }
    }

    /// `caller` is who the client is, if it came over HTTP.
    pub(crate) fn to_server(
        link: u32,
        client: Peer,
        caller: Option<Caller>,
        server: &ConfiguredServer,
    ) -> Self {
        Self::new(
            link,
            Downstream::new(client, caller),
            Upstream::server(link),
            Registry::new(server.clone()),
        )
    }

    /// Its owner must carry messages between it and the gateway, with [`Self::next_for_gateway`] and
    /// [`Self::receive_from_gateway`].
    pub(crate) fn to_gateway(
        link: u32,
        client: Peer,
        caller: Option<Caller>,
        servers: &[ConfiguredServer],
    ) -> Self {
        Self::new(
            link,
            Downstream::new(client, caller),
            Upstream::gateway(link),
            Registry::of_gateway(servers),
        )
    }

    /// An agent's connection to the server `name` of its ACP session `host`.
    pub(crate) fn relayed(link: u32, name: &str, bound: Vec<String>, host: SessionKey) -> Self {
        let server = ConfiguredServer { name: name.to_owned(), bound, ..ConfiguredServer::default() };
        Self { session: McpSession::Hosted(host), ..Self::to_server(link, Peer::Relay(link), None, &server) }
    }

    pub(crate) fn receive(&mut self, gate: &mut Gate, from: Peer, message: &Message) {
        match (&message.kind, from == self.client.peer()) {
            (Kind::Request { id, method }, true) => self.client_request(gate, id, method, message),
            (Kind::Notification { method }, true) => self.client_notification(gate, method, message),
            (Kind::Response { id: Some(id) }, true) => self.client_response(gate, id, message),
            (Kind::Request { id, method }, false) => self.server_request(gate, id, method, message),
            (Kind::Notification { method }, false) => self.server_notification(gate, method, message),
            (Kind::Response { id: Some(id) }, false) => self.server_response(gate, id, message),
            (Kind::Response { id: None }, true) => self.server.send(gate, None, message.line.clone()),
            (Kind::Response { id: None }, false) => gate.out.pass(self.client.peer(), message),
        }
    }

    pub(crate) fn next_for_gateway(&mut self) -> Option<GatewayInput> {
        self.server.next_for_gateway()
    }

    pub(crate) fn receive_from_gateway(&mut self, gate: &mut Gate, output: GatewayOutput) {
        self.server.set_absence(output.absence);
        if output.tools_changed {
            self.tools_changed();
        }
        for line in &output.lines {
            match Message::parse(line) {
                Ok(message) => self.receive(gate, self.server.peer(), &message),
                Err(_) => gate.impossible("a gateway writes only valid messages"),
            }
        }
    }

    fn client_request(&mut self, gate: &mut Gate, id: &RequestId, method: &str, message: &Message) {
        if !self.client.admit(gate, id) {
            return;
        }
        if let Some(reason) = self.server.why_closed() {
            return gate
                .out
                .send(self.client.peer(), wire::error(Some(id), code::INTERNAL_ERROR, reason, None));
        }
        if let Some(read) = gated_call(method, message.raw_params(), self.session.policy(gate)) {
            return self.call(gate, id, read, message);
        }
        let request = match method {
            "initialize" => {
                let params = message.params();
                ClientRequest::Initialize(ClientInfo::new(
                    &params.object("clientInfo"),
                    &params.object("capabilities"),
                ))
            }
            "tools/list" => ClientRequest::ListTools { cursor: message.params().get("cursor") },
            "subscriptions/listen" => ClientRequest::Subscription,
            _ => ClientRequest::Plain,
        };
        self.client.open_request(id.clone(), request);
        self.server.send(gate, None, message.line.clone());
    }

    fn client_notification(&mut self, gate: &mut Gate, method: &str, message: &Message) {
        if gated_call(method, message.raw_params(), self.session.policy(gate)).is_some() {
            return gate.drop_frame(self.client.peer(), format!("`{method}` needs an id"));
        }
        if method == ABANDONED && self.client.caller().is_some() {
            // A lost connection cancels nothing that runs, but no call should start for a client that has left.
            if let Some(id) = named_request(message).and_then(|request| self.client.held_call(&request)) {
                gate.cancel_if_waiting(id, "the client's connection closed");
            }
            return;
        }
        let call = match cancelled_request(method, message)
            .and_then(|request| self.client.cancel_request(&request))
        {
            Some(ClientRequest::Held(id)) => {
                gate.out.tie_received_to(id);
                return self.call_off(gate, id, "the client cancelled it");
            }
            Some(ClientRequest::Forwarded(id, call)) => {
                gate.out.tie_received_to(id);
                self.progress.forget(&call);
                Some(id)
            }
            _ => None,
        };
        self.server.send(gate, call, message.line.clone());
    }

    fn client_response(&mut self, gate: &mut Gate, id: &RequestId, message: &Message) {
        if gate.ids.is_own(id) {
            self.form_answered(gate, id, message);
        } else if self.server.request_answered(gate, self.client.peer(), id) {
            if let Some(result) = message.result() {
                self.registry.add_roots(result.items("roots").into_iter());
            }
            self.server.send(gate, None, message.line.clone());
        }
    }

    fn server_request(&mut self, gate: &mut Gate, id: &RequestId, method: &str, message: &Message) {
        if self.client.is_closed() {
            return self.server.fail_request(gate, id, "the client has left");
        }
        if !self.server.admit(gate, id) {
            return;
        }
        if method == ELICIT {
            if let Some(call) = chain::subject_of(&message.params())
                && self.client.forwarded_call(call).is_some_and(|forwarded| forwarded.confirmed)
            {
                gate.out.tie_received_to(call);
                return self.server.send(gate, Some(call), wire::result(id, chain::allow_once()));
            }
            if !permissions::lets_servers_ask(gate, &self.session) {
                gate.drop_frame(self.server.peer(), "approval_policy lets no MCP server ask");
                return self.server.send(gate, None, wire::result(id, json!({ "action": "decline" })));
            }
        }
        self.server.open_request(id.clone());
        gate.out.pass(self.client.peer(), message);
    }

    fn server_notification(&mut self, gate: &mut Gate, method: &str, message: &Message) {
        if method == TOOLS_CHANGED {
            self.tools_changed();
        } else if let Some(request) = cancelled_request(method, message) {
            if gate.ids.is_own(&request) {
                return gate.drop_frame(self.server.peer(), "it cancels a request of the proxy's");
            }
            self.server.forget_request(&request);
        } else if let Some(raised) = self.progress.keep_increasing(method, message) {
            return gate.out.send(self.client.peer(), raised);
        }
        gate.out.pass(self.client.peer(), message);
    }

    fn server_response(&mut self, gate: &mut Gate, id: &RequestId, message: &Message) {
        if gate.ids.is_own(id) {
            return self.page_listed(gate, id, message);
        }
        let client = self.client.peer();
        match self.client.request_answered(gate, self.server.peer(), id) {
            Some(ClientRequest::Forwarded(id, call)) => self.call_answered(gate, id, &call, message),
            Some(ClientRequest::ListTools { cursor }) => {
                if let Err(error) = self.paged.add(message, cursor.is_none()) {
                    let why = format!("`{}` did not list its tools: {error}.", self.registry.server());
                    return gate.out.send(client, wire::error(Some(id), code::INTERNAL_ERROR, &why, None));
                }
                let shown =
                    self.shown_tools.filter_page(gate, &self.session, &mut self.registry, &cursor, message);
                self.pin_checks.request(gate, &self.session, &mut self.registry);
                gate.out.pass_about(None, client, shown);
            }
            Some(ClientRequest::Initialize(info)) => {
                gate.out.pass(client, message);
                let result = message.result();
                if result.is_some() {
                    self.begin_session(gate, &info);
                }
                self.client.end_handshake(info, result.as_ref());
                self.release_queued(gate, None);
            }
            Some(_) => match permissions::refusal_of_round(gate, &self.session, None, message) {
                Some(refusal) => gate.out.send_about(refusal.id, client, refusal.error(id)),
                None => gate.out.pass(client, message),
            },
            None => {}
        }
    }

    fn page_listed(&mut self, gate: &mut Gate, id: &RequestId, response: &Message) {
        let Some(mut listing) = self.listing.take_if(|listing| listing.awaits(id)) else {
            return gate.drop_frame(self.server.peer(), "it answers no open request");
        };
        match listing.read_page(gate, &mut self.server, response) {
            Ok(false) => self.listing = Some(listing),
            Ok(true) => {
                listing.finish(&mut self.registry);
                let collisions = self.session.policy(gate).settings().collisions;
                self.registry.report_collisions(gate, collisions);
                self.pin_checks.request(gate, &self.session, &mut self.registry);
                self.pin_checks.note_listing_ended();
                self.release_queued(gate, Some(Ok(())));
            }
            Err(error) => {
                self.listing_pause.note(gate, &error);
                self.release_queued(gate, Some(Err(&error)));
            }
        }
    }

    fn tools_changed(&mut self) {
        self.registry.set_stale(true);
        if let Some(listing) = &mut self.listing {
            listing.outdate();
        }
    }

    pub(crate) fn pins_checked(&mut self, gate: &mut Gate, changed: Vec<ChangedTool>) {
        changed.into_iter().for_each(|tool| self.registry.mark_changed(tool));
        let has_listed = self.pin_checks.answered();
        self.release_queued(gate, has_listed.then_some(Ok(())));
    }

    fn begin_session(&mut self, gate: &mut Gate, client: &ClientInfo) -> SessionKey {
        self.session.begin(gate, self.link, self.registry.server(), self.client.caller(), client)
    }

    pub(crate) fn end_session(&mut self, gate: &mut Gate, reason: &str) {
        self.session.end(gate, reason);
    }

    /// The server's name and each of its tools, if this is a relay of `session`.
    pub(crate) fn tools_offered_to(&self, session: SessionKey) -> impl Iterator<Item = (&str, &str)> {
        let is_open =
            matches!(self.session, McpSession::Hosted(host) if host == session) && !self.client.is_closed();
        self.registry.names().take_while(move |_| is_open).map(|tool| (self.registry.server(), tool.as_str()))
    }

    /// Whether the client can be asked about something that is none of its requests.
    pub(crate) fn takes_forms(&self) -> bool {
        self.client.takes_forms()
    }

    pub(crate) fn settle(&mut self, gate: &mut Gate, outcome: Outcome) {
        match outcome {
            Outcome::Ask(question) => self.ask(gate, question),
            Outcome::Waiting(id) => self.report_waiting(gate, id),
            Outcome::Withdraw(id) => self.questions.withdraw_forms(gate, self.client.peer(), id),
            Outcome::Permit(id, permit) => self.conclude(gate, id, Ok(permit)),
            Outcome::Refuse(refusal) => self.conclude(gate, refusal.id, Err(refusal)),
            Outcome::PolicyChanged(_) => self.announce_hidden_tools(gate),
            Outcome::Violation { .. } | Outcome::InInbox(_) => {}
        }
    }

    /// Tells the client to list again when a new policy hides other tools than the old one did.
    fn announce_hidden_tools(&self, gate: &mut Gate) {
        let listens = matches!(self.client.handshake(), Handshake::Done { announces_changes: true, .. });
        if listens && self.shown_tools.are_outdated(self.session.policy(gate), &self.registry) {
            gate.out.send(self.client.peer(), wire::notification(TOOLS_CHANGED, json!({})));
        }
    }

    pub(crate) fn tick(&mut self, gate: &mut Gate) {
        if self.listing.take_if(|listing| listing.deadline() <= gate.now()).is_some() {
            self.release_queued(gate, Some(Err(&ListingError::TimedOut)));
        }
        if self.progress.take_due(gate.now()) {
            for id in self.calls.held_ids().collect::<Vec<_>>() {
                self.report_waiting(gate, id);
            }
        }
    }

    /// Whether the client has all the responses that are due.
    pub(crate) fn is_idle(&self) -> bool {
        self.client.is_idle()
    }

    /// Whether so many calls wait for the handshake or a listing that no more should be read.
    pub(crate) fn is_congested(&self) -> bool {
        self.calls.is_congested()
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.client.is_closed() && self.server.why_closed().is_some()
    }

    pub(crate) fn closed(&mut self, gate: &mut Gate, peer: Peer, reason: &str) {
        let at_gate: Vec<_> = self.calls.held_ids().chain(self.questions.open_rounds()).collect();
        if peer == self.client.peer() {
            // Calls that need no person still run, so that input from a pipe is worked off.
            self.client.close();
            self.server.fail_requests(gate, reason);
            at_gate.into_iter().for_each(|id| gate.cancel_if_waiting(id, reason));
        } else {
            self.server.close(reason);
            self.listing = None;
            self.client.fail_requests(gate, reason);
            for id in self.calls.queued_ids().chain(at_gate).collect::<Vec<_>>() {
                self.call_off(gate, id, reason);
            }
        }
    }

    /// Calls off everything that has not been forwarded, and tells the client.
    pub(crate) fn interrupt(&mut self, gate: &mut Gate, reason: &str) {
        self.cancel_queued(gate, reason);
        self.calls.held_ids().chain(self.questions.open_rounds()).for_each(|id| gate.cancel(id, reason));
    }
}

impl HasDeadline for McpConnection {
    fn next_deadline(&self) -> Option<Timestamp> {
        self.listing.iter().map(ToolListing::deadline).chain(self.progress.next_report()).min()
    }
}

fn named_request(notification: &Message) -> Option<RequestId> {
    RequestId::read(notification.params().raw("requestId")?)
}

pub(crate) fn cancelled_request(method: &str, message: &Message) -> Option<RequestId> {
    (method == CANCELLED).then(|| named_request(message))?
}
