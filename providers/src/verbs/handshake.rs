//! The handshake that joins two ranks' queue pairs, over datagrams that may be lost or repeated.
//!
//! Both ends follow one rule, so it does not matter who starts: on hearing an offer, join our pair
//! to the one it names, and answer unless its sender is ready. That takes three datagrams. Only a
//! rank that wants to post repeats its offer. One set of handshakes serves all of a rank's endpoints.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::datagrams::{DATAGRAM_BYTES_MAX, Datagrams, Route};
use super::memory::Domain;
use super::queue_pair::{Blueprint, End, QueuePair, Token};
use super::sys;
use crate::patience::Silence;
use crate::{Config, Error, Fault, Patience, Result};

/// The pause before an offer is repeated, at first and at last.
pub const PAUSE_MIN: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_millis(500);

/// One of a rank's endpoints. Contexts count from one.
pub type Extension = u16;
pub const FIRST: Extension = 0;

/// A connection, as one end sees it. At least one end is a first endpoint.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Line {
    pub near: Extension,
    /// The rank at the far end.
    pub peer: u32,
    pub far: Extension,
}

impl Line {
    /// How the far end sees it, if this end is on `rank`.
    fn reversed(self, rank: usize) -> Self {
        Self { near: self.far, peer: rank as u32, far: self.near }
    }

    fn peer(self) -> usize {
        self.peer as usize
    }
}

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
    /// As the receiver sees it.
    line: Line,
    message: Message,
}

struct Connection {
    pair: QueuePair,
    stage: Stage,
    /// Whether the last try to join the other's found no route.
    lacks_route: bool,
}

/// Our wait for a peer's answer.
struct Attempt {
    started: Instant,
    due: Instant,
    silence: Silence,
}

/// All of a rank's connections. Nothing here logs, as the engine may hold a lock.
pub struct Handshakes {
    // Fields drop in order, and each of these four depends on those below it.
    pub datagrams: Datagrams,
    routes: HashMap<usize, Route>,
    connections: HashMap<Line, Connection>,
    domain: Arc<Domain>,

    /// By extension, until that endpoint closes.
    blueprints: Vec<Option<Blueprint>>,
    attempts: HashMap<Line, Attempt>,
    rank: usize,
    patience: Patience,
    /// By rank, and empty until the job has exchanged them.
    pub ends: Vec<End>,
}

// SAFETY: no verbs object is tied to a thread, and the library lets threads share them.
unsafe impl Send for Handshakes {}

impl Handshakes {
    /// `blueprint` is the first endpoint's.
    pub fn new(config: &Config, datagrams: Datagrams, blueprint: Blueprint) -> Self {
        let (routes, connections, attempts, ends) = Default::default();
        let (domain, blueprints) = (blueprint.domain.clone(), vec![Some(blueprint)]);
        let (rank, patience) = (config.rank, config.patience.clone());
        Self { datagrams, routes, connections, domain, blueprints, attempts, rank, patience, ends }
    }

    /// Adds a context, unless the extensions have run out. None is used twice.
    pub fn enrol(&mut self, blueprint: Blueprint) -> Option<Extension> {
        let extension = self.blueprints.len().try_into().ok()?;
        self.blueprints.push(Some(blueprint));
        Some(extension)
    }

    /// Destroys one endpoint's queue pairs. Another's may be in use on another thread.
    pub fn close(&mut self, extension: Extension) {
        self.connections.retain(|line, _| line.near != extension);
        self.attempts.retain(|line, _| line.near != extension);
        self.blueprints[usize::from(extension)] = None;
    }

    pub fn are_all_closed(&self) -> bool {
        self.blueprints.iter().all(Option::is_none)
    }

    /// The pair at our end of `line`, once it is ready. The first call starts the handshake.
    pub fn reach(&mut self, line: Line) -> Result<Option<*mut sys::ibv_qp>> {
        if self.ends.is_empty() {
            return Ok(None);
        }
        self.serve()?;
        let number = self.connection(line)?.pair.number();
        if line.peer() == self.rank {
            let back = line.reversed(self.rank);
            let far_number = self.connection(back)?.pair.number();
            if self.advance(back, number, Stage::Joined)? {
                self.advance(line, far_number, Stage::Joined)?;
            }
        }
        let Connection { pair, stage, .. } = &self.connections[&line];
        if *stage == Stage::Ready {
            return Ok(Some(pair.as_ptr()));
        }
        let now = Instant::now();
        let silence = Silence::since(now);
        self.attempts.entry(line).or_insert(Attempt { started: now, due: now, silence });
        self.repeat_offers().map(|()| None)
    }

    pub fn awaits_answers(&self) -> bool {
        !self.attempts.is_empty()
    }

    /// Acts on every datagram that has arrived, and repeats the offers that are due.
    pub fn serve(&mut self) -> Result<()> {
        loop {
            let token = self.ends.get(self.rank).map(|end| end.token);
            let is_ours = |d: &Datagram| Some(d.token) == token && d.line.peer() < self.ends.len();
            let parse = |bytes: &[u8]| postcard::from_bytes(bytes).ok().filter(is_ours);
            match self.datagrams.receive(parse)? {
                Some(Datagram { line, message, .. }) => self.hear(line, message)?,
                None => return self.repeat_offers(),
            }
        }
    }

    fn hear(&mut self, line: Line, message: Message) -> Result<()> {
        match message {
            // An endpoint that has closed is as silent as a dead one.
            _ if self.blueprint(line).is_none() => Ok(()),
            // Without a route, joining would fail too. The peer will offer again.
            Message::Offer { .. } if !self.find_route(line.peer()) => Ok(()),
            Message::Offer { number, stage } => match self.advance(line, number, stage) {
                Ok(true) if stage != Stage::Ready => self.offer(line),
                Ok(_) => Ok(()),
                Err(error) if self.attempts.contains_key(&line) => Err(error),
                // This rank may compute for hours, so the one that waits must report it.
                Err(error) => {
                    self.connections.remove(&line);
                    let lacks_locked_memory = error.fault() == Fault::LockedMemory;
                    self.send(line, Message::Refusal { lacks_locked_memory })
                }
            },
            Message::Refusal { lacks_locked_memory } if self.attempts.contains_key(&line) => {
                Err(refusal(line.peer(), lacks_locked_memory))
            }
            Message::Refusal { .. } => Ok(()),
        }
    }

    /// Takes our end as far as the peer's, which has `far_number` and is at `far_stage`, allows.
    /// False means that it found no route, which counts as a lost datagram.
    fn advance(&mut self, line: Line, far_number: u32, far_stage: Stage) -> Result<bool> {
        self.connection(line)?;
        let Connection { pair, stage, lacks_route } =
            self.connections.get_mut(&line).expect("just made");
        if *stage == Stage::Made {
            let ends = [&self.ends[self.rank], &self.ends[line.peer()]];
            let timeout = self.patience.timeout;
            *lacks_route = !pair.connect(&self.domain.adapter, ends, far_number, timeout)?;
            if *lacks_route {
                return Ok(false);
            }
            *stage = Stage::Joined;
        }
        if far_stage >= Stage::Joined {
            *stage = Stage::Ready;
            self.attempts.remove(&line);
        }
        Ok(true)
    }

    fn blueprint(&self, line: Line) -> Option<&Blueprint> {
        self.blueprints.get(usize::from(line.near))?.as_ref()
    }

    fn connection(&mut self, line: Line) -> Result<&Connection> {
        if !self.connections.contains_key(&line) {
            let blueprint = self.blueprint(line).ok_or_else(|| closure(self.rank))?;
            let depth = depth_towards(line.far, blueprint.depth);
            let pair = Blueprint { depth, ..blueprint.clone() }.create()?;
            self.connections
                .insert(line, Connection { pair, stage: Stage::Made, lacks_route: false });
        }
        Ok(&self.connections[&line])
    }

    fn repeat_offers(&mut self) -> Result<()> {
        if !self.awaits_answers() {
            return Ok(());
        }
        // One pass, though a search for a route can outlast any pause.
        let now = Instant::now();
        while let Some((&line, attempt)) = self.attempts.iter_mut().find(|(_, a)| a.due <= now) {
            let (started, peer) = (attempt.started, line.peer());
            if self.patience.has_run_out(peer, &mut attempt.silence, now) {
                let has_route =
                    self.routes.contains_key(&peer) && !self.connections[&line].lacks_route;
                return Err(silence(peer, has_route, self.patience.for_connecting()));
            }
            if self.find_route(peer) {
                self.offer(line)?;
            }
            let due = Instant::now() + started.elapsed().clamp(PAUSE_MIN, PAUSE_MAX);
            self.attempts.get_mut(&line).expect("just found").due = due;
        }
        Ok(())
    }

    /// A failure counts as a lost datagram, which on RoCE it may well be.
    fn find_route(&mut self, peer: usize) -> bool {
        self.routes.contains_key(&peer)
            || Route::new(&self.domain, &self.ends[peer])
                .map(|route| self.routes.insert(peer, route))
                .is_ok()
    }

    fn offer(&mut self, line: Line) -> Result<()> {
        let Connection { pair, stage, .. } = &self.connections[&line];
        self.send(line, Message::Offer { number: pair.number(), stage: *stage })
    }

    fn send(&mut self, line: Line, message: Message) -> Result<()> {
        let token = self.ends[line.peer()].token;
        let datagram = Datagram { token, line: line.reversed(self.rank), message };
        let mut room = [0; DATAGRAM_BYTES_MAX];
        let bytes = postcard::to_slice(&datagram, &mut room).expect("every datagram fits");
        self.datagrams.send(&self.routes[&line.peer()], bytes)
    }
}

/// The slots of a send queue to `far`, where one to a first endpoint has `depth`. Only frames go
/// to a context, and a rank may serve thousands.
pub fn depth_towards(far: Extension, depth: u32) -> u32 {
    if far == FIRST { depth } else { depth.min(8) }
}

fn closure(rank: usize) -> Error {
    let message = format!("cannot connect to rank {rank}: it has closed that endpoint");
    Error::new(Fault::PeerLost(rank), message)
}

fn silence(peer: usize, has_route: bool, waited: Duration) -> Error {
    let symptom = if has_route { "it has not answered" } else { "no route to it was found" };
    let message = format!(
        "cannot connect to rank {peer}: {symptom} in {} s; if that rank runs, check that \
         FARSIDE_DEVICE, FARSIDE_PORT and FARSIDE_GID_INDEX put both ranks on one network",
        waited.as_secs()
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
        let line = Line { near: Extension::MAX, peer: u32::MAX, far: Extension::MAX };
        let datagram = Datagram { token: [u8::MAX; 12], line, message };
        assert!(postcard::to_stdvec(&datagram).unwrap().len() <= DATAGRAM_BYTES_MAX);
    }
}
