//! What we know of one peer: its name, and whether it answers.

use std::time::{Duration, Instant};

use super::failure;
use super::sockets::Listener;
use super::sys::{FI_ADDR_UNSPEC, fi_addr_t};
use crate::Result;

/// How long a peer may take to accept a connection.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Peer {
    pub rank: usize,
    pub name: fi_addr_t,
    unreachable_since: Option<Instant>,
    /// Until the first post, in which `sockets` connects.
    to_widen: Option<Listener>,
}

impl Peer {
    pub fn new(rank: usize, name: fi_addr_t, to_widen: Option<Listener>) -> Self {
        Self { rank, name, unreachable_since: None, to_widen }
    }

    /// One that the provider hears of, and pays for, only when it is first posted to.
    pub fn unresolved(rank: usize) -> Self {
        Self::new(rank, FI_ADDR_UNSPEC, None)
    }

    #[inline]
    pub fn is_resolved(&self) -> bool {
        self.name != FI_ADDR_UNSPEC
    }

    /// The provider took a post for this peer.
    #[inline]
    pub fn reached(&mut self) {
        self.unreachable_since = None;
        if let Some(listener) = self.to_widen {
            self.to_widen = None;
            listener.widen_outgoing();
        }
    }

    /// The provider said "try again" with nothing in flight to this peer, so it is connecting.
    /// rxm never says anything else of a peer that is gone: only time tells the two apart.
    pub fn not_reached(&mut self, now: Instant) -> Result<()> {
        if now - *self.unreachable_since.get_or_insert(now) < PATIENCE {
            return Ok(());
        }
        Err(failure::peer_lost(self.rank, &format!("no connection after {PATIENCE:?}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Fault;

    #[test]
    fn a_peer_is_lost_after_unbroken_refusals() {
        let (mut peer, start) = (Peer::new(3, 0, None), Instant::now());
        peer.not_reached(start).unwrap();
        peer.reached();
        peer.not_reached(start + PATIENCE).unwrap();
        let error = peer.not_reached(start + 2 * PATIENCE).unwrap_err();
        assert_eq!(error.fault(), Fault::PeerLost(3));
    }
}
