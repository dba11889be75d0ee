//! Writes or reads for one peer that cross a bare socket as one operation.
//!
//! A system call there costs as much as copying 50 KiB, and each operation takes one at both ends
//! for its request and for its answer.

use std::ffi::c_void;

use super::Fabric;
use super::object::call;
use super::post::{DELIVERED, Route};
use super::staging::Purpose;
use super::sys::{FI_COMPLETION, fi_msg_rma, fi_rma_iov, iovec};
use crate::{Local, Post, Remote, Result, Ticket};

/// The most buffers that an operation of libfabric's `tcp` can have.
pub(super) const PARTS_MAX: usize = 4;
/// Beyond this the calls no longer count.
const GATHERED_BYTES_MAX: usize = 256 << 10;

/// The answer to a read has a header of 16 bytes. That gives the kernel's copy from a page's start
/// just the lead at which [Zen 3 stalls](crate::copy), so this much of the start is read last.
const ROTATION_BYTES: usize = 256 + 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Write,
    Read,
}

#[derive(Clone, Copy)]
struct Sheaf {
    direction: Direction,
    parts: [(Local, Remote); PARTS_MAX],
    count: usize,
}

/// A sheaf that has its peer's last ticket, and that libfabric has yet to get.
pub(super) struct Gathering {
    sheaf: Sheaf,
    pub peer: usize,
    slot: usize,
    ticket: Ticket,
}

// SAFETY: the buffers are lent to the endpoint, not to a thread.
unsafe impl Send for Gathering {}

impl Sheaf {
    fn add(&mut self, part: (Local, Remote)) {
        self.parts[self.count] = part;
        self.count += 1;
    }

    fn is_full(&self) -> bool {
        let bytes: usize = self.parts[..self.count].iter().map(|(local, _)| local.bytes).sum();
        // Rotating takes a part.
        self.count + usize::from(self.direction == Direction::Read) == PARTS_MAX
            || bytes >= GATHERED_BYTES_MAX
    }

    fn rotate(&mut self) {
        let (first, target) = self.parts[0];
        if let Some(bytes @ 1..) = first.bytes.checked_sub(ROTATION_BYTES) {
            let start = first.start.wrapping_add(ROTATION_BYTES);
            self.parts[0] = (Local { start, bytes, ..first }, target.plus(ROTATION_BYTES));
            self.add((Local { bytes: ROTATION_BYTES, ..first }, target));
        }
    }

    /// # Safety
    /// The route's slot must be this sheaf's, and every buffer stay valid until it completes.
    unsafe fn post(mut self, Route { endpoint, peer, loan }: Route) -> isize {
        if self.direction == Direction::Read {
            self.rotate();
        }
        let here = self.parts.map(|(it, _)| iovec { iov_base: it.start.cast(), iov_len: it.bytes });
        let there =
            self.parts.map(|(it, at)| fi_rma_iov { addr: at.address, len: it.bytes, key: at.key });
        let mut descriptors = self.parts.map(|(it, _)| it.descriptor as *mut c_void);
        let message = fi_msg_rma {
            msg_iov: here.as_ptr(),
            desc: descriptors.as_mut_ptr(),
            iov_count: self.count,
            addr: peer,
            rma_iov: there.as_ptr(),
            rma_iov_count: self.count,
            context: loan.context,
            data: 0,
        };
        // SAFETY: the buffers and the context outlive the operation. The message need not.
        unsafe {
            match self.direction {
                Direction::Write => call!(endpoint, rma.writemsg(&message, DELIVERED)),
                Direction::Read => call!(endpoint, rma.readmsg(&message, FI_COMPLETION)),
            }
        }
    }
}

impl Fabric {
    /// Posts a transfer at once if it is alone. In a burst it waits for company, or for a poll.
    ///
    /// # Safety
    /// The buffer must stay valid until the operation completes or the endpoint is aborted.
    pub(super) unsafe fn gather(
        &mut self,
        direction: Direction,
        peer: usize,
        part: (Local, Remote),
    ) -> Result<Post> {
        let takes_it = |it: &&mut Gathering| {
            it.peer == peer && it.sheaf.direction == direction && !it.sheaf.is_full()
        };
        if let Some(Gathering { sheaf, ticket, .. }) = self.gathering.as_mut().filter(takes_it) {
            sheaf.add(part);
            let ticket = *ticket;
            if sheaf.is_full() {
                self.post_gathered()?;
            }
            return Ok(Post::Queued(ticket));
        }
        let sheaf = Sheaf { direction, parts: [part; PARTS_MAX], count: 1 };
        if sheaf.is_full() || self.operations.held_by(peer) == 0 {
            // SAFETY: the route is fresh, and the caller's promises are the same.
            return self.post_operation(peer, |route| unsafe { sheaf.post(route) });
        }
        let Some(slot) = self.next_slot(peer)? else { return Ok(Post::Busy) };
        let ticket = self.operations.occupy(peer);
        self.gathering = Some(Gathering { sheaf, peer, slot, ticket });
        Ok(Post::Queued(ticket))
    }

    /// Hands libfabric what has gathered. False means busy.
    #[inline]
    pub(super) fn post_gathered(&mut self) -> Result<bool> {
        if self.gathering.is_none() { Ok(true) } else { self.post_sheaf() }
    }

    #[inline(never)]
    fn post_sheaf(&mut self) -> Result<bool> {
        let Some(Gathering { sheaf, peer, slot, .. }) = self.gathering else { return Ok(true) };
        // SAFETY: the slot is the sheaf's, and `gather` was promised the buffers.
        let status = unsafe { sheaf.post(self.route(peer, Purpose::Operation(slot))?) };
        let was_taken = self.was_taken(peer, status)?;
        self.gathering.take_if(|_| was_taken);
        Ok(was_taken)
    }
}
