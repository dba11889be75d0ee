//! Tells a rank that is stopped from one that cannot be reached, when a provider gets no answer.
//!
//! The kernel accepts a call to a rank's listener, but only a process that runs answers it. The
//! watching thread makes those calls, since whoever asks may hold an endpoint's lock.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A rank that takes longer to answer is as good as stopped.
const ANSWER_DELAY_MAX: Duration = Duration::from_millis(500);
/// How long a rank that has resumed is given to catch up.
const GRACE: Duration = Duration::from_secs(5);

/// By rank. Each has at most one probe open: more would fill a stopped rank's backlog.
#[derive(Default)]
pub(super) struct Probes {
    by_rank: HashMap<usize, Probe>,
    /// The ranks that the watching thread has yet to call.
    pub(super) requested: Vec<usize>,
}

#[derive(Default)]
struct Probe {
    is_open: bool,
    unanswered_since: Option<Instant>,
    resumed: Option<Instant>,
}

impl Probe {
    fn is_overdue(&self) -> bool {
        self.unanswered_since.is_some_and(|since| since.elapsed() > ANSWER_DELAY_MAX)
    }
}

impl Probes {
    /// Goes by earlier probes, and requests another for the next time.
    pub(super) fn is_suspended(&mut self, rank: usize) -> bool {
        let probe = self.by_rank.entry(rank).or_default();
        if !std::mem::replace(&mut probe.is_open, true) {
            self.requested.push(rank);
        }
        probe.is_overdue() || probe.resumed.is_some_and(|resumed| resumed.elapsed() < GRACE)
    }

    pub(super) fn note(&mut self, rank: usize, is_open: bool, is_unanswered: bool) {
        let probe = self.by_rank.entry(rank).or_default();
        probe.is_open = is_open;
        if is_unanswered {
            probe.unanswered_since.get_or_insert_with(Instant::now);
        } else {
            probe.resumed = probe.is_overdue().then(Instant::now).or(probe.resumed);
            probe.unanswered_since = None;
        }
    }
}
