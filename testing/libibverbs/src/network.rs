//! What processes know of each other's adapters: records in a shared file.
//!
//! A record is never freed, so its place serves as a key or a number that is never used twice. A
//! `Cell` in a record is used only under the lock of the adapter that it belongs to.

use std::cell::{Cell, UnsafeCell};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::{env, mem, ptr};

use crate::{refuse, require};

pub const VARIABLE: &str = "VERBS_MODEL_NETWORK";
const UNIT_BYTES: usize = 64;
/// A queue pair's number has 24 bits. The file is sparse.
const UNITS: usize = 1 << 24;

/// The start of the file. Zeros are an empty network.
#[repr(C)]
struct Header {
    units_used: AtomicU32,
    lids_used: AtomicU32,
    adapters_by_lid: [AtomicU32; 1 << 14],
}

pub fn anonymous_file() -> File {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"verbs-model".as_ptr(), libc::MFD_CLOEXEC) };
    require!(descriptor >= 0, "cannot create a network: {}", io::Error::last_os_error());
    // SAFETY: the descriptor is new.
    unsafe { File::from_raw_fd(descriptor) }
}

fn unit(place: usize) -> *mut u8 {
    static START: LazyLock<usize> = LazyLock::new(|| {
        let open = |path| File::options().read(true).append(true).create(true).open(path);
        let file = env::var_os(VARIABLE).map_or_else(|| Ok(anonymous_file()), open);
        let file = file.unwrap_or_else(|cause| refuse(format!("cannot open {VARIABLE}: {cause}")));
        let (bytes, access) = (UNITS * UNIT_BYTES, libc::PROT_READ | libc::PROT_WRITE);
        file.set_len(bytes as u64).expect("the network's file can grow");
        // SAFETY: the mapping is new. The other call lets peers copy where Yama is in force.
        let start = unsafe {
            libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY, 0, 0, 0);
            libc::mmap(ptr::null_mut(), bytes, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
        };
        require!(start != libc::MAP_FAILED, "cannot map the network");
        start as usize
    });
    (*START + place * UNIT_BYTES) as *mut u8
}

fn header() -> &'static Header {
    // SAFETY: the mapping lasts, and any bytes are a header.
    unsafe { &*unit(0).cast() }
}

/// The place of so many zeroed bytes.
fn reserve(bytes: usize) -> usize {
    let units = bytes.div_ceil(UNIT_BYTES);
    let place = header().units_used.fetch_add(units as u32, SeqCst) as usize
        + size_of::<Header>().div_ceil(UNIT_BYTES);
    require!(place + units <= UNITS, "the network's file is full");
    place
}

#[repr(C)]
struct Tagged<T>(AtomicU64, T);

pub trait Record: Sized + 'static {
    /// Tells a record of this kind from whatever else a wrong number may lead to.
    const TAG: &[u8; 8];

    fn publish(self) -> &'static Self {
        let record = unit(reserve(size_of::<Tagged<Self>>())).cast::<Tagged<Self>>();
        // SAFETY: the place is new, and nobody looks further before the tag is there.
        let record = unsafe {
            (&raw mut (*record).1).write(self);
            &*record
        };
        record.0.store(u64::from_ne_bytes(*Self::TAG), SeqCst);
        &record.1
    }

    fn find(place: u32) -> Option<&'static Self> {
        let record = ((place as usize) < UNITS).then(|| unit(place as usize))?;
        // SAFETY: the place lies in the file, and the tag vouches for the rest.
        unsafe {
            let is_ours = (*record.cast::<AtomicU64>()).load(SeqCst).to_ne_bytes() == *Self::TAG;
            is_ours.then(|| &(*record.cast::<Tagged<Self>>()).1)
        }
    }

    fn at(place: u32) -> &'static Self {
        Self::find(place).expect("records refer only to records")
    }

    fn place(&self) -> u32 {
        ((ptr::from_ref(self).addr() - unit(0).addr()) / UNIT_BYTES) as u32
    }
}

macro_rules! records {
    ($($kind:ty: $tag:literal),+) => {$(impl Record for $kind { const TAG: &[u8; 8] = $tag; })+};
}
records!(Host: b"a host..", Adapter: b"adapter.", Region: b"a region", Responder: b"responds",
    ReceiveQueue: b"receives", Alarm: b"an alarm");

/// A lock among processes, which its holder's death releases.
pub struct Lock(UnsafeCell<libc::pthread_mutex_t>);
pub struct Guard(&'static Lock);

impl Lock {
    /// It must be [prepared](Self::prepare) once it is in its place.
    pub fn new() -> Self {
        Self(libc::PTHREAD_MUTEX_INITIALIZER.into())
    }

    pub fn prepare(&'static self) {
        // SAFETY: nobody else knows of the lock yet.
        unsafe {
            let mut attributes = mem::zeroed();
            libc::pthread_mutexattr_init(&mut attributes);
            libc::pthread_mutexattr_setpshared(&mut attributes, libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(&mut attributes, libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(self.0.get(), &attributes);
        }
    }

    pub fn hold(&'static self) -> Guard {
        // SAFETY: the lock has been prepared, and never moves.
        unsafe {
            if libc::pthread_mutex_lock(self.0.get()) == libc::EOWNERDEAD {
                libc::pthread_mutex_consistent(self.0.get());
            }
        }
        Guard(self)
    }

    pub fn is_held(&'static self) -> bool {
        // SAFETY: as above.
        let status = unsafe { libc::pthread_mutex_trylock(self.0.get()) };
        if matches!(status, 0 | libc::EOWNERDEAD) {
            drop(Guard(self));
        }
        status == libc::EBUSY
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // SAFETY: this thread holds the lock.
        unsafe { libc::pthread_mutex_unlock(self.0.0.get()) };
    }
}

/// A machine's process.
pub struct Host {
    pub pid: i32,
    /// Held for as long as the process lives, so that a successor with its number is left alone.
    pub life: Lock,
    /// The logical time of the latest write or atomic that has landed here.
    pub landed: AtomicU64,
    /// Polls since the machine last posted, heard or was sent anything new.
    pub idle_polls: AtomicU64,
    /// How often the process has forked.
    pub forks: AtomicU32,
    pub has_posted_writes: bool,
}

impl Host {
    /// One of the process's pipes. Opened for both directions, it neither blocks nor breaks.
    pub fn open_pipe(&self, descriptor: i32) -> io::Result<File> {
        let path = format!("/proc/{}/fd/{descriptor}", self.pid);
        File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path)
    }

    /// False if the process has gone.
    pub fn load(&self, address: u64, bytes: &mut [u8]) -> bool {
        self.copy(libc::process_vm_readv, address, bytes.as_mut_ptr(), bytes.len())
    }

    pub fn store(&self, address: u64, bytes: &[u8]) -> bool {
        self.copy(libc::process_vm_writev, address, bytes.as_ptr().cast_mut(), bytes.len())
    }

    fn copy(&self, call: Copier, address: u64, here: *mut u8, bytes: usize) -> bool {
        let here = libc::iovec { iov_base: here.cast(), iov_len: bytes };
        let there = libc::iovec { iov_base: address as _, iov_len: bytes };
        // SAFETY: the callers own the near side, and the kernel checks the far one.
        let copied = unsafe { call(self.pid, &here, 1, &there, 1, 0) };
        let cause = io::Error::last_os_error();
        require!(
            copied == bytes as isize || copied < 0 && cause.raw_os_error() == Some(libc::ESRCH),
            "cannot reach {bytes} registered bytes at {address:#x} of process {}, which may have \
             unmapped them: {cause}",
            self.pid
        );
        copied >= 0
    }
}

type Vectors = *const libc::iovec;
type Copier = unsafe extern "C" fn(i32, Vectors, u64, Vectors, u64, u64) -> isize;

pub const POSTED_BYTES_MAX: usize = 64;

pub struct Adapter {
    pub host: u32,
    pub lid: u16,
    /// The character of `ports`.
    pub network: u8,
    pub is_up: AtomicBool,
    pub lock: Lock,
    /// The address, length and bytes of what has been acknowledged but has not crossed the bus.
    pub posted_write: Cell<Option<(u64, usize, [u8; POSTED_BYTES_MAX])>>,
}

impl Adapter {
    pub fn install(host: &Host, network: u8) -> &'static Self {
        let lid = header().lids_used.fetch_add(1, SeqCst) as u16 + 1;
        let (is_up, lock, posted_write) = ((network != b'-').into(), Lock::new(), None.into());
        let adapter =
            Self { host: host.place(), lid, network, is_up, lock, posted_write }.publish();
        adapter.lock.prepare();
        header().adapters_by_lid[usize::from(lid)].store(adapter.place(), SeqCst);
        adapter
    }

    pub fn host(&self) -> &'static Host {
        Host::at(self.host)
    }

    pub fn is_ethernet(&self) -> bool {
        self.network.is_ascii_uppercase()
    }

    /// The adapter with that LID, if packets from this one get there.
    pub fn route(&self, lid: u16) -> Option<&'static Self> {
        let far = Self::find(header().adapters_by_lid.get(usize::from(lid))?.load(SeqCst))?;
        let are_up = self.is_up.load(SeqCst) && far.is_up.load(SeqCst);
        (are_up && far.network == self.network).then_some(far)
    }

    /// Takes the lock, once what the adapter has acknowledged is in memory.
    pub fn settle(&'static self) -> Guard {
        let guard = self.lock.hold();
        if let Some((address, bytes, data)) = self.posted_write.take()
            && self.host().life.is_held()
        {
            self.host().store(address, &data[..bytes]);
        }
        guard
    }
}

pub struct Region {
    /// The protection domain, which tells the adapter too.
    pub domain: Domain,
    pub start: u64,
    pub bytes: u64,
    pub access: u32,
    pub is_live: AtomicBool,
    pub samples: Option<crate::pinning::Samples>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Domain {
    pub adapter: u32,
    pub number: usize,
}

/// The side of a queue pair that others talk to.
pub struct Responder {
    pub domain: Domain,
    pub is_datagram: bool,
    pub receives: u32,
    pub alarm: u32,
    /// None unless it is ready to receive.
    pub terms: Cell<Option<Terms>>,
}

/// What `ibv_modify_qp` has set.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    pub access: u32,
    pub partition: u16,
    pub datagram_key: u32,
    pub far_lid: u16,
    pub far_number: u32,
    pub first_packet: u32,
    pub fetches_served: u8,
    pub mtu: u32,
}

/// A ring. Its owner posts and polls; senders fill its buffers in turn, under the adapter's lock.
pub struct ReceiveQueue {
    first: usize,
    pub capacity: u64,
    pub posted: AtomicU64,
    pub filled: AtomicU64,
}

#[derive(Clone, Copy)]
pub struct Receive {
    pub id: u64,
    pub segment: crate::sys::ibv_sge,
    pub bytes: u32,
    pub number: u32,
    pub time: u64,
}

impl ReceiveQueue {
    pub fn create(capacity: u32) -> &'static Self {
        let first = reserve(capacity as usize * size_of::<Receive>());
        Self { first, capacity: capacity.into(), posted: 0.into(), filled: 0.into() }.publish()
    }

    /// The two counters say whose turn it is to use it.
    pub fn entry(&self, index: u64) -> &Cell<Receive> {
        // SAFETY: `create` has reserved so many, and any bytes are one.
        unsafe { &*unit(self.first).cast::<Cell<Receive>>().add((index % self.capacity) as usize) }
    }
}

/// How a sender wakes the owner of a completion queue.
pub struct Alarm {
    pub is_armed: AtomicBool,
    /// The completion channel's pipe.
    pub descriptor: Option<i32>,
}

impl Alarm {
    pub fn ring(&self, host: &Host) {
        if self.is_armed.swap(false, SeqCst)
            && let Some(Ok(mut pipe)) = self.descriptor.map(|it| host.open_pipe(it))
        {
            pipe.write_all(&self.place().to_ne_bytes()).expect("a channel has room");
        }
    }
}
