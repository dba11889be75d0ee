//! The handshakes behind a lock of their own, so that any thread can serve them while another
//! keeps an endpoint. A first endpoint and its contexts share them.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::handshake::{Extension, Handshakes, Line, PAUSE_MIN};
use super::library::check;
use super::queue_pair::{Blueprint, End, Token};
use super::sys;
use crate::{Connector, Error, Fault, Result};

pub struct Switchboard {
    /// None once every endpoint has been aborted or dropped.
    state: Mutex<Option<State>>,
    /// An epoll set of the timer and the datagrams' channel. Unlike that, it outlives the device.
    alarms: OwnedFd,
}

struct State {
    handshakes: Handshakes,
    /// Ticks while an answer is awaited.
    timer: File,
    is_ticking: bool,
    failure: Option<Error>,
}

impl Switchboard {
    pub fn new(mut handshakes: Handshakes) -> Result<Self> {
        let arrivals = handshakes.datagrams.arm()?;
        let (alarms, timer) = alarms_with_timer(arrivals)
            .map_err(|cause| Error::system("create a timer for handshakes", cause))?;
        let state = State { handshakes, timer: timer.into(), is_ticking: false, failure: None };
        Ok(Self { state: Mutex::new(Some(state)), alarms })
    }

    pub fn learn(&self, ends: Vec<End>) {
        if let Some(state) = &mut *self.lock() {
            state.handshakes.ends = ends;
        }
    }

    /// Whether `token` is that of `rank`.
    pub fn knows(&self, rank: usize, token: Token) -> bool {
        let state = self.lock();
        let end = state.as_ref().and_then(|state| state.handshakes.ends.get(rank));
        end.is_some_and(|end| end.token == token)
    }

    /// Adds a context, whose queues must live until it is [closed](Self::close).
    pub fn enrol(&self, blueprint: Blueprint) -> Result<Extension> {
        let mut state = self.lock();
        let state = state.as_mut().expect("an aborted endpoint opens no context");
        state.handshakes.enrol(blueprint).ok_or_else(|| {
            let message = format!("a rank can open only {} contexts; reuse them", Extension::MAX);
            Error::new(Fault::Exhausted, message)
        })
    }

    /// The pair at our end of `line`, once it is ready. It lives until that end is closed.
    pub fn reach(&self, line: Line) -> Result<Option<*mut sys::ibv_qp>> {
        self.run(|handshakes| handshakes.reach(line))
    }

    /// Destroys an endpoint's queue pairs. After the last one's, it lets go of the device.
    pub fn close(&self, extension: Extension) {
        self.lock().take_if(|state| {
            state.handshakes.close(extension);
            state.handshakes.are_all_closed()
        });
    }

    fn run<T: Default>(&self, step: impl FnOnce(&mut Handshakes) -> Result<T>) -> Result<T> {
        let Some(state) = &mut *self.lock() else { return Ok(T::default()) };
        // Every thread that comes by must hear of it.
        let copy = |failure: &Error| Error::new(failure.fault(), failure.to_string());
        if let Some(failure) = &state.failure {
            return Err(copy(failure));
        }
        step(&mut state.handshakes)
            .and_then(|value| state.set_timer().map(|()| value))
            .inspect_err(|failure| state.failure = Some(copy(failure)))
    }

    fn lock(&self) -> MutexGuard<'_, Option<State>> {
        // Closing must work even while a panic unwinds.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Connector for Switchboard {
    fn descriptor(&self) -> RawFd {
        self.alarms.as_raw_fd()
    }

    fn serve(&self) -> Result<()> {
        self.run(Handshakes::serve)
    }

    fn serve_announced(&self) -> Result<()> {
        if let Some(state) = &*self.lock() {
            // It has not ticked, if this fails.
            let _ = (&state.timer).read(&mut [0; 8]);
        }
        self.run(|handshakes| handshakes.datagrams.arm().and_then(|_| handshakes.serve()))
    }
}

impl State {
    fn set_timer(&mut self) -> Result<()> {
        let must_tick = self.handshakes.awaits_answers();
        if std::mem::replace(&mut self.is_ticking, must_tick) == must_tick {
            return Ok(());
        }
        let period = if must_tick { PAUSE_MIN } else { Duration::ZERO };
        let period = libc::timespec { tv_sec: 0, tv_nsec: period.subsec_nanos().into() };
        let setting = libc::itimerspec { it_interval: period, it_value: period };
        let timer = self.timer.as_raw_fd();
        // SAFETY: the setting is readable, and the old one is not asked for.
        check(unsafe { libc::timerfd_settime(timer, 0, &setting, std::ptr::null_mut()) })
            .map_err(|cause| Error::system("set the timer for handshakes", cause))
    }
}

/// An epoll set that watches `arrivals` and a new timer, and that timer.
fn alarms_with_timer(arrivals: RawFd) -> io::Result<(OwnedFd, OwnedFd)> {
    let own = |descriptor| match descriptor {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new.
        _ => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
    };
    let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
    // SAFETY: the call takes no pointer.
    let timer = own(unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, flags) })?;
    // SAFETY: nor does this one.
    let alarms = own(unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) })?;
    for source in [arrivals, timer.as_raw_fd()] {
        let (set, mut event) =
            (alarms.as_raw_fd(), libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 });
        // SAFETY: the event is readable.
        check(unsafe { libc::epoll_ctl(set, libc::EPOLL_CTL_ADD, source, &mut event) })?;
    }
    Ok((alarms, timer))
}
