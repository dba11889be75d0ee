//! Short writes to one peer, or short reads from it, gathered so that they take one trip.

use std::io::Write;

use super::fastbox::MESSAGE_BYTES;
use super::kernel::{self, Direction, Span};
use crate::Result;
use crate::copy::copy;

/// From about here on, the kernel's single copy is quicker than two through the fastbox.
pub(super) const BYTES_MAX: usize = 8 << 10;
const SPANS_MAX: usize = 64;

// As a request it is a `Header`, the spans at the peer, and then the data of writes.
const _: () =
    assert!(size_of::<Header>() + SPANS_MAX * size_of::<Span>() + BYTES_MAX <= MESSAGE_BYTES);

/// The numbers of writes and of reads.
type Header = [u32; 2];

pub(super) struct Batch {
    pub(super) peer: usize,
    /// In the peer's memory.
    spans: Vec<Span>,
    /// For reads, where each goes.
    sinks: Vec<Span>,
    /// For writes, their bytes end to end.
    data: Vec<u8>,
    bytes: usize,
}

impl Batch {
    pub(super) fn new() -> Self {
        let [spans, sinks] = [(); 2].map(|()| Vec::with_capacity(SPANS_MAX));
        Self { peer: 0, spans, sinks, data: Vec::with_capacity(BYTES_MAX), bytes: 0 }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.spans.clear();
        self.sinks.clear();
        self.data.clear();
        self.bytes = 0;
    }

    #[inline]
    fn direction(&self) -> Direction {
        if self.sinks.is_empty() { Direction::Write } else { Direction::Read }
    }

    /// Adds a copy between `here` and the peer's `address`, unless it belongs in the next batch.
    ///
    /// # Safety
    /// `here` has at most [`BYTES_MAX`]. A write's must be readable now, and a read's stay writable
    /// until this is cleared.
    #[inline]
    pub(super) unsafe fn add(
        &mut self,
        direction: Direction,
        peer: usize,
        here: Span,
        address: usize,
    ) -> bool {
        let is_alike = self.peer == peer && self.direction() == direction;
        let has_room = self.spans.len() < SPANS_MAX && self.bytes + here.bytes <= BYTES_MAX;
        if !self.is_empty() && (!is_alike || !has_room) {
            return false;
        }
        (self.peer, self.bytes) = (peer, self.bytes + here.bytes);
        match self.spans.last_mut() {
            // The kernel takes nearly as long for each span as for a call.
            Some(last) if direction == Direction::Write && last.end() == address => {
                last.bytes += here.bytes;
            }
            _ => self.spans.push(Span { address, bytes: here.bytes }),
        }
        match direction {
            // SAFETY: the caller vouches for the source, and there is capacity for a whole batch.
            Direction::Write => unsafe {
                copy(here.start(), self.data.as_mut_ptr().add(self.data.len()), here.bytes);
                self.data.set_len(self.bytes);
            },
            Direction::Read => self.sinks.push(here),
        }
        true
    }

    /// Has the kernel carry it out on the peer's process.
    pub(super) fn copy(&self, pid: libc::pid_t) -> Result<()> {
        let data = [Span::of(self.data.as_ptr(), self.data.len())];
        let here = if self.sinks.is_empty() { &data } else { &self.sinks[..] };
        // SAFETY: the data is our own, and `add` was promised the sinks.
        unsafe { kernel::copy(self.direction(), (self.peer, pid), here, &self.spans) }
    }

    #[inline]
    pub(super) fn write_request(&self, mut request: &mut [u8]) {
        let reads = self.sinks.len() as u32;
        let header: Header = [self.spans.len() as u32 - reads, reads];
        for part in [bytemuck::bytes_of(&header), bytemuck::cast_slice(&self.spans), &self.data] {
            request.write_all(part).expect("any batch fits");
        }
    }

    #[inline]
    pub(super) fn read_reply(&self, mut reply: &[u8]) {
        for sink in &self.sinks {
            let fetched = reply.split_off(..sink.bytes).expect("any batch fits");
            // SAFETY: `add` was promised the sink.
            unsafe { copy(fetched.as_ptr(), sink.start(), fetched.len()) };
        }
    }
}

/// Carries a peer's request out on this process.
///
/// # Safety
/// Its spans must be memory that the peer may access.
pub(super) unsafe fn answer(request: &[u8], mut reply: &mut [u8]) {
    let (header, rest) = request.split_at(size_of::<Header>());
    let [writes, reads]: Header = bytemuck::pod_read_unaligned(header);
    let (spans, mut data) = rest.split_at((writes + reads) as usize * size_of::<Span>());
    for span in bytemuck::cast_slice::<_, Span>(spans) {
        let (from, to) = if reads == 0 {
            (data.split_off(..span.bytes).expect("any batch fits").as_ptr(), span.start())
        } else {
            let room = reply.split_off_mut(..span.bytes).expect("any batch fits");
            (span.start().cast_const(), room.as_mut_ptr())
        };
        // SAFETY: one side is that long, and the caller vouches for the other.
        unsafe { copy(from, to, span.bytes) };
    }
}
