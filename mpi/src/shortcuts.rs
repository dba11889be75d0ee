//! From a handle to what it stands for, in a few instructions and without a lock.

use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use crate::host::Handle;

const SLOTS: usize = 1024;

/// Each handle has one slot, which another may have taken: the full record is kept elsewhere, and
/// its lock is held for every change here.
pub(crate) struct Shortcuts<T>([Slot<T>; SLOTS]);

struct Slot<T> {
    /// Zero while it is free.
    key: AtomicUsize,
    value: AtomicPtr<T>,
}

impl<T> Shortcuts<T> {
    pub(crate) const fn new() -> Self {
        Self(
            [const { Slot { key: AtomicUsize::new(0), value: AtomicPtr::new(null_mut()) } }; SLOTS],
        )
    }

    /// Fibonacci hashing, which spreads the evenly spaced handles that hosts make.
    #[inline(always)]
    fn slot(&self, handle: Handle) -> &Slot<T> {
        &self.0[(handle.low_half().wrapping_mul(0x9e37_79b9) >> (32 - SLOTS.ilog2())) as usize]
    }

    #[inline(always)]
    pub(crate) fn get(&self, handle: Handle) -> Option<NonNull<T>> {
        let slot = self.slot(handle);
        // Acquire pairs with the Release store in `offer`.
        let is_it = slot.key.load(Ordering::Acquire) == handle.key();
        if is_it { NonNull::new(slot.value.load(Ordering::Relaxed)) } else { None }
    }

    /// Takes the handle's slot, unless another handle has it.
    pub(crate) fn offer(&self, handle: Handle, value: NonNull<T>) {
        let slot = self.slot(handle);
        if [0, handle.key()].contains(&slot.key.load(Ordering::Relaxed)) {
            slot.value.store(value.as_ptr(), Ordering::Relaxed);
            // Release pairs with the Acquire load in `get`.
            slot.key.store(handle.key(), Ordering::Release);
        }
    }

    pub(crate) fn remove(&self, handle: Handle) {
        let slot = self.slot(handle);
        if slot.key.load(Ordering::Relaxed) == handle.key() {
            slot.value.store(null_mut(), Ordering::Relaxed);
            slot.key.store(0, Ordering::Relaxed);
        }
    }
}
