//! Which epoch is open on a window.
//!
//! Opening or closing one changes the window's gate, which shuts every target out at once. A
//! target is let in again, with whatever that takes, by the first operation that names it.
//!
//! No thread waits, or uses a link, while it holds the epoch's lock.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};

use bytemuck::Contiguous;
use farside_sync::fence::Opening;

use super::Window;
use super::held_back::HeldBack;
use super::window::Target;
use crate::engine::Obligation;
use crate::error::error;
use crate::link::Scope;
use crate::owner_lock::OwnerLock;
use crate::{Error, Result};

/// This rank's epoch as an origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Access {
    #[default]
    None,
    /// Until an operation uses it, another kind of epoch may take its place.
    Fence {
        is_used: bool,
        /// Set if targets may not have arrived yet.
        opening: Option<Opening>,
    },
    Start,
    /// On this many targets, one by one.
    Locks(usize),
    LockAll {
        takes_locks: bool,
    },
}

/// A target's part in the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Contiguous)]
#[repr(u8)]
pub(super) enum Standing {
    Outside,
    /// A thread is taking its lock, or sending what was held back. Others wait for that.
    Busy,
    /// `start` named it.
    Started,
    /// Operations for it are being held back.
    Late,
    Shared,
    Exclusive,
    /// Exclusive, with the last ticket before the numbers start again.
    ExclusiveLast,
    /// Locked without taking its lock.
    Unchecked,
}

/// What a window and its contexts know of its epochs. Inside a passive one, they only read it.
#[repr(align(128))]
pub(super) struct Epochs {
    /// The number of the epoch that is open, or was last. Never zero.
    pub(super) gate: AtomicU32,
    /// Whether the epoch is one of locks, in which nothing is held back.
    pub(super) is_passive: AtomicBool,
    /// Whether operations are likelier to be completed by an unlock or a complete than by a flush.
    pub(super) expects_release: AtomicBool,
    /// Whether `order` has been called in this epoch, and so will be again.
    pub(super) expects_order: AtomicBool,
    /// How many contexts the window has.
    pub(super) contexts: AtomicUsize,
    pub(super) current: OwnerLock<Epoch>,
}

impl Default for Epochs {
    fn default() -> Self {
        let (is_passive, expects_release, expects_order, contexts) = Default::default();
        let (gate, current) = (1.into(), OwnerLock::new(Epoch::default()));
        Self { gate, is_passive, expects_release, expects_order, contexts, current }
    }
}

impl Obligation for Epochs {
    fn due(&self) -> Option<&'static str> {
        match self.current.lock().access {
            Access::Locks(_) => Some("unlock"),
            Access::Start => Some("complete"),
            // Runtimes keep `lock_all` open for life.
            Access::None | Access::Fence { .. } | Access::LockAll { .. } => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Epoch {
    pub(super) access: Access,
    /// The targets that `start` named, or whose locks `lock_all` holds.
    pub(super) members: Vec<usize>,
    pub(super) held_back: VecDeque<HeldBack>,
    /// What an operation met that had been held back, for the next flush to report.
    pub(super) late_error: Option<Error>,
    /// How many operations with a sequel have had a late target.
    pub(super) operations: u64,
    /// Those of them whose data was refused, and whose sequel has yet to be dropped.
    pub(super) refused: BTreeSet<u64>,
    /// How many threads are sending what was held back.
    pub(super) senders: usize,
    /// Whether a thread is closing the access epoch, which no second one may then do.
    is_closing: bool,
    pub(super) is_posted: bool,
    /// The origins of the last post.
    pub(super) origins: Vec<usize>,
    /// How many origins this rank has ever posted to.
    pub(super) posts: u32,
}

impl Epoch {
    /// An error unless an access epoch may begin.
    pub(super) fn check_no_access(&self, action: &str) -> Result<()> {
        let cure = match self.access {
            Access::None | Access::Fence { is_used: false, .. } => return Ok(()),
            Access::Fence { .. } => "a fence epoch; close it with a fence",
            Access::Start => "an epoch of start; call complete",
            Access::Locks(_) => "a lock epoch; call unlock",
            Access::LockAll { .. } => "lock_all; call unlock_all",
        };
        Err(error!(Epoch, "cannot {action} inside {cure} first"))
    }

    /// Takes the members, if the access epoch is of that kind and no other thread is closing it.
    pub(super) fn begin_closing(&mut self, is_kind: fn(Access) -> bool) -> Option<Vec<usize>> {
        let is_ours = is_kind(self.access) && !std::mem::replace(&mut self.is_closing, true);
        is_ours.then(|| std::mem::take(&mut self.members))
    }

    pub(super) fn check_not_posted(&self, action: &str) -> Result<()> {
        if self.is_posted {
            return Err(error!(Epoch, "cannot {action} after post; call wait first"));
        }
        Ok(())
    }
}

impl Target {
    #[inline(always)]
    pub(super) fn standing(&self) -> Standing {
        // Acquire pairs with the Release store in `set_standing`, which stores nothing else.
        Standing::from_integer(self.standing.load(Ordering::Acquire)).unwrap_or(Standing::Busy)
    }

    #[inline(always)]
    pub(super) fn set_standing(&self, _: &mut Epoch, standing: Standing) {
        // Release pairs with the Acquire load in `standing`: once a target is no longer busy, what
        // was held back for it has been sent.
        self.standing.store(standing as u8, Ordering::Release);
    }
}

impl Window {
    /// Replaces the access epoch, and shuts every target out.
    #[inline]
    pub(super) fn enter(&self, epoch: &mut Epoch, access: Access) {
        (epoch.access, epoch.is_closing) = (access, false);
        let expects_release = matches!(access, Access::Locks(_) | Access::Start);
        self.epochs.expects_release.store(expects_release, Ordering::Relaxed);
        self.epochs.expects_order.store(false, Ordering::Relaxed);
        let is_passive = matches!(access, Access::Locks(_) | Access::LockAll { .. });
        self.epochs.is_passive.store(is_passive, Ordering::Relaxed);
        let mut gate = self.epochs.gate.load(Ordering::Relaxed) + 1;
        if gate == u32::MAX {
            self.targets.iter().for_each(|target| target.gate.store(0, Ordering::Relaxed));
            gate = 1;
        }
        self.epochs.gate.store(gate, Ordering::Relaxed);
    }

    /// Ends the access epoch, and keeps its list of members for the next one to fill.
    pub(super) fn finish_closing(&self, epoch: &mut Epoch, mut members: Vec<usize>) {
        members
            .drain(..)
            .for_each(|rank| self.targets[rank].set_standing(epoch, Standing::Outside));
        epoch.members = members;
        self.enter(epoch, Access::None);
    }

    #[inline]
    pub(super) fn let_in(&self, _: &mut Epoch, target: &Target) {
        // Release pairs with the Acquire load in `admitted`.
        target.gate.store(self.epochs.gate.load(Ordering::Relaxed), Ordering::Release);
    }

    pub(super) fn check_idle(&self, action: &str) -> Result<()> {
        let epoch = self.epochs.current.lock();
        epoch.check_no_access(action).and_then(|()| epoch.check_not_posted(action))
    }

    /// Closes a fence epoch that every rank is known to have opened, and this one has not used.
    pub(super) fn skip_unused_fence(&self) {
        let mut epoch = self.epochs.current.lock();
        if epoch.access == (Access::Fence { is_used: false, opening: None }) {
            self.enter(&mut epoch, Access::None);
        }
    }

    /// Ends every loan and gives up every lock, without waiting for any rank to make a call. If an
    /// epoch is open that other ranks must close together with this one, the window breaks.
    pub(crate) fn abandon(&self) {
        let mut epoch = self.epochs.current.lock();
        let access = epoch.access;
        if matches!(access, Access::Start | Access::Fence { .. }) || epoch.is_posted {
            self.shared.control.set_broken();
            epoch.is_posted = false;
            self.enter(&mut epoch, Access::None);
        }
        drop(epoch);
        self.drop_held_back();
        // These fail only with the job, which ends the loans too.
        let _ = self.flush_contexts();
        let _ = self.engine.flush_all(Scope::Remote);
        match access {
            Access::LockAll { .. } => _ = self.unlock_all(),
            Access::Locks(_) => (0..self.targets.len()).for_each(|rank| _ = self.unlock(rank)),
            _ => return,
        }
        let _ = self.engine.flush_all(Scope::Remote);
    }
}

#[cold]
pub(super) fn no_epoch(rank: Option<usize>) -> Error {
    let target = rank.map_or("this window".into(), |rank| format!("rank {rank}"));
    error!(Epoch, "no epoch is open on {target}; call fence, start, lock or lock_all first")
}
