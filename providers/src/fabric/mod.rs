//! The libfabric provider: one reliable-datagram endpoint of `efa`, `tcp`, `sockets` or any other
//! of libfabric's providers, from version 1.17 on.
//!
//! Set-up runs from `library` through `offer` to `endpoint`. On the data path, `post` takes one of
//! the `slots` and lends its part of `staging` to libfabric, and `completion` takes it back. On a
//! bare socket, transfers share a slot as a `sheaf`.

mod completion;
mod efa;
mod endpoint;
mod failure;
mod inbox;
mod library;
mod listener;
mod object;
mod offer;
mod pacing;
mod peer;
mod post;
mod sheaf;
mod slots;
mod sockets;
mod staging;
#[doc(hidden)]
pub mod sys;

// For the raw-libfabric benchmark, which shares our set-up but not our data path.
#[doc(hidden)]
pub use endpoint::{Endpoint, QueueShape};
pub use offer::devices;

use std::net::IpAddr;
use std::sync::Arc;

use crate::{
    Access, Atomic, Atomics, Capabilities, Config, Error, Events, Local, Offload, Post, Region,
    Registration, Remote, Result, Rma, Sleep, Transport, Wake,
};
use inbox::Inbox;
use listener::Listener;
use peer::Peer;
use sheaf::{Direction, Gathering};
use slots::Slots;
use staging::{INLINE_BYTES_MAX, OPERATIONS, RECEIVES, SENDS, Staging, TAIL_BYTES_MAX};

/// Providers claim any size, but pass lengths to system calls that stop short of 2 GiB.
const TRANSFER_BYTES_MAX: usize = 1 << 30;

/// An endpoint of one of libfabric's providers.
///
/// Dropping it gives frames that [`send`](Transport::send) accepted up to a second to leave, and
/// then [aborts](Transport::abort) it.
#[repr(align(128))] // It shares no cache line with another thread's.
pub struct Fabric {
    // Closes before `staging` is freed.
    endpoint: Endpoint,
    staging: Staging,
    operations: Slots,
    /// Only on bare `tcp`.
    gathering: Option<Gathering>,
    sends: Slots,
    inbox: Inbox,
    /// The ranks, then the contexts that were admitted.
    peers: Vec<Peer>,
    /// By rank.
    addresses: Arc<[Vec<u8>]>,
    capabilities: Capabilities,
    provider: String,
    /// Names the device that was chosen, so that contexts open the same.
    config: Config,
}

impl Fabric {
    /// Opens an endpoint. `provider` is libfabric's name, such as "tcp" or "verbs;ofi_rxm".
    pub fn open(provider: &str, config: &Config) -> Result<Self> {
        let entries = (OPERATIONS + SENDS + RECEIVES).into();
        // A descriptor slows every round trip over tcp. Whoever wants one gives the full name.
        // EFA's, where there is one, does not announce that it is time to send a packet again.
        let sleeps = !["tcp", efa::NAME].contains(&provider);
        let mut endpoint = Endpoint::open(provider, config, QueueShape { entries, sleeps })?;
        // SAFETY: nothing fails before both are fields, whose order drops the endpoint first.
        let staging = unsafe { Staging::new(&mut endpoint) }?;
        let (terms, offload) = (endpoint.terms, endpoint.offload);
        let rma = Rma {
            inline_bytes_max: INLINE_BYTES_MAX,
            transfer_bytes_max: terms.message_bytes_max.min(TRANSFER_BYTES_MAX),
            offload: match () {
                _ if terms.is_bare_tcp => Offload::Stream { zero_copy_bytes_max: TAIL_BYTES_MAX },
                // EFA promises to write only once under an option that few devices have.
                _ if offload.writes => Offload::Transfers,
                // We asked for manual progress, and some that claim otherwise need it too.
                _ => Offload::None,
            },
            atomics: match (endpoint.has_atomics(), terms.orders_atomics) {
                (false, _) => Atomics::None,
                (true, false) => Atomics::Unordered,
                (true, true) => Atomics::Ordered,
            },
            // A context has its own domain, as threads in one domain would need a lock.
            registration: match (terms.local_registration, terms.pins_memory) {
                (true, _) => Registration::LocalPerEndpoint,
                (false, true) => Registration::Pinned,
                (false, false) => Registration::Unpinned,
            },
        };
        let capabilities = Capabilities {
            device: endpoint.device.clone(),
            frame_bytes_max: terms.message_bytes_max.min(staging.frame_bytes),
            rma: Some(rma),
        };
        // Our slots must run out before the provider's, which are not shared fairly.
        let operations = (terms.posts_max / 2).clamp(1, OPERATIONS.into()) as u16;
        let mut this = Self {
            inbox: Inbox::new(staging.receives),
            staging,
            operations: Slots::new(operations, config.ranks),
            gathering: None,
            sends: Slots::new(SENDS, config.ranks),
            peers: Vec::new(),
            addresses: Arc::default(),
            capabilities,
            provider: provider.into(),
            config: Config { device: Some(endpoint.device_name.clone()), ..config.clone() },
            endpoint,
        };
        this.inbox.replenish(&this.endpoint, &this.staging)?;
        Ok(this)
    }

    fn resolve(&mut self, rank: usize, address: &[u8]) -> Result<Peer> {
        let to_tune = self.endpoint.tuning.zip(Listener::at(address));
        Ok(Peer::new(rank, self.endpoint.resolve(address)?, to_tune))
    }
}

// SAFETY: operations are reported on libfabric's completions, and aborting closes the endpoint.
unsafe impl Transport for Fabric {
    #[inline]
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn address(&self) -> Vec<u8> {
        self.endpoint.address().to_vec()
    }

    fn ip_address(&self) -> Option<IpAddr> {
        self.endpoint.ip_address
    }

    fn connect(&mut self, addresses: &[Vec<u8>]) -> Result<()> {
        let resolve = |(rank, address): (_, &Vec<u8>)| self.resolve(rank, address);
        self.peers = addresses.iter().enumerate().map(resolve).collect::<Result<_>>()?;
        self.addresses = addresses.into();
        Ok(())
    }

    fn open_context(&self) -> Result<Self> {
        let mut context = Self::open(&self.provider, &self.config)?;
        context.peers = (0..self.addresses.len()).map(Peer::unresolved).collect();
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
        let inject_bytes_max = self.endpoint.terms.inject_bytes_max;
        // SAFETY: the route is fresh, and the caller's promises are the same.
        self.post_operation(peer, |route| unsafe {
            route.write_inline(source, bytes, target, inject_bytes_max)
        })
    }

    #[inline]
    unsafe fn write(&mut self, peer: usize, source: Local, target: Remote) -> Result<Post> {
        if self.endpoint.terms.is_bare_tcp {
            // SAFETY: the caller's promises are the same.
            return unsafe { self.gather(Direction::Write, peer, (source, target)) };
        }
        // SAFETY: the route is fresh, and the caller's promises are the same.
        self.post_operation(peer, |route| unsafe { route.write(source, target) })
    }

    #[inline]
    unsafe fn read(&mut self, peer: usize, sink: Local, target: Remote) -> Result<Post> {
        if self.endpoint.terms.is_bare_tcp {
            // SAFETY: the caller's promises are the same.
            return unsafe { self.gather(Direction::Read, peer, (sink, target)) };
        }
        // SAFETY: the route is fresh, and the caller's promises are the same.
        self.post_operation(peer, |route| unsafe { route.read(sink, target) })
    }

    #[inline]
    unsafe fn atomic(
        &mut self,
        peer: usize,
        atomic: Atomic,
        sink: Local,
        target: Remote,
    ) -> Result<Post> {
        // SAFETY: the route is fresh, and the caller's promises are the same.
        self.post_operation(peer, |route| unsafe { route.atomic(atomic, sink, target) })
    }

    fn fence(&mut self, _peer: usize) -> Result<Post> {
        unreachable!("a fence is only for endpoints that order writes")
    }

    #[inline]
    fn request_completion(&mut self, _peer: usize) -> Result<bool> {
        // Every operation has a completion of its own.
        self.post_gathered()
    }

    fn send(&mut self, peer: usize, frame: &[u8], _wake: Wake) -> Result<bool> {
        // SAFETY: there is no tail.
        unsafe { self.post_frame(peer, frame, None) }
    }

    unsafe fn send_zero_copy(&mut self, peer: usize, head: &[u8], tail: Local) -> Result<bool> {
        // SAFETY: the caller's promises are the same.
        unsafe { self.post_frame(peer, head, Some(tail)) }
    }

    #[inline]
    fn poll(&mut self, events: &mut impl Events) -> Result<bool> {
        self.post_gathered()?;
        self.reap(events)
    }

    fn prepare_sleep(&mut self) -> Result<Sleep> {
        if self.post_gathered()? { self.endpoint.prepare_sleep() } else { Ok(Sleep::NotNow) }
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
