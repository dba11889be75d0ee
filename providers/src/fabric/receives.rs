//! Keeps receives posted, and hands frames over in order.
//!
//! Frames from one sender *match* receives in the order of sending, but may *complete* in any.
//! So the receives form a ring, and are handed over in the order in which they were posted.

use std::slice;

use super::buffers::{Buffers, FRAME_BYTES_MAX, Purpose};
use super::endpoint::Endpoint;
use super::failure;
use super::object::call;
use super::sys::{FI_ADDR_UNSPEC, FI_EAGAIN};
use crate::{Events, Result};

pub(super) struct Receives {
    /// For each receive that has completed, the length of its frame.
    arrived_bytes: Box<[Option<usize>]>,
    oldest: usize,
    /// How many receives, from the oldest on, are posted or have completed.
    in_use: usize,
}

impl Receives {
    pub fn new(receives: usize) -> Self {
        Self { arrived_bytes: vec![None; receives].into(), oldest: 0, in_use: 0 }
    }

    /// Posts idle receives, as far as the provider takes them.
    #[inline]
    pub fn replenish(&mut self, endpoint: &Endpoint, buffers: &Buffers) -> Result<()> {
        while self.in_use < self.arrived_bytes.len() {
            let slot = (self.oldest + self.in_use) % self.arrived_bytes.len();
            let entry = buffers.entry(Purpose::Receive(slot));
            let (buffer, anyone) = (entry.buffer.cast(), FI_ADDR_UNSPEC);
            // SAFETY: the slot is idle, and stays untouched until it completes.
            let status = unsafe {
                call!(
                    endpoint.as_ptr(),
                    msg.recv(buffer, FRAME_BYTES_MAX, entry.descriptor, anyone, entry.context)
                )
            };
            match -status as i32 {
                0 => self.in_use += 1,
                FI_EAGAIN => break,
                code => return Err(failure::local("post a receive", code)),
            }
        }
        Ok(())
    }

    /// Notes a completed receive, and reports the frames whose turn has come.
    pub fn complete(
        &mut self,
        slot: usize,
        bytes: usize,
        buffers: &Buffers,
        events: &mut impl Events,
    ) {
        self.arrived_bytes[slot] = Some(bytes.min(FRAME_BYTES_MAX));
        while let Some(bytes) = self.arrived_bytes[self.oldest].take() {
            let buffer = buffers.entry(Purpose::Receive(self.oldest)).buffer;
            self.oldest = (self.oldest + 1) % self.arrived_bytes.len();
            self.in_use -= 1;
            // SAFETY: the receive is complete, so its buffer is ours until `replenish`.
            events.frame(unsafe { slice::from_raw_parts(buffer, bytes) });
        }
    }
}
