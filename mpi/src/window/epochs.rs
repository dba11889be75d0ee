//! The synchronising calls.

use std::ffi::c_int;
use std::sync::atomic::Ordering;

use farside::raw::{Assert, Window};

use super::{Win, on_window};
use crate::fault::{Result, fault, place};
use crate::host::{Code, Handle, host, meaning};
use crate::job::job;
use crate::operands::rank;

/// How many calls that never wait may pass before the host is driven.
const POLLS_PER_PROGRESS: u32 = 1024;

#[inline(always)]
fn assertion(bits: c_int) -> Result<Assert> {
    if bits == 0 {
        return Ok(Assert::NONE);
    }
    let given = host().abi.asserts.iter().filter(|(bit, _)| bits & bit != 0);
    match given.fold((bits, Assert::NONE), |(rest, all), &(bit, one)| (rest & !bit, all | one)) {
        (0, assert) => Ok(assert),
        _ => Err(fault!(Assert, "the assertion {bits} is unknown; combine MPI_MODE_ constants")),
    }
}

impl Win {
    /// A program may poll a flag that another rank sets only when a message from here has arrived.
    #[inline(always)]
    pub(crate) fn note_poll(&self) -> Result {
        #[cold]
        fn progress() -> Result {
            Ok(job()?.world.progress()?)
        }
        // Racing threads may lose a count, which only delays the next turn.
        let polls = self.polls.load(Ordering::Relaxed).wrapping_add(1);
        self.polls.store(polls, Ordering::Relaxed);
        if polls.is_multiple_of(POLLS_PER_PROGRESS) { progress() } else { Ok(()) }
    }

    /// Makes and counts a call that a program may poll with, unless it is the host's turn.
    #[inline(always)]
    pub(crate) fn count_poll(&self, call: impl FnOnce() -> Option<()>) -> Option<()> {
        let polls = self.polls.load(Ordering::Relaxed).wrapping_add(1);
        if polls.is_multiple_of(POLLS_PER_PROGRESS) {
            return None;
        }
        call().map(|()| self.polls.store(polls, Ordering::Relaxed))
    }
}

pub(crate) extern "C-unwind" fn fence(assert: c_int, window: Handle) -> Code {
    on_window("Win_fence", window, |win| Ok(win.raw.fence(assertion(assert)?)?))
}

pub(crate) unsafe extern "C-unwind" fn post(group: Handle, assert: c_int, window: Handle) -> Code {
    on_window("Win_post", window, |win| {
        // SAFETY: the program's own argument.
        Ok(win.raw.post(&unsafe { win.origins.ranks(group, win.group) }?, assertion(assert)?)?)
    })
}

pub(crate) unsafe extern "C-unwind" fn start(group: Handle, assert: c_int, window: Handle) -> Code {
    on_window("Win_start", window, |win| {
        // SAFETY: the program's own argument.
        Ok(win.raw.start(&unsafe { win.targets.ranks(group, win.group) }?, assertion(assert)?)?)
    })
}

pub(crate) extern "C-unwind" fn complete(window: Handle) -> Code {
    on_window("Win_complete", window, |win| Ok(win.raw.complete()?))
}

pub(crate) extern "C-unwind" fn wait(window: Handle) -> Code {
    on_window("Win_wait", window, |win| Ok(win.raw.wait()?))
}

pub(crate) unsafe extern "C-unwind" fn test(window: Handle, is_done: *mut c_int) -> Code {
    on_window("Win_test", window, |win| {
        let is_done = place(is_done, "flag")?;
        // SAFETY: the program's own argument.
        unsafe { *is_done = win.raw.test()?.into() };
        Ok(())
    })
}

#[inline(never)]
pub(crate) extern "C-unwind" fn lock(
    kind: c_int,
    target: c_int,
    assert: c_int,
    window: Handle,
) -> Code {
    on_window("Win_lock", window, |win| {
        let kind = meaning(&host().abi.locks, kind).ok_or_else(|| {
            fault!(LockType, "the lock type is {kind}; use MPI_LOCK_SHARED or MPI_LOCK_EXCLUSIVE")
        })?;
        let assert = assertion(assert)?;
        rank(target)?.map_or(Ok(()), |target| Ok(win.raw.lock(kind, target, assert)?))
    })
}

pub(crate) extern "C-unwind" fn lock_all(assert: c_int, window: Handle) -> Code {
    on_window("Win_lock_all", window, |win| Ok(win.raw.lock_all(assertion(assert)?)?))
}

/// The calls that a program may poll with, and that may finish without any wait.
macro_rules! polls {
    ($($function:ident($($target:ident)?) = $call:literal;)+) => {$(
        #[inline(never)]
        pub(crate) extern "C-unwind" fn $function($($target: c_int,)? window: Handle) -> Code {
            on_window($call, window, #[inline(always)] |win| {
                $(let Some($target) = rank($target)? else { return Ok(()) };)?
                Window::$function(&win.raw, $($target)?)?;
                win.note_poll()
            })
        }
    )+};
}

polls! {
    unlock(target) = "Win_unlock";
    unlock_all() = "Win_unlock_all";
    flush(target) = "Win_flush";
    flush_local(target) = "Win_flush_local";
    flush_all() = "Win_flush_all";
    flush_local_all() = "Win_flush_local_all";
    sync() = "Win_sync";
}
