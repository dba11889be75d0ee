//! Operations that can be awaited one by one.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::operations::{Aim, Borrowed};
use super::{Access, Element, Sink, Source, Target};
use crate::{Op, Result, raw};

/// An operation under way, which hands its buffer back once it is complete at the origin.
///
/// If it is dropped or forgotten, the operation goes on and the buffer stays borrowed for `'env`.
///
/// ```
/// # use farside::{Hints, Window, World};
/// # let world = World::init()?;
/// # let me = world.rank();
/// let mut window = Window::from_owned(&world, [1, 2, 0, 0], &Hints::default())?;
/// let mut buffer = [0; 2];
/// window.fence(|epoch| {
///     let fetched = epoch.request_get(&mut buffer, (me, 0))?.wait()?;
///     fetched.reverse();
///     epoch.put(&*fetched, (me, 2))
/// })?;
/// assert_eq!(window.local()?, [1, 2, 2, 1]);
/// # Ok::<(), farside::Error>(())
/// ```
#[must_use = "only the request can hand the buffer back early"]
pub struct Request<'epoch, 'env, T> {
    window: &'epoch raw::Window,
    raw: raw::Request,
    /// Not a reference, which would tell the compiler that nothing else writes to it.
    buffer: *mut [T],
    borrow: PhantomData<&'env mut [T]>,
}

// SAFETY: the pointer stands for the `&mut [T]` that it was made from.
unsafe impl<T: Send> Send for Request<'_, '_, T> {}

impl<'env, T> Request<'_, 'env, T> {
    /// The buffer, if the operation is complete at the origin. It makes progress, but never waits.
    #[inline]
    pub fn test(&mut self) -> Result<Option<&mut [T]>> {
        let is_complete = self.window.test_request(&mut self.raw)?;
        // SAFETY: the buffer was borrowed exclusively, and the operation is done with it.
        Ok(is_complete.then(|| unsafe { &mut *self.buffer }))
    }

    /// Waits until the operation is complete at the origin, and hands the buffer back for good.
    #[inline]
    pub fn wait(self) -> Result<&'env mut [T]> {
        self.window.wait_request(self.raw)?;
        // SAFETY: the buffer was borrowed exclusively for `'env`, and the operation is done with it.
        Ok(unsafe { &mut *self.buffer })
    }
}

impl<T> fmt::Debug for Request<'_, '_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("elements", &self.buffer.len()).finish_non_exhaustive()
    }
}

/// # Operations with requests
///
/// Each borrows a buffer mutably, even to read it, so that it comes back ready to be filled again.
impl<'env, T: Pod> Access<'env, T> {
    /// Like [`put`](Self::put). The request says nothing of the target: for that, flush.
    #[inline]
    pub fn request_put(
        &self,
        origin: impl Sink<'env, T>,
        target: impl Target<T>,
    ) -> Result<Request<'_, 'env, T>> {
        // SAFETY: `request` borrows it until the operation is complete.
        self.request(origin, target, |origin, aim| unsafe { self.issue_put(origin, aim) })
    }

    /// Like [`get`](Self::get).
    #[inline]
    pub fn request_get(
        &self,
        result: impl Sink<'env, T>,
        target: impl Target<T>,
    ) -> Result<Request<'_, 'env, T>> {
        // SAFETY: `request` borrows it exclusively until the operation is complete.
        self.request(result, target, |result, aim| unsafe { self.issue_get(result, aim) })
    }

    /// Like [`accumulate`](Self::accumulate).
    #[inline]
    pub fn request_accumulate(
        &self,
        origin: impl Sink<'env, T>,
        target: impl Target<T>,
        op: Op,
    ) -> Result<Request<'_, 'env, T>>
    where
        T: Element,
    {
        // SAFETY: `request` borrows it until the operation is complete.
        self.request(origin, target, |origin, aim| unsafe {
            self.issue_accumulate(origin, aim, op)
        })
    }

    /// Like [`get_accumulate`](Self::get_accumulate). The request hands back `result`.
    #[inline]
    pub fn request_get_accumulate(
        &self,
        origin: impl Source<'env, T>,
        result: impl Sink<'env, T>,
        target: impl Target<T>,
        op: Op,
    ) -> Result<Request<'_, 'env, T>>
    where
        T: Element,
    {
        let origin = Borrowed::shared(origin.into_parts())?;
        // SAFETY: the origin is borrowed for `'env`, and `request` borrows the result exclusively.
        self.request(result, target, |result, aim| unsafe {
            self.issue_get_accumulate(origin, result, aim, op)
        })
    }

    #[inline(always)]
    fn request(
        &self,
        buffer: impl Sink<'env, T>,
        target: impl Target<T>,
        issue: impl FnOnce(Borrowed<T>, Aim<T>) -> Result<()>,
    ) -> Result<Request<'_, 'env, T>> {
        let borrowed = Borrowed::exclusive(buffer.into_parts())?;
        let aim = self.aim(&target, borrowed.bytes())?;
        issue(borrowed, aim)?;
        let window = self.raw();
        let raw = window.request(aim.rank)?;
        Ok(Request { window, raw, buffer: borrowed.values, borrow: PhantomData })
    }
}
