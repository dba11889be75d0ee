//! The way to another endpoint of the node: its mailbox, its hatch and its doorbell.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::sync::Arc;

use super::hatch::Hatch;
use super::kernel::{self, Direction, Span};
use super::mailbox::Mailbox;
use super::mapping::{Descriptor, Mapping};
use crate::{Error, Fault, Result};

/// What an endpoint shares with its node. It begins as zeroes.
#[repr(C)]
pub(super) struct Door {
    mailbox: Mailbox,
    hatch: Hatch,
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
    door: Mapping,
    doorbell: Doorbell,
    /// A byte of its memory.
    probe: usize,
}

impl Peer {
    pub(super) fn new(pid: u32, door: &File, doorbell: Doorbell, probe: usize) -> Result<Self> {
        let door = Mapping::new(door, 0, size_of::<Door>(), align_of::<Door>())?;
        Ok(Self { pid: pid as _, door, doorbell, probe })
    }

    #[inline]
    fn door(&self) -> &Door {
        // SAFETY: the mapping is a door, which began as zeroes.
        unsafe { &*self.door.start().cast() }
    }

    #[inline]
    pub(super) fn mailbox(&self) -> &Mailbox {
        &self.door().mailbox
    }

    #[inline]
    pub(super) fn hatch(&self) -> &Hatch {
        &self.door().hatch
    }

    /// An error if it has died, or the kernel forbids copies to or from it.
    pub(super) fn probe(&self, rank: usize) -> Result<()> {
        let mut byte = 0;
        let (here, there) = (Span::of(&raw mut byte, 1), Span { address: self.probe, bytes: 1 });
        // SAFETY: the sink is a live byte. Writing nothing tests the second call harmlessly.
        unsafe {
            kernel::copy(Direction::Read, (rank, self.pid), &[here], &[there])?;
            kernel::copy(Direction::Write, (rank, self.pid), &[], &[])
        }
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
