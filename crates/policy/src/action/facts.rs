//! What a decision learned from the disk, kept so that it can be made again without one.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Actor, Call, Counter, Disk, FileKind, History, Marks, Trace, Walk, WalkResult};
use crate::secrets::Carried;

/// The recorded answers of a disk.
///
/// It is a [`Disk`] itself. To a question that was not recorded, as in a journal of an earlier version, it answers
/// with a guess, usually that nothing is there. [`Facts::missed`] then tells the caller so.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Facts {
    /// Paths that resolve to themselves.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    direct: BTreeSet<PathBuf>,
    /// Paths that resolve to others.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    links: BTreeMap<PathBuf, PathBuf>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    kinds: BTreeMap<PathBuf, FileKind>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    globs: BTreeMap<PathBuf, Option<Vec<PathBuf>>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    walks: Vec<RecordedWalk>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    exposed: BTreeSet<PathBuf>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    handoffs: BTreeMap<String, String>,
    /// By the id of the call.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    carried: BTreeMap<String, Carried>,
    /// How many calls each `over` rule had counted, by the counter's key.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    runs: BTreeMap<String, Answers<Option<usize>>>,
    /// The earlier calls of the session that `after` lists name, by the session.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    marks: BTreeMap<String, Answers<Option<Marks>>>,
    /// The decisions that were put off, since their answers would have taken too long: a call's id, and after a `/` how
    /// many decisions about it came before.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    cut_short: BTreeSet<String>,
    #[serde(skip)]
    missed: OnceLock<()>,
}

/// The answers to a question that each decision may change for the next, in the order in which they were given.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
struct Answers<T> {
    all: Vec<T>,
    #[serde(skip)]
    given: AtomicUsize,
}

impl<T: Clone> Answers<T> {
    fn of(all: Vec<T>) -> Self {
        Self { all, given: AtomicUsize::new(0) }
    }

    fn next(&self) -> Option<T> {
        self.all.get(self.given.fetch_add(1, Ordering::Relaxed)).or(self.all.last()).cloned()
    }

    fn append(own: &mut BTreeMap<String, Self>, later: BTreeMap<String, Self>) {
        for (key, answers) in later {
            own.entry(key).or_insert_with(|| Self::of(Vec::new())).all.extend(answers.all);
        }
    }

    /// The one answer of a decision, which `ask` gives the first time.
    fn once(own: &mut BTreeMap<String, Self>, key: &str, ask: impl FnOnce() -> T) -> Option<T> {
        own.entry(key.to_owned()).or_insert_with(|| Self::of(vec![ask()])).all.first().cloned()
    }
}

impl<T: Clone> Clone for Answers<T> {
    fn clone(&self) -> Self {
        Self::of(self.all.clone())
    }
}

impl<T: PartialEq> PartialEq for Answers<T> {
    fn eq(&self, other: &Self) -> bool {
        self.all == other.all
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Walked")]
struct RecordedWalk {
    root: PathBuf,
    walk: Walk,
    question: String,
    answer: WalkResult,
}

impl Facts {
    /// All that a replay needs to know of a decision that was put off.
    pub fn cut_short(decision: &dyn Display) -> Self {
        Self { cut_short: BTreeSet::from([decision.to_string()]), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.direct.is_empty()
            && self.links.is_empty()
            && self.kinds.is_empty()
            && self.globs.is_empty()
            && self.walks.is_empty()
            && self.exposed.is_empty()
            && self.handoffs.is_empty()
            && self.carried.is_empty()
            && self.runs.is_empty()
            && self.marks.is_empty()
            && self.cut_short.is_empty()
    }

    pub fn has_counts(&self) -> bool {
        !self.runs.is_empty()
    }

    /// Whether it was asked something that it does not hold.
    pub fn missed(&self) -> bool {
        self.missed.get().is_some()
    }

    /// Adds what another decision learned. Where the two disagree, this one's answer stays.
    pub fn merge(&mut self, other: &Self) {
        let other = other.clone();
        self.direct.extend(other.direct.into_iter().filter(|path| !self.links.contains_key(path)));
        self.links = other.links.into_iter().chain(std::mem::take(&mut self.links)).collect();
        self.kinds = other.kinds.into_iter().chain(std::mem::take(&mut self.kinds)).collect();
        self.globs = other.globs.into_iter().chain(std::mem::take(&mut self.globs)).collect();
        self.walks.extend(other.walks);
        self.exposed.extend(other.exposed);
        self.handoffs.extend(other.handoffs);
        self.carried.extend(other.carried);
        self.cut_short.extend(other.cut_short);
        Answers::append(&mut self.runs, other.runs);
        Answers::append(&mut self.marks, other.marks);
    }

    fn miss<T>(&self, guess: T) -> T {
        self.missed.get_or_init(|| ());
        guess
    }

    fn resolved(&self, path: &Path) -> Option<PathBuf> {
        self.direct.get(path).or_else(|| self.links.get(path)).cloned()
    }

    pub fn globbed(&self, pattern: &Path) -> Option<Option<Vec<PathBuf>>> {
        self.globs.get(pattern).cloned()
    }

    pub fn reached(&self, root: &Path, walk: &Walk, question: &str) -> Option<WalkResult> {
        let is_same =
            |known: &&RecordedWalk| known.root == root && known.walk == *walk && known.question == question;
        self.walks.iter().find(is_same).map(|known| known.answer.clone())
    }
}

impl Disk for Facts {
    fn resolve(&self, path: &Path) -> PathBuf {
        self.resolved(path).unwrap_or_else(|| self.miss(super::normalize(path)))
    }

    fn kind(&self, path: &Path) -> FileKind {
        self.kinds.get(path).copied().unwrap_or_else(|| self.miss(FileKind::Missing))
    }

    fn glob(&self, pattern: &Path) -> Option<Vec<PathBuf>> {
        self.globbed(pattern).unwrap_or_else(|| self.miss(Some(Vec::new())))
    }

    fn reach(
        &self,
        root: &Path,
        walk: &Walk,
        question: &str,
        wanted: &dyn Fn(&Path, bool) -> bool,
    ) -> WalkResult {
        self.reached(root, walk, question).unwrap_or_else(|| {
            // An earlier version may have walked the same place in another way. What it found is the best guess.
            let holds = |known: &&RecordedWalk| match &known.answer {
                WalkResult::Found(path) => path.starts_with(root) && wanted(path, false),
                WalkResult::TooLarge => known.root == root && known.question == question,
                WalkResult::Nothing => false,
            };
            self.miss(self.walks.iter().find(holds).map_or(WalkResult::Nothing, |known| known.answer.clone()))
        })
    }

    fn was_cut_short(&self, decision: &dyn Display) -> bool {
        !self.cut_short.is_empty() && self.cut_short.contains(&decision.to_string())
    }

    fn is_exposed(&self, path: &Path) -> bool {
        self.exposed.contains(path)
    }

    fn history(&self) -> &dyn History {
        self
    }

    fn take_handoff(&self, key: &str) -> Option<String> {
        self.handoffs.get(key).cloned()
    }

    fn carried_by(&self, id: &dyn Display, _: &Call) -> Option<Carried> {
        (!self.carried.is_empty()).then(|| self.carried.get(&id.to_string()).cloned())?
    }
}

impl History for Facts {
    fn runs(&self, counter: &Counter, _: usize) -> Option<usize> {
        self.runs.get(&counter.key).and_then(Answers::next).unwrap_or(Some(0))
    }

    fn marks(&self, actor: &Actor) -> Option<Marks> {
        self.marks.get(&actor.session).and_then(Answers::next).unwrap_or_else(|| Some(Marks::new()))
    }
}

/// A [`Disk`] that notes its answers. Each question is put once, so a decision sees one state of the disk.
pub struct RecordingDisk<'a> {
    disk: &'a dyn Disk,
    facts: RefCell<Facts>,
}

impl<'a> RecordingDisk<'a> {
    pub fn new(disk: &'a dyn Disk) -> Self {
        Self { disk, facts: RefCell::default() }
    }

    pub fn facts(&self) -> Facts {
        self.facts.borrow().clone()
    }

    pub fn take_facts(&self) -> Facts {
        self.facts.take()
    }
}

impl Disk for RecordingDisk<'_> {
    fn resolve(&self, path: &Path) -> PathBuf {
        let mut facts = self.facts.borrow_mut();
        facts.resolved(path).unwrap_or_else(|| {
            let resolved = self.disk.resolve(path);
            if resolved == path {
                facts.direct.insert(resolved.clone());
            } else {
                facts.links.insert(path.to_owned(), resolved.clone());
            }
            resolved
        })
    }

    fn kind(&self, path: &Path) -> FileKind {
        *self.facts.borrow_mut().kinds.entry(path.to_owned()).or_insert_with(|| self.disk.kind(path))
    }

    fn glob(&self, pattern: &Path) -> Option<Vec<PathBuf>> {
        self.facts
            .borrow_mut()
            .globs
            .entry(pattern.to_owned())
            .or_insert_with(|| self.disk.glob(pattern))
            .clone()
    }

    fn reach(
        &self,
        root: &Path,
        walk: &Walk,
        question: &str,
        wanted: &dyn Fn(&Path, bool) -> bool,
    ) -> WalkResult {
        if let Some(answer) = self.facts.borrow().reached(root, walk, question) {
            return answer;
        }
        let answer = self.disk.reach(root, walk, question, wanted);
        let (root, walk, question) = (root.to_owned(), walk.clone(), question.to_owned());
        self.facts.borrow_mut().walks.push(RecordedWalk { root, walk, question, answer: answer.clone() });
        answer
    }

    fn is_exposed(&self, path: &Path) -> bool {
        let is_exposed = self.disk.is_exposed(path);
        self.facts.borrow_mut().exposed.extend(is_exposed.then(|| path.to_owned()));
        is_exposed
    }

    fn history(&self) -> &dyn History {
        self
    }

    fn take_handoff(&self, key: &str) -> Option<String> {
        let id = self.disk.take_handoff(key)?;
        self.facts.borrow_mut().handoffs.insert(key.to_owned(), id.clone());
        Some(id)
    }

    fn carried_by(&self, id: &dyn Display, call: &Call) -> Option<Carried> {
        let carried = self.disk.carried_by(id, call)?;
        self.facts.borrow_mut().carried.insert(id.to_string(), carried.clone());
        Some(carried)
    }
}

impl History for RecordingDisk<'_> {
    fn runs(&self, counter: &Counter, limit: usize) -> Option<usize> {
        let runs = &mut self.facts.borrow_mut().runs;
        let answers = &mut runs.entry(counter.key.clone()).or_insert_with(|| Answers::of(Vec::new())).all;
        // A rule with a lower limit may get the answer that another did not.
        if !matches!(answers.last(), Some(Some(_))) {
            answers.push(self.disk.history().runs(counter, limit));
        }
        *answers.last()?
    }

    fn marks(&self, actor: &Actor) -> Option<Marks> {
        Answers::once(&mut self.facts.borrow_mut().marks, &actor.session, || {
            self.disk.history().marks(actor)
        })?
    }

    fn note(&self, actor: &Actor, trace: &Trace, call: &str) {
        self.disk.history().note(actor, trace, call);
    }
}
