//! Waiting for what is in flight on the links.

use super::{Engine, Lane};
use crate::Result;
use crate::link::Scope;

impl Engine {
    /// Completes what was issued to `peer` before the call. Other threads cannot prolong it.
    #[inline(never)]
    pub(crate) fn flush(&self, lane: Lane, peer: usize, scope: Scope) -> Result<()> {
        let mark = self.drive(lane, |link| link.mark(peer, scope))?;
        self.drive(lane, |link| Ok(link.has_reached(peer, mark).then_some(())))
    }

    /// Completes all that was issued before the call, at a cost that follows the number of peers
    /// with something in flight.
    pub(crate) fn flush_all(&self, scope: Scope) -> Result<()> {
        for lane in self.lanes() {
            let round = self.drive(lane, |link| link.mark_all(scope))?;
            self.drive(lane, |link| Ok(link.has_reached_all(round).then_some(())))?;
        }
        Ok(())
    }
}
