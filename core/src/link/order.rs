//! Keeping what has been issued to a peer ahead of what follows, without waiting where possible.
//!
//! A link has two streams. Frames are served in order. The provider's own operations, its *posts*,
//! keep an order only on some providers, and there only behind writes. Neither waits for the other.

use farside_providers::{Order, Post, Transport};

use super::{Link, Mark, Scope};
use crate::Result;

/// Which posts must stay ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lead {
    Writes,
    /// Reads and atomics too.
    All,
}

impl Link {
    /// The point from which no later post or frame can overtake the posts to `peer` so far.
    pub(crate) fn order_posts(&mut self, peer: usize, lead: Lead) -> Result<Option<Mark>> {
        if self.capabilities.order() == Order::None {
            return self.mark_posts(peer, Scope::Remote);
        }
        let state = &self.ledger.peers[peer];
        if lead == Lead::All && state.completed < state.last_unfenced {
            match self.endpoint.fence(peer)? {
                Post::InFlight(ticket) | Post::Queued(ticket) => _ = self.track(peer, ticket),
                Post::Done => {}
                Post::Busy => return Ok(None),
            }
            self.ledger.peers[peer].last_unfenced = 0;
        }
        Ok(Some(Mark::default()))
    }

    /// The same for its frames too.
    pub(crate) fn order(&mut self, peer: usize, lead: Lead) -> Result<Option<Mark>> {
        // No provider keeps a write behind a write.
        let mark = match lead {
            Lead::Writes => self.order_posts(peer, lead)?,
            Lead::All => self.mark_posts(peer, Scope::Remote)?,
        };
        let Some(mark) = mark else { return Ok(None) };
        let state = &mut self.ledger.peers[peer];
        state.frames_ahead = state.frames_issued;
        // A later post waits for them itself, unless it is an express one.
        if self.express_bytes_max == 0 {
            return Ok(Some(mark));
        }
        self.mark_frames(peer, Scope::Remote, mark).map(Some)
    }

    /// Whether a write or an atomic would overtake frames that must stay ahead of it.
    #[inline]
    pub(super) fn is_behind_frames(&mut self, peer: usize) -> Result<bool> {
        let state = &self.ledger.peers[peer];
        let is_behind = state.frames_confirmed < state.frames_ahead;
        if is_behind {
            self.ask_for_confirmation(peer)?;
        }
        Ok(is_behind)
    }

    pub(crate) fn has_unconfirmed_frames(&self, peer: usize) -> bool {
        let state = &self.ledger.peers[peer];
        state.frames_confirmed < state.frames_issued
    }
}
