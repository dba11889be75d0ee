//! Time, real or simulated.

use std::sync::Arc;
use std::time::{Duration, Instant};

/// What a program supplies that runs ranks as coroutines, in time of its own making.
pub trait Scheduler: Send + Sync {
    /// The time since some fixed moment.
    fn now(&self) -> Duration;

    /// Lets others run. The calling rank has nothing to do.
    fn pause(&self);
}

#[derive(Clone)]
pub(crate) enum Clock {
    /// Real time, since this moment.
    Real(Instant),
    /// No thread is started then, and no wait sleeps.
    Scheduled(Arc<dyn Scheduler>),
}

impl Clock {
    pub(crate) fn real() -> Self {
        Self::Real(Instant::now())
    }

    pub(crate) fn now(&self) -> Duration {
        match self {
            Self::Real(start) => start.elapsed(),
            Self::Scheduled(scheduler) => scheduler.now(),
        }
    }

    /// Lets another thread, or coroutine, of this rank run.
    pub(crate) fn yield_now(&self) {
        match self {
            Self::Real(_) => std::thread::yield_now(),
            Self::Scheduled(scheduler) => scheduler.pause(),
        }
    }
}
