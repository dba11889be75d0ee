//! Whether a thread of the program is polling a worker's endpoints, so that no other need do so.

use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};

const AWAY: u8 = 0;
const RECENT: u8 = 1;
/// One poll can take longer than a look's interval, as when it hands megabytes to a socket.
const POLLING: u8 = 2;

/// Only a guess, which orders nothing.
#[derive(Default)]
pub(super) struct Presence(AtomicU8, AtomicU32);

impl Presence {
    #[inline(always)]
    pub(super) fn during<T>(&self, poll: impl FnOnce() -> T) -> T {
        self.0.store(POLLING, Ordering::Relaxed);
        let outcome = poll();
        self.0.store(RECENT, Ordering::Relaxed);
        outcome
    }

    /// Counts a turn of another library's wait. Racing threads may lose some.
    pub(super) fn count_turn(&self) -> u32 {
        let turns = self.1.load(Ordering::Relaxed).wrapping_add(1);
        self.1.store(turns, Ordering::Relaxed);
        turns
    }

    /// Whether a thread has polled since the last [`look`](Self::look).
    pub(super) fn is_fresh(&self) -> bool {
        self.0.load(Ordering::Relaxed) != AWAY
    }

    /// The same, and begins a new interval.
    pub(super) fn look(&self) -> bool {
        self.0.compare_exchange(RECENT, AWAY, Ordering::Relaxed, Ordering::Relaxed) != Err(AWAY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_poll_counts_for_as_long_as_it_lasts_and_for_one_look_more() {
        let presence = Presence::default();
        let looks = || [presence.look(), presence.look()];
        assert_eq!(
            [looks(), presence.during(looks), looks()],
            [[false; 2], [true; 2], [true, false]]
        );
    }
}
