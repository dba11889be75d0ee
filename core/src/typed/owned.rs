//! Memory that a window or a buffer owns.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use bytemuck::Pod;

/// A boxed slice that others may write to, which a `Box` would tell the compiler cannot happen.
pub(super) struct Owned<T>(NonNull<[T]>);

// SAFETY: it owns plain bytes.
unsafe impl<T: Pod> Send for Owned<T> {}

impl<T> Owned<T> {
    pub(super) fn new(values: Box<[T]>) -> Self {
        Self(NonNull::from(Box::leak(values)))
    }

    pub(super) fn as_ptr(&self) -> *mut [T] {
        self.0.as_ptr()
    }

    pub(super) fn into_box(self) -> Box<[T]> {
        // SAFETY: it came from a box, and is not dropped as well.
        unsafe { Box::from_raw(ManuallyDrop::new(self).as_ptr()) }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: it came from a box.
        drop(unsafe { Box::from_raw(self.as_ptr()) });
    }
}
