//! Registers memory, and explains a refusal to pin it.
//!
//! A key or a descriptor holds one 32-bit key for each rail, the first rail's in its low half.

use std::cell::UnsafeCell;
use std::{fs, io};

use super::device::Adapter;
use super::events::AsyncEvents;
use super::library::Owned;
use super::sys;
use crate::{Access, Error, Fault, Local, Region, Remote, Result};

pub const RAILS_MAX: usize = 2;

/// One rail's part of a key or a descriptor.
#[inline(always)]
pub fn key_on(rail: u8, keys: u64) -> u32 {
    (keys >> (32 * rail)) as u32
}

/// A protection domain, and the adapter that it is on.
pub struct Domain {
    pub handle: Owned<sys::ibv_pd>,
    pub adapter: Adapter,
    pub events: AsyncEvents,
}

// SAFETY: only atomics in it change, and the library lets threads share a context and a domain.
unsafe impl Send for Domain {}
// SAFETY: as above.
unsafe impl Sync for Domain {}

impl Domain {
    pub fn new(adapter: Adapter) -> Result<Self> {
        let (library, context) = (adapter.library, adapter.context.as_ptr());
        // SAFETY: the context is open, and is dropped after the domain.
        let handle = unsafe { Owned::new(library.ibv_alloc_pd(context), library.ibv_dealloc_pd) }
            .map_err(|cause| Error::system("allocate a protection domain", cause))?;
        Ok(Self { handle, events: AsyncEvents::new(&adapter)?, adapter })
    }

    /// # Safety
    /// As for [`Registration::new`].
    unsafe fn register(
        &self,
        start: *mut u8,
        bytes: usize,
        access: Access,
    ) -> Result<Owned<sys::ibv_mr>> {
        // Relaxed PCIe ordering is safe where a completion here announces the data. A peer's
        // completion does not: its next write could overtake one that it has flushed.
        let flags = match access {
            Access::Source => sys::IBV_ACCESS_RELAXED_ORDERING,
            Access::Local => sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_RELAXED_ORDERING,
            Access::Remote => sys::IBV_ACCESS_LOCAL_WRITE | self.adapter.remote_access(),
        };
        let (library, domain) = (self.adapter.library, self.handle.as_ptr());
        // SAFETY: the domain is live, and the caller vouches for the memory.
        unsafe {
            let region = library.ibv_reg_mr_iova2(domain, start.cast(), bytes, start as u64, flags);
            Owned::new(region, library.ibv_dereg_mr)
        }
        .map_err(|cause| pinning_error(&format!("register {bytes} bytes"), bytes, cause))
    }
}

/// Memory that stays registered until this is dropped.
pub struct Registration {
    regions: [Option<Owned<sys::ibv_mr>>; RAILS_MAX],
    remote: Remote,
    descriptor: usize,
}

impl Registration {
    /// # Safety
    /// The memory must stay mapped, and fit for `access`, until the registration is dropped, which
    /// must be before `rails` are.
    pub unsafe fn new(
        rails: &[Domain],
        start: *mut u8,
        bytes: usize,
        access: Access,
    ) -> Result<Self> {
        let remote = Remote { address: start as u64, key: 0 };
        let mut all = Self { regions: Default::default(), remote, descriptor: 0 };
        for (rail, domain) in rails.iter().enumerate() {
            // SAFETY: the same contract. The record lives as long as the region.
            let record = unsafe {
                *all.regions[rail].insert(domain.register(start, bytes, access)?).as_ptr()
            };
            all.remote.key |= u64::from(record.rkey) << (32 * rail);
            all.descriptor |= (record.lkey as usize) << (32 * rail);
        }
        Ok(all)
    }

    pub fn into_region(self) -> Region {
        let Self { remote, descriptor, .. } = self;
        Region { remote, descriptor, handle: Box::into_raw(Box::new(self)) as usize }
    }

    /// Ends a registration that [`Self::into_region`] gave away.
    pub fn end(region: Region) {
        // SAFETY: a region cannot be copied, so this is the one end of its handle.
        drop(unsafe { Box::from_raw(region.handle as *mut Self) });
    }
}

/// Whole pages, since on old kernels a fork's child loses every page that is registered.
#[repr(align(4096))]
struct Page(#[allow(dead_code, reason = "reached by pointer")] UnsafeCell<[u8; 4096]>);

/// Numbered buffers of `BYTES` each, in registered memory.
pub struct Buffers<const BYTES: usize> {
    registration: Registration,
    pages: Vec<Page>,
}

impl<const BYTES: usize> Buffers<BYTES> {
    /// Drop them before `rails`.
    pub fn new(rails: &[Domain], count: u16, access: Access) -> Result<Self> {
        let count = (usize::from(count) * BYTES).div_ceil(size_of::<Page>());
        let mut pages = Vec::new();
        pages.try_reserve_exact(count).map_err(|_| Error::no_memory("the adapter's buffers"))?;
        pages.resize_with(count, || Page(UnsafeCell::new([0; 4096])));
        let (start, bytes) = (pages.as_ptr().cast_mut().cast(), size_of_val(pages.as_slice()));
        // SAFETY: the pages never move, and are dropped after the registration.
        Ok(Self { registration: unsafe { Registration::new(rails, start, bytes, access) }?, pages })
    }

    pub fn start_of(&self, buffer: u16) -> *mut u8 {
        let offset = usize::from(buffer) * BYTES;
        debug_assert!(offset + BYTES <= size_of_val(self.pages.as_slice()));
        self.pages.as_ptr().cast::<u8>().cast_mut().wrapping_add(offset)
    }

    /// Copies `contents` to the start of a buffer.
    ///
    /// # Safety
    /// The buffer must exist, and the adapter must not be using it.
    pub unsafe fn fill(&self, buffer: u16, contents: &[u8]) {
        assert!(contents.len() <= BYTES, "{} bytes overflow a buffer", contents.len());
        // SAFETY: they fit, and the caller vouches for the buffer.
        unsafe { self.start_of(buffer).copy_from_nonoverlapping(contents.as_ptr(), contents.len()) }
    }

    pub fn local(&self, buffer: u16, bytes: usize) -> Local {
        Local { start: self.start_of(buffer), bytes, descriptor: self.registration.descriptor }
    }

    pub fn remote(&self, buffer: u16) -> Remote {
        self.registration.remote.plus(usize::from(buffer) * BYTES)
    }

    /// A whole buffer, on the first of the rails that it is registered with.
    pub fn segment(&self, buffer: u16) -> sys::ibv_sge {
        let lkey = key_on(0, self.registration.descriptor as u64);
        sys::ibv_sge { addr: self.start_of(buffer) as u64, length: BYTES as u32, lkey }
    }
}

/// The failure of an `action` that would have pinned about `bytes` more. The kernel reports the
/// locked-memory limit as it does any other shortage, so only arithmetic tells them apart.
#[cold]
pub fn pinning_error(action: &str, bytes: usize, cause: io::Error) -> Error {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is writable, and the other call takes no pointer.
    let page_bytes = unsafe {
        libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit);
        libc::sysconf(libc::_SC_PAGESIZE) as u64
    };
    let limit_kib = limit.rlim_cur / 1024;
    // An unaligned range touches one page more.
    let need_kib = pinned_kib() + ((bytes as u64).div_ceil(page_bytes) + 1) * (page_bytes / 1024);
    let refused = matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EPERM | libc::EAGAIN));
    if !refused || need_kib <= limit_kib {
        return Error::system(action, cause);
    }
    let message = format!(
        "cannot {action}: this process needs about {need_kib} KiB of locked memory, but its limit \
         is {limit_kib} KiB; raise it with `ulimit -l unlimited`, or memlock in \
         /etc/security/limits.conf"
    );
    Error::new(Fault::LockedMemory, message)
}

/// What this process has pinned so far, or zero if the kernel does not say.
fn pinned_kib() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmPin:"));
    line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok()).unwrap_or(0)
}
