//! Points in the traffic to a peer, by which flushes and ordering are decided.

use farside_providers::Ticket;

/// How far operations must have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// The origin's buffers are free, and hold what was fetched.
    Buffers,
    /// That, and no later access of this origin's to the same bytes overtakes them.
    Local,
    /// Their data is visible to anyone.
    Remote,
}

/// A position in each of the three streams to one peer. Zero is reached from the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FlushPoint {
    /// Among the transport's own writes, reads and atomics.
    pub(super) ticket: Ticket,
    /// Among the frames that hold requests.
    pub(super) frame: u64,
    /// Among the atomic updates that may take further tickets.
    pub(super) update: u64,
}

impl FlushPoint {
    #[inline]
    pub(super) fn max(self, other: Self) -> Self {
        self.zip(other, u64::max)
    }

    #[inline]
    pub(super) fn min(self, other: Self) -> Self {
        self.zip(other, u64::min)
    }

    #[inline(always)]
    fn zip(self, other: Self, pick: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            ticket: pick(self.ticket, other.ticket),
            frame: pick(self.frame, other.frame),
            update: pick(self.update, other.update),
        }
    }
}

/// How an operation travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Via {
    Write,
    Read,
    Atomic,
    Frame,
}

/// Which earlier operations a notification must stay behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Behind {
    Writes,
    /// Reads and atomics too.
    All,
}
