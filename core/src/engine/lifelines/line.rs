//! One connection. Each end first says its rank, and then at most one notice of a loss.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::time::Duration;

use siphasher::sip::SipHasher24;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use super::forks::Uninherited;
use crate::engine::loss::{Cause, Loss};

/// A word, and its hash under the job's secret.
pub(super) const MESSAGE_BYTES: usize = 16;
/// A stopped rank's kernel holds a connection for each rank that asks after it.
const BACKLOG: i32 = i32::MAX;
/// The kernel counts keep-alive in whole seconds, and not very many.
const INTERVAL_SECONDS: (u64, u64) = (1, 60);
const PROBES_PER_TIMEOUT: u64 = 10;

/// What all of a rank's lines have in common.
pub(super) struct Terms {
    pub(super) rank: usize,
    pub(super) secret: u64,
    pub(super) timeout: Duration,
}

impl Terms {
    /// It does not give the secret away, should a stranger have the receiver's address.
    fn message(&self, receiver: usize, word: u64) -> [u8; MESSAGE_BYTES] {
        let hash =
            SipHasher24::new_with_keys(self.secret, receiver as u64).hash(&word.to_le_bytes());
        (u128::from(hash) << 64 | u128::from(word)).to_le_bytes()
    }

    /// Has the kernel break the connection once the other kernel has been silent for the timeout.
    fn keep_alive(&self, socket: &Socket) -> io::Result<()> {
        let seconds = self.timeout.as_secs() / PROBES_PER_TIMEOUT;
        let interval = Duration::from_secs(seconds.clamp(INTERVAL_SECONDS.0, INTERVAL_SECONDS.1));
        socket
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(interval).with_interval(interval))?;
        // The kernel looks only when the next probe is due.
        socket
            .set_tcp_user_timeout(Some(self.timeout.saturating_sub(interval / 2).max(interval)))?;
        socket.set_tcp_nodelay(true)?;
        socket.set_nonblocking(true)
    }
}

pub(super) fn listen(ip: IpAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind((ip, 0))?;
    SockRef::from(&listener).listen(BACKLOG)?;
    listener.set_nonblocking(true)?;
    listener.local_addr().map(|address| (listener, address))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Dialling,
    /// The other end has yet to show that it belongs to the job.
    Unproven,
    /// From here on, a break is a loss.
    Trusted,
}

/// What a line has to tell.
pub(super) enum News {
    None,
    /// It leads to no rank of the job.
    Useless,
    Lost(Loss),
}

pub(super) struct Line {
    stream: Uninherited<TcpStream>,
    /// None while the other end has called us, and has not said who it is.
    pub(super) peer: Option<usize>,
    pub(super) stage: Stage,
    heard: [u8; MESSAGE_BYTES],
    heard_bytes: usize,
}

impl Line {
    fn new(socket: Socket, peer: Option<usize>, stage: Stage) -> Self {
        let stream = Uninherited::new(socket.into());
        Self { stream, peer, stage, heard: [0; MESSAGE_BYTES], heard_bytes: 0 }
    }

    pub(super) fn dial(peer: usize, address: SocketAddr, terms: &Terms) -> Option<Self> {
        let dial = || {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            terms.keep_alive(&socket)?;
            match socket.connect(&address.into()) {
                Err(cause) if cause.raw_os_error() != Some(libc::EINPROGRESS) => Err(cause),
                _ => Ok(Self::new(socket, Some(peer), Stage::Dialling)),
            }
        };
        dial().inspect_err(|cause| warn_of_lack(peer, cause)).ok()
    }

    pub(super) fn answer(stream: TcpStream, terms: &Terms) -> io::Result<Self> {
        let socket = stream.into();
        terms.keep_alive(&socket).map(|()| Self::new(socket, None, Stage::Unproven))
    }

    pub(super) fn is_connecting(&self) -> bool {
        self.peer.is_some() && self.stage != Stage::Trusted
    }

    /// What to sleep on before the next [`Self::advance`].
    pub(super) fn interest(&self) -> libc::pollfd {
        let events = if self.stage == Stage::Dialling { libc::POLLOUT } else { libc::POLLIN };
        libc::pollfd { fd: self.stream.as_raw_fd(), events, revents: 0 }
    }

    pub(super) fn say(&self, word: u64, terms: &Terms) {
        if let Some(peer) = self.peer.filter(|_| self.stage != Stage::Dialling) {
            // The buffer has room for all that is ever said, and a break shows on reading too.
            let _ = (&*self.stream).write(&terms.message(peer, word));
        }
    }

    pub(super) fn advance(&mut self, terms: &Terms) -> News {
        let cause = match self.hear(terms) {
            Ok(loss) => return loss.map_or(News::None, News::Lost),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => return News::None,
            Err(cause) => cause,
        };
        let Some(rank) = self.peer else { return News::Useless };
        if self.stage != Stage::Trusted {
            warn_of_lack(rank, &cause);
            return News::Useless;
        }
        let cause = match cause.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => Cause::Died,
            _ => Cause::Silent,
        };
        News::Lost(Loss { cause, rank, witness: terms.rank })
    }

    fn hear(&mut self, terms: &Terms) -> io::Result<Option<Loss>> {
        if self.stage == Stage::Dialling {
            self.stream.take_error()?.map_or(Ok(()), Err)?;
            self.stage = Stage::Unproven;
            self.say(terms.rank as u64, terms);
        }
        let word = self.receive(terms)?;
        if self.stage == Stage::Trusted {
            return Ok(Loss::of_word(word));
        }
        self.stage = Stage::Trusted;
        if self.peer.replace(word as usize).is_none() {
            self.say(terms.rank as u64, terms);
        }
        Ok(None)
    }

    fn receive(&mut self, terms: &Terms) -> io::Result<u64> {
        while self.heard_bytes < MESSAGE_BYTES {
            match (&*self.stream).read(&mut self.heard[self.heard_bytes..])? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                bytes => self.heard_bytes += bytes,
            }
        }
        self.heard_bytes = 0;
        let word = u128::from_le_bytes(self.heard) as u64;
        let is_genuine = self.heard == terms.message(terms.rank, word);
        is_genuine.then_some(word).ok_or_else(|| io::Error::other("a stranger has answered"))
    }
}

fn warn_of_lack(peer: usize, cause: &io::Error) {
    tracing::warn!(peer, %cause, "no lifeline: its death may go unnoticed");
}
