//! The chunks that small allocations share, and when their free pages go back to the system.
//!
//! Free pages keep their memory for the next allocation until there are too many, and then all go.
//! An adapter would go on using the old pages of a chunk that it has pinned. So such a chunk gives
//! pages back only once it is mostly free, and is not registered until it has filled up again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use farside_providers::shm::{FreeList, Segment, page_bytes};
use rangemap::RangeSet;

use crate::worker::registration::Registration;

/// An adapter pins a whole chunk, and 8 MiB is a common limit on locked memory.
pub(super) const CHUNK_BYTES: usize = 2 << 20;
/// How much memory the free pages of shared chunks may keep.
const IDLE_BYTES_MAX: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Books {
    /// The shared chunks that are in use, by address.
    chunks: BTreeMap<usize, Chunk>,
    free: FreeList,
    /// Their whole pages that have been freed, and may still have memory.
    idle: RangeSet<usize>,
    idle_bytes: usize,
    /// An empty chunk for small allocations, and one for a large one.
    pub(super) spares: [Option<Chunk>; 2],
}

pub(super) struct Chunk {
    /// Declared before the memory, so that it ends first.
    pub(super) registration: Option<Registration>,
    pub(super) segment: Arc<Segment>,
    pub(super) is_pinned: bool,
    /// Whether its registration was ended so that pages could go back.
    pub(super) is_trimmed: bool,
    pub(super) used_bytes: usize,
}

impl Chunk {
    pub(super) fn addresses(&self) -> Range<usize> {
        let start = self.segment.start().expose_provenance();
        start..start + self.segment.bytes()
    }

    /// Gives back the memory of its whole pages within `free`.
    fn discard(&self, free: &Range<usize>) {
        let (own, pages) = (self.addresses(), whole_pages(free));
        let (start, end) = (pages.start.max(own.start), pages.end.min(own.end));
        if start < end {
            self.segment.discard(start - own.start..end - own.start);
        }
    }
}

fn whole_pages(range: &Range<usize>) -> Range<usize> {
    range.start.next_multiple_of(page_bytes())..range.end - range.end % page_bytes()
}

fn touched_pages(range: &Range<usize>) -> Range<usize> {
    range.start - range.start % page_bytes()..range.end.next_multiple_of(page_bytes())
}

/// A registration that has been retired, and the memory that must outlive it. Ending one waits, so
/// it is dropped outside the lock.
type Retired = (Option<Registration>, Arc<Segment>);

impl Books {
    pub(super) fn chunk_around(&mut self, address: usize) -> &mut Chunk {
        self.chunks.range_mut(..=address).next_back().expect("it came from a chunk").1
    }

    pub(super) fn add(&mut self, chunk: Chunk) {
        self.free.give_within(chunk.addresses(), &chunk.addresses());
        self.chunks.insert(chunk.addresses().start, chunk);
    }

    pub(super) fn take(&mut self, bytes: usize, alignment: usize) -> Option<Range<usize>> {
        let addresses = self.free.take(bytes, alignment)?;
        self.chunk_around(addresses.start).used_bytes += bytes;
        self.forget_idle(touched_pages(&addresses));
        Some(addresses)
    }

    fn forget_idle(&mut self, pages: Range<usize>) {
        let overlap = |idle: &Range<usize>| idle.end.min(pages.end) - idle.start.max(pages.start);
        self.idle_bytes -= self.idle.overlapping(&pages).map(overlap).sum::<usize>();
        self.idle.remove(pages);
    }

    pub(super) fn give(&mut self, addresses: Range<usize>) -> Vec<Retired> {
        let chunk = self.chunk_around(addresses.start);
        chunk.used_bytes -= addresses.len();
        let (bounds, touched) = (chunk.addresses(), touched_pages(&addresses));
        let free = self.free.give_within(addresses, &bounds);
        if free == bounds {
            self.free.remove(&free);
            self.forget_idle(free);
            let chunk = self.chunks.remove(&bounds.start).expect("it was just found");
            let unwanted =
                if chunk.is_trimmed { Some(chunk) } else { self.spares[0].replace(chunk) };
            return Vec::from_iter(unwanted.map(|chunk| (chunk.registration, chunk.segment)));
        }
        let free = whole_pages(&free);
        let idle = free.start.max(touched.start)..free.end.min(touched.end);
        if !idle.is_empty() {
            self.idle_bytes += idle.len();
            self.idle.insert(idle);
        }
        if self.idle_bytes > IDLE_BYTES_MAX { self.trim() } else { Vec::new() }
    }

    /// Gives the idle pages back.
    fn trim(&mut self) -> Vec<Retired> {
        let mut retired = Vec::new();
        self.idle_bytes = 0;
        for idle in std::mem::take(&mut self.idle) {
            let below = self.chunks.range_mut(..idle.end).rev().map(|(_, chunk)| chunk);
            for chunk in below.take_while(|chunk| chunk.addresses().end > idle.start) {
                if !chunk.is_pinned || chunk.is_trimmed {
                    chunk.discard(&idle);
                } else if chunk.used_bytes < CHUNK_BYTES / 4
                    && let Some(registration) = chunk.registration.take()
                {
                    registration.retire();
                    retired.push((Some(registration), chunk.segment.clone()));
                    chunk.is_trimmed = true;
                    // Pinning gave memory to every page.
                    self.free.within(chunk.addresses()).for_each(|free| chunk.discard(&free));
                }
            }
        }
        retired
    }
}
