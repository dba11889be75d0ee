//! The Wait and Test calls. While no operation of ours is pending, they are the host's own.

use std::ffi::{c_int, c_void};

use crate::fault::Subject;
use crate::host::{Code, Handle, HandlePlace, host, lacking};
use crate::requests::{advance, any_pending};

type Int = *mut c_int;
type Statuses = *mut c_void;

/// The host's blocking calls would not complete our requests, so while there are any this polls.
#[inline(always)]
fn wait_by(mut test: impl FnMut(Int) -> Code, wait: impl FnOnce() -> Code) -> Code {
    while any_pending() {
        let mut is_done = 0;
        let outcome = after_advancing(|| test(&mut is_done));
        if outcome != Code::SUCCESS || is_done != 0 {
            return outcome;
        }
    }
    wait()
}

#[inline(always)]
fn after_advancing(test: impl FnOnce() -> Code) -> Code {
    match advance() {
        Code::SUCCESS => test(),
        failure => failure,
    }
}

pub(crate) unsafe extern "C-unwind" fn wait(request: HandlePlace, status: Statuses) -> Code {
    // SAFETY: the program's own arguments, here and in the rest of this file.
    unsafe {
        wait_by(|done| (host().Test)(request, done, status), || (host().Wait)(request, status))
    }
}

pub(crate) unsafe extern "C-unwind" fn wait_all(
    count: c_int,
    all: HandlePlace,
    statuses: Statuses,
) -> Code {
    // SAFETY: as above.
    unsafe {
        let test = |done| test_all_at_host(count, all, done, statuses);
        wait_by(test, || (host().Waitall)(count, all, statuses))
    }
}

pub(crate) unsafe extern "C-unwind" fn test_all(
    count: c_int,
    all: HandlePlace,
    done: Int,
    statuses: Statuses,
) -> Code {
    // SAFETY: as above.
    after_advancing(|| unsafe { test_all_at_host(count, all, done, statuses) })
}

/// Without statuses, MPICH 4.0 takes all requests to be of the kinds in their last batch, and aborts
/// at a generalised one in an earlier batch. So it is given some.
unsafe fn test_all_at_host(count: c_int, all: HandlePlace, done: Int, statuses: Statuses) -> Code {
    const BATCH: c_int = 64;
    type Status = [c_int; 5];
    let needs_some =
        host().misjudges_long_tests && count > BATCH && statuses.addr() == host().abi.status_ignore;
    let mut unread = Vec::<Status>::with_capacity(if needs_some { count as usize } else { 0 });
    let statuses = if needs_some { unread.as_mut_ptr().cast() } else { statuses };
    // SAFETY: as above, and there is room for the statuses.
    unsafe { (host().Testall)(count, all, done, statuses) }
}

pub(crate) unsafe extern "C-unwind" fn wait_any(
    count: c_int,
    all: HandlePlace,
    index: Int,
    status: Statuses,
) -> Code {
    // SAFETY: as above.
    unsafe {
        let test = |done| (host().Testany)(count, all, index, done, status);
        wait_by(test, || (host().Waitany)(count, all, index, status))
    }
}

pub(crate) unsafe extern "C-unwind" fn wait_some(
    count: c_int,
    all: HandlePlace,
    completed: Int,
    indices: Int,
    statuses: Statuses,
) -> Code {
    // SAFETY: as above.
    unsafe {
        let test = |done: Int| {
            let outcome = (host().Testsome)(count, all, completed, indices, statuses);
            *done = (outcome != Code::SUCCESS || *completed != 0).into();
            outcome
        };
        wait_by(test, || (host().Waitsome)(count, all, completed, indices, statuses))
    }
}

/// Calls that do not block: our requests advance, and then the host answers, if it has the call.
macro_rules! tests {
    ($($function:ident = $name:ident($($argument:ident: $type:ty),+);)+) => {$(
        pub(crate) unsafe extern "C-unwind" fn $function($($argument: $type),+) -> Code {
            let test: Option<unsafe extern "C-unwind" fn($($type),+) -> Code> = host().$name.into();
            let Some(test) = test else {
                return lacking().raise(stringify!($name), Subject::None);
            };
            // SAFETY: as above.
            after_advancing(|| unsafe { test($($argument),+) })
        }
    )+};
}

tests! {
    test = Test(request: HandlePlace, done: Int, status: Statuses);
    test_any = Testany(count: c_int, all: HandlePlace, index: Int, done: Int, status: Statuses);
    test_some = Testsome(count: c_int, all: HandlePlace, done: Int, at: Int, statuses: Statuses);
    get_status = Request_get_status(request: Handle, done: Int, status: Statuses);
    get_status_all = Request_get_status_all(count: c_int, all: HandlePlace, done: Int, statuses: Statuses);
    get_status_any =
        Request_get_status_any(count: c_int, all: HandlePlace, index: Int, done: Int, status: Statuses);
    get_status_some =
        Request_get_status_some(count: c_int, all: HandlePlace, done: Int, at: Int, statuses: Statuses);
}
