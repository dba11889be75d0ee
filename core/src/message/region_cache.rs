//! An origin's cache of the regions that others have attached to a dynamic window.

#[cfg(test)]
mod tests;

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
