//! The control words of a group or window, as the protocols of `farside-sync` use them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering, fence};
use std::time::Duration;

use bytemuck::Contiguous;
use farside_providers::Atomic;
use farside_sync::barrier::{Agreement, Leg, Sequence};
use farside_sync::fence::Opening;
use farside_sync::lock::Lock;
use farside_sync::{Awaited, Word, Words, ordering};
use parking_lot::Mutex;

use super::arena::Mapped;
use super::{Block, Engine, Lane, Traits};
use crate::agent::ELEMENT_LOCK_WORD;
use crate::agent::wire::{Record, kind};
use crate::element_lock::ElementLock;
use crate::error::error;
use crate::group::Call;
use crate::link::Scope;
use crate::{Error, Result};

/// The longest pause between two looks at a word on another node.
const PAUSE_MAX: Duration = Duration::from_millis(1);
const YIELDS_TO_QUEUE_MAX: usize = 256;

/// Who updates a window's counted words and aligned 64-bit integers. It must be one or the other
/// for every origin, since neither's atomics exclude the other's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Actor {
    /// The processors of the target's node: origins that map the memory, and the agent.
    Cpu,
    /// The network provider, also for origins on the target's own node.
    Adapter,
}

pub(crate) struct Control {
    block: Block,
    arenas: Mapped,
    /// What names this process in an element lock.
    badge: u64,
    rank: usize,
    /// Each member's rank in the world.
    peers: Arc<[u32]>,
    /// Where each member's block lies in its arena.
    offsets: Box<[u32]>,
    actor: Actor,
    sequence: Mutex<Sequence>,
    /// The last collective call, for a wait to name.
    call: AtomicU8,
    /// Whether all members are on this node, and take turns on its cores.
    is_crowded: bool,
    is_broken: AtomicBool,
    /// The lock and ticket that this rank last stepped back for, and how often in a row.
    stepped_back: Mutex<((usize, u64), u32)>,
}

impl Control {
    pub(crate) fn new(
        block: Block,
        rank: usize,
        peers: Arc<[u32]>,
        offsets: Box<[u32]>,
        actor: Actor,
    ) -> Self {
        let (sequence, is_broken, stepped_back) = Default::default();
        let (engine, call) = (&block.engine, AtomicU8::new(Call::Barrier as u8));
        engine.note_successor(peers[(rank + 1) % peers.len()]);
        let is_near = |&peer: &u32| engine.lane_to(peer as usize) == Lane::Node;
        let is_crowded = engine.is_crowded && peers.len() > 2 && peers.iter().all(is_near);
        Self {
            arenas: engine.arena.mapped.clone(),
            badge: engine.agent.badge,
            block,
            rank,
            peers,
            offsets,
            actor,
            sequence,
            call,
            is_crowded,
            is_broken,
            stepped_back,
        }
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.block.engine
    }

    #[inline]
    pub(crate) fn peers(&self) -> &Arc<[u32]> {
        &self.peers
    }

    /// The rank in the world of a member.
    #[inline]
    pub(crate) fn peer(&self, member: usize) -> usize {
        self.peers[member] as usize
    }

    /// What a member's agent calls this group or window.
    #[inline]
    pub(crate) fn name_at(&self, member: usize) -> u32 {
        self.offsets[member]
    }

    /// An error if the members may be out of step, so that nothing they can reach may be released.
    #[inline]
    pub(crate) fn check_health(&self) -> Result<()> {
        if self.is_broken.load(Ordering::Relaxed) {
            return Err(error!(
                Mismatch,
                "the ranks fell out of step on this group or window earlier; make a new one"
            ));
        }
        self.engine().check_health()
    }

    #[inline(always)]
    pub(crate) fn is_healthy(&self) -> bool {
        !self.is_broken.load(Ordering::Relaxed) && self.engine().failure.get().is_none()
    }

    /// That of a rank of this node, by its number in the world.
    #[inline(always)]
    pub(crate) fn element_lock(&self, peer: usize) -> Option<ElementLock<'_>> {
        Some(ElementLock { word: self.arenas.word(peer, ELEMENT_LOCK_WORD)?, badge: self.badge })
    }

    /// # Safety
    /// `member` must be one, and on this node.
    #[inline(always)]
    pub(crate) unsafe fn lock_word(&self, member: usize) -> &AtomicU64 {
        // SAFETY: the same contract, and its block lies in its arena.
        unsafe {
            let (peer, offset) =
                (self.peers.get_unchecked(member), self.offsets.get_unchecked(member));
            self.arenas.word(*peer as usize, *offset as usize + Word::LOCK.0).unwrap_unchecked()
        }
    }

    pub(crate) fn set_broken(&self) {
        self.is_broken.store(true, Ordering::Relaxed);
    }

    /// Returns once every member has made the same call.
    pub(crate) fn barrier(&self, call: Call) -> Result<()> {
        self.check_health()?;
        self.call.store(call as u8, Ordering::Relaxed);
        let mut sequence = self.sequence.lock();
        // No block is released behind a fence.
        let agreement = if self.is_crowded && matches!(call, Call::Fence | Call::LastFence) {
            sequence.barrier_in_one_round(self, call as u8)?
        } else {
            sequence.barrier(self, call as u8)?
        };
        self.check_agreement(agreement, call)
    }

    /// The same, with data beside its signals.
    pub(crate) fn barrier_carrying(
        &self,
        call: Call,
        carry: impl FnMut(Leg) -> Result<()>,
    ) -> Result<()> {
        self.check_health()?;
        self.call.store(call as u8, Ordering::Relaxed);
        let agreement = self.sequence.lock().barrier_carrying(self, call as u8, carry)?;
        self.check_agreement(agreement, call)
    }

    /// Passes a fence that only opens. `None` means that it has waited for everyone after all.
    pub(crate) fn open(&self) -> Result<Option<Opening>> {
        self.check_health()?;
        let opening = self.sequence.lock().open(self)?;
        opening.map_or_else(|| self.barrier(Call::Fence).map(|()| None), |_| Ok(opening))
    }

    #[inline]
    pub(crate) fn check_agreement(&self, agreement: Agreement, call: Call) -> Result<()> {
        if agreement == Agreement::Same { Ok(()) } else { Err(self.mismatch(call)) }
    }

    #[cold]
    fn mismatch(&self, call: Call) -> Error {
        self.set_broken();
        error!(
            Mismatch,
            "the ranks are in different collective calls (this one is in {call:?}); every rank \
             must make the same ones in the same order"
        )
    }

    /// Whether an `add` at `member` would apply only after all that is in flight to it.
    pub(crate) fn adds_follow_operations(&self, member: usize) -> Result<bool> {
        let (engine, peer) = (self.engine(), self.peer(member));
        if self.actor == Actor::Adapter || engine.lane_to(peer) == Lane::Node {
            return Ok(false);
        }
        engine.drive(Lane::Network, |link| Ok(Some(link.has_only_requests(peer))))
    }

    /// Sends a message that `member` will wait for. If a barrier's store to that member follows, the
    /// two may share a frame.
    pub(crate) fn send(&self, member: usize, message: &[u8], store_follows: bool) -> Result<()> {
        let (engine, peer) = (self.engine(), self.peer(member));
        let (lane, record) =
            (engine.lane_to(peer), Record::new(kind::MESSAGE, self.offsets[member], 0, 0));
        let whole = [&message.len().to_ne_bytes(), message].concat();
        let Traits { payload_bytes_max, signals, .. } = *engine.traits(lane);
        if store_follows && lane == Lane::Network && !signals && whole.len() <= payload_bytes_max {
            return engine.queue_notice(peer, record, &whole, true);
        }
        // Ahead of a barrier's signal the member may still be away, and many frames would clog it.
        let is_expected = !store_follows || whole.len() <= payload_bytes_max;
        let send = |part| engine.notify(peer, record, part, is_expected);
        whole.chunks(payload_bytes_max).try_for_each(send)
    }

    /// The next message from `member`.
    pub(crate) fn receive(&self, member: usize) -> Result<Vec<u8>> {
        let (engine, peer, group) = (self.engine(), self.peer(member), self.block.offset());
        let what = || format!("rank {peer} to send its part of {}", self.call());
        let take =
            |bytes| engine.wait_for(what, || Ok(engine.agent.inbox.take(peer, group, bytes)));
        match bytemuck::pod_read_unaligned(&take(size_of::<usize>())?) {
            0 => Ok(Vec::new()),
            bytes => take(bytes),
        }
    }

    /// The member's rank in the world, and the word's place in its arena.
    #[inline]
    pub(crate) fn place(&self, member: usize, word: Word) -> (usize, usize) {
        (self.peer(member), self.offsets[member] as usize + word.0)
    }

    #[inline]
    fn mapped(&self, member: usize, word: Word) -> Option<&AtomicU64> {
        let (peer, word) = self.place(member, word);
        self.arenas.word(peer, word)
    }

    /// The word, if this process is the one to count on it.
    #[inline]
    fn countable(&self, member: usize, word: Word) -> Option<&AtomicU64> {
        self.mapped(member, word).filter(|_| self.actor == Actor::Cpu)
    }

    /// Adds through the network, and waits for the earlier value if `fetches`.
    #[inline(never)]
    fn add_remotely(&self, member: usize, word: Word, value: u64, fetches: bool) -> Result<u64> {
        let is_release = word == Word::LOCK;
        let (engine, (peer, word)) = (self.engine(), self.place(member, word));
        let mut earlier = [0; 8];
        // Pairs with the fence below, at whoever fetches this update.
        fence(Ordering::SeqCst);
        let record = Record::new(kind::ADD_WORD, 0, word, value);
        match (self.actor, fetches) {
            (Actor::Cpu, true) => earlier = engine.ask(Lane::Network, peer, record)?,
            // An unlock goes on to wait for it.
            (Actor::Cpu, false) if is_release => engine.tell(Lane::Network, peer, record)?,
            (Actor::Cpu, false) => engine.tell_quietly(Lane::Network, peer, record)?,
            (Actor::Adapter, _) => {
                let result = if fetches { earlier.as_mut_ptr() } else { std::ptr::null_mut() };
                let (add, remote) = (Atomic::FetchAdd(value), engine.arena.remote(peer, word));
                // SAFETY: the flush ends the loan of `earlier`, as does a failure.
                engine.drive(Lane::Network, |link| unsafe {
                    link.atomic(peer, add, result, remote, true)
                })?;
                if fetches {
                    engine.flush(Lane::Network, peer, Scope::Local)?;
                }
            }
        }
        // Pairs with the fence above.
        fence(Ordering::SeqCst);
        Ok(u64::from_ne_bytes(earlier))
    }

    #[inline(never)]
    fn load_remotely(&self, member: usize, word: Word) -> Result<u64> {
        let (engine, (peer, word)) = (self.engine(), self.place(member, word));
        let mut value = [0; 8];
        if engine.traits(Lane::Network).batches {
            value = engine.ask(Lane::Network, peer, Record::new(kind::ADD_WORD, 0, word, 0))?;
        } else {
            let (sink, remote) = (value.as_mut_ptr(), engine.arena.remote(peer, word));
            // SAFETY: the flush ends the loan of `value`, as does a failure.
            engine.drive(Lane::Network, |link| unsafe { link.read(peer, sink, 8, remote) })?;
            engine.flush(Lane::Network, peer, Scope::Local)?;
        }
        // Pairs with the Release in `store`, on the far side of the network.
        fence(Ordering::SeqCst);
        Ok(u64::from_ne_bytes(value))
    }

    #[inline(never)]
    fn store_remotely(&self, member: usize, word: Word, value: u64) -> Result<()> {
        let (engine, (peer, word)) = (self.engine(), self.place(member, word));
        // Pairs with the Acquire load in `own`, on the far side of the network.
        fence(Ordering::SeqCst);
        if !engine.traits(Lane::Network).signals {
            return engine.notify(peer, Record::new(kind::STORE_WORD, 0, word, value), &[], true);
        }
        engine
            .drive(Lane::Network, |link| link.signal(peer, value, engine.arena.remote(peer, word)))
    }

    #[inline(never)]
    fn keep_waiting<T>(
        &self,
        awaited: Awaited,
        attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let needed = match awaited {
            // A rank that leaves does come to that group's next barrier.
            _ if self.block.is_the_worlds() => None,
            Awaited::Barrier(it) | Awaited::Fence(it) | Awaited::Post(it) => Some(self.peer(it)),
            Awaited::Lock(_) | Awaited::Counter(_) => None,
        };
        let attempt = self.engine().unless_deserted(needed, attempt);
        let is_remote = match awaited {
            Awaited::Lock(member) => self.countable(member, Word(0)).is_none(),
            Awaited::Fence(member) => self.mapped(member, Word(0)).is_none(),
            Awaited::Barrier(_) | Awaited::Post(_) | Awaited::Counter(_) => false,
        };
        if is_remote {
            return self.wait_remotely(awaited, attempt);
        }
        self.engine().wait_for(|| self.describe(awaited), attempt)
    }

    fn describe(&self, awaited: Awaited) -> String {
        match awaited {
            Awaited::Barrier(member) => format!("rank {} in {}", self.peer(member), self.call()),
            Awaited::Lock(member) => format!("the lock of rank {}", self.peer(member)),
            Awaited::Fence(member) => format!("rank {} to reach its fence", self.peer(member)),
            Awaited::Post(member) => format!("rank {} to post", self.peer(member)),
            Awaited::Counter(index) => format!("any rank to notify its counter {index}"),
        }
    }

    fn call(&self) -> String {
        let call = Call::from_integer(self.call.load(Ordering::Relaxed)).expect("it was a call");
        format!("the collective call {call:?}")
    }

    /// Among too many ranks, a writer that loses its core while it holds a ticket holds up all
    /// behind it, and each of those loses its core in turn. The queue then lasts for as long as they
    /// come back. So a rank that has left it gives way, for as long as the queue moves.
    #[inline]
    pub(crate) fn let_queue_drain(&self, member: usize) -> Result<()> {
        if self.engine().is_crowded { self.give_way_to_queue(member) } else { Ok(()) }
    }

    #[inline(never)]
    fn give_way_to_queue(&self, member: usize) -> Result<()> {
        if self.countable(member, Word(0)).is_none() {
            return Ok(());
        }
        let (lock, mut first_before) = (Lock::of(self, member), None);
        for _ in 0..YIELDS_TO_QUEUE_MAX {
            let (writers, first) = lock.queue()?;
            // One may well be running on another core.
            if writers <= 1 || first_before.replace(first) == Some(first) {
                break;
            }
            std::thread::yield_now();
        }
        Ok(())
    }

    /// Each attempt loads the network and perhaps a target that computes, so they grow rarer.
    #[inline(never)]
    fn wait_remotely<T>(
        &self,
        awaited: Awaited,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let started = self.now();
        let mut next = started;
        self.engine().wait_for(
            || self.describe(awaited),
            || {
                if self.now() < next {
                    return Ok(None);
                }
                let outcome = attempt();
                let now = self.now();
                next = now + PAUSE_MAX.min((now - started) / 8);
                outcome
            },
        )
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
        self.offsets.len()
    }

    #[inline]
    fn own(&self, word: Word) -> u64 {
        self.mapped(self.rank, word).expect("our own arena is mapped").load(ordering::LOAD)
    }

    #[inline]
    fn load(&self, member: usize, word: Word) -> Result<u64> {
        match self.mapped(member, word) {
            Some(word) => Ok(word.load(ordering::LOAD)),
            None => self.load_remotely(member, word),
        }
    }

    #[inline]
    fn store(&self, member: usize, word: Word, value: u64) -> Result<()> {
        let Some(word) = self.mapped(member, word) else {
            return self.store_remotely(member, word, value);
        };
        word.store(value, ordering::STORE);
        Ok(())
    }

    #[inline]
    fn add(&self, member: usize, word: Word, value: u64) -> Result<()> {
        match self.countable(member, word) {
            Some(word) => Ok(word.fetch_add(value, ordering::ADD)),
            None => self.add_remotely(member, word, value, false),
        }
        .map(drop)
    }

    #[inline]
    fn fetch_add(&self, member: usize, word: Word, value: u64) -> Result<u64> {
        match self.countable(member, word) {
            Some(word) => Ok(word.fetch_add(value, ordering::FETCH_ADD)),
            None => self.add_remotely(member, word, value, true),
        }
    }

    #[inline]
    fn count(&self, member: usize, word: Word) -> Result<u64> {
        match self.countable(member, word) {
            Some(word) => Ok(word.load(ordering::LOAD)),
            None => self.add_remotely(member, word, 0, true),
        }
    }

    #[inline]
    fn wait<T>(
        &self,
        awaited: Awaited,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        attempt()?.map_or_else(|| self.keep_waiting(awaited, attempt), Ok)
    }

    fn step_back(&self, member: usize, ticket: u64) -> u32 {
        let mut last = self.stepped_back.lock();
        let before = if last.0 == (member, ticket) { last.1 } else { 0 };
        *last = ((member, ticket), before.saturating_add(1));
        before
    }

    fn now(&self) -> Duration {
        #[cfg(test)]
        if let Some(now) = farside_providers::sim::now() {
            return now;
        }
        self.engine().started.elapsed()
    }
}
