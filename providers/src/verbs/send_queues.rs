//! The data path: posts work requests, counts credits, and decides which requests to signal.
//!
//! A request is signalled when its queue has no signalled one outstanding. So a lone put needs no
//! second request to be flushed, and a full queue always has a completion on its way.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use super::library::check;
use super::queue_pair::QueuePair;
use super::sys;
use super::tag::Tag;
use crate::{Atomic, Error, Local, Post, Remote, Result, Ticket};

/// A stream of writes is signalled this often, so that credits return before it runs dry.
const SIGNAL_INTERVAL: Ticket = 16;

/// What to ask of a peer.
#[derive(Clone, Copy)]
pub enum Operation {
    Write(Local, Remote),
    Read(Local, Remote),
    Atomic(Atomic, Local, Remote),
    /// A frame, and the buffer that it is staged in unless it goes inline.
    Send(Local, Option<u16>),
    /// A write of no bytes, which needs no key. Its completion vouches for all before it.
    Probe,
}

/// The way to one peer. Its tickets count the requests posted.
pub struct SendQueue {
    pub pair: QueuePair,
    /// Zero until the pair is connected, so that posting answers busy.
    pub depth: u64,
    posted: Ticket,
    signalled: Ticket,
    completed: Ticket,
}

impl SendQueue {
    /// Frees the slots up to the request that carried `tag`, and returns its ticket.
    #[inline]
    pub fn complete(&mut self, tag: Tag) -> Ticket {
        self.completed = tag.ticket_after(self.completed);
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
    /// Kept between posts, which store only the fields that their operation uses.
    request: sys::ibv_send_wr,
    segment: sys::ibv_sge,
}

impl SendQueues {
    pub fn new(pairs: Vec<QueuePair>, operations: &sys::ibv_context_ops) -> Self {
        let queue = |pair| SendQueue { pair, depth: 0, posted: 0, signalled: 0, completed: 0 };
        Self {
            by_peer: pairs.into_iter().map(queue).collect(),
            post_send: operations.post_send.expect("libibverbs fills every operation"),
            request: Default::default(),
            segment: Default::default(),
        }
    }

    /// Posts `operation`, signalled if `flags` or the queue's state call for it. Always inlined,
    /// so that each caller keeps only its own operation's stores.
    ///
    /// # Safety
    /// The operation's buffer must stay valid until it completes, or during the call if `flags`
    /// say inline.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        peer: usize,
        operation: Operation,
        mut flags: sys::ibv_send_flags,
    ) -> Result<Post> {
        let queue = &mut self.by_peer[peer];
        if queue.is_full() {
            return Ok(Post::Busy);
        }
        let ticket = queue.posted + 1;
        queue.posted = ticket;
        if flags & sys::IBV_SEND_SIGNALED != 0
            || !queue.awaits_completion()
            || ticket.is_multiple_of(SIGNAL_INTERVAL)
        {
            queue.signalled = ticket;
            flags |= sys::IBV_SEND_SIGNALED;
        }
        let pair = queue.pair.as_ptr();

        self.request.send_flags = flags;
        self.describe(operation, Tag::of_request(peer, ticket));
        let mut refused = MaybeUninit::uninit();
        // SAFETY: the pair is live and has a free slot, and the caller vouches for the buffer.
        match unsafe { (self.post_send)(pair, &mut self.request, refused.as_mut_ptr()) } {
            0 => Ok(Post::InFlight(ticket)),
            status => Err(refusal(status)),
        }
    }

    #[inline(always)]
    fn describe(&mut self, operation: Operation, mut tag: Tag) {
        match operation {
            Operation::Write(source, target) => {
                self.set_local(sys::IBV_WR_RDMA_WRITE, source);
                self.set_remote(target);
            }
            Operation::Read(sink, target) => {
                self.set_local(sys::IBV_WR_RDMA_READ, sink);
                self.set_remote(target);
            }
            Operation::Atomic(Atomic::FetchAdd(addend), sink, target) => {
                self.set_local(sys::IBV_WR_ATOMIC_FETCH_AND_ADD, sink);
                self.set_atomic(target, addend, 0);
            }
            Operation::Atomic(Atomic::CompareSwap { expected, new }, sink, target) => {
                self.set_local(sys::IBV_WR_ATOMIC_CMP_AND_SWP, sink);
                self.set_atomic(target, expected, new);
            }
            Operation::Send(source, buffer) => {
                self.set_local(sys::IBV_WR_SEND, source);
                tag = tag.holding(buffer);
            }
            Operation::Probe => {
                // No segment at all: to some adapters a length of zero means 2 GiB.
                (self.request.opcode, self.request.num_sge) = (sys::IBV_WR_RDMA_WRITE, 0);
                self.set_remote(Remote::default());
            }
        }
        self.request.wr_id = tag.0;
        // Set each time, since `self` may have moved.
        self.request.sg_list = &mut self.segment;
    }

    #[inline(always)]
    fn set_local(&mut self, opcode: sys::ibv_wr_opcode, local: Local) {
        (self.request.opcode, self.request.num_sge) = (opcode, 1);
        self.segment.addr = local.start as u64;
        self.segment.length = local.bytes as u32;
        self.segment.lkey = local.descriptor as u32;
    }

    #[inline(always)]
    fn set_remote(&mut self, target: Remote) {
        self.request.wr.rdma.remote_addr = target.address;
        self.request.wr.rdma.rkey = target.key as u32;
    }

    #[inline(always)]
    fn set_atomic(&mut self, target: Remote, compare_add: u64, swap: u64) {
        self.request.wr.atomic.remote_addr = target.address;
        self.request.wr.atomic.rkey = target.key as u32;
        self.request.wr.atomic.compare_add = compare_add;
        self.request.wr.atomic.swap = swap;
    }
}

#[cold]
fn refusal(status: c_int) -> Error {
    Error::system("post to the RDMA device", check(status).expect_err("the status is not zero"))
}
