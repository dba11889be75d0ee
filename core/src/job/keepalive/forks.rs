//! Keeps descriptors from a forked child, which would hold a dead rank's connections open.

use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::sync::Once;
use std::sync::atomic::{AtomicI32, Ordering};

const VACANT: i32 = -1;

/// Room for the connections of the largest job, and for outsiders'. A child can take no lock to read it.
static DESCRIPTORS: [AtomicI32; 512] = [const { AtomicI32::new(VACANT) }; 512];

/// A descriptor that is closed in the child of a `fork`.
pub(super) struct Uninherited<T: AsRawFd>(T);

impl<T: AsRawFd> Uninherited<T> {
    pub(super) fn new(owner: T) -> Self {
        static HANDLER: Once = Once::new();
        // SAFETY: the handler makes only calls that are allowed after a fork.
        HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(close_all)) });
        replace(VACANT, owner.as_raw_fd());
        Self(owner)
    }
}

impl<T: AsRawFd> Deref for Uninherited<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsRawFd> Drop for Uninherited<T> {
    fn drop(&mut self) {
        replace(self.0.as_raw_fd(), VACANT);
    }
}

fn replace(old: i32, new: i32) {
    let swap = |at: &AtomicI32| at.compare_exchange(old, new, Ordering::Relaxed, Ordering::Relaxed);
    DESCRIPTORS.iter().find(|at| swap(at).is_ok());
}

extern "C" fn close_all() {
    let descriptors = DESCRIPTORS.iter().map(|at| at.swap(VACANT, Ordering::Relaxed));
    // SAFETY: a child is no member of the job, so their owners are never used or dropped there.
    descriptors.filter(|&fd| fd != VACANT).for_each(|fd| _ = unsafe { libc::close(fd) });
}
