//! Points in a link's traffic, by which flushes are decided.

use farside_providers::{Ticket, Transport};

use super::{Link, Peer};
use crate::Result;

/// How far operations must have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// The origin's buffers are free, and hold what was fetched.
    Local,
    /// That, and the data is visible at the target.
    Remote,
}

/// A point in the traffic to one peer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mark {
    ticket: Ticket,
    frame: u64,
}

/// The number of a [`Link::mark_all`].
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) struct Round(u64);

impl Peer {
    #[inline(always)]
    fn has_reached(&self, mark: Mark) -> bool {
        self.completed >= mark.ticket && self.frames_confirmed >= mark.frame
    }

    #[inline(always)]
    fn awaits_read(&self) -> bool {
        self.probe.is_some() && self.visible < self.posted
    }

    #[inline(always)]
    fn latest(&self, scope: Scope) -> Mark {
        match scope {
            Scope::Local => Mark { ticket: self.lent, frame: self.frames_lent },
            Scope::Remote => Mark { ticket: self.posted, frame: self.frames_issued },
        }
    }
}

impl Link {
    /// The point at which all that was issued to `peer` so far is complete. Polling will get there.
    #[inline(always)]
    pub(crate) fn mark(&mut self, peer: usize, scope: Scope) -> Result<Option<Mark>> {
        let Some(posts) = self.mark_posts(peer, scope)? else { return Ok(None) };
        self.mark_frames(peer, scope, posts).map(Some)
    }

    /// The same, for the provider's own operations alone.
    #[inline(always)]
    pub(super) fn mark_posts(&mut self, peer: usize, scope: Scope) -> Result<Option<Mark>> {
        // An express call may have left some.
        if self.ledger.has_errands {
            self.run_errands()?;
        }
        let state = &self.ledger.peers[peer];
        if scope == Scope::Remote && state.awaits_read() {
            if state.completed < state.posted {
                return Ok(self.endpoint.request_completion(peer).map(|_| None)?);
            }
            if self.read_behind(peer)?.is_none() {
                return Ok(None);
            }
        }
        let state = &self.ledger.peers[peer];
        let ticket = state.latest(scope).ticket;
        let is_due = state.completed >= ticket || self.endpoint.request_completion(peer)?;
        Ok(is_due.then_some(Mark { ticket, frame: 0 }))
    }

    /// Moves a mark on to where the frames are complete too.
    #[inline(always)]
    pub(super) fn mark_frames(&mut self, peer: usize, scope: Scope, posts: Mark) -> Result<Mark> {
        let state = &self.ledger.peers[peer];
        let frame = state.latest(scope).frame;
        if state.frames_confirmed < frame {
            self.ask_for_confirmation(peer)?;
        }
        Ok(Mark { frame, ..posts })
    }

    #[inline(always)]
    pub(crate) fn has_reached(&self, peer: usize, mark: Mark) -> bool {
        self.ledger.peers[peer].has_reached(mark)
    }

    #[inline]
    pub(crate) fn is_idle(&self, peer: usize) -> bool {
        let state = &self.ledger.peers[peer];
        state.has_reached(state.latest(Scope::Remote))
    }

    /// Polls once if the endpoint has operations for `peer`, which inside a node usually completes
    /// them. Says whether nothing is in flight to it any more.
    #[inline(always)]
    pub(crate) fn deliver_copies(&mut self, peer: usize) -> Result<bool> {
        let state = &self.ledger.peers[peer];
        if state.completed < state.posted {
            self.poll()?;
        }
        Ok(self.is_idle(peer))
    }

    /// Those of the first `ranks` peers that have yet to take or complete something.
    pub(crate) fn busy_ranks(&self, ranks: usize) -> Vec<usize> {
        (0..ranks)
            .filter(|&peer| !self.is_idle(peer) || self.ledger.backlog.contains(&peer))
            .collect()
    }

    /// Whether only requests are in flight to `peer`, which a further one cannot overtake.
    pub(crate) fn has_only_requests(&self, peer: usize) -> bool {
        let state = &self.ledger.peers[peer];
        state.completed >= state.posted && !state.awaits_read()
    }

    /// The same, and nothing at all is in flight to any other peer.
    pub(crate) fn has_only_requests_to(&self, peer: usize) -> bool {
        let is_done =
            |&other: &usize| self.is_idle(other) && !self.ledger.peers[other].awaits_read();
        self.has_only_requests(peer)
            && self.listed.peers.iter().filter(|&&other| other != peer).all(is_done)
    }

    /// Marks every peer with something in flight, so that their round trips overlap.
    pub(crate) fn mark_all(
        &mut self,
        mark: impl Fn(&mut Self, usize) -> Result<Option<Mark>>,
    ) -> Result<Option<Round>> {
        for place in 0..self.listed.peers.len() {
            let peer = self.listed.peers[place];
            let Some(mark) = mark(self, peer)? else { return Ok(None) };
            let goal = &mut self.ledger.peers[peer].goal;
            *goal =
                Mark { ticket: goal.ticket.max(mark.ticket), frame: goal.frame.max(mark.frame) };
        }
        self.rounds_marked.0 += 1;
        Ok(Some(self.rounds_marked))
    }

    /// Whether the marks of that round have been reached. Peers that are idle leave the list.
    pub(crate) fn has_reached_all(&mut self, round: Round) -> bool {
        let mut are_all_reached = true;
        self.listed.retain(&mut self.ledger.peers, |state| {
            are_all_reached &= state.has_reached(state.goal);
            !state.has_reached(state.latest(Scope::Remote)) || state.awaits_read()
        });
        if are_all_reached {
            self.rounds_reached = self.rounds_marked;
        }
        self.rounds_reached >= round
    }

    /// Posts a read, which cannot complete before the writes ahead of it are in memory.
    #[cold]
    fn read_behind(&mut self, peer: usize) -> Result<Option<()>> {
        let probe =
            self.ledger.peers[peer].probe.as_deref().copied().expect("the peer awaits a read");
        Ok(self.read_and_discard(peer, probe)?.map(|()| {
            let state = &mut self.ledger.peers[peer];
            state.visible = state.posted;
        }))
    }
}
