//! Any provider, chosen at run time. The built-in ones are dispatched without a pointer.

use std::net::IpAddr;
use std::sync::Arc;

use crate::fabric::Fabric;
use crate::shm::Shm;
use crate::tcp::Tcp;
use crate::verbs::Verbs;
use crate::{
    Access, AddressBook, Atomic, Capabilities, Connector, Events, Local, Post, Region, Remote,
    Result, Sleep, Transport, Wake,
};

/// An endpoint of one of the providers.
#[allow(clippy::large_enum_variant, reason = "a box would cost the data path a load")]
#[repr(u8)]
pub enum AnyTransport {
    /// libibverbs.
    Verbs(Verbs),
    /// libfabric.
    Fabric(Fabric),
    /// Shared memory.
    Shm(Shm),
    /// The kernel's sockets.
    Tcp(Tcp),
    /// One that the program has supplied.
    Custom(Box<dyn DynTransport>),
}

/// The two methods of [`Transport`] that a trait object lacks.
pub trait DynTransport: Transport {
    /// [`Transport::poll`].
    fn poll_dyn(&mut self, events: &mut dyn Events) -> Result<bool>;
    /// [`Transport::open_context`].
    fn open_dyn(&self) -> Result<Box<dyn DynTransport>>;
}

impl<T: Transport + 'static> DynTransport for T {
    fn poll_dyn(&mut self, mut events: &mut dyn Events) -> Result<bool> {
        self.poll(&mut events)
    }

    fn open_dyn(&self) -> Result<Box<dyn DynTransport>> {
        Ok(Box::new(self.open_context()?))
    }
}

impl AnyTransport {
    /// The endpoint, if posting to it costs so little that its callers' instructions matter.
    #[inline(always)]
    pub fn as_verbs(&mut self) -> Option<&mut impl Transport> {
        if let Self::Verbs(verbs) = self { Some(verbs) } else { None }
    }

    /// The endpoint, if polling it costs so little that a call would matter.
    #[inline(always)]
    pub fn as_shm(&mut self) -> Option<&mut Shm> {
        if let Self::Shm(shm) = self { Some(shm) } else { None }
    }
}

/// Passes each method on to whichever provider this is.
macro_rules! forward {
    ($($(#[$hint:meta])? [$($keyword:tt)+] $name:ident($($mut:ident)?; $($argument:ident: $type:ty),*) -> $result:ty;)+) => {$(
        $(#[$hint])?
        #[allow(unsafe_op_in_unsafe_fn, reason = "the contract is the same")]
        $($keyword)+ $name(&$($mut)? self, $($argument: $type),*) -> $result {
            match self {
                Self::Verbs(inner) => inner.$name($($argument),*),
                Self::Fabric(inner) => inner.$name($($argument),*),
                Self::Shm(inner) => inner.$name($($argument),*),
                Self::Tcp(inner) => inner.$name($($argument),*),
                Self::Custom(inner) => inner.$name($($argument),*),
            }
        }
    )+};
}

// SAFETY: each variant keeps the contract.
unsafe impl Transport for AnyTransport {
    forward! {
        [fn] capabilities(;) -> &Capabilities;
        [fn] address(;) -> Vec<u8>;
        [fn] ip_address(;) -> Option<IpAddr>;
        [fn] connect(mut; addresses: &[Vec<u8>]) -> Result<()>;
        [fn] address_class(;) -> Option<Vec<u8>>;
        [fn] connect_on_demand(mut; book: Arc<dyn AddressBook>) -> Result<()>;
        [fn] admit(mut; rank: usize, address: &[u8]) -> Result<usize>;
        [fn] connector(;) -> Option<Arc<dyn Connector>>;
        [unsafe fn] register(mut; start: *mut u8, bytes: usize, access: Access) -> Result<Region>;
        [fn] deregister(mut; region: Region) -> ();
        #[inline]
        [unsafe fn] write_inline(mut; peer: usize, source: *const u8, bytes: usize, target: Remote) -> Result<Post>;
        #[inline]
        [unsafe fn] write(mut; peer: usize, source: Local, target: Remote) -> Result<Post>;
        #[inline]
        [unsafe fn] read(mut; peer: usize, sink: Local, target: Remote) -> Result<Post>;
        #[inline]
        [unsafe fn] atomic(mut; peer: usize, atomic: Atomic, sink: Local, target: Remote) -> Result<Post>;
        [fn] fence(mut; peer: usize) -> Result<Post>;
        #[inline]
        [fn] request_completion(mut; peer: usize) -> Result<bool>;
        #[inline]
        [fn] send(mut; peer: usize, frame: &[u8], wake: Wake) -> Result<bool>;
        [unsafe fn] send_zero_copy(mut; peer: usize, head: &[u8], payload: Local) -> Result<bool>;
        #[inline]
        [fn] assist_peers(mut;) -> bool;
        [fn] prepare_sleep(mut;) -> Result<Sleep>;
        [fn] abort(mut;) -> ();
    }

    fn open_context(&self) -> Result<Self> {
        match self {
            Self::Verbs(inner) => inner.open_context().map(Self::Verbs),
            Self::Fabric(inner) => inner.open_context().map(Self::Fabric),
            Self::Shm(inner) => inner.open_context().map(Self::Shm),
            Self::Tcp(inner) => inner.open_context().map(Self::Tcp),
            Self::Custom(inner) => inner.open_dyn().map(Self::Custom),
        }
    }

    #[inline]
    fn poll(&mut self, events: &mut impl Events) -> Result<bool> {
        match self {
            Self::Verbs(inner) => inner.poll(events),
            Self::Fabric(inner) => inner.poll(events),
            Self::Shm(inner) => inner.poll(events),
            Self::Tcp(inner) => inner.poll(events),
            Self::Custom(inner) => inner.poll_dyn(events),
        }
    }
}
