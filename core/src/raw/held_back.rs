//! Holding operations back until their target has arrived.

use std::collections::BTreeSet;
use std::sync::Arc;

use farside_providers::copy::copy_strided;

use super::Window;
use super::epoch::Standing;
use super::route::Manner;
use super::sequel::Sequel;
use crate::Result;
use crate::engine::Engine;
use crate::link::SMALL_BYTES;
use crate::piece::{Piece, Side};

/// How many pieces wait for late targets before their origin must.
const HELD_BACK_MAX: usize = 1024;

pub(super) struct HeldBack {
    rank: usize,
    work: Work,
    /// Whose flush must cover it.
    engine: Arc<Engine>,
    /// The number of the context that issued it, or zero.
    context: usize,
}

// SAFETY: a piece's buffers are lent to the window, not to a thread.
unsafe impl Send for HeldBack {}

pub(super) enum Work {
    /// With the origin's blocks, if they are few enough to have been promised back at once.
    Piece(Piece, Manner, Option<[u8; SMALL_BYTES]>),
    /// With the number of its operation.
    Sequel(Sequel, u64),
}

impl Work {
    /// # Safety
    /// The piece's origin must be readable.
    pub(super) unsafe fn piece(piece: &Piece, manner: Manner) -> Self {
        let (bytes, Piece { origin, count, .. }) = (piece.origin_block_bytes(), *piece);
        let copy = (1..=SMALL_BYTES).contains(&(bytes * count)).then(|| {
            let mut copy = [0; SMALL_BYTES];
            let (to, stride) = (copy.as_mut_ptr(), bytes as isize);
            // SAFETY: the caller vouches for the origin, and its blocks fit.
            unsafe { copy_strided(origin.start, origin.stride, to, stride, bytes, count) };
            copy
        });
        Self::Piece(*piece, manner, copy)
    }
}

impl Window {
    /// Keeps work for a late target. False means that the target is in after all.
    ///
    /// # Safety
    /// As for `perform`.
    #[cold]
    pub(super) unsafe fn hold_back(&self, rank: usize, work: Work) -> Result<bool> {
        let target = &self.targets[rank];
        let mut epoch = self.epochs.current.lock();
        let is_still_late = self.admitted(rank).is_none() && target.standing() != Standing::Busy;
        if !is_still_late || epoch.held_back.len() == HELD_BACK_MAX {
            drop(epoch);
            return self.await_target(rank).map(|()| false);
        }
        target.set_standing(&mut epoch, Standing::Late);
        epoch.held_back.push_back(HeldBack {
            rank,
            work,
            engine: self.engine.clone(),
            context: self.context,
        });
        Ok(true)
    }

    #[cold]
    pub(super) fn number_operation(&self) -> u64 {
        let mut epoch = self.epochs.current.lock();
        epoch.operations += 1;
        epoch.operations
    }

    /// Puts a sequel behind work that has been held back, or was until now.
    #[cold]
    pub(super) fn follow_late(&self, rank: usize, sequel: Sequel, operation: u64) -> Result<()> {
        // SAFETY: it has no buffer.
        let is_held = unsafe { self.hold_back(rank, Work::Sequel(sequel, operation)) }?;
        if is_held { Ok(()) } else { self.follow_unless_failed(rank, sequel, operation) }
    }

    /// No target may be told of data that was refused.
    fn follow_unless_failed(&self, rank: usize, sequel: Sequel, operation: u64) -> Result<()> {
        let has_failed = self.epochs.current.lock().refused.remove(&operation);
        if has_failed { Ok(()) } else { self.follow(rank, sequel) }
    }

    /// Carries out what was kept for a target, in order.
    #[cold]
    pub(super) fn send_held_back(&self, rank: usize) {
        loop {
            let mut epoch = self.epochs.current.lock();
            let Some(place) = epoch.held_back.iter().position(|held| held.rank == rank) else {
                return;
            };
            let HeldBack { work, engine, .. } = epoch.held_back.remove(place).expect("just found");
            drop(epoch);
            let other = (!Arc::ptr_eq(&engine, &self.engine)).then(|| self.through(engine));
            if let Err(error) = other.as_ref().unwrap_or(self).send(rank, work) {
                self.epochs.current.lock().late_error.get_or_insert(error);
            }
        }
    }

    fn send(&self, rank: usize, work: Work) -> Result<()> {
        match work {
            Work::Sequel(sequel, operation) => self.follow_unless_failed(rank, sequel, operation),
            Work::Piece(mut piece, manner, ref copy) => {
                if let Some(copy) = copy {
                    let stride = piece.bytes as isize;
                    piece.origin = Side { start: copy.as_ptr().cast_mut(), stride };
                }
                // SAFETY: `hold_back` was promised this, and a copy is short enough to be copied again.
                let performed = unsafe { self.perform(rank, &piece, manner) };
                if performed.is_err() && manner.is_followed {
                    self.epochs.current.lock().refused.insert(manner.operation);
                }
                performed
            }
        }
    }

    /// Each target for which something is held back, once no thread is sending any of it.
    pub(super) fn late_targets(&self) -> Vec<usize> {
        loop {
            let epoch = self.epochs.current.lock();
            if epoch.senders == 0 {
                let ranks = BTreeSet::from_iter(epoch.held_back.iter().map(|held| held.rank));
                return ranks.into_iter().collect();
            }
            drop(epoch);
            std::thread::yield_now();
        }
    }

    /// Waits for every late target, so that nothing is held back any more: for one context, or at all.
    pub(super) fn await_late_targets(&self, context: Option<usize>) -> Result<()> {
        loop {
            let epoch = self.epochs.current.lock();
            let is_ours = |held: &&HeldBack| context.is_none_or(|context| held.context == context);
            let (next, senders) =
                (epoch.held_back.iter().find(is_ours).map(|held| held.rank), epoch.senders);
            drop(epoch);
            match next {
                Some(rank) => self.await_target(rank)?,
                None if senders > 0 => std::thread::yield_now(),
                None => return Ok(()),
            }
        }
    }

    /// Forgets what is held back, and outwaits any thread that is sending a piece of it.
    pub(super) fn drop_held_back(&self) {
        self.epochs.current.lock().held_back.clear();
        while self.epochs.current.lock().senders > 0 {
            std::thread::yield_now();
        }
    }
}
