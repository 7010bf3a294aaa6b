//! Finds the few rules that could match a text, in time that does not grow with the number of rules.

use std::sync::{Arc, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use rustc_hash::{FxHashMap, FxHashSet};

/// Longer keys make the automaton larger and hardly more selective.
const LONGEST_KEY: usize = 32;
/// Up to this many patterns that join an indexed table get an index of their own.
const MOST_ADDED: usize = 256;

/// A pattern that can match only texts that contain certain pieces.
pub(super) trait Keyed {
    fn essentials(&self) -> Vec<String>;
}

/// Patterns, each with the number of its rule.
#[derive(Debug, Clone)]
pub(super) struct Table<P> {
    entries: Vec<(usize, P)>,
    /// Built on first use, so a run pays only for the kinds of call that it sees.
    index: OnceLock<Arc<Index>>,
    /// For the entries that came after `index` was built.
    added: OnceLock<Arc<Index>>,
}

/// Each pattern is filed under the piece that it shares with the fewest others.
#[derive(Debug)]
struct Index {
    /// How many entries the table had.
    end: usize,
    keys: Option<AhoCorasick>,
    filed: Vec<Vec<usize>>,
    keyless: Vec<usize>,
}

impl<P> Default for Table<P> {
    fn default() -> Self {
        Self { entries: Vec::new(), index: OnceLock::new(), added: OnceLock::new() }
    }
}

impl<P: Keyed> Table<P> {
    pub(super) fn push(&mut self, rule: usize, pattern: P) {
        self.entries.push((rule, pattern));
        self.added.take();
        if self.index.get().is_some_and(|index| self.entries.len() - index.end > MOST_ADDED) {
            self.index.take();
        }
    }

    pub(super) fn entries(&self) -> &[(usize, P)] {
        &self.entries
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The patterns whose key is in `text`, in any letter case, from the strongest layer down.
    pub(super) fn candidates(&self, text: &str) -> impl Iterator<Item = (usize, &P)> + use<'_, P> {
        let mut positions = Vec::new();
        if !self.is_empty() {
            let index = self.index.get_or_init(|| self.build(0));
            positions = index.find(text);
            if index.end < self.entries.len() {
                positions.extend(self.added.get_or_init(|| self.build(index.end)).find(text));
            }
        }
        positions
            .into_iter()
            .filter_map(|position| self.entries.get(position))
            .map(|(rule, pattern)| (*rule, pattern))
    }

    fn build(&self, start: usize) -> Arc<Index> {
        let key = |piece: String| {
            let mut key = piece.to_lowercase();
            key.truncate(key.floor_char_boundary(LONGEST_KEY));
            key
        };
        let pieces: Vec<Vec<String>> = self.entries[start..]
            .iter()
            .map(|(_, pattern)| pattern.essentials().into_iter().map(key).collect())
            .collect();
        let mut uses = FxHashMap::<&str, usize>::default();
        pieces.iter().flatten().for_each(|piece| *uses.entry(piece).or_default() += 1);

        let mut files = FxHashMap::<&str, Vec<usize>>::default();
        for (position, own) in (start..).zip(&pieces) {
            // A letter or two is found in almost any text, however few rules hold it.
            let cost =
                |piece: &&String| (piece.len() < 2, uses.get(piece.as_str()), std::cmp::Reverse(piece.len()));
            let rarest = own.iter().filter(|piece| !piece.is_empty()).min_by_key(cost);
            files.entry(rarest.map_or("", String::as_str)).or_default().push(position);
        }
        let keyless = files.remove("").unwrap_or_default();
        let (keys, filed): (Vec<&str>, Vec<Vec<usize>>) = files.into_iter().unzip();
        let mut builder = AhoCorasick::builder();
        builder.kind(Some(AhoCorasickKind::ContiguousNFA)).ascii_case_insensitive(true).prefilter(false);
        let end = self.entries.len();
        Arc::new(match builder.build(keys) {
            Ok(keys) => Index { end, keys: Some(keys), filed, keyless },
            // Too many keys for one automaton: slower, but no rule is missed.
            Err(_) => Index { end, keys: None, filed: Vec::new(), keyless: (start..end).collect() },
        })
    }
}

impl Index {
    fn find(&self, text: &str) -> Vec<usize> {
        let mut positions = self.keyless.clone();
        let folded = (!text.is_ascii()).then(|| text.to_lowercase());
        let mut seen = FxHashSet::default();
        for found in
            self.keys.iter().flat_map(|keys| keys.find_overlapping_iter(folded.as_deref().unwrap_or(text)))
        {
            if seen.insert(found.pattern()) {
                positions.extend(self.filed.get(found.pattern().as_usize()).into_iter().flatten());
            }
        }
        positions.sort_unstable();
        positions
    }
}
