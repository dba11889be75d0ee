//! The peers of an endpoint: their addresses, and whether they answer.

use std::time::Instant;

use bytemuck::Zeroable;

use super::sys::fi_addr_t;
use super::{Fabric, sockets};
use crate::peer_timeout::Unanswered;
use crate::{AddressBook, Config, Error, Fault, Offload, Result};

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
    /// Adapters perform the atomics, and so the processors of other ranks must not.
    Hardware,
    Software,
}

impl From<Offload> for Protocol {
    fn from(offload: Offload) -> Self {
        match offload {
            Offload::Full { .. } => Self::Hardware,
            _ => Self::Software,
        }
    }
}

impl<'a> Address<'a> {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("it is plain data")
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        postcard::from_bytes(bytes).map_err(|_| Error::bad_address(bytes))
    }

    /// Refuses ranks whose endpoints would not understand each other.
    pub fn check_alike(book: &dyn AddressBook) -> Result<()> {
        let decode = |rank| Ok((rank, Address::decode(book.address(rank).unwrap_or_default())?));
        let examples = book.examples().into_iter().map(decode).collect::<Result<Vec<_>>>()?;
        let (_, first) = &examples[0];
        let odd = examples.iter().find(|(_, other)| other.protocol != first.protocol);
        let Some((rank, odd)) = odd else { return Ok(()) };
        let [(major, minor), (its_major, its_minor)] = [first.release, odd.release];
        let message = format!(
            "rank 0 has libfabric {major}.{minor} and rank {rank} has libfabric \
             {its_major}.{its_minor}, and their endpoints use different protocols; give every rank \
             the same libfabric (LD_LIBRARY_PATH chooses it) and the same FI_ variables"
        );
        Err(Error::new(Fault::System, message))
    }
}

/// Zeroes are a peer that the provider has not heard of. It does when that is first posted to.
#[derive(Default, Zeroable)]
pub(super) struct Peer {
    pub rank: usize,
    /// Whether it has an entry in the address vector, and which.
    pub is_resolved: bool,
    pub fi_addr: fi_addr_t,
    connecting: Option<Box<Connecting>>,
}

/// What is kept of a peer until the provider takes a post for it.
#[derive(Default)]
struct Connecting {
    unanswered: Option<Unanswered>,
    /// On `sockets`, its address, since there is no socket for it before that.
    awaits_socket: Option<Box<[u8]>>,
}

impl Peer {
    /// The provider took a post for this peer.
    #[inline]
    pub fn reached(&mut self) {
        if let Some(name) = self.connecting.take().and_then(|it| it.awaits_socket) {
            sockets::enlarge_connections_to(&name);
        }
    }

    /// The provider said "try again" with nothing in flight to this peer, so it is connecting.
    /// rxm never says anything else of a peer that is gone: only time tells the two apart.
    pub fn not_reached(&mut self, config: &Config, now: Instant) -> Result<()> {
        let timeout = &config.peer_timeout;
        let unanswered = &mut self.connecting.get_or_insert_default().unanswered;
        if !timeout.has_expired(self.rank, unanswered.get_or_insert(Unanswered::since(now)), now) {
            return Ok(());
        }
        let cause = format!("no connection after {:?}", timeout.for_connecting());
        Err(Error::peer_lost(self.rank, &cause))
    }
}

impl Fabric {
    /// Enters an endpoint of `rank` in the address vector.
    #[cold]
    pub(super) fn resolve(&mut self, rank: usize, address: &[u8]) -> Result<Peer> {
        let Address { name, .. } = Address::decode(address)?;
        let connecting = (self.endpoint.attributes.is_sockets)
            .then(|| Box::new(Connecting { unanswered: None, awaits_socket: Some(name.into()) }));
        Ok(Peer { rank, is_resolved: true, fi_addr: self.endpoint.resolve(name)?, connecting })
    }

    /// The same for its primary endpoint.
    #[cold]
    pub(super) fn look_up(&mut self, rank: usize) -> Result<()> {
        let book = self.addresses.clone();
        self.peers[rank] = self.resolve(rank, book.address(rank).unwrap_or_default())?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_is_lost_after_unbroken_refusals() {
        let (mut peer, config, start) =
            (Peer { rank: 3, ..Peer::default() }, Config::default(), Instant::now());
        let refuse = |peer: &mut Peer, halves| {
            peer.not_reached(&config, start + config.peer_timeout.duration / 2 * halves)
        };
        (0..2).for_each(|halves| refuse(&mut peer, halves).unwrap());
        peer.reached();
        (2..4).for_each(|halves| refuse(&mut peer, halves).unwrap());
        assert_eq!(refuse(&mut peer, 4).unwrap_err().fault(), Fault::PeerLost(3));
    }
}
