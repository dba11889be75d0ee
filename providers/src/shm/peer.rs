//! The way to another endpoint of the node: its mailbox, and its doorbell.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::sync::Arc;

use super::mailbox::Mailbox;
use super::mapping::{Descriptor, Mapping};
use crate::{Error, Result};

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
    mailbox: Mapping,
    doorbell: Doorbell,
}

impl Peer {
    pub(super) fn new(pid: u32, mailbox: &File, doorbell: Doorbell) -> Result<Self> {
        let mailbox = Mapping::new(mailbox, 0, size_of::<Mailbox>(), align_of::<Mailbox>())?;
        Ok(Self { pid: pid as _, mailbox, doorbell })
    }

    #[inline]
    pub(super) fn mailbox(&self) -> &Mailbox {
        // SAFETY: the mapping is a mailbox, which began as zeroes.
        unsafe { &*self.mailbox.start().cast() }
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
