//! From a handle to what it stands for, in a few instructions and without a lock.

use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use crate::host::Handle;

pub(crate) const SLOTS: usize = 1024;

/// A direct-mapped cache. Each handle has one slot, which another may have taken: the full record
/// is kept elsewhere, and its lock is held for every change here.
pub(crate) struct HandleCache<T> {
    /// A free slot has a key that belongs in another.
    keys: [AtomicUsize; SLOTS],
    values: [AtomicPtr<T>; SLOTS],
}

/// Zero belongs in the first slot, and one does not.
pub(crate) const fn free_key(slot: usize) -> usize {
    (slot == 0) as usize
}

/// Fibonacci hashing, which spreads the evenly spaced handles that hosts make.
#[inline(always)]
pub(crate) fn slot_of(handle: Handle) -> usize {
    (handle.low_half().wrapping_mul(0x61c8_8647) >> (32 - SLOTS.ilog2())) as usize
}

impl<T> HandleCache<T> {
    pub(crate) const fn new() -> Self {
        let mut keys = [const { AtomicUsize::new(0) }; SLOTS];
        keys[0] = AtomicUsize::new(free_key(0));
        Self { keys, values: [const { AtomicPtr::new(null_mut()) }; SLOTS] }
    }

    #[inline(always)]
    pub(crate) fn get(&self, handle: Handle) -> Option<NonNull<T>> {
        self.get_as::<false>(Handle::of_key(handle.key()))
    }

    /// The same, for a caller that knows whether handles are `int`s.
    #[inline(always)]
    pub(crate) fn get_as<const IS_INT: bool>(&self, handle: Handle) -> Option<NonNull<T>> {
        let slot = slot_of(handle);
        // Acquire pairs with the Release store in `offer`.
        let is_it = handle.is::<IS_INT>(Handle::of_key(self.keys[slot].load(Ordering::Acquire)));
        // SAFETY: only `offer` stores a key that can match, and a value before that.
        is_it.then(|| unsafe { NonNull::new_unchecked(self.values[slot].load(Ordering::Relaxed)) })
    }

    /// Takes the handle's slot, unless another handle has it.
    pub(crate) fn offer(&self, handle: Handle, value: NonNull<T>) {
        let slot = slot_of(handle);
        if [free_key(slot), handle.key()].contains(&self.keys[slot].load(Ordering::Relaxed)) {
            self.values[slot].store(value.as_ptr(), Ordering::Relaxed);
            // Release pairs with the Acquire load in `get_as`.
            self.keys[slot].store(handle.key(), Ordering::Release);
        }
    }

    pub(crate) fn remove(&self, handle: Handle) {
        let slot = slot_of(handle);
        if self.keys[slot].load(Ordering::Relaxed) == handle.key() {
            self.keys[slot].store(free_key(slot), Ordering::Relaxed);
        }
    }
}
