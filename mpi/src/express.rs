//! The entry points of the commonest calls. Each tries the engine's express way, which needs no
//! guard and few registers, and otherwise jumps to the general function.

use std::ffi::c_int;
use std::ptr::null_mut;

use farside::Op;

use crate::datatype::{self, Basic, Plain};
use crate::host::{Code, Handle, meaning};
use crate::operands::{Local, Remote};
use crate::window::{Win, epochs};
use crate::{accumulates, transfers};

macro_rules! express {
    ($(
        fn $name:ident($($argument:ident: $type:ty),* ; $win:ident) else $general:path $body:block
    )+) => {$(
        pub(crate) unsafe extern "C-unwind" fn $name($($argument: $type,)* window: Handle) -> Code {
            #[inline(always)]
            #[allow(clippy::too_many_arguments, reason = "they are MPI's")]
            unsafe fn attempt($($argument: $type,)* $win: &Win) -> Option<()> $body
            // SAFETY: the program's own arguments.
            unsafe {
                if let Some(win) = Win::of_shortcut(window)
                    && attempt($($argument,)* win).is_some()
                {
                    return Code::SUCCESS;
                }
                $general($($argument,)* window)
            }
        }
    )+};
}

// A negative rank or displacement becomes a number that the engine refuses.
express! {
    fn put(
        start: *mut u8, count: c_int, datatype: Handle,
        rank: c_int, displacement: isize, target_count: c_int, target_datatype: Handle; win
    ) else transfers::put {
        let target = Remote::new(rank, displacement, target_count, target_datatype);
        let (_, bytes) = Local::new(start, count, datatype).same_data_as(target)?;
        // SAFETY: MPI lends the buffer, here and below.
        unsafe { win.raw.put_fast(start, bytes, rank as usize, displacement as usize) }
    }

    fn get(
        start: *mut u8, count: c_int, datatype: Handle,
        rank: c_int, displacement: isize, target_count: c_int, target_datatype: Handle; win
    ) else transfers::get {
        let target = Remote::new(rank, displacement, target_count, target_datatype);
        let (_, bytes) = Local::new(start, count, datatype).same_data_as(target)?;
        // SAFETY: as above.
        unsafe { win.raw.get_fast(start, bytes, rank as usize, displacement as usize) }
    }

    fn accumulate(
        start: *const u8, count: c_int, datatype: Handle,
        rank: c_int, displacement: isize, target_count: c_int, target_datatype: Handle,
        op: Handle; win
    ) else accumulates::accumulate {
        let target = Remote::new(rank, displacement, target_count, target_datatype);
        let (plain, bytes) = Local::new(start, count, datatype).same_data_as(target)?;
        // SAFETY: as above.
        unsafe { win.update((start, null_mut()), (plain.basic, bytes), op, rank, displacement) }
    }

    fn fetch_and_op(
        operand: *const u8, result: *mut u8, datatype: Handle,
        rank: c_int, displacement: isize, op: Handle; win
    ) else accumulates::fetch_and_op {
        let plain = datatype::plain(datatype).filter(|_| !operand.is_null() && !result.is_null())?;
        let element = (plain.basic, plain.bytes);
        // SAFETY: as above.
        unsafe { win.update((operand, result), element, op, rank, displacement) }
    }

    fn compare_and_swap(
        new: *const u8, expected: *const u8, result: *mut u8, datatype: Handle,
        rank: c_int, displacement: isize; win
    ) else accumulates::compare_and_swap {
        let is_word = |plain: &&Plain| plain.basic.is_integer() && plain.bytes == 8;
        datatype::plain(datatype).filter(is_word)?;
        if new.is_null() || expected.is_null() || result.is_null() {
            return None;
        }
        let (buffers, at) = ((expected, new, result), displacement as usize);
        // SAFETY: as above.
        unsafe { win.raw.compare_swap_fast(buffers, 8, rank as usize, at) }
    }

    fn flush(rank: c_int; win) else epochs::flush {
        win.poll_quietly(|| win.raw.flush_fast(rank as usize))
    }

    fn lock(kind: c_int, rank: c_int, assert: c_int; win) else epochs::lock {
        let kind = meaning(&win.abi.locks, kind).filter(|_| assert == 0)?;
        win.raw.lock_fast(kind, rank as usize)
    }

    fn unlock(rank: c_int; win) else epochs::unlock {
        win.poll_quietly(|| win.raw.unlock_fast(rank as usize))
    }
}

impl Win {
    #[inline(always)]
    unsafe fn update(
        &self,
        buffers: (*const u8, *mut u8),
        (basic, bytes): (Basic, usize),
        op: Handle,
        rank: c_int,
        displacement: isize,
    ) -> Option<()> {
        let op: Op = meaning(&self.abi.ops, op).filter(|_| basic.has_arithmetic())?;
        let (rank, displacement) = (rank as usize, displacement as usize);
        // SAFETY: MPI lends the buffers, which hold whole elements.
        unsafe { self.raw.update_fast(buffers, bytes, (basic.element, op), rank, displacement) }
    }
}
