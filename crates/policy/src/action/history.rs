//! What earlier calls mean for a later one: how many have run, and which ones its session has had.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

use super::{Call, Disk, FileKind, Walk, WalkResult};
use crate::secrets::Carried;

/// Who makes a call.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Actor {
    /// The name of its token under `--listen`, which is empty for a caller that has none.
    pub user: Option<String>,
    pub session: String,
    /// The session that this one is a fork of.
    pub forked_from: Option<String>,
    /// The session can be restored in a later run.
    pub is_lasting: bool,
}

/// The calls that one `over` rule counts for one user.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Counter {
    pub key: String,
    pub window: Duration,
}

/// For each pattern of an `after` list that a call of the session has matched, the first such call.
pub type Marks = BTreeMap<String, String>;

/// What a call leaves behind if it runs.
#[derive(Debug, Clone, Default)]
pub struct Trace {
    pub counters: Vec<Counter>,
    /// The patterns of `after` lists that it matches.
    pub marks: Vec<String>,
}

/// An answer of `None` means that the record cannot be read.
pub trait History {
    /// How many calls have run within the counter's window. No other is counted until this decision is over.
    /// A count that has reached `limit` is an answer even where that cannot be ensured.
    fn runs(&self, counter: &Counter, limit: usize) -> Option<usize>;

    fn marks(&self, actor: &Actor) -> Option<Marks>;

    /// Notes that a call runs. Later questions name it as `call`.
    fn note(&self, _actor: &Actor, _trace: &Trace, _call: &str) {}
}

/// No call has run before.
impl History for () {
    fn runs(&self, _: &Counter, _: usize) -> Option<usize> {
        Some(0)
    }

    fn marks(&self, _: &Actor) -> Option<Marks> {
        Some(Marks::new())
    }
}

/// A history that starts empty, under a clock that is set by hand.
#[derive(Debug, Default)]
pub struct MemoryHistory {
    pub now: Cell<Timestamp>,
    runs: RefCell<BTreeMap<String, Vec<Timestamp>>>,
    marks: RefCell<BTreeMap<String, Marks>>,
}

impl History for MemoryHistory {
    fn runs(&self, counter: &Counter, _: usize) -> Option<usize> {
        let start = self.now.get().checked_sub(counter.window).unwrap_or(Timestamp::MIN);
        let runs = self.runs.borrow();
        Some(
            runs.get(&counter.key)
                .map_or(0, |times| times.len() - times.partition_point(|time| *time <= start)),
        )
    }

    fn marks(&self, actor: &Actor) -> Option<Marks> {
        Some(self.marks.borrow().get(&actor.session).cloned().unwrap_or_default())
    }

    fn note(&self, actor: &Actor, trace: &Trace, call: &str) {
        for counter in &trace.counters {
            self.runs.borrow_mut().entry(counter.key.clone()).or_default().push(self.now.get());
        }
        for pattern in &trace.marks {
            let mut marks = self.marks.borrow_mut();
            marks
                .entry(actor.session.clone())
                .or_default()
                .entry(pattern.clone())
                .or_insert_with(|| call.to_owned());
        }
    }
}

/// A disk with another history than its own.
pub struct WithHistory<'a>(pub &'a dyn Disk, pub &'a dyn History);

impl Disk for WithHistory<'_> {
    fn resolve(&self, path: &Path) -> PathBuf {
        self.0.resolve(path)
    }

    fn kind(&self, path: &Path) -> FileKind {
        self.0.kind(path)
    }

    fn glob(&self, pattern: &Path) -> Option<Vec<PathBuf>> {
        self.0.glob(pattern)
    }

    fn reach(
        &self,
        root: &Path,
        walk: &Walk,
        question: &str,
        wanted: &dyn Fn(&Path, bool) -> bool,
    ) -> WalkResult {
        self.0.reach(root, walk, question, wanted)
    }

    fn is_exposed(&self, path: &Path) -> bool {
        self.0.is_exposed(path)
    }

    fn carried_by(&self, id: &dyn Display, call: &Call) -> Option<Carried> {
        self.0.carried_by(id, call)
    }

    fn history(&self) -> &dyn History {
        self.1
    }
}
