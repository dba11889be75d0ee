//! A transport, with the record of what is in flight on it.
//!
//! Three streams lead to each peer: the transport's own writes, reads and atomics (`rma`), frames for
//! the peer's responder (`frames`), and updates that take several atomics (`atomics`). None waits
//! for another unless `order` finds that it must.
//!
//! Nothing here waits for more than microseconds. A method that cannot go on answers `None`, and its
//! caller polls and repeats. Whatever is left waiting for a poll starts the endpoint's [`Timer`].

mod atomics;
mod busy;
mod cache;
mod cache_entries;
mod contact;
mod fast;
mod flush;
mod frames;
mod hazards;
mod lists;
mod order;
mod peer;
mod point;
mod regions;
mod registration;
mod rma;
mod staging;
mod streams;
#[cfg(test)]
mod tests;
mod tracker;
mod updates;

use std::sync::{Arc, OnceLock};

use farside_providers::{
    AnyTransport, Capabilities, Connector, PeerTable, Post, Remote, Sleep, Ticket, Transport,
};

pub(crate) use self::busy::Activity;
use self::busy::BusyPeers;
pub(crate) use self::contact::Contacts;
use self::peer::Peer;
pub(crate) use self::point::{Behind, FlushPoint, Scope, Via};
use self::regions::Regions;
pub(crate) use self::staging::SMALL_BYTES;
use self::staging::Staging;
use self::tracker::Tracker;
pub(crate) use self::updates::Change;
use super::streams::Streams;
use super::timer::{Ticker, Timer};
use crate::clock::Clock;
use crate::message::{FramePool, Responder};
use crate::{Error, Result};

/// How often a fast path polls before its thread looks after anything else.
const FAST_POLLS_MAX: u16 = 256;

/// What all endpoints of a process are made with.
#[derive(Clone)]
pub(crate) struct Environment {
    pub(crate) ranks: usize,
    pub(crate) responder: Arc<Responder>,
    pub(crate) clock: Clock,
    pub(crate) ticker: Ticker,
    /// Set once this rank has made a messenger.
    pub(crate) streams: Arc<OnceLock<Arc<Streams>>>,
    /// Whether `FARSIDE_PROFILE` is set.
    pub(crate) times_waits: bool,
}

/// Aligned so that two threads' endpoints share no cache line.
#[repr(align(128))]
pub(crate) struct Endpoint {
    transport: AnyTransport,
    capabilities: Capabilities,
    /// Zero unless the transport is a live adapter.
    fast_bytes_max: u16,
    /// How often a flush on an adapter polls by itself. Only the worker's waits can be timed.
    flush_polls_max: u16,
    tracker: Tracker,
    busy: BusyPeers,
    /// None inside the node.
    contacts: Option<Contacts>,
    /// Every peer with requests in an open frame, and some that had.
    batching: Vec<usize>,
    /// The peers with updates that wait for a completion in order to be posted.
    updating: Vec<usize>,
    /// The last peer for which the transport has queued an operation.
    queued: Option<usize>,
    /// Nobody else polls a context, so its timer runs for as long as a peer may need that.
    is_context: bool,
    timer: Arc<Timer>,
    is_timed: bool,
    /// How many flushes of all have begun, and have reached their points.
    flushes_begun: u64,
    flushes_reached: u64,
    regions: Regions,
    clock: Clock,
    failure: Option<Error>,
    is_aborted: bool,
    has_stored: bool,
}

// SAFETY: the pointers inside lead to the endpoint's own memory, or to buffers that it has borrowed.
unsafe impl Send for Endpoint {}

impl Endpoint {
    /// `context` is the number of the context that it belongs to, or zero.
    pub(crate) fn new(
        mut transport: AnyTransport,
        context: u16,
        environment: &Environment,
    ) -> Result<Self> {
        let Environment { ranks, responder, clock, ticker, streams, times_waits } =
            environment.clone();
        let capabilities = transport.capabilities().clone();
        let inline_bytes_max = capabilities.rma.map_or(0, |rma| rma.inline_bytes_max);
        let fast_bytes_max = transport.as_verbs().map_or(0, |_| inline_bytes_max as u16);
        let tracker = Tracker {
            peers: PeerTable::new(ranks),
            contexts: Default::default(),
            staging: Staging::new(&mut transport, if fast_bytes_max > 0 { ranks } else { 0 })?,
            frames: FramePool::new(
                capabilities.frame_bytes_max,
                responder.header(context),
                transport.address(),
            ),
            responder,
            streams,
            has_work: false,
            new_contexts: Vec::new(),
            backlog: Default::default(),
            spent_regions: Vec::new(),
            cache: Default::default(),
            fault: None,
        };
        Ok(Self {
            transport,
            capabilities,
            fast_bytes_max,
            flush_polls_max: if times_waits { 0 } else { FAST_POLLS_MAX },
            tracker,
            busy: BusyPeers::default(),
            contacts: None,
            batching: Vec::new(),
            updating: Vec::new(),
            queued: None,
            is_context: context != 0,
            timer: Timer::new(ticker).into(),
            is_timed: false,
            flushes_begun: 0,
            flushes_reached: 0,
            regions: Regions::default(),
            clock,
            failure: None,
            is_aborted: false,
            has_stored: false,
        })
    }

    /// A further endpoint to the same peers, for the context with that number.
    pub(crate) fn open_context(&self, context: u16, environment: &Environment) -> Result<Self> {
        let mut endpoint = Self::new(self.transport.open_context()?, context, environment)?;
        endpoint.contacts = self.contacts.clone();
        Ok(endpoint)
    }

    /// Makes it the network's, once `connect` has told the transport of its peers.
    pub(crate) fn join_network(
        &mut self,
        contacts: Contacts,
        connect: impl FnOnce(&mut AnyTransport) -> farside_providers::Result<()>,
    ) -> Result<()> {
        connect(&mut self.transport)?;
        self.capabilities = self.transport.capabilities().clone();
        let needs_push = self.capabilities.rma.map_or(Some(false), |_| contacts.needs_push);
        self.contacts = Some(Contacts { needs_push, ..contacts });
        Ok(())
    }

    fn scratch_word(&self, peer: usize) -> Remote {
        self.contacts.as_ref().expect("only the network has use for it").scratch_word(peer)
    }

    pub(crate) fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    pub(crate) fn connector(&self) -> Option<Arc<dyn Connector>> {
        self.transport.connector()
    }

    pub(super) fn activity(&self) -> Activity {
        self.busy.activity.clone()
    }

    pub(super) fn timer(&self) -> Arc<Timer> {
        self.timer.clone()
    }

    /// Runs `step`, unless an earlier one has failed.
    #[inline(always)]
    pub(super) fn run<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        step(self).inspect_err(|error| self.shut(error))
    }

    /// Refuses all further use. Peers learn nothing yet, as the job has still to find the cause.
    #[cold]
    fn shut(&mut self, error: &Error) {
        self.failure.get_or_insert_with(|| error.clone());
        self.timer.stop();
        // These shut the fast paths.
        self.busy.activity.set_busy();
        self.fast_bytes_max = 0;
        let open = self.tracker.peers.iter_mut().filter(|peer| peer.fast_write_bytes_max > 0);
        open.for_each(|peer| peer.gate_fast_path(0));
    }

    /// After this, nothing touches a borrowed buffer or a window through this endpoint.
    pub(super) fn fail(&mut self, error: Error) {
        if !std::mem::replace(&mut self.is_aborted, true) {
            self.shut(&error);
            self.transport.abort();
        }
    }

    /// Makes progress, and says whether there was any.
    #[inline]
    pub(crate) fn poll(&mut self) -> Result<bool> {
        let has_news = self.transport.poll(&mut self.tracker)?;
        self.follow_poll().map(|()| has_news)
    }

    #[inline(always)]
    fn follow_poll(&mut self) -> Result<()> {
        if self.tracker.has_work {
            // An adapter needs no more than that poll. Software may need several.
            let peers = &self.tracker.peers;
            self.queued.take_if(|&mut it| {
                self.fast_bytes_max > 0 || peers[it].completed >= peers[it].posted
            });
            self.do_work()?;
        }
        Ok(())
    }

    /// The same for a thread that is waiting anyway, and so can spare peers some work.
    #[inline(always)]
    pub(super) fn poll_and_assist(&mut self) -> Result<bool> {
        // A short turn shortens the time for which news lies unseen.
        let Some(shm) = self.transport.as_shm() else {
            return Ok(self.transport.assist_peers() | self.poll()?);
        };
        let has_news = shm.assist_peers() | shm.poll(&mut self.tracker)?;
        self.follow_poll().map(|()| has_news)
    }

    #[inline(never)]
    fn do_work(&mut self) -> Result<()> {
        self.tracker.fault.take().map_or(Ok(()), Err)?;
        self.deregister_spent();
        // The transport numbers them in this order, as the tracker has.
        for (rank, address) in self.tracker.new_contexts.drain(..) {
            self.transport.admit(rank, &address)?;
        }
        self.send_backlog()?;
        self.post_updates()?;
        self.tracker.has_work = self.needs_polling();
        if self.tracker.has_work {
            self.start_timer();
        } else if std::mem::take(&mut self.is_timed) {
            self.timer.stop();
        }
        Ok(())
    }

    fn needs_polling(&mut self) -> bool {
        let needs_origin = self.capabilities.needs_target_progress();
        let is_unfinished = |peer: &Peer| {
            peer.has_unconfirmed_frames() || (needs_origin && peer.completed < peer.posted)
        };
        self.queued.is_some()
            || !self.tracker.backlog.is_empty()
            || !self.updating.is_empty()
            || self.has_open_frames()
            || (self.is_context
                && self.busy.peers.iter().any(|it| is_unfinished(&self.tracker.peers[it.0])))
    }

    /// Notes that something waits for a later poll or flush, which may never come.
    #[inline]
    fn start_timer(&mut self) {
        self.tracker.has_work = true;
        if !std::mem::replace(&mut self.is_timed, true) {
            self.timer.start();
        }
    }

    /// Sends all that is waiting, in place of the thread that issued it.
    pub(super) fn send_overdue(&mut self) -> Result<()> {
        /// Enough for a few round trips, since a loop that tries once a tick would seldom win.
        const POLLS_MAX: usize = 2000;
        self.send_all_frames()?;
        if self.is_context {
            self.begin_flush_all(Scope::Remote)?;
        }
        for _ in 0..POLLS_MAX {
            if !self.poll()? && self.updating.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Whether there is work that no descriptor will announce.
    pub(super) fn has_backlog(&self) -> bool {
        !self.tracker.backlog.is_empty()
    }

    pub(super) fn prepare_sleep(&mut self) -> Result<Sleep> {
        Ok(self.transport.prepare_sleep()?)
    }

    /// Records a posted operation that flushes must wait for, and gives its ticket. That is zero if
    /// it is complete already, and `None` if the transport was busy.
    #[inline(always)]
    fn track(&mut self, peer: usize, post: Post) -> Option<Ticket> {
        let ticket = match post {
            Post::InFlight(ticket) => ticket,
            Post::Queued(ticket) => {
                self.note_queued(peer);
                ticket
            }
            Post::Done => return Some(0),
            Post::Busy => return None,
        };
        self.list(peer).posted = ticket;
        Some(ticket)
    }

    #[inline(never)]
    fn note_queued(&mut self, peer: usize) {
        self.queued = Some(peer);
        self.start_timer();
    }

    #[inline(always)]
    fn list(&mut self, peer: usize) -> &mut Peer {
        let state = &mut self.tracker.peers[peer];
        if !state.is_listed {
            self.busy.add(peer, state, (&self.contacts, &self.fast_bytes_max));
        }
        state
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if !self.is_aborted {
            self.transport.abort();
        }
        self.close_cache();
        self.tracker.spent_regions.extend(self.tracker.staging.region.take());
        self.tracker.spent_regions.drain(..).for_each(|region| self.transport.deregister(region));
    }
}
