//! What a process holds once for the whole job: its links, its shared memory and its control words.

mod arena;
mod contexts;
mod control;
mod farewell;
mod flush;
mod heap;
mod idle;
mod keepalive;
mod loss;
mod order;
mod presence;
mod progress;
mod registration;
mod requests;
mod revocation;
mod start;
mod statistics;
mod stuck;
mod wait;

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use farside_providers::shm::Segments;
use farside_providers::{Atomics, Connector, Offload};

use self::arena::Arena;
pub(crate) use self::arena::{Block, BlockOffset};
use self::contexts::{Context, Contexts};
pub(crate) use self::control::{Actor, Call, Control};
use self::control::{Releases, Runtime};
pub(crate) use self::farewell::Obligation;
use self::heap::Heap;
pub(crate) use self::heap::{Allocated, Pool};
use self::keepalive::Keepalive;
use self::presence::Presence;
use self::progress::Progress;
pub(crate) use self::registration::Registration;
pub(crate) use self::statistics::{Count, Counts};
pub(crate) use self::stuck::name_ranks;
use crate::agent::Agent;
use crate::link::{Activity, Link};
use crate::owner_lock::OwnerLock;
use crate::site::Route;
use crate::{Error, Provider, Result};

/// One of the engine's links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    /// To the ranks of this node.
    Node,
    /// To every rank, in a job of several nodes.
    Network,
}

/// What routes are chosen by: a link's capabilities, as the settings leave them.
pub(crate) struct Traits {
    /// Whether it has writes and reads of its own.
    pub(crate) transfers: bool,
    /// Whether to use its atomics.
    pub(crate) atomics: bool,
    /// Whether a frame costs little more than its own writes and reads, so that small ones should
    /// share one.
    pub(crate) batches: bool,
    /// Whether it costs no more, so that a lone one loses nothing by waiting for company.
    pub(crate) always_batches: bool,
    /// Whether to store control words by its writes. Nothing awaits those, so one that landed
    /// again could undo the word's next store.
    pub(crate) signals: bool,
    /// Whether what it has accepted may not leave until it is polled.
    needs_progress: bool,
    pub(crate) payload_bytes_max: usize,
    tail_bytes_max: usize,
}

impl Traits {
    fn of(link: &Link, may_batch: bool) -> Self {
        let capabilities = link.capabilities();
        let offload = capabilities.rma.map(|rma| rma.offload);
        let needs_progress = capabilities.needs_target_progress();
        let prefers_frames = (may_batch && needs_progress) || offload.is_none();
        let zero_copy = match offload {
            Some(Offload::Stream { zero_copy_bytes_max }) => Some(zero_copy_bytes_max),
            _ => None,
        };
        Self {
            transfers: offload.is_some(),
            atomics: capabilities.atomics() != Atomics::None && !prefers_frames,
            batches: prefers_frames && offload != Some(Offload::Transfers),
            always_batches: zero_copy.is_some(),
            signals: !prefers_frames && offload != Some(Offload::Transfers),
            needs_progress,
            payload_bytes_max: link.payload_bytes_max(),
            tail_bytes_max: zero_copy.unwrap_or(0),
        }
    }
}

/// A set of links, with all that the process's sets have in common. A process has a *first* engine,
/// on which peers reach it, and one more for each context.
#[repr(align(128))]
pub(crate) struct Engine {
    common: Arc<Common>,
    /// By `Lane`.
    links: Box<[Arc<OwnerLock<Link>>]>,
    /// Of the first link and of the last.
    activities: [Activity; 2],
    waiters: Presence,
    context: Option<Context>,
}

pub(crate) struct Common {
    pub(crate) rank: usize,
    /// For each rank, the lowest rank of its node.
    nodes: Box<[u32]>,
    pub(crate) provider: Provider,
    pub(crate) segments: Segments,
    pub(crate) counts: Option<Arc<Counts>>,
    /// By `Lane`.
    traits: Box<[Traits]>,
    arena: Arena,
    heap: Heap,
    releases: Releases,
    pub(crate) agent: Arc<Agent>,
    /// The network's. It is apart from the link, which serving it therefore leaves with its owner.
    connector: Option<Arc<dyn Connector>>,
    contexts: Contexts,
    revocations: revocation::Revocations,
    progress: Progress,
    /// Whether ranks share cores, so that spinning would keep another from running.
    pub(crate) is_crowded: bool,
    /// Whether this rank has no neighbour that could map its memory, and no provider that pins it.
    pub(crate) may_keep_memory_private: bool,
    /// How long a wait lasts before it explains itself, if ever.
    stuck_after: Option<Duration>,
    started: Instant,
    /// The number of the last look for dead neighbours.
    roll_call: AtomicU64,
    farewell: farewell::Farewell,
    keepalive: Arc<Keepalive>,
    failure: OnceLock<Error>,
    /// Whether this rank knows that every rank is leaving, so that an end is no longer a loss.
    has_finished: AtomicBool,
    bootstrap: Runtime,
}

impl Deref for Engine {
    type Target = Common;

    #[inline(always)]
    fn deref(&self) -> &Common {
        &self.common
    }
}

impl Engine {
    fn new(common: Arc<Common>, links: Vec<Link>, context: Option<Context>) -> Arc<Self> {
        let activities = [0, links.len() - 1].map(|lane| links[lane].activity());
        let links = links.into_iter().map(OwnerLock::new).map(Arc::new).collect();
        Arc::new(Self { common, links, activities, waiters: Presence::default(), context })
    }

    pub(crate) fn size(&self) -> usize {
        self.nodes.len()
    }

    /// The link that reaches `peer` most directly.
    #[inline]
    pub(crate) fn lane_to(&self, peer: usize) -> Lane {
        if self.nodes[peer] == self.nodes[self.rank] { Lane::Node } else { Lane::Network }
    }

    /// Where `peer` is, before anything is known of its memory.
    pub(crate) fn route_to(&self, peer: usize) -> Route {
        match self.lane_to(peer) {
            _ if peer == self.rank => Route::Mapped,
            Lane::Node => Route::Node,
            Lane::Network => Route::Network,
        }
    }

    pub(crate) fn has_network(&self) -> bool {
        self.links.len() > 1
    }

    pub(crate) fn describe(&self) -> String {
        let outermost = self.links.last().expect("there is a link to the node");
        let capabilities = outermost.lock().capabilities().clone();
        format!("ranks share cores: {}\n{}: {capabilities:?}", self.is_crowded, self.provider)
    }

    /// A number that this rank shares with just those of its node.
    pub(crate) fn node(&self) -> u32 {
        self.nodes[self.rank]
    }

    #[inline]
    pub(crate) fn traits(&self, lane: Lane) -> &Traits {
        &self.traits[lane as usize]
    }

    /// The job's failure, if it has failed.
    #[inline]
    pub(crate) fn check_health(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(self.fail(failure.clone())))
    }

    /// The link that reaches all ranks of a window.
    pub(crate) fn outermost_link(&self, spans_nodes: bool) -> &Arc<OwnerLock<Link>> {
        self.link(if spans_nodes { Lane::Network } else { Lane::Node })
    }

    fn link(&self, lane: Lane) -> &Arc<OwnerLock<Link>> {
        &self.links[lane as usize]
    }

    fn lanes(&self) -> impl Iterator<Item = Lane> {
        [Lane::Node, Lane::Network].into_iter().take(self.links.len())
    }

    /// Records a failure that no wait can outlive, and returns the first such.
    ///
    /// When it returns, no link writes to a lent buffer any more, so the caller may give them back.
    #[cold]
    pub(crate) fn fail(&self, error: Error) -> Error {
        let failure = self.failure.get_or_init(|| self.trace_and_spread(error));
        let abort =
            |engine: &Self| engine.links.iter().for_each(|link| link.lock().fail(failure.clone()));
        self.contexts.iter().for_each(|context| abort(&context));
        abort(self.first());
        failure.clone()
    }

    /// Waits for every rank to get here, and takes leave of the launcher. Peers may still need our
    /// provider to acknowledge their last signals: they are served in the background meanwhile.
    pub(crate) fn take_leave(&self) -> Result<()> {
        // A rank may have died since it signalled the last barrier, and a launcher would wait for it.
        let lost = self.loss_on_node().or_else(|| self.keepalive.await_loss(Duration::ZERO));
        lost.map_or(Ok(()), |loss| Err(self.lose(loss)))?;
        self.has_finished.store(true, Ordering::Relaxed);
        self.bootstrap.finalize()
    }

    /// Keeps every thread out of the providers' libraries, which are about to be torn down.
    pub(crate) fn stop(&self) {
        self.halt();
        self.fail(crate::error::error!(Left, "this rank has left the job; call Farside earlier"));
        self.stop_releasing();
        self.keepalive.close();
        self.contexts.close();
    }
}
