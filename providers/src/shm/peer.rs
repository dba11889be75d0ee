//! The way to another endpoint of the node: its mailbox, its fastbox and its doorbell.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::sync::Arc;

use super::fastbox::Fastbox;
use super::kernel::{self, Direction};
use super::mailbox::Mailbox;
use super::mapping::{Descriptor, Mapping};
use crate::{Error, Fault, Result};

/// What an endpoint shares with its node. It begins as zeroes.
#[repr(C)]
pub(super) struct Shared {
    mailbox: Mailbox,
    fastbox: Fastbox,
}

/// A pipe, as an eventfd cannot be opened through `/proc`. Every holder has it open for reading
/// too, so ringing for a dead rank raises no SIGPIPE.
pub(super) enum Doorbell {
    Open(Arc<File>),
    /// Opened for each ring: a node can have more contexts than a process has descriptors.
    Closed(Descriptor),
}

/// Threads share it, so nothing that they write may lie beside it.
#[repr(align(128))]
pub(super) struct Peer {
    pub(super) pid: libc::pid_t,
    shared: Mapping,
    doorbell: Doorbell,
    /// A byte of its memory.
    probe: usize,
}

impl Peer {
    pub(super) fn new(pid: u32, shared: &File, doorbell: Doorbell, probe: usize) -> Result<Self> {
        let shared = Mapping::new(shared, 0, size_of::<Shared>(), align_of::<Shared>())?;
        Ok(Self { pid: pid as _, shared, doorbell, probe })
    }

    #[inline]
    fn shared(&self) -> &Shared {
        // SAFETY: the mapping holds one, which began as zeroes.
        unsafe { &*self.shared.start().cast() }
    }

    #[inline]
    pub(super) fn mailbox(&self) -> &Mailbox {
        &self.shared().mailbox
    }

    #[inline]
    pub(super) fn fastbox(&self) -> &Fastbox {
        &self.shared().fastbox
    }

    /// An error if it has died, or the kernel forbids copies to or from it.
    pub(super) fn probe(&self, rank: usize) -> Result<()> {
        kernel::probe((rank, self.pid), self.probe)?;
        // SAFETY: it writes nothing, which tests the second call harmlessly.
        unsafe { kernel::copy(Direction::Write, (rank, self.pid), &[], &[]) }
    }

    pub(super) fn is_dying(&self, rank: usize) -> bool {
        self.probe(rank).is_err_and(|error| error.fault() == Fault::PeerLost(rank))
    }

    pub(super) fn ring(&self) -> Result<()> {
        // A full pipe is already ringing.
        let ring = |mut pipe: &File| _ = pipe.write(&[0]);
        match &self.doorbell {
            Doorbell::Open(pipe) => ring(pipe),
            Doorbell::Closed(pipe) => match pipe.try_open() {
                Ok(pipe) => ring(&pipe),
                // Its owner has gone, or is going.
                Err(cause)
                    if matches!(
                        cause.kind(),
                        ErrorKind::NotFound | ErrorKind::PermissionDenied
                    ) => {}
                Err(cause) => return Err(Error::system("wake a thread of another rank", cause)),
            },
        }
        Ok(())
    }
}
