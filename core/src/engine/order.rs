//! Ordering on the links, and the raising of counters behind it.

use farside_providers::Atomic;

use super::{Engine, Lane};
use crate::Result;
use crate::agent::wire::{Record, kind};
use crate::link::{Lead, Link, Mark, Scope};

impl Engine {
    /// Keeps what was issued to `peer` on `lane` ahead of all later writes to it, whichever way
    /// they take.
    pub(crate) fn order(&self, lane: Lane, peer: usize, lead: Lead) -> Result<()> {
        self.reach(lane, peer, |link| self.mark_order(link, peer, lead))
    }

    /// The same, but only ahead of later frames on that lane.
    pub(crate) fn order_before_frame(&self, lane: Lane, peer: usize, lead: Lead) -> Result<()> {
        self.reach(lane, peer, |link| link.order_posts(peer, lead))
    }

    /// Like [`order`](Self::order), for every peer with something in flight.
    pub(crate) fn order_all(&self) -> Result<()> {
        self.reach_all(|link, peer| self.mark_order(link, peer, Lead::All))
    }

    fn mark_order(&self, link: &mut Link, peer: usize, lead: Lead) -> Result<Option<Mark>> {
        match self.lane_to(peer) {
            Lane::Network => link.order(peer, lead),
            // A later write may be a plain store, which nothing could hold back.
            Lane::Node => link.mark(peer, Scope::Remote),
        }
    }

    /// Sends the frame for `peer` now, although no flush waits for it.
    pub(crate) fn send_off(&self, lane: Lane, peer: usize) -> Result<()> {
        self.drive(lane, |link| Ok(link.dispatch_quietly(peer)?.then_some(())))?;
        self.note_unsettled(lane);
        Ok(())
    }

    /// Sends whatever is gathering for any peer, which may be waiting for it.
    pub(crate) fn send_off_all(&self) -> Result<()> {
        for lane in self.lanes() {
            // Copies inside the node, and transfers on a bare socket, gather until the next poll.
            let gathers = lane == Lane::Node || self.traits(lane).always_batches;
            if gathers && !self.activities[lane as usize].is_idle() {
                self.attempt(lane, |link| link.poll().map(Some))?;
            }
            self.drive(lane, |link| link.dispatch_all().map(Some))?;
        }
        Ok(())
    }

    /// Has `peer`'s agent add one to a word of its arena, behind the frames so far.
    pub(crate) fn raise_by_agent(&self, lane: Lane, peer: usize, word: usize) -> Result<()> {
        self.tell_quietly(lane, peer, Record::new(kind::ADD_WORD, 0, word, 1))
    }

    /// Has the provider do so.
    pub(crate) fn raise_by_adapter(&self, peer: usize, word: usize) -> Result<()> {
        let (add, word) = (Atomic::FetchAdd(1), self.arena.remote(peer, word));
        // SAFETY: there is no result.
        self.drive(Lane::Network, |link| unsafe {
            link.atomic(peer, add, std::ptr::null_mut(), word, false)
        })?;
        if self.traits(Lane::Network).needs_progress {
            self.note_unsettled(Lane::Network);
        }
        Ok(())
    }
}
