//! The one place that turns capabilities, placement and hints into routes.
//!
//! A [`Plan`] is made once for each window or group. It names the *actor* that performs 64-bit
//! atomics, gives each target the [`Path`] that the fast paths follow, and gives each fragment on
//! the general path its [`Route`]. It does no input or output.
//!
//! Its callers only supply what it cannot know: `window/create/` finds out whether any rank asks for
//! the processors' atomics, and `window/ops/issue.rs` whether a target is busy.

use farside_providers::{Capabilities, Offload};

use crate::data::reduce::Element;
use crate::data::{Fragment, Operation};
use crate::message::Locality;
use crate::worker::{Lane, Scope, Via};

/// Up to this size, transfers on a software provider may share a frame.
const BATCHED_BYTES_MAX: usize = 8 << 10;
/// Up to this size, copying each of many blocks costs less than posting it.
pub(crate) const PACKED_BYTES_MAX: usize = 1 << 10;

/// Who updates a window's lock words and aligned 64-bit integers. It must be the same for every
/// origin, since neither's atomics exclude the other's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Actor {
    /// The processors of the target's node: origins that map the memory, and its responder.
    Cpu,
    /// The network provider, also for origins on the target's own node.
    Adapter,
}

/// How a fragment travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// As this process's own loads and stores.
    Memory,
    /// As the transport's writes or reads.
    Rma(Lane),
    /// As the adapter's atomics.
    Atomic,
    /// As a request to the target's responder.
    Frame(Lane),
    /// In a frame if something is in flight to the target already, and otherwise by RMA. A frame
    /// costs a software provider about a fifth more, so it pays only if it carries more.
    FrameIfBusy,
}

/// What a route depends on beside the fragment and its target.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Flags {
    /// It is one of several blocks of its operation.
    pub(crate) is_scattered: bool,
    /// A notification or a signal follows, which is to share its trip.
    pub(crate) is_notified: bool,
    /// It is the put of a word that must not be seen torn, as a transport's write could be.
    pub(crate) is_signal: bool,
}

/// What the fast paths may do for one target, and what a flush to it must wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Path(u8);

impl Path {
    const NETWORK: u8 = 1;
    const NODE: u8 = 2;
    const MAPPED: u8 = 4;
    const REMOTE: u8 = 8;
    const ADAPTER: u8 = 16;
    const RDMA: u8 = 32;
    const ATOMICS: u8 = 64;
    /// It has none of the bits that open a fast path, and this one shuts the rest.
    const OBSERVED: u8 = 128;

    /// Whether puts and gets are copies, and the processors' atomics are this process's own.
    #[inline(always)]
    pub(crate) fn is_mapped(self) -> bool {
        self.0 & Self::MAPPED != 0
    }

    /// Whether all operations are complete when their call returns.
    #[inline(always)]
    pub(crate) fn is_immediate(self) -> bool {
        self.0 == Self::MAPPED
    }

    /// Whether a lone put or get is the network's own write or read.
    #[inline(always)]
    pub(crate) fn has_rdma(self) -> bool {
        self.0 & Self::RDMA != 0
    }

    /// Whether the target is on another node.
    #[inline(always)]
    pub(crate) fn is_remote(self) -> bool {
        self.0 & Self::REMOTE != 0
    }

    /// Whether this process takes the target's lock by its own instructions.
    #[inline(always)]
    pub(crate) fn has_local_lock(self) -> bool {
        self.0 & (Self::NETWORK | Self::OBSERVED) == 0
    }

    /// Whether the adapter updates aligned 64-bit integers.
    #[inline(always)]
    pub(crate) fn has_verbs_atomics(self) -> bool {
        self.0 & Self::ATOMICS != 0
    }

    /// Whether operations in flight can be on the network only.
    #[inline(always)]
    pub(crate) fn uses_only_network(self) -> bool {
        self.0 & (Self::NETWORK | Self::NODE | Self::OBSERVED) == Self::NETWORK
    }

    /// The scope that a flush needs. If the adapter and this node's own ways both reach the target, no
    /// endpoint sees both, and only completion keeps them in order.
    #[inline(always)]
    pub(crate) fn widen(self, scope: Scope) -> Scope {
        let is_mixed = self.0 & (Self::ADAPTER | Self::REMOTE) == Self::ADAPTER;
        if is_mixed && scope == Scope::Local { Scope::Remote } else { scope }
    }

    /// The lanes on which operations can be in flight.
    #[inline]
    pub(crate) fn lanes(self) -> &'static [Lane] {
        [&[][..], &[Lane::Network], &[Lane::Node], &[Lane::Node, Lane::Network]]
            [usize::from(self.0 & 3)]
    }
}

/// How puts and gets travel on a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Transfers {
    Rma,
    /// Small ones in frames, if those will carry more.
    BatchedIfBusy,
    /// Small ones in frames.
    Batched,
    Frames,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    actor: Actor,
    node: Transfers,
    network: Transfers,
    stores: Via,
    is_observed: bool,
}

impl Plan {
    /// The plan for ranks on several nodes, if there is a network. `may_batch` is `FARSIDE_BATCH`.
    pub(crate) fn new(
        node: &Capabilities,
        network: Option<&Capabilities>,
        may_batch: bool,
    ) -> Self {
        let rma = network.and_then(|it| it.rma);
        let prefers_frames = may_batch && network.is_some_and(Capabilities::needs_target_progress);
        let has_atomics = rma.is_some_and(|it| it.has_atomics);
        let (network, stores) = match rma.map(|it| it.offload) {
            None => (Transfers::Frames, Via::Frame),
            // Nothing awaits a store, so one that landed again could undo the word's next store.
            Some(Offload::Transfers) => (Transfers::Rma, Via::Frame),
            Some(Offload::None) if prefers_frames => (Transfers::BatchedIfBusy, Via::Frame),
            Some(Offload::Stream { .. }) if prefers_frames => (Transfers::Batched, Via::Frame),
            Some(_) => (Transfers::Rma, Via::Write),
        };
        Self {
            actor: if has_atomics && !prefers_frames { Actor::Adapter } else { Actor::Cpu },
            node: if node.rma.is_some() { Transfers::Rma } else { Transfers::Frames },
            network,
            stores,
            is_observed: false,
        }
    }

    /// The same plan without fast paths, if observers must hear of every call.
    #[must_use]
    pub(crate) fn observed(self, is_observed: bool) -> Self {
        Self { is_observed, ..self }
    }

    #[inline(always)]
    pub(crate) fn is_observed(&self) -> bool {
        self.is_observed
    }

    /// The same plan with the processors as its actor, if the ranks are on one node or any asks so.
    #[must_use]
    pub(crate) fn with_cpu_atomics(self, cpu_atomics: bool) -> Self {
        if cpu_atomics { Self { actor: Actor::Cpu, ..self } } else { self }
    }

    #[inline]
    pub(crate) fn actor(&self) -> Actor {
        self.actor
    }

    pub(crate) fn path(&self, locality: Locality) -> Path {
        let atomics = match self.actor {
            Actor::Adapter => Path::ADAPTER | Path::ATOMICS | Path::NETWORK,
            Actor::Cpu => 0,
        };
        let transfers = match locality {
            Locality::Mapped => Path::MAPPED,
            Locality::Node => Path::NODE,
            Locality::Network if self.network == Transfers::Rma => {
                Path::REMOTE | Path::NETWORK | Path::RDMA
            }
            Locality::Network => Path::REMOTE | Path::NETWORK,
        };
        let (bits, fast) = (atomics | transfers, Path::MAPPED | Path::RDMA | Path::ATOMICS);
        Path(if self.is_observed { bits & !fast | Path::OBSERVED } else { bits })
    }

    /// Whether the adapter owns those elements that are aligned. An element's actor follows from its
    /// type and address alone, never from the operation.
    #[inline(always)]
    pub(crate) fn gives_adapter(&self, operation: Operation) -> bool {
        self.actor == Actor::Adapter && operation.element().is_some_and(is_word)
    }

    /// The route of a fragment whose blocks are all aligned alike, and whose offset counts from
    /// `address`. `expects_more` says whether a release or an ordered write is likely to follow it.
    #[inline(always)]
    pub(crate) fn route(
        &self,
        (locality, address): (Locality, usize),
        fragment: &Fragment,
        flags: Flags,
        expects_more: impl FnOnce() -> bool,
    ) -> Route {
        if self.gives_adapter(fragment.operation) && (address + fragment.offset).is_multiple_of(8) {
            return Route::Atomic;
        }
        let (lane, transfers) = match locality {
            Locality::Mapped => return Route::Memory,
            Locality::Node => (Lane::Node, self.node),
            Locality::Network => (Lane::Network, self.network),
        };
        let needs_responder = fragment.operation.element().is_some()
            || flags.is_signal
            || (flags.is_scattered && fragment.bytes <= PACKED_BYTES_MAX);
        // A stream keeps a notification behind a write, but behind a read only by waiting.
        let keeps_ahead = transfers == Transfers::Batched && fragment.operation == Operation::Put;
        match transfers {
            _ if needs_responder => Route::Frame(lane),
            Transfers::Frames => Route::Frame(lane),
            Transfers::Rma => Route::Rma(lane),
            _ if flags.is_notified && !keeps_ahead => Route::Frame(lane),
            _ if fragment.bytes > BATCHED_BYTES_MAX => Route::Rma(lane),
            Transfers::BatchedIfBusy if fragment.count == 1 && !expects_more() => {
                Route::FrameIfBusy
            }
            Transfers::Batched | Transfers::BatchedIfBusy => Route::Frame(lane),
        }
    }

    /// How a control word on another node is added to.
    #[inline]
    pub(crate) fn adds(&self) -> Via {
        if self.actor == Actor::Adapter { Via::Atomic } else { Via::Frame }
    }

    /// How one is stored.
    #[inline]
    pub(crate) fn stores(&self) -> Via {
        self.stores
    }

    /// How one is loaded.
    pub(crate) fn loads(&self) -> Via {
        if self.network == Transfers::Rma { Via::Read } else { Via::Frame }
    }

    /// How a notification travels to a rank that `lane` reaches, or `None` if this process raises
    /// the counter itself. It takes the way that its data may have taken.
    pub(crate) fn notifications(
        &self,
        lane: Lane,
        has_frames_in_flight: impl FnOnce() -> bool,
    ) -> Option<Via> {
        match lane {
            Lane::Network if self.actor == Actor::Cpu => Some(Via::Frame),
            _ if has_frames_in_flight() => Some(Via::Frame),
            Lane::Network => Some(Via::Atomic),
            Lane::Node => None,
        }
    }
}

/// Whether an adapter's atomics fit an element of this type.
#[inline(always)]
pub(crate) fn is_word(element: Element) -> bool {
    matches!(element, Element::I64 | Element::U64)
}

#[cfg(test)]
mod tests {
    use farside_providers::{Completion, Order, Registration, Rma};

    use super::*;
    use crate::data::Blocks;
    use crate::data::reduce::Op;

    const ADAPTER: Offload =
        Offload::Full { order: Order::Connected, completion: Completion::Visible };
    const STREAM: Offload = Offload::Stream { zero_copy_bytes_max: 1 << 16 };
    const RMA: Route = Route::Rma(Lane::Network);
    const FRAME: Route = Route::Frame(Lane::Network);

    fn capabilities(offload: Option<Offload>) -> Capabilities {
        let (has_atomics, registration) = (true, Registration::Unpinned);
        let rma = offload.map(|offload| Rma {
            inline_bytes_max: 8,
            transfer_bytes_max: 1 << 20,
            offload,
            has_atomics,
            registration,
        });
        Capabilities { device: String::new(), frame_bytes_max: 4096, rma }
    }

    fn plan(network: Option<Offload>, may_batch: bool) -> Plan {
        Plan::new(&capabilities(Some(ADAPTER)), Some(&capabilities(network)), may_batch)
    }

    /// A short put, a long get, a scattered put, a notified put, a sum on a word, the same out of
    /// alignment, and a sum of reals.
    fn routes(plan: Plan, locality: Locality) -> [Route; 7] {
        let (plain, sum) = (Flags::default(), |element| Operation::Update(element, Op::Sum));
        let cases = [
            (Operation::Put, 8, 0, plain),
            (Operation::Get, 1 << 16, 0, plain),
            (Operation::Put, 8, 0, Flags { is_scattered: true, ..plain }),
            (Operation::Put, 1 << 16, 0, Flags { is_notified: true, ..plain }),
            (sum(Element::U64), 8, 0, plain),
            (sum(Element::U64), 8, 4, plain),
            (sum(Element::F64), 8, 0, plain),
        ];
        cases.map(|(operation, bytes, address, flags)| {
            let fragment = Fragment::block(operation, bytes, Blocks::NONE, Blocks::NONE);
            plan.route((locality, address), &fragment, flags, || false)
        })
    }

    #[test]
    fn each_network_has_its_routes() {
        let (atomic, if_busy) = (Route::Atomic, Route::FrameIfBusy);
        let table = [
            (Some(ADAPTER), true, [RMA, RMA, FRAME, RMA, atomic, FRAME, FRAME], Via::Write),
            (
                Some(Offload::Transfers),
                true,
                [RMA, RMA, FRAME, RMA, FRAME, FRAME, FRAME],
                Via::Frame,
            ),
            (
                Some(Offload::None),
                true,
                [if_busy, RMA, FRAME, FRAME, FRAME, FRAME, FRAME],
                Via::Frame,
            ),
            (Some(Offload::None), false, [RMA, RMA, FRAME, RMA, atomic, FRAME, FRAME], Via::Write),
            (Some(STREAM), true, [FRAME, RMA, FRAME, RMA, FRAME, FRAME, FRAME], Via::Frame),
            (None, false, [FRAME; 7], Via::Frame),
        ];
        for (network, may_batch, expected, stores) in table {
            let plan = plan(network, may_batch);
            assert_eq!(
                (routes(plan, Locality::Network), plan.stores()),
                (expected, stores),
                "{network:?}"
            );
        }
    }

    #[test]
    fn a_neighbours_words_belong_to_the_adapter_unless_a_hint_says_otherwise() {
        let (adapter, memory) = (plan(Some(ADAPTER), true), Route::Memory);
        let (rma, frame) = (Route::Rma(Lane::Node), Route::Frame(Lane::Node));
        assert_eq!(
            routes(adapter, Locality::Mapped),
            [memory, memory, memory, memory, Route::Atomic, memory, memory]
        );
        assert_eq!(
            routes(adapter, Locality::Node),
            [rma, rma, frame, rma, Route::Atomic, frame, frame]
        );
        assert_eq!(adapter.path(Locality::Node).lanes(), [Lane::Node, Lane::Network]);
        let scopes =
            [Locality::Mapped, Locality::Network].map(|it| adapter.path(it).widen(Scope::Local));
        assert_eq!(scopes, [Scope::Remote, Scope::Local]);
        let cpu = adapter.with_cpu_atomics(true);
        assert_eq!(routes(cpu, Locality::Mapped), [memory; 7]);
        assert!(cpu.path(Locality::Mapped).is_immediate());
    }

    #[test]
    fn an_observed_window_keeps_its_routes_and_loses_its_fast_paths() {
        let plain = plan(Some(ADAPTER), true);
        for plain in [plain, plain.with_cpu_atomics(true)] {
            for locality in [Locality::Mapped, Locality::Node, Locality::Network] {
                let (observed, path) = (plain.observed(true), plain.observed(true).path(locality));
                assert_eq!(routes(observed, locality), routes(plain, locality));
                assert_eq!(path.lanes(), plain.path(locality).lanes());
                assert!(!path.is_mapped() && !path.has_rdma() && !path.has_verbs_atomics());
                assert!(!path.has_local_lock() && !path.uses_only_network());
            }
        }
    }
}
