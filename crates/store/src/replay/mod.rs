//! Runs a journal again, through the machine that wrote it.

mod compare;
mod gist;
mod recording;
mod stand_in;
mod suggest;
mod what_if;

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

pub(crate) use self::compare::Difference;
use self::compare::{Comparer, Likeness};
use self::gist::Unconfirmed;
use self::recording::{Content, Recorded, Recording};
pub use self::stand_in::StandIn;
pub use self::suggest::{Habits, Suggestion};
pub use self::what_if::{Amendment, Change, WhatIf};
use crate::journal::{ReadError, Reader};
use countersign_policy::action::Facts;
use countersign_policy::policy::{CompileError, Policy};
use countersign_policy::secrets::holds_placeholder;
use countersign_protocol::proxy::{Input, Proxy, RunSetup};
use countersign_protocol::vocabulary::{CallId, Case, Decided, Event, JournalEntry, Start};

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum ReplayError {
    #[error(transparent)]
    #[diagnostic(transparent)]
    Read(#[from] ReadError),
    #[error("{} keeps digests in place of messages, so it cannot be replayed", path.display())]
    #[diagnostic(help(
        "`audit show` and `audit verify` read it; record with `level = \"full\"` under [journal] to replay"
    ))]
    DigestsOnly { path: PathBuf },
    #[error("{} does not say how its run started, so there is nothing to replay", path.display())]
    NoStart { path: PathBuf },
    #[error("the recorded settings cannot be read: {0}")]
    #[diagnostic(help("replay it with the version of countersign that its first record names"))]
    Settings(serde_json::Error),
    #[error("the policy to replay with cannot be used: {0}")]
    Policy(#[from] CompileError),
}

/// An event that the replay reproduced.
#[derive(Debug)]
pub struct Seen {
    seq: u64,
    time: Timestamp,
    event: Event,
    /// The policy that was in force for it.
    policy: Arc<Policy>,
    /// Whether it follows from an answer that replaced its call's arguments.
    is_edit: bool,
}

impl Seen {
    /// The decision about an approver's arguments, if this is it.
    fn edit(&self) -> Option<&Decided> {
        match &self.event {
            Event::PermissionReviewed(decided) if self.is_edit => Some(decided),
            _ => None,
        }
    }
}

/// How far a replay has matched its journal.
#[derive(Debug, Default, Serialize)]
pub struct Tally {
    /// The versions of Countersign that wrote the journal and that replay it.
    pub recorded_by: String,
    pub replayed_by: &'static str,
    pub frames: u64,
    pub decisions: u64,
    /// Decisions that were confirmed with placeholders where the run saw secrets.
    pub masked_decisions: u64,
    /// Records whose wording could not be confirmed, because it was made from secrets.
    pub unconfirmed: u64,
    /// What ended the replay early, or else the first unconfirmed record.
    pub difference: Option<Difference>,
    /// Whether the replay ended before the journal did.
    pub stopped: bool,
    /// Whether the journal holds its run to the end.
    pub complete: bool,
    pub chain_broken_at: Option<u64>,
}

impl Tally {
    /// Whether only decisions are compared, since another version may word the rest differently.
    pub fn spans_versions(&self) -> bool {
        self.recorded_by != self.replayed_by
    }

    pub fn status(&self) -> &'static str {
        match &self.difference {
            None => "identical",
            Some(Difference { masked: true, .. } | Difference { guessed: true, .. }) => "uncertain",
            Some(_) => "differs",
        }
    }
}

#[derive(Debug)]
pub struct Replay {
    recording: Recording,
    proxy: Proxy,
    comparer: Comparer,
    /// What the proxy has done, and the journal has yet to confirm.
    made: VecDeque<JournalEntry>,
    /// The same, for a journal of another version.
    unconfirmed: Unconfirmed,
    own_workspace: Option<PathBuf>,
    own_policy: Arc<Policy>,
    other_policies: BTreeMap<Option<PathBuf>, Arc<Policy>>,
    last_seq: u64,
    /// Whether the last input had secrets taken out of it.
    input_is_masked: bool,
    /// The call whose arguments the last input replaced.
    edited: Option<CallId>,
    tally: Tally,
}

fn decided(event: &Event) -> Option<&Decided> {
    match event {
        Event::PermissionAllowed(decided)
        | Event::PermissionAsked(decided)
        | Event::PermissionDenied(decided)
        | Event::ToolUnasked(decided) => Some(decided),
        _ => None,
    }
}

/// Whether a secret was taken out of the call.
fn is_masked(case: &Case) -> bool {
    serde_json::to_vec(&case.call).is_ok_and(|json| holds_placeholder(&json))
}

impl Replay {
    pub fn new(reader: Reader) -> Result<Self, ReplayError> {
        let (recorded_by, replayed_by) = (reader.header.program.clone(), env!("CARGO_PKG_VERSION"));
        let (recording, start, now) = Recording::open(reader)?;
        let Start { seed, setup, command, workspace, policy: spec } = start;
        let setup = serde_json::from_value(setup).map_err(ReplayError::Settings)?;
        let policy = recording::compile(&spec)?;
        let run_setup =
            RunSetup { seed, setup, command, workspace: workspace.clone(), policy: policy.clone() };
        let mut proxy = Proxy::new(run_setup, now);
        // The start is taken from the journal, so it is not compared with it.
        proxy.drain_entries().for_each(drop);
        Ok(Self {
            recording,
            proxy,
            comparer: Comparer::new(recording::masker(&spec)),
            made: VecDeque::new(),
            unconfirmed: Unconfirmed::default(),
            own_workspace: workspace,
            own_policy: policy,
            other_policies: BTreeMap::new(),
            last_seq: 0,
            input_is_masked: false,
            edited: None,
            tally: Tally { recorded_by, replayed_by, ..Tally::default() },
        })
    }

    /// Replays up to the next event. `None` at the journal's end, or at a difference.
    pub fn next_event(&mut self) -> Result<Option<Seen>, ReplayError> {
        if self.tally.spans_versions() { self.next_decision() } else { self.next_exact_event() }
    }

    fn next_exact_event(&mut self) -> Result<Option<Seen>, ReplayError> {
        while !self.tally.stopped {
            if self.made.is_empty() {
                let facts = self.recording.facts()?;
                self.feed(&facts)?;
            }
            match (self.recording.pop()?, self.made.pop_front()) {
                (Some(recorded), Some(entry)) => {
                    if let (true, JournalEntry::Event(event)) = (self.confirm(&recorded, &entry), entry) {
                        return Ok(Some(self.seen(&recorded, event)));
                    }
                }
                (Some(recorded), None) => self.stop(compare::missing(&recorded)),
                (None, Some(entry)) if self.recording.is_complete => {
                    self.stop(compare::surplus(self.last_seq, &entry))
                }
                (None, _) => break,
            }
        }
        Ok(None)
    }

    fn next_decision(&mut self) -> Result<Option<Seen>, ReplayError> {
        while !self.tally.stopped {
            self.feed_and_commit()?;
            let Some(recorded) = self.recording.pop()?.filter(|_| !self.unconfirmed.is_overfull()) else {
                let is_final = self.recording.is_complete || self.unconfirmed.is_overfull();
                if let Some(difference) = self.unconfirmed.surplus().filter(|_| is_final) {
                    self.stop(difference);
                }
                break;
            };
            match self.unconfirmed.confirm(&recorded, self.edited) {
                Ok(Some(JournalEntry::Event(event))) => {
                    self.count_event(&recorded, &event);
                    return Ok(Some(self.seen(&recorded, event)));
                }
                Ok(_) => self.tally.frames += u64::from(matches!(recorded.content, Content::Frame { .. })),
                Err(difference) => self.stop(difference),
            }
        }
        Ok(None)
    }

    /// If the next record is an input, takes the proxy through all that follows from it.
    fn feed_and_commit(&mut self) -> Result<(), ReplayError> {
        let input = self.recording.peek()?.filter(|next| next.is_input);
        let Some((seq, now)) = input.map(|input| (input.seq, input.time)) else { return Ok(()) };
        let facts = self.recording.facts()?;
        self.feed(&facts)?;
        while self.proxy.awaits_commit() {
            self.handle(Input::Committed(Ok(())), now, &facts);
        }
        for entry in self.made.drain(..) {
            self.unconfirmed.add(entry, seq, self.edited, facts.missed());
        }
        Ok(())
    }

    fn seen(&self, recorded: &Recorded, event: Event) -> Seen {
        let is_edit = match &event {
            Event::PermissionReviewed(decided) => self.edited == Some(decided.id),
            Event::ApprovalApproved(ended) => self.edited == Some(ended.id),
            _ => false,
        };
        Seen {
            seq: recorded.seq,
            time: recorded.time,
            policy: self.policy_for(&event).clone(),
            event,
            is_edit,
        }
    }

    pub fn finish(self) -> Tally {
        Tally {
            complete: self.recording.is_complete,
            chain_broken_at: self.recording.chain.broken_at,
            ..self.tally
        }
    }

    /// Gives the proxy what led to the next record. Commits are not recorded, but all else is.
    fn feed(&mut self, facts: &Facts) -> Result<(), ReplayError> {
        let Some(next) = self.recording.peek()? else { return Ok(()) };
        let input = match &mut next.content {
            Content::Frame { frame, masked } if let Some(from) = frame.from => {
                self.input_is_masked = *masked;
                Input::Line(from, frame.line.clone())
            }
            Content::Event { input: Some(input), .. } => {
                self.input_is_masked = false;
                std::mem::replace(&mut **input, Input::Tick)
            }
            _ => Input::Committed(Ok(())),
        };
        let now = next.time;
        self.edited = match &input {
            Input::Answer(id, answer) if answer.arguments.is_some() => Some(*id),
            _ => None,
        };
        if let Input::Policy { workspace, loaded: Ok(policy) } = &input {
            recording::learn_patterns(&mut self.comparer.masker, policy.spec());
            if workspace.is_none() || *workspace == self.own_workspace {
                self.own_policy = policy.clone();
            } else {
                self.other_policies.insert(workspace.clone(), policy.clone());
            }
        }
        if let Input::PolicyUnloaded(workspace) = &input {
            self.other_policies.remove(&Some(workspace.clone()));
        }
        self.handle(input, now, facts);
        Ok(())
    }

    fn handle(&mut self, input: Input, now: Timestamp, facts: &Facts) {
        self.proxy.handle(input, now, facts);
        self.made.extend(self.proxy.drain_entries());
        // A place in the stream stays reserved until its commit.
        if !self.proxy.awaits_commit() {
            self.proxy.drain_lines().for_each(drop);
        }
        self.proxy.take_effects();
    }

    /// Whether the replay is still in step.
    fn confirm(&mut self, recorded: &Recorded, entry: &JournalEntry) -> bool {
        self.last_seq = recorded.seq;
        // A policy may be written with settings that the recording's version did not have.
        let likeness = match entry {
            JournalEntry::Event(Event::PolicyLoaded { .. }) if recorded.is_input => Likeness::Same,
            _ => self.comparer.compare(recorded, entry),
        };
        match likeness {
            Likeness::Same => {}
            Likeness::Reworded(difference) if difference.masked => {
                self.tally.unconfirmed += 1;
                self.tally.difference.get_or_insert(difference);
            }
            Likeness::Reworded(difference) | Likeness::Other(difference) => {
                self.stop(difference);
                return false;
            }
        }
        match entry {
            JournalEntry::Frame(_) => self.tally.frames += 1,
            JournalEntry::Event(event) => self.count_event(recorded, event),
        }
        true
    }

    fn count_event(&mut self, recorded: &Recorded, event: &Event) {
        if decided(event).is_some() {
            self.tally.decisions += 1;
            let shows_mask = matches!(&recorded.content, Content::Event { json, .. } if holds_placeholder(json.as_bytes()));
            self.tally.masked_decisions += u64::from(self.input_is_masked || shows_mask);
        }
    }

    fn stop(&mut self, difference: Difference) {
        let masked = difference.masked || self.input_is_masked;
        (self.tally.difference, self.tally.stopped) = (Some(Difference { masked, ..difference }), true);
    }

    fn policy_for(&self, event: &Event) -> &Arc<Policy> {
        let case = match event {
            Event::PermissionReviewed(decided) => decided.case.as_ref(),
            _ => decided(event).and_then(|decided| decided.case.as_ref()),
        };
        case.and_then(|case| self.other_policies.get(&case.place.workspace)).unwrap_or(&self.own_policy)
    }
}
