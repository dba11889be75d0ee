//! The reply to a request, while it is awaited.

use std::fmt;
use std::ptr::NonNull;

use farside_profile::{Cause, Reason};

use super::service::Service;
use crate::Result;
use crate::worker::streams::Recipient;

/// The reply to a [request](crate::raw::Messenger::request), which may have yet to come.
///
/// Dropping it does not take the request back. A failure then comes from the next flush.
#[must_use = "a request's handler may fail; wait for its reply, or use `send`"]
pub struct Reply<'a> {
    service: &'a Service,
    /// Who owes it, as a rank of the world.
    peer: usize,
    place: usize,
}

impl<'a> Reply<'a> {
    #[inline]
    pub(super) fn new(service: &'a Service, peer: usize, place: usize) -> Self {
        Self { service, peer, place }
    }

    /// Makes progress once, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> Result<bool> {
        self.service.worker.check_not_in_handler("wait for a reply")?;
        let has_come = || self.service.streams.inspect(|it| it.replies.has_come(self.place));
        Ok(has_come() || self.service.worker.progress().map(|()| has_come())?)
    }

    /// Waits for the reply, and shows it to `read`, aligned to 8 bytes. If the handler has failed
    /// or panicked, the error is of the kind [`Handler`](crate::ErrorKind::Handler).
    #[inline]
    pub fn wait<R>(self, read: impl FnOnce(&[u8]) -> R) -> Result<R> {
        let bytes = self.await_answer()?;
        // SAFETY: they stay as they are until this reply's drop releases their place.
        Ok(read(unsafe { bytes.as_ref() }))
    }

    fn await_answer(&self) -> Result<NonNull<[u8]>> {
        let Service { worker, streams, .. } = self.service;
        streams.check_not_in_handler("wait for a reply")?;
        let take = || streams.inspect(|it| it.replies.take(self.place));
        take().unwrap_or_else(|| {
            worker.send_message_batches()?;
            let what = || format!("a handler of rank {} to reply", self.peer);
            let cause = || Cause::in_call("reply wait", Reason::Handler, Some(self.peer));
            worker.wait_for((what, cause), || take().transpose())
        })
    }
}

impl Drop for Reply<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(error) = self.service.streams.inspect(|it| it.replies.release(self.place)) {
            self.service.note_failure(error);
        }
    }
}

impl fmt::Debug for Reply<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("peer", &self.peer).finish_non_exhaustive()
    }
}
