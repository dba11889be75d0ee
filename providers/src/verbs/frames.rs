//! The registered buffers that frames leave from and arrive in, and the shared receive queue.

use std::ffi::c_int;
use std::slice;

use super::library::Owned;
use super::memory::{Buffers, Domain, pinning_error};
use super::sys;
use super::tag::Tag;
use crate::{Access, Local, Result};

pub const FRAME_BYTES_MAX: usize = 8192;
/// With all of these full, senders' adapters retry until we poll.
pub const RECEIVE_BUFFERS: u16 = 64;
const SEND_BUFFERS: u16 = 32;
/// About what the receive queue itself pins. Only error messages rely on it.
const QUEUE_BYTES: usize = 8192;

type PostReceive = unsafe extern "C" fn(
    *mut sys::ibv_srq,
    *mut sys::ibv_recv_wr,
    *mut *mut sys::ibv_recv_wr,
) -> c_int;

pub struct Frames {
    pub receive_queue: Owned<sys::ibv_srq>,
    post_srq_recv: PostReceive,
    /// Those for receiving, then those for sending.
    buffers: Buffers<FRAME_BYTES_MAX>,
    free_for_sending: Vec<u16>,
}

impl Frames {
    /// Drop it before `domain`.
    pub fn new(domain: &Domain) -> Result<Self> {
        let count = RECEIVE_BUFFERS + SEND_BUFFERS;
        let buffers = Buffers::new(domain, count, Access::Local)?;

        let library = domain.adapter.library;
        let attr = sys::ibv_srq_attr { max_wr: RECEIVE_BUFFERS.into(), max_sge: 1, srq_limit: 0 };
        let mut request = sys::ibv_srq_init_attr { attr, ..Default::default() };
        // SAFETY: the domain is live.
        let receive_queue = unsafe {
            let queue = library.ibv_create_srq(domain.handle.as_ptr(), &mut request);
            Owned::new(queue, library.ibv_destroy_srq)
        }
        .map_err(|cause| pinning_error("create a shared receive queue", QUEUE_BYTES, cause))?;

        let post_srq_recv =
            domain.adapter.operations().post_srq_recv.expect("libibverbs fills every operation");
        let free_for_sending = (RECEIVE_BUFFERS..count).collect();
        let mut frames = Self { receive_queue, post_srq_recv, buffers, free_for_sending };
        (0..RECEIVE_BUFFERS).try_for_each(|buffer| frames.receive_into(buffer))?;
        Ok(frames)
    }

    /// Copies `frame` into a send buffer, if one is free. It is taken until [`Self::release`].
    pub fn stage(&mut self, frame: &[u8]) -> Option<(u16, Local)> {
        let buffer = self.free_for_sending.pop()?;
        // SAFETY: the adapter has finished with a free buffer.
        unsafe { self.buffers.fill(buffer, frame) };
        Some((buffer, self.buffers.local(buffer, frame.len())))
    }

    #[inline(never)]
    pub fn release(&mut self, buffer: u16) {
        self.free_for_sending.push(buffer);
    }

    /// Shows `reader` the frame that has arrived, then gives its buffer back to the adapter.
    ///
    /// # Safety
    /// `completion` must be that of a successful receive, and be delivered only once.
    #[inline(never)]
    pub unsafe fn deliver(
        &mut self,
        completion: &sys::ibv_wc,
        reader: impl FnOnce(&[u8]),
    ) -> Result<()> {
        let buffer = Tag(completion.wr_id).buffer().expect("a receive holds a buffer");
        let start = self.buffers.start_of(buffer);
        // SAFETY: the adapter has written that much, and leaves it alone until it is posted again.
        reader(unsafe { slice::from_raw_parts(start, completion.byte_len as _) });
        self.receive_into(buffer)
    }

    fn receive_into(&mut self, buffer: u16) -> Result<()> {
        // SAFETY: the queue is live, and is dropped before the buffers.
        self.buffers.receive_into(buffer, |request, refused| unsafe {
            (self.post_srq_recv)(self.receive_queue.as_ptr(), request, refused)
        })
    }
}
