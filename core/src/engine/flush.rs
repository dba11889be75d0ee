//! Waiting for what is in flight on the links.

use super::{Engine, Lane};
use crate::Result;
use crate::link::{Link, Mark, Scope};

impl Engine {
    /// Completes what was issued to `peer` before the call. Other threads cannot prolong it.
    #[inline(never)]
    pub(crate) fn flush(&self, lane: Lane, peer: usize, scope: Scope) -> Result<()> {
        let delivered = |link: &mut Link| Ok(link.deliver_copies(peer)?.then_some(()));
        if lane == Lane::Node && self.attempt(lane, delivered)?.is_some() {
            return Ok(());
        }
        self.reach(lane, peer, |link| link.mark(peer, scope))
    }

    /// Waits until the traffic to `peer` has passed the point that `mark` gives.
    #[inline(always)]
    pub(super) fn reach(
        &self,
        lane: Lane,
        peer: usize,
        mark: impl Fn(&mut Link) -> Result<Option<Mark>>,
    ) -> Result<()> {
        let mark = self.drive(lane, mark)?;
        self.drive(lane, |link| Ok(link.has_reached(peer, mark).then_some(())))
    }

    /// A flush that does not wait. `mark` starts as `None`, and keeps its point between calls.
    pub(crate) fn is_flushed(
        &self,
        lane: Lane,
        peer: usize,
        scope: Scope,
        mark: &mut Option<Mark>,
    ) -> Result<bool> {
        let reached = self.attempt(lane, |link| {
            if mark.is_none() {
                *mark = link.mark(peer, scope)?;
            }
            Ok(mark.filter(|&mark| link.has_reached(peer, mark)))
        });
        Ok(reached?.is_some())
    }

    /// True means that [`flush_all`](Self::flush_all) would find nothing to do.
    #[inline(always)]
    pub(crate) fn is_idle(&self) -> bool {
        self.activities[0].is_idle() && self.activities[1].is_idle()
    }

    /// Completes all that was issued before the call, at a cost that follows the number of peers
    /// with something in flight.
    #[inline]
    pub(crate) fn flush_all(&self, scope: Scope) -> Result<()> {
        if self.is_idle() { Ok(()) } else { self.flush_busy_peers(scope) }
    }

    #[inline(never)]
    fn flush_busy_peers(&self, scope: Scope) -> Result<()> {
        self.reach_all(|link, peer| link.mark(peer, scope))
    }

    /// Like [`reach`](Self::reach), for every peer with something in flight.
    #[inline]
    pub(super) fn reach_all(
        &self,
        mark: impl Fn(&mut Link, usize) -> Result<Option<Mark>>,
    ) -> Result<()> {
        for lane in self.lanes() {
            let round = self.drive(lane, |link| link.mark_all(&mark))?;
            self.drive(lane, |link| Ok(link.has_reached_all(round).then_some(())))?;
        }
        Ok(())
    }
}
