//! The fast paths of the commonest calls, compiled once for each width of handle.
//!
//! An entry point serves one word of mapped memory. It cannot fail or panic, so it needs no guard,
//! and it passes everything else on by a jump, so it has few registers to save. The functions that
//! it jumps to lead to the adapter's fast path, and to the general path with its errors.
//!
//! A negative rank or displacement becomes a number that no window has.

mod atomics;
mod transfers;

use std::ffi::c_int;
use std::sync::atomic::{Ordering, compiler_fence};

pub(crate) use self::atomics::{accumulate, compare_and_swap, fetch_and_op};
pub(crate) use self::transfers::{get, put};
use crate::fault::{Result, Subject, guard};
use crate::host::{Code, Handle, meaning};
use crate::operands::Position;
use crate::window::{Win, epochs};

/// The fence makes this a branch of its own, where the compiler would combine the flags of several
/// conditions in registers that it must save.
#[inline(always)]
fn holds(condition: bool) -> bool {
    compiler_fence(Ordering::Acquire);
    condition
}

/// Functions that try their body, and otherwise pass their arguments on as they are.
macro_rules! attempts {
    ($(
        fn $name:ident($($argument:ident: $type:ty),* ; $win:ident) else $next:path $body:block
    )+) => {$(
        #[inline(never)]
        pub(crate) unsafe extern "C-unwind" fn $name<const IS_INT: bool>(
            $($argument: $type,)* window: Handle
        ) -> Code {
            // SAFETY: the program's own arguments, and MPI lends the buffers.
            unsafe {
                let attempt = Win::cached::<IS_INT>(window).and_then(#[inline(always)] |$win| $body);
                if attempt.is_some() { Code::SUCCESS } else { $next($($argument,)* window) }
            }
        }
    )+};
}
use attempts;

attempts! {
    fn flush(rank: c_int; win) else epochs::flush {
        win.count_poll(|| win.raw.flush_mapped::<true>(rank as usize))
    }

    fn flush_local(rank: c_int; win) else epochs::flush_local {
        win.count_poll(|| win.raw.flush_mapped::<false>(rank as usize))
    }

    fn lock(kind: c_int, rank: c_int, assert: c_int; win) else epochs::lock {
        let kind = meaning(&win.abi.locks, kind).filter(|_| assert == 0)?;
        win.raw.lock_fast(kind, rank as usize)
    }

    fn unlock(rank: c_int; win) else epochs::unlock {
        win.count_poll(|| win.raw.unlock_fast(rank as usize))
    }
}

impl Win {
    /// Runs the rest of a call whose buffers and types are known to be good.
    #[inline(always)]
    fn at(
        &self,
        call: &str,
        rank: c_int,
        at: isize,
        body: impl FnOnce(Position) -> Result,
    ) -> Code {
        guard(
            call,
            Subject::Window(self.handle),
            #[inline(always)]
            || Position::of(rank, at)?.map_or(Ok(()), body),
        )
    }
}
