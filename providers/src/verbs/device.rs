//! Finds the machine's RDMA devices, and chooses one.

use std::ffi::CStr;
use std::path::Path;

use super::library::{self, Owned, check};
use super::locality::{self, Candidate, Network};
use super::port::Port;
use super::sys::{self, Ibverbs};
use crate::{Config, Device, Error, Fault, Result};

/// The devices that could serve, InfiniBand first. Where none could, the error says why.
pub fn devices() -> Result<Vec<Device>> {
    let adapters = DeviceList::new()?.open_usable(&Config::default())?;
    Ok(adapters.iter().map(Adapter::describe).collect())
}

/// An open device, and the port of it that we use.
pub struct Adapter {
    pub library: &'static Ibverbs,
    pub name: String,
    pub context: Owned<sys::ibv_context>,
    pub limits: sys::ibv_device_attr,
    pub port: Port,
    /// Whether this machine has other RDMA devices, usable or not.
    pub has_siblings: bool,
}

impl Adapter {
    /// Opens the device that `config` names, or else the nearest of the best.
    pub fn choose(config: &Config) -> Result<Self> {
        let list = DeviceList::new()?;
        let Some(wanted) = &config.device else {
            let mut adapters = list.open_usable(config)?;
            let candidates: Vec<_> = adapters.iter().map(Self::as_candidate).collect();
            let cpus = crate::allowed_cpus();
            let place = locality::choose(Path::new("/sys"), &candidates, &cpus, config.local_rank);
            return Ok(adapters.swap_remove(place));
        };
        let Some(device) = list.devices().find(|device| name_of(device) == *wanted) else {
            let names = list.devices().map(name_of).collect::<Vec<_>>().join(", ");
            return Err(no_device(format!(
                "there is no RDMA device named {wanted}; set FARSIDE_DEVICE to one of: {names}"
            )));
        };
        list.open(device, config)
    }

    pub fn is_softroce(&self) -> bool {
        self.limits.vendor_id == 0xff_ffff
    }

    /// What the adapter claims.
    pub fn has_atomics(&self) -> bool {
        matches!(self.limits.atomic_cap, sys::IBV_ATOMIC_HCA | sys::IBV_ATOMIC_GLOB)
    }

    /// Everything that a peer may do here.
    pub fn remote_access(&self) -> sys::ibv_access_flags {
        let atomics = if self.has_atomics() { sys::IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        sys::IBV_ACCESS_REMOTE_WRITE | sys::IBV_ACCESS_REMOTE_READ | atomics
    }

    /// The driver's entry points, through which the header's inline functions go.
    pub fn operations(&self) -> sys::ibv_context_ops {
        // SAFETY: the context is open, and its table never changes.
        unsafe { (*self.context.as_ptr()).ops }
    }

    fn as_candidate(&self) -> Candidate<'_> {
        let subnet = (self.port.gid.address.to_bits() >> 64) as u64;
        let network =
            if self.port.is_ethernet { Network::Ethernet } else { Network::InfiniBand { subnet } };
        Candidate { device: &self.name, port: self.port.number, network }
    }

    fn describe(&self) -> Device {
        let atomics = if self.has_atomics() { "atomics" } else { "no atomics" };
        Device { name: self.name.clone(), details: format!("{}, {atomics}", self.port) }
    }
}

/// The library's list of devices. It is not empty.
struct DeviceList {
    library: &'static Ibverbs,
    first: *mut *mut sys::ibv_device,
    count: usize,
}

impl DeviceList {
    fn new() -> Result<Self> {
        let library = library::load()?;
        let mut count = 0;
        // SAFETY: `count` is writable.
        let first = unsafe { library.ibv_get_device_list(&mut count) };
        // Null means a kernel without RDMA support.
        let list = (!first.is_null()).then(|| Self { library, first, count: count as usize });
        list.filter(|list| list.count > 0).ok_or_else(|| {
            no_device(
                "this machine has no RDMA device; if it has an adapter, load its kernel module \
                 and ib_uverbs, and install its driver (Debian: ibverbs-providers)",
            )
        })
    }

    fn devices(&self) -> impl Iterator<Item = &sys::ibv_device> {
        // SAFETY: the list holds `count` devices, which live until it is freed.
        (0..self.count).map(|index| unsafe { &**self.first.add(index) })
    }

    /// Opens every device that can satisfy `config`: at least one, InfiniBand before RoCE. Names
    /// break ties, so that like machines choose alike.
    fn open_usable(&self, config: &Config) -> Result<Vec<Adapter>> {
        let (mut adapters, mut refusals) = (Vec::new(), Vec::new());
        for device in self.devices() {
            match self.open(device, config) {
                Ok(adapter) => adapters.push(adapter),
                Err(refusal) => refusals.push(refusal.to_string()),
            }
        }
        if adapters.is_empty() {
            return Err(no_device(refusals.join(". ")));
        }
        adapters.sort_by_key(|adapter| (adapter.port.is_ethernet, adapter.name.clone()));
        Ok(adapters)
    }

    fn open(&self, device: &sys::ibv_device, config: &Config) -> Result<Adapter> {
        let (library, name) = (self.library, name_of(device));
        if device.transport_type != sys::IBV_TRANSPORT_IB {
            return Err(no_device(format!(
                "{name} is neither InfiniBand nor RoCE; choose another FARSIDE_PROVIDER"
            )));
        }
        let device = std::ptr::from_ref(device).cast_mut();
        // SAFETY: the device is listed, and a context outlives the list.
        let context =
            unsafe { Owned::new(library.ibv_open_device(device), library.ibv_close_device) }
                .map_err(|cause| {
                    let cure = "check your access to /dev/infiniband";
                    no_device(format!("cannot open {name}: {cause}; {cure}"))
                })?;
        let mut limits = sys::ibv_device_attr::default();
        // SAFETY: the context is open, and `limits` is writable.
        check(unsafe { library.ibv_query_device(context.as_ptr(), &mut limits) })
            .map_err(|cause| Error::system(&format!("query {name}"), cause))?;
        if limits.max_srq == 0 {
            return Err(no_device(format!(
                "{name} has no shared receive queues; choose another FARSIDE_PROVIDER"
            )));
        }
        let port = Port::choose(library, &context, limits.phys_port_cnt, config)
            .map_err(|error| Error::new(error.fault(), format!("{name}: {error}")))?;
        Ok(Adapter { library, name, context, limits, port, has_siblings: self.count > 1 })
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: the list is ours, and no borrow of its devices is left.
        unsafe { self.library.ibv_free_device_list(self.first) };
    }
}

fn name_of(device: &sys::ibv_device) -> String {
    // SAFETY: the library ends the name with a zero.
    unsafe { CStr::from_ptr(device.name.as_ptr()) }.to_string_lossy().into_owned()
}

pub fn no_device(message: impl Into<String>) -> Error {
    Error::new(Fault::NoDevice, message)
}
