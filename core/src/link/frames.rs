//! Records for a peer's agent, and from it.
//!
//! Requests gather in a frame until it is full or a flush wants it, so a burst and its flush cost
//! one frame and one answer.

use std::time::{Duration, Instant};

use farside_providers::{Transport, Wake};

use super::channel::{Channel, Role, Sink, Spares};
use super::{Ledger, Link};
use crate::Result;
use crate::agent::malformed;
use crate::agent::wire::{self, Header, Record, kind};
use crate::copy::copy_strided;
use crate::piece::Side;

/// Unconfirmed request frames to one peer. This bounds the memory of both ends.
const FRAMES_AHEAD_MAX: u64 = 16;
/// Well below the time for which a waiting thread stays awake.
const BETWEEN_NUDGES: Duration = Duration::from_millis(5);

impl Link {
    /// Queues a record that flushes will wait for. Its payload is `count` blocks of `origin`.
    ///
    /// # Safety
    /// `origin` must be readable now, and `sink` writable until a local mark is reached.
    #[inline]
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
                return self.dispatch(peer).map(|_| None);
            }
            state.frames_issued += 1;
            state.needs_care = true;
        }
        let room = channel.append(&record, Role::Request { asked_bytes }, spares);
        if record.payload_bytes > 0 {
            let bytes = record.payload_bytes as usize / count;
            // SAFETY: the room holds the payload, and the caller vouches for the origin.
            unsafe {
                copy_strided(origin.start, origin.stride, room, bytes as isize, bytes, count)
            };
        }
        if let Some(sink) = sink {
            channel.sinks.push_back(sink);
            state.frames_lent = state.frames_issued;
        }
        if starts_frame {
            let ticket = state.posted;
            self.track(peer, ticket);
            self.send_closed(peer)?;
        }
        Ok(Some(()))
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

    fn send_closed(&mut self, peer: usize) -> Result<bool> {
        let Ledger { peers, spares, backlog, has_errands, .. } = &mut self.ledger;
        let Some(channel) = &mut peers[peer].channel else { return Ok(true) };
        while let Some(next) = channel.closed.front() {
            let wake = if next.is_expected { Wake::IfFree } else { Wake::Always };
            if !self.endpoint.send(peer, &next.frame, wake)? {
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
        if self.capabilities.needs_target_progress {
            let (now, state) = (Instant::now(), &mut self.ledger.peers[peer]);
            let channel = state.channel.get_or_insert_default();
            if channel.closed.is_empty() && state.nudged.is_none_or(|at| now - at >= BETWEEN_NUDGES)
            {
                state.nudged = Some(now);
                channel.speak_up(&mut self.ledger.spares);
                self.send_closed(peer)?;
            }
        }
        Ok(())
    }
}

fn note_backlog(
    backlog: &mut std::collections::VecDeque<usize>,
    peer: usize,
    channel: &mut Channel,
) {
    if !std::mem::replace(&mut channel.is_backlogged, true) {
        backlog.push_back(peer);
    }
}

fn answer_room(channel: &mut Channel, spares: &mut Spares, bytes: usize) -> Option<*mut u8> {
    let record = Record::new(kind::ANSWER, 0, 0, 0).with_payload(bytes);
    let fits = size_of::<Header>() + record.framed_bytes() <= spares.frame_bytes;
    fits.then(|| channel.append(&record, Role::Notice, spares))
}

impl Ledger {
    /// Serves a frame. One that is not this job's changes nothing.
    pub(super) fn receive(&mut self, mut frame: &[u8]) -> Result<()> {
        let is_ours = |header: &Header| header.secret == self.agent.secret;
        let Some(header) = wire::take(&mut frame).filter(is_ours) else { return Ok(()) };
        let source = header.source as usize;
        let state = self.peers.get_mut(source).ok_or_else(|| malformed(source))?;
        while !frame.is_empty() {
            let (record, payload) =
                wire::take_record(&mut frame).ok_or_else(|| malformed(source))?;
            let channel = state.channel.get_or_insert_default();
            if record.kind != kind::ANSWER {
                let answer = |bytes| answer_room(channel, &mut self.spares, bytes);
                self.agent.serve(source, &record, payload, answer)?;
                continue;
            }
            let sink = channel.sinks.pop_front().filter(|s| s.bytes * s.count == payload.len());
            let Sink { side, bytes, count } = sink.ok_or_else(|| malformed(source))?;
            // SAFETY: the sink is lent to us until its frame is confirmed, which comes after this.
            unsafe {
                copy_strided(
                    payload.as_ptr(),
                    bytes as isize,
                    side.start,
                    side.stride,
                    bytes,
                    count,
                )
            };
        }
        state.frames_confirmed =
            header.confirmed.clamp(state.frames_confirmed, state.frames_issued);
        state.needs_care = state.always_needs_care || state.frames_confirmed < state.frames_issued;
        if header.is_request != 0 {
            // Confirming promises that the data is visible: this pairs with the fence that ends
            // the flush of whoever reads it next.
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
            let channel = state.channel.get_or_insert_default();
            channel.served += 1;
            channel.speak_up(&mut self.spares);
            note_backlog(&mut self.backlog, source, channel);
            (self.has_errands, self.owes_answers) = (true, true);
        }
        Ok(())
    }
}
