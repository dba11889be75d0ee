//! Writes, reads and atomics by the provider, from and to any memory of the caller's.

use std::ptr::null_mut;

use farside_providers::copy::copy;
use farside_providers::{Access, Atomic, Atomics, Fault, Local, Post, Region, Remote, Transport};

use super::Link;
use super::staging::{SMALL_BYTES, Stage};
use crate::Result;
use crate::piece::{Action, Piece};

/// From about this size, pinning the pages costs less than copying them.
const TRANSIENT_BYTES_MIN: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Write,
    Read,
}

/// How the provider gets at the first part of a caller's buffer.
enum Buffer {
    Direct(Local),
    Transient(Local, Region),
    Staged(Stage),
}

impl Link {
    /// Posts a part of a piece's first block, from byte `done` on, and returns its length.
    ///
    /// # Safety
    /// Something is left of it, and its side stays valid until a local mark is reached.
    #[inline(always)]
    pub(crate) unsafe fn post_block(
        &mut self,
        peer: usize,
        piece: &Piece,
        done: usize,
        start: Remote,
    ) -> Result<Option<usize>> {
        let (rest, target) = (piece.bytes - done, start.plus(piece.offset + done));
        // SAFETY: the same contract.
        unsafe {
            match piece.action {
                Action::Put => self.write(peer, piece.origin.start.add(done), rest, target),
                _ => self.read(peer, piece.result.start.add(done), rest, target),
            }
        }
    }

    /// Posts a first part of the write, and returns its length. A source of up to 64 bytes is
    /// free again on return.
    ///
    /// # Safety
    /// `bytes` is not zero, and `source` stays readable until a local mark is reached.
    #[inline(always)]
    unsafe fn write(
        &mut self,
        peer: usize,
        source: *const u8,
        bytes: usize,
        target: Remote,
    ) -> Result<Option<usize>> {
        if self.is_behind_frames(peer)? {
            return Ok(None);
        }
        self.nudge(peer)?;
        if bytes > self.rma().inline_bytes_max {
            // SAFETY: the same contract; a write only reads its buffer.
            return unsafe {
                self.transfer(Direction::Write, peer, source.cast_mut(), bytes, target)
            };
        }
        // SAFETY: the source is readable and short enough.
        match unsafe { self.endpoint.write_inline(peer, source, bytes, target) }? {
            Post::InFlight(ticket) | Post::Queued(ticket) => _ = self.track(peer, ticket),
            Post::Done => {}
            Post::Busy => return Ok(None),
        }
        Ok(Some(bytes))
    }

    /// Posts a first part of the read, and returns its length.
    ///
    /// # Safety
    /// `bytes` is not zero, and `sink` stays writable until a local mark is reached.
    #[inline]
    pub(crate) unsafe fn read(
        &mut self,
        peer: usize,
        sink: *mut u8,
        bytes: usize,
        target: Remote,
    ) -> Result<Option<usize>> {
        self.nudge(peer)?;
        // SAFETY: the same contract.
        unsafe { self.transfer(Direction::Read, peer, sink, bytes, target) }
    }

    /// Writes a word that no flush waits for, since its receiver does.
    pub(crate) fn signal(&mut self, peer: usize, value: u64, target: Remote) -> Result<Option<()>> {
        // SAFETY: every provider takes 8 bytes inline.
        let post =
            unsafe { self.endpoint.write_inline(peer, (&raw const value).cast(), 8, target) };
        Ok((post? != Post::Busy).then_some(()))
    }

    /// Posts an atomic. If `is_ordered`, it applies after the earlier ones to this peer.
    ///
    /// # Safety
    /// `result` is null, or 8 bytes that stay writable until a local mark is reached.
    #[inline]
    pub(crate) unsafe fn atomic(
        &mut self,
        peer: usize,
        atomic: Atomic,
        result: *mut u8,
        target: Remote,
        is_ordered: bool,
    ) -> Result<Option<()>> {
        if self.is_behind_frames(peer)? {
            return Ok(None);
        }
        self.nudge(peer)?;
        let state = &self.ledger.peers[peer];
        let must_wait = is_ordered
            && self.rma().atomics != Atomics::Ordered
            && state.completed < state.last_atomic;
        let Some(stage) = self.ledger.staging.offer(8).filter(|_| !must_wait) else {
            return self.hasten();
        };
        // SAFETY: the stage is an aligned word that stays taken until the atomic completes.
        let post = unsafe { self.endpoint.atomic(peer, atomic, stage.local, target) }?;
        if let Post::InFlight(ticket) | Post::Queued(ticket) = post {
            let state = &mut self.ledger.peers[peer];
            (state.last_atomic, state.last_unfenced) = (ticket, ticket);
        }
        // SAFETY: the caller vouches for `result`.
        Ok(unsafe { self.follow_staged(peer, post, stage, result) })
    }

    pub(super) fn read_and_discard(&mut self, peer: usize, target: Remote) -> Result<Option<()>> {
        let Some(stage) = self.ledger.staging.offer(8) else { return self.hasten() };
        // SAFETY: the stage stays taken until the read completes, and goes nowhere.
        unsafe {
            let post = self.endpoint.read(peer, stage.local, target)?;
            Ok(self.follow_staged(peer, post, stage, null_mut()))
        }
    }

    #[inline(never)]
    unsafe fn transfer(
        &mut self,
        direction: Direction,
        peer: usize,
        start: *mut u8,
        bytes: usize,
        target: Remote,
    ) -> Result<Option<usize>> {
        let bytes = bytes.min(self.rma().transfer_bytes_max);
        // SAFETY: the caller's buffer outlives the operation.
        let Some(buffer) = (unsafe { self.choose_buffer(direction, start, bytes) }) else {
            return self.hasten();
        };
        let (Buffer::Direct(local)
        | Buffer::Transient(local, _)
        | Buffer::Staged(Stage { local, .. })) = buffer;
        // SAFETY: `local` is the caller's buffer or a stage, and neither goes before completion.
        let post = unsafe {
            match direction {
                Direction::Write => self.endpoint.write(peer, local, target),
                Direction::Read => self.endpoint.read(peer, local, target),
            }
        }?;
        if let (Direction::Read, Post::InFlight(ticket) | Post::Queued(ticket)) = (direction, post)
        {
            self.ledger.peers[peer].last_unfenced = ticket;
        }
        match (buffer, post) {
            (Buffer::Staged(stage), _) => {
                let sink = if direction == Direction::Read { start } else { null_mut() };
                // SAFETY: the caller vouches for the sink.
                unsafe { self.follow_staged(peer, post, stage, sink) };
            }
            (Buffer::Direct(_), Post::InFlight(ticket) | Post::Queued(ticket)) => {
                self.track(peer, ticket).lent = ticket
            }
            (Buffer::Transient(_, region), Post::InFlight(ticket) | Post::Queued(ticket)) => {
                self.track(peer, ticket).lent = ticket;
                let chores = &mut self.ledger.peers[peer].chores;
                self.ledger.staging.adopt_region(chores, ticket, region);
            }
            (Buffer::Transient(_, region), _) => self.endpoint.deregister(region),
            (Buffer::Direct(_), _) => {}
        }
        Ok((post != Post::Busy).then_some(local.bytes))
    }

    #[inline(always)]
    unsafe fn choose_buffer(
        &mut self,
        direction: Direction,
        start: *mut u8,
        bytes: usize,
    ) -> Option<Buffer> {
        let may_lend = bytes > SMALL_BYTES || direction == Direction::Read;
        if may_lend && !self.rma().registration.covers_local_buffers() {
            return Some(Buffer::Direct(Local { start, bytes, descriptor: 0 }));
        }
        if bytes > SMALL_BYTES {
            if let Some(descriptor) = self.regions.around(start, bytes) {
                return Some(Buffer::Direct(Local { start, bytes, descriptor }));
            }
            if bytes.min(self.regions.transient_bytes_max) >= TRANSIENT_BYTES_MIN {
                if !self.ledger.staging.can_adopt_region() {
                    return None;
                }
                // SAFETY: the buffer outlives the operation, and the registration ends with that.
                if let Some(buffer) = unsafe { self.register_transient(direction, start, bytes) } {
                    return Some(buffer);
                }
            }
        }
        let stage = self.ledger.staging.offer(bytes)?;
        if direction == Direction::Write {
            // SAFETY: the stage is free, and no longer than the caller's buffer.
            unsafe { copy(start, stage.local.start, stage.local.bytes) };
        }
        Some(Buffer::Staged(stage))
    }

    /// Memory that cannot be registered is no error: it goes through the bounce buffers.
    #[cold]
    unsafe fn register_transient(
        &mut self,
        direction: Direction,
        start: *mut u8,
        bytes: usize,
    ) -> Option<Buffer> {
        let bytes = bytes.min(self.regions.transient_bytes_max);
        let access = if direction == Direction::Write { Access::Source } else { Access::Local };
        // SAFETY: the same contract.
        match unsafe { self.endpoint.register(start, bytes, access) } {
            Ok(region) => {
                let local = Local { start, bytes, descriptor: region.descriptor };
                Some(Buffer::Transient(local, region))
            }
            Err(error) => {
                if error.fault() == Fault::LockedMemory {
                    self.regions.transient_bytes_max = bytes / 2;
                }
                None
            }
        }
    }

    /// Sees to it that a posted operation's stage reaches `sink`, unless that is null.
    #[inline(always)]
    unsafe fn follow_staged(
        &mut self,
        peer: usize,
        post: Post,
        stage: Stage,
        sink: *mut u8,
    ) -> Option<()> {
        match post {
            Post::InFlight(ticket) | Post::Queued(ticket) => {
                let state = self.track(peer, ticket);
                if !sink.is_null() {
                    state.lent = ticket;
                }
                self.ledger.staging.commit(
                    &mut self.ledger.peers[peer].chores,
                    ticket,
                    stage,
                    sink,
                );
            }
            // SAFETY: the caller vouches for the sink.
            Post::Done if !sink.is_null() => unsafe {
                copy(stage.local.start, sink, stage.local.bytes);
            },
            Post::Done => {}
            Post::Busy => return None,
        }
        Some(())
    }

    /// Answers "busy", having made sure that what holds the staging space will be reported.
    #[cold]
    fn hasten<T>(&mut self) -> Result<Option<T>> {
        for &peer in &self.listed.peers {
            if !self.ledger.peers[peer].chores.is_empty() {
                self.endpoint.request_completion(peer)?;
            }
        }
        Ok(None)
    }
}
