//! A map that knows which of its values is due next, without looking at each.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use jiff::Timestamp;

pub(crate) trait HasDeadline {
    fn next_deadline(&self) -> Option<Timestamp>;
}

/// It is read as a `BTreeMap`.
#[derive(Debug)]
pub(crate) struct DeadlineMap<K, V> {
    values: BTreeMap<K, V>,
    /// Those of all values but the `changing` one.
    deadlines: BTreeSet<(Timestamp, K)>,
    /// The value that was last lent out to be changed. Its deadline is filed when the next one is.
    changing: Option<K>,
}

impl<K, V> Default for DeadlineMap<K, V> {
    fn default() -> Self {
        Self { values: BTreeMap::new(), deadlines: BTreeSet::new(), changing: None }
    }
}

impl<K, V> Deref for DeadlineMap<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.values
    }
}

impl<K: Ord + Copy, V: HasDeadline> DeadlineMap<K, V> {
    pub(crate) fn insert(&mut self, key: K, value: V) {
        self.begin_change(key);
        self.values.insert(key, value);
    }

    pub(crate) fn remove(&mut self, key: &K) -> Option<V> {
        self.begin_change(*key);
        self.values.remove(key)
    }

    pub(crate) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.begin_change(*key);
        self.values.get_mut(key)
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        let first = self.deadlines.first().copied().into_iter().chain(self.deadline_of(self.changing)).min();
        first.map(|(deadline, _)| deadline)
    }

    /// In the order of the keys.
    pub(crate) fn due(&self, now: Timestamp) -> Vec<K> {
        let is_due = |(deadline, _): &(Timestamp, K)| *deadline <= now;
        let filed = self.deadlines.iter().copied().take_while(is_due);
        let mut keys: Vec<_> =
            filed.chain(self.deadline_of(self.changing).filter(is_due)).map(|(_, key)| key).collect();
        keys.sort_unstable();
        keys
    }

    fn begin_change(&mut self, key: K) {
        if self.changing != Some(key) {
            self.deadlines.extend(self.deadline_of(self.changing));
            if let Some(filed) = self.deadline_of(Some(key)) {
                self.deadlines.remove(&filed);
            }
            self.changing = Some(key);
        }
    }

    fn deadline_of(&self, key: Option<K>) -> Option<(Timestamp, K)> {
        self.values.get(&key?)?.next_deadline().zip(key)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    impl HasDeadline for Option<i64> {
        fn next_deadline(&self) -> Option<Timestamp> {
            self.map(|second| Timestamp::constant(second, 0))
        }
    }

    proptest! {
        #![proptest_config(countersign_policy::seeded_cases(256))]

        #[test]
        fn it_agrees_with_a_look_at_every_value(
            steps in prop::collection::vec((0..3, 0_u8..5, prop::option::of(0_i64..9)), 0..40),
        ) {
            let (mut map, now) = (DeadlineMap::default(), Timestamp::constant(4, 0));
            for (step, key, value) in steps {
                match step {
                    0 => map.insert(key, value),
                    1 => drop(map.remove(&key)),
                    _ => map.get_mut(&key).into_iter().for_each(|old| *old = value),
                }
                prop_assert_eq!(map.next_deadline(), map.values().filter_map(HasDeadline::next_deadline).min());
                let due = map.iter().filter(|(_, value)| value.is_some_and(|second| second <= 4));
                prop_assert_eq!(map.due(now), due.map(|(key, _)| *key).collect::<Vec<_>>());
            }
        }
    }
}
