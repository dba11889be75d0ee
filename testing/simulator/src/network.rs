//! What lies between the endpoints: it delays and reorders their traffic, and counts it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Range, Sub};
use std::sync::{Arc, Mutex, PoisonError};

use crate::Conditions;
use crate::adapter::Hidden;
use crate::death::Death;
use crate::operation::{Action, Operation};
use crate::order::{Kind, Order};
use crate::scheduler::as_simulator;
use farside_providers::{Access, Local, Offload, Post, Registration, Ticket};

/// The chance that a write's end lands before its start.
const TORN_PERCENT: u8 = 12;
/// The chance that a write lands twice, where one may.
const REPEATED_PERCENT: u8 = 25;

/// What one rank has done on the network, through all its endpoints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Writes, reads, atomics and frames to other ranks.
    pub messages: usize,
    /// The data that those carried or fetched.
    pub bytes: usize,
    /// Writes, reads, atomics and frames to itself.
    pub loopbacks: usize,
    /// Endpoints that each of its own has addressed or been addressed by, itself included.
    pub connections: usize,
}

impl Sub for Traffic {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            messages: self.messages - earlier.messages,
            bytes: self.bytes - earlier.bytes,
            loopbacks: self.loopbacks - earlier.loopbacks,
            connections: self.connections - earlier.connections,
        }
    }
}

pub(super) enum Message {
    Operation(Operation),
    /// From this port. A tail is read only on arrival, which exposes one that is reused too soon.
    Frame(usize, Vec<u8>, Option<Tail>),
    /// The operation with this ticket, to this peer, has been carried out.
    Acknowledgement(usize, Ticket),
    /// This rank has died.
    Death(usize),
}

pub(super) struct Tail(pub(super) Local);

// SAFETY: it is lent to the network, not to a thread.
unsafe impl Send for Tail {}

/// One end of a connection.
#[derive(Default)]
struct Connection {
    last_ticket: Ticket,
    /// In rising order.
    unacknowledged: VecDeque<Ticket>,
    order: Order,
}

/// All that the network knows of one endpoint.
#[derive(Default)]
pub(super) struct Port {
    pub(super) rank: usize,
    connections: BTreeMap<usize, Connection>,
    /// By key, which is also the descriptor.
    pub(super) regions: BTreeMap<usize, (Range<usize>, Access)>,
    /// What waits for the rank to poll.
    pub(super) arrivals: VecDeque<Message>,
    /// In the order of their arrival.
    pub(super) hidden: Vec<Hidden>,
    traffic: Traffic,
    pub(super) is_aborted: bool,
    /// A peer that did not answer.
    pub(super) lost: Option<usize>,
}

impl Port {
    /// The access that region `key` gives to these bytes, if they lie in it.
    fn access(&self, key: usize, start: usize, bytes: usize) -> Option<Access> {
        let (region, access) = self.regions.get(&key)?;
        (region.start <= start && start + bytes <= region.end).then_some(*access)
    }

    /// The ticket through which all operations to `peer` are complete, if `ticket` has raised it.
    pub(super) fn acknowledge(&mut self, peer: usize, ticket: Ticket) -> Option<Ticket> {
        let Connection { last_ticket, unacknowledged, .. } = self.connections.get_mut(&peer)?;
        let place = unacknowledged.binary_search(&ticket).expect("it is acknowledged once");
        unacknowledged.remove(place);
        (place == 0).then(|| unacknowledged.front().map_or(*last_ticket, |next| next - 1))
    }
}

pub(super) struct State {
    pub(super) conditions: Conditions,
    pub(super) random: fastrand::Rng,
    pub(super) ranks: usize,
    /// The first endpoints by rank, then the contexts.
    pub(super) ports: Vec<Port>,
    pub(super) last_key: usize,
    pub(super) tick: u64,
    /// Each with its receiver, by the tick of their arrival and then in the order of sending.
    pub(super) under_way: BTreeMap<u64, Vec<(usize, Message)>>,
    /// The words that atomics have read in this tick, by address.
    pub(super) latched: Vec<(usize, u64)>,
    pub(super) death: Option<Death>,
}

impl State {
    /// Adds the port of a context.
    pub(super) fn open_port(&mut self, rank: usize) -> usize {
        self.ports.push(Port { rank, ..Port::default() });
        self.ports.len() - 1
    }

    /// Moves time on, and delivers what is due.
    pub(super) fn tick(&mut self) {
        self.tick += 1;
        self.strike_if_due();
        let offload = self.conditions.capabilities.rma.map(|rma| rma.offload);
        let waits_for_poll = |operation: &Operation| match offload {
            Some(Offload::Full { .. }) => false,
            Some(Offload::Transfers) => Kind::of(&operation.action) == Kind::Atomic,
            _ => true,
        };
        self.resume_atomics();
        if self.conditions.hides_writes() {
            self.drain();
        }
        for (port, message) in self.under_way.remove(&self.tick).unwrap_or_default() {
            match message {
                Message::Operation(operation)
                    if !waits_for_poll(&operation) || self.ports[port].is_aborted =>
                {
                    self.carry_out(port, &operation);
                }
                // Like the writes ahead of it.
                Message::Frame(origin, ..) if self.ports[origin].is_aborted => {}
                Message::Frame(origin, mut frame, tail) => {
                    if self.conditions.is_connected() {
                        self.push_through(port, origin);
                    }
                    if let Some(Tail(Local { start, bytes, .. })) = tail {
                        // SAFETY: it is lent until the frame has been received, or its port aborted.
                        frame.extend(unsafe { std::slice::from_raw_parts(start, bytes) });
                    }
                    self.ports[port].arrivals.push_back(Message::Frame(origin, frame, None));
                }
                _ => self.ports[port].arrivals.push_back(message),
            }
        }
        if !self.conditions.capabilities.needs_target_progress() {
            self.begin_atomics();
        }
    }

    /// Applies an operation that has reached `rank`.
    pub(super) fn carry_out(&mut self, rank: usize, operation: &Operation) {
        let &Operation { origin, ticket, ref action, .. } = operation;
        if self.ports[origin].is_aborted {
            return;
        }
        if self.ports[rank].is_aborted {
            // News of a death travels faster than a survivor's silence is noticed.
            if self.dead_rank().is_none_or(|dead| dead == rank) {
                self.ports[origin].lost = Some(rank);
            }
            return;
        }
        self.check_local(origin, action);
        let kind = Kind::of(action);
        if matches!(kind, Kind::Read | Kind::Atomic) {
            self.push_through(rank, origin);
        }
        // SAFETY: the bytes are registered, and the origin has neither aborted nor seen completion.
        unsafe {
            match kind {
                Kind::Fence => {}
                Kind::Write if self.conditions.hides_writes() => self.hide(rank, operation),
                _ => action.apply(self.locate(rank, operation)),
            }
        }
        if ticket > 0 {
            let tick = self.draw_arrival();
            self.dispatch(tick, origin, Message::Acknowledgement(rank, ticket));
        }
    }

    /// The bytes that an operation names, which must be registered.
    pub(super) fn locate(&self, rank: usize, operation: &Operation) -> *mut u8 {
        let (key, address) = (operation.target.key as usize, operation.target.address as usize);
        let access = self.ports[rank].access(key, address, operation.action.bytes());
        let origin = self.ports[operation.origin].rank;
        assert!(access == Some(Access::Remote), "rank {origin} missed the regions of rank {rank}");
        std::ptr::with_exposed_provenance_mut(address)
    }

    /// From now on nothing touches memory through this port.
    pub(super) fn abort(&mut self, port: usize) {
        self.ports[port].is_aborted = true;
        self.ports[port].hidden.clear();
        for message in std::mem::take(&mut self.ports[port].arrivals) {
            if let Message::Operation(operation) = message {
                self.carry_out(port, &operation);
            }
        }
    }

    fn check_local(&self, origin: usize, action: &Action) {
        let registration = self.conditions.capabilities.registration();
        let Some(local) = action.local().filter(|_| registration.covers_local_buffers()) else {
            return;
        };
        let rank = self.ports[origin].rank;
        let at = |port: usize| {
            self.ports[port].access(local.descriptor, local.start.addr(), local.bytes)
        };
        let access = at(origin).or(at(rank).filter(|_| registration == Registration::Local));
        let is_source = matches!(action, Action::Write(_));
        let is_fit = access.is_some_and(|access| is_source || access != Access::Source);
        assert!(is_fit, "rank {rank} used a buffer that is not registered for it");
    }

    pub(super) fn post(&mut self, peer: usize, mut operation: Operation) -> Post {
        let Operation { origin, ref action, .. } = operation;
        let (kind, bytes) = (Kind::of(action), action.bytes());
        let accepted = self.accept(origin, peer, kind, bytes);
        let Some((connection, mut tick)) = accepted else { return Post::Busy };
        let ticket = connection.last_ticket + 1;
        (connection.last_ticket, operation.ticket) = (ticket, ticket);
        connection.unacknowledged.push_back(ticket);
        let unfenced = connection.order.last_fence();
        let may_repeat = kind == Kind::Write
            && self
                .conditions
                .capabilities
                .rma
                .is_some_and(|rma| rma.offload == Offload::Transfers);
        if may_repeat && self.random.u8(..100) < REPEATED_PERCENT {
            self.dispatch(tick, peer, Message::Operation(operation.unacknowledged_copy()));
            tick += self.random.u64(1..=self.conditions.delay_ticks_worst());
            let connection = self.ports[origin].connections.entry(peer).or_default();
            tick = connection.order.place(kind, tick, &self.conditions.capabilities);
        }
        if kind == Kind::Write && bytes > 1 && self.random.u8(..100) < TORN_PERCENT {
            let part = operation.split_off(self.random.usize(1..bytes));
            let earlier = self.random.u64(unfenced.max(self.tick + 1)..=tick);
            self.dispatch(earlier, peer, Message::Operation(part));
        }
        self.dispatch(tick, peer, Message::Operation(operation));
        Post::InFlight(ticket)
    }

    pub(super) fn send(
        &mut self,
        port: usize,
        peer: usize,
        head: &[u8],
        tail: Option<Local>,
    ) -> bool {
        let bytes = head.len() + tail.map_or(0, |tail| tail.bytes);
        let lengths = 1..=self.conditions.capabilities.frame_bytes_max;
        assert!(lengths.contains(&head.len()), "a frame is empty or too long");
        let Some((_, tick)) = self.accept(port, peer, Kind::Frame, bytes) else {
            return false;
        };
        self.dispatch(tick, peer, Message::Frame(port, head.to_vec(), tail.map(Tail)));
        true
    }

    /// Counts a message, and gives its connection and arrival. None means busy.
    fn accept(
        &mut self,
        port: usize,
        peer: usize,
        kind: Kind,
        bytes: usize,
    ) -> Option<(&mut Connection, u64)> {
        let (rank, far_rank) = (self.ports[port].rank, self.ports[peer].rank);
        if self.dead_rank() == Some(rank) {
            return None;
        }
        assert!(!self.ports[port].is_aborted, "rank {rank} posted after it had aborted");
        if self.random.u8(..100) < self.conditions.busy_percent {
            return None;
        }
        let tick = self.draw_arrival();
        self.ports[peer].connections.entry(port).or_default();
        let traffic = &mut self.ports[rank].traffic;
        if far_rank == rank {
            traffic.loopbacks += 1;
        } else {
            traffic.messages += 1;
            traffic.bytes += bytes;
        }
        let connection = self.ports[port].connections.entry(peer).or_default();
        let tick = connection.order.place(kind, tick, &self.conditions.capabilities);
        Some((connection, tick))
    }

    fn draw_arrival(&mut self) -> u64 {
        let Conditions { delay_ticks_max, straggler_percent, .. } = self.conditions;
        let straggles = straggler_percent > 0 && self.random.u8(..100) < straggler_percent;
        let longest = if straggles { self.conditions.delay_ticks_worst() } else { delay_ticks_max };
        self.tick + self.random.u64(1..=longest)
    }

    pub(super) fn dispatch(&mut self, tick: u64, receiver: usize, message: Message) {
        self.under_way.entry(tick).or_default().push((receiver, message));
    }
}

/// A handle on a simulated network.
#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

impl Network {
    /// A network of so many ranks, none of them connected.
    pub fn new(ranks: usize, conditions: Conditions) -> Self {
        Self(Arc::new(Mutex::new(State {
            random: fastrand::Rng::with_seed(conditions.seed),
            conditions,
            ranks,
            ports: (0..ranks).map(|rank| Port { rank, ..Port::default() }).collect(),
            last_key: 0,
            tick: 0,
            under_way: BTreeMap::new(),
            latched: Vec::new(),
            death: None,
        })))
    }

    /// How many ranks it has.
    pub fn ranks(&self) -> usize {
        self.with(|state| state.ranks)
    }

    /// What `rank` has done so far.
    pub fn traffic(&self, rank: usize) -> Traffic {
        self.with(|state| {
            let first = &state.ports[rank];
            let contexts = state.ports[state.ranks..].iter().filter(|port| port.rank == rank);
            let connections = contexts.chain([first]).map(|port| port.connections.len()).sum();
            Traffic { connections, ..first.traffic }
        })
    }

    pub(super) fn conditions(&self) -> Conditions {
        self.with(|state| state.conditions.clone())
    }

    pub(super) fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        as_simulator(|| work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}
