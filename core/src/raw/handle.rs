//! Handles: all that an origin needs to reach an attachment, as a plain value.

use std::fmt;
use std::mem::offset_of;
use std::sync::atomic::Ordering;

use bytemuck::{Pod, Zeroable};
use siphasher::sip::SipHasher13;

use super::Window;
use crate::Result;
use crate::agent::Directory;
use crate::error::error;

/// Names memory that a rank has attached, so that even the first access to it needs no look-up.
///
/// It is plain data, which may be sent to any rank of its window or stored in one. It carries a
/// seal, so that other bytes are refused, and is stale for good once the memory is detached.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct Handle {
    rank: u64,
    address: u64,
    bytes: u64,
    /// Among its owner's handles in this window, from one.
    number: u64,
    /// Encoded.
    card: [u8; 88],
    seal: u64,
}

impl Handle {
    /// The rank that has attached the memory.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank as usize
    }

    /// The memory's length.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes as usize
    }

    fn seal(&self, directory: &Directory) -> u64 {
        let sealed = &bytemuck::bytes_of(self)[..offset_of!(Self, seal)];
        SipHasher13::new_with_key(&directory.key).hash(sealed)
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {:#x} of rank {}", self.bytes, self.address, self.rank)
    }
}

impl Window {
    /// A handle to the memory that this rank has attached from `start`.
    ///
    /// Nobody knows where a handle goes, so from now on detaching that memory tells every rank.
    pub fn handle(&self, start: *const u8) -> Result<Handle> {
        let directory = self.directory("make a handle")?;
        let (card, number) = directory
            .give_handle(start.addr())
            .ok_or_else(|| super::dynamic::not_attached(start))?;
        let (rank, address, bytes) =
            (self.group.rank() as u64, start.addr() as u64, card.bytes as u64);
        let mut handle = Handle { rank, address, bytes, number, ..Handle::zeroed() };
        postcard::to_slice(&card, &mut handle.card).expect("any card fits");
        Ok(Handle { seal: handle.seal(directory), ..handle })
    }

    /// The target and the displacement for an operation on `bytes` bytes of a handle's memory, from
    /// `offset_bytes` on. It sends nothing, and the operation will need no look-up.
    ///
    /// Call it for each operation: a displacement alone cannot tell when it has gone stale.
    pub fn resolve(
        &self,
        handle: &Handle,
        offset_bytes: usize,
        bytes: usize,
    ) -> Result<(usize, usize)> {
        let directory = self.directory("use a handle")?;
        let (rank, address) = (handle.rank(), handle.address as usize);
        self.target(rank).map_err(|_| foreign())?;
        let (peer, copies) = (self.group.peer(rank), self.copies());
        loop {
            let (copy, revocations) = copies.find(peer, address);
            if copy.is_some_and(|copy| {
                let known = (copy.handle.load(Ordering::Relaxed), copy.address, copy.site.bytes);
                handle.number != 0 && known == (handle.number, address, handle.bytes())
            }) {
                break;
            }
            if handle.seal != handle.seal(directory) {
                return Err(foreign());
            }
            if directory.is_stale(peer, handle.number) {
                return Err(error!(
                    Range,
                    "the handle to {handle:?} is stale, as that rank has detached them; ask it for a new one"
                ));
            }
            // No address lies in it, so no copy could be found.
            if handle.bytes == 0 {
                break;
            }
            let card = postcard::from_bytes(&handle.card).expect("it is sealed");
            copies.remember(self.open_region(peer, address, &card, handle.number)?, revocations);
        }
        if offset_bytes.checked_add(bytes).is_none_or(|end| end > handle.bytes()) {
            return Err(error!(
                Range,
                "{bytes} bytes from byte {offset_bytes} end outside the handle's {handle:?}; stay inside them"
            ));
        }
        Ok((rank, address + offset_bytes))
    }
}

#[cold]
fn foreign() -> crate::Error {
    error!(
        Argument,
        "the handle is not of this window; pass one that its `handle` returned, unchanged"
    )
}
