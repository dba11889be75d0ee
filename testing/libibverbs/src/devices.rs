//! The verbs that list, open and describe devices, and asynchronous events.

use std::ffi::{c_char, c_int};
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::{mem, ptr};

use crate::machine::{State, state};
use crate::network::Adapter;
use crate::sys::*;
use crate::{completions, fail, memory, receives, requests, require};

pub const QUEUE_ENTRIES_MAX: u32 = 32_768;
pub const COMPLETIONS_MAX: c_int = (1 << 22) - 1;
pub const MESSAGE_BYTES_MAX: u32 = 1 << 30;
/// Every port's table: the default partition, and another one as a limited and as a full member.
pub const PARTITIONS: [u16; 4] = [0xffff, 0x0012, 0x8012, 0];

#[repr(C)]
pub struct Device {
    public: ibv_device,
    pub machine: usize,
    pub number: usize,
    pub adapter: &'static Adapter,
}

impl Device {
    pub fn new(machine: usize, number: usize, adapter: &'static Adapter) -> Self {
        // SAFETY: zeros are a device, on InfiniBand's transport.
        let mut public: ibv_device = unsafe { mem::zeroed() };
        for (place, byte) in public.name.iter_mut().zip(format!("model{number}").bytes()) {
            *place = byte as c_char;
        }
        Self { public, machine, number, adapter }
    }

    /// Separate InfiniBand networks share the default prefix, as they do on most sites.
    fn gid(&self) -> ibv_gid {
        let [high, low] = self.adapter.lid.to_be_bytes();
        let raw = match self.adapter.is_ethernet() {
            true => std::net::Ipv4Addr::new(127, 1, high, low).to_ipv6_mapped(),
            false => std::net::Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, self.adapter.lid),
        };
        ibv_gid { raw: raw.octets() }
    }

    /// The LID that `path` leads to, or the error with which the kernel would refuse it.
    pub fn resolve(&self, path: &ibv_ah_attr) -> Result<u16, c_int> {
        require!(path.port_num == 1 && path.sl < 16, "a path has a wrong port or service level");
        if !self.adapter.is_ethernet() {
            return Ok(path.dlid);
        }
        require!(path.is_global != 0 && path.grh.sgid_index == 0, "a path on RoCE needs a GID");
        // SAFETY: every view of the union is plain bytes.
        let [.., high, low] = unsafe { path.grh.dgid.raw };
        let lid = u16::from_be_bytes([high, low]);
        self.adapter.route(lid).map(|_| lid).ok_or(libc::ETIMEDOUT)
    }
}

pub struct Context {
    _public: Box<verbs_context>,
    pub device: &'static Device,
    events: (PipeReader, PipeWriter),
    unacknowledged: usize,
}

impl State {
    pub fn announce(&mut self, device: &Device, event: ibv_event_type) {
        for context in self.contexts.0.values_mut().filter(|it| ptr::eq(it.device, device)) {
            context.events.1.write_all(&[event as u8]).expect("the pipe has room");
        }
    }
}

fn device_of(context: *mut ibv_context) -> &'static Device {
    state().contexts.get(context.addr()).device
}

#[unsafe(no_mangle)]
extern "C" fn ibv_fork_init() -> c_int {
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_device_list(count: *mut c_int) -> *mut *const Device {
    let mut state = state();
    let machine = state.current();
    let devices = state.machines[machine].devices;
    // SAFETY: the list has room for every device and a null, and the caller vouches for `count`.
    unsafe {
        let list = libc::calloc(devices.len() + 1, size_of::<usize>()).cast::<*const Device>();
        devices.iter().enumerate().for_each(|(place, device)| list.add(place).write(device));
        if let Some(count) = count.as_mut() {
            *count = devices.len() as c_int;
        }
        list
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_free_device_list(list: *mut *const Device) {
    // SAFETY: it came from `calloc`.
    unsafe { libc::free(list.cast()) };
}

#[unsafe(no_mangle)]
extern "C" fn ibv_open_device(device: &'static Device) -> *mut ibv_context {
    let Ok(events) = io::pipe() else { return fail(libc::EMFILE) };
    // SAFETY: zeros are a context that can do nothing.
    let mut public: Box<verbs_context> = Box::new(unsafe { mem::zeroed() });
    public.sz = size_of::<verbs_context>();
    public.alloc_td = Some(memory::alloc_td);
    public.dealloc_td = Some(memory::dealloc_td);
    public.alloc_parent_domain = Some(memory::alloc_parent_domain);
    let context = &mut public.context;
    context.abi_compat = usize::MAX as _;
    context.device = ptr::from_ref(&device.public).cast_mut();
    context.async_fd = events.0.as_raw_fd();
    context.ops.poll_cq = Some(completions::model_poll_cq);
    context.ops.req_notify_cq = Some(completions::req_notify_cq);
    context.ops.post_send = Some(requests::model_post_send);
    context.ops.post_recv = Some(receives::post_recv);
    context.ops.post_srq_recv = Some(receives::post_srq_recv);
    let (handle, mut state) = (ptr::from_mut(context), state());
    if state.machines[device.machine].settings.events {
        (&events.1).write_all(&[IBV_EVENT_CLIENT_REREGISTER as u8]).expect("the pipe has room");
    }
    let context = Context { _public: public, device, events, unacknowledged: 0 };
    state.contexts.0.insert(handle.addr(), context);
    handle
}

#[unsafe(no_mangle)]
extern "C" fn ibv_close_device(context: *mut ibv_context) -> c_int {
    let (mut state, handle) = (state(), context.addr());
    state.domains.0.retain(|_, domain| domain.context != handle || !domain.is_abandoned);
    require!(
        !state.domains.any(|domain| domain.context == handle)
            && !state.completion_queues.any(|queue| queue.context == handle)
            && !state.thread_domains.any(|domain| domain.context == context),
        "a device is closed before its domains and completion queues are destroyed"
    );
    require!(state.contexts.remove(handle).unacknowledged == 0, "an event was not acknowledged");
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_device(context: *mut ibv_context, limits: &mut ibv_device_attr) -> c_int {
    let machine = device_of(context).machine;
    let settings = state().machines[machine].settings;
    *limits = ibv_device_attr {
        max_mr_size: u64::MAX,
        max_qp: 1 << 17,
        max_qp_wr: QUEUE_ENTRIES_MAX as c_int,
        max_sge: 1,
        max_cqe: COMPLETIONS_MAX,
        max_qp_rd_atom: settings.fetches.into(),
        max_qp_init_rd_atom: settings.fetches.into(),
        atomic_cap: IBV_ATOMIC_HCA,
        max_srq: if settings.srq { 1 << 16 } else { 0 },
        max_srq_wr: if settings.srq { QUEUE_ENTRIES_MAX as c_int } else { 0 },
        max_pkeys: PARTITIONS.len() as u16,
        phys_port_cnt: 1,
        ..Default::default()
    };
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_port(context: *mut ibv_context, port: u8, to: &mut ibv_port_attr) -> c_int {
    require!(port == 1, "there is no port {port}");
    let adapter = device_of(context).adapter;
    let is_ethernet = adapter.is_ethernet();
    *to = ibv_port_attr {
        state: if adapter.is_up.load(SeqCst) { IBV_PORT_ACTIVE } else { IBV_PORT_DOWN },
        max_mtu: IBV_MTU_4096,
        active_mtu: if is_ethernet { IBV_MTU_1024 } else { IBV_MTU_4096 },
        gid_tbl_len: 1,
        max_msg_sz: MESSAGE_BYTES_MAX,
        pkey_tbl_len: PARTITIONS.len() as u16,
        lid: if is_ethernet { 0 } else { adapter.lid },
        link_layer: match is_ethernet {
            true => IBV_LINK_LAYER_ETHERNET as u8,
            false => IBV_LINK_LAYER_INFINIBAND as u8,
        },
        ..Default::default()
    };
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_pkey(_: *mut ibv_context, port: u8, index: c_int, key: &mut u16) -> c_int {
    require!(port == 1 && (index as usize) < PARTITIONS.len(), "there is no partition {index}");
    *key = PARTITIONS[index as usize].to_be();
    0
}

#[unsafe(no_mangle)]
extern "C" fn _ibv_query_gid_table(
    context: *mut ibv_context,
    first: &mut ibv_gid_entry,
    room: usize,
    flags: u32,
    entry_bytes: usize,
) -> isize {
    require!(room > 0 && flags == 0 && entry_bytes == size_of_val(first), "a wrong query of GIDs");
    let device = device_of(context);
    let kind = if device.adapter.is_ethernet() { IBV_GID_TYPE_ROCE_V2 } else { IBV_GID_TYPE_IB };
    *first = ibv_gid_entry { gid: device.gid(), port_num: 1, gid_type: kind, ..Default::default() };
    1
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_async_event(context: *mut ibv_context, event: *mut ibv_async_event) -> c_int {
    let (descriptor, mut kind) = (state().contexts.get(context.addr()).events.0.as_raw_fd(), 0_u8);
    // SAFETY: there is room for a byte. It blocks unless the caller has said otherwise.
    if unsafe { libc::read(descriptor, (&raw mut kind).cast(), 1) } != 1 {
        return -1;
    }
    state().contexts.get(context.addr()).unacknowledged += 1;
    let element = ibv_async_event__bindgen_ty_1 { port_num: 1 };
    // SAFETY: the caller vouches for `event`.
    unsafe { event.write(ibv_async_event { element, event_type: kind.into() }) };
    UNACKNOWLEDGED.set(context.addr());
    0
}

thread_local!(static UNACKNOWLEDGED: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });

/// An event about a port does not name its device, so this takes it for the thread's latest.
#[unsafe(no_mangle)]
extern "C" fn ibv_ack_async_event(_: *mut ibv_async_event) {
    state().contexts.get(UNACKNOWLEDGED.take()).unacknowledged -= 1;
}

#[unsafe(no_mangle)]
extern "C" fn ibv_event_type_str(event: ibv_event_type) -> *const c_char {
    match event {
        IBV_EVENT_PORT_ERR => c"port error",
        IBV_EVENT_DEVICE_FATAL => c"local catastrophic error",
        IBV_EVENT_CLIENT_REREGISTER => c"client reregistration",
        _ => c"unknown",
    }
    .as_ptr()
}
