//! One rank's [`Transport`] on a simulated network.

use crate::Network;
use crate::network::Message;
use crate::operation::{Action, Operation};
use crate::scheduler::as_simulator;
use farside_providers::{
    Access, Atomic, Capabilities, Error, Events, Fault, Local, Offload, Order, Post, Region,
    Remote, Result, Rma, Transport, Wake,
};

const ARRIVALS_PER_POLL: usize = 16;

/// An endpoint of a simulated network. It panics when its caller breaks the contract.
pub struct Sim {
    network: Network,
    /// The rank, for a first endpoint.
    port: usize,
    ranks: usize,
    /// The ports of the contexts that it may send to.
    admitted: Vec<usize>,
    capabilities: Capabilities,
}

impl Sim {
    /// The endpoint of `rank`.
    pub fn open(network: &Network, rank: usize) -> Self {
        Self::at(network, rank)
    }

    fn at(network: &Network, port: usize) -> Self {
        let (ranks, capabilities) = (network.ranks(), network.conditions().capabilities);
        Self { network: network.clone(), port, ranks, admitted: Vec::new(), capabilities }
    }

    fn post(&self, peer: usize, target: Remote, action: Action, bytes_max: usize) -> Result<Post> {
        assert!((1..=bytes_max).contains(&action.bytes()), "an operation is empty or too long");
        self.post_unchecked(peer, target, action)
    }

    fn post_unchecked(&self, peer: usize, target: Remote, action: Action) -> Result<Post> {
        assert!(peer < self.ranks, "only a first endpoint is the target of operations");
        let operation = Operation { origin: self.port, ticket: 0, target, action };
        Ok(self.network.with(|state| state.post(peer, operation)))
    }

    fn rma(&self) -> Rma {
        self.capabilities.rma.expect("this endpoint has only frames")
    }

    fn port_of(&self, peer: usize) -> usize {
        peer.checked_sub(self.ranks).map_or(peer, |place| self.admitted[place])
    }
}

// SAFETY: the network touches a buffer only until it reports the operation, or the port is aborted.
unsafe impl Transport for Sim {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn address(&self) -> Vec<u8> {
        self.port.to_le_bytes().into()
    }

    fn connect(&mut self, addresses: &[Vec<u8>]) -> Result<()> {
        let is_right = |(rank, address): (usize, &Vec<u8>)| *address == rank.to_le_bytes();
        assert!(addresses.iter().enumerate().all(is_right), "the addresses are out of order");
        Ok(())
    }

    fn open_context(&self) -> Result<Self> {
        assert!(self.port < self.ranks, "only a first endpoint opens contexts");
        Ok(Self::at(&self.network, self.network.with(|state| state.open_port(self.port))))
    }

    fn admit(&mut self, rank: usize, address: &[u8]) -> Result<usize> {
        assert!(self.port < self.ranks, "only a first endpoint admits contexts");
        let port = usize::from_le_bytes(address.try_into().expect("the address is a port"));
        let owner = self.network.with(|state| state.ports[port].rank);
        assert!(port >= self.ranks && owner == rank, "that is no context of rank {rank}");
        self.admitted.push(port);
        Ok(self.ranks + self.admitted.len() - 1)
    }

    unsafe fn register(&mut self, start: *mut u8, bytes: usize, access: Access) -> Result<Region> {
        let address = start.expose_provenance();
        let key = self.network.with(|state| {
            state.last_key += 1;
            let region = (address..address + bytes, access);
            state.ports[self.port].regions.insert(state.last_key, region);
            state.last_key
        });
        let remote = Remote { address: address as u64, key: key as u64 };
        Ok(Region { remote, descriptor: key, handle: key })
    }

    fn deregister(&mut self, region: Region) {
        self.network.with(|state| state.ports[self.port].regions.remove(&region.handle));
    }

    unsafe fn write_inline(
        &mut self,
        peer: usize,
        source: *const u8,
        bytes: usize,
        target: Remote,
    ) -> Result<Post> {
        // SAFETY: the caller vouches for the source.
        let data = as_simulator(|| unsafe { std::slice::from_raw_parts(source, bytes) }.to_vec());
        self.post(peer, target, Action::WriteInline(data), self.rma().inline_bytes_max)
    }

    unsafe fn write(&mut self, peer: usize, source: Local, target: Remote) -> Result<Post> {
        self.post(peer, target, Action::Write(source), self.rma().transfer_bytes_max)
    }

    unsafe fn read(&mut self, peer: usize, sink: Local, target: Remote) -> Result<Post> {
        self.post(peer, target, Action::Read(sink), self.rma().transfer_bytes_max)
    }

    unsafe fn atomic(
        &mut self,
        peer: usize,
        atomic: Atomic,
        sink: Local,
        target: Remote,
    ) -> Result<Post> {
        assert!(self.rma().has_atomics, "this endpoint has no atomics");
        self.post(peer, target, Action::Atomic(atomic, Local { bytes: 8, ..sink }), 8)
    }

    fn fence(&mut self, peer: usize) -> Result<Post> {
        assert!(self.capabilities.order() == Order::Connected, "this endpoint has no fence");
        self.post_unchecked(peer, Remote::default(), Action::Fence)
    }

    fn send(&mut self, peer: usize, frame: &[u8], _: Wake) -> Result<bool> {
        let peer = self.port_of(peer);
        Ok(self.network.with(|state| state.send(self.port, peer, frame, None)))
    }

    unsafe fn send_zero_copy(&mut self, peer: usize, head: &[u8], tail: Local) -> Result<bool> {
        let Offload::Stream { zero_copy_bytes_max } = self.rma().offload else {
            panic!("it is no stream")
        };
        assert!(tail.bytes <= zero_copy_bytes_max, "a payload is too long");
        let peer = self.port_of(peer);
        Ok(self.network.with(|state| state.send(self.port, peer, head, Some(tail))))
    }

    fn poll(&mut self, events: &mut impl Events) -> Result<bool> {
        let Self { network, port, .. } = &*self;
        for taken in 0..ARRIVALS_PER_POLL {
            let next = network.with(|state| match state.ports[*port].lost {
                Some(peer) => Err(peer),
                None => Ok(state.ports[*port].arrivals.pop_front()),
            });
            let lost = |peer| Error::new(Fault::PeerLost(peer), format!("rank {peer} has died"));
            let Some(message) = next.map_err(lost)? else { return Ok(taken > 0) };
            match message {
                Message::Operation(ref operation) => {
                    network.with(|state| state.carry_out(*port, operation));
                }
                Message::Frame(_, ref frame, _) => events.frame(frame),
                Message::Death(rank) => network.with(|state| state.ports[*port].lost = Some(rank)),
                Message::Acknowledgement(peer, ticket) => {
                    let through = network.with(|s| s.ports[*port].acknowledge(peer, ticket));
                    through.into_iter().for_each(|through| events.completed(peer, through));
                }
            }
            as_simulator(|| drop(message));
        }
        Ok(true)
    }

    fn abort(&mut self) {
        self.network.with(|state| state.abort(self.port));
    }
}
