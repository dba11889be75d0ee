//! The thread that ticks the timers, and sends what the program has left waiting for too long.

use std::sync::{Arc, Weak};
use std::thread;

use super::threads::spawn;
use super::timer::{TICK, Tick, Timer};
use super::{Lane, Timed, Worker};
use crate::Result;
use crate::clock::Clock;

impl Worker {
    /// Starts that thread, unless it runs already.
    #[inline]
    pub(crate) fn start_ticking(self: &Arc<Self>) -> Result<()> {
        let ticker = &self.pool.terms.environment.ticker;
        if ticker.get().is_some() || matches!(self.clock(), Clock::Scheduled(_)) {
            return Ok(());
        }
        let (mut handle, worker) =
            (self.pool.threads.timer.lock(), self.primary.clone().unwrap_or(self.clone()));
        let tick = move || {
            // Before the first tick, so that a timer which that misses wakes this thread.
            worker.pool.terms.environment.ticker.get_or_init(thread::current);
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
            while !worker.pool.threads.is_halted() {
                if worker.tick() { thread::sleep(TICK) } else { thread::park() }
            }
        };
        if handle.is_none() {
            *handle = Some(spawn("farside-timer", tick)?);
        }
        Ok(())
    }

    /// A timer for [`start_timed`](Self::start_timed).
    pub(crate) fn new_timer(&self) -> Timer {
        Timer::new(self.pool.terms.environment.ticker.clone())
    }

    /// Starts the timer of `work`, and ticks it for as long as that lives.
    pub(crate) fn start_timed(&self, work: &Arc<impl Timed + 'static>) {
        if work.timer().start() {
            self.pool.timed.lock().push(Arc::downgrade(work) as Weak<dyn Timed>);
            self.pool.terms.environment.ticker.get().inspect(|thread| thread.unpark());
        }
    }

    /// Ticks every timer of the process once, and says whether any needs a further tick. A failure
    /// reaches the program through its next wait.
    pub(crate) fn tick(&self) -> bool {
        let (mut is_awake, mut workers, mut works) = (false, Vec::new(), Vec::new());
        let mut tick = |timer: &Timer| {
            let tick = timer.tick();
            is_awake |= tick > Tick::Asleep;
            tick
        };
        for context in self.pool.contexts.lock().iter() {
            let expired = self
                .lanes()
                .filter(|&lane| tick(&context.worker.timers[lane as usize]) == Tick::Expired);
            workers.extend(expired.map(|lane| (Some(context.worker.clone()), lane)));
        }
        let expired =
            self.lanes().filter(|&lane| tick(&self.timers[lane as usize]) == Tick::Expired);
        workers.extend(expired.map(|lane| (None, lane)));
        self.pool.timed.lock().retain(|work| {
            let Some(work) = work.upgrade() else { return false };
            let tick = tick(work.timer());
            // Also those that have not expired: this may be the last reference, and dropping waits.
            works.push((work, tick));
            tick > Tick::Asleep
        });
        for (context, lane) in workers {
            context.as_deref().unwrap_or(self).send_overdue(lane);
        }
        works.iter().filter(|it| it.1 == Tick::Expired).for_each(|it| it.0.catch_up());
        is_awake
    }

    fn send_overdue(&self, lane: Lane) {
        let sent =
            self.endpoint(lane).visit(|it| it.check_health().and_then(|()| it.send_overdue()));
        sent.unwrap_or_else(|error| _ = self.fail(error));
    }
}
