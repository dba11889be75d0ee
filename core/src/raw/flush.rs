//! Completing operations without closing their epoch.

use std::sync::atomic::{Ordering, fence};

use super::Window;
use crate::Result;
use crate::engine::{Count, Lane};
use crate::link::Scope;

impl Window {
    /// Completes this rank's operations on `target`. Afterwards any access by anyone sees them.
    #[inline(always)]
    pub fn flush(&self, target: usize) -> Result<()> {
        self.complete(target, Scope::Remote)
    }

    /// Waits until the buffers of this rank's operations on `target` are free, and hold what was
    /// fetched.
    #[inline]
    pub fn flush_local(&self, target: usize) -> Result<()> {
        self.complete(target, Scope::Local)
    }

    /// Like [`flush`](Self::flush), for every target.
    pub fn flush_all(&self) -> Result<()> {
        self.check_open()?;
        self.count(Count::Flushes);
        self.complete_all(Scope::Remote)
    }

    /// Like [`flush_local`](Self::flush_local), for every target.
    pub fn flush_local_all(&self) -> Result<()> {
        self.check_open()?;
        self.count(Count::Flushes);
        self.complete_all(Scope::Local)
    }

    #[inline(always)]
    fn complete(&self, rank: usize, scope: Scope) -> Result<()> {
        let is_complete = self.admitted_express(rank).is_some_and(|target| {
            // SAFETY: a target is a rank of the job.
            !self.uses_links || unsafe { self.link.flush_express(target.peer as usize) }
        });
        if !is_complete {
            self.complete_slowly(rank, scope)?;
        }
        publish(scope);
        Ok(())
    }

    #[inline(never)]
    fn complete_slowly(&self, rank: usize, scope: Scope) -> Result<()> {
        let target = self.target(rank)?;
        if self.admitted(rank).is_none() {
            self.check_open()?;
        } else if self.uses_links {
            self.engine.flush(Lane::Network, target.peer as usize, scope)?;
        }
        self.count(Count::Flushes);
        Ok(())
    }

    pub(super) fn complete_all(&self, scope: Scope) -> Result<()> {
        if self.uses_links {
            self.engine.flush_all(scope)?;
        }
        publish(scope);
        Ok(())
    }
}

#[inline(always)]
fn publish(scope: Scope) {
    match scope {
        // Pairs with the same fence at other origins: of two that each put, flush and get, at
        // least one sees the other's put.
        Scope::Remote => fence(Ordering::SeqCst),
        // Pairs with the fence of the flush whose data was fetched: later gets see no older data.
        Scope::Local => fence(Ordering::Acquire),
    }
}
