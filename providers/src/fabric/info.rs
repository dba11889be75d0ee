//! Asks libfabric what a provider offers, and chooses among the offers.

use std::ffi::{CStr, CString, c_char};
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::{env, ptr};

use super::efa;
use super::library::{API_VERSION, Library};
use super::sys::*;
use crate::locality;
use crate::{Config, Device, Error, Fault, Result, allowed_cpus};

/// The providers that listen on the kernel's sockets, and so can keep to loopback.
const SOCKET_PROVIDERS: [&str; 4] = ["tcp", "sockets", "net", "udp"];

/// Lists the devices or network interfaces on which libfabric's `provider` would serve.
pub fn devices(provider: &str) -> Result<Vec<Device>> {
    let offers = InfoList::query(provider)?;
    let describe = |offer: Info| {
        let address = offer.ip_address().map(|ip| format!("{ip}, ")).unwrap_or_default();
        let details = format!("{address}{}, {}", offer.provider(), offers.library.release());
        Device { name: offer.device(), details }
    };
    Ok(offers.best_by_device().into_iter().map(describe).collect())
}

/// A list of `fi_info`, freed on drop.
pub(super) struct InfoList {
    library: &'static Library,
    first: *mut fi_info,
}

impl InfoList {
    /// What `provider` offers with atomics, or failing that, without.
    pub fn query(provider: &str) -> Result<Self> {
        let library = Library::get()?;
        let absent = |cause: &str| {
            let cure = match provider {
                efa::NAME => efa::CURE_IF_ABSENT,
                "cxi" | "opx" => {
                    "it needs its adapter and a libfabric that was built for it, such as the \
                     vendor's; see that `fi_info` lists a device"
                }
                _ => {
                    "check the name against `fi_info -l`, and that its device is up and \
                     FI_PROVIDER does not hide it"
                }
            };
            let message = format!(
                "{} offers no provider `{provider}` with reliable one-sided operations here \
                 ({cause}); {cure}",
                library.release()
            );
            Error::new(Fault::NoDevice, message)
        };
        let name = CString::new(provider).ok().filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| absent("not a name"))?;
        let ask = |version, needs| {
            Self::matching(library, &name, version, needs | FI_ATOMIC)
                .or_else(|_| Self::matching(library, &name, version, needs))
        };
        let offers = if provider == efa::NAME {
            // Asking for remote peers only keeps it from opening a shared-memory path beside
            // ours. It still reaches its own node, through the device.
            let version = library.api_version_up_to(efa::API_VERSION);
            efa::with_fork_support(|| ask(version, FI_MSG | FI_RMA | FI_REMOTE_COMM))
        } else {
            ask(API_VERSION, FI_MSG | FI_RMA)
        };
        let offers = offers.map_err(|code| absent(&library.explain(code)))?;
        if offers.best_by_device().is_empty() {
            return Err(absent("only its datagrams are on offer"));
        }
        Ok(offers)
    }

    fn matching(
        library: &'static Library,
        provider: &CStr,
        version: u32,
        capabilities: u64,
    ) -> std::result::Result<Self, i32> {
        // SAFETY: duplicating null allocates a zeroed `fi_info` and its attributes.
        let hints = Self { library, first: unsafe { (library.dupinfo)(ptr::null()) } };
        // SAFETY: the hints are ours alone, and freeing them frees the copy of the name.
        unsafe {
            let hints = hints.first.as_mut().ok_or(libc::ENOMEM)?;
            hints.caps = capabilities;
            // The last concerns vectors of several buffers, and ours have one.
            hints.mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV;
            (*hints.fabric_attr).prov_name = libc::strdup(provider.as_ptr());
            (*hints.ep_attr).type_ = FI_EP_RDM;
            // `cxi` needs this default for its atomics to reach memory. `efa` does not, and would
            // add it to the flags of every send, which would then await an answer.
            let is_efa = provider.to_bytes() == efa::NAME.as_bytes();
            (*hints.tx_attr).op_flags = if is_efa { 0 } else { FI_DELIVERY_COMPLETE };
            // The only order that we rely on. It rules out `efa-direct`, which keeps none.
            (*hints.tx_attr).msg_order = FI_ORDER_SAS;
            (*hints.rx_attr).msg_order = FI_ORDER_SAS;
            let domain = &mut *hints.domain_attr;
            domain.threading = FI_THREAD_DOMAIN;
            // Automatic progress starts a thread that would spin on the rank's only core.
            domain.data_progress = FI_PROGRESS_MANUAL;
            domain.resource_mgmt = FI_RM_ENABLED;
            domain.mr_mode =
                FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
        }
        let (any, mut first) = (ptr::null(), ptr::null_mut());
        // SAFETY: the hints are valid, and the list that comes back is ours to free.
        match unsafe { (library.getinfo)(version, any, any, 0, hints.first, &mut first) } {
            0 => Ok(Self { library, first }),
            status => Err(-status),
        }
    }

    /// The offer on the device that `config` names, or else on the nearest that reaches every rank.
    pub fn choose(&self, config: &Config) -> Result<Info<'_>> {
        let offers = self.best_by_device();
        let provider = offers[0].provider();
        let on_sockets = provider.split(';').any(|layer| SOCKET_PROVIDERS.contains(&layer));
        // All their NICs are on one network, which those of other providers need not be.
        let is_one_network =
            [FI_PROTO_CXI, FI_PROTO_EFA, FI_PROTO_OPX].contains(&offers[0].protocol());
        if config.device.is_none() && is_one_network {
            let (sysfs, cpus) = (Path::new("/sys"), allowed_cpus());
            let devices = Vec::from_iter(offers.iter().map(|offer| offer.device()));
            return Ok(offers[locality::choose(sysfs, &devices, &cpus, config.local_rank)]);
        }
        let devices = Vec::from_iter(offers.iter().map(|it| (it.device(), it.is_loopback())));
        Ok(offers[config.choose_device(&provider, &devices, on_sockets)?])
    }

    /// One offer for each device, in libfabric's order of preference but with IPv6 last: it
    /// lists link-local addresses, which other nodes cannot use.
    fn best_by_device(&self) -> Vec<Info<'_>> {
        // SAFETY: each link is null or leads to an entry that lives as long as the list.
        let follow = |link: *mut fi_info| unsafe { link.as_ref() }.map(Info);
        let mut offers: Vec<_> =
            std::iter::successors(follow(self.first), |offer| follow(offer.0.next)).collect();
        // libfabric also offers to rebuild reliability in software over EFA's datagrams.
        offers.retain(|offer| offer.provider() != "efa;ofi_rxd");
        offers.sort_by_key(|offer| offer.ip_address().is_some_and(|ip| ip.is_ipv6()));
        let mut seen = std::collections::HashSet::new();
        offers.retain(|offer| seen.insert(offer.device()));
        offers
    }
}

impl Drop for InfoList {
    fn drop(&mut self) {
        // SAFETY: the list is ours, and no `Info` outlives it.
        unsafe { (self.library.freeinfo)(self.first) }
    }
}

/// One way to open a provider on one device.
#[derive(Clone, Copy)]
pub(super) struct Info<'list>(&'list fi_info);

impl Info<'_> {
    /// For libfabric's calls, which only read it although they do not say `const`.
    pub fn as_ptr(self) -> *mut fi_info {
        ptr::from_ref(self.0).cast_mut()
    }

    /// The provider's full name, such as "tcp;ofi_rxm".
    pub fn provider(self) -> String {
        // SAFETY: an offer has all its attributes, and their names are strings or null.
        unsafe { text((*self.0.fabric_attr).prov_name) }
    }

    /// The system's name for the device or interface.
    pub fn device(self) -> String {
        // SAFETY: as in `provider`.
        let domain = unsafe { text((*self.0.domain_attr).name) };
        match domain.strip_suffix(efa::DOMAIN_SUFFIX) {
            Some(device) if self.provider() == efa::NAME => device.to_owned(),
            _ => domain,
        }
    }

    pub fn attributes(self) -> Attributes {
        // SAFETY: an offer has all its attributes.
        let (domain, endpoint, transmit, receive) =
            unsafe { (*self.0.domain_attr, *self.0.ep_attr, *self.0.tx_attr, *self.0.rx_attr) };
        let provider = self.provider();
        let demands = |bit| domain.mr_mode & bit != 0;
        Attributes {
            local_registration: demands(FI_MR_LOCAL),
            virtual_addresses: demands(FI_MR_VIRT_ADDR),
            pins_memory: demands(FI_MR_ALLOCATED),
            provider_keys: demands(FI_MR_PROV_KEY),
            regions_bind_to_endpoint: demands(FI_MR_ENDPOINT),
            key_bytes: domain.mr_key_size,
            message_bytes_max: endpoint.max_msg_size,
            posts_max: transmit.size,
            receives_max: receive.size,
            atomics: self.0.caps & FI_ATOMIC != 0,
            is_passive_target: endpoint.protocol == FI_PROTO_CXI && !cxi_counts_accesses(),
            wakes_sleepers: provider == "sockets" || provider.ends_with(";ofi_rxm"),
            is_sockets: provider == "sockets",
            caches_registrations: provider.split(';').any(|layer| layer == "verbs"),
            is_efa: provider == efa::NAME,
        }
    }

    fn protocol(self) -> u32 {
        // SAFETY: an offer has all its attributes.
        unsafe { (*self.0.ep_attr).protocol }
    }

    fn is_loopback(self) -> bool {
        self.ip_address().is_some_and(|ip| ip.is_loopback())
    }

    pub fn ip_address(self) -> Option<IpAddr> {
        let address = self.0.src_addr;
        let formats = [FI_SOCKADDR, FI_SOCKADDR_IN, FI_SOCKADDR_IN6];
        if address.is_null() || !formats.contains(&self.0.addr_format) {
            return None;
        }
        // SAFETY: in these formats the address is a `sockaddr`, whose family tells its type.
        unsafe {
            match (*address.cast::<libc::sockaddr>()).sa_family.into() {
                libc::AF_INET => {
                    let word = (*address.cast::<libc::sockaddr_in>()).sin_addr.s_addr;
                    Some(Ipv4Addr::from(word.to_ne_bytes()).into())
                }
                libc::AF_INET6 => {
                    Some((*address.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr.into())
                }
                _ => None,
            }
        }
    }
}

/// What an offer demands and allows.
#[derive(Clone, Copy, Debug)]
pub(super) struct Attributes {
    pub local_registration: bool,
    pub virtual_addresses: bool,
    pub pins_memory: bool,
    pub provider_keys: bool,
    pub regions_bind_to_endpoint: bool,
    pub key_bytes: usize,
    pub message_bytes_max: usize,
    pub posts_max: usize,
    pub receives_max: usize,
    pub atomics: bool,
    /// Whether the adapter performs writes, reads and atomics with no poll at their target.
    pub is_passive_target: bool,
    /// Whether a wait descriptor announces all work. That of `psm3` announces only what a poll has
    /// already found, and those of `efa` and rxd miss the time to send a packet again.
    pub wakes_sleepers: bool,
    /// See [`sockets`](super::sockets).
    pub is_sockets: bool,
    /// Whether a region inside another would get the other's key, unless we bypass the cache.
    pub caches_registrations: bool,
    /// See [`efa`].
    pub is_efa: bool,
}

/// Whether `cxi` records each access at its target, which must then poll to make room for more.
fn cxi_counts_accesses() -> bool {
    let is_off = |value: String| ["0", "false", "no", "off"].contains(&&*value.to_lowercase());
    !env::var("FI_CXI_MR_MATCH_EVENTS").ok().is_none_or(is_off)
}

/// # Safety
/// `string` must be null or a C string.
unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}
