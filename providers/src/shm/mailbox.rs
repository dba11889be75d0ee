//! A queue of frames in shared memory, with many senders and one receiver. `models/` includes
//! this file.

#[cfg(all(test, not(loom)))]
#[path = "mailbox/tests.rs"] // The loom models include this file from elsewhere.
mod tests;

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};

#[cfg(loom)]
use crate::checked as std;

const SLOTS: u64 = if cfg!(loom) { 2 } else { 32 };
pub(super) const FRAME_BYTES_MAX: usize = (16 << 10) - 16;

/// A short frame shares a pair of cache lines with its number. Only senders write them, so they
/// cross between cores once for each frame.
#[repr(C, align(128))]
struct Slot {
    /// One more than the position in the queue of the last frame here.
    number: AtomicU64,
    bytes: UnsafeCell<usize>,
    frame: UnsafeCell<[u8; FRAME_BYTES_MAX]>,
}

#[repr(align(128))]
pub(super) struct Apart<T>(pub(super) T);

struct Senders {
    tail: AtomicU64,
    /// Some earlier value of the head, which spares them the receiver's cache line.
    known_head: AtomicU64,
}

/// Zeroed memory is an empty mailbox.
#[repr(C)]
pub(super) struct Mailbox {
    senders: Apart<Senders>,
    head: Apart<AtomicU64>,
    is_asleep: Apart<AtomicBool>,
    slots: [Slot; SLOTS as usize],
}

impl Mailbox {
    #[inline(always)]
    fn slot(&self, position: u64) -> &Slot {
        &self.slots[(position % SLOTS) as usize]
    }

    /// Whether the last frame in a position's slot has been read.
    #[inline]
    fn is_free(&self, position: u64) -> bool {
        let known_head = &self.senders.0.known_head;
        // Acquire pairs with the Release store below.
        position < known_head.load(Ordering::Acquire) + SLOTS || {
            // Acquire pairs with the Release store in `pop`.
            let head = self.head.0.load(Ordering::Acquire);
            // Release pairs with the Acquire load above, by another sender.
            known_head.store(head, Ordering::Release);
            position < head + SLOTS
        }
    }

    /// Where the next frame will probably go.
    #[inline(always)]
    pub(super) fn next_slot(&self) -> *const () {
        (&raw const *self.slot(self.senders.0.tail.load(Ordering::Relaxed))).cast()
    }

    /// Appends a frame, unless the mailbox is full.
    #[inline]
    pub(super) fn push(&self, frame: &[u8]) -> bool {
        let (tail, relaxed) = (&self.senders.0.tail, Ordering::Relaxed);
        let mut position = tail.load(relaxed);
        loop {
            if !self.is_free(position) {
                return false;
            }
            match tail.compare_exchange(position, position + 1, relaxed, relaxed) {
                Ok(_) => break,
                Err(moved) => position = moved,
            }
        }
        let slot = self.slot(position);
        // SAFETY: the claim makes the slot ours until we change its number.
        let (bytes, space) = unsafe { (&mut *slot.bytes.get(), &mut *slot.frame.get()) };
        space[..frame.len()].copy_from_slice(frame);
        *bytes = frame.len();
        // Release pairs with the Acquire load in `pop`, which then sees the frame.
        slot.number.store(position + 1, Ordering::Release);
        true
    }

    /// Shows the frame at `head` to `read` and removes it, if there is one.
    ///
    /// # Safety
    /// There is one receiver, and `head` counts the frames it has taken.
    #[inline(always)]
    pub(super) unsafe fn pop(&self, head: &mut u64, read: impl FnOnce(&[u8])) -> bool {
        let slot = self.slot(*head);
        // Acquire pairs with the Release store in `push`.
        if slot.number.load(Ordering::Acquire) != *head + 1 {
            return false;
        }
        // SAFETY: a full slot is the receiver's until it moves the head on.
        let (bytes, space) = unsafe { (*slot.bytes.get(), &*slot.frame.get()) };
        read(&space[..bytes]);
        *head += 1;
        // Release pairs with the Acquire load in `is_free`.
        self.head.0.store(*head, Ordering::Release);
        true
    }

    /// Asks the next sender to ring. The receiver must look for frames once more before it sleeps.
    pub(super) fn fall_asleep(&self) {
        self.is_asleep.0.store(true, Ordering::Relaxed);
        // Pairs with the fence in `needs_waking`: either we see the frame or its sender sees us.
        fence(Ordering::SeqCst);
    }

    /// After a push: whether it falls to the caller to wake the receiver.
    #[inline]
    pub(super) fn needs_waking(&self) -> bool {
        // Pairs with the fence in `fall_asleep`.
        fence(Ordering::SeqCst);
        self.is_asleep.0.load(Ordering::Relaxed) && self.is_asleep.0.swap(false, Ordering::Relaxed)
    }
}

// SAFETY: a slot's state gives its cells to one side at a time.
unsafe impl Sync for Mailbox {}
