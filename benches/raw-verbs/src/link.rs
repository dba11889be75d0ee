//! Two connected queue pairs on one port. All that is made here lasts until the process exits.

use std::ffi::{CStr, c_int};
use std::net::Ipv6Addr;
use std::{io, ptr, slice};

use rdma_sys::*;

/// What Farside's provider asks for first.
pub const INLINE_BYTES_MAX: u32 = 220;
const PORT: u8 = 1;
/// Local write, and remote write, read and atomics.
const ACCESS: u32 = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0
    | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0
    | ibv_access_flags::IBV_ACCESS_REMOTE_READ.0
    | ibv_access_flags::IBV_ACCESS_REMOTE_ATOMIC.0;

pub struct Link {
    domain: *mut ibv_pd,
    completions: *mut ibv_cq,
    origin: *mut ibv_qp,
}

/// Registered memory, aligned for atomics.
pub struct Memory {
    start: *mut u8,
    bytes: usize,
    pub local_key: u32,
    pub remote_key: u32,
}

impl Memory {
    pub fn address(&self) -> u64 {
        self.start as u64
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the memory is never freed, and the adapter is idle outside `post_and_poll`.
        unsafe { slice::from_raw_parts_mut(self.start, self.bytes) }
    }
}

impl Link {
    pub fn open(device: Option<&str>) -> io::Result<Self> {
        let context = open_device(device)?;
        // SAFETY: the context is open.
        let domain = made("allocate a protection domain", unsafe { ibv_alloc_pd(context) })?;
        // SAFETY: likewise.
        let completions = unsafe { ibv_create_cq(context, 4, ptr::null_mut(), ptr::null_mut(), 0) };
        let completions = made("create a completion queue", completions)?;
        let origin = create_queue_pair(domain, completions)?;
        let target = create_queue_pair(domain, completions)?;
        let path = path_to_self(context)?;
        connect(origin, target, path)?;
        connect(target, origin, path)?;
        Ok(Self { domain, completions, origin })
    }

    pub fn allocate(&self, bytes: u32) -> io::Result<Memory> {
        let bytes = bytes as usize;
        let start = vec![0u64; bytes.div_ceil(8)].leak().as_mut_ptr();
        // SAFETY: the memory is leaked.
        let region = unsafe { ibv_reg_mr(self.domain, start.cast(), bytes, ACCESS as c_int) };
        // SAFETY: a region that was made is readable.
        let region = unsafe { &*made("register memory (see `ulimit -l`)", region)? };
        Ok(Memory { start: start.cast(), bytes, local_key: region.lkey, remote_key: region.rkey })
    }

    /// The measured loop.
    ///
    /// # Safety
    /// `request` must be signalled, and name only memory that nothing else is using.
    #[inline(never)]
    pub unsafe fn post_and_poll(&self, request: &mut ibv_send_wr, times: u32) -> io::Result<()> {
        let (origin, completions) = (self.origin, self.completions);
        let (mut refused, mut completion) = (ptr::null_mut(), zeroed::<ibv_wc>());
        for _ in 0..times {
            // SAFETY: the queue is empty, and the caller vouches for the request.
            done("post", unsafe { ibv_post_send(origin, request, &mut refused) })?;
            let polled = loop {
                // SAFETY: there is room for one completion.
                match unsafe { ibv_poll_cq(completions, 1, &mut completion) } {
                    0 => {}
                    polled => break polled,
                }
            };
            if polled < 0 || completion.status != ibv_wc_status::IBV_WC_SUCCESS {
                let status = completion.status;
                return Err(io::Error::other(format!("poll gave {polled}, with status {status}")));
            }
        }
        Ok(())
    }
}

fn open_device(wanted: Option<&str>) -> io::Result<*mut ibv_context> {
    let mut count = 0;
    // SAFETY: the list holds `count` named devices, and is never freed.
    unsafe {
        let list = made("list RDMA devices", ibv_get_device_list(&mut count))?;
        let name = |device| CStr::from_ptr(ibv_get_device_name(device)).to_string_lossy();
        let device = (0..count as usize)
            .map(|index| *list.add(index))
            .find(|&device| wanted.is_none_or(|wanted| name(device) == wanted))
            .ok_or_else(|| io::Error::other("no such RDMA device; `ibv_devices` lists them"))?;
        made("open the device", ibv_open_device(device))
    }
}

fn create_queue_pair(domain: *mut ibv_pd, completions: *mut ibv_cq) -> io::Result<*mut ibv_qp> {
    let mut request = ibv_qp_init_attr {
        qp_type: ibv_qp_type::IBV_QPT_RC,
        send_cq: completions,
        recv_cq: completions,
        cap: ibv_qp_cap {
            max_send_wr: 1,
            max_recv_wr: 1,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: INLINE_BYTES_MAX,
        },
        ..zeroed()
    };
    // SAFETY: the domain and the queue are live.
    made("create a queue pair", unsafe { ibv_create_qp(domain, &mut request) })
}

/// The route from the port to itself, and its MTU.
fn path_to_self(context: *mut ibv_context) -> io::Result<(ibv_ah_attr, ibv_mtu::Type)> {
    let mut port: ibv_port_attr = zeroed();
    // SAFETY: the context is open.
    done("query the port", unsafe { ___ibv_query_port(context, PORT, &mut port) })?;
    let mut route = ibv_ah_attr { dlid: port.lid, port_num: PORT, ..zeroed() };
    // RoCE has no LIDs. An address's v2 entry follows its v1 entry, so take the last IPv4 one.
    if port.lid == 0 {
        for index in 0..port.gid_tbl_len.min(256) {
            let mut gid: ibv_gid = zeroed();
            // SAFETY: the context is open, and a GID is plain bytes.
            let address = unsafe {
                done("query a GID", ibv_query_gid(context, PORT, index, &mut gid))?;
                Ipv6Addr::from(gid.raw)
            };
            if index == 0 || address.to_ipv4_mapped().is_some() {
                (route.grh.dgid, route.grh.sgid_index) = (gid, index as u8);
            }
        }
        (route.is_global, route.grh.hop_limit) = (1, 1);
    }
    Ok((route, port.active_mtu))
}

fn connect(
    near: *mut ibv_qp,
    far: *mut ibv_qp,
    (route, mtu): (ibv_ah_attr, ibv_mtu::Type),
) -> io::Result<()> {
    use ibv_qp_attr_mask as Mask;
    let mut attributes = ibv_qp_attr {
        port_num: PORT,
        qp_access_flags: ACCESS,
        ah_attr: route,
        path_mtu: mtu,
        // SAFETY: the queue pair is live.
        dest_qp_num: unsafe { (*far).qp_num },
        max_rd_atomic: 1,
        max_dest_rd_atomic: 1,
        // Long enough that an emulated device never resends, which would spoil a packet count.
        timeout: 20,
        retry_cnt: 6,
        ..zeroed()
    };
    let init = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
    let receive = Mask::IBV_QP_AV
        | Mask::IBV_QP_PATH_MTU
        | Mask::IBV_QP_DEST_QPN
        | Mask::IBV_QP_RQ_PSN
        | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
        | Mask::IBV_QP_MIN_RNR_TIMER;
    let send = Mask::IBV_QP_SQ_PSN
        | Mask::IBV_QP_MAX_QP_RD_ATOMIC
        | Mask::IBV_QP_TIMEOUT
        | Mask::IBV_QP_RETRY_CNT
        | Mask::IBV_QP_RNR_RETRY;
    for (state, fields) in [
        (ibv_qp_state::IBV_QPS_INIT, init),
        (ibv_qp_state::IBV_QPS_RTR, receive),
        (ibv_qp_state::IBV_QPS_RTS, send),
    ] {
        attributes.qp_state = state;
        let mask = (Mask::IBV_QP_STATE | fields).0 as c_int;
        // SAFETY: the queue pair is live.
        done("connect a queue pair", unsafe { ibv_modify_qp(near, &mut attributes, mask) })?;
    }
    Ok(())
}

/// A C struct of integers and raw pointers.
///
/// # Safety
/// All zeros must be a value of the type.
pub unsafe trait Plain {}

macro_rules! plain {
    ($($name:ty),+) => {$(
        // SAFETY: each holds only integers and raw pointers.
        unsafe impl Plain for $name {}
    )+};
}
plain!(ibv_ah_attr, ibv_gid, ibv_port_attr, ibv_qp_attr, ibv_qp_init_attr, ibv_send_wr, ibv_wc);

pub fn zeroed<T: Plain>() -> T {
    // SAFETY: `Plain` promises it.
    unsafe { std::mem::zeroed() }
}

fn made<T>(action: &str, object: *mut T) -> io::Result<*mut T> {
    if object.is_null() { Err(failure(action, -1)) } else { Ok(object) }
}

#[inline]
fn done(action: &str, status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(failure(action, status)) }
}

/// A negative status leaves the cause in `errno`.
#[cold]
fn failure(action: &str, status: c_int) -> io::Error {
    let cause =
        if status < 0 { io::Error::last_os_error() } else { io::Error::from_raw_os_error(status) };
    io::Error::other(format!("cannot {action}: {cause}"))
}
