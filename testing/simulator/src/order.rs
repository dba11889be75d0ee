//! Keeps the order that the capabilities promise on one connection, and no more.

use crate::operation::Action;
use farside_providers::Capabilities;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Write,
    Read,
    Atomic,
    Frame,
    Fence,
}

impl Kind {
    pub(super) fn of(action: &Action) -> Self {
        match action {
            Action::WriteInline(_) | Action::Write(_) => Self::Write,
            Action::Read(_) => Self::Read,
            Action::Atomic(..) => Self::Atomic,
            Action::Fence => Self::Fence,
        }
    }
}

/// For each kind of message, the tick at which its latest arrives.
#[derive(Default)]
pub(super) struct Order([u64; 5]);

impl Order {
    pub(super) fn last_fence(&self) -> u64 {
        self.0[Kind::Fence as usize]
    }

    /// Delays an arrival at `tick` until all that it must follow have arrived.
    pub(super) fn place(&mut self, kind: Kind, tick: u64, promises: &Capabilities) -> u64 {
        use Kind::*;
        let follows = |earlier: &Kind| match (*earlier, kind) {
            (Frame, Frame) | (Read | Atomic, Fence) | (Fence, _) => true,
            (Write, Atomic | Frame) => promises.order() == farside_providers::Order::Connected,
            _ => false,
        };
        let earlier = [Write, Read, Atomic, Frame, Fence].into_iter().filter(follows);
        let tick = earlier.map(|earlier| self.0[earlier as usize]).fold(tick, u64::max);
        self.0[kind as usize] = self.0[kind as usize].max(tick);
        tick
    }
}
