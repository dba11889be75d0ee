//! What each endpoint has to itself besides its connections, and how large that is.
//!
//! A completion queue is never resized, which is slow where it can be done at all. It has an entry
//! for every receive buffer, and for as many signalled requests as the endpoint has credits.

use std::ptr;
use std::sync::Arc;

use super::completion_queue::CompletionQueue;
use super::frames::{ReceiveBuffers, ReceiveQueue, SendBuffers};
use super::library::Owned;
use super::memory::{Domain, RAILS_MAX, pinning_error};
use super::rails::Rails;
use super::self_test::Inline;
use super::sys;
use crate::Result;

/// Far more than the network holds, so that a few stopped peers cannot use them up.
const CREDITS_MAX: usize = 2048;
/// A shared receive queue starts with so many buffers, and grows by as many.
pub const SHARED_BUFFERS_STEP: u16 = 64;
const SHARED_BUFFERS_MAX: usize = 1024;
/// The send slots and the receive buffers of a connection that only carries a context's frames.
pub const FEW: u16 = 8;
/// About what an entry of a receive queue pins. Only error messages rely on it.
const RECEIVE_ENTRY_BYTES: usize = 32;

/// What the connector needs to make an endpoint's queue pairs.
#[derive(Clone, Copy)]
pub struct Template {
    pub primary: u8,
    /// By rail.
    pub domains: [*mut sys::ibv_pd; RAILS_MAX],
    pub completions: [*mut sys::ibv_cq; RAILS_MAX],
    /// Null if the adapter has none.
    pub shared_receives: *mut sys::ibv_srq,
    /// Without that, the buffers of a connection between two primary endpoints.
    pub receives_for_rank: u16,
    /// How many more receive buffers there is room for.
    pub receives_left: usize,
    /// The slots of a send queue to a rank.
    pub depth: u16,
    pub inline: Inline,
}

/// Fields drop in order. Drop the endpoint's queue pairs first.
pub struct Queues {
    shared_receives: Option<Owned<sys::ibv_srq>>,
    _receive_buffers: Option<ReceiveBuffers>,
    /// None until [`Self::pin`].
    pub send_buffers: Option<SendBuffers>,
    /// The primary rail's.
    pub completions: CompletionQueue,
    pub other_completions: Option<CompletionQueue>,
    _thread_domain: Option<ThreadDomain>,
    pub template: Template,
    pub credits: u32,
    pub rails: Arc<Rails>,
}

impl Queues {
    pub fn new(
        rails: Arc<Rails>,
        primary: u8,
        ranks: usize,
        inline: Inline,
        is_first: bool,
    ) -> Result<Self> {
        let domain = rails.domain(primary);
        let limits = &domain.adapter.limits;
        // Larger jobs spread their traffic, and get shallower queues so as to pin less. Drivers
        // round up to a power of two, so a slot more could double the memory.
        let depth = 1 << (8192 / ranks).clamp(32, 256).min(limits.max_qp_wr as usize).ilog2();
        let credits = ((ranks + 1) * depth).min(CREDITS_MAX);
        // A queue that breaks completes all its requests, signalled or not.
        let sends = credits + depth;

        let receives_for_rank = (512 / ranks).clamp(FEW.into(), SHARED_BUFFERS_STEP.into());
        let receives = match (limits.max_srq > 0, is_first) {
            (true, true) => SHARED_BUFFERS_MAX.min(limits.max_srq_wr as usize),
            (true, false) => SHARED_BUFFERS_STEP.into(),
            // Each of a peer's rails may connect, and so may some contexts of each.
            (false, true) => {
                RAILS_MAX * ranks * receives_for_rank + (16 * ranks + 1024) * usize::from(FEW)
            }
            (false, false) => RAILS_MAX * ranks * usize::from(FEW),
        };
        let receives = receives.min((limits.max_cqe as usize).saturating_sub(sends));

        let completions = CompletionQueue::new(&domain.adapter, sends + receives)?;
        let other = rails.other(primary).map(|rail| rails.domain(rail));
        let other_completions =
            other.map(|it| CompletionQueue::new(&it.adapter, sends)).transpose()?;
        let shared_receives =
            (limits.max_srq > 0).then(|| shared_queue(domain, receives)).transpose()?;
        let thread_domain = ThreadDomain::new(domain);

        let own_domain = thread_domain.as_ref().map_or(&domain.handle, |it| &it.parent);
        let mut template = Template {
            primary,
            domains: [own_domain.as_ptr(), other.map_or(ptr::null_mut(), |it| it.handle.as_ptr())],
            completions: [Some(&completions), other_completions.as_ref()]
                .map(|queue| queue.map_or(ptr::null_mut(), |it| it.handle.as_ptr())),
            shared_receives: shared_receives.as_ref().map_or(ptr::null_mut(), Owned::as_ptr),
            receives_for_rank: receives_for_rank as u16,
            receives_left: match shared_receives {
                Some(_) => receives.saturating_sub(SHARED_BUFFERS_STEP.into()),
                None => receives,
            },
            depth: depth as u16,
            inline,
        };
        template.domains.rotate_left(primary.into());
        template.completions.rotate_left(primary.into());
        let mut queues = Self {
            shared_receives,
            _receive_buffers: None,
            send_buffers: None,
            completions,
            other_completions,
            _thread_domain: thread_domain,
            template,
            credits: credits as u32,
            rails,
        };
        // A context hears only from those that it has sent to, and many never send.
        if is_first {
            queues.pin()?;
        }
        Ok(queues)
    }

    /// Makes the buffers for frames, unless that has been done.
    pub fn pin(&mut self) -> Result<&mut SendBuffers> {
        if self.send_buffers.is_none() {
            let (buffers, domain) =
                (SendBuffers::new(&self.rails.domains)?, self.rails.domain(self.template.primary));
            if let Some(queue) = &self.shared_receives {
                let queue = ReceiveQueue::shared(&domain.adapter, queue.as_ptr());
                // SAFETY: the template leaves room for these, and the fields drop in order.
                self._receive_buffers =
                    Some(unsafe { ReceiveBuffers::post(domain, queue, SHARED_BUFFERS_STEP) }?);
            }
            self.send_buffers = Some(buffers);
        }
        Ok(self.send_buffers.as_mut().expect("just made"))
    }
}

fn shared_queue(domain: &Domain, entries: usize) -> Result<Owned<sys::ibv_srq>> {
    let library = domain.adapter.library;
    let attr = sys::ibv_srq_attr { max_wr: entries as u32, max_sge: 1, srq_limit: 0 };
    let mut request = sys::ibv_srq_init_attr { attr, ..Default::default() };
    // SAFETY: the domain is live.
    unsafe {
        Owned::new(
            library.ibv_create_srq(domain.handle.as_ptr(), &mut request),
            library.ibv_destroy_srq,
        )
    }
    .map_err(|cause| {
        pinning_error("create a shared receive queue", entries * RECEIVE_ENTRY_BYTES, cause)
    })
}

/// Tells the driver that one thread at a time uses the pairs made in `parent`. It then gives them
/// a doorbell of their own, and takes no lock to post.
struct ThreadDomain {
    parent: Owned<sys::ibv_pd>,
    _handle: Owned<sys::ibv_td>,
}

impl ThreadDomain {
    /// None if the driver has none, or has run out.
    fn new(domain: &Domain) -> Option<Self> {
        let (adapter, verbs) = (&domain.adapter, domain.adapter.newer_operations()?);
        let (context, dealloc) = (adapter.context.as_ptr(), verbs.dealloc_td?);
        // SAFETY: the context and the domain are live, and the fields drop in order.
        unsafe {
            let handle =
                Owned::new(verbs.alloc_td?(context, &mut Default::default()), dealloc).ok()?;
            let (pd, td) = (domain.handle.as_ptr(), handle.as_ptr());
            let mut request = sys::ibv_parent_domain_init_attr { pd, td, ..Default::default() };
            let parent = verbs.alloc_parent_domain?(context, &mut request);
            Some(Self {
                parent: Owned::new(parent, adapter.library.ibv_dealloc_pd).ok()?,
                _handle: handle,
            })
        }
    }
}
