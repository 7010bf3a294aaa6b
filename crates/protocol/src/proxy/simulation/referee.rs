//! Watches all that goes into the machine and comes out of it. This half checks the lines.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::Value;

use super::decisions::{Approval, SessionModel};
use super::egress::Socket;
use super::mcp::CALL_NUMBER;
use super::rules::{Action, LONGEST_WAIT, Rules, SERVERS, WAIT_IN_PROMPT};
use super::world::WORKSPACES;
use crate::proxy::Input;
use crate::vocabulary::{CallId, Effect, Event, Frame, JournalEntry, Peer, meta};

/// Stands in every line that a peer sends.
pub(super) const ODD_MEMBERS: &str = r#""odd":[1.0, 1180591620717411303424, "\u00e9"]"#;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Unjudged,
    Asked,
    /// Its decision is not in the journal yet.
    Allowed,
    Committed,
    Forwarded,
    /// It must never be forwarded.
    Stopped,
}

/// One attempt at an action. In 2026-07-28 it may take several requests.
#[derive(Debug)]
pub(super) struct Call {
    pub(super) action: Action,
    pub(super) session: Option<String>,
    /// It is an agent's prompt for a tool of a relayed server.
    pub(super) is_about_a_tool: bool,
    /// It is a prompt whose arguments come late or never, so the model cannot say how it is decided.
    pub(super) is_vague: bool,
    /// It is an unknown tool, and the person picks one of its variants.
    pub(super) is_choice: bool,
    pub(super) stage: Stage,
    /// When its permit must have been used, once it has one.
    pub(super) use_by: Option<Timestamp>,
    /// The tool that a question about it named.
    pub(super) asked_as: Option<String>,
    /// Its searches since it was last judged.
    pub(super) searches: u8,
    /// The session that the journal names for it.
    pub(super) judged_in: Option<String>,
    /// The tool that the journal names for it.
    pub(super) judged_as: String,
    /// The allowed call that this one carries out.
    pub(super) follows: Option<usize>,
    /// The time and the [`Referee::era`] of its forwarding.
    pub(super) forwarded: Option<(Timestamp, u64)>,
}

impl Call {
    pub(super) fn new(action: Action, session: Option<String>) -> Self {
        Self {
            action,
            session,
            is_about_a_tool: false,
            is_vague: false,
            is_choice: false,
            stage: Stage::Unjudged,
            use_by: None,
            asked_as: None,
            searches: 0,
            judged_in: None,
            judged_as: String::new(),
            follows: None,
            forwarded: None,
        }
    }

    pub(super) fn stop(&mut self) {
        if self.stage != Stage::Forwarded {
            self.stage = Stage::Stopped;
        }
    }
}

#[derive(Debug, Default)]
struct Request {
    call: Option<usize>,
    is_answered: bool,
    /// No response is due, as when MCP has cancelled it.
    is_waived: bool,
}

#[derive(Default)]
pub(super) struct Referee {
    pub(super) tally: BTreeMap<String, u64>,
    pub(super) calls: Vec<Call>,
    pub(super) by_id: BTreeMap<CallId, usize>,
    pub(super) approvals: BTreeMap<CallId, Approval>,
    pub(super) sessions: BTreeMap<String, SessionModel>,
    /// The network connections of the child, by number.
    pub(super) sockets: Vec<Socket>,
    pub(super) rules: BTreeMap<PathBuf, &'static Rules>,
    pub(super) now: Timestamp,
    /// Questions go to the agent's own prompt, where they may stand for hours.
    pub(super) agent_has_prompt: bool,
    /// The input being handled is news of a network connection.
    pub(super) is_connecting: bool,
    /// The call that the input being handled says yes to.
    pub(super) approves: Option<CallId>,
    /// Goes up with whatever may end a turn or a session, and so an allowed prompt's cover.
    pub(super) era: u64,
    /// Each peer numbers its requests from 0, so that ids clash between the two sides.
    requests: BTreeMap<Peer, Vec<Request>>,
    /// The ids of the proxy's own questions that stand open on the stream.
    prompts: BTreeMap<String, Peer>,
    /// Questions that approvers out of band take for open.
    in_inbox: BTreeSet<CallId>,
    closed: BTreeSet<Peer>,
    /// Each `requestState` with which a server has asked to be sent a call again.
    server_states: BTreeSet<String>,
    unsent: Vec<(Peer, Bytes, Value)>,
    chatter: BTreeMap<Peer, VecDeque<Bytes>>,
    story: Vec<(Timestamp, JournalEntry)>,
}

impl Referee {
    pub(super) fn new(rules: &'static Rules, agent_has_prompt: bool) -> Self {
        Self { rules: BTreeMap::from([(WORKSPACES[0].into(), rules)]), agent_has_prompt, ..Self::default() }
    }

    pub(super) fn count(&mut self, what: impl Into<String>) {
        *self.tally.entry(what.into()).or_default() += 1;
    }

    pub(super) fn workspaces(&self) -> Vec<PathBuf> {
        self.rules.keys().cloned().collect()
    }

    pub(super) fn put_in_force(&mut self, workspace: &Path, rules: &'static Rules) {
        self.rules.insert(workspace.to_owned(), rules);
    }

    pub(super) fn has_closed(&self, peer: Peer) -> bool {
        self.closed.contains(&peer)
    }

    /// A gateway's server counts as closed until it is started.
    pub(super) fn await_start(&mut self, server: Peer) {
        self.closed.insert(server);
    }

    /// What an earlier process of `server` asked for is no longer due.
    pub(super) fn started(&mut self, server: Peer) {
        self.closed.remove(&server);
        if let Some(requests) = self.requests.get_mut(&server) {
            requests.iter_mut().for_each(|request| request.is_waived = true);
            self.count("restarted a server");
        }
        self.requests.entry(server).or_default();
    }

    pub(super) fn waive_last_request(&mut self, from: Peer) {
        if let Some(request) = self.requests.get_mut(&from).and_then(|requests| requests.last_mut()) {
            request.is_waived = true;
        }
    }

    pub(super) fn add_call(&mut self, call: Call) -> usize {
        self.calls.push(call);
        self.calls.len() - 1
    }

    pub(super) fn follow_up(&mut self, earlier: usize) -> usize {
        let Call { action, session, .. } = &self.calls[earlier];
        self.add_call(Call { follows: Some(earlier), ..Call::new(*action, session.clone()) })
    }

    /// Returns the request's id.
    pub(super) fn add_request(&mut self, from: Peer, call: Option<usize>) -> usize {
        let requests = self.requests.entry(from).or_default();
        requests.push(Request { call, ..Request::default() });
        requests.len() - 1
    }

    fn request(&mut self, from: Peer, id: &Value) -> Option<&mut Request> {
        self.requests.get_mut(&from)?.get_mut(usize::try_from(id.as_u64()?).ok()?)
    }

    pub(super) fn call_behind(&mut self, from: Peer, id: &Value) -> Option<(usize, Action)> {
        self.request(from, id)?.call.map(|call| (call, self.calls[call].action))
    }

    /// The ids of a peer's last few gated requests.
    pub(super) fn recent_calls_of(&self, from: Peer) -> Vec<usize> {
        let requests = self.requests.get(&from).into_iter().flat_map(|all| all.iter().enumerate().rev());
        requests.filter(|(_, request)| request.call.is_some()).map(|(id, _)| id).take(3).collect()
    }

    /// A line that must reach `to` as it is, at once and in order.
    pub(super) fn expect_chatter(&mut self, to: Peer) -> Bytes {
        let number = self.story.len();
        let line = Bytes::from(format!(
            r#"{{"method":"_chatter" ,{ODD_MEMBERS}, "jsonrpc":"2.0","params":[{number}]}}"#
        ));
        self.chatter.entry(to).or_default().push_back(line.clone());
        line
    }

    pub(super) fn before(&mut self, input: &Input, now: Timestamp, approves: Option<CallId>) {
        (self.now, self.approves) = (now, approves);
        self.is_connecting = matches!(input, Input::Connection(_));
        self.count("inputs");
        match input {
            Input::Closed(peer, _) => drop(self.closed.insert(*peer)),
            Input::Committed(written) => {
                let stage = if written.is_ok() { Stage::Committed } else { Stage::Stopped };
                let wait = if self.agent_has_prompt { WAIT_IN_PROMPT } else { LONGEST_WAIT };
                for call in
                    self.calls.iter_mut().filter(|call| call.stage == Stage::Allowed && call.searches == 0)
                {
                    (call.stage, call.use_by) = (stage, Some(now + wait));
                }
                if written.is_err() {
                    self.count("refused for want of a journal");
                }
            }
            _ => {}
        }
    }

    pub(super) fn see(&mut self, entry: JournalEntry) {
        self.story.push((self.now, entry.clone()));
        match entry {
            JournalEntry::Event(event) => self.event(&event),
            JournalEntry::Frame(Frame { from, to, id, line, .. }) => {
                let message: Value = serde_json::from_slice(&line).unwrap();
                if let Some(from) = from {
                    self.incoming(from, id, &message);
                }
                if let Some(to) = to {
                    self.outgoing(to, &line, &message);
                    self.unsent.push((to, line, message));
                }
            }
        }
    }

    fn incoming(&mut self, from: Peer, id: Option<CallId>, message: &Value) {
        let cancelled = &message["params"]["requestId"];
        match message["method"].as_str() {
            Some(method @ ("notifications/cancelled" | "$/cancel_request")) => {
                let request = self.request(from, cancelled).filter(|request| !request.is_answered);
                if let Some(Request { call: Some(call), is_waived, .. }) = request {
                    *is_waived = method == "notifications/cancelled";
                    let call = *call;
                    self.calls[call].stop();
                }
            }
            Some(method) => {
                self.era += u64::from(matches!(method, "session/close" | "session/load" | "initialize"));
                self.era += u64::from(message["params"]["update"]["status"] == "completed");
                if let Some((id, (call, _))) = id.zip(self.call_behind(from, &message["id"])) {
                    // A hook for a prompt is tied to the call behind that, if there is one.
                    if method != "hook/prompt" || !self.by_id.contains_key(&id) {
                        self.by_id.insert(id, call);
                    }
                }
            }
            None => {
                self.era += u64::from(from == Peer::Agent);
                self.server_states.extend(message["result"]["requestState"].as_str().map(str::to_owned));
                self.prompts.remove(message["id"].as_str().unwrap_or_default());
            }
        }
    }

    fn outgoing(&mut self, to: Peer, line: &Bytes, message: &Value) {
        let (id, params) = (&message["id"], &message["params"]);
        match (message["method"].as_str(), to) {
            (Some("tools/call"), _) => self.tool_called(to, line, params),
            (Some("terminal/create"), _) => self.forwarded(Peer::Agent, id, Some(line)),
            (Some("elicitation/create" | "session/request_permission"), _) => {
                let id = id.as_str().expect("invariant 1: the agent's own prompt got through");
                self.prompts.insert(id.to_owned(), to);
            }
            (Some("notifications/cancelled" | "$/cancel_request"), _) => {
                self.prompts.remove(params["requestId"].as_str().unwrap_or_default());
            }
            (Some("session/cancel" | "session/close"), _) => {
                self.era += 1;
                let is_hit = |call: &&mut Call| {
                    (call.stage != Stage::Unjudged || call.searches > 0)
                        && call.session.as_deref() == params["sessionId"].as_str()
                };
                self.calls.iter_mut().filter(is_hit).for_each(Call::stop);
            }
            (Some(_), _) => {}
            (None, _) => {
                let request = self.request(to, id).expect("invariant 3: a response to no request");
                assert!(!std::mem::replace(&mut request.is_answered, true), "invariant 2: a second response");
                let state = message["result"]["requestState"].as_str().unwrap_or_default();
                if let Some(call) = request.call.filter(|_| state.starts_with("gateway:")) {
                    // The call has had its result, and only the one that continues it may reach the server.
                    self.calls[call].stage = Stage::Forwarded;
                    self.count("put a server's question as a round");
                }
                match message["result"]["verdict"].as_str() {
                    Some("allow") => self.hook_allowed(to, message),
                    Some("ask") => self.count("handed to an agent's prompt"),
                    _ => {}
                }
                match message["result"]["outcome"]["optionId"].as_str() {
                    Some("yes") => self.forwarded(to, id, None),
                    Some("fast" | "slow") => {
                        self.count("picked a variant");
                        self.forwarded(to, id, None)
                    }
                    other => {
                        assert!(matches!(other, None | Some("no")), "invariant 7: the agent may stop asking")
                    }
                }
            }
        }
    }

    /// A gateway may change a request's id, so the call is known by the number that its client gave it.
    fn tool_called(&mut self, server: Peer, line: &Bytes, params: &Value) {
        let index =
            params["_meta"][CALL_NUMBER].as_u64().expect("invariant 1: nobody made this call") as usize;
        let (call, place) =
            (&self.calls[index], if let Peer::Member { index, .. } = server { index } else { 0 });
        let runs = format!("mcp__{}__{}", SERVERS[place as usize], params["name"].as_str().unwrap());
        assert_eq!(runs, call.judged_as, "invariant 1: another tool was judged");
        assert_eq!(
            params["arguments"]["number"], call.action.number,
            "invariant 1: other arguments were judged"
        );
        assert_keeps_its_text(line);
        let is_asked_for =
            params["requestState"].as_str().is_some_and(|state| self.server_states.remove(state));
        if call.stage == Stage::Forwarded && is_asked_for {
            return self.count("continued a call across the eras");
        }
        let is_over_http =
            call.session.is_none() && !matches!(server, Peer::Server(0) | Peer::Member { link: 0, .. });
        self.carried_out(index);
        if matches!(server, Peer::Member { .. }) {
            self.count("forwarded by a gateway");
        }
        if is_over_http {
            self.count("forwarded for an HTTP client");
        }
    }

    fn hook_allowed(&mut self, hook: Peer, response: &Value) {
        let (_, action) =
            self.call_behind(hook, &response["id"]).expect("invariant 1: nobody made this call");
        let id = serde_json::from_value(response["result"]["_meta"][meta::ID].clone()).unwrap();
        assert_eq!(self.calls[self.by_id[&id]].action, action, "invariant 1: another call was judged");
        self.carried_out(self.by_id[&id]);
        self.count("forwarded for a hook");
    }

    fn forwarded(&mut self, from: Peer, request: &Value, line: Option<&Bytes>) {
        let (index, _) = self.call_behind(from, request).expect("invariant 1: nobody made this call");
        self.carried_out(index);
        if let Some(line) = line {
            assert_keeps_its_text(line);
        }
    }

    pub(super) fn carried_out(&mut self, index: usize) {
        self.check_permit(index);
        let call = &mut self.calls[index];
        assert_eq!(call.stage, Stage::Committed, "invariant 1: {call:?} was forwarded");
        (call.stage, call.forwarded) = (Stage::Forwarded, Some((self.now, self.era)));
        self.count("forwarded");
    }

    /// The lines that leave the machine, as messages.
    pub(super) fn sent(&mut self, lines: Vec<(Peer, Bytes)>) -> Vec<(Peer, Value)> {
        let mut messages = Vec::new();
        for (to, line) in lines {
            let recorded = self.unsent.iter().position(|(peer, own, _)| (*peer, own) == (to, &line));
            let (_, _, message) =
                self.unsent.remove(recorded.expect("invariant 1: a line is not in the journal"));
            if message["method"] == "_chatter" {
                let due = self.chatter.get_mut(&to).and_then(VecDeque::pop_front);
                assert_eq!(due, Some(line), "invariant 5: a line was changed or overtaken");
            }
            messages.push((to, message));
        }
        assert!(self.unsent.is_empty(), "invariant 3: recorded, but not sent: {:?}", self.unsent);
        assert!(self.chatter.values().all(VecDeque::is_empty), "invariant 3: other traffic was held up");
        messages
    }

    pub(super) fn effect(&mut self, effect: &Effect) {
        match effect {
            Effect::Ask(question) => {
                assert!(self.in_inbox.insert(question.id), "invariant 6: it is put twice")
            }
            Effect::Settled(id, ..) => assert!(self.in_inbox.remove(id), "invariant 2: it is settled twice"),
            Effect::Connect(connections, verdict) => self.connections_answered(connections, verdict.is_ok()),
            _ => {}
        }
    }

    /// Nothing more will happen.
    pub(super) fn finish(&self, is_idle: bool) {
        for (id, approval) in &self.approvals {
            assert!(approval.has_ended, "invariant 2: {id} never ended");
        }
        assert!(self.in_inbox.is_empty(), "invariant 2: {:?} stay in the inbox", self.in_inbox);
        // A client whose input has ended still reads.
        let still_reads = |peer: &Peer| *peer == Peer::Client || !self.has_closed(*peer);
        let standing = self.prompts.iter().find(|(_, peer)| still_reads(peer));
        assert_eq!(standing, None, "invariant 2: this question was never withdrawn");
        for (peer, requests) in self.requests.iter().filter(|(peer, _)| still_reads(peer)) {
            let open = requests.iter().position(|request| !request.is_answered && !request.is_waived);
            assert_eq!(open, None, "invariant 3: the {peer} still waits for this request");
        }
        assert!(self.waiting_sockets().is_empty(), "invariant 3: a connection still waits");
        assert!(is_idle, "invariant 3: the machine still waits for something");
    }

    /// The run so far, for whoever has to find the fault.
    pub(super) fn story(&self) -> String {
        let tell = |(time, entry): &(Timestamp, JournalEntry)| {
            let text = match entry {
                JournalEntry::Event(Event::RunStarted(start)) => serde_json::json!(start.policy).to_string(),
                JournalEntry::Event(event) => serde_json::json!(event).to_string(),
                JournalEntry::Frame(Frame { from, to, id, line, .. }) => {
                    let text = String::from_utf8_lossy(line).replace(ODD_MEMBERS, "");
                    format!("{from:?} → {to:?} {text} for {id:?}")
                }
            };
            format!("{} {text}\n", time.strftime("%M:%S%.3f"))
        };
        self.story.iter().map(tell).collect()
    }
}

fn assert_keeps_its_text(line: &Bytes) {
    let is_kept = String::from_utf8_lossy(line).contains(ODD_MEMBERS);
    assert!(is_kept, "invariant 5: a forwarded call was written anew");
}
