//! A queue of frames in shared memory, with many senders and one receiver. `models/` includes
//! this file.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};

#[cfg(loom)]
use crate::checked as std;

const SLOTS: u64 = if cfg!(loom) { 2 } else { 32 };
pub(super) const FRAME_BYTES_MAX: usize = (16 << 10) - 16;

/// A short frame shares a cache line with its state, so it crosses between cores in one transfer.
#[repr(C, align(64))]
struct Slot {
    /// Twice the lap of the queue that may fill this slot, plus one once it has.
    state: AtomicU64,
    bytes: UnsafeCell<usize>,
    frame: UnsafeCell<[u8; FRAME_BYTES_MAX]>,
}

#[repr(align(128))]
struct Apart<T>(T);

/// Zeroed memory is an empty mailbox.
#[repr(C)]
pub(super) struct Mailbox {
    tail: Apart<AtomicU64>,
    is_asleep: Apart<AtomicBool>,
    slots: [Slot; SLOTS as usize],
}

impl Mailbox {
    /// The slot of a position in the queue, and its state while it is free for that position.
    fn slot(&self, position: u64) -> (&Slot, u64) {
        (&self.slots[(position % SLOTS) as usize], position / SLOTS * 2)
    }

    /// Appends a frame, unless the mailbox is full.
    pub(super) fn push(&self, frame: &[u8]) -> bool {
        let mut tail = self.tail.0.load(Ordering::Relaxed);
        loop {
            let (slot, free) = self.slot(tail);
            // Acquire pairs with the Release store in `pop`: the last frame here has been read.
            if slot.state.load(Ordering::Acquire) < free {
                return false;
            }
            let claim =
                self.tail.0.compare_exchange(tail, tail + 1, Ordering::Relaxed, Ordering::Relaxed);
            if let Err(moved) = claim {
                tail = moved;
                continue;
            }
            // SAFETY: the claim makes the slot ours until we change its state.
            let (bytes, space) = unsafe { (&mut *slot.bytes.get(), &mut *slot.frame.get()) };
            space[..frame.len()].copy_from_slice(frame);
            *bytes = frame.len();
            // Release pairs with the Acquire load in `pop`, which then sees the frame.
            slot.state.store(free + 1, Ordering::Release);
            return true;
        }
    }

    /// Shows the frame at `head` to `read` and removes it, if there is one.
    ///
    /// # Safety
    /// There is one receiver, and `head` counts the frames it has taken.
    #[inline]
    pub(super) unsafe fn pop(&self, head: &mut u64, read: impl FnOnce(&[u8])) -> bool {
        let (slot, free) = self.slot(*head);
        // Acquire pairs with the Release store in `push`.
        if slot.state.load(Ordering::Acquire) != free + 1 {
            return false;
        }
        // SAFETY: a full slot is the receiver's until it changes the state.
        let (bytes, space) = unsafe { (*slot.bytes.get(), &*slot.frame.get()) };
        read(&space[..bytes]);
        // Release pairs with the Acquire load in `push`.
        slot.state.store(free + 2, Ordering::Release);
        *head += 1;
        true
    }

    /// Asks the next sender to ring. The receiver must look for frames once more before it sleeps.
    pub(super) fn fall_asleep(&self) {
        self.is_asleep.0.store(true, Ordering::Relaxed);
        // Pairs with the fence in `needs_waking`: either we see the frame or its sender sees us.
        fence(Ordering::SeqCst);
    }

    /// After a push: whether it falls to the caller to wake the receiver.
    pub(super) fn needs_waking(&self) -> bool {
        // Pairs with the fence in `fall_asleep`.
        fence(Ordering::SeqCst);
        self.is_asleep.0.load(Ordering::Relaxed) && self.is_asleep.0.swap(false, Ordering::Relaxed)
    }
}

// SAFETY: a slot's state gives its cells to one side at a time.
unsafe impl Sync for Mailbox {}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn empty() -> Box<Mailbox> {
        let layout = std::alloc::Layout::new::<Mailbox>();
        // SAFETY: zeroed memory of this layout is a mailbox.
        unsafe { Box::from_raw(std::alloc::alloc_zeroed(layout).cast()) }
    }

    #[test]
    fn a_full_mailbox_refuses_until_a_frame_is_taken() {
        let (mailbox, mut head) = (empty(), 0);
        assert!((0..SLOTS).all(|n| mailbox.push(&[n as u8])));
        assert!(!mailbox.push(&[99]));
        // SAFETY: this is the only receiver.
        assert!(unsafe { mailbox.pop(&mut head, |frame| assert_eq!(frame, [0])) });
        assert!(mailbox.push(&[99]));
    }

    #[test]
    fn each_senders_frames_arrive_whole_and_in_order() {
        let (mailbox, mut head, mut next) = (empty(), 0, [0; 3]);
        let frame = |sender: u8, n: usize| [vec![sender], vec![n as u8; n]].concat();
        std::thread::scope(|scope| {
            for sender in 0..3 {
                let mailbox = &mailbox;
                scope.spawn(move || {
                    for n in 0..2000 {
                        while !mailbox.push(&frame(sender, n)) {
                            std::thread::yield_now();
                        }
                    }
                });
            }
            while next != [2000; 3] {
                let check = |got: &[u8]| {
                    assert_eq!(got, frame(got[0], next[got[0] as usize]));
                    next[got[0] as usize] += 1;
                };
                // SAFETY: this is the only receiver.
                if !unsafe { mailbox.pop(&mut head, check) } {
                    std::thread::yield_now();
                }
            }
        });
    }
}
