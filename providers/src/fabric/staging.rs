//! The memory that we lend to libfabric: a context and a buffer for everything in flight.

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
pub(super) const FRAME_BYTES_MAX: usize = 16 * 1024;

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
pub(super) struct Loan {
    pub context: *mut c_void,
    /// Aligned for words.
    pub buffer: *mut u8,
    pub descriptor: *mut c_void,
}

#[repr(C)]
struct Entry<const BYTES: usize> {
    context: fi_context2,
    buffer: [u8; BYTES],
}

#[repr(C)]
struct Memory {
    operations: [Entry<INLINE_BYTES_MAX>; OPERATIONS as usize],
    sends: [Entry<FRAME_BYTES_MAX>; SENDS as usize],
    receives: [Entry<FRAME_BYTES_MAX>; RECEIVES as usize],
}

/// One allocation that never moves. libfabric writes to it, so we hold no reference to the whole.
pub(super) struct Staging {
    memory: *mut Memory,
    descriptor: *mut c_void,
}

// SAFETY: it owns the allocation, and the descriptor is only handed back to its endpoint.
unsafe impl Send for Staging {}

impl Staging {
    /// # Safety
    /// `endpoint` must be shut or dropped before the result is dropped.
    pub unsafe fn new(endpoint: &mut Endpoint) -> Result<Self> {
        let layout = Layout::new::<Memory>();
        // SAFETY: the layout is not empty.
        let start = unsafe { alloc::alloc_zeroed(layout) };
        if start.is_null() {
            return Err(crate::Error::no_memory("buffers for frames"));
        }
        let mut this = Self { memory: start.cast(), descriptor: std::ptr::null_mut() };
        if endpoint.terms.local_registration {
            let uses = FI_WRITE | FI_SEND | FI_RECV;
            // SAFETY: shutting the endpoint ends the registration, before the memory is freed.
            let region = unsafe { endpoint.register_for(uses, start, layout.size()) }?;
            this.descriptor = region.descriptor as *mut c_void;
        }
        Ok(this)
    }

    #[inline]
    pub fn loan(&self, purpose: Purpose) -> Loan {
        // SAFETY: the memory is allocated, and the indices are checked.
        let context: *mut fi_context2 = unsafe {
            match purpose {
                Purpose::Operation(slot) => (&raw mut (*self.memory).operations[slot]).cast(),
                Purpose::Send(slot) => (&raw mut (*self.memory).sends[slot]).cast(),
                Purpose::Receive(slot) => (&raw mut (*self.memory).receives[slot]).cast(),
            }
        };
        let buffer = context.wrapping_add(1).cast();
        Loan { context: context.cast(), buffer, descriptor: self.descriptor }
    }

    /// The loan that a completion ends. Failures of the endpoint as a whole belong to none.
    #[inline]
    pub fn purpose(&self, context: *mut c_void) -> Option<Purpose> {
        const SENDS_AT: usize = std::mem::offset_of!(Memory, sends);
        const RECEIVES_AT: usize = std::mem::offset_of!(Memory, receives);
        const END: usize = size_of::<Memory>();
        const OPERATION_BYTES: usize = size_of::<Entry<INLINE_BYTES_MAX>>();
        const FRAME_BYTES: usize = size_of::<Entry<FRAME_BYTES_MAX>>();
        match context.addr().wrapping_sub(self.memory.addr()) {
            at @ 0..SENDS_AT => Some(Purpose::Operation(at / OPERATION_BYTES)),
            at @ SENDS_AT..RECEIVES_AT => Some(Purpose::Send((at - SENDS_AT) / FRAME_BYTES)),
            at @ RECEIVES_AT..END => Some(Purpose::Receive((at - RECEIVES_AT) / FRAME_BYTES)),
            _ => None,
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it so, and the endpoint has let go of it.
        unsafe { alloc::dealloc(self.memory.cast(), Layout::new::<Memory>()) }
    }
}
