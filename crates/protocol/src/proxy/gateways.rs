//! Carries messages between each gateway and the MCP connection whose upstream it is.

use super::Proxy;
use crate::gate::Gate;
use crate::gateway::Gateway;
use crate::mcp::McpConnection;
use crate::vocabulary::{Effect, Peer};

impl Proxy {
    /// Gives a gateway one input, and its connection whatever comes of that.
    pub(super) fn drive_gateway(&mut self, link: u32, input: impl FnOnce(&mut Gateway, &mut Gate)) {
        if let (Some(gateway), Some(connection)) = (self.gateways.get_mut(&link), self.mcp.get_mut(&link)) {
            input(gateway, &mut self.gate);
            let output = gateway.poll_output(&mut self.gate);
            connection.receive_from_gateway(&mut self.gate, output);
            self.unfed.insert(link);
        }
    }

    /// Hands each gateway what its connection has sent.
    pub(super) fn feed_gateways(&mut self) {
        while let Some(link) = self.unfed.pop_first() {
            if let Some(input) = self.mcp.get_mut(&link).and_then(McpConnection::next_for_gateway) {
                self.drive_gateway(link, |gateway, gate| gateway.receive_from_client(gate, input));
            }
        }
    }

    /// Returns whether `peer` was a gateway's server, whose end is no concern of the connection.
    pub(super) fn gateway_saw_closed(&mut self, peer: Peer, reason: &str) -> bool {
        match peer {
            Peer::Member { link, index } => {
                self.drive_gateway(link, |gateway, gate| gateway.server_closed(gate, index, reason));
            }
            // The servers keep running, since input from a pipe is still worked off.
            Peer::Client => self.drive_gateway(0, |gateway, _| gateway.wind_down()),
            Peer::Relay(link) if let Some(gateway) = self.gateways.remove(&link) => {
                gateway.servers().for_each(|server| self.gate.out.effect(Effect::Close(server)));
                self.closed(Peer::Server(link), reason);
            }
            _ => {}
        }
        matches!(peer, Peer::Member { .. })
    }
}
