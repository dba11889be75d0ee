//! The job-wide store of control words: one segment a rank, mapped and registered once.

use std::ptr::NonNull;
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

/// The arenas of this node, by rank.
#[derive(Clone)]
pub(super) struct Mapped {
    arenas: Arc<[Option<Neighbour>]>,
    words: usize,
}

struct Neighbour {
    start: NonNull<AtomicU64>,
    _segment: Arc<Segment>,
}

// SAFETY: the pointer leads to atomics.
unsafe impl Send for Neighbour {}
// SAFETY: as above.
unsafe impl Sync for Neighbour {}

impl Mapped {
    /// A word in the arena of a rank of this node.
    #[inline(always)]
    pub(super) fn word(&self, peer: usize, word: usize) -> Option<&AtomicU64> {
        let start = self.arenas.get(peer)?.as_ref()?.start;
        // SAFETY: the word lies in the segment, and is only ever used atomically.
        (word < HEADER_WORDS || word < self.words).then(|| unsafe { start.add(word).as_ref() })
    }

    /// # Safety
    /// [`word`](Self::word) must have it.
    #[inline(always)]
    pub(super) unsafe fn word_unchecked(&self, peer: usize, word: usize) -> &AtomicU64 {
        // SAFETY: the same contract.
        unsafe {
            self.arenas.get_unchecked(peer).as_ref().unwrap_unchecked().start.add(word).as_ref()
        }
    }
}

pub(super) struct Arena {
    pub(super) mapped: Mapped,
    /// By rank, in a job of several nodes.
    remotes: Box<[Remote]>,
    space: Mutex<RangeAllocator<usize>>,
}

impl Arena {
    /// Room for a thousand windows or more in a small job, and for some sixty in any.
    pub(super) fn bytes(ranks: usize) -> usize {
        (1 << 20) + 512 * ranks
    }

    pub(super) fn new(segments: Box<[Option<Arc<Segment>>]>, remotes: Box<[Remote]>) -> Self {
        let words = Self::bytes(segments.len()) / 8;
        let open = |_segment: Arc<Segment>| {
            let start = NonNull::new(_segment.start().cast()).expect("it is mapped");
            Neighbour { start, _segment }
        };
        let arenas = segments.into_iter().map(|segment| segment.map(open)).collect();
        let space = RangeAllocator::new(HEADER_WORDS..words).into();
        Self { mapped: Mapped { arenas, words }, remotes, space }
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
        8 * (self.arena.mapped.words - HEADER_WORDS - self.arena.space.lock().total_available())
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
        for word in
            (0..self.words).flat_map(|at| arena.mapped.word(*rank, self.offset as usize + at))
        {
            // The collective call that tells peers of the block's next use publishes this.
            word.store(0, Ordering::Relaxed);
        }
        arena.space.lock().free_range(self.offset as usize..self.offset as usize + self.words);
    }
}
