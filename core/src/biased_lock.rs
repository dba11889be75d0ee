//! A mutex that costs no atomic instruction for as long as only its maker's thread uses it.

#[cfg(test)]
mod tests;

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering, compiler_fence};

use parking_lot::RawMutex;
use parking_lot::lock_api::RawMutex as _;

/// So many turns at the mutex cost about ten times what it takes to disown the maker again.
const TURNS_TO_OWN: u32 = 4096;

/// Where the kernel refuses, no lock has an owner.
static CAN_DISOWN: LazyLock<bool> =
    LazyLock::new(|| membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED));

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// A number that no other live thread has: the thread pointer, which unlike a thread-local needs
/// no call inside a shared library.
#[inline(always)]
pub(crate) fn this_thread() -> usize {
    let pointer;
    // SAFETY: reads a value that the platform's ABI fixes for the life of the thread.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:0", out(reg) pointer,
            options(pure, nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer,
            options(pure, nomem, nostack, preserves_flags));
    }
    pointer
}

/// A use by a second thread turns this into an ordinary mutex, until its maker has had it alone for
/// a while.
///
/// It is not re-entrant, and the owner is not stopped from re-entering: never call out to code
/// that is not ours while holding it. That includes logging, as a subscriber is such code.
pub(crate) struct BiasedLock<T> {
    maker: usize,
    is_owned: AtomicBool,
    owner_is_inside: AtomicBool,
    mutex: RawMutex,
    /// How often in a row the maker has taken the mutex. Only its holder writes this.
    makers_turns: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: a guard gives one thread at a time the value.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

impl<T> BiasedLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            maker: this_thread(),
            is_owned: AtomicBool::new(*CAN_DISOWN),
            owner_is_inside: AtomicBool::new(false),
            mutex: RawMutex::INIT,
            makers_turns: AtomicU32::new(0),
            value: UnsafeCell::new(value),
        }
    }

    /// Biases it towards the calling thread, as if that had made it.
    pub(crate) fn adopt(&mut self) {
        (self.maker, *self.is_owned.get_mut()) = (this_thread(), *CAN_DISOWN);
    }

    /// Locks it for `work` on another thread, and leaves its bias as it was.
    pub(crate) fn visit<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        if self.maker == this_thread() {
            return work(&mut self.lock());
        }
        self.mutex.lock();
        let was_owned = self.is_owned.load(Ordering::Relaxed);
        self.disown();
        let mut guard = Guard { lock: self, as_owner: false, stays_here: PhantomData };
        let outcome = work(&mut guard);
        // Release pairs with the Acquire load in `enter_as_owner`.
        self.is_owned.store(was_owned, Ordering::Release);
        outcome
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        let as_owner = self.enter_as_owner();
        if !as_owner {
            self.lock_mutex();
        }
        Guard { lock: self, as_owner, stays_here: PhantomData }
    }

    /// Locks, if that is free of charge.
    #[inline(always)]
    pub(crate) fn lock_as_owner(&self) -> Option<Guard<'_, T>> {
        self.enter_as_owner().then(|| Guard { lock: self, as_owner: true, stays_here: PhantomData })
    }

    #[inline(always)]
    pub(crate) fn try_lock(&self) -> Option<Guard<'_, T>> {
        let as_owner = self.enter_as_owner();
        if !as_owner {
            self.mutex.try_lock().then(|| self.note_turn())?;
        }
        Some(Guard { lock: self, as_owner, stays_here: PhantomData })
    }

    #[inline(always)]
    fn enter_as_owner(&self) -> bool {
        if self.maker != this_thread() {
            return false;
        }
        debug_assert!(!self.owner_is_inside.load(Ordering::Relaxed), "re-entered");
        self.owner_is_inside.store(true, Ordering::Relaxed);
        // The membarrier in `disown` makes this a full fence: either that thread sees us inside,
        // or we see that the lock is no longer ours.
        compiler_fence(Ordering::SeqCst);
        // Acquire pairs with the Release store in `visit`.
        if self.is_owned.load(Ordering::Acquire) {
            return true;
        }
        self.leave_as_owner();
        false
    }

    #[inline(always)]
    fn leave_as_owner(&self) {
        // Release pairs with the Acquire load in `disown`.
        self.owner_is_inside.store(false, Ordering::Release);
    }

    #[cold]
    fn lock_mutex(&self) {
        self.mutex.lock();
        self.note_turn();
    }

    /// With the mutex held.
    fn note_turn(&self) {
        if self.maker != this_thread() {
            self.makers_turns.store(0, Ordering::Relaxed);
            return self.disown();
        }
        let turns = self.makers_turns.load(Ordering::Relaxed).wrapping_add(1);
        self.makers_turns.store(turns, Ordering::Relaxed);
        // Any other thread must take the mutex first, and then sees this.
        if turns == TURNS_TO_OWN && *CAN_DISOWN {
            self.is_owned.store(true, Ordering::Relaxed);
        }
    }

    /// With the mutex held: waits until the maker is not inside, and cannot come in without it.
    fn disown(&self) {
        if !self.is_owned.load(Ordering::Relaxed) {
            return;
        }
        self.is_owned.store(false, Ordering::Relaxed);
        assert!(membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED), "membarrier was registered");
        // Acquire pairs with the Release store in `leave_as_owner`.
        while self.owner_is_inside.load(Ordering::Acquire) {
            std::thread::yield_now();
        }
    }
}

pub(crate) struct Guard<'a, T> {
    lock: &'a BiasedLock<T>,
    as_owner: bool,
    stays_here: PhantomData<*mut T>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.as_owner {
            self.lock.leave_as_owner();
        } else {
            // SAFETY: this guard locked the mutex.
            unsafe { self.lock.mutex.unlock() };
        }
    }
}
