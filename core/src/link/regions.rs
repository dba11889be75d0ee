//! The registered memory of live windows, which origin buffers inside it use without a copy.
//!
//! This is no cache: an entry lives exactly as long as its window, so none can be stale.

use farside_providers::{Access, Region, Transport};

use super::Link;
use crate::Result;

struct Known {
    start: usize,
    end: usize,
    descriptor: usize,
}

pub(super) struct Regions {
    /// Sorted by start.
    known: Vec<Known>,
    /// The most that is registered for one operation. It shrinks to fit the locked-memory limit.
    pub(super) transient_bytes_max: usize,
}

impl Default for Regions {
    fn default() -> Self {
        Self { known: Vec::new(), transient_bytes_max: 64 << 20 }
    }
}

impl Regions {
    /// The descriptor of a region around the buffer. Among overlapping ones it may miss one.
    pub(super) fn around(&self, start: *mut u8, bytes: usize) -> Option<usize> {
        let after = self.known.partition_point(|known| known.start <= start.addr());
        let known = self.known[..after].last()?;
        (start.addr() + bytes <= known.end).then_some(known.descriptor)
    }
}

impl Link {
    /// Opens memory to peers.
    ///
    /// # Safety
    /// It must stay mapped and writable until it is deregistered.
    pub(crate) unsafe fn register(&mut self, start: *mut u8, bytes: usize) -> Result<Region> {
        // SAFETY: the same contract.
        let region = unsafe { self.endpoint.register(start, bytes, Access::Remote) }?;
        let known = &mut self.regions.known;
        let (start, descriptor) = (start.addr(), region.descriptor);
        let place = known.partition_point(|known| known.start <= start);
        known.insert(place, Known { start, end: start + bytes, descriptor });
        Ok(region)
    }

    /// Keeps new operations from using a region for their origin buffers.
    pub(crate) fn retire(&mut self, start: usize, region: &Region) {
        let is_it = |k: &Known| k.start == start && k.descriptor == region.descriptor;
        if let Some(place) = self.regions.known.iter().position(is_it) {
            self.regions.known.remove(place);
        }
    }

    /// Ends the registration of a retired region that no operation uses any more.
    pub(crate) fn deregister(&mut self, region: Region) {
        self.endpoint.deregister(region);
    }
}
