//! A short put and its flush on an adapter, by the thread that owns the link, with nothing that
//! only other cases need.
//!
//! False means that the general way must be taken. That picks up wherever these left off, and
//! reports any failure that they met.

use farside_providers::{Post, Remote, Transport};

use super::Link;
use crate::owner_lock::OwnerLock;

impl OwnerLock<Link> {
    /// Posts the whole write, or nothing.
    ///
    /// # Safety
    /// `peer` must be a rank of the job, and `source` readable for `bytes` bytes.
    #[inline(never)]
    pub(crate) unsafe fn write_express(
        &self,
        peer: usize,
        source: *const u8,
        bytes: usize,
        target: Remote,
    ) -> bool {
        let Some(mut link) = self.lock_as_owner() else { return false };
        let link = &mut *link;
        // Refuses no bytes at all too.
        if bytes.wrapping_sub(1) >= link.express_bytes_max {
            return false;
        }
        // SAFETY: the limit is zero on any other endpoint.
        let adapter = unsafe { link.endpoint.as_adapter().unwrap_unchecked() };
        // SAFETY: the peer is a rank, the link is alive, and the source is readable and short.
        match unsafe { adapter.write_inline(peer, source, bytes, target) } {
            Ok(Post::InFlight(ticket) | Post::Queued(ticket)) => {
                // SAFETY: there is an entry for each rank.
                unsafe { std::hint::assert_unchecked(peer < link.ledger.peers.len()) };
                link.track(peer, ticket);
                true
            }
            Ok(post) => post == Post::Done,
            Err(error) => link.fail_quietly(error),
        }
    }

    /// Polls once at most. True means that all that was issued to `peer` is visible there.
    ///
    /// # Safety
    /// `peer` must be a rank of the job.
    #[inline(never)]
    pub(crate) unsafe fn flush_express(&self, peer: usize) -> bool {
        let Some(mut link) = self.lock_as_owner() else { return false };
        let link = &mut *link;
        // SAFETY: there is an entry for each rank.
        let state = unsafe { link.ledger.peers.get_unchecked(peer) };
        if state.needs_care {
            return false;
        }
        if state.completed >= state.posted {
            return true;
        }
        // SAFETY: on any other endpoint, every peer needs care.
        let adapter = unsafe { link.endpoint.as_adapter().unwrap_unchecked() };
        if let Err(error) = adapter.poll(&mut link.ledger) {
            return link.fail_quietly(error);
        }
        // SAFETY: as above.
        let state = unsafe { link.ledger.peers.get_unchecked(peer) };
        state.completed >= state.posted && !link.ledger.has_errands
    }
}

impl Link {
    #[cold]
    #[inline(never)]
    fn fail_quietly(&mut self, error: farside_providers::Error) -> bool {
        self.fail(error.into());
        false
    }
}
