//! Elements that the network reaches without a copy.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::Pod;

use super::owned::Owned;
use crate::raw::{Allocation, Registration};
use crate::{Result, World};

/// A slice that stays registered with the network, for the origin's side of operations.
///
/// On an adapter, other memory is copied through a bounce buffer or registered for each operation.
///
/// ```
/// # use farside::{Buffer, Hints, Window, World};
/// # let world = World::init()?;
/// let mut window = Window::from_owned(&world, vec![1.5; 1000], &Hints::default())?;
/// let mut buffer = Buffer::zeroed(&world, 1000)?;
/// window.fence(|epoch| epoch.get(&mut buffer, (0, 0)))?;
/// assert_eq!(buffer[999], 1.5);
/// # Ok::<(), farside::Error>(())
/// ```
pub struct Buffer<T> {
    values: NonNull<[T]>,
    _memory: Memory<T>,
}

#[allow(dead_code, reason = "held to be dropped")]
enum Memory<T> {
    Allocated(Allocation),
    /// In this order, so that the registration ends first.
    Registered(Registration, Owned<T>),
}

// SAFETY: it owns plain bytes, like a boxed slice.
unsafe impl<T: Pod + Send> Send for Buffer<T> {}
// SAFETY: as above.
unsafe impl<T: Pod + Sync> Sync for Buffer<T> {}

impl<T: Pod> Buffer<T> {
    /// So many zeroed elements from Farside's allocator, which registers in bulk. Not collective.
    pub fn zeroed(world: &World, elements: usize) -> Result<Self> {
        let allocation =
            Allocation::new(world, elements.saturating_mul(size_of::<T>()), align_of::<T>())?;
        let start = NonNull::new(allocation.start().cast::<T>()).expect("it is mapped");
        // SAFETY: the allocation has room for them, and is ours alone.
        unsafe { start.write_bytes(0, elements) };
        let values = NonNull::slice_from_raw_parts(start, elements);
        Ok(Self { values, _memory: Memory::Allocated(allocation) })
    }

    /// Registers a `Vec` or boxed slice, and keeps it, or drops it if that fails. Not collective.
    pub fn register(world: &World, values: impl Into<Box<[T]>>) -> Result<Self> {
        let owned = Owned::new(values.into());
        let values = NonNull::new(owned.as_ptr()).expect("it came from a box");
        let bytes = values.len() * size_of::<T>();
        // SAFETY: the memory is dropped after the registration.
        let registration = unsafe { Registration::new(world, values.as_ptr().cast(), bytes) }?;
        Ok(Self { values, _memory: Memory::Registered(registration, owned) })
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the elements are initialised and ours, and no peer can reach them.
        unsafe { self.values.as_ref() }
    }
}

impl<T> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { self.values.as_mut() }
    }
}

impl<T> AsRef<[T]> for Buffer<T> {
    #[inline]
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> AsMut<[T]> for Buffer<T> {
    #[inline]
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T: fmt::Debug> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}
