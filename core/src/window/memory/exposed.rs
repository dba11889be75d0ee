//! A stretch of this rank's memory that peers can reach.

use std::sync::Arc;

use farside_providers::Access;
use farside_providers::shm::Segment;

use super::mirror::Mirror;
use crate::job::Job;
use crate::job::heap::{Allocated, Pool};
use crate::message::RegionInfo;
use crate::worker::registration::Registration;
use crate::{MemoryModel, Result};

/// Up to this size the separate model's copies share mappings, of which a process can have few.
const POOLED_BYTES_MAX: usize = 256 << 10;

pub(in crate::window) struct Exposed {
    pub(in crate::window) info: RegionInfo,
    pub(in crate::window) mirror: Option<Mirror>,
    /// Declared before the memory, so that it ends first.
    _registration: Option<Registration>,
    _segment: Option<Arc<Segment>>,
    _copies: Option<Allocated>,
}

impl Exposed {
    /// # Safety
    /// The memory must stay mapped and writable until this is dropped.
    pub(in crate::window) unsafe fn new(
        job: &Arc<Job>,
        start: *mut u8,
        bytes: usize,
        model: MemoryModel,
        spans_nodes: bool,
    ) -> Result<Self> {
        let (mut public, mut mirror, mut _copies) = (start, None, None);
        let shared = match model {
            MemoryModel::Unified => job.segments.around(start, bytes),
            MemoryModel::Separate => {
                // Elements that are aligned in one copy are aligned in the other.
                let offset = start.addr() % 16;
                // The public copy, and behind it the mirror's.
                let length = bytes.saturating_mul(2).saturating_add(offset);
                let (segment, at) = if length <= POOLED_BYTES_MAX {
                    let copies = _copies.insert(job.allocate(Pool::Plain, length, 16)?).start();
                    // SAFETY: the allocation is new, and that long.
                    unsafe { copies.write_bytes(0, length) };
                    job.segments.around(copies, length).expect("a chunk is a segment")
                } else {
                    let segment = job.segments.create(length, 1)?;
                    segment.commit(offset, bytes)?;
                    // A forked child makes no operation, and so needs neither.
                    segment.set_own_part(Some(0..0));
                    (segment, 0)
                };
                public = segment.start().wrapping_add(at + offset);
                // SAFETY: the copies are new, and are kept as long as the mirror.
                mirror = Some(unsafe { Mirror::new(start, public, public.add(bytes), bytes) });
                Some((segment, at + offset))
            }
        };
        // SAFETY: the memory is the caller's or the segment's, and outlives the registration.
        let register = || unsafe { Registration::new(&job.worker, public, bytes, Access::Remote) };
        let registration = (spans_nodes && bytes > 0).then(register).transpose()?;
        let info = RegionInfo {
            address: public.expose_provenance(),
            bytes,
            remote: registration.as_ref().map(Registration::remote).unwrap_or_default(),
            shared: shared.as_ref().map(|(segment, offset)| (segment.extent(), *offset)),
        };
        let segment = shared.map(|(segment, _)| segment);
        Ok(Self { info, mirror, _registration: registration, _segment: segment, _copies })
    }
}
