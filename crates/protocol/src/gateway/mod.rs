//! Several MCP servers, of either era, presented as one.
//!
//! A gateway is the upstream of an [`McpConnection`](crate::mcp::McpConnection). So a client has one session, and its
//! calls are judged and asked about as they are with one server. The connection gets each tool as `server/tool`: it
//! chooses the names that the client sees, and a call that it permits says which server it was permitted for.
//!
//! The calling order: give the gateway one input (a message, a server's end, a tick), then hand its
//! [output](Gateway::poll_output) to the connection. What is for the servers goes straight to the outbox.
//!
//! This file sorts the inputs, and `serving` decides who answers a request. Each other file holds one part, with its
//! own state.

mod catalog;
mod client;
mod eras;
mod greeting;
mod inputs;
mod lists;
mod member;
mod resources;
mod rounds;
mod routing;
mod server_requests;
mod serving;
mod subscriptions;
mod tasks;

use bytes::Bytes;
use jiff::Timestamp;

use self::catalog::{Catalogs, ReadingState};
use self::client::Client;
use self::eras::Era;
use self::lists::List;
use self::member::{GreetingState, Member};
use self::resources::ResourceOwners;
use self::rounds::Rounds;
use self::routing::Routes;
use self::server_requests::ServerRequests;
use self::serving::WaitingRequest;
use self::subscriptions::Subscriptions;
use crate::deadline_map::HasDeadline;
use crate::gate::Gate;
use crate::mcp::{CANCELLED, ConfiguredServer, GatewayInput, GatewayOutput, PROGRESS, cancelled_request};
use crate::vocabulary::{CallId, Peer};
use crate::wire::{Kind, Message, RequestId};

/// Everyone whom the gateway talks to.
#[derive(Debug)]
struct Peers {
    client: Client,
    /// In the order of the configuration. The other parts know a server by its index here.
    members: Vec<Member>,
}

#[derive(Debug)]
pub(crate) struct Gateway {
    peers: Peers,
    /// The client's requests that wait for a server to start or to list.
    waiting: Vec<WaitingRequest>,
    /// Something has happened that one of those may have waited for.
    should_retry: bool,
    catalogs: Catalogs,
    resource_owners: ResourceOwners,
    subscriptions: Subscriptions,
    routes: Routes,
    server_requests: ServerRequests,
    rounds: Rounds,
    tools_changed: bool,
}

impl Gateway {
    /// `link` is the number of its connection. `is_shared` says that several clients use the one session.
    pub(crate) fn new(link: u32, servers: &[ConfiguredServer], is_shared: bool) -> Self {
        let members = servers.iter().zip(0..).map(|(server, index)| Member::new(server, link, index));
        Self {
            peers: Peers { client: Client::new(is_shared), members: members.collect() },
            waiting: Vec::new(),
            should_retry: false,
            catalogs: Catalogs::new(servers.len()),
            resource_owners: ResourceOwners::default(),
            subscriptions: Subscriptions::new(servers.len()),
            routes: Routes::default(),
            server_requests: ServerRequests::default(),
            rounds: Rounds::default(),
            tools_changed: false,
        }
    }

    pub(crate) fn receive_from_client(&mut self, gate: &mut Gate, input: GatewayInput) {
        let GatewayInput { line, call, permit } = input;
        let Ok(message) = Message::parse(&line) else {
            return gate.impossible("a connection sends its gateway only valid messages");
        };
        match &message.kind {
            Kind::Request { id, method } => self.client_request(gate, id, method, &message, permit),
            Kind::Notification { method } => self.client_notification(gate, call, method, &message),
            Kind::Response { id: Some(id) } => {
                if let Some(input) = self.server_requests.answered(gate, &self.peers, call, id, &message) {
                    self.routes.input_answered(
                        gate,
                        &mut self.peers,
                        &mut self.server_requests,
                        &input,
                        &message,
                    );
                }
            }
            Kind::Response { id: None } => {}
        }
    }

    pub(crate) fn receive_from_server(&mut self, gate: &mut Gate, index: u32, message: &Message) {
        let Some(index) = self.checked(index) else { return };
        match &message.kind {
            Kind::Request { id, method } => {
                let has_one_caller = self.routes.count_at(index) == 1;
                match self.server_requests.own_answer(&self.peers.client, index, id, method, has_one_caller) {
                    Some(answer) => gate.out.send(self.peers.members[index].peer(), answer),
                    None => self.server_requests.relay(
                        index,
                        self.peers.members[index].name(),
                        id,
                        method,
                        message,
                    ),
                }
            }
            Kind::Notification { method } => self.server_notification(gate, index, method, message),
            Kind::Response { id } => {
                if !id.as_ref().is_some_and(|id| self.server_response(gate, index, id, message)) {
                    gate.drop_frame(self.peers.members[index].peer(), "it answers no open request");
                }
            }
        }
    }

    pub(crate) fn server_closed(&mut self, gate: &mut Gate, index: u32, reason: &str) {
        let Some(index) = self.checked(index) else { return };
        let why = format!("MCP server `{}`: {reason}", self.peers.members[index].name());
        self.server_requests.withdraw_all_of(&mut self.peers.client, index);
        self.routes.fail_all_at(&mut self.peers, &mut self.server_requests, index, &why);
        self.subscriptions.server_ended(index);
        self.catalogs.server_ended(index);
        self.peers.members[index].ended(gate, &self.peers.client, reason);
        self.should_retry = true;
    }

    /// The client has left or the proxy is stopping, so a server that ends stays down.
    pub(crate) fn wind_down(&mut self) {
        self.peers.members.iter_mut().for_each(Member::stop_restarting);
        // It may never have said that it is ready. Requests that wait for that go on, and fail.
        self.peers.client.confirm_session();
        self.should_retry = true;
    }

    pub(crate) fn servers(&self) -> impl Iterator<Item = Peer> {
        self.peers.members.iter().map(Member::peer)
    }

    pub(crate) fn tick(&mut self, gate: &mut Gate) {
        for index in 0..self.peers.members.len() {
            self.peers.members[index].tick(gate, &self.peers.client);
            self.catalogs.tick(gate, &self.peers, index);
            if self.subscriptions.reopen_stream_if_due(gate, &mut self.peers, index) {
                // A change may have gone unheard while there was no stream.
                self.catalogs.outdate_all(index);
            }
        }
        self.rounds.expire(gate, &self.peers, &mut self.routes, &mut self.server_requests);
        self.should_retry = true;
    }

    /// Gives waiting requests another try, and returns what is for the connection.
    pub(crate) fn poll_output(&mut self, gate: &mut Gate) -> GatewayOutput {
        if std::mem::take(&mut self.should_retry) {
            self.retry_waiting(gate);
        }
        let client = &mut self.peers.client;
        if client.takes_requests() {
            self.server_requests.send_unsent(client);
        } else if client.era() == Some(Era::Stateless) {
            for index in 0..self.peers.members.len() {
                self.rounds.ask_through_open_request(
                    gate,
                    client,
                    &mut self.routes,
                    &mut self.server_requests,
                    index,
                );
            }
        }
        GatewayOutput {
            lines: client.take_lines(),
            tools_changed: std::mem::take(&mut self.tools_changed),
            absence: self.peers.members.iter().find_map(Member::absence),
        }
    }

    /// A journal that is replayed could name any server.
    fn checked(&self, index: u32) -> Option<usize> {
        usize::try_from(index).ok().filter(|index| *index < self.peers.members.len())
    }

    fn client_notification(
        &mut self,
        gate: &mut Gate,
        call: Option<CallId>,
        method: &str,
        message: &Message,
    ) {
        match method {
            "notifications/initialized" => self.peers.client.confirm_session(),
            CANCELLED => {
                if let Some(id) = cancelled_request(method, message) {
                    self.stop_waiting(gate, &id);
                    self.subscriptions.stop_listening(gate, &mut self.peers, &id);
                    self.routes.cancel(gate, &mut self.peers, &mut self.server_requests, call, &id, message);
                }
            }
            PROGRESS => self.server_requests.progressed(gate, &self.peers, message),
            _ => {
                for member in self.peers.members.iter().filter(|member| member.era() == Some(Era::Session)) {
                    gate.out.pass(member.peer(), message);
                }
            }
        }
    }

    fn server_notification(&mut self, gate: &mut Gate, index: usize, method: &str, message: &Message) {
        if let Some(list) = List::changed_by(method) {
            return self.list_changed(index, list);
        }
        let (client, member) = (&mut self.peers.client, &self.peers.members[index]);
        match method {
            CANCELLED => {
                if let Some(id) = cancelled_request(method, message) {
                    self.subscriptions.stream_ended(index, &id);
                    self.server_requests.withdraw_cancelled(client, index, &id);
                }
            }
            PROGRESS => self.routes.progressed(&mut self.peers, index, message),
            subscriptions::UPDATED => self.subscriptions.resource_updated(&mut self.peers, index, message),
            subscriptions::ACKNOWLEDGED => {}
            "notifications/message" => {
                if client.hears(member.era()) || self.routes.wants_log(index, message) {
                    client.send(message.line.clone());
                }
            }
            _ if client.hears(member.era()) => client.send(tasks::qualified(message, member.name())),
            _ => gate.drop_frame(member.peer(), "the client has no session to hear it in"),
        }
    }

    /// Returns whether any part was waiting for the response.
    fn server_response(&mut self, gate: &mut Gate, index: usize, id: &RequestId, message: &Message) -> bool {
        if let Some(route) = self.routes.take_answered(index, id) {
            self.resource_owners.note_links(index, route.method(), message);
            self.routes.answered(gate, &mut self.peers, &mut self.server_requests, id, route, message);
        } else if let Some(state) =
            self.peers.members[index].greeting_answered(gate, &self.peers.client, id, message)
        {
            self.should_retry = true;
            if state == GreetingState::Accepted {
                self.server_ready(gate, index);
            }
        } else if let Some(state) = self.catalogs.page_listed(gate, &self.peers, index, id, message) {
            self.should_retry |= state != ReadingState::Unfinished;
            if let ReadingState::EndedLate(list) = state {
                self.announce(list);
            }
        } else {
            return self.subscriptions.stream_ended(index, id) || self.peers.members[index].forget(id);
        }
        true
    }

    /// Tells a server that has just started what the client had asked for, and the client what the server brings.
    fn server_ready(&mut self, gate: &mut Gate, index: usize) {
        self.peers.members[index].pass_on_log_level(gate, &self.peers.client);
        self.subscriptions.update(gate, &mut self.peers, index);
        for list in List::ANNOUNCED {
            let has_any = self.peers.members[index].offers(list.capability())
                || !self.catalogs.items(index, list).is_empty();
            if has_any && self.catalogs.was_given_out(list) {
                self.list_changed(index, list);
            }
        }
    }

    fn list_changed(&mut self, index: usize, list: List) {
        self.catalogs.outdate(index, list);
        self.announce(list);
    }

    fn announce(&mut self, list: List) {
        self.tools_changed |= list == List::Tools;
        self.subscriptions.announce(&mut self.peers.client, list);
    }
}

impl HasDeadline for Gateway {
    fn next_deadline(&self) -> Option<Timestamp> {
        let parts =
            [self.catalogs.next_deadline(), self.subscriptions.next_deadline(), self.rounds.next_deadline()];
        self.peers.members.iter().map(Member::next_deadline).chain(parts).flatten().min()
    }
}

/// `line` after `change`, which gets it as a message.
fn rewritten(line: Bytes, change: impl FnOnce(&Message) -> Bytes) -> Bytes {
    Message::parse(&line).map(|message| change(&message)).unwrap_or_else(|_| line.clone())
}
