//! Frames from peers: requests for the agent, and answers to ours.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::atomic::{Ordering, fence};

use farside_providers::copy::copy_strided;
use farside_providers::{ADDRESS_BYTES_MAX, Transport};

use super::channel::{Channel, Role, Sink, Spares};
use super::frames::note_backlog;
use super::{Ledger, Link, Peer};
use crate::Result;
use crate::agent::malformed;
use crate::agent::wire::{self, CONTEXTS_MAX, Header, Record, kind};
use crate::reduce::short_pair;

/// The contexts of any rank that have sent frames here. Each is a peer, numbered after the ranks.
#[derive(Default)]
pub(super) struct Guests {
    /// By rank and context.
    peers: BTreeMap<(u32, u16), usize>,
    /// The rank and address of each that the endpoint has yet to learn.
    arrivals: Vec<(usize, Vec<u8>)>,
}

fn answer_room(channel: &mut Channel, spares: &mut Spares, record: Record) -> Option<*mut u8> {
    let fits = size_of::<Header>() + record.framed_bytes() <= spares.frame_bytes;
    fits.then(|| channel.append(&record, Role::Notice, spares))
}

fn take_answer(channel: &mut Channel, record: &Record, payload: &[u8]) -> Option<()> {
    let (_, Sink { side, bytes, count }) =
        channel.sinks.pop_front().filter(|(_, sink)| sink.bytes * sink.count == payload.len())?;
    let from = payload.as_ptr();
    // SAFETY: the sink is lent to us until its frame is confirmed, which comes after this.
    unsafe {
        if record.is_of_short_pairs() {
            short_pair::copy(from, bytes as isize, side.start, side.stride, bytes, count);
        } else {
            copy_strided(from, bytes as isize, side.start, side.stride, bytes, count);
        }
    }
    Some(())
}

impl Ledger {
    /// Serves a frame. One that is not this job's changes nothing.
    pub(super) fn receive(&mut self, mut frame: &[u8]) -> Result<()> {
        let is_ours = |header: &Header| header.secret == self.agent.secret;
        let Some(header) = wire::take(&mut frame).filter(is_ours) else { return Ok(()) };
        let source = header.source as usize;
        let peer = self.sender(&header, &mut frame).ok_or_else(|| malformed(source))?;
        let state = &mut self.peers[peer];
        let channel = state.channel.get_or_insert_default();
        while !frame.is_empty() {
            let (record, payload) =
                wire::take_record(&mut frame).ok_or_else(|| malformed(source))?;
            if record.kind == kind::ANSWER {
                take_answer(channel, &record, payload).ok_or_else(|| malformed(source))?;
            } else {
                let answer = |bytes| answer_room(channel, &mut self.spares, record.answer(bytes));
                self.agent.serve(source, &record, payload, answer)?;
            }
        }
        // The sink would go back to its owner, and could still be written.
        if channel.sinks.front().is_some_and(|&(asked_in, _)| asked_in <= header.confirmed) {
            return Err(malformed(source));
        }
        state.frames_confirmed =
            header.confirmed.clamp(state.frames_confirmed, state.frames_issued);
        let unconfirmed = state.frames_issued - state.frames_confirmed;
        channel.unasked = channel.unasked.min(unconfirmed);
        state.needs_care = state.always_needs_care || unconfirmed > 0;
        if header.is_request != 0 {
            // Confirming promises that the data is visible: this pairs with the fence that ends
            // the flush of whoever reads it next.
            fence(Ordering::SeqCst);
            channel.served += 1;
        }
        if header.wants_answer != 0 {
            channel.speak_up(&mut self.spares);
            note_backlog(&mut self.backlog, peer, channel);
            (self.has_errands, self.owes_answers) = (true, true);
        }
        Ok(())
    }

    /// The peer that a frame comes from.
    #[inline]
    fn sender(&mut self, header: &Header, frame: &mut &[u8]) -> Option<usize> {
        let ranks = self.peers.len() - self.guests.peers.len();
        let source = Some(header.source as usize).filter(|&source| source < ranks)?;
        if header.context == 0 {
            return Some(source);
        }
        let name = (header.source, header.context);
        self.guests.peers.get(&name).copied().or_else(|| self.greet(name, frame))
    }

    #[cold]
    fn greet(&mut self, name: (u32, u16), frame: &mut &[u8]) -> Option<usize> {
        let (_, address) =
            wire::take_record(frame).filter(|(first, _)| first.kind == kind::HELLO)?;
        if name.1 > CONTEXTS_MAX || address.len() > ADDRESS_BYTES_MAX {
            return None;
        }
        let peer = self.peers.len();
        self.peers.push(Peer::default());
        self.guests.peers.insert(name, peer);
        self.guests.arrivals.push((name.0 as usize, address.to_vec()));
        self.has_errands = true;
        Some(peer)
    }
}

impl Link {
    /// The endpoint numbers its guests in this order, as the ledger has.
    pub(super) fn admit_guests(&mut self) -> Result<()> {
        for (rank, address) in self.ledger.guests.arrivals.drain(..) {
            self.endpoint.admit(rank, &address)?;
        }
        Ok(())
    }
}
