//! Opens, binds and closes the fabric, the domain, the queues and the endpoint.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use crate::domain::{Domain, Handle, Peer, enter};
use crate::port::{Address, Port};
use crate::provider::Wait;
use crate::sys::*;
use crate::{memory, post, progress};

/// Any number that tells event queues from other objects.
const EVENT_QUEUE: usize = 1;
/// From 1.18's `rdma/fi_ext.h`.
const EFA_EMULATED_WRITE: c_int = -(0xefa << 16) + 2;

type Failure = Arc<Mutex<Option<c_int>>>;

pub fn fid(ops: *mut fi_ops) -> fid {
    fid { fclass: 0, context: null_mut(), ops }
}

/// `fi_fabric`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn strict_fabric(
    wanted: *mut fi_fabric_attr,
    out: *mut *mut fid_fabric,
    _: *mut c_void,
) -> c_int {
    let ops = match &*crate::info::text((*wanted).prov_name) {
        "efa" => methods!(fi_ops_fabric { domain: open_domain, eq_open: open_events }),
        "psm3" => methods!(fi_ops_fabric { domain: open_domain, trywait: try_wait }),
        _ => methods!(fi_ops_fabric { domain: open_domain }),
    };
    let fid = fid(methods!(fi_ops { close: Handle::<fid_fabric, ()>::close }));
    Handle::open(fid_fabric { fid, ops, api_version: (*wanted).api_version }, (), out)
}

unsafe extern "C" fn try_wait(_: *mut fid_fabric, _: *mut *mut fid, _: c_int) -> c_int {
    0
}

unsafe extern "C" fn open_events(
    _: *mut fid_fabric,
    _: *mut fi_eq_attr,
    out: *mut *mut fid_eq,
    _: *mut c_void,
) -> c_int {
    unsafe extern "C" fn readerr(queue: *mut fid_eq, entry: *mut fi_eq_err_entry, _: u64) -> isize {
        let failure = Handle::<_, Failure>::private(queue).lock().unwrap().take();
        let Some(code) = failure else { return -FI_EAGAIN as isize };
        (*entry).err = code;
        size_of::<fi_eq_err_entry>() as isize
    }
    let life = methods!(fi_ops { close: Handle::<fid_eq, Failure>::close });
    let fid = fid { fclass: EVENT_QUEUE, ..fid(life) };
    Handle::open(
        fid_eq { fid, ops: methods!(fi_ops_eq { readerr: readerr }) },
        Failure::default(),
        out,
    )
}

unsafe extern "C" fn open_domain(
    _: *mut fid_fabric,
    info: *mut fi_info,
    out: *mut *mut fid_domain,
    _: *mut c_void,
) -> c_int {
    unsafe extern "C" fn close(domain: *mut fid) -> c_int {
        let is_empty = enter(domain.cast::<fid_domain>(), |state| state.regions.is_empty());
        require!(is_empty, "closed a domain before its regions");
        Handle::<fid_domain>::close(domain)
    }
    let domain = fid_domain {
        fid: fid(methods!(fi_ops { close: close })),
        // `query_atomic` is null, as in `opx`.
        ops: methods!(fi_ops_domain {
            av_open: open_addresses,
            cq_open: open_queue,
            endpoint: open_endpoint
        }),
        mr: methods!(fi_ops_mr { reg: memory::register }),
    };
    Handle::open(domain, Domain::new(&*info), out)
}

/// Opens an object that belongs to `domain`.
pub unsafe fn open_in<T>(domain: *mut fid_domain, object: T, out: *mut *mut T) -> c_int {
    Handle::open(object, Handle::<fid_domain>::private(domain).clone(), out)
}

unsafe extern "C" fn close_after_endpoint<T>(object: *mut fid) -> c_int {
    let is_bound = enter(object.cast::<T>(), |state| state.port.is_some());
    require!(!is_bound, "closed a queue or an address vector before its endpoint");
    Handle::<T>::close(object)
}

unsafe extern "C" fn open_queue(
    domain: *mut fid_domain,
    wanted: *mut fi_cq_attr,
    out: *mut *mut fid_cq,
    _: *mut c_void,
) -> c_int {
    unsafe extern "C" fn control(queue: *mut fid, command: c_int, out: *mut c_void) -> c_int {
        enter(queue.cast::<fid_cq>(), |state| {
            if command != FI_GETWAIT || state.provider.wait != Wait::NeverWakes {
                return -libc::ENOSYS;
            }
            state.counts.wait_descriptors += 1;
            *out.cast() = libc::eventfd(0, libc::EFD_CLOEXEC);
            0
        })
    }
    let refuses_to_wait = enter(domain, |state| state.provider.wait == Wait::Refuses);
    if (*wanted).format != FI_CQ_FORMAT_MSG || (*wanted).wait_obj != FI_WAIT_NONE && refuses_to_wait
    {
        return -libc::ENOSYS;
    }
    let fid = fid(methods!(fi_ops { close: close_after_endpoint::<fid_cq>, control: control }));
    let ops = methods!(fi_ops_cq { read: progress::read, readerr: progress::read_failure });
    open_in(domain, fid_cq { fid, ops }, out)
}

unsafe extern "C" fn open_addresses(
    domain: *mut fid_domain,
    _: *mut fi_av_attr,
    out: *mut *mut fid_av,
    _: *mut c_void,
) -> c_int {
    unsafe extern "C" fn insert(
        table: *mut fid_av,
        address: *const c_void,
        count: usize,
        out: *mut fi_addr_t,
        _: u64,
        _: *mut c_void,
    ) -> c_int {
        require!(count == 1, "the stand-in takes one address at a time");
        let port = Port::open(address.cast::<Address>().read_unaligned());
        enter(table, |state| {
            *out = state.peers.len() as fi_addr_t;
            state.peers.push(Peer { port, posted: [0; 2], started: [0; 2] });
        });
        1
    }
    let fid = fid(methods!(fi_ops { close: close_after_endpoint::<fid_av> }));
    open_in(domain, fid_av { fid, ops: methods!(fi_ops_av { insert: insert }) }, out)
}

unsafe extern "C" fn open_endpoint(
    domain: *mut fid_domain,
    info: *mut fi_info,
    out: *mut *mut fid_ep,
    _: *mut c_void,
) -> c_int {
    let (transmit, receive) = (*(*info).tx_attr, *(*info).rx_attr);
    let port = match Port::create() {
        Ok(port) => port,
        Err(cause) => return -cause.raw_os_error().unwrap_or(libc::EIO),
    };
    enter(domain, |state| {
        let was_asked = transmit.msg_order & receive.msg_order & FI_ORDER_SAS != 0;
        let has_no_choice = state.provider.msg_order & FI_ORDER_SAS == 0;
        require!(
            was_asked || has_no_choice,
            "the stand-in keeps sends in order, which was not asked for"
        );
        require!(state.port.replace(port).is_none(), "the stand-in allows one endpoint a domain");
        state.op_flags = transmit.op_flags;
    });
    let endpoint = fid_ep {
        fid: fid(methods!(fi_ops { close: close_endpoint, bind: bind, control: enable })),
        ops: methods!(fi_ops_ep { getopt: get_option }),
        cm: methods!(fi_ops_cm { getname: get_name }),
        msg: methods!(fi_ops_msg { recv: post::receive, sendmsg: post::send }),
        rma: methods!(fi_ops_rma { read: post::read, writemsg: post::write }),
        tagged: null_mut(),
        atomic: methods!(fi_ops_atomic {
            readwrite: post::fetch,
            compwrite: post::compare,
            readwritevalid: post::is_valid,
            compwritevalid: post::is_valid,
        }),
        collective: null_mut(),
    };
    open_in(domain, endpoint, out)
}

unsafe extern "C" fn bind(endpoint: *mut fid, other: *mut fid, _: u64) -> c_int {
    let endpoint = endpoint.cast::<fid_ep>();
    enter(endpoint, |state| {
        require!(!state.is_enabled, "bound an endpoint that is enabled");
        if (*other).fclass == EVENT_QUEUE {
            state.events = Some(Handle::<fid_eq, Failure>::private(other.cast()).clone());
        } else {
            // An address vector has the same layout as a queue.
            let theirs = Handle::<fid_cq>::private(other.cast());
            let is_ours = Arc::ptr_eq(theirs, Handle::<fid_ep>::private(endpoint));
            require!(is_ours, "bound an object of another domain");
        }
    });
    0
}

unsafe extern "C" fn enable(endpoint: *mut fid, command: c_int, _: *mut c_void) -> c_int {
    require!(command == FI_ENABLE, "the stand-in has no such command");
    let endpoint = endpoint.cast::<fid_ep>();
    let is_hardware = enter(endpoint, |state| {
        state.is_enabled = true;
        state.provider.is_hardware
    });
    if is_hardware {
        progress::start_adapter(Handle::<fid_ep>::private(endpoint).clone());
    }
    0
}

unsafe extern "C" fn get_option(
    endpoint: *mut fid,
    level: c_int,
    name: c_int,
    value: *mut c_void,
    bytes: *mut usize,
) -> c_int {
    enter(endpoint.cast::<fid_ep>(), |state| {
        if (state.provider.name, level, name) != ("efa", FI_OPT_ENDPOINT, EFA_EMULATED_WRITE) {
            return -libc::ENOPROTOOPT;
        }
        require!(bytes.replace(1) >= 1, "there is no room for an option's value");
        *value.cast() = !state.has_device_rdma;
        0
    })
}

unsafe extern "C" fn get_name(endpoint: *mut fid, out: *mut c_void, bytes: *mut usize) -> c_int {
    enter(endpoint.cast::<fid_ep>(), |state| {
        require!(state.is_enabled, "an endpoint has no address until it is enabled");
        let room = bytes.replace(size_of::<Address>());
        require!(room >= *bytes, "there is no room for an address");
        out.cast::<Address>().write_unaligned(state.port.as_ref().unwrap().address);
    });
    0
}

unsafe extern "C" fn close_endpoint(endpoint: *mut fid) -> c_int {
    enter(endpoint.cast::<fid_ep>(), |state| {
        let is_busy = state.regions.values().any(|region| region.is_bound);
        require!(!is_busy, "closed an endpoint before the regions that are bound to it");
        (state.port, state.is_enabled) = (None, false);
        state.operations.clear();
        state.receives.clear();
        state.report();
    });
    Handle::<fid_ep>::close(endpoint)
}
