//! The memory that sockets read and write.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;

use super::wire::nonsense;
use crate::{Local, Region, Remote};

/// A run of bytes that may take several system calls to move.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub address: usize,
    pub bytes: usize,
    /// The region in which a peer has named it. Without one, it is a buffer that was posted here.
    pub key: Option<u64>,
}

impl Span {
    #[inline]
    pub fn of(Local { start, bytes, .. }: Local) -> Self {
        Self { address: start.expose_provenance(), bytes, key: None }
    }

    #[inline]
    pub fn advance(&mut self, bytes: usize) {
        (self.address, self.bytes) = (self.address + bytes, self.bytes - bytes);
    }
}

/// What peers may write and read, by key.
#[derive(Default)]
pub(super) struct Regions(HashMap<u64, Range<usize>>);

impl Regions {
    pub fn add(&mut self, start: *mut u8, bytes: usize) -> crate::Result<Region> {
        let address = start.expose_provenance();
        loop {
            let key = crate::random::key()?;
            if let Entry::Vacant(entry) = self.0.entry(key) {
                entry.insert(address..address + bytes);
                let remote = Remote { address: address as u64, key };
                return Ok(Region { remote, descriptor: 0, handle: 0 });
            }
        }
    }

    pub fn remove(&mut self, region: &Region) {
        self.0.remove(&region.remote.key);
    }

    /// A span's first byte. Ask before each access, since its region may have gone meanwhile.
    #[inline]
    pub fn find(&self, Span { address, bytes, key }: Span) -> io::Result<*mut u8> {
        let holds = |it: &Range<usize>| it.contains(&address) && bytes <= it.end - address;
        let is_inside = key.is_none_or(|key| self.0.get(&key).is_some_and(holds));
        is_inside.then(|| with_exposed_provenance_mut(address)).ok_or_else(nonsense)
    }
}
