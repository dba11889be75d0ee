//! A stretch of a target's memory: how its owner describes it, and how an origin reaches it.

use std::sync::Arc;

use farside_providers::Remote;
use farside_providers::shm::{Extent, Segment, Segments};
use serde::{Deserialize, Serialize};

use crate::Result;

/// What an owner tells origins.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct RegionInfo {
    /// Where the memory that peers access starts, in the owner's address space.
    pub(crate) address: usize,
    pub(crate) bytes: usize,
    /// Meaningful only if the window spans nodes.
    pub(crate) remote: Remote,
    /// The segment that it lies in and its offset there, if Farside allocated it.
    pub(crate) shared: Option<(Extent, usize)>,
}

impl RegionInfo {
    /// Whether it is memory that no neighbour can map.
    pub(crate) fn is_private(&self) -> bool {
        self.bytes > 0 && self.shared.is_none()
    }
}

/// Where a target is, as seen from an origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Locality {
    /// Its memory is in this address space.
    Mapped,
    /// On this node, in memory that cannot be mapped.
    Node,
    /// On another node.
    Network,
}

/// Packed, so that what a window keeps beside it fills its last word.
#[derive(Clone, Copy)]
#[repr(C, packed(2))]
pub(crate) struct TargetRegion {
    /// Its first byte: here if it is mapped, and otherwise in its owner's address space.
    pub(crate) start: *mut u8,
    pub(crate) bytes: usize,
    pub(crate) remote: Remote,
    pub(crate) peer: u32,
    pub(crate) locality: Locality,
    /// False if its owner gave the no-locks hint.
    pub(crate) takes_locks: bool,
}

// SAFETY: the pointer leads to memory that is shared between processes anyway.
unsafe impl Send for TargetRegion {}
// SAFETY: as above.
unsafe impl Sync for TargetRegion {}

impl TargetRegion {
    /// The most direct way to `peer`'s memory, and the mapping that this needs kept. `locality` says
    /// where the peer is: `Mapped` for this rank itself.
    pub(crate) fn open(
        info: &RegionInfo,
        peer: usize,
        mut locality: Locality,
        segments: &Segments,
    ) -> Result<(Self, Option<Arc<Segment>>)> {
        let mut start = std::ptr::with_exposed_provenance_mut(info.address);
        let mut mapping = None;
        if let (Locality::Node, Some((extent, offset))) = (locality, info.shared) {
            let segment = mapping.insert(segments.map(extent, 1)?);
            (start, locality) = (segment.start().wrapping_add(offset), Locality::Mapped);
        } else if locality == Locality::Node && info.bytes == 0 {
            (start, locality) = (std::ptr::dangling_mut::<u128>().cast(), Locality::Mapped);
        }
        Ok((
            Self {
                start,
                bytes: info.bytes,
                remote: info.remote,
                peer: peer as u32,
                locality,
                takes_locks: true,
            },
            mapping,
        ))
    }

    #[inline(always)]
    pub(crate) fn peer(&self) -> usize {
        self.peer as usize
    }

    /// The network's name for a word of it, if that is aligned.
    #[inline(always)]
    pub(crate) fn word_at(&self, offset: usize) -> Option<Remote> {
        (self.start.addr() + offset).is_multiple_of(8).then(|| self.remote_at(offset))
    }

    /// The network's name for a byte of it.
    #[inline(always)]
    pub(crate) fn remote_at(&self, offset: usize) -> Remote {
        { self.remote }.plus(offset)
    }
}
