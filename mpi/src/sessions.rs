//! Counting the open sessions. Their windows may outlive `MPI_Finalize`, so they are the host's.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::host::{Code, Handle, HandlePlace, host, lacking};

/// A thread that is handed a session's communicator learns of the session with it.
static OPEN: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn is_any_open() -> bool {
    OPEN.load(Ordering::Relaxed) > 0
}

pub(crate) unsafe extern "C-unwind" fn init(
    info: Handle,
    handler: Handle,
    session: HandlePlace,
) -> Code {
    let Some(init) = host().Session_init else { return lacking().code() };
    // SAFETY: the program's own arguments.
    let outcome = unsafe { init(info, handler, session) };
    OPEN.fetch_add((outcome == Code::SUCCESS).into(), Ordering::Relaxed);
    outcome
}

pub(crate) unsafe extern "C-unwind" fn finalize(session: HandlePlace) -> Code {
    let Some(finalize) = host().Session_finalize else { return lacking().code() };
    // SAFETY: the program's own argument.
    let outcome = unsafe { finalize(session) };
    OPEN.fetch_sub((outcome == Code::SUCCESS).into(), Ordering::Relaxed);
    outcome
}
