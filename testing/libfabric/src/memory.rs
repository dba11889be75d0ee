//! Registration: descriptors, keys, binding to an endpoint, and memory that stays mapped.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::domain::{Handle, State, enter};
use crate::objects::{fid, open_in};
use crate::port::Exposed;
use crate::sys::*;

const FI_KEY_NOTAVAIL: u64 = u64::MAX;
/// The upper bits of each key that the provider chooses.
pub const KEY_MARK: u64 = 0xfab << 48;

pub struct Region {
    place: Exposed,
    pub is_bound: bool,
    is_enabled: bool,
}

unsafe fn is_mapped(start: usize, bytes: usize) -> bool {
    let into_page = start % libc::sysconf(libc::_SC_PAGESIZE) as usize;
    libc::msync((start - into_page) as _, into_page + bytes, libc::MS_ASYNC) == 0
}

pub unsafe extern "C" fn register(
    domain: *mut fid,
    start: *const c_void,
    bytes: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    flags: u64,
    out: *mut *mut fid_mr,
    _: *mut c_void,
) -> c_int {
    // No descriptor is given out twice, so a stale one or another domain's cannot pass.
    static DESCRIPTORS: AtomicUsize = AtomicUsize::new(1);
    let (domain, start) = (domain.cast::<fid_domain>(), start as usize);
    require!(
        bytes > 0 && offset == 0 && flags == 0,
        "registered no bytes, or with an offset or flags"
    );
    if !is_mapped(start, bytes) {
        return -libc::EFAULT;
    }
    enter(domain, |state| {
        let (provider, descriptor) = (state.provider, DESCRIPTORS.fetch_add(1, Ordering::Relaxed));
        let mut key = KEY_MARK | descriptor as u64;
        if !provider.demands(FI_MR_PROV_KEY) {
            key = requested_key;
            require!(key <= u64::MAX >> (64 - 8 * provider.key_bytes), "a key is too long");
            if state.regions.values().any(|region| region.place.key == key) {
                return -FI_ENOKEY;
            }
        }
        let base = if provider.demands(FI_MR_VIRT_ADDR) { start as u64 } else { 0 };
        let place = Exposed { key, base, start, bytes, access };
        state.regions.insert(descriptor, Region { place, is_bound: false, is_enabled: false });
        let fid = fid(methods!(fi_ops { close: close, bind: bind, control: enable }));
        let mut region = fid_mr { fid, mem_desc: descriptor as _, key: FI_KEY_NOTAVAIL };
        if !provider.demands(FI_MR_ENDPOINT) {
            state.enable(&mut region);
        }
        open_in(domain, region, out)
    })
}

unsafe extern "C" fn bind(region: *mut fid, _endpoint: *mut fid, _: u64) -> c_int {
    let region = region.cast::<fid_mr>();
    enter(region, |state| {
        require!(state.provider.demands(FI_MR_ENDPOINT), "bound a region without FI_MR_ENDPOINT");
        require!(state.is_enabled, "bound a region to an endpoint that is not enabled");
        state.region(&*region).is_bound = true;
    });
    0
}

unsafe extern "C" fn enable(region: *mut fid, command: c_int, _: *mut c_void) -> c_int {
    let region = region.cast::<fid_mr>();
    enter(region, |state| {
        let is_bound = state.region(&*region).is_bound;
        require!(command == FI_ENABLE && is_bound, "enabled a region that is not bound");
        state.enable(&mut *region);
    });
    0
}

unsafe extern "C" fn close(region: *mut fid) -> c_int {
    let descriptor = (*region.cast::<fid_mr>()).mem_desc as usize;
    enter(region.cast::<fid_mr>(), |state| {
        let mut operations = state.operations.iter().chain(&state.receives);
        let is_in_use = operations.any(|operation| operation.descriptors.contains(&descriptor));
        // Otherwise the provider only glances at a descriptor.
        let needs_descriptors = state.provider.demands(FI_MR_LOCAL);
        require!(!(is_in_use && needs_descriptors), "closed a region that an operation is using");
        let Exposed { key, start, bytes, .. } = state.regions.remove(&descriptor).unwrap().place;
        require!(is_mapped(start, bytes), "unmapped a region before closing it");
        if let Some(port) = &state.port {
            port.locked(|contents| contents.withdraw(key));
        }
    });
    Handle::<fid_mr>::close(region)
}

impl State {
    fn region(&mut self, region: &fid_mr) -> &mut Region {
        self.regions.get_mut(&(region.mem_desc as usize)).unwrap()
    }

    fn enable(&mut self, handle: &mut fid_mr) {
        let region = self.region(handle);
        region.is_enabled = true;
        let place = region.place;
        handle.key = place.key;
        if place.access & (FI_REMOTE_READ | FI_REMOTE_WRITE) != 0 {
            let port =
                self.port.as_ref().expect("the stand-in exposes regions through an endpoint");
            port.locked(|contents| contents.expose(place));
        }
    }

    /// Checks a local buffer against its descriptor, and returns that.
    pub fn check_buffer(
        &self,
        descriptor: *mut c_void,
        start: usize,
        bytes: usize,
        access: u64,
    ) -> usize {
        if descriptor.is_null() && !self.provider.demands(FI_MR_LOCAL) {
            return 0;
        }
        let region = self.regions.get(&(descriptor as usize)).filter(|region| region.is_enabled);
        require!(region.is_some(), "a buffer lacks the descriptor of an open region");
        let place = region.unwrap().place;
        let offset = start.wrapping_sub(place.start);
        let is_inside = offset < place.bytes && bytes <= place.bytes - offset;
        require!(is_inside, "a buffer lies outside its descriptor's region");
        require!(place.access & access != 0, "a buffer's region was not registered for this use");
        descriptor as usize
    }
}
