//! The job-wide store of control words: one segment a rank, mapped and registered once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use farside_providers::Remote;
use farside_providers::shm::Segment;
use parking_lot::Mutex;
use range_alloc::RangeAllocator;

use super::{Common, Engine};
use crate::Result;
use crate::error::error;

/// Words at the start of the arena that belong to no block.
const HEADER_WORDS: usize = 16;
/// The one of them in which a rank that has failed says why, a cache line from its element lock.
pub(super) const LOSS_WORD: usize = 8;

pub(super) struct Arena {
    /// By rank, for those of this node.
    segments: Box<[Option<Arc<Segment>>]>,
    /// By rank, in a job of several nodes.
    remotes: Box<[Remote]>,
    words: usize,
    space: Mutex<RangeAllocator<usize>>,
}

impl Arena {
    /// Room for a thousand windows or more in a small job, and for some sixty in any.
    pub(super) fn bytes(ranks: usize) -> usize {
        (1 << 20) + 512 * ranks
    }

    pub(super) fn new(segments: Box<[Option<Arc<Segment>>]>, remotes: Box<[Remote]>) -> Self {
        let words = Self::bytes(segments.len()) / 8;
        Self { words, segments, remotes, space: RangeAllocator::new(HEADER_WORDS..words).into() }
    }

    /// A word in the arena of a rank of this node.
    #[inline]
    pub(super) fn mapped(&self, peer: usize, word: usize) -> Option<&AtomicU64> {
        let segment = self.segments[peer].as_ref()?;
        assert!(word < self.words);
        // SAFETY: the word lies in the segment, and is only ever used atomically.
        Some(unsafe { AtomicU64::from_ptr(segment.start().cast::<u64>().add(word)) })
    }

    /// The network's name for a word in any rank's arena.
    #[inline]
    pub(super) fn remote(&self, peer: usize, word: usize) -> Remote {
        self.remotes[peer].plus(8 * word)
    }
}

#[cfg(test)]
impl Engine {
    /// The size of all blocks that are in use.
    pub(crate) fn control_bytes(&self) -> usize {
        8 * (self.arena.words - HEADER_WORDS - self.arena.space.lock().total_available())
    }
}

/// This rank's control words for one group or window. Drop it only when no peer will use them.
pub(crate) struct Block {
    pub(super) engine: Arc<Engine>,
    offset: u32,
    words: usize,
}

impl Block {
    /// Zeroed words for a group of `members`.
    pub(crate) fn allocate(engine: &Arc<Engine>, members: usize) -> Result<Self> {
        Self::of_words(engine, farside_sync::block_words(members))
    }

    /// So many zeroed words: whole cache lines, and at least one.
    pub(crate) fn of_words(engine: &Arc<Engine>, words: usize) -> Result<Self> {
        let full = |_| error!(Exhausted, "too many windows, groups and counters; free some");
        let offset = engine.arena.space.lock().allocate_range(words).map_err(full)?.start as u32;
        Ok(Self { engine: engine.clone(), offset, words })
    }

    pub(super) fn is_the_worlds(&self) -> bool {
        self.offset as usize == HEADER_WORDS
    }

    /// Its first word's place in the arena, which also names its group or window on this rank.
    pub(crate) fn offset(&self) -> u32 {
        self.offset
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let Common { arena, rank, .. } = &**self.engine;
        // Not when it is allocated: a peer may signal the world's block before we get that far.
        for word in (0..self.words).flat_map(|at| arena.mapped(*rank, self.offset as usize + at)) {
            // The collective call that tells peers of the block's next use publishes this.
            word.store(0, Ordering::Relaxed);
        }
        arena.space.lock().free_range(self.offset as usize..self.offset as usize + self.words);
    }
}
