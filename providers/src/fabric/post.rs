//! Posts operations and frames.

use std::ffi::c_void;
use std::time::Instant;

use super::object::call;
use super::staging::{INLINE_BYTES_MAX, Loan, Purpose, Staging};
use super::sys::*;
use super::{Fabric, failure};
use crate::{Atomic, Local, Post, Remote, Result};

/// Flags replace the endpoint's defaults, and without these a write completes before it lands.
pub(super) const DELIVERED: u64 = FI_COMPLETION | FI_DELIVERY_COMPLETE;

/// What every post needs.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub endpoint: *mut fid_ep,
    pub peer: fi_addr_t,
    pub loan: Loan,
}

impl Fabric {
    /// Finds a slot for the operation that `post` hands to libfabric, and issues its ticket.
    #[inline]
    pub(super) fn post_operation(
        &mut self,
        peer: usize,
        post: impl FnOnce(Route) -> isize,
    ) -> Result<Post> {
        let Some(slot) = self.next_slot(peer)? else { return Ok(Post::Busy) };
        let status = post(self.route(peer, Purpose::Operation(slot))?);
        Ok(match self.was_taken(peer, status)? {
            true => Post::InFlight(self.operations.occupy(peer)),
            false => Post::Busy,
        })
    }

    /// The slot for a new operation. What has gathered goes first, or it could go on to give out a
    /// ticket that is no longer the last.
    #[inline]
    pub(super) fn next_slot(&mut self, peer: usize) -> Result<Option<usize>> {
        Ok(self.post_gathered()?.then(|| self.operations.vacancy(peer)).flatten())
    }

    /// # Safety
    /// As for [`send_zero_copy`](crate::Transport::send_zero_copy), if there is one.
    pub(super) unsafe fn post_frame(
        &mut self,
        peer: usize,
        head: &[u8],
        tail: Option<Local>,
    ) -> Result<bool> {
        let Staging { frame_bytes, receive_bytes, .. } = self.staging;
        let bytes = head.len() + tail.map_or(0, |tail| tail.bytes);
        assert!(head.len() <= frame_bytes && bytes <= receive_bytes, "the frame is too long");
        let Some(slot) = self.sends.vacancy(peer) else { return Ok(false) };
        // SAFETY: the slot is vacant, and the frame fits its buffer.
        let status = unsafe { self.route(peer, Purpose::Send(slot))?.send(head, tail) };
        let taken = self.was_taken(peer, status)?;
        if taken {
            self.sends.occupy(peer);
        }
        Ok(taken)
    }

    #[inline]
    pub(super) fn route(&mut self, peer: usize, purpose: Purpose) -> Result<Route> {
        if !self.peers[peer].is_resolved() {
            self.resolve_late(peer)?;
        }
        let loan = self.staging.loan(purpose);
        Ok(Route { endpoint: self.endpoint.as_ptr(), peer: self.peers[peer].name, loan })
    }

    #[cold]
    fn resolve_late(&mut self, rank: usize) -> Result<()> {
        self.peers[rank] = self.resolve(rank, &self.addresses.clone()[rank])?;
        Ok(())
    }

    #[inline]
    pub(super) fn was_taken(&mut self, peer: usize, status: isize) -> Result<bool> {
        if status != 0 {
            return self.refused(peer, -status as i32).map(|()| false);
        }
        self.peers[peer].reached();
        Ok(true)
    }

    #[cold]
    fn refused(&mut self, peer: usize, code: i32) -> Result<()> {
        let unposted = self.gathering.iter().filter(|gathering| gathering.peer == peer).count();
        match code {
            FI_EAGAIN if self.operations.held_by(peer) + self.sends.held_by(peer) > unposted => {
                Ok(())
            }
            FI_EAGAIN => self.peers[peer].not_reached(&self.config.patience, Instant::now()),
            _ => Err(failure::towards(self.peers[peer].rank, code)),
        }
    }
}

/// Each method returns libfabric's status.
///
/// # Safety
/// The route must come fresh from a vacant slot of the right kind, and the arguments must keep
/// the promises of the [`Transport`](crate::Transport) method of the same name.
impl Route {
    /// Stages the data, so that a provider may demand a descriptor or inject nothing at all.
    #[inline]
    pub unsafe fn write_inline(
        self,
        source: *const u8,
        bytes: usize,
        target: Remote,
        inject_bytes_max: usize,
    ) -> isize {
        debug_assert!(bytes <= INLINE_BYTES_MAX);
        let Loan { buffer, descriptor, .. } = self.loan;
        let staged = Local { start: buffer, bytes, descriptor: descriptor as usize };
        let inject = if bytes <= inject_bytes_max { FI_INJECT } else { 0 };
        // SAFETY: the data fits the buffer, which stays untouched until the write completes.
        unsafe {
            buffer.copy_from_nonoverlapping(source, bytes);
            self.write_with(DELIVERED | inject, staged, target)
        }
    }

    #[inline]
    pub unsafe fn write(self, source: Local, target: Remote) -> isize {
        // SAFETY: the caller's promises are the same.
        unsafe { self.write_with(DELIVERED, source, target) }
    }

    #[inline]
    unsafe fn write_with(self, flags: u64, source: Local, target: Remote) -> isize {
        let message = fi_msg_rma {
            msg_iov: &iovec { iov_base: source.start.cast(), iov_len: source.bytes },
            desc: &mut (source.descriptor as *mut c_void),
            iov_count: 1,
            addr: self.peer,
            rma_iov: &fi_rma_iov { addr: target.address, len: source.bytes, key: target.key },
            rma_iov_count: 1,
            context: self.loan.context,
            data: 0,
        };
        // SAFETY: the source and the context outlive the write. The message need not.
        unsafe { call!(self.endpoint, rma.writemsg(&message, flags)) }
    }

    #[inline]
    pub unsafe fn read(self, sink: Local, target: Remote) -> isize {
        let Self { endpoint, peer, loan } = self;
        let (start, descriptor) = (sink.start.cast(), sink.descriptor as *mut c_void);
        let Remote { address, key } = target;
        // SAFETY: the sink and the context outlive the read.
        unsafe {
            call!(
                endpoint,
                rma.read(start, sink.bytes, descriptor, peer, address, key, loan.context)
            )
        }
    }

    #[inline]
    #[rustfmt::skip] // The arguments read best in their groups.
    pub unsafe fn atomic(self, atomic: Atomic, sink: Local, target: Remote) -> isize {
        let Self { endpoint, peer, loan } = self;
        let operands = loan.buffer.cast::<u64>();
        // SAFETY: the buffer holds two words. It, the sink and the context outlive the update.
        unsafe {
            match atomic {
                Atomic::FetchAdd(addend) => {
                    operands.write(addend);
                    call!(endpoint, atomic.readwrite(
                        operands.cast(), 1, loan.descriptor,
                        sink.start.cast(), sink.descriptor as *mut c_void,
                        peer, target.address, target.key,
                        FI_UINT64, FI_SUM, loan.context,
                    ))
                }
                Atomic::CompareSwap { expected, new } => {
                    operands.cast::<[u64; 2]>().write([new, expected]);
                    call!(endpoint, atomic.compwrite(
                        operands.cast(), 1, loan.descriptor,
                        operands.add(1).cast(), loan.descriptor,
                        sink.start.cast(), sink.descriptor as *mut c_void,
                        peer, target.address, target.key,
                        FI_UINT64, FI_CSWAP, loan.context,
                    ))
                }
            }
        }
    }

    unsafe fn send(self, frame: &[u8], tail: Option<Local>) -> isize {
        let Loan { context, buffer, descriptor } = self.loan;
        let head = Local { start: buffer, bytes: frame.len(), descriptor: descriptor as usize };
        let parts = [head, tail.unwrap_or(head)];
        let vector = parts.map(|part| iovec { iov_base: part.start.cast(), iov_len: part.bytes });
        let mut descriptors = parts.map(|part| part.descriptor as *mut c_void);
        let message = fi_msg {
            msg_iov: vector.as_ptr(),
            desc: descriptors.as_mut_ptr(),
            iov_count: 1 + usize::from(tail.is_some()),
            addr: self.peer,
            context,
            data: 0,
        };
        // SAFETY: the frame fits the buffer, which stays untouched until the send completes.
        unsafe {
            buffer.copy_from_nonoverlapping(frame.as_ptr(), frame.len());
            // We only want the buffer back. Asking for more would cost an acknowledgement.
            call!(self.endpoint, msg.sendmsg(&message, FI_COMPLETION | FI_INJECT_COMPLETE))
        }
    }
}
