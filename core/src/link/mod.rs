//! An endpoint, and the record of what is in flight on it.
//!
//! Nothing here waits. A method that cannot go on answers `None`, and its caller polls and repeats.

mod express;
mod frames;
mod marks;
mod regions;
mod staging;
mod transfer;

use std::sync::Arc;
use std::time::Instant;

use farside_providers::{Capabilities, Endpoint, Events, Remote, Sleep, Ticket, Transport};

pub(crate) use self::frames::Inbox;
pub(crate) use self::marks::Scope;
use self::marks::{Mark, Round};
use self::regions::Regions;
use self::staging::{Chores, Staging};
use crate::{Error, Result};

#[derive(Clone, Default)]
#[repr(align(128))]
struct Peer {
    /// The last operation that a flush must wait for.
    posted: Ticket,
    /// The last operation that uses a buffer of the caller's.
    lent: Ticket,
    last_atomic: Ticket,
    completed: Ticket,
    /// The last operation that is known to need no read behind it.
    visible: Ticket,
    /// What a flush reads to push writes through, if this peer needs that.
    probe: Option<Remote>,
    /// What the flushes of all peers are waiting for.
    goal: Mark,
    chores: Chores,
    nudged: Option<Instant>,
    is_listed: bool,
    /// Whether a flush takes more than polling a live adapter until `posted` completes.
    needs_care: bool,
}

/// All that polling updates, apart so that the endpoint can be borrowed beside it.
struct Ledger {
    peers: Box<[Peer]>,
    staging: Staging,
    inbox: Arc<Inbox>,
    /// Whether something waits for the endpoint to be free again.
    has_errands: bool,
}

pub(crate) struct Link {
    endpoint: Endpoint,
    capabilities: Capabilities,
    /// Zero unless the endpoint is a live adapter.
    express_bytes_max: usize,
    ledger: Ledger,
    /// Every peer with something in flight, and some that had.
    listed: Vec<usize>,
    rounds_marked: Round,
    rounds_reached: Round,
    regions: Regions,
    failure: Option<Error>,
}

// SAFETY: the pointers inside lead to the link's own memory, or to buffers that were lent to it.
unsafe impl Send for Link {}

impl Link {
    pub(crate) fn new(mut endpoint: Endpoint, ranks: usize, inbox: Arc<Inbox>) -> Result<Self> {
        let is_adapter = endpoint.as_adapter().is_some();
        let peers = vec![Peer { needs_care: !is_adapter, ..Peer::default() }; ranks].into();
        let staging = Staging::new(&mut endpoint)?;
        Ok(Self {
            capabilities: endpoint.capabilities().clone(),
            express_bytes_max: if is_adapter {
                endpoint.capabilities().inline_bytes_max
            } else {
                0
            },
            endpoint,
            ledger: Ledger { peers, staging, inbox, has_errands: false },
            listed: Vec::with_capacity(ranks),
            rounds_marked: Round::default(),
            rounds_reached: Round::default(),
            regions: Regions::default(),
            failure: None,
        })
    }

    pub(crate) fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    pub(crate) fn address(&self) -> Vec<u8> {
        self.endpoint.address()
    }

    pub(crate) fn connect(&mut self, addresses: &[Vec<u8>]) -> Result<()> {
        self.endpoint.connect(addresses)?;
        self.capabilities = self.endpoint.capabilities().clone();
        Ok(())
    }

    /// Makes every flush to `peer` end with a read of `probe`.
    pub(crate) fn read_behind_writes(&mut self, peer: usize, probe: Remote) {
        let state = &mut self.ledger.peers[peer];
        (state.probe, state.needs_care) = (Some(probe), true);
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
            // These two shut the express calls.
            self.express_bytes_max = 0;
            self.ledger.peers.iter_mut().for_each(|peer| peer.needs_care = true);
        }
    }

    /// Makes progress, and says whether there was any.
    #[inline(always)]
    pub(crate) fn poll(&mut self) -> Result<bool> {
        let has_news = self.endpoint.poll(&mut self.ledger)?;
        if self.ledger.has_errands {
            self.run_errands();
        }
        Ok(has_news)
    }

    #[cold]
    fn run_errands(&mut self) {
        self.ledger.has_errands = false;
        self.ledger.staging.deregister_spent(&mut self.endpoint);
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
            list(&mut self.listed, peer, state);
        }
        state
    }
}

#[cold]
#[inline(never)]
fn list(listed: &mut Vec<usize>, peer: usize, state: &mut Peer) {
    state.is_listed = true;
    listed.push(peer);
}

impl Events for Ledger {
    #[inline(always)]
    fn completed(&mut self, peer: usize, through: Ticket) {
        let state = &mut self.peers[peer];
        state.completed = through;
        if !state.chores.is_empty() {
            self.has_errands |= self.staging.finish(&mut state.chores, through);
        }
    }

    #[inline(never)]
    fn frame(&mut self, frame: &[u8]) {
        self.inbox.accept(frame);
    }
}
