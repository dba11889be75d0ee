//! An endpoint, and the record of what is in flight on it.
//!
//! Nothing here waits for more than microseconds. A method that cannot go on answers `None`, and its
//! caller polls and repeats.

mod channel;
mod express;
mod frames;
mod listed;
mod marks;
mod order;
mod receive;
mod regions;
mod staging;
mod transfer;

use std::collections::VecDeque;
use std::sync::Arc;

use farside_providers::Endpoint;
use farside_providers::{Capabilities, Connector, Events, Remote, Rma, Sleep, Ticket, Transport};

pub(crate) use self::channel::Sink;
use self::channel::{Channel, Spares};
pub(crate) use self::listed::Activity;
use self::listed::Listed;
use self::marks::Round;
pub(crate) use self::marks::{Mark, Scope};
pub(crate) use self::order::Lead;
use self::receive::Guests;
use self::regions::Regions;
pub(crate) use self::staging::SMALL_BYTES;
use self::staging::{Chores, Staging};
use crate::agent::Agent;
use crate::agent::wire::{self, Header};
use crate::{Error, Result};

#[derive(Default)]
#[repr(align(128))]
struct Peer {
    /// The last operation that a flush must wait for.
    posted: Ticket,
    /// The last operation that uses a buffer of the caller's.
    lent: Ticket,
    last_atomic: Ticket,
    /// The last read or atomic that a later post could overtake.
    last_unfenced: Ticket,
    completed: Ticket,
    /// The last operation that is known to need no read behind it.
    visible: Ticket,
    /// The same for request frames, by number. The last may still be open.
    frames_issued: u64,
    frames_lent: u64,
    frames_confirmed: u64,
    /// The last that writes and atomics must not overtake.
    frames_ahead: u64,
    /// What the flushes of all peers are waiting for.
    goal: Mark,
    /// What a flush reads to push writes through, if this peer needs that.
    probe: Option<Box<Remote>>,
    channel: Option<Box<Channel>>,
    chores: Chores,
    is_listed: bool,
    /// Whether a flush takes more than polling a live adapter until `posted` completes.
    needs_care: bool,
    /// Whether it does so even when no frame is in flight.
    always_needs_care: bool,
}

impl Peer {
    fn always_take_care(&mut self) {
        (self.needs_care, self.always_needs_care) = (true, true);
    }
}

/// All that polling updates, apart so that the endpoint can be borrowed beside it.
struct Ledger {
    /// The ranks, then the guests.
    peers: Vec<Peer>,
    guests: Guests,
    staging: Staging,
    agent: Arc<Agent>,
    spares: Spares,
    /// Peers with closed frames that have yet to leave.
    backlog: VecDeque<usize>,
    /// What went wrong in serving a frame.
    fault: Option<Error>,
    /// Whether something waits for the endpoint to be free again.
    has_errands: bool,
    /// Whether that includes answers which no thread here would otherwise come back for.
    owes_answers: bool,
}

/// Aligned so that two threads' links share no cache line.
#[repr(align(128))]
pub(crate) struct Link {
    endpoint: Endpoint,
    capabilities: Capabilities,
    /// Zero unless the endpoint is a live adapter.
    express_bytes_max: usize,
    ledger: Ledger,
    listed: Listed,
    /// Every peer with requests in an open frame, and some that had.
    gathering: Vec<usize>,
    rounds_marked: Round,
    rounds_reached: Round,
    regions: Regions,
    failure: Option<Error>,
}

// SAFETY: the pointers inside lead to the link's own memory, or to buffers that were lent to it.
unsafe impl Send for Link {}

impl Link {
    pub(crate) fn new(endpoint: Endpoint, ranks: usize, agent: Arc<Agent>) -> Result<Self> {
        Self::of_context(endpoint, ranks, agent, 0)
    }

    /// A further link to the same peers, for the context with that number.
    pub(crate) fn open_context(&mut self, ranks: usize, context: u16) -> Result<Self> {
        let agent = self.ledger.agent.clone();
        let mut link = Self::of_context(self.endpoint.open_context()?, ranks, agent, context)?;
        for (peer, state) in self.ledger.peers.iter().enumerate() {
            state.probe.iter().for_each(|probe| link.read_behind_writes(peer, **probe));
        }
        Ok(link)
    }

    fn of_context(
        mut endpoint: Endpoint,
        ranks: usize,
        agent: Arc<Agent>,
        context: u16,
    ) -> Result<Self> {
        let capabilities = endpoint.capabilities().clone();
        let mut peers: Vec<Peer> = (0..ranks).map(|_| Peer::default()).collect();
        let mut express_bytes_max = capabilities.rma.map_or(0, |rma| rma.inline_bytes_max);
        if endpoint.as_adapter().is_none() {
            express_bytes_max = 0;
            peers.iter_mut().for_each(Peer::always_take_care);
        }
        let (secret, source) = (agent.secret, agent.rank as u32);
        let header = Header { secret, source, context, ..bytemuck::Zeroable::zeroed() };
        let frame_bytes = capabilities.frame_bytes_max.min(wire::FRAME_BYTES_MAX);
        let ledger = Ledger {
            peers,
            guests: Guests::default(),
            staging: Staging::new(&mut endpoint)?,
            agent,
            spares: Spares::new(frame_bytes, header, endpoint.address()),
            backlog: VecDeque::new(),
            fault: None,
            has_errands: false,
            owes_answers: false,
        };
        Ok(Self {
            endpoint,
            capabilities,
            express_bytes_max,
            ledger,
            listed: Listed::new(ranks),
            gathering: Vec::new(),
            rounds_marked: Round::default(),
            rounds_reached: Round::default(),
            regions: Regions::default(),
            failure: None,
        })
    }

    pub(crate) fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    #[inline(always)]
    fn rma(&self) -> &Rma {
        self.capabilities
            .rma
            .as_ref()
            .expect("only a provider that has them is asked for transfers")
    }

    /// The longest payload of a record, and of its answer.
    pub(crate) fn payload_bytes_max(&self) -> usize {
        self.ledger.spares.frame_bytes - wire::OVERHEAD_BYTES
    }

    pub(crate) fn activity(&self) -> Activity {
        self.listed.activity.clone()
    }

    pub(crate) fn address(&self) -> Vec<u8> {
        self.endpoint.address()
    }

    pub(crate) fn connect(&mut self, addresses: &[Vec<u8>]) -> Result<()> {
        self.endpoint.connect(addresses)?;
        self.capabilities = self.endpoint.capabilities().clone();
        Ok(())
    }

    pub(crate) fn connector(&self) -> Option<Arc<dyn Connector>> {
        self.endpoint.connector()
    }

    /// Makes every flush to `peer` end with a read of `probe`.
    pub(crate) fn read_behind_writes(&mut self, peer: usize, probe: Remote) {
        self.ledger.peers[peer].probe = Some(Box::new(probe));
        self.ledger.peers[peer].always_take_care();
    }

    #[inline(always)]
    pub(crate) fn check_health(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// After this, nothing touches a lent buffer or a window through this link.
    pub(crate) fn fail(&mut self, error: Error) {
        if self.failure.is_none() {
            self.failure = Some(error);
            self.endpoint.abort();
            // These three shut the express calls.
            self.listed.activity.set_busy();
            self.express_bytes_max = 0;
            self.ledger.peers.iter_mut().for_each(Peer::always_take_care);
        }
    }

    /// Makes progress, and says whether there was any.
    #[inline]
    pub(crate) fn poll(&mut self) -> Result<bool> {
        let has_news = self.endpoint.poll(&mut self.ledger)?;
        if self.ledger.has_errands {
            self.run_errands()?;
        }
        Ok(has_news)
    }

    /// The same for a thread that is waiting anyway, and so can spare peers some work.
    #[inline]
    pub(crate) fn poll_and_help(&mut self) -> Result<bool> {
        Ok(self.endpoint.assist_peers() | self.poll()?)
    }

    #[inline(never)]
    fn run_errands(&mut self) -> Result<()> {
        self.ledger.has_errands = false;
        self.ledger.fault.take().map_or(Ok(()), Err)?;
        self.ledger.staging.deregister_spent(&mut self.endpoint);
        self.admit_guests()?;
        self.send_backlog()?;
        if std::mem::take(&mut self.ledger.owes_answers) && self.ledger.has_errands {
            self.ledger.agent.ring();
        }
        Ok(())
    }

    /// Whether there is work that no descriptor will announce.
    pub(crate) fn has_errands(&self) -> bool {
        self.ledger.has_errands
    }

    pub(crate) fn prepare_sleep(&mut self) -> Result<Sleep> {
        Ok(self.endpoint.prepare_sleep()?)
    }

    /// Records an operation that flushes must wait for.
    #[inline(always)]
    fn track(&mut self, peer: usize, ticket: Ticket) -> &mut Peer {
        let state = &mut self.ledger.peers[peer];
        state.posted = ticket;
        if !state.is_listed {
            self.listed.add(peer, state);
        }
        state
    }
}

impl Events for Ledger {
    #[inline(always)]
    fn completed(&mut self, peer: usize, through: Ticket) {
        debug_assert!(peer < self.peers.len());
        // SAFETY: an endpoint reports only peers that were posted to, and each of those has an entry.
        let state = unsafe { self.peers.get_unchecked_mut(peer) };
        state.completed = through;
        if !state.chores.is_empty() {
            self.has_errands |= self.staging.finish(&mut state.chores, through);
        }
    }

    #[inline(never)]
    fn frame(&mut self, frame: &[u8]) {
        if self.fault.is_none() {
            self.fault = self.receive(frame).err();
            self.has_errands |= self.fault.is_some();
        }
    }
}
