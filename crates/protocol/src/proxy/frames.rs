//! From a line to the messages in it, or to an error for whoever would otherwise wait.

use bytes::Bytes;

use super::Proxy;
use super::clients::Served;
use crate::vocabulary::{Effect, Peer};
use crate::wire::{self, Flaw, Message, PartialMessage, code};
use countersign_policy::action::Disk;

impl Proxy {
    pub(super) fn line(&mut self, from: Peer, received: &Bytes, disk: &dyn Disk) {
        let mended = wire::mend(received);
        let line = mended.as_ref().unwrap_or(received);
        let members = wire::batch_members(line);
        let single = members.is_none().then(|| Message::parse(line));
        let is_text = mended.is_none() || std::str::from_utf8(received).is_ok();
        self.gate.out.receive(from, received, is_text && !matches!(single, Some(Err(_))));
        if let Some(mended) = &mended {
            // A decoder that lets a stray byte swallow a quote could find another call in the line. No server sends calls.
            self.gate.out.read_as(mended, is_text || matches!(from, Peer::Server(_) | Peer::Member { .. }));
        }
        // What is past its deadline must not be revived by a line that comes before the tick.
        self.gate.expire();
        self.dispatch(disk);
        if let Some(parsed) = single {
            return self.message(from, line, parsed);
        }
        let members = members.unwrap_or_default();
        for member in &members {
            self.message(from, member, Message::parse(member));
            self.dispatch(disk);
        }
        self.gate.out.rejoin(&members);
    }

    fn message(&mut self, from: Peer, line: &Bytes, parsed: Result<Message, Flaw>) {
        let flaw = match parsed {
            Ok(message) if from.is_child() && message.looks_like_a_log() => {
                Flaw::NotJsonRpc("it has no `jsonrpc`")
            }
            Ok(message) => return self.route(from, &message),
            Err(flaw) => flaw,
        };
        let mut remains = PartialMessage::of(line, &line[line.len().saturating_sub(256)..]);
        if from.is_child() && (remains.request_id.is_none() || is_log(line, &flaw)) {
            self.gate.drop_frame(from, flaw.to_string());
            return self.gate.out.effect(Effect::Stray(line.clone()));
        }
        let code = match flaw {
            Flaw::NotUtf8 | Flaw::Garbled | Flaw::NotJson(_) => code::PARSE_ERROR,
            Flaw::NotJsonRpc(_) | Flaw::Ambiguous(_) => code::INVALID_REQUEST,
        };
        // JSON-RPC answers text that is not JSON under the id null.
        if matches!(flaw, Flaw::NotJson(_)) && !remains.is_response {
            remains.request_id = None;
        }
        self.refuse_unread(from, &remains, code, &flaw.to_string());
    }

    pub(super) fn oversized(&mut self, from: Peer, size: usize, remains: &PartialMessage) {
        let limit = self.gate.policy(None).settings().limits.message_size;
        let reason = format!("the message has {size} bytes, and the most is {limit} (`limits.message_size`)");
        self.refuse_unread(from, remains, code::INVALID_REQUEST, &reason);
    }

    fn refuse_unread(&mut self, from: Peer, remains: &PartialMessage, code: i64, reason: &str) {
        self.gate.drop_frame(from, reason);
        match &remains.request_id {
            // Whoever waits for this response gets an error in its place.
            Some(id) if remains.is_response => {
                let whose = match (from, &self.served) {
                    (Peer::Member { index, .. }, Some(Served::Gateway(servers)))
                        if let Some(server) = servers.get(index as usize) =>
                    {
                        format!("MCP server `{}`", server.name)
                    }
                    _ => from.to_string(),
                };
                let reason = format!("Countersign could not pass on the {whose}'s response: {reason}");
                let error = wire::error(Some(id), code::INTERNAL_ERROR, &reason, None);
                match Message::parse(&error) {
                    Ok(message) => self.route(from, &message),
                    Err(_) => self.gate.impossible("the proxy writes only valid messages"),
                }
            }
            id => self.gate.out.send(from, wire::error(id.as_ref(), code, reason, None)),
        }
    }

    fn route(&mut self, from: Peer, message: &Message) {
        if let Peer::Member { link, index } = from {
            return self
                .drive_gateway(link, |gateway, gate| gateway.receive_from_server(gate, index, message));
        }
        if let (Peer::Hook(_), Some(hooks)) = (from, &mut self.hooks) {
            return hooks.receive(&mut self.gate, from, message);
        }
        match (self.link_of(from).filter(|link| self.mcp.contains_key(link)), &mut self.acp) {
            (Some(link), _) => {
                self.drive_connection(link, |connection, gate| connection.receive(gate, from, message))
            }
            (None, Some(acp)) if matches!(from, Peer::Client | Peer::Agent) => {
                acp.receive(&mut self.gate, &self.mcp, from, message);
            }
            (None, Some(acp)) if matches!(from, Peer::Hook(_)) => {
                acp.hook_fired(&mut self.gate, &self.mcp, from, message)
            }
            (None, _) => self.gate.drop_frame(from, "its stream is closed"),
        }
    }
}

/// Whether a line is whole JSON that makes no claim to be a message, whatever `id` it has.
fn is_log(line: &[u8], flaw: &Flaw) -> bool {
    matches!(flaw, Flaw::NotJsonRpc(_)) && memchr::memmem::find(line, b"\"jsonrpc\"").is_none()
}
