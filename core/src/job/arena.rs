//! The job-wide store of control words.
//!
//! Each rank starts with one segment of them, which its node has mapped and whose name on the
//! network all know. When that is full the rank adds *extensions* of the same size, in which the
//! words' numbers count on. Peers learn of one from the first block of theirs that lies in it.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use farside_providers::Remote;
use farside_providers::shm::{Extent, FreeList, Segment};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// Words at the start of the arena that belong to no block.
pub(crate) const HEADER_WORDS: usize = 16;
/// The one of them in which a rank that has failed says why, a cache line from its element lock.
pub(crate) const LOSS_WORD: usize = 8;
/// The one that only the network's atomics change.
pub(super) const SCRATCH_WORD: usize = 15;

/// One segment of each arena of this node, by rank.
#[derive(Clone)]
pub(crate) struct Mapped {
    pub(super) arenas: Arc<[Option<Neighbour>]>,
    pub(super) words: usize,
}

#[derive(Clone)]
pub(super) struct Neighbour {
    /// Where word zero would be, if the words before this segment's lay before it.
    start: NonNull<AtomicU64>,
    _segment: Arc<Segment>,
}

impl Neighbour {
    pub(super) fn new(_segment: Arc<Segment>, first_word: usize) -> Self {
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
    pub(crate) fn word(&self, peer: usize, word: usize) -> Option<&AtomicU64> {
        let neighbour = self.arenas.get(peer)?.as_ref()?;
        // SAFETY: the word lies in the segment.
        (word < HEADER_WORDS || word < self.words).then(|| unsafe { neighbour.word(word) })
    }

    /// # Safety
    /// [`word`](Self::word) must have it.
    #[inline(always)]
    pub(crate) unsafe fn word_unchecked(&self, peer: usize, word: usize) -> &AtomicU64 {
        // SAFETY: the same contract.
        unsafe { self.arenas.get_unchecked(peer).as_ref().unwrap_unchecked().word(word) }
    }
}

/// A rank, and the number of one of its extensions, from one.
pub(super) type ExtensionName = (usize, usize);

/// How peers reach an extension.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Extension {
    pub(super) extent: Extent,
    pub(super) remote: Remote,
}

/// Where a block lies in its rank's arena, as peers are told.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct BlockOffset {
    pub(crate) word: u32,
    pub(super) extension: Option<Extension>,
}

pub(crate) struct Arena {
    /// The first segments.
    pub(crate) mapped: Mapped,
    /// Those by rank, in a job of several nodes.
    remotes: Box<[Remote]>,
    pub(super) extensions: RwLock<FxHashMap<ExtensionName, Extension>>,
    /// The last view that had extensions in it, which the next blocks are likely to share.
    pub(super) last_view: Mutex<(Vec<ExtensionName>, Mapped)>,
    pub(super) space: Mutex<Space>,
}

pub(super) struct Space {
    pub(super) free: FreeList,
    pub(super) extensions: Vec<Extension>,
}

impl Arena {
    /// The size of a segment, in whole pages on any system: room for a thousand windows or more in
    /// a small job, and for some sixty in any.
    pub(crate) fn bytes(ranks: usize) -> usize {
        (1 << 20) + 512 * ranks.next_multiple_of(128)
    }

    pub(crate) fn new(segments: Box<[Option<Arc<Segment>>]>, remotes: Box<[Remote]>) -> Self {
        let words = Self::bytes(segments.len()) / 8;
        let arenas = segments.into_iter().map(|it| Some(Neighbour::new(it?, 0))).collect();
        let mapped = Mapped { arenas, words };
        let space = Space { free: FreeList::new(HEADER_WORDS..words), extensions: Vec::new() };
        let (extensions, last_view) = (RwLock::default(), (Vec::new(), mapped.clone()).into());
        Self { mapped, remotes, extensions, last_view, space: space.into() }
    }

    /// The network's name for a word in any rank's arena.
    #[inline]
    pub(crate) fn remote(&self, peer: usize, word: usize) -> Remote {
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
