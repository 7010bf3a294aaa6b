//! A journal as replay needs it: the inputs to give again, and what came of each.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;

use super::ReplayError;
use crate::journal::{Damage, FULL, Line, PoliciesInForce, Reader, Watch, damaged};
use countersign_policy::action::Facts;
use countersign_policy::policy::{JournalLevel, Policy, PolicySpec};
use countersign_policy::secrets::Masker;
use countersign_protocol::proxy::Input;
use countersign_protocol::vocabulary::{Event, Frame, Start};

/// Far more than one input leads to. It bounds the memory that a made-up journal can take.
pub(super) const MOST_AHEAD: usize = 1 << 16;

#[derive(Debug)]
pub(super) struct Recorded {
    pub(super) seq: u64,
    pub(super) time: Timestamp,
    pub(super) content: Content,
    pub(super) is_input: bool,
}

#[derive(Debug)]
pub(super) enum Content {
    Frame { frame: Frame, masked: bool },
    Event { json: String, input: Option<Box<Input>>, facts: Option<Box<Facts>> },
}

impl Recorded {
    fn read(line: &Line, path: &Path, policies: &mut PoliciesInForce) -> Result<Self, ReplayError> {
        #[derive(Deserialize)]
        struct Learned {
            facts: Option<Box<Facts>>,
        }
        let damaged = |damage| damaged(path, line.seq, damage);
        let (is_input, content) = if let Some(stored) = line.frame().map_err(damaged)? {
            let id = stored.id.and_then(|id| id.parse().ok());
            let frame = Frame { from: stored.from, to: stored.to, id, line: stored.bytes(), json: false };
            (frame.from.is_some(), Content::Frame { frame, masked: stored.masked })
        } else {
            // Decisions are most of the events, and none is an input. An unknown event is a difference.
            let mut event = if line.event.starts_with("permission.") { None } else { line.parse().ok() };
            if event.as_mut().is_some_and(|event| policies.restore(event).is_none()) {
                return Err(
                    damaged(Damage::Members("it reuses rules that no earlier record has".into())).into()
                );
            }
            let input = event.map(input).transpose()?.flatten().map(Box::new);
            let has_facts = line.text.contains("\"facts\":");
            let facts = if has_facts { line.parse::<Learned>().map_err(damaged)?.facts } else { None };
            (input.is_some(), Content::Event { json: line.body(), input, facts })
        };
        Ok(Self { seq: line.seq, time: line.time, content, is_input })
    }
}

/// The input that `event` records, if it came from outside the proxy.
fn input(event: Event) -> Result<Option<Input>, ReplayError> {
    Ok(Some(match event {
        Event::RunInterrupted { signal } => Input::Interrupted(signal),
        Event::PolicyLoaded { workspace, policy, .. } => {
            Input::Policy { workspace, loaded: Ok(compile(&policy)?) }
        }
        Event::PolicyRejected { workspace, reason } => Input::Policy { workspace, loaded: Err(reason) },
        Event::PolicyUnloaded { workspace } => Input::PolicyUnloaded(workspace),
        Event::SearchEnded { id } => Input::SearchEnded(id),
        Event::FrameOversized { from, size, remains } => Input::Oversized { from, size, remains },
        Event::RelayConnected { link, server } => Input::RelayConnected { link, server },
        Event::ClientConnected { link, caller } => Input::ClientConnected { link, caller },
        Event::PeerClosed { peer, reason } => Input::Closed(peer, reason),
        Event::ApproverChanged { attached } => Input::Approver { attached },
        Event::SessionSteered(steering) => Input::Steer(steering),
        Event::ScreeningAnswered { id, opinion } => Input::Screened(id, opinion),
        Event::AnswerReceived { id, answer } => Input::Answer(id, answer),
        Event::PinsChecked { link, changed } => Input::PinsChecked { link, changed },
        Event::ConnectionChanged(news) => Input::Connection(news),
        Event::GrantRevoked { id } => Input::Revoke(id),
        Event::ResultMasked(masked) => Input::Masked(masked),
        Event::ClockTicked => Input::Tick,
        _ => return Ok(None),
    }))
}

pub(super) fn compile(spec: &PolicySpec) -> Result<Arc<Policy>, ReplayError> {
    Ok(Arc::new(Policy::compile(spec.clone())?))
}

#[derive(Debug)]
pub(super) struct Recording {
    reader: Reader,
    path: PathBuf,
    ahead: VecDeque<Recorded>,
    policies: PoliciesInForce,
    pub(super) chain: Watch,
    /// Whether the journal is known to hold the run to its end.
    pub(super) is_complete: bool,
    is_full: bool,
}

impl Recording {
    /// Reads up to the start of the run, and gives that with its time.
    pub(super) fn open(mut reader: Reader) -> Result<(Self, Start, Timestamp), ReplayError> {
        let (path, mut chain) = (reader.path().to_owned(), Watch::default());
        if reader.header.level == JournalLevel::Digest {
            return Err(ReplayError::DigestsOnly { path });
        }
        reader.next_line()?.inspect(|header| chain.see(header));
        let Some(line) = reader.next_line()?.filter(|line| line.event == "run.started") else {
            return Err(ReplayError::NoStart { path });
        };
        chain.see(&line);
        let start: Start = line.parse().map_err(|damage| damaged(&path, line.seq, damage))?;
        let (time, ahead, mut policies) = (line.time, VecDeque::new(), PoliciesInForce::default());
        policies.start(&start.workspace, &start.policy);
        Ok((Self { reader, path, ahead, policies, chain, is_complete: false, is_full: false }, start, time))
    }

    pub(super) fn peek(&mut self) -> Result<Option<&mut Recorded>, ReplayError> {
        if self.ahead.is_empty() {
            self.read_ahead()?;
        }
        Ok(self.ahead.front_mut())
    }

    pub(super) fn pop(&mut self) -> Result<Option<Recorded>, ReplayError> {
        self.peek()?;
        Ok(self.ahead.pop_front())
    }

    /// What the decisions between the next record and the input after it learned from the disk.
    pub(super) fn facts(&mut self) -> Result<Facts, ReplayError> {
        let is_open =
            |ahead: &VecDeque<Recorded>| ahead.len() < 2 || !ahead.back().is_some_and(|last| last.is_input);
        while is_open(&self.ahead) && self.ahead.len() < MOST_AHEAD && self.read_ahead()? {}
        let mut known = Facts::default();
        for recorded in &self.ahead {
            if let Content::Event { facts: Some(facts), .. } = &recorded.content {
                known.merge(facts);
            }
        }
        Ok(known)
    }

    /// False at the end of the journal.
    fn read_ahead(&mut self) -> Result<bool, ReplayError> {
        while let Some(line) = self.reader.next_line()? {
            self.chain.see(&line);
            if line.event.starts_with("journal.") {
                self.is_full |= line.event == FULL;
                self.is_complete = line.is_final_seal() && !self.is_full;
                continue;
            }
            self.ahead.push_back(Recorded::read(&line, &self.path, &mut self.policies)?);
            return Ok(true);
        }
        Ok(false)
    }
}

/// Masks the same secrets as the run did. Only the digits in the placeholders differ.
pub(super) fn masker(spec: &PolicySpec) -> Masker {
    let mut masker = Masker::built_in([0; 16]);
    learn_patterns(&mut masker, spec);
    masker
}

pub(super) fn learn_patterns(masker: &mut Masker, spec: &PolicySpec) {
    // The patterns were checked when the policy was read from the journal.
    let _ = masker.add(&spec.settings);
}
