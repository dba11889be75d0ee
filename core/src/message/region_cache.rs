//! An origin's cache of the regions that others have attached to a dynamic window.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use farside_providers::shm::Segment;

use super::region::TargetRegion;
use crate::biased_lock::BiasedLock;

/// An origin's copy of a region.
pub(crate) struct CachedRegion {
    pub(crate) address: usize,
    pub(crate) target: TargetRegion,
    pub(crate) serial: u64,
    pub(crate) _mapping: Option<Arc<Segment>>,
}

/// The regions that a window knows, or one context of it.
#[repr(align(128))]
pub(crate) struct RegionCache(BiasedLock<Table>);

#[derive(Default)]
struct Table {
    by_peer_and_address: BTreeMap<(usize, usize), Arc<CachedRegion>>,
    /// The one that was used last. It is in the map too, so dropping it frees nothing.
    recent: Option<Arc<CachedRegion>>,
    revocations: u64,
    /// For each look-up under way, by peer and number, where that peer has revoked regions since.
    look_ups: BTreeMap<(usize, u64), BTreeSet<usize>>,
    look_ups_begun: u64,
}

/// The time between asking for a region and keeping the answer, which may be revoked meanwhile.
pub(crate) struct LookUp<'a> {
    cache: &'a RegionCache,
    name: (usize, u64),
}

/// What an operation holds while it is being issued, and a revocation waits for.
///
/// It takes the table's recent reference and hands that back, since counting one more would cost
/// every operation two locked instructions.
pub(crate) struct InUse<'a> {
    region: Option<Arc<CachedRegion>>,
    cache: &'a RegionCache,
    revocations: u64,
}

#[inline]
pub(super) fn holds(start: usize, bytes: usize, address: usize, length: usize) -> bool {
    address.checked_sub(start).and_then(|at| at.checked_add(length)).is_some_and(|end| end <= bytes)
}

impl CachedRegion {
    #[inline(always)]
    fn holds(&self, peer: usize, address: usize) -> bool {
        self.target.peer() == peer && holds(self.address, self.target.bytes, address, 1)
    }
}

impl Table {
    #[inline(never)]
    fn search(&self, peer: usize, address: usize) -> Option<Arc<CachedRegion>> {
        let (_, below) = self.by_peer_and_address.range(..=(peer, address)).next_back()?;
        below.holds(peer, address).then(|| below.clone())
    }
}

impl RegionCache {
    pub(super) fn new() -> Self {
        Self(BiasedLock::new(Table::default()))
    }

    /// The copy of `peer`'s region around `address`, if there is one.
    #[inline(always)]
    pub(crate) fn find(&self, peer: usize, address: usize) -> Option<InUse<'_>> {
        let mut table = self.0.lock();
        let recent = table.recent.take_if(|region| region.holds(peer, address));
        let region = recent.or_else(|| table.search(peer, address));
        region.is_some().then(|| InUse { region, cache: self, revocations: table.revocations })
    }

    /// To be called before anything is learnt of a region of `peer`'s.
    pub(crate) fn begin_look_up(&self, peer: usize) -> LookUp<'_> {
        let mut table = self.0.lock();
        table.look_ups_begun += 1;
        let name = (peer, table.look_ups_begun);
        table.look_ups.insert(name, BTreeSet::new());
        LookUp { cache: self, name }
    }

    /// Gives the copy away. Once that is its only reference, no operation is being issued on it.
    pub(super) fn forget(&self, peer: usize, address: usize) -> Option<Arc<CachedRegion>> {
        let mut table = self.0.lock();
        table.revocations += 1;
        table.recent = None;
        for (_, revoked) in table.look_ups.range_mut((peer, 0)..(peer + 1, 0)) {
            revoked.insert(address);
        }
        table.by_peer_and_address.remove(&(peer, address))
    }
}

impl LookUp<'_> {
    /// Keeps what was learnt of a region, unless that very region has been revoked meanwhile.
    pub(crate) fn remember(self, region: CachedRegion) {
        let mut table = self.cache.0.lock();
        if !table.look_ups[&self.name].contains(&region.address) {
            // Another thread's copy stays, since a revocation must find all who use the region.
            let key = (region.target.peer(), region.address);
            table.by_peer_and_address.entry(key).or_insert_with(|| Arc::new(region));
        }
    }
}

impl Drop for LookUp<'_> {
    fn drop(&mut self) {
        self.cache.0.lock().look_ups.remove(&self.name);
    }
}

impl Deref for InUse<'_> {
    type Target = CachedRegion;

    #[inline]
    fn deref(&self) -> &CachedRegion {
        self.region.as_ref().expect("only the drop takes it")
    }
}

impl Drop for InUse<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let mut table = self.cache.0.lock();
        // A revocation meanwhile may have been about this region.
        if table.revocations == self.revocations {
            table.recent = self.region.take();
        }
    }
}

#[cfg(test)]
mod tests {
    use farside_providers::Remote;

    use super::*;
    use crate::message::Locality;

    fn region(peer: u32, address: usize, serial: u64) -> CachedRegion {
        let (start, remote) = (std::ptr::null_mut(), Remote { address: 0, key: 0 });
        let target = TargetRegion {
            start,
            bytes: 16,
            remote,
            peer,
            locality: Locality::Node,
            takes_locks: true,
        };
        CachedRegion { address, target, serial, _mapping: None }
    }

    /// Regions of 16 bytes, by peer and address. Their serials count from zero.
    fn knowing(regions: &[(u32, usize)]) -> RegionCache {
        let cache = RegionCache::new();
        for (serial, &(peer, address)) in (0..).zip(regions) {
            cache.begin_look_up(peer as usize).remember(region(peer, address, serial));
        }
        cache
    }

    fn serial_at(cache: &RegionCache, peer: usize, address: usize) -> Option<u64> {
        cache.find(peer, address).map(|region| region.serial)
    }

    #[test]
    fn only_its_own_regions_revocation_voids_a_look_up() {
        for (peer, address, kept) in [(1, 100, None), (1, 84, Some(7)), (2, 100, Some(7))] {
            let cache = RegionCache::new();
            let look_up = cache.begin_look_up(1);
            cache.forget(peer, address);
            look_up.remember(region(1, 100, 7));
            assert_eq!(serial_at(&cache, 1, 108), kept);
        }
    }

    #[test]
    fn an_address_finds_its_own_peers_region_whichever_was_used_last() {
        let cache = knowing(&[(1, 100), (1, 116), (2, 108)]);
        let cases = [
            (1, 99, None),
            (1, 115, Some(0)),
            (1, 116, Some(1)),
            (1, 132, None),
            (2, 100, None),
            (2, 116, Some(2)),
            (3, 116, None),
        ];
        for (last_peer, last_address, _) in cases {
            for (peer, address, serial) in cases {
                serial_at(&cache, last_peer, last_address);
                assert_eq!(serial_at(&cache, peer, address), serial);
            }
        }
    }

    #[test]
    fn a_revocation_waits_for_every_user_and_none_brings_the_region_back() {
        let cache = knowing(&[(1, 100)]);
        assert_eq!(serial_at(&cache, 1, 100), Some(0));
        let users = [cache.find(1, 100).unwrap(), cache.find(1, 100).unwrap()];
        let mut revoked = cache.forget(1, 100).unwrap();
        for user in users {
            assert!(Arc::get_mut(&mut revoked).is_none());
            drop(user);
            assert_eq!(serial_at(&cache, 1, 100), None);
        }
        assert!(Arc::get_mut(&mut revoked).is_some());
    }
}
