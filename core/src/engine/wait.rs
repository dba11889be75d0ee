//! The one way to wait: poll the links, spin briefly, yield, then sleep for bounded times.

use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use farside_providers::Sleep;

use super::{Engine, Lane};
use crate::link::Link;
use crate::{Error, ErrorKind, Result};

/// Idle turns between looks at the clock.
const TURNS_PER_LOOK: u32 = 32;
/// Longer than a round trip over TCP.
const SPIN: Duration = Duration::from_micros(50);
const YIELD: Duration = Duration::from_millis(2);
/// An RDMA write or a store to shared memory wakes nobody, so this bounds how late one is seen.
const SLEEP_MAX: Duration = Duration::from_millis(1);
const BETWEEN_ROLL_CALLS: Duration = Duration::from_millis(100);

/// The descriptors that announce work, by lane. A negative one is ignored.
#[derive(Clone, Copy)]
pub(super) struct Alarms {
    pub(super) descriptors: [RawFd; 2],
    /// Whether some work is announced by none.
    pub(super) are_incomplete: bool,
}

/// Sleeps until a descriptor is readable, and says whether one is.
pub(super) fn sleep_on<const N: usize>(descriptors: [RawFd; N], limit: Option<Duration>) -> bool {
    let mut watched = descriptors.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    let limit = limit
        .map(|t| libc::timespec { tv_sec: t.as_secs() as _, tv_nsec: t.subsec_nanos().into() });
    let limit = limit.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: the pointers are to live values, or null where that is allowed.
    unsafe { libc::ppoll(watched.as_mut_ptr(), N as _, limit, std::ptr::null()) > 0 }
}

/// How long a wait has gone without any work.
#[derive(Default)]
struct Idleness {
    turns: u32,
    since: Option<Instant>,
    is_yielding: bool,
    roll_calls: u32,
}

impl Engine {
    /// Runs `step` on a link. An error from it fails the engine.
    #[inline(always)]
    pub(crate) fn attempt<T>(
        &self,
        lane: Lane,
        step: impl FnOnce(&mut Link) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut link = self.links[lane as usize].lock();
        let failure = if link.is_aborted() {
            None
        } else {
            match step(&mut link) {
                Ok(outcome) => return Ok(outcome),
                Err(error) => Some(self.fail_link(&mut link, error)),
            }
        };
        drop(link);
        Err(self.fail(failure.unwrap_or_else(|| self.first_failure())))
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
            None => self.keep_waiting(move || self.attempt(lane, &mut step)),
        }
    }

    /// Repeats `attempt` until it gives a value, serving peers meanwhile.
    #[inline(always)]
    pub(crate) fn wait<T>(&self, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        attempt()?.map_or_else(|| self.keep_waiting(attempt), Ok)
    }

    #[inline(never)]
    fn keep_waiting<T>(&self, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let mut idleness = Idleness::default();
        loop {
            self.progress.note_waiter();
            let has_worked = self.poll()?;
            if let Some(value) = attempt()? {
                return Ok(value);
            }
            if has_worked || self.idle(&mut idleness)? {
                idleness = Idleness::default();
            }
        }
    }

    /// Polls each link that no other thread is using, and says whether any had work.
    pub(crate) fn poll(&self) -> Result<bool> {
        let mut has_worked = false;
        for link in &self.links {
            let Some(mut link) = link.try_lock() else { continue };
            if link.is_aborted() {
                break;
            }
            match link.poll() {
                Ok(has_news) => has_worked |= has_news,
                Err(error) => _ = self.fail_link(&mut link, error),
            }
        }
        self.failure.get().map_or(Ok(has_worked), |failure| Err(self.fail(failure.clone())))
    }

    /// Passes one idle turn. True means that there was a sign of work.
    fn idle(&self, idleness: &mut Idleness) -> Result<bool> {
        idleness.turns = idleness.turns.wrapping_add(1);
        let may_spin = !self.is_crowded && !idleness.is_yielding;
        if may_spin && !idleness.turns.is_multiple_of(TURNS_PER_LOOK) {
            std::hint::spin_loop();
            return Ok(false);
        }
        let elapsed = idleness.since.get_or_insert_with(Instant::now).elapsed();
        idleness.is_yielding = self.is_crowded || elapsed >= SPIN;
        if elapsed < YIELD {
            if idleness.is_yielding {
                std::thread::yield_now();
            }
            return Ok(false);
        }
        if elapsed >= BETWEEN_ROLL_CALLS * (idleness.roll_calls + 1) {
            idleness.roll_calls += 1;
            self.call_the_roll()?;
        }
        let limit = SLEEP_MAX.min(elapsed / 32);
        Ok(self.arm()?.is_none_or(|alarms| sleep_on(alarms.descriptors, Some(limit))))
    }

    /// Asks every link to announce work. None means that there is some now.
    pub(super) fn arm(&self) -> Result<Option<Alarms>> {
        let mut alarms = Alarms { descriptors: [-1; 2], are_incomplete: false };
        for lane in self.lanes() {
            match self.attempt(lane, |link| link.prepare_sleep().map(Some))? {
                Some(Sleep::Until(descriptor)) => alarms.descriptors[lane as usize] = descriptor,
                Some(Sleep::Briefly) => alarms.are_incomplete = true,
                Some(Sleep::NotNow) | None => return Ok(None),
            }
        }
        Ok((!self.poll()?).then_some(alarms))
    }

    /// Fails the engine if a rank of this node has died.
    fn call_the_roll(&self) -> Result<()> {
        match (0..self.size()).find(|&rank| self.segments.has_died(rank)) {
            Some(rank) => Err(self.fail(Error::new(
                ErrorKind::PeerLost { rank },
                format!("rank {rank} has died; see its output or the launcher's for why"),
            ))),
            None => Ok(()),
        }
    }

    /// The failure is on record before any other thread can find the link aborted.
    #[cold]
    fn fail_link(&self, link: &mut Link, error: Error) -> Error {
        let first = self.failure.get_or_init(|| error).clone();
        link.abort();
        first
    }

    #[cold]
    fn first_failure(&self) -> Error {
        self.failure.get().expect("a link is aborted only after a failure").clone()
    }
}
