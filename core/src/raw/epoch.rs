//! Epochs: when a window may be accessed.
//!
//! Opening or closing one changes the window's gate, which shuts every target out at once. A
//! target is let in again, with whatever that takes, by the first operation that names it.

use std::sync::atomic::{Ordering, fence};

use farside_sync::lock::{Held, Lock};

use super::window::Target;
use super::{Assert, Window};
use crate::Result;
use crate::engine::Count;
use crate::error::error;
use crate::group::Call;
use crate::link::Scope;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Access {
    #[default]
    None,
    /// Until an operation uses it, another kind of epoch may take its place.
    Fence {
        is_used: bool,
    },
    LockAll {
        takes_locks: bool,
    },
}

#[derive(Default)]
pub(super) struct Epoch {
    access: Access,
    /// The targets whose locks are held, or being taken.
    locked: Vec<usize>,
}

impl Window {
    /// Completes this rank's operations, waits for every rank to do the same, and opens an epoch
    /// on all targets unless [`Assert::NO_SUCCEED`] says otherwise. Collective.
    pub fn fence(&self, assert: Assert) -> Result<()> {
        let _span = tracing::trace_span!("fence", window = self.serial).entered();
        if let Access::LockAll { .. } = self.epoch.lock().access {
            return Err(error!(Epoch, "cannot fence inside lock_all; call unlock_all first"));
        }
        self.count(Count::Epochs);
        self.complete_all(Scope::Remote)?;
        self.shared.control.barrier(Call::Fence)?;
        let succeeds = !assert.has(Assert::NO_SUCCEED);
        let access = if succeeds { Access::Fence { is_used: false } } else { Access::None };
        self.enter(&mut self.epoch.lock(), access);
        Ok(())
    }

    /// Opens an epoch on all targets, under a shared lock on each. It takes the locks of this
    /// node's ranks now, and each other one when an operation first names its rank.
    pub fn lock_all(&self, assert: Assert) -> Result<()> {
        let _span = tracing::trace_span!("lock_all", window = self.serial).entered();
        self.check_idle("call lock_all")?;
        self.count(Count::Epochs);
        let takes_locks = !assert.has(Assert::NO_CHECK);
        self.enter(&mut self.epoch.lock(), Access::LockAll { takes_locks });
        for (rank, target) in self.targets.iter().enumerate() {
            if !target.mapped.is_null() {
                self.admit(rank)?;
            }
        }
        fence(Ordering::SeqCst);
        Ok(())
    }

    /// Completes this rank's operations, and closes the epoch of [`lock_all`](Self::lock_all).
    pub fn unlock_all(&self) -> Result<()> {
        let _span = tracing::trace_span!("unlock_all", window = self.serial).entered();
        if !matches!(self.epoch.lock().access, Access::LockAll { .. }) {
            return Err(error!(Epoch, "cannot call unlock_all without lock_all; call that first"));
        }
        self.complete_all(Scope::Remote)?;
        let mut epoch = self.epoch.lock();
        self.enter(&mut epoch, Access::None);
        let release = |rank| Lock::of(&self.shared.control, rank).release(Held::Shared);
        epoch.locked.drain(..).try_for_each(release)
    }

    fn enter(&self, epoch: &mut Epoch, access: Access) {
        epoch.access = access;
        let mut gate = self.gate.load(Ordering::Relaxed) + 1;
        if gate == u32::MAX {
            self.targets.iter().for_each(|target| target.gate.store(0, Ordering::Relaxed));
            gate = 1;
        }
        self.gate.store(gate, Ordering::Relaxed);
        if self.counts.is_none() {
            self.express_gate.store(gate, Ordering::Relaxed);
        }
    }

    /// Lets a target into the epoch that is open.
    #[cold]
    pub(super) fn admit(&self, rank: usize) -> Result<&Target> {
        let target = self.target(rank)?;
        let mut epoch = self.epoch.lock();
        if self.admitted(rank).is_some() {
            return Ok(target);
        }
        match epoch.access {
            Access::None => return Err(no_epoch()),
            Access::Fence { .. } => epoch.access = Access::Fence { is_used: true },
            Access::LockAll { takes_locks: false } => {}
            Access::LockAll { takes_locks: true } => {
                let _ = Lock::of(&self.shared.control, rank).shared()?;
                epoch.locked.push(rank);
            }
        }
        // Release pairs with the Acquire load in `admitted`.
        target.gate.store(self.gate.load(Ordering::Relaxed), Ordering::Release);
        Ok(target)
    }

    pub(super) fn check_open(&self) -> Result<()> {
        if self.epoch.lock().access == Access::None { Err(no_epoch()) } else { Ok(()) }
    }

    pub(super) fn check_idle(&self, action: &str) -> Result<()> {
        match self.epoch.lock().access {
            Access::None | Access::Fence { is_used: false } => Ok(()),
            Access::Fence { is_used: true } => {
                Err(error!(Epoch, "cannot {action} inside a fence epoch; close it with a fence"))
            }
            Access::LockAll { .. } => {
                Err(error!(Epoch, "cannot {action} inside lock_all; call unlock_all first"))
            }
        }
    }

    /// Gives up what other ranks could be waiting for, without waiting for them.
    pub(super) fn abandon_epoch(&self) -> Result<()> {
        let access = self.epoch.lock().access;
        if let Access::LockAll { .. } = access { self.unlock_all() } else { Ok(()) }
    }
}

#[cold]
fn no_epoch() -> crate::Error {
    error!(Epoch, "no epoch is open on this window; call fence or lock_all first")
}
