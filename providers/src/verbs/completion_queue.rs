//! A completion queue, and the descriptor that a thread sleeps on.

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::{io, ptr};

use super::address::PATH_SETTINGS;
use super::device::Adapter;
use super::library::{Owned, check, unblock};
use super::memory::pinning_error;
use super::sys::{self, Ibverbs};
use super::tag::Tag;
use crate::{Error, Fault, Result};

/// What an entry pins on common adapters. Only error messages rely on it.
const ENTRY_BYTES: usize = 64;

pub struct CompletionQueue {
    pub handle: Owned<sys::ibv_cq>,
    channel: Owned<sys::ibv_comp_channel>,
    descriptor: RawFd,
    poll_cq: unsafe extern "C" fn(*mut sys::ibv_cq, c_int, *mut sys::ibv_wc) -> c_int,
    req_notify_cq: unsafe extern "C" fn(*mut sys::ibv_cq, c_int) -> c_int,
    library: &'static Ibverbs,
}

impl CompletionQueue {
    /// Drop it before `adapter`.
    pub fn new(adapter: &Adapter, entries: usize) -> Result<Self> {
        let (library, context) = (adapter.library, adapter.context.as_ptr());
        // SAFETY: the context is open.
        let channel = unsafe {
            Owned::new(library.ibv_create_comp_channel(context), library.ibv_destroy_comp_channel)
        }
        .map_err(|cause| Error::system("create a completion channel", cause))?;
        // SAFETY: the channel is live.
        let descriptor = unsafe { (*channel.as_ptr()).fd };
        unblock(descriptor)?;

        // SAFETY: the channel is live, and is dropped after the queue.
        let handle = unsafe {
            let queue =
                library.ibv_create_cq(context, entries as _, ptr::null_mut(), channel.as_ptr(), 0);
            Owned::new(queue, library.ibv_destroy_cq)
        }
        .map_err(|cause| pinning_error("create a completion queue", bytes_of(entries), cause))?;

        let operations = adapter.operations();
        let poll_cq = operations.poll_cq.expect("libibverbs fills every operation");
        let req_notify_cq = operations.req_notify_cq.expect("libibverbs fills every operation");
        Ok(Self { handle, channel, descriptor, poll_cq, req_notify_cq, library })
    }

    /// Takes one completion. Asking for more would delay a flush while the driver looks for a
    /// second, and a stream of writes yields few anyway.
    #[inline(always)]
    pub fn poll<'a>(
        &self,
        room: &'a mut MaybeUninit<sys::ibv_wc>,
    ) -> Result<Option<&'a sys::ibv_wc>> {
        // SAFETY: the queue is live, and there is room for one.
        match unsafe { (self.poll_cq)(self.handle.as_ptr(), 1, room.as_mut_ptr()) } {
            0 => Ok(None),
            // SAFETY: the driver has filled the fields that we read.
            1.. => Ok(Some(unsafe { room.assume_init_ref() })),
            _ => Err(cannot_poll()),
        }
    }

    /// Returns a descriptor that turns readable at the next solicited frame or failure. Ordinary
    /// completions leave it alone, so the data path never pays for an interrupt.
    pub fn arm(&mut self) -> Result<RawFd> {
        self.drain_channel().map_err(|cause| Error::system("read a completion event", cause))?;
        let solicited_only = 1;
        // SAFETY: the queue is live.
        check(unsafe { (self.req_notify_cq)(self.handle.as_ptr(), solicited_only) })
            .map_err(|cause| Error::system("arm the completion queue", cause))?;
        Ok(self.descriptor)
    }

    fn drain_channel(&mut self) -> io::Result<()> {
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        let channel = self.channel.as_ptr();
        // SAFETY: the channel is live, and both results are writable.
        while unsafe { self.library.ibv_get_cq_event(channel, &mut queue, &mut context) } == 0 {
            // SAFETY: the event is this queue's. Unacknowledged, it would hang the queue's drop.
            unsafe { self.library.ibv_ack_cq_events(queue, 1) };
        }
        let cause = io::Error::last_os_error();
        if cause.kind() == io::ErrorKind::WouldBlock { Ok(()) } else { Err(cause) }
    }

    #[cold]
    pub fn status_of(&self, completion: &sys::ibv_wc) -> String {
        // SAFETY: the library has a static string for every value.
        let status = unsafe { CStr::from_ptr(self.library.ibv_wc_status_str(completion.status)) };
        format!("{} (vendor code {:#x})", status.to_string_lossy(), completion.vendor_err)
    }

    /// Explains a failed completion of a connection's. `rank_of` tells whose endpoint a peer is.
    #[cold]
    pub fn failure(&self, completion: &sys::ibv_wc, rank_of: impl Fn(usize) -> usize) -> Error {
        let cause = self.status_of(completion);
        let tag = Tag(completion.wr_id);
        if tag.is_receive() {
            return Error::new(Fault::System, format!("cannot receive a frame: {cause}"));
        }
        let peer = rank_of(tag.peer());
        let advice = match completion.status {
            sys::IBV_WC_RETRY_EXC_ERR => return lost(peer, &cause),
            sys::IBV_WC_REM_ACCESS_ERR => {
                "that rank has not registered the memory, or has released it"
            }
            sys::IBV_WC_LOC_PROT_ERR => "the local buffer is not registered",
            sys::IBV_WC_WR_FLUSH_ERR => "the connection broke earlier; see that rank's error",
            _ => "see `dmesg` at both ends",
        };
        Error::new(Fault::System, format!("an operation on rank {peer} failed: {cause}; {advice}"))
    }
}

#[cold]
#[inline(never)]
fn cannot_poll() -> Error {
    Error::new(Fault::System, "cannot poll the RDMA device; see `dmesg`")
}

pub fn lost(rank: usize, cause: &str) -> Error {
    let message = format!(
        "an operation on rank {rank} failed: {cause}; that rank has died or cannot be reached; if \
         it is alive, check {PATH_SETTINGS} at both ends"
    );
    Error::new(Fault::PeerLost(rank), message)
}

fn bytes_of(entries: usize) -> usize {
    (entries + 1).next_power_of_two() * ENTRY_BYTES
}
