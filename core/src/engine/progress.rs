//! The background thread that serves peers while no thread of this rank is waiting in Farside.

use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Engine;
use super::idle::{Alarms, readable, sleep_on};
use crate::error::error;
use crate::{Error, Result};

/// Operations come in bursts, and waking up costs more than this.
const SPIN_AFTER_WORK: Duration = Duration::from_micros(50);
/// How often the thread looks whether a waiter still serves in its place, at first and at last.
const NAP_MIN: Duration = Duration::from_micros(100);
const NAP_MAX: Duration = Duration::from_millis(2);
/// How often it polls a provider that cannot announce work, at first and at last.
const LOOK_MIN: Duration = Duration::from_micros(20);
const LOOK_MAX: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Progress {
    is_halted: AtomicBool,
    /// The thread, and a socket whose shutting wakes it. A forked child would keep a pipe open.
    thread: Mutex<Option<(JoinHandle<()>, UnixStream)>>,
}

impl Engine {
    /// Starts the thread, unless it runs already.
    pub(crate) fn serve_in_background(self: &Arc<Self>) -> Result<()> {
        // A simulated rank has no second thread, and serves only while it waits.
        #[cfg(test)]
        if farside_providers::sim::running_rank().is_some() {
            return Ok(());
        }
        let mut thread = self.progress.thread.lock();
        if thread.is_some() {
            return Ok(());
        }
        // Armed from here, so that the links keep their owner until the thread has work.
        let alarm = self.agent.reset_alarm();
        let alarms = loop {
            if let Some(alarms) = self.arm()? {
                break Some(alarms);
            }
        };
        let (halt, halter) =
            UnixStream::pair().map_err(|cause| Error::system("create a socket", cause))?;
        let engine = self.clone();
        // A failure ends the thread, and reaches the program through its next wait.
        let serve = move || _ = engine.serve(alarms, alarm, halt.as_raw_fd());
        *thread = Some((spawn("farside", serve)?, halter));
        Ok(())
    }

    /// Ends the thread.
    pub(super) fn halt(&self) {
        self.progress.is_halted.store(true, Ordering::Relaxed);
        if let Some((thread, halter)) = self.progress.thread.lock().take() {
            let _ = halter.shutdown(Shutdown::Both);
            let _ = thread.join();
        }
    }

    fn serve(&self, mut alarms: Option<Alarms>, alarm: RawFd, halt: RawFd) -> Result<()> {
        let (waiters, is_halted) = (&self.waiters, &self.progress.is_halted);
        let is_needed = || !waiters.is_fresh() && !is_halted.load(Ordering::Relaxed);
        let spin = if self.is_crowded { Duration::ZERO } else { SPIN_AFTER_WORK };
        let mut last_work = Instant::now();
        loop {
            if let Some(Alarms { descriptors: [node, network], are_incomplete }) = alarms {
                // Where work is not announced, look the more often the more recent the last was.
                let limit = (last_work.elapsed() / 32).clamp(LOOK_MIN, LOOK_MAX);
                if self.doze([node, network, alarm, halt], are_incomplete.then_some(limit))? {
                    last_work = Instant::now();
                }
            }
            // Two threads that poll on one core only hold each other up.
            let mut nap = NAP_MIN;
            while !is_halted.load(Ordering::Relaxed) && waiters.look() {
                self.doze([halt, -1, -1, -1], Some(nap))?;
                (nap, last_work) = (NAP_MAX.min(2 * nap), Instant::now());
            }
            if is_halted.load(Ordering::Relaxed) {
                return Ok(());
            }
            while is_needed() {
                self.serve_connector()?;
                self.tend_contexts()?;
                if self.poll_sparingly()? {
                    last_work = Instant::now();
                } else if last_work.elapsed() >= spin {
                    break;
                }
            }
            self.agent.reset_alarm();
            alarms = self.arm()?;
        }
    }

    /// Sleeps until a descriptor is readable, and says whether one is. Connecting a peer touches no
    /// link, so it does not end a sleep that has no limit.
    fn doze(&self, descriptors: [RawFd; 4], mut limit: Option<Duration>) -> Result<bool> {
        if self.tend_contexts()? {
            limit = Some(limit.map_or(LOOK_MAX, |limit| limit.min(LOOK_MAX)));
        }
        let Some(connector) = &self.connector else { return Ok(sleep_on(descriptors, limit)) };
        let [a, b, c, d] = descriptors;
        loop {
            let [others @ .., is_asked] = readable([a, b, c, d, connector.descriptor()], limit);
            if is_asked {
                connector.serve_announced().map_err(|error| self.fail(error.into()))?;
            }
            if others.contains(&true) || limit.is_some() {
                return Ok(others.contains(&true));
            }
        }
    }

    /// Answers peers that are connecting.
    pub(super) fn serve_connector(&self) -> Result<()> {
        let served = self.connector.as_ref().map_or(Ok(()), |connector| connector.serve());
        served.map_err(|error| self.fail(error.into()))
    }
}

/// Starts a thread that takes no signals.
pub(super) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    without_signals(|| thread::Builder::new().name(name.into()).spawn(work)).map_err(|cause| {
        error!(Exhausted, "cannot start a thread: {cause}; raise `ulimit -u` or `ulimit -v`")
    })
}

/// A thread inherits its signal mask, and the program's handlers expect the program's threads.
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: a signal set is plain data, and the pointers are to live ones.
    unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned
    }
}
