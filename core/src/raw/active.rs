//! Epochs in which the target takes part: fence, and post, start, complete and wait.

use std::sync::atomic::Ordering;

use farside_sync::pscw;

use super::admission::look_out_for;
use super::epoch::{Access, Standing};
use super::flush::publish;
use super::mirror::Mirror;
use super::{Assert, Window};
use crate::Result;
use crate::engine::{Call, Count, name_ranks};
use crate::error::error;
use crate::link::Scope;

impl Window {
    /// Closes the fence epoch that is open: completes this rank's operations, and waits for every
    /// rank to do the same. Then opens one on all targets. Collective.
    ///
    /// With [`Assert::NO_PRECEDE`] it only opens, and returns at once: operations on a target that
    /// has not reached its fence are held back. With [`Assert::NO_SUCCEED`] it only closes.
    pub fn fence(&self, assert: Assert) -> Result<()> {
        let _span = tracing::trace_span!("fence", window = self.serial).entered();
        let closes = !assert.has(Assert::NO_PRECEDE);
        let epoch = self.epochs.current.lock();
        epoch.check_not_posted("fence")?;
        if !closes || !matches!(epoch.access, Access::Fence { .. }) {
            epoch.check_no_access(if closes { "fence" } else { "assert no-precede" })?;
        }
        drop(epoch);
        self.count(Count::Epochs);
        self.reconcile(Mirror::publish);
        let control = &self.shared.control;
        let call = if assert.has(Assert::NO_SUCCEED) { Call::LastFence } else { Call::Fence };
        let opening =
            if closes { self.close_fence_epoch(call).map(|()| None) } else { control.open() };
        let access = match opening {
            Ok(opening) if !assert.has(Assert::NO_SUCCEED) => {
                Access::Fence { is_used: false, opening }
            }
            _ => Access::None,
        };
        let mut epoch = self.epochs.current.lock();
        self.enter(&mut epoch, access);
        let late_error = epoch.late_error.take();
        drop(epoch);
        self.reconcile(Mirror::refresh);
        opening.and(late_error.map_or(Ok(()), Err))
    }

    #[inline]
    fn close_fence_epoch(&self, call: Call) -> Result<()> {
        let control = &self.shared.control;
        if !self.spans_nodes {
            return self.finish_epoch().and_then(|()| control.barrier(call));
        }
        match self.await_late_targets(None).and_then(|()| self.flush_contexts()) {
            Ok(()) => control.barrier_behind_operations(call),
            Err(error) => self.finish_epoch().and(Err(error)),
        }
    }

    /// Opens this rank's memory to `origins`, each of which must call [`start`](Self::start) on it.
    /// No assertion makes it any cheaper.
    pub fn post(&self, origins: &[usize], _: Assert) -> Result<()> {
        let _span = tracing::trace_span!("post", window = self.serial).entered();
        self.check_health()?;
        self.check_distinct(origins)?;
        let mut epoch = self.epochs.current.lock();
        epoch.check_not_posted("post")?;
        if let Access::Fence { .. } = epoch.access {
            epoch.check_no_access("post")?;
            self.enter(&mut epoch, Access::None);
        }
        epoch.is_posted = true;
        origins.clone_into(&mut epoch.origins);
        epoch.posts = epoch.posts.wrapping_add(origins.len() as u32);
        drop(epoch);
        self.count(Count::Epochs);
        self.reconcile(Mirror::publish);
        origins.iter().try_for_each(|&origin| pscw::post(&self.shared.control, origin))
    }

    /// Opens an epoch on `targets`, and returns at once: operations on one that has not posted yet
    /// are held back. No assertion makes it any cheaper.
    pub fn start(&self, targets: &[usize], _: Assert) -> Result<()> {
        let _span = tracing::trace_span!("start", window = self.serial).entered();
        self.check_health()?;
        self.check_distinct(targets)?;
        let mut epoch = self.epochs.current.lock();
        epoch.check_no_access("start")?;
        self.count(Count::Epochs);
        self.enter(&mut epoch, Access::Start);
        epoch.members.extend(targets);
        for target in targets.iter().map(|&rank| &self.targets[rank]) {
            target.set_standing(&mut epoch, Standing::Started);
            let starts = target.starts.load(Ordering::Relaxed);
            target.starts.store(starts.wrapping_add(1), Ordering::Relaxed);
        }
        Ok(())
    }

    /// Closes the epoch of [`start`](Self::start), once every target has posted. This rank's
    /// operations are then complete here, and at each target when its [`wait`](Self::wait) returns.
    #[inline]
    pub fn complete(&self) -> Result<()> {
        self.complete_express().unwrap_or_else(|| self.complete_slowly())
    }

    /// If all memory is mapped and every target is in, only the signals are left.
    #[inline]
    fn complete_express(&self) -> Option<Result<()>> {
        let is_plain = self.is_plain() && !self.uses_links;
        let mut epoch = is_plain.then(|| self.epochs.current.lock_as_owner())??;
        if epoch.late_error.is_some() || epoch.members.iter().any(|&it| self.admitted(it).is_none())
        {
            return None;
        }
        let members = epoch.begin_closing(|access| access == Access::Start)?;
        publish(Scope::Remote);
        let signalled = members.iter().try_for_each(|&it| pscw::complete(&self.shared.control, it));
        self.finish_closing(&mut epoch, members);
        Some(signalled)
    }

    #[inline(never)]
    fn complete_slowly(&self) -> Result<()> {
        let _span = tracing::trace_span!("complete", window = self.serial).entered();
        let members = self.epochs.current.lock().begin_closing(|access| access == Access::Start);
        let members = members
            .ok_or_else(|| error!(Epoch, "cannot complete without start; call that first"))?;
        let control = &self.shared.control;
        let signalled =
            members.iter().try_for_each(|&rank| self.await_target(rank)).and_then(|()| {
                self.signal_behind_operations(&members, Scope::Local, |rank| {
                    pscw::complete(control, rank)
                })
            });
        let flushed = signalled
            .or_else(|error| self.engine.flush_every_context(Scope::Remote).and(Err(error)));
        let mut epoch = self.epochs.current.lock();
        self.finish_closing(&mut epoch, members);
        flushed.and(epoch.late_error.take().map_or(Ok(()), Err))
    }

    /// Waits until every origin of [`post`](Self::post) has completed, and closes that epoch.
    pub fn wait(&self) -> Result<()> {
        let _span = tracing::trace_span!("wait", window = self.serial).entered();
        let (control, posts) = (&self.shared.control, self.posts("wait")?);
        let what = || {
            let origins = self.epochs.current.lock().origins.clone();
            format!(
                "a complete from {}",
                name_ranks(origins.into_iter().map(|rank| control.peer(rank)))
            )
        };
        let is_completed = || pscw::is_completed(control, posts);
        if self.is_plain_node && !self.uses_links {
            look_out_for(is_completed);
        }
        control.engine().wait_for(what, || Ok(is_completed().then_some(())))?;
        self.close_exposure();
        Ok(())
    }

    /// Like [`wait`](Self::wait) if that would return at once. Otherwise it answers false.
    pub fn test(&self) -> Result<bool> {
        let posts = self.posts("test")?;
        self.engine.poll_in_passing()?;
        Ok(pscw::is_completed(&self.shared.control, posts).then(|| self.close_exposure()).is_some())
    }

    /// A barrier outside any epoch, by which all ranks begin or cease to use locks.
    pub(crate) fn switch_mode(&self, to_passive: bool) -> Result<()> {
        self.check_idle("switch between active and passive mode")?;
        self.reconcile(Mirror::publish);
        self.shared.control.barrier(if to_passive { Call::ToPassive } else { Call::ToActive })?;
        self.reconcile(Mirror::refresh);
        Ok(())
    }

    /// Completes this rank's operations on `ranks` as far as `scope`, and has `signal` add to a word
    /// of each, which takes effect after them. Where it can, the signal shares their frame.
    #[inline]
    pub(super) fn signal_behind_operations(
        &self,
        ranks: &[usize],
        scope: Scope,
        mut signal: impl FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        let flush = |scope| match ranks {
            &[rank] => self.flush_links(rank, scope).map(|()| publish(scope)),
            _ => self.flush_all_links(scope),
        };
        self.flush_contexts()?;
        let mut follows = self.spans_nodes;
        for &rank in ranks {
            follows = follows && self.shared.control.adds_follow_operations(rank)?;
        }
        if !follows {
            flush(Scope::Remote)?;
        }
        ranks.iter().try_for_each(|&rank| signal(rank))?;
        if follows { flush(scope) } else { Ok(()) }
    }

    fn posts(&self, action: &str) -> Result<u32> {
        let epoch = self.epochs.current.lock();
        let refusal = || error!(Epoch, "cannot {action} without post; call that first");
        epoch.is_posted.then_some(epoch.posts).ok_or_else(refusal)
    }

    fn close_exposure(&self) {
        self.epochs.current.lock().is_posted = false;
        self.reconcile(Mirror::refresh);
    }

    #[inline]
    fn check_distinct(&self, ranks: &[usize]) -> Result<()> {
        let is_sorted = ranks.is_sorted_by(|a, b| a < b);
        if is_sorted && ranks.last().is_none_or(|&last| last < self.targets.len()) {
            return Ok(());
        }
        self.check_unsorted(ranks)
    }

    #[inline(never)]
    fn check_unsorted(&self, ranks: &[usize]) -> Result<()> {
        ranks.iter().try_for_each(|&rank| self.target(rank).map(drop))?;
        // Neighbour lists are short, and then need no copy.
        let repeated = if ranks.len() <= 32 {
            (1..ranks.len()).find(|&at| ranks[..at].contains(&ranks[at])).map(|at| ranks[at])
        } else {
            let mut seen = std::collections::HashSet::new();
            ranks.iter().copied().find(|&rank| !seen.insert(rank))
        };
        repeated.map_or(Ok(()), |rank| {
            Err(error!(Argument, "rank {rank} is named twice; name it once"))
        })
    }
}
