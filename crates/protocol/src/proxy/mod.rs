//! The whole proxy as a machine without I/O.
//!
//! The calling order: [`handle`](Proxy::handle) any number of inputs; write the
//! [entries](Proxy::drain_entries); while it [`awaits_commit`](Proxy::awaits_commit), make them durable, hand it
//! [`Input::Committed`] and write the new entries; only then send the [lines](Proxy::drain_lines) and carry out
//! the [effects](Proxy::take_effects). Every input but a commit is among the entries, so a journal can be fed back.

mod clients;
mod egress;
mod frames;
mod gateways;
mod input;
#[cfg(test)]
mod simulation;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use input::Input;

use self::clients::Served;
use crate::acp::Acp;
use crate::agent_hooks::AgentHooks;
use crate::agents::Profile;
use crate::deadline_map::DeadlineMap;
use crate::gate::{Gate, Owner};
use crate::gateway::Gateway;
use crate::mcp::{ConfiguredServer, McpConnection};
use crate::vocabulary::{CallId, Effect, Event, JournalEntry, Peer, Receipt, Start};
use countersign_policy::action::Disk;
use countersign_policy::policy::Policy;
use countersign_policy::text::{printable, shortened};

/// Which protocol the proxy speaks to its client.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "protocol", rename_all = "snake_case")]
pub enum Setup {
    Acp {
        profile: Box<Profile>,
        /// The command that stands in for a session's MCP server, less the server's number.
        relay: Vec<String>,
    },
    /// An agent in its own terminal, which reaches the proxy through its hooks.
    Hooks {
        profile: Box<Profile>,
        /// A person sits in front of the agent's own screen.
        interactive: bool,
    },
    Mcp {
        /// The server's name in rules.
        name: String,
        /// The clients come over HTTP, and there is none on stdio.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        listens: bool,
        /// The folders that the server may count relative paths from, if it is local.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        folders: Option<Vec<PathBuf>>,
        /// The entries of the policy's `[servers]` that describe it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        bound: Vec<String>,
    },
    /// MCP, to several servers.
    Gateway {
        /// In the order of the configuration.
        servers: Vec<ConfiguredServer>,
        /// The clients come over HTTP, and there is none on stdio.
        listens: bool,
    },
}

/// What a run starts from.
#[derive(Debug)]
pub struct RunSetup {
    pub seed: u64,
    pub setup: Setup,
    pub command: Vec<String>,
    pub workspace: Option<PathBuf>,
    pub policy: Arc<Policy>,
}

#[derive(Debug)]
pub struct Proxy {
    gate: Gate,
    acp: Option<Acp>,
    hooks: Option<AgentHooks>,
    /// By number, which the journal calls `link`.
    mcp: DeadlineMap<u32, McpConnection>,
    /// By the number of the connection whose upstream each is.
    gateways: DeadlineMap<u32, Gateway>,
    /// The connections that may have something for their gateways.
    unfed: BTreeSet<u32>,
    /// `None` if the proxy stands before an agent.
    served: Option<Served>,
    egress: egress::WaitingConnections,
}

/// The journal keeps whole milliseconds, and a replay must see the same time.
fn whole_milliseconds(now: Timestamp) -> Timestamp {
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}

impl Proxy {
    pub fn new(run_setup: RunSetup, now: Timestamp) -> Self {
        let RunSetup { seed, setup, command, workspace, policy } = run_setup;
        let start = Start {
            seed,
            setup: serde_json::to_value(&setup).unwrap_or_default(),
            command,
            workspace: workspace.clone(),
            policy: Arc::new(policy.spec().clone()),
        };
        let mut gate = Gate::new(seed, workspace, policy, whole_milliseconds(now));
        gate.out.record(Event::RunStarted(Box::new(start)));
        let hooks = match &setup {
            Setup::Hooks { profile, interactive } => Some(AgentHooks::new(profile, *interactive)),
            _ => None,
        };
        let (acp, served, has_stdio_client) = match setup {
            Setup::Hooks { .. } => (None, None, false),
            Setup::Acp { profile, relay } => (Some(Acp::new(*profile, relay)), None, false),
            Setup::Mcp { name, listens, folders, bound } => {
                let server = ConfiguredServer { name, folders, bound, ..ConfiguredServer::default() };
                (None, Some(Served::Server(server)), !listens)
            }
            Setup::Gateway { servers, listens } => (None, Some(Served::Gateway(servers)), !listens),
        };
        let (mcp, gateways, unfed, egress) = Default::default();
        let mut proxy = Self { gate, acp, hooks, mcp, gateways, unfed, served, egress };
        if has_stdio_client {
            proxy.client_connected(0, Peer::Client, None);
        }
        proxy
    }

    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    /// The call that the last line was about.
    pub fn last_call(&self) -> Option<CallId> {
        self.gate.out.last_call()
    }

    /// The time that the entries of the last input bear.
    pub fn now(&self) -> Timestamp {
        self.gate.now()
    }

    /// Only an approver's input can be late or declined.
    pub fn handle(&mut self, input: Input, now: Timestamp, disk: &dyn Disk) -> Receipt {
        self.gate.advance(whole_milliseconds(now));
        if let Some(event) = input.event() {
            self.gate.out.record(event);
        }
        // Whatever is past its deadline ends first, even if no tick has come yet, so that this input cannot revive it.
        // `line` does the same after it has recorded the line.
        if !matches!(input, Input::Line(..) | Input::Committed(_)) {
            self.gate.expire();
            self.dispatch(disk);
        }
        let mut receipt = Receipt::Accepted;
        match input {
            Input::Line(from, line) => self.line(from, &line, disk),
            Input::Oversized { from, size, remains } => self.oversized(from, size, &remains),
            Input::Committed(written) => self.commit(written.as_ref().copied().map_err(String::as_str), disk),
            Input::Policy { workspace, loaded } => self.policy(workspace, loaded),
            Input::PolicyUnloaded(workspace) => self.gate.unload_policy(&workspace),
            Input::SearchEnded(id) => self.gate.search_ended(id),
            Input::RelayConnected { link, server } => self.relay_connected(link, server),
            Input::ClientConnected { link, caller } => {
                self.client_connected(link, Peer::Relay(link), Some(caller))
            }
            Input::Closed(peer, reason) => self.closed(peer, &reason),
            Input::Interrupted(cause) => self.interrupt(&format!("the proxy was stopped ({cause})")),
            Input::Approver { attached } => self.gate.set_approver_attached(attached),
            Input::Answer(id, answer) => {
                receipt = self.gate.answer_out_of_band(id, &answer, disk);
                self.dispatch(disk);
                if matches!(receipt, Receipt::Accepted) {
                    receipt = self.gate.receipt_after_review(id);
                }
            }
            Input::Steer(steering) => receipt = self.gate.steer(&steering),
            Input::Screened(id, opinion) => self.gate.screened(id, &opinion),
            Input::PinsChecked { link, changed } => {
                self.drive_connection(link, |connection, gate| connection.pins_checked(gate, changed));
            }
            Input::Connection(change) => self.connection(change),
            Input::Revoke(id) => receipt = self.gate.revoke_lease(id),
            Input::Masked(_) => {}
            Input::Tick => {
                for link in self.gateways.due(self.gate.now()) {
                    self.drive_gateway(link, Gateway::tick);
                }
                for link in self.mcp.due(self.gate.now()) {
                    self.drive_connection(link, McpConnection::tick);
                }
                if let Some(acp) = &mut self.acp {
                    acp.tick(&mut self.gate, &self.mcp);
                }
            }
        }
        self.dispatch(disk);
        self.gate.out.handled();
        receipt
    }

    /// A replay tells that the journal was committed from the record that follows, so there must be one.
    fn commit(&mut self, written: Result<(), &str>, disk: &dyn Disk) {
        let entries_before = self.gate.out.entry_count();
        let permitted = self.gate.commit(written);
        self.dispatch(disk);
        if self.gate.out.entry_count() == entries_before {
            permitted.into_iter().for_each(|id| self.gate.out.record(Event::PermitIssued { id }));
        }
    }

    /// Judges what has been submitted, and hands each outcome to its machine.
    fn dispatch(&mut self, disk: &dyn Disk) {
        loop {
            self.feed_gateways();
            if let Some(acp) = &mut self.acp {
                self.gate.submitted_by_others(Owner::Acp).for_each(|request| acp.adopt(&self.mcp, request));
            }
            let Some((owner, outcome)) = self.gate.poll(disk) else { return };
            match (owner, &mut self.acp) {
                (Owner::Acp, Some(acp)) => acp.settle(&mut self.gate, outcome),
                (Owner::Acp, None) => {}
                (Owner::AgentHooks, _) => {
                    if let Some(hooks) = &mut self.hooks {
                        hooks.settle(&mut self.gate, outcome);
                    }
                }
                (Owner::Egress, _) => self.settle_connection(outcome),
                (Owner::Mcp(number), acp) => {
                    if let Some(acp) = acp {
                        acp.observe(&mut self.gate, &outcome);
                    }
                    // A connection that has ended has called off its calls, and needs no word of them.
                    self.drive_connection(number, |connection, gate| connection.settle(gate, outcome));
                }
            }
        }
    }

    /// Gives an MCP connection one input, if it is still there.
    fn drive_connection(&mut self, link: u32, input: impl FnOnce(&mut McpConnection, &mut Gate)) {
        if let Some(connection) = self.mcp.get_mut(&link) {
            input(connection, &mut self.gate);
            if self.gateways.contains_key(&link) {
                self.unfed.insert(link);
            }
        }
    }

    /// The number of the MCP connection that a peer belongs to. `None` for an agent, its hooks and its orchestrator.
    fn link_of(&self, peer: Peer) -> Option<u32> {
        match peer {
            Peer::Server(number) | Peer::Relay(number) | Peer::Member { link: number, .. } => Some(number),
            Peer::Client | Peer::Agent => self.served.is_some().then_some(0),
            Peer::Hook(_) => None,
        }
    }

    fn policy(&mut self, workspace: Option<PathBuf>, loaded: Result<Arc<Policy>, String>) {
        let failure = loaded.map(|policy| self.gate.set_policy(workspace.clone(), policy)).err();
        if let (Some(hooks), Some(failure)) = (&mut self.hooks, &failure) {
            hooks.warn(format!(
                "Countersign could not load its policy: {}",
                printable(&shortened(failure, 500))
            ));
        }
        if let (Some(acp), Some(workspace)) = (&mut self.acp, workspace) {
            acp.policy_arrived(&mut self.gate, &workspace, failure.as_deref());
        }
    }

    fn relay_connected(&mut self, link: u32, server: u32) {
        match self.acp.as_ref().and_then(|acp| acp.relayed_server(server)) {
            Some((session, Ok(server))) => {
                let bound = server.reach.bound_in(self.gate.policy(Some(session)).settings());
                self.mcp.insert(link, McpConnection::relayed(link, &server.name, bound, session));
                self.gate.out.effect(Effect::StartServer(link, server));
            }
            Some((_, Err(fault))) => {
                self.gate.out.effect(Effect::Notice(fault));
                self.gate.out.effect(Effect::Close(Peer::Relay(link)));
            }
            None => self.gate.out.effect(Effect::Close(Peer::Relay(link))),
        }
    }

    fn closed(&mut self, peer: Peer, reason: &str) {
        if self.gateway_saw_closed(peer, reason) {
            return;
        }
        let Some(number) = self.link_of(peer) else {
            if let Some(hooks) = &mut self.hooks {
                hooks.closed(&mut self.gate, peer, reason);
            }
            if let Some(acp) = &mut self.acp {
                acp.closed(&mut self.gate, peer, reason);
            }
            return;
        };
        self.drive_connection(number, |connection, gate| connection.closed(gate, peer, reason));
        if let Some(connection) = self.mcp.get_mut(&number).filter(|_| number > 0) {
            // A relay and its server end together.
            connection.interrupt(&mut self.gate, reason);
            let other = if peer == Peer::Relay(number) { Peer::Server(number) } else { Peer::Relay(number) };
            self.gate.out.effect(Effect::Close(other));
            if connection.is_finished() {
                connection.end_session(&mut self.gate, reason);
                self.mcp.remove(&number);
            }
        }
    }

    fn interrupt(&mut self, reason: &str) {
        self.cancel_connections(reason);
        let links: Vec<u32> = self.mcp.keys().copied().collect();
        links.iter().for_each(|link| self.drive_gateway(*link, |gateway, _| gateway.wind_down()));
        if let Some(acp) = &mut self.acp {
            acp.interrupt(&mut self.gate, reason);
        }
        if let Some(hooks) = &mut self.hooks {
            hooks.interrupt(&mut self.gate, reason);
        }
        for link in links {
            self.drive_connection(link, |connection, gate| connection.interrupt(gate, reason));
        }
    }

    /// When [`Input::Tick`] is next due.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let acp = self.acp.as_ref().and_then(Acp::next_deadline);
        let all = [self.mcp.next_deadline(), self.gateways.next_deadline(), acp, self.gate.next_deadline()];
        all.into_iter().flatten().min()
    }

    /// Whether the client has all the responses that are due.
    pub fn is_idle(&self) -> bool {
        self.acp.as_ref().map_or_else(|| self.mcp.values().all(McpConnection::is_idle), Acp::is_idle)
    }

    /// Whether an agent's hooks have named a session that has not ended.
    pub fn has_hooked_sessions(&self) -> bool {
        self.hooks.as_ref().is_some_and(AgentHooks::has_sessions)
    }

    /// Whether reading from `peer` should pause.
    pub fn is_congested(&self, peer: Peer) -> bool {
        !peer.is_child()
            && self
                .link_of(peer)
                .and_then(|number| self.mcp.get(&number))
                .is_some_and(McpConnection::is_congested)
    }

    pub fn awaits_commit(&self) -> bool {
        self.gate.awaits_commit()
    }

    pub fn drain_entries(&mut self) -> impl Iterator<Item = JournalEntry> {
        self.gate.out.drain_entries()
    }

    pub fn drain_lines(&mut self) -> impl Iterator<Item = (Peer, Bytes)> {
        self.gate.out.drain_lines()
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.gate.out.take_effects()
    }
}
