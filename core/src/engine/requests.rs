//! Sending records to a peer's agent, and pieces by a provider's own operations.

use farside_providers::Remote;

use super::{Engine, Lane, Traits};
use crate::Result;
use crate::agent::wire::Record;
use crate::link::{Scope, Sink};
use crate::piece::{Piece, Side};

impl Engine {
    /// Has `peer`'s agent carry out a piece on its `window`.
    ///
    /// # Safety
    /// The piece's sides must stay valid until a local flush.
    #[inline(always)]
    pub(crate) unsafe fn send_piece(
        &self,
        lane: Lane,
        peer: usize,
        window: u32,
        piece: &Piece,
    ) -> Result<()> {
        // SAFETY: the same contract.
        unsafe {
            let is_sent = piece.total_bytes() <= self.traits(lane).payload_bytes_max
                && self
                    .attempt(
                        lane,
                        #[inline(always)]
                        |link| link.request_piece(peer, window, piece),
                    )?
                    .is_some();
            if !is_sent {
                self.send_in_parts(lane, peer, window, *piece)?;
            }
        }
        self.note_unsettled(lane);
        Ok(())
    }

    #[inline(never)]
    unsafe fn send_in_parts(
        &self,
        lane: Lane,
        peer: usize,
        window: u32,
        piece: Piece,
    ) -> Result<()> {
        let Traits { payload_bytes_max, tail_bytes_max, .. } = *self.traits(lane);
        let copy_out = |piece: Piece| {
            piece.parts(payload_bytes_max).try_for_each(|part| {
                // SAFETY: the same contract.
                self.drive(lane, |link| unsafe { link.request_piece(peer, window, &part) })
            })
        };
        if tail_bytes_max == 0
            || piece.result.is_used()
            || piece.origin_block_bytes() <= payload_bytes_max
        {
            return copy_out(piece);
        }
        piece.parts(tail_bytes_max).try_for_each(|part| {
            if part.count > 1 || part.bytes <= payload_bytes_max || !part.bytes.is_multiple_of(8) {
                return copy_out(part);
            }
            // SAFETY: the same contract.
            self.drive(lane, |link| unsafe { link.request_with_tail(peer, window, &part) })
        })
    }

    /// Sends a request with no payload and no answer on its way. Flushes wait for it.
    pub(crate) fn tell(&self, lane: Lane, peer: usize, record: Record) -> Result<()> {
        // SAFETY: there is no sink.
        unsafe { self.request(lane, peer, record, None) }?;
        self.dispatch(lane, peer)
    }

    /// The same, but spares the peer an answer until a flush does wait.
    pub(crate) fn tell_quietly(&self, lane: Lane, peer: usize, record: Record) -> Result<()> {
        // SAFETY: there is no sink.
        unsafe { self.request(lane, peer, record, None) }?;
        self.send_off(lane, peer)
    }

    /// Sends a request with no payload, and waits for its answer.
    pub(crate) fn ask<const BYTES: usize>(
        &self,
        lane: Lane,
        peer: usize,
        record: Record,
    ) -> Result<[u8; BYTES]> {
        let mut answer = [0; BYTES];
        let sink = Some(Sink { side: Side::at(answer.as_mut_ptr()), bytes: BYTES, count: 1 });
        // SAFETY: the flush ends the loan of the answer, as does a failure.
        unsafe { self.request(lane, peer, record, sink) }?;
        self.flush(lane, peer, Scope::Local)?;
        Ok(answer)
    }

    #[inline(never)]
    unsafe fn request(
        &self,
        lane: Lane,
        peer: usize,
        record: Record,
        sink: Option<Sink>,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the sink, and there is no origin.
        self.drive(lane, |link| unsafe { link.request(peer, record, (Side::NONE, 0), sink) })
    }

    /// Sends a record that nothing confirms. `is_expected` says that the peer polls for it.
    pub(crate) fn notify(
        &self,
        peer: usize,
        record: Record,
        payload: &[u8],
        is_expected: bool,
    ) -> Result<()> {
        self.queue_notice(peer, record, payload, is_expected)?;
        self.dispatch(self.lane_to(peer), peer)
    }

    /// The same, but leaves the record for the next one to take along.
    pub(crate) fn queue_notice(
        &self,
        peer: usize,
        record: Record,
        payload: &[u8],
        is_expected: bool,
    ) -> Result<()> {
        self.drive(self.lane_to(peer), |link| {
            link.notify(peer, record, payload, is_expected);
            Ok(Some(()))
        })
    }

    /// Returns once every frame for `peer` is with the provider, and so needs no further call.
    fn dispatch(&self, lane: Lane, peer: usize) -> Result<()> {
        self.drive(lane, |link| Ok(link.dispatch(peer)?.then_some(())))
    }

    /// Posts a put or get as the provider's writes or reads. `start` is where its offset counts from.
    ///
    /// # Safety
    /// The piece's side must stay valid until a local flush.
    #[inline(always)]
    pub(crate) unsafe fn transfer(
        &self,
        lane: Lane,
        peer: usize,
        piece: &Piece,
        start: Remote,
    ) -> Result<()> {
        // SAFETY: the same contract.
        unsafe {
            let done = self.attempt(
                lane,
                #[inline(always)]
                |link| link.post_block(peer, piece, 0, start),
            )?;
            if done != Some(piece.total_bytes()) {
                self.transfer_rest(lane, peer, *piece, done.unwrap_or(0), start)?;
            }
        }
        if self.traits(lane).needs_progress {
            self.note_unsettled(lane);
        }
        Ok(())
    }

    /// `done` bytes of the first block have been posted.
    #[inline(never)]
    unsafe fn transfer_rest(
        &self,
        lane: Lane,
        peer: usize,
        piece: Piece,
        mut done: usize,
        start: Remote,
    ) -> Result<()> {
        for block in piece.blocks() {
            while done < block.bytes {
                // SAFETY: the same contract.
                done +=
                    self.drive(lane, |link| unsafe { link.post_block(peer, &block, done, start) })?;
            }
            done = 0;
        }
        Ok(())
    }
}
