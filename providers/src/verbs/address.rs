//! What a rank tells the others before any handshake, and which of its rails is primary.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::device::{Adapter, no_device};
use super::memory::RAILS_MAX;
use super::sys;
use crate::random::random;
use crate::{AddressBook, Error, Fault, Remote, Result};

/// The settings that decide whether two ranks are on one network, for messages.
pub const PATH_SETTINGS: &str = "FARSIDE_DEVICE, FARSIDE_PORT, FARSIDE_GID_INDEX and FARSIDE_PKEY";
/// No transfer on SoftRoCE is longer, so that the watchdog sees even a slow link move.
const SOFTROCE_TRANSFER_BYTES_MAX: u32 = 1 << 20;

/// Random, so that only the job that has an endpoint's address can connect to it.
pub type Token = [u8; 12];

#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    pub token: Token,
    pub first: PortAddress,
    /// A second rail, and a word that is there only to be the target of atomics.
    pub second: Option<(PortAddress, Remote)>,
    /// Whoever reads the address works it out.
    #[serde(skip)]
    pub primary: u8,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PortAddress {
    /// The queue pair that takes handshakes, and the random key that they must carry.
    pub datagram_number: u32,
    datagram_key: [u8; 4],
    /// [`Adapter::place`].
    device: u8,
    is_ethernet: bool,
    pub lid: u16,
    pub gid: [u8; 16],
    pub routes_by_gid: bool,
    pub mtu: sys::ibv_mtu,
    /// How many reads and atomics of one peer it serves at a time.
    pub fetches_served_max: u8,
    pub transfer_bytes_max: u32,
}

impl PortAddress {
    /// It has yet to learn its `datagram_number`.
    pub fn new(adapter: &Adapter) -> Result<Self> {
        let port = &adapter.port;
        Ok(Self {
            datagram_number: 0,
            datagram_key: random()?,
            device: adapter.place,
            is_ethernet: port.is_ethernet,
            lid: port.lid,
            gid: port.gid.address.octets(),
            routes_by_gid: port.routes_by_gid,
            mtu: port.mtu,
            fetches_served_max: adapter.limits.max_qp_rd_atom.try_into().unwrap_or(u8::MAX),
            transfer_bytes_max: match adapter.is_softroce() {
                true => SOFTROCE_TRANSFER_BYTES_MAX,
                false => port.transfer_bytes_max,
            },
        })
    }

    /// One with the top bit set would need privilege.
    pub fn datagram_key(&self) -> u32 {
        u32::from_le_bytes(self.datagram_key) >> 1
    }

    /// Random, so that a late packet of an earlier job or connection is not taken for a new one.
    pub fn first_packet(&self, generation: u32) -> u32 {
        self.datagram_key().wrapping_add(generation.wrapping_mul(0x9e_3779)) % (1 << 24)
    }
}

impl Address {
    pub fn ports(&self) -> impl Iterator<Item = &PortAddress> {
        std::iter::once(&self.first).chain(self.second.as_ref().map(|(port, _)| port))
    }

    pub fn port(&self, rail: u8) -> Option<&PortAddress> {
        self.ports().nth(rail.into())
    }

    /// What [`Addresses::new`] and the limit on transfers depend on.
    pub fn class(&self) -> Vec<u8> {
        let limit = self.ports().map(|port| port.transfer_bytes_max).min();
        postcard::to_stdvec(&(self.first.is_ethernet, self.lone_device(), limit))
            .expect("integers serialise")
    }

    fn lone_device(&self) -> Option<u8> {
        (self.ports().count() < RAILS_MAX).then_some(self.first.device)
    }

    /// The address of a rank that this one could be on a network with.
    pub fn read_peer(&self, bytes: &[u8]) -> Result<Self> {
        let far: Self = postcard::from_bytes(bytes)
            .map_err(|_| Error::new(Fault::System, "its address is not one of this job's"))?;
        if self.first.is_ethernet != far.first.is_ethernet {
            return Err(no_device("one end is on InfiniBand and the other on RoCE"));
        }
        Ok(far)
    }
}

/// The job's addresses, each of which is decoded when it is needed. By default it has none.
#[derive(Clone, Default)]
pub struct Addresses {
    book: Option<Arc<dyn AddressBook>>,
    /// A rank's first rail is primary. But if some rank has a single rail, as when its other port is
    /// down, only that rail's network is sure to reach all. So whoever has this device prefers it.
    lone_device: Option<u8>,
}

impl Addresses {
    /// `examples` are those of the book, decoded.
    pub fn new(book: Arc<dyn AddressBook>, examples: &[Address]) -> Self {
        Self { book: Some(book), lone_device: examples.iter().find_map(Address::lone_device) }
    }

    pub fn get(&self, rank: usize) -> Option<Address> {
        let address = postcard::from_bytes(self.book.as_ref()?.address(rank)?).ok()?;
        Some(Address { primary: self.primary_of(&address), ..address })
    }

    /// That of a rank which this one has to do with already.
    pub fn of(&self, rank: usize) -> Address {
        self.get(rank).expect("a connection's ranks have addresses")
    }

    pub fn primary_of(&self, address: &Address) -> u8 {
        address.ports().position(|port| Some(port.device) == self.lone_device).unwrap_or(0) as u8
    }
}
