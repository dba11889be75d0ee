//! Creates reliable-connected queue pairs, and connects them.

use std::io;

use serde::{Deserialize, Serialize};

use super::completion_queue::CompletionQueue;
use super::device::{Adapter, no_device};
use super::frames::{Frames, RECEIVE_BUFFERS};
use super::library::{Owned, check};
use super::memory::{Domain, pinning_error};
use super::sys;
use crate::{Error, Fault, Result};

/// No verb tells the inline limit, so we ask for each in turn. On mlx5, 220 bytes of data fill a
/// 256-byte slot.
const INLINE_BYTES: [u32; 5] = [220, 128, 64, 32, 8];
/// About what a slot of a send queue pins. Only error messages rely on it.
const SLOT_BYTES: usize = 256;

/// Wait 4.096 µs × 2²⁰, or 4.3 s, for an acknowledgement: a congested or emulated network is slow
/// without having lost anything.
const ACK_TIMEOUT: u8 = 20;
/// With 7, SoftRoCE retries for ever, and a dead peer goes unreported.
const RETRIES: u8 = 6;
/// A receiver that is out of buffers is merely busy.
const RNR_RETRY_FOR_EVER: u8 = 7;
/// The code for 0.64 ms between those retries.
const RNR_DELAY: u8 = 12;
const HOP_LIMIT: u8 = 64;

/// The slots of each send queue.
///
/// A failure completes every slot, signalled or not, so the completion queue has an entry for
/// each. It cannot overrun, and no peer's traffic can take another's credits.
pub fn depth(limits: &sys::ibv_device_attr, ranks: usize) -> Result<u32> {
    let entries = (limits.max_cqe as usize).saturating_sub(RECEIVE_BUFFERS.into());
    let ranks_max = entries.min(limits.max_qp as usize);
    if ranks > ranks_max {
        let message = format!(
            "the RDMA device has queues for {ranks_max} ranks, not {ranks}; run fewer ranks"
        );
        return Err(Error::new(Fault::Exhausted, message));
    }
    // Larger jobs spread their traffic, and get shallower queues so as to pin less.
    let wanted = (8192 / ranks).clamp(32, 256);
    let depth = wanted.min(entries / ranks).min(limits.max_qp_wr as usize);
    // Drivers round up to a power of two, so a slot more could double the memory.
    Ok(1 << depth.ilog2())
}

/// What one end of a connection must know about the other, besides its queue pair's number.
#[derive(Serialize, Deserialize)]
pub struct End {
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
        let random = getrandom::u32()
            .map_err(|cause| Error::new(Fault::System, format!("cannot get entropy: {cause}")))?;
        let port = &adapter.port;
        Ok(Self {
            is_ethernet: port.is_ethernet,
            lid: port.lid,
            gid: port.gid.address.octets(),
            routes_by_gid: port.routes_by_gid,
            mtu: port.mtu,
            fetches_served_max: adapter.limits.max_qp_rd_atom.try_into().unwrap_or(u8::MAX),
            first_packet: random & 0xff_ffff,
            transfer_bytes_max: port.transfer_bytes_max,
        })
    }
}

/// What all the queue pairs of an endpoint have in common.
pub struct Blueprint<'a> {
    pub domain: &'a Domain,
    pub completions: &'a CompletionQueue,
    pub frames: &'a Frames,
    pub depth: u32,
}

impl Blueprint<'_> {
    /// Creates a queue pair for each rank, and tells how many bytes they can all send inline.
    /// Drop them before what the blueprint borrows.
    pub fn create_all(&self, ranks: usize) -> Result<(Vec<QueuePair>, u32)> {
        let failure = |missing: usize, cause| {
            let bytes = missing * self.depth as usize * SLOT_BYTES;
            pinning_error(&format!("create queue pairs for {ranks} ranks"), bytes, cause)
        };
        let (first, inline_bytes) = self.negotiate().map_err(|cause| failure(ranks, cause))?;
        let mut pairs = vec![first];
        for made in 1..ranks {
            pairs.push(self.create(inline_bytes).map_err(|cause| failure(ranks - made, cause))?);
        }
        Ok((pairs, inline_bytes))
    }

    fn negotiate(&self) -> io::Result<(QueuePair, u32)> {
        let attempt = |bytes| self.create(bytes).map(|pair| (pair, bytes));
        let [longer @ .., shortest] = INLINE_BYTES;
        longer
            .into_iter()
            .find_map(|bytes| attempt(bytes).ok())
            .map_or_else(|| attempt(shortest), Ok)
    }

    fn create(&self, inline_bytes: u32) -> io::Result<QueuePair> {
        let mut request = sys::ibv_qp_init_attr {
            qp_type: sys::IBV_QPT_RC,
            send_cq: self.completions.handle.as_ptr(),
            recv_cq: self.completions.handle.as_ptr(),
            srq: self.frames.receive_queue.as_ptr(),
            cap: sys::ibv_qp_cap {
                max_send_wr: self.depth,
                max_send_sge: 1,
                max_inline_data: inline_bytes,
                ..Default::default()
            },
            ..Default::default()
        };
        let library = self.domain.adapter.library;
        // SAFETY: the domain and both queues are live.
        unsafe {
            let pair = library.ibv_create_qp(self.domain.handle.as_ptr(), &mut request);
            Owned::new(pair, library.ibv_destroy_qp).map(QueuePair)
        }
    }
}

/// Dropping it ends its traffic in both directions.
pub struct QueuePair(Owned<sys::ibv_qp>);

impl QueuePair {
    #[inline]
    pub fn as_ptr(&self) -> *mut sys::ibv_qp {
        self.0.as_ptr()
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is live.
        unsafe { (*self.as_ptr()).qp_num }
    }

    /// Makes this queue pair ready to exchange packets with the one numbered `far_number`.
    pub fn connect(&self, adapter: &Adapter, near: &End, far: &End, far_number: u32) -> Result<()> {
        if near.is_ethernet != far.is_ethernet {
            return Err(no_device("one end is on InfiniBand and the other on RoCE"));
        }
        let fetches_max = adapter.limits.max_qp_init_rd_atom.min(far.fetches_served_max.into());
        let mut attributes = sys::ibv_qp_attr {
            port_num: adapter.port.number,
            qp_access_flags: adapter.remote_access(),
            ah_attr: route(adapter, far),
            path_mtu: near.mtu.min(far.mtu),
            dest_qp_num: far_number,
            rq_psn: far.first_packet,
            sq_psn: near.first_packet,
            max_dest_rd_atomic: near.fetches_served_max,
            max_rd_atomic: fetches_max as u8,
            min_rnr_timer: RNR_DELAY,
            rnr_retry: RNR_RETRY_FOR_EVER,
            timeout: ACK_TIMEOUT,
            retry_cnt: RETRIES,
            ..Default::default()
        };
        for (state, name, fields) in STEPS {
            attributes.qp_state = state;
            let mask = (sys::IBV_QP_STATE | fields) as _;
            // SAFETY: the queue pair is live, and the mask names only fields that are set.
            check(unsafe { adapter.library.ibv_modify_qp(self.as_ptr(), &mut attributes, mask) })
                .map_err(|cause| Error::system(&format!("make a queue pair {name}"), cause))?;
        }
        Ok(())
    }
}

/// The states that a queue pair passes through, and the attributes that each one takes.
const STEPS: [(sys::ibv_qp_state, &str, sys::ibv_qp_attr_mask); 3] = [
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

fn route(adapter: &Adapter, far: &End) -> sys::ibv_ah_attr {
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
    fn the_completion_queue_holds_every_slot_at_any_rank_count() {
        let limits = sys::ibv_device_attr {
            max_cqe: 32_767,
            max_qp: 1 << 20,
            max_qp_wr: 200,
            ..Default::default()
        };
        let entries = 32_767 - usize::from(RECEIVE_BUFFERS);
        for ranks in 1..=entries {
            let depth = depth(&limits, ranks).unwrap() as usize;
            assert!((1..=200).contains(&depth) && depth * ranks <= entries, "{ranks} ranks");
        }
        assert_eq!(depth(&limits, entries + 1).unwrap_err().fault(), Fault::Exhausted);
    }
}
