//! The barriers and messages that collective calls are made of.

use std::sync::atomic::{Ordering, fence};

use bytemuck::Contiguous;
use farside_sync::barrier::{Agreement, Leg};
use farside_sync::fence::Opening;

use super::Control;
use crate::agent::wire::{Record, kind};
use crate::engine::{Lane, Traits};
use crate::error::error;
use crate::link::Scope;
use crate::{Error, Result};

/// The collective calls. Ranks that make different ones at the same point get an error.
#[derive(Clone, Copy, Debug, Contiguous)]
#[repr(u8)]
pub(crate) enum Call {
    Barrier,
    Broadcast,
    AllGather,
    InTurn,
    Split,
    Allocate,
    AllocateShared,
    Create,
    Dynamic,
    SetCounters,
    Fence,
    /// A fence that opens no epoch.
    LastFence,
    ToActive,
    ToPassive,
    Free,
    Exit,
}

impl Control {
    /// Returns once every member has made the same call.
    pub(crate) fn barrier(&self, call: Call) -> Result<()> {
        self.check_health()?;
        self.call.store(call as u8, Ordering::Relaxed);
        let mut sequence = self.sequence.lock();
        // No block is released behind a fence.
        let agreement = if self.is_crowded && matches!(call, Call::Fence | Call::LastFence) {
            sequence.barrier_in_one_round(self, call as u8)?
        } else {
            sequence.barrier(self, call as u8)?
        };
        self.check_agreement(agreement, call)
    }

    /// Completes this rank's operations, and returns once every member has made the same call.
    ///
    /// Requests to the barrier's first partner need not be confirmed before its signal, which
    /// follows them there. The two trips then overlap, and only later signals wait.
    pub(crate) fn barrier_behind_operations(&self, call: Call) -> Result<()> {
        let flush = || self.engine().flush_all(Scope::Remote);
        if !self.first_signal_follows_operations()? {
            flush()?;
            // Pairs with the same fence at every origin: see `flush`.
            fence(Ordering::SeqCst);
            return self.barrier(call);
        }
        // As above, for what has been stored to mapped memory.
        fence(Ordering::SeqCst);
        let carry = |leg| if matches!(leg, Leg::In { distance: 1 }) { flush() } else { Ok(()) };
        let passed = self.barrier_carrying(call, carry);
        // After a mismatch too, since the buffers go back to their owners.
        flush().and(passed)
    }

    #[inline]
    fn first_signal_follows_operations(&self) -> Result<bool> {
        let (engine, next) = (self.engine(), self.peer((self.rank + 1) % self.peers.len()));
        if engine.is_idle()
            || engine.lane_to(next) == Lane::Node
            || engine.traits(Lane::Network).signals
            || !engine.activities[Lane::Node as usize].is_idle()
        {
            return Ok(false);
        }
        engine.drive(Lane::Network, |link| Ok(Some(link.has_only_requests_to(next))))
    }

    /// Like [`barrier`](Self::barrier), with data beside its signals.
    pub(crate) fn barrier_carrying(
        &self,
        call: Call,
        carry: impl FnMut(Leg) -> Result<()>,
    ) -> Result<()> {
        self.check_health()?;
        self.call.store(call as u8, Ordering::Relaxed);
        let agreement = self.sequence.lock().barrier_carrying(self, call as u8, carry)?;
        self.check_agreement(agreement, call)
    }

    /// Passes a fence that only opens. `None` means that it has waited for everyone after all.
    pub(crate) fn open(&self) -> Result<Option<Opening>> {
        self.check_health()?;
        let opening = self.sequence.lock().open(self)?;
        opening.map_or_else(|| self.barrier(Call::Fence).map(|()| None), |_| Ok(opening))
    }

    #[inline]
    pub(crate) fn check_agreement(&self, agreement: Agreement, call: Call) -> Result<()> {
        if agreement == Agreement::Same { Ok(()) } else { Err(self.mismatch(call)) }
    }

    #[cold]
    fn mismatch(&self, call: Call) -> Error {
        self.set_broken();
        error!(
            Mismatch,
            "the ranks are in different collective calls (this one is in {call:?}); every rank \
             must make the same ones in the same order"
        )
    }

    /// Sends a message that `member` will wait for. If a barrier's store to that member follows, the
    /// two may share a frame.
    pub(crate) fn send(&self, member: usize, message: &[u8], store_follows: bool) -> Result<()> {
        let (engine, peer) = (self.engine(), self.peer(member));
        let (lane, record) =
            (engine.lane_to(peer), Record::new(kind::MESSAGE, self.offsets[member], 0, 0));
        let whole = [&message.len().to_ne_bytes(), message].concat();
        let Traits { payload_bytes_max, signals, .. } = *engine.traits(lane);
        if store_follows && lane == Lane::Network && !signals && whole.len() <= payload_bytes_max {
            return engine.queue_notice(peer, record, &whole, true);
        }
        // Ahead of a barrier's signal the member may still be away, and many frames would clog it.
        let is_expected = !store_follows || whole.len() <= payload_bytes_max;
        let send = |part| engine.notify(peer, record, part, is_expected);
        whole.chunks(payload_bytes_max).try_for_each(send)
    }

    /// The next message from `member`.
    pub(crate) fn receive(&self, member: usize) -> Result<Vec<u8>> {
        let (engine, peer, group) = (self.engine(), self.peer(member), self.name());
        let what = || format!("rank {peer} to send its part of {}", self.call());
        let take =
            |bytes| engine.wait_for(what, || Ok(engine.agent.inbox.take(peer, group, bytes)));
        match bytemuck::pod_read_unaligned(&take(size_of::<usize>())?) {
            0 => Ok(Vec::new()),
            bytes => take(bytes),
        }
    }

    pub(super) fn call(&self) -> String {
        let call = Call::from_integer(self.call.load(Ordering::Relaxed)).expect("it was a call");
        format!("the collective call {call:?}")
    }
}
