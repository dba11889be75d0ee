//! A fence that only opens an epoch, and so waits for nobody.
//!
//! Each member notes in its own block which collective call it has entered. Before an origin first
//! touches a target it reads that note, and holds its operations back until the target is there.
//! A fence that also closes an epoch is a [barrier](crate::barrier).

use crate::barrier::{Agreement, Sequence};
use crate::stamp::{OPENING, Stamp};
use crate::words::{Awaited, Word, Words};

/// Keeps members close enough for their call numbers to be compared.
const UNCHECKED_CALLS_MAX: u32 = 1 << 20;

/// A fence that this member has passed, and others perhaps not yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opening(Stamp);

impl Sequence {
    /// Passes an opening fence. `None` means that the time has come for a barrier in its place.
    pub fn open<W: Words>(&mut self, words: &W) -> Result<Option<Opening>, W::Error> {
        if self.unchecked_calls == UNCHECKED_CALLS_MAX {
            return Ok(None);
        }
        self.unchecked_calls += 1;
        self.calls = self.calls.wrapping_add(1);
        let stamp = Stamp::new(self.calls, OPENING, 0);
        words.store(words.rank(), Word::ENTERED, stamp.word())?;
        Ok(Some(Opening(stamp)))
    }
}

impl Opening {
    /// Whether `target` has come this far, and if so, by the same call.
    pub fn arrival<W: Words>(
        self,
        words: &W,
        target: usize,
    ) -> Result<Option<Agreement>, W::Error> {
        let entered = Stamp::of_word(words.load(target, Word::ENTERED)?);
        // It cannot have passed a barrier without us, so if it is further on, this call opened.
        Ok(entered.and_then(|entered| match entered.calls_after(self.0) {
            ..0 => None,
            0 if entered != self.0 => Some(Agreement::Mismatch),
            _ => Some(Agreement::Same),
        }))
    }

    /// Waits for `target` to come this far.
    pub fn await_arrival<W: Words>(self, words: &W, target: usize) -> Result<Agreement, W::Error> {
        words.wait(Awaited::Fence(target), || self.arrival(words, target))
    }
}
