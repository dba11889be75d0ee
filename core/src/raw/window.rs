//! A window, and what it knows of each target.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use farside_providers::Remote;
use farside_providers::shm::Segment;

use super::epoch::Epoch;
use crate::engine::{Actor, Control, Count, Counts, Engine, Registration};
use crate::error::error;
use crate::group::Call;
use crate::link::{Link, Scope};
use crate::owner_lock::OwnerLock;
use crate::{Group, Result};

/// Memory that each rank of a group exposes to the others.
///
/// Threads may share a window. Dropping one does not wait: its memory stays until every rank has
/// dropped it and the group makes another. [`free`](Self::free) gives it back at once.
pub struct Window {
    pub(super) targets: Box<[Target]>,
    /// The number of the epoch that is open, or was last. Never zero.
    pub(super) gate: AtomicU32,
    /// The same, for the inlined paths. They count nothing, so while operations are being counted
    /// this is a number that no target has.
    pub(super) express_gate: AtomicU32,
    pub(super) counts: Option<Arc<Counts>>,
    pub(super) engine: Arc<Engine>,
    /// The engine's, one load nearer.
    pub(super) link: Arc<OwnerLock<Link>>,
    pub(super) actor: Actor,
    /// Whether any operation on this window can outlast its call.
    pub(super) uses_links: bool,
    pub(super) epoch: OwnerLock<Epoch>,
    pub(super) shared: Arc<Shared>,
    pub(super) group: Group,
    pub(super) serial: u64,
    pub(super) is_freed: bool,
}

/// The part of a window that other ranks reach, and that may therefore outlive it.
pub(super) struct Shared {
    pub(super) control: Control,
    /// Declared before the memory, so that it ends first.
    pub(super) _registration: Option<Registration>,
    pub(super) _segment: Segment,
}

/// All that an operation needs to know of its target, on one cache line.
pub(super) struct Target {
    /// The window's gate, once this target has been let into the present epoch.
    pub(super) gate: AtomicU32,
    pub(super) unit_bytes: u32,
    pub(super) bytes: usize,
    /// Null unless its memory is mapped here.
    pub(super) mapped: *mut u8,
    pub(super) remote: Remote,
    pub(super) peer: u32,
}

// SAFETY: the pointer leads to memory that the window keeps mapped, and that is shared anyway.
unsafe impl Send for Target {}
// SAFETY: as above.
unsafe impl Sync for Target {}

impl Target {
    /// The offset in bytes of an access that lies inside the target's memory.
    #[inline(always)]
    pub(super) fn offset_of(&self, displacement: usize, bytes: usize) -> Option<usize> {
        let offset = displacement.checked_mul(self.unit_bytes as usize)?;
        (offset.checked_add(bytes)? <= self.bytes).then_some(offset)
    }
}

impl Window {
    /// The group that the window was made on.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// The start of this rank's memory, aligned to at least 16 bytes.
    pub fn base(&self) -> *mut u8 {
        self.targets[self.group.rank()].mapped
    }

    /// How many bytes `target` exposes.
    pub fn bytes(&self, target: usize) -> Result<usize> {
        Ok(self.target(target)?.bytes)
    }

    /// Gives the window's memory back. Collective, and outside any epoch with operations.
    pub fn free(mut self) -> Result<()> {
        let _span = tracing::debug_span!("free", window = self.serial).entered();
        self.check_idle("free the window")?;
        self.engine.flush_all(Scope::Remote)?;
        self.shared.control.barrier(Call::Free)?;
        self.is_freed = true;
        Ok(())
    }

    #[inline]
    pub(super) fn target(&self, rank: usize) -> Result<&Target> {
        self.targets.get(rank).ok_or_else(|| {
            let last = self.targets.len() - 1;
            error!(Rank, "there is no rank {rank} in this window; use 0 to {last}")
        })
    }

    /// The target, if it has been let into the epoch that is open.
    #[inline(always)]
    pub(super) fn admitted(&self, rank: usize) -> Option<&Target> {
        self.admitted_by(&self.gate, rank)
    }

    /// The same, unless operations are being counted.
    #[inline(always)]
    pub(super) fn admitted_express(&self, rank: usize) -> Option<&Target> {
        self.admitted_by(&self.express_gate, rank)
    }

    #[inline(always)]
    fn admitted_by(&self, gate: &AtomicU32, rank: usize) -> Option<&Target> {
        let gate = gate.load(Ordering::Relaxed);
        // Acquire pairs with the Release store in `admit`, by a thread that took the lock for us.
        self.targets.get(rank).filter(|target| target.gate.load(Ordering::Acquire) == gate)
    }

    #[inline(always)]
    pub(super) fn count(&self, count: Count) {
        if let Some(counts) = &self.counts {
            counts.add(count);
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if self.is_freed {
            return;
        }
        let is_quiet = self.abandon_epoch().and_then(|()| self.engine.flush_all(Scope::Remote));
        if is_quiet.is_ok() && !self.shared.control.is_broken() {
            self.group.bury(self.serial, self.shared.clone());
        } else {
            // Nobody can tell when the other ranks are done with it.
            std::mem::forget(self.shared.clone());
        }
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("group", &self.group).finish_non_exhaustive()
    }
}
