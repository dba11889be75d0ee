//! The frames on their way to one peer, and the answers that are due from it.

use std::collections::VecDeque;
use std::time::Instant;

use farside_providers::Local;

use crate::agent::wire::{Header, Record, kind};
use crate::piece::Side;

/// Buffers that are kept for reuse. More than this are freed.
const SPARES_MAX: usize = 64;
/// Unconfirmed request frames to one peer. This bounds the memory of both ends.
pub(super) const FRAMES_AHEAD_MAX: u64 = 16;

/// Where an answer goes.
#[derive(Clone, Copy)]
pub(crate) struct Sink {
    pub(crate) side: Side,
    pub(crate) bytes: usize,
    pub(crate) count: usize,
}

/// A header and records, in a buffer that is not cleared between uses.
pub(super) struct Frame {
    buffer: Box<[u8]>,
    bytes: usize,
}

impl Frame {
    /// Gives the record that much room, and returns the part that is for its payload.
    #[inline(always)]
    fn push(&mut self, record: &Record, bytes: usize) -> &mut [u8] {
        let room = &mut self.buffer[self.bytes..][..bytes];
        self.bytes += room.len();
        let (place, payload) = room.split_at_mut(size_of::<Record>());
        place.copy_from_slice(bytemuck::bytes_of(record));
        payload
    }

    #[inline]
    fn set_header(&mut self, header: &Header) {
        self.buffer[..size_of::<Header>()].copy_from_slice(bytemuck::bytes_of(header));
    }

    #[inline]
    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.buffer[..self.bytes]
    }
}

/// Empty buffers, each with room for a frame.
pub(super) struct Spares {
    buffers: Vec<Box<[u8]>>,
    pub(super) frame_bytes: usize,
    /// The part of every header that never changes.
    header: Header,
    /// Where answers go, if this is a context's link.
    address: Vec<u8>,
}

impl Spares {
    pub(super) fn new(frame_bytes: usize, header: Header, address: Vec<u8>) -> Self {
        Self { buffers: Vec::with_capacity(SPARES_MAX), frame_bytes, header, address }
    }

    #[cold]
    fn hello(&mut self) -> Closed {
        let record = Record::new(kind::HELLO, 0, 0, 0).with_payload(self.address.len());
        let mut frame = self.take();
        frame.push(&record, record.framed_bytes())[..self.address.len()]
            .copy_from_slice(&self.address);
        Closed { frame, tail: None, is_expected: false }
    }

    fn take(&mut self) -> Frame {
        let buffer = self.buffers.pop().unwrap_or_else(|| vec![0; self.frame_bytes].into());
        let mut frame = Frame { buffer, bytes: size_of::<Header>() };
        frame.set_header(&self.header);
        frame
    }

    pub(super) fn give_back(&mut self, Frame { buffer, .. }: Frame) {
        if self.buffers.len() < SPARES_MAX {
            self.buffers.push(buffer);
        }
    }
}

/// A frame that is ready to go.
pub(super) struct Closed {
    pub(super) frame: Frame,
    /// The payload of its last record, if that was left where its owner has it.
    pub(super) tail: Option<Local>,
    pub(super) is_expected: bool,
}

/// The frame that is being filled.
struct Open {
    frame: Frame,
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
    /// Each with the number of the frame that asks for it.
    pub(super) sinks: VecDeque<(u64, Sink)>,
    /// How many of the peer's request frames we have carried out.
    pub(super) served: u64,
    /// How many request frames have been closed since the last that is sure to be confirmed.
    pub(super) unasked: u64,
    pub(super) nudged: Option<Instant>,
    pub(super) is_backlogged: bool,
    /// Whether the link's list of open frames names this peer.
    pub(super) is_gathering: bool,
    has_spoken: bool,
}

impl Channel {
    /// Whether a request of this size would join a frame that is a request already.
    #[inline(always)]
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
    #[inline(always)]
    pub(super) fn append(&mut self, record: &Record, role: Role, spares: &mut Spares) -> *mut u8 {
        let asked_bytes = if let Role::Request { asked_bytes } = role { asked_bytes } else { 0 };
        if self.open.as_ref().is_some_and(|open| !open.fits(record, asked_bytes, spares)) {
            self.close_quietly();
        }
        let open = self.open(spares);
        open.is_request |= matches!(role, Role::Request { .. });
        open.is_expected &= matches!(role, Role::Expected);
        open.asked_bytes += asked_bytes;
        open.frame.push(record, record.framed_bytes()).as_mut_ptr()
    }

    /// Closes a frame, even if it is empty, so that the peer hears from us.
    pub(super) fn speak_up(&mut self, spares: &mut Spares) {
        self.open(spares).is_expected = false;
        self.close();
    }

    #[inline(always)]
    fn open(&mut self, spares: &mut Spares) -> &mut Open {
        match self.open {
            Some(ref mut open) => open,
            None => self.begin(spares),
        }
    }

    #[inline(never)]
    fn begin(&mut self, spares: &mut Spares) -> &mut Open {
        if !std::mem::replace(&mut self.has_spoken, true) && spares.header.context != 0 {
            self.closed.push_back(spares.hello());
        }
        self.open.insert(Open {
            frame: spares.take(),
            is_request: false,
            is_expected: true,
            asked_bytes: 0,
        })
    }

    /// Closes the open frame. If it holds requests, the peer confirms them at once.
    pub(super) fn close(&mut self) {
        self.close_asking(self.open.as_ref().is_some_and(|open| open.is_request));
    }

    /// The same, but spares the peer an answer for as long as nothing waits for one.
    pub(super) fn close_quietly(&mut self) {
        let fetches = self.open.as_ref().is_some_and(|open| open.asked_bytes > 0);
        self.close_asking(fetches || self.unasked >= FRAMES_AHEAD_MAX / 2);
    }

    /// The same, and then closes a frame of one request whose payload, which must need no padding,
    /// is `tail`.
    pub(super) fn close_with_tail(&mut self, record: &Record, tail: Local, spares: &mut Spares) {
        self.close_quietly();
        let open = self.open(spares);
        (open.is_request, open.is_expected) = (true, false);
        open.frame.push(record, size_of::<Record>());
        self.close_quietly();
        self.closed.back_mut().expect("a frame was open").tail = Some(tail);
    }

    /// Sees to it that every request so far will be confirmed.
    pub(super) fn ask_for_confirmation(&mut self, spares: &mut Spares) {
        if self.unasked == 0 {
            return self.close();
        }
        self.open(spares).is_expected = false;
        self.close_asking(true);
    }

    fn close_asking(&mut self, wants_answer: bool) {
        let Some(Open { mut frame, is_request, is_expected, .. }) = self.open.take() else {
            return;
        };
        self.unasked = if wants_answer { 0 } else { self.unasked + u64::from(is_request) };
        let header = Header {
            is_request: is_request.into(),
            wants_answer: wants_answer.into(),
            confirmed: self.served,
            ..bytemuck::pod_read_unaligned(&frame.buffer[..size_of::<Header>()])
        };
        frame.set_header(&header);
        self.closed.push_back(Closed {
            frame,
            tail: None,
            is_expected: is_expected && !wants_answer,
        });
    }
}

impl Open {
    #[inline(always)]
    fn fits(&self, record: &Record, asked_bytes: usize, spares: &Spares) -> bool {
        self.frame.bytes + record.framed_bytes() <= spares.frame_bytes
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
