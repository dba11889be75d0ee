//! The registration cache: a large buffer stays registered until its pages go away (see `monitor`),
//! or until its room is needed. Each endpoint has its own, and all share one bound on their bytes.

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use farside_providers::{Access, Fault, Local, Transport};

use super::Endpoint;
use super::cache_entries::Entry;
use super::registration::Registered;
use crate::worker::monitor::{self, Monitor};

const ENTRIES_MAX: usize = 64;

static CACHED_BYTES: AtomicUsize = AtomicUsize::new(0);
/// Half the locked-memory limit. Pages that the program has freed stay pinned until a cache is next
/// used, so it is also at most a quarter of the memory that the machine has for each processor.
static CACHED_BYTES_MAX: LazyLock<usize> = LazyLock::new(|| {
    let [pages, page_bytes, processors] =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE, libc::_SC_NPROCESSORS_ONLN]
            // SAFETY: it takes no pointer.
            .map(|name| unsafe { libc::sysconf(name) }.max(1) as usize);
    (locked_bytes_max() / 2).min(pages / processors * page_bytes / 4)
});

impl Endpoint {
    /// The buffer's cached registration, made now if need be. `None` if it cannot have one.
    ///
    /// # Safety
    /// The buffer must outlive its operation.
    pub(super) unsafe fn find_cached(
        &mut self,
        start: *mut u8,
        bytes: usize,
    ) -> Option<Registered> {
        let (buffer, refused) = (start.addr()..start.addr() + bytes, &self.tracker.cache.refused);
        if refused.start <= buffer.start && refused.end == buffer.end {
            return None;
        }
        let Some(monitor) = monitor::get() else { return Some(Registered::NotYet) };
        let monitor = monitor?;
        let is_settled = monitor.is_settled();
        self.tracker.cache.catch_up();
        self.deregister_retired();
        let entries = &mut self.tracker.cache.entries;
        match entries.iter().rposition(|it| !it.is_retired && holds(&it.addresses, &buffer)) {
            Some(place) if is_settled => entries[place..].rotate_left(1),
            Some(_) => return None,
            // SAFETY: the same contract.
            None if unsafe { self.add_entry(monitor, start, &buffer) }.is_some() => {}
            None => {
                self.tracker.cache.refused = buffer;
                return None;
            }
        }
        let entry = self.tracker.cache.entries.last_mut()?;
        entry.uses += 1;
        let local = Local { start, bytes, descriptor: entry.region.descriptor };
        Some(Registered::Cached(local, entry.number))
    }

    /// Takes the buffer's own bytes and no more: the kernel announces a discard before it makes it,
    /// so pages beside them could be about to go, with their event already in the past.
    unsafe fn add_entry(
        &mut self,
        monitor: &Monitor,
        start: *mut u8,
        buffer: &Range<usize>,
    ) -> Option<()> {
        let (cache, bytes) = (&mut self.tracker.cache, buffer.len());
        let others_max = CACHED_BYTES_MAX.checked_sub(bytes)?;
        if !holds(&cache.watched, buffer) {
            cache.watched = monitor.watch(buffer)?;
        }
        cache.retire(|it| holds(buffer, it));
        let reserve = |cached| (cached <= others_max).then_some(cached + bytes);
        loop {
            self.deregister_retired();
            let entries = &mut self.tracker.cache.entries;
            if entries.len() < ENTRIES_MAX
                && CACHED_BYTES.fetch_update(Relaxed, Relaxed, reserve).is_ok()
            {
                break;
            }
            entries.iter_mut().find(|it| it.uses == 0)?.is_retired = true;
        }
        // For writing even in a put, which serves later gets and pins no page that is still shared.
        // SAFETY: it is writable. Verbs holds on to pages that are unmapped, and none is used then.
        match unsafe { self.transport.register(start, bytes, Access::Local) } {
            Ok(region) => {
                let cache = &mut self.tracker.cache;
                cache.entries_numbered += 1;
                let (number, addresses) = (cache.entries_numbered, buffer.clone());
                cache.entries.push(Entry { number, addresses, region, uses: 0, is_retired: false });
                if is_locked_memory_short() {
                    cache.retire(|_| true);
                }
                Some(())
            }
            Err(error) => {
                CACHED_BYTES.fetch_sub(bytes, Relaxed);
                if error.fault() == Fault::LockedMemory {
                    self.empty_cache();
                }
                None
            }
        }
    }

    /// Has every entry go as soon as no operation uses it, and says whether there was any.
    pub(crate) fn empty_cache(&mut self) -> bool {
        let had_entries = !self.tracker.cache.entries.is_empty();
        self.tracker.cache.retire(|_| true);
        self.deregister_retired();
        had_entries
    }

    /// The same at once, when the transport has been aborted.
    pub(super) fn close_cache(&mut self) {
        self.tracker.cache.entries.iter_mut().for_each(|entry| entry.uses = 0);
        self.empty_cache();
    }

    pub(super) fn deregister_retired(&mut self) {
        for entry in self.tracker.cache.entries.extract_if(.., |it| it.is_retired && it.uses == 0) {
            self.transport.deregister(entry.region);
            CACHED_BYTES.fetch_sub(entry.addresses.len(), Relaxed);
        }
    }
}

fn holds(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

fn locked_bytes_max() -> usize {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the limit is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    limit.rlim_cur as usize
}

/// Whether windows and caches have left less than an eighth of the limit to the queues of peers
/// that are yet to connect. Those cannot ask a cache to give way.
fn is_locked_memory_short() -> bool {
    let pinned_kib = || {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        status.split_once("VmPin:")?.1.split_whitespace().next()?.parse::<usize>().ok()
    };
    let limit = locked_bytes_max();
    limit != usize::MAX && pinned_kib().is_some_and(|kib| kib * 1024 > limit / 8 * 7)
}
