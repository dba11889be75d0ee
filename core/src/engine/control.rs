//! The control words of a group or window, as the protocols of `farside-sync` use them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};
use std::time::Duration;

use farside_providers::{Atomic, Remote};
use farside_sync::barrier::{Agreement, Sequence};
use farside_sync::{Awaited, Word, Words};
use parking_lot::Mutex;

use super::{Block, Engine, Lane};
use crate::error::error;
use crate::group::Call;
use crate::link::{Link, Scope};
use crate::{Error, Result};

/// Who updates a window's lock words and aligned 64-bit integers. It must be one or the other for
/// every origin, since neither's atomics exclude the other's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Actor {
    /// The processors of the target's node.
    Cpu,
    /// The network provider, also for origins on the target's own node.
    Adapter,
}

/// Where a member's block is.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    peer: u32,
    offset: u32,
}

impl Place {
    pub(crate) fn new(peer: usize, offset: u32) -> Self {
        Self { peer: peer as u32, offset }
    }
}

pub(crate) struct Control {
    block: Block,
    rank: usize,
    places: Box<[Place]>,
    actor: Actor,
    sequence: Mutex<Sequence>,
    is_broken: AtomicBool,
}

impl Control {
    pub(crate) fn new(block: Block, rank: usize, places: Box<[Place]>, actor: Actor) -> Self {
        Self { block, rank, places, actor, sequence: Mutex::default(), is_broken: false.into() }
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.block.engine
    }

    /// The rank in the world of a member.
    #[inline]
    pub(crate) fn peer(&self, member: usize) -> usize {
        self.places[member].peer as usize
    }

    /// Whether the members may be out of step, so that nothing they can reach may be released.
    pub(crate) fn is_broken(&self) -> bool {
        self.is_broken.load(Ordering::Relaxed) || self.engine().failure.get().is_some()
    }

    /// Returns once every member has made the same call.
    pub(crate) fn barrier(&self, call: Call) -> Result<()> {
        if !self.is_broken.load(Ordering::Relaxed)
            && self.sequence.lock().barrier(self, call as u8)? == Agreement::Same
        {
            return Ok(());
        }
        Err(self.mismatch(call))
    }

    #[cold]
    fn mismatch(&self, call: Call) -> Error {
        self.is_broken.store(true, Ordering::Relaxed);
        error!(
            Mismatch,
            "the ranks are in different collective calls (this one is in {call:?}); every rank \
             must make the same ones in the same order"
        )
    }

    /// Sends a message that `member` is waiting for.
    pub(crate) fn send(&self, member: usize, message: &[u8]) -> Result<()> {
        let (engine, Place { peer, offset }) = (self.engine(), self.places[member]);
        let whole = [&message.len().to_le_bytes(), message].concat();
        let mut rest = &whole[..];
        while !rest.is_empty() {
            let send = |link: &mut Link| link.send(peer as usize, offset, rest);
            rest = &rest[engine.drive(engine.lane_to(peer as usize), send)?..];
        }
        Ok(())
    }

    /// The next message from `member`.
    pub(crate) fn receive(&self, member: usize) -> Result<Vec<u8>> {
        let engine = self.engine();
        let take = |bytes| {
            engine.wait(|| Ok(engine.inbox.take(self.peer(member), self.block.offset(), bytes)))
        };
        match bytemuck::pod_read_unaligned(&take(size_of::<usize>())?) {
            0 => Ok(Vec::new()),
            bytes => take(usize::from_le(bytes)),
        }
    }

    #[inline]
    fn mapped(&self, member: usize, word: Word) -> Option<&AtomicU64> {
        let Place { peer, offset } = self.places[member];
        self.engine().arena.mapped(peer as usize, offset as usize + word.0)
    }

    /// The word, if this process is the one to count on it.
    #[inline]
    fn countable(&self, member: usize, word: Word) -> Option<&AtomicU64> {
        self.mapped(member, word).filter(|_| self.actor == Actor::Cpu)
    }

    fn remote(&self, member: usize, word: Word) -> (usize, Remote) {
        let Place { peer, offset } = self.places[member];
        (peer as usize, self.engine().arena.remote(peer as usize, offset as usize + word.0))
    }

    /// # Safety
    /// `result` is null, or stays writable until a local flush.
    unsafe fn post_add(
        &self,
        member: usize,
        word: Word,
        value: u64,
        result: *mut u64,
    ) -> Result<()> {
        let (peer, remote) = self.remote(member, word);
        // Pairs with the fence that ends the flush of whoever fetches this update.
        fence(Ordering::SeqCst);
        self.engine().drive(Lane::Network, |link| {
            // SAFETY: the same contract.
            unsafe { link.atomic(peer, Atomic::FetchAdd(value), result.cast(), remote, true) }
        })
    }
}

impl Words for Control {
    type Error = Error;

    #[inline]
    fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    fn members(&self) -> usize {
        self.places.len()
    }

    #[inline]
    fn own(&self, word: Word) -> u64 {
        // Acquire pairs with the Release in `store` and `add`.
        self.mapped(self.rank, word).expect("our own arena is mapped").load(Ordering::Acquire)
    }

    #[inline]
    fn store(&self, member: usize, word: Word, value: u64) -> Result<()> {
        if let Some(word) = self.mapped(member, word) {
            // Release pairs with the Acquire load in `own`.
            word.store(value, Ordering::Release);
            return Ok(());
        }
        let (peer, remote) = self.remote(member, word);
        // Pairs with the Acquire load in `own`, on the far side of the network.
        fence(Ordering::SeqCst);
        self.engine().drive(Lane::Network, |link| link.signal(peer, value, remote))
    }

    #[inline]
    fn add(&self, member: usize, word: Word, value: u64) -> Result<()> {
        if let Some(word) = self.countable(member, word) {
            // Release pairs with the Acquire in `own` and `fetch_add`.
            word.fetch_add(value, Ordering::Release);
            return Ok(());
        }
        // SAFETY: there is no result.
        unsafe { self.post_add(member, word, value, std::ptr::null_mut()) }
    }

    #[inline]
    fn fetch_add(&self, member: usize, word: Word, value: u64) -> Result<u64> {
        if let Some(word) = self.countable(member, word) {
            // Pairs with `add` and with itself.
            return Ok(word.fetch_add(value, Ordering::AcqRel));
        }
        let mut earlier = 0;
        // SAFETY: the flush ends the loan of `earlier`, also if it fails.
        unsafe { self.post_add(member, word, value, &raw mut earlier) }?;
        self.engine().flush(Lane::Network, self.peer(member), Scope::Local)?;
        // Pairs with the fence in `post_add`.
        fence(Ordering::SeqCst);
        Ok(earlier)
    }

    #[inline]
    fn wait<T>(&self, _: Awaited, attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        self.engine().wait(attempt)
    }

    fn now(&self) -> Duration {
        self.engine().started.elapsed()
    }
}
