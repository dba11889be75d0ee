//! The lock under which processors update elements. `testing/models` includes this file.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

#[cfg(loom)]
use crate::checked as std;
use crate::{Error, ErrorKind, Result};

/// What makes the processors' updates of one rank's windows atomic, shared by that rank's responder
/// and by the origins that map its memory. One lock for all its windows, since they may overlap.
///
/// Holders only compute, so a waiter need not serve anyone meanwhile.
#[derive(Clone, Copy)]
pub(crate) struct ElementLock<'a> {
    /// Zero, or the holder's `badge`.
    pub(crate) word: &'a AtomicU64,
    pub(crate) badge: u64,
}

impl ElementLock<'_> {
    /// Names this process, so that waiters can tell if it dies.
    pub(crate) fn badge(rank: usize) -> u64 {
        (u64::from(std::process::id()) << 32) | rank as u64
    }

    #[inline(always)]
    pub(crate) fn try_acquire(self) -> bool {
        // Acquire pairs with the Release store in `release`.
        self.word.compare_exchange(0, self.badge, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }

    #[inline(always)]
    pub(crate) fn acquire(self) -> Result<()> {
        if self.try_acquire() { Ok(()) } else { self.contend() }
    }

    #[inline(always)]
    pub(crate) fn release(self) {
        // Release pairs with the Acquire in `try_acquire`.
        self.word.store(0, Ordering::Release);
    }

    #[cold]
    fn contend(self) -> Result<()> {
        const SPINS: u32 = 200;
        const TURNS_PER_LOOK: u32 = 32;
        let mut turns = 0_u32;
        loop {
            let holder = self.word.load(Ordering::Relaxed);
            if holder == 0 && self.try_acquire() {
                return Ok(());
            }
            turns = turns.wrapping_add(1);
            if turns < SPINS {
                std::hint::spin_loop();
                continue;
            }
            std::thread::yield_now();
            let is_gone = holder != 0
                && turns.is_multiple_of(TURNS_PER_LOOK)
                && has_ended((holder >> 32) as _);
            if is_gone && self.word.load(Ordering::Relaxed) == holder {
                let rank = holder as u32 as usize;
                let message = format!("rank {rank} died in an accumulate; see its output for why");
                return Err(Error::new(ErrorKind::PeerLost { rank }, message));
            }
        }
    }
}

/// Whether a process has ended, even if its parent has yet to notice.
fn has_ended(pid: libc::pid_t) -> bool {
    // SAFETY: the call takes no pointer.
    let process = match unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) } {
        // Gone, or the kernel is older than 5.3. Signal 0 still finds a zombie.
        // SAFETY: nor does this one.
        -1 => return unsafe { libc::kill(pid, 0) } != 0,
        // SAFETY: the descriptor is new.
        descriptor => unsafe { OwnedFd::from_raw_fd(descriptor as _) },
    };
    let mut watched = libc::pollfd { fd: process.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer is to one live entry.
    unsafe { libc::poll(&mut watched, 1, 0) == 1 }
}
