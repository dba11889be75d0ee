//! From a handle to what it stands for, in a few instructions and without a lock.

use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use crate::host::Handle;

const SLOTS: usize = 1024;

/// Each handle has one slot, which another may have taken: the full record is kept elsewhere, and
/// its lock is held for every change here.
pub(crate) struct Shortcuts<T>([Slot<T>; SLOTS]);

struct Slot<T> {
    /// While it is free, one that belongs in another slot.
    key: AtomicUsize,
    value: AtomicPtr<T>,
}

/// Zero belongs in the first slot, and one does not.
const fn free_key(index: usize) -> usize {
    (index == 0) as usize
}

impl<T> Shortcuts<T> {
    pub(crate) const fn new() -> Self {
        let mut slots =
            [const { Slot { key: AtomicUsize::new(0), value: AtomicPtr::new(null_mut()) } }; SLOTS];
        slots[0].key = AtomicUsize::new(free_key(0));
        Self(slots)
    }

    /// Fibonacci hashing, which spreads the evenly spaced handles that hosts make.
    #[inline(always)]
    fn index(handle: Handle) -> usize {
        (handle.low_half().wrapping_mul(0x9e37_79b9) >> (32 - SLOTS.ilog2())) as usize
    }

    #[inline(always)]
    pub(crate) fn get(&self, handle: Handle) -> Option<NonNull<T>> {
        let slot = &self.0[Self::index(handle)];
        // Acquire pairs with the Release store in `offer`.
        let is_it = slot.key.load(Ordering::Acquire) == handle.key();
        // SAFETY: only `offer` stores a key that can match, and a value before that.
        is_it.then(|| unsafe { NonNull::new_unchecked(slot.value.load(Ordering::Relaxed)) })
    }

    /// Takes the handle's slot, unless another handle has it.
    pub(crate) fn offer(&self, handle: Handle, value: NonNull<T>) {
        let index = Self::index(handle);
        let slot = &self.0[index];
        if [free_key(index), handle.key()].contains(&slot.key.load(Ordering::Relaxed)) {
            slot.value.store(value.as_ptr(), Ordering::Relaxed);
            // Release pairs with the Acquire load in `get`.
            slot.key.store(handle.key(), Ordering::Release);
        }
    }

    pub(crate) fn remove(&self, handle: Handle) {
        let index = Self::index(handle);
        if self.0[index].key.load(Ordering::Relaxed) == handle.key() {
            self.0[index].key.store(free_key(index), Ordering::Relaxed);
        }
    }
}
