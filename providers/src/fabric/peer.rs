//! The peers of an endpoint: their addresses, and whether they answer.

use std::time::Instant;

use super::sys::{FI_ADDR_UNSPEC, fi_addr_t};
use super::{Fabric, failure, sockets};
use crate::peer_timeout::Unanswered;
use crate::{Config, Error, Fault, Offload, Result};

/// What an endpoint tells its peers, as [`Transport::address`](crate::Transport::address).
#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct Address<'a> {
    /// libfabric's own address.
    pub name: &'a [u8],
    pub protocol: Protocol,
    /// libfabric's major and minor version.
    pub release: (u32, u32),
}

/// What all ranks must have in common, beyond the provider's name.
#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) enum Protocol {
    /// libfabric 2's `tcp`, which cannot talk to the rxm layer that libfabric 1 puts over it.
    Stream,
    /// Adapters perform the atomics, and so the processors of other ranks must not.
    Hardware,
    Software,
}

impl From<Offload> for Protocol {
    fn from(offload: Offload) -> Self {
        match offload {
            Offload::Stream { .. } => Self::Stream,
            Offload::Full { .. } => Self::Hardware,
            Offload::Transfers | Offload::None => Self::Software,
        }
    }
}

impl<'a> Address<'a> {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("it is plain data")
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        postcard::from_bytes(bytes).map_err(|_| failure::bad_address(bytes))
    }

    /// Refuses ranks whose endpoints would not understand each other.
    pub fn check_alike(addresses: &[Self]) -> Result<()> {
        let differs = |other: &Self| other.protocol != addresses[0].protocol;
        let Some(rank) = addresses.iter().position(differs) else { return Ok(()) };
        let [(major, minor), (its_major, its_minor)] = [0, rank].map(|at| addresses[at].release);
        let message = format!(
            "rank 0 has libfabric {major}.{minor} and rank {rank} has libfabric \
             {its_major}.{its_minor}, and their endpoints use different protocols; give every rank \
             the same libfabric (LD_LIBRARY_PATH chooses it) and the same FI_ variables"
        );
        Err(Error::new(Fault::System, message))
    }
}

pub(super) struct Peer {
    pub rank: usize,
    /// Its entry in the address vector, once it has one.
    pub fi_addr: fi_addr_t,
    unanswered: Option<Unanswered>,
    /// On `sockets`, its address, until the provider takes a post and so has a socket for it.
    awaits_socket: Option<Box<[u8]>>,
}

impl Peer {
    /// One that the provider hears of, and pays for, only when it is first posted to.
    pub fn unresolved(rank: usize) -> Self {
        Self { rank, fi_addr: FI_ADDR_UNSPEC, unanswered: None, awaits_socket: None }
    }

    /// The provider took a post for this peer.
    #[inline]
    pub fn reached(&mut self) {
        self.unanswered = None;
        if let Some(name) = self.awaits_socket.take() {
            sockets::enlarge_receive_buffers(&name);
        }
    }

    /// The provider said "try again" with nothing in flight to this peer, so it is connecting.
    /// rxm never says anything else of a peer that is gone: only time tells the two apart.
    pub fn not_reached(&mut self, config: &Config, now: Instant) -> Result<()> {
        let timeout = &config.peer_timeout;
        if !timeout.has_expired(
            self.rank,
            self.unanswered.get_or_insert(Unanswered::since(now)),
            now,
        ) {
            return Ok(());
        }
        let cause = format!("no connection after {:?}", timeout.for_connecting());
        Err(failure::peer_lost(self.rank, &cause))
    }
}

impl Fabric {
    /// Enters an endpoint of `rank` in the address vector.
    #[cold]
    pub(super) fn resolve(&mut self, rank: usize, address: &[u8]) -> Result<Peer> {
        let Address { name, .. } = Address::decode(address)?;
        let awaits_socket = self.endpoint.attributes.is_sockets.then(|| name.into());
        Ok(Peer { fi_addr: self.endpoint.resolve(name)?, awaits_socket, ..Peer::unresolved(rank) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_is_lost_after_unbroken_refusals() {
        let (mut peer, config, start) = (Peer::unresolved(3), Config::default(), Instant::now());
        let refuse = |peer: &mut Peer, halves| {
            peer.not_reached(&config, start + config.peer_timeout.duration / 2 * halves)
        };
        (0..2).for_each(|halves| refuse(&mut peer, halves).unwrap());
        peer.reached();
        (2..4).for_each(|halves| refuse(&mut peer, halves).unwrap());
        assert_eq!(refuse(&mut peer, 4).unwrap_err().fault(), Fault::PeerLost(3));
    }
}
