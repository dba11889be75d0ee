//! Keeping what has been issued to a peer ahead of what follows, without waiting where possible.
//!
//! Frames are served in order. A reliable connection keeps an atomic or a frame behind a write, and
//! its fence keeps anything behind a read or an atomic. So there a write or a read stays behind a
//! write if an atomic and a fence come between them. In every other case the later operation waits
//! at the origin until the earlier one is complete.

use std::ops::Range;

use farside_providers::{Order, Ticket, Transport};

use super::Endpoint;
use super::point::{Behind, FlushPoint, Scope, Via};
use crate::Result;

impl Endpoint {
    /// Puts all that was issued to `peer` ahead of every later write, atomic and frame.
    pub(crate) fn order(&mut self, peer: usize) {
        let state = &mut self.tracker.peers[peer];
        if !state.is_idle() {
            let latest = state.latest(Scope::Remote);
            state.hazards.get_or_insert_default().ordered = latest;
            state.has_hazards = true;
            state.gate_fast_path(0);
        }
    }

    /// The same for every peer.
    pub(crate) fn order_all(&mut self) {
        (0..self.busy.peers.len()).for_each(|place| self.order(self.busy.peers[place].0));
    }

    /// Puts the writes that a local flush up to `point` leaves in flight ahead of later accesses to
    /// the same bytes.
    #[inline]
    pub(super) fn complete_locally(&mut self, peer: usize, point: FlushPoint) {
        let state = &mut self.tracker.peers[peer];
        let (latest, covered) = (state.latest(Scope::Remote), point.max(state.reached()));
        if covered.max(latest) != covered || !state.is_visible(0) {
            state.hazards.get_or_insert_default().complete_locally(latest);
            state.has_hazards = true;
            state.gate_fast_path(0);
        }
    }

    /// Whether an operation on the peer's addresses `bytes` may be issued now.
    #[inline(always)]
    pub(super) fn may_issue(
        &mut self,
        peer: usize,
        via: Via,
        bytes: impl FnOnce() -> Range<usize>,
    ) -> Result<bool> {
        if self.tracker.peers[peer].has_hazards {
            self.clear_hazards(peer, via, bytes())
        } else {
            Ok(true)
        }
    }

    #[inline(never)]
    fn clear_hazards(&mut self, peer: usize, via: Via, bytes: Range<usize>) -> Result<bool> {
        let state = &self.tracker.peers[peer];
        if via == Via::Frame && state.is_visible(state.posted) && state.updates.is_none() {
            return Ok(true);
        }
        let point = state.hazards.as_ref().map(|it| it.ahead_of(via, &bytes)).unwrap_or_default();
        let is_clear = self.keep_behind(peer, point, via, Behind::All)?;
        // After a write, nothing can overtake what `order` put ahead.
        let state = &mut self.tracker.peers[peer];
        if is_clear && via == Via::Write && state.hazards.as_ref().is_some_and(|it| !it.is_logging)
        {
            state.has_hazards = false;
            state.gate_fast_path(self.fast_bytes_max);
        }
        Ok(is_clear)
    }

    /// Records where the operation that has just been issued writes.
    #[inline(always)]
    pub(super) fn log_write(
        &mut self,
        peer: usize,
        via: Via,
        bytes: impl FnOnce() -> Range<usize>,
    ) {
        let state = &mut self.tracker.peers[peer];
        if state.has_hazards {
            let latest = state.latest(Scope::Remote);
            let point = match via {
                Via::Frame => FlushPoint { frame: latest.frame, ..FlushPoint::default() },
                Via::Atomic => FlushPoint { frame: 0, ..latest },
                _ => FlushPoint { ticket: latest.ticket, ..FlushPoint::default() },
            };
            if let Some(hazards) = state.hazards.as_mut().filter(|it| it.is_logging) {
                hazards.log(via, bytes(), point);
            }
        }
    }

    /// Whether a notification that travels by `via` would now stay behind its data.
    pub(crate) fn may_notify(&mut self, peer: usize, via: Via, behind: Behind) -> Result<bool> {
        let mut latest = self.tracker.peers[peer].latest(Scope::Remote);
        if behind == Behind::Writes {
            latest.update = 0;
        }
        Ok(self.may_issue(peer, via, || 0..0)? && self.keep_behind(peer, latest, via, behind)?)
    }

    /// Whether something that travels by `via` would stay behind all that is in flight to `peer`,
    /// with no fence and no wait.
    pub(crate) fn follows_all(&self, peer: usize, via: Via) -> bool {
        let state = &self.tracker.peers[peer];
        let follows_posts = state.is_visible(state.posted)
            || (self.capabilities.order() == Order::Connected
                && via != Via::Write
                && !state.is_fetching());
        follows_posts
            && state.reached().update >= state.latest(Scope::Remote).update
            && (via == Via::Frame || !state.has_unconfirmed_frames())
    }

    /// Whether nothing is in flight to any peer but this one.
    pub(crate) fn is_idle_except(&self, peer: usize) -> bool {
        self.busy.peers.iter().all(|&(other, _)| other == peer || self.is_idle(other))
    }

    pub(crate) fn has_unconfirmed_frames(&self, peer: usize) -> bool {
        self.tracker.peers[peer].has_unconfirmed_frames()
    }

    fn keep_behind(
        &mut self,
        peer: usize,
        point: FlushPoint,
        via: Via,
        behind: Behind,
    ) -> Result<bool> {
        let state = &self.tracker.peers[peer];
        let reached = state.reached();
        if via != Via::Frame && reached.frame < point.frame {
            return self.ask_for_confirmation(peer).map(|()| false);
        }
        let passed = state.hazards.as_ref().map_or(0, |it| it.passed);
        let is_passed = point.ticket <= passed || state.is_visible(point.ticket);
        Ok(reached.update >= point.update
            && (is_passed || self.keep_behind_posts(peer, point.ticket, via, behind)?))
    }

    fn keep_behind_posts(
        &mut self,
        peer: usize,
        ticket: Ticket,
        via: Via,
        behind: Behind,
    ) -> Result<bool> {
        let passes_writes = matches!(via, Via::Write | Via::Read);
        if self.capabilities.order() == Order::None || (passes_writes && !self.pushes_by_atomic()) {
            return self.flush_posts(peer, Scope::Remote).map(|_| false);
        }
        let state = &self.tracker.peers[peer];
        let is_unpushed = state.last_write > state.last_push && !state.is_visible(state.last_write);
        if passes_writes && is_unpushed && !self.push_writes(peer)? {
            return Ok(false);
        }
        let state = &self.tracker.peers[peer];
        let is_pushing = passes_writes
            && state.completed < state.last_push
            && state.last_fence < state.last_push;
        if is_pushing || (behind == Behind::All && state.is_fetching() && state.last_fence < ticket)
        {
            let post = self.transport.fence(peer)?;
            let Some(_) = self.track(peer, post) else { return Ok(false) };
            self.tracker.peers[peer].last_fence = self.tracker.peers[peer].posted;
        }
        if passes_writes {
            // Every write has been pushed by now, so all before the last fence is safe too.
            let state = &mut self.tracker.peers[peer];
            state.hazards.get_or_insert_default().passed = ticket.max(state.last_fence);
        }
        Ok(true)
    }
}
