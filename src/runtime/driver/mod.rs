//! The one loop: feeds the machine, journals what it says, and only then acts on it.

mod masking;
mod searching;
mod workspaces;

use std::ops::ControlFlow;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use jiff::Timestamp;
use rustix::process::Signal;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, Sleep};

use super::Notice;
use super::outlet::OutletPort;
use super::peers::{EXIT_TIME, Peers};
use super::policies::Policies;
use super::results::Results;
use super::servers::Servers;
use super::surroundings::Surroundings;
use super::user_state::UserState;
use crate::screening::{Report, Screener};
use crate::transport::{Backlog, Stderr, exit_code};
use countersign_protocol::proxy::{Input, Proxy};
use countersign_protocol::vocabulary::{CallId, Effect, Event, JournalEntry, Peer, Receipt, ServerSpec};
use countersign_store::inbox::{OutletEvent, ProxyReply};
use countersign_store::journal::{Failure, Writer};

/// How long calls in flight have to finish once the client's input has ended.
const FINISHING_TIME: Duration = Duration::from_secs(5);
/// After a signal: how long children have to read their last messages, and how long the client has.
const LAST_MESSAGE_TIME: Duration = Duration::from_millis(300);
const GIVING_UP_TIME: Duration = Duration::from_secs(3);
/// Not every agent says that a session has ended. Its next hook starts another proxy.
const IDLE_SESSION_TIME: Duration = Duration::from_secs(60 * 60);
/// The journal catches up when the streams fall quiet, or when this many bytes of entries have gathered.
const MOST_UNWRITTEN: usize = 256 * 1024;
/// Rounds before other tasks get a turn.
const MOST_ROUNDS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    Serving,
    /// There is only an agent's session, which is known by its hooks.
    ServingHooks {
        until: Instant,
        has_begun: bool,
    },
    /// The client's input has ended.
    Finishing {
        until: Instant,
    },
    /// The children have been told to end.
    Stopping {
        give_up: Option<Instant>,
    },
}

pub(super) struct Driver {
    proxy: Proxy,
    journal: Writer,
    peers: Peers,
    servers: Servers,
    /// The child whose exit ends the run, if there is one.
    child: Option<Peer>,
    status: u8,
    policies: Policies,
    user_state: UserState,
    outlet: OutletPort,
    screener: Screener,
    results: Results,
    surroundings: Surroundings,
    connections: super::confinement::Connections,
    stderr: Stderr,
    phase: Phase,
    links: u32,
    hooks: u32,
    inputs: Vec<Input>,
    /// The calls whose searches have ended, and that wait for the lock on the counts.
    awaiting_counts: Vec<CallId>,
    /// For lines that no peer caused.
    own_backlog: Backlog,
    journal_has_failed: bool,
}

impl Driver {
    pub(super) fn new(
        proxy: Proxy,
        journal: Writer,
        (peers, servers): (Peers, Servers),
        child: Option<Peer>,
        (policies, results, surroundings): (Policies, Results, Surroundings),
        outlet: OutletPort,
        stderr: Stderr,
    ) -> Self {
        let notices = peers.notices();
        Self {
            screener: Screener::new(move |report| drop(notices.send(Notice::Screening(report)))),
            results,
            surroundings,
            proxy,
            journal,
            peers,
            servers,
            child,
            status: if child.is_some() { u8::MAX } else { 0 },
            user_state: UserState::new(policies.sources().clone()),
            policies,
            outlet,
            stderr,
            connections: Default::default(),
            phase: Phase::Serving,
            links: 0,
            hooks: 0,
            inputs: Vec::new(),
            awaiting_counts: Vec::new(),
            own_backlog: Backlog::default(),
            journal_has_failed: false,
        }
    }

    pub(super) fn end_with_session(&mut self) {
        self.phase = Phase::ServingHooks { until: Instant::now() + IDLE_SESSION_TIME, has_begun: false };
    }

    /// Returns the child's exit status.
    pub(super) async fn run(mut self, mut notices: UnboundedReceiver<Notice>) -> u8 {
        self.record();
        let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
        let mut armed = None;
        // The loop yields by itself. Tokio's own budget would make a stream that has data look idle.
        tokio::task::coop::unconstrained(std::future::poll_fn(|context| {
            for _ in 0..MOST_ROUNDS {
                let is_busy = self.round(context, &mut notices);
                if self.is_over() {
                    return Poll::Ready(());
                }
                if !is_busy && self.rest(context, timer.as_mut(), &mut armed).is_pending() {
                    return Poll::Pending;
                }
            }
            // Deadlines must be met even if a stream is never idle.
            self.do_what_is_due();
            context.waker().wake_by_ref();
            Poll::Pending
        }))
        .await;
        let Self { journal, mut stderr, status, journal_has_failed, outlet, user_state, .. } = self;
        if let Some(failure) = journal.finish(Timestamp::now()).err().filter(|_| !journal_has_failed) {
            stderr.notice(&failure.to_string());
        }
        drop(notices);
        user_state.finish(&mut stderr).await;
        outlet.close(&mut stderr).await;
        status
    }

    /// Polls every source once. Returns whether there may be more to do at once.
    fn round(&mut self, context: &mut Context, notices: &mut UnboundedReceiver<Notice>) -> bool {
        let mut is_busy = false;
        while let Poll::Ready(Some(notice)) = notices.poll_recv(context) {
            self.notice(notice);
            is_busy = true;
        }
        self.peers.gather_wakeups(context);
        let mut peer = None;
        while let Some(next) = self.peers.awake_after(peer) {
            peer = Some(next);
            if !self.proxy.is_congested(next)
                && let Some(backlog) = self.peers.poll_read(next, &mut self.inputs)
            {
                self.work_off(&backlog);
                is_busy = true;
            }
        }
        is_busy |= self.unload_idle_workspace();
        self.follow_endings();
        is_busy |= self.peers.poll_write(context);
        if self.journal.buffered() > MOST_UNWRITTEN
            && (self.peers.is_drained() || self.journal.buffered() > 16 * MOST_UNWRITTEN)
        {
            self.catch_up_journal();
        }
        is_busy
    }

    /// With nothing to read, catches up on the journal and waits for the next deadline.
    fn rest(
        &mut self,
        context: &mut Context,
        mut timer: Pin<&mut Sleep>,
        armed: &mut Option<Deadlines>,
    ) -> Poll<()> {
        if self.peers.is_drained() {
            self.catch_up_journal();
        }
        let deadlines = self.deadlines();
        let (by_clock, by_timer) = deadlines;
        if by_clock.is_none() && by_timer.is_none() {
            return Poll::Pending;
        }
        if armed.replace(deadlines) != Some(deadlines) {
            let left =
                |due: Timestamp| Duration::try_from(due.duration_since(Timestamp::now())).unwrap_or_default();
            let due = by_clock.map(|due| Instant::now() + left(due)).into_iter().chain(by_timer).min();
            timer.as_mut().reset(due.unwrap_or_else(Instant::now));
        }
        std::task::ready!(timer.poll(context));
        *armed = None;
        self.do_what_is_due();
        Poll::Ready(())
    }

    fn do_what_is_due(&mut self) {
        let now = Timestamp::now();
        if self.proxy.next_deadline().is_some_and(|due| due <= now) {
            self.feed(Input::Tick);
        }
        self.seal_if_due();
        let has_saved = self.user_state.retry_if_due(&mut self.stderr);
        let news = if has_saved { self.policies.reload() } else { self.policies.reload_if_due() };
        self.announce(news);
        self.work_off(&self.own_backlog.clone());
    }

    fn seal_if_due(&mut self) {
        let now = Timestamp::now();
        if self.journal.seal_due().is_some_and(|due| due <= now) {
            let sealed = self.journal.seal(now);
            self.report(sealed.err());
            self.outlet.journal_grew();
        }
    }

    fn deadlines(&self) -> Deadlines {
        let phase = match self.phase {
            Phase::Serving => None,
            Phase::Finishing { until } | Phase::ServingHooks { until, .. } => Some(until),
            Phase::Stopping { give_up } => give_up,
        };
        let by_timer =
            [phase, self.peers.next_deadline(), self.policies.reload_due(), self.user_state.retry_due()];
        let by_clock = [self.proxy.next_deadline(), self.journal.seal_due()];
        (by_clock.into_iter().flatten().min(), by_timer.into_iter().flatten().min())
    }

    fn notice(&mut self, notice: Notice) {
        match notice {
            Notice::Input(input) => self.feed(input),
            Notice::Outlet(OutletEvent::Attached(attached)) => self.feed(Input::Approver { attached }),
            Notice::Outlet(OutletEvent::Failed(error)) => {
                self.stderr.notice(&format!("{error}. Approvers will not find questions there."))
            }
            Notice::Outlet(OutletEvent::Request(request, approver)) => {
                let reply = match self.outlet.admit(request, self.proxy.gate(), &self.policies) {
                    ControlFlow::Break(reply) => reply,
                    ControlFlow::Continue(input) => {
                        self.inputs.push(input);
                        self.work_off(&self.own_backlog.clone()).map_or(ProxyReply::Late, ProxyReply::from)
                    }
                };
                let _ = approver.send(reply);
            }
            Notice::Screening(Report::Opinion(id, opinion)) => self.feed(Input::Screened(id, opinion)),
            Notice::Screening(Report::Reviewed(review, changed)) => {
                let (now, cause) = (Timestamp::now(), self.own_backlog.clone());
                self.take_in_reviewed(*review, changed, now);
                self.follow_up(&cause, now);
                self.work_off(&cause);
            }
            Notice::Output(piece, wrapper) => drop(wrapper.send(self.answer_shell(&piece))),
            Notice::Screening(Report::Warning(text)) => self.stderr.notice(&text),
            Notice::Connection(news, answer) => {
                let input = self.connections.hear(news, answer);
                self.feed(input);
            }
            Notice::PolicyFilesChanged => self.policies.files_changed(),
            Notice::Loading(request, step) => {
                let news = self.policies.follow(request, step, &mut self.stderr);
                self.announce(news);
                self.work_off(&self.own_backlog.clone());
            }
            Notice::Found(found) => self.search_ended(found),
            Notice::CountsLocked(lock) => self.counts_locked(lock),
            Notice::Signal(signal, name) => {
                self.feed(Input::Interrupted(name.to_owned()));
                // Some clients kill the proxy a moment later, before it can write its final seal.
                self.journal.hasten_seal(Timestamp::now());
                self.seal_if_due();
                self.peers.close_children(signal, LAST_MESSAGE_TIME);
                self.phase = Phase::Stopping { give_up: Some(Instant::now() + GIVING_UP_TIME) };
            }
            Notice::Exited(peer, status) => {
                self.peers.exited(peer, &status);
                if let Some(status) = status.ok().filter(|_| Some(peer) == self.child) {
                    self.status = exit_code(status);
                }
            }
            Notice::Hook(pipes) => {
                self.hooks = self.hooks.wrapping_add(1);
                self.peers.connect(Peer::Hook(self.hooks), pipes);
            }
            Notice::Relay { .. } | Notice::Client { .. } if matches!(self.phase, Phase::Stopping { .. }) => {}
            Notice::Client { caller, pipes } => {
                self.links += 1;
                self.peers.connect(Peer::Relay(self.links), pipes);
                self.feed(Input::ClientConnected { link: self.links, caller });
            }
            Notice::Relay { server, pipes } => {
                self.links += 1;
                self.peers.connect(Peer::Relay(self.links), pipes);
                self.feed(Input::RelayConnected { link: self.links, server });
            }
        }
    }

    fn follow_endings(&mut self) {
        if self.phase == Phase::Serving && self.peers.has_client_left() {
            self.phase = Phase::Finishing { until: Instant::now() + FINISHING_TIME };
        }
        let is_done = match self.phase {
            Phase::Stopping { .. } => return,
            _ if self.child.is_some_and(|child| self.peers.has_ended(child)) => true,
            Phase::Finishing { until } => self.proxy.is_idle() || until <= Instant::now(),
            Phase::ServingHooks { until, has_begun } => {
                let (is_open, is_busy) = (self.proxy.has_hooked_sessions(), !self.peers.is_empty());
                let until = if is_busy { Instant::now() + IDLE_SESSION_TIME } else { until };
                self.phase = Phase::ServingHooks { until, has_begun: has_begun || is_open };
                let is_over = !is_busy && (has_begun && !is_open || until <= Instant::now());
                if is_over {
                    self.feed(Input::Closed(Peer::Agent, "the agent's session has ended".to_owned()));
                }
                is_over
            }
            Phase::Serving => false,
        };
        if is_done {
            if !self.proxy.is_idle() {
                self.feed(Input::Interrupted("end of input".to_owned()));
            }
            self.peers.close_children(Signal::TERM, EXIT_TIME);
            self.phase = Phase::Stopping { give_up: None };
        }
    }

    fn is_over(&self) -> bool {
        let Phase::Stopping { give_up } = self.phase else { return false };
        let has_ended =
            self.child.is_none_or(|child| self.peers.has_ended(child)) && !self.peers.has_running_children();
        has_ended && self.peers.is_drained() || give_up.is_some_and(|time| time <= Instant::now())
    }

    fn feed(&mut self, input: Input) {
        self.inputs.push(input);
        self.work_off(&self.own_backlog.clone());
    }

    /// Hands the machine the inputs that have gathered, and carries out what follows from them.
    /// Returns the receipt for the first of them.
    fn work_off(&mut self, cause: &Backlog) -> Option<Receipt> {
        let mut first_receipt = None;
        while !self.inputs.is_empty() {
            let now = Timestamp::now();
            let mut inputs = std::mem::take(&mut self.inputs);
            self.surroundings.secrets.get_mut().expect_changes();
            self.surroundings.searches.renew_budget();
            for input in inputs.drain(..) {
                match input {
                    Input::Line(from, line) => self.take_in(from, line, now),
                    other => {
                        first_receipt.get_or_insert(self.proxy.handle(other, now, &self.surroundings));
                    }
                }
            }
            self.inputs = inputs;
            self.follow_up(cause, now);
        }
        first_receipt
    }

    /// Journals what the machine has said, and then acts on it.
    fn follow_up(&mut self, cause: &Backlog, now: Timestamp) {
        self.record();
        while self.proxy.awaits_commit() {
            let written = self.journal.flush_decisions();
            let committed = Input::Committed(written.as_ref().copied().map_err(ToString::to_string));
            self.proxy.handle(committed, now, &self.surroundings);
            self.report(written.err());
            self.outlet.journal_grew();
            self.record();
        }
        let mut effects = self.proxy.take_effects();
        // Servers start first, since lines for a server that has no stream yet would be dropped.
        for start in effects.extract_if(.., |effect| matches!(effect, Effect::StartListed { .. })) {
            self.carry_out(start);
        }
        self.peers.send(self.proxy.drain_lines(), cause);
        for effect in effects {
            self.carry_out(effect);
        }
    }

    fn record(&mut self) {
        self.share_secrets();
        self.surroundings.history.end_decisions();
        let now = self.proxy.now();
        for entry in self.proxy.drain_entries() {
            if let JournalEntry::Event(Event::SessionClosed { session }) = &entry {
                self.surroundings.history.close_session(session);
            }
            self.results.see(&entry);
            self.journal.append(now, entry);
        }
    }

    fn catch_up_journal(&mut self) {
        match self.journal.catch_up() {
            Ok(true) => self.outlet.journal_grew(),
            Ok(false) => {}
            Err(failure) => self.report(Some(failure)),
        }
    }

    fn report(&mut self, failure: Option<Failure>) {
        if let Some(failure) = failure
            && !std::mem::replace(&mut self.journal_has_failed, true)
        {
            self.stderr.notice(&format!("{failure}. Every tool call is refused from now on."));
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Ask(question) => self.outlet.ask(&question, self.proxy.gate()),
            Effect::Settled(id, ending) => self.outlet.end(id, ending),
            Effect::Screen(task) => self.screener.run(task),
            Effect::StopScreening(id) => self.screener.stop(id),
            Effect::Search(task) => self.surroundings.search(*task),
            Effect::Remember(proposal) => {
                if self.user_state.remember(proposal, &mut self.stderr) {
                    let news = self.policies.reload();
                    self.announce(news);
                }
            }
            Effect::SaveMode(key, mode) => self.user_state.save_mode(&key, mode, &mut self.stderr),
            Effect::RestoreMode(key) => {
                self.inputs.extend(self.user_state.restore_mode(key, &mut self.stderr))
            }
            Effect::LoadPolicy(workspace) => self.policies.load([Some(workspace)]),
            Effect::StartServer(link, server) => self.start_server(Peer::Server(link), &server),
            Effect::StartListed { peer, index } => {
                if let Some(server) = self.servers.listed(index) {
                    self.start_server(peer, &server);
                }
            }
            Effect::CheckPins { link, tools } => {
                self.inputs.push(Input::PinsChecked { link, changed: self.user_state.check_pins(&tools) })
            }
            Effect::Close(peer) => self.peers.close(peer, Signal::TERM, EXIT_TIME),
            Effect::Connect(connections, verdict) => self.connections.answer(&connections, &verdict),
            Effect::HandOff(id, key) => self.surroundings.handoffs.leave(id, &key),
            Effect::EndHandoff(id) => self.surroundings.handoffs.end(id),
            Effect::Notice(text) => self.stderr.notice(&text),
            Effect::Alert(text) => self.stderr.alert(&text),
            Effect::Stray(line) => self.stderr.line(&String::from_utf8_lossy(&line)),
        }
    }

    fn start_server(&mut self, peer: Peer, server: &ServerSpec) {
        self.learn_secrets_of(server);
        if let Err(error) = self.servers.start(&mut self.peers, peer, server) {
            // A gateway retries its servers, and reports the failure itself, once.
            if !matches!(peer, Peer::Member { .. }) {
                self.stderr.notice(&format!("MCP server `{}`: {error}", server.name));
            }
            self.inputs.push(Input::Closed(peer, error.to_string()));
        }
    }
}

/// The next deadline by the wall clock, which the machine keeps, and the next by the runtime's own timer.
type Deadlines = (Option<Timestamp>, Option<Instant>);
