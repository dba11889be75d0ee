//! Reads the completion queue.

use std::mem::{self, MaybeUninit};
use std::time::{Duration, Instant};

use super::buffers::Purpose;
use super::object::call;
use super::sys::{FI_EAGAIN, FI_EAVAIL, FI_ETRUNC, fi_cq_err_entry, fi_cq_msg_entry};
use super::{Fabric, efa, failure};
use crate::{Events, Result, Ticket};

/// The most completions that one poll reports.
const BATCH: usize = 32;

/// How long a closing endpoint waits for its last frames to leave.
const LINGER: Duration = Duration::from_secs(1);

/// Enough polls to serve the atomics that many peers have queued: each poll serves up to 32.
const SETTLING_POLLS: usize = 1024;

impl Fabric {
    #[inline]
    pub(super) fn reap(&mut self, events: &mut impl Events) -> Result<bool> {
        let mut entries = [MaybeUninit::<fi_cq_msg_entry>::uninit(); BATCH];
        // SAFETY: the queue is open, and has entries of this format.
        let status =
            unsafe { call!(self.endpoint.queue(), ops.read(entries.as_mut_ptr().cast(), BATCH)) };
        let count = match status as i32 {
            count @ 0.. => count as usize,
            status if status == -FI_EAGAIN => 0,
            status => return self.reap_failure(-status, events).map(|()| true),
        };
        for entry in &entries[..count] {
            // SAFETY: libfabric filled in the first `count`.
            let entry = unsafe { entry.assume_init_ref() };
            match self.buffers.purpose(entry.op_context).expect("completions carry our contexts") {
                Purpose::Operation(slot) => {
                    if let Some((peer, through)) = self.operations.complete(slot) {
                        events.completed(peer, through);
                    }
                }
                Purpose::Send(slot) => _ = self.sends.complete(slot),
                Purpose::Receive(slot) => {
                    self.receives.complete(slot, entry.len, &self.buffers, events);
                }
            }
        }
        self.receives.replenish(&self.endpoint, &self.buffers)?;
        if let Some(errors) = &mut self.endpoint.errors {
            errors.poll()?;
        }
        Ok(count > 0)
    }

    /// Explains why the queue could not be read, unless an outsider is the cause.
    #[cold]
    fn reap_failure(&mut self, code: i32, events: &mut impl Events) -> Result<()> {
        // SAFETY: all zeroes is a valid entry, and asks for no provider-specific data.
        let mut entry: fi_cq_err_entry = unsafe { mem::zeroed() };
        let queue = self.endpoint.queue();
        // SAFETY: the queue is open.
        if code != FI_EAVAIL || unsafe { call!(queue, ops.readerr(&mut entry, 0)) } != 1 {
            return Err(failure::local("read libfabric's completions", code));
        }
        let error = match self.buffers.purpose(entry.op_context) {
            Some(Purpose::Operation(slot)) => {
                failure::towards(self.operations.peer(slot), entry.err)
            }
            Some(Purpose::Send(slot)) => {
                failure::towards(self.peers[self.sends.peer(slot)].rank, entry.err)
            }
            // No rank sends more than a receive holds. Any other failure may have lost a frame.
            Some(Purpose::Receive(slot)) if entry.err.abs() == FI_ETRUNC => {
                self.receives.complete(slot, 0, &self.buffers, events);
                return self.receives.replenish(&self.endpoint, &self.buffers);
            }
            Some(Purpose::Receive(_)) | None => {
                failure::local("receive from a rank, which may have died", entry.err)
            }
        };
        let is_efa = self.endpoint.attributes.is_efa;
        Err(if is_efa { efa::elaborate(error, entry.prov_errno) } else { error })
    }

    /// Lets accepted frames leave. Some providers send only when polled, and the last frame of
    /// a job is often the one that releases a peer from the last barrier.
    pub(super) fn linger(&mut self) {
        let start = Instant::now();
        while !self.sends.all_vacant() && start.elapsed() < LINGER {
            match self.reap(&mut Discard) {
                Ok(true) => {}
                Ok(false) => std::thread::yield_now(),
                Err(_) => break,
            }
        }
    }

    /// Serves the requests that have already arrived. As it closes, 1.17's rxm would answer them
    /// through a connection that it has just freed. Their number cannot be seen from outside.
    pub(super) fn settle(&mut self) {
        for _ in 0..SETTLING_POLLS {
            _ = self.reap(&mut Discard);
        }
    }
}

struct Discard;

impl Events for Discard {
    fn completed(&mut self, _peer: usize, _through: Ticket) {}

    fn frame(&mut self, _frame: &[u8]) {}
}
