//! One rank's synchronising calls: around a whole row, and around each iteration.

use std::slice;

use farside::raw::{Assert, Window};
use farside::{LockKind, Result};

use crate::style::Synchronisation::{self, *};

/// Whether a rank issues operations, receives them, or both.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Origin,
    Target,
    Both,
}

#[derive(Clone, Copy)]
pub struct Epochs<'a> {
    pub window: &'a Window,
    pub synchronisation: Synchronisation,
    pub peer: usize,
}

impl Epochs<'_> {
    /// Before a row's first iteration.
    pub fn begin(&self) -> Result<()> {
        match self.synchronisation {
            Flush | FlushLocal => self.window.lock_all(Assert::NONE),
            Lock | LockAll | Fence | Pscw => Ok(()),
        }
    }

    /// Before an iteration's operations.
    #[inline(always)]
    pub fn open(&self, role: Role) -> Result<()> {
        let (window, peers) = (self.window, slice::from_ref(&self.peer));
        match (self.synchronisation, role) {
            (Flush | FlushLocal, _) => Ok(()),
            (Lock, _) => window.lock(LockKind::Exclusive, self.peer, Assert::NONE),
            (LockAll, _) => window.lock_all(Assert::NONE),
            (Fence, _) => window.fence(Assert::NONE),
            (Pscw, Role::Origin) => window.start(peers, Assert::NONE),
            (Pscw, Role::Target) => window.post(peers, Assert::NONE),
            (Pscw, Role::Both) => {
                window.post(peers, Assert::NONE)?;
                window.start(peers, Assert::NONE)
            }
        }
    }

    /// After an iteration's operations. Their buffers are then free.
    #[inline(always)]
    pub fn close(&self, role: Role) -> Result<()> {
        let window = self.window;
        match (self.synchronisation, role) {
            (Flush, _) => window.flush(self.peer),
            (FlushLocal, _) => window.flush_local(self.peer),
            (Lock, _) => window.unlock(self.peer),
            (LockAll, _) => window.unlock_all(),
            (Fence, _) => window.fence(Assert::NONE),
            (Pscw, Role::Origin) => window.complete(),
            (Pscw, Role::Target) => window.wait(),
            (Pscw, Role::Both) => {
                window.complete()?;
                window.wait()
            }
        }
    }

    /// After the last iteration. Only a local flush does not promise that the data has arrived;
    /// the others get no help, so that the check shows whether they kept their promise.
    pub fn deliver(&self) -> Result<()> {
        if self.synchronisation == FlushLocal { self.window.flush(self.peer) } else { Ok(()) }
    }

    /// Before the window is freed.
    pub fn end(&self) -> Result<()> {
        match self.synchronisation {
            Flush | FlushLocal => self.window.unlock_all(),
            Fence => self.window.fence(Assert::NO_SUCCEED),
            Lock | LockAll | Pscw => Ok(()),
        }
    }
}
