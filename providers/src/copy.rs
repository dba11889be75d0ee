//! Copies to and from memory that others may be using at that moment.
//!
//! A program can race a put against a load. That may give a mixture of old and new bytes, but
//! must not be undefined, so the compiler is never shown these accesses: they are assembly, or a
//! call of libc's `memmove` that it cannot recognise.

use std::arch::asm;
use std::ffi::c_void;

type Memmove = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;
static MEMMOVE: Memmove = libc::memmove;

/// Copies `bytes` bytes. The ranges may overlap. An aligned 8-byte word is never torn.
///
/// # Safety
/// Both ranges must be mapped, and no reference may cover the one that is written.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: the caller vouches for the ranges. The volatile read hides which function is called.
    unsafe {
        if bytes == 8 {
            copy_fixed::<8>(from, to);
        } else {
            (&raw const MEMMOVE).read_volatile()(to.cast(), from.cast(), bytes);
        }
    }
}

/// Copies `count` blocks of `bytes` in order, stepping each side by its stride.
///
/// # Safety
/// As for [`copy`], for every block.
#[inline]
pub unsafe fn copy_strided(
    from: *const u8,
    from_stride: isize,
    to: *mut u8,
    to_stride: isize,
    bytes: usize,
    count: usize,
) {
    let dense = from_stride == bytes as isize && to_stride == bytes as isize;
    // SAFETY: the caller vouches for each block, and dense blocks have nothing between them.
    unsafe {
        if count == 1 || dense {
            copy(from, to, bytes * count);
        } else {
            copy_scattered(from, from_stride, to, to_stride, bytes, count);
        }
    }
}

unsafe fn copy_scattered(
    from: *const u8,
    from_stride: isize,
    to: *mut u8,
    to_stride: isize,
    bytes: usize,
    count: usize,
) {
    let blocks = block_starts(from, from_stride, to, to_stride, count);
    // SAFETY: each arm copies the `bytes` of a block that the caller vouches for.
    unsafe {
        match bytes {
            1 => blocks.for_each(|(from, to)| copy_fixed::<1>(from, to)),
            2 => blocks.for_each(|(from, to)| copy_fixed::<2>(from, to)),
            4 => blocks.for_each(|(from, to)| copy_fixed::<4>(from, to)),
            8 => blocks.for_each(|(from, to)| copy_fixed::<8>(from, to)),
            16 => blocks.for_each(|(from, to)| copy_fixed::<16>(from, to)),
            _ => blocks.for_each(|(from, to)| copy(from, to, bytes)),
        }
    }
}

/// Where each of `count` blocks starts, on both sides.
#[inline(always)]
pub fn block_starts(
    from: *const u8,
    from_stride: isize,
    to: *mut u8,
    to_stride: isize,
    count: usize,
) -> impl Iterator<Item = (*const u8, *mut u8)> {
    (0..count as isize).map(move |block| {
        let from = from.wrapping_offset(block.wrapping_mul(from_stride));
        (from, to.wrapping_offset(block.wrapping_mul(to_stride)))
    })
}

/// Begins to take a cache line from the other cores, for a store that is about to follow.
#[inline(always)]
pub(crate) fn prefetch_for_store<T>(place: *const T) {
    // SAFETY: a prefetch changes no memory, and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{}]", in(reg) place, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}]", in(reg) place, options(nostack, readonly, preserves_flags));
    }
}

/// Reads 8 bytes with one load.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
pub unsafe fn load_word(from: *const u8) -> u64 {
    let value;
    // SAFETY: reads the 8 bytes that the caller vouches for.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, [{}]", lateout(reg) value, in(reg) from, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        asm!("ldr {}, [{}]", lateout(reg) value, in(reg) from, options(nostack, preserves_flags, readonly));
    }
    value
}

/// Writes 8 bytes with one store.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
pub unsafe fn store_word(to: *mut u8, value: u64) {
    // SAFETY: writes the 8 bytes that the caller vouches for.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov [{}], {}", in(reg) to, in(reg) value, options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("str {1}, [{0}]", in(reg) to, in(reg) value, options(nostack, preserves_flags));
    }
}

/// Copies 1, 2, 4, 8 or 16 bytes with one load and one store.
#[inline(always)]
unsafe fn copy_fixed<const BYTES: usize>(from: *const u8, to: *mut u8) {
    macro_rules! through {
        ($class:ident, $load:literal, $store:literal) => {
            asm!($load, $store, from = in(reg) from, to = in(reg) to,
                value = out($class) _, options(nostack, preserves_flags))
        };
    }
    // SAFETY: reads and writes the `BYTES` bytes that the caller vouches for.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        match BYTES {
            1 => through!(reg, "movzx {value:e}, byte ptr [{from}]", "mov [{to}], {value:l}"),
            2 => through!(reg, "movzx {value:e}, word ptr [{from}]", "mov [{to}], {value:x}"),
            4 => through!(reg, "mov {value:e}, [{from}]", "mov [{to}], {value:e}"),
            8 => through!(reg, "mov {value}, [{from}]", "mov [{to}], {value}"),
            16 => through!(xmm_reg, "movups {value}, [{from}]", "movups [{to}], {value}"),
            _ => unreachable!(),
        }
        #[cfg(target_arch = "aarch64")]
        match BYTES {
            1 => through!(reg, "ldrb {value:w}, [{from}]", "strb {value:w}, [{to}]"),
            2 => through!(reg, "ldrh {value:w}, [{from}]", "strh {value:w}, [{to}]"),
            4 => through!(reg, "ldr {value:w}, [{from}]", "str {value:w}, [{to}]"),
            8 => through!(reg, "ldr {value}, [{from}]", "str {value}, [{to}]"),
            16 => through!(vreg, "ldr {value:q}, [{from}]", "str {value:q}, [{to}]"),
            _ => unreachable!(),
        }
    }
}

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("Farside runs on Linux, on x86-64 and AArch64");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strided_copies_move_their_blocks_and_nothing_else() {
        let source = Vec::from_iter(1..=255_u8);
        for (bytes, count) in (0..=17).flat_map(|bytes| [0, 1, 4].map(|count| (bytes, count))) {
            let dense = bytes as isize;
            for (from_stride, to_stride) in [(dense, dense), (dense, 19), (-23, dense), (0, -21)] {
                let (mut found, mut expected) = ([0; 255], [0; 255]);
                for block in 0..count as isize {
                    let [from, to] = [from_stride, to_stride].map(|by| (101 + block * by) as usize);
                    expected[to..][..bytes].copy_from_slice(&source[from..][..bytes]);
                }
                // SAFETY: the blocks are those that the loop above has indexed.
                unsafe {
                    let (from, to) = (source.as_ptr().add(101), found.as_mut_ptr().add(101));
                    copy_strided(from, from_stride, to, to_stride, bytes, count);
                }
                assert_eq!(found, expected, "{count} of {bytes}, {from_stride} to {to_stride}");
            }
        }
    }
}
