//! Work requests that are kept between posts, which store only the fields that change.

use super::sys;
use super::tag::Tag;
use crate::{Atomic, Local, Remote};

/// What to ask of a peer.
#[derive(Clone, Copy)]
pub enum Operation {
    Write(Local, Remote),
    InlineWrite(*const u8, usize, Remote),
    Read(Local, Remote),
    Atomic(Atomic, Local, Remote),
    /// A frame, and the buffer that it is staged in unless it goes inline.
    Send(Local, Option<u16>),
    /// A write of no bytes, which needs no key. Its completion vouches for all before it.
    Probe,
}

/// Aligned, so that it shares no cache line with another thread's.
#[repr(C, align(64))]
struct Request {
    work: sys::ibv_send_wr,
    segment: sys::ibv_sge,
}

/// One for inline writes, which never change their opcode or key, and one for everything else.
/// Each points to its own segment, so they live on the heap and are reached by pointer.
pub struct Requests(*mut [Request; 2]);

impl Requests {
    pub fn new() -> Self {
        let request = || Request { work: Default::default(), segment: Default::default() };
        let both = Box::into_raw(Box::new([request(), request()]));
        for place in 0..2 {
            // SAFETY: the allocation is ours.
            unsafe {
                let request = &raw mut (*both)[place];
                ((*request).work.opcode, (*request).work.num_sge) = (sys::IBV_WR_RDMA_WRITE, 1);
                (*request).work.sg_list = &raw mut (*request).segment;
            }
        }
        Self(both)
    }

    /// The request for `operation`, which is valid until the next call.
    #[inline(always)]
    pub fn describe(
        &mut self,
        operation: Operation,
        mut tag: Tag,
        flags: sys::ibv_send_flags,
    ) -> *mut sys::ibv_send_wr {
        let place = if let Operation::InlineWrite(..) = operation { 0 } else { 1 };
        // SAFETY: the allocation is ours, and the driver reads it only while posting.
        let request = unsafe { &mut (*self.0)[place] };
        match operation {
            Operation::InlineWrite(source, bytes, target) => {
                (request.segment.addr, request.segment.length) = (source as u64, bytes as u32);
                request.set_remote(target);
            }
            Operation::Write(source, target) => {
                request.set_local(sys::IBV_WR_RDMA_WRITE, source);
                request.set_remote(target);
            }
            Operation::Read(sink, target) => {
                request.set_local(sys::IBV_WR_RDMA_READ, sink);
                request.set_remote(target);
            }
            Operation::Atomic(Atomic::FetchAdd(addend), sink, target) => {
                request.set_local(sys::IBV_WR_ATOMIC_FETCH_AND_ADD, sink);
                request.set_atomic(target, addend, 0);
            }
            Operation::Atomic(Atomic::CompareSwap { expected, new }, sink, target) => {
                request.set_local(sys::IBV_WR_ATOMIC_CMP_AND_SWP, sink);
                request.set_atomic(target, expected, new);
            }
            Operation::Send(source, buffer) => {
                request.set_local(sys::IBV_WR_SEND, source);
                tag = tag.holding(buffer);
            }
            Operation::Probe => {
                // No segment at all: to some adapters a length of zero means 2 GiB.
                (request.work.opcode, request.work.num_sge) = (sys::IBV_WR_RDMA_WRITE, 0);
                request.set_remote(Remote::default());
            }
        }
        (request.work.wr_id, request.work.send_flags) = (tag.0, flags);
        &raw mut request.work
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        // SAFETY: it came from a box.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

impl Request {
    #[inline(always)]
    fn set_local(&mut self, opcode: sys::ibv_wr_opcode, local: Local) {
        (self.work.opcode, self.work.num_sge) = (opcode, 1);
        self.segment.addr = local.start as u64;
        self.segment.length = local.bytes as u32;
        self.segment.lkey = local.descriptor as u32;
    }

    #[inline(always)]
    fn set_remote(&mut self, target: Remote) {
        self.work.wr.rdma.remote_addr = target.address;
        self.work.wr.rdma.rkey = target.key as u32;
    }

    #[inline(always)]
    fn set_atomic(&mut self, target: Remote, compare_add: u64, swap: u64) {
        self.work.wr.atomic.remote_addr = target.address;
        self.work.wr.atomic.rkey = target.key as u32;
        self.work.wr.atomic.compare_add = compare_add;
        self.work.wr.atomic.swap = swap;
    }
}
