//! Sending records to a peer's agent, and pieces by a provider's own operations.

use farside_providers::Remote;

use super::{Engine, Lane};
use crate::Result;
use crate::agent::wire::Record;
use crate::link::{Scope, Sink};
use crate::piece::{Action, Piece, Side};

impl Engine {
    /// Has `peer`'s agent carry out a piece on its `window`.
    ///
    /// # Safety
    /// The piece's sides must stay valid until a local flush.
    pub(crate) unsafe fn send_piece(&self, peer: usize, window: u32, piece: &Piece) -> Result<()> {
        let lane = self.lane_to(peer);
        piece.parts(self.traits(lane).payload_bytes_max).try_for_each(|part| {
            let Piece { bytes, count, origin, result, .. } = part;
            let sink = result.is_used().then_some(Sink { side: result, bytes, count });
            let record = Record::of_piece(window, &part);
            // SAFETY: the same contract.
            self.drive(lane, |link| unsafe { link.request(peer, record, (origin, count), sink) })
        })?;
        self.note_unsettled(lane);
        Ok(())
    }

    /// Sends a request with no payload and no answer on its way. Flushes wait for it.
    pub(crate) fn tell(&self, lane: Lane, peer: usize, record: Record) -> Result<()> {
        // SAFETY: there are no buffers.
        self.drive(lane, |link| unsafe { link.request(peer, record, (Side::NONE, 0), None) })?;
        self.dispatch(lane, peer)
    }

    /// The same, but spares the peer an answer until a flush does wait.
    pub(crate) fn tell_quietly(&self, lane: Lane, peer: usize, record: Record) -> Result<()> {
        // SAFETY: there are no buffers.
        self.drive(lane, |link| unsafe { link.request(peer, record, (Side::NONE, 0), None) })?;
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
        self.drive(lane, |link| unsafe { link.request(peer, record, (Side::NONE, 0), sink) })?;
        self.flush(lane, peer, Scope::Local)?;
        Ok(answer)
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

    /// Posts one block of a put or get as the provider's writes or reads. `remote` names the block.
    ///
    /// # Safety
    /// The block's side must stay valid until a local flush.
    pub(crate) unsafe fn transfer(
        &self,
        lane: Lane,
        peer: usize,
        block: &Piece,
        remote: Remote,
    ) -> Result<()> {
        let mut done = 0;
        while done < block.bytes {
            let (rest, remote) = (block.bytes - done, remote.plus(done));
            // SAFETY: the same contract.
            done += self.drive(lane, |link| unsafe {
                match block.action {
                    Action::Put => link.write(peer, block.origin.start.add(done), rest, remote),
                    _ => link.read(peer, block.result.start.add(done), rest, remote),
                }
            })?;
        }
        Ok(())
    }
}
