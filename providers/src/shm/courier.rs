//! Takes a batch to its peer: through the hatch while that is attended, or else by the kernel.

use std::time::{Duration, Instant};

use super::batch::{self, Batch};
use super::hatch::{Hatch, Offer};
use super::peer::Peer;
use crate::Result;

/// About what the kernel takes, so that a wrong guess at most doubles the time.
const PATIENCE: Duration = Duration::from_nanos(1500);
const TURNS_PER_LOOK: u32 = 16;
/// So many visits show that a rank is waiting, and not just passing by.
const VISITS_TO_ATTEND: u32 = 64;

/// An endpoint's watch on its own hatch.
#[derive(Default)]
pub(super) struct Attendant {
    seen: u64,
    visits: u32,
}

impl Attendant {
    /// Says whether there was a request.
    #[inline]
    pub(super) fn visit(&mut self, hatch: &Hatch) -> bool {
        if !hatch.is_attended() {
            self.visits = (self.visits + 1) % VISITS_TO_ATTEND;
            if self.visits == 0 {
                hatch.set_attended(true);
            }
        }
        // SAFETY: only ranks of this node reach the hatch, and they could have the kernel do the same.
        hatch.serve(&mut self.seen, |request, reply| unsafe { batch::answer(request, reply) })
    }
}

/// Completes a batch. It calls `meanwhile` as it waits, since the peer may be waiting for us.
#[inline]
pub(super) fn deliver(batch: &Batch, peer: &Peer, mut meanwhile: impl FnMut()) -> Result<()> {
    let hatch = peer.hatch();
    let offer = hatch.is_attended().then(|| hatch.offer(|request| batch.write_request(request)));
    let Some(mut offer) = offer.flatten() else { return batch.copy(peer.pid) };
    let mut since = None;
    while since.is_none_or(|since: Instant| since.elapsed() < PATIENCE) {
        for _ in 0..TURNS_PER_LOOK {
            match offer.take_reply(|reply| batch.read_reply(reply)) {
                Ok(()) => return Ok(()),
                Err(standing) => offer = standing,
            }
            meanwhile();
            std::hint::spin_loop();
        }
        since.get_or_insert_with(Instant::now);
    }
    give_up(offer, batch, peer)
}

#[cold]
fn give_up(offer: Offer<'_>, batch: &Batch, peer: &Peer) -> Result<()> {
    let Err(mut offer) = offer.withdraw() else {
        peer.hatch().set_attended(false);
        return batch.copy(peer.pid);
    };
    // The peer has begun, and only copies: it needs nothing from us but perhaps the core.
    while let Err(standing) = offer.take_reply(|reply| batch.read_reply(reply)) {
        peer.probe(batch.peer)?;
        std::thread::yield_now();
        offer = standing;
    }
    Ok(())
}
