//! All that an operation needs to know of its target.

use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};

use bytemuck::Contiguous;
use farside_sync::lock::Held;

use crate::message::TargetRegion;
use crate::plan::Path;

pub(super) struct Target {
    /// Empty in a dynamic window.
    pub(super) region: TargetRegion,
    pub(super) path: Path,
    /// Its [`TargetState`].
    state: AtomicU8,
    /// The number of the epoch that it was last let into.
    pub(super) epoch: AtomicU32,
    pub(super) unit_bytes: u32,
    /// How many epochs this rank has started on it.
    pub(super) starts: AtomicU32,
}

// Beside this, a window has a block offset and a word of posts for each peer.
const _: () = assert!(size_of::<Target>() + size_of::<u32>() + size_of::<u64>() <= 64);

/// A target's part in the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Contiguous)]
#[repr(u8)]
pub(super) enum TargetState {
    Outside,
    /// A thread is taking its lock, or sending what was deferred. Others wait for that.
    Busy,
    /// `start` named it.
    Started,
    /// It has not opened its side, and operations for it are being deferred.
    Late,
    Shared,
    Exclusive,
    /// Exclusive, with the last ticket before the numbers start again.
    ExclusiveLast,
    /// Locked without taking its lock.
    Unchecked,
}

impl TargetState {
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
    pub(super) fn new(region: TargetRegion, path: Path, unit_bytes: u32) -> Self {
        let state = (TargetState::Outside as u8).into();
        Self { region, path, state, epoch: 0.into(), unit_bytes, starts: 0.into() }
    }

    /// Its rank in the world.
    #[inline(always)]
    pub(super) fn peer(&self) -> usize {
        self.region.peer()
    }

    /// The offset in bytes of an access that lies inside the target's memory.
    #[inline(always)]
    pub(super) fn offset_of(&self, displacement: usize, bytes: usize) -> Option<usize> {
        let offset = displacement.checked_mul(self.unit_bytes as usize)?;
        (offset.checked_add(bytes)? <= self.region.bytes).then_some(offset)
    }

    #[inline(always)]
    pub(super) fn state(&self) -> TargetState {
        // Acquire pairs with the Release store in `set_state`, which stores nothing else.
        TargetState::from_integer(self.state.load(Ordering::Acquire)).unwrap_or(TargetState::Busy)
    }

    /// Only under the epoch's lock.
    #[inline(always)]
    pub(super) fn set_state(&self, state: TargetState) {
        // Release pairs with the Acquire load in `state`: once a target is no longer busy, what was
        // deferred for it has been sent.
        self.state.store(state as u8, Ordering::Release);
    }

    #[inline(always)]
    pub(super) fn held(&self) -> Option<Held> {
        match self.state() {
            TargetState::Shared => Some(Held::Shared),
            TargetState::Exclusive => Some(Held::Exclusive { is_last_ticket: false }),
            TargetState::ExclusiveLast => Some(Held::Exclusive { is_last_ticket: true }),
            _ => None,
        }
    }
}
