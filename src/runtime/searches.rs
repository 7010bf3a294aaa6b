//! The disk within a decision's budget. What would hold up the loop is searched on another thread.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::{Notice, Notices};
use countersign_policy::action::{Disk, Facts, FileKind, History, RecordingDisk, Walk, WalkResult};
use countersign_policy::policy::Verdict;
use countersign_protocol::vocabulary::{CallId, SearchTask};
use countersign_store::real_disk::LimitedDisk;

const MOST_AT_ONCE: usize = 4;
/// A search is given up this long after its budget has ended, as on a disk that hangs.
const OVERTIME: Duration = Duration::from_secs(6);

/// The end of a search.
pub(super) struct Found {
    pub(super) id: CallId,
    /// `None` if it was given up.
    facts: Option<Facts>,
    /// The lock on the counts of `over` rules, if the decision needs it.
    pub(super) lock: Option<io::Result<File>>,
}

pub(super) struct Searches {
    notices: Notices,
    room: Arc<Semaphore>,
    found: BTreeMap<CallId, Option<Facts>>,
    /// One budget for all that the loop does in one go.
    hurried: LimitedDisk,
    /// The call that is being judged, if it had a search.
    searched: Cell<Option<CallId>>,
    /// The budget of the decision that is being made, unless that is hurried.
    unhurried: RefCell<Option<LimitedDisk>>,
}

impl Searches {
    pub(super) fn new(notices: Notices) -> Self {
        let (found, searched, unhurried) = Default::default();
        let room = Arc::new(Semaphore::new(MOST_AT_ONCE));
        Self { notices, room, found, hurried: LimitedDisk::hurried(), searched, unhurried }
    }

    /// `lock` waits for the lock on the counts, if the decision needs that. The end comes as a [`Notice::Found`].
    pub(super) fn start(
        &self,
        task: SearchTask,
        is_exposed: impl Fn(&Path) -> bool + Send + 'static,
        lock: Option<impl FnOnce() -> io::Result<File> + Send + 'static>,
    ) {
        let (id, notices, room) = (task.id, self.notices.clone(), self.room.clone());
        let deadline = Instant::now() + LimitedDisk::TIME_FOR_ONE_CALL;
        let search = async move {
            let place = room.acquire_owned().await.ok()?;
            let work = move || {
                let (_place, disk) = (place, LimitedDisk::within(deadline - Instant::now()));
                let facts = search(&task, &SearchedDisk { disk, is_exposed, history: &task.known });
                Found { id, facts: Some(facts), lock: lock.map(|wait| wait()) }
            };
            tokio::task::spawn_blocking(work).await.ok()
        };
        tokio::spawn(async move {
            let found = tokio::time::timeout_at(deadline + OVERTIME, search).await.ok().flatten();
            drop(notices.send(Notice::Found(Box::new(found.unwrap_or(Found {
                id,
                facts: None,
                lock: None,
            })))));
        });
    }

    /// Keeps a search's answers, and those of earlier ones whose calls may still be judged again.
    pub(super) fn keep(&mut self, found: Found, is_held: impl Fn(CallId) -> bool) {
        self.found.retain(|id, _| is_held(*id));
        self.found.insert(found.id, found.facts);
    }

    pub(super) fn renew_budget(&mut self) {
        self.hurried = LimitedDisk::hurried();
    }

    pub(super) fn begin_decision(&self, id: &dyn Display, is_hurried: bool) {
        self.searched
            .set((!is_hurried && !self.found.is_empty()).then(|| id.to_string().parse().ok()).flatten());
        let was_given_up = self.searched.get().is_some_and(|id| matches!(self.found.get(&id), Some(None)));
        self.unhurried.replace((!is_hurried && !was_given_up).then(LimitedDisk::for_one_call));
        self.hurried.ran_out().set(false);
    }

    pub(super) fn was_cut_short(&self) -> bool {
        self.hurried.ran_out().get()
    }

    fn facts(&self) -> Option<&Facts> {
        self.found.get(&self.searched.get()?)?.as_ref()
    }

    pub(super) fn glob(&self, pattern: &Path) -> Option<Vec<PathBuf>> {
        let known = self.facts().and_then(|facts| facts.globbed(pattern));
        known.unwrap_or_else(|| self.unhurried.borrow().as_ref().unwrap_or(&self.hurried).glob(pattern))
    }

    pub(super) fn reach(
        &self,
        root: &Path,
        walk: &Walk,
        question: &str,
        wanted: &dyn Fn(&Path, bool) -> bool,
    ) -> WalkResult {
        self.facts().and_then(|facts| facts.reached(root, walk, question)).unwrap_or_else(|| {
            self.unhurried.borrow().as_ref().unwrap_or(&self.hurried).reach(root, walk, question, wanted)
        })
    }
}

/// Asks all that the gate will ask, and keeps the answers.
fn search(SearchTask { case, policy, mode, .. }: &SearchTask, disk: &dyn Disk) -> Facts {
    let disk = RecordingDisk::new(disk);
    let judgement = case.judge(policy, *mode, &disk);
    if judgement.decision.verdict == Verdict::Ask {
        policy.propose(&case.call, &case.context(*mode), &judgement, &disk);
    }
    disk.into_facts()
}

/// What a search sees. It changes nothing.
struct SearchedDisk<'a, F> {
    disk: LimitedDisk,
    is_exposed: F,
    history: &'a dyn History,
}

impl<F: Fn(&Path) -> bool> Disk for SearchedDisk<'_, F> {
    fn resolve(&self, path: &Path) -> PathBuf {
        self.disk.resolve(path)
    }

    fn kind(&self, path: &Path) -> FileKind {
        self.disk.kind(path)
    }

    fn glob(&self, pattern: &Path) -> Option<Vec<PathBuf>> {
        self.disk.glob(pattern)
    }

    fn reach(
        &self,
        root: &Path,
        walk: &Walk,
        question: &str,
        wanted: &dyn Fn(&Path, bool) -> bool,
    ) -> WalkResult {
        self.disk.reach(root, walk, question, wanted)
    }

    fn is_exposed(&self, path: &Path) -> bool {
        (self.is_exposed)(path)
    }

    fn history(&self) -> &dyn History {
        self.history
    }
}
