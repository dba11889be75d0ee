//! Posts operations and frames.

use std::ffi::c_void;
use std::time::Instant;

use super::buffers::{Entry, FRAME_BYTES_MAX, INLINE_BYTES_MAX, Purpose};
use super::object::call;
use super::peer::Protocol;
use super::sys::*;
use super::{Fabric, failure};
use crate::{Atomic, Local, Post, Remote, Result};

/// Flags replace the endpoint's defaults, and without these a write completes before it lands.
const DELIVERED: u64 = FI_COMPLETION | FI_DELIVERY_COMPLETE;

/// What every post needs.
#[derive(Clone, Copy)]
pub(super) struct Request {
    endpoint: *mut fid_ep,
    peer: fi_addr_t,
    entry: Entry,
}

impl Fabric {
    /// Finds a slot for the operation that `post` hands to libfabric, and issues its ticket.
    #[inline]
    pub(super) fn post_operation(
        &mut self,
        peer: usize,
        post: impl FnOnce(Request) -> isize,
    ) -> Result<Post> {
        let Some(slot) = self.operations.vacancy(peer) else { return Ok(Post::Busy) };
        let status = post(self.request(peer, Purpose::Operation(slot))?);
        if !self.was_taken(peer, status)? {
            return Ok(Post::Busy);
        }
        let ticket = self.operations.occupy(peer);
        // Software sends what it can at once, and the rest when it is polled.
        Ok(match self.protocol {
            Protocol::Hardware => Post::InFlight(ticket),
            Protocol::Software => Post::Queued(ticket),
        })
    }

    pub(super) fn post_frame(&mut self, peer: usize, frame: &[u8]) -> Result<bool> {
        assert!(frame.len() <= FRAME_BYTES_MAX, "the frame is too long");
        let Some(slot) = self.sends.vacancy(peer) else { return Ok(false) };
        // SAFETY: the slot is vacant, and the frame fits its buffer.
        let status = unsafe { self.request(peer, Purpose::Send(slot))?.send(frame) };
        let taken = self.was_taken(peer, status)?;
        if taken {
            self.sends.occupy(peer);
        }
        Ok(taken)
    }

    #[inline]
    fn request(&mut self, peer: usize, purpose: Purpose) -> Result<Request> {
        if !self.peers[peer].is_resolved {
            self.look_up(peer)?;
        }
        let entry = self.buffers.entry(purpose);
        Ok(Request { endpoint: self.endpoint.as_ptr(), peer: self.peers[peer].fi_addr, entry })
    }

    #[inline]
    fn was_taken(&mut self, peer: usize, status: isize) -> Result<bool> {
        if status != 0 {
            return self.refused(peer, -status as i32).map(|()| false);
        }
        self.peers[peer].reached();
        Ok(true)
    }

    #[cold]
    fn refused(&mut self, peer: usize, code: i32) -> Result<()> {
        let in_flight = self.operations.held_by(peer) + self.sends.held_by(peer);
        match code {
            FI_EAGAIN if in_flight > 0 => Ok(()),
            FI_EAGAIN => self.peers[peer].not_reached(&self.config, Instant::now()),
            _ => Err(failure::towards(self.peers[peer].rank, code)),
        }
    }
}

/// Each method returns libfabric's status.
///
/// # Safety
/// The request must come fresh from a vacant slot of the right kind, and the arguments must keep
/// the promises of the [`Transport`](crate::Transport) method of the same name.
impl Request {
    /// Copies the data, since a provider may demand a descriptor or inject nothing at all.
    #[inline]
    pub unsafe fn write_inline(self, source: *const u8, bytes: usize, target: Remote) -> isize {
        debug_assert!(bytes <= INLINE_BYTES_MAX);
        let Entry { buffer, descriptor, .. } = self.entry;
        let staged = Local { start: buffer, bytes, descriptor: descriptor as usize };
        // SAFETY: the data fits the buffer, which stays untouched until the write completes.
        unsafe {
            buffer.copy_from_nonoverlapping(source, bytes);
            self.write(staged, target)
        }
    }

    #[inline]
    pub unsafe fn write(self, source: Local, target: Remote) -> isize {
        let message = fi_msg_rma {
            msg_iov: &iovec { iov_base: source.start.cast(), iov_len: source.bytes },
            desc: &mut (source.descriptor as *mut c_void),
            iov_count: 1,
            addr: self.peer,
            rma_iov: &fi_rma_iov { addr: target.address, len: source.bytes, key: target.key },
            rma_iov_count: 1,
            context: self.entry.context,
            data: 0,
        };
        // SAFETY: the source and the context outlive the write. The message need not.
        unsafe { call!(self.endpoint, rma.writemsg(&message, DELIVERED)) }
    }

    #[inline]
    pub unsafe fn read(self, sink: Local, target: Remote) -> isize {
        let Self { endpoint, peer, entry } = self;
        let (start, descriptor) = (sink.start.cast(), sink.descriptor as *mut c_void);
        let Remote { address, key } = target;
        // SAFETY: the sink and the context outlive the read.
        unsafe {
            call!(
                endpoint,
                rma.read(start, sink.bytes, descriptor, peer, address, key, entry.context)
            )
        }
    }

    #[inline]
    #[rustfmt::skip] // The arguments read best in their groups.
    pub unsafe fn atomic(self, atomic: Atomic, sink: Local, target: Remote) -> isize {
        let Self { endpoint, peer, entry } = self;
        let operands = entry.buffer.cast::<u64>();
        // SAFETY: the buffer holds two words. It, the sink and the context outlive the update.
        unsafe {
            match atomic {
                Atomic::FetchAdd(addend) => {
                    operands.write(addend);
                    call!(endpoint, atomic.readwrite(
                        operands.cast(), 1, entry.descriptor,
                        sink.start.cast(), sink.descriptor as *mut c_void,
                        peer, target.address, target.key,
                        FI_UINT64, FI_SUM, entry.context,
                    ))
                }
                Atomic::CompareSwap { expected, new } => {
                    operands.cast::<[u64; 2]>().write([new, expected]);
                    call!(endpoint, atomic.compwrite(
                        operands.cast(), 1, entry.descriptor,
                        operands.add(1).cast(), entry.descriptor,
                        sink.start.cast(), sink.descriptor as *mut c_void,
                        peer, target.address, target.key,
                        FI_UINT64, FI_CSWAP, entry.context,
                    ))
                }
            }
        }
    }

    unsafe fn send(self, frame: &[u8]) -> isize {
        let Entry { context, buffer, mut descriptor } = self.entry;
        let message = fi_msg {
            msg_iov: &iovec { iov_base: buffer.cast(), iov_len: frame.len() },
            desc: &mut descriptor,
            iov_count: 1,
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
