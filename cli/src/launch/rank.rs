//! One rank's process, and the launcher's end of its PMI socket.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Pid, getppid};

use super::pmi::REQUEST_BYTES_MAX;

pub struct Rank {
    /// `None` once reaped: its id may then belong to another process.
    process: Option<Child>,
    /// `None` once either side has hung up.
    socket: Option<UnixStream>,
}

impl Rank {
    pub fn start(mut command: Command, cores: Option<CpuSet>) -> io::Result<Self> {
        let (socket, ranks_end) = UnixStream::pair()?;
        // A rank that reads no replies must not stall the launcher.
        socket.set_nonblocking(true)?;
        command.env("PMI_FD", ranks_end.as_raw_fd().to_string());

        let launcher = Pid::this();
        let prepare = move || {
            set_pdeathsig(Signal::SIGKILL)?;
            if getppid() != launcher {
                // The launcher died before the line above could take effect.
                return Err(Errno::ESRCH.into());
            }
            fcntl(&ranks_end, FcntlArg::F_SETFD(FdFlag::empty()))?;
            if let Some(cores) = &cores {
                sched_setaffinity(Pid::this(), cores)?;
            }
            Ok(SigSet::empty().thread_set_mask()?)
        };
        // SAFETY: `prepare` makes only system calls; it neither allocates nor takes a lock.
        unsafe { command.pre_exec(prepare) };
        Ok(Self { process: Some(command.spawn()?), socket: Some(socket) })
    }

    /// The process's id, until it has been reaped.
    pub fn pid(&self) -> Option<Pid> {
        self.process.as_ref().map(|process| Pid::from_raw(process.id() as i32))
    }

    pub fn has_ended(&self) -> bool {
        self.process.is_none()
    }

    /// The exit status, once, after the process has ended.
    pub fn reap(&mut self) -> io::Result<Option<ExitStatus>> {
        let Some(process) = &mut self.process else { return Ok(None) };
        Ok(process.try_wait()?.inspect(|_| self.process = None))
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = self.pid() {
            // Fails only for a rank that changed its user; the others must still get theirs.
            let _ = kill(pid, signal);
        }
    }

    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        self.socket.as_ref().map(AsFd::as_fd)
    }

    /// Takes a pending request in a single read, as Slurm does.
    pub fn receive(&mut self) -> Option<Vec<u8>> {
        let mut request = [0; REQUEST_BYTES_MAX];
        match self.socket.as_ref()?.read(&mut request) {
            Ok(bytes @ 1..) => return Some(request[..bytes].to_vec()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => self.hang_up(),
        }
        None
    }

    pub fn send(&mut self, reply: &str) {
        let Some(socket) = &mut self.socket else { return };
        if socket.write_all(format!("{reply}\n").as_bytes()).is_err() {
            self.hang_up();
        }
    }

    pub fn hang_up(&mut self) {
        self.socket = None;
    }
}

/// The status that a shell would give, and the cause with its cure.
pub fn explain_start_failure(error: &io::Error) -> (u8, String) {
    let (status, cure) = match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::ENOENT) => (127, "check the name and PATH; a program here is ./NAME"),
        Some(Errno::EMFILE) => (126, "each rank takes a descriptor: raise `ulimit -n`"),
        Some(Errno::EAGAIN | Errno::ENOMEM) => (126, "start fewer ranks, or raise `ulimit -u`"),
        _ => (126, "check that it is a program and that you may execute it"),
    };
    (status, format!("{error}; {cure}"))
}
