//! The node's [`Transport`]: frames through mailboxes, and copies by the kernel or the peer.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::batch;
use super::delivery::{Receiver, Sender};
use super::kernel::{self, Direction, Span, death};
use super::mailbox::FRAME_BYTES_MAX;
use super::mapping::{Descriptor, anonymous_file, grow};
use super::peer::{Doorbell, Peer, Shared};
use crate::{
    Capabilities, Completion, Error, Events, Fault, Local, Offload, Order, PeerTable, Post,
    Registration, Remote, Result, Rma, Sleep, Ticket, Transport, Wake,
};

const FRAMES_PER_POLL: usize = 8;
const INLINE_BYTES_MAX: usize = u16::MAX as usize;
/// Bounds the time for which one copy keeps the endpoint from its other work.
const TRANSFER_BYTES_MAX: usize = 2 << 20;

/// Peers read this to learn whether the kernel lets them.
fn probe() -> usize {
    static PROBE: u8 = 1;
    (&raw const PROBE).addr()
}

#[derive(Serialize, Deserialize)]
struct Address {
    mailbox: Descriptor,
    doorbell: Descriptor,
    probe: usize,
}

impl Address {
    fn read(address: &[u8]) -> Result<Self> {
        postcard::from_bytes(address)
            .map_err(|_| Error::new(Fault::System, "a peer's address is not of shared memory"))
    }
}

/// A rank's primary endpoint, if it is on this node.
struct Neighbour(Option<Arc<Peer>>);

// SAFETY: `None` is zero, as the assertion checks.
unsafe impl bytemuck::Zeroable for Neighbour {}
// SAFETY: the sizes are equal, and no pointer is inside.
const _: () = assert!(unsafe { std::mem::transmute::<Neighbour, usize>(Neighbour(None)) } == 0);

/// An endpoint for the ranks of one node.
#[repr(align(128))] // It shares no cache line with another thread's.
pub struct Shm {
    capabilities: Capabilities,
    file: File,
    doorbell: Arc<File>,
    own: Arc<Peer>,
    head: u64,
    receiver: Receiver,
    /// What polling will complete, and its last ticket.
    sender: Sender,
    ticket: Ticket,
    /// By rank, the primary endpoints of this node.
    peers: PeerTable<Neighbour>,
    admitted: Vec<Peer>,
}

impl Shm {
    /// Creates this rank's mailbox.
    pub fn open() -> Result<Self> {
        let rma = Some(Rma {
            inline_bytes_max: INLINE_BYTES_MAX,
            transfer_bytes_max: TRANSFER_BYTES_MAX,
            offload: Offload::Full { order: Order::None, completion: Completion::Visible },
            has_atomics: false,
            registration: Registration::Unpinned,
        });
        let capabilities =
            Capabilities { device: "memory".into(), frame_bytes_max: FRAME_BYTES_MAX, rma };
        Self::with_mailbox(capabilities, PeerTable::default())
    }

    fn with_mailbox(capabilities: Capabilities, peers: PeerTable<Neighbour>) -> Result<Self> {
        let file = anonymous_file(c"farside-mailbox")?;
        grow(&file, size_of::<Shared>() as u64)?;
        let (pipe, _) = io::pipe().map_err(|cause| Error::system("create a doorbell", cause))?;
        let pipe = File::from(OwnedFd::from(pipe));
        let doorbell = Arc::new(Descriptor::of(&pipe).open()?);
        let own = Peer::new(std::process::id(), &file, Doorbell::Open(doorbell.clone()), probe())?;
        let (own, sender) = (Arc::new(own), Sender::new());
        let (head, receiver, ticket, admitted) = Default::default();
        Ok(Self {
            capabilities,
            file,
            doorbell,
            own,
            head,
            receiver,
            sender,
            ticket,
            peers,
            admitted,
        })
    }

    /// What keeps this process from the memory of the one at `address`, if anything does.
    pub fn obstacle(address: &[u8]) -> Result<Option<io::Error>> {
        let Address { mailbox, doorbell, .. } = Address::read(address)?;
        let is_refusal = |kind| matches!(kind, ErrorKind::PermissionDenied | ErrorKind::NotFound);
        match mailbox.try_open().and_then(|_| doorbell.try_open()) {
            Ok(_) => Ok(None),
            Err(cause) if is_refusal(cause.kind()) => Ok(Some(cause)),
            Err(cause) => Err(Error::system("open a peer's shared memory", cause)),
        }
    }

    /// Whether the kernel lets this process copy from the one at `address`.
    pub fn can_copy(address: &[u8]) -> Result<bool> {
        let Address { mailbox, probe, .. } = Address::read(address)?;
        Ok(kernel::probe((0, mailbox.pid as _), probe).is_ok())
    }

    /// Under Yama, lets the launcher's other descendants copy from and to this process. It replaces
    /// what an MPI library or the program has allowed, which cannot be read back.
    pub fn allow_copies() {
        // SAFETY: neither call takes a pointer. Without Yama it fails, and would not have helped.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::getppid() as libc::c_ulong) };
    }

    /// Like [`connect`](Transport::connect), to just these of the job's `ranks`.
    pub fn connect_node<'a>(
        &mut self,
        ranks: usize,
        neighbours: impl Iterator<Item = (usize, &'a [u8])>,
    ) -> Result<()> {
        let ours = self.address();
        self.peers = PeerTable::new(ranks);
        for (rank, address) in neighbours {
            let peer = if address == ours {
                self.own.clone()
            } else {
                let Address { mailbox, doorbell, probe } = Address::read(address)?;
                let doorbell = Doorbell::Open(Arc::new(doorbell.open()?));
                Arc::new(Peer::new(mailbox.pid, &mailbox.open()?, doorbell, probe)?)
            };
            if peer.probe(rank).is_err() {
                tracing::debug!(
                    rank,
                    "the kernel forbids process_vm_*: frames will carry the data"
                );
                self.capabilities.rma = None;
            }
            self.peers[rank] = Neighbour(Some(peer));
        }
        Ok(())
    }

    /// Says that a frame for `peer` is being put together. The receiver is reading the place where it
    /// will go, and taking that from it then overlaps with the work.
    #[inline(always)]
    pub fn expect_send(&self, peer: usize) {
        crate::copy::prefetch_for_store(self.peer(peer).mailbox().next_slot());
    }

    #[inline(always)]
    fn peer(&self, peer: usize) -> &Peer {
        match self.peers.get(peer) {
            Some(first) => first.0.as_ref().expect("the peer is on this node"),
            None => &self.admitted[peer - self.peers.len()],
        }
    }

    /// # Safety
    /// As for [`batch::Batch::add`].
    #[inline]
    unsafe fn copy(
        &mut self,
        direction: Direction,
        peer: usize,
        here: Span,
        there: Remote,
    ) -> Result<Post> {
        let address = there.address as usize;
        if here.bytes > batch::BYTES_MAX {
            let (peer, there) = ((peer, self.peer(peer).pid), Span { address, ..here });
            // SAFETY: the same contract.
            return unsafe { kernel::copy(direction, peer, &[here], &[there]) }
                .map(|()| Post::Done);
        }
        // SAFETY: the same contract.
        let add = |batch: &mut batch::Batch| unsafe { batch.add(direction, peer, here, address) };
        if !self.sender.open_batch().is_some_and(add) {
            return Ok(Post::Busy);
        }
        self.ticket += 1;
        Ok(Post::Queued(self.ticket))
    }

    #[inline(never)]
    fn deliver(&mut self, rank: usize, events: &mut impl Events) -> Result<bool> {
        let Self { sender, receiver, own, peers, .. } = self;
        let peer = peers[rank].0.as_ref().expect("the peer is on this node");
        // SAFETY: `rank` is the destination.
        let is_complete = unsafe { sender.deliver(peer, || _ = receiver.poll(own.fastbox())) }?;
        if is_complete {
            events.completed(rank, self.ticket);
        }
        Ok(is_complete)
    }
}

// SAFETY: a copy is reported only once it has been made, and aborting drops those that wait.
unsafe impl Transport for Shm {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn address(&self) -> Vec<u8> {
        let address = Address {
            mailbox: Descriptor::of(&self.file),
            doorbell: Descriptor::of(&self.doorbell),
            probe: probe(),
        };
        postcard::to_stdvec(&address).expect("integers serialise")
    }

    fn connect(&mut self, addresses: &[Vec<u8>]) -> Result<()> {
        let all = addresses.iter().map(Vec::as_slice).enumerate();
        self.connect_node(addresses.len(), all.filter(|(_, address)| !address.is_empty()))
    }

    fn open_context(&self) -> Result<Self> {
        let mut peers = PeerTable::<Neighbour>::new(self.peers.len());
        let neighbours = self.peers.iter().zip(&mut *peers).filter(|(ours, _)| ours.0.is_some());
        neighbours.for_each(|(ours, its)| its.0 = ours.0.clone());
        Self::with_mailbox(self.capabilities.clone(), peers)
    }

    fn admit(&mut self, rank: usize, address: &[u8]) -> Result<usize> {
        let is_its = |address: &Address| address.mailbox.pid == self.peer(rank).pid as u32;
        let address = Address::read(address).ok().filter(is_its);
        let Address { mailbox, doorbell, probe } =
            address.ok_or_else(|| Error::not_a_context(rank))?;
        let file = mailbox.try_open().map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => death(rank),
            // `/proc` gives a dying process's descriptors to root.
            _ if self.peer(rank).is_dying(rank) => death(rank),
            _ => Error::system(&format!("open a mailbox of rank {rank}"), cause),
        })?;
        self.admitted.push(Peer::new(mailbox.pid, &file, Doorbell::Closed(doorbell), probe)?);
        Ok(self.peers.len() + self.admitted.len() - 1)
    }

    #[inline]
    unsafe fn write_inline(
        &mut self,
        peer: usize,
        source: *const u8,
        bytes: usize,
        target: Remote,
    ) -> Result<Post> {
        // SAFETY: the caller vouches for `source`.
        unsafe { self.copy(Direction::Write, peer, Span::of(source, bytes), target) }
    }

    unsafe fn write(&mut self, peer: usize, source: Local, target: Remote) -> Result<Post> {
        // SAFETY: the caller vouches for `source`.
        unsafe { self.copy(Direction::Write, peer, Span::of(source.start, source.bytes), target) }
    }

    #[inline]
    unsafe fn read(&mut self, peer: usize, sink: Local, target: Remote) -> Result<Post> {
        // SAFETY: the caller vouches for `sink`.
        unsafe { self.copy(Direction::Read, peer, Span::of(sink.start, sink.bytes), target) }
    }

    #[inline]
    fn send(&mut self, peer: usize, frame: &[u8], _: Wake) -> Result<bool> {
        let peer = self.peer(peer);
        let is_sent = peer.mailbox().push(frame);
        // Also for an expected frame, which may have been holding up others behind it.
        if peer.mailbox().needs_waking() {
            peer.ring()?;
        }
        Ok(is_sent)
    }

    #[inline(always)]
    fn poll(&mut self, events: &mut impl Events) -> Result<bool> {
        let has_delivered =
            self.sender.destination().map_or(Ok(false), |rank| self.deliver(rank, events))?;
        let mut frames = 0;
        while frames < FRAMES_PER_POLL
            // SAFETY: only the owner's endpoint receives from a mailbox.
            && unsafe { self.own.mailbox().pop(&mut self.head, |frame| events.frame(frame)) }
        {
            frames += 1;
        }
        Ok(has_delivered || frames > 0)
    }

    #[inline]
    fn assist_peers(&mut self) -> bool {
        self.receiver.poll(self.own.fastbox())
    }

    fn prepare_sleep(&mut self) -> Result<Sleep> {
        // An empty pipe answers "would block", which is as good.
        let _ = (&*self.doorbell).read(&mut [0; 64]);
        self.own.mailbox().fall_asleep();
        Ok(Sleep::Until(self.doorbell.as_raw_fd()))
    }

    /// The kernel offers no way to refuse a peer's copy.
    fn abort(&mut self) {
        self.sender.abandon();
    }
}
