//! Control words that are reached through the network.

use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use farside_providers::Atomic;
use farside_sync::{Awaited, Word, Words};

use super::{Actor, Control};
use crate::Result;
use crate::agent::wire::{Record, kind};
use crate::engine::Lane;
use crate::link::Scope;

/// The longest pause between two looks at a word on another node.
const PAUSE_MAX: Duration = Duration::from_millis(1);

impl Control {
    /// Whether an `add` at `member` would apply only after all that is in flight to it.
    pub(crate) fn adds_follow_operations(&self, member: usize) -> Result<bool> {
        let (engine, peer) = (self.engine(), self.peer(member));
        if self.actor == Actor::Adapter || engine.lane_to(peer) == Lane::Node {
            return Ok(false);
        }
        engine.drive(Lane::Network, |link| Ok(Some(link.has_only_requests(peer))))
    }

    /// Adds through the network, and waits for the earlier value if `fetches`.
    #[inline(never)]
    pub(super) fn add_remotely(
        &self,
        member: usize,
        word: Word,
        value: u64,
        fetches: bool,
    ) -> Result<u64> {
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
    pub(super) fn load_remotely(&self, member: usize, word: Word) -> Result<u64> {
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
    pub(super) fn store_remotely(&self, member: usize, word: Word, value: u64) -> Result<()> {
        let (engine, (peer, word)) = (self.engine(), self.place(member, word));
        // Pairs with the Acquire load in `own`, on the far side of the network.
        fence(Ordering::SeqCst);
        if !engine.traits(Lane::Network).signals {
            return engine.notify(peer, Record::new(kind::STORE_WORD, 0, word, value), &[], true);
        }
        engine
            .drive(Lane::Network, |link| link.signal(peer, value, engine.arena.remote(peer, word)))
    }

    /// Each attempt loads the network and perhaps a target that computes, so they grow rarer.
    #[inline(never)]
    pub(super) fn wait_remotely<T>(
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
