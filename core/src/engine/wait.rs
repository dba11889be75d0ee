//! The one way to wait: poll the links, look again, and idle in between.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::idle::Idleness;
use super::stuck::Watch;
use super::{Engine, Lane};
use crate::Result;
use crate::link::Link;

const TURNS_PER_ROLL_CALL: u32 = 128;
const BETWEEN_ROLL_CALLS: Duration = Duration::from_millis(100);

impl Engine {
    /// Runs `step` on a link. An error from it fails the engine.
    #[inline(always)]
    pub(crate) fn attempt<T>(
        &self,
        lane: Lane,
        step: impl FnOnce(&mut Link) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut link = self.links[lane as usize].lock();
        let outcome = link.check_health().and_then(|()| step(&mut link));
        drop(link);
        outcome.map_err(|error| self.fail(error))
    }

    /// Repeats `step` on a link until it gives a value.
    #[inline(always)]
    pub(crate) fn drive<T>(
        &self,
        lane: Lane,
        mut step: impl FnMut(&mut Link) -> Result<Option<T>>,
    ) -> Result<T> {
        match self.attempt(lane, &mut step)? {
            Some(value) => Ok(value),
            None => self.keep_waiting(&move || self.describe_traffic(lane), move || {
                self.attempt(lane, &mut step)
            }),
        }
    }

    /// Repeats `attempt` until it gives a value, serving peers meanwhile. `what` completes the
    /// sentence "it has waited for …", should this take too long.
    #[inline(always)]
    pub(crate) fn wait_for<T>(
        &self,
        what: impl Fn() -> String,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        attempt()?.map_or_else(move || self.keep_waiting(&what, attempt), Ok)
    }

    #[cfg(test)]
    pub(crate) fn wait<T>(&self, attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        self.wait_for(|| "a test".into(), attempt)
    }

    #[inline(never)]
    fn keep_waiting<T>(
        &self,
        what: &dyn Fn() -> String,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let mut idleness = Idleness::default();
        let (mut turns, mut watch) = (0_u32, Watch::default());
        loop {
            turns = turns.wrapping_add(1);
            if turns.is_multiple_of(TURNS_PER_ROLL_CALL) {
                self.call_the_roll()?;
                self.serve_connector()?;
                self.bootstrap.idle();
                self.tell_if_stuck(&mut watch, what);
            }
            let has_worked = self.poll_as_waiter()?;
            if let Some(value) = attempt()? {
                return Ok(value);
            }
            if has_worked || self.idle(&mut idleness)? {
                idleness = Idleness::default();
            }
        }
    }

    /// Polls once, for a caller that is likely to be back soon.
    pub(crate) fn poll_in_passing(&self) -> Result<()> {
        self.call_the_roll()?;
        self.bootstrap.idle();
        self.send_off_all()?;
        if !self.poll_as_waiter()? && self.is_crowded {
            std::thread::yield_now();
        }
        Ok(())
    }

    /// Polls once, for a thread that waits here or in some other library's loop.
    pub(crate) fn poll_as_waiter(&self) -> Result<bool> {
        self.waiters.during(|| self.poll())
    }

    /// Polls each link that no other thread is using, and says whether any had work.
    pub(crate) fn poll(&self) -> Result<bool> {
        self.poll_by(Link::poll_and_help)
    }

    /// The same, for the background thread: it takes its core from the program.
    pub(super) fn poll_sparingly(&self) -> Result<bool> {
        self.poll_by(Link::poll)
    }

    #[inline(always)]
    fn poll_by(&self, poll: impl Fn(&mut Link) -> Result<bool>) -> Result<bool> {
        let has_worked = self.poll_links(poll)?;
        if self.has_revocations() {
            self.first().advance_revocations()?;
        }
        self.check_health().map(|()| has_worked)
    }

    #[inline(always)]
    pub(super) fn poll_links(&self, poll: impl Fn(&mut Link) -> Result<bool>) -> Result<bool> {
        let mut has_worked = false;
        for link in &self.links {
            let polled =
                link.try_lock().map(|mut link| link.check_health().and_then(|()| poll(&mut link)));
            has_worked |= polled.unwrap_or(Ok(false)).map_err(|error| self.fail(error))?;
        }
        Ok(has_worked)
    }

    /// Fails the engine if a rank of this node has died or failed, unless it has looked just now.
    fn call_the_roll(&self) -> Result<()> {
        // Simulated ranks are one process, and learn of deaths from their network.
        #[cfg(test)]
        if farside_providers::sim::running_rank().is_some() {
            return Ok(());
        }
        let number = (self.started.elapsed().as_millis() / BETWEEN_ROLL_CALLS.as_millis()) as u64;
        if self.roll_call.load(Ordering::Relaxed) == number {
            return Ok(());
        }
        self.roll_call.store(number, Ordering::Relaxed);
        self.loss_on_node().map_or(Ok(()), |loss| Err(self.lose(loss)))
    }
}
