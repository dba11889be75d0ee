//! A best-fit allocator of ranges, whose steps take logarithmic time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// The free parts of some space of addresses or offsets. It never touches what they name.
#[derive(Debug, Default)]
pub struct FreeList {
    ends_by_start: BTreeMap<usize, usize>,
    lengths_and_starts: BTreeSet<(usize, usize)>,
}

impl FreeList {
    /// A space that is all free.
    pub fn new(space: Range<usize>) -> Self {
        let mut list = Self::default();
        list.insert(space);
        list
    }

    /// Takes `length` units, at least one, from a multiple of `alignment`.
    pub fn take(&mut self, length: usize, alignment: usize) -> Option<Range<usize>> {
        let fit = |at_least| {
            let &(room, start) = self.lengths_and_starts.range((at_least, 0)..).next()?;
            let aligned = start.next_multiple_of(alignment);
            (aligned + length <= start + room).then_some((start..start + room, aligned))
        };
        let (free, start) = fit(length).or_else(|| fit(length.saturating_add(alignment - 1)))?;
        self.remove(&free);
        self.insert(free.start..start);
        self.insert(start + length..free.end);
        Some(start..start + length)
    }

    /// Frees a range, and returns the free range around it.
    pub fn give(&mut self, range: Range<usize>) -> Range<usize> {
        self.give_within(range, &(0..usize::MAX))
    }

    /// The same, but joins it to nothing outside `bounds`.
    pub fn give_within(&mut self, mut range: Range<usize>, bounds: &Range<usize>) -> Range<usize> {
        let before = self.within(bounds.start..range.start).next_back();
        if let Some(before) = before.filter(|before| before.end == range.start) {
            self.remove(&before);
            range.start = before.start;
        }
        let after = self.within(range.end..bounds.end).next();
        if let Some(after) = after.filter(|after| after.start == range.end) {
            self.remove(&after);
            range.end = after.end;
        }
        self.insert(range.clone());
        range
    }

    /// The free ranges that start within `bounds`, in order.
    pub fn within(&self, bounds: Range<usize>) -> impl DoubleEndedIterator<Item = Range<usize>> {
        self.ends_by_start.range(bounds).map(|(&start, &end)| start..end)
    }

    /// Takes one whole free range out.
    pub fn remove(&mut self, free: &Range<usize>) {
        self.ends_by_start.remove(&free.start);
        self.lengths_and_starts.remove(&(free.len(), free.start));
    }

    fn insert(&mut self, free: Range<usize>) {
        if !free.is_empty() {
            self.ends_by_start.insert(free.start, free.end);
            self.lengths_and_starts.insert((free.len(), free.start));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_the_best_fit_and_joins_only_within_bounds() {
        let mut list = FreeList::new(1..100);
        assert_eq!([list.take(10, 8), list.take(7, 1)], [Some(8..18), Some(1..8)]);
        assert_eq!([list.take(82, 4), list.take(83, 1)], [None, None]);
        assert_eq!(list.give(8..18), 8..100);
        assert_eq!(list.give_within(100..200, &(100..200)), 100..200);
        assert_eq!([list.take(101, 1), list.take(93, 1)], [None, Some(100..193)]);
    }
}
