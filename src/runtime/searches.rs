//! The disk within a decision's budget. What would hold up the loop is searched on another thread.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Display;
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
    facts: Option<Arc<Facts>>,
}

impl Found {
    /// Whether the decision reads the count of an `over` rule, and so needs the lock on those.
    pub(super) fn needs_counts(&self) -> bool {
        self.facts.as_ref().is_some_and(|facts| facts.has_counts())
    }
}

pub(super) struct Searches {
    notices: Notices,
    room: Arc<Semaphore>,
    found: BTreeMap<CallId, Option<Arc<Facts>>>,
    /// One budget for all that the loop does in one go.
    hurried: LimitedDisk,
    /// The call that is being judged, if any call has had a search.
    judged: Cell<Option<CallId>>,
}

impl Searches {
    pub(super) fn new(notices: Notices) -> Self {
        let (found, judged) = Default::default();
        let room = Arc::new(Semaphore::new(MOST_AT_ONCE));
        Self { notices, room, found, hurried: LimitedDisk::hurried(), judged }
    }

    /// The end comes as a [`Notice::Found`].
    pub(super) fn start(&self, task: SearchTask, is_exposed: impl Fn(&Path) -> bool + Send + 'static) {
        let (id, notices, room) = (task.id, self.notices.clone(), self.room.clone());
        let earlier = self.found.get(&id).cloned().flatten().unwrap_or_default();
        let deadline = Instant::now() + LimitedDisk::TIME_FOR_ONE_CALL;
        let search = async move {
            let place = room.acquire_owned().await.ok()?;
            let work = move || {
                let (_place, disk) = (place, LimitedDisk::within(deadline - Instant::now()));
                Arc::new(search(&task, &SearchedDisk { disk, earlier, is_exposed, history: &task.known }))
            };
            tokio::task::spawn_blocking(work).await.ok()
        };
        tokio::spawn(async move {
            let facts = tokio::time::timeout_at(deadline + OVERTIME, search).await.ok().flatten();
            drop(notices.send(Notice::Found(Found { id, facts })));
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

    pub(super) fn begin_decision(&self, id: &dyn Display) {
        self.judged.set((!self.found.is_empty()).then(|| id.to_string().parse().ok()).flatten());
        self.hurried.ran_out().set(false);
    }

    /// A search that was given up is not tried again.
    pub(super) fn was_cut_short(&self) -> bool {
        self.hurried.ran_out().get()
            && !matches!(self.judged.get().and_then(|id| self.found.get(&id)), Some(None))
    }

    fn facts(&self) -> Option<&Facts> {
        self.found.get(&self.judged.get()?)?.as_deref()
    }

    pub(super) fn glob(&self, pattern: &Path) -> Option<Vec<PathBuf>> {
        let known = self.facts().and_then(|facts| facts.globbed(pattern));
        known.unwrap_or_else(|| self.hurried.glob(pattern))
    }

    pub(super) fn reach(
        &self,
        root: &Path,
        walk: &Walk,
        question: &str,
        wanted: &dyn Fn(&Path, bool) -> bool,
    ) -> WalkResult {
        self.facts()
            .and_then(|facts| facts.reached(root, walk, question))
            .unwrap_or_else(|| self.hurried.reach(root, walk, question, wanted))
    }
}

/// Asks all that the gate will ask, and keeps the answers.
fn search(SearchTask { case, policies, mode, .. }: &SearchTask, disk: &dyn Disk) -> Facts {
    let disk = RecordingDisk::new(disk);
    for policy in policies {
        let judgement = case.judge(policy, *mode, &disk);
        if judgement.decision.verdict == Verdict::Ask {
            policy.propose(&case.call, &case.context(*mode), &judgement, &disk);
        }
    }
    disk.take_facts()
}

/// What a search sees. It changes nothing.
struct SearchedDisk<'a, F> {
    disk: LimitedDisk,
    /// The answers of the call's last search, which are not paid for again.
    earlier: Arc<Facts>,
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
        self.earlier.globbed(pattern).unwrap_or_else(|| self.disk.glob(pattern))
    }

    fn reach(
        &self,
        root: &Path,
        walk: &Walk,
        question: &str,
        wanted: &dyn Fn(&Path, bool) -> bool,
    ) -> WalkResult {
        self.earlier
            .reached(root, walk, question)
            .unwrap_or_else(|| self.disk.reach(root, walk, question, wanted))
    }

    fn is_exposed(&self, path: &Path) -> bool {
        (self.is_exposed)(path)
    }

    fn history(&self) -> &dyn History {
        self.history
    }
}
