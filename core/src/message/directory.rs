//! The regions that this rank has attached to a dynamic window, and who has copies of them.
//!
//! An origin asks for a region on its first access and keeps the answer. The owner notes who has
//! asked, and before a detach returns, each of them has dropped its copy and flushed. Once a region
//! has a handle, any rank may have a copy: all are told, and note that the handle is stale.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use super::region::RegionInfo;
use super::region_cache::{CachedRegion, RegionCache, holds};

/// Room for any encoded answer to a look-up.
pub(crate) const ANSWER_BYTES: usize = 112;

/// What an origin learns of a region.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Listing {
    /// As the program knows it.
    pub(crate) address: usize,
    /// Tells it from whatever else has been or will be attached there, in any window.
    pub(crate) serial: u64,
    pub(crate) info: RegionInfo,
}

pub(crate) type Answer = Option<Listing>;

/// A rank, and what it calls the window.
pub(crate) type Asker = (usize, u32);

struct Attachment {
    info: RegionInfo,
    serial: u64,
    askers: BTreeSet<Asker>,
    /// While it is being detached: how many askers have yet to let go.
    holders: Option<usize>,
    /// The number of its handle, or zero.
    handle: u64,
}

impl Attachment {
    fn listing(&self, address: usize) -> Listing {
        Listing { address, serial: self.serial, info: self.info }
    }
}

#[derive(Default)]
pub(crate) struct Directory {
    /// What seals the handles of this window. All its ranks have the same.
    key: OnceLock<[u8; 16]>,
    /// It starts at random, with the key.
    next_serial: AtomicU64,
    handles_given: AtomicU64,
    /// Handles by owner and number. An owner's numbers have no gaps, so there are at most as many
    /// ranges as it has live handles, and one.
    stale_handles: Mutex<RangeSet<u128>>,
    own: Mutex<BTreeMap<usize, Attachment>>,
    copies: Mutex<Vec<Weak<RegionCache>>>,
}

fn handle_name(owner: usize, number: u64) -> u128 {
    ((owner as u128) << 64) | u128::from(number)
}

impl Directory {
    /// Before anything is attached.
    pub(crate) fn set_key(&self, key: [u8; 16]) {
        self.key.get_or_init(|| key);
        self.next_serial.store(self.seal(&[]), Ordering::Relaxed);
    }

    pub(crate) fn seal(&self, bytes: &[u8]) -> u64 {
        SipHasher13::new_with_key(self.key.get().expect("the window has been made")).hash(bytes)
    }

    /// The listing of the region that starts at `address`, and the number of its handle.
    pub(crate) fn give_handle(&self, address: usize) -> Option<(Listing, u64)> {
        let mut own = self.own.lock();
        let attachment = own.get_mut(&address).filter(|found| found.holders.is_none())?;
        if attachment.handle == 0 {
            attachment.handle = self.handles_given.fetch_add(1, Ordering::Relaxed) + 1;
        }
        Some((attachment.listing(address), attachment.handle))
    }

    pub(crate) fn is_stale(&self, owner: usize, handle: u64) -> bool {
        self.stale_handles.lock().contains(&handle_name(owner, handle))
    }

    /// Lists a region of this rank's, unless it overlaps one that is listed.
    pub(crate) fn attach(&self, address: usize, info: RegionInfo) -> bool {
        let mut own = self.own.lock();
        let below = own.range(..address + info.bytes.max(1)).next_back();
        if below.is_some_and(|(start, other)| start + other.info.bytes.max(1) > address) {
            return false;
        }
        let serial = self.next_serial.fetch_add(1, Ordering::Relaxed);
        own.insert(
            address,
            Attachment { info, serial, askers: BTreeSet::new(), holders: None, handle: 0 },
        );
        true
    }

    /// Answers no more look-ups for a region. Returns who must let go of it, and its handle.
    pub(crate) fn begin_detach(
        &self,
        address: usize,
        everyone: impl Iterator<Item = Asker>,
    ) -> Option<(BTreeSet<Asker>, u64)> {
        let mut own = self.own.lock();
        let attachment = own.get_mut(&address).filter(|found| found.holders.is_none())?;
        let askers = match attachment.handle {
            0 => std::mem::take(&mut attachment.askers),
            _ => everyone.collect(),
        };
        attachment.holders = Some(askers.len());
        Some((askers, attachment.handle))
    }

    pub(super) fn note_revoked(&self, address: usize) -> Option<()> {
        let mut own = self.own.lock();
        let holders = own.get_mut(&address)?.holders.as_mut()?;
        *holders = holders.checked_sub(1)?;
        Some(())
    }

    /// Takes the region off the list, if everyone has let go of it.
    pub(crate) fn finish_detach(&self, address: usize) -> bool {
        let mut own = self.own.lock();
        own[&address].holders == Some(0) && own.remove(&address).is_some()
    }

    /// The region of this rank's around `address`, for an origin that will keep the answer.
    pub(crate) fn look_up(&self, address: usize, asker: Asker) -> Answer {
        let mut own = self.own.lock();
        let (&start, attachment) = own.range_mut(..=address).next_back()?;
        if attachment.holders.is_some() || !holds(start, attachment.info.bytes, address, 1) {
            return None;
        }
        attachment.askers.insert(asker);
        Some(attachment.listing(start))
    }

    /// Where peers' accesses to this rank's `address` go, if `bytes` from there are attached.
    pub(super) fn translate(&self, address: usize, bytes: usize) -> Option<usize> {
        let own = self.own.lock();
        let (&start, Attachment { info, .. }) = own.range(..=address).next_back()?;
        holds(start, info.bytes, address, bytes).then(|| info.address + (address - start))
    }

    /// An empty table, which revocations reach for as long as it lives.
    pub(crate) fn new_cache(&self) -> Arc<RegionCache> {
        let copies = Arc::new(RegionCache::new());
        let mut all = self.copies.lock();
        all.retain(|table| table.strong_count() > 0);
        all.push(Arc::downgrade(&copies));
        copies
    }

    /// Takes every copy of a region out of its table.
    pub(super) fn forget(
        &self,
        peer: usize,
        address: usize,
        handle: u64,
    ) -> Vec<Arc<CachedRegion>> {
        // First, so that whoever finds the handle live has its look-up voided below.
        if handle != 0 {
            let name = handle_name(peer, handle);
            self.stale_handles.lock().insert(name..name + 1);
        }
        let forget = |copies: Arc<RegionCache>| copies.forget(peer, address);
        self.copies.lock().iter().flat_map(Weak::upgrade).flat_map(forget).collect()
    }
}
