//! `fi_getinfo`, and the other functions that need no object.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use crate::provider::Provider;
use crate::sys::*;
use crate::{is_set, number};

pub const FI_LOCAL_COMM: u64 = 1 << 51;
const FI_PROGRESS_AUTO: u32 = 1;

/// libfabric reads its settings once, in the first `fi_getinfo`.
pub fn is_fork_safe() -> bool {
    static SETTING: OnceLock<bool> = OnceLock::new();
    *SETTING.get_or_init(|| is_set("FI_EFA_FORK_SAFE", "1"))
}

pub unsafe fn text(string: *const c_char) -> String {
    CStr::from_ptr(string).to_string_lossy().into_owned()
}

unsafe fn copy(text: &str) -> *mut c_char {
    libc::strdup(CString::new(text).unwrap().as_ptr())
}

unsafe fn can_meet(provider: &Provider, hints: &fi_info) -> bool {
    let atomics = if provider.has_atomics { FI_ATOMIC } else { 0 };
    let (name, domain) = ((*hints.fabric_attr).prov_name, *hints.domain_attr);
    let order = (*hints.tx_attr).msg_order | (*hints.rx_attr).msg_order;
    (name.is_null() || provider.answers_to(&text(name)))
        && hints.caps & !(FI_MSG | FI_RMA | FI_LOCAL_COMM | FI_REMOTE_COMM | atomics) == 0
        && (*hints.ep_attr).type_ == FI_EP_RDM
        && provider.mode & !hints.mode == 0
        && provider.mr_mode & !domain.mr_mode == 0
        && domain.data_progress != FI_PROGRESS_AUTO
        // `opx` takes no notice of this hint, and keeps sends in order without saying so.
        && order & !(provider.msg_order | FI_ORDER_SAS) == 0
}

unsafe fn describe(
    provider: &Provider,
    device: u64,
    version: u32,
    hints: &fi_info,
) -> *mut fi_info {
    let info = &mut *strict_dupinfo(null());
    let names_reach = hints.caps & FI_REMOTE_COMM != 0;
    info.caps = hints.caps | if names_reach { 0 } else { FI_LOCAL_COMM | FI_REMOTE_COMM };
    info.mode = provider.mode;
    let (fabric, domain) = (&mut *info.fabric_attr, &mut *info.domain_attr);
    (fabric.prov_name, fabric.api_version) = (copy(provider.name), version);
    domain.name = copy(&provider.domain.join(&device.to_string()));
    (domain.mr_mode, domain.mr_key_size) = (provider.mr_mode, provider.key_bytes);
    domain.data_progress = FI_PROGRESS_MANUAL;
    let (transmit, receive) = (&mut *info.tx_attr, &mut *info.rx_attr);
    // Sends keep their order only where that was asked for.
    let order = |asked| provider.msg_order & (asked | !FI_ORDER_SAS);
    transmit.msg_order = order((*hints.tx_attr).msg_order);
    receive.msg_order = order((*hints.rx_attr).msg_order);
    (transmit.size, receive.size) = (provider.queue_size, provider.queue_size);
    (transmit.inject_size, transmit.iov_limit) = (provider.inject_bytes, 1);
    transmit.op_flags = (*hints.tx_attr).op_flags;
    let endpoint = &mut *info.ep_attr;
    (endpoint.protocol, endpoint.max_msg_size) = (provider.protocol, u32::MAX as usize);
    if provider.msg_order != FI_ORDER_SAS {
        (endpoint.max_order_raw_size, endpoint.max_order_war_size) = (4096, 4096);
        endpoint.max_order_waw_size = 4096;
    }
    info
}

/// `fi_getinfo`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn strict_getinfo(
    version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const fi_info,
    out: *mut *mut fi_info,
) -> c_int {
    let has_only_hints = !hints.is_null() && node.is_null() && service.is_null() && flags == 0;
    require!(has_only_hints, "the stand-in answers only to hints");
    if version > strict_version() {
        return -libc::ENOSYS;
    }
    is_fork_safe();
    let mut providers = Provider::all();
    providers.retain(|provider| can_meet(provider, &*hints));
    if let Some(efa) = providers.iter().find(|provider| provider.name == "efa") {
        // Whoever takes the first without looking gets the wrong one.
        providers.insert(0, Provider { name: "efa;ofi_rxd", domain: ["strict", "-dgrm"], ..*efa });
    }
    *out = null_mut();
    for provider in providers.iter().rev() {
        for device in (0..number("STRICT_FABRIC_NICS").unwrap_or(1)).rev() {
            let info = describe(provider, device, version, &*hints);
            (*info).next = out.replace(info);
        }
    }
    if (*out).is_null() { -libc::ENODATA } else { 0 }
}

/// `fi_dupinfo`, as far as `fi_allocinfo` needs it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn strict_dupinfo(original: *const fi_info) -> *mut fi_info {
    unsafe fn zeroed<T>() -> *mut T {
        libc::calloc(1, size_of::<T>()).cast()
    }
    require!(original.is_null(), "the stand-in copies no fi_info");
    let info = &mut *zeroed::<fi_info>();
    (info.tx_attr, info.rx_attr, info.ep_attr) = (zeroed(), zeroed(), zeroed());
    (info.domain_attr, info.fabric_attr) = (zeroed(), zeroed());
    info
}

/// `fi_freeinfo`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn strict_freeinfo(mut list: *mut fi_info) {
    while let Some(&info) = list.as_ref() {
        libc::free((*info.domain_attr).name.cast());
        libc::free((*info.fabric_attr).prov_name.cast());
        libc::free(info.tx_attr.cast());
        libc::free(info.rx_attr.cast());
        libc::free(info.ep_attr.cast());
        libc::free(info.domain_attr.cast());
        libc::free(info.fabric_attr.cast());
        libc::free(list.cast());
        list = info.next;
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn strict_strerror(code: c_int) -> *const c_char {
    libc::strerror(code)
}

#[unsafe(no_mangle)]
extern "C" fn strict_version() -> u32 {
    if number("STRICT_FABRIC_VERSION") == Some(2) { 2 << 16 } else { 1 << 16 | 18 }
}
