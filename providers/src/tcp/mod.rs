//! The `tcp` provider, on the kernel's sockets. It needs no library.
//!
//! An endpoint has a `link` to each peer that it has talked to, which `connections` makes on first
//! use. Frames, writes and reads are packets on it (`wire`). Long data goes straight from and to
//! its owner's memory, and whoever polls the target carries the operations out (`progress`).

mod connections;
mod incoming;
mod interface;
mod link;
mod listener;
mod outgoing;
mod progress;
mod regions;
mod silence;
mod socket;
mod wire;

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Shutdown};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Instant;

pub use interface::devices;
use nix::sys::epoll::{Epoll, EpollCreateFlags};

use self::connections::{Dial, Slot, failure, listener_of};
use self::link::Link;
use self::listener::Listener;
use self::regions::{Regions, Span};
use self::wire::{Address, FRAME_BYTES_MAX, Header, ZERO_COPY_BYTES_MAX, kind};
use crate::shm::is_forked_child;
use crate::{
    Access, AddressBook, Capabilities, Config, Error, Events, Local, Offload, PeerTable, Post,
    Region, Registration, Remote, Result, Rma, Sleep, Ticket, Transport, Wake,
};

/// An endpoint on TCP.
#[repr(align(128))] // It shares no cache line with another thread's.
pub struct Tcp {
    slots: Vec<Slot>,
    /// For the ranks and then the admitted contexts, one more than the slot, or zero.
    peers: PeerTable<u32>,
    /// The slot that was last sent on or heard from.
    recent: usize,
    /// The slots whose operations wait for the next poll, to share a system call.
    held: Vec<usize>,
    /// How many polls have not asked epoll.
    polls: u32,
    /// Counts those that have. The clock is read only as it wraps.
    looks: u8,
    last_sweep: Instant,
    epoll: Epoll,
    regions: Regions,
    listener: Option<Listener>,
    dials: HashMap<usize, Dial>,
    /// The slots of the contexts that have called, by rank and token.
    contexts: HashMap<(usize, u64), usize>,
    address: Address,
    book: Arc<dyn AddressBook>,
    capabilities: Capabilities,
    config: Config,
}

impl Tcp {
    /// Opens a primary endpoint, which listens on the interface that `config` implies.
    pub fn open(config: &Config) -> Result<Self> {
        let (name, ip) = interface::choose(config)?;
        let mut this = Self::unlisted(config, format!("{name}, {ip}"))?;
        let (listener, address) = Listener::open(ip, this.address.token, &this.epoll)
            .map_err(|cause| Error::system(&format!("listen on {name}"), cause))?;
        (this.listener, this.address.listener) = (Some(listener), address);
        Ok(this)
    }

    /// An endpoint that nobody can call.
    fn unlisted(config: &Config, device: String) -> Result<Self> {
        let rma = Rma {
            inline_bytes_max: wire::SHORT_BYTES_MAX,
            transfer_bytes_max: wire::TRANSFER_BYTES_MAX,
            offload: Offload::Stream { zero_copy_bytes_max: ZERO_COPY_BYTES_MAX },
            has_atomics: false,
            registration: Registration::Unpinned,
        };
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC);
        Ok(Self {
            slots: Vec::new(),
            peers: PeerTable::new(config.ranks),
            recent: 0,
            held: Vec::new(),
            polls: 0,
            looks: 0,
            last_sweep: Instant::now(),
            epoll: epoll.map_err(|cause| Error::system("create an epoll", cause.into()))?,
            regions: Regions::default(),
            listener: None,
            dials: HashMap::new(),
            contexts: HashMap::new(),
            address: Address { listener: None, token: crate::random::key()? },
            book: Arc::new(Vec::new()),
            capabilities: Capabilities { device, frame_bytes_max: FRAME_BYTES_MAX, rma: Some(rma) },
            config: config.clone(),
        })
    }

    #[inline]
    fn slot_of(&self, peer: usize) -> Option<usize> {
        (self.peers[peer] as usize).checked_sub(1)
    }

    /// Runs `post` on the link to `peer`, unless that has yet to connect or is full.
    #[inline]
    fn post<T>(
        &mut self,
        peer: usize,
        post: impl FnOnce(&mut Self, usize) -> io::Result<T>,
    ) -> Result<Option<T>> {
        let open = self.slot_of(peer).and_then(|slot| match &self.slots[slot] {
            Slot::Linked(link) if link.unwelcomed.is_none() => {
                Some((slot, link.rank, link.has_room()))
            }
            _ => None,
        });
        let Some((slot, rank, has_room)) = open else { return self.dial(peer).map(|()| None) };
        self.recent = slot;
        has_room.then(|| post(self, slot)).transpose().map_err(|cause| failure(rank, cause))
    }

    #[inline]
    fn link(&mut self, slot: usize) -> (&mut Link, &Regions) {
        let Slot::Linked(link) = &mut self.slots[slot] else { unreachable!("it is posted on") };
        (link, &self.regions)
    }

    /// The first operation leaves at once. Those behind it wait for a poll, and leave together.
    #[inline]
    fn post_operation(
        &mut self,
        peer: usize,
        queue: impl FnOnce(&mut Link, &Regions) -> io::Result<Ticket>,
    ) -> Result<Post> {
        let posted = self.post(peer, |this, slot| {
            let (link, regions) = this.link(slot);
            let (was_empty, ticket) = (link.outgoing.is_empty(), queue(link, regions)?);
            if link.in_flight() == 1 {
                this.transmit(slot)?;
            } else if was_empty && this.held.last() != Some(&slot) {
                this.held.push(slot);
            }
            let has_left = this.link(slot).0.outgoing.is_empty();
            Ok(if has_left { Post::InFlight(ticket) } else { Post::Queued(ticket) })
        });
        Ok(posted?.unwrap_or(Post::Busy))
    }
}

// SAFETY: only this endpoint's own calls touch memory: regions while they are registered, and
// buffers until their answer has come. Aborting drops every link, and with them all buffers.
unsafe impl Transport for Tcp {
    #[inline]
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn address(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.address).expect("it is plain data")
    }

    fn ip_address(&self) -> Option<IpAddr> {
        self.address.listener.map(|listener| listener.ip())
    }

    fn connect(&mut self, addresses: &[Vec<u8>]) -> Result<()> {
        addresses.iter().try_for_each(|address| listener_of(address).map(drop))?;
        self.connect_on_demand(Arc::new(addresses.to_vec()))
    }

    fn address_class(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }

    fn connect_on_demand(&mut self, book: Arc<dyn AddressBook>) -> Result<()> {
        self.book = book;
        Ok(())
    }

    fn open_context(&self) -> Result<Self> {
        let mut context = Self::unlisted(&self.config, self.capabilities.device.clone())?;
        context.book = self.book.clone();
        Ok(context)
    }

    fn admit(&mut self, rank: usize, address: &[u8]) -> Result<usize> {
        let address = postcard::from_bytes::<Address>(address).ok();
        let slot = address.and_then(|address| self.contexts.get(&(rank, address.token)));
        self.peers.push(*slot.ok_or_else(|| Error::not_a_context(rank))? as u32 + 1);
        Ok(self.peers.len() - 1)
    }

    unsafe fn register(&mut self, start: *mut u8, bytes: usize, access: Access) -> Result<Region> {
        // Any buffer can be posted as it is, so only peers need a region.
        self.regions.add(start, if access == Access::Remote { bytes } else { 0 })
    }

    fn deregister(&mut self, region: Region) {
        self.regions.remove(&region);
    }

    #[inline]
    unsafe fn write_inline(
        &mut self,
        peer: usize,
        source: *const u8,
        bytes: usize,
        target: Remote,
    ) -> Result<Post> {
        // SAFETY: the caller vouches for the source, and so short a one is copied at once.
        unsafe {
            self.write(peer, Local { start: source.cast_mut(), bytes, descriptor: 0 }, target)
        }
    }

    unsafe fn write(&mut self, peer: usize, source: Local, target: Remote) -> Result<Post> {
        // SAFETY: the same contract.
        self.post_operation(peer, |link, regions| unsafe { link.write(source, target, regions) })
    }

    unsafe fn read(&mut self, peer: usize, sink: Local, target: Remote) -> Result<Post> {
        // SAFETY: the same contract.
        self.post_operation(peer, |link, _| Ok(unsafe { link.read(sink, target) }))
    }

    /// A target that stopped reading for this could deadlock with its origin, so the origin waits.
    fn fence(&mut self, peer: usize) -> Result<Post> {
        let is_reading = self.post(peer, |this, slot| Ok(this.link(slot).0.is_reading()))?;
        Ok(if is_reading == Some(false) { Post::Done } else { Post::Busy })
    }

    fn send(&mut self, peer: usize, frame: &[u8], _wake: Wake) -> Result<bool> {
        let local = Local { start: frame.as_ptr().cast_mut(), bytes: frame.len(), descriptor: 0 };
        let sent = self.post(peer, |this, slot| {
            let (link, regions) = this.link(slot);
            link.outgoing.begin(Header::new(kind::FRAME, frame.len()));
            // SAFETY: what does not leave is kept, unless an error ends the endpoint's use.
            unsafe { link.outgoing.lend(Span::of(local), regions) }?;
            this.transmit(slot)?;
            let (link, regions) = this.link(slot);
            link.outgoing.keep_last(regions)
        });
        Ok(sent?.is_some())
    }

    unsafe fn send_zero_copy(&mut self, peer: usize, head: &[u8], payload: Local) -> Result<bool> {
        let sent = self.post(peer, |this, slot| {
            let (link, regions) = this.link(slot);
            link.outgoing.begin(Header::new(kind::FRAME, head.len() + payload.bytes));
            link.outgoing.push(head);
            // SAFETY: the same contract.
            unsafe { link.outgoing.lend(Span::of(payload), regions) }?;
            this.transmit(slot)
        });
        Ok(sent?.is_some())
    }

    #[inline]
    fn poll(&mut self, events: &mut impl Events) -> Result<bool> {
        self.make_progress(events)
    }

    fn prepare_sleep(&mut self) -> Result<Sleep> {
        self.polls = progress::POLLS_PER_LOOK;
        Ok(Sleep::Until(self.epoll.0.as_raw_fd()))
    }

    /// What a full socket has yet to take is lost, so ranks must agree by other means to leave.
    fn abort(&mut self) {
        self.listener = None;
        for slot in self.slots.drain(..) {
            // Closing alone would reset a connection with unread bytes, which tells of a death. A
            // child's sockets are its parent's.
            if let Slot::Linked(link) = slot
                && !is_forked_child()
            {
                let _ = link.socket.shutdown(Shutdown::Write);
            }
        }
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        self.abort();
    }
}
