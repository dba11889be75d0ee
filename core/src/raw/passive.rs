//! Epochs in which the target takes no part: locks.

use std::sync::atomic::Ordering;

use farside_sync::lock::{Held, Lock};

use super::epoch::{Access, Standing};
use super::flush::publish;
use super::mirror::Mirror;
use super::window::Target;
use super::{Assert, Window};
use crate::Result;
use crate::engine::Count;
use crate::error::error;
use crate::link::Scope;

/// Whom a lock keeps out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    /// Holders of an exclusive lock.
    Shared,
    /// Everyone.
    Exclusive,
}

impl Standing {
    #[inline(always)]
    pub(super) fn holding(held: Held) -> Self {
        match held {
            Held::Shared => Self::Shared,
            Held::Exclusive { is_last_ticket: false } => Self::Exclusive,
            Held::Exclusive { is_last_ticket: true } => Self::ExclusiveLast,
        }
    }
}

impl Target {
    #[inline(always)]
    pub(super) fn held(&self) -> Option<Held> {
        match self.standing() {
            Standing::Shared => Some(Held::Shared),
            Standing::Exclusive => Some(Held::Exclusive { is_last_ticket: false }),
            Standing::ExclusiveLast => Some(Held::Exclusive { is_last_ticket: true }),
            _ => None,
        }
    }
}

impl Window {
    /// Waits for `target`'s lock, which may be this rank's own, and opens an epoch on it. A rank
    /// may hold the locks of several targets, but each only once.
    #[inline]
    pub fn lock(&self, kind: LockKind, target: usize, assert: Assert) -> Result<()> {
        if !assert.has(Assert::NO_CHECK) && self.lock_express(kind, target).is_some() {
            return Ok(());
        }
        self.lock_slowly(kind, target, assert)
    }

    #[inline(never)]
    fn lock_slowly(&self, kind: LockKind, target: usize, assert: Assert) -> Result<()> {
        let _span = tracing::trace_span!("lock", window = self.serial, rank = target).entered();
        let entry = self.target(target)?;
        self.check_lockable(target)?;
        self.check_health()?;
        let mut epoch = self.epochs.current.lock();
        match epoch.access {
            Access::Locks(_) if entry.standing() != Standing::Outside => {
                return Err(error!(Epoch, "rank {target} is locked already; call unlock first"));
            }
            Access::Locks(count) => epoch.access = Access::Locks(count + 1),
            _ => {
                epoch.check_no_access("lock")?;
                self.enter(&mut epoch, Access::Locks(1));
            }
        }
        entry.set_standing(&mut epoch, Standing::Busy);
        drop(epoch);
        self.count(Count::Epochs);
        let lock = Lock::of(&self.shared.control, target);
        let standing = match kind {
            _ if assert.has(Assert::NO_CHECK) => {
                publish(Scope::Remote);
                Standing::Unchecked
            }
            LockKind::Shared => Standing::holding(lock.shared()?),
            LockKind::Exclusive => Standing::holding(lock.exclusive()?),
        };
        self.reconcile(Mirror::refresh);
        let mut epoch = self.epochs.current.lock();
        entry.set_standing(&mut epoch, standing);
        self.let_in(&mut epoch, entry);
        Ok(())
    }

    /// Completes this rank's operations on `target`, and releases its lock.
    #[inline]
    pub fn unlock(&self, target: usize) -> Result<()> {
        self.unlock_express(target).map_or_else(|| self.unlock_slowly(target), Ok)
    }

    #[inline(never)]
    fn unlock_slowly(&self, target: usize) -> Result<()> {
        let _span = tracing::trace_span!("unlock", window = self.serial, rank = target).entered();
        let entry = self.target(target)?;
        let mut epoch = self.epochs.current.lock();
        let (standing, held) = (entry.standing(), entry.held());
        if !matches!(epoch.access, Access::Locks(_))
            || matches!(standing, Standing::Outside | Standing::Busy)
        {
            return Err(error!(Epoch, "cannot unlock rank {target} without lock; call that first"));
        }
        entry.set_standing(&mut epoch, Standing::Busy);
        entry.gate.store(0, Ordering::Relaxed);
        drop(epoch);
        self.reconcile(Mirror::publish);
        let lock = Lock::of(&self.shared.control, target);
        let release = |_| held.map_or(Ok(()), |held| lock.release(held));
        let released = self.signal_behind_operations(&[target], Scope::Remote, release);
        let mut epoch = self.epochs.current.lock();
        entry.set_standing(&mut epoch, Standing::Outside);
        match epoch.access {
            Access::Locks(count @ 2..) => epoch.access = Access::Locks(count - 1),
            _ => self.enter(&mut epoch, Access::None),
        }
        drop(epoch);
        released.and_then(|()| self.shared.control.let_queue_drain(target))
    }

    /// Opens an epoch on all targets, under a shared lock on each. It takes the locks of this
    /// node's ranks now, and each other one when an operation first names its rank.
    pub fn lock_all(&self, assert: Assert) -> Result<()> {
        let _span = tracing::trace_span!("lock_all", window = self.serial).entered();
        self.check_health()?;
        self.neighbours.iter().try_for_each(|&rank| self.check_lockable(rank as usize))?;
        let takes_locks = !assert.has(Assert::NO_CHECK);
        let mut epoch = self.epochs.current.lock();
        epoch.check_no_access("call lock_all")?;
        self.enter(&mut epoch, Access::LockAll { takes_locks });
        drop(epoch);
        self.count(Count::Epochs);
        if takes_locks {
            self.neighbours.iter().try_for_each(|&rank| self.await_target(rank as usize))?;
        }
        publish(Scope::Remote);
        self.reconcile(Mirror::refresh);
        Ok(())
    }

    /// Completes this rank's operations, and closes the epoch of [`lock_all`](Self::lock_all).
    pub fn unlock_all(&self) -> Result<()> {
        let _span = tracing::trace_span!("unlock_all", window = self.serial).entered();
        let members = self
            .epochs
            .current
            .lock()
            .begin_closing(|access| matches!(access, Access::LockAll { .. }));
        let members = members.ok_or_else(|| {
            error!(Epoch, "cannot call unlock_all without lock_all; call that first")
        })?;
        self.reconcile(Mirror::publish);
        let release = |&rank: &usize| Lock::of(&self.shared.control, rank).release(Held::Shared);
        let flushed = self.flush_contexts().and_then(|()| self.flush_all_links(Scope::Remote));
        let released = flushed.and_then(|()| members.iter().try_for_each(release));
        self.finish_closing(&mut self.epochs.current.lock(), members);
        released
    }

    #[inline]
    pub(super) fn check_lockable(&self, rank: usize) -> Result<()> {
        if self.targets[rank].site.takes_locks {
            return Ok(());
        }
        Err(error!(Epoch, "rank {rank} gave the no_locks hint; drop that, or use fence or start"))
    }
}
