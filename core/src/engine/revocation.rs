//! Letting go of a region that its owner is detaching.
//!
//! This runs inside other threads' waits, among them perhaps the one that is using the region. So
//! it never waits itself, but takes one step at each poll.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::Engine;
use crate::Result;
use crate::agent::Revocation;
use crate::agent::wire::{Record, kind};
use crate::link::{Link, Mark, Scope};

/// By engine, the first before the contexts', and then by lane.
type Marks = Vec<[Option<Mark>; 2]>;

#[derive(Default)]
pub(super) struct Revocations {
    unfinished: Mutex<Vec<(Revocation, Marks)>>,
    are_unfinished: AtomicBool,
}

impl Engine {
    #[inline]
    pub(super) fn has_revocations(&self) -> bool {
        self.agent.has_revocations.load(Ordering::Relaxed)
            || self.revocations.are_unfinished.load(Ordering::Relaxed)
    }

    #[cold]
    pub(super) fn advance_revocations(&self) -> Result<()> {
        let Some(mut unfinished) = self.revocations.unfinished.try_lock() else { return Ok(()) };
        // Raised before the agent's flag falls, so that nobody goes to sleep in between.
        self.revocations.are_unfinished.store(true, Ordering::Relaxed);
        unfinished.extend(self.agent.take_revocations().into_iter().map(|new| (new, Marks::new())));
        for (mut revocation, mut marks) in std::mem::take(&mut *unfinished) {
            if self.is_done_with(&mut revocation, &mut marks)? {
                self.confirm(&revocation)?;
            } else {
                unfinished.push((revocation, marks));
            }
        }
        self.revocations.are_unfinished.store(!unfinished.is_empty(), Ordering::Relaxed);
        Ok(())
    }

    /// Whether no operation on the region is being issued or is in flight.
    fn is_done_with(&self, revocation: &mut Revocation, marks: &mut Marks) -> Result<bool> {
        revocation.copies.retain_mut(|copy| Arc::get_mut(copy).is_none());
        let (peer, mut is_done) = (revocation.owner.0, revocation.copies.is_empty());
        let contexts: Vec<_> = self.contexts.iter().collect();
        marks.resize(1 + contexts.len(), [None; 2]);
        for (engine, marks) in [self].into_iter().chain(contexts.iter().map(|c| &**c)).zip(marks) {
            // A context's thread may be away.
            engine.poll_links(Link::poll)?;
            for (lane, mark) in self.lanes().zip(marks) {
                is_done = is_done && engine.is_flushed(lane, peer, Scope::Remote, mark)?;
            }
        }
        Ok(is_done)
    }

    fn confirm(
        &self,
        &Revocation { owner: (peer, window), address, .. }: &Revocation,
    ) -> Result<()> {
        let has_left = self.attempt(self.lane_to(peer), |link| {
            link.notify(peer, Record::new(kind::REVOKED, window, address, 0), &[], false);
            link.dispatch(peer).map(Some)
        })?;
        if has_left == Some(false) {
            self.agent.ring();
        }
        Ok(())
    }
}
