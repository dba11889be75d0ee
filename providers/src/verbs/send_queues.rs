//! The data path: posts work requests, counts credits, and decides which requests to signal.
//!
//! A request is signalled when its queue has no signalled one outstanding. So a lone put needs no
//! second request to be flushed, and a full queue always has a completion on its way.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use super::library::check;
use super::request::{Operation, Requests};
use super::sys;
use super::tag::Tag;
use crate::{Error, Post, Result, Ticket};

/// A stream of writes is signalled this often, so that credits return before it runs dry.
const SIGNAL_INTERVAL: Ticket = 16;

/// The way to one peer. Its tickets count the requests posted.
#[repr(align(64))]
pub struct SendQueue {
    pair: *mut sys::ibv_qp,
    tag: Tag,
    /// Zero until the pair is connected, so that posting answers busy.
    depth: u64,
    posted: Ticket,
    signalled: Ticket,
    completed: Ticket,
    /// Reads and atomics must wait until this request has completed.
    barrier: Ticket,
}

impl SendQueue {
    pub fn closed(peer: usize) -> Self {
        let (pair, tag) = (std::ptr::null_mut(), Tag::of_peer(peer));
        Self { pair, tag, depth: 0, posted: 0, signalled: 0, completed: 0, barrier: 0 }
    }

    pub fn is_open(&self) -> bool {
        self.depth > 0
    }

    /// Starts to use a connected pair, which must live for as long as anything is posted.
    pub fn open(&mut self, pair: *mut sys::ibv_qp, depth: u32) {
        (self.pair, self.depth) = (pair, depth.into());
    }

    /// Frees the slots up to the request that carried `tag`, and returns its ticket.
    #[inline]
    pub fn complete(&mut self, tag: Tag) -> Ticket {
        self.completed = tag.ticket_after(self.completed);
        self.completed
    }

    pub fn hold_fetches_behind_last_post(&mut self) {
        self.barrier = self.posted;
    }

    #[inline]
    pub fn holds_fetches(&self) -> bool {
        self.completed < self.barrier
    }

    pub fn completed(&self) -> Ticket {
        self.completed
    }

    #[inline]
    pub fn has_unsignalled_tail(&self) -> bool {
        self.signalled != self.posted
    }

    #[inline]
    pub fn awaits_completion(&self) -> bool {
        self.signalled != self.completed
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.posted - self.completed == self.depth
    }
}

type PostSend = unsafe extern "C" fn(
    *mut sys::ibv_qp,
    *mut sys::ibv_send_wr,
    *mut *mut sys::ibv_send_wr,
) -> c_int;

pub struct SendQueues {
    pub by_peer: Vec<SendQueue>,
    post_send: PostSend,
    requests: Requests,
}

impl SendQueues {
    pub fn new(ranks: usize, operations: &sys::ibv_context_ops) -> Self {
        Self {
            by_peer: (0..ranks).map(SendQueue::closed).collect(),
            post_send: operations.post_send.expect("libibverbs fills every operation"),
            requests: Requests::new(),
        }
    }

    /// Posts `operation`, signalled if `flags` or the queue's state call for it. Always inlined,
    /// so that each caller keeps only its own operation's stores.
    ///
    /// # Safety
    /// `peer` must have a queue. The operation's buffer must stay valid until it completes, or
    /// during the call if `flags` say inline.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        peer: usize,
        operation: Operation,
        mut flags: sys::ibv_send_flags,
    ) -> Result<Post> {
        debug_assert!(peer < self.by_peer.len());
        // SAFETY: the caller vouches for the peer.
        let queue = unsafe { self.by_peer.get_unchecked_mut(peer) };
        if queue.is_full() {
            return Ok(Post::Busy);
        }
        let ticket = queue.posted + 1;
        queue.posted = ticket;
        if flags & sys::IBV_SEND_SIGNALED != 0 || !queue.awaits_completion() || is_due(ticket) {
            queue.signalled = ticket;
            flags |= sys::IBV_SEND_SIGNALED;
        }
        let request = self.requests.describe(operation, queue.tag.with_ticket(ticket), flags);
        let mut refused = MaybeUninit::uninit();
        // SAFETY: the pair is live and has a free slot, and the caller vouches for the buffer.
        match unsafe { (self.post_send)(queue.pair, request, refused.as_mut_ptr()) } {
            0 => Ok(Post::InFlight(ticket)),
            status => Err(refusal(status)),
        }
    }
}

/// Marked cold so that a lone request, whose latency matters, never gets as far as asking.
#[cold]
#[inline]
fn is_due(ticket: Ticket) -> bool {
    ticket.is_multiple_of(SIGNAL_INTERVAL)
}

#[cold]
fn refusal(status: c_int) -> Error {
    Error::system("post to the RDMA device", check(status).expect_err("the status is not zero"))
}
