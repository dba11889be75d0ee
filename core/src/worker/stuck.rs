//! Saying what a long wait is for, so that a stuck job explains itself.

use std::time::Instant;

use super::{Lane, Worker};
use crate::error::name_ranks;
use crate::stderr::tell;

/// How long one wait has lasted.
#[derive(Default)]
pub(super) struct Watch {
    since: Option<Instant>,
    has_told: bool,
}

impl Worker {
    pub(super) fn tell_if_stuck(&self, watch: &mut Watch, what: &dyn Fn() -> String) {
        let waited = watch.since.get_or_insert_with(Instant::now).elapsed();
        if !watch.has_told && self.pool.terms.stuck_after.is_some_and(|limit| waited >= limit) {
            watch.has_told = true;
            let (rank, seconds) = (self.rank(), waited.as_secs_f64());
            tell(&format!("farside: rank {rank} has waited {seconds:.1} s for {}\n", what()));
        }
    }

    pub(super) fn describe_traffic(&self, lane: Lane) -> String {
        let (busy, device) =
            self.inspect(lane, |it| (it.busy_ranks(self.size()), it.capabilities().device.clone()));
        if busy.is_empty() {
            return format!("{device} to connect, or to take an operation");
        }
        format!("{} to answer", name_ranks(busy))
    }
}
