//! Puts the agent's direct requests to the gate.

use super::{Acp, Relays};
use crate::acp::confined;
use crate::acp::direct::{KNOWN_KEYS, MCP_MESSAGE, TERMINAL, client_call};
use crate::acp::pending::{PendingCall, Source};
use crate::acp::requests::AgentRequest;
use crate::agents::{Category, is_garbled};
use crate::gate::{CallDetails, Gate, SessionKey};
use crate::mcp::gated_call;
use crate::vocabulary::{CallKind, Peer, meta};
use crate::wire::{GARBLED, Message, RequestId, is_mended};
use countersign_policy::action::{Call, Subject};
use countersign_policy::policy::Reason;

impl Acp {
    pub(super) fn direct_request(
        &mut self,
        gate: &mut Gate,
        relays: &Relays,
        request: &RequestId,
        method: &str,
        message: &Message,
    ) {
        let Some((id, params)) = self.read_gated(gate, request, message, &KNOWN_KEYS) else { return };
        let (key, read) = match method {
            MCP_MESSAGE => self.mcp_call(gate, message),
            _ => (self.sessions.key_in(&message.params()), client_call(method, params)),
        };
        let refusal = match (key.filter(|key| gate.is_live(*key)), read) {
            (None, read) => gate.refuse_sessionless(id, key, &read.map(|call| call.tool).unwrap_or_default()),
            (Some(_), Err(fault)) => gate.refuse(id, key, "", Reason::Malformed, fault),
            (Some(_), Ok(call)) if is_mended(message.line) && is_garbled(&call) => {
                gate.refuse(id, key, "", Reason::Malformed, GARBLED)
            }
            (Some(_), Ok(_)) if method == TERMINAL && gate.is_confined() => {
                gate.refuse(id, key, "Bash", Reason::ToolNotAllowed, confined::NO_TERMINAL)
            }
            (Some(key), Ok(mut call)) => {
                let name = message.params().get("sessionId").filter(|_| method != MCP_MESSAGE);
                let name = name.unwrap_or_else(|| self.conversation_making(relays, key, &call));
                call.cwd = call.cwd.or_else(|| Some(self.sessions.conversation(&name)?.cwd()?.to_owned()));
                let call_kind = match method == MCP_MESSAGE && call.subject != Subject::Opaque {
                    true => CallKind::Resource,
                    false => Category::Action.call_kind(&call, gate.mode(Some(key)), &self.profile),
                };
                let mut submitted = self.gate_request(id, key, call, call_kind, CallDetails::default());
                let card = self.attribute(relays, &name, &mut submitted);
                let line =
                    message.with_params(|params| params.edit("_meta", |members| members.set(meta::ID, id)));
                let source = Source::Direct { request: request.clone(), line };
                self.pending.insert(id, PendingCall { session: key, card, source });
                self.agent_requests.insert(request.clone(), AgentRequest::Held(id));
                return gate.submit(submitted);
            }
        };
        gate.out.send_about(id, Peer::Agent, refusal.error(request));
    }

    fn mcp_call(&self, gate: &Gate, message: &Message) -> (Option<SessionKey>, Result<Call, String>) {
        let params = message.params();
        let Some((key, server)) = self.servers.over_acp(&params) else { return (None, Err(String::new())) };
        let method = params.text("method").unwrap_or_default();
        let call = match gated_call(&method, params.raw("params"), gate.policy(Some(*key))) {
            Some(Ok(gated)) => Ok(gated.target.into_call_at(server)),
            Some(Err(fault)) => Err(fault.to_string()),
            None => Err("`method` is missing".to_owned()),
        };
        (Some(*key), call)
    }
}
