//! The host's empty windows, whose handles stand for Farside's.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::ReentrantMutex;

use crate::fault::{Result, fault};
use crate::host::{Code, Handle, HandlePlace, host};
use crate::job::Job;

/// MPICH 5 crashes if threads make and free its windows at once.
static TURN: ReentrantMutex<()> = ReentrantMutex::new(());
/// A turn this long is in a callback of the program's, which may be waiting for the next in line.
const TURN_MAX: Duration = Duration::from_secs(2);

static LIVE: AtomicUsize = AtomicUsize::new(0);
/// So many may have used up the host's communicators, of which each takes one.
const MANY: usize = 256;

pub(super) fn make(job: &Job) -> Result<Handle> {
    let _turn = TURN.try_lock_for(TURN_MAX);
    let (host, alone) = (host(), job.alone.lock());
    let mut handle = Handle::default();
    // Open MPI makes each kind by other components, which a site may have turned off.
    // SAFETY: the communicator is ours, and so are the places.
    let is_made = unsafe {
        let has_room = LIVE.load(Relaxed) < MANY || has_a_communicator_left(*alone);
        has_room
            && [host.Win_allocate_shared, host.Win_allocate].into_iter().any(|make| {
                make(0, 1, host.abi.info_null, *alone, &mut null_mut(), &mut handle)
                    == Code::SUCCESS
            })
    };
    LIVE.fetch_add(is_made.into(), Relaxed);
    is_made.then_some(handle).ok_or_else(|| {
        fault!(
            NoMem,
            "the MPI library gives no handle for a window; free some windows and communicators, \
             and on Open MPI allow the osc component sm"
        )
    })
}

/// MPICH 5 crashes if it has none for a new window.
unsafe fn has_a_communicator_left(alone: Handle) -> bool {
    let mut copy = Handle::default();
    // SAFETY: the caller vouches for the communicator, and the copy is ours.
    unsafe {
        (host().Comm_dup)(alone, &mut copy) == Code::SUCCESS
            && (host().Comm_free)(&mut copy) == Code::SUCCESS
    }
}

/// Calls the callbacks that delete its attributes.
pub(super) unsafe fn free(window: HandlePlace) -> Code {
    let _turn = TURN.try_lock_for(TURN_MAX);
    // SAFETY: the place holds a stand-in.
    let outcome = unsafe { (host().Win_free)(window) };
    LIVE.fetch_sub((outcome == Code::SUCCESS).into(), Relaxed);
    outcome
}
