//! What an operation leaves to be done at its target, now or once that has opened its epoch.

use std::sync::Arc;

use crate::data::{Fragment, Operation};
use crate::plan::Flags;
use crate::worker::{Behind, SMALL_BYTES, Worker};

/// What a put does to a 64-bit word at its target, once its data is there.
///
/// One origin's signals to a word take effect in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// Stores this value. It is never seen in part, but it is a put: no other origin may be
    /// updating the word meanwhile.
    Set(u64),
    /// Adds this value, wrapping around. It is an accumulate, and as atomic as any.
    Add(u64),
}

/// What follows data to its target, and must not overtake it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Notification {
    /// Raises a counter that the target has.
    Counter(usize, Behind),
    /// Updates the word at this offset, behind a put.
    Signal(usize, Signal),
}

impl Notification {
    pub(super) fn counter(index: usize, behind: Operation) -> Self {
        Self::Counter(index, if behind == Operation::Put { Behind::Writes } else { Behind::All })
    }
}

pub(super) enum Work {
    /// With a copy of the origin's blocks, if they are few enough to have been promised back at once.
    Fragment(Fragment, Flags, Option<[u8; SMALL_BYTES]>),
    Notification(Notification),
    Order,
}

/// Work that waits for a late target.
pub(super) struct Deferred {
    pub(super) rank: usize,
    pub(super) work: Work,
    /// What ties a notification to its fragments, or zero.
    pub(super) operation: u64,
    /// Whose flush must cover it.
    pub(super) worker: Arc<Worker>,
    /// The number of the context that issued it, or zero.
    pub(super) context: usize,
}

// SAFETY: a fragment's buffers are borrowed by the window, not by a thread.
unsafe impl Send for Deferred {}
