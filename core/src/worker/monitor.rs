//! Hears from the kernel, through a userfaultfd, which pages of this process have gone away.
//!
//! Mappings are watched in write-protect mode, but no page is ever protected, so no fault comes
//! here. What does come is each unmapping, move and discard, whose thread waits until it is read.
//! That thread may hold any lock, `malloc`'s too. So the monitor's own takes none, allocates nothing
//! and lasts as long as the process: it only appends to a log, which each cache reads at its pace.
//!
//! All atomics here are sequentially consistent: the monitor's stores pair with the caches' loads.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::yield_now;

use farside_providers::shm::is_forked_child;
use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER, UFFDIO_WRITEPROTECT};

use super::threads::{sleep_on, spawn};

const LOG_EVENTS: usize = 1024;
/// `UFFDIO_REGISTER_MODE_WP`.
const WRITE_PROTECT: u64 = 2;

static MONITOR: OnceLock<Option<Monitor>> = OnceLock::new();
static IS_WANTED: AtomicBool = AtomicBool::new(false);
/// Set while an event may have been read, which lets its thread go on, but is not yet in the log.
static IS_READING: AtomicBool = AtomicBool::new(true);
static LOG: [[AtomicUsize; 2]; LOG_EVENTS] =
    [const { [AtomicUsize::new(0), AtomicUsize::new(0)] }; LOG_EVENTS];
static LOGGED: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Monitor {
    events: File,
    /// A page of code, which is never watched.
    probe: uffdio_range,
}

/// The monitor, or `Some(None)` if there can be none. `None` asks the caller to [`start`] it.
pub(super) fn get() -> Option<Option<&'static Monitor>> {
    if is_forked_child() {
        // The descriptor that it inherited is about its parent's memory.
        return Some(None);
    }
    let monitor = MONITOR.get();
    if monitor.is_none() {
        IS_WANTED.store(true, SeqCst);
    }
    monitor.map(Option::as_ref)
}

/// Whether an operation is waiting for [`start`].
pub(super) fn is_awaited() -> bool {
    IS_WANTED.load(SeqCst) && MONITOR.get().is_none() && !is_forked_child()
}

/// It may block, so no endpoint may be locked.
#[cold]
pub(super) fn start() {
    let explain = |cause: &_| tracing::debug!("registrations are not cached: userfaultfd: {cause}");
    MONITOR.get_or_init(|| Monitor::open().inspect_err(explain).ok());
}

impl Monitor {
    fn open() -> io::Result<Self> {
        let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | UFFD_USER_MODE_ONLY as i32;
        // SAFETY: the calls take no pointer, and the descriptor is new.
        let (events, page) = unsafe {
            match libc::syscall(libc::SYS_userfaultfd, flags) {
                ..0 => return Err(io::Error::last_os_error()),
                new => (File::from_raw_fd(new as _), libc::sysconf(libc::_SC_PAGESIZE) as u64),
            }
        };
        let code = (start as *const ()).addr() as u64;
        let monitor = Self { events, probe: uffdio_range { start: code / page * page, len: page } };
        // The last is there to refuse kernels before 5.18. Some of those share pinned pages with a
        // forked child, or lose count of the changes that `is_settled` asks about.
        let features = UFFD_FEATURE_EVENT_UNMAP
            | UFFD_FEATURE_EVENT_REMAP
            | UFFD_FEATURE_EVENT_REMOVE
            | UFFD_FEATURE_PAGEFAULT_FLAG_WP
            | UFFD_FEATURE_EXACT_ADDRESS;
        monitor.ask(UFFDIO_API, uffdio_api { api: 0xaa, features: features.into(), ioctls: 0 })?;
        let events = monitor.events.try_clone()?;
        spawn("farside-monitor", move || log_events(&events)).map_err(io::Error::other)?;
        // A thread allocates as it starts, so nothing may be watched until it has.
        while IS_READING.load(SeqCst) {
            yield_now();
        }
        Ok(monitor)
    }

    fn ask<T>(&self, request: u32, mut argument: T) -> io::Result<()> {
        // SAFETY: each request in this file comes with its own structure, and changes no memory.
        match unsafe { libc::ioctl(self.events.as_raw_fd(), request as _, &raw mut argument) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Watches the mappings around a buffer, if they can be, and gives what is watched. They are
    /// taken whole, since watching a part splits one, and the program's `mremap` would then fail.
    pub(super) fn watch(&self, buffer: &Range<usize>) -> Option<Range<usize>> {
        let whole = private_mappings(buffer)?;
        let range = uffdio_range { start: whole.start as u64, len: whole.len() as u64 };
        self.ask(UFFDIO_REGISTER, uffdio_register { range, mode: WRITE_PROTECT, ioctls: 0 })
            .ok()?;
        // Other threads may have changed what lies beside the buffer.
        private_mappings(buffer)
    }

    /// Whether the log holds every change so far.
    ///
    /// The kernel frees addresses before it sends their event, so another thread can map, fill and
    /// send them before the monitor wakes. Only the kernel knows that an event is on its way: it
    /// answers `EAGAIN` from before the change until the event has been read.
    pub(super) fn is_settled(&self) -> bool {
        const TRIES_MAX: usize = 8;
        let is_settled = || {
            let probe = uffdio_writeprotect { range: self.probe, mode: 0 };
            let answer = self.ask(UFFDIO_WRITEPROTECT, probe);
            answer.is_err_and(|it| it.kind() == io::ErrorKind::NotFound) && !IS_READING.load(SeqCst)
        };
        (0..TRIES_MAX).any(|tries| {
            if tries > 0 {
                yield_now();
            }
            is_settled()
        })
    }
}

/// Reports the addresses that have lost their pages since the first `seen` events.
pub(super) fn catch_up(seen: &mut usize, mut forget: impl FnMut(Range<usize>)) {
    let first = std::mem::replace(seen, LOGGED.load(SeqCst));
    for event in (first..*seen).take(LOG_EVENTS) {
        let [start, end] = &LOG[event % LOG_EVENTS];
        forget(start.load(SeqCst)..end.load(SeqCst));
    }
    if LOGGED.load(SeqCst) - first >= LOG_EVENTS {
        // Some were overwritten.
        forget(0..usize::MAX);
    }
}

fn log_events(mut events: &File) {
    loop {
        IS_READING.store(false, SeqCst);
        sleep_on([events.as_raw_fd()], None);
        IS_READING.store(true, SeqCst);
        // A `uffd_msg`: the kind in its first byte, then a start and an end, or from, to and length.
        let mut message = [0_u64; 4];
        match events.read(bytemuck::bytes_of_mut(&mut message)) {
            Ok(_) => {}
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => continue,
            // Nothing is settled ever again.
            Err(_) => return,
        }
        let [kind, start, end, length] = message;
        let is_move = u32::from(kind.to_ne_bytes()[0]) == UFFD_EVENT_REMAP;
        let entry = &LOG[LOGGED.load(SeqCst) % LOG_EVENTS];
        entry[0].store(start as usize, SeqCst);
        entry[1].store(if is_move { start + length } else { end } as usize, SeqCst);
        LOGGED.fetch_add(1, SeqCst);
    }
}

/// The mappings that hold a buffer, if all are anonymous, private and writable. Others lose pages
/// with no event: when their file is cut short, or when a page is copied on its first write.
fn private_mappings(buffer: &Range<usize>) -> Option<Range<usize>> {
    let mut first = None;
    for line in BufReader::new(File::open("/proc/self/maps").ok()?).split(b'\n') {
        let line = line.ok()?;
        let mut fields = line.utf8_chunks().next()?.valid().split(' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let address = |text| usize::from_str_radix(text, 16).ok();
        let (start, end) = (address(start)?, address(end)?);
        if end <= buffer.start {
            continue;
        }
        let (access, inode) = (fields.next()?, fields.nth(2)?);
        if !matches!((access, inode), ("rw-p" | "rwxp", "0")) {
            break;
        }
        let first = *first.get_or_insert(start);
        if buffer.end <= end {
            return Some(first..end);
        }
    }
    None
}
