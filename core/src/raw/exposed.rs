//! A stretch of this rank's memory that peers can reach.

use std::sync::Arc;

use farside_providers::Access;
use farside_providers::shm::Segment;

use super::mirror::Mirror;
use crate::engine::{Engine, Registration};
use crate::site::Card;
use crate::{MemoryModel, Result};

pub(super) struct Exposed {
    pub(super) card: Card,
    pub(super) mirror: Option<Mirror>,
    /// Declared before the memory, so that it ends first.
    _registration: Option<Registration>,
    _segment: Option<Arc<Segment>>,
}

impl Exposed {
    /// # Safety
    /// The memory must stay mapped and writable until this is dropped.
    pub(super) unsafe fn new(
        engine: &Arc<Engine>,
        start: *mut u8,
        bytes: usize,
        model: MemoryModel,
        spans_nodes: bool,
    ) -> Result<Self> {
        let (mut public, mut mirror) = (start, None);
        let shared = match model {
            MemoryModel::Unified => engine.segments.around(start, bytes),
            MemoryModel::Separate => {
                // Elements that are aligned in one copy are aligned in the other.
                let offset = start.addr() % 16;
                let segment = engine.segments.create(bytes.saturating_add(offset), 1)?;
                segment.commit(offset, bytes)?;
                public = segment.start().wrapping_add(offset);
                // SAFETY: the segment is new, and is kept as long as the mirror.
                mirror = Some(unsafe { Mirror::new(start, public, bytes) }?);
                Some((segment, offset))
            }
        };
        // SAFETY: the memory is the caller's or the segment's, and outlives the registration.
        let register = || unsafe { Registration::new(engine, public, bytes, Access::Remote) };
        let registration = (spans_nodes && bytes > 0).then(register).transpose()?;
        let card = Card {
            address: public.expose_provenance(),
            bytes,
            remote: registration.as_ref().map(Registration::remote).unwrap_or_default(),
            shared: shared.as_ref().map(|(segment, offset)| (segment.extent(), *offset)),
        };
        let segment = shared.map(|(segment, _)| segment);
        Ok(Self { card, mirror, _registration: registration, _segment: segment })
    }
}
