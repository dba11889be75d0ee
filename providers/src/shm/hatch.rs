//! A place in shared memory where one origin at a time hands a request to a target that is waiting
//! anyway, and can take it back if the target is not. `models/` includes this file.
//!
//! Each part lies in the cache of the side that writes it, so a round trip moves just the request
//! and the reply between cores.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::mailbox::Apart;
#[cfg(loom)]
use crate::checked as std;

pub(super) const LETTER_BYTES: usize = 10 << 10;

/// A short one shares a cache line with its number.
#[repr(C, align(128))]
struct Letter {
    number: AtomicU64,
    bytes: UnsafeCell<[u8; LETTER_BYTES]>,
}

/// Zeroed memory is a hatch that nobody attends.
#[repr(C)]
pub(super) struct Hatch {
    /// Only a guess, which spares origins a wait in vain.
    is_attended: Apart<AtomicBool>,
    is_leased: Apart<AtomicBool>,
    /// The last request that either side has claimed: the target to serve it, or the origin to
    /// withdraw it.
    claimed: Apart<AtomicU64>,
    request: Letter,
    reply: Letter,
}

// SAFETY: the numbers give each letter's bytes to one side at a time.
unsafe impl Sync for Hatch {}

/// The number of a request that lies in a hatch. It must end there, by [`Hatch::take_reply`] or
/// [`Hatch::withdraw`].
pub(super) struct Offer(u64);

impl Hatch {
    #[inline]
    pub(super) fn is_attended(&self) -> bool {
        self.is_attended.0.load(Ordering::Relaxed)
    }

    pub(super) fn set_attended(&self, is_attended: bool) {
        self.is_attended.0.store(is_attended, Ordering::Relaxed);
    }

    /// Has `write` fill in a request, unless another origin is using the hatch.
    #[inline]
    pub(super) fn offer(&self, write: impl FnOnce(&mut [u8; LETTER_BYTES])) -> Option<Offer> {
        // Acquire pairs with the Release store in `end_lease`.
        if self.is_leased.0.swap(true, Ordering::Acquire) {
            return None;
        }
        let number = self.request.number.load(Ordering::Relaxed) + 1;
        // SAFETY: the lease is ours, and the target is done with the last request.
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
        answer: impl FnOnce(&[u8; LETTER_BYTES], &mut [u8; LETTER_BYTES]),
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
    /// The offer must be this hatch's.
    #[inline]
    pub(super) unsafe fn take_reply(
        &self,
        offer: Offer,
        read: impl FnOnce(&[u8; LETTER_BYTES]),
    ) -> Result<(), Offer> {
        // Acquire pairs with the Release store in `serve`.
        if self.reply.number.load(Ordering::Acquire) != offer.0 {
            return Err(offer);
        }
        // SAFETY: the target writes no more until the next request.
        read(unsafe { &*self.reply.bytes.get() });
        self.end_lease();
        Ok(())
    }

    /// Takes the request back, unless the target has begun on it. Then the offer stands.
    ///
    /// # Safety
    /// The offer must be this hatch's.
    pub(super) unsafe fn withdraw(&self, offer: Offer) -> Result<(), Offer> {
        if !self.claim(offer.0) {
            return Err(offer);
        }
        self.end_lease();
        Ok(())
    }

    #[inline]
    fn end_lease(&self) {
        // Release pairs with the swap in `offer`.
        self.is_leased.0.store(false, Ordering::Release);
    }
}
