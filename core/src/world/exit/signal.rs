//! An `exit` in a signal handler. The thread that the signal interrupted never goes on, and may hold
//! any lock: an endpoint's, an element's or the allocator's.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::atomic::{AtomicI32, Ordering};
use std::{mem, ptr, thread};

use crate::stderr::flush_c_streams;

/// Enough for a rank that fails to have the launcher abort the job.
const LIMIT_SECONDS: c_uint = 3;

// The unwinder that panics use. The `backtrace` crate does not say which frames a signal stopped.
unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_int) -> c_int,
        argument: *mut c_int,
    ) -> c_int;
    fn _Unwind_GetIPInfo(frame: *mut c_void, is_interrupted: *mut c_int) -> usize;
}

pub(super) fn is_in_handler() -> bool {
    /// Anything but zero ends the walk.
    unsafe extern "C" fn visit(frame: *mut c_void, is_interrupted: *mut c_int) -> c_int {
        // SAFETY: the frame is the unwinder's, and the flag is the one below.
        unsafe {
            _Unwind_GetIPInfo(frame, is_interrupted);
            *is_interrupted
        }
    }
    let mut is_interrupted = 0;
    // SAFETY: the flag outlives the call.
    unsafe { _Unwind_Backtrace(visit, &mut is_interrupted) };
    is_interrupted != 0
}

/// Runs `work` on another thread, which this one's locks keep out. If it does not finish in time,
/// the process ends with `status`.
pub(super) fn run_apart(status: c_int, work: impl FnOnce() + Send) {
    static STATUS: AtomicI32 = AtomicI32::new(0);
    extern "C" fn give_up(_: c_int) {
        // SAFETY: it ends the process.
        unsafe { libc::_exit(STATUS.load(Ordering::Relaxed)) }
    }
    STATUS.store(status, Ordering::Relaxed);
    // SAFETY: all zeroes is an empty set. The program is past its last use for the signal.
    unsafe {
        let mut alarm = mem::zeroed();
        libc::sigaddset(&mut alarm, libc::SIGALRM);
        libc::alarm(LIMIT_SECONDS);
        // This discards an alarm of the program's that is pending.
        libc::signal(libc::SIGALRM, libc::SIG_IGN);
        libc::signal(libc::SIGALRM, give_up as *const () as _);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &alarm, ptr::null_mut());
    }
    flush_c_streams();
    thread::scope(|scope| _ = thread::Builder::new().spawn_scoped(scope, work));
    // SAFETY: it takes no pointer.
    unsafe { libc::alarm(0) };
}
