//! The counts of `over` rules and the marks of `after` rules, in the state folder.
//!
//! All of a user's proxies share the counts. One lock covers reading a count and adding to it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::{Home, digest};
use crate::files::{self, Draft};
use countersign_policy::action::{Actor, Counter, History, Marks, Trace};

/// Starts a file of counts. Each later line is the time of one call, in milliseconds.
const COUNTS_HEADING: &str = "countersign counts 1\n";
const MARKS_VERSION: u32 = 1;
/// The calls that have left the window, at which the file is written anew without them.
const MOST_EXPIRED: usize = 1000;

#[derive(Serialize, Deserialize)]
struct MarksFile {
    version: u32,
    marks: Marks,
}

#[derive(Debug)]
pub struct StoredHistory {
    counts: PathBuf,
    marks: PathBuf,
    lock: RefCell<Option<File>>,
    /// How long a decision itself waits for the lock.
    patience: Duration,
    /// The last wait for the lock was in vain, so there is no other until it has been free.
    is_lock_stuck: Cell<bool>,
    /// The decision that is being made has gone without the lock.
    lacked_lock: Cell<bool>,
    /// The marks of the open sessions. They hold for the run even if they cannot be saved.
    sessions: RefCell<BTreeMap<String, Marks>>,
    /// A call could not be counted, so no count can be trusted.
    has_lost_count: Cell<bool>,
}

impl StoredHistory {
    pub fn of(home: &Home, patience: Duration) -> Self {
        let (lock, is_lock_stuck, lacked_lock, sessions, has_lost_count) = Default::default();
        let [counts, marks] = ["counts", "marks"].map(|name| home.state_dir().join(name));
        Self { counts, marks, lock, patience, is_lock_stuck, lacked_lock, sessions, has_lost_count }
    }

    pub fn begin_decision(&self) {
        self.lacked_lock.set(false);
    }

    /// Whether the decision has gone without the lock, and a wait for it may help.
    pub fn lacked_lock(&self) -> bool {
        self.lacked_lock.get() && !self.is_lock_stuck()
    }

    pub fn is_lock_stuck(&self) -> bool {
        self.is_lock_stuck.get()
    }

    /// Waits for the lock on whichever thread calls it. What it returns goes to [`Self::adopt_lock`].
    pub fn lock_waiter(&self) -> impl FnOnce() -> io::Result<File> + Send + use<> {
        let counts = self.counts.clone();
        move || files::lock_folder(&counts, files::LOCK_PATIENCE)
    }

    pub fn adopt_lock(&self, lock: io::Result<File>) {
        self.is_lock_stuck.set(lock.is_err());
        self.lock.replace(lock.ok());
    }

    /// Lets other proxies count again.
    pub fn end_decisions(&self) {
        self.lock.take();
    }

    pub fn close_session(&self, session: &str) {
        self.sessions.borrow_mut().remove(session);
    }

    fn hold_lock(&self) -> io::Result<()> {
        if self.lock.borrow().is_some() {
            return Ok(());
        }
        let patience = if self.is_lock_stuck() { Duration::ZERO } else { self.patience };
        let locked = files::lock_folder(&self.counts, patience);
        self.lacked_lock.set(locked.is_err());
        if locked.is_ok() || !patience.is_zero() {
            self.is_lock_stuck.set(locked.is_err());
        }
        self.lock.replace(Some(locked?));
        Ok(())
    }

    fn read_runs(&self, counter: &Counter) -> io::Result<usize> {
        let path = self.counts.join(&counter.key);
        let text = read_if_there(&path)?
            .filter(|text| !text.is_empty())
            .unwrap_or_else(|| COUNTS_HEADING.to_owned());
        let lines = text.strip_prefix(COUNTS_HEADING).ok_or(io::ErrorKind::InvalidData)?.lines();
        let start = Timestamp::now().as_millisecond() - counter.window.as_millis() as i64;
        let (recent, expired): (Vec<_>, Vec<_>) =
            lines.partition(|line| line.parse().is_ok_and(|time: i64| time > start));
        if expired.len() >= MOST_EXPIRED && self.lock.borrow().is_some() {
            Draft::new(
                &path,
                recent.iter().fold(COUNTS_HEADING.to_owned(), |text, line| text + line + "\n"),
            )?
            .replace()?;
        }
        Ok(recent.len())
    }

    /// It needs no lock, since appending a line is one step.
    fn add_run(&self, counter: &Counter) -> io::Result<()> {
        let mut file = File::options().append(true).create(true).open(self.counts.join(&counter.key))?;
        let heading = if file.metadata()?.len() == 0 { COUNTS_HEADING } else { "" };
        file.write_all(format!("{heading}{}\n", Timestamp::now().as_millisecond()).as_bytes())
    }

    fn marks_file(&self, session: &str) -> PathBuf {
        self.marks.join(digest(session) + ".toml")
    }

    fn saved_marks(&self, session: &str) -> Option<Marks> {
        let Some(text) = read_if_there(&self.marks_file(session)).ok()? else { return Some(Marks::new()) };
        toml::from_str::<MarksFile>(&text)
            .ok()
            .filter(|file| file.version == MARKS_VERSION)
            .map(|file| file.marks)
    }

    fn add_marks(&self, actor: &Actor, added: Marks) -> Option<Marks> {
        let mut marks = added;
        marks.extend(self.sessions.borrow().get(&actor.session).cloned().unwrap_or_default());
        // Another proxy may serve the same session, and a fork starts with what its origin had.
        let saved = actor.is_lasting.then(|| self.saved_marks(&actor.session));
        let origin =
            actor.forked_from.as_ref().filter(|_| !self.sessions.borrow().contains_key(&actor.session));
        let inherited = origin.map(|session| self.saved_marks(session));
        let is_readable = [&saved, &inherited].iter().all(|marks| !matches!(marks, Some(None)));
        marks.extend(inherited.into_iter().chain(saved.clone()).flatten().flatten());
        self.sessions.borrow_mut().insert(actor.session.clone(), marks.clone());
        if saved.flatten().is_some_and(|saved| saved != marks) {
            let text = toml::to_string(&MarksFile { version: MARKS_VERSION, marks: marks.clone() }).ok()?;
            Draft::new(&self.marks_file(&actor.session), text).and_then(Draft::replace).ok()?;
        }
        is_readable.then_some(marks)
    }
}

fn read_if_there(path: &Path) -> io::Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

impl History for StoredHistory {
    fn runs(&self, counter: &Counter, limit: usize) -> Option<usize> {
        let is_locked = self.hold_lock().is_ok();
        if self.has_lost_count.get() || !is_locked && !self.is_lock_stuck() {
            return None;
        }
        self.read_runs(counter).ok().filter(|runs| is_locked || *runs >= limit)
    }

    fn marks(&self, actor: &Actor) -> Option<Marks> {
        self.add_marks(actor, Marks::new())
    }

    fn note(&self, actor: &Actor, trace: &Trace, call: &str) {
        if !trace.counters.is_empty() {
            let added = files::create_private_folder(&self.counts)
                .and_then(|()| trace.counters.iter().try_for_each(|own| self.add_run(own)));
            self.has_lost_count.set(added.is_err());
        }
        if !trace.marks.is_empty() || actor.forked_from.is_some() {
            self.add_marks(
                actor,
                trace.marks.iter().map(|pattern| (pattern.clone(), call.to_owned())).collect(),
            );
        }
    }
}
