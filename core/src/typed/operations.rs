//! The operations that borrow buffers.

use bytemuck::Pod;

use super::{Access, Element, Layout, Sink, Source, Target};
use crate::error::error;
use crate::raw::{Buffer, Place, Shape};
use crate::{Op, Result};

/// # Operations on buffers
///
/// They return without waiting. Both sides must select the same number of elements.
impl<'env, T: Pod> Access<'env, T> {
    /// Writes `origin` to `target`.
    #[inline(always)]
    pub fn put(&self, origin: impl Source<'env, T>, target: impl Target<T>) -> Result<()> {
        let origin = Borrowed::shared(origin.into_parts())?;
        // SAFETY: it is borrowed for `'env`.
        unsafe { self.issue_put(origin, self.aim(&target, origin.bytes())?) }
    }

    /// Reads `target` into `result`.
    #[inline(always)]
    pub fn get(&self, result: impl Sink<'env, T>, target: impl Target<T>) -> Result<()> {
        let result = Borrowed::exclusive(result.into_parts())?;
        // SAFETY: it is borrowed for `'env`, and exclusively.
        unsafe { self.issue_get(result, self.aim(&target, result.bytes())?) }
    }

    /// Combines `origin` into `target`, atomically element by element.
    ///
    /// ```
    /// # use farside::{Hints, Op, Window, World};
    /// # let world = World::init()?;
    /// # let me = world.rank();
    /// let mut window = Window::from_owned(&world, [1, 5], &Hints::default())?;
    /// window.fence(|epoch| epoch.accumulate(&[3, 3], (me, 0), Op::Max))?;
    /// assert_eq!(window.local()?, [3, 5]);
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline]
    pub fn accumulate(
        &self,
        origin: impl Source<'env, T>,
        target: impl Target<T>,
        op: Op,
    ) -> Result<()>
    where
        T: Element,
    {
        let origin = Borrowed::shared(origin.into_parts())?;
        // SAFETY: it is borrowed for `'env`.
        unsafe { self.issue_accumulate(origin, self.aim(&target, origin.bytes())?, op) }
    }

    /// Like [`accumulate`](Self::accumulate), and fetches the earlier values into `result`.
    /// [`Op::NoOp`] ignores `origin`, which may be empty: that is an atomic get.
    #[inline]
    pub fn get_accumulate(
        &self,
        origin: impl Source<'env, T>,
        result: impl Sink<'env, T>,
        target: impl Target<T>,
        op: Op,
    ) -> Result<()>
    where
        T: Element,
    {
        let origin = Borrowed::shared(origin.into_parts())?;
        let result = Borrowed::exclusive(result.into_parts())?;
        // SAFETY: both are borrowed for `'env`, the result exclusively.
        unsafe { self.issue_get_accumulate(origin, result, self.aim(&target, result.bytes())?, op) }
    }
}

/// Each of these is unsafe alike: the borrows must last until the operation is complete at the
/// origin, and that of a result must be exclusive.
impl<T: Pod> Access<'_, T> {
    #[inline(always)]
    pub(super) unsafe fn issue_put(&self, origin: Borrowed<T>, aim: Aim<T>) -> Result<()> {
        let window = self.reach(aim.rank)?;
        // SAFETY: the caller vouches for the buffer, which holds all that its layout selects.
        unsafe {
            if origin.layout.is_none() && aim.layout.is_none() {
                return window.put(origin.start(), origin.bytes(), aim.rank, aim.displacement);
            }
            window.put_shaped(origin.buffer(), aim.place(origin.bytes()))
        }
    }

    #[inline(always)]
    pub(super) unsafe fn issue_get(&self, result: Borrowed<T>, aim: Aim<T>) -> Result<()> {
        let window = self.reach(aim.rank)?;
        // SAFETY: as for a put.
        unsafe {
            if result.layout.is_none() && aim.layout.is_none() {
                return window.get(result.start(), result.bytes(), aim.rank, aim.displacement);
            }
            window.get_shaped(result.buffer(), aim.place(result.bytes()))
        }
    }

    #[inline(always)]
    pub(super) unsafe fn issue_accumulate(
        &self,
        origin: Borrowed<T>,
        aim: Aim<T>,
        op: Op,
    ) -> Result<()>
    where
        T: Element,
    {
        let place = aim.place(origin.bytes());
        // SAFETY: as for a put.
        unsafe { self.reach(aim.rank)?.accumulate(origin.buffer(), place, T::RAW, op) }
    }

    #[inline(always)]
    pub(super) unsafe fn issue_get_accumulate(
        &self,
        origin: Borrowed<T>,
        result: Borrowed<T>,
        aim: Aim<T>,
        op: Op,
    ) -> Result<()>
    where
        T: Element,
    {
        let (window, place) = (self.reach(aim.rank)?, aim.place(result.bytes()));
        // SAFETY: as for a put.
        unsafe { window.get_accumulate(origin.buffer(), result.buffer(), place, T::RAW, op) }
    }
}

/// The origin's side of an operation: a slice, and a layout that stays inside it.
#[derive(Clone, Copy)]
pub(super) struct Borrowed<'a, T> {
    pub(super) values: *mut [T],
    pub(super) layout: Option<&'a Layout<T>>,
}

impl<'a, T: Pod> Borrowed<'a, T> {
    #[inline(always)]
    pub(super) fn shared((values, layout): (&[T], Option<&'a Layout<T>>)) -> Result<Self> {
        Self::new(std::ptr::from_ref(values).cast_mut(), layout)
    }

    #[inline(always)]
    pub(super) fn exclusive((values, layout): (&mut [T], Option<&'a Layout<T>>)) -> Result<Self> {
        Self::new(values, layout)
    }

    #[inline(always)]
    fn new(values: *mut [T], layout: Option<&'a Layout<T>>) -> Result<Self> {
        // A typed layout has no negative offsets.
        let end = layout.map_or(0, |layout| layout.raw.span().end as usize / size_of::<T>());
        if end > values.len() {
            return Err(error!(
                Argument,
                "the layout spans {end} elements of a buffer that has {}; pass a longer one",
                values.len()
            ));
        }
        Ok(Self { values, layout })
    }

    #[inline(always)]
    pub(super) fn start(&self) -> *mut u8 {
        self.values.cast()
    }

    #[inline(always)]
    pub(super) fn bytes(&self) -> usize {
        self.layout.map_or(self.values.len() * size_of::<T>(), |layout| layout.raw.bytes())
    }

    #[inline(always)]
    pub(super) fn buffer(&self) -> Buffer<'a> {
        Buffer::new(self.start(), shape(self.layout, self.bytes()))
    }
}

/// The target's side of an operation, asked for once so that it cannot change after a check.
#[derive(Clone, Copy)]
pub(super) struct Aim<'a, T> {
    pub(super) rank: usize,
    pub(super) displacement: usize,
    pub(super) layout: Option<&'a Layout<T>>,
}

impl<T> Access<'_, T> {
    /// Without a layout, the operation covers `contiguous_bytes` of the target.
    #[inline(always)]
    pub(super) fn aim<'a>(
        &self,
        target: &'a impl Target<T>,
        contiguous_bytes: usize,
    ) -> Result<Aim<'a, T>> {
        let (mut rank, mut displacement, layout) = target.parts();
        if let Some(handle) = target.handle() {
            let bytes = layout.map_or(contiguous_bytes, |layout| layout.raw.span().end as usize);
            let offset_bytes = displacement.saturating_mul(size_of::<T>());
            (rank, displacement) = self.raw().resolve(&handle.raw, offset_bytes, bytes)?;
        }
        Ok(Aim { rank, displacement, layout })
    }
}

impl<'a, T> Aim<'a, T> {
    #[inline(always)]
    pub(super) fn place(&self, origin_bytes: usize) -> Place<'a> {
        Place::new(self.rank, self.displacement, shape(self.layout, origin_bytes))
    }
}

#[inline(always)]
fn shape<T>(layout: Option<&Layout<T>>, contiguous_bytes: usize) -> Shape<'_> {
    layout.map_or(Shape::contiguous(contiguous_bytes), |layout| Shape::of(&layout.raw, 1))
}
