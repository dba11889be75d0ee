//! Active mode: epochs that the target takes part in, each the length of a closure.

#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{BitOr, Deref};

use bytemuck::Pod;
use scopeguard::ScopeGuard;

use super::{Access, Passive, Window};
use crate::error::error;
use crate::raw::{self, Assert};
use crate::{ErrorKind, Result};

/// # Active mode
///
/// An epoch is closed when its closure returns, also with an error. A panic cannot wait for the
/// other ranks: it ends all borrows and leaves the window broken, so that later calls fail.
impl<T: Pod> Window<T> {
    /// This rank's elements. It fails if the window is broken, as others might then write to them.
    #[inline]
    pub fn local(&self) -> Result<&[T]> {
        // SAFETY: origins get in only during an epoch, which borrows the window mutably.
        self.memory().map(|memory| unsafe { memory.as_ref() })
    }

    /// Like [`local`](Self::local), to write to.
    #[inline]
    pub fn local_mut(&mut self) -> Result<&mut [T]> {
        // SAFETY: as for `local`, and this borrow excludes other slices.
        self.memory().map(|mut memory| unsafe { memory.as_mut() })
    }

    /// Runs `body` between two fences, in an epoch in which every rank may reach every other.
    /// Afterwards all operations by this rank and on it are complete. Collective.
    ///
    /// Only the second fence waits. An operation on a rank that has not arrived is deferred.
    #[inline]
    pub fn fence<'env, R>(
        &mut self,
        body: impl FnOnce(&mut Fence<'_, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.fence_with(Promise::NONE, body)
    }

    /// Like [`fence`](Self::fence), with a promise to the first fence.
    #[inline]
    pub fn fence_with<'env, R>(
        &mut self,
        promise: Promise,
        body: impl FnOnce(&mut Fence<'_, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let window = &self.raw;
        open_epoch(window, || window.fence(promise.0 | Assert::NO_PRECEDE))?;
        // SAFETY: `'env` outlasts this call, which ends the epoch and every borrow.
        let mut epoch = Fence { access: unsafe { Access::new(window, None) }, window: PhantomData };
        run_epoch(window, || body(&mut epoch), || window.fence(Assert::NO_SUCCEED))
    }

    /// Exposes this rank's memory to `origins`, runs `body`, and waits until each of them has
    /// finished a [`start`](Self::start) that names this rank: MPI's post and wait.
    ///
    /// To be an origin meanwhile, call [`Exposure::start`]:
    ///
    /// ```
    /// # use farside::{Hints, Window, World};
    /// # let world = World::init()?;
    /// let (me, size) = (world.rank(), world.size());
    /// let (previous, next) = ((me + size - 1) % size, (me + 1) % size);
    /// let mut window = Window::allocate(&world, 1, &Hints::default())?;
    /// window.post(&[previous], |exposure| {
    ///     exposure.start(&[next], |access| access.put_value(me, (next, 0)))
    /// })?;
    /// assert_eq!(window.local()?, [previous]);
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline]
    pub fn post<R>(
        &mut self,
        origins: &[usize],
        body: impl FnOnce(&Exposure<'_, T>) -> Result<R>,
    ) -> Result<R> {
        let window = &self.raw;
        open_epoch(window, || window.post(origins, Assert::NONE))?;
        let exposure = Exposure {
            window,
            has_ended: Cell::new(false),
            is_origin: Cell::new(false),
            element: PhantomData,
        };
        let wait = || if exposure.has_ended.get() { Ok(()) } else { window.wait() };
        run_epoch(window, || body(&exposure), wait)
    }

    /// Runs `body` in an epoch on `targets`, each of which must [`post`](Self::post) to this rank:
    /// MPI's start and complete. Afterwards its operations are complete at the origin.
    #[inline]
    pub fn start<'env, R>(
        &mut self,
        targets: &[usize],
        body: impl FnOnce(&Access<'env, T>) -> Result<R>,
    ) -> Result<R> {
        start(&self.raw, targets, body)
    }

    /// Switches to passive mode, where origins take locks. Collective.
    pub fn into_passive(self) -> Result<Window<T, Passive>> {
        self.into_mode(true)
    }
}

/// The epoch of [`Window::fence`]. It offers every operation of [`Access`].
#[derive(Debug)]
pub struct Fence<'window, 'env, T> {
    access: Access<'env, T>,
    /// Differs for each closure, so that two epochs cannot be swapped.
    window: PhantomData<&'window ()>,
}

impl<T> Fence<'_, '_, T> {
    /// Completes all ranks' operations so far, and goes on in a new epoch. Collective.
    ///
    /// ```
    /// # use farside::{Hints, Op, Window, World};
    /// # let world = World::init()?;
    /// let mut window = Window::allocate(&world, 1, &Hints::default())?;
    /// let total = window.fence(|epoch| {
    ///     epoch.accumulate_value(1, (0, 0), Op::Sum)?;
    ///     epoch.fence()?;
    ///     epoch.get_value((0, 0))
    /// })?;
    /// assert_eq!(world.size(), total);
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline]
    pub fn fence(&mut self) -> Result<()> {
        self.fence_with(Promise::NONE)
    }

    /// Like [`fence`](Self::fence), with a promise.
    #[inline]
    pub fn fence_with(&mut self, promise: Promise) -> Result<()> {
        self.access.raw().fence(promise.0)
    }
}

impl<'env, T> Deref for Fence<'_, 'env, T> {
    type Target = Access<'env, T>;

    #[inline(always)]
    fn deref(&self) -> &Access<'env, T> {
        &self.access
    }
}

/// What a rank may promise a fence about its own memory. Combine them with `|`.
///
/// Farside needs neither promise, so a false one does no harm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Promise(Assert);

impl Promise {
    /// No promise.
    pub const NONE: Self = Self(Assert::NONE);
    /// This rank has not stored to its memory since it last synchronised.
    pub const NO_STORE: Self = Self(Assert::NO_STORE);
    /// Nobody will put or accumulate to this rank's memory before the next fence.
    pub const NO_PUT: Self = Self(Assert::NO_PUT);
}

impl BitOr for Promise {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The epoch of [`Window::post`], during which origins may reach this rank's memory.
#[derive(Debug)]
pub struct Exposure<'window, T> {
    window: &'window raw::Window,
    has_ended: Cell<bool>,
    is_origin: Cell<bool>,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Pod> Exposure<'_, T> {
    /// Like [`Window::start`].
    #[inline]
    pub fn start<'env, R>(
        &self,
        targets: &[usize],
        body: impl FnOnce(&Access<'env, T>) -> Result<R>,
    ) -> Result<R> {
        // Refused here, as a panic in opening would abandon an epoch that other threads are using.
        if self.is_origin.replace(true) {
            return Err(error!(Epoch, "cannot start inside an epoch of start; leave that first"));
        }
        let outcome = start(self.window, targets, body);
        self.is_origin.set(false);
        outcome
    }

    /// Whether every origin has finished, so that leaving the closure will not wait.
    pub fn test(&self) -> Result<bool> {
        self.has_ended.set(self.has_ended.get() || self.window.test()?);
        Ok(self.has_ended.get())
    }
}

#[inline]
fn start<'env, T, R>(
    window: &raw::Window,
    targets: &[usize],
    body: impl FnOnce(&Access<'env, T>) -> Result<R>,
) -> Result<R> {
    open_epoch(window, || window.start(targets, Assert::NONE))?;
    // SAFETY: `'env` outlasts this call, which ends the epoch and every borrow.
    let access = unsafe { Access::new(window, None) };
    run_epoch(window, || body(&access), || window.complete())
}

/// A `tracing` subscriber may panic after the epoch has opened, and must not leave it open.
#[inline]
fn open_epoch(window: &raw::Window, open: impl FnOnce() -> Result<()>) -> Result<()> {
    let on_panic = scopeguard::guard(window, raw::Window::abandon);
    let opened = open();
    ScopeGuard::into_inner(on_panic);
    opened
}

/// Runs the body of an epoch that has just been opened. However this is left, no buffer is in use
/// any more, and the epoch is closed or else the window is broken.
#[inline]
fn run_epoch<R>(
    window: &raw::Window,
    body: impl FnOnce() -> Result<R>,
    close: impl FnOnce() -> Result<()>,
) -> Result<R> {
    let unless_closed = scopeguard::guard(window, raw::Window::abandon);
    let outcome = body();
    let closed = close();
    // A range error is that of an operation that was deferred, and the epoch closed all the same.
    if closed.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Range) {
        ScopeGuard::into_inner(unless_closed);
    }
    outcome.and_then(|value| closed.map(|()| value))
}
