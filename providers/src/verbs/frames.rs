//! The registered buffers that frames leave from and arrive in.

use std::ffi::c_int;
use std::{ptr, slice};

use super::device::Adapter;
use super::library::check;
use super::memory::{Buffers, Domain};
use super::queue_pair::QueuePair;
use super::sys;
use super::tag::Tag;
use crate::{Access, Error, Local, Result};

pub const FRAME_BYTES_MAX: usize = 8192;

pub struct SendBuffers {
    buffers: Buffers<FRAME_BYTES_MAX>,
    /// A bit for each.
    free: u32,
}

impl SendBuffers {
    /// Drop them before `rails`.
    pub fn new(rails: &[Domain]) -> Result<Self> {
        Ok(Self { buffers: Buffers::new(rails, u32::BITS as u16, Access::Local)?, free: u32::MAX })
    }

    /// Copies `frame` into a buffer, if more than `spare` are free. It is taken until
    /// [`Self::release`].
    pub fn stage(&mut self, frame: &[u8], spare: u32) -> Option<(u16, Local)> {
        if self.free.count_ones() <= spare {
            return None;
        }
        let buffer = self.free.trailing_zeros() as u16;
        self.free ^= 1 << buffer;
        // SAFETY: the adapter has finished with a free buffer.
        unsafe { self.buffers.fill(buffer, frame) };
        Some((buffer, self.buffers.local(buffer, frame.len())))
    }

    pub fn release(&mut self, buffer: u16) {
        self.free |= 1 << buffer;
    }
}

type PostReceive<T> =
    unsafe extern "C" fn(*mut T, *mut sys::ibv_recv_wr, *mut *mut sys::ibv_recv_wr) -> c_int;

/// With all of its buffers full, senders' adapters retry until we poll.
#[derive(Clone, Copy)]
pub enum ReceiveQueue {
    Shared(*mut sys::ibv_srq, PostReceive<sys::ibv_srq>),
    OfPair(*mut sys::ibv_qp, PostReceive<sys::ibv_qp>),
}

impl ReceiveQueue {
    pub fn shared(adapter: &Adapter, queue: *mut sys::ibv_srq) -> Self {
        Self::Shared(queue, adapter.operations().post_srq_recv.expect("libibverbs fills them all"))
    }

    pub fn of_pair(adapter: &Adapter, pair: &QueuePair) -> Self {
        Self::OfPair(
            pair.as_ptr(),
            adapter.operations().post_recv.expect("libibverbs fills them all"),
        )
    }
}

/// What a receive's tag points to.
struct Receive {
    segment: sys::ibv_sge,
    queue: ReceiveQueue,
}

impl Receive {
    /// # Safety
    /// The queue must be live and have room.
    unsafe fn post(&self) -> Result<()> {
        let (mut segment, mut refused) = (self.segment, ptr::null_mut());
        let wr_id = Tag::of_receive(self).0;
        let request = &mut sys::ibv_recv_wr {
            wr_id,
            next: ptr::null_mut(),
            sg_list: &mut segment,
            num_sge: 1,
        };
        // SAFETY: the same contract.
        check(unsafe {
            match self.queue {
                ReceiveQueue::Shared(queue, post) => post(queue, request, &mut refused),
                ReceiveQueue::OfPair(pair, post) => post(pair, request, &mut refused),
            }
        })
        .map_err(|cause| Error::system("post a receive buffer", cause))
    }
}

/// Buffers that are in a receive queue, but for the time that each is read.
pub struct ReceiveBuffers<const BYTES: usize = FRAME_BYTES_MAX> {
    _buffers: Buffers<BYTES>,
    _receives: Vec<Receive>,
}

impl<const BYTES: usize> ReceiveBuffers<BYTES> {
    /// # Safety
    /// `queue` must be in `domain` and have room for `count` more. They must be dropped after the
    /// pairs that use it, and before `domain`.
    pub unsafe fn post(domain: &Domain, queue: ReceiveQueue, count: u16) -> Result<Self> {
        let buffers = Buffers::new(slice::from_ref(domain), count, Access::Local)?;
        let receive = |buffer| Receive { segment: buffers.segment(buffer), queue };
        let receives = Vec::from_iter((0..count).map(receive));
        // SAFETY: the same contract.
        let posted = receives.iter().try_for_each(|receive| unsafe { receive.post() });
        let all = Self { _buffers: buffers, _receives: receives };
        match posted {
            Ok(()) => Ok(all),
            Err(error) => {
                // The adapter may have some of them.
                std::mem::forget(all);
                Err(error)
            }
        }
    }
}

/// Shows `reader` what has arrived, then gives its buffer back to the adapter.
///
/// # Safety
/// `completion` must be that of a successful receive whose buffers and queue are live, and be
/// delivered only once.
pub unsafe fn deliver<T>(completion: &sys::ibv_wc, reader: impl FnOnce(&[u8]) -> T) -> Result<T> {
    // SAFETY: the adapter has written that much, and leaves it alone until it is posted again.
    unsafe {
        let receive = &*Tag(completion.wr_id).receive::<Receive>();
        let start = receive.segment.addr as *const u8;
        let value = reader(slice::from_raw_parts(start, completion.byte_len as usize));
        receive.post().map(|()| value)
    }
}
