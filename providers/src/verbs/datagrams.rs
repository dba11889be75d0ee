//! The unreliable datagram queue pair that carries handshakes.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::{io, ptr, slice};

use super::completion_queue::CompletionQueue;
use super::library::{Owned, check};
use super::memory::{Buffers, Domain, pinning_error};
use super::queue_pair::{self, End, QueuePair, Step};
use super::sys;
use super::tag::Tag;
use crate::{Error, Fault, Result};

pub const DATAGRAM_BYTES_MAX: usize = 32;
/// Every receive starts with room for a routing header.
const HEADER_BYTES: usize = 40;
/// For each direction. A datagram that finds none is lost.
const BUFFERS: u16 = 256;
/// About what the queue pair itself pins. Only error messages rely on it.
const QUEUE_BYTES: usize = 64 << 10;

const STEPS: [Step; 3] = [
    (
        sys::IBV_QPS_INIT,
        "join its port",
        sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_QKEY,
    ),
    (sys::IBV_QPS_RTR, "ready to receive", 0),
    (sys::IBV_QPS_RTS, "ready to send", sys::IBV_QP_SQ_PSN),
];

type Post<T> = unsafe extern "C" fn(*mut sys::ibv_qp, *mut T, *mut *mut T) -> c_int;

/// The way to one peer's datagram queue pair. It must outlive what is sent along it.
pub struct Route {
    handle: Owned<sys::ibv_ah>,
    number: u32,
    key: u32,
}

impl Route {
    /// On RoCE the kernel asks the network for the peer's MAC address, and gives up after a second.
    pub fn new(domain: &Domain, far: &End) -> io::Result<Self> {
        let library = domain.adapter.library;
        let mut path = queue_pair::path(&domain.adapter, far);
        // SAFETY: the domain is live.
        let handle = unsafe {
            let handle = library.ibv_create_ah(domain.handle.as_ptr(), &mut path);
            Owned::new(handle, library.ibv_destroy_ah)
        }?;
        Ok(Self { handle, number: far.datagram_number, key: far.datagram_key() })
    }
}

pub struct Datagrams {
    pair: QueuePair,
    completions: CompletionQueue,
    /// Those for receiving, then those for sending.
    buffers: Buffers<{ HEADER_BYTES + DATAGRAM_BYTES_MAX }>,
    free_for_sending: Vec<u16>,
    post_send: Post<sys::ibv_send_wr>,
    post_recv: Post<sys::ibv_recv_wr>,
}

impl Datagrams {
    /// The adapter drops datagrams that lack `key`. Drop this before `domain`.
    pub fn new(domain: &Domain, key: u32) -> Result<Self> {
        let adapter = &domain.adapter;
        let buffers = Buffers::new(domain, 2 * BUFFERS, crate::Access::Local)?;
        let completions = CompletionQueue::new(adapter, 2 * usize::from(BUFFERS))?;
        let request = sys::ibv_qp_init_attr {
            qp_type: sys::IBV_QPT_UD,
            send_cq: completions.handle.as_ptr(),
            recv_cq: completions.handle.as_ptr(),
            cap: sys::ibv_qp_cap {
                max_send_wr: BUFFERS.into(),
                max_recv_wr: BUFFERS.into(),
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: 0,
            },
            ..Default::default()
        };
        // SAFETY: the completion queue is dropped after the pair.
        let pair = unsafe { QueuePair::new(domain, request) }
            .map_err(|cause| pinning_error("create a datagram queue pair", QUEUE_BYTES, cause))?;
        let port_num = adapter.port.number;
        pair.pass(
            adapter,
            &STEPS,
            &mut sys::ibv_qp_attr { port_num, qkey: key, ..Default::default() },
        )?;

        let operations = adapter.operations();
        let mut datagrams = Self {
            pair,
            completions,
            buffers,
            free_for_sending: (BUFFERS..2 * BUFFERS).collect(),
            post_send: operations.post_send.expect("libibverbs fills every operation"),
            post_recv: operations.post_recv.expect("libibverbs fills every operation"),
        };
        (0..BUFFERS).try_for_each(|buffer| datagrams.receive_into(buffer))?;
        Ok(datagrams)
    }

    pub fn number(&self) -> u32 {
        self.pair.number()
    }

    /// Returns a descriptor that turns readable when the next datagram arrives.
    pub fn arm(&mut self) -> Result<RawFd> {
        self.completions.arm()
    }

    /// Sends `datagram`, or loses it.
    pub fn send(&mut self, route: &Route, datagram: &[u8]) -> Result<()> {
        let Some(buffer) = self.free_for_sending.pop() else { return Ok(()) };
        // SAFETY: the adapter has finished with a free buffer.
        unsafe { self.buffers.fill(buffer, datagram) };
        let mut segment = self.buffers.segment(buffer);
        segment.length = datagram.len() as u32;
        let mut request = sys::ibv_send_wr {
            wr_id: Tag::of_peer(0).holding(Some(buffer)).0,
            sg_list: &mut segment,
            num_sge: 1,
            opcode: sys::IBV_WR_SEND,
            send_flags: sys::IBV_SEND_SIGNALED | sys::IBV_SEND_SOLICITED,
            ..Default::default()
        };
        request.wr.ud.ah = route.handle.as_ptr();
        request.wr.ud.remote_qpn = route.number;
        request.wr.ud.remote_qkey = route.key;
        // SAFETY: the pair has a slot for each buffer, and only the completion frees this one.
        check(unsafe { (self.post_send)(self.pair.as_ptr(), &mut request, &mut ptr::null_mut()) })
            .map_err(|cause| Error::system("send a datagram", cause))
    }

    /// The next datagram that `parse` accepts, if one has arrived.
    pub fn receive<T>(&mut self, parse: impl Fn(&[u8]) -> Option<T>) -> Result<Option<T>> {
        let mut room = MaybeUninit::uninit();
        while let Some(completion) = self.completions.poll(&mut room)? {
            if completion.status != sys::IBV_WC_SUCCESS {
                let cause = self.completions.status_of(completion);
                let message = format!("a datagram failed: {cause}; check the port, and `dmesg`");
                return Err(Error::new(Fault::System, message));
            }
            let tag = Tag(completion.wr_id);
            let buffer = tag.buffer().expect("every request holds a buffer");
            if !tag.is_receive() {
                self.free_for_sending.push(buffer);
                continue;
            }
            let (start, bytes) = (self.buffers.start_of(buffer), completion.byte_len as usize);
            // SAFETY: that much lies in the buffer, which the adapter has let go of.
            let parsed =
                unsafe { slice::from_raw_parts(start, bytes) }.get(HEADER_BYTES..).and_then(&parse);
            self.receive_into(buffer)?;
            if parsed.is_some() {
                return Ok(parsed);
            }
        }
        Ok(None)
    }

    fn receive_into(&mut self, buffer: u16) -> Result<()> {
        // SAFETY: the pair is live, and is dropped before the buffers.
        self.buffers.receive_into(buffer, |request, refused| unsafe {
            (self.post_recv)(self.pair.as_ptr(), request, refused)
        })
    }
}
