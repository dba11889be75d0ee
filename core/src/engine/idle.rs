//! What a wait does while there is no work: spin briefly, yield, then sleep for bounded times.

use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use farside_providers::Sleep;

use super::Engine;
use crate::Result;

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
/// Where ranks share cores the idle hook is likely to yield too, which would double each turn.
const YIELDS_PER_HOOK: u32 = 8;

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
    let mut watched = descriptors.map(for_reading);
    poll(&mut watched, limit);
    watched.map(|watched| watched.revents != 0)
}

pub(super) fn for_reading(fd: RawFd) -> libc::pollfd {
    libc::pollfd { fd, events: libc::POLLIN, revents: 0 }
}

pub(super) fn poll(watched: &mut [libc::pollfd], limit: Option<Duration>) {
    let limit = limit
        .map(|t| libc::timespec { tv_sec: t.as_secs() as _, tv_nsec: t.subsec_nanos().into() });
    let limit = limit.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: the pointers are to live values, or null where that is allowed.
    unsafe { libc::ppoll(watched.as_mut_ptr(), watched.len() as _, limit, std::ptr::null()) };
}

/// How long a wait has gone without any work.
#[derive(Default)]
pub(super) struct Idleness {
    turns: u32,
    since: Option<Instant>,
    is_sleepy: bool,
}

impl Engine {
    /// Passes one idle turn. True means that there was a sign of work.
    #[inline]
    pub(super) fn idle(&self, idleness: &mut Idleness) -> Result<bool> {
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
        // Even among too many ranks, the awaited one may be running on another core.
        let may_spin =
            if self.is_crowded { idleness.turns < TURNS_PER_LOOK } else { !idleness.is_sleepy };
        if may_spin && !idleness.turns.is_multiple_of(TURNS_PER_LOOK) {
            std::hint::spin_loop();
            return Ok(false);
        }
        self.give_way(idleness)
    }

    #[inline(never)]
    fn give_way(&self, idleness: &mut Idleness) -> Result<bool> {
        let elapsed = idleness.since.get_or_insert_with(Instant::now).elapsed();
        let awake = if self.is_crowded { AWAKE_IF_CROWDED } else { AWAKE };
        idleness.is_sleepy = elapsed >= awake;
        if !idleness.is_sleepy {
            if self.is_crowded && idleness.turns % YIELDS_PER_HOOK != YIELDS_PER_HOOK - 1 {
                std::thread::yield_now();
            } else if self.is_crowded || elapsed >= SELFISH {
                self.bootstrap.idle();
                std::thread::yield_now();
            }
            return Ok(false);
        }
        self.bootstrap.idle();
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
}
