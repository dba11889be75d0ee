//! The exchanges that collective calls are made of. All use the barrier's partners, so a rank
//! talks to O(log ranks) others.

use bytemuck::Contiguous;
use farside_sync::Words;
use parking_lot::MutexGuard;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Group, Shared};
use crate::Result;
use crate::agreement::exchange;
use crate::error::error;

/// The collective calls. Ranks that make different ones at the same point get an error.
#[derive(Clone, Copy, Debug, Contiguous)]
#[repr(u8)]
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
    SetCounters,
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
    /// Sends `news` to the member `distance` places on, and gives that of the one as far back.
    fn pass_on(&self, distance: usize, news: &[u8]) -> Result<Vec<u8>> {
        let control = &self.shared.control;
        let (rank, size) = (control.rank(), control.members());
        control.send((rank + distance) % size, news)?;
        control.receive((rank + size - distance) % size)
    }

    /// One for each round, after which news has come twice as far.
    fn distances(&self) -> impl Iterator<Item = usize> {
        let size = self.shared.control.members();
        (0..).map(|round| 1 << round).take_while(move |&distance| distance < size)
    }

    /// Every member's bytes in rank order, as parts of `known`.
    ///
    /// Bruck's algorithm: part `i` comes from the member `i` places before this one, and each round
    /// doubles their number.
    pub(super) fn all_gather<'k>(
        &self,
        ours: &[u8],
        known: &'k mut Vec<u8>,
    ) -> Result<Vec<&'k [u8]>> {
        let (rank, size) = (self.shared.control.rank(), self.shared.control.members());
        *known = postcard::to_stdvec(ours).expect("bytes serialise");
        for distance in self.distances() {
            let mut surplus = &known[..];
            for _ in 0..distance.min(size - distance) {
                take_part(&mut surplus);
            }
            let news = self.pass_on(distance, &known[..known.len() - surplus.len()])?;
            known.extend_from_slice(&news);
        }
        let mut rest = &known[..];
        let mut parts: Vec<_> = (0..size).map(|_| take_part(&mut rest)).collect();
        parts.reverse();
        parts.rotate_right(rank + 1);
        Ok(parts)
    }

    /// Merges all members' values, with one value's traffic in each round. Neither the order of
    /// merging nor meeting a value twice may matter.
    fn combine<T: Serialize + DeserializeOwned>(
        &self,
        ours: T,
        merge: impl Fn(T, T) -> T,
    ) -> Result<T> {
        self.distances().try_fold(ours, |known, distance| {
            let news = postcard::to_stdvec(&known).expect("plain data serialises");
            let news = postcard::from_bytes(&self.pass_on(distance, &news)?);
            Ok(merge(known, news.expect("a member sent it")))
        })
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
        self.exchange(ours.map(|told| ((), told))).map(|((), everyones)| everyones)
    }

    /// Keeps the first half of an outcome, and agrees on the second.
    pub(crate) fn exchange<Kept, Told: Serialize + DeserializeOwned>(
        &self,
        ours: Result<(Kept, Told)>,
    ) -> Result<(Kept, Vec<Told>)> {
        let known = &mut Vec::new();
        exchange(ours, move |bytes| self.all_gather(bytes, known))
    }

    /// This member's value or, on every member alike, the first one's error.
    pub(crate) fn confirm<T>(&self, ours: Result<T>) -> Result<T> {
        if self.combine(ours.is_ok(), |known, news| known && news)? {
            return ours;
        }
        self.exchange(ours.map(|value| (value, ()))).map(|(value, _)| value)
    }

    /// Releases what all members have dropped, and numbers the window or group about to be made.
    pub(crate) fn make_room(&mut self) -> Result<u64> {
        let dropped: Vec<u64> = self.shared.remains.lock().keys().copied().collect();
        let unused = self.combine(dropped, |mut known, news| {
            known.retain(|serial| news.binary_search(serial).is_ok());
            known
        })?;
        for serial in &unused {
            let remains = self.shared.remains.lock().remove(serial);
            drop(remains);
        }
        *self.made += 1;
        Ok(*self.made)
    }
}

/// Splits one member's bytes off the front of an all-gather's.
fn take_part<'a>(parts: &mut &'a [u8]) -> &'a [u8] {
    let part;
    (part, *parts) = postcard::take_from_bytes(parts).expect("a member sent it");
    part
}
