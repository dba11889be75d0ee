//! The peers that a flush of all has to look at.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Peer;

/// Tells whether a link may have anything in flight, without its lock.
#[derive(Clone, Default)]
pub(crate) struct Activity(Arc<IsBusy>);

#[derive(Default)]
#[repr(align(128))]
struct IsBusy(AtomicBool);

impl Activity {
    #[inline(always)]
    pub(crate) fn is_idle(&self) -> bool {
        // Acquire pairs with the Release store in `Listed::retain`, by the thread that has polled.
        !self.0.0.load(Ordering::Acquire)
    }

    pub(super) fn set_busy(&self) {
        self.0.0.store(true, Ordering::Relaxed);
    }
}

/// Every peer with something in flight, and some that had.
pub(super) struct Listed {
    pub(super) peers: Vec<usize>,
    pub(super) activity: Activity,
}

impl Listed {
    pub(super) fn new(ranks: usize) -> Self {
        Self { peers: Vec::with_capacity(ranks), activity: Activity::default() }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn add(&mut self, peer: usize, state: &mut Peer) {
        state.is_listed = true;
        self.peers.push(peer);
        self.activity.set_busy();
    }

    #[inline]
    pub(super) fn retain(&mut self, states: &mut [Peer], mut is_busy: impl FnMut(&Peer) -> bool) {
        self.peers.retain(|&peer| {
            states[peer].is_listed = is_busy(&states[peer]);
            states[peer].is_listed
        });
        // Release pairs with the Acquire load in `is_idle`.
        self.activity.0.0.store(!self.peers.is_empty(), Ordering::Release);
    }
}
