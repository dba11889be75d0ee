//! What a write, read or atomic does when it reaches its target.

use std::ptr;

use farside_providers::{Atomic, Local, Remote, Ticket};

/// The origin's buffer is touched only on arrival, which exposes one that is reused too soon.
#[derive(Clone)]
pub(super) enum Action {
    WriteInline(Vec<u8>),
    Write(Local),
    Read(Local),
    Atomic(Atomic, Local),
    Fence,
}

pub(super) struct Operation {
    /// The port that it comes from.
    pub(super) origin: usize,
    /// Zero for the early part or the first landing of a write, which is not acknowledged.
    pub(super) ticket: Ticket,
    pub(super) target: Remote,
    pub(super) action: Action,
}

// SAFETY: the buffers are lent to the network, not to a thread.
unsafe impl Send for Operation {}

impl Operation {
    pub(super) fn unacknowledged_copy(&self) -> Self {
        Self { ticket: 0, action: self.action.clone(), ..*self }
    }

    /// Takes away the bytes of a write from `cut` on, which lies inside it, to land by themselves.
    pub(super) fn split_off(&mut self, cut: usize) -> Self {
        let action = match &mut self.action {
            Action::WriteInline(data) => Action::WriteInline(data.split_off(cut)),
            Action::Write(source) => {
                let bytes = std::mem::replace(&mut source.bytes, cut) - cut;
                Action::Write(Local { start: source.start.wrapping_add(cut), bytes, ..*source })
            }
            _ => unreachable!("only a write is split"),
        };
        Self { origin: self.origin, ticket: 0, target: self.target.plus(cut), action }
    }
}

impl Action {
    pub(super) fn local(&self) -> Option<Local> {
        match *self {
            Self::WriteInline(_) | Self::Fence => None,
            Self::Write(local) | Self::Read(local) | Self::Atomic(_, local) => Some(local),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Fence => 0,
            Self::WriteInline(data) => data.len(),
            Self::Write(local) | Self::Read(local) | Self::Atomic(_, local) => local.bytes,
        }
    }

    /// # Safety
    /// `there` must be valid for [`bytes`](Self::bytes), and the origin's buffer still lent.
    pub(super) unsafe fn apply(&self, there: *mut u8) {
        // SAFETY: the caller vouches for both sides, and no rank runs meanwhile.
        unsafe {
            match *self {
                Self::WriteInline(ref data) => ptr::copy(data.as_ptr(), there, data.len()),
                Self::Fence => {}
                Self::Write(source) => ptr::copy(source.start, there, source.bytes),
                Self::Read(sink) => ptr::copy(there, sink.start, sink.bytes),
                Self::Atomic(atomic, sink) => {
                    let (word, sink) = (there.cast::<u64>(), sink.start.cast::<u64>());
                    assert!(word.is_aligned() && sink.is_aligned(), "an atomic is not aligned");
                    let earlier = word.read();
                    word.write(match atomic {
                        Atomic::FetchAdd(value) => earlier.wrapping_add(value),
                        Atomic::CompareSwap { expected, new } if earlier == expected => new,
                        Atomic::CompareSwap { .. } => earlier,
                    });
                    sink.write(earlier);
                }
            }
        }
    }
}
