//! How connections begin and end.
//!
//! Two ranks share one, so that an answer carries TCP's own acknowledgement. The first to post
//! calls, and sends nothing more until it is welcomed. If both call at once, the lower rank hangs up
//! on the higher. A caller that is hung up on calls again, unless it has been called meanwhile.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use nix::sys::epoll::{EpollEvent, EpollFlags};
use socket2::{Domain, Socket, Type};

use super::link::Link;
use super::wire::{Address, Header, Hello, kind};
use super::{Tcp, silence};
use crate::peer_timeout::Unanswered;
use crate::{Error, Events, Fault, Result};

const BETWEEN_CALLS: Duration = Duration::from_millis(10);

/// What is kept of a peer that has yet to welcome this endpoint.
pub(super) struct Dial {
    unanswered: Unanswered,
    next_call: Instant,
}

/// A connection's place among an endpoint's. It keeps it for good.
pub(super) enum Slot {
    Linked(Box<Link>),
    /// The rank has hung up before its welcome.
    Refused,
    /// That rank has closed it.
    Closed(usize),
}

impl Tcp {
    /// Sees to it that `peer`, which has no open connection, will have one.
    #[cold]
    pub(super) fn dial(&mut self, peer: usize) -> Result<()> {
        let (now, timeout) = (Instant::now(), &self.config.peer_timeout);
        let slot = self.slot_of(peer).map(|slot| &self.slots[slot]);
        if let Some(&Slot::Closed(rank)) = slot {
            return Err(Error::peer_lost(rank, "its connection has closed"));
        }
        let is_calling = matches!(slot, Some(Slot::Linked(_)));
        let fresh = || Dial { unanswered: Unanswered::since(now), next_call: now };
        let dial = self.dials.entry(peer).or_insert_with(fresh);
        if timeout.has_expired(peer, &mut dial.unanswered, now) {
            let cause = format!("no connection after {:?}", timeout.for_connecting());
            return Err(Error::peer_lost(peer, &cause));
        }
        if is_calling || now < dial.next_call {
            return Ok(());
        }
        dial.next_call = now + BETWEEN_CALLS;
        let (listener, callee) = listener_of(self.book.address(peer).unwrap_or_default())?;
        let mut link = Link::new(call(listener).map_err(|cause| failure(peer, cause))?, peer);
        let (caller, is_context) = (self.address.token, self.address.listener.is_none().into());
        let hello = Hello { callee, caller, rank: self.config.rank as u32, is_context };
        link.outgoing.push(bytemuck::bytes_of(&hello));
        link.unwelcomed = Some(caller);
        self.install(link, Some(peer)).map(drop)
    }

    /// Welcomes the ranks and contexts that have called.
    #[cold]
    pub(super) fn answer_calls(&mut self) -> Result<()> {
        let Some(listener) = &mut self.listener else { return Ok(()) };
        let greeted = listener.serve(&self.epoll);
        for (socket, hello) in greeted.map_err(|it| Error::system("accept a connection", it))? {
            let rank = hello.rank as usize;
            // This endpoint only answers on the others' connections, among them its own call's.
            let peer = Some(rank).filter(|_| hello.is_context == 0 && rank != self.config.rank);
            if rank >= self.config.ranks || peer.is_some_and(|peer| !self.yields_to(peer)) {
                continue;
            }
            let mut link = Link::new(socket, rank);
            link.outgoing.begin(Header { key: hello.caller, ..Header::new(kind::WELCOME, 0) });
            let slot = self.install(link, peer)?;
            if hello.is_context != 0 {
                self.contexts.insert((rank, hello.caller), slot);
            }
        }
        Ok(())
    }

    /// Whether a call from `peer` is to be the connection between the two.
    fn yields_to(&self, peer: usize) -> bool {
        match self.slot_of(peer).map(|slot| &self.slots[slot]) {
            None | Some(Slot::Refused) => true,
            Some(Slot::Linked(link)) => link.unwelcomed.is_some() && peer < self.config.rank,
            Some(Slot::Closed(_)) => false,
        }
    }

    /// Gives a new link the slot of `peer`, or else a new one, and sends what it has to say.
    fn install(&mut self, link: Link, peer: Option<usize>) -> Result<usize> {
        let slot = peer.and_then(|peer| self.slot_of(peer)).unwrap_or_else(|| {
            self.slots.push(Slot::Refused);
            self.slots.len() - 1
        });
        let (rank, interest) = (link.rank, EpollEvent::new(EpollFlags::EPOLLIN, slot as u64));
        let watch = || {
            link.socket.set_tcp_nodelay(true)?;
            silence::probe_when_idle(&link.socket, &self.config.peer_timeout)?;
            Ok(self.epoll.add(&link.socket, interest)?)
        };
        watch().map_err(|cause| Error::system("watch a connection", cause))?;
        self.replace(slot, Slot::Linked(link.into()));
        if let Some(peer) = peer {
            self.peers[peer] = slot as u32 + 1;
        }
        match self.transmit(slot) {
            // It has been hung up on, which the next poll finds too.
            Err(cause) if is_hang_up(&cause) => Ok(slot),
            sent => sent.map(|_| slot).map_err(|cause| failure(rank, cause)),
        }
    }

    fn replace(&mut self, slot: usize, successor: Slot) {
        if let Slot::Linked(link) = std::mem::replace(&mut self.slots[slot], successor) {
            // Closing would not do that while a forked child has the socket too.
            let _ = self.epoll.delete(&link.socket);
        }
    }

    /// Closes a connection whose socket has failed. That is no error if the peer has left in good
    /// order and owes nothing: ranks leave one after the other.
    #[cold]
    pub(super) fn end(
        &mut self,
        slot: usize,
        cause: io::Error,
        events: &mut impl Events,
    ) -> Result<()> {
        let Slot::Linked(link) = &self.slots[slot] else { return Ok(()) };
        let (rank, has_left) =
            (link.rank, matches!(cause.kind(), ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe));
        if link.unwelcomed.is_some() && is_hang_up(&cause) {
            self.replace(slot, Slot::Refused);
        } else if has_left && link.in_flight() == 0 {
            self.replace(slot, Slot::Closed(rank));
            if self.slot_of(rank) == Some(slot) {
                events.closed(rank);
            }
        } else {
            return Err(failure(rank, cause));
        }
        Ok(())
    }
}

fn is_hang_up(cause: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(cause.kind(), UnexpectedEof | BrokenPipe | ConnectionReset)
}

/// Where a primary endpoint listens, and its token.
pub(super) fn listener_of(address: &[u8]) -> Result<(SocketAddr, u64)> {
    match postcard::from_bytes(address) {
        Ok(Address { listener: Some(listener), token }) => Ok((listener, token)),
        _ => Err(Error::bad_address(address)),
    }
}

/// Begins to connect. Until it has, the socket takes and gives no bytes.
fn call(listener: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(listener), Type::STREAM.nonblocking(), None)?;
    match socket.connect(&listener.into()) {
        Err(cause) if cause.raw_os_error() != Some(libc::EINPROGRESS) => Err(cause),
        _ => Ok(socket),
    }
}

/// The error for a failure on a connection to `rank`.
#[cold]
pub(super) fn failure(rank: usize, cause: io::Error) -> Error {
    use ErrorKind::*;
    match cause.kind() {
        UnexpectedEof | BrokenPipe => Error::peer_lost(rank, "its connection has closed"),
        ConnectionRefused | ConnectionReset | ConnectionAborted | NotConnected | TimedOut
        | HostUnreachable | NetworkUnreachable | NetworkDown => {
            Error::peer_lost(rank, &cause.to_string())
        }
        InvalidData => {
            let cure = "run one version of Farside, and free no memory that others still access";
            let what = "sent a packet that makes no sense, or names memory that is in no window";
            Error::new(Fault::System, format!("rank {rank} {what}; {cure}"))
        }
        _ => Error::system(&format!("exchange bytes with rank {rank}"), cause),
    }
}
