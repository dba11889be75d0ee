//! The loops that apply a rule to memory.
//!
//! They use raw pointers only, since the sides may overlap and others may be reading the target.

use super::rules::Rule;
use crate::copy::block_starts;

/// Takes the operand and its stride, the target and its stride, a block's bytes and the number of
/// blocks. Its contract is that of [`Reduction::apply`](super::Reduction::apply).
pub(super) type Kernel = unsafe fn(*const u8, isize, *mut u8, isize, usize, usize);

/// The kernel for rule `R` on values of `T`, for which every bit pattern must be valid.
pub(super) unsafe fn fold<T, R: Rule<T>>(
    operand: *const u8,
    operand_stride: isize,
    target: *mut u8,
    target_stride: isize,
    bytes: usize,
    count: usize,
) {
    // SAFETY: the caller vouches for the blocks.
    unsafe {
        if bytes == size_of::<T>() && count == 1 {
            fold_element::<T, R>(operand.cast(), target.cast());
        } else {
            fold_blocks::<T, R>(operand, operand_stride, target, target_stride, bytes, count);
        }
    }
}

/// Out of line, so that a single element does not pay for saving the loops' registers.
#[inline(never)]
unsafe fn fold_blocks<T, R: Rule<T>>(
    operand: *const u8,
    operand_stride: isize,
    target: *mut u8,
    target_stride: isize,
    bytes: usize,
    count: usize,
) {
    let blocks = block_starts(operand, operand_stride, target, target_stride, count);
    // SAFETY: the caller vouches for the blocks, and AVX2 is used only where the CPU has it.
    unsafe {
        match bytes / size_of::<T>() {
            1 => blocks.for_each(|(from, to)| fold_element::<T, R>(from.cast(), to.cast())),
            // Wider values gain little from vectors, and every copy of a loop costs compile time.
            #[cfg(target_arch = "x86_64")]
            elements if const { size_of::<T>() <= 8 } && is_x86_feature_detected!("avx2") => {
                fold_rows_avx2::<T, R>(blocks, elements);
            }
            elements => fold_rows::<T, R>(blocks, elements),
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn fold_rows_avx2<T, R: Rule<T>>(
    rows: impl Iterator<Item = (*const u8, *mut u8)>,
    elements: usize,
) {
    // SAFETY: the caller vouches for the rows.
    unsafe { fold_rows::<T, R>(rows, elements) }
}

/// The compiler vectorises the inner loop, behind a check that the rows do not overlap.
#[inline(always)]
unsafe fn fold_rows<T, R: Rule<T>>(
    rows: impl Iterator<Item = (*const u8, *mut u8)>,
    elements: usize,
) {
    for (operand, target) in rows {
        let (operand, target) = (operand.cast::<T>(), target.cast::<T>());
        for index in 0..elements {
            // SAFETY: the caller vouches for `elements` values in each row.
            unsafe { fold_element::<T, R>(operand.add(index), target.add(index)) };
        }
    }
}

#[inline(always)]
unsafe fn fold_element<T, R: Rule<T>>(operand: *const T, target: *mut T) {
    // SAFETY: the caller vouches for both values, and any bits are a `T`.
    unsafe { target.write_unaligned(R::combine(target.read_unaligned(), operand.read_unaligned())) }
}
