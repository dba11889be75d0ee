//! Copies to and from memory that others may be using at that moment.
//!
//! A program can race a put against a load. That may give a mixture of old and new bytes, but
//! must not be undefined, so the compiler is never shown these accesses: they are assembly.

use std::ffi::c_void;

type Memmove = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;
static MEMMOVE: Memmove = libc::memmove;

/// Copies `bytes` bytes. The ranges may overlap. An aligned 8-byte word is never torn.
///
/// # Safety
/// Both ranges must be mapped, and no reference may cover the one that is written.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: the caller vouches for the ranges. The volatile read hides which function this is.
    unsafe {
        if bytes == 8 {
            copy_word(from, to);
        } else {
            (&raw const MEMMOVE).read_volatile()(to.cast(), from.cast(), bytes);
        }
    }
}

#[inline(always)]
unsafe fn copy_word(from: *const u8, to: *mut u8) {
    // SAFETY: reads and writes the 8 bytes that the caller vouches for.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {word}, [{from}]", "mov [{to}], {word}",
            from = in(reg) from, to = in(reg) to, word = out(reg) _,
            options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("ldr {word}, [{from}]", "str {word}, [{to}]",
            from = in(reg) from, to = in(reg) to, word = out(reg) _,
            options(nostack, preserves_flags));
    }
}

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("Farside runs on Linux, on x86-64 and AArch64");
