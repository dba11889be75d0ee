//! Completing operations without closing their epoch.

use std::sync::atomic::{Ordering, fence};

use super::Window;
use super::admission::Admission;
use super::epoch::{Access, Standing, no_epoch};
use super::mirror::Mirror;
use super::window::{Flushing, Target};
use crate::Result;
use crate::engine::{Count, Lane};
use crate::link::{Mark, Scope};

/// The operations that had been issued to one target at some moment. See [`Window::request`].
#[derive(Clone, Copy, Debug)]
#[must_use = "only testing or waiting tells that the buffers are free"]
pub struct Request {
    rank: usize,
    /// By lane, from when nothing is held back any more.
    marks: [Option<Mark>; 2],
}

impl Target {
    pub(super) fn lanes(&self) -> &'static [Lane] {
        match self.flushing {
            Flushing::Nothing => &[],
            Flushing::Network => &[Lane::Network],
            Flushing::Node => &[Lane::Node],
            Flushing::Both => &[Lane::Node, Lane::Network],
        }
    }
}

impl Window {
    /// Completes this rank's operations on `target`. Afterwards any access by anyone sees them.
    #[inline(always)]
    pub fn flush(&self, target: usize) -> Result<()> {
        self.flush_one(target, Scope::Remote)
    }

    /// Waits until the buffers of this rank's operations on `target` are free, and hold what was
    /// fetched.
    #[inline]
    pub fn flush_local(&self, target: usize) -> Result<()> {
        self.flush_one(target, Scope::Local)
    }

    /// Like [`flush`](Self::flush), for every target.
    #[inline(always)]
    pub fn flush_all(&self) -> Result<()> {
        self.flush_every(Scope::Remote)
    }

    /// Like [`flush_local`](Self::flush_local), for every target.
    #[inline]
    pub fn flush_local_all(&self) -> Result<()> {
        self.flush_every(Scope::Local)
    }

    /// Orders this rank's loads and stores against operations on its memory. In the separate
    /// model it brings both copies up to date. It also serves peers, so a loop may poll with it.
    pub fn sync(&self) -> Result<()> {
        if self.uses_links {
            self.engine.poll_in_passing()?;
        }
        self.reconcile(Mirror::publish);
        publish(Scope::Remote);
        self.reconcile(Mirror::refresh);
        Ok(())
    }

    /// A handle on this rank's operations on `target` so far. It is complete when their buffers are
    /// free, as after [`flush_local`](Self::flush_local), whatever is issued later.
    pub fn request(&self, target: usize) -> Result<Request> {
        self.check_covers(target)?;
        let mut request = Request { rank: target, marks: [None; 2] };
        self.is_complete(&mut request)?;
        Ok(request)
    }

    /// Whether a request that was made here, and not in another context, is complete. It does not wait.
    pub fn test_request(&self, request: &mut Request) -> Result<bool> {
        if self.is_complete(request)? {
            return Ok(true);
        }
        self.engine.poll_in_passing()?;
        if self.is_held_up(request)? && self.try_admit(request.rank)? == Admission::Late {
            return Ok(false);
        }
        self.is_complete(request)
    }

    /// Waits until such a request is complete.
    pub fn wait_request(&self, mut request: Request) -> Result<()> {
        if self.is_held_up(&request)? {
            self.await_target(request.rank)?;
        }
        let peer = self.group.peer(request.rank);
        let what = || format!("rank {peer} to answer a request");
        self.engine.wait_for(what, || Ok(self.is_complete(&mut request)?.then_some(())))
    }

    fn is_held_up(&self, request: &Request) -> Result<bool> {
        Ok(self.is_late(request.rank)? && request.marks.iter().all(Option::is_none))
    }

    /// Whether operations for a target are held back, or being sent by another thread.
    pub(super) fn is_late(&self, rank: usize) -> Result<bool> {
        let standing = self.target(rank)?.standing();
        Ok(standing == Standing::Late || (standing == Standing::Busy && !self.is_passive()))
    }

    fn is_complete(&self, request: &mut Request) -> Result<bool> {
        if self.is_held_up(request)? {
            return Ok(false);
        }
        let (target, mut is_complete) = (&self.targets[request.rank], true);
        for &lane in target.lanes() {
            let mark = &mut request.marks[lane as usize];
            is_complete &= self.engine.is_flushed(lane, target.site.peer(), Scope::Local, mark)?;
        }
        publish(Scope::Local);
        Ok(is_complete)
    }

    #[inline(always)]
    fn flush_one(&self, rank: usize, scope: Scope) -> Result<()> {
        self.count(Count::Flushes);
        let is_complete = self.admitted(rank).is_some_and(|target| {
            if target.flushing == Flushing::Network {
                // SAFETY: a target is a rank of the job.
                return unsafe { self.link.flush_express(target.site.peer()) };
            }
            target.flushing == Flushing::Nothing
        });
        if !is_complete {
            self.flush_one_slowly(rank, scope)?;
        }
        publish(scope);
        Ok(())
    }

    #[inline(never)]
    fn flush_one_slowly(&self, rank: usize, scope: Scope) -> Result<()> {
        self.note_flush();
        if self.admitted(rank).is_some() {
            return self.flush_links(rank, scope);
        }
        self.check_covers(rank)?;
        if !self.is_late(rank)? {
            // Another thread may have sent what was held back, and not yet let the target in.
            return self.flush_links(rank, scope);
        }
        let arrived = self.await_target(rank);
        self.flush_links(rank, scope)?;
        arrived.and_then(|()| self.take_late_error())
    }

    #[inline]
    fn note_flush(&self) {
        // Read first, so that threads which flush do not take turns at owning the cache line.
        if self.epochs.expects_release.load(Ordering::Relaxed) {
            self.epochs.expects_release.store(false, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(super) fn flush_links(&self, rank: usize, scope: Scope) -> Result<()> {
        let target = &self.targets[rank];
        target
            .lanes()
            .iter()
            .try_for_each(|&lane| self.engine.flush(lane, target.site.peer(), scope))
    }

    #[inline(always)]
    fn flush_every(&self, scope: Scope) -> Result<()> {
        self.count(Count::Flushes);
        if self.is_passive() && self.engine.is_idle() {
            publish(scope);
            return Ok(());
        }
        self.flush_every_slowly(scope)
    }

    #[inline(never)]
    fn flush_every_slowly(&self, scope: Scope) -> Result<()> {
        self.note_flush();
        if self.is_passive() {
            return self.flush_all_links(scope);
        }
        self.check_open()?;
        self.finish_operations(scope).and_then(|()| self.take_late_error())
    }

    #[inline(always)]
    pub(super) fn is_passive(&self) -> bool {
        self.epochs.is_passive.load(Ordering::Relaxed)
    }

    pub(super) fn check_open(&self) -> Result<()> {
        if self.epochs.current.lock().access == Access::None { Err(no_epoch(None)) } else { Ok(()) }
    }

    /// Completes all operations, also those that are held back. An error ends their loans too.
    pub(super) fn finish_operations(&self, scope: Scope) -> Result<()> {
        let arrived = self.await_late_targets(Some(self.context));
        self.flush_all_links(scope).and(arrived)
    }

    /// The same at their targets, and for every context.
    pub(super) fn finish_epoch(&self) -> Result<()> {
        let arrived = self.await_late_targets(None);
        self.flush_all_links(Scope::Remote).and(self.flush_contexts()).and(arrived)
    }

    #[inline]
    pub(super) fn flush_all_links(&self, scope: Scope) -> Result<()> {
        if self.uses_links {
            self.engine.flush_all(scope)?;
        }
        publish(scope);
        Ok(())
    }

    pub(super) fn take_late_error(&self) -> Result<()> {
        self.epochs.current.lock().late_error.take().map_or(Ok(()), Err)
    }

    /// An error unless the open epoch allows operations on `rank`.
    pub(super) fn check_covers(&self, rank: usize) -> Result<()> {
        if self.admitted(rank).is_some() {
            return Ok(());
        }
        let standing = self.target(rank)?.standing();
        match self.epochs.current.lock().access {
            Access::None => Err(no_epoch(Some(rank))),
            Access::Start | Access::Locks(_) if standing == Standing::Outside => {
                Err(no_epoch(Some(rank)))
            }
            _ => Ok(()),
        }
    }
}

#[inline(always)]
pub(super) fn publish(scope: Scope) {
    match scope {
        // Pairs with the same fence at other origins: of two that each put, flush and get, at
        // least one sees the other's put.
        Scope::Remote => fence(Ordering::SeqCst),
        // Pairs with the fence of the flush whose data was fetched: later gets see no older data.
        Scope::Local => fence(Ordering::Acquire),
    }
}
