//! A transport of a program's own, over Unix datagram sockets, which then runs the conformance
//! suite. It only sends frames, and Farside builds every operation from those.
//!
//! `farside run -n 2 --ranks-per-node 1 target/release/examples/socket_transport [CASE...]`

use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::{self, ExitCode};
use std::sync::atomic::{AtomicUsize, Ordering};

use farside::World;
use farside::transport::{Capabilities, Error, Events, Fault, Result, Sleep, Transport, Wake};

const FRAME_BYTES_MAX: usize = 16 << 10;

/// One endpoint. The kernel delivers its datagrams whole and in order, and loses none.
struct Sockets {
    capabilities: Capabilities,
    name: String,
    socket: UnixDatagram,
    /// The ranks in order, and then the contexts that have been admitted.
    peers: Vec<Peer>,
    buffer: Vec<u8>,
}

#[derive(Clone)]
struct Peer {
    rank: usize,
    address: SocketAddr,
}

impl Sockets {
    fn open(peers: Vec<Peer>) -> Result<Self> {
        static OPENED: AtomicUsize = AtomicUsize::new(0);
        let name = format!("farside-{}-{}", process::id(), OPENED.fetch_add(1, Ordering::Relaxed));
        let socket = UnixDatagram::bind_addr(&socket_address(name.as_bytes())?)
            .and_then(|socket| socket.set_nonblocking(true).map(|()| socket))
            .map_err(|cause| Error::system("open a socket", cause))?;
        let capabilities = Capabilities {
            device: "Unix datagrams".into(),
            frame_bytes_max: FRAME_BYTES_MAX,
            rma: None,
        };
        Ok(Self { capabilities, name, socket, peers, buffer: vec![0; FRAME_BYTES_MAX] })
    }
}

/// An abstract name has no file, and so nothing is left behind.
fn socket_address(name: &[u8]) -> Result<SocketAddr> {
    SocketAddr::from_abstract_name(name).map_err(|cause| Error::system("name a socket", cause))
}

// SAFETY: it touches no memory but its own, and delivers frames unchanged and in order.
unsafe impl Transport for Sockets {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn address(&self) -> Vec<u8> {
        self.name.clone().into_bytes()
    }

    fn connect(&mut self, addresses: &[Vec<u8>]) -> Result<()> {
        for (rank, address) in addresses.iter().enumerate() {
            self.admit(rank, address)?;
        }
        Ok(())
    }

    fn open_context(&self) -> Result<Self> {
        Self::open(self.peers.clone())
    }

    fn admit(&mut self, rank: usize, address: &[u8]) -> Result<usize> {
        self.peers.push(Peer { rank, address: socket_address(address)? });
        Ok(self.peers.len() - 1)
    }

    fn send(&mut self, peer: usize, frame: &[u8], _: Wake) -> Result<bool> {
        let Peer { rank, address } = &self.peers[peer];
        match self.socket.send_to_addr(frame, address) {
            Ok(_) => Ok(true),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => {
                Err(Error::new(Fault::PeerLost(*rank), format!("rank {rank} has died")))
            }
            Err(cause) => Err(Error::system("send a frame", cause)),
        }
    }

    fn poll(&mut self, events: &mut impl Events) -> Result<bool> {
        match self.socket.recv(&mut self.buffer) {
            Ok(bytes) => events.frame(&self.buffer[..bytes]),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(cause) => return Err(Error::system("receive a frame", cause)),
        }
        Ok(true)
    }

    fn prepare_sleep(&mut self) -> Result<Sleep> {
        Ok(Sleep::Until(self.socket.as_raw_fd()))
    }

    /// Nothing is in flight between calls.
    fn abort(&mut self) {}
}

fn main() -> farside::Result<ExitCode> {
    let world = World::init_with_transport("datagrams", |_| Sockets::open(Vec::new()))?;
    let cases: Vec<_> = std::env::args().skip(1).collect();
    let all_passed = farside_conformance::run(&world, &cases, &[])?;
    Ok(if all_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
