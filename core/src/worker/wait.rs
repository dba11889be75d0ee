//! The one way to wait: poll the endpoints, look again, and idle in between.

use std::sync::atomic::Ordering;
use std::time::Duration;

use farside_profile::Wait;

use super::idle::Idleness;
use super::stuck::Watch;
use super::threads::is_ours;
use super::timing::{Awaiting, Traffic};
use super::{Endpoint, Lane, Worker};
use crate::Result;
use crate::biased_lock::BiasedLock;

/// How often a wait looks after what it is not waiting for.
const TURNS_PER_UPKEEP: u32 = 128;
const BETWEEN_LOOKS_FOR_FAILURE: Duration = Duration::from_millis(100);

impl Worker {
    /// Runs `step` on an endpoint. An error from it fails the job.
    #[inline(always)]
    pub(crate) fn attempt<T>(
        &self,
        lane: Lane,
        step: impl FnOnce(&mut Endpoint) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let outcome = self.endpoint(lane).lock().run(step);
        outcome.map_err(|error| self.fail(error))
    }

    /// Repeats `step` on an endpoint until it gives a value.
    #[inline(always)]
    pub(crate) fn drive<T>(
        &self,
        lane: Lane,
        mut step: impl FnMut(&mut Endpoint) -> Result<Option<T>>,
    ) -> Result<T> {
        match self.attempt(lane, &mut step)? {
            Some(value) => Ok(value),
            None => self.keep_waiting::<_, false>(&Traffic(self, lane), move || {
                self.attempt(lane, &mut step)
            }),
        }
    }

    /// Runs a step that cannot fail or have to wait.
    #[inline(always)]
    pub(super) fn change(&self, lane: Lane, step: impl FnOnce(&mut Endpoint)) -> Result<()> {
        let changed = self.attempt(lane, |endpoint| {
            step(endpoint);
            Ok(Some(()))
        });
        changed.map(drop)
    }

    /// What an endpoint says of its state.
    #[inline(always)]
    pub(crate) fn inspect<T>(&self, lane: Lane, look: impl FnOnce(&Endpoint) -> T) -> T {
        look(&self.endpoint(lane).lock())
    }

    /// Repeats `attempt` until it gives a value, serving peers meanwhile.
    #[inline(always)]
    pub(crate) fn wait_for<T>(
        &self,
        what: impl Awaiting,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        attempt()?.map_or_else(move || self.keep_waiting::<_, true>(&what, attempt), Ok)
    }

    #[inline(never)]
    fn keep_waiting<T, const RUNS_HANDLERS: bool>(
        &self,
        what: &dyn Awaiting,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let mut idleness = Idleness::default();
        let (mut turns, mut watch, mut in_handler_since) = (0_u32, Watch::default(), None);
        let mut timed = self.time_wait(what);
        loop {
            turns = turns.wrapping_add(1);
            if turns.is_multiple_of(TURNS_PER_UPKEEP) {
                timed.iter_mut().for_each(|wait| wait.go_on(what.cause().peer));
                self.do_upkeep(&mut watch, what)?;
                if RUNS_HANDLERS {
                    self.limit_handlers_wait(&mut in_handler_since, &|| what.describe())?;
                }
            }
            let has_worked = match RUNS_HANDLERS {
                true => self.poll_as_waiter()?,
                false => {
                    self.waiters.during(|| self.poll()).inspect(|_| self.delegate_handlers())?
                }
            };
            if let Some(value) = attempt()? {
                timed.into_iter().for_each(Wait::end);
                return Ok(value);
            }
            if has_worked || self.idle(&mut idleness)? {
                idleness = Idleness::default();
            }
        }
    }

    #[cold]
    fn do_upkeep(&self, watch: &mut Watch, what: &dyn Awaiting) -> Result<()> {
        self.look_for_failure()?;
        self.serve_connector()?;
        self.send_all_batches()?;
        self.send_message_batches()?;
        // Its wait may be for a stopped peer, which must not hold up what is meant for the others.
        if is_ours() && self.is_ticker() {
            self.primary().tick_endpoints();
        }
        self.call_idle_hook();
        self.tell_if_stuck(watch, &|| what.describe());
        Ok(())
    }

    /// One turn of a wait, for a caller that polls in a loop of its own.
    pub(crate) fn progress(&self) -> Result<()> {
        self.look_for_failure()?;
        self.pool.terms.supervisor.idle();
        self.send_all_batches()?;
        self.send_message_batches()?;
        if !self.poll_as_waiter()? && self.is_oversubscribed() {
            std::thread::yield_now();
        }
        Ok(())
    }

    /// Polls once for another library's wait, and says whether there was work. What is batching
    /// leaves if that wait goes on, but not at each turn, as another thread may be adding to it.
    pub(crate) fn serve(&self) -> Result<bool> {
        if self.waiters.count_turn().is_multiple_of(TURNS_PER_UPKEEP) {
            self.send_all_batches()?;
            self.send_message_batches()?;
        }
        self.poll_as_waiter()
    }

    /// Polls, and runs handlers. While one of those is long, the progress thread serves peers.
    pub(crate) fn poll_as_waiter(&self) -> Result<bool> {
        Ok(self.waiters.during(|| self.poll())? | self.run_handlers()?)
    }

    /// Polls each endpoint that no other thread is using, and says whether any had work.
    pub(super) fn poll(&self) -> Result<bool> {
        self.poll_by::<true>()
    }

    /// The same, for the progress thread: it takes its core from the program.
    pub(super) fn poll_sparingly(&self) -> Result<bool> {
        Ok(self.poll_by::<false>()? | self.run_handlers()?)
    }

    /// The same, for the timers' thread, which no handler may hold up.
    pub(crate) fn poll_without_handlers(&self) -> Result<bool> {
        self.poll_by::<false>().inspect(|_| self.delegate_handlers())
    }

    #[inline(always)]
    fn poll_by<const ASSISTS: bool>(&self) -> Result<bool> {
        let has_worked = self.poll_endpoints::<ASSISTS>()?;
        if self.has_revocations() {
            self.primary().advance_revocations()?;
        }
        self.check_health().map(|()| has_worked)
    }

    #[inline(always)]
    pub(super) fn poll_endpoints<const ASSISTS: bool>(&self) -> Result<bool> {
        let has_worked = self.poll_endpoint::<ASSISTS>(&self.node)?;
        let Some(network) = &self.network else { return Ok(has_worked) };
        Ok(has_worked | self.poll_endpoint::<ASSISTS>(network)?)
    }

    #[inline(always)]
    fn poll_endpoint<const ASSISTS: bool>(&self, endpoint: &BiasedLock<Endpoint>) -> Result<bool> {
        let Some(mut endpoint) = endpoint.try_lock() else { return Ok(false) };
        let polled = endpoint.run(
            #[inline(always)]
            |it| if ASSISTS { it.poll_and_assist() } else { it.poll() },
        );
        drop(endpoint);
        polled.map_err(|error| self.fail(error))
    }

    /// Answers peers that are connecting.
    pub(super) fn serve_connector(&self) -> Result<()> {
        let served = self.pool.connector.as_ref().map_or(Ok(()), |connector| connector.serve());
        served.map_err(|error| self.fail(error.into()))
    }

    /// Fails the job if a rank of this node has died or failed, unless it has looked just now.
    fn look_for_failure(&self) -> Result<()> {
        let number =
            (self.clock().now().as_millis() / BETWEEN_LOOKS_FOR_FAILURE.as_millis()) as u64;
        if self.pool.last_look.load(Ordering::Relaxed) == number {
            return Ok(());
        }
        self.pool.last_look.store(number, Ordering::Relaxed);
        self.pool.terms.supervisor.find_failure().map_or(Ok(()), |error| Err(self.fail(error)))
    }
}
