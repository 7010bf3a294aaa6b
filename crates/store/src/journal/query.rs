//! Streams the rows of a journal that a filter selects, with what is known of each row's call filled in.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::Timestamp;

use super::chain::Watch;
use super::people::{People, session_label};
use super::reader::{ReadError, Reader, damaged};
use super::row::{Outcome, Row, Weight, span};
use super::search::{Search, is_session};
use countersign_policy::text::shortened;

/// How many calls are remembered. Ids sort by age, so the oldest is forgotten first.
const CALLS_KEPT: usize = 8192;
/// How many frames wait for the decision that tells what they are about.
const FRAMES_HELD: usize = 16;
const LONGEST_REMEMBERED_SUBJECT: usize = 1000;

/// A row is selected if it passes every test that is set, or belongs to a call that has.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// Of its tests, those that need whole calls are not made here: see `calls`.
    pub search: Search,
    /// The ids of the only calls that are selected.
    pub calls: Option<BTreeSet<String>>,
    /// Whether frames, seals and ticks are selected too.
    pub plumbing: bool,
    /// Whether frames that concern no call go undescribed.
    pub is_terse: bool,
    /// The last record that is read for now.
    pub last_record: Option<u64>,
}

impl Filter {
    fn selects(&self, run: &str, row: &Row, outcomes: &[Outcome]) -> bool {
        let Search { id, session, tool, outcomes: wanted, since, until, .. } = &self.search;
        id.as_ref().is_none_or(|part| row.id.as_ref().is_some_and(|id| id.contains(part)))
            && self.calls.as_ref().is_none_or(|calls| row.id.as_ref().is_some_and(|id| calls.contains(id)))
            && session.as_ref().is_none_or(|name| {
                row.session.as_ref().is_some_and(|own| is_session(name, &session_label(run, own)))
            })
            && tool.as_ref().is_none_or(|glob| row.tool.as_ref().is_some_and(|tool| glob.is_match(tool)))
            && (wanted.is_empty() || outcomes.iter().any(|outcome| wanted.contains(outcome)))
            && since.is_none_or(|since| row.time >= since)
            && until.is_none_or(|until| row.time <= until)
            && (self.plumbing || row.weight == Weight::Story)
    }
}

#[derive(Debug, Default)]
struct Call {
    session: Option<String>,
    tool: Option<String>,
    subject: Option<String>,
    /// An approver's arguments, from the answer that brought them until that is taken or ignored.
    proposed: Option<String>,
    /// The row of that answer, if the filter passed it over.
    unshown_edit: Option<Box<Row>>,
    /// Whether it was approved with an approver's arguments, which are then its subject.
    is_edited: bool,
    outcomes: Vec<Outcome>,
    /// When it was let through, until its result comes.
    running_since: Option<Timestamp>,
}

#[derive(Debug)]
pub struct Query {
    pub reader: Reader,
    pub chain: Watch,
    /// Whether the last record read is the final seal.
    pub is_sealed: bool,
    pub filter: Filter,
    pub(super) people: People,
    servers: Vec<String>,
    calls: BTreeMap<String, Call>,
    /// An agent reports how a call went under its own id for it.
    tasks: BTreeMap<String, String>,
    /// Frames of a call that has not been decided yet.
    held: Vec<Row>,
    /// The arguments of calls whose decision did not follow at once, as when the tools had to be listed first.
    undecided: BTreeMap<String, String>,
    ready: VecDeque<Row>,
}

impl Query {
    pub fn new(reader: Reader, filter: Filter) -> Self {
        let (calls, tasks, held, undecided, ready) = Default::default();
        Self {
            people: People::new(reader.header.claimed.clone()),
            reader,
            chain: Watch::default(),
            is_sealed: false,
            filter,
            servers: Vec::new(),
            calls,
            tasks,
            held,
            undecided,
            ready,
        }
    }

    /// The next selected row. After `None`, a later call gives what has been appended since.
    pub fn next_row(&mut self) -> Result<Option<Row>, ReadError> {
        while self.ready.is_empty() && self.filter.last_record.is_none_or(|last| self.reader.records() < last)
        {
            let Some(line) = self.reader.next_line()? else {
                self.release();
                break;
            };
            self.chain.see(&line);
            self.is_sealed = line.is_final_seal();
            let seq = line.seq;
            match Row::of(&line, self.filter.plumbing && !self.filter.is_terse) {
                Ok(row) => self.admit(row),
                Err(damage) => return Err(damaged(self.reader.path(), seq, damage)),
            }
        }
        Ok(self.ready.pop_front())
    }

    fn admit(&mut self, mut row: Row) {
        self.name_servers(&mut row);
        self.name_people(&mut row);
        self.follow_task(&mut row);
        let is_undecided = row.id.as_ref().is_some_and(|id| !self.calls.contains_key(id));
        if is_undecided && row.weight == Weight::Plumbing {
            if let Some((id, arguments)) = row.id.as_ref().zip(row.subject.as_ref()) {
                remember(
                    &mut self.undecided,
                    id.clone(),
                    shortened(arguments, LONGEST_REMEMBERED_SUBJECT).into(),
                );
            }
            if self.held.len() < FRAMES_HELD {
                return self.held.push(row);
            }
        }
        if let Some(id) = row.id.as_ref().filter(|_| row.tool.is_some() && is_undecided) {
            let arguments =
                self.held.iter().filter(|frame| frame.id == row.id).find_map(|frame| frame.subject.clone());
            row.subject = row.subject.or(arguments).or(self.undecided.remove(id));
            let subject =
                row.subject.as_ref().map(|text| shortened(text, LONGEST_REMEMBERED_SUBJECT).into_owned());
            let (session, tool, outcomes) =
                (row.session.clone(), row.tool.clone(), Vec::from_iter(row.outcome));
            remember(
                &mut self.calls,
                id.clone(),
                Call { session, tool, subject, outcomes, ..Call::default() },
            );
        }
        self.release();
        self.offer(row);
    }

    /// The journal knows a gateway's servers by their numbers, as `server.LINK.INDEX`.
    fn name_servers(&mut self, row: &mut Row) {
        let record = || serde_json::from_str::<serde_json::Value>(&row.json).unwrap_or_default();
        if row.event == "run.started" {
            let servers = record()["setup"]["servers"].take();
            self.servers = servers
                .as_array()
                .into_iter()
                .flatten()
                .map(|own| own["name"].as_str().unwrap_or_default().into())
                .collect();
        } else if matches!(row.event.as_str(), "peer.closed" | "frame.refused" | "frame.oversized") {
            let record = record();
            let peer = record["peer"].as_str().or(record["from"].as_str()).unwrap_or_default();
            if let Some(name) =
                peer.split('.').nth(2).and_then(|index| self.servers.get(index.parse::<usize>().ok()?))
            {
                row.detail = row.detail.replacen(peer, &format!("server `{name}`"), 1);
            }
        }
    }

    fn name_people(&mut self, row: &mut Row) {
        self.people.see(row);
        let session = row.session.as_deref();
        let person = match (row.event.as_str(), &row.by) {
            ("run.started", _) if self.people.origin.user.is_some() => {
                return row.detail += &format!(", by {} (claimed)", self.people.origin);
            }
            ("session.started" | "session.closed" | "session.expired" | "mode.changed", _) => {
                let name = session.unwrap_or_default();
                let place =
                    if row.event == "mode.changed" { row.detail.len().saturating_sub(name.len()) } else { 0 };
                if row.detail.get(place..).is_some_and(|rest| rest.starts_with(name)) {
                    row.detail.replace_range(
                        place..place + name.len(),
                        &session_label(&self.reader.header.run, name),
                    );
                }
                None
            }
            (_, Some(by)) if row.waited.is_some() => self.people.approver(by, session),
            _ => None,
        };
        row.detail.extend(person.map(|(name, trust)| format!(" [{name}, {}]", trust.name())));
    }

    fn follow_task(&mut self, row: &mut Row) {
        let Some(task) = row.task.take() else { return };
        match &row.id {
            _ if row.ending.is_some() => {
                row.id = self.tasks.remove(&task).filter(|_| row.id.is_none()).or(row.id.take())
            }
            None => row.id = self.tasks.get(&task).cloned(),
            Some(id) => remember(&mut self.tasks, task, id.clone()),
        }
    }

    fn release(&mut self) {
        for row in std::mem::take(&mut self.held) {
            self.offer(row);
        }
    }

    fn offer(&mut self, mut row: Row) {
        let is_selected = match row.id.as_ref().and_then(|id| self.calls.get_mut(id)) {
            Some(call) => {
                call.absorb(&mut row);
                let is_selected = self.filter.selects(&self.reader.header.run, &row, &call.outcomes);
                if row.event == "answer.received" && call.proposed.is_some() {
                    call.unshown_edit = (!is_selected).then(|| Box::new(row.clone()));
                } else if call.is_edited && is_selected {
                    // Only the answer's record holds what ran, so an export of the approval needs it.
                    self.ready.extend(call.unshown_edit.take().map(|edit| *edit));
                }
                is_selected
            }
            None => self.filter.selects(&self.reader.header.run, &row, row.outcome.as_slice()),
        };
        if is_selected {
            self.ready.push_back(row);
        }
    }
}

pub(super) fn remember<T>(kept: &mut BTreeMap<String, T>, key: String, value: T) {
    if kept.len() >= CALLS_KEPT {
        kept.pop_first();
    }
    kept.insert(key, value);
}

impl Call {
    /// An answer is taken or ignored before any other input, so the records between belong to it.
    fn follow_edit(&mut self, row: &mut Row) {
        match row.event.as_str() {
            "answer.received" => {
                let arguments = row.subject.as_ref().filter(|_| row.is_edited);
                self.proposed =
                    arguments.map(|text| shortened(text, LONGEST_REMEMBERED_SUBJECT).into_owned());
            }
            "permission.reviewed" | "search.started" => {}
            "approval.approved" if self.proposed.is_some() => {
                (self.subject, self.is_edited) = (self.proposed.take(), true);
                row.detail += ", with edited arguments";
            }
            _ => self.proposed = None,
        }
    }

    fn absorb(&mut self, row: &mut Row) {
        row.session = self.session.clone().or(row.session.take());
        row.tool = row.tool.take().or_else(|| self.tool.clone());
        self.follow_edit(row);
        if row.subject.is_none() {
            row.subject = self.proposed.as_ref().or(self.subject.as_ref()).cloned();
            row.is_edited = self.is_edited || self.proposed.is_some();
        }
        // No approval is left to end as denied, since the call had been let through.
        if row.is_denying_review && self.running_since.is_some() {
            row.outcome = Some(Outcome::Denied);
        }
        if let Some(outcome) = row.outcome {
            if !self.outcomes.contains(&outcome) {
                self.outcomes.push(outcome);
            }
            self.running_since = matches!(outcome, Outcome::Allowed | Outcome::Approved).then_some(row.time);
        }
        if let Some((failed, text)) = &row.ending
            && let Some(since) = self.running_since.take()
        {
            let took = span(row.time.duration_since(since).unsigned_abs());
            row.detail =
                format!("after {took}{}{}", if text.is_empty() { "" } else { ": " }, shortened(text, 200));
            (row.weight, row.label) = (Weight::Story, if *failed { "failed" } else { "finished" });
        }
    }
}
