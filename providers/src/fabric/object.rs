//! Owns libfabric's objects, and calls their methods.

use std::ffi::c_int;
use std::ptr;

use super::sys::fid;

/// An open `fid_*` object, closed on drop.
pub(super) struct Object<T>(*mut T);

impl<T> Object<T> {
    /// Takes the object that `open` stores, or the negative status that it returns.
    ///
    /// # Safety
    /// Where `open` returns zero, it must have stored an open object that begins with a `fid`.
    pub unsafe fn open(open: impl FnOnce(*mut *mut T) -> c_int) -> Result<Self, c_int> {
        let mut object = ptr::null_mut();
        match open(&mut object) {
            0 => Ok(Self(object)),
            status => Err(status),
        }
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.0
    }

    /// The part that all objects share.
    pub fn fid(&self) -> *mut fid {
        self.0.cast()
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and this is its last use.
        unsafe { call!(self.fid(), ops.close()) };
    }
}

/// `call!(object, table.method(…))` is C's `object->table->method(object, …)`, which is all that
/// libfabric's inline functions do.
macro_rules! call {
    ($object:expr, $table:ident.$method:ident($($argument:expr),* $(,)?)) => {{
        let object = $object;
        let method = (*(*object).$table).$method.expect("providers fill their method tables");
        method(object.cast(), $($argument),*)
    }};
}

pub(super) use call;
