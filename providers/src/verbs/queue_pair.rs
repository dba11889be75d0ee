//! Creates reliable-connected queue pairs, and connects them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::device::{Adapter, no_device};
use super::frames::BUFFERS;
use super::library::{Owned, check};
use super::memory::{Domain, pinning_error};
use super::sys;
use crate::{Error, Fault, Result};

/// No verb tells the inline limit, so we ask for each in turn. On mlx5, 220 bytes of data fill a
/// 256-byte slot.
const INLINE_BYTES: [u32; 5] = [220, 128, 64, 32, 8];
/// About what a slot of a send queue pins. Only error messages rely on it.
const SLOT_BYTES: usize = 256;

/// An adapter waits 4.096 µs × 2ⁿ for an acknowledgement. This n makes 67 ms: a congested network
/// is slow without having lost anything.
const ACK_EXPONENT_MIN: u32 = 14;
const ACK_EXPONENT_MAX: u32 = 31;
/// The most that there can be. SoftRoCE takes it to mean for ever: see [`super::watchdog`].
const RETRIES: u8 = 7;
/// So it can wait this many times less before each, which a link that loses packets needs.
const SOFTROCE_HASTE: u32 = 32;
/// No transfer there is longer, so that the watchdog sees even a slow link move.
const SOFTROCE_TRANSFER_BYTES_MAX: u32 = 1 << 20;
/// A receiver that is out of buffers is merely busy.
const RNR_RETRY_FOR_EVER: u8 = 7;
/// The code for 0.64 ms between those retries.
const RNR_DELAY: u8 = 12;
const HOP_LIMIT: u8 = 64;

/// The longest wait for an acknowledgement with which all tries together take about `timeout` or less.
fn ack_exponent(timeout: Duration) -> u8 {
    let units = timeout.as_micros() / 4 / u128::from(RETRIES + 1);
    units.max(1).ilog2().clamp(ACK_EXPONENT_MIN, ACK_EXPONENT_MAX) as u8
}

/// Whether this is how the kernel says that it found no MAC address for a RoCE peer.
fn is_unresolved(cause: &io::Error) -> bool {
    use libc::{EHOSTUNREACH, ENETUNREACH, ENODATA, ETIMEDOUT};
    matches!(cause.raw_os_error(), Some(ETIMEDOUT | EHOSTUNREACH | ENETUNREACH | ENODATA))
}

/// The slots of each send queue.
///
/// A failure completes every slot, signalled or not, so the completion queue has an entry for
/// each. It cannot overrun, and no peer's traffic can take another's credits.
pub fn depth(limits: &sys::ibv_device_attr, ranks: usize) -> u32 {
    let entries = (limits.max_cqe as usize).saturating_sub(BUFFERS.into());
    // Larger jobs spread their traffic, and get shallower queues so as to pin less.
    let wanted = (8192 / ranks).clamp(32, 256);
    // Where even short queues to all would not fit, few ranks will talk to all.
    let depth = wanted.min((entries / ranks).max(8)).min(limits.max_qp_wr as usize);
    // Drivers round up to a power of two, so a slot more could double the memory.
    1 << depth.ilog2()
}

/// Random, so that only the job that has an endpoint's address can connect to it.
pub type Token = [u8; 12];

/// An endpoint's address: what the other end of a connection must know before the handshake.
#[derive(Clone, Serialize, Deserialize)]
pub struct End {
    pub token: Token,
    /// The queue pair that takes handshakes.
    pub datagram_number: u32,
    is_ethernet: bool,
    lid: u16,
    gid: [u8; 16],
    routes_by_gid: bool,
    mtu: sys::ibv_mtu,
    /// How many reads and atomics of one peer it serves at a time.
    fetches_served_max: u8,
    /// Random, so that a late packet of an earlier job is not taken for one of ours.
    first_packet: u32,
    pub transfer_bytes_max: u32,
}

impl End {
    pub fn new(adapter: &Adapter) -> Result<Self> {
        let mut random = [0; 15];
        getrandom::fill(&mut random)
            .map_err(|cause| Error::new(Fault::System, format!("cannot get entropy: {cause}")))?;
        let [token @ .., low, middle, high] = random;
        let port = &adapter.port;
        Ok(Self {
            token,
            datagram_number: 0,
            is_ethernet: port.is_ethernet,
            lid: port.lid,
            gid: port.gid.address.octets(),
            routes_by_gid: port.routes_by_gid,
            mtu: port.mtu,
            fetches_served_max: adapter.limits.max_qp_rd_atom.try_into().unwrap_or(u8::MAX),
            first_packet: u32::from_le_bytes([low, middle, high, 0]),
            transfer_bytes_max: match adapter.is_softroce() {
                true => SOFTROCE_TRANSFER_BYTES_MAX,
                false => port.transfer_bytes_max,
            },
        })
    }

    /// The key of its datagrams. One with the top bit set would need privilege.
    pub fn datagram_key(&self) -> u32 {
        let [a, b, c, d, ..] = self.token;
        u32::from_le_bytes([a, b, c, d]) >> 1
    }

    pub fn check_same_network(&self, far: &Self) -> Result<()> {
        if self.is_ethernet != far.is_ethernet {
            return Err(no_device("one end is on InfiniBand and the other on RoCE"));
        }
        Ok(())
    }
}

/// What all the connections of an endpoint have in common. Drop it, and the pairs made from it,
/// before the two queues.
#[derive(Clone)]
pub struct Blueprint {
    pub domain: Arc<Domain>,
    pub completions: *mut sys::ibv_cq,
    pub receive_queue: *mut sys::ibv_srq,
    pub depth: u32,
    pub inline_bytes: u32,
}

impl Blueprint {
    /// Sets the inline size to the longest that the adapter grants.
    pub fn negotiate(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for bytes in INLINE_BYTES {
            self.inline_bytes = bytes;
            outcome = self.create().map(drop);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    pub fn create(&self) -> Result<QueuePair> {
        let request = sys::ibv_qp_init_attr {
            qp_type: sys::IBV_QPT_RC,
            send_cq: self.completions,
            recv_cq: self.completions,
            srq: self.receive_queue,
            cap: sys::ibv_qp_cap {
                max_send_wr: self.depth,
                max_send_sge: 1,
                max_inline_data: self.inline_bytes,
                ..Default::default()
            },
            ..Default::default()
        };
        // SAFETY: both queues outlive the blueprint and its pairs.
        unsafe { QueuePair::new(&self.domain, request) }.map_err(|cause| {
            pinning_error("create a queue pair", self.depth as usize * SLOT_BYTES, cause)
        })
    }
}

/// Dropping it ends its traffic in both directions.
pub struct QueuePair(Owned<sys::ibv_qp>);

impl QueuePair {
    /// # Safety
    /// The domain, and the queues that `request` names, must outlive the pair.
    pub unsafe fn new(domain: &Domain, mut request: sys::ibv_qp_init_attr) -> io::Result<Self> {
        let library = domain.adapter.library;
        // SAFETY: the same contract.
        unsafe {
            let pair = library.ibv_create_qp(domain.handle.as_ptr(), &mut request);
            Owned::new(pair, library.ibv_destroy_qp).map(Self)
        }
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut sys::ibv_qp {
        self.0.as_ptr()
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is live.
        unsafe { (*self.as_ptr()).qp_num }
    }

    /// Makes this queue pair ready to exchange packets with the one numbered `far_number`.
    /// False means that no route there was found this time, and that the call may be repeated.
    pub fn connect(
        &self,
        adapter: &Adapter,
        [near, far]: [&End; 2],
        far_number: u32,
        timeout: Duration,
    ) -> Result<bool> {
        let fetches_max = adapter.limits.max_qp_init_rd_atom.min(far.fetches_served_max.into());
        let timeout = if adapter.is_softroce() { timeout / SOFTROCE_HASTE } else { timeout };
        let attributes = &mut sys::ibv_qp_attr {
            port_num: adapter.port.number,
            qp_access_flags: adapter.remote_access(),
            ah_attr: path(adapter, far),
            path_mtu: near.mtu.min(far.mtu),
            dest_qp_num: far_number,
            rq_psn: far.first_packet,
            sq_psn: near.first_packet,
            max_dest_rd_atomic: near.fetches_served_max,
            max_rd_atomic: fetches_max as u8,
            min_rnr_timer: RNR_DELAY,
            rnr_retry: RNR_RETRY_FOR_EVER,
            timeout: ack_exponent(timeout),
            retry_cnt: RETRIES,
            ..Default::default()
        };
        // A pair that has joined its port may join it again.
        let [join, receive, send] = STEPS;
        self.pass(adapter, &[join], attributes)?;
        match self.take(adapter, receive, attributes) {
            Ok(()) => self.pass(adapter, &[send], attributes).map(|()| true),
            Err(cause) if is_unresolved(&cause) => Ok(false),
            Err(cause) => Err(refusal(receive, cause)),
        }
    }

    /// Takes this queue pair through `steps`.
    pub fn pass(
        &self,
        adapter: &Adapter,
        steps: &[Step],
        attributes: &mut sys::ibv_qp_attr,
    ) -> Result<()> {
        let take = |&step| self.take(adapter, step, attributes).map_err(|e| refusal(step, e));
        steps.iter().try_for_each(take)
    }

    fn take(
        &self,
        adapter: &Adapter,
        (state, _, fields): Step,
        attributes: &mut sys::ibv_qp_attr,
    ) -> io::Result<()> {
        attributes.qp_state = state;
        let mask = (sys::IBV_QP_STATE | fields) as _;
        // SAFETY: the queue pair is live, and the mask names only fields that are set.
        check(unsafe { adapter.library.ibv_modify_qp(self.as_ptr(), attributes, mask) })
    }
}

fn refusal((_, name, _): Step, cause: io::Error) -> Error {
    Error::system(&format!("make a queue pair {name}"), cause)
}

/// A state that a queue pair passes through, its description, and the attributes that it takes.
pub type Step = (sys::ibv_qp_state, &'static str, sys::ibv_qp_attr_mask);

const STEPS: [Step; 3] = [
    (
        sys::IBV_QPS_INIT,
        "join its port",
        sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_ACCESS_FLAGS,
    ),
    (
        sys::IBV_QPS_RTR,
        "ready to receive",
        sys::IBV_QP_AV
            | sys::IBV_QP_PATH_MTU
            | sys::IBV_QP_DEST_QPN
            | sys::IBV_QP_RQ_PSN
            | sys::IBV_QP_MAX_DEST_RD_ATOMIC
            | sys::IBV_QP_MIN_RNR_TIMER,
    ),
    (
        sys::IBV_QPS_RTS,
        "ready to send",
        sys::IBV_QP_SQ_PSN
            | sys::IBV_QP_MAX_QP_RD_ATOMIC
            | sys::IBV_QP_TIMEOUT
            | sys::IBV_QP_RETRY_CNT
            | sys::IBV_QP_RNR_RETRY,
    ),
];

pub fn path(adapter: &Adapter, far: &End) -> sys::ibv_ah_attr {
    let port = &adapter.port;
    sys::ibv_ah_attr {
        port_num: port.number,
        dlid: far.lid,
        is_global: (port.routes_by_gid || far.routes_by_gid).into(),
        grh: sys::ibv_global_route {
            dgid: sys::ibv_gid { raw: far.gid },
            sgid_index: port.gid.index,
            hop_limit: HOP_LIMIT,
            ..Default::default()
        },
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_tries_together_take_over_half_the_timeout_and_hardly_more_than_it() {
        for seconds in [1, 3, 10, 30, 3600] {
            let exponent = ack_exponent(Duration::from_secs(seconds));
            let total = f64::from(RETRIES + 1) * 4.096e-6 * f64::from(1 << exponent);
            assert!((0.5..1.03).contains(&(total / seconds as f64)), "{total} s for {seconds}");
        }
        assert_eq!([Duration::ZERO, Duration::MAX].map(ack_exponent), [14, 31]);
    }

    #[test]
    fn the_completion_queue_can_hold_all_peers_unless_queues_would_be_too_short() {
        let limits = sys::ibv_device_attr { max_cqe: 32_767, max_qp_wr: 200, ..Default::default() };
        let entries = 32_767 - usize::from(BUFFERS);
        for ranks in 1..=entries / 8 {
            let depth = depth(&limits, ranks) as usize;
            assert!((8..=200).contains(&depth) && depth * ranks <= entries, "{ranks} ranks");
        }
        assert_eq!(depth(&limits, 100_000), 8);
    }
}
