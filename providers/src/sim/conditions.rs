//! What a simulated network promises, and how badly it behaves within that.

use fastrand::Rng;

use crate::Capabilities;

/// How many times longer than others a straggler may take.
const STRAGGLING: u64 = 8;

/// How a simulated network behaves.
#[derive(Clone, Debug)]
pub struct Conditions {
    /// What its endpoints state. They promise no more: whatever may be reordered is.
    pub capabilities: Capabilities,
    /// Decides all that is left to chance.
    pub seed: u64,
    /// A message takes from one tick to this many.
    pub delay_ticks_max: u64,
    /// The chance that it takes up to [`Self::delay_ticks_worst`] instead.
    pub straggler_percent: u8,
    /// The chance that a post or a send is answered with busy.
    pub busy_percent: u8,
}

impl Conditions {
    /// An RDMA device, whose operations need nothing of their target. Under an even seed it orders
    /// writes.
    pub fn adapter(seed: u64) -> Self {
        let capabilities = Capabilities {
            device: "simulation".into(),
            inline_bytes_max: 64,
            transfer_bytes_max: 1 << 30,
            frame_bytes_max: 8 << 10,
            atomics: true,
            orders_atomics: true,
            orders_writes: seed.is_multiple_of(2),
            needs_target_progress: false,
            has_cheap_frames: false,
            read_bytes_max: usize::MAX,
            tail_bytes_max: 0,
            offloads_transfers: false,
            repeats_writes: false,
            needs_local_registration: true,
            pins_memory: true,
            shares_regions: true,
            completes_before_visible: false,
        };
        Self { capabilities, seed, delay_ticks_max: 4, straggler_percent: 0, busy_percent: 10 }
    }

    /// A software provider, whose operations wait for their target to poll, and keep no order.
    pub fn software(seed: u64) -> Self {
        let mut conditions = Self::adapter(seed);
        conditions.capabilities.needs_target_progress = true;
        conditions.capabilities.orders_atomics = false;
        conditions.capabilities.orders_writes = false;
        conditions.capabilities.shares_regions = false;
        conditions
    }

    /// Either kind, with capabilities and delays that the seed chooses.
    pub fn drawn(seed: u64) -> Self {
        // Another stream than the network's own.
        let random = &mut Rng::with_seed(seed).fork();
        let is_adapter = random.u8(..3) > 0;
        let usual = if is_adapter { Self::adapter(seed) } else { Self::software(seed) };
        let orders_writes = is_adapter && random.u8(..3) > 0;
        let is_socket = !is_adapter && seed.is_multiple_of(3);
        let capabilities = Capabilities {
            inline_bytes_max: [8, 64, 220][random.usize(..3)],
            transfer_bytes_max: [4 << 10, 1 << 30][random.usize(..2)],
            frame_bytes_max: [4 << 10, 8 << 10][random.usize(..2)],
            atomics: random.u8(..8) > 0,
            orders_atomics: random.bool(),
            orders_writes,
            offloads_transfers: !is_adapter && random.u8(..3) == 0,
            repeats_writes: !orders_writes && random.bool(),
            needs_local_registration: random.bool(),
            completes_before_visible: is_adapter && random.bool(),
            has_cheap_frames: is_socket,
            tail_bytes_max: if is_socket { 10 << 10 } else { 0 },
            read_bytes_max: if is_socket { 3 << 10 } else { usize::MAX },
            ..usual.capabilities
        };
        Self {
            capabilities,
            seed,
            delay_ticks_max: random.u64(1..=4),
            straggler_percent: [0, 3, 15][random.usize(..3)],
            busy_percent: [0, 10, 30][random.usize(..3)],
        }
    }

    /// The longest that a straggler takes, a repeated write trails its first landing, or a write
    /// that has completed stays invisible.
    pub fn delay_ticks_worst(&self) -> u64 {
        STRAGGLING * self.delay_ticks_max
    }
}
