//! Registers memory, and explains a refusal to pin it.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::{fs, io, ptr};

use super::device::Adapter;
use super::library::{Owned, check};
use super::sys;
use super::tag::Tag;
use crate::{Access, Error, Fault, Local, Region, Remote, Result};

/// A protection domain, and the adapter that it is on.
pub struct Domain {
    pub handle: Owned<sys::ibv_pd>,
    pub adapter: Adapter,
}

// SAFETY: nothing in it changes, and the library lets threads share a context and a domain.
unsafe impl Send for Domain {}
// SAFETY: as above.
unsafe impl Sync for Domain {}

impl Domain {
    pub fn new(adapter: Adapter) -> Result<Self> {
        let (library, context) = (adapter.library, adapter.context.as_ptr());
        // SAFETY: the context is open, and is dropped after the domain.
        let handle = unsafe { Owned::new(library.ibv_alloc_pd(context), library.ibv_dealloc_pd) }
            .map_err(|cause| Error::system("allocate a protection domain", cause))?;
        Ok(Self { handle, adapter })
    }

    /// Never asks for relaxed ordering, under which a later write could pass an earlier one.
    ///
    /// # Safety
    /// The memory must stay mapped, and fit for `access`, until the registration is dropped.
    pub unsafe fn register(
        &self,
        start: *mut u8,
        bytes: usize,
        access: Access,
    ) -> Result<Registration> {
        let flags = match access {
            Access::Source => 0,
            Access::Local => sys::IBV_ACCESS_LOCAL_WRITE,
            Access::Remote => sys::IBV_ACCESS_LOCAL_WRITE | self.adapter.remote_access(),
        };
        let library = self.adapter.library;
        // SAFETY: the domain is live, and the caller vouches for the memory.
        let handle = unsafe {
            let region = library.ibv_reg_mr(self.handle.as_ptr(), start.cast(), bytes, flags as _);
            Owned::new(region, library.ibv_dereg_mr)
        };
        handle
            .map(Registration)
            .map_err(|cause| pinning_error(&format!("register {bytes} bytes"), bytes, cause))
    }

    /// Ends a registration that [`Registration::into_region`] gave away.
    pub fn deregister(&self, region: Region) {
        // SAFETY: a region cannot be copied, so this is the one end of its handle.
        drop(unsafe { Owned::new(region.handle as *mut _, self.adapter.library.ibv_dereg_mr) });
    }
}

/// Memory that stays registered until this is dropped.
pub struct Registration(Owned<sys::ibv_mr>);

impl Registration {
    pub fn into_region(self) -> Region {
        let record = self.record();
        let region = Region {
            remote: Remote { address: record.addr as u64, key: record.rkey.into() },
            descriptor: record.lkey as usize,
            handle: self.0.as_ptr() as usize,
        };
        std::mem::forget(self);
        region
    }

    fn record(&self) -> &sys::ibv_mr {
        // SAFETY: the record lives, unchanged, as long as the registration.
        unsafe { &*self.0.as_ptr() }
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
    /// Drop them before `domain`.
    pub fn new(domain: &Domain, count: u16, access: Access) -> Result<Self> {
        let count = (usize::from(count) * BYTES).div_ceil(size_of::<Page>());
        let mut pages = Vec::new();
        pages.try_reserve_exact(count).map_err(|_| Error::no_memory("the adapter's buffers"))?;
        pages.resize_with(count, || Page(UnsafeCell::new([0; 4096])));
        let (start, bytes) = (pages.as_ptr().cast_mut().cast(), size_of_val(pages.as_slice()));
        // SAFETY: the pages never move, and are dropped after the registration.
        Ok(Self { registration: unsafe { domain.register(start, bytes, access) }?, pages })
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
        let descriptor = self.registration.record().lkey as usize;
        Local { start: self.start_of(buffer), bytes, descriptor }
    }

    pub fn remote(&self, buffer: u16) -> Remote {
        let key = self.registration.record().rkey.into();
        Remote { address: self.start_of(buffer) as u64, key }
    }

    pub fn segment(&self, buffer: u16) -> sys::ibv_sge {
        let lkey = self.registration.record().lkey;
        sys::ibv_sge { addr: self.start_of(buffer) as u64, length: BYTES as u32, lkey }
    }

    /// Hands `post`, a verb, the request to receive into a buffer.
    pub fn receive_into(
        &self,
        buffer: u16,
        post: impl FnOnce(*mut sys::ibv_recv_wr, *mut *mut sys::ibv_recv_wr) -> c_int,
    ) -> Result<()> {
        let mut segment = self.segment(buffer);
        let mut request = sys::ibv_recv_wr {
            wr_id: Tag::of_receive(buffer).0,
            next: ptr::null_mut(),
            sg_list: &mut segment,
            num_sge: 1,
        };
        check(post(&mut request, &mut ptr::null_mut()))
            .map_err(|cause| Error::system("post a receive buffer", cause))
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
