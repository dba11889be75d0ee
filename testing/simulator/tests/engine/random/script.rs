//! The steps that a rank's script is made of.

use farside::raw::{Assert, Element};
use farside::{LockKind, Op};

/// An origin of up to this size is copied before its call returns.
pub(crate) const SMALL_BYTES: usize = 64;

/// How far a call completes operations.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Local,
    Remote,
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    /// What follows belongs to the epoch with this number, which all ranks share.
    Epoch(usize),
    /// Serves others for so many ticks, as the background thread would.
    Pause(u64),
    /// The same, until every other rank has gone as far as it can without this one's epoch.
    Lag,
    /// The same, until all that this rank has issued has arrived.
    Compute,
    /// From here to `Unseal`, no origin may touch this rank's memory.
    Seal,
    Unseal,
    /// Loads what was written here up to the present epoch.
    Load,
    /// Waits until each origin's counter and signal here have come this far.
    Watch(Vec<[u64; 2]>),
    Barrier,
    Fence(Assert),
    Post(Vec<usize>),
    Start(Vec<usize>),
    Complete,
    Wait,
    /// Like `Wait`, by repeated tests.
    Test,
    Lock(LockKind, usize),
    Unlock(usize),
    LockAll(Assert),
    UnlockAll,
    FlushAll,
    FlushLocalAll,
    OrderAll,
    Attach,
    Detach,
    Refused(usize, Misuse),
    On(usize, Access),
}

/// A step that has one target.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Access {
    /// Raises the version of a slot.
    Write(usize, Way),
    Get(usize),
    /// Updates `count` elements of a row.
    Row {
        row: usize,
        first: usize,
        count: usize,
        change: Change,
        fetches: bool,
    },
    Cell {
        cell: usize,
        change: Change,
        fetches: bool,
    },
    /// Gets the guarded word, and puts it back higher if the lock is exclusive.
    Guarded(LockKind),
    Flush,
    FlushLocal,
    Request,
    Order,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Way {
    Put {
        notifies: bool,
    },
    PutSignal {
        adds: bool,
    },
    /// By `Replace` or `Sum`.
    Accumulate {
        element: Element,
        op: Op,
        notifies: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Op(Op),
    CompareSwap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Misuse {
    NoSuchRank,
    PastTheEnd,
    NoEpoch,
    Detached,
}
