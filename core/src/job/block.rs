//! Handing out blocks of control words, and finding those of other ranks.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use farside_providers::Access;
use farside_providers::shm::is_forked_child;

use super::Job;
use super::arena::{BlockOffset, Extension, HEADER_WORDS, Mapped, Neighbour, Space};
use crate::Result;
use crate::error::error;
use crate::worker::Lane;

impl Job {
    /// Learns where these ranks' blocks lie, and gives a view that has those of this node.
    pub(crate) fn open_blocks(&self, peers: &[u32], offsets: &[BlockOffset]) -> Result<Mapped> {
        let (arena, words) = (&self.arena, self.arena.mapped.words);
        let (mut near, mut extents) = (Vec::new(), Vec::new());
        for (&peer, offset) in peers.iter().zip(offsets) {
            let Some(extension) = offset.extension else { continue };
            let name = (peer as usize, offset.word as usize / words);
            arena.extensions.write().insert(name, extension);
            if self.worker.lane_to(name.0) == Lane::Node {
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
        // The inner result, since a refusal here is no failure of the endpoint.
        let register = || {
            self.worker.drive(Lane::Network, |endpoint| {
                // SAFETY: the responder keeps the segment for as long as the endpoint can be polled.
                Ok(Some(unsafe { endpoint.register(segment.start(), 8 * words, Access::Remote) }))
            })?
        };
        let region = self.worker.has_network().then(register).transpose()?;
        let remote = region.map(|region| region.remote).unwrap_or_default();
        space.extensions.push(Extension { extent: segment.extent(), remote });
        space.free.give_within(start..start + words, &(start..start + words));
        self.worker.responder().extend_arena(segment);
        Ok(())
    }

    /// The size of all blocks that are in use.
    pub(crate) fn control_bytes(&self) -> usize {
        let space = self.arena.space.lock();
        let free: usize = space.free.within(0..usize::MAX).map(|free| free.len()).sum();
        8 * (self.arena.mapped.words * (1 + space.extensions.len()) - HEADER_WORDS - free)
    }
}

/// This rank's control words for one group or window. Drop it only when no peer will use them.
pub(crate) struct Block {
    pub(crate) job: Arc<Job>,
    name: u32,
    words: usize,
}

impl Block {
    /// Zeroed words for a group of `members`.
    pub(crate) fn allocate(job: &Arc<Job>, members: usize) -> Result<Self> {
        Self::of_words(job, farside_sync::block_words(members))
    }

    /// So many zeroed words: whole cache lines, at least one, and no more than a segment has.
    pub(crate) fn of_words(job: &Arc<Job>, words: usize) -> Result<Self> {
        let mut space = job.arena.space.lock();
        let mut taken = space.free.take(words, 1);
        if taken.is_none() {
            job.extend_arena(&mut space)?;
            taken = space.free.take(words, 1);
        }
        let name = taken.expect("a segment holds any block").start as u32;
        Ok(Self { job: job.clone(), name, words })
    }

    pub(crate) fn is_the_worlds(&self) -> bool {
        self.name as usize == HEADER_WORDS
    }

    /// Its first word's place in the arena, which also names its group or window on this rank.
    pub(crate) fn name(&self) -> u32 {
        self.name
    }

    /// What peers need to reach it.
    pub(crate) fn offset(&self) -> BlockOffset {
        let arena = &self.job.arena;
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
        let (arena, start) = (&self.job.arena, self.name as usize);
        // Not when it is allocated: a peer may signal the world's block before we get that far.
        for word in
            (start..start + self.words).flat_map(|word| self.job.worker.responder().word(word))
        {
            // The collective call that tells peers of the block's next use publishes this.
            word.store(0, Ordering::Relaxed);
        }
        let first = start - start % arena.mapped.words;
        let segment = first..first + arena.mapped.words;
        arena.space.lock().free.give_within(start..start + self.words, &segment);
    }
}
