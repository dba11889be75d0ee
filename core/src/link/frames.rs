//! Records for a peer's agent.
//!
//! Requests gather in a frame until it is full or a flush wants it, so a burst and its flush cost
//! one frame and one answer.

use std::time::{Duration, Instant};

use farside_providers::copy::copy_strided;
use farside_providers::{Local, Transport, Wake};

use super::channel::{Channel, FRAMES_AHEAD_MAX, Role, Sink};
use super::{Ledger, Link};
use crate::Result;
use crate::agent::wire::Record;
use crate::piece::{Piece, Side};

/// Well below the time for which a waiting thread stays awake.
const BETWEEN_NUDGES: Duration = Duration::from_millis(5);

impl Link {
    /// Queues a piece that fits one frame.
    ///
    /// # Safety
    /// As for [`request`](Self::request), of its origin and its result.
    #[inline(always)]
    pub(crate) unsafe fn request_piece(
        &mut self,
        peer: usize,
        window: u32,
        piece: &Piece,
    ) -> Result<Option<()>> {
        let Piece { bytes, count, origin, result, .. } = *piece;
        let sink = result.is_used().then_some(Sink { side: result, bytes, count });
        // SAFETY: the same contract.
        unsafe { self.request(peer, Record::of_piece(window, piece), (origin, count), sink) }
    }

    /// Queues a record that flushes will wait for. Its payload is `count` blocks of `origin`.
    ///
    /// # Safety
    /// `origin` must be readable now, and `sink` writable until a local mark is reached.
    #[inline(always)]
    pub(crate) unsafe fn request(
        &mut self,
        peer: usize,
        mut record: Record,
        (origin, count): (Side, usize),
        sink: Option<Sink>,
    ) -> Result<Option<()>> {
        record.fetches = sink.is_some().into();
        let answer = sink.map(|sink| Record::default().with_payload(sink.bytes * sink.count));
        let asked_bytes = answer.map_or(0, |answer| answer.framed_bytes());
        let Ledger { peers, spares, .. } = &mut self.ledger;
        let state = &mut peers[peer];
        let channel = state.channel.get_or_insert_default();
        let starts_frame = !channel.joins_request(&record, asked_bytes, spares);
        if starts_frame {
            if state.frames_issued - state.frames_confirmed >= FRAMES_AHEAD_MAX {
                return self.ask_for_confirmation(peer).map(|()| None);
            }
            state.frames_issued += 1;
            state.needs_care = true;
        }
        let room = channel.append(&record, Role::Request { asked_bytes }, spares);
        let payload_bytes = record.payload_bytes as usize;
        if payload_bytes > 0 {
            let bytes = payload_bytes / count;
            // SAFETY: the room holds the payload, and the caller vouches for the origin.
            unsafe {
                copy_strided(origin.start, origin.stride, room, bytes as isize, bytes, count)
            };
        }
        if let Some(sink) = sink {
            channel.sinks.push_back((state.frames_issued, sink));
            state.frames_lent = state.frames_issued;
        }
        if starts_frame {
            if !std::mem::replace(&mut channel.is_gathering, true) {
                self.gathering.push(peer);
            }
            let (ticket, has_closed) = (state.posted, !channel.closed.is_empty());
            self.track(peer, ticket);
            if has_closed {
                self.send_closed(peer)?;
            }
        }
        Ok(Some(()))
    }

    /// Sends one block that fetches nothing as a frame of its own, without a copy.
    ///
    /// # Safety
    /// Its origin must stay readable until a local mark is reached.
    pub(crate) unsafe fn request_with_tail(
        &mut self,
        peer: usize,
        window: u32,
        block: &Piece,
    ) -> Result<Option<()>> {
        let Ledger { peers, spares, .. } = &mut self.ledger;
        let state = &mut peers[peer];
        if state.frames_issued - state.frames_confirmed >= FRAMES_AHEAD_MAX {
            return self.ask_for_confirmation(peer).map(|()| None);
        }
        state.frames_issued += 1;
        (state.frames_lent, state.needs_care) = (state.frames_issued, true);
        let tail = Local { start: block.origin.start, bytes: block.bytes, descriptor: 0 };
        let channel = state.channel.get_or_insert_default();
        channel.close_with_tail(&Record::of_piece(window, block), tail, spares);
        let ticket = state.posted;
        self.track(peer, ticket);
        self.send_closed(peer).map(|_| Some(()))
    }

    /// Queues a record that nothing confirms. `is_expected` says that the peer polls for it.
    pub(crate) fn notify(
        &mut self,
        peer: usize,
        record: Record,
        payload: &[u8],
        is_expected: bool,
    ) {
        let role = if is_expected { Role::Expected } else { Role::Notice };
        let channel = self.ledger.peers[peer].channel.get_or_insert_default();
        let room =
            channel.append(&record.with_payload(payload.len()), role, &mut self.ledger.spares);
        // SAFETY: the room holds the payload.
        unsafe { room.copy_from(payload.as_ptr(), payload.len()) };
    }

    /// Closes the open frame, and says whether all frames for `peer` have left. Polling sends
    /// those that have not.
    pub(crate) fn dispatch(&mut self, peer: usize) -> Result<bool> {
        self.ledger.peers[peer].channel.as_deref_mut().map(Channel::close);
        self.send_closed(peer)
    }

    /// The same, for requests that no flush is waiting for.
    pub(crate) fn dispatch_quietly(&mut self, peer: usize) -> Result<bool> {
        self.ledger.peers[peer].channel.as_deref_mut().map(Channel::close_quietly);
        self.send_closed(peer)
    }

    /// Sends the requests that are gathering for any peer.
    pub(crate) fn dispatch_all(&mut self) -> Result<()> {
        while let Some(peer) = self.gathering.pop() {
            self.ledger.peers[peer].channel.get_or_insert_default().is_gathering = false;
            self.dispatch_quietly(peer)?;
        }
        Ok(())
    }

    /// Sees to it that polling will find every request to `peer` confirmed.
    pub(super) fn ask_for_confirmation(&mut self, peer: usize) -> Result<()> {
        let channel = self.ledger.peers[peer].channel.get_or_insert_default();
        channel.ask_for_confirmation(&mut self.ledger.spares);
        self.send_closed(peer).map(drop)
    }

    #[inline(never)]
    fn send_closed(&mut self, peer: usize) -> Result<bool> {
        let Ledger { peers, spares, backlog, has_errands, .. } = &mut self.ledger;
        let Some(channel) = &mut peers[peer].channel else { return Ok(true) };
        while let Some(next) = channel.closed.front() {
            let wake = if next.is_expected { Wake::IfFree } else { Wake::Always };
            let is_sent = match next.tail {
                None => self.endpoint.send(peer, next.frame.as_bytes(), wake),
                // SAFETY: it is lent until the peer confirms the frame, or the link fails.
                Some(tail) => unsafe {
                    self.endpoint.send_zero_copy(peer, next.frame.as_bytes(), tail)
                },
            };
            if !is_sent? {
                note_backlog(backlog, peer, channel);
                *has_errands = true;
                return Ok(false);
            }
            spares.give_back(channel.closed.pop_front().expect("just seen").frame);
        }
        Ok(true)
    }

    pub(super) fn send_backlog(&mut self) -> Result<()> {
        for _ in 0..self.ledger.backlog.len() {
            let peer = self.ledger.backlog.pop_front().expect("just counted");
            self.ledger.peers[peer].channel.get_or_insert_default().is_backlogged = false;
            self.send_closed(peer)?;
        }
        Ok(())
    }

    /// A software provider does not report the operations that it serves, so their target would
    /// think itself idle and go to sleep. A frame now and then tells it otherwise.
    #[inline]
    pub(super) fn nudge(&mut self, peer: usize) -> Result<()> {
        if self.capabilities.needs_target_progress() {
            let channel = self.ledger.peers[peer].channel.get_or_insert_default();
            let now = Instant::now();
            #[cfg(test)]
            let now = crate::simulation::instant().unwrap_or(now);
            if channel.closed.is_empty()
                && channel.nudged.is_none_or(|at| now - at >= BETWEEN_NUDGES)
            {
                channel.nudged = Some(now);
                channel.speak_up(&mut self.ledger.spares);
                self.send_closed(peer)?;
            }
        }
        Ok(())
    }
}

pub(super) fn note_backlog(
    backlog: &mut std::collections::VecDeque<usize>,
    peer: usize,
    channel: &mut Channel,
) {
    if !std::mem::replace(&mut channel.is_backlogged, true) {
        backlog.push_back(peer);
    }
}
