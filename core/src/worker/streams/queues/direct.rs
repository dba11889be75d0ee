//! The direct path, on which a lone request or reply passes the queues by.
//!
//! It is taken only where nothing is queued before the message, so it changes no order. A request is
//! still copied at its target, since its handler cannot run under the endpoint's lock.

use super::{Link, LinkId, Queues, Replies};
use crate::Result;
use crate::message::envelope::Kind;
use crate::message::stream::Stream;

impl Queues {
    /// Lets `send` try a request or a reply, unless it has to wait or to batch. If it has left, this
    /// gives the place of a request's reply.
    #[inline(always)]
    pub(crate) fn send_directly(
        &mut self,
        peer: usize,
        kind: Kind,
        send: impl FnOnce(&mut Stream) -> Result<bool>,
    ) -> Result<Option<usize>> {
        let (LinkId(place), is_request) = (self.link_to(peer), kind == Kind::Request);
        let must_stay =
            is_request && (self.holds_back(true) || !self.links[place].awaited.is_empty());
        if must_stay || !send(&mut self.links[place].stream)? {
            return Ok(None);
        }
        if !is_request {
            return Ok(Some(0));
        }
        self.note_unflushed(place);
        Ok(Some(self.expect_reply(place)))
    }
}

impl Link {
    /// Stores a reply straight from its frame, unless an earlier message has yet to be handled. Says
    /// whether it has.
    #[inline(always)]
    pub(super) fn take_reply_directly(&mut self, body: &[u8], replies: &mut Replies) -> bool {
        let Some(&due) = self.awaited.front().filter(|_| !self.is_ready) else { return false };
        let Some(reply) = self.stream.take_lone_reply(body) else { return false };
        self.awaited.pop_front();
        replies.fill(due, Ok(reply));
        true
    }
}
