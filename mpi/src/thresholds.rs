//! Requests that complete when a counter reaches a value.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::fault::{Result, Subject, caught, fault, place};
use crate::host::{Code, Handle, HandlePlace, host};
use crate::requests::{self, Kind};
use crate::window::{Win, on_window};

struct Threshold {
    window: Handle,
    index: c_int,
    at_least: u64,
    /// A generalised request, whose callbacks share `is_cancelled`.
    request: Handle,
    is_cancelled: Arc<AtomicBool>,
}

static PENDING: Mutex<Vec<Threshold>> = Mutex::new(Vec::new());

pub(crate) unsafe extern "C-unwind" fn request(
    window: Handle,
    index: c_int,
    threshold: i64,
    answer: HandlePlace,
) -> Code {
    on_window("Win_notify_threshold", window, |win| {
        place(answer.0, "request")?;
        win.own_counter(index)?;
        let at_least = u64::try_from(threshold)
            .map_err(|_| fault!(Arg, "the threshold is {threshold}; use 0 or more"))?;
        let (mut request, is_cancelled) = (Handle::default(), Arc::default());
        let state = Arc::<AtomicBool>::into_raw(Arc::clone(&is_cancelled)).cast_mut().cast();
        // SAFETY: the callbacks have MPI's signatures, and the place is the program's.
        unsafe {
            (host().Grequest_start)(describe, forget, cancel, state, &mut request)
                .check("make a request")?;
            answer.write(request);
        }
        change(|pending| {
            pending.push(Threshold { window, index, at_least, request, is_cancelled })
        });
        Ok(())
    })
}

/// The flag of a request that the host has not freed.
unsafe fn flag<'a>(state: *mut c_void) -> &'a AtomicBool {
    // SAFETY: the host holds a count of it until `forget`.
    unsafe { &*state.cast() }
}

unsafe extern "C" fn describe(state: *mut c_void, status: *mut c_void) -> Code {
    // SAFETY: both are the host's.
    unsafe {
        let _ = requests::describe(state, status);
        (host().Status_set_cancelled)(status, flag(state).load(Ordering::Relaxed).into())
    }
}

unsafe extern "C" fn forget(state: *mut c_void) -> Code {
    // SAFETY: this is the host's count, which it gives up once.
    drop(unsafe { Arc::<AtomicBool>::from_raw(state.cast()) });
    Code::SUCCESS
}

unsafe extern "C" fn cancel(state: *mut c_void, is_complete: c_int) -> Code {
    // SAFETY: the state is the host's.
    unsafe { flag(state) }.fetch_or(is_complete == 0, Ordering::Relaxed);
    Code::SUCCESS
}

impl Threshold {
    fn is_over(&self) -> Result<bool> {
        // SAFETY: a window outlives its pending thresholds.
        let counter = unsafe { Win::of(self.window) }?.own_counter(self.index)?;
        Ok(self.is_cancelled.load(Ordering::Relaxed) || counter.test(self.at_least)?)
    }

    fn complete(self) {
        // SAFETY: the request is a generalised one, and this is its only completion.
        let _ = unsafe { (host().Grequest_complete)(self.request) };
    }
}

fn change<R>(body: impl FnOnce(&mut Vec<Threshold>) -> R) -> R {
    let mut pending = PENDING.lock();
    let outcome = body(&mut pending);
    Kind::Threshold.set_pending(!pending.is_empty());
    outcome
}

/// Tells the host of those that are reached or cancelled. A fault goes to the window's handler.
pub(crate) fn advance() -> Code {
    // A thread that has the lock is doing this for us. It may be this one, calling the host.
    let Some(mut pending) = Kind::Threshold.is_pending().then(|| PENDING.try_lock()).flatten()
    else {
        return Code::SUCCESS;
    };
    let mut failure = None;
    let is_over = |threshold: &mut Threshold| {
        let outcome = caught(|| threshold.is_over());
        outcome.map_err(|fault| failure = Some((threshold.window, fault))).unwrap_or(true)
    };
    pending.extract_if(.., is_over).for_each(Threshold::complete);
    Kind::Threshold.set_pending(!pending.is_empty());
    drop(pending);
    failure.map_or(Code::SUCCESS, |(window, fault)| fault.raise("Wait", Subject::Window(window)))
}

/// Thresholds whose counters may be about to go, and that no other thread looks at.
#[must_use]
pub(crate) struct Withdrawn(Vec<Threshold>);

/// Completes those of the window's that are reached, and takes the rest.
pub(crate) fn withdraw(window: Handle) -> Withdrawn {
    let mut all: Vec<_> =
        change(|pending| pending.extract_if(.., |threshold| threshold.window == window).collect());
    all.extract_if(.., |threshold| threshold.is_over().unwrap_or(false))
        .for_each(Threshold::complete);
    Withdrawn(all)
}

impl Withdrawn {
    pub(crate) fn cancel(self) {
        for threshold in self.0 {
            threshold.is_cancelled.store(true, Ordering::Relaxed);
            threshold.complete();
        }
    }

    pub(crate) fn restore(self) {
        change(|pending| pending.extend(self.0));
    }
}
