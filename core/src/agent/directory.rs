//! The regions of a dynamic window: this rank's own, and its copies of what others have attached.
//!
//! An origin asks for a region on its first access and keeps the answer. The owner notes who has
//! asked, and before a detach returns, each of them has dropped its copy and flushed.

use std::collections::BTreeMap;
use std::sync::Arc;

use farside_providers::shm::Segment;
use parking_lot::Mutex;

use crate::site::{Card, Site};

/// Room for any encoded answer to a look-up.
pub(crate) const ANSWER_BYTES: usize = 96;

/// A region's address, as the program knows it, and its card.
pub(crate) type Answer = Option<(usize, Card)>;

/// A rank, and what it calls the window.
pub(crate) type Asker = (usize, u32);

struct Attachment {
    card: Card,
    askers: Vec<Asker>,
    /// While it is being detached: how many askers have yet to let go.
    holders: Option<usize>,
}

/// An origin's copy of a region. An operation holds a reference for as long as it is being issued.
pub(crate) struct Region {
    pub(crate) address: usize,
    pub(crate) site: Site,
    pub(crate) _mapping: Option<Arc<Segment>>,
}

#[derive(Default)]
struct Copies {
    by_peer_and_address: BTreeMap<(usize, usize), Arc<Region>>,
    revocations: u64,
}

#[derive(Default)]
pub(crate) struct Directory {
    own: Mutex<BTreeMap<usize, Attachment>>,
    copies: Mutex<Copies>,
}

fn holds(start: usize, bytes: usize, address: usize, length: usize) -> bool {
    (address - start).checked_add(length).is_some_and(|end| end <= bytes)
}

impl Directory {
    /// Lists a region of this rank's, unless it overlaps one that is listed.
    pub(crate) fn attach(&self, address: usize, card: Card) -> bool {
        let mut own = self.own.lock();
        let below = own.range(..address + card.bytes.max(1)).next_back();
        if below.is_some_and(|(start, other)| start + other.card.bytes.max(1) > address) {
            return false;
        }
        own.insert(address, Attachment { card, askers: Vec::new(), holders: None });
        true
    }

    /// Answers no more look-ups for a region, and returns who must let go of it.
    pub(crate) fn begin_detach(&self, address: usize) -> Option<Vec<Asker>> {
        let mut own = self.own.lock();
        let attachment = own.get_mut(&address).filter(|found| found.holders.is_none())?;
        attachment.holders = Some(attachment.askers.len());
        Some(std::mem::take(&mut attachment.askers))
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
        if attachment.holders.is_some() || !holds(start, attachment.card.bytes, address, 1) {
            return None;
        }
        if !attachment.askers.contains(&asker) {
            attachment.askers.push(asker);
        }
        Some((start, attachment.card))
    }

    /// Where peers' accesses to this rank's `address` go, if `bytes` from there are attached.
    pub(super) fn translate(&self, address: usize, bytes: usize) -> Option<usize> {
        let own = self.own.lock();
        let (&start, Attachment { card, .. }) = own.range(..=address).next_back()?;
        holds(start, card.bytes, address, bytes).then(|| card.address + (address - start))
    }

    /// Our copy of `peer`'s region around `address`, or else what `remember` needs.
    pub(crate) fn copy(&self, peer: usize, address: usize) -> Result<Arc<Region>, u64> {
        let copies = self.copies.lock();
        let below = copies.by_peer_and_address.range((peer, 0)..=(peer, address)).next_back();
        let found = below.map(|(_, r)| r).filter(|r| holds(r.address, r.site.bytes, address, 1));
        found.cloned().ok_or(copies.revocations)
    }

    /// Keeps an answer, unless a revocation since the question may have been about it.
    pub(crate) fn remember(&self, region: Region, revocations: u64) {
        let mut copies = self.copies.lock();
        if copies.revocations == revocations {
            // Another thread's copy stays, since a revocation must find all who use the region.
            let key = (region.site.peer(), region.address);
            copies.by_peer_and_address.entry(key).or_insert_with(|| Arc::new(region));
        }
    }

    pub(super) fn forget(&self, peer: usize, address: usize) -> Option<Arc<Region>> {
        let mut copies = self.copies.lock();
        copies.revocations += 1;
        copies.by_peer_and_address.remove(&(peer, address))
    }
}
