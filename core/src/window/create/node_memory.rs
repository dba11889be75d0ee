//! The segment that holds all of a node's memory in an allocated window.

use std::sync::Arc;

use farside_providers::shm::{Segment, Segments, page_bytes};

use super::params::Params;
use crate::group::collective::Collective;
use crate::job::Job;
use crate::{Flavour, Group, Hints, Result};

/// A segment, and the offset of this rank's memory in it.
pub(super) type Part = (Arc<Segment>, usize);

/// The members on this node.
fn neighbours(group: &Group) -> impl DoubleEndedIterator<Item = usize> {
    group.neighbours().iter().map(|&member| member as usize)
}

/// For a rank that is its node's only member.
pub(super) fn allocate_alone(
    job: &Job,
    flavour: Flavour,
    bytes: usize,
    alignment: usize,
) -> Result<Part> {
    let create =
        if job.may_keep_memory_private { Segments::create_private } else { Segments::create };
    let segment = create(&job.segments, bytes, alignment)?;
    segment.commit(0, bytes)?;
    if flavour == Flavour::Shared {
        segment.set_own_part(None);
    }
    Ok((segment, 0))
}

/// Finds this rank's part of a new segment for its node, if that needs one. The inner error is this
/// rank's alone.
pub(super) fn allocate_on_node(
    group: &Group,
    collective: &Collective<'_>,
    all_params: &[Params],
    flavour: Flavour,
    hints: &Hints,
    is_needed: bool,
) -> Result<Result<Option<Part>>> {
    let (job, rank) = (group.job(), group.rank());
    let is_contiguous = flavour == Flavour::Shared && !hints.non_contiguous;
    // Pages of its own keep a part near its rank's core, and out of its neighbours' cache lines.
    let step = if is_contiguous { 1 } else { hints.alignment.max(page_bytes()) };
    let padded = |member: usize| {
        all_params[member].bytes.checked_next_multiple_of(step).unwrap_or(usize::MAX)
    };
    let bytes_before =
        |end| neighbours(group).take_while(|&m| m < end).map(padded).fold(0, usize::saturating_add);
    let leader = neighbours(group).next().expect("we are our own neighbour");

    // A byte more keeps an empty last part inside the segment.
    let is_last_empty =
        neighbours(group).next_back().is_some_and(|last| all_params[last].bytes == 0);
    let node_bytes = bytes_before(group.size()).saturating_add(is_last_empty.into());
    let prepare = || {
        // Each rank reserves its own part, since a page is charged to whoever touches it first.
        let reservation = is_needed.then(|| job.segments.reserve(padded(rank))).transpose()?;
        let create = || job.segments.create_unreserved(node_bytes, hints.alignment);
        let made = (rank == leader && is_needed).then(create).transpose()?;
        let extent = made.as_ref().map(|segment| segment.extent());
        Ok(((reservation, made), extent))
    };
    let ((reservation, _made), extents) = collective.exchange(prepare())?;
    let Some(extent) = extents[leader] else { return Ok(Ok(None)) };
    let own = job.segments.map(extent, hints.alignment);
    Ok(own.map_err(Into::into).and_then(|segment| {
        let start = bytes_before(rank);
        reservation.into_iter().for_each(|reservation| segment.keep(reservation));
        segment.set_own_part((flavour != Flavour::Shared).then(|| start..start + padded(rank)));
        segment.commit(start, all_params[rank].bytes)?;
        Ok(Some((segment, start)))
    }))
}
