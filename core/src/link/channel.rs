//! The frames on their way to one peer, and the answers that are due from it.

use std::collections::VecDeque;

use crate::agent::wire::{Header, Record};
use crate::piece::Side;

/// Buffers that are kept for reuse. More than this are freed.
const SPARES_MAX: usize = 64;

/// Where an answer goes.
#[derive(Clone, Copy)]
pub(crate) struct Sink {
    pub(crate) side: Side,
    pub(crate) bytes: usize,
    pub(crate) count: usize,
}

/// Empty buffers, each with room for a frame.
pub(super) struct Spares {
    buffers: Vec<Vec<u8>>,
    pub(super) frame_bytes: usize,
    /// The part of every header that never changes.
    header: Header,
}

impl Spares {
    pub(super) fn new(frame_bytes: usize, header: Header) -> Self {
        Self { buffers: Vec::with_capacity(SPARES_MAX), frame_bytes, header }
    }

    fn take(&mut self) -> Vec<u8> {
        let mut buffer = self.buffers.pop().unwrap_or_else(|| Vec::with_capacity(self.frame_bytes));
        buffer.clear();
        buffer.extend_from_slice(bytemuck::bytes_of(&self.header));
        buffer
    }

    pub(super) fn give_back(&mut self, buffer: Vec<u8>) {
        if self.buffers.len() < SPARES_MAX {
            self.buffers.push(buffer);
        }
    }
}

/// A frame that is ready to go.
pub(super) struct Closed {
    pub(super) frame: Vec<u8>,
    pub(super) is_expected: bool,
}

/// The frame that is being filled.
struct Open {
    frame: Vec<u8>,
    is_request: bool,
    /// Whether the peer is polling for all of it, and so need not be woken.
    is_expected: bool,
    /// The room that the answers to it will take. It is kept within one frame too.
    asked_bytes: usize,
}

#[derive(Default)]
pub(super) struct Channel {
    open: Option<Open>,
    pub(super) closed: VecDeque<Closed>,
    pub(super) sinks: VecDeque<Sink>,
    /// How many of the peer's request frames we have carried out.
    pub(super) served: u64,
    pub(super) is_backlogged: bool,
}

impl Channel {
    /// Whether a request of this size would join a frame that is a request already.
    pub(super) fn joins_request(
        &self,
        record: &Record,
        asked_bytes: usize,
        spares: &Spares,
    ) -> bool {
        self.open
            .as_ref()
            .is_some_and(|open| open.is_request && open.fits(record, asked_bytes, spares))
    }

    /// Appends a record, and returns the room for its payload, which the caller must fill.
    pub(super) fn append(&mut self, record: &Record, role: Role, spares: &mut Spares) -> *mut u8 {
        let asked_bytes = if let Role::Request { asked_bytes } = role { asked_bytes } else { 0 };
        if self.open.as_ref().is_some_and(|open| !open.fits(record, asked_bytes, spares)) {
            self.close();
        }
        let open = self.open(spares);
        open.is_request |= matches!(role, Role::Request { .. });
        open.is_expected &= matches!(role, Role::Expected);
        open.asked_bytes += asked_bytes;
        let start = open.frame.len();
        open.frame.extend_from_slice(bytemuck::bytes_of(record));
        open.frame.resize(start + record.framed_bytes(), 0);
        open.frame[start + size_of::<Record>()..].as_mut_ptr()
    }

    /// Closes a frame, even if it is empty, so that the peer hears from us.
    pub(super) fn speak_up(&mut self, spares: &mut Spares) {
        self.open(spares).is_expected = false;
        self.close();
    }

    fn open(&mut self, spares: &mut Spares) -> &mut Open {
        self.open.get_or_insert_with(|| Open {
            frame: spares.take(),
            is_request: false,
            is_expected: true,
            asked_bytes: 0,
        })
    }

    pub(super) fn close(&mut self) {
        let Some(Open { mut frame, is_request, is_expected, .. }) = self.open.take() else {
            return;
        };
        let place = &mut frame[..size_of::<Header>()];
        let (is_request, confirmed) = (is_request.into(), self.served);
        let header = Header { is_request, confirmed, ..bytemuck::pod_read_unaligned(place) };
        place.copy_from_slice(bytemuck::bytes_of(&header));
        self.closed.push_back(Closed { frame, is_expected });
    }
}

impl Open {
    fn fits(&self, record: &Record, asked_bytes: usize, spares: &Spares) -> bool {
        self.frame.len() + record.framed_bytes() <= spares.frame_bytes
            && self.asked_bytes + asked_bytes <= spares.frame_bytes
    }
}

/// What a record means for its frame.
#[derive(Clone, Copy)]
pub(super) enum Role {
    /// Flushes wait until the peer confirms it.
    Request { asked_bytes: usize },
    /// Nobody confirms it, and the peer may not be polling.
    Notice,
    /// Nobody confirms it, and the peer is polling for it.
    Expected,
}
