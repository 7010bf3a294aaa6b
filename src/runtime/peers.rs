//! The streams and processes of a run, and how each comes to its end.

mod wakeups;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use rustix::process::Signal;
use tokio::time::Instant;

use self::wakeups::Wakeups;
use super::{Notice, Notices};
use crate::transport::{Backlog, Child, Pipes, StartError, Stream, describe_exit, has_input_hung_up};
use countersign_policy::policy::Policy;
use countersign_protocol::proxy::Input;
use countersign_protocol::vocabulary::Peer;
use countersign_protocol::wire::Line;

/// How long a child whose input has ended has to exit by itself.
pub(super) const EXIT_TIME: Duration = Duration::from_secs(3);
/// How long after a child's exit its output may stay open, held by a process that left its group.
const LAST_OUTPUT_TIME: Duration = Duration::from_millis(200);
/// How long a child may read nothing while its input piles up. One that is busy with a call gets to it in time.
const STALLING_TIME: Duration = Duration::from_secs(20);
/// The same once a gateway's server holds the client back, and with it the other servers.
const HOLDING_TIME: Duration = Duration::from_secs(1);

struct PeerState {
    stream: Stream,
    waker: Waker,
    has_stalled: bool,
    process: Process,
    /// The machine has been told that nothing more will come.
    reported: bool,
}

enum Process {
    None,
    Running(Child),
    /// A task that speaks HTTP. Once its input ends, it closes its session and then its output.
    Remote,
    Exited {
        how: String,
        at: Instant,
    },
}

pub(super) struct Peers {
    ends: BTreeMap<Peer, PeerState>,
    /// Those that may have something to read or to report. Any other wakes the loop when it has.
    awake: BTreeSet<Peer>,
    wakeups: Arc<Wakeups>,
    /// Those that may have something to write, or may be done with.
    unflushed: BTreeSet<Peer>,
    /// For lines that hold back no peer.
    nobody: Backlog,
    message_size: usize,
    notices: Notices,
    /// The environment variables that no child inherits.
    withheld: BTreeSet<String>,
    /// Where the client may name a settings file when it opens a session.
    session_files: Vec<String>,
}

impl Peers {
    pub(super) fn new(message_size: usize, notices: Notices) -> Self {
        Self {
            ends: BTreeMap::new(),
            awake: BTreeSet::new(),
            wakeups: Arc::default(),
            unflushed: BTreeSet::new(),
            nobody: Backlog::default(),
            message_size,
            notices,
            withheld: BTreeSet::new(),
            session_files: Vec::new(),
        }
    }

    pub(super) fn notices(&self) -> Notices {
        self.notices.clone()
    }

    pub(super) fn withhold_secrets_of(&mut self, policy: &Policy) {
        let inherited = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        self.withheld.extend(inherited.filter(|name| policy.settings().withholds(name)));
    }

    pub(super) fn inline_session_files(&mut self, pointers: &[String]) {
        self.session_files = pointers.to_vec();
    }

    pub(super) fn connect(&mut self, peer: Peer, pipes: Pipes) {
        self.add(peer, pipes, Process::None);
    }

    pub(super) fn connect_remote(&mut self, peer: Peer, pipes: Pipes) {
        self.add(peer, pipes, Process::Remote);
    }

    pub(super) fn start(&mut self, peer: Peer, command: Command) -> Result<(), StartError> {
        Child::start(self.without_secrets(command)).map(|started| self.add_child(peer, started))
    }

    /// Starts an agent that has our terminal in place of a stream.
    pub(super) fn start_in_foreground(&mut self, command: Command) -> Result<(), StartError> {
        Child::start_in_foreground(self.without_secrets(command))
            .map(|started| self.add_child(Peer::Agent, started))
    }

    fn without_secrets(&self, mut command: Command) -> Command {
        for name in &self.withheld {
            // A variable that was set for this child on purpose is kept.
            if command.get_envs().all(|(own, _)| own != name.as_str()) {
                command.env_remove(name);
            }
        }
        command
    }

    fn add_child(
        &mut self,
        peer: Peer,
        (child, pipes, exit): (Child, Pipes, impl Future<Output = io::Result<ExitStatus>> + Send + 'static),
    ) {
        let notices = self.notices.clone();
        tokio::spawn(async move { drop(notices.send(Notice::Exited(peer, exit.await))) });
        self.add(peer, pipes, Process::Running(child));
    }

    fn add(&mut self, peer: Peer, pipes: Pipes, process: Process) {
        let (stream, waker) = (Stream::new(pipes, self.message_size), self.wakeups.waker_for(peer));
        self.ends.insert(peer, PeerState { stream, waker, has_stalled: false, process, reported: false });
        self.awake.insert(peer);
    }

    pub(super) fn exited(&mut self, peer: Peer, status: &io::Result<ExitStatus>) {
        if let Some(end) = self.ends.get_mut(&peer) {
            let how = status
                .as_ref()
                .map_or_else(|error| format!("was lost: {error}"), |status| describe_exit(*status));
            end.process = Process::Exited { how, at: Instant::now() };
            self.awake.insert(peer);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub(super) fn gather_wakeups(&mut self, context: &Context) {
        self.wakeups.take(context.waker(), &mut self.awake);
    }

    /// The peer to read after `previous`, to walk all of them while some are added and removed.
    pub(super) fn awake_after(&self, previous: Option<Peer>) -> Option<Peer> {
        let from = previous.map_or(std::ops::Bound::Unbounded, std::ops::Bound::Excluded);
        self.awake.range((from, std::ops::Bound::Unbounded)).next().copied()
    }

    /// Reads once from a peer, into `inputs`. Returns the peer's backlog if anything happened.
    pub(super) fn poll_read(&mut self, peer: Peer, inputs: &mut Vec<Input>) -> Option<Backlog> {
        let Some(end) = self.ends.get_mut(&peer).filter(|end| !end.reported) else {
            self.awake.remove(&peer);
            return None;
        };
        if end.stream.is_held_back() && !end.has_stalled {
            return None;
        }
        let has_read = end.stream.poll_read(&mut Context::from_waker(&end.waker)).is_ready();
        if !has_read && end.output_deadline().is_some_and(|deadline| deadline <= Instant::now()) {
            end.stream.stop_reading();
        }
        inputs.extend(std::iter::from_fn(|| end.stream.next_line()).map(|line| match line {
            Line::Whole(line) if peer == Peer::Client => {
                Input::Line(peer, super::session_files::inline(line, &self.session_files))
            }
            Line::Whole(line) => Input::Line(peer, line),
            Line::Oversized { size, remains } => Input::Oversized { from: peer, size, remains },
        }));
        let ending = match &end.process {
            _ if end.stream.is_open() => None,
            Process::None => Some("left"),
            Process::Remote => Some("was disconnected"),
            Process::Exited { how, .. } => Some(how.as_str()),
            // Wait for the exit status, which explains the end better than a closed stream does.
            Process::Running(child) => {
                if has_read {
                    child.stop(Signal::TERM, EXIT_TIME);
                    end.stream.close();
                    self.unflushed.insert(peer);
                }
                None
            }
        };
        if let Some(how) = ending {
            let who = match peer {
                Peer::Agent => "agent",
                Peer::Hook(_) => "agent's hook",
                Peer::Server(_) | Peer::Member { .. } => "server",
                Peer::Client | Peer::Relay(_) => "client",
            };
            let how = if end.has_stalled { "stopped reading its input, and was ended" } else { how };
            inputs.push(Input::Closed(peer, format!("the {who} {how}")));
            end.reported = true;
            self.unflushed.insert(peer);
        }
        if !has_read && end.output_deadline().is_none() {
            self.awake.remove(&peer);
        }
        (has_read || !inputs.is_empty()).then(|| end.stream.backlog().clone())
    }

    fn states<'a>(&'a self, peers: &'a BTreeSet<Peer>) -> impl Iterator<Item = (Peer, &'a PeerState)> {
        peers.iter().filter_map(|peer| Some((*peer, self.ends.get(peer)?)))
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let readable = self.states(&self.awake).filter(|(_, end)| !end.stream.is_held_back());
        let stalls = self
            .states(&self.unflushed)
            .filter_map(|(peer, end)| end.stall_deadline(peer, self.message_size));
        readable.filter_map(|(_, end)| end.output_deadline()).chain(stalls).min()
    }

    /// A peer is held back by the lines that it has caused. Those for a gateway's server count only once a whole
    /// message's worth has piled up, so that the client can go on with the other servers.
    pub(super) fn send(&mut self, lines: impl Iterator<Item = (Peer, Bytes)>, cause: &Backlog) {
        let payer = |peer, end: &PeerState| match peer {
            Peer::Member { .. } if end.stream.queued() <= self.message_size => &self.nobody,
            _ => cause,
        };
        for (peer, line) in lines {
            if let Some(end) = self.ends.get_mut(&peer) {
                end.stream.push(line, payer(peer, end));
                self.unflushed.insert(peer);
            }
        }
        for peer in &self.unflushed {
            if let Some(end) = self.ends.get_mut(peer) {
                end.stream.charge(payer(*peer, end));
            }
        }
    }

    /// Writes what it can to every peer. Returns whether that may let something else go on.
    pub(super) fn poll_write(&mut self, context: &mut Context) -> bool {
        let held_back =
            |peers: &Self| peers.states(&peers.awake).filter(|(_, end)| end.stream.is_held_back()).count();
        let (before, mut has_changed) = (held_back(self), false);
        self.unflushed.retain(|&peer| {
            let Some(end) = self.ends.get_mut(&peer) else { return false };
            // A client that has stopped reading is gone. A child that has stopped reading may still send answers.
            let is_gone = matches!(end.stream.poll_write(context), Poll::Ready(Err(_))) && !peer.is_child();
            if is_gone {
                end.stream.stop_reading();
            }
            if is_gone || end.end_if_stalled(peer, self.message_size) {
                self.awake.insert(peer);
                has_changed = true;
            }
            let is_drained = end.stream.is_drained();
            if end.reported && peer != Peer::Client && (peer.is_child() || is_drained) {
                self.ends.remove(&peer);
            }
            !is_drained
        });
        has_changed || before > 0 && held_back(self) < before
    }

    /// Ends a peer's input. A child that has not exited after `patience` gets `signal`.
    pub(super) fn close(&mut self, peer: Peer, signal: Signal, patience: Duration) {
        self.awake.insert(peer);
        self.unflushed.insert(peer);
        match self.ends.get_mut(&peer) {
            Some(PeerState { stream, process: Process::Running(child), .. }) => {
                stream.close();
                child.stop(signal, patience);
            }
            Some(PeerState { stream, process: Process::Remote, .. }) => stream.close(),
            Some(PeerState { stream, process: Process::None, reported, .. }) => {
                stream.close();
                stream.stop_reading();
                // The end of a hook that has its answer is no news.
                *reported |= matches!(peer, Peer::Hook(_));
            }
            _ => {}
        }
    }

    pub(super) fn close_children(&mut self, signal: Signal, patience: Duration) {
        for peer in self.ends.keys().copied().filter(|peer| peer.is_child()).collect::<Vec<_>>() {
            self.close(peer, signal, patience);
        }
    }

    /// Whether the machine has been told that nothing more will come from a peer.
    pub(super) fn has_ended(&self, peer: Peer) -> bool {
        self.ends.get(&peer).is_none_or(|end| end.reported)
    }

    /// Whether there was a client on stdio, and its input has ended.
    pub(super) fn has_client_left(&self) -> bool {
        self.ends.get(&Peer::Client).is_some_and(|end| end.reported)
    }

    pub(super) fn has_running_children(&self) -> bool {
        self.ends.values().any(|end| matches!(end.process, Process::Running(_) | Process::Remote))
    }

    pub(super) fn is_drained(&self) -> bool {
        self.states(&self.unflushed).all(|(_, end)| end.stream.is_drained())
    }
}

impl PeerState {
    fn stall_deadline(&self, peer: Peer, message_size: usize) -> Option<Instant> {
        let holds_others = matches!(peer, Peer::Member { .. }) && self.stream.queued() > message_size;
        let since = self.stream.stalled_since().filter(|_| peer.is_child())?;
        Some(since + if holds_others { HOLDING_TIME } else { STALLING_TIME })
    }

    /// Returns whether the deadline for reading has passed.
    fn end_if_stalled(&mut self, peer: Peer, message_size: usize) -> bool {
        if self.stall_deadline(peer, message_size).is_none_or(|deadline| Instant::now() < deadline) {
            return false;
        }
        // The proxy's one child holds up only its client, as it would without a proxy.
        if matches!(peer, Peer::Agent | Peer::Server(0)) && !has_input_hung_up() {
            self.stream.forgive_stall();
            return true;
        }
        self.has_stalled = true;
        self.stream.abandon();
        if let Process::Running(child) = &self.process {
            child.stop(Signal::TERM, Duration::ZERO);
        }
        true
    }

    fn output_deadline(&self) -> Option<Instant> {
        match self.process {
            Process::Exited { at, .. } if self.stream.is_open() => Some(at + LAST_OUTPUT_TIME),
            _ => None,
        }
    }
}
