//! The handshake that joins two ranks' queue pairs, over datagrams that may be lost or repeated.
//!
//! Both ends follow one rule, so it does not matter who starts: on hearing an offer, join our pair
//! to the one it names, and answer unless its sender is ready. That takes three datagrams. Only a
//! rank that wants to post repeats its offer.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::datagrams::{DATAGRAM_BYTES_MAX, Datagrams, Route};
use super::queue_pair::{Blueprint, End, QueuePair, Token};
use super::sys;
use crate::{Error, Fault, Result};

/// The pause before an offer is repeated, at first and at last.
pub const PAUSE_MIN: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_millis(500);
/// How long a peer may stay silent before it counts as lost.
const PATIENCE: Duration = Duration::from_secs(25);

/// How far one end has come.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
enum Stage {
    /// Its pair exists.
    Made,
    /// Its pair accepts the other's packets.
    Joined,
    /// So does the other's. A packet sent earlier could be dropped, and repeated only seconds later.
    Ready,
}

#[derive(Serialize, Deserialize)]
enum Message {
    Offer { number: u32, stage: Stage },
    Refusal { lacks_locked_memory: bool },
}

#[derive(Serialize, Deserialize)]
struct Datagram {
    /// The receiver's, which only its job knows.
    token: Token,
    source: u32,
    message: Message,
}

struct Connection {
    pair: QueuePair,
    stage: Stage,
}

/// Our wait for a peer's answer.
struct Attempt {
    started: Instant,
    due: Instant,
}

/// All of an endpoint's connections. Nothing here logs, as the engine may hold a lock.
pub struct Handshakes {
    // Fields drop in order, and each of these four depends on those below it.
    pub datagrams: Datagrams,
    routes: HashMap<usize, Route>,
    connections: HashMap<usize, Connection>,
    blueprint: Blueprint,

    attempts: HashMap<usize, Attempt>,
    rank: usize,
    /// By rank, and empty until the job has exchanged them.
    pub ends: Vec<End>,
}

// SAFETY: no verbs object is tied to a thread, and the library lets threads share them.
unsafe impl Send for Handshakes {}

impl Handshakes {
    pub fn new(rank: usize, datagrams: Datagrams, blueprint: Blueprint) -> Self {
        let (routes, connections, attempts, ends) = Default::default();
        Self { datagrams, routes, connections, blueprint, attempts, rank, ends }
    }

    /// The pair that leads to `peer`, once it is ready. The first call starts the handshake.
    pub fn reach(&mut self, peer: usize) -> Result<Option<*mut sys::ibv_qp>> {
        if self.ends.is_empty() {
            return Ok(None);
        }
        self.serve()?;
        let number = self.connection(peer)?.pair.number();
        if peer == self.rank {
            self.advance(peer, number, Stage::Joined)?;
        }
        let Connection { pair, stage } = &self.connections[&peer];
        if *stage == Stage::Ready {
            return Ok(Some(pair.as_ptr()));
        }
        let now = Instant::now();
        self.attempts.entry(peer).or_insert(Attempt { started: now, due: now });
        self.repeat_offers().map(|()| None)
    }

    pub fn awaits_answers(&self) -> bool {
        !self.attempts.is_empty()
    }

    /// Acts on every datagram that has arrived, and repeats the offers that are due.
    pub fn serve(&mut self) -> Result<()> {
        loop {
            let token = self.ends.get(self.rank).map(|end| end.token);
            let is_ours =
                |d: &Datagram| Some(d.token) == token && (d.source as usize) < self.ends.len();
            let parse = |bytes: &[u8]| postcard::from_bytes(bytes).ok().filter(is_ours);
            match self.datagrams.receive(parse)? {
                Some(Datagram { source, message, .. }) => self.hear(source as usize, message)?,
                None => return self.repeat_offers(),
            }
        }
    }

    fn hear(&mut self, peer: usize, message: Message) -> Result<()> {
        match message {
            // Without a route, joining would fail too. The peer will offer again.
            Message::Offer { .. } if !self.find_route(peer) => Ok(()),
            Message::Offer { number, stage } => match self.advance(peer, number, stage) {
                Ok(()) if stage == Stage::Ready => Ok(()),
                Ok(()) => self.offer(peer),
                Err(error) if self.attempts.contains_key(&peer) => Err(error),
                // This rank may compute for hours, so the one that waits must report it.
                Err(error) => {
                    self.connections.remove(&peer);
                    let lacks_locked_memory = error.fault() == Fault::LockedMemory;
                    self.send(peer, Message::Refusal { lacks_locked_memory })
                }
            },
            Message::Refusal { lacks_locked_memory } if self.attempts.contains_key(&peer) => {
                Err(refusal(peer, lacks_locked_memory))
            }
            Message::Refusal { .. } => Ok(()),
        }
    }

    /// Takes our end as far as the peer's, which has `far_number` and is at `far_stage`, allows.
    fn advance(&mut self, peer: usize, far_number: u32, far_stage: Stage) -> Result<()> {
        self.connection(peer)?;
        let Connection { pair, stage } = self.connections.get_mut(&peer).expect("just made");
        if *stage == Stage::Made {
            let (near, far) = (&self.ends[self.rank], &self.ends[peer]);
            pair.connect(&self.blueprint.domain.adapter, near, far, far_number)?;
            *stage = Stage::Joined;
        }
        if far_stage >= Stage::Joined {
            *stage = Stage::Ready;
            self.attempts.remove(&peer);
        }
        Ok(())
    }

    fn connection(&mut self, peer: usize) -> Result<&Connection> {
        use std::collections::hash_map::Entry;
        Ok(match self.connections.entry(peer) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(Connection { pair: self.blueprint.create()?, stage: Stage::Made })
            }
        })
    }

    fn repeat_offers(&mut self) -> Result<()> {
        if !self.awaits_answers() {
            return Ok(());
        }
        // One pass, though a search for a route can outlast any pause.
        let now = Instant::now();
        while let Some((&peer, attempt)) = self.attempts.iter().find(|(_, a)| a.due <= now) {
            let started = attempt.started;
            if started.elapsed() >= PATIENCE {
                return Err(silence(peer, self.routes.contains_key(&peer)));
            }
            if self.find_route(peer) {
                self.offer(peer)?;
            }
            let due = Instant::now() + started.elapsed().clamp(PAUSE_MIN, PAUSE_MAX);
            self.attempts.get_mut(&peer).expect("just found").due = due;
        }
        Ok(())
    }

    /// A failure counts as a lost datagram, which on RoCE it may well be.
    fn find_route(&mut self, peer: usize) -> bool {
        self.routes.contains_key(&peer)
            || Route::new(&self.blueprint.domain, &self.ends[peer])
                .map(|route| self.routes.insert(peer, route))
                .is_ok()
    }

    fn offer(&mut self, peer: usize) -> Result<()> {
        let Connection { pair, stage } = &self.connections[&peer];
        self.send(peer, Message::Offer { number: pair.number(), stage: *stage })
    }

    fn send(&mut self, peer: usize, message: Message) -> Result<()> {
        let datagram = Datagram { token: self.ends[peer].token, source: self.rank as u32, message };
        let mut room = [0; DATAGRAM_BYTES_MAX];
        let bytes = postcard::to_slice(&datagram, &mut room).expect("every datagram fits");
        self.datagrams.send(&self.routes[&peer], bytes)
    }
}

fn silence(peer: usize, has_route: bool) -> Error {
    let symptom = if has_route { "it has not answered" } else { "no route to it was found" };
    let message = format!(
        "cannot connect to rank {peer}: {symptom} in {} s; that rank has died, is stopped or \
         cannot be reached; if it runs, check that FARSIDE_DEVICE, FARSIDE_PORT and \
         FARSIDE_GID_INDEX put both ranks on one network",
        PATIENCE.as_secs()
    );
    Error::new(Fault::PeerLost(peer), message)
}

fn refusal(peer: usize, lacks_locked_memory: bool) -> Error {
    let (fault, cause) = if lacks_locked_memory {
        (Fault::LockedMemory, "its locked memory has run out; raise `ulimit -l` there")
    } else {
        (Fault::Exhausted, "its adapter refuses another queue pair; see `dmesg` there")
    };
    Error::new(fault, format!("cannot connect to rank {peer}: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_datagram_fits() {
        let message = Message::Offer { number: u32::MAX, stage: Stage::Ready };
        let datagram = Datagram { token: [u8::MAX; 12], source: u32::MAX, message };
        assert!(postcard::to_stdvec(&datagram).unwrap().len() <= DATAGRAM_BYTES_MAX);
    }
}
