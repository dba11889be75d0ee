//! One connection, and the words that are said on it.
//!
//! The caller says its rank, and the listener answers with its own. The caller then either hangs
//! up, which means nothing, or says its rank again. From then on a break is a loss, and each end
//! says at most one more word: the notice of a loss.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::time::Duration;

use siphasher::sip::SipHasher24;
use socket2::{Domain, Socket, TcpKeepalive, Type};

use super::forks::Uninherited;
use crate::job::loss::{Cause, Loss};

/// A word, and its hash under the job's secret.
const MESSAGE_BYTES: usize = 16;
/// The kernel counts keepalive in whole seconds, and not very many.
const INTERVAL_SECONDS: (u64, u64) = (1, 60);
const PROBES_PER_TIMEOUT: u64 = 10;

/// What all of a rank's connections have in common.
pub(super) struct Config {
    pub(super) rank: usize,
    pub(super) secret: u64,
    pub(super) timeout: Duration,
}

impl Config {
    /// It does not give the secret away, should an outsider have the receiver's address.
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Connecting,
    /// The other end has yet to show that it belongs to the job.
    Unproven,
    /// It has, and the caller may still hang up.
    Answered,
    Established,
}

/// What a connection has to tell.
pub(super) enum Event {
    None,
    /// It ended before it was established.
    Closed,
    Lost(Loss),
}

pub(super) struct Connection {
    stream: Uninherited<TcpStream>,
    /// None while the other end has called us, and has not said who it is.
    pub(super) peer: Option<usize>,
    pub(super) stage: Stage,
    heard: [u8; MESSAGE_BYTES],
    heard_bytes: usize,
}

impl Connection {
    fn new(socket: Socket, peer: Option<usize>, stage: Stage) -> Self {
        let stream = Uninherited::new(socket.into());
        Self { stream, peer, stage, heard: [0; MESSAGE_BYTES], heard_bytes: 0 }
    }

    pub(super) fn connect(peer: usize, address: SocketAddr, config: &Config) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        config.keep_alive(&socket)?;
        match socket.connect(&address.into()) {
            Err(cause) if cause.raw_os_error() != Some(libc::EINPROGRESS) => Err(cause),
            _ => Ok(Self::new(socket, Some(peer), Stage::Connecting)),
        }
    }

    pub(super) fn accept(stream: TcpStream, config: &Config) -> io::Result<Self> {
        let socket = stream.into();
        config.keep_alive(&socket).map(|()| Self::new(socket, None, Stage::Unproven))
    }

    /// What to sleep on before it can go further.
    pub(super) fn interest(&self) -> libc::pollfd {
        let events = if self.stage == Stage::Connecting { libc::POLLOUT } else { libc::POLLIN };
        libc::pollfd { fd: self.stream.as_raw_fd(), events, revents: 0 }
    }

    /// For the caller: `WouldBlock` until the listener has answered.
    pub(super) fn greet(&mut self, config: &Config) -> io::Result<()> {
        if self.stage == Stage::Connecting {
            self.stream.take_error()?.map_or(Ok(()), Err)?;
            self.stage = Stage::Unproven;
            self.say(config.rank as u64, config);
        }
        self.receive(config).map(|_| self.stage = Stage::Answered)
    }

    /// For the caller, once it has been answered.
    pub(super) fn establish(&mut self, config: &Config) {
        self.say(config.rank as u64, config);
        self.stage = Stage::Established;
    }

    /// For the listener, and for both ends once it is established.
    pub(super) fn advance(&mut self, config: &Config) -> Event {
        match (self.receive(config), self.stage, self.peer) {
            (Ok(word), Stage::Established, _) => {
                return Loss::of_word(word).map_or(Event::None, Event::Lost);
            }
            (Ok(_), Stage::Answered, _) => self.stage = Stage::Established,
            (Ok(rank), ..) => {
                (self.peer, self.stage) = (Some(rank as usize), Stage::Answered);
                self.say(config.rank as u64, config);
            }
            (Err(cause), ..) if cause.kind() == ErrorKind::WouldBlock => {}
            (Err(cause), Stage::Established, Some(rank)) => {
                use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
                let cause = match cause.kind() {
                    UnexpectedEof | ConnectionReset | BrokenPipe => Cause::Died,
                    _ => Cause::Unreachable,
                };
                return Event::Lost(Loss { cause, rank, witness: config.rank });
            }
            (Err(_), ..) => return Event::Closed,
        }
        Event::None
    }

    pub(super) fn say(&self, word: u64, config: &Config) {
        if let Some(peer) = self.peer {
            // The buffer has room for all that is ever said, and a break shows on reading too.
            let _ = (&*self.stream).write(&config.message(peer, word));
        }
    }

    fn receive(&mut self, config: &Config) -> io::Result<u64> {
        while self.heard_bytes < MESSAGE_BYTES {
            match (&*self.stream).read(&mut self.heard[self.heard_bytes..])? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                bytes => self.heard_bytes += bytes,
            }
        }
        self.heard_bytes = 0;
        let word = u128::from_le_bytes(self.heard) as u64;
        let is_genuine = self.heard == config.message(config.rank, word);
        is_genuine.then_some(word).ok_or_else(|| io::Error::other("an outsider has answered"))
    }
}
