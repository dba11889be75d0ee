//! Counters that origins raise at a target, each time behind the data of an operation.
//!
//! A notification keeps its place behind the data by taking the same way, and the two ways end at
//! different actors, whose atomics do not exclude each other. So a counter has a word for each, and
//! its value is their sum. Neither is ever lowered: a reset only moves a floor that its owner keeps,
//! and so cannot lose a notification that arrives meanwhile.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::words::{Awaited, LINE_WORDS, Word, Words};

/// Every wait on a block also reads [`Word::ABANDONED`], so the counters begin on a later line.
const FIRST: usize = (Word::ABANDONED.0 + 1).next_multiple_of(LINE_WORDS);

/// The length of a block that holds so many counters.
pub fn block_words(counters: usize) -> usize {
    (FIRST + 2 * counters).next_multiple_of(LINE_WORDS)
}

/// The word of a counter that the processors of its node add to.
pub fn word_for_processors(counter: usize) -> Word {
    Word(FIRST + 2 * counter)
}

/// The word of a counter that the adapter adds to.
pub fn word_for_adapter(counter: usize) -> Word {
    Word(FIRST + 2 * counter + 1)
}

/// One of this member's counters.
pub struct Counter<'a, W> {
    words: &'a W,
    index: usize,
    floor: &'a AtomicU64,
}

impl<'a, W: Words> Counter<'a, W> {
    /// `floor` belongs to this counter alone, and starts at zero.
    pub fn new(words: &'a W, index: usize, floor: &'a AtomicU64) -> Self {
        Self { words, index, floor }
    }

    /// How many notifications have arrived since the last reset.
    #[inline]
    pub fn value(&self) -> u64 {
        // Acquire pairs with the Release in `reset`: the total is then at least the floor.
        let floor = self.floor.load(Ordering::Acquire);
        self.total() - floor
    }

    /// Waits until the value is at least `goal`, and gives it. `meanwhile` runs between looks.
    #[inline]
    pub fn wait(
        &self,
        goal: u64,
        mut meanwhile: impl FnMut() -> Result<(), W::Error>,
    ) -> Result<u64, W::Error> {
        self.words.wait(Awaited::Counter(self.index), || match self.value() {
            value if value >= goal => Ok(Some(value)),
            _ => meanwhile().map(|()| None),
        })
    }

    /// Starts again from zero, and gives the value before.
    pub fn reset(&self) -> u64 {
        let total = self.total();
        // Release pairs with the Acquire load in `value`.
        total.saturating_sub(self.floor.fetch_max(total, Ordering::Release))
    }

    #[inline]
    fn total(&self) -> u64 {
        self.words.own(word_for_processors(self.index))
            + self.words.own(word_for_adapter(self.index))
    }
}
