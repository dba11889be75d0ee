//! The streams of one rank, and the lists of those that need attention.
//!
//! # Back-pressure
//!
//! A handler's send never waits, since the handler that it would wait for may be waiting too. What
//! it sends is queued, and queues drain because handlers always run. So the pressure goes to the
//! programs, whose sends do wait: for a stream that is out of credits, and while any rank asks for
//! a pause. A rank asks all members for one once its handlers have queued [`CONGESTED_WORDS`], and
//! until half of that has left. Only handlers that multiply messages by themselves can pile up
//! more, and their sends are refused at [`BACKLOG_BYTES_MAX`].

mod direct;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::replies::Replies;
use crate::message::envelope::{Kind, Message};
use crate::message::stream::{Stream, StreamHeader};

const CONGESTED_WORDS: usize = (4 << 20) / 8;
pub(crate) const BACKLOG_BYTES_MAX: usize = 256 << 20;
/// Bounds the memory that replies take at their senders.
const REQUESTS_MAX: usize = 1024;

/// A stream, and whether each list names it.
struct Link {
    peer: usize,
    stream: Stream,
    /// The places of the replies that are due, oldest first.
    awaited: VecDeque<usize>,
    is_ready: bool,
    is_due: bool,
    is_batching: bool,
    is_unflushed: bool,
}

/// A stream's place among those of its rank.
#[derive(Clone, Copy)]
pub(crate) struct LinkId(usize);

#[derive(Default)]
pub(crate) struct Queues {
    /// Each is made by the first message to or from its peer.
    links: Vec<Link>,
    by_peer: FxHashMap<usize, usize>,
    /// The one that was looked up last, which is often the next.
    recent: usize,
    /// The streams with a message to handle, and with a frame to send.
    ready: VecDeque<usize>,
    due: VecDeque<usize>,
    /// Those in which messages may be waiting for more to fill their frame.
    batching: Vec<usize>,
    /// Those that have had a message for a handler since the last flush began.
    unflushed: Vec<usize>,
    /// How many have yet to answer that flush, and how many flushes have ended.
    flushing: usize,
    flushes: u64,
    unsent_words: usize,
    /// The streams on which this rank asks for a pause, and on how many it is asked for one.
    pausing: Vec<usize>,
    pauses: usize,
    /// The messengers all of whose members this rank asks.
    paused_messengers: Vec<u32>,
    pub(crate) replies: Replies,
}

impl Queues {
    #[inline(always)]
    pub(crate) fn link_to(&mut self, peer: usize) -> LinkId {
        if self.links.get(self.recent).is_none_or(|link| link.peer != peer) {
            self.recent = self.by_peer.get(&peer).copied().unwrap_or_else(|| self.add_link(peer));
        }
        LinkId(self.recent)
    }

    #[cold]
    fn add_link(&mut self, peer: usize) -> usize {
        self.by_peer.insert(peer, self.links.len());
        self.links.push(Link {
            peer,
            stream: Stream::new(),
            awaited: VecDeque::new(),
            is_ready: false,
            is_due: false,
            is_batching: false,
            is_unflushed: false,
        });
        self.links.len() - 1
    }

    #[inline(always)]
    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Whether a poll would have something to handle or to send.
    #[inline(always)]
    pub(crate) fn has_work(&self) -> bool {
        self.has_ready() || !self.due.is_empty()
    }

    #[inline(always)]
    pub(super) fn is_batching(&self) -> bool {
        !self.batching.is_empty()
    }

    /// Puts a stream on the lists that it belongs on, after a change.
    #[inline(always)]
    fn review(&mut self, place: usize) {
        self.links[place].review(place, &mut self.due);
    }
}

impl Link {
    #[inline(always)]
    fn review(&mut self, place: usize, due: &mut VecDeque<usize>) {
        if !self.is_due && self.stream.next_frame().is_some() {
            self.is_due = true;
            due.push_back(place);
        }
    }

    #[inline(always)]
    fn review_incoming(&mut self, place: usize, ready: &mut VecDeque<usize>) {
        if !self.is_ready && self.stream.has_message() {
            self.is_ready = true;
            ready.push_back(place);
        }
    }
}

/// Sending.
impl Queues {
    /// Appends a message of the program's, unless it has to wait. Gives the place of its reply.
    ///
    /// A request leaves at once if none is under way to that peer. The others batch.
    #[inline(always)]
    pub(crate) fn offer(&mut self, peer: usize, message: &Message<'_>) -> Option<usize> {
        let (LinkId(place), is_request) = (self.link_to(peer), message.kind == Kind::Request);
        if self.links[place].stream.has_full_frame() || self.holds_back(is_request) {
            return None;
        }
        self.append(place, message);
        let link = &mut self.links[place];
        if is_request && link.awaited.is_empty() {
            link.stream.close();
        } else if !std::mem::replace(&mut link.is_batching, true) {
            self.batching.push(place);
        }
        self.review(place);
        Some(if is_request { self.expect_reply(place) } else { 0 })
    }

    /// Whether a message of the program's has to wait, whatever its target.
    #[inline(always)]
    fn holds_back(&self, is_request: bool) -> bool {
        self.pauses > 0
            || self.unsent_words >= CONGESTED_WORDS / 2
            || (is_request && self.replies.awaited >= REQUESTS_MAX)
    }

    #[inline(always)]
    fn expect_reply(&mut self, place: usize) -> usize {
        let reply = self.replies.reserve();
        self.links[place].awaited.push_back(reply);
        reply
    }

    /// Appends a message that cannot wait. It leaves when the handlers that are running have run.
    /// `members` are the ranks whose programs may have caused it.
    #[inline(always)]
    pub(crate) fn push(&mut self, LinkId(place): LinkId, message: &Message<'_>, members: &[u32]) {
        self.append(place, message);
        self.links[place].stream.close();
        self.review(place);
        if self.unsent_words >= CONGESTED_WORDS && !members.is_empty() {
            self.ask_for_pause(message.label.messenger, members);
        }
    }

    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        self.unsent_words >= BACKLOG_BYTES_MAX / 8
    }

    #[inline(always)]
    fn append(&mut self, place: usize, message: &Message<'_>) {
        self.unsent_words += self.links[place].stream.append(message);
        if matches!(message.kind, Kind::OneWay | Kind::Request) {
            self.note_unflushed(place);
        }
    }

    #[inline(always)]
    fn note_unflushed(&mut self, place: usize) {
        let link = &mut self.links[place];
        if !link.is_unflushed {
            link.is_unflushed = true;
            self.unflushed.push(place);
        }
    }

    #[cold]
    fn ask_for_pause(&mut self, messenger: u32, members: &[u32]) {
        if self.paused_messengers.contains(&messenger) {
            return;
        }
        self.paused_messengers.push(messenger);
        for &peer in members {
            let LinkId(place) = self.link_to(peer as usize);
            if !std::mem::replace(&mut self.links[place].stream.asks_pause, true) {
                self.pausing.push(place);
                self.review(place);
            }
        }
    }

    #[cold]
    fn end_pause(&mut self) {
        self.paused_messengers.clear();
        while let Some(place) = self.pausing.pop() {
            self.links[place].stream.asks_pause = false;
            self.review(place);
        }
    }

    pub(crate) fn close_batches(&mut self) {
        while let Some(place) = self.batching.pop() {
            self.links[place].is_batching = false;
            self.links[place].stream.close();
            self.review(place);
        }
    }

    /// How many streams have a frame due, and the peer of the first.
    #[inline(always)]
    pub(crate) fn first_due(&self) -> Option<(usize, usize)> {
        self.due.front().map(|&place| (self.due.len(), self.links[place].peer))
    }

    /// Has `transmit` send the frames of the first stream that is due, if that is still the one to
    /// `peer`. It goes to the back if some are left.
    #[inline(always)]
    pub(crate) fn transmit_first(&mut self, peer: usize, transmit: impl FnOnce(&mut Stream)) {
        let Some(&place) = self.due.front().filter(|&&it| self.links[it].peer == peer) else {
            return;
        };
        self.due.pop_front();
        let link = &mut self.links[place];
        let before = link.stream.unsent_words();
        transmit(&mut link.stream);
        self.unsent_words -= before - link.stream.unsent_words();
        link.is_due = false;
        self.review(place);
        if !self.pausing.is_empty() && self.unsent_words < CONGESTED_WORDS / 2 {
            self.end_pause();
        }
    }
}

/// Receiving.
impl Queues {
    #[inline(always)]
    pub(super) fn receive(&mut self, header: &StreamHeader, body: &[u8]) -> Option<()> {
        let LinkId(place) = self.link_to(header.source as usize);
        let link = &mut self.links[place];
        let was_paused = link.stream.is_paused;
        link.stream.accept(header, body)?;
        self.pauses = self.pauses + usize::from(link.stream.is_paused) - usize::from(was_paused);
        if !link.take_reply_directly(body, &mut self.replies) {
            link.stream.keep(body);
            link.review_incoming(place, &mut self.ready);
        }
        link.review(place, &mut self.due);
        Some(())
    }

    /// Takes what has arrived on the stream that has waited longest, until [`Self::settle`]. Gives
    /// that stream, its peer, and whether no other is waiting.
    #[inline(always)]
    pub(super) fn take_ready(&mut self, words: &mut Vec<u64>) -> Option<(LinkId, usize, bool)> {
        let place = self.ready.pop_front()?;
        self.links[place].stream.take_incoming(words);
        Some((LinkId(place), self.links[place].peer, !self.has_ready()))
    }

    #[inline(always)]
    pub(super) fn settle(
        &mut self,
        LinkId(place): LinkId,
        words: usize,
        rest: &[u64],
    ) -> Option<()> {
        let link = &mut self.links[place];
        link.stream.settle(words, rest)?;
        link.is_ready = false;
        link.review_incoming(place, &mut self.ready);
        link.review(place, &mut self.due);
        Some(())
    }

    /// The place for the reply that has just come on a stream.
    #[inline(always)]
    pub(super) fn next_reply(&mut self, LinkId(place): LinkId) -> Option<usize> {
        self.links[place].awaited.pop_front()
    }
}

/// Flushing.
impl Queues {
    /// Begins a flush, unless another thread's is under way. Gives the number at which it has ended.
    pub(crate) fn begin_flush(&mut self) -> Option<u64> {
        if self.flushing > 0 {
            return None;
        }
        self.flushing = self.unflushed.len();
        while let Some(place) = self.unflushed.pop() {
            self.links[place].is_unflushed = false;
            self.push(LinkId(place), &Message::of_engine(Kind::Flush, 0, &[]), &[]);
        }
        Some(self.flushes + u64::from(self.flushing > 0))
    }

    pub(super) fn note_flushed(&mut self) -> Option<()> {
        self.flushing = self.flushing.checked_sub(1)?;
        self.flushes += u64::from(self.flushing == 0);
        Some(())
    }

    pub(crate) fn has_flushed(&self, number: u64) -> bool {
        self.flushes >= number
    }
}
