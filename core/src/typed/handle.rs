//! Handles to attached elements.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use super::{Remote, Window};
use crate::error::error;
use crate::{Result, raw};

/// Names an attachment of a dynamic window, so that even the first access to it needs no look-up.
///
/// It is 128 bytes of plain data, which may be sent to any rank or stored in a window. Once the
/// elements are detached it is stale for good, and an operation that names it is an error.
///
/// ```
/// # use farside::{ErrorKind, Hints, Window, World};
/// # let world = World::init()?;
/// let mut window = Window::dynamic(&world, &Hints::default())?;
/// let ours = window.attach(vec![0_u32; 3])?;
/// let next = world.all_gather(&window.handle(ours)?)?[(world.rank() + 1) % world.size()];
/// window.fence(|epoch| epoch.put_value(7, (&next, 2)))?;
/// assert_eq!(*window.detach(ours)?, [0, 0, 7]);
///
/// world.barrier()?;
/// let refusal = window.fence(|epoch| epoch.put_value(8, (&next, 2))).unwrap_err();
/// assert_eq!(refusal.kind(), ErrorKind::Range);
/// # Ok::<(), farside::Error>(())
/// ```
#[repr(transparent)]
pub struct Handle<T> {
    pub(super) raw: raw::Handle,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod, Mode> Window<T, Mode> {
    /// A handle to what this rank has [attached](Self::attach) at `start`. Nobody knows where a
    /// handle goes, so from now on detaching those elements tells every rank.
    pub fn handle(&self, start: Remote<T>) -> Result<Handle<T>> {
        if start.rank() != self.group().rank() {
            return Err(error!(
                Argument,
                "this rank attached nothing at {start:?}; pass what attach returned"
            ));
        }
        let raw = self.raw.handle(std::ptr::without_provenance(start.address().displacement()))?;
        Ok(Handle { raw, element: PhantomData })
    }
}

impl<T> Handle<T> {
    /// The rank that holds the elements.
    #[inline]
    pub fn rank(&self) -> usize {
        self.raw.rank()
    }

    /// How many elements there are.
    #[inline]
    pub fn elements(&self) -> usize {
        self.raw.bytes() / size_of::<T>()
    }
}

// Deriving any of these would ask the same of `T`.

// SAFETY: it is a raw handle, which is plain data.
unsafe impl<T> Zeroable for Handle<T> {}
// SAFETY: as above.
unsafe impl<T: 'static> Pod for Handle<T> {}

impl<T> Copy for Handle<T> {}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Eq for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw
    }
}

impl<T> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.fmt(f)
    }
}
