//! Bounds the time for which an operation waits at its origin, at the cost of no clock and, while
//! operations keep coming, of no system call.
//!
//! Whoever leaves something waiting starts a timer, and stops it once that has gone. A thread ticks
//! all timers every millisecond, and takes over the work of one that it finds running twice.

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::Duration;

pub(crate) const TICK: Duration = Duration::from_millis(1);

/// Each tick counts a stopped timer down towards this, at which the thread may sleep.
const ASLEEP: u8 = 0;
const STOPPED: u8 = 100;
const DUE: u8 = STOPPED + 1;
const RUNNING: u8 = DUE + 1;

/// The thread that ticks, once there is one.
pub(crate) type Ticker = Arc<OnceLock<Thread>>;

/// What a tick has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tick {
    Asleep,
    Awake,
    Expired,
}

/// Its state orders nothing: the work itself is under a lock.
pub(crate) struct Timer {
    state: AtomicU8,
    ticker: Ticker,
}

impl Timer {
    pub(crate) fn new(ticker: Ticker) -> Self {
        Self { state: ASLEEP.into(), ticker }
    }

    /// Says whether it was asleep.
    #[inline]
    pub(crate) fn start(&self) -> bool {
        let was_asleep = self.state.swap(RUNNING, Ordering::Relaxed) == ASLEEP;
        if was_asleep {
            self.ticker.get().inspect(|thread| thread.unpark());
        }
        was_asleep
    }

    #[inline]
    pub(crate) fn stop(&self) {
        if self.is_running() {
            self.state.store(STOPPED, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(crate) fn is_running(&self) -> bool {
        self.state.load(Ordering::Relaxed) >= DUE
    }

    /// An expired timer stays so until it is stopped or started again.
    pub(crate) fn tick(&self) -> Tick {
        let count_down = |state| (state != ASLEEP && state != DUE).then(|| state - 1);
        match self.state.fetch_update(Ordering::Relaxed, Ordering::Relaxed, count_down) {
            Err(DUE) => Tick::Expired,
            Err(_) | Ok(1) => Tick::Asleep,
            Ok(_) => Tick::Awake,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_expires_at_the_second_tick_unless_it_is_stopped() {
        let timer = Timer::new(Ticker::default());
        assert!(timer.start());
        assert_eq!([(); 3].map(|()| timer.tick()), [Tick::Awake, Tick::Expired, Tick::Expired]);
        timer.stop();
        assert!(!timer.start());
        timer.stop();
        let awake = std::iter::repeat_with(|| timer.tick()).take_while(|&it| it == Tick::Awake);
        assert_eq!(awake.count() + 1, STOPPED.into());
        assert!(timer.start());
    }
}
