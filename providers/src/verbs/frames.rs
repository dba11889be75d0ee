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
const RECEIVE_BUFFERS: u16 = 64;
const SEND_BUFFERS: u16 = u32::BITS as u16;
pub const BUFFERS: u16 = RECEIVE_BUFFERS + SEND_BUFFERS;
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
    /// Those for receiving, then those for sending. None until [`Self::pin`].
    buffers: Option<Buffers<FRAME_BYTES_MAX>>,
    /// A bit for each.
    free_for_sending: u32,
}

impl Frames {
    /// Drop it before `domain`.
    pub fn new(domain: &Domain) -> Result<Self> {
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
        Ok(Self { receive_queue, post_srq_recv, buffers: None, free_for_sending: u32::MAX })
    }

    /// Makes the buffers, unless that has been done.
    pub fn pin(&mut self, domain: &Domain) -> Result<()> {
        if self.buffers.is_some() {
            return Ok(());
        }
        self.buffers = Some(Buffers::new(domain, BUFFERS, Access::Local)?);
        (0..RECEIVE_BUFFERS).try_for_each(|buffer| self.receive_into(buffer))
    }

    /// Copies `frame` into a send buffer, if more than `spare` are free. It is taken until
    /// [`Self::release`].
    pub fn stage(&mut self, frame: &[u8], spare: u32) -> Option<(u16, Local)> {
        if self.free_for_sending.count_ones() <= spare {
            return None;
        }
        let bit = self.free_for_sending.trailing_zeros();
        self.free_for_sending ^= 1 << bit;
        let buffer = RECEIVE_BUFFERS + bit as u16;
        // SAFETY: the adapter has finished with a free buffer.
        unsafe { self.buffers().fill(buffer, frame) };
        Some((buffer, self.buffers().local(buffer, frame.len())))
    }

    #[inline(never)]
    pub fn release(&mut self, buffer: u16) {
        self.free_for_sending |= 1 << (buffer - RECEIVE_BUFFERS);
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
        let start = self.buffers().start_of(buffer);
        // SAFETY: the adapter has written that much, and leaves it alone until it is posted again.
        reader(unsafe { slice::from_raw_parts(start, completion.byte_len as _) });
        self.receive_into(buffer)
    }

    fn buffers(&self) -> &Buffers<FRAME_BYTES_MAX> {
        self.buffers.as_ref().expect("no frame moves before the buffers are pinned")
    }

    fn receive_into(&self, buffer: u16) -> Result<()> {
        // SAFETY: the queue is live, and is dropped before the buffers.
        self.buffers().receive_into(buffer, |request, refused| unsafe {
            (self.post_srq_recv)(self.receive_queue.as_ptr(), request, refused)
        })
    }
}
