//! Making a window. Each step succeeds on every rank or on none.

use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::Arc;

use farside_providers::shm::Segment;
use parking_lot::Mutex;

use super::epoch::Standing;
use super::node_memory::{allocate_alone, allocate_on_node};
use super::own::Own;
use super::window::{Flavour, Flushing, Shared, Target, Window};
use super::wish::{Wish, settle_hints};
use crate::agent::Directory;
use crate::engine::{Actor, Block, Call, Control, Count, Lane};
use crate::error::error;
use crate::site::{Card, Route, Site};
use crate::{Group, Hints, MemoryModel, Result};

impl Window {
    /// Makes a window of `bytes` zeroed bytes at this rank. An origin's displacement counts units
    /// of `unit_bytes` into them. Both may differ by rank, and `bytes` may be zero. Collective.
    pub fn allocate(group: &Group, bytes: usize, unit_bytes: usize, hints: &Hints) -> Result<Self> {
        // SAFETY: no memory is brought.
        unsafe { Self::make(group, Flavour::Allocate, null_mut(), bytes, unit_bytes, hints) }
    }

    /// Like [`allocate`](Self::allocate), for a group on one node. Unless a hint says otherwise,
    /// each rank's memory starts where that of the rank before it ends.
    pub fn allocate_shared(
        group: &Group,
        bytes: usize,
        unit_bytes: usize,
        hints: &Hints,
    ) -> Result<Self> {
        // SAFETY: no memory is brought.
        unsafe { Self::make(group, Flavour::Shared, null_mut(), bytes, unit_bytes, hints) }
    }

    /// Makes a window over the program's own memory. If that lies in another window that Farside
    /// allocated, ranks of this node reach it as fast as they do there. Collective.
    ///
    /// # Safety
    /// The memory must stay valid and writable until [`free`](Self::free) has succeeded, and for
    /// ever if it does not. Other ranks write to it, so no reference may cover it meanwhile.
    pub unsafe fn create(
        group: &Group,
        start: *mut u8,
        bytes: usize,
        unit_bytes: usize,
        hints: &Hints,
    ) -> Result<Self> {
        // SAFETY: the same contract.
        unsafe { Self::make(group, Flavour::Create, start, bytes, unit_bytes, hints) }
    }

    /// Makes a window with no memory yet, for ranks to [`attach`](Self::attach) theirs to.
    /// Displacements are [addresses](crate::Address::displacement). Collective.
    pub fn dynamic(group: &Group, hints: &Hints) -> Result<Self> {
        // SAFETY: no memory is brought.
        unsafe { Self::make(group, Flavour::Dynamic, null_mut(), 0, 1, hints) }
    }

    unsafe fn make(
        group: &Group,
        flavour: Flavour,
        base: *mut u8,
        bytes: usize,
        unit_bytes: usize,
        hints: &Hints,
    ) -> Result<Self> {
        let _span = tracing::debug_span!("make_window", ?flavour, bytes).entered();
        let engine = group.engine();
        let mut collective = group.collective(match flavour {
            Flavour::Allocate => Call::Allocate,
            Flavour::Shared => Call::AllocateShared,
            Flavour::Create => Call::Create,
            Flavour::Dynamic => Call::Dynamic,
        })?;
        let spans_nodes = group.spans_nodes();
        // Part of the wish, as all ranks must use one actor even if their providers differ.
        let lacks_atomics = !spans_nodes || !engine.traits(Lane::Network).atomics;
        let hints = &hints.clone().cpu_atomics(hints.cpu_atomics || lacks_atomics);
        let allocates = matches!(flavour, Flavour::Allocate | Flavour::Shared);
        // SAFETY: the memory is the caller's, or the part's.
        let open = |block: &Block, part| unsafe {
            Own::open(group, block, flavour, hints.model, (part, base), bytes)
        };

        // Whatever need not wait for the other ranks' wishes travels with this one's.
        let (serial, (own, block), wishes) = collective.exchange_for_new(|| {
            check_memory((flavour == Flavour::Create && bytes > 0).then_some(base), bytes)?;
            let (block, mut wish) = Wish::new(group, flavour, bytes, unit_bytes, hints)?;
            let own = match (allocates, wish.has_neighbours) {
                (false, _) => Some(open(&block, None)?),
                (true, false) => Some(open(
                    &block,
                    Some(allocate_alone(engine, flavour, bytes, hints.alignment)?),
                )?),
                (true, true) => None,
            };
            wish.card = own.as_ref().map(|own| own.exposed.card);
            Ok(((own, block), wish))
        })?;
        // It must be withdrawn before another window can get the block.
        let (block, own) = (block, own);
        let mut hints = settle_hints(hints, &wishes, flavour, spans_nodes)?;
        let actor = if hints.cpu_atomics { Actor::Cpu } else { Actor::Adapter };
        let card = |wish: &Wish| wish.card.filter(|_| !allocates || wish.gives(hints.alignment));
        let own = own.filter(|_| card(&wishes[group.rank()]).is_some());
        let (own, cards) = match (own, Option::from_iter(wishes.iter().map(card))) {
            (Some(own), Some(cards)) => (own, cards),
            (own, _) => {
                let part =
                    allocate_on_node(group, &collective, &wishes, flavour, &hints, own.is_none())?;
                let own = own.map_or_else(|| open(&block, part?), Ok);
                collective.exchange(own.map(|own| {
                    let card = own.exposed.card;
                    (own, card)
                }))?
            }
        };
        let Own { exposure, exposed, base, segment, directory } = own;
        if allocates {
            hints.alignment = hints.alignment.min(1 << (base.addr() | 1 << 62).trailing_zeros());
        }
        if let (Some(directory), Some(key)) = (&directory, wishes[0].key) {
            directory.set_key(key);
        }

        let mut mappings = Vec::from_iter(segment);
        let opened = (|| {
            let ways = (actor, spans_nodes);
            let open =
                |member| open_target(group, member, &cards, &wishes, flavour, ways, &mut mappings);
            let targets = (0..group.size()).map(open).collect::<Result<Arc<[_]>>>()?;
            if cards.iter().any(Card::is_private) && group.size() > 1 {
                engine.serve_in_background()?;
            }
            Ok(targets)
        })();
        let own = directory.is_none().then_some((base.addr(), exposed));
        let offsets = wishes.iter().map(|wish| wish.block).collect();
        let shared = Arc::new(Shared {
            directory,
            exposed: Mutex::new(BTreeMap::from_iter(own)),
            _mappings: mappings,
            owners: Mutex::default(),
            control: Control::new(block, group.rank(), group.peers().clone(), offsets, actor),
        });
        // From here on `Shared` withdraws it.
        exposure.defuse();
        // Otherwise no rank has had anything to map, or a thread that `Own::open` had not started.
        let may_have_failed = (flavour != Flavour::Dynamic || hints.model == MemoryModel::Separate)
            && wishes
                .iter()
                .zip(&cards)
                .any(|(wish, card)| wish.has_neighbours && !card.is_private());
        let targets = if may_have_failed { collective.confirm(opened) } else { opened };
        let targets = targets.inspect_err(|_| {
            // The job may have failed only after a neighbour got its window in our segment.
            if engine.check_health().is_err() {
                crate::leak::keep_for_ever(shared.clone());
            }
        })?;

        let window = Self {
            uses_links: targets.iter().any(|target| target.flushing != Flushing::Nothing),
            targets,
            epochs: Arc::default(),
            counts: engine.counts.clone(),
            engine: engine.clone(),
            link: engine.outermost_link(spans_nodes).clone(),
            actor,
            spans_nodes,
            is_plain_node: hints.model == MemoryModel::Unified
                && !spans_nodes
                && !engine.is_crowded,
            neighbours: group.neighbours().clone(),
            copies: shared.directory.as_deref().map(Directory::new_copies),
            counters: None,
            context: 0,
            shared,
            group: group.clone(),
            base: base.expose_provenance(),
            flavour,
            hints,
            serial,
            needs_burial: true,
        };
        group.adopt(serial);
        engine.note_obligation(&window.epochs);
        window.count(Count::Windows);
        Ok(window)
    }
}

/// Refuses memory that cannot exist.
pub(super) fn check_memory(start: Option<*mut u8>, bytes: usize) -> Result<()> {
    match start {
        Some(start)
            if start.is_null() || start.addr().saturating_add(bytes) > isize::MAX as usize =>
        {
            Err(error!(
                Argument,
                "there are no {bytes} bytes at {start:p}; give memory that exists"
            ))
        }
        _ => Ok(()),
    }
}

pub(super) fn check_alignment(alignment: usize) -> Result<()> {
    if alignment.is_power_of_two() && alignment <= 1 << 30 {
        return Ok(());
    }
    Err(error!(Argument, "the alignment is {alignment}; use a power of two up to 2^30"))
}

fn open_target(
    group: &Group,
    member: usize,
    cards: &[Card],
    wishes: &[Wish],
    flavour: Flavour,
    (actor, spans_nodes): (Actor, bool),
    mappings: &mut Vec<Arc<Segment>>,
) -> Result<Target> {
    let (engine, peer) = (group.engine(), group.peer(member));
    let (mut site, mapping) =
        Site::open(&cards[member], peer, engine.route_to(peer), &engine.segments)?;
    mappings
        .extend(mapping.filter(|new| !mappings.last().is_some_and(|last| Arc::ptr_eq(last, new))));
    if flavour == Flavour::Dynamic {
        site.route = engine.route_to(peer);
    }
    site.takes_locks = !wishes[member].no_locks;
    let flushing = match (site.route, actor) {
        (Route::Mapped, Actor::Cpu) => Flushing::Nothing,
        (Route::Node, _) if spans_nodes => Flushing::Both,
        (Route::Node, _) => Flushing::Node,
        (Route::Mapped | Route::Network, _) => Flushing::Network,
    };
    let (gate, starts) = Default::default();
    let standing = (Standing::Outside as u8).into();
    Ok(Target { site, flushing, standing, gate, unit_bytes: wishes[member].unit_bytes, starts })
}
