//! What a provider can do. Routes are chosen from this alone.

/// What an endpoint can do. It should claim only what its specification promises, or its device
/// reports.
#[derive(Clone, Debug)]
pub struct Capabilities {
    /// Which device this is, for a person to read.
    pub device: String,
    /// The longest frame. At least 4,096.
    pub frame_bytes_max: usize,
    /// Its writes and reads. Without them, frames carry everything.
    pub rma: Option<Rma>,
}

/// An endpoint's own writes, reads and atomics.
#[derive(Clone, Copy, Debug)]
pub struct Rma {
    /// The longest [`write_inline`](crate::Transport::write_inline). At least 8.
    pub inline_bytes_max: usize,
    /// The longest single write or read.
    pub transfer_bytes_max: usize,
    /// What carries them out at the target.
    pub offload: Offload,
    /// Whether [`atomic`](crate::Transport::atomic) works. Its updates exclude each other, but
    /// never a processor's. Two that are in flight may apply in either order.
    pub has_atomics: bool,
    /// What it asks of memory.
    pub registration: Registration,
}

/// What carries out writes, reads and atomics at their target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offload {
    /// An adapter or the kernel, with no help from the target's process.
    Full {
        /// Which operations stay behind a write.
        order: Order,
        /// What the completion of a write means.
        completion: Completion,
    },
    /// An adapter does writes and reads, once the target has polled on first contact. Atomics
    /// always wait for a poll. Nothing keeps an order, and until a write completes it may land
    /// again, and so undo a later one. EFA works like this.
    Transfers,
    /// The provider's software, when the target polls. Nothing keeps an order.
    None,
    /// Software too, but over a byte stream. It keeps [`Order::Connected`], and a frame and its
    /// answer cost it no more than a write.
    Stream {
        /// The longest payload of [`send_zero_copy`](crate::Transport::send_zero_copy).
        zero_copy_bytes_max: usize,
    },
}

/// The order of one endpoint's operations on one peer. No provider is trusted to keep a write or a
/// read behind a write, since adapters that route adaptively place data as it arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Any may overtake any.
    None,
    /// That of InfiniBand's reliable connections. A write is in memory before a later atomic or
    /// frame takes effect, and there is a [`fence`](crate::Transport::fence).
    Connected,
}

/// What the completion of a write *to this endpoint* means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// The data is visible to anyone.
    Visible,
    /// The adapter has the data, but an access by another way could still overtake it. An atomic
    /// behind the write closes the gap, as does a read that is posted once the write is complete.
    Received,
}

/// Which memory must be registered, and what that does to it. Windows always are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Registration {
    /// Only windows, and their pages stay free to move.
    Unpinned,
    /// Only windows, and their pages are pinned.
    Pinned,
    /// Every [`Local`](crate::Local) too. A context accepts its primary endpoint's descriptors.
    Local,
    /// The same, but each endpoint accepts only its own.
    LocalPerEndpoint,
}

impl Capabilities {
    /// Whether writes, reads or atomics may wait until their target polls.
    pub fn needs_target_progress(&self) -> bool {
        self.rma.is_some_and(|rma| !matches!(rma.offload, Offload::Full { .. }))
    }

    /// Which operations stay behind a write.
    pub fn order(&self) -> Order {
        match self.rma {
            Some(Rma { offload: Offload::Full { order, .. }, .. }) => order,
            Some(Rma { offload: Offload::Stream { .. }, .. }) => Order::Connected,
            _ => Order::None,
        }
    }

    /// What the completion of a write to this endpoint means.
    pub fn completion(&self) -> Completion {
        match self.rma {
            Some(Rma { offload: Offload::Full { completion, .. }, .. }) => completion,
            _ => Completion::Visible,
        }
    }

    /// Whether it has atomics.
    pub fn has_atomics(&self) -> bool {
        self.rma.is_some_and(|rma| rma.has_atomics)
    }

    /// What it asks of memory.
    pub fn registration(&self) -> Registration {
        self.rma.map_or(Registration::Unpinned, |rma| rma.registration)
    }
}

impl Registration {
    /// Whether every [`Local`](crate::Local) must lie in a registered region.
    pub fn covers_local_buffers(self) -> bool {
        matches!(self, Self::Local | Self::LocalPerEndpoint)
    }
}
