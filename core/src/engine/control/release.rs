//! Releasing a window or group once every member has dropped it, with no call by any of them.
//!
//! The members form a binomial tree along the barrier's connections. Each tells its parent once it
//! and all its children have dropped. When that reaches member 0, the word to release goes back down.
//! So no record names a block that has been released.
//!
//! Releasing waits for registrations to end, which no poll may do. A thread of its own does it,
//! which sleeps otherwise and is started by the first drop that has to wait for another rank.

use std::any::Any;
use std::cell::Cell;
use std::ops::Deref;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Control;
use crate::Result;
use crate::agent::wire::{Record, kind};
use crate::bootstrap::Bootstrap;
use crate::engine::Engine;
use crate::engine::progress::spawn;

/// A rank, and what it calls the window or group.
type Member = (usize, u32);

#[derive(Default)]
pub(in crate::engine) struct Releases {
    /// By name. A child may report before this rank has dropped.
    pending: Mutex<FxHashMap<u32, Pending>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
struct Pending {
    /// How many have dropped, of this rank and its children.
    reports: usize,
    parent: Option<Member>,
    children: Vec<Member>,
    remains: Option<Box<dyn Any + Send>>,
}

thread_local! {
    static IS_RELEASER: Cell<bool> = const { Cell::new(false) };
}

/// The bootstrap, whose idle hook is for the program's threads alone.
pub(in crate::engine) struct Runtime(pub(in crate::engine) Arc<dyn Bootstrap>);

impl Runtime {
    pub(in crate::engine) fn idle(&self) {
        if !IS_RELEASER.get() {
            self.0.idle();
        }
    }
}

impl Deref for Runtime {
    type Target = dyn Bootstrap;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl Control {
    /// Drops `remains`, which keep this block, once every member has called this. It does not wait.
    pub(crate) fn release_once_dropped(&self, remains: Box<dyn Any + Send>) {
        let (engine, rank, name) = (self.engine(), self.rank, self.name());
        let member = |member| (self.peer(member), self.name_at(member));
        let below = (0..usize::BITS - 1).map(|round| 1 << round).filter(|&step| step > rank);
        let children = below.map(|step| rank + step).take_while(|&it| it < self.peers.len());
        let mut all = engine.releases.pending.lock();
        let pending = all.entry(name).or_default();
        pending.parent = rank.checked_ilog2().map(|round| member(rank - (1 << round)));
        pending.children = children.map(member).collect();
        pending.remains = Some(remains);
        drop(all);
        engine.agent.drops.note(name, kind::DROPPED);
        // A failure of the job reaches the program through its next wait. Without the threads, the
        // release comes with this rank's next drop, or when the group makes something new.
        let _ = engine.release_dropped();
        if engine.releases.pending.lock().contains_key(&name) {
            let _ = engine.release_in_background();
        }
    }
}

impl Engine {
    /// Passes on the news of drops, and releases what every member has dropped.
    pub(crate) fn release_dropped(&self) -> Result<()> {
        loop {
            // Held while the news is passed on, so that it keeps its order.
            let mut all = self.releases.pending.lock();
            let Some((name, news)) = self.agent.drops.take() else { return Ok(()) };
            let pending = all.entry(name).or_default();
            pending.reports += 1;
            if pending.remains.is_none() || pending.reports <= pending.children.len() {
                continue;
            }
            if let Some(parent) = pending.parent.filter(|_| news == kind::DROPPED) {
                self.pass_on(parent, kind::DROPPED)?;
                continue;
            }
            pending.children.iter().try_for_each(|&child| self.pass_on(child, kind::RELEASE))?;
            let released = all.remove(&name);
            drop(all);
            drop(released);
        }
    }

    /// Leaves the record to the background thread if the peer cannot take it at once.
    fn pass_on(&self, (peer, name): Member, kind: u8) -> Result<()> {
        let has_left = self.attempt(self.lane_to(peer), |link| {
            link.notify(peer, Record::new(kind, name, 0, 0), &[], false);
            link.dispatch(peer).map(Some)
        })?;
        if has_left == Some(false) {
            self.agent.ring();
        }
        Ok(())
    }

    fn release_in_background(self: &Arc<Self>) -> Result<()> {
        // A simulated rank has no second thread.
        #[cfg(test)]
        if farside_providers::sim::running_rank().is_some() {
            return Ok(());
        }
        self.check_health()?;
        self.serve_in_background()?;
        let (mut thread, engine) = (self.releases.thread.lock(), self.clone());
        if thread.is_none() {
            *thread = Some(spawn("farside-release", move || {
                IS_RELEASER.set(true);
                while engine.agent.drops.wait() && engine.release_dropped().is_ok() {}
            })?);
        }
        Ok(())
    }

    /// From here on, what has been dropped stays.
    pub(crate) fn stop_releasing(&self) {
        self.agent.drops.close();
        let thread = self.releases.thread.lock().take();
        thread.map(JoinHandle::join);
        let pending = std::mem::take(&mut *self.releases.pending.lock());
        crate::leak::keep_for_ever(pending);
    }
}
