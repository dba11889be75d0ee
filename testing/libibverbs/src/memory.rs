//! Protection domains, thread domains and registered regions.

use std::ffi::{c_int, c_void};
use std::io::PipeReader;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;

use crate::devices::Device;
use crate::machine::state;
use crate::network::{Domain, Record, Region};
use crate::sys::*;
use crate::{fail, pinning, require};

/// Set in a remote key, so that it cannot pass for a local one.
pub const REMOTE_KEY: u32 = 1 << 30;
/// Each takes a descriptor from the program. Further regions go unwatched.
const WATCHED_REGIONS_MAX: usize = 200;

#[derive(Clone, Copy)]
pub struct ProtectionDomain {
    pub context: usize,
    pub device: &'static Device,
    /// A parent domain shares that of the domain that it extends.
    pub identity: Domain,
    pub thread_domain: Option<usize>,
    /// Whether regions kept it from being freed. It then ends with its device.
    pub is_abandoned: bool,
}

pub struct Registration {
    _public: Box<ibv_mr>,
    domain: usize,
    region: &'static Region,
    pipe: Option<PipeReader>,
}

impl Region {
    /// The live region of `domain` with that local key, if it allows such an access.
    pub fn allowing(domain: Domain, segment: ibv_sge, access: u32) -> Option<&'static Self> {
        Self::find(segment.lkey).filter(|region| {
            let offset = segment.addr.wrapping_sub(region.start);
            region.is_live.load(SeqCst)
                && region.domain == domain
                && region.access & access == access
                && offset <= region.bytes
                && u64::from(segment.length) <= region.bytes - offset
        })
    }

    /// The region of a buffer of this process's.
    pub fn local(domain: Domain, segment: ibv_sge, access: u32) -> &'static Self {
        Self::allowing(domain, segment, access).unwrap_or_else(|| {
            let ibv_sge { addr, length, lkey } = segment;
            let purpose = if access == 0 { "reading" } else { "writing" };
            crate::refuse(format!(
                "{length} bytes at {addr:#x} are not registered for {purpose} with key {lkey:#x} \
                 in this domain, or no longer"
            ))
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    let (mut state, context) = (state(), context.addr());
    let device = state.contexts.get(context).device;
    let identity = Domain { adapter: device.adapter.place(), number: 0 };
    let handle: *mut ibv_pd = state.domains.add(ProtectionDomain {
        context,
        device,
        identity,
        thread_domain: None,
        is_abandoned: false,
    });
    state.domains.get(handle.addr()).identity.number = handle.addr();
    handle
}

pub unsafe extern "C" fn alloc_parent_domain(
    context: *mut ibv_context,
    request: *mut ibv_parent_domain_init_attr,
) -> *mut ibv_pd {
    // SAFETY: the caller vouches for the request.
    let (mut state, request) = (state(), unsafe { &*request });
    let inner = *state.domains.get(request.pd.addr());
    require!(
        inner.context == context.addr()
            && state.thread_domains.get(request.td.addr()).context == context,
        "a parent domain joins objects of different devices"
    );
    state.domains.add(ProtectionDomain { thread_domain: Some(request.td.addr()), ..inner })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dealloc_pd(domain: *mut ibv_pd) -> c_int {
    let (mut state, handle) = (state(), domain.addr());
    state.domains.get(handle).is_abandoned = true;
    if state.registrations.any(|it| it.domain == handle) {
        return libc::EBUSY;
    }
    state.domains.remove(handle);
    require!(
        !state.pairs.any(|it| it.domain == handle)
            && !state.receive_queues.any(|it| it.identity.number == handle)
            && !state.address_handles.any(|it| it.domain == handle)
            && !state.domains.any(|it| it.identity.number == handle),
        "a protection domain is freed before what was made in it"
    );
    0
}

pub extern "C" fn alloc_td(context: *mut ibv_context, _: *mut ibv_td_init_attr) -> *mut ibv_td {
    let mut domain = Box::new(ibv_td { context });
    let handle = ptr::from_mut(&mut *domain);
    state().thread_domains.0.insert(handle.addr(), domain);
    handle
}

pub extern "C" fn dealloc_td(domain: *mut ibv_td) -> c_int {
    let mut state = state();
    state.thread_domains.remove(domain.addr());
    let is_used = state.domains.any(|it| it.thread_domain == Some(domain.addr()));
    require!(!is_used, "a thread domain is freed before its parent domain");
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr_iova2(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    start: u64,
    access: u32,
) -> *mut ibv_mr {
    require!(length > 0 && start == addr as u64, "a region is empty, or has a second address");
    let must_be_writable = access & IBV_ACCESS_LOCAL_WRITE != 0;
    require!(
        must_be_writable || access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) == 0,
        "remote writes and atomics need IBV_ACCESS_LOCAL_WRITE"
    );
    // SAFETY: neither call changes anything. The second fails if a page is not mapped.
    let is_mapped = unsafe {
        let offset = addr.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        libc::msync(addr.wrapping_byte_sub(offset), length + offset, libc::MS_ASYNC) == 0
    };
    let bytes = length as u64;
    let is_writable = is_mapped && pinning::touch(start, bytes);
    if !is_mapped || must_be_writable && !is_writable {
        return fail(libc::EFAULT);
    }

    let mut state = state();
    let domain = *state.domains.get(pd.addr());
    let watched = state.registrations.0.values().filter(|it| it.pipe.is_some()).count();
    let machine = &mut state.machines[domain.device.machine];
    machine.counts.registrations += 1;
    machine.counts.relaxed_registrations += u64::from(access & IBV_ACCESS_RELAXED_ORDERING != 0);
    let is_watched = machine.settings.pinned && watched < WATCHED_REGIONS_MAX;
    let Ok(held) = is_watched.then(|| pinning::hold(machine.host, start, bytes)).transpose() else {
        return fail(libc::ENOMEM);
    };
    let (samples, pipe) = held.unzip();
    let is_live = true.into();
    let region =
        Region { domain: domain.identity, start, bytes, access, is_live, samples }.publish();
    let (context, lkey) = (domain.context as _, region.place());
    let rkey = lkey | REMOTE_KEY;
    let mut public = Box::new(ibv_mr { context, pd, addr, length, handle: 0, lkey, rkey });
    let handle = ptr::from_mut(&mut *public);
    let registration = Registration { _public: public, domain: pd.addr(), region, pipe };
    state.registrations.0.insert(handle.addr(), registration);
    handle
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dereg_mr(region: *mut ibv_mr) -> c_int {
    let mut state = state();
    let registration = state.registrations.remove(region.addr());
    let _guard = state.domains.get(registration.domain).device.adapter.settle();
    registration.region.is_live.store(false, SeqCst);
    0
}
