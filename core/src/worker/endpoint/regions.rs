//! Registered memory, which origin buffers inside it use without a copy.
//!
//! This is no cache: an entry lives exactly as long as its registration, so none can be stale.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Range;

/// The logarithm of a region's length, and its start, end and descriptor. Regions may overlap, but
/// among those of like length only the last few before an address can hold it.
type Known = (u32, usize, usize, usize);

pub(super) struct Regions {
    known: BTreeSet<Known>,
    /// The start, end and descriptor of the one that was used last.
    recent: Cell<(usize, usize, usize)>,
    /// How many are registered for one operation each.
    pub(super) transients: usize,
    /// The size of the parts in which a buffer is registered, each while those before it are in
    /// flight. It shrinks to fit the locked-memory limit.
    pub(super) transient_bytes_max: usize,
}

impl Default for Regions {
    fn default() -> Self {
        Self {
            known: BTreeSet::new(),
            recent: Cell::default(),
            transients: 0,
            transient_bytes_max: 1 << 20,
        }
    }
}

impl Regions {
    /// The descriptor of a region around the buffer.
    pub(super) fn around(&self, start: *mut u8, bytes: usize) -> Option<usize> {
        let (start, end) = (start.addr(), start.addr() + bytes);
        let (low, high, descriptor) = self.recent.get();
        if low <= start && end <= high { Some(descriptor) } else { self.search(start, end) }
    }

    pub(super) fn insert(&mut self, addresses: &Range<usize>, descriptor: usize) {
        self.known.insert(known(addresses, descriptor));
    }

    pub(super) fn remove(&mut self, addresses: &Range<usize>, descriptor: usize) {
        self.known.remove(&known(addresses, descriptor));
        self.recent.take();
    }

    pub(super) fn copy_from(&mut self, other: &Self) {
        self.known.clone_from(&other.known);
    }

    #[inline(never)]
    fn search(&self, start: usize, end: usize) -> Option<usize> {
        let mut next = self.known.last();
        while let Some(&(class, ..)) = next {
            let lowest = (class, start.saturating_sub(2 << class), 0, 0);
            let mut near = self.known.range(lowest..(class, start + 1, 0, 0));
            if let Some(&(_, low, high, descriptor)) = near.rfind(|known| end <= known.2) {
                self.recent.set((low, high, descriptor));
                return Some(descriptor);
            }
            next = self.known.range(..(class, 0, 0, 0)).next_back();
        }
        None
    }
}

fn known(addresses: &Range<usize>, descriptor: usize) -> Known {
    (addresses.len().ilog2(), addresses.start, addresses.end, descriptor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_finds_a_region_around_it_among_overlapping_ones() {
        let mut regions = Regions::default();
        let all = [100..1000, 200..900, 990..1010, 1005..1006];
        regions.known.extend(all.iter().enumerate().map(|(number, it)| known(it, number)));
        let around = |start, bytes| regions.around(std::ptr::without_provenance_mut(start), bytes);
        assert_eq!([around(850, 150), around(1000, 10)], [Some(0), Some(2)]);
        assert_eq!([around(99, 2), around(989, 12), around(1010, 1)], [None; 3]);
    }
}
