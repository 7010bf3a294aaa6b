//! When to stay awake for the next message, which can come sooner than a sleeping process is woken.

use std::time::Duration;

use tokio::time::Instant;

/// The longest that the proxy stays awake with nothing to do.
const BRIEF: Duration = Duration::from_millis(1);
/// Staying awake can hold up a peer on the same core, so one long wait ends it for this many.
const BRIEF_WAITS_NEEDED: u8 = 8;

#[derive(Debug, Default)]
pub(super) struct Vigil {
    waiting_since: Option<Instant>,
    /// How many of the latest waits in a row were brief.
    brief_waits: u8,
}

impl Vigil {
    /// There is nothing to do. Returns whether to look again without sleeping.
    pub(super) fn stays_awake(&mut self, now: Instant) -> bool {
        let since = *self.waiting_since.get_or_insert(now);
        self.brief_waits >= BRIEF_WAITS_NEEDED && now - since < BRIEF
    }

    /// There was something to do again.
    pub(super) fn end_wait(&mut self, now: Instant) {
        if let Some(since) = self.waiting_since.take() {
            self.brief_waits = if now - since < BRIEF { self.brief_waits.saturating_add(1) } else { 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUICK: Duration = Duration::from_micros(50);

    /// Whether the proxy was awake when each of these messages came.
    fn awake_for(waits: impl IntoIterator<Item = Duration>) -> Vec<bool> {
        let (mut vigil, mut now) = (Vigil::default(), Instant::now());
        let wait = |length| {
            vigil.stays_awake(now);
            now += length;
            let is_awake = vigil.stays_awake(now);
            vigil.end_wait(now);
            is_awake
        };
        waits.into_iter().map(wait).collect()
    }

    #[test]
    fn only_a_run_of_quick_messages_keeps_the_proxy_awake() {
        assert_eq!(awake_for([QUICK; 10]), [[false; 8].as_slice(), &[true; 2]].concat());
        assert_eq!(awake_for([BRIEF; 10]), [false; 10]);
    }

    #[test]
    fn one_long_wait_sends_it_back_to_sleep() {
        let awake = awake_for([[QUICK; 9].as_slice(), &[BRIEF], &[QUICK; 9]].concat());
        assert_eq!(awake[8..], [[true].as_slice(), &[false; 9], &[true]].concat());
    }
}
