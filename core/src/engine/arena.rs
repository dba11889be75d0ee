//! The job-wide store of control words.
//!
//! Each rank starts with one segment of them, which its node has mapped and whose name on the
//! network all know. When that is full the rank adds *extensions* of the same size, in which the
//! words' numbers count on. Peers learn of one from the first block of theirs that lies in it.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use farside_providers::shm::{Extent, FreeList, Segment, is_forked_child};
use farside_providers::{Access, Remote};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Engine, Lane};
use crate::Result;
use crate::error::error;

/// Words at the start of the arena that belong to no block.
pub(super) const HEADER_WORDS: usize = 16;
/// The one of them in which a rank that has failed says why, a cache line from its element lock.
pub(super) const LOSS_WORD: usize = 8;

/// One segment of each arena of this node, by rank.
#[derive(Clone)]
pub(super) struct Mapped {
    arenas: Arc<[Option<Neighbour>]>,
    words: usize,
}

#[derive(Clone)]
struct Neighbour {
    /// Where word zero would be, if the words before this segment's lay before it.
    start: NonNull<AtomicU64>,
    _segment: Arc<Segment>,
}

impl Neighbour {
    fn new(_segment: Arc<Segment>, first_word: usize) -> Self {
        let start = _segment.start().cast::<AtomicU64>().wrapping_sub(first_word);
        Self { start: NonNull::new(start).expect("mappings lie high"), _segment }
    }

    /// # Safety
    /// The word must lie in this segment.
    #[inline(always)]
    unsafe fn word(&self, word: usize) -> &AtomicU64 {
        // SAFETY: the same contract, and the words are only ever used atomically.
        unsafe { &*self.start.as_ptr().wrapping_add(word) }
    }
}

// SAFETY: the pointer leads to atomics.
unsafe impl Send for Neighbour {}
// SAFETY: as above.
unsafe impl Sync for Neighbour {}

impl Mapped {
    /// A word of a rank of this node: of its header if these are the first segments, and otherwise of
    /// the block that this was made for.
    #[inline(always)]
    pub(super) fn word(&self, peer: usize, word: usize) -> Option<&AtomicU64> {
        let neighbour = self.arenas.get(peer)?.as_ref()?;
        // SAFETY: the word lies in the segment.
        (word < HEADER_WORDS || word < self.words).then(|| unsafe { neighbour.word(word) })
    }

    /// # Safety
    /// [`word`](Self::word) must have it.
    #[inline(always)]
    pub(super) unsafe fn word_unchecked(&self, peer: usize, word: usize) -> &AtomicU64 {
        // SAFETY: the same contract.
        unsafe { self.arenas.get_unchecked(peer).as_ref().unwrap_unchecked().word(word) }
    }
}

/// A rank, and the number of one of its extensions, from one.
type ExtensionName = (usize, usize);

/// How peers reach an extension.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Extension {
    extent: Extent,
    remote: Remote,
}

/// Where a block lies in its rank's arena, as peers are told.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct BlockOffset {
    pub(super) word: u32,
    extension: Option<Extension>,
}

pub(super) struct Arena {
    /// The first segments.
    pub(super) mapped: Mapped,
    /// Those by rank, in a job of several nodes.
    remotes: Box<[Remote]>,
    extensions: RwLock<FxHashMap<ExtensionName, Extension>>,
    /// The last view that had extensions in it, which the next blocks are likely to share.
    last_view: Mutex<(Vec<ExtensionName>, Mapped)>,
    space: Mutex<Space>,
}

struct Space {
    free: FreeList,
    extensions: Vec<Extension>,
}

impl Arena {
    /// The size of a segment, in whole pages on any system: room for a thousand windows or more in
    /// a small job, and for some sixty in any.
    pub(super) fn bytes(ranks: usize) -> usize {
        (1 << 20) + 512 * ranks.next_multiple_of(128)
    }

    pub(super) fn new(segments: Box<[Option<Arc<Segment>>]>, remotes: Box<[Remote]>) -> Self {
        let words = Self::bytes(segments.len()) / 8;
        let arenas = segments.into_iter().map(|it| Some(Neighbour::new(it?, 0))).collect();
        let mapped = Mapped { arenas, words };
        let space = Space { free: FreeList::new(HEADER_WORDS..words), extensions: Vec::new() };
        let (extensions, last_view) = (RwLock::default(), (Vec::new(), mapped.clone()).into());
        Self { mapped, remotes, extensions, last_view, space: space.into() }
    }

    /// The network's name for a word in any rank's arena.
    #[inline]
    pub(super) fn remote(&self, peer: usize, word: usize) -> Remote {
        if word < self.mapped.words {
            self.remotes[peer].plus(8 * word)
        } else {
            self.remote_in_extension(peer, word)
        }
    }

    #[inline(never)]
    fn remote_in_extension(&self, peer: usize, word: usize) -> Remote {
        let words = self.mapped.words;
        self.extensions.read()[&(peer, word / words)].remote.plus(8 * (word % words))
    }
}

impl Engine {
    /// Learns where these ranks' blocks lie, and gives a view that has those of this node.
    pub(super) fn open_blocks(&self, peers: &[u32], offsets: &[BlockOffset]) -> Result<Mapped> {
        let (arena, words) = (&self.arena, self.arena.mapped.words);
        let (mut near, mut extents) = (Vec::new(), Vec::new());
        for (&peer, offset) in peers.iter().zip(offsets) {
            let Some(extension) = offset.extension else { continue };
            let name = (peer as usize, offset.word as usize / words);
            arena.extensions.write().insert(name, extension);
            if self.lane_to(name.0) == Lane::Node {
                near.push(name);
                extents.push(extension.extent);
            }
        }
        if near.is_empty() {
            return Ok(arena.mapped.clone());
        }
        let mut last = arena.last_view.lock();
        if last.0 != near {
            let mut arenas = arena.mapped.arenas.to_vec();
            for (&(peer, number), extent) in near.iter().zip(extents) {
                arenas[peer] = Some(Neighbour::new(self.segments.map(extent, 1)?, number * words));
            }
            *last = (near, Mapped { arenas: arenas.into(), words: usize::MAX });
        }
        Ok(last.1.clone())
    }

    #[cold]
    fn extend_arena(&self, space: &mut Space) -> Result<()> {
        let words = self.arena.mapped.words;
        let start = words * (1 + space.extensions.len());
        if start + words > u32::MAX as usize {
            return Err(error!(Exhausted, "too many windows, groups and counters; free some"));
        }
        let segment = self.segments.create(8 * words, 1)?;
        // The inner result, since a refusal here is no failure of the link.
        let register = || {
            self.first().drive(Lane::Network, |link| {
                // SAFETY: the agent keeps the segment for as long as the link can be polled.
                Ok(Some(unsafe { link.register(segment.start(), 8 * words, Access::Remote) }))
            })?
        };
        let region = self.has_network().then(register).transpose()?;
        let remote = region.map(|region| region.remote).unwrap_or_default();
        space.extensions.push(Extension { extent: segment.extent(), remote });
        space.free.give_within(start..start + words, &(start..start + words));
        self.agent.extend_arena(segment);
        Ok(())
    }

    /// The size of all blocks that are in use.
    #[cfg(test)]
    pub(crate) fn control_bytes(&self) -> usize {
        let space = self.arena.space.lock();
        let free: usize = space.free.within(0..usize::MAX).map(|free| free.len()).sum();
        8 * (self.arena.mapped.words * (1 + space.extensions.len()) - HEADER_WORDS - free)
    }
}

/// This rank's control words for one group or window. Drop it only when no peer will use them.
pub(crate) struct Block {
    pub(super) engine: Arc<Engine>,
    name: u32,
    words: usize,
}

impl Block {
    /// Zeroed words for a group of `members`.
    pub(crate) fn allocate(engine: &Arc<Engine>, members: usize) -> Result<Self> {
        Self::of_words(engine, farside_sync::block_words(members))
    }

    /// So many zeroed words: whole cache lines, at least one, and no more than a segment has.
    pub(crate) fn of_words(engine: &Arc<Engine>, words: usize) -> Result<Self> {
        let mut space = engine.arena.space.lock();
        let mut taken = space.free.take(words, 1);
        if taken.is_none() {
            engine.extend_arena(&mut space)?;
            taken = space.free.take(words, 1);
        }
        let name = taken.expect("a segment holds any block").start as u32;
        Ok(Self { engine: engine.clone(), name, words })
    }

    pub(super) fn is_the_worlds(&self) -> bool {
        self.name as usize == HEADER_WORDS
    }

    /// Its first word's place in the arena, which also names its group or window on this rank.
    pub(crate) fn name(&self) -> u32 {
        self.name
    }

    /// What peers need to reach it.
    pub(crate) fn offset(&self) -> BlockOffset {
        let arena = &self.engine.arena;
        let place = (self.name as usize / arena.mapped.words).checked_sub(1);
        let extension = place.map(|place| arena.space.lock().extensions[place]);
        BlockOffset { word: self.name, extension }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if is_forked_child() {
            return;
        }
        let (arena, start) = (&self.engine.arena, self.name as usize);
        // Not when it is allocated: a peer may signal the world's block before we get that far.
        for word in (start..start + self.words).flat_map(|word| self.engine.agent.word(word)) {
            // The collective call that tells peers of the block's next use publishes this.
            word.store(0, Ordering::Relaxed);
        }
        let first = start - start % arena.mapped.words;
        let segment = first..first + arena.mapped.words;
        arena.space.lock().free.give_within(start..start + self.words, &segment);
    }
}
