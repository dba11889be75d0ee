//! Making a typed window.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use bytemuck::Pod;

use super::Window;
use super::owned::Owned;
use super::window::Attachments;
use crate::{Group, Hints, Result, raw};

/// # Making a window
///
/// These calls are collective, and succeed on every rank or on none. The number of elements may
/// differ by rank, and may be zero. Their size may not differ, and must not be zero.
impl<T: Pod> Window<T> {
    /// Makes a window of `elements` zeroed elements at this rank. This is the fastest flavour:
    /// the ranks of a node map each other's memory.
    pub fn allocate(group: &Group, elements: usize, hints: &Hints) -> Result<Self> {
        let bytes = bytes_of::<T>(elements);
        raw::Window::allocate(group, bytes, size_of::<T>(), &fit::<T>(hints)).map(Self::over)
    }

    /// Like [`allocate`](Self::allocate), for a group on one node. Each rank's elements follow
    /// those of the rank before, unless [`Hints::non_contiguous`] allows gaps.
    pub fn allocate_shared(group: &Group, elements: usize, hints: &Hints) -> Result<Self> {
        let bytes = bytes_of::<T>(elements);
        raw::Window::allocate_shared(group, bytes, size_of::<T>(), &fit::<T>(hints)).map(Self::over)
    }

    /// Makes a window over a `Vec` or boxed slice, which it keeps, or drops if it fails.
    ///
    /// ```
    /// # use farside::{Hints, Window, World};
    /// # let world = World::init()?;
    /// let mut window = Window::from_owned(&world, vec![1, 2, 3], &Hints::default())?;
    /// assert_eq!(window.fence(|epoch| epoch.get_value((0, 2)))?, 3);
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn from_owned(group: &Group, values: impl Into<Box<[T]>>, hints: &Hints) -> Result<Self> {
        // A panic may come after the window has been made, and then must leak the memory.
        let owned = ManuallyDrop::new(Owned::new(values.into()));
        // SAFETY: the window keeps the memory. If there is none, no epoch ever lets an origin in.
        let window = unsafe { Self::create(group, owned.as_ptr(), hints) };
        let owned = Box::new(ManuallyDrop::into_inner(owned));
        window.inspect(|window| window.raw.keep_alive(owned))
    }

    /// Makes a window over memory that is given up for good.
    pub fn from_static(group: &Group, values: &'static mut [T], hints: &Hints) -> Result<Self> {
        // SAFETY: the memory lasts, and nothing else can reach it.
        unsafe { Self::create(group, values, hints) }
    }

    /// Makes a window over borrowed memory: on the stack, say, or in another window.
    ///
    /// # Safety
    /// The memory must be initialised, and stay valid until [`free`](Self::free) succeeds or else
    /// until the process ends. Nothing else may reach it while this window has given out a slice
    /// of it. No other reference may cover it during a call on this window, during an epoch or in
    /// passive mode. That includes the slices of an overlapping window.
    pub unsafe fn create(group: &Group, memory: *mut [T], hints: &Hints) -> Result<Self> {
        let (bytes, hints) = (bytes_of::<T>(memory.len()), fit::<T>(hints));
        // SAFETY: the caller vouches for the memory.
        unsafe { raw::Window::create(group, memory.cast(), bytes, size_of::<T>(), &hints) }
            .map(Self::over)
    }

    /// Makes a window with no memory, to which each rank can [`attach`](Self::attach) some.
    pub fn dynamic(group: &Group, hints: &Hints) -> Result<Self> {
        let window =
            Self::over(raw::Window::dynamic(group, &Hints { is_typed: true, ..hints.clone() })?);
        let attachments = Arc::new(Attachments::default());
        window.raw.keep_alive(Box::new(attachments.clone()));
        Ok(Self { attachments: Some(attachments), ..window })
    }

    fn over(raw: raw::Window) -> Self {
        const { assert!(size_of::<T>() > 0, "the elements have no size; use a type that has") };
        Self { raw, attachments: None, mode: PhantomData }
    }
}

/// Saturates, so that all ranks learn of an impossible size from the call that refuses it.
fn bytes_of<T>(elements: usize) -> usize {
    elements.saturating_mul(size_of::<T>())
}

/// Adds what the element type demands: its alignment, and that an index means the same everywhere.
fn fit<T>(hints: &Hints) -> Hints {
    // One that is no power of two is left to be refused.
    let is_too_small = hints.alignment.is_power_of_two() && hints.alignment < align_of::<T>();
    let alignment = if is_too_small { align_of::<T>() } else { hints.alignment };
    Hints { alignment, same_unit: true, is_typed: true, ..hints.clone() }
}
