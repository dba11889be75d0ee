//! Takes a batch of short copies to its peer: through the peer's fastbox, or else by the kernel.
//!
//! `process_vm_*` costs a system call and a page walk. So if a thread of the target is waiting in
//! Farside or its MPI host, the origin offers the batch at the target's fastbox, and the target
//! copies. If no reply comes in time, the origin withdraws the offer and has the kernel copy. One
//! compare-swap decides between serving and withdrawing, so a target that computes is never needed.
//! The progress thread does not serve the fastbox, as it would take a core for that.

use std::time::{Duration, Instant};

use super::batch::{self, Batch};
use super::fastbox::{Fastbox, Offer};
use super::peer::Peer;
use crate::Result;

/// About what the kernel takes, so that a wrong guess at most doubles the time.
const REPLY_TIMEOUT: Duration = Duration::from_nanos(1500);
const TURNS_PER_LOOK: u32 = 16;
/// So many polls show that a rank is waiting, and not just passing by.
const POLLS_TO_ANNOUNCE: u32 = 64;

/// The target's side: it serves its own fastbox.
#[derive(Default)]
pub(super) struct Receiver {
    seen: u64,
    polls: u32,
}

impl Receiver {
    /// Says whether there was a request.
    #[inline]
    pub(super) fn poll(&mut self, fastbox: &Fastbox) -> bool {
        if !fastbox.is_polled() {
            self.polls = (self.polls + 1) % POLLS_TO_ANNOUNCE;
            if self.polls == 0 {
                fastbox.set_polled(true);
            }
        }
        // SAFETY: only ranks of this node reach the fastbox, and they could have the kernel do the same.
        fastbox.serve(&mut self.seen, |request, reply| unsafe { batch::answer(request, reply) })
    }
}

/// The origin's side.
pub(super) struct Sender {
    batch: Batch,
    /// Set while the peer has begun on the batch, and its reply is yet to be taken.
    overdue: Option<Offer>,
}

impl Sender {
    pub(super) fn new() -> Self {
        Self { batch: Batch::new(), overdue: None }
    }

    /// The batch, unless it has been handed over already.
    #[inline]
    pub(super) fn open_batch(&mut self) -> Option<&mut Batch> {
        self.overdue.is_none().then_some(&mut self.batch)
    }

    /// The peer that there is something to deliver to.
    #[inline]
    pub(super) fn destination(&self) -> Option<usize> {
        (!self.batch.is_empty()).then_some(self.batch.peer)
    }

    pub(super) fn abandon(&mut self) {
        self.batch.clear();
    }

    /// Says whether the batch is complete, within a few microseconds. It calls `meanwhile` as it
    /// waits, since the peer may be waiting for us.
    ///
    /// # Safety
    /// `peer` must be the destination.
    #[inline]
    pub(super) unsafe fn deliver(&mut self, peer: &Peer, meanwhile: impl FnMut()) -> Result<bool> {
        let (batch, fastbox) = (&self.batch, peer.fastbox());
        // SAFETY: every offer here was made at this fastbox.
        let collect = |offer| unsafe { fastbox.take_reply(offer, |reply| batch.read_reply(reply)) };
        // SAFETY: as above.
        let withdraw = |offer| unsafe { fastbox.withdraw(offer) };
        let offer = || fastbox.offer(|request| batch.write_request(request));
        if let Some(offer) = self.overdue.take() {
            self.overdue = collect(offer).err();
        } else if let Some(offer) = fastbox.is_polled().then(offer).flatten() {
            match try_briefly(offer, collect, meanwhile).err().map(withdraw) {
                None => {}
                Some(Err(offer)) => self.overdue = Some(offer),
                Some(Ok(())) => {
                    fastbox.set_polled(false);
                    batch.copy(peer.pid)?;
                }
            }
        } else {
            batch.copy(peer.pid)?;
        }
        Ok(self.overdue.is_none().then(|| self.batch.clear()).is_some())
    }
}

#[inline]
fn try_briefly(
    mut offer: Offer,
    collect: impl Fn(Offer) -> Result<(), Offer>,
    mut meanwhile: impl FnMut(),
) -> Result<(), Offer> {
    let mut since = None;
    while since.is_none_or(|since: Instant| since.elapsed() < REPLY_TIMEOUT) {
        for _ in 0..TURNS_PER_LOOK {
            let Err(standing) = collect(offer) else { return Ok(()) };
            offer = standing;
            meanwhile();
            std::hint::spin_loop();
        }
        since.get_or_insert_with(Instant::now);
    }
    Err(offer)
}
