//! Registered memory, which origin buffers inside it use without a copy.
//!
//! This is no cache: an entry lives exactly as long as its registration, so none can be stale.

use farside_providers::{Access, Region, Transport};

use super::Link;
use crate::Result;

#[derive(Clone)]
struct Known {
    start: usize,
    end: usize,
    descriptor: usize,
    /// Of this entry and those before it, the place of the one that ends last.
    widest: usize,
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
    /// The descriptor of a region around the buffer.
    pub(super) fn around(&self, start: *mut u8, bytes: usize) -> Option<usize> {
        let after = self.known.partition_point(|known| known.start <= start.addr());
        let known = &self.known[self.known[..after].last()?.widest];
        (start.addr() + bytes <= known.end).then_some(known.descriptor)
    }

    fn find_widest(&mut self) {
        let mut widest = 0;
        for place in 0..self.known.len() {
            if self.known[place].end > self.known[widest].end {
                widest = place;
            }
            self.known[place].widest = widest;
        }
    }
}

impl Link {
    /// # Safety
    /// It must stay mapped and writable until it is deregistered.
    pub(crate) unsafe fn register(
        &mut self,
        start: *mut u8,
        bytes: usize,
        access: Access,
    ) -> Result<Region> {
        // SAFETY: the same contract.
        let region = unsafe { self.endpoint.register(start, bytes, access) }?;
        let known = &mut self.regions.known;
        let (start, descriptor) = (start.addr(), region.descriptor);
        let place = known.partition_point(|known| known.start <= start);
        known.insert(place, Known { start, end: start + bytes, descriptor, widest: 0 });
        self.regions.find_widest();
        Ok(region)
    }

    /// Keeps new operations from using a region for their origin buffers.
    pub(crate) fn retire(&mut self, start: usize, region: &Region) {
        let is_it = |k: &Known| k.start == start && k.descriptor == region.descriptor;
        if let Some(place) = self.regions.known.iter().position(is_it) {
            self.regions.known.remove(place);
            self.regions.find_widest();
        }
    }

    /// Lets a context's link use the regions of its rank's first link, if the provider allows.
    pub(crate) fn copy_regions(&mut self, first: &Self) {
        if self.capabilities.registration() == farside_providers::Registration::Local {
            self.regions.known.clone_from(&first.regions.known);
        }
    }

    /// Ends the registration of a retired region that no operation uses any more.
    pub(crate) fn deregister(&mut self, region: Region) {
        self.endpoint.deregister(region);
    }
}
