//! The node's [`Transport`]: frames through mailboxes, and copies by the kernel.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};

use serde::{Deserialize, Serialize};

use super::mailbox::{FRAME_BYTES_MAX, Mailbox};
use super::mapping::{Descriptor, Mapping, anonymous_file};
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

struct Peer {
    pid: libc::pid_t,
    mailbox: Mapping,
    /// A pipe, as an eventfd cannot be opened through `/proc`. Every holder has it open for
    /// reading too, so ringing for a dead rank raises no SIGPIPE.
    doorbell: File,
}

impl Peer {
    fn open(mailbox: &File, doorbell: Descriptor) -> Result<Self> {
        let mailbox = Mapping::new(mailbox, 0, size_of::<Mailbox>(), align_of::<Mailbox>())?;
        Ok(Self { pid: doorbell.pid as _, mailbox, doorbell: doorbell.open()? })
    }

    #[inline]
    fn mailbox(&self) -> &Mailbox {
        // SAFETY: the mapping is a mailbox, which began as zeroes.
        unsafe { &*self.mailbox.start().cast() }
    }
}

/// An endpoint for the ranks of one node.
pub struct Shm {
    capabilities: Capabilities,
    file: File,
    own: Peer,
    head: u64,
    /// By rank, for the others of this node.
    peers: Vec<Option<Box<Peer>>>,
    /// Known once connected.
    rank: usize,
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
        let file = anonymous_file(c"farside-mailbox")?;
        let sized = file.set_len(size_of::<Mailbox>() as u64);
        sized.map_err(|cause| Error::system("size a mailbox", cause))?;
        let (pipe, _) = io::pipe().map_err(|cause| Error::system("create a doorbell", cause))?;
        let pipe = File::from(OwnedFd::from(pipe));
        let own = Peer::open(&file, Descriptor::of(&pipe))?;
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
            needs_target_progress: false,
            offloads_transfers: false,
            repeats_writes: false,
            needs_local_registration: false,
            completes_before_visible: false,
        };
        Ok(Self { capabilities, file, own, head: 0, peers: Vec::new(), rank: 0 })
    }

    /// What keeps this process from the memory of the one at `address`, if anything does.
    pub fn obstacle(address: &[u8]) -> Result<Option<io::Error>> {
        let Address { mailbox, doorbell, .. } = postcard::from_bytes(address)
            .map_err(|_| Error::new(Fault::System, "a peer's address is not of shared memory"))?;
        let is_refusal = |kind| matches!(kind, ErrorKind::PermissionDenied | ErrorKind::NotFound);
        match mailbox.try_open().and_then(|_| doorbell.try_open()) {
            Ok(_) => Ok(None),
            Err(cause) if is_refusal(cause.kind()) => Ok(Some(cause)),
            Err(cause) => Err(Error::system("open a peer's shared memory", cause)),
        }
    }

    fn peer(&self, peer: usize) -> &Peer {
        let own = || (peer == self.rank).then_some(&self.own);
        self.peers[peer].as_deref().or_else(own).expect("the peer is on this node")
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
            Some(libc::ESRCH) => Error::new(Fault::PeerLost(peer), format!("rank {peer} has died")),
            _ => Error::system(&format!("copy to or from the memory of rank {peer}"), cause),
        })
    }
}

impl Transport for Shm {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn address(&self) -> Vec<u8> {
        let address = Address {
            mailbox: Descriptor::of(&self.file),
            doorbell: Descriptor::of(&self.own.doorbell),
            probe: (&raw const PROBE) as u64,
        };
        postcard::to_stdvec(&address).expect("integers serialise")
    }

    /// The address of a rank on another node is empty.
    fn connect(&mut self, addresses: &[Vec<u8>]) -> Result<()> {
        let ours = self.address();
        self.rank = addresses.iter().position(|address| *address == ours).expect("ours is there");
        self.peers = addresses.iter().map(|_| None).collect();
        for (rank, address) in addresses.iter().enumerate() {
            let Ok(address) = postcard::from_bytes::<Address>(address) else { continue };
            if rank != self.rank {
                let peer = Peer::open(&address.mailbox.open()?, address.doorbell)?;
                self.peers[rank] = Some(Box::new(peer));
            }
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

    fn request_completion(&mut self, _: usize) -> Result<bool> {
        Ok(true)
    }

    fn send(&mut self, peer: usize, frame: &[u8], _: Wake) -> Result<bool> {
        let peer = self.peer(peer);
        let is_sent = peer.mailbox().push(frame);
        // Also for an expected frame, which may have been holding up others behind it.
        if peer.mailbox().needs_waking() {
            // A full pipe is already ringing.
            let _ = (&peer.doorbell).write(&[0]);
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
        let _ = self.own.doorbell.read(&mut [0; 64]);
        self.own.mailbox().fall_asleep();
        Ok(Sleep::Until(self.own.doorbell.as_raw_fd()))
    }

    /// Nothing posted here outlives its call. The kernel offers no way to refuse a peer's copy.
    fn abort(&mut self) {}
}
