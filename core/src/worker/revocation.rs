//! Letting go of a region that its owner is detaching.
//!
//! This runs inside other threads' waits, among them perhaps the one that is using the region. So
//! it never waits itself, but takes one step at each poll.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{FlushPoint, Scope, Worker};
use crate::Result;
use crate::message::Revocation;
use crate::message::wire::{Record, kind};

impl Worker {
    #[inline]
    pub(super) fn has_revocations(&self) -> bool {
        self.responder().has_revocations.load(Ordering::Relaxed)
            || self.pool.has_revocations.load(Ordering::Relaxed)
    }

    #[cold]
    pub(super) fn advance_revocations(&self) -> Result<()> {
        let Some(mut unfinished) = self.pool.revocations.try_lock() else { return Ok(()) };
        // Raised before the responder's flag falls, so that nobody goes to sleep in between.
        self.pool.has_revocations.store(true, Ordering::Relaxed);
        unfinished
            .extend(self.responder().take_revocations().into_iter().map(|new| (new, Vec::new())));
        for (mut revocation, mut points) in std::mem::take(&mut *unfinished) {
            if self.is_done_with(&mut revocation, &mut points)? {
                let Revocation { owner: (peer, window), address, .. } = revocation;
                self.send_notice_without_waiting(
                    peer,
                    Record::new(kind::REVOKED, window, address, 0),
                )?;
            } else {
                unfinished.push((revocation, points));
            }
        }
        self.pool.has_revocations.store(!unfinished.is_empty(), Ordering::Relaxed);
        Ok(())
    }

    /// Whether no operation on the region is being issued or is in flight.
    fn is_done_with(
        &self,
        revocation: &mut Revocation,
        points: &mut Vec<[Option<FlushPoint>; 2]>,
    ) -> Result<bool> {
        revocation.regions.retain_mut(|region| Arc::get_mut(region).is_none());
        let (peer, mut is_done) = (revocation.owner.0, revocation.regions.is_empty());
        let contexts: Vec<_> = self.contexts().collect();
        points.resize(1 + contexts.len(), [None; 2]);
        for (worker, points) in
            [self].into_iter().chain(contexts.iter().map(|it| &**it)).zip(points)
        {
            // A context's thread may be away.
            worker.poll_endpoints::<false>()?;
            for (lane, point) in self.lanes().zip(points) {
                is_done = is_done && worker.is_flushed(lane, peer, Scope::Remote, point)?;
            }
        }
        Ok(is_done)
    }
}
