//! `std`, with atomics and cells that loom checks.
//!
//! The product's shared memory starts as zeroes, which loom's own types cannot. So these are plain
//! memory, and each finds its twin in loom by its address.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
pub use std::*;

use loom::sync::atomic::Ordering;

const TWINS: usize = 32;

/// Made before any thread starts, since loom takes the making of one for a write.
struct Twin {
    word: loom::sync::atomic::AtomicU64,
    newest: Cell<u64>,
    cell: loom::cell::UnsafeCell<()>,
}

// All of a model's threads run on one of the system's, so these are shared, and unseen by loom.
thread_local! {
    static SPARE: RefCell<Vec<Rc<Twin>>> = RefCell::default();
    static TAKEN: RefCell<Vec<(usize, Rc<Twin>)>> = RefCell::default();
    /// Counts the reasons for a waiter to look again: changes, and reads of outdated values.
    static NEWS: Cell<u64> = const { Cell::new(0) };
}

fn twin<T>(place: &T) -> Rc<Twin> {
    let address = ptr::from_ref(place).addr();
    TAKEN.with_borrow_mut(|taken| {
        if let Some((_, twin)) = taken.iter().find(|(known, _)| *known == address) {
            return twin.clone();
        }
        let twin = SPARE.with_borrow_mut(Vec::pop).expect("TWINS is large enough");
        taken.push((address, twin.clone()));
        twin
    })
}

impl Twin {
    fn note(&self, value: u64, is_write: bool) -> u64 {
        NEWS.set(NEWS.get() + u64::from(value != self.newest.get()));
        if is_write {
            self.newest.set(value);
        }
        value
    }

    fn load(&self, ordering: Ordering) -> u64 {
        self.note(self.word.load(ordering), false)
    }

    fn store(&self, value: u64, ordering: Ordering) {
        self.word.store(value, ordering);
        self.note(value, true);
    }
}

/// Runs `body` on so many threads, under every schedule with at most so many preemptions.
pub fn explore<T: 'static>(
    threads: usize,
    preemptions: usize,
    shared: impl Fn() -> T + Send + Sync + 'static,
    body: impl Fn(&T, usize) + Copy + Send + Sync + 'static,
) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.check(move || {
        let (word, newest, cell) = (Default::default, Default::default, Default::default);
        let new = |_| Rc::new(Twin { word: word(), newest: newest(), cell: cell() });
        SPARE.set((0..TWINS).map(new).collect());
        TAKEN.take();
        let shared = Rc::new(shared());
        let spawn = |number| {
            let shared = shared.clone();
            loom::thread::spawn(move || body(&shared, number))
        };
        let others: Vec<_> = (1..threads).map(spawn).collect();
        body(&shared, 0);
        others.into_iter().for_each(|other| other.join().unwrap());
    });
}

/// Repeats `attempt` whenever it might end differently. If it went on regardless, two waiters
/// could take turns for ever. One that nobody helps fails the model, by exceeding loom's branches.
pub fn wait<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        let seen = NEWS.get();
        if let Some(outcome) = attempt() {
            return outcome;
        }
        loom::thread::yield_now();
        while NEWS.get() == seen {
            // This turn was in vain, so another schedule does the same without it.
            loom::skip_branch();
            loom::thread::yield_now();
        }
    }
}

pub mod hint {
    pub use loom::hint::spin_loop;
}

pub mod cell {
    #[repr(transparent)]
    pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

    impl<T> UnsafeCell<T> {
        /// Counts as a write, so each use must be ordered behind the last.
        pub fn get(&self) -> *mut T {
            super::twin(self).cell.with_mut(|_| self.0.get())
        }
    }
}

pub mod sync {
    pub mod atomic {
        pub use loom::sync::atomic::{Ordering, fence};

        use crate::checked::twin;

        /// It has a size, so that it has an address of its own.
        #[derive(Default)]
        pub struct AtomicU64(#[expect(dead_code)] u64);

        impl AtomicU64 {
            pub fn load(&self, ordering: Ordering) -> u64 {
                twin(self).load(ordering)
            }

            pub fn store(&self, value: u64, ordering: Ordering) {
                twin(self).store(value, ordering);
            }

            pub fn fetch_add(&self, value: u64, ordering: Ordering) -> u64 {
                let twin = twin(self);
                let earlier = twin.word.fetch_add(value, ordering);
                twin.note(earlier.wrapping_add(value), true);
                earlier
            }

            pub fn compare_exchange(
                &self,
                expected: u64,
                new: u64,
                success: Ordering,
                failure: Ordering,
            ) -> Result<u64, u64> {
                let twin = twin(self);
                let outcome = twin.word.compare_exchange(expected, new, success, failure);
                outcome.inspect(|_| _ = twin.note(new, true))
            }
        }

        pub struct AtomicBool(AtomicU64);

        impl AtomicBool {
            pub fn load(&self, ordering: Ordering) -> bool {
                self.0.load(ordering) != 0
            }

            /// Loom would let a racing swap read the value before a store, and yet land after it.
            pub fn store(&self, value: bool, ordering: Ordering) {
                self.swap(value, ordering);
            }

            pub fn swap(&self, value: bool, ordering: Ordering) -> bool {
                let twin = twin(&self.0);
                let earlier = twin.word.swap(value.into(), ordering);
                twin.note(value.into(), true);
                earlier != 0
            }
        }
    }
}

/// A window's memory. An access that races with a write fails the model.
#[derive(Default)]
pub struct Data(loom::cell::UnsafeCell<u64>);

impl Data {
    pub fn read(&self) -> u64 {
        // SAFETY: loom has checked that nobody is writing.
        self.0.with(|value| unsafe { *value })
    }

    pub fn increment(&self) {
        // SAFETY: loom has checked that nobody else is using it.
        self.0.with_mut(|value| unsafe { *value += 1 });
    }
}
