//! Further engines, each lent to one thread so that it shares no link with another.
//!
//! Peers remember a context's address, so none is closed before the job ends: the next thread that
//! asks gets an idle one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use super::{Engine, Lane};
use crate::Result;
use crate::agent::wire::CONTEXTS_MAX;
use crate::error::error;
use crate::link::{Link, Scope};

/// What only a context's engine has.
pub(super) struct Context {
    first: Arc<Engine>,
    /// Whether a peer may still need this context to be polled.
    is_unsettled: AtomicBool,
}

#[derive(Default)]
pub(super) struct Contexts {
    /// It only grows, until the job ends. No link is locked while this is.
    pool: Mutex<Vec<Loan>>,
    numbered: AtomicU16,
    /// Whether any may be unsettled.
    are_unsettled: AtomicBool,
    /// The millisecond in which the background thread last looked at them.
    tended: AtomicU64,
}

struct Loan {
    engine: Arc<Engine>,
    /// The thread that has it, or had it last.
    thread: ThreadId,
    uses: usize,
}

impl Contexts {
    pub(super) fn iter(&self) -> impl Iterator<Item = Arc<Engine>> {
        (0..).map_while(|place| self.pool.lock().get(place).map(|loan| loan.engine.clone()))
    }

    /// They and the first engine keep each other alive.
    pub(super) fn close(&self) {
        let _pool = std::mem::take(&mut *self.pool.lock());
    }

    fn reuse(&self, thread: ThreadId) -> Option<Arc<Engine>> {
        let mut pool = self.pool.lock();
        let own = pool.iter().position(|loan| loan.thread == thread);
        let place = own.or_else(|| pool.iter().position(|loan| loan.uses == 0))?;
        let loan = &mut pool[place];
        (loan.thread, loan.uses) = (thread, loan.uses + 1);
        Some(loan.engine.clone())
    }
}

impl Engine {
    /// The engine on which peers reach this rank.
    #[inline]
    pub(crate) fn first(&self) -> &Self {
        self.context.as_ref().map_or(self, |context| &context.first)
    }

    /// The calling thread's engine. Each call needs one of [`Self::give_back`].
    pub(crate) fn lend_context(self: &Arc<Self>) -> Result<Arc<Self>> {
        let thread = thread::current().id();
        if let Some(engine) = self.contexts.reuse(thread) {
            return Ok(engine);
        }
        let _span = tracing::debug_span!("open_context").entered();
        let next = |last| (last < CONTEXTS_MAX).then_some(last + 1);
        let last = self.contexts.numbered.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next);
        let number = 1 + last.map_err(|_| {
            error!(Exhausted, "{CONTEXTS_MAX} threads have contexts; drop some, or use fewer")
        })?;
        // The inner result, since a refusal here is no failure of the link.
        let open =
            |lane| self.drive(lane, |link| Ok(Some(link.open_context(self.size(), number))))?;
        let links = self.lanes().map(open).collect::<Result<_>>().inspect_err(|_| {
            // No peer has heard of the number, so it is free again unless a later one is taken.
            let (numbered, order) = (&self.contexts.numbered, Ordering::Relaxed);
            _ = numbered.compare_exchange(number, number - 1, order, order);
        })?;
        let context = Context { first: self.clone(), is_unsettled: false.into() };
        let engine = Self::new(self.common.clone(), links, Some(context));
        self.contexts.pool.lock().push(Loan { engine: engine.clone(), thread, uses: 1 });
        // Only from here on do changes reach it by themselves.
        engine.copy_regions();
        self.check_health().map(|()| engine)
    }

    pub(crate) fn give_back(self: &Arc<Self>) {
        let mut pool = self.contexts.pool.lock();
        pool.iter_mut()
            .filter(|loan| Arc::ptr_eq(&loan.engine, self))
            .for_each(|loan| loan.uses -= 1);
    }

    /// Brings a context's list of registered memory up to date.
    pub(super) fn copy_regions(&self) {
        if self.has_network() {
            let first = self.first().link(Lane::Network).lock();
            self.link(Lane::Network).lock().copy_regions(&first);
        }
    }

    /// Completes all that any thread has issued before the call.
    pub(crate) fn flush_every_context(&self, scope: Scope) -> Result<()> {
        self.contexts.iter().try_for_each(|context| context.flush_all(scope))?;
        self.first().flush_all(scope)
    }

    /// Has the background thread see things through, should this context's thread not come back. A
    /// frame may not leave without that, and answers that nobody takes use up their sender's buffers.
    #[inline]
    pub(super) fn note_unsettled(&self, lane: Lane) {
        if let Some(Context { is_unsettled, .. }) = &self.context
            && lane == Lane::Network
            && !is_unsettled.load(Ordering::Relaxed)
        {
            is_unsettled.store(true, Ordering::Relaxed);
            // Release pairs with the swap in `tend_contexts`.
            self.contexts.are_unsettled.store(true, Ordering::Release);
            self.agent.ring();
        }
    }

    /// Polls the unsettled contexts that no thread has polled for a millisecond, and says whether
    /// any is left.
    pub(super) fn tend_contexts(&self) -> Result<bool> {
        let Contexts { are_unsettled, tended, .. } = &self.contexts;
        let now = || self.started.elapsed().as_millis() as u64;
        if !are_unsettled.load(Ordering::Relaxed) || tended.swap(now(), Ordering::Relaxed) == now()
        {
            return Ok(are_unsettled.load(Ordering::Relaxed));
        }
        // Acquire pairs with the Release store in `note_unsettled`.
        are_unsettled.swap(false, Ordering::Acquire);
        for engine in self.contexts.iter() {
            let flag = &engine.context.as_ref().expect("it is a context's").is_unsettled;
            // Lowered before the link is looked at, so that a later frame raises it again.
            if flag.swap(false, Ordering::Relaxed) && (engine.waiters.look() || !engine.settle()?) {
                flag.store(true, Ordering::Relaxed);
                are_unsettled.store(true, Ordering::Relaxed);
            }
        }
        Ok(are_unsettled.load(Ordering::Relaxed))
    }

    /// One step of a flush of the network. True means that nothing is left in flight.
    fn settle(&self) -> Result<bool> {
        self.poll_links(Link::poll)?;
        let settled = self.attempt(Lane::Network, |link| {
            let round = link.mark_all(|link, peer| link.mark(peer, Scope::Remote))?;
            Ok(round.filter(|&round| link.has_reached_all(round)))
        });
        Ok(settled?.is_some())
    }
}
