//! The node's [`Transport`]: frames through mailboxes, and copies by the kernel.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::mailbox::{FRAME_BYTES_MAX, Mailbox};
use super::mapping::{Descriptor, anonymous_file, grow};
use super::peer::{Doorbell, Peer};
use crate::{
    Access, Atomic, Capabilities, Error, Events, Fault, Local, Post, Region, Remote, Result, Sleep,
    Transport, Wake,
};

const FRAMES_PER_POLL: usize = 8;
/// The kernel copies a little under 2 GiB a call.
const TRANSFER_BYTES_MAX: usize = 1 << 30;

/// Peers read this to learn whether the kernel lets them.
static PROBE: u8 = 1;

#[derive(Serialize, Deserialize)]
struct Address {
    mailbox: Descriptor,
    doorbell: Descriptor,
    probe: u64,
}

impl Address {
    fn read(address: &[u8]) -> Result<Self> {
        postcard::from_bytes(address)
            .map_err(|_| Error::new(Fault::System, "a peer's address is not of shared memory"))
    }
}

/// An endpoint for the ranks of one node.
#[repr(align(128))] // It shares no cache line with another thread's.
pub struct Shm {
    capabilities: Capabilities,
    file: File,
    doorbell: Arc<File>,
    own: Arc<Peer>,
    head: u64,
    /// By rank, the first endpoints of this node.
    peers: Arc<[Option<Arc<Peer>>]>,
    admitted: Vec<Peer>,
}

type KernelCopy = unsafe extern "C" fn(
    libc::pid_t,
    *const libc::iovec,
    libc::c_ulong,
    *const libc::iovec,
    libc::c_ulong,
    libc::c_ulong,
) -> isize;

impl Shm {
    /// Creates this rank's mailbox.
    pub fn open() -> Result<Self> {
        // Under Yama, this lets the launcher's other descendants copy from and to us. Without
        // Yama it fails and is not needed.
        // SAFETY: neither call takes a pointer.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::getppid() as libc::c_ulong) };
        let capabilities = Capabilities {
            device: "memory".into(),
            inline_bytes_max: TRANSFER_BYTES_MAX,
            transfer_bytes_max: TRANSFER_BYTES_MAX,
            frame_bytes_max: FRAME_BYTES_MAX,
            atomics: false,
            orders_atomics: false,
            orders_writes: false,
            needs_target_progress: false,
            offloads_transfers: false,
            repeats_writes: false,
            needs_local_registration: false,
            shares_regions: true,
            completes_before_visible: false,
        };
        Self::with_mailbox(capabilities, Arc::default())
    }

    fn with_mailbox(capabilities: Capabilities, peers: Arc<[Option<Arc<Peer>>]>) -> Result<Self> {
        let file = anonymous_file(c"farside-mailbox")?;
        grow(&file, size_of::<Mailbox>() as u64)?;
        let (pipe, _) = io::pipe().map_err(|cause| Error::system("create a doorbell", cause))?;
        let pipe = File::from(OwnedFd::from(pipe));
        let doorbell = Arc::new(Descriptor::of(&pipe).open()?);
        let own = Arc::new(Peer::new(std::process::id(), &file, Doorbell::Open(doorbell.clone()))?);
        Ok(Self { capabilities, file, doorbell, own, head: 0, peers, admitted: Vec::new() })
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

    fn peer(&self, peer: usize) -> &Peer {
        match self.peers.get(peer) {
            Some(first) => first.as_ref().expect("the peer is on this node"),
            None => &self.admitted[peer - self.peers.len()],
        }
    }

    /// # Safety
    /// `local` must be valid for what `call` does to it.
    unsafe fn copy(&self, call: KernelCopy, peer: usize, local: Local, at: u64) -> Result<Post> {
        let here = libc::iovec { iov_base: local.start.cast(), iov_len: local.bytes };
        let there = libc::iovec { iov_base: at as *mut _, iov_len: local.bytes };
        // SAFETY: the caller vouches for `here`, and the kernel checks `there`.
        let cause = match unsafe { call(self.peer(peer).pid, &here, 1, &there, 1, 0) } {
            copied if copied == local.bytes as isize => return Ok(Post::Done),
            -1 => io::Error::last_os_error(),
            _ => io::Error::from_raw_os_error(libc::EFAULT),
        };
        Err(match cause.raw_os_error() {
            Some(libc::ESRCH) => death(peer),
            _ => Error::system(&format!("copy to or from the memory of rank {peer}"), cause),
        })
    }
}

fn death(rank: usize) -> Error {
    Error::new(Fault::PeerLost(rank), format!("rank {rank} has died"))
}

impl Transport for Shm {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn address(&self) -> Vec<u8> {
        let address = Address {
            mailbox: Descriptor::of(&self.file),
            doorbell: Descriptor::of(&self.doorbell),
            probe: (&raw const PROBE) as u64,
        };
        postcard::to_stdvec(&address).expect("integers serialise")
    }

    /// The address of a rank on another node is empty.
    fn connect(&mut self, addresses: &[Vec<u8>]) -> Result<()> {
        let ours = self.address();
        let open = |address: &Vec<u8>| match postcard::from_bytes(address) {
            _ if *address == ours => Ok(Some(self.own.clone())),
            Ok(Address { mailbox, doorbell, .. }) => {
                let doorbell = Doorbell::Open(Arc::new(doorbell.open()?));
                Ok(Some(Arc::new(Peer::new(mailbox.pid, &mailbox.open()?, doorbell)?)))
            }
            Err(_) => Ok(None),
        };
        self.peers = addresses.iter().map(open).collect::<Result<_>>()?;
        for (rank, address) in addresses.iter().enumerate() {
            let Ok(address) = postcard::from_bytes::<Address>(address) else { continue };
            let mut byte = 0;
            let sink = Local { start: &raw mut byte, bytes: 1, descriptor: 0 };
            // SAFETY: the sink is a live byte. Writing nothing tests the second call harmlessly.
            let may_copy = unsafe {
                self.copy(libc::process_vm_readv, rank, sink, address.probe).is_ok()
                    && self
                        .copy(libc::process_vm_writev, rank, Local { bytes: 0, ..sink }, 0)
                        .is_ok()
            };
            if !may_copy {
                tracing::debug!(
                    rank,
                    "the kernel forbids process_vm_*: frames will carry the data"
                );
                self.capabilities.transfer_bytes_max = 0;
            }
        }
        Ok(())
    }

    fn open_context(&self) -> Result<Self> {
        Self::with_mailbox(self.capabilities.clone(), self.peers.clone())
    }

    fn admit(&mut self, rank: usize, address: &[u8]) -> Result<usize> {
        let is_its = |address: &Address| address.mailbox.pid == self.peer(rank).pid as u32;
        let address = Address::read(address).ok().filter(is_its);
        let Address { mailbox, doorbell, .. } =
            address.ok_or_else(|| Error::not_a_context(rank))?;
        let file = mailbox.try_open().map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => death(rank),
            _ => Error::system(&format!("open a mailbox of rank {rank}"), cause),
        })?;
        self.admitted.push(Peer::new(mailbox.pid, &file, Doorbell::Closed(doorbell))?);
        Ok(self.peers.len() + self.admitted.len() - 1)
    }

    unsafe fn register(&mut self, start: *mut u8, _: usize, _: Access) -> Result<Region> {
        Ok(Region { remote: Remote { address: start as u64, key: 0 }, descriptor: 0, handle: 0 })
    }

    fn deregister(&mut self, _: Region) {}

    unsafe fn write_inline(
        &mut self,
        peer: usize,
        source: *const u8,
        bytes: usize,
        target: Remote,
    ) -> Result<Post> {
        // SAFETY: the write is over when it returns.
        unsafe {
            self.write(peer, Local { start: source.cast_mut(), bytes, descriptor: 0 }, target)
        }
    }

    unsafe fn write(&mut self, peer: usize, source: Local, target: Remote) -> Result<Post> {
        // SAFETY: the caller vouches for `source`.
        unsafe { self.copy(libc::process_vm_writev, peer, source, target.address) }
    }

    unsafe fn read(&mut self, peer: usize, sink: Local, target: Remote) -> Result<Post> {
        // SAFETY: the caller vouches for `sink`.
        unsafe { self.copy(libc::process_vm_readv, peer, sink, target.address) }
    }

    unsafe fn atomic(&mut self, _: usize, _: Atomic, _: Local, _: Remote) -> Result<Post> {
        Err(Error::new(Fault::System, "the kernel offers no atomics on another process's memory"))
    }

    fn fence(&mut self, _: usize) -> Result<Post> {
        Ok(Post::Done)
    }

    fn request_completion(&mut self, _: usize) -> Result<bool> {
        Ok(true)
    }

    fn send(&mut self, peer: usize, frame: &[u8], _: Wake) -> Result<bool> {
        let peer = self.peer(peer);
        let is_sent = peer.mailbox().push(frame);
        // Also for an expected frame, which may have been holding up others behind it.
        if peer.mailbox().needs_waking() {
            peer.ring()?;
        }
        Ok(is_sent)
    }

    #[inline]
    fn poll(&mut self, events: &mut impl Events) -> Result<bool> {
        let mut frames = 0;
        while frames < FRAMES_PER_POLL
            // SAFETY: only the owner's endpoint receives from a mailbox.
            && unsafe { self.own.mailbox().pop(&mut self.head, |frame| events.frame(frame)) }
        {
            frames += 1;
        }
        Ok(frames > 0)
    }

    fn prepare_sleep(&mut self) -> Result<Sleep> {
        // An empty pipe answers "would block", which is as good.
        let _ = (&*self.doorbell).read(&mut [0; 64]);
        self.own.mailbox().fall_asleep();
        Ok(Sleep::Until(self.doorbell.as_raw_fd()))
    }

    /// Nothing posted here outlives its call. The kernel offers no way to refuse a peer's copy.
    fn abort(&mut self) {}
}
