//! The one way to wait: poll the links, spin briefly, yield, then sleep for bounded times.

use std::os::fd::RawFd;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use farside_providers::Sleep;

use super::{Engine, Lane};
use crate::link::Link;
use crate::{Error, ErrorKind, Result};

/// Idle turns between looks at the clock.
const TURNS_PER_LOOK: u32 = 32;
/// How long a wait keeps its core from other threads: longer than a round trip over TCP.
const SELFISH: Duration = Duration::from_micros(50);
/// How long a wait goes without sleeping. Well above the time between a busy origin's nudges.
const AWAKE: Duration = Duration::from_millis(20);
const AWAKE_IF_CROWDED: Duration = Duration::from_millis(8);
/// An RDMA write or a store to shared memory wakes nobody, so this bounds how late one is seen.
const SLEEP_MAX: Duration = Duration::from_millis(1);
const TURNS_PER_VISIT: u32 = 8;
const TURNS_PER_ROLL_CALL: u32 = 128;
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
    readable(descriptors, limit).contains(&true)
}

/// Sleeps until a descriptor is readable, and says which are.
pub(super) fn readable<const N: usize>(
    descriptors: [RawFd; N],
    limit: Option<Duration>,
) -> [bool; N] {
    let mut watched = descriptors.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    let limit = limit
        .map(|t| libc::timespec { tv_sec: t.as_secs() as _, tv_nsec: t.subsec_nanos().into() });
    let limit = limit.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: the pointers are to live values, or null where that is allowed.
    unsafe { libc::ppoll(watched.as_mut_ptr(), N as _, limit, std::ptr::null()) };
    watched.map(|watched| watched.revents != 0)
}

/// How long a wait has gone without any work.
#[derive(Default)]
struct Idleness {
    turns: u32,
    since: Option<Instant>,
    is_sleepy: bool,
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
        let mut turns = 0_u32;
        loop {
            turns = turns.wrapping_add(1);
            if turns.is_multiple_of(TURNS_PER_ROLL_CALL) {
                self.call_the_roll()?;
                self.serve_connector()?;
                self.bootstrap.idle();
            }
            self.note_waiter();
            let has_worked = self.poll()?;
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
        self.note_waiter();
        self.call_the_roll()?;
        self.bootstrap.idle();
        self.send_off_all()?;
        if !self.poll()? && self.is_crowded {
            std::thread::yield_now();
        }
        Ok(())
    }

    /// Polls once, for a thread that waits in some other library's loop.
    pub(crate) fn poll_as_guest(&self) -> Result<bool> {
        self.note_waiter();
        self.poll()
    }

    /// Polls each link that no other thread is using, and says whether any had work.
    pub(crate) fn poll(&self) -> Result<bool> {
        let has_worked = self.poll_links()?;
        if self.has_revocations() {
            self.first().advance_revocations()?;
        }
        self.check_health().map(|()| has_worked)
    }

    #[inline]
    pub(super) fn poll_links(&self) -> Result<bool> {
        let mut has_worked = false;
        for link in &self.links {
            let polled =
                link.try_lock().map(|mut link| link.check_health().and_then(|()| link.poll()));
            has_worked |= polled.unwrap_or(Ok(false)).map_err(|error| self.fail(error))?;
        }
        Ok(has_worked)
    }

    /// Passes one idle turn. True means that there was a sign of work.
    fn idle(&self, idleness: &mut Idleness) -> Result<bool> {
        idleness.turns = idleness.turns.wrapping_add(1);
        // A context gets no requests itself. With time to spare, its thread serves the rank's.
        let is_guest = self.context.is_some() && idleness.turns.is_multiple_of(TURNS_PER_VISIT);
        if is_guest && self.first().poll()? {
            return Ok(true);
        }
        #[cfg(test)]
        if farside_providers::sim::pass_turn() {
            return Ok(false);
        }
        let may_spin = !self.is_crowded && !idleness.is_sleepy;
        if may_spin && !idleness.turns.is_multiple_of(TURNS_PER_LOOK) {
            std::hint::spin_loop();
            return Ok(false);
        }
        let elapsed = idleness.since.get_or_insert_with(Instant::now).elapsed();
        let awake = if self.is_crowded { AWAKE_IF_CROWDED } else { AWAKE };
        if self.is_crowded || elapsed >= SELFISH {
            self.bootstrap.idle();
        }
        idleness.is_sleepy = elapsed >= awake;
        if !idleness.is_sleepy {
            if self.is_crowded || elapsed >= SELFISH {
                std::thread::yield_now();
            }
            return Ok(false);
        }
        let limit = SLEEP_MAX.min((elapsed - awake).max(SELFISH));
        let Some(alarms) = self.arm()? else {
            // We may leave before that work is done, and have taken its announcement. But the
            // background thread would take the links from their owner, so first see if any is left.
            if self.arm()?.is_none() {
                self.agent.ring();
            }
            return Ok(true);
        };
        Ok(sleep_on(alarms.descriptors, Some(limit)))
    }

    /// Asks every link to announce work. None means that there is some now.
    pub(super) fn arm(&self) -> Result<Option<Alarms>> {
        let mut alarms = Alarms { descriptors: [-1; 2], are_incomplete: self.has_revocations() };
        for lane in self.lanes() {
            // In one go: arming swallows the announcement of what the poll then finds.
            let armed = self.attempt(lane, |link| {
                let sleep = link.prepare_sleep()?;
                Ok((!link.poll()?).then(|| (sleep, link.has_errands())))
            })?;
            match armed {
                Some((Sleep::Until(descriptor), has_errands)) => {
                    alarms.descriptors[lane as usize] = descriptor;
                    alarms.are_incomplete |= has_errands;
                }
                Some((Sleep::Briefly, _)) => alarms.are_incomplete = true,
                Some((Sleep::NotNow, _)) | None => return Ok(None),
            }
        }
        Ok(Some(alarms))
    }

    /// Fails the engine if a rank of this node has died, unless it has looked just now.
    fn call_the_roll(&self) -> Result<()> {
        let number = (self.started.elapsed().as_millis() / BETWEEN_ROLL_CALLS.as_millis()) as u64;
        if self.roll_call.load(Ordering::Relaxed) == number {
            return Ok(());
        }
        self.roll_call.store(number, Ordering::Relaxed);
        match (0..self.size()).find(|&rank| self.segments.has_died(rank)) {
            Some(rank) => Err(self.fail(Error::new(
                ErrorKind::PeerLost { rank },
                format!("rank {rank} has died; see its output or the launcher's for why"),
            ))),
            None => Ok(()),
        }
    }
}
