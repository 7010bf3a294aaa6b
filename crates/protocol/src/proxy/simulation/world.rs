//! All that is outside the machine: the clock, the journal, approvers, hooks, and the order in which things happen.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::dice::Dice;
use super::disk::EmptyDisk;
use super::referee::{Call, ODD_MEMBERS, Referee};
use super::rules::{Action, Rules, any_mode};
use super::{acp, hooks, mcp};
use crate::proxy::{Input, Proxy, RunSetup};
use crate::vocabulary::{
    Advice, Answer, CallId, Choice, Effect, Opinion, Peer, ScreeningKind, ScreeningTask, Steering,
};

pub(super) const WORKSPACES: [&str; 2] = ["/work", "/other"];
const STEPS: usize = 120;
/// Far more than winding down takes, unless the machine goes round in circles.
const MOST_FINAL_STEPS: usize = 5000;

/// Something that may happen at any later step.
pub(super) enum Move {
    /// A message that is no request, and the call that it approves if it is an answer that does.
    Say(Peer, Value, Option<CallId>),
    Request {
        from: Peer,
        method: &'static str,
        params: Value,
        call: Option<usize>,
        approves: Option<CallId>,
    },
    Answer(CallId, Choice),
    Load(PathBuf),
    Input(Input),
}

pub(super) struct World {
    pub(super) dice: Dice,
    pub(super) referee: Referee,
    pub(super) layout: mcp::Layout,
    pub(super) clients: Vec<mcp::Client>,
    pub(super) acp: Option<acp::Ends>,
    pub(super) terminal: Option<hooks::Terminal>,
    pub(super) later: Vec<Move>,
    proxy: Proxy,
    now: Timestamp,
    journal_works: bool,
    /// The child opens network connections.
    connects: bool,
    actions: Vec<Action>,
    closing: BTreeSet<Peer>,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let mut dice = Dice::new(seed);
        let (rules, now) = (Rules::any(&mut dice), Timestamp::constant(1_800_000_000, 0));
        let way = dice.below(6);
        let acp = (way < 2).then(|| acp::Ends::new(&mut dice));
        let terminal = (way == 2).then(|| hooks::Terminal::new(&mut dice));
        let layout = if way <= 2 { mcp::Layout::default() } else { mcp::Layout::any(&mut dice) };
        let setup = match &terminal {
            Some(terminal) => terminal.setup(),
            None if acp.is_some() => acp::setup(),
            None => layout.setup(),
        };
        let connects = rules.policy.settings().network.is_some();
        let (workspace, policy) = (Some(WORKSPACES[0].into()), rules.policy.clone());
        let proxy = Proxy::new(RunSetup { seed, setup, command: Vec::new(), workspace, policy }, now);
        let (clients, later, actions, closing) = Default::default();
        Self {
            dice,
            referee: Referee::new(rules, terminal.as_ref().is_some_and(hooks::Terminal::has_prompt)),
            layout,
            clients,
            acp,
            terminal,
            later,
            proxy,
            now,
            journal_works: true,
            connects,
            actions,
            closing,
        }
    }

    pub(super) fn play(&mut self) {
        match self.acp {
            Some(_) => self.start_acp(),
            None if self.terminal.is_some() => {}
            None if self.layout.listens => self.connect_over_http(),
            None => self.start_client(0, Peer::Client, None),
        }
        for _ in 0..self.dice.below(STEPS) {
            self.step();
            // Several inputs may come before the journal is written.
            if !self.dice.one_in(3) {
                self.work_off();
            }
        }
        self.wind_down();
    }

    fn step(&mut self) {
        match self.dice.below(200) {
            0..90 if !self.later.is_empty() => self.make_move(),
            0..150 => self.peer_acts(),
            150..162 => self.pass_time(),
            162..174 => self.tick_if_due(),
            174..180 => self.reload(),
            180..182 => self.steer(),
            182..188 => {
                let attached = !self.dice.one_in(3);
                self.feed(Input::Approver { attached }, None);
            }
            188..197 if self.terminal.is_some() => {}
            188..197 => self.chatter(),
            197 => self.journal_works &= self.dice.one_in(2),
            198 if self.terminal.is_some() => self.close(Peer::Agent, Peer::Agent),
            198 => {
                let (one, other) = self.any_stream();
                self.close(one, other);
            }
            _ if self.dice.one_in(3) => self.interrupt(),
            _ => {}
        }
    }

    fn peer_acts(&mut self) {
        match self.dice.pick_any(&self.clients) {
            _ if self.connects && self.dice.one_in(4) => self.child_connects(),
            _ if self.terminal.is_some() => self.hooked_agent_acts(),
            _ if self.layout.listens && self.dice.one_in(15) => self.connect_over_http(),
            Some(client) if self.acp.is_none() || self.dice.one_in(3) => self.mcp_peer_acts(&client),
            _ => self.acp_acts(),
        }
    }

    /// A new action, or now and then one that was tried before.
    pub(super) fn new_call(&mut self, tools: &[&'static str], session: Option<String>) -> (usize, Action) {
        let earlier = self.dice.pick_any(&self.actions).filter(|earlier| tools.contains(&earlier.tool));
        match earlier.filter(|_| self.dice.one_in(3)) {
            Some(action) => (self.referee.add_call(Call::new(action, session)), action),
            None => self.unique_call(tools, session),
        }
    }

    pub(super) fn unique_call(&mut self, tools: &[&'static str], session: Option<String>) -> (usize, Action) {
        let action = Action { tool: self.dice.pick(tools), number: self.actions.len() };
        self.actions.push(action);
        (self.referee.add_call(Call::new(action, session)), action)
    }

    fn make_move(&mut self) {
        // Peers mostly answer in order, or few schedules would get past the handshake.
        let index = if self.dice.one_in(2) { 0 } else { self.dice.below(self.later.len()) };
        match self.later.remove(index) {
            Move::Say(from, message, approves) => self.say(from, &message, approves),
            Move::Request { from, method, params, call, approves } => {
                self.send_request(from, method, &params, call, approves)
            }
            Move::Answer(id, choice) => {
                self.feed(
                    Input::Answer(id, Answer::new(choice, "person")),
                    (choice != Choice::Deny).then_some(id),
                );
            }
            Move::Load(workspace) => self.load(workspace),
            Move::Input(Input::Closed(peer, _)) if self.referee.has_closed(peer) => {}
            Move::Input(input) => self.feed(input, None),
        }
    }

    pub(super) fn request(&mut self, from: Peer, method: &str, params: &Value, call: Option<usize>) {
        self.send_request(from, method, params, call, None);
    }

    fn send_request(
        &mut self,
        from: Peer,
        method: &str,
        params: &Value,
        call: Option<usize>,
        approves: Option<CallId>,
    ) {
        if !self.referee.has_closed(from) {
            let id = self.referee.add_request(from, call);
            self.say(from, &json!({ "id": id, "method": method, "params": params }), approves);
        }
    }

    pub(super) fn notify(&mut self, from: Peer, method: &str, params: &Value) {
        self.say(from, &json!({ "method": method, "params": params }), None);
    }

    /// Every line has members that would not survive being parsed and written again.
    pub(super) fn say(&mut self, from: Peer, message: &Value, approves: Option<CallId>) {
        if !self.referee.has_closed(from) {
            let line = format!(r#"{{ "jsonrpc" : "2.0", {ODD_MEMBERS},{}"#, &message.to_string()[1..]);
            self.feed(Input::Line(from, line.into()), approves);
        }
    }

    /// Answers a request later, and sometimes twice.
    pub(super) fn respond(&mut self, from: Peer, request: &Value, result: Value, approves: Option<CallId>) {
        let message = match self.dice.one_in(25) {
            true => json!({ "id": request["id"], "error": { "code": -32603, "message": "it broke" } }),
            false => json!({ "id": request["id"], "result": result }),
        };
        let approves = approves.filter(|_| message.get("result").is_some());
        for _ in 0..1 + usize::from(self.dice.one_in(10)) {
            self.later.push(Move::Say(from, message.clone(), approves));
        }
    }

    fn any_stream(&mut self) -> (Peer, Peer) {
        let ends = match self.dice.pick_any(&self.clients) {
            Some(client) if self.acp.is_none() || self.dice.one_in(2) => {
                (client.peer, self.dice.pick(&client.servers).peer)
            }
            _ => (Peer::Client, Peer::Agent),
        };
        if self.dice.one_in(2) { ends } else { (ends.1, ends.0) }
    }

    fn chatter(&mut self) {
        let (from, to) = self.any_stream();
        // The orchestrator's messages that name no session keep their order while a policy loads.
        let waits = from == Peer::Client && self.proxy.acp.as_ref().is_some_and(|acp| acp.awaits_policy());
        // A gateway decides for itself whom a notification is for.
        if !waits && !self.layout.is_gateway && !self.referee.has_closed(from) && !self.referee.has_closed(to)
        {
            let line = self.referee.expect_chatter(to);
            self.feed(Input::Line(from, line), None);
        }
    }

    pub(super) fn close(&mut self, peer: Peer, other: Peer) {
        if !self.referee.has_closed(peer) {
            self.feed(Input::Closed(peer, "it left".to_owned()), None);
        }
        // The run ends with its child.
        if matches!(peer, Peer::Agent | Peer::Server(0)) {
            self.close_later(other);
        }
    }

    fn close_later(&mut self, peer: Peer) {
        if self.closing.insert(peer) {
            self.later.push(Move::Input(Input::Closed(peer, "it was stopped".to_owned())));
        }
    }

    fn interrupt(&mut self) {
        self.feed(Input::Interrupted("SIGTERM".to_owned()), None);
        let servers = self.clients.iter().flat_map(|client| &client.servers).map(|server| server.peer);
        let children =
            if self.acp.is_some() || self.terminal.is_some() { vec![Peer::Agent] } else { servers.collect() };
        for child in children {
            self.close_later(child);
        }
    }

    /// The new process knows nothing of what the last one was about to do.
    fn start_server(&mut self, server: Peer) {
        self.closing.remove(&server);
        self.later.retain(|next| match next {
            Move::Say(from, ..) | Move::Request { from, .. } | Move::Input(Input::Closed(from, _)) => {
                *from != server
            }
            _ => true,
        });
        self.referee.started(server);
    }

    fn steer(&mut self) {
        let names: Vec<_> = self.referee.sessions.keys().cloned().collect();
        if let Some(session) = self.dice.pick_any(&names) {
            // An approver asks for one or the other.
            let revoke_grants = self.dice.one_in(3);
            let mode = (!revoke_grants).then(|| any_mode(&mut self.dice));
            self.feed(Input::Steer(Steering { session, by: "person".to_owned(), mode, revoke_grants }), None);
        }
    }

    fn reload(&mut self) {
        let workspace = self.dice.pick(&self.referee.workspaces());
        self.load(workspace);
    }

    fn load(&mut self, workspace: PathBuf) {
        let loaded = (!self.dice.one_in(6)).then(|| Rules::any(&mut self.dice));
        if let Some(rules) = loaded {
            self.referee.put_in_force(&workspace, rules);
        }
        let loaded = loaded.map(|rules| rules.policy.clone()).ok_or_else(|| "it is broken".to_owned());
        self.feed(Input::Policy { workspace: Some(workspace), loaded }, None);
    }

    /// Without a tick, so that anything else may come first. It often stops right on a deadline.
    fn pass_time(&mut self) {
        let by = SignedDuration::from_millis(self.dice.pick(&[1, 50, 3000, 19_999, 40_000]));
        let deadline = self.proxy.next_deadline().filter(|_| self.dice.one_in(3));
        self.now = deadline.unwrap_or(self.now + by).max(self.now);
    }

    fn tick_if_due(&mut self) {
        if self.proxy.next_deadline().is_some_and(|due| due <= self.now) {
            self.feed(Input::Tick, None);
            let next = self.proxy.next_deadline();
            assert!(next.is_none_or(|due| due > self.now), "invariant 3: a tick left a deadline behind");
        }
    }

    pub(super) fn feed(&mut self, input: Input, approves: Option<CallId>) {
        self.referee.before(&input, self.now, approves);
        // Few inputs have calls judged again, so those are slow more often.
        let rarity = if matches!(input, Input::Policy { .. } | Input::Steer(_)) { 2 } else { 8 };
        self.proxy.handle(input, self.now, &EmptyDisk { is_slow: self.dice.one_in(rarity) });
        self.proxy.drain_entries().for_each(|entry| self.referee.see(entry));
    }

    /// Does what the machine's calling order asks for after its inputs.
    fn work_off(&mut self) {
        if let Some(idle) = self.proxy.gate.idle_workspace().map(ToOwned::to_owned) {
            self.later.push(Move::Input(Input::PolicyUnloaded(idle.clone())));
            self.feed(Input::PolicyUnloaded(idle), None);
        }
        while self.proxy.awaits_commit() {
            let written = if self.journal_works { Ok(()) } else { Err("the disk is full".to_owned()) };
            self.feed(Input::Committed(written), None);
        }
        let lines = self.referee.sent(self.proxy.drain_lines().collect());
        for effect in self.proxy.take_effects() {
            self.carry_out(effect);
        }
        for (to, message) in lines {
            match self.clients.iter().find(|client| client.peer == to || client.server(to).is_some()).cloned()
            {
                Some(client) if let Some(server) = client.server(to) => self.server_hears(server, &message),
                Some(client) => self.mcp_client_hears(&client, &message),
                None if matches!(to, Peer::Hook(_)) => self.hook_hears(to, &message),
                None if to == Peer::Agent => self.agent_hears(&message),
                None if to == Peer::Client => self.orchestrator_hears(&message),
                None => {}
            }
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        self.referee.effect(&effect);
        match effect {
            Effect::Ask(question) => {
                for _ in 0..self.dice.pick(&[0, 0, 1, 1, 2]) {
                    let choice = self.any_choice();
                    self.later.push(Move::Answer(question.id, choice));
                }
            }
            // A hook that has been recalled may have answered already.
            Effect::Screen(ScreeningTask {
                kind: kind @ (ScreeningKind::Hook(_) | ScreeningKind::Classify(_)),
                question,
                ..
            }) => {
                for _ in 0..self.dice.pick(&[0, 1, 1, 1, 1, 1, 1, 2]) {
                    let verdict = self.dice.pick(&[
                        Advice::Allow,
                        Advice::Allow,
                        Advice::Pass,
                        Advice::Pass,
                        Advice::Deny,
                        Advice::Failed,
                    ]);
                    let opinion = Opinion { by: kind.label(), verdict, justification: None };
                    self.later.push(Move::Input(Input::Screened(question.id, opinion)));
                }
            }
            Effect::CheckPins { link, .. } => {
                self.later.push(Move::Input(Input::PinsChecked { link, changed: Vec::new() }))
            }
            Effect::Search(task) => self.later.push(Move::Input(Input::SearchEnded(task.id))),
            Effect::LoadPolicy(workspace) => self.later.push(Move::Load(workspace)),
            Effect::StartServer(link, _) => self.relay_started(link),
            Effect::StartListed { peer: peer @ Peer::Member { .. }, .. } => self.start_server(peer),
            Effect::Close(peer) => self.close_later(peer),
            _ => {}
        }
    }

    /// Whether or not it is on offer.
    pub(super) fn any_choice(&mut self) -> Choice {
        self.dice.pick(&[
            Choice::AllowOnce,
            Choice::AllowOnce,
            Choice::AllowSession,
            Choice::AllowAlways,
            Choice::Deny,
        ])
    }

    /// Peers finish what they began, and then time runs out on all that nobody answers.
    fn wind_down(&mut self) {
        for _ in 0..MOST_FINAL_STEPS {
            self.work_off();
            match self.proxy.next_deadline() {
                _ if !self.later.is_empty() => self.make_move(),
                Some(due) => {
                    self.now = self.now.max(due);
                    self.tick_if_due();
                }
                None => {
                    let unused = self.proxy.gate.unused_permits();
                    assert!(unused.is_empty(), "invariant 8: the permits of {unused:?} never end");
                    return self.referee.finish(self.proxy.is_idle());
                }
            }
        }
        panic!("invariant 3: the run never comes to rest");
    }
}
