//! Finds a rank that leaves in good order, but too early: while others can only wait for it.
//!
//! Such a rank lives on until all have left, so no keepalive connection breaks. It therefore tells
//! its successors in each group, which would otherwise wait for it in that group's next barrier.
//! A rank that waits for it to form a subgroup asks to be told too.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::detector::Detector;
use super::loss::{Cause, Loss};
use crate::Result;
use crate::error::error;
use crate::message::Stream;
use crate::message::wire::{Record, kind};
use crate::worker::Worker;

/// The group of the messages that announce departures or ask for that, and their tags. No block
/// lies at this offset.
const STREAM: u32 = 0;
const HAS_LEFT: u64 = 0;
const WATCH: u64 = 1;
const TURNS_PER_LOOK: u32 = 128;

/// Something that other ranks may wait for this one to close.
pub(crate) trait Obligation: Send + Sync {
    /// The call that is due, if one is.
    fn due(&self) -> Option<&'static str>;
}

pub(crate) struct Departure {
    worker: Arc<Worker>,
    detector: Arc<Detector>,
    /// Whoever waits for this rank first in the barriers of some group.
    successors: Mutex<BTreeSet<u32>>,
    /// Set while it waits for the others to leave too.
    is_leaving: AtomicBool,
    obligations: Mutex<Vec<Weak<dyn Obligation>>>,
    /// Each non-blocking collective call holds a copy until it has finished.
    pub(crate) unfinished: Arc<()>,
}

impl Departure {
    pub(super) fn new(worker: Arc<Worker>, detector: Arc<Detector>) -> Self {
        let (successors, is_leaving, obligations, unfinished) = Default::default();
        Self { worker, detector, successors, is_leaving, obligations, unfinished }
    }

    pub(crate) fn note_successor(&self, peer: u32) {
        self.successors.lock().insert(peer);
    }

    pub(crate) fn note_obligation(&self, obligation: &Arc<impl Obligation + 'static>) {
        let mut all = self.obligations.lock();
        if all.len() == all.capacity() {
            all.retain(|obligation| obligation.strong_count() > 0);
            let live = all.len();
            all.reserve(live);
        }
        all.push(Arc::downgrade(obligation) as _);
    }

    /// An error if this rank would leave others waiting for good.
    pub(crate) fn check_obligations(&self) -> Result<()> {
        let all = self.obligations.lock();
        let due = all.iter().find_map(|it| it.upgrade()?.due()).filter(|_| self.worker.size() > 1);
        due.map_or(Ok(()), |call| Err(error!(Epoch, "an epoch is open; call {call} before exit")))
    }

    /// Tells the successors that this rank will make no call but the last barrier, and passes that.
    pub(crate) fn announce(&self, last_barrier: impl FnOnce() -> Result<()>) -> Result<()> {
        self.worker.wait_for(
            || "its non-blocking collective calls to finish".into(),
            || Ok((Arc::strong_count(&self.unfinished) == 1).then_some(())),
        )?;
        let successors = std::mem::take(&mut *self.successors.lock());
        self.tell(successors.into_iter().map(|it| it as usize))?;
        self.is_leaving.store(true, Ordering::Relaxed);
        let passed = last_barrier();
        self.is_leaving.store(false, Ordering::Relaxed);
        passed
    }

    /// The news must arrive behind the signals of earlier barriers, also of those that nobody waits
    /// for.
    fn tell(&self, peers: impl Iterator<Item = usize>) -> Result<()> {
        let record = Record::new(kind::MESSAGE, STREAM, 0, HAS_LEFT);
        peers.filter(|&it| it != self.worker.rank()).try_for_each(|peer| {
            self.worker.await_stores(peer)?;
            self.worker.send_notice(peer, record, &[0], true)
        })
    }

    /// Has `peer` tell this rank if it leaves, as it would a successor.
    pub(crate) fn watch(&self, peer: usize) -> Result<()> {
        self.worker.send_notice(peer, Record::new(kind::MESSAGE, STREAM, 0, WATCH), &[0], false)
    }

    /// Fails the job if some rank is known to have been lost.
    pub(crate) fn check_for_loss(&self) -> Result<()> {
        self.detector.check_for_loss().map_err(|error| self.worker.fail(error))
    }

    /// Makes an attempt that needs a call by `peer`, if by any one rank, fail once that has left.
    pub(crate) fn unless_deserted<T>(
        &self,
        peer: Option<usize>,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> impl FnMut() -> Result<Option<T>> {
        let mut turns = 0_u32;
        move || {
            turns = turns.wrapping_add(1);
            // Before the attempt, which then sees all that the peer did before it left.
            let gone = if turns.is_multiple_of(TURNS_PER_LOOK) { self.look(peer)? } else { None };
            match (attempt()?, gone) {
                (None, Some(rank)) => Err(self.worker.fail(self.detector.report(Loss {
                    cause: Cause::Left,
                    rank,
                    witness: self.worker.rank(),
                }))),
                (outcome, _) => Ok(outcome),
            }
        }
    }

    /// Gives `peer` if it has left. A rank that is leaving answers those that watch it.
    #[cold]
    fn look(&self, peer: Option<usize>) -> Result<Option<usize>> {
        let inbox = &self.worker.responder().inbox;
        if self.is_leaving.load(Ordering::Relaxed) {
            self.tell(inbox.take_sources(STREAM, WATCH).into_iter())?;
        }
        Ok(peer.filter(|&source| inbox.holds(Stream { source, group: STREAM, tag: HAS_LEFT })))
    }
}
