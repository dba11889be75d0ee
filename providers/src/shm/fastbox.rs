//! A place in shared memory where one origin at a time hands a request to a target that is waiting
//! anyway, and can take it back if the target is not. `testing/models` includes this file.
//!
//! Each part lies in the cache of the side that writes it, so a round trip moves just the request
//! and the reply between cores.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::mailbox::Apart;
#[cfg(loom)]
use crate::checked as std;

pub(super) const MESSAGE_BYTES: usize = 10 << 10;

/// A short one shares a cache line with its number.
#[repr(C, align(128))]
struct Message {
    number: AtomicU64,
    bytes: UnsafeCell<[u8; MESSAGE_BYTES]>,
}

/// Zeroed memory is a fastbox that nobody polls.
#[repr(C)]
pub(super) struct Fastbox {
    /// Only a guess, which spares origins a wait in vain.
    is_polled: Apart<AtomicBool>,
    is_locked: Apart<AtomicBool>,
    /// The last request that either side has claimed: the target to serve it, or the origin to
    /// withdraw it.
    claimed: Apart<AtomicU64>,
    request: Message,
    reply: Message,
}

// SAFETY: the numbers give each message's bytes to one side at a time.
unsafe impl Sync for Fastbox {}

/// The number of a request that lies in a fastbox. It must end there, by [`Fastbox::take_reply`] or
/// [`Fastbox::withdraw`].
pub(super) struct Offer(u64);

impl Fastbox {
    #[inline]
    pub(super) fn is_polled(&self) -> bool {
        self.is_polled.0.load(Ordering::Relaxed)
    }

    pub(super) fn set_polled(&self, is_polled: bool) {
        self.is_polled.0.store(is_polled, Ordering::Relaxed);
    }

    /// Has `write` fill in a request, unless another origin is using the fastbox.
    #[inline]
    pub(super) fn offer(&self, write: impl FnOnce(&mut [u8; MESSAGE_BYTES])) -> Option<Offer> {
        // Acquire pairs with the Release store in `unlock`.
        if self.is_locked.0.swap(true, Ordering::Acquire) {
            return None;
        }
        let number = self.request.number.load(Ordering::Relaxed) + 1;
        // SAFETY: the lock is ours, and the target is done with the last request.
        write(unsafe { &mut *self.request.bytes.get() });
        // Release pairs with the Acquire load in `serve`.
        self.request.number.store(number, Ordering::Release);
        Some(Offer(number))
    }

    /// Has `answer` turn a request into its reply, if there is a new one. True also if that has been
    /// withdrawn. `seen` starts at zero.
    #[inline]
    pub(super) fn serve(
        &self,
        seen: &mut u64,
        answer: impl FnOnce(&[u8; MESSAGE_BYTES], &mut [u8; MESSAGE_BYTES]),
    ) -> bool {
        // Acquire pairs with the Release store in `offer`.
        let number = self.request.number.load(Ordering::Acquire);
        let is_new = std::mem::replace(seen, number) != number;
        if is_new && self.claim(number) {
            // SAFETY: its origin now waits for the reply, and keeps other origins out.
            unsafe { answer(&*self.request.bytes.get(), &mut *self.reply.bytes.get()) };
            // Release pairs with the Acquire load in `take_reply`.
            self.reply.number.store(number, Ordering::Release);
        }
        is_new
    }

    #[inline]
    fn claim(&self, number: u64) -> bool {
        let relaxed = Ordering::Relaxed;
        self.claimed.0.compare_exchange(number - 1, number, relaxed, relaxed).is_ok()
    }

    /// Shows the reply to `read`, if it has come. Otherwise the offer stands.
    ///
    /// # Safety
    /// The offer must be this fastbox's.
    #[inline]
    pub(super) unsafe fn take_reply(
        &self,
        offer: Offer,
        read: impl FnOnce(&[u8; MESSAGE_BYTES]),
    ) -> Result<(), Offer> {
        // Acquire pairs with the Release store in `serve`.
        if self.reply.number.load(Ordering::Acquire) != offer.0 {
            return Err(offer);
        }
        // SAFETY: the target writes no more until the next request.
        read(unsafe { &*self.reply.bytes.get() });
        self.unlock();
        Ok(())
    }

    /// Takes the request back, unless the target has begun on it. Then the offer stands.
    ///
    /// # Safety
    /// The offer must be this fastbox's.
    pub(super) unsafe fn withdraw(&self, offer: Offer) -> Result<(), Offer> {
        if !self.claim(offer.0) {
            return Err(offer);
        }
        self.unlock();
        Ok(())
    }

    #[inline]
    fn unlock(&self) {
        // Release pairs with the swap in `offer`.
        self.is_locked.0.store(false, Ordering::Release);
    }
}
