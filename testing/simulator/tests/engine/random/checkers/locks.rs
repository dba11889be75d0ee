//! An exclusive holder is alone, and writers are served first come, first served.

use farside_simulator::{self as sim, Conditions};

use farside::LockKind;

/// A request that is made so much earlier than another has reached the lock first: it can follow
/// the round trip of a release, and many busy answers.
pub(crate) fn head_start_ticks(conditions: &Conditions) -> u64 {
    3 * conditions.delay_ticks_worst() + 40
}

#[derive(Clone, Default)]
struct Lock {
    holders: Vec<(usize, LockKind)>,
    /// The writers that wait, and since which tick.
    line: Vec<(usize, u64)>,
    guarded: u64,
}

pub(crate) struct Locks {
    /// By target.
    locks: Vec<Lock>,
    head_start_ticks: u64,
}

impl Locks {
    pub(crate) fn new(ranks: usize, conditions: &Conditions) -> Self {
        Self { locks: vec![Lock::default(); ranks], head_start_ticks: head_start_ticks(conditions) }
    }

    pub(crate) fn asks(&mut self, rank: usize, kind: LockKind, target: usize) {
        if kind == LockKind::Exclusive {
            self.locks[target].line.push((rank, sim::ticks()));
        }
    }

    pub(crate) fn holds(&mut self, rank: usize, kind: LockKind, target: usize) {
        let Lock { holders, line, .. } = &mut self.locks[target];
        holders.retain(|holder| holder.0 != rank);
        holders.push((rank, kind));
        let are_readers = holders.iter().all(|holder| holder.1 == LockKind::Shared);
        assert!(are_readers || holders.len() == 1, "locks: {holders:?} all hold rank {target}");
        if let Some(place) = line.iter().position(|writer| writer.0 == rank) {
            let ((first, since), (_, asked)) = (line[0], line.remove(place));
            assert!(
                asked <= since + self.head_start_ticks,
                "locks: rank {rank} has overtaken rank {first} at rank {target}"
            );
        }
    }

    pub(crate) fn releases(&mut self, rank: usize, target: usize) {
        self.locks[target].holders.retain(|holder| holder.0 != rank);
    }

    pub(crate) fn check_guarded(&self, target: usize, found: u64) {
        let last = self.locks[target].guarded;
        assert_eq!(found, last, "locks: a holder of rank {target} missed the last writer's put");
    }

    pub(crate) fn raise_guarded(&mut self, target: usize) -> u64 {
        self.locks[target].guarded += 1;
        self.locks[target].guarded
    }
}
