//! What the registration cache holds, and which of it has lost its pages.

use std::ops::Range;

use farside_providers::Region;

use crate::worker::monitor;

pub(super) struct Entry {
    pub(super) number: u64,
    pub(super) addresses: Range<usize>,
    pub(super) region: Region,
    /// The operations in flight that use it.
    pub(super) uses: usize,
    /// It serves no new operation, and goes after the last.
    pub(super) is_retired: bool,
}

#[derive(Default)]
pub(super) struct Cache {
    /// The one that was used last comes last.
    pub(super) entries: Vec<Entry>,
    pub(super) entries_numbered: u64,
    events_seen: usize,
    /// Addresses that are known to be watched, since finding out is slow.
    pub(super) watched: Range<usize>,
    /// Whether the last operation on a retired entry has completed.
    pub(super) has_spent: bool,
    /// The buffer that is leaving in parts, each of which need not ask again.
    pub(super) refused: Range<usize>,
}

impl Cache {
    /// Ends an operation's use of an entry, and says whether any is due to be deregistered.
    #[inline(never)]
    pub(super) fn release(&mut self, number: u64) -> bool {
        let entry = self.entries.iter_mut().rfind(|it| it.number == number).expect("it is in use");
        entry.uses -= 1;
        self.has_spent |= entry.uses == 0 && entry.is_retired;
        self.has_spent
    }

    pub(super) fn retire(&mut self, is_due: impl Fn(&Range<usize>) -> bool) {
        self.entries.iter_mut().for_each(|entry| entry.is_retired |= is_due(&entry.addresses));
    }

    pub(super) fn catch_up(&mut self) {
        let mut seen = self.events_seen;
        monitor::catch_up(&mut seen, |gone| {
            let overlaps = |it: &Range<usize>| it.start < gone.end && gone.start < it.end;
            self.retire(overlaps);
            if overlaps(&self.watched) {
                self.watched = 0..0;
            }
        });
        self.events_seen = seen;
    }
}
