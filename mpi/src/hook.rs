//! Letting the host's waits serve other ranks, so that a target inside MPI answers at once.
//!
//! MPICH 4.0 and the standard ABI have no such hook. There the progress thread answers.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::host::host;
use crate::job::running;

const MPIX_STREAM_NULL: c_int = 0x3c00_0000;
const MPIX_ASYNC_NOPROGRESS: c_int = 0;
const MPIX_ASYNC_DONE: c_int = 1;

static IS_ON: AtomicBool = AtomicBool::new(false);

pub(crate) fn set(is_on: bool) {
    type OpenMpi = unsafe extern "C" fn(extern "C" fn() -> c_int) -> c_int;
    type Mpich =
        unsafe extern "C" fn(extern "C" fn(*mut c_void) -> c_int, *mut c_void, c_int) -> c_int;
    IS_ON.store(is_on, Ordering::Relaxed);
    let library = &host().library;
    let name = if is_on { "opal_progress_register" } else { "opal_progress_unregister" };
    // SAFETY: the signatures are the hosts'. If either refuses, the progress thread still answers.
    unsafe {
        if let Ok(set) = library.get::<OpenMpi>(name.as_bytes()) {
            set(serve);
        } else if let (true, Ok(start)) = (is_on, library.get::<Mpich>(b"PMPIX_Async_start")) {
            start(serve_while_on, null_mut(), MPIX_STREAM_NULL);
        }
    }
}

/// Gives the number of events. A failure reaches the program through its next call to Farside.
extern "C" fn serve() -> c_int {
    running().is_some_and(|job| job.world.serve().unwrap_or(false)).into()
}

extern "C" fn serve_while_on(_: *mut c_void) -> c_int {
    serve();
    if IS_ON.load(Ordering::Relaxed) { MPIX_ASYNC_NOPROGRESS } else { MPIX_ASYNC_DONE }
}
