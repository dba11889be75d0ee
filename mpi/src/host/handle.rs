//! MPI's handles, which are an `int` on some hosts and a pointer on others.
//!
//! On the 64-bit little-endian machines that Farside runs on, both are passed in the same register
//! or stack slot. So one function serves every host, if it ignores the upper half of an `int`.

use std::sync::atomic::{AtomicUsize, Ordering};

const _: () = assert!(cfg!(all(target_endian = "little", target_pointer_width = "64")));

/// The bits of a word that a handle has. Set before the first handle is looked at.
static BITS: AtomicUsize = AtomicUsize::new(usize::MAX);

/// `MPI_SUM`, where a fast path finds it with one load. Set before the first window is made.
static SUM: AtomicUsize = AtomicUsize::new(0);

/// A handle of any kind. Where it is an `int`, the upper half may hold anything.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Handle(pub(super) usize);

impl Handle {
    pub(super) fn describe(is_int: bool, sum: Self) {
        BITS.store(if is_int { u32::MAX as usize } else { usize::MAX }, Ordering::Relaxed);
        SUM.store(sum.0, Ordering::Relaxed);
    }

    #[inline(always)]
    pub(crate) fn sum() -> Self {
        Self(SUM.load(Ordering::Relaxed))
    }

    #[inline]
    pub(crate) fn is_int() -> bool {
        BITS.load(Ordering::Relaxed) != usize::MAX
    }

    /// The handle that is an `int` with this value.
    pub(crate) fn of_int(value: i32) -> Self {
        Self(value as u32 as usize)
    }

    /// Its value, for maps.
    #[inline(always)]
    pub(crate) fn key(self) -> usize {
        self.0 & BITS.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(crate) fn of_key(key: usize) -> Self {
        Self(key)
    }

    /// Equality, for a caller that knows whether handles are `int`s.
    #[inline(always)]
    pub(crate) fn is<const IS_INT: bool>(self, other: Self) -> bool {
        if IS_INT { self.low_half() == other.low_half() } else { self.0 == other.0 }
    }

    #[inline(always)]
    pub(crate) fn low_half(self) -> u32 {
        self.0 as u32
    }

    /// Whether it is its kind's null handle, or a variable that was never set.
    pub(crate) fn is_null(self, null: Self) -> bool {
        self == null || self.key() == 0
    }
}

impl PartialEq for Handle {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        Self(self.0 ^ other.0).key() == 0
    }
}

/// A variable or array element that holds a handle, in the host's width.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct HandlePlace(pub(crate) *mut u8);

impl HandlePlace {
    /// The element of the array that starts here.
    pub(crate) fn element(self, index: usize) -> Self {
        Self(self.0.wrapping_add(index * if Handle::is_int() { 4 } else { 8 }))
    }

    pub(crate) unsafe fn read(self) -> Handle {
        // SAFETY: the place holds a handle, which is that wide.
        unsafe { if Handle::is_int() { Handle::of_int(*self.0.cast()) } else { *self.0.cast() } }
    }

    pub(crate) unsafe fn write(self, handle: Handle) {
        // SAFETY: as above.
        unsafe {
            if Handle::is_int() {
                *self.0.cast() = handle.low_half()
            } else {
                *self.0.cast() = handle
            }
        }
    }
}

impl From<&mut Handle> for HandlePlace {
    fn from(handle: &mut Handle) -> Self {
        Self(std::ptr::from_mut(handle).cast())
    }
}
