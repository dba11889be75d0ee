//! [`Element::I16I32`], the one element with a hole. The hole may hold a program's other data, so
//! it is never written, and these pairs cannot be copied or folded as whole blocks.

use farside_providers::copy::{block_starts, copy_strided};

use super::values::Pair;
use super::{Element, Op};

const BYTES: usize = Element::I16I32.bytes();
const INDEX_OFFSET: usize = 4;

/// Like [`copy_strided`], for blocks of these pairs.
#[cold]
pub(crate) unsafe fn copy(
    from: *const u8,
    from_stride: isize,
    to: *mut u8,
    to_stride: isize,
    bytes: usize,
    count: usize,
) {
    for (from, to) in block_starts(from, from_stride, to, to_stride, count) {
        for (at, member_bytes) in [(0, size_of::<i16>()), (INDEX_OFFSET, size_of::<i32>())] {
            let (step, pairs) = (BYTES as isize, bytes / BYTES);
            // SAFETY: the members lie in blocks that the caller vouches for.
            unsafe { copy_strided(from.add(at), step, to.add(at), step, member_bytes, pairs) };
        }
    }
}

/// Like [`Reduction::apply`](super::Reduction::apply), for one block of these pairs.
pub(crate) unsafe fn fold(op: Op, target: *mut u8, operand: *const u8, bytes: usize) {
    let step = BYTES as isize;
    for (from, to) in block_starts(operand, step, target, step, bytes / BYTES) {
        // SAFETY: both pairs lie in blocks that the caller vouches for, and a no-op touches neither.
        unsafe {
            let is_replaced = match op {
                Op::MinLoc => read(from).is_less_than(read(to)),
                Op::MaxLoc => read(from).is_greater_than(read(to)),
                _ => op == Op::Replace,
            };
            if is_replaced {
                copy(from, 0, to, 0, BYTES, 1);
            }
        }
    }
}

unsafe fn read(pair: *const u8) -> Pair<i16, i32> {
    let mut bytes = [0; BYTES];
    // SAFETY: the caller vouches for the pair.
    unsafe { farside_providers::copy::copy(pair, bytes.as_mut_ptr(), BYTES) };
    let value = bytemuck::pod_read_unaligned(&bytes[..size_of::<i16>()]);
    Pair { value, index: bytemuck::pod_read_unaligned(&bytes[INDEX_OFFSET..]) }
}
