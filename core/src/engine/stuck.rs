//! Saying what a long wait is for, so that a stuck job explains itself.

use std::time::Instant;

use super::{Engine, Lane};
use crate::stderr::tell;

/// How many ranks one line names.
const NAMED_MAX: usize = 8;

/// How long one wait has lasted.
#[derive(Default)]
pub(super) struct Watch {
    since: Option<Instant>,
    has_told: bool,
}

/// "rank 3", or "ranks 3, 5 and 20 more". They count in the world.
pub(crate) fn name_ranks(ranks: impl IntoIterator<Item = usize>) -> String {
    let ranks: Vec<_> = ranks.into_iter().map(|rank| rank.to_string()).collect();
    match ranks.len() {
        1 => format!("rank {}", ranks[0]),
        ..=NAMED_MAX => format!("ranks {}", ranks.join(", ")),
        all => format!("ranks {} and {} more", ranks[..NAMED_MAX].join(", "), all - NAMED_MAX),
    }
}

impl Engine {
    #[cold]
    pub(super) fn tell_if_stuck(&self, watch: &mut Watch, what: &dyn Fn() -> String) {
        let waited = watch.since.get_or_insert_with(Instant::now).elapsed();
        if !watch.has_told && self.stuck_after.is_some_and(|limit| waited >= limit) {
            watch.has_told = true;
            let (rank, seconds) = (self.rank, waited.as_secs_f64());
            tell(&format!("farside: rank {rank} has waited {seconds:.1} s for {}\n", what()));
        }
    }

    pub(super) fn describe_traffic(&self, lane: Lane) -> String {
        let busy = self.link(lane).lock().busy_ranks(self.size());
        if busy.is_empty() {
            return format!("{} to connect, or to take an operation", self.provider);
        }
        format!("{} to answer", name_ranks(busy))
    }
}
