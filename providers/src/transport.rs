//! The contract between Farside and whatever moves its bytes.

use std::net::IpAddr;
use std::os::fd::RawFd;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{AddressBook, Capabilities, Result};

/// The place of an operation among those posted to one peer. Tickets start above zero and never
/// fall. Operations that complete together may share one.
pub type Ticket = u64;

/// The answer to posting an operation.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Post {
    /// The operation is complete.
    Done,
    /// The operation is complete once [`Events::completed`] reports this ticket or a later one.
    InFlight(Ticket),
    /// The same, but it waits here for others to share its trip. It leaves with the next
    /// [`poll`](Transport::poll) at the latest, which Farside makes within a bounded time.
    Queued(Ticket),
    /// Nothing was posted. Poll, then repeat the call.
    Busy,
}

/// Who may do what with a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// This endpoint reads it. The pages may be read-only.
    Source,
    /// This endpoint reads and writes it.
    Local,
    /// Peers too write it, read it and apply atomics to it.
    Remote,
}

/// Registered memory. It stays registered until [`Transport::deregister`].
#[derive(Debug)]
pub struct Region {
    /// How peers name its first byte.
    pub remote: Remote,
    /// What a [`Local`] inside it must carry.
    pub descriptor: usize,
    /// The provider's own record of it.
    pub handle: usize,
}

/// A buffer of this process.
#[derive(Clone, Copy, Debug)]
pub struct Local {
    /// The first byte.
    pub start: *mut u8,
    /// The length: above zero, and within [`Rma::transfer_bytes_max`](crate::Rma::transfer_bytes_max).
    pub bytes: usize,
    /// That of the [`Region`] around it, or zero where the provider needs no local registration.
    pub descriptor: usize,
}

/// A byte in a peer's region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Remote {
    /// A virtual address or an offset, as the provider prefers.
    pub address: u64,
    /// The region's key.
    pub key: u64,
}

impl Remote {
    /// The byte that lies `offset_bytes` further on in the same region.
    #[inline]
    #[must_use]
    pub fn plus(self, offset_bytes: usize) -> Self {
        Self { address: self.address.wrapping_add(offset_bytes as u64), ..self }
    }
}

/// An update of an aligned 64-bit word, which fetches the word's earlier value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Adds, wrapping around.
    FetchAdd(u64),
    /// Stores `new` if the word holds `expected`.
    CompareSwap {
        /// The value to look for.
        expected: u64,
        /// The value to leave.
        new: u64,
    },
}

/// No endpoint's address is longer.
pub const ADDRESS_BYTES_MAX: usize = 256;

/// Whether a frame must end its receiver's sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// The receiver may not expect the frame.
    Always,
    /// The receiver is polling for it. A provider may wake it all the same.
    IfFree,
}

/// What [`Transport::prepare_sleep`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    /// There is work already: poll.
    NotNow,
    /// This descriptor turns readable when a frame with [`Wake::Always`] arrives, or when a peer's
    /// operation needs this endpoint to poll. It lives as long as the endpoint, even if aborted.
    Until(RawFd),
    /// The provider cannot signal work. Sleep briefly, then poll.
    Briefly,
}

/// Receives what [`Transport::poll`] finds.
pub trait Events {
    /// Every operation posted to `peer`, up to and including `through`, is complete: written data
    /// has been delivered, fetched data has arrived, and the buffers are free.
    fn completed(&mut self, peer: usize, through: Ticket);

    /// A frame has arrived. It may come from anyone who can reach the endpoint.
    fn frame(&mut self, frame: &[u8]);

    /// `peer` has closed its connection, and will answer no frame. Ranks do so as they leave.
    fn closed(&mut self, _peer: usize) {}
}

impl Events for &mut dyn Events {
    fn completed(&mut self, peer: usize, through: Ticket) {
        (**self).completed(peer, through);
    }

    fn frame(&mut self, frame: &[u8]) {
        (**self).frame(frame);
    }

    fn closed(&mut self, peer: usize) {
        (**self).closed(peer);
    }
}

/// The part of an endpoint that connects peers on first use. Any thread can serve it while another
/// uses the endpoint, and a peer's first operation waits until one does.
///
/// An error is final, as one from polling is. Once the endpoint and its contexts are aborted,
/// serving does nothing.
pub trait Connector: Send + Sync {
    /// Turns readable when there is work, and stays so until [`Self::serve_announced`].
    fn descriptor(&self) -> RawFd;

    /// Answers peers, and repeats what they have not answered. Cheap when there is nothing to do.
    fn serve(&self) -> Result<()>;

    /// Whether it waits for the primary endpoint, and whether for a context, to
    /// [prepare to sleep](Transport::prepare_sleep) and be polled, even if nobody is using that.
    fn awaits_endpoints(&self) -> (bool, bool) {
        (false, false)
    }

    /// Like [`Self::serve`], for the thread that sleeps on the descriptor.
    fn serve_announced(&self) -> Result<()>;
}

/// One endpoint of a provider. Peers are named by their rank in the job, and a rank is its own
/// peer too.
///
/// A rank's *primary endpoint* is the one whose address the job exchanges. It can open *contexts*:
/// further endpoints with queues of their own, whose peers are all ranks' primary endpoints.
///
/// Posting may answer busy while it connects to a peer for the first time. Apart from that, only
/// the methods that connect, open, admit or register allocate or block. An error from posting or
/// polling is final: the caller must [`abort`](Self::abort).
///
/// For safety, every `unsafe` method that names a peer also needs that to be a rank of the job,
/// and the endpoint not to have been aborted.
///
/// A transport with no [`Rma`](crate::Rma) needs only the methods that have no default. Without
/// [`prepare_sleep`](Self::prepare_sleep), an idle rank polls it now and then.
///
/// # Safety
///
/// Safe programs rely on what these methods say. An endpoint must touch only the memory that it
/// was given, and no buffer after it has reported that operation complete or has been aborted. It
/// must report only peers and tickets that it was asked for, deliver frames unchanged, and keep
/// every promise of its [`Capabilities`].
pub unsafe trait Transport: Send {
    /// What this endpoint can do.
    fn capabilities(&self) -> &Capabilities;

    /// What peers need to reach this endpoint.
    fn address(&self) -> Vec<u8>;

    /// The IP address of its interface, if that has one which other machines can use.
    fn ip_address(&self) -> Option<IpAddr> {
        None
    }

    /// Learns the address of every rank, in rank order. No rank posts before all have done so.
    fn connect(&mut self, addresses: &[Vec<u8>]) -> Result<()>;

    /// Offers [`connect_on_demand`](Self::connect_on_demand), with which a large job starts sooner
    /// and holds less. The bytes stand for whatever an endpoint must know of all ranks before it
    /// talks to any, such as their limits. Most ranks must give the same, which may be none.
    fn address_class(&self) -> Option<Vec<u8>> {
        None
    }

    /// Takes the place of [`connect`](Self::connect) if every rank has given a class. The endpoint
    /// keeps the book, and looks a peer up when it first has to do with it.
    fn connect_on_demand(&mut self, _book: Arc<dyn AddressBook>) -> Result<()> {
        unreachable!("this endpoint has no class")
    }

    /// Opens a context of this primary endpoint, which has connected. No other rank takes part, and
    /// an error changes nothing.
    ///
    /// The context is connected too. It uses the same [`Remote`]s and receives frames, but is the
    /// target of no operation. Its data path shares no lock and no written cache line with another
    /// endpoint's. This endpoint's [`Connector`] serves it. Aborting or dropping either leaves
    /// the other open.
    fn open_context(&self) -> Result<Self>
    where
        Self: Sized;

    /// Tells this primary endpoint of the context of `rank` that has `address`, of at most 256 bytes,
    /// and from which a frame has come. An error changes nothing.
    ///
    /// Returns a peer number that only [`send`](Self::send) takes. These count on from the number
    /// of ranks. [`Events::completed`] may report them, but errors name `rank`.
    fn admit(&mut self, rank: usize, address: &[u8]) -> Result<usize>;

    /// What must be served for peers to connect, unless polling does that.
    fn connector(&self) -> Option<Arc<dyn Connector>> {
        None
    }

    /// Registers `bytes` bytes, at least one, from `start`. An error changes nothing.
    ///
    /// # Safety
    /// The memory must stay mapped, and fit for `access`, until it is deregistered.
    unsafe fn register(
        &mut self,
        start: *mut u8,
        _bytes: usize,
        _access: Access,
    ) -> Result<Region> {
        Ok(Region { remote: Remote { address: start as u64, key: 0 }, descriptor: 0, handle: 0 })
    }

    /// Ends a registration made by this endpoint.
    fn deregister(&mut self, _region: Region) {}

    /// Writes from any memory, which is the caller's again on return.
    ///
    /// # Safety
    /// `source` must be readable for `bytes` bytes: at least one, and at most
    /// [`Rma::inline_bytes_max`](crate::Rma::inline_bytes_max).
    unsafe fn write_inline(
        &mut self,
        _peer: usize,
        _source: *const u8,
        _bytes: usize,
        _target: Remote,
    ) -> Result<Post> {
        unreachable!("this endpoint has no writes")
    }

    /// Writes `source` to the peer.
    ///
    /// # Safety
    /// `source` must stay readable until the operation completes or the endpoint is aborted.
    unsafe fn write(&mut self, _peer: usize, _source: Local, _target: Remote) -> Result<Post> {
        unreachable!("this endpoint has no writes")
    }

    /// Reads from the peer into `sink`.
    ///
    /// # Safety
    /// `sink` must stay writable until the operation completes or the endpoint is aborted.
    unsafe fn read(&mut self, _peer: usize, _sink: Local, _target: Remote) -> Result<Post> {
        unreachable!("this endpoint has no reads")
    }

    /// Updates a word at the peer, and fetches its earlier value into `sink`, an aligned word.
    ///
    /// # Safety
    /// As for [`read`](Self::read).
    unsafe fn atomic(
        &mut self,
        _peer: usize,
        _atomic: Atomic,
        _sink: Local,
        _target: Remote,
    ) -> Result<Post> {
        unreachable!("this endpoint has no atomics")
    }

    /// Delays whatever is posted or sent to `peer` afterwards, until the reads and atomics
    /// before it have completed. The caller does not wait. Only with
    /// [`Order::Connected`](crate::Order::Connected).
    fn fence(&mut self, _peer: usize) -> Result<Post> {
        unreachable!("this endpoint keeps no order")
    }

    /// Makes sure that every ticket issued for `peer` will be reported. A provider that signals
    /// selectively may otherwise leave the last ones unreported. False means busy.
    fn request_completion(&mut self, _peer: usize) -> Result<bool> {
        Ok(true)
    }

    /// Sends a copy of `frame`, which is not empty. Frames to one peer arrive in order, and in no
    /// order with other operations but what [`Order`](crate::Order) gives. False means busy.
    fn send(&mut self, peer: usize, frame: &[u8], wake: Wake) -> Result<bool>;

    /// Like [`send`](Self::send), for a frame that ends with `payload`, of which it makes no copy.
    /// Only with [`Offload::Stream`](crate::Offload::Stream), which gives the payload a limit of
    /// its own beside the frame's.
    ///
    /// # Safety
    /// The payload must stay readable until the peer has received the frame, or this endpoint is
    /// aborted.
    unsafe fn send_zero_copy(
        &mut self,
        _peer: usize,
        _head: &[u8],
        _payload: Local,
    ) -> Result<bool> {
        unreachable!("this endpoint is no stream")
    }

    /// Makes progress, and reports a bounded amount of news. True means that there was some.
    fn poll(&mut self, events: &mut impl Events) -> Result<bool>
    where
        Self: Sized;

    /// Does work for peers that they would otherwise do more slowly alone, and says whether there
    /// was any. For a thread that is waiting anyway.
    fn assist_peers(&mut self) -> bool {
        false
    }

    /// Arranges to be woken. Poll once more between this call and the sleep: what arrived
    /// before it need not wake anyone.
    fn prepare_sleep(&mut self) -> Result<Sleep> {
        Ok(Sleep::Briefly)
    }

    /// Stops all traffic for good: on return, neither a posted operation nor a peer touches this
    /// process's memory through this endpoint, except for a neighbour's copies by the kernel. Only
    /// `deregister` may be called afterwards.
    fn abort(&mut self);
}
