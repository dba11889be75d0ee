//! A dissemination barrier that also checks that all members make the same call.
//!
//! In round `r` a member signals the one `2^r` places after it. A signal carries the kind and the
//! number of the collective call. Whoever sees a difference passes that on in the remaining
//! rounds, so every member finishes, and every member hears of it.

use crate::stamp::{MISMATCH, OPENING, Stamp};
use crate::words::{Awaited, Word, Words, rounds};

/// Tells one collective call from another. Below 62.
pub type Kind = u8;

/// Whether all members made the same call.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agreement {
    /// They did.
    Same,
    /// They did not, and each of them gets this answer.
    Mismatch,
}

/// Half a round of a barrier.
#[derive(Clone, Copy, Debug)]
pub enum Leg {
    /// A signal is about to go to a later member.
    Out {
        /// How many places later.
        distance: usize,
    },
    /// One has come from an earlier member, which has passed its own [`Leg::Out`] in the same call.
    In {
        /// How many places earlier.
        distance: usize,
    },
}

/// How far one member has come in the collective calls on one block.
#[derive(Debug, Default)]
pub struct Sequence {
    pub(crate) calls: u32,
    barriers: u32,
    /// Calls since the last barrier.
    pub(crate) unchecked_calls: u32,
}

impl Sequence {
    /// Returns once every member has entered.
    #[inline]
    pub fn barrier<W: Words>(&mut self, words: &W, kind: Kind) -> Result<Agreement, W::Error> {
        self.barrier_carrying(words, kind, |_| Ok(()))
    }

    /// The same, and has `carry` move data beside each signal, for as long as the calls agree.
    #[inline]
    pub fn barrier_carrying<W: Words>(
        &mut self,
        words: &W,
        kind: Kind,
        mut carry: impl FnMut(Leg) -> Result<(), W::Error>,
    ) -> Result<Agreement, W::Error> {
        let ours = self.enter(words, kind)?;
        let (rank, members) = (words.rank(), words.members());
        let mut signal = ours;
        for round in 0..rounds(members) {
            if signal == ours {
                carry(Leg::Out { distance: 1 << round })?;
            }
            self.send(words, round, signal)?;
            let sender = around(rank + members - (1 << round), members);
            let theirs = words.wait(Awaited::Barrier(sender), || {
                Ok(self.signal_in(words.own(self.word(round))))
            })?;
            if theirs != ours {
                signal = Stamp::new(self.calls, MISMATCH, self.barriers);
            } else if signal == ours {
                carry(Leg::In { distance: 1 << round })?;
            }
        }
        Ok(if signal == ours { Agreement::Same } else { Agreement::Mismatch })
    }

    /// The same barrier, for members that take turns on too few cores, where each round would cost
    /// every member a turn. It reads everyone's first signal, and then sends all the others at once.
    /// Each member of two or more may choose either way.
    ///
    /// It uses other members' blocks after they have left, so none may release its block next.
    pub fn barrier_in_one_round<W: Words>(
        &mut self,
        words: &W,
        kind: Kind,
    ) -> Result<Agreement, W::Error> {
        let ours = self.enter(words, kind)?;
        let (members, mut signal) = (words.members(), ours);
        self.send(words, 0, ours)?;
        // Its predecessor first, as in the other way: a member that leaves tells only its successor.
        for sender in (1..members).map(|back| around(words.rank() + members - back, members)) {
            let first = || words.load(around(sender + 1, members), self.word(0));
            if words.wait(Awaited::Barrier(sender), || Ok(self.signal_in(first()?)))? != ours {
                signal = Stamp::new(self.calls, MISMATCH, self.barriers);
            }
        }
        (1..rounds(members)).try_for_each(|round| self.send(words, round, signal))?;
        Ok(if signal == ours { Agreement::Same } else { Agreement::Mismatch })
    }

    #[inline]
    fn enter<W: Words>(&mut self, words: &W, kind: Kind) -> Result<Stamp, W::Error> {
        debug_assert!(kind < OPENING);
        self.calls = self.calls.wrapping_add(1);
        self.barriers = self.barriers.wrapping_add(1);
        self.unchecked_calls = 0;
        let ours = Stamp::new(self.calls, kind, self.barriers);
        words.store(words.rank(), Word::ENTERED, ours.word()).map(|()| ours)
    }

    /// A member can be one barrier ahead, never two: two words a round are enough.
    #[inline]
    fn word(&self, round: u32) -> Word {
        Word::barrier(round, self.barriers % 2)
    }

    #[inline]
    fn send<W: Words>(&self, words: &W, round: u32, signal: Stamp) -> Result<(), W::Error> {
        let receiver = around(words.rank() + (1 << round), words.members());
        words.store(receiver, self.word(round), signal.word())
    }

    /// The words start as zeroes, which no stamp of the first two barriers ends in.
    #[inline]
    fn signal_in(&self, word: u64) -> Option<Stamp> {
        Stamp::of_word(word).filter(|stamp| stamp.is_of_barrier(self.barriers))
    }
}

/// A place under twice `members`, as a member. A division would cost as much as a round.
#[inline]
fn around(place: usize, members: usize) -> usize {
    place.checked_sub(members).unwrap_or(place)
}
