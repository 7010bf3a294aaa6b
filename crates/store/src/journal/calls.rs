//! Folds a journal's records into one flat row for each call.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::people::{Trust, session_label};
use super::query::{Filter, Query, remember};
use super::reader::{ReadError, Reader};
use super::row::{Outcome, Row};
use countersign_policy::action::{BaseFolders, Call, Facts, analyse};
use countersign_policy::policy::{CONNECTION, call_with_argument};
use countersign_policy::text::shortened;
use countersign_protocol::vocabulary::Touched;

const LONGEST_TEXT: usize = 4000;
/// Not every agent reports a result, and a connection has none. Past these times a call counts as over.
const LONGEST_CALL: SignedDuration = SignedDuration::from_mins(30);
const LONGEST_CONNECTING: SignedDuration = SignedDuration::from_secs(15);

/// One call. No text here is safe to show as it is.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Call")]
pub struct CallRow {
    pub run: String,
    pub id: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    /// The time of its last record.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub ended: Timestamp,
    /// Its name, `@`, and the end of the run's id.
    pub session: Option<String>,
    pub workspace: Option<String>,
    pub user: Option<String>,
    pub user_trust: Option<Trust>,
    pub machine: Option<String>,
    pub client: Option<String>,
    pub tool: String,
    /// The command, paths, addresses or arguments that ran, or would have.
    pub subject: Option<String>,
    /// What the policy said: `allow`, `ask` or `deny`.
    pub decision: String,
    pub rule: Option<String>,
    pub layer: Option<String>,
    pub justification: Option<String>,
    pub asked: bool,
    /// What became of it. `asked` means that no answer is recorded.
    pub outcome: Outcome,
    /// What ended its question, as recorded.
    pub by: Option<String>,
    pub approver: Option<String>,
    pub approver_trust: Option<Trust>,
    pub waited_ms: Option<u64>,
    pub edited: bool,
    /// Whether its result was an error, if one is recorded.
    pub failed: Option<bool>,
    pub reads: BTreeSet<String>,
    pub changes: BTreeSet<String>,
    pub hosts: BTreeSet<String>,
    /// The paths and hosts that it came with, if an approver edited it.
    pub before_edit: BTreeSet<String>,
    /// The method of the message that brought it.
    pub method: Option<String>,
    pub traceparent: Option<String>,
}

impl CallRow {
    pub fn ran(&self) -> bool {
        matches!(self.outcome, Outcome::Allowed | Outcome::Approved | Outcome::Unasked)
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &String> {
        self.reads
            .iter()
            .chain(&self.changes)
            .chain(self.before_edit.iter().filter(|own| own.starts_with('/')))
    }

    pub(super) fn named_hosts(&self) -> impl Iterator<Item = &String> {
        self.hosts.iter().chain(self.before_edit.iter().filter(|own| !own.starts_with('/')))
    }

    fn touch(&mut self, touched: Touched) {
        (self.reads, self.changes, self.hosts) = (touched.reads, touched.changes, touched.hosts);
    }
}

/// The members of a decision that a row lacks.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Decided {
    decision: String,
    justification: Option<String>,
    touches: Option<Touched>,
    facts: Facts,
}

/// Calls come out as they end, in an order that depends on the journal alone.
#[derive(Debug)]
pub struct Calls {
    pub query: Query,
    open: BTreeMap<String, CallRow>,
    /// The method and the trace of calls that have yet to be decided.
    requests: BTreeMap<String, [Option<String>; 2]>,
    workspaces: BTreeMap<String, String>,
    /// What an approver's arguments would touch.
    edits: BTreeMap<String, Touched>,
    home: Option<String>,
    /// The journal is from before decisions said what a call touches.
    lacks_touches: bool,
    ended: VecDeque<CallRow>,
    next_sweep: Timestamp,
    /// The last record that has been taken in.
    pub read_through: u64,
}

impl Calls {
    pub fn new(reader: Reader) -> Self {
        let lacks_touches = reader.header.claimed.is_none();
        let query = Query::new(reader, Filter { plumbing: true, is_terse: true, ..Filter::default() });
        let (open, requests, workspaces, edits, ended) = Default::default();
        Self {
            query,
            open,
            requests,
            workspaces,
            edits,
            home: None,
            lacks_touches,
            ended,
            next_sweep: Timestamp::MIN,
            read_through: 0,
        }
    }

    /// The next call that has ended. After `None`, a later call gives what has been appended since.
    pub fn next_call(&mut self) -> Result<Option<CallRow>, ReadError> {
        while self.ended.is_empty()
            && let Some(row) = self.query.next_row()?
        {
            self.see(&row);
        }
        Ok(self.ended.pop_front())
    }

    /// Those that had not ended when the journal was last read.
    pub fn unfinished(&self) -> impl Iterator<Item = &CallRow> {
        self.open.values()
    }

    /// Every call of the journal that can be read, oldest first.
    pub fn all_of(path: &Path) -> Result<Vec<CallRow>, ReadError> {
        let mut calls = Self::new(Reader::open(path)?);
        let mut all = Vec::from_iter(std::iter::from_fn(|| calls.next_call().ok().flatten()));
        all.extend(calls.open.into_values());
        all.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(all)
    }

    fn see(&mut self, row: &Row) {
        self.read_through = self.read_through.max(row.seq);
        let record = || serde_json::from_str::<Value>(&row.json).unwrap_or_default();
        match (row.event.as_str(), &row.id) {
            ("run.started", _) => self.home = record()["policy"]["home"].as_str().map(str::to_owned),
            ("session.started", _) => self
                .workspaces
                .extend(row.session.clone().zip(record()["workspace"].as_str().map(str::to_owned))),
            ("frame", Some(id)) if !self.open.contains_key(id) && !self.requests.contains_key(id) => {
                let message = record()["message"].take();
                let request = [&message["method"], &message["params"]["_meta"]["traceparent"]];
                remember(
                    &mut self.requests,
                    id.clone(),
                    request.map(|text| Some(shortened(text.as_str()?, 200).into_owned())),
                );
            }
            (_, Some(id)) if self.open.contains_key(id) => self.follow(id, row),
            (_, Some(id)) if row.is_decision() && row.event != "permission.reviewed" => self.begin(id, row),
            _ => {}
        }
        // A frame may be held back for a while, so only events move the clock.
        if row.event != "frame" && row.time >= self.next_sweep {
            self.next_sweep = row.time.checked_add(LONGEST_CONNECTING).unwrap_or(row.time);
            let patience =
                |call: &CallRow| if call.tool == CONNECTION { LONGEST_CONNECTING } else { LONGEST_CALL };
            let over = self
                .open
                .extract_if(.., |_, call| call.ran() && row.time.duration_since(call.ended) > patience(call));
            self.ended.extend(over.map(|(_, call)| call));
        }
    }

    fn begin(&mut self, id: &str, row: &Row) {
        let (run, people, session) =
            (&self.query.reader.header.run, &self.query.people, row.session.as_deref());
        let ([method, traceparent], (user, user_trust)) =
            (self.requests.remove(id).unwrap_or_default(), people.user_of(session).unzip());
        let call = CallRow {
            run: run.clone(),
            id: id.to_owned(),
            time: row.time,
            ended: row.time,
            session: session.map(|session| session_label(run, session)),
            workspace: session.and_then(|session| self.workspaces.get(session)).cloned(),
            user,
            user_trust,
            machine: people.origin.machine.clone(),
            client: people.client_of(session),
            tool: shortened(row.tool.as_deref().unwrap_or_default(), 200).into_owned(),
            subject: row.subject.as_deref().map(|text| shortened(text, LONGEST_TEXT).into_owned()),
            decision: String::new(),
            rule: None,
            layer: None,
            justification: None,
            asked: false,
            outcome: Outcome::Asked,
            by: None,
            approver: None,
            approver_trust: None,
            waited_ms: None,
            edited: false,
            failed: None,
            reads: BTreeSet::new(),
            changes: BTreeSet::new(),
            hosts: BTreeSet::new(),
            before_edit: BTreeSet::new(),
            method,
            traceparent,
        };
        self.open.insert(id.to_owned(), call);
        self.follow(id, row);
    }

    fn follow(&mut self, id: &str, row: &Row) {
        let Some(call) = self.open.get_mut(id) else { return };
        if row.is_decision() {
            let Decided { decision, justification, touches, facts } =
                serde_json::from_str(&row.json).unwrap_or_default();
            let guess = || {
                let places = BaseFolders {
                    workspace: call.workspace.as_deref().map(Path::new),
                    home: self.home.as_deref().map(Path::new),
                };
                Some(Touched::of(&analyse(&call_of(row).filter(|_| self.lacks_touches)?, &places, &facts)))
            };
            match touches.or_else(guess) {
                touched if row.event == "permission.reviewed" && row.outcome.is_none() => {
                    remember(&mut self.edits, id.to_owned(), touched.unwrap_or_default())
                }
                touched => {
                    touched.into_iter().for_each(|touched| call.touch(touched));
                    (call.decision, call.rule, call.layer) = (decision, row.rule.clone(), row.layer.clone());
                    call.justification =
                        justification.map(|text| shortened(&text, LONGEST_TEXT).into_owned());
                }
            }
        }
        if let Some(by) = row.by.as_ref().filter(|_| row.waited.is_some()) {
            (call.approver, call.approver_trust) =
                self.query.people.approver(by, row.session.as_deref()).unzip();
            (call.by, call.waited_ms) = (Some(by.clone()), row.waited.map(|time| time.as_millis() as u64));
            if let Some(touched) =
                self.edits.remove(id).filter(|_| row.is_edited && row.outcome == Some(Outcome::Approved))
            {
                (call.edited, call.subject) = (true, row.subject.clone());
                call.before_edit = call.paths().chain(call.named_hosts()).cloned().collect();
                call.touch(touched);
            }
        }
        call.asked |= row.outcome == Some(Outcome::Asked);
        (call.outcome, call.ended) = (row.outcome.unwrap_or(call.outcome), row.time);
        call.failed = matches!(row.label, "finished" | "failed").then(|| row.label == "failed");
        if call.failed.is_some()
            || !matches!(call.outcome, Outcome::Allowed | Outcome::Approved | Outcome::Asked)
        {
            self.ended.extend(self.open.remove(id));
        }
    }
}

/// The call as far as its subject tells it.
fn call_of(row: &Row) -> Option<Call> {
    let (tool, subject) = (row.tool.as_deref()?, row.subject.as_deref()?);
    match serde_json::from_str(subject) {
        Ok(arguments) => Some(Call::new(tool, arguments)),
        Err(_) => call_with_argument(tool, subject.strip_prefix("tcp://").unwrap_or(subject)),
    }
}
