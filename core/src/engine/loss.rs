//! The first cause of a job's failure: how a rank learns it, and passes it on.
//!
//! A rank that fails says why before it shuts its links: to its node in a word of its arena, and to
//! other nodes along its keepalive connections. So whoever then misses that rank finds the cause, and does not
//! blame it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Engine;
use super::arena::LOSS_WORD;
use crate::error::error;
use crate::{Error, ErrorKind};

/// A provider's error waits for a notice that explains it, in rounds of this length.
const ROUND: Duration = Duration::from_secs(1);
const ROUNDS_MIN: u32 = 2;
/// While the peer may be dying. The kernel takes a killed process's memory and closes its
/// descriptors one after another, and each step can take seconds if it had much.
const ROUNDS_MAX: u32 = 30;
const RANK_BITS: u32 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// Its process has ended.
    Died = 1,
    /// It has met an error that it cannot outlive, or is exiting.
    Quit,
    /// The network does not reach it.
    Unreachable,
    /// It has begun to leave the job, while the witness waits for a call of its.
    Left,
}

const CAUSES: [Cause; 4] = [Cause::Died, Cause::Quit, Cause::Unreachable, Cause::Left];

/// That the job has lost a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Loss {
    pub(super) cause: Cause,
    pub(super) rank: usize,
    /// The rank that found out.
    pub(super) witness: usize,
}

impl Loss {
    /// Above any rank's number.
    pub(super) fn word(self) -> u64 {
        ((self.cause as u64) << RANK_BITS | self.witness as u64) << RANK_BITS | self.rank as u64
    }

    pub(super) fn of_word(word: u64) -> Option<Self> {
        let field = |place: u32| (word >> (place * RANK_BITS)) as usize % (1 << RANK_BITS);
        let cause = CAUSES.into_iter().find(|&cause| cause as usize == field(2))?;
        Some(Self { cause, rank: field(0), witness: field(1) })
    }

    /// What the rank `here` reports.
    pub(super) fn error(self, here: usize) -> Error {
        let Self { cause, rank, witness } = self;
        if cause == Cause::Left && rank == here {
            return error!(
                Mismatch,
                "rank {witness} still waits for it; make the same calls on both"
            );
        }
        // A cut has two sides.
        let (rank, witness) = if rank == here { (witness, rank) } else { (rank, witness) };
        let what_happened = match cause {
            Cause::Died => "has died; see its output or the launcher's for why".into(),
            Cause::Quit => "has failed or exited early; see its output for why".into(),
            Cause::Left => format!(
                "has left the job while rank {witness} waits for it; make the same calls on both"
            ),
            Cause::Unreachable => format!(
                "cannot be reached from rank {witness}; check its machine and the network, and if \
                 that only stalls, raise FARSIDE_LINK_TIMEOUT"
            ),
        };
        Error::new(ErrorKind::PeerLost { rank }, format!("rank {rank} {what_happened}"))
    }
}

impl Engine {
    /// What a rank of this node has reported, or else the death of one.
    pub(super) fn loss_on_node(&self) -> Option<Loss> {
        // The dead first: by then, whatever they had to report is there.
        let dead = (0..self.size()).find(|&rank| self.segments.has_died(rank));
        // Simulated ranks are one process, to which its own record locks are invisible.
        #[cfg(test)]
        let dead = dead.filter(|_| farside_providers::sim::running_rank().is_none());
        let words = (0..self.size()).filter_map(|rank| self.arena.mapped.word(rank, LOSS_WORD));
        let reported = words.map(|word| word.load(Ordering::Relaxed)).find_map(Loss::of_word);
        reported.or(dead.map(|rank| Loss { cause: Cause::Died, rank, witness: self.rank }))
    }

    /// Replaces this rank's first fatal error by the loss that led to it, if one did, and tells the
    /// other ranks.
    pub(super) fn trace_and_spread(&self, error: Error) -> Error {
        // Then every rank has finished, and links may close in any order.
        if self.has_finished.load(Ordering::Relaxed) {
            return error;
        }
        let earlier = match error.kind() {
            ErrorKind::PeerLost { rank } => self.await_cause(Some(rank)),
            ErrorKind::System => self.await_cause(None),
            _ => None,
        };
        let loss = earlier.unwrap_or(match error.kind() {
            ErrorKind::PeerLost { rank } => {
                Loss { cause: Cause::Unreachable, rank, witness: self.rank }
            }
            _ => Loss { cause: Cause::Quit, rank: self.rank, witness: self.rank },
        });
        self.spread(loss);
        earlier.map_or(error, |loss| loss.error(self.rank))
    }

    /// The loss that an error follows from, if any. `missed` is the rank that the error names.
    fn await_cause(&self, missed: Option<usize>) -> Option<Loss> {
        if !self.has_network() {
            // Shared memory misses only a process that is ending.
            let death = |rank| Loss { cause: Cause::Died, rank, witness: self.rank };
            return self.loss_on_node().or(missed.map(death));
        }
        // Like a stopped process, a dying one has a kernel that still answers for it.
        let may_be_dying = || missed.is_some_and(|rank| self.keepalive.is_suspended(rank));
        let mut rounds = (0..ROUNDS_MAX).take_while(|&round| may_be_dying() || round < ROUNDS_MIN);
        rounds.find_map(|_| self.loss_on_node().or_else(|| self.keepalive.await_loss(ROUND)))
    }

    /// Fails the engine for a loss that needs no tracing.
    #[cold]
    pub(super) fn lose(&self, loss: Loss) -> Error {
        self.spread(loss);
        self.fail(loss.error(self.rank))
    }

    fn spread(&self, loss: Loss) {
        let word = self.arena.mapped.word(self.rank, LOSS_WORD).expect("our own arena is mapped");
        // The first one stays. It stands for nothing but itself.
        let _ = word.compare_exchange(0, loss.word(), Ordering::Relaxed, Ordering::Relaxed);
        self.keepalive.spread(loss);
    }

    /// Whether this rank has failed only because the job has lost another.
    pub(crate) fn is_survivor(&self) -> bool {
        self.failure.get().is_some_and(|error| matches!(error.kind(), ErrorKind::PeerLost { .. }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_fits_a_word_that_is_no_ranks_number() {
        let last = (1 << RANK_BITS) - 1;
        for cause in CAUSES {
            for (rank, witness) in [(0, last), (last, 0)] {
                let loss = Loss { cause, rank, witness };
                assert_eq!(Loss::of_word(loss.word()), Some(loss));
            }
        }
        assert_eq!([0, last as u64].map(Loss::of_word), [None; 2]);
    }

    #[test]
    fn each_side_of_a_cut_names_the_other() {
        let loss = Loss { cause: Cause::Unreachable, rank: 1, witness: 2 };
        let named = [0, 1, 2].map(|here| loss.error(here).kind());
        assert_eq!(named, [1, 2, 1].map(|rank| ErrorKind::PeerLost { rank }));
    }
}
