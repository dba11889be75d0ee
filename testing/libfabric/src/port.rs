//! The wire: shared memory in which an endpoint lists its regions and receives its messages.
//!
//! An origin reaches a region with `process_vm_readv` and `process_vm_writev`, under the port's
//! lock. So atomics exclude each other but not the target's processor, as an adapter's do.

use std::cell::UnsafeCell;
use std::ffi::{CString, c_int};
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{io, mem, process, ptr};

const REGIONS_MAX: usize = 1 << 16;
const MESSAGES_MAX: usize = 64;
const MESSAGE_BYTES_MAX: usize = 16 << 10;

/// A process, its descriptor of the port, and the number in the port's name.
pub type Address = [u64; 3];

/// A region that peers may reach.
#[derive(Clone, Copy)]
pub struct Exposed {
    pub key: u64,
    /// What peers call its first byte.
    pub base: u64,
    pub start: usize,
    pub bytes: usize,
    pub access: u64,
}

/// All zeroes is an open port with nothing in it.
struct Shared {
    lock: UnsafeCell<libc::pthread_mutex_t>,
    /// These two only say when to look. The lock orders all data.
    polls: AtomicU64,
    messages: AtomicU64,
    contents: UnsafeCell<Contents>,
}

pub struct Contents {
    pub is_closed: bool,
    region_count: usize,
    regions: [Exposed; REGIONS_MAX],
    messages: [(usize, [u8; MESSAGE_BYTES_MAX]); MESSAGES_MAX],
}

pub struct Port {
    shared: *mut Shared,
    pub address: Address,
    /// Only its own endpoint keeps it open.
    file: Option<File>,
}

// SAFETY: the mapping belongs to no thread, and has its own lock.
unsafe impl Send for Port {}

impl Port {
    pub fn create() -> io::Result<Self> {
        let number = RandomState::new().hash_one(process::id());
        let name = CString::new(format!("strict-libfabric-{number}"))?;
        // SAFETY: the name is a string, and the descriptor is new. Where Yama is on, the second
        // call lets the launcher's other children reach this process.
        let file = unsafe {
            libc::prctl(libc::PR_SET_PTRACER, libc::getppid() as libc::c_ulong);
            match libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) {
                -1 => return Err(io::Error::last_os_error()),
                descriptor => File::from_raw_fd(descriptor),
            }
        };
        file.set_len(size_of::<Shared>() as u64)?;
        let mut port = Self::map(&file, [process::id().into(), file.as_raw_fd() as u64, number])?;
        port.file = Some(file);
        // SAFETY: nobody else knows of the port yet.
        unsafe {
            let mut kind = mem::zeroed();
            libc::pthread_mutexattr_init(&mut kind);
            libc::pthread_mutexattr_setpshared(&mut kind, libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(&mut kind, libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(port.shared().lock.get(), &kind);
        }
        Ok(port)
    }

    /// None if the endpoint has closed.
    pub fn open(address: Address) -> Option<Self> {
        let [process, descriptor, number] = address;
        let path = format!("/proc/{process}/fd/{descriptor}");
        let is_port = |path: &str| {
            fs::read_link(path).is_ok_and(|it| it.to_string_lossy().contains(&number.to_string()))
        };
        let file =
            is_port(&path).then(|| File::options().read(true).write(true).open(&path))?.ok()?;
        // The descriptor may have been closed and used again in between.
        is_port(&format!("/proc/self/fd/{}", file.as_raw_fd()))
            .then(|| Self::map(&file, address))?
            .ok()
    }

    fn map(file: &File, address: Address) -> io::Result<Self> {
        let (bytes, access) = (size_of::<Shared>(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the kernel chooses the place.
        match unsafe {
            libc::mmap(ptr::null_mut(), bytes, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
        } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self { shared: start.cast(), address, file: None }),
        }
    }

    fn shared(&self) -> &Shared {
        // SAFETY: it stays mapped until the drop.
        unsafe { &*self.shared }
    }

    pub fn locked<T>(&self, work: impl FnOnce(&mut Contents) -> T) -> T {
        let Shared { lock, contents, .. } = self.shared();
        // SAFETY: the lock is initialised, and guards the contents.
        unsafe {
            if libc::pthread_mutex_lock(lock.get()) == libc::EOWNERDEAD {
                libc::pthread_mutex_consistent(lock.get());
            }
            let outcome = work(&mut *contents.get());
            libc::pthread_mutex_unlock(lock.get());
            outcome
        }
    }

    /// How often its endpoint has polled. Closing counts as once more.
    pub fn polls(&self) -> u64 {
        self.shared().polls.load(Relaxed)
    }

    pub fn count_poll(&self) {
        self.shared().polls.fetch_add(1, Relaxed);
    }

    /// False means that the port is full.
    pub fn send(&self, message: &[u8]) -> Result<bool, c_int> {
        require!(message.len() <= MESSAGE_BYTES_MAX, "the stand-in takes no such long message");
        self.locked(|contents| {
            if contents.is_closed {
                return Err(libc::EHOSTUNREACH);
            }
            let count = &self.shared().messages;
            let Some((bytes, room)) = contents.messages.get_mut(count.load(Relaxed) as usize)
            else {
                return Ok(false);
            };
            *bytes = message.len();
            room[..message.len()].copy_from_slice(message);
            count.fetch_add(1, Relaxed);
            Ok(true)
        })
    }

    pub fn take_messages(&self) -> Vec<Vec<u8>> {
        let count = &self.shared().messages;
        if count.load(Relaxed) == 0 {
            return Vec::new();
        }
        self.locked(|contents| {
            let messages = &contents.messages[..count.swap(0, Relaxed) as usize];
            messages.iter().map(|(bytes, room)| room[..*bytes].to_vec()).collect()
        })
    }

    /// Copies between this process and that of the port. `access` says which way.
    pub unsafe fn copy(
        &self,
        access: u64,
        here: usize,
        there: usize,
        bytes: usize,
    ) -> Result<(), c_int> {
        let is_write = access == crate::sys::FI_REMOTE_WRITE;
        let call = if is_write { libc::process_vm_writev } else { libc::process_vm_readv };
        let [here, there] =
            [here, there].map(|at| libc::iovec { iov_base: at as _, iov_len: bytes });
        if call(self.address[0] as libc::pid_t, &here, 1, &there, 1, 0) == bytes as isize {
            return Ok(());
        }
        let is_forbidden = io::Error::last_os_error().raw_os_error() == Some(libc::EPERM);
        require!(!is_forbidden, "the stand-in needs process_vm_readv, which this system forbids");
        Err(libc::EHOSTUNREACH)
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        if self.file.is_some() {
            self.locked(|contents| contents.is_closed = true);
            self.count_poll();
        }
        // SAFETY: this is the last use of the mapping.
        unsafe { libc::munmap(self.shared.cast(), size_of::<Shared>()) };
    }
}

impl Contents {
    pub fn expose(&mut self, region: Exposed) {
        require!(self.region_count < REGIONS_MAX, "the stand-in has no room for another region");
        self.regions[self.region_count] = region;
        self.region_count += 1;
    }

    pub fn withdraw(&mut self, key: u64) {
        if let Some(place) = self.regions[..self.region_count].iter().position(|it| it.key == key) {
            self.region_count -= 1;
            self.regions[place] = self.regions[self.region_count];
        }
    }

    pub fn find(&self, key: u64) -> Option<Exposed> {
        self.regions[..self.region_count].iter().find(|region| region.key == key).copied()
    }
}
