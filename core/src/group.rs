//! Sets of ranks, and the collective calls on them.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use farside_sync::Words;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::agreement::agree;
use crate::engine::{Actor, Block, Control, Engine, Place};
use crate::error::error;

/// The collective calls. Ranks that make different ones at the same point get an error.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Call {
    Barrier,
    AllGather,
    MakeWindow,
    Fence,
    Free,
    Exit,
}

/// A set of ranks, numbered from zero.
///
/// Every member must make the same collective calls on it in the same order, one at a time.
#[derive(Clone)]
pub struct Group(Arc<Shared>);

struct Shared {
    control: Control,
    /// Held for the length of a collective call. Counts the windows made on this group.
    turn: Mutex<u64>,
    /// What windows that were dropped here still hold, as other ranks may yet use them.
    remains: Mutex<BTreeMap<u64, Box<dyn Any + Send>>>,
}

/// The right to exchange data within one collective call.
pub(crate) struct Collective<'a> {
    shared: &'a Shared,
    made: MutexGuard<'a, u64>,
}

impl Group {
    pub(crate) fn of_all(engine: Arc<Engine>) -> Result<Self> {
        // The first block of every arena lies at the same place.
        let block = Block::allocate(&engine, engine.size())?;
        let places = (0..engine.size()).map(|peer| Place::new(peer, block.offset())).collect();
        let control = Control::new(block, engine.rank, places, Actor::Cpu);
        Ok(Self(Arc::new(Shared { control, turn: Mutex::new(0), remains: Mutex::default() })))
    }

    /// This process's number in the group.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.control.rank()
    }

    /// How many ranks the group has.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.control.members()
    }

    /// Returns once every member has called it. It completes no operation: flush first.
    pub fn barrier(&self) -> Result<()> {
        let _span = tracing::trace_span!("barrier").entered();
        self.synchronise(Call::Barrier)
    }

    /// Every member's value, in rank order. Collective.
    pub fn all_gather<T: Pod>(&self, value: &T) -> Result<Vec<T>> {
        let read = |bytes: &Vec<u8>| {
            bytemuck::try_pod_read_unaligned(bytes).map_err(|_| {
                error!(Mismatch, "the ranks gathered values of different sizes; use one type")
            })
        };
        self.all_gather_bytes(bytemuck::bytes_of(value))?.iter().map(read).collect()
    }

    /// Every member's bytes, in rank order. Their lengths may differ. Collective.
    pub fn all_gather_bytes(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.collective(Call::AllGather)?.all_gather(bytes)
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        self.0.control.engine()
    }

    /// The rank in the world of a member.
    pub(crate) fn peer(&self, member: usize) -> usize {
        self.0.control.peer(member)
    }

    pub(crate) fn synchronise(&self, call: Call) -> Result<()> {
        self.collective(call).map(drop)
    }

    /// Begins with a barrier, which finds mismatches and keeps messages from piling up.
    pub(crate) fn collective(&self, call: Call) -> Result<Collective<'_>> {
        let made = self.0.turn.try_lock().ok_or_else(|| {
            error!(Mismatch, "two threads are in collective calls on one group; take turns")
        })?;
        self.0.control.barrier(call)?;
        Ok(Collective { shared: &self.0, made })
    }

    /// Keeps what a dropped window holds until every member has dropped it.
    pub(crate) fn bury(&self, serial: u64, remains: impl Any + Send) {
        self.0.remains.lock().insert(serial, Box::new(remains));
    }
}

impl Collective<'_> {
    /// Bruck's algorithm, on the barrier's partners: `known[i]` comes from the member `i` places
    /// before this one, and each round doubles it.
    fn all_gather(&self, ours: &[u8]) -> Result<Vec<Vec<u8>>> {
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

    /// Every member's value or, on every member alike, the first one's error.
    pub(crate) fn agree<T: Serialize + DeserializeOwned>(&self, ours: Result<T>) -> Result<Vec<T>> {
        agree(ours, |bytes| self.all_gather(bytes))
    }

    /// Releases what all members have dropped, and numbers the window about to be made.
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

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
