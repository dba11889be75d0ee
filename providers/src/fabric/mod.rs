//! The libfabric provider: one reliable-datagram endpoint of `cxi`, `efa`, `opx`, `tcp` or any
//! other of libfabric's providers, from version 1.17 on.
//!
//! Set-up runs from `library` through `info` to `endpoint`. On the data path, `post` takes one of
//! the `slots` and hands its entry in `buffers` to libfabric, and `completion` takes it back.

mod buffers;
mod completion;
mod efa;
mod endpoint;
mod failure;
mod info;
mod library;
mod object;
mod peer;
mod post;
mod receives;
mod slots;
mod sockets;
#[doc(hidden)]
pub mod sys;

// For the raw-libfabric benchmark, which shares our set-up but not our data path.
#[doc(hidden)]
pub use endpoint::{Endpoint, QueueShape};
pub use info::devices;

use std::net::IpAddr;
use std::sync::Arc;

use crate::{
    Access, AddressBook, Atomic, Capabilities, Completion, Config, Error, Events, Local, Offload,
    Order, PeerTable, Post, Region, Registration, Remote, Result, Rma, Sleep, Transport, Wake,
};
use buffers::{Buffers, FRAME_BYTES_MAX, INLINE_BYTES_MAX, OPERATIONS, RECEIVES, SENDS};
use library::Library;
use peer::{Address, Peer, Protocol};
use receives::Receives;
use slots::Slots;

/// Providers claim any size, but pass lengths to system calls that stop short of 2 GiB.
const TRANSFER_BYTES_MAX: usize = 1 << 30;

/// An endpoint of one of libfabric's providers.
///
/// Dropping it gives frames that [`send`](Transport::send) accepted up to a second to leave, and
/// then [aborts](Transport::abort) it.
#[repr(align(128))] // It shares no cache line with another thread's.
pub struct Fabric {
    // Closes before `buffers` is freed.
    endpoint: Endpoint,
    buffers: Buffers,
    operations: Slots,
    sends: Slots,
    receives: Receives,
    /// The ranks, then the contexts that were admitted.
    peers: PeerTable<Peer>,
    addresses: Arc<dyn AddressBook>,
    capabilities: Capabilities,
    protocol: Protocol,
    provider: String,
    /// Names the device that was chosen, so that contexts open the same.
    config: Config,
}

impl Fabric {
    /// Opens an endpoint. `provider` is libfabric's name, such as "tcp" or "verbs;ofi_rxm".
    pub fn open(provider: &str, config: &Config) -> Result<Self> {
        let entries = (OPERATIONS + SENDS + RECEIVES).into();
        // A descriptor slows every round trip over tcp. Whoever wants one gives the full name.
        let sleeps = provider != "tcp";
        let mut endpoint = Endpoint::open(provider, config, QueueShape { entries, sleeps })?;
        // SAFETY: nothing fails before both are fields, whose order drops the endpoint first.
        let buffers = unsafe { Buffers::new(&mut endpoint) }?;
        let attributes = endpoint.attributes;
        let rma = Rma {
            inline_bytes_max: INLINE_BYTES_MAX,
            transfer_bytes_max: attributes.message_bytes_max.min(TRANSFER_BYTES_MAX),
            offload: offload(&endpoint),
            has_atomics: endpoint.has_atomics(),
            // A context has its own domain, as threads in one domain would need a lock.
            registration: match (attributes.local_registration, attributes.pins_memory) {
                (true, _) => Registration::LocalPerEndpoint,
                (false, true) => Registration::Pinned,
                (false, false) => Registration::Unpinned,
            },
        };
        let capabilities = Capabilities {
            device: endpoint.device.clone(),
            frame_bytes_max: attributes.message_bytes_max.min(FRAME_BYTES_MAX),
            rma: Some(rma),
        };
        // Our slots must run out before the provider's, which are not shared fairly.
        let operations = (attributes.posts_max / 2).clamp(1, OPERATIONS.into()) as u16;
        let mut this = Self {
            receives: Receives::new(buffers.receives),
            buffers,
            operations: Slots::new(operations, config.ranks),
            sends: Slots::new(SENDS, config.ranks),
            peers: PeerTable::new(config.ranks),
            addresses: Arc::new(Vec::new()),
            capabilities,
            protocol: rma.offload.into(),
            provider: provider.into(),
            config: Config { device: Some(endpoint.device_name.clone()), ..config.clone() },
            endpoint,
        };
        this.receives.replenish(&this.endpoint, &this.buffers)?;
        Ok(this)
    }
}

/// What carries out operations at their target. libfabric has no attribute for it: its progress
/// model is manual on `cxi`, which needs no polls, and automatic on `tcp`, which does.
fn offload(endpoint: &Endpoint) -> Offload {
    if endpoint.attributes.is_passive_target {
        // We ask for no order, and for completion on delivery.
        Offload::Full { order: Order::None, completion: Completion::Visible }
    } else if endpoint.attributes.is_efa && efa::has_device_writes(endpoint) {
        Offload::Transfers
    } else {
        Offload::None
    }
}

// SAFETY: operations are reported on libfabric's completions, and aborting closes the endpoint.
unsafe impl Transport for Fabric {
    #[inline]
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn address(&self) -> Vec<u8> {
        let release = Library::get().expect("an endpoint is open").version();
        Address { name: self.endpoint.address(), protocol: self.protocol, release }.encode()
    }

    fn ip_address(&self) -> Option<IpAddr> {
        self.endpoint.ip_address
    }

    fn connect(&mut self, addresses: &[Vec<u8>]) -> Result<()> {
        self.connect_on_demand(Arc::new(addresses.to_vec()))
    }

    fn address_class(&self) -> Option<Vec<u8>> {
        Some(vec![self.protocol as u8])
    }

    fn connect_on_demand(&mut self, book: Arc<dyn AddressBook>) -> Result<()> {
        Address::check_alike(&*book)?;
        self.addresses = book;
        Ok(())
    }

    fn open_context(&self) -> Result<Self> {
        let mut context = Self::open(&self.provider, &self.config)?;
        context.addresses = self.addresses.clone();
        Ok(context)
    }

    fn admit(&mut self, rank: usize, address: &[u8]) -> Result<usize> {
        let peer = self.resolve(rank, address).map_err(|_| Error::not_a_context(rank))?;
        self.peers.push(peer);
        self.operations.add_peer();
        self.sends.add_peer();
        Ok(self.peers.len() - 1)
    }

    unsafe fn register(&mut self, start: *mut u8, bytes: usize, access: Access) -> Result<Region> {
        // SAFETY: the caller's promises are the same.
        unsafe { self.endpoint.register(start, bytes, access) }
    }

    fn deregister(&mut self, region: Region) {
        self.endpoint.deregister(region);
    }

    #[inline]
    unsafe fn write_inline(
        &mut self,
        peer: usize,
        source: *const u8,
        bytes: usize,
        target: Remote,
    ) -> Result<Post> {
        // SAFETY: the request is fresh, and the caller's promises are the same.
        self.post_operation(peer, |request| unsafe { request.write_inline(source, bytes, target) })
    }

    #[inline]
    unsafe fn write(&mut self, peer: usize, source: Local, target: Remote) -> Result<Post> {
        // SAFETY: the request is fresh, and the caller's promises are the same.
        self.post_operation(peer, |request| unsafe { request.write(source, target) })
    }

    #[inline]
    unsafe fn read(&mut self, peer: usize, sink: Local, target: Remote) -> Result<Post> {
        // SAFETY: the request is fresh, and the caller's promises are the same.
        self.post_operation(peer, |request| unsafe { request.read(sink, target) })
    }

    #[inline]
    unsafe fn atomic(
        &mut self,
        peer: usize,
        atomic: Atomic,
        sink: Local,
        target: Remote,
    ) -> Result<Post> {
        // SAFETY: the request is fresh, and the caller's promises are the same.
        self.post_operation(peer, |request| unsafe { request.atomic(atomic, sink, target) })
    }

    fn send(&mut self, peer: usize, frame: &[u8], _wake: Wake) -> Result<bool> {
        self.post_frame(peer, frame)
    }

    #[inline]
    fn poll(&mut self, events: &mut impl Events) -> Result<bool> {
        self.reap(events)
    }

    fn prepare_sleep(&mut self) -> Result<Sleep> {
        self.endpoint.prepare_sleep()
    }

    fn abort(&mut self) {
        if !self.endpoint.is_shut() {
            self.settle();
            self.endpoint.shut();
        }
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        if !self.endpoint.is_shut() {
            self.linger();
            self.abort();
        }
    }
}
