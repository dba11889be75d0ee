//! Memory that the node can map and the network has registered, handed out in small parts.

use std::ops::Range;
use std::sync::Arc;

use farside_providers::Access;
use farside_providers::shm::Segment;
use parking_lot::Mutex;
use range_alloc::RangeAllocator;

use super::{Engine, Registration};
use crate::Result;

/// An adapter pins a whole chunk, and 8 MiB is a common limit on locked memory.
const CHUNK_BYTES_MIN: usize = 2 << 20;
/// The largest empty chunk that is kept, to spare a scratch buffer its page faults and registration.
const SPARE_BYTES_MAX: usize = 64 << 20;
/// Allocations do not share cache lines.
const GRAIN_BYTES: usize = 64;

/// At most one of the chunks is empty. The books are kept apart, out of reach of peers' writes.
#[derive(Default)]
pub(super) struct Heap(Mutex<Vec<Chunk>>);

struct Chunk {
    addresses: RangeAllocator<usize>,
    /// Declared before the memory, so that it ends first.
    _registration: Option<Registration>,
    segment: Arc<Segment>,
}

impl Chunk {
    fn new(engine: &Arc<Engine>, bytes: usize, alignment: usize) -> Result<Self> {
        let segment = engine.segments.create(bytes.max(CHUNK_BYTES_MIN), alignment)?;
        // SAFETY: the segment outlives the registration.
        let register = || unsafe {
            Registration::new(engine, segment.start(), segment.bytes(), Access::Local)
        };
        let _registration = engine.has_network().then(register).transpose()?;
        let start = segment.start().expose_provenance();
        let addresses = RangeAllocator::new(start..start + segment.bytes());
        Ok(Self { addresses, _registration, segment })
    }

    fn take(&mut self, bytes: usize, alignment: usize) -> Option<Range<usize>> {
        self.addresses.allocate_range_aligned(bytes, alignment).ok()
    }
}

impl Engine {
    /// The addresses of at least `bytes` bytes, which are not zeroed.
    pub(crate) fn allocate(
        self: &Arc<Self>,
        bytes: usize,
        alignment: usize,
    ) -> Result<Range<usize>> {
        // More than any machine has, and little enough for the allocator to double it.
        let bytes = bytes.clamp(1, 1 << 62).next_multiple_of(GRAIN_BYTES);
        let found = self.heap.0.lock().iter_mut().find_map(|chunk| chunk.take(bytes, alignment));
        if let Some(addresses) = found {
            return Ok(addresses);
        }
        let mut chunk = Chunk::new(self, bytes, alignment)?;
        let addresses = chunk.take(bytes, alignment).expect("the chunk was made to fit");
        self.heap.0.lock().push(chunk);
        Ok(addresses)
    }

    /// Takes back what `allocate` gave.
    pub(crate) fn release(&self, addresses: Range<usize>) {
        let mut chunks = self.heap.0.lock();
        let holds = |chunk: &Chunk| chunk.addresses.initial_range().contains(&addresses.start);
        let own = chunks.iter().position(holds).expect("it came from a chunk");
        chunks[own].addresses.free_range(addresses);
        if !chunks[own].addresses.is_empty() {
            return;
        }
        let is_too_large = chunks[own].segment.bytes() > SPARE_BYTES_MAX;
        let older_spare =
            (0..chunks.len()).find(|&at| at != own && chunks[at].addresses.is_empty());
        let unwanted = if is_too_large { Some(own) } else { older_spare };
        let unwanted = unwanted.map(|at| chunks.remove(at));
        // Ending a registration waits, so not under the lock.
        drop(chunks);
        drop(unwanted);
    }
}
