//! Finds the machine's RDMA devices, and opens them.

use std::cmp::Reverse;
use std::ffi::CStr;
use std::fs;
use std::mem::offset_of;

use super::library::{self, Owned, check};
use super::port::Port;
use super::sys::{self, Ibverbs};
use crate::{Config, Device, Error, Fault, Result};

/// The devices that could serve with `config`, the best first. Where none could, the error says why.
pub fn devices(config: &Config) -> Result<Vec<Device>> {
    Ok(Adapter::open_all(config)?.iter().map(Adapter::describe).collect())
}

/// An open device, and the port of it that we use.
pub struct Adapter {
    pub library: &'static Ibverbs,
    pub name: String,
    /// Its place among all the machine's devices, by name. Like machines agree on it.
    pub place: u8,
    pub context: Owned<sys::ibv_context>,
    pub limits: sys::ibv_device_attr,
    pub port: Port,
    /// The less, the better: InfiniBand before RoCE, then the faster.
    pub grade: (bool, Reverse<Option<u32>>),
}

impl Adapter {
    /// Opens the device that `config` names, or else all that can satisfy it: at least one, the
    /// best first. Names break ties, so that like machines choose alike.
    pub fn open_all(config: &Config) -> Result<Vec<Self>> {
        let list = DeviceList::new()?;
        let mut devices = Vec::from_iter(list.devices());
        devices.sort_by_key(|device| name_of(device));
        let is_wanted = |device| config.device.as_ref().is_none_or(|name| *name == name_of(device));
        let (mut adapters, mut refusals) = (Vec::new(), Vec::new());
        for (place, device) in devices.iter().enumerate().filter(|(_, device)| is_wanted(device)) {
            match list.open(device, place as u8, config) {
                Ok(adapter) => adapters.push(adapter),
                Err(refusal) => refusals.push(refusal.to_string()),
            }
        }
        adapters.sort_by_key(|adapter| adapter.grade);
        match &config.device {
            _ if !adapters.is_empty() => Ok(adapters),
            Some(wanted) if refusals.is_empty() => Err(no_device(format!(
                "there is no RDMA device named {wanted}; set FARSIDE_DEVICE to one of: {}",
                Vec::from_iter(devices.into_iter().map(name_of)).join(", ")
            ))),
            _ => Err(no_device(refusals.join(". "))),
        }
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

    /// The entry points of the newer verbs, if the driver has all that we know of.
    pub fn newer_operations(&self) -> Option<&sys::verbs_context> {
        let context = self.context.as_ptr();
        // SAFETY: this mark says that the context ends a `verbs_context`. That grows at its start,
        // and `sz` tells how much of it there is.
        unsafe {
            let whole = context.wrapping_byte_sub(offset_of!(sys::verbs_context, context));
            let whole = whole.cast::<sys::verbs_context>();
            let is_extended = (*context).abi_compat.addr() == usize::MAX;
            (is_extended && (*whole).sz >= size_of::<sys::verbs_context>()).then(|| &*whole)
        }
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

    fn open(&self, device: &sys::ibv_device, place: u8, config: &Config) -> Result<Adapter> {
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
        let port = Port::choose(library, &context, limits.phys_port_cnt, config)
            .map_err(|error| Error::new(error.fault(), format!("{name}: {error}")))?;
        // As in "2.5 Gb/sec (1X SDR)".
        let rate =
            fs::read_to_string(format!("/sys/class/infiniband/{name}/ports/{}/rate", port.number));
        let rate = rate.ok().and_then(|rate| rate.split([' ', '.']).next()?.parse().ok());
        let grade = (port.is_ethernet, Reverse(rate));
        Ok(Adapter { library, name, place, context, limits, port, grade })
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
