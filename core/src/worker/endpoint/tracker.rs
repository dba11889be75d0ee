//! All that polling updates: completions are counted, and frames are served.

use std::collections::{BTreeMap, VecDeque};
use std::ptr::null_mut;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, OnceLock};

use bytemuck::Zeroable;
use farside_providers::copy::{copy, load_word};
use farside_providers::{ADDRESS_BYTES_MAX, Events, PeerTable, Region, Ticket};

use super::cache_entries::Cache;
use super::peer::Peer;
use super::staging::{Staging, Then};
use crate::message::wire::{self, CONTEXTS_MAX, Header, kind};
use crate::message::{FramePool, Responder, malformed};
use crate::worker::streams::Streams;
use crate::{Error, ErrorKind, Result};

/// It stands apart from the transport, so that both can be borrowed at once.
pub(super) struct Tracker {
    /// The ranks, then the contexts of any rank that have sent frames here.
    pub(super) peers: PeerTable<Peer>,
    /// The peer that each of those contexts is, by its rank and number.
    pub(super) contexts: BTreeMap<(u32, u16), usize>,
    pub(super) staging: Staging,
    pub(super) responder: Arc<Responder>,
    pub(super) streams: Arc<OnceLock<Arc<Streams>>>,
    pub(super) frames: FramePool,
    /// Whether the endpoint has work to do after a poll, such as what the fields below hold.
    pub(super) has_work: bool,
    /// The rank and address of each context that the transport has yet to admit.
    pub(super) new_contexts: Vec<(usize, Vec<u8>)>,
    /// Peers with closed frames that have yet to leave.
    pub(super) backlog: VecDeque<usize>,
    pub(super) spent_regions: Vec<Region>,
    pub(super) cache: Cache,
    /// What went wrong in serving a frame.
    pub(super) fault: Option<Error>,
}

impl Events for Tracker {
    #[inline(always)]
    fn completed(&mut self, peer: usize, through: Ticket) {
        debug_assert!(peer < self.peers.len());
        // SAFETY: a transport reports only peers that were posted to, and each has an entry.
        let state = unsafe { self.peers.get_unchecked_mut(peer) };
        state.completed = through;
        // At most one call, and as the last step, so that the flush around this saves few registers.
        if !state.fast_fetch.sink.is_null() && through >= state.fast_fetch.ticket {
            if state.fast_fetch_bytes != 8 || !state.slots.is_empty() {
                return self.finish_fetch_and_slots(peer, through);
            }
            let sink = std::mem::replace(&mut state.fast_fetch.sink, null_mut());
            // SAFETY: the sink is borrowed until this moment.
            unsafe { copy(self.staging.word(peer, 8).start, sink, 8) };
        } else if !state.slots.is_empty() {
            self.finish_slots(peer, through);
        }
    }

    #[inline(always)]
    fn frame(&mut self, frame: &[u8]) {
        if self.fault.is_none()
            && let Err(error) = self.receive(frame)
        {
            (self.fault, self.has_work) = (Some(error), true);
        }
    }

    #[cold]
    fn closed(&mut self, rank: usize) {
        if self.fault.is_none() && self.peers[rank].has_unconfirmed_frames() {
            let message = format!("rank {rank} has closed its connection; see whether it died");
            self.fault = Some(Error::new(ErrorKind::PeerLost { rank }, message));
            self.has_work = true;
        }
    }
}

impl Tracker {
    #[inline(never)]
    fn finish_fetch_and_slots(&mut self, peer: usize, through: Ticket) {
        let state = &mut self.peers[peer];
        let staged = self.staging.word(peer, state.fast_fetch_bytes.into());
        let sink = std::mem::replace(&mut state.fast_fetch.sink, null_mut());
        // SAFETY: the sink is borrowed until this moment.
        unsafe { copy(staged.start, sink, staged.bytes) };
        self.finish_slots(peer, through);
    }

    #[inline(never)]
    pub(super) fn finish_slots(&mut self, peer: usize, through: Ticket) {
        let Peer { slots, updates, fast_fetch, .. } = &mut self.peers[peer];
        while let Some((then, ticket, staged)) = self.staging.take_due(slots, through) {
            // SAFETY: the staged bytes have arrived, and sinks and results are borrowed until now.
            unsafe {
                match (then, updates.as_deref_mut()) {
                    (Then::Copy(sink, bytes), _) => copy(staged, sink, bytes),
                    (Then::Deregister(region), _) => {
                        self.spent_regions.push(region);
                        self.has_work = true;
                    }
                    (Then::Release(entry), _) => self.has_work |= self.cache.release(entry),
                    (Then::Update(word), Some(updates)) => {
                        updates.complete(word, load_word(staged), ticket, fast_fetch.ticket);
                    }
                    (Then::Claims(added), Some(updates)) => {
                        updates.complete_look(load_word(staged), added)
                    }
                    _ => {}
                }
            }
        }
    }

    /// Serves a frame. One that is not this job's changes nothing.
    #[inline(always)]
    pub(super) fn receive(&mut self, frame: &[u8]) -> Result<()> {
        let mut records = frame;
        match wire::take::<Header>(&mut records).filter(|it| it.secret == self.responder.secret) {
            Some(header) => self.serve(&header, records),
            None => self.streams.get().map_or(Ok(()), |streams| streams.receive(frame)),
        }
    }

    #[inline(never)]
    fn serve(&mut self, header: &Header, mut frame: &[u8]) -> Result<()> {
        let source = header.source as usize;
        let peer = self.sender(header, &mut frame).ok_or_else(|| malformed(source))?;
        let outbox = self.peers[peer].outbox.get_or_insert_default();
        while !frame.is_empty() {
            let (record, payload) =
                wire::take_record(&mut frame).ok_or_else(|| malformed(source))?;
            if record.kind == kind::ANSWER {
                outbox.take_answer(&record, payload).ok_or_else(|| malformed(source))?;
            } else {
                let answer = |bytes| outbox.answer_room(record.answer(bytes), &mut self.frames);
                self.responder.serve(source, &record, payload, answer)?;
            }
        }
        outbox.confirm(header.confirmed).ok_or_else(|| malformed(source))?;
        if header.is_request != 0 {
            // Confirming promises that the data is visible: this pairs with the fence that ends
            // the flush of whoever reads it next.
            fence(Ordering::SeqCst);
            outbox.served += 1;
        }
        if header.wants_answer != 0 {
            outbox.close_even_if_empty(&mut self.frames);
            self.note_backlog(peer);
        }
        Ok(())
    }

    pub(super) fn note_backlog(&mut self, peer: usize) {
        if !std::mem::replace(
            &mut self.peers[peer].outbox.get_or_insert_default().is_backlogged,
            true,
        ) {
            self.backlog.push_back(peer);
        }
        self.has_work = true;
    }

    /// The peer that a frame comes from.
    #[inline]
    fn sender(&mut self, header: &Header, frame: &mut &[u8]) -> Option<usize> {
        let ranks = self.peers.len() - self.contexts.len();
        let source = Some(header.source as usize).filter(|&source| source < ranks)?;
        if header.context == 0 {
            return Some(source);
        }
        let name = (header.source, header.context);
        self.contexts.get(&name).copied().or_else(|| self.add_context(name, frame))
    }

    #[cold]
    fn add_context(&mut self, name: (u32, u16), frame: &mut &[u8]) -> Option<usize> {
        let (_, address) =
            wire::take_record(frame).filter(|(first, _)| first.kind == kind::HELLO)?;
        if name.1 > CONTEXTS_MAX || address.len() > ADDRESS_BYTES_MAX {
            return None;
        }
        let peer = self.peers.len();
        self.peers.push(Peer::zeroed());
        self.contexts.insert(name, peer);
        self.new_contexts.push((name.0 as usize, address.to_vec()));
        self.has_work = true;
        Some(peer)
    }
}
