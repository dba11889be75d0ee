//! How long to wait for a peer that does not answer, and what excuses it.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A connection needs the peer's processor, so it gets this long however short the timeout is.
const CONNECTING_MIN: Duration = Duration::from_secs(10);

/// When a provider gives a peer up.
#[derive(Clone)]
pub struct PeerTimeout {
    /// How long the network may stay silent (`FARSIDE_LINK_TIMEOUT`).
    pub duration: Duration,
    /// Whether a rank's machine answers for it while its process does not. It is called under an
    /// endpoint's lock and never waits: it answers from the probes that earlier calls have started.
    pub is_suspended: Arc<dyn Fn(usize) -> bool + Send + Sync>,
}

/// A peer's failure, so far, to answer.
#[derive(Clone, Copy)]
pub(crate) struct Unanswered {
    looked: Instant,
    was_unexcused: bool,
}

impl Unanswered {
    pub(crate) fn since(now: Instant) -> Self {
        Self { looked: now, was_unexcused: false }
    }
}

impl PeerTimeout {
    /// How long a peer that runs may take to accept a connection.
    pub(crate) fn for_connecting(&self) -> Duration {
        self.duration.max(CONNECTING_MIN)
    }

    /// Whether to give `rank` up. It takes two looks, since at one either end may have just resumed.
    pub(crate) fn has_expired(
        &self,
        rank: usize,
        unanswered: &mut Unanswered,
        now: Instant,
    ) -> bool {
        if now - unanswered.looked < self.for_connecting() / 2 {
            return false;
        }
        let is_unexcused = !(self.is_suspended)(rank);
        unanswered.looked = now;
        std::mem::replace(&mut unanswered.was_unexcused, is_unexcused) && is_unexcused
    }
}

impl Default for PeerTimeout {
    fn default() -> Self {
        Self { duration: Duration::from_secs(30), is_suspended: Arc::new(|_| false) }
    }
}

impl fmt::Debug for PeerTimeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.duration.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rank_that_is_not_suspended_is_given_up_and_not_at_the_first_look() {
        let peer_timeout =
            PeerTimeout { is_suspended: Arc::new(|rank| rank == 1), ..PeerTimeout::default() };
        let start = Instant::now();
        let looks = |rank| {
            let mut unanswered = Unanswered::since(start);
            [1, 3600, 3601, 3615].map(|seconds| {
                peer_timeout.has_expired(
                    rank,
                    &mut unanswered,
                    start + Duration::from_secs(seconds),
                )
            })
        };
        assert_eq!([0, 1].map(looks), [[false, false, false, true], [false; 4]]);
    }
}
