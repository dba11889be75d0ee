//! Memory that the node can map, handed out in parts of any size.
//!
//! Small allocations share chunks, and a large one has a chunk to itself.

use std::alloc::Layout;
use std::ops::Range;
use std::sync::Arc;

use farside_providers::Access;
use farside_providers::Registration::Unpinned;
use farside_providers::shm::{Reservation, Segment, is_forked_child};

use super::Job;
use super::chunks::{CHUNK_BYTES, Chunk};
use crate::Result;
use crate::error::error;
use crate::worker::registration::Registration;

/// The largest empty chunk that is kept, to spare a scratch buffer its page faults and registration.
const SPARE_BYTES_MAX: usize = 32 << 20;
/// Allocations do not share cache lines.
const GRAIN_BYTES: usize = 64;

/// The kind of chunk that an allocation lies in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pool {
    /// Registered with the network, for origin buffers.
    Registered,
    /// For memory that is registered by itself, if at all.
    Plain,
}

/// Addresses from the heap. Dropping frees them.
pub(crate) struct Allocated {
    job: Arc<Job>,
    pool: Pool,
    addresses: Range<usize>,
    own_chunk: Option<Chunk>,
    _reservation: Option<Reservation>,
}

/// The result must be dropped before the segment.
fn register(job: &Arc<Job>, segment: &Segment) -> Result<Registration> {
    // SAFETY: a chunk's registration ends before its segment.
    unsafe { Registration::new(&job.worker, segment.start(), segment.bytes(), Access::Local) }
}

impl Job {
    /// At least `bytes` bytes, which are not zeroed.
    pub(crate) fn allocate(
        self: &Arc<Self>,
        pool: Pool,
        bytes: usize,
        alignment: usize,
    ) -> Result<Allocated> {
        // More than any machine has, and little enough to round.
        let bytes = bytes.clamp(1, 1 << 62).next_multiple_of(GRAIN_BYTES);
        let (addresses, own_chunk, _reservation) = if is_forked_child() {
            (allocate_in_child(bytes, alignment)?, None, None)
        } else if bytes + alignment <= CHUNK_BYTES / 2 + GRAIN_BYTES {
            let reservation = self.segments.reserve(bytes)?;
            (self.allocate_small(pool, bytes, alignment)?, None, Some(reservation))
        } else {
            let chunk = self.allocate_large(pool, bytes, alignment)?;
            (chunk.addresses(), Some(chunk), None)
        };
        Ok(Allocated { job: self.clone(), pool, addresses, own_chunk, _reservation })
    }

    fn allocate_large(
        self: &Arc<Self>,
        pool: Pool,
        bytes: usize,
        alignment: usize,
    ) -> Result<Chunk> {
        let books = &self.heap[pool as usize];
        let spare = books.lock().spares[1].take_if(|spare| {
            let own = spare.addresses();
            (bytes..=2 * bytes).contains(&own.len()) && own.start.is_multiple_of(alignment)
        });
        let create = || self.new_chunk(pool, self.segments.create(bytes, alignment)?);
        spare.map_or_else(create, Ok).or_else(|error| {
            // It may hold what is lacking.
            let spare = books.lock().spares[1].take();
            drop(spare.ok_or(error)?);
            create()
        })
    }

    fn new_chunk(self: &Arc<Self>, pool: Pool, segment: Arc<Segment>) -> Result<Chunk> {
        let registers = pool == Pool::Registered && self.network.is_some();
        let registration = registers.then(|| register(self, &segment)).transpose()?;
        let is_pinned =
            registers && self.network.as_ref().is_some_and(|it| it.registration() != Unpinned);
        Ok(Chunk { registration, segment, is_pinned, is_trimmed: false, used_bytes: 0 })
    }

    fn allocate_small(
        self: &Arc<Self>,
        pool: Pool,
        bytes: usize,
        alignment: usize,
    ) -> Result<Range<usize>> {
        let books = &self.heap[pool as usize];
        let mut locked = books.lock();
        let addresses = loop {
            if let Some(addresses) = locked.take(bytes, alignment) {
                break addresses;
            }
            let spare = locked.spares[0].take();
            drop(locked);
            let create = || self.new_chunk(pool, self.segments.create_unreserved(CHUNK_BYTES, 1)?);
            let chunk = spare.map_or_else(create, Ok)?;
            locked = books.lock();
            locked.add(chunk);
        };
        let chunk = locked.chunk_around(addresses.start);
        if chunk.is_trimmed && chunk.used_bytes >= CHUNK_BYTES / 2 {
            // Nothing is discarded from here on, and our allocation keeps the chunk.
            chunk.is_trimmed = false;
            let segment = chunk.segment.clone();
            drop(locked);
            // Without one, operations copy their buffers or register them for themselves.
            let registration = register(self, &segment).ok();
            locked = books.lock();
            let chunk = locked.chunk_around(addresses.start);
            (chunk.is_pinned, chunk.registration) = (registration.is_some(), registration);
        }
        Ok(addresses)
    }
}

/// The rank's file and books are not its child's to change. This is never freed.
fn allocate_in_child(bytes: usize, alignment: usize) -> Result<Range<usize>> {
    let layout = Layout::from_size_align(bytes, alignment).expect("both have been bounded");
    // SAFETY: the size is not zero.
    match unsafe { std::alloc::alloc(layout) }.expose_provenance() {
        0 => Err(error!(Exhausted, "cannot allocate {bytes} bytes; ask for less memory")),
        start => Ok(start..start + bytes),
    }
}

impl Allocated {
    pub(crate) fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.addresses.start)
    }
}

impl Drop for Allocated {
    fn drop(&mut self) {
        if is_forked_child() {
            return;
        }
        let books = &self.job.heap[self.pool as usize];
        match self.own_chunk.take() {
            Some(chunk) if chunk.segment.bytes() > SPARE_BYTES_MAX => {}
            Some(chunk) => {
                let _older = books.lock().spares[1].replace(chunk);
            }
            None => {
                let _retired = books.lock().give(self.addresses.clone());
            }
        }
    }
}
