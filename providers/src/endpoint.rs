//! Any provider, chosen at run time and dispatched without a pointer.

use crate::Transport;
use crate::fabric::Fabric;
use crate::shm::Shm;
use crate::verbs::Verbs;

/// An endpoint of one of the providers.
#[allow(clippy::large_enum_variant, reason = "a box would cost the data path a load")]
#[repr(u8)]
pub enum Endpoint {
    /// libibverbs.
    Verbs(Verbs),
    /// libfabric.
    Fabric(Fabric),
    /// Shared memory.
    Shm(Shm),
}

impl Endpoint {
    /// The endpoint, if posting to it costs so little that its callers' instructions matter.
    #[inline(always)]
    pub fn as_adapter(&mut self) -> Option<&mut impl Transport> {
        if let Self::Verbs(verbs) = self { Some(verbs) } else { None }
    }
}

/// Evaluates the same call on whichever provider this is. With `wrap`, it gives another endpoint.
macro_rules! each {
    (wrap $endpoint:expr, $inner:ident => $call:expr) => {
        match $endpoint {
            Endpoint::Verbs($inner) => $call.map(Endpoint::Verbs),
            Endpoint::Fabric($inner) => $call.map(Endpoint::Fabric),
            Endpoint::Shm($inner) => $call.map(Endpoint::Shm),
        }
    };
    ($endpoint:expr, $inner:ident => $call:expr) => {
        match $endpoint {
            Endpoint::Verbs($inner) => $call,
            Endpoint::Fabric($inner) => $call,
            Endpoint::Shm($inner) => $call,
        }
    };
}

/// Implements `Transport` for an enum of endpoints, given a macro like `each`.
macro_rules! forward_transport {
    ($endpoint:ty, $each:ident) => {
        use $crate::{
            Access, Atomic, Capabilities, Events, Local, Post, Region, Remote, Result, Sleep, Wake,
        };

        impl Transport for $endpoint {
            fn capabilities(&self) -> &Capabilities {
                $each!(self, inner => inner.capabilities())
            }

            fn address(&self) -> Vec<u8> {
                $each!(self, inner => inner.address())
            }

            fn ip_address(&self) -> Option<std::net::IpAddr> {
                $each!(self, inner => inner.ip_address())
            }

            fn connect(&mut self, addresses: &[Vec<u8>]) -> Result<()> {
                $each!(self, inner => inner.connect(addresses))
            }

            fn open_context(&self) -> Result<Self> {
                $each!(wrap self, inner => inner.open_context())
            }

            fn admit(&mut self, rank: usize, address: &[u8]) -> Result<usize> {
                $each!(self, inner => inner.admit(rank, address))
            }

            fn connector(&self) -> Option<std::sync::Arc<dyn $crate::Connector>> {
                $each!(self, inner => inner.connector())
            }

            unsafe fn register(&mut self, start: *mut u8, bytes: usize, access: Access) -> Result<Region> {
                // SAFETY: the same contract.
                unsafe { $each!(self, inner => inner.register(start, bytes, access)) }
            }

            fn deregister(&mut self, region: Region) {
                $each!(self, inner => inner.deregister(region));
            }

            #[inline]
            unsafe fn write_inline(
                &mut self,
                peer: usize,
                source: *const u8,
                bytes: usize,
                target: Remote,
            ) -> Result<Post> {
                // SAFETY: the same contract.
                unsafe { $each!(self, inner => inner.write_inline(peer, source, bytes, target)) }
            }

            #[inline]
            unsafe fn write(&mut self, peer: usize, source: Local, target: Remote) -> Result<Post> {
                // SAFETY: the same contract.
                unsafe { $each!(self, inner => inner.write(peer, source, target)) }
            }

            #[inline]
            unsafe fn read(&mut self, peer: usize, sink: Local, target: Remote) -> Result<Post> {
                // SAFETY: the same contract.
                unsafe { $each!(self, inner => inner.read(peer, sink, target)) }
            }

            #[inline]
            unsafe fn atomic(
                &mut self,
                peer: usize,
                atomic: Atomic,
                sink: Local,
                target: Remote,
            ) -> Result<Post> {
                // SAFETY: the same contract.
                unsafe { $each!(self, inner => inner.atomic(peer, atomic, sink, target)) }
            }

            fn fence(&mut self, peer: usize) -> Result<Post> {
                $each!(self, inner => inner.fence(peer))
            }

            #[inline]
            fn request_completion(&mut self, peer: usize) -> Result<bool> {
                $each!(self, inner => inner.request_completion(peer))
            }

            fn send(&mut self, peer: usize, frame: &[u8], wake: Wake) -> Result<bool> {
                $each!(self, inner => inner.send(peer, frame, wake))
            }

            unsafe fn send_with_tail(
                &mut self,
                peer: usize,
                head: &[u8],
                tail: Local,
            ) -> Result<bool> {
                // SAFETY: the same contract.
                $each!(self, inner => unsafe { inner.send_with_tail(peer, head, tail) })
            }

            #[inline]
            fn poll(&mut self, events: &mut impl Events) -> Result<bool> {
                $each!(self, inner => inner.poll(events))
            }

            #[inline]
            fn lend_a_hand(&mut self) -> bool {
                $each!(self, inner => inner.lend_a_hand())
            }

            fn prepare_sleep(&mut self) -> Result<Sleep> {
                $each!(self, inner => inner.prepare_sleep())
            }

            fn abort(&mut self) {
                $each!(self, inner => inner.abort());
            }
        }
    };
}
#[cfg(feature = "sim")]
pub(crate) use forward_transport;

forward_transport!(Endpoint, each);
