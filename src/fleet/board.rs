//! The questions of several sources in memory, in one order of change. All readers share each entry.

use std::collections::{BTreeMap, VecDeque};

use super::trouble;
use crate::gate::CallId;
use crate::inbox::{InboxError, Record, State};

/// A reader that is more endings behind than this must start again.
const ENDINGS_KEPT: usize = 20_000;

type Key = (CallId, String, String);

#[derive(Default)]
pub(super) struct Board {
    revision: i64,
    records: BTreeMap<i64, Record>,
    revisions: BTreeMap<Key, i64>,
    endings: VecDeque<i64>,
    /// The revision of the last ending that was dropped.
    forgotten: i64,
}

fn key(record: &Record) -> Key {
    (record.id, record.run.clone(), record.likeness.clone())
}

impl Board {
    pub(super) fn put(&mut self, record: Record) {
        self.revision += 1;
        if let Some(earlier) = self.revisions.insert(key(&record), self.revision) {
            self.records.remove(&earlier);
        }
        if matches!(record.state, State::Ended(_)) {
            self.endings.push_back(self.revision);
        }
        self.records.insert(self.revision, Record { revision: self.revision, ..record });
        if self.endings.len() > ENDINGS_KEPT
            && let Some(oldest) = self.endings.pop_front().and_then(|oldest| self.records.remove(&oldest))
        {
            self.revisions.remove(&key(&oldest));
            self.forgotten = oldest.revision;
        }
    }

    /// As [`crate::inbox::Store::since`].
    pub(super) fn since(&self, revision: Option<i64>) -> Result<Vec<Record>, InboxError> {
        if revision.is_some_and(|revision| revision < self.forgotten) {
            return Err(trouble("this reader has fallen too far behind, and must start again"));
        }
        let later = self.records.range(revision.unwrap_or_default() + 1..).map(|(_, record)| record);
        let is_wanted = |record: &&Record| {
            revision.is_some()
                || matches!(record.state, State::Waiting(_))
                || record.revision == self.revision
        };
        Ok(later.filter(is_wanted).cloned().collect())
    }

    /// As [`crate::inbox::Store::find`].
    pub(super) fn find(&self, id: CallId) -> Vec<Record> {
        let same =
            self.revisions.range((id, String::new(), String::new())..).take_while(|(key, _)| key.0 == id);
        let mut found: Vec<_> =
            same.filter_map(|(_, revision)| self.records.get(revision)).cloned().collect();
        found.sort_by_key(|record| record.revision);
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gate::Ending;

    #[test]
    fn a_reader_that_would_miss_an_ending_is_told_so() {
        let (mut board, id) =
            (Board::default(), "perm_01900000-0000-7000-8000-000000000000".parse().unwrap());
        for run in 0..ENDINGS_KEPT + 2 {
            let state = State::Ended(Ending::Denied);
            board.put(Record { id, run: run.to_string(), revision: 0, likeness: String::new(), state });
        }
        assert!(board.since(Some(1)).is_err());
        assert_eq!(board.since(Some(2)).unwrap().len(), ENDINGS_KEPT);
        assert_eq!(board.since(None).unwrap().len(), 1);
    }
}
