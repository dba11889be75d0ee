//! The fast paths of the atomic operations.

use std::ffi::c_int;
use std::ptr::null_mut;

use farside::Op;
use farside::raw::{Buffer, Element, Shape};

use super::{attempts, holds};
use crate::accumulates;
use crate::datatype::{self, Basic, Small};
use crate::host::{Code, Handle};
use crate::operands::{Local, Remote};
use crate::window::Win;

pub(crate) unsafe extern "C-unwind" fn accumulate<const IS_INT: bool>(
    start: *const u8,
    count: c_int,
    datatype: Handle,
    rank: c_int,
    at: isize,
    target_count: c_int,
    target_datatype: Handle,
    op: Handle,
    window: Handle,
) -> Code {
    /// With no argument on the stack, it can be jumped to.
    #[inline(never)]
    unsafe extern "C-unwind" fn add_other<const IS_INT: bool>(
        start: *const u8,
        datatype: Handle,
        rank: c_int,
        at: isize,
        window: Handle,
    ) -> Code {
        let sum = Handle::sum();
        // SAFETY: the program's own arguments.
        unsafe {
            accumulate_block::<IS_INT>(start, 1, datatype, rank, at, 1, datatype, sum, window)
        }
    }

    // SAFETY: the program's own arguments.
    unsafe {
        if count == 1
            && holds(op.is::<IS_INT>(Handle::sum()))
            && holds(target_count == 1)
            && holds(datatype.is::<IS_INT>(target_datatype))
        {
            return add::<IS_INT>(start, null_mut(), datatype, rank, at, window)
                .unwrap_or_else(|| add_other::<IS_INT>(start, datatype, rank, at, window));
        }
        accumulate_block::<IS_INT>(
            start,
            count,
            datatype,
            rank,
            at,
            target_count,
            target_datatype,
            op,
            window,
        )
    }
}

pub(crate) unsafe extern "C-unwind" fn fetch_and_op<const IS_INT: bool>(
    operand: *const u8,
    result: *mut u8,
    datatype: Handle,
    rank: c_int,
    at: isize,
    op: Handle,
    window: Handle,
) -> Code {
    // SAFETY: the program's own arguments.
    unsafe {
        if op.is::<IS_INT>(Handle::sum())
            && holds(!result.is_null())
            && let Some(code) = add::<IS_INT>(operand, result, datatype, rank, at, window)
        {
            return code;
        }
        fetch_and_any_op::<IS_INT>(operand, result, datatype, rank, at, op, window)
    }
}

/// Adds one element, if that is a word. An accumulate has no result.
#[inline(always)]
unsafe fn add<const IS_INT: bool>(
    operand: *const u8,
    result: *mut u8,
    datatype: Handle,
    rank: c_int,
    at: isize,
    window: Handle,
) -> Option<Code> {
    #[inline(never)]
    unsafe extern "C-unwind" fn anywhere(
        operand: *const u8,
        result: *mut u8,
        element: Element,
        rank: c_int,
        at: isize,
        win: &Win,
    ) -> Code {
        let call = if result.is_null() { "Accumulate" } else { "Fetch_and_op" };
        // SAFETY: MPI lends the buffers.
        win.at(
            call,
            rank,
            at,
            #[inline(always)]
            |to| unsafe {
                let (raw, word) = (&win.raw, Shape::contiguous(8));
                Ok(if result.is_null() {
                    raw.accumulate(
                        Buffer::new(operand, word),
                        to.place(word, None),
                        element,
                        Op::Sum,
                    )
                } else {
                    raw.fetch_and_op(operand, result, element, Op::Sum, to.rank, to.displacement)
                }?)
            },
        )
    }

    if holds(operand.is_null()) {
        return None;
    }
    let element = Small::of::<IS_INT>(datatype)?.number?;
    // SAFETY: the program's own arguments, and MPI lends the buffers.
    unsafe {
        let (win, is_real) = (Win::cached::<IS_INT>(window)?, element == Element::F64);
        Some(match win.raw.add_mapped_word((operand, result), is_real, rank as u32, at as usize) {
            Some(()) => Code::SUCCESS,
            None => anywhere(operand, result, element, rank, at, win),
        })
    }
}

attempts! {
    fn accumulate_block(
        start: *const u8, count: c_int, datatype: Handle,
        rank: c_int, at: isize, target_count: c_int, target_datatype: Handle, op: Handle; win
    ) else accumulates::accumulate {
        let target = Remote::new(rank, at, target_count, target_datatype);
        let (plain, bytes) = Local::new(start, count, datatype).same_data_as(target)?;
        win.update::<IS_INT>((start, null_mut()), (plain.basic, bytes), op, rank, at)
    }

    fn fetch_and_any_op(
        operand: *const u8, result: *mut u8, datatype: Handle, rank: c_int, at: isize, op: Handle; win
    ) else accumulates::fetch_and_op {
        let plain = datatype::plain_as::<IS_INT>(datatype).filter(|_| !operand.is_null())?;
        holds(!result.is_null()).then_some(())?;
        win.update::<IS_INT>((operand, result), (plain.basic, plain.bytes), op, rank, at)
    }

    fn compare_and_swap(
        new: *const u8, expected: *const u8, result: *mut u8, datatype: Handle,
        rank: c_int, at: isize; win
    ) else accumulates::compare_and_swap {
        let has_buffers = !new.is_null() && holds(!expected.is_null()) && holds(!result.is_null());
        if !has_buffers || Small::of::<IS_INT>(datatype)?.number != Some(Element::U64) {
            return None;
        }
        win.raw.compare_swap_mapped_word((expected, new, result), rank as u32, at as usize)
    }
}

impl Win {
    /// Any operation on a block, in mapped memory or by the adapter.
    #[inline(always)]
    unsafe fn update<const IS_INT: bool>(
        &self,
        buffers: (*const u8, *mut u8),
        (basic, bytes): (Basic, usize),
        op: Handle,
        rank: c_int,
        at: isize,
    ) -> Option<()> {
        let row = self.abi.ops.iter().find(|row| op.is::<IS_INT>(row.0));
        let kind = (basic.element, row.filter(|_| basic.has_arithmetic())?.1);
        // SAFETY: MPI lends the buffers, which hold whole elements.
        unsafe { self.raw.update_fast(buffers, bytes, kind, rank as usize, at as usize) }
    }
}
