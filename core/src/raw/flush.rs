//! Completing operations without closing their epoch.

use std::sync::atomic::{Ordering, fence};

use super::Window;
use crate::Result;
use crate::engine::{Count, Lane};
use crate::link::Scope;

impl Window {
    /// Completes this rank's operations on `target`. Afterwards any access by anyone sees them.
    #[inline]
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
        let Some(target) = self.admitted(rank) else { return self.complete_untouched(rank) };
        self.count(Count::Flushes);
        if self.uses_links {
            match scope {
                Scope::Remote => self.flush_link(target.peer as usize),
                Scope::Local => self.flush_link_locally(target.peer as usize),
            }?;
        }
        publish(scope);
        Ok(())
    }

    #[inline(never)]
    fn flush_link(&self, peer: usize) -> Result<()> {
        self.engine.flush(Lane::Network, peer, Scope::Remote)
    }

    #[inline(never)]
    fn flush_link_locally(&self, peer: usize) -> Result<()> {
        self.engine.flush(Lane::Network, peer, Scope::Local)
    }

    #[cold]
    fn complete_untouched(&self, rank: usize) -> Result<()> {
        self.target(rank)?;
        self.check_open()?;
        self.count(Count::Flushes);
        publish(Scope::Remote);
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
