//! One try at a decision. None may hold up the loop, so the disk cuts short whatever takes long.

use std::fmt::{self, Display};

use crate::vocabulary::CallId;
use countersign_policy::action::{Disk, Facts, RecordingDisk};

/// After this many searches in a row, a call is decided on what is known. One is enough, unless the policy changes meanwhile.
pub(crate) const MOST_SEARCHES_IN_A_ROW: u8 = 3;

/// A call's tries so far.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Attempts {
    made: u32,
    searches_in_a_row: u8,
    is_searching: bool,
}

impl Attempts {
    pub(super) fn begin<'a>(&mut self, id: CallId, disk: &'a dyn Disk) -> Attempt<'a> {
        disk.begin_decision(&id);
        let name = Name { id, earlier: self.made };
        self.made = self.made.saturating_add(1);
        let searches_before = std::mem::take(&mut self.searches_in_a_row);
        Attempt { disk: RecordingDisk::new(disk), real_disk: disk, name, searches_before }
    }

    pub(super) fn is_first(self) -> bool {
        self.made == 0
    }

    pub(super) fn is_searching(self) -> bool {
        self.is_searching
    }

    pub(super) fn search_started(&mut self, after: &Attempt) {
        (self.is_searching, self.searches_in_a_row) = (true, after.searches_before + 1);
    }

    pub(super) fn search_ended(&mut self) {
        self.is_searching = false;
    }
}

/// Tells a replay which of a call's tries was cut short, since one input may lead to several.
struct Name {
    id: CallId,
    earlier: u32,
}

impl Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.earlier {
            0 => self.id.fmt(formatter),
            earlier => write!(formatter, "{}/{earlier}", self.id),
        }
    }
}

pub(super) struct Attempt<'a> {
    pub(super) disk: RecordingDisk<'a>,
    real_disk: &'a dyn Disk,
    name: Name,
    searches_before: u8,
}

impl Attempt<'_> {
    /// What `decide` gives, unless that needs a search first.
    pub(super) fn run<T>(&self, decide: impl FnOnce(&dyn Disk) -> T) -> Option<T> {
        // A replay knows beforehand, and so asks nothing that the journal has no answer to.
        (!self.needs_search()).then(|| decide(&self.disk)).filter(|_| !self.needs_search())
    }

    pub(super) fn needs_search(&self) -> bool {
        self.searches_before < MOST_SEARCHES_IN_A_ROW && self.real_disk.was_cut_short(&self.name)
    }

    /// What the journal keeps of a try that was cut short.
    pub(super) fn as_cut_short(&self) -> Box<Facts> {
        Box::new(Facts::cut_short(&self.name))
    }
}
