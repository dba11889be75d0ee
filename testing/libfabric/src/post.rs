//! Checks each operation, and refuses it or holds it for `progress`.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::time::Instant;
use std::{ptr, slice};

use crate::domain::{State, enter};
use crate::memory::KEY_MARK;
use crate::provider::ATOMIC_ORDER;
use crate::sys::*;

const FI_FENCE: u64 = 1 << 21;
/// What fills a context while it is the provider's.
pub const SCRIBBLE: u8 = 0xef;
/// Of each of the two queues, whatever size the provider claims.
const POSTED_MAX: usize = 256;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    #[default]
    Receive,
    Send,
    Write,
    Read,
    Atomic,
}

#[derive(Default)]
pub struct Operation {
    pub kind: Kind,
    pub context: usize,
    /// The data, or an atomic's operand.
    pub buffer: usize,
    pub bytes: usize,
    pub result: usize,
    /// Zero in an add.
    pub compare: usize,
    pub descriptors: [usize; 3],
    /// What `buffer` points to, if the caller has its own back.
    injected: Vec<u8>,
    pub peer: usize,
    pub address: u64,
    pub key: u64,
    /// The parts of the buffer that have yet to move, from last to first.
    pub parts: Vec<Range<usize>>,
    pub has_started: bool,
    /// Its place among all posts.
    pub number: u64,
    /// Its index and its place in [`Peer::posted`](crate::domain::Peer), if it keeps an order.
    pub turn: Option<(usize, u64)>,
    /// The count of the target's polls that must pass before it lands.
    pub target_polls: Option<u64>,
    /// The poll or else the time at which it takes its next step.
    pub due: Option<(u64, Instant)>,
    pub error: c_int,
}

impl Operation {
    fn new(
        kind: Kind,
        buffer: *const c_void,
        bytes: usize,
        peer: fi_addr_t,
        context: *mut c_void,
    ) -> Self {
        let (buffer, peer, context) = (buffer as usize, peer as usize, context as usize);
        Self { kind, buffer, bytes, peer, context, ..Self::default() }
    }
}

impl State {
    /// Checks the operation's buffer, which `descriptor` must allow this `access` to, and the rest.
    unsafe fn post(
        &mut self,
        mut it: Operation,
        descriptor: *mut c_void,
        access: u64,
        flags: u64,
    ) -> isize {
        let (provider, kind) = (self.provider, it.kind);
        require!(self.is_enabled, "posted to an endpoint that is not enabled");
        require!(kind == Kind::Receive || it.peer < self.peers.len(), "posted to an unknown peer");
        require!(flags & FI_FENCE == 0, "nobody asked for fences");
        require!(
            flags & FI_INJECT == 0 || it.bytes <= provider.inject_bytes,
            "injected too many bytes"
        );
        it.descriptors[0] = self.check_buffer(descriptor, it.buffer, it.bytes, access);
        let is_one_sided = !matches!(kind, Kind::Send | Kind::Receive);
        if is_one_sided && provider.demands(FI_MR_PROV_KEY) {
            require!(it.key >> 48 == KEY_MARK >> 48, "a key is not one that the provider chose");
        }
        let owned = provider.context_bytes();
        if owned > 0 {
            require!(it.context != 0, "an operation lacks a context");
            let mut overlapping = self.contexts.range(it.context - owned + 1..it.context + owned);
            require!(overlapping.next().is_none(), "reused a context before its completion");
        }
        let posted =
            if kind == Kind::Receive { self.receives.len() } else { self.operations.len() };
        if posted >= POSTED_MAX || self.random.u8(..8) == 0 {
            self.counts.refusals += 1;
            return -FI_EAGAIN as isize;
        }

        self.contexts.insert(it.context);
        ptr::write_bytes(it.context as *mut u8, SCRIBBLE, owned);
        if kind == Kind::Receive {
            self.receives.push_back(it);
            return 0;
        }
        if flags & FI_INJECT != 0 {
            it.injected = slice::from_raw_parts(it.buffer as *const u8, it.bytes).to_vec();
            it.buffer = it.injected.as_ptr() as usize;
        }
        self.posts += 1;
        it.number = self.posts;
        it.parts = self.plan(kind, it.bytes);
        it.due = Some(self.delay(Instant::now()));
        let peer = &mut self.peers[it.peer];
        let orders_atomics = provider.msg_order & ATOMIC_ORDER != 0;
        if kind == Kind::Send || kind == Kind::Atomic && orders_atomics {
            let index = usize::from(kind == Kind::Atomic);
            it.turn = Some((index, peer.posted[index]));
            peer.posted[index] += 1;
        }
        if is_one_sided && !provider.is_hardware {
            it.target_polls = peer.port.as_ref().map(|port| port.polls());
        }
        self.counts.posted_atomics += u64::from(kind == Kind::Atomic);
        self.operations.push(it);
        0
    }

    /// A write's bytes land in any order, and an EFA that sends again may land them again.
    fn plan(&mut self, kind: Kind, bytes: usize) -> Vec<Range<usize>> {
        let mut parts = Vec::new();
        if kind == Kind::Write && self.has_device_rdma && self.random.u8(..8) == 0 {
            self.counts.repeats += 1;
            parts.push(0..bytes);
        }
        if kind == Kind::Write && bytes > 1 && self.random.u8(..8) == 0 {
            let cut = self.random.usize(1..bytes);
            parts.extend([0..cut, cut..bytes]);
        } else {
            parts.push(0..bytes);
        }
        parts
    }

    /// The flags of a call that takes some replace the endpoint's defaults, but `efa` adds them.
    fn effective(&self, flags: u64) -> u64 {
        if self.provider.name == "efa" { flags | self.op_flags } else { flags }
    }
}

pub unsafe extern "C" fn receive(
    endpoint: *mut fid_ep,
    buffer: *mut c_void,
    bytes: usize,
    descriptor: *mut c_void,
    source: fi_addr_t,
    context: *mut c_void,
) -> isize {
    let receive = Operation::new(Kind::Receive, buffer, bytes, source, context);
    enter(endpoint, |state| state.post(receive, descriptor, FI_RECV, 0))
}

pub unsafe extern "C" fn send(endpoint: *mut fid_ep, message: *const fi_msg, flags: u64) -> isize {
    let fi_msg { msg_iov, desc, iov_count, addr, context, .. } = *message;
    require!(iov_count == 1 && !desc.is_null(), "a send needs one buffer and its descriptor");
    let send = Operation::new(Kind::Send, (*msg_iov).iov_base, (*msg_iov).iov_len, addr, context);
    enter(endpoint, |state| {
        let flags = state.effective(flags);
        state.counts.acknowledged_sends += u64::from(flags & FI_DELIVERY_COMPLETE != 0);
        state.post(send, *desc, FI_SEND, flags)
    })
}

pub unsafe extern "C" fn write(
    endpoint: *mut fid_ep,
    message: *const fi_msg_rma,
    flags: u64,
) -> isize {
    let fi_msg_rma { msg_iov, desc, iov_count, addr, rma_iov, rma_iov_count, context, .. } =
        *message;
    let is_simple = iov_count == 1 && rma_iov_count == 1 && !desc.is_null();
    require!(is_simple, "a write needs one buffer, its descriptor and one target");
    let fi_rma_iov { addr: address, len: bytes, key } = *rma_iov;
    require!((*msg_iov).iov_len == bytes, "a write's two lengths differ");
    let write = Operation::new(Kind::Write, (*msg_iov).iov_base, bytes, addr, context);
    enter(endpoint, |state| {
        let flags = state.effective(flags);
        require!(
            flags & FI_DELIVERY_COMPLETE != 0,
            "nothing would ever show that this write has landed"
        );
        state.post(Operation { address, key, ..write }, *desc, FI_WRITE, flags)
    })
}

pub unsafe extern "C" fn read(
    endpoint: *mut fid_ep,
    buffer: *mut c_void,
    bytes: usize,
    descriptor: *mut c_void,
    peer: fi_addr_t,
    address: u64,
    key: u64,
    context: *mut c_void,
) -> isize {
    let read =
        Operation { address, key, ..Operation::new(Kind::Read, buffer, bytes, peer, context) };
    enter(endpoint, |state| state.post(read, descriptor, FI_READ, 0))
}

pub unsafe extern "C" fn is_valid(
    endpoint: *mut fid_ep,
    datatype: fi_datatype,
    _: fi_op,
    count: *mut usize,
) -> c_int {
    *count = 1;
    if enter(endpoint, |state| state.has_atomics) && datatype == FI_UINT64 {
        0
    } else {
        -libc::EOPNOTSUPP
    }
}

#[rustfmt::skip] // The arguments read best in their groups.
pub unsafe extern "C" fn compare(
    endpoint: *mut fid_ep,
    operand: *const c_void, count: usize, operand_descriptor: *mut c_void,
    compare: *const c_void, compare_descriptor: *mut c_void,
    result: *mut c_void, result_descriptor: *mut c_void,
    peer: fi_addr_t, address: u64, key: u64,
    datatype: fi_datatype, update: fi_op, context: *mut c_void,
) -> isize {
    require!(count == 1 && datatype == FI_UINT64 && address.is_multiple_of(8), "an atomic is not of one word");
    require!(update == if compare.is_null() { FI_SUM } else { FI_CSWAP }, "an update is unknown");
    let (result, compare) = (result as usize, compare as usize);
    let atomic = Operation::new(Kind::Atomic, operand, 8, peer, context);
    let mut atomic = Operation { address, key, result, compare, ..atomic };
    enter(endpoint, |state| {
        require!(state.has_atomics, "posted an atomic to an endpoint that has none");
        // Slingshot's adapter answers before the new value is in memory, unless told otherwise.
        let may_linger = state.provider.name == "cxi" && state.op_flags & FI_DELIVERY_COMPLETE == 0;
        require!(!may_linger, "nothing would ever show that this atomic has landed");
        atomic.descriptors[1] = state.check_buffer(result_descriptor, result, 8, FI_READ);
        if compare != 0 {
            atomic.descriptors[2] = state.check_buffer(compare_descriptor, compare, 8, FI_WRITE);
        }
        state.post(atomic, operand_descriptor, FI_WRITE, 0)
    })
}

#[rustfmt::skip] // As above.
pub unsafe extern "C" fn fetch(
    endpoint: *mut fid_ep,
    operand: *const c_void, count: usize, operand_descriptor: *mut c_void,
    result: *mut c_void, result_descriptor: *mut c_void,
    peer: fi_addr_t, address: u64, key: u64,
    datatype: fi_datatype, update: fi_op, context: *mut c_void,
) -> isize {
    compare(
        endpoint, operand, count, operand_descriptor, ptr::null(), ptr::null_mut(),
        result, result_descriptor, peer, address, key, datatype, update, context,
    )
}
