//! Keeping what has been issued to a peer ahead of what follows.

use super::{Behind, Lane, Scope, Via, Worker};
use crate::Result;

impl Worker {
    /// Keeps what was issued to `peer` on `lane` ahead of all later writes to it.
    pub(crate) fn order(&self, lane: Lane, peer: usize) -> Result<()> {
        match self.lane_to(peer) {
            Lane::Network => self.change(lane, |endpoint| endpoint.order(peer)),
            // A later write may be a plain store, which nothing could delay.
            Lane::Node => self.flush(lane, peer, Scope::Remote),
        }
    }

    /// The same for every peer with something in flight. `neighbours` are those on this node.
    pub(crate) fn order_all(&self, mut neighbours: impl Iterator<Item = usize>) -> Result<()> {
        if self.is_idle() {
            return Ok(());
        }
        neighbours.try_for_each(|peer| self.lanes().try_for_each(|lane| self.order(lane, peer)))?;
        self.lanes().skip(1).try_for_each(|lane| self.change(lane, |endpoint| endpoint.order_all()))
    }

    /// Returns once a notification that travels on `lane` by `via` will stay behind its data.
    pub(crate) fn prepare_to_notify(
        &self,
        lane: Lane,
        peer: usize,
        via: Via,
        behind: Behind,
    ) -> Result<()> {
        self.drive(lane, |endpoint| Ok(endpoint.may_notify(peer, via, behind)?.then_some(())))
    }
}
