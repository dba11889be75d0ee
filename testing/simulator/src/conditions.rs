//! What a simulated network promises, and how badly it behaves within that.

use fastrand::Rng;

use farside_providers::{Capabilities, Completion, Offload, Order, Registration, Rma};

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
    /// An RDMA device, whose operations need nothing of their target. Under an even seed it keeps
    /// the order of a connection.
    pub fn adapter(seed: u64) -> Self {
        let order = if seed.is_multiple_of(2) { Order::Connected } else { Order::None };
        let rma = Some(Rma {
            inline_bytes_max: 64,
            transfer_bytes_max: 1 << 30,
            offload: Offload::Full { order, completion: Completion::Visible },
            has_atomics: true,
            registration: Registration::Local,
        });
        let capabilities =
            Capabilities { device: "simulation".into(), frame_bytes_max: 8 << 10, rma };
        Self { capabilities, seed, delay_ticks_max: 4, straggler_percent: 0, busy_percent: 10 }
    }

    /// A software provider, whose operations wait for their target to poll, and keep no order.
    pub fn software(seed: u64) -> Self {
        Self::adapter(seed).with(|rma| {
            rma.offload = Offload::None;
            rma.registration = Registration::LocalPerEndpoint;
        })
    }

    /// Any kind, with capabilities and delays that the seed chooses.
    pub fn drawn(seed: u64) -> Self {
        // Another stream than the network's own.
        let random = &mut Rng::with_seed(seed).fork();
        let offload = match random.u8(..9) {
            0 => Offload::None,
            1 => Offload::Transfers,
            2 => Offload::Stream { zero_copy_bytes_max: 10 << 10 },
            _ => Offload::Full {
                order: [Order::None, Order::Connected, Order::Connected][random.usize(..3)],
                completion: [Completion::Visible, Completion::Received][random.usize(..2)],
            },
        };
        let registrations =
            [Registration::Pinned, Registration::Local, Registration::LocalPerEndpoint];
        let rma = Rma {
            inline_bytes_max: [8, 64, 220][random.usize(..3)],
            transfer_bytes_max: [4 << 10, 1 << 30][random.usize(..2)],
            offload,
            has_atomics: random.u8(..8) != 0,
            registration: registrations[random.usize(..3)],
        };
        let capabilities = Capabilities {
            device: "simulation".into(),
            frame_bytes_max: [4 << 10, 8 << 10][random.usize(..2)],
            rma: (random.u8(..16) > 0).then_some(rma),
        };
        Self {
            capabilities,
            seed,
            delay_ticks_max: random.u64(1..=4),
            straggler_percent: [0, 3, 15][random.usize(..3)],
            busy_percent: [0, 10, 30][random.usize(..3)],
        }
    }

    /// The same conditions, with a change to their writes, reads and atomics.
    #[must_use]
    pub fn with(mut self, change: impl FnOnce(&mut Rma)) -> Self {
        self.capabilities.rma.as_mut().map(change);
        self
    }

    /// The same conditions, on an adapter of that kind.
    #[must_use]
    pub fn offloaded(self, order: Order, completion: Completion) -> Self {
        self.with(|rma| rma.offload = Offload::Full { order, completion })
    }

    pub(super) fn is_connected(&self) -> bool {
        self.capabilities.order() == Order::Connected
    }

    pub(super) fn hides_writes(&self) -> bool {
        self.capabilities.completion() == Completion::Received
    }

    /// The longest that a straggler takes, a repeated write trails its first landing, or a write
    /// that has completed stays invisible.
    pub fn delay_ticks_worst(&self) -> u64 {
        STRAGGLING * self.delay_ticks_max
    }
}
