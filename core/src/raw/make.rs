//! Making a window. Each step succeeds on every rank or on none.

use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::Arc;

use farside_providers::shm::{Segment, page_bytes};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::epoch::Standing;
use super::exposed::Exposed;
use super::window::{Flavour, Flushing, Shared, Target, Window};
use crate::agent::{Directory, Exposure};
use crate::engine::{Actor, Block, Control, Count, Lane};
use crate::error::error;
use crate::group::{Call, Collective};
use crate::site::{Card, Route, Site};
use crate::{Group, Hints, MemoryModel, Result};

/// What a rank asks for.
#[derive(Serialize, Deserialize)]
struct Wish {
    bytes: usize,
    unit_bytes: u32,
    block: u32,
    alignment: usize,
    model: MemoryModel,
    no_locks: bool,
    same_size: bool,
    same_unit: bool,
    non_contiguous: bool,
    cpu_atomics: bool,
    is_typed: bool,
    /// For the handles of a dynamic window, from its first rank.
    key: Option<[u8; 16]>,
}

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
        mut base: *mut u8,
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
        let serial = collective.make_room()?;
        let spans_nodes = group.neighbours().len() < group.size();
        // Part of the wish, as all ranks must use one actor even if their providers differ.
        let lacks_atomics = !spans_nodes || !engine.traits(Lane::Network).atomics;
        let hints = &hints.clone().cpu_atomics(hints.cpu_atomics || lacks_atomics);
        let is_brought = flavour == Flavour::Create && bytes > 0;
        let wish = check_memory(is_brought.then_some(base), bytes)
            .and_then(|()| Wish::new(group, flavour, bytes, unit_bytes, hints));
        let (block, wishes) = collective.exchange(wish)?;
        let mut hints = settle_hints(hints, &wishes, flavour, spans_nodes)?;
        let actor = if hints.cpu_atomics { Actor::Cpu } else { Actor::Adapter };

        let mut mappings = Vec::new();
        let mut memory = Ok(());
        if let Flavour::Allocate | Flavour::Shared = flavour {
            let allocated = allocate(group, &collective, &wishes, flavour, &hints)?;
            memory = allocated.map(|(segment, offset)| {
                base = segment.start().wrapping_add(offset);
                mappings.push(segment);
            });
            hints.alignment = hints.alignment.min(1 << (base.addr() | 1 << 62).trailing_zeros());
        }
        // SAFETY: the memory is the caller's, or is kept in `mappings`.
        let exposed = memory
            .and_then(|()| unsafe { Exposed::new(engine, base, bytes, hints.model, spans_nodes) });
        let (exposed, cards) = collective.exchange(exposed.map(|own| {
            let card = own.card;
            (own, card)
        }))?;

        let directory = wishes[0].key.map(Directory::new).map(Arc::new);
        let is_private = |card: &Card| card.bytes > 0 && card.shared.is_none();
        let has_agents = spans_nodes || directory.is_some() || cards.iter().any(is_private);
        let opened = (|| {
            let open = |member| {
                open_target(
                    group,
                    member,
                    &cards,
                    &wishes,
                    flavour,
                    (actor, spans_nodes),
                    &mut mappings,
                )
            };
            let targets = (0..group.size()).map(open).collect::<Result<Arc<[_]>>>()?;
            if has_agents && group.size() > 1 {
                engine.serve_in_background()?;
            }
            Ok(targets)
        })();

        let exposure = match &directory {
            Some(directory) => Exposure::Dynamic(directory.clone()),
            None => Exposure::Fixed { address: exposed.card.address, bytes },
        };
        // SAFETY: `Shared` withdraws it before the memory goes.
        unsafe { engine.agent.expose(block.offset(), exposure) };
        let own = directory.is_none().then_some((base.addr(), exposed));
        let offsets = wishes.iter().map(|wish| wish.block).collect();
        let shared = Arc::new(Shared {
            directory,
            exposed: Mutex::new(BTreeMap::from_iter(own)),
            _mappings: mappings,
            owners: Mutex::default(),
            control: Control::new(block, group.rank(), group.peers().clone(), offsets, actor),
        });
        let targets = collective.confirm(opened).inspect_err(|_| {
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
            has_plain_locks: hints.model == MemoryModel::Unified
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
        engine.note_obligation(&window.epochs);
        window.count(Count::Windows);
        Ok(window)
    }
}

/// The members on this node.
fn neighbours(group: &Group) -> impl DoubleEndedIterator<Item = usize> {
    group.neighbours().iter().map(|&member| member as usize)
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

impl Wish {
    fn new(
        group: &Group,
        flavour: Flavour,
        bytes: usize,
        unit_bytes: usize,
        hints: &Hints,
    ) -> Result<(Block, Self)> {
        let Hints {
            alignment,
            model,
            no_locks,
            same_size,
            same_unit,
            non_contiguous,
            cpu_atomics,
            is_typed,
            ..
        } = *hints;
        let Ok(unit_bytes @ 1..) = u32::try_from(unit_bytes) else {
            return Err(error!(
                Argument,
                "the displacement unit is {unit_bytes}; use 1 to 2^32 - 1"
            ));
        };
        check_alignment(alignment)?;
        let mut key = (flavour == Flavour::Dynamic && group.rank() == 0).then_some([0; 16]);
        if let Some(key) = &mut key {
            getrandom::fill(key).map_err(|cause| error!(System, "no random numbers: {cause}"))?;
        }
        let block = Block::allocate(group.engine(), group.size())?;
        let wish = Self {
            bytes,
            unit_bytes,
            block: block.offset(),
            alignment,
            model,
            no_locks,
            same_size,
            same_unit,
            non_contiguous,
            cpu_atomics,
            is_typed,
            key,
        };
        Ok((block, wish))
    }
}

/// The hints in force. Every rank sees the same wishes, and so refuses alike.
fn settle_hints(
    own: &Hints,
    wishes: &[Wish],
    flavour: Flavour,
    spans_nodes: bool,
) -> Result<Hints> {
    let any = |is_so: &dyn Fn(&Wish) -> bool| wishes.iter().any(is_so);
    let first = &wishes[0];
    if any(&|wish| wish.model != first.model) {
        return Err(error!(Mismatch, "the ranks ask for different memory models; use the same"));
    }
    // A typed rank's slices rely on rules that only the typed API makes its peers keep.
    if any(&|wish| wish.is_typed != first.is_typed) {
        return Err(error!(
            Mismatch,
            "some ranks make a raw window and some a typed one; use one API"
        ));
    }
    if any(&|wish| wish.same_size) && any(&|wish| wish.bytes != first.bytes) {
        return Err(error!(Argument, "the ranks' sizes differ; drop the same_size hint"));
    }
    if any(&|wish| wish.same_unit) && any(&|wish| wish.unit_bytes != first.unit_bytes) {
        return Err(error!(
            Argument,
            "the ranks' displacement units differ; drop the same_unit hint"
        ));
    }
    if flavour == Flavour::Shared && spans_nodes {
        return Err(error!(Argument, "a shared window cannot span nodes; use split_by_node first"));
    }
    if flavour == Flavour::Shared && first.model == MemoryModel::Separate {
        return Err(error!(Argument, "a shared window has only one copy; use the unified model"));
    }
    Ok(Hints {
        alignment: wishes.iter().map(|wish| wish.alignment).fold(16, usize::max),
        non_contiguous: !any(&|wish| !wish.non_contiguous),
        cpu_atomics: any(&|wish| wish.cpu_atomics),
        is_typed: false,
        ..own.clone()
    })
}

/// Finds this rank's part of a new segment for its node. The inner error is this rank's alone.
fn allocate(
    group: &Group,
    collective: &Collective<'_>,
    wishes: &[Wish],
    flavour: Flavour,
    hints: &Hints,
) -> Result<Result<(Arc<Segment>, usize)>> {
    let (engine, rank) = (group.engine(), group.rank());
    let is_contiguous = flavour == Flavour::Shared && !hints.non_contiguous;
    // Pages of its own keep a part near its rank's core, and out of its neighbours' cache lines.
    let step = if is_contiguous { 1 } else { hints.alignment.max(page_bytes()) };
    let padded =
        |member: usize| wishes[member].bytes.checked_next_multiple_of(step).unwrap_or(usize::MAX);
    let bytes_before =
        |end| neighbours(group).take_while(|&m| m < end).map(padded).fold(0, usize::saturating_add);
    let leader = neighbours(group).next().expect("we are our own neighbour");

    // A byte more keeps an empty last part inside the segment.
    let is_last_empty = neighbours(group).next_back().is_some_and(|last| wishes[last].bytes == 0);
    let node_bytes = bytes_before(group.size()).saturating_add(is_last_empty.into());
    let made = (rank == leader).then(|| engine.segments.create(node_bytes, hints.alignment));
    let (_made, extents) =
        collective.exchange(made.transpose().map_err(Into::into).map(|made| {
            let extent = made.as_ref().map(|segment| segment.extent());
            (made, extent)
        }))?;
    let own = engine.segments.map(extents[leader].expect("the leader made it"), hints.alignment);
    Ok(own.map_err(Into::into).and_then(|segment| {
        segment.commit(bytes_before(rank), wishes[rank].bytes)?;
        Ok((segment, bytes_before(rank)))
    }))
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
