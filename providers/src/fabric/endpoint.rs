//! Opens and closes an endpoint, with the objects that it needs and the memory it registers.

use std::collections::HashMap;
use std::ffi::c_int;
use std::mem;
use std::net::IpAddr;
use std::os::fd::RawFd;
use std::ptr::null_mut;

use super::efa::ErrorQueue;
use super::info::{Attributes, InfoList};
use super::library::Library;
use super::object::{Object, call};
use super::sys::*;
use super::{failure, sockets};
use crate::{ADDRESS_BYTES_MAX, Access, Config, Error, Region, Remote, Result, Sleep};

/// The flag by which rxm bypasses the registration cache of `verbs`: `OFI_MR_NOCACHE`, from 1.17 to
/// 2.6. A cached key outlives its region, and rxm refuses a second region with the same one.
const UNCACHED: u64 = 1 << 60;

/// What an address vector is sized for at first. Providers set memory aside by it, and grow beyond.
const PEERS_EXPECTED: usize = 256;

/// An endpoint's one completion queue.
#[derive(Clone, Copy, Debug)]
pub struct QueueShape {
    /// The most completions that can be due at once.
    pub entries: usize,
    /// Whether to ask for a descriptor to sleep on, where the provider has one that serves.
    pub sleeps: bool,
}

/// An enabled reliable-datagram endpoint, whose completions are `fi_cq_msg_entry`.
pub struct Endpoint {
    // Fields close in this order: each before those that it depends on.
    endpoint: Option<Object<fid_ep>>,
    regions: HashMap<usize, Object<fid_mr>>,
    addresses: Object<fid_av>,
    queue: Object<fid_cq>,
    pub(super) errors: Option<ErrorQueue>,
    domain: Object<fid_domain>,
    fabric: Object<fid_fabric>,
    descriptor: Option<RawFd>,
    address: Vec<u8>,
    pub(super) device: String,
    pub(super) device_name: String,
    pub(super) ip_address: Option<IpAddr>,
    pub(super) attributes: Attributes,
}

// SAFETY: libfabric's objects belong to no thread. FI_THREAD_DOMAIN only forbids concurrent
// calls, and `Endpoint` is not `Sync`.
unsafe impl Send for Endpoint {}

impl Endpoint {
    /// Opens libfabric's `provider` on the device that `config` implies.
    pub fn open(provider: &str, config: &Config, shape: QueueShape) -> Result<Self> {
        let library = Library::get()?;
        let offers = InfoList::query(provider)?;
        let offer = offers.choose(config)?;
        let (info, attributes) = (offer.as_ptr(), offer.attributes());
        let place = &format!("`{}` on {}", offer.provider(), offer.device());
        tracing::debug!(library = library.release(), ?attributes, "opening {place}");
        let shape = QueueShape { sleeps: shape.sleeps && attributes.wakes_sleepers, ..shape };
        let failed = |step| move |code| attributes.failure(&format!("{step} of {place}"), code);

        // SAFETY: each call gets open objects and valid attributes, and opens what it says. All
        // zeroes are the attributes' defaults.
        let mut this = unsafe {
            let fabric = Object::open(|out| (library.fabric)((*info).fabric_attr, out, null_mut()))
                .map_err(failed("open the fabric"))?;
            let domain =
                Object::open(|out| call!(fabric.as_ptr(), ops.domain(info, out, null_mut())))
                    .map_err(failed("open the domain"))?;
            let (queue, descriptor) =
                open_queue(&domain, shape).map_err(failed("open the completion queue"))?;
            let errors = (attributes.is_efa.then(|| ErrorQueue::open(&fabric)).transpose())
                .map_err(failed("open the event queue"))?;
            let mut table = fi_av_attr { count: config.ranks.min(PEERS_EXPECTED), ..mem::zeroed() };
            let addresses = Object::open(|out| {
                call!(domain.as_ptr(), ops.av_open(&mut table, out, null_mut()))
            })
            .map_err(failed("open the address vector"))?;
            let endpoint =
                Object::open(|out| call!(domain.as_ptr(), ops.endpoint(info, out, null_mut())))
                    .map_err(failed("open the endpoint"))?;
            Self {
                device: format!("{place}, {}", library.release()),
                device_name: offer.device(),
                ip_address: offer.ip_address(),
                endpoint: Some(endpoint),
                regions: HashMap::new(),
                addresses,
                queue,
                errors,
                domain,
                fabric,
                descriptor,
                address: Vec::new(),
                attributes,
            }
        };
        this.enable().map_err(failed("enable the endpoint"))?;
        if attributes.is_sockets && !sockets::enlarge_listener(&this.address) {
            let cure = "raise net.ipv4.tcp_rmem, and leave FI_SOCKETS_MAX_BUF_SZ unset";
            tracing::warn!("`sockets` has small receive buffers, and may stall under load; {cure}");
        }
        Ok(this)
    }

    fn enable(&mut self) -> std::result::Result<(), c_int> {
        let endpoint = self.as_ptr();
        let fid = endpoint.cast::<fid>();
        let (mut address, mut bytes) = ([0; ADDRESS_BYTES_MAX], ADDRESS_BYTES_MAX);
        // SAFETY: the objects are open, and `bytes` is the room in `address`.
        unsafe {
            check(call!(fid, ops.bind(self.addresses.fid(), 0)))?;
            check(call!(fid, ops.bind(self.queue.fid(), FI_SEND | FI_RECV)))?;
            if let Some(errors) = &self.errors {
                check(call!(fid, ops.bind(errors.fid(), 0)))?;
            }
            check(call!(fid, ops.control(FI_ENABLE, null_mut())))?;
            check(call!(endpoint, cm.getname(address.as_mut_ptr().cast(), &mut bytes)))?;
        }
        self.address = address[..bytes].to_vec();
        Ok(())
    }

    /// The endpoint, for posting.
    #[inline]
    pub fn as_ptr(&self) -> *mut fid_ep {
        self.endpoint.as_ref().expect("an aborted endpoint is not used").as_ptr()
    }

    /// The completion queue. Reading it makes progress.
    #[inline]
    pub fn queue(&self) -> *mut fid_cq {
        self.queue.as_ptr()
    }

    /// What a peer passes to [`resolve`](Self::resolve).
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// Learns a peer's address, and returns the name by which operations reach it.
    pub fn resolve(&mut self, address: &[u8]) -> Result<fi_addr_t> {
        // libfabric takes no length, so it must find a whole address however short this one is.
        let mut padded = [0u64; ADDRESS_BYTES_MAX / 8];
        let mut name = FI_ADDR_UNSPEC;
        if (1..ADDRESS_BYTES_MAX).contains(&address.len()) {
            bytemuck::bytes_of_mut(&mut padded)[..address.len()].copy_from_slice(address);
            let (table, padded) = (self.addresses.as_ptr(), padded.as_ptr().cast());
            // SAFETY: the table is open, and there is room for the one name.
            if unsafe { call!(table, ops.insert(padded, 1, &mut name, 0, null_mut())) } == 1 {
                return Ok(name);
            }
        }
        Err(Error::bad_address(address))
    }

    /// Registers memory for one-sided operations.
    ///
    /// # Safety
    /// As for [`Transport::register`](crate::Transport::register).
    pub unsafe fn register(
        &mut self,
        start: *mut u8,
        bytes: usize,
        access: Access,
    ) -> Result<Region> {
        let uses = match access {
            Access::Source => FI_WRITE,
            Access::Local => FI_WRITE | FI_READ,
            Access::Remote => FI_WRITE | FI_READ | FI_REMOTE_WRITE | FI_REMOTE_READ,
        };
        // SAFETY: the caller vouches for the memory.
        unsafe { self.register_for(uses, start, bytes) }
    }

    /// Registers memory for the `uses` that libfabric's access flags name.
    ///
    /// # Safety
    /// As for [`register`](Self::register).
    pub(super) unsafe fn register_for(
        &mut self,
        uses: u64,
        start: *mut u8,
        bytes: usize,
    ) -> Result<Region> {
        let attributes = self.attributes;
        let failed = |code| attributes.failure(&format!("register {bytes} bytes"), code);
        // An aligned word must have an aligned offset too, so the region begins at a whole word.
        let has_offsets = !attributes.virtual_addresses && uses & FI_REMOTE_WRITE != 0;
        let skew = if has_offsets { start.addr() % 8 } else { 0 };
        let (domain, buffer, bytes) =
            (self.domain.as_ptr(), start.wrapping_sub(skew).cast(), bytes + skew);
        let flags = if attributes.caches_registrations { UNCACHED } else { 0 };
        let region: Object<fid_mr> = loop {
            let key = self.request_key()?;
            // SAFETY: the domain is open, and the caller vouches for the memory.
            let opened = unsafe {
                Object::open(|out| {
                    call!(domain, mr.reg(buffer, bytes, uses, 0, key, flags, out, null_mut()))
                })
            };
            let key_is_taken = matches!(opened, Err(status) if status == -FI_ENOKEY);
            if attributes.provider_keys || !key_is_taken {
                break opened.map_err(failed)?;
            }
        };
        if attributes.regions_bind_to_endpoint {
            // SAFETY: both objects are open.
            unsafe {
                check(call!(region.fid(), ops.bind(self.as_ptr().cast(), 0))).map_err(failed)?;
                check(call!(region.fid(), ops.control(FI_ENABLE, null_mut()))).map_err(failed)?;
            }
        }
        // SAFETY: the region is open and enabled, so its key is final.
        let fid_mr { key, mem_desc, .. } = unsafe { *region.as_ptr() };
        let address = if attributes.virtual_addresses { start as u64 } else { skew as u64 };
        let handle = region.as_ptr().addr();
        self.regions.insert(handle, region);
        Ok(Region { remote: Remote { address, key }, descriptor: mem_desc as usize, handle })
    }

    /// A key that an outsider cannot guess, where the choice is ours.
    fn request_key(&self) -> Result<u64> {
        if self.attributes.provider_keys {
            return Ok(0);
        }
        Ok(crate::random::key()? >> (64 - 8 * self.attributes.key_bytes.clamp(1, 8)))
    }

    pub(super) fn deregister(&mut self, region: Region) {
        self.regions.remove(&region.handle);
    }

    /// Whether the provider can fetch-add and compare-swap a 64-bit word.
    pub(super) fn has_atomics(&self) -> bool {
        let (endpoint, mut counts) = (self.as_ptr(), [0; 2]);
        // SAFETY: the endpoint is open, and has these methods if it has atomics. The domain's
        // `query_atomic` would say the same, but `opx` leaves that entry null.
        self.attributes.atomics
            && unsafe {
                call!(endpoint, atomic.readwritevalid(FI_UINT64, FI_SUM, &mut counts[0])) == 0
                    && call!(endpoint, atomic.compwritevalid(FI_UINT64, FI_CSWAP, &mut counts[1]))
                        == 0
            }
            && !counts.contains(&0)
    }

    pub(super) fn prepare_sleep(&mut self) -> Result<Sleep> {
        let Some(descriptor) = self.descriptor else { return Ok(Sleep::Briefly) };
        // SAFETY: both objects are open, and the queue has a wait object.
        match -unsafe { call!(self.fabric.as_ptr(), ops.trywait(&mut self.queue.fid(), 1)) } {
            0 => Ok(Sleep::Until(descriptor)),
            FI_EAGAIN => Ok(Sleep::NotNow),
            code => Err(failure::local("prepare to sleep", code)),
        }
    }

    pub(super) fn is_shut(&self) -> bool {
        self.endpoint.is_none()
    }

    /// Closes the endpoint and every region. The queue stays, and with it the descriptor.
    pub(super) fn shut(&mut self) {
        if self.attributes.regions_bind_to_endpoint {
            self.regions.clear();
        }
        // Otherwise regions go last: unfinished operations still refer to them.
        self.endpoint = None;
        self.regions.clear();
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.shut();
    }
}

impl Attributes {
    fn failure(self, action: &str, code: c_int) -> Error {
        if self.pins_memory { failure::pinning(action, code) } else { failure::local(action, code) }
    }
}

/// Opens a queue with a descriptor if one is wanted and to be had, or else without.
fn open_queue(
    domain: &Object<fid_domain>,
    shape: QueueShape,
) -> std::result::Result<(Object<fid_cq>, Option<RawFd>), c_int> {
    // SAFETY: the domain is open, and all zeroes are the attributes' defaults.
    let open = |wait_obj| unsafe {
        let (size, format) = (shape.entries, FI_CQ_FORMAT_MSG);
        let mut queue = fi_cq_attr { size, format, wait_obj, ..mem::zeroed() };
        Object::open(|out| call!(domain.as_ptr(), ops.cq_open(&mut queue, out, null_mut())))
    };
    if shape.sleeps
        && let Ok(queue) = open(FI_WAIT_FD)
    {
        let mut descriptor: RawFd = -1;
        // SAFETY: the queue is open, and its wait object is one descriptor.
        if unsafe { call!(queue.fid(), ops.control(FI_GETWAIT, (&raw mut descriptor).cast())) } == 0
        {
            return Ok((queue, Some(descriptor)));
        }
    }
    Ok((open(FI_WAIT_NONE)?, None))
}

fn check(status: c_int) -> std::result::Result<(), c_int> {
    if status == 0 { Ok(()) } else { Err(status) }
}
