//! Turns signals into events that can be polled for.

use std::os::fd::{AsFd, BorrowedFd};

use nix::libc::SI_KERNEL;
use nix::sys::signal::Signal::{self, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use nix::sys::signal::{SigHandler, SigSet, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

const FORWARDED: [Signal; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

pub enum Event {
    /// Children have changed state. Their signals merge; this one's came first.
    Children { first: Pid },
    /// The ranks should get this signal too.
    Forward(Signal),
    /// A key at the terminal sent this signal to our whole process group.
    Typed(Signal),
}

pub struct Signals(SignalFd);

impl Signals {
    pub fn intercept() -> nix::Result<Self> {
        // If our parent left SIGCHLD ignored, the kernel would discard the ranks' statuses.
        // SAFETY: the default action runs no code of ours.
        unsafe { signal(SIGCHLD, SigHandler::SigDfl) }?;
        let mask: SigSet = FORWARDED.into_iter().chain([SIGCHLD]).collect();
        mask.thread_block()?;
        SignalFd::with_flags(&mask, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC).map(Self)
    }

    /// The next event, if one is pending.
    pub fn next_event(&self) -> nix::Result<Option<Event>> {
        let Some(info) = self.0.read_signal()? else { return Ok(None) };
        Ok(Some(match Signal::try_from(info.ssi_signo as i32)? {
            SIGCHLD => Event::Children { first: Pid::from_raw(info.ssi_pid as i32) },
            signal @ (SIGINT | SIGQUIT) if info.ssi_code == SI_KERNEL => Event::Typed(signal),
            signal => Event::Forward(signal),
        }))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
