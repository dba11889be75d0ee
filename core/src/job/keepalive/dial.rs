//! Calls a peer at one address after another, until it answers at any.
//!
//! A firewall may drop a call without a word, so the next starts while the earlier ones go on.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::connection::{Config, Connection, Stage};

/// An address's lead over the next.
const STAGGER: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Keepalive,
    Probe,
}

pub(super) struct Dial {
    pub(super) peer: usize,
    pub(super) purpose: Purpose,
    pub(super) attempts: Vec<Connection>,
    untried: std::vec::IntoIter<SocketAddr>,
    due: Instant,
    last_error: Option<io::Error>,
}

impl Dial {
    pub(super) fn new(peer: usize, purpose: Purpose, addresses: Vec<SocketAddr>) -> Self {
        let (untried, due) = (addresses.into_iter(), Instant::now());
        Self { peer, purpose, attempts: Vec::new(), untried, due, last_error: None }
    }

    /// When it must be advanced, though no attempt is ready.
    pub(super) fn due(&self) -> Option<Instant> {
        (self.untried.len() > 0 || self.attempts.is_empty()).then_some(self.due)
    }

    /// Whether some kernel has taken a call that no process has answered.
    pub(super) fn is_unanswered(&self) -> bool {
        self.attempts.iter().any(|attempt| attempt.stage == Stage::Unproven)
    }

    /// The outcome, once there is one.
    pub(super) fn advance(
        &mut self,
        is_ready: impl Fn(&Connection) -> bool,
        config: &Config,
    ) -> Option<io::Result<Connection>> {
        let now = Instant::now();
        for mut attempt in std::mem::take(&mut self.attempts) {
            match is_ready(&attempt).then(|| attempt.greet(config)) {
                Some(Ok(())) => return Some(Ok(attempt)),
                Some(Err(cause)) if cause.kind() != ErrorKind::WouldBlock => {
                    (self.last_error, self.due) = (Some(cause), now);
                }
                _ => self.attempts.push(attempt),
            }
        }
        while self.due <= now
            && let Some(address) = self.untried.next()
        {
            match Connection::connect(self.peer, address, config) {
                Ok(attempt) => {
                    self.attempts.push(attempt);
                    self.due = now + STAGGER;
                }
                Err(cause) => self.last_error = Some(cause),
            }
        }
        let failure = || Err(self.last_error.take().unwrap_or(ErrorKind::AddrNotAvailable.into()));
        self.attempts.is_empty().then(failure)
    }
}
