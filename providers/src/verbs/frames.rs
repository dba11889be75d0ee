//! The registered buffers that frames leave from and arrive in, and the shared receive queue.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::{ptr, slice};

use super::library::{Owned, check};
use super::memory::{Domain, Registration, pinning_error};
use super::sys;
use super::tag::Tag;
use crate::{Access, Error, Local, Result};

pub const FRAME_BYTES_MAX: usize = 8192;
/// With all of these full, senders' adapters retry until we poll.
pub const RECEIVE_BUFFERS: u16 = 64;
const SEND_BUFFERS: u16 = 32;
/// About what the receive queue itself pins. Only error messages rely on it.
const QUEUE_BYTES: usize = 8192;

/// Page-aligned, since on old kernels a fork's child loses every page that is registered.
#[repr(align(4096))]
struct Buffer(UnsafeCell<MaybeUninit<[u8; FRAME_BYTES_MAX]>>);

type PostReceive = unsafe extern "C" fn(
    *mut sys::ibv_srq,
    *mut sys::ibv_recv_wr,
    *mut *mut sys::ibv_recv_wr,
) -> c_int;

pub struct Frames {
    pub receive_queue: Owned<sys::ibv_srq>,
    post_srq_recv: PostReceive,
    registration: Registration,
    /// Those for receiving, then those for sending.
    buffers: Vec<Buffer>,
    free_for_sending: Vec<u16>,
}

impl Frames {
    /// Drop it before `domain`.
    pub fn new(domain: &Domain) -> Result<Self> {
        let count = RECEIVE_BUFFERS + SEND_BUFFERS;
        let mut buffers: Vec<_> =
            (0..count).map(|_| Buffer(UnsafeCell::new(MaybeUninit::uninit()))).collect();
        let (start, bytes) = (buffers.as_mut_ptr().cast(), size_of_val(buffers.as_slice()));
        // SAFETY: the buffers never move, and are dropped after the registration.
        let registration = unsafe { domain.register(start, bytes, Access::Local) }?;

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
        let mut frames =
            Self { receive_queue, post_srq_recv, registration, buffers, free_for_sending };
        (0..RECEIVE_BUFFERS).try_for_each(|buffer| frames.receive_into(buffer))?;
        Ok(frames)
    }

    /// Copies `frame` into a send buffer, if one is free. It is taken until [`Self::release`].
    pub fn stage(&mut self, frame: &[u8]) -> Option<(u16, Local)> {
        assert!(frame.len() <= FRAME_BYTES_MAX, "a frame of {} bytes is too long", frame.len());
        let buffer = self.free_for_sending.pop()?;
        let start = self.start_of(buffer);
        // SAFETY: the frame fits, and the adapter has finished with a free buffer.
        unsafe { ptr::copy_nonoverlapping(frame.as_ptr(), start, frame.len()) };
        let descriptor = self.registration.local_key() as usize;
        Some((buffer, Local { start, bytes: frame.len(), descriptor }))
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
        // SAFETY: the adapter has written that much, and leaves it alone until it is posted again.
        reader(unsafe { slice::from_raw_parts(self.start_of(buffer), completion.byte_len as _) });
        self.receive_into(buffer)
    }

    fn receive_into(&mut self, buffer: u16) -> Result<()> {
        let mut segment = sys::ibv_sge {
            addr: self.start_of(buffer) as u64,
            length: FRAME_BYTES_MAX as u32,
            lkey: self.registration.local_key(),
        };
        let mut request = sys::ibv_recv_wr {
            wr_id: Tag::of_receive(buffer).0,
            next: ptr::null_mut(),
            sg_list: &mut segment,
            num_sge: 1,
        };
        let (queue, mut refused) = (self.receive_queue.as_ptr(), ptr::null_mut());
        // SAFETY: the queue is live, and is dropped before the buffer and its registration.
        check(unsafe { (self.post_srq_recv)(queue, &mut request, &mut refused) })
            .map_err(|cause| Error::system("post a receive buffer", cause))
    }

    fn start_of(&self, buffer: u16) -> *mut u8 {
        self.buffers[usize::from(buffer)].0.get().cast()
    }
}
