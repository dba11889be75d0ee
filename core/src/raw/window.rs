//! A window, and what it knows of each target.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};

use farside_providers::shm::{Segment, is_forked_child};
use parking_lot::Mutex;

use super::counter::Counters;
use super::epoch::Epochs;
use super::exposed::Exposed;
use super::mirror::Mirror;
use crate::agent::{Copies, Directory};
use crate::engine::{Actor, Call, Control, Count, Counts, Engine};
use crate::link::{Link, Scope};
use crate::owner_lock::OwnerLock;
use crate::site::{Route, Site};
use crate::{Group, Hints, MemoryModel, Result};

/// Where a window's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flavour {
    /// Farside allocated it.
    Allocate,
    /// Farside allocated it, and every rank can load and store all of it.
    Shared,
    /// The program brought it.
    Create,
    /// The program attaches and detaches it as it goes.
    Dynamic,
}

/// A rank's part of a window, as this process can load and store it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SharedMemory {
    /// Its first byte, in this process.
    pub start: *mut u8,
    /// Its length.
    pub bytes: usize,
    /// Its displacement unit.
    pub unit_bytes: usize,
}

/// Memory that each rank of a group exposes to the others.
///
/// Threads may share a window. Dropping one does not wait: its memory stays until every rank has
/// dropped it. [`free`](Self::free) waits for that.
pub struct Window {
    pub(super) targets: Arc<[Target]>,
    pub(super) epochs: Arc<Epochs>,
    pub(super) counts: Option<Arc<Counts>>,
    /// The first engine, unless this is what a [`Context`](super::Context) shows.
    pub(super) engine: Arc<Engine>,
    /// Tells that context from the window's others. Zero in the window itself.
    pub(super) context: usize,
    /// The link for express calls: the network, if the window is registered with it.
    pub(super) link: Arc<OwnerLock<Link>>,
    pub(super) actor: Actor,
    /// Whether any operation on this window can outlast its call.
    pub(super) uses_links: bool,
    pub(super) spans_nodes: bool,
    /// Whether it is unified, and on one node with a core for each rank.
    pub(super) is_plain_node: bool,
    /// The members on this node.
    pub(super) neighbours: Arc<[u32]>,
    /// What is known of other ranks' attachments, in a dynamic window.
    pub(super) copies: Option<Arc<Copies>>,
    pub(super) counters: Option<Arc<Counters>>,
    pub(super) shared: Arc<Shared>,
    pub(super) group: Group,
    pub(super) base: usize,
    pub(super) flavour: Flavour,
    pub(super) hints: Hints,
    pub(super) serial: u64,
    /// False once it has been freed, and in a context.
    pub(super) needs_burial: bool,
}

/// The part of a window that other ranks reach, and that may therefore outlive it. The fields
/// drop in order: access ends before memory goes.
pub(super) struct Shared {
    /// A dynamic window's regions.
    pub(super) directory: Option<Arc<Directory>>,
    /// This rank's memory, by the address that the program knows it by.
    pub(super) exposed: Mutex<BTreeMap<usize, Exposed>>,
    pub(super) _mappings: Vec<Arc<Segment>>,
    pub(super) owners: Mutex<Vec<Box<dyn Any + Send>>>,
    pub(super) control: Control,
}

impl Shared {
    fn withdraw(&self) {
        self.control.engine().agent.withdraw(self.control.name());
        // Ending a registration waits, so not under the lock.
        let _exposed = std::mem::take(&mut *self.exposed.lock());
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// What a flush to a target has to wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flushing {
    Nothing,
    Network,
    Node,
    /// The node, and the adapter for its atomics and express puts.
    Both,
}

/// All that an operation needs to know of its target.
pub(super) struct Target {
    /// Empty in a dynamic window.
    pub(super) site: Site,
    pub(super) flushing: Flushing,
    /// Its [`Standing`](super::epoch::Standing).
    pub(super) standing: AtomicU8,
    /// The window's gate, once this target has been let into the present epoch.
    pub(super) gate: AtomicU32,
    pub(super) unit_bytes: u32,
    /// How many epochs this rank has started on it.
    pub(super) starts: AtomicU32,
}

// Beside this, a window has a block offset and a word of posts for each peer.
const _: () = assert!(size_of::<Target>() + size_of::<u32>() + size_of::<u64>() <= 64);

impl Target {
    /// The offset in bytes of an access that lies inside the target's memory.
    #[inline(always)]
    pub(super) fn offset_of(&self, displacement: usize, bytes: usize) -> Option<usize> {
        let offset = displacement.checked_mul(self.unit_bytes as usize)?;
        (offset.checked_add(bytes)? <= self.site.bytes).then_some(offset)
    }
}

impl Window {
    /// The group that the window was made on.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// The start of this rank's memory: its private copy in the separate model, and null in a
    /// dynamic window.
    pub fn base(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.base)
    }

    /// How many bytes `target` exposes. None, in a dynamic window.
    pub fn bytes(&self, target: usize) -> Result<usize> {
        Ok(self.target(target)?.site.bytes)
    }

    /// How many bytes one step of displacement is at `target`.
    pub fn unit_bytes(&self, target: usize) -> Result<usize> {
        Ok(self.target(target)?.unit_bytes as usize)
    }

    /// The hints in force, which may be stronger than those that were given.
    pub fn hints(&self) -> &Hints {
        &self.hints
    }

    /// How the window was made.
    pub fn flavour(&self) -> Flavour {
        self.flavour
    }

    /// How this rank's loads and stores relate to operations.
    pub fn model(&self) -> MemoryModel {
        self.hints.model
    }

    /// `target`'s memory, if this process can load and store it: it is on this node, Farside
    /// allocated it or it is our own, and the model is unified.
    pub fn shared_query(&self, target: usize) -> Result<Option<SharedMemory>> {
        let &Target { site: Site { start, bytes, route, .. }, unit_bytes, .. } =
            self.target(target)?;
        let is_shared = route == Route::Mapped
            && self.model() == MemoryModel::Unified
            && self.flavour != Flavour::Dynamic;
        Ok(is_shared.then_some(SharedMemory { start, bytes, unit_bytes: unit_bytes as usize }))
    }

    /// Gives the window's memory back. Collective, and outside any epoch with operations. If it
    /// fails, the window counts as dropped.
    pub fn free(mut self) -> Result<()> {
        let _span = tracing::debug_span!("free", window = self.serial).entered();
        self.check_free()?;
        // The release of a lock may still be on its way.
        self.engine.flush_all(Scope::Remote)?;
        self.shared.control.barrier(Call::Free)?;
        // Allocated memory is a neighbour's to reuse from here on.
        if self.flavour != Flavour::Allocate {
            self.reconcile(Mirror::refresh);
        }
        self.needs_burial = false;
        self.group.forget(self.serial);
        // Now, since a forgotten context would keep the memory registered for ever.
        self.shared.withdraw();
        Ok(())
    }

    /// The error that [`free`](Self::free) would give for an open epoch, without losing the window.
    pub fn check_free(&self) -> Result<()> {
        self.check_idle("free the window")
    }

    /// Drops `owner` once no peer can reach the window any more, and never if that is unknown.
    pub(crate) fn keep_alive(&self, owner: Box<dyn Any + Send>) {
        self.shared.owners.lock().push(owner);
    }

    /// An error if peers may be out of step with this rank, and so be accessing its memory.
    #[inline]
    pub(crate) fn check_health(&self) -> Result<()> {
        self.shared.control.check_health()
    }

    #[inline]
    pub(super) fn target(&self, rank: usize) -> Result<&Target> {
        self.targets.get(rank).ok_or_else(|| self.group.check_member(rank).unwrap_err())
    }

    /// The target, if it has been let into the epoch that is open.
    #[inline(always)]
    pub(super) fn admitted(&self, rank: usize) -> Option<&Target> {
        let gate = self.epochs.gate.load(Ordering::Relaxed);
        // Acquire pairs with the Release store in `let_in`, by a thread that took the lock for us.
        self.targets.get(rank).filter(|target| target.gate.load(Ordering::Acquire) == gate)
    }

    #[inline(always)]
    pub(super) fn count(&self, count: Count) {
        if let Some(counts) = &self.counts {
            counts.add(count);
        }
    }

    /// In the separate model, carries changes from one copy of this rank's memory to the other.
    #[inline]
    pub(super) fn reconcile(&self, direction: fn(&Mirror)) {
        if self.model() == MemoryModel::Separate {
            self.shared.exposed.lock().values().flat_map(|own| &own.mirror).for_each(direction);
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if !self.needs_burial {
            return;
        }
        // If this panics or the window is broken, nobody can tell when other ranks are done with it.
        let shared = ManuallyDrop::new((self.shared.clone(), self.counters.clone()));
        if is_forked_child() {
            return;
        }
        self.skip_unused_fence();
        self.abandon();
        if self.check_health().is_ok() {
            self.group.bury(self.serial, &self.shared.control, ManuallyDrop::into_inner(shared));
        } else {
            crate::leak::keep_for_ever(ManuallyDrop::into_inner(shared));
        }
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut window = f.debug_struct("Window");
        window.field("flavour", &self.flavour).field("group", &self.group).finish_non_exhaustive()
    }
}
