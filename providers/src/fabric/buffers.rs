//! The memory that libfabric works in: a context and a buffer for everything in flight.

use std::alloc::{self, Layout};
use std::ffi::c_void;

use super::endpoint::Endpoint;
use super::sys::{FI_RECV, FI_SEND, FI_WRITE, fi_context2};
use crate::Result;

pub(super) const OPERATIONS: u16 = 512;
pub(super) const SENDS: u16 = 64;
pub(super) const RECEIVES: u16 = 32;

pub(super) const INLINE_BYTES_MAX: usize = 192;
/// The most that rxm sends eagerly, that is, without a round trip.
pub(super) const FRAME_BYTES_MAX: usize = 16 << 10;

/// What a context and its buffer are for, and which of their kind they are.
#[derive(Clone, Copy, Debug)]
pub(super) enum Purpose {
    /// A write, read or atomic. The buffer holds inline data or operands.
    Operation(usize),
    Send(usize),
    Receive(usize),
}

/// libfabric's own until the completion that carries `context` has been read.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub context: *mut c_void,
    /// Aligned for words.
    pub buffer: *mut u8,
    pub descriptor: *mut c_void,
}

const CONTEXT_BYTES: usize = size_of::<fi_context2>();
const OPERATION_BYTES: usize = CONTEXT_BYTES + INLINE_BYTES_MAX;
const SENDS_AT: usize = OPERATIONS as usize * OPERATION_BYTES;
const MESSAGE_BYTES: usize = CONTEXT_BYTES + FRAME_BYTES_MAX;
const RECEIVES_AT: usize = SENDS_AT + SENDS as usize * MESSAGE_BYTES;

/// One allocation that never moves: the operations, the sends and the receives, each a context and
/// then its buffer. libfabric writes to it, so we hold no reference to it.
pub(super) struct Buffers {
    memory: *mut u8,
    layout: Layout,
    pub receives: usize,
    descriptor: *mut c_void,
}

// SAFETY: it owns the allocation, and the descriptor is only handed back to its endpoint.
unsafe impl Send for Buffers {}

impl Buffers {
    /// # Safety
    /// `endpoint` must be shut or dropped before the result is dropped.
    pub unsafe fn new(endpoint: &mut Endpoint) -> Result<Self> {
        let receives = endpoint.attributes.receives_max.clamp(1, RECEIVES.into());
        let bytes = RECEIVES_AT + receives * MESSAGE_BYTES;
        let layout =
            Layout::from_size_align(bytes, align_of::<fi_context2>()).expect("it is small");
        // SAFETY: the layout is not empty.
        let start = unsafe { alloc::alloc_zeroed(layout) };
        if start.is_null() {
            return Err(crate::Error::no_memory("buffers for frames"));
        }
        let mut this = Self { memory: start, layout, receives, descriptor: std::ptr::null_mut() };
        if endpoint.attributes.local_registration {
            let uses = FI_WRITE | FI_SEND | FI_RECV;
            // SAFETY: shutting the endpoint ends the registration, before the memory is freed.
            let region = unsafe { endpoint.register_for(uses, start, layout.size()) }?;
            this.descriptor = region.descriptor as *mut c_void;
        }
        Ok(this)
    }

    #[inline]
    pub fn entry(&self, purpose: Purpose) -> Entry {
        let (slot, slots, first_at, buffer_bytes) = match purpose {
            Purpose::Operation(slot) => (slot, OPERATIONS.into(), 0, INLINE_BYTES_MAX),
            Purpose::Send(slot) => (slot, SENDS.into(), SENDS_AT, FRAME_BYTES_MAX),
            Purpose::Receive(slot) => (slot, self.receives, RECEIVES_AT, FRAME_BYTES_MAX),
        };
        assert!(slot < slots, "there is no such slot");
        let context = self.memory.wrapping_add(first_at + slot * (CONTEXT_BYTES + buffer_bytes));
        let buffer = context.wrapping_add(CONTEXT_BYTES);
        Entry { context: context.cast(), buffer, descriptor: self.descriptor }
    }

    /// The entry that a completion ends. Failures of the endpoint as a whole belong to none.
    #[inline]
    pub fn purpose(&self, context: *mut c_void) -> Option<Purpose> {
        let at = context.addr().wrapping_sub(self.memory.addr());
        let purpose = match (at.checked_sub(SENDS_AT), at.checked_sub(RECEIVES_AT)) {
            (None, _) => Purpose::Operation(at / OPERATION_BYTES),
            (Some(at), None) => Purpose::Send(at / MESSAGE_BYTES),
            (_, Some(at)) => Purpose::Receive(at / MESSAGE_BYTES),
        };
        (at < self.layout.size()).then_some(purpose)
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it so, and the endpoint has let go of it.
        unsafe { alloc::dealloc(self.memory, self.layout) }
    }
}
