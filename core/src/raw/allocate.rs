//! Making a window. Each step succeeds on every rank or on none.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use farside_providers::Remote;
use farside_providers::shm::Extent;
use serde::{Deserialize, Serialize};

use super::epoch::Epoch;
use super::window::{Shared, Target, Window};
use crate::engine::{Actor, Block, Control, Count, Lane, Place, Registration};
use crate::error::error;
use crate::group::Call;
use crate::owner_lock::OwnerLock;
use crate::{Group, Hints, Result};

#[derive(Serialize, Deserialize)]
struct Request {
    bytes: usize,
    unit_bytes: u32,
    block: u32,
}

impl Window {
    /// Makes a window of `bytes` zeroed bytes at this rank. An origin's displacement counts units
    /// of `unit_bytes` into them. Both may differ by rank, and `bytes` may be zero. Collective.
    pub fn allocate(group: &Group, bytes: usize, unit_bytes: usize, _: &Hints) -> Result<Self> {
        let _span = tracing::debug_span!("allocate", bytes).entered();
        let (engine, rank) = (group.engine(), group.rank());
        let mut collective = group.collective(Call::MakeWindow)?;
        let serial = collective.make_room()?;

        let block = Block::allocate(engine, group.size());
        let request = block.as_ref().map_err(Clone::clone).and_then(|block| {
            let unit_bytes =
                u32::try_from(unit_bytes).ok().filter(|&unit| unit > 0).ok_or_else(|| {
                    error!(Argument, "the displacement unit is {unit_bytes}; use 1 to 2^32 - 1")
                })?;
            Ok(Request { bytes, unit_bytes, block: block.offset() })
        });
        let requests = collective.agree(request)?;

        // The ranks of a node share one segment, with a page boundary between their parts.
        let is_neighbour = |member| engine.lane_to(group.peer(member)) == Lane::Node;
        let page_bytes = farside_providers::shm::page_bytes();
        let mut node_bytes = 0_usize;
        let mut place = |(member, request): (usize, &Request)| {
            let start = is_neighbour(member).then_some(node_bytes)?;
            let padded = request.bytes.checked_next_multiple_of(page_bytes);
            node_bytes = node_bytes.saturating_add(padded.unwrap_or(usize::MAX));
            Some(start)
        };
        let starts: Vec<_> = requests.iter().enumerate().map(&mut place).collect();
        let leader = starts.iter().position(Option::is_some).expect("we are our own neighbour");
        let made = (rank == leader).then(|| engine.segments.create(node_bytes, 1)).transpose();
        let extent = made.as_ref().map(|made| made.as_ref().map(|segment| segment.extent()));
        let extents: Vec<Option<Extent>> =
            collective.agree(extent.map_err(|e| error!(Exhausted, "{e}")))?;

        let spans_nodes = starts.contains(&None);
        let exposed = (|| {
            let extent = extents[leader].expect("the leader made it");
            let segment = made?.map_or_else(|| engine.segments.map(extent, 1), Ok)?;
            let start = starts[rank].expect("we are our own neighbour");
            segment.commit(start, bytes)?;
            // SAFETY: the part lies in the segment, which outlives its registration.
            let register =
                || unsafe { Registration::new(engine, segment.start().add(start), bytes) };
            let registration = (spans_nodes && bytes > 0).then(register).transpose()?;
            Ok((registration, segment))
        })();
        let remote = |(registration, _): &(Option<Registration>, _)| {
            registration.as_ref().map_or(Remote::default(), Registration::remote)
        };
        let remotes = collective.agree(exposed.as_ref().map(remote).map_err(Clone::clone))?;
        let (registration, segment) = exposed?;

        let target = |member: usize| Target {
            gate: AtomicU32::new(0),
            unit_bytes: requests[member].unit_bytes,
            bytes: requests[member].bytes,
            mapped: starts[member]
                .map_or(std::ptr::null_mut(), |at| segment.start().wrapping_add(at)),
            remote: remotes[member],
            peer: group.peer(member) as u32,
        };
        let targets = (0..group.size()).map(target).collect();
        let actor = if spans_nodes { Actor::Adapter } else { Actor::Cpu };
        let places = (0..group.size()).map(|m| Place::new(group.peer(m), requests[m].block));
        let control = Control::new(block?, rank, places.collect(), actor);
        let window = Self {
            targets,
            gate: AtomicU32::new(1),
            express_gate: AtomicU32::new(u32::MAX),
            counts: engine.counts.clone(),
            engine: engine.clone(),
            link: engine.farthest_link().clone(),
            actor,
            uses_links: spans_nodes,
            epoch: OwnerLock::new(Epoch::default()),
            shared: Arc::new(Shared { control, _registration: registration, _segment: segment }),
            group: group.clone(),
            serial,
            is_freed: false,
        };
        window.count(Count::Windows);
        Ok(window)
    }
}
