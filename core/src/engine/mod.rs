//! What a process holds once for the whole job: its links, its shared memory and its control words.

mod arena;
mod control;
mod flush;
mod progress;
mod registration;
mod start;
mod statistics;
mod wait;

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use farside_providers::Capabilities;
use farside_providers::shm::Segments;
use parking_lot::Mutex;

use self::arena::Arena;
pub(crate) use self::arena::Block;
pub(crate) use self::control::{Actor, Control, Place};
use self::progress::Progress;
pub(crate) use self::registration::Registration;
pub(crate) use self::statistics::{Count, Counts};
use crate::bootstrap::Bootstrap;
use crate::link::{Inbox, Link};
use crate::owner_lock::OwnerLock;
use crate::{Error, Result};

/// One of the engine's links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    /// To the ranks of this node.
    Node,
    /// To every rank, in a job of several nodes.
    Network,
}

pub(crate) struct Engine {
    pub(crate) rank: usize,
    /// For each rank, the lowest rank of its node.
    nodes: Box<[u32]>,
    pub(crate) provider: String,
    pub(crate) segments: Segments,
    pub(crate) counts: Option<Arc<Counts>>,
    /// By `Lane`.
    links: Box<[Arc<OwnerLock<Link>>]>,
    capabilities: Box<[Capabilities]>,
    arena: Arena,
    inbox: Arc<Inbox>,
    progress: Progress,
    /// Whether ranks share cores, so that spinning would keep another from running.
    is_crowded: bool,
    started: Instant,
    failure: OnceLock<Error>,
    bootstrap: Mutex<Box<dyn Bootstrap>>,
}

impl Engine {
    pub(crate) fn size(&self) -> usize {
        self.nodes.len()
    }

    /// The link that reaches `peer` most directly.
    #[inline]
    pub(crate) fn lane_to(&self, peer: usize) -> Lane {
        if self.nodes[peer] == self.nodes[self.rank] { Lane::Node } else { Lane::Network }
    }

    pub(crate) fn capabilities(&self, lane: Lane) -> &Capabilities {
        &self.capabilities[lane as usize]
    }

    /// The link on which express calls may succeed.
    pub(crate) fn farthest_link(&self) -> &Arc<OwnerLock<Link>> {
        self.links.last().expect("there is a link to the node")
    }

    fn lanes(&self) -> impl Iterator<Item = Lane> {
        [Lane::Node, Lane::Network].into_iter().take(self.links.len())
    }

    /// Records a failure that no wait can outlive, and returns the first such.
    ///
    /// When it returns, no link touches a lent buffer any more, so the caller may give them back.
    #[cold]
    pub(crate) fn fail(&self, error: Error) -> Error {
        let first = self.failure.get_or_init(|| error);
        self.links.iter().for_each(|link| link.lock().fail(first.clone()));
        first.clone()
    }

    /// Leaves the job, once every rank has come this far.
    pub(crate) fn stop(&self) -> Result<()> {
        // Peers may still need our provider to acknowledge their last signals, and they are
        // served in the background while we wait here.
        self.bootstrap.lock().finalize()?;
        self.halt();
        self.fail(crate::error::error!(Epoch, "this rank has left the job; call Farside earlier"));
        Ok(())
    }
}
