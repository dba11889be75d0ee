//! Asynchronous events: what an adapter reports besides completions, such as the loss of its port.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::device::Adapter;
use super::library::unblock;
use super::sys;
use crate::Result;

/// After these, completions may never come.
const FATAL: u32 =
    1 << sys::IBV_EVENT_CQ_ERR | 1 << sys::IBV_EVENT_SRQ_ERR | 1 << sys::IBV_EVENT_DEVICE_FATAL;
/// These may explain a later failure. A port that comes back in time costs only retransmissions.
const NOTABLE: u32 = FATAL
    | 1 << sys::IBV_EVENT_PORT_ERR
    | 1 << sys::IBV_EVENT_LID_CHANGE
    | 1 << sys::IBV_EVENT_GID_CHANGE
    | 1 << sys::IBV_EVENT_PKEY_CHANGE
    | 1 << sys::IBV_EVENT_QP_FATAL
    | 1 << sys::IBV_EVENT_QP_REQ_ERR
    | 1 << sys::IBV_EVENT_QP_ACCESS_ERR;

pub struct AsyncEvents {
    /// Readable while some have not been read.
    pub descriptor: RawFd,
    /// A bit for each kind that has come. It publishes nothing else.
    seen: AtomicU32,
}

impl AsyncEvents {
    pub fn new(adapter: &Adapter) -> Result<Self> {
        // SAFETY: the context is open.
        let descriptor = unsafe { (*adapter.context.as_ptr()).async_fd };
        unblock(descriptor).map(|()| Self { descriptor, seen: 0.into() })
    }

    /// Reads those that have come, and says whether the adapter is past use.
    pub fn are_fatal(&self, adapter: &Adapter) -> bool {
        let (library, mut event) = (adapter.library, MaybeUninit::uninit());
        // SAFETY: the context is open, and there is room for an event.
        while unsafe { library.ibv_get_async_event(adapter.context.as_ptr(), event.as_mut_ptr()) }
            == 0
        {
            // SAFETY: the verb has filled it. Unacknowledged, it would hang its object's drop.
            let kind = unsafe {
                library.ibv_ack_async_event(event.as_mut_ptr());
                (*event.as_ptr()).event_type
            };
            match kind {
                sys::IBV_EVENT_PORT_ACTIVE => {
                    self.seen.fetch_and(!(1 << sys::IBV_EVENT_PORT_ERR), Relaxed)
                }
                _ => self.seen.fetch_or(1_u32.checked_shl(kind).unwrap_or(0) & NOTABLE, Relaxed),
            };
        }
        self.seen.load(Relaxed) & FATAL != 0
    }

    /// Those that have come, as a clause for an error's message.
    pub fn describe(&self, adapter: &Adapter) -> Option<String> {
        self.are_fatal(adapter);
        let seen = self.seen.load(Relaxed);
        let name = |kind| {
            // SAFETY: the library has a static string for every value.
            unsafe { CStr::from_ptr(adapter.library.ibv_event_type_str(kind)) }.to_string_lossy()
        };
        let names = Vec::from_iter((0..u32::BITS).filter(|kind| seen >> kind & 1 != 0).map(name));
        (seen != 0).then(|| format!("; {} has reported: {}", adapter.name, names.join(", ")))
    }
}
