//! The exchanges that collective calls are made of. All use the barrier's partners, so a rank
//! talks to O(log ranks) others.

use farside_sync::Words;
use parking_lot::MutexGuard;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Group, Shared};
use crate::Result;
use crate::agreement::{agree, exchange};
use crate::error::error;

/// The collective calls. Ranks that make different ones at the same point get an error.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Call {
    Barrier,
    Broadcast,
    AllGather,
    InTurn,
    Split,
    Allocate,
    AllocateShared,
    Create,
    Dynamic,
    Fence,
    /// A fence that opens no epoch.
    LastFence,
    ToActive,
    ToPassive,
    Free,
    Exit,
}

/// The right to exchange data within one collective call.
pub(crate) struct Collective<'a> {
    shared: &'a Shared,
    made: MutexGuard<'a, u64>,
}

impl Group {
    pub(crate) fn synchronise(&self, call: Call) -> Result<()> {
        self.collective(call).map(drop)
    }

    /// Begins with a barrier, which finds mismatches and keeps messages from piling up.
    pub(crate) fn collective(&self, call: Call) -> Result<Collective<'_>> {
        let made = self.take_turn()?;
        self.0.control.barrier(call)?;
        Ok(Collective { shared: &self.0, made })
    }

    pub(super) fn take_turn(&self) -> Result<MutexGuard<'_, u64>> {
        self.0.turn.try_lock().ok_or_else(|| {
            error!(Mismatch, "a collective call on this group is under way; make one at a time")
        })
    }
}

impl Collective<'_> {
    /// Bruck's algorithm: `known[i]` comes from the member `i` places before this one, and each
    /// round doubles it.
    pub(super) fn all_gather(&self, ours: &[u8]) -> Result<Vec<Vec<u8>>> {
        let control = &self.shared.control;
        let (rank, size) = (control.rank(), control.members());
        let mut known = vec![ours.to_vec()];
        while known.len() < size {
            let distance = known.len();
            let news = postcard::to_stdvec(&known[..distance.min(size - distance)]);
            control.send((rank + distance) % size, &news.expect("bytes serialise"))?;
            let news = control.receive((rank + size - distance) % size)?;
            known.extend(postcard::from_bytes::<Vec<Vec<u8>>>(&news).expect("a member sent it"));
        }
        known.reverse();
        known.rotate_right(rank + 1);
        Ok(known)
    }

    /// A binomial tree. All members give the same root and length.
    pub(super) fn broadcast(&self, root: usize, bytes: &mut [u8]) -> Result<()> {
        let control = &self.shared.control;
        let (rank, size) = (control.rank(), control.members());
        let place = (rank + size - root) % size;
        let mut distance = 1;
        if place > 0 {
            distance <<= place.ilog2();
            bytes.copy_from_slice(&control.receive((rank + size - distance) % size)?);
            distance *= 2;
        }
        while place + distance < size {
            control.send((rank + distance) % size, bytes)?;
            distance *= 2;
        }
        Ok(())
    }

    /// Every member's value or, on every member alike, the first one's error.
    pub(crate) fn agree<T: Serialize + DeserializeOwned>(&self, ours: Result<T>) -> Result<Vec<T>> {
        agree(ours, |bytes| self.all_gather(bytes))
    }

    /// Keeps the first half of an outcome, and agrees on the second.
    pub(crate) fn exchange<Kept, Told: Serialize + DeserializeOwned>(
        &self,
        ours: Result<(Kept, Told)>,
    ) -> Result<(Kept, Vec<Told>)> {
        exchange(ours, |bytes| self.all_gather(bytes))
    }

    /// Releases what all members have dropped, and numbers the window or group about to be made.
    pub(crate) fn make_room(&mut self) -> Result<u64> {
        let dropped: Vec<u64> = self.shared.remains.lock().keys().copied().collect();
        let everyones = self.agree(Ok(dropped))?;
        let is_unused = |serial: &&u64| everyones.iter().all(|d| d.binary_search(serial).is_ok());
        for serial in everyones[0].iter().filter(is_unused) {
            let remains = self.shared.remains.lock().remove(serial);
            drop(remains);
        }
        *self.made += 1;
        Ok(*self.made)
    }
}
