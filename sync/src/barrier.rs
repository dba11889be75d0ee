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
    pub fn barrier<W: Words>(&mut self, words: &W, kind: Kind) -> Result<Agreement, W::Error> {
        debug_assert!(kind < OPENING);
        self.calls = self.calls.wrapping_add(1);
        self.barriers = self.barriers.wrapping_add(1);
        let ours = Stamp::new(self.calls, kind, self.barriers);
        let (rank, members) = (words.rank(), words.members());
        self.unchecked_calls = 0;
        words.store(rank, Word::ENTERED, ours.word())?;
        let mut signal = ours;
        for round in 0..rounds(members) {
            // A member can be one barrier ahead, never two: two words a round are enough.
            let word = Word::barrier(round, self.barriers % 2);
            let distance = 1 << round;
            words.store((rank + distance) % members, word, signal.word())?;
            let theirs =
                words.wait(Awaited::Barrier((rank + members - distance) % members), || {
                    let stamp = Stamp::of_word(words.own(word));
                    // The words start as zeroes, which no stamp of the first two barriers ends in.
                    Ok(stamp.filter(|stamp| stamp.is_of_barrier(self.barriers)))
                })?;
            if theirs != ours {
                signal = Stamp::new(self.calls, MISMATCH, self.barriers);
            }
        }
        Ok(if signal == ours { Agreement::Same } else { Agreement::Mismatch })
    }
}
