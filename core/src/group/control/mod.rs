//! The control words of a group or window, as the protocols of `farside-sync` use them.

mod abandonment;
mod call;
mod collective;
mod large;
mod link;
mod lock_queue;
mod meeting;
mod members;
mod offsets;
mod outcomes;
mod placement;
mod profile;
mod remote;

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use farside_profile::WindowId;
use farside_sync::barrier::Sequence;
use farside_sync::{Awaited, Word, Words, ordering};
use parking_lot::Mutex;

pub(crate) use self::call::Call;
pub(crate) use self::large::Topic;
pub(super) use self::link::{Link, Tag, finish, poll_once};
pub(super) use self::meeting::{Rule, Terms, take_part};
pub(crate) use self::members::Members;
pub(crate) use self::offsets::Offsets;
pub(super) use self::placement::Placement;
use crate::data::ElementLock;
use crate::error::error;
use crate::job::Job;
use crate::job::arena::{HEADER_WORDS, Mapped};
use crate::job::block::Block;
use crate::message::ELEMENT_LOCK_WORD;
use crate::plan::{Actor, Plan};
use crate::worker::{Awaiting, Worker};
use crate::{Error, Result};

pub(crate) struct Control {
    block: Block,
    /// The segments that hold the members' blocks, and those that hold the arenas' headers.
    arenas: Mapped,
    headers: Mapped,
    /// What names this process in an element lock.
    badge: u64,
    members: Members,
    offsets: Offsets,
    plan: Plan,
    sequence: Mutex<Sequence>,
    /// The last collective call, for a wait to name.
    call: AtomicU8,
    /// Whether all members are on this node, and take turns on its cores.
    is_oversubscribed: bool,
    is_broken: AtomicBool,
    /// When this rank first saw that a member has abandoned it.
    abandoned_at: OnceLock<Duration>,
    /// The lock and ticket that this rank last stepped back for, and how often in a row.
    stepped_back: Mutex<((usize, u64), u32)>,
    /// What the profile calls its window.
    recorded_as: OnceLock<WindowId>,
}

impl Control {
    /// A window gives its plan. In anything else the processors count.
    pub(crate) fn new(
        block: Block,
        members: Members,
        offsets: Offsets,
        plan: Option<Plan>,
    ) -> Self {
        let Members { peers, neighbours, .. } = &members;
        assert!(offsets.cover(peers.len()));
        let (sequence, is_broken, abandoned_at, stepped_back) = Default::default();
        let (job, call) = (&block.job, AtomicU8::new(Call::Barrier as u8));
        let headers = job.arena.mapped.clone();
        // SAFETY: a neighbour is a member.
        let place = |&it: &u32| (peers[it as usize] as usize, unsafe { offsets.of(it as usize) });
        let (arenas, offsets) = match job.open_blocks(neighbours.iter().map(place)) {
            Ok(arenas) => (arenas, offsets),
            // The others have their window or group by now, so the job fails, and with it every
            // call. All that counts then is that the words lie in mapped memory.
            Err(error) => {
                job.worker.fail(error);
                (headers.clone(), Offsets::alike(HEADER_WORDS as u32))
            }
        };
        let is_oversubscribed =
            job.worker.is_oversubscribed() && peers.len() > 2 && !members.span_nodes();
        Self {
            arenas,
            headers,
            badge: job.worker.responder().badge,
            plan: plan.unwrap_or_else(|| {
                Plan::new(&job.node, job.network.as_ref(), job.may_batch).with_cpu_atomics(true)
            }),
            block,
            members,
            offsets,
            sequence,
            call,
            is_oversubscribed,
            is_broken,
            abandoned_at,
            stepped_back,
            recorded_as: OnceLock::new(),
        }
    }

    #[inline]
    pub(crate) fn job(&self) -> &Arc<Job> {
        &self.block.job
    }

    /// The primary worker, which all control words go through.
    #[inline]
    pub(crate) fn worker(&self) -> &Arc<Worker> {
        &self.block.job.worker
    }

    #[inline]
    pub(crate) fn membership(&self) -> &Members {
        &self.members
    }

    #[inline]
    pub(super) fn placement(&self) -> &Placement {
        &self.members.placement
    }

    /// The rank in the world of a member.
    #[inline]
    pub(crate) fn peer(&self, member: usize) -> usize {
        self.members.peers[member] as usize
    }

    /// What this rank's responder calls this group or window.
    pub(crate) fn name(&self) -> u32 {
        self.block.name()
    }

    /// What a member's responder calls this group or window.
    #[inline]
    pub(crate) fn name_at(&self, member: usize) -> u32 {
        self.place(member, Word(0)).1 as u32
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
        self.worker().check_health()
    }

    #[inline(always)]
    pub(crate) fn is_healthy(&self) -> bool {
        !self.is_broken.load(Ordering::Relaxed) && self.worker().failure().is_none()
    }

    /// That of a rank of this node, by its number in the world.
    #[inline(always)]
    pub(crate) fn element_lock(&self, peer: usize) -> Option<ElementLock<'_>> {
        Some(ElementLock { word: self.headers.word(peer, ELEMENT_LOCK_WORD)?, badge: self.badge })
    }

    /// # Safety
    /// `member` must be one, and on this node, and `peer` be its rank in the world.
    #[inline(always)]
    pub(crate) unsafe fn lock_word(&self, member: usize, peer: usize) -> &AtomicU64 {
        // SAFETY: the same contract, and its block lies in its arena.
        unsafe { self.arenas.word_unchecked(peer, self.offsets.of(member) + Word::LOCK.0) }
    }

    pub(crate) fn set_broken(&self) {
        self.is_broken.store(true, Ordering::Relaxed);
    }

    /// Like [`Worker::wait_for`], for something that depends on a member's call.
    #[inline(always)]
    pub(crate) fn wait_for<T>(
        &self,
        what: impl Awaiting,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        self.worker().wait_for(what, || {
            attempt()?.map_or_else(|| self.check_members().map(|()| None), |it| Ok(Some(it)))
        })
    }

    /// Drops `resources`, which keep this block, once every member has called this.
    pub(crate) fn release_once_dropped(&self, resources: Box<dyn Any + Send>) {
        let member = |member| (self.peer(member), self.name_at(member));
        let (parent, children) = self.placement().tree();
        let tree = (parent.map(member), children.map(member).collect());
        self.job().releases.release_once_dropped(self.worker(), self.name(), tree, resources);
    }

    /// The member's rank in the world, and the word's place in its arena.
    #[inline]
    pub(crate) fn place(&self, member: usize, word: Word) -> (usize, usize) {
        let peer = self.peer(member);
        // SAFETY: that has checked the member.
        (peer, unsafe { self.offsets.of(member) } + word.0)
    }

    #[inline]
    fn mapped(&self, member: usize, word: Word) -> Option<&AtomicU64> {
        let (peer, word) = self.place(member, word);
        self.arenas.word(peer, word)
    }

    /// So many words of a neighbour's block, from `first` on.
    #[inline]
    fn mapped_words<const N: usize>(&self, member: usize, first: Word) -> Option<&[AtomicU64; N]> {
        assert!(first.0 + N <= farside_sync::block_words(self.members()));
        let (peer, word) = self.place(member, first);
        self.arenas.words(peer, word)
    }

    /// The word, if this process is the one to count on it.
    #[inline]
    fn countable(&self, member: usize, word: Word) -> Option<&AtomicU64> {
        self.mapped(member, word).filter(|_| self.plan.actor() == Actor::Cpu)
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
        let attempt = self.job().departure.unless_deserted(needed, attempt);
        let is_remote = match awaited {
            Awaited::Lock(member) => self.countable(member, Word(0)).is_none(),
            Awaited::Fence(member) => self.mapped(member, Word(0)).is_none(),
            Awaited::Barrier(_) | Awaited::Post(_) | Awaited::Counter(_) => false,
        };
        if is_remote {
            return self.wait_remotely(awaited, attempt);
        }
        self.wait_for((|| self.describe(awaited), || self.cause(awaited)), attempt)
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
}

impl Words for Control {
    type Error = Error;

    #[inline]
    fn rank(&self) -> usize {
        self.members.rank
    }

    #[inline]
    fn members(&self) -> usize {
        self.members.peers.len()
    }

    #[inline]
    fn own(&self, word: Word) -> u64 {
        self.mapped(self.rank(), word).expect("our own arena is mapped").load(ordering::LOAD)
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
        self.worker().clock().now()
    }
}
