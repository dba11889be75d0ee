//! The fast paths of put and get.

use std::ffi::c_int;

use super::holds;
use crate::datatype::{self, Small};
use crate::host::{Code, Handle};
use crate::transfers;
use crate::window::Win;

macro_rules! transfer {
    ($function:ident, $call:literal, $mapped_word:ident, $block:ident) => {
        pub(crate) unsafe extern "C-unwind" fn $function<const IS_INT: bool>(
            start: *mut u8,
            count: c_int,
            datatype: Handle,
            rank: c_int,
            at: isize,
            target_count: c_int,
            target_datatype: Handle,
            window: Handle,
        ) -> Code {
            /// For sides with the same count and type.
            #[inline(never)]
            unsafe extern "C-unwind" fn alike<const IS_INT: bool>(
                start: *mut u8,
                count: c_int,
                datatype: Handle,
                rank: c_int,
                at: isize,
                window: Handle,
            ) -> Code {
                // SAFETY: the program's own arguments.
                unsafe {
                    if count > 0
                        && holds(!start.is_null())
                        && let Some(plain) = datatype::plain_as::<IS_INT>(datatype)
                        && let Some(win) = Win::cached::<IS_INT>(window)
                        && let bytes = plain.bytes * count as usize
                        && win.raw.$block(start, bytes, rank as usize, at as usize).is_some()
                    {
                        return Code::SUCCESS;
                    }
                    transfers::$function(start, count, datatype, rank, at, count, datatype, window)
                }
            }

            #[inline(never)]
            unsafe extern "C-unwind" fn word(
                start: *mut u8,
                win: &Win,
                rank: c_int,
                at: isize,
            ) -> Code {
                win.at(
                    $call,
                    rank,
                    at,
                    #[inline(always)]
                    |to| {
                        // SAFETY: MPI lends the buffer.
                        Ok(unsafe { win.raw.$function(start, 8, to.rank, to.displacement) }?)
                    },
                )
            }

            // SAFETY: the program's own arguments, and MPI lends the buffer.
            unsafe {
                if !(count == target_count && holds(datatype.is::<IS_INT>(target_datatype))) {
                    return transfers::$function(
                        start,
                        count,
                        datatype,
                        rank,
                        at,
                        target_count,
                        target_datatype,
                        window,
                    );
                }
                if holds(!start.is_null())
                    && Small::of::<IS_INT>(datatype).is_some_and(|it| count == it.per_word)
                    && let Some(win) = Win::cached::<IS_INT>(window)
                {
                    return match win.raw.$mapped_word(start, rank as u32, at as usize) {
                        Some(()) => Code::SUCCESS,
                        None => word(start, win, rank, at),
                    };
                }
                alike::<IS_INT>(start, count, datatype, rank, at, window)
            }
        }
    };
}

transfer!(put, "Put", put_mapped_word, put_fast);
transfer!(get, "Get", get_mapped_word, get_fast);
